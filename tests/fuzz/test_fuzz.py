"""The first cases of the long run in fuzz.py. A fault escapes as an exception."""

import os

import pytest
from fuzz import case

from embervm.frontend.syntax import parse_module
from embervm.vm.ir.source import Source


@pytest.mark.parametrize(
    ("target", "count", "outcomes"),
    [
        ("schema", 500, {"parsed", "DeclarationError"}),
        ("source", 300, {"compiled", "CompileError", "CompileError in parsing"}),
        ("archive", 150, {"ArchiveError", "loaded a checkpoint", "loaded, forward returned"}),
        ("checkpoint", 300, {"ArchiveError", "loaded a checkpoint"}),
        ("exported", 150, {"ArchiveError", "loaded, forward raised", "loaded, forward returned"}),
        ("damaged", 150, {"ArchiveError", "loaded, with the same weights and results"}),
    ],
)
def test_damaged_input_is_refused_or_taken(target, count, outcomes, monkeypatch):
    parse_module(Source("", ""))  # with the parser's cached tables
    monkeypatch.setenv("XDG_CACHE_HOME", os.devnull)
    assert {case(target, number, every=8)[1]() for number in range(count)} >= outcomes
