import io
import textwrap
import zipfile
from pathlib import Path
from typing import NamedTuple

import pytest

from embervm.ops.core.modes import state
from embervm.tools.cli.main import main

POLICY = Path(__file__).parents[2] / "examples" / "policy.pt"


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def policy():
    return POLICY


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Runs the command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    modes = state.modes

    def run(*args, stdin=""):
        data = stdin if isinstance(stdin, bytes) else textwrap.dedent(stdin).lstrip("\n").encode()
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(data)))
        try:
            status = main(list(map(str, args)))
        except SystemExit as exit_:
            status = exit_.code
        return Outcome(status, *capsys.readouterr())

    yield run
    state.modes = modes


@pytest.fixture
def source(tmp_path):
    def write(text, name="code.py"):
        (tmp_path / name).write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        return name

    return write


@pytest.fixture
def edited_policy(tmp_path):
    """Makes a copy of the example archive, with some text of its root class replaced."""

    def edit(old, new):
        with zipfile.ZipFile(POLICY) as original, zipfile.ZipFile(tmp_path / "m.pt", "w") as copy:
            for name in original.namelist():
                data = original.read(name)
                if name.endswith("code/__torch__.py"):
                    assert old in data.decode()
                    data = data.decode().replace(old, new, 1).encode()
                copy.writestr(name, data)
        return "m.pt"

    return edit


@pytest.fixture(scope="session")
def terminal_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def terminal(terminal_cache):
    """Starts the command on a pseudo-terminal, and waits for its prompt."""
    from pseudo_terminal import Terminal

    started = []

    def start(*args, prompt=">>>", **variables):
        started.append(Terminal(*args, cache=terminal_cache, **variables))
        started[-1].wait_for_line(prompt)
        return started[-1]

    yield start
    for each in started:
        each.close()
