"""Each program in `programs/` does as a script what it does as Python, or is refused.

A program's `main` is a function or a module. A line `#! text` says that it must be refused with
that text in the message.
"""

import re
from pathlib import Path

import pytest
from scripts import assert_agrees, define, read_programs

import embervm
from embervm.vm.ir.source import CompileError

PROGRAMS = [
    pytest.param(text, id=f"{path.stem}: {title}")
    for path in sorted(Path(__file__).with_name("programs").glob("*.txt"))
    for title, text in read_programs(path)
]


@pytest.mark.parametrize("text", [p for p in PROGRAMS if "#! " not in p.values[0]])
def test_agrees_with_python(text, engine):
    assert_agrees(define(text).main)


@pytest.mark.parametrize("text", [p for p in PROGRAMS if "#! " in p.values[0]])
def test_is_refused_with_a_reason_and_a_place(text):
    reason = re.search("#! (.*)", text)[1]
    with pytest.raises(CompileError) as caught:
        embervm.script(define(text).main)
    assert reason in caught.value.message
    assert re.search(r'File "<cell_\d+>", line \d+.*\n.*\n +\^', str(caught.value))
