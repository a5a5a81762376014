"""Every Python sample in the manual runs: a page from top to bottom, in an empty folder."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SAMPLE = re.compile(r"^( *)```python\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
PAGES = {
    page: page.read_text("utf-8") for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
# Each page gets a process, since samples may declare operators or switch modes.
RUNNER = (
    "import embervm, os, runpy, sys; "
    "os.chdir(sys.argv[1]); runpy.run_path(sys.argv[2], run_name='__main__')"
)


def samples_of(text):
    """The page with all but its samples blanked, so that tracebacks give the page's lines."""
    lines = [""] * text.count("\n")
    for sample in SAMPLE.finditer(text):
        first, code = text.count("\n", 0, sample.start(2)), sample[2].splitlines()
        lines[first : first + len(code)] = [line.removeprefix(sample[1]) for line in code]
    return "\n".join(lines) + "\n"


@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```python" in PAGES[p]], ids=lambda p: p.name
)
def test_samples_run(page, tmp_path):
    assert len(SAMPLE.findall(PAGES[page])) == PAGES[page].count("```python\n")
    script, folder = tmp_path / f"{page.stem}_samples.py", tmp_path / "empty"
    script.write_text(samples_of(PAGES[page]), encoding="utf-8")
    folder.mkdir()
    command = [sys.executable, "-c", RUNNER, folder, script]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", PAGES[page], flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = (page.parent / path).resolve() if path else page.resolve()
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
