import ast
import os
import pickle
import subprocess
import sys

import pytest

import embervm as torch
from embervm.frontend.syntax import cached, parse_module
from embervm.vm import cache
from embervm.vm.ir.source import CompileError, Source

SOURCE = Source("def f(x: Tuple[int, ...]):\n    return f'{x!r:>4}', 1j, b'a', -0.0, None\n", "f")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return cache.cache_folder()


def dumped(source=SOURCE):
    return ast.dump(cached.ParsedFiles({"f": source}).tree("f"), include_attributes=True)


def test_a_cached_tree_is_the_parsed_one(monkeypatch):
    assert dumped() == ast.dump(parse_module(SOURCE), include_attributes=True)
    parsed = dumped()
    monkeypatch.delattr(cached, "parse_module")
    assert dumped() == parsed


def test_other_text_has_another_tree():
    assert dumped() != dumped(Source(SOURCE.text.replace("1j", "2j"), "f"))


def test_an_error_shows_only_in_its_own_file():
    for _ in range(2):
        files = cached.ParsedFiles({"good": SOURCE, "bad": Source("def (", "bad")})
        assert files.tree("good").body
        with pytest.raises(CompileError, match="invalid syntax"):
            files.tree("bad")


def test_a_cache_file_can_call_nothing(folder, tmp_path):
    class Call:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "called"),)

    parsed = dumped()
    [file] = folder.glob("syntax-*")
    cache.write_cached(file.name, pickle.dumps({"f": pickle.dumps(Call())}))
    assert dumped() == parsed
    assert not (tmp_path / "called").exists()


def test_a_second_run_of_an_archive_does_not_import_lark(tmp_path):
    torch.jit.script(torch.nn.Linear(2, 3)).save(path := tmp_path / "model.pt")
    program = (
        "import sys, embervm as torch; torch.jit.load(sys.argv[1])(torch.ones(2));"
        "print('lark' in sys.modules)"
    )
    runs = [subprocess.check_output([sys.executable, "-c", program, path]) for _ in range(2)]
    assert [run.strip() for run in runs] == [b"True", b"False"]
