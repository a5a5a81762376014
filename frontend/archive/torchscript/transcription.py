"""Loaded functions are written back as their own text, with only their references renamed.

That needs no compiling, and keeps the branches whose operators embervm does not have.
"""

from __future__ import annotations

import ast
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import Any

from embervm.frontend.archive.torchscript.debug_info import NOWHERE, DebugInfo, MarkWriter
from embervm.frontend.archive.torchscript.dialect import program_of
from embervm.frontend.archive.torchscript.program import Program
from embervm.frontend.archive.torchscript.upgraders import upgrader
from embervm.frontend.printing import Unit, words
from embervm.frontend.printing.unit import ROOT, actual_type
from embervm.frontend.semantics.definition import Definition
from embervm.ops.core import types
from embervm.vm.ir.source import CompileError
from embervm.vm.runtime.function import Function

_VISIBLE = re.compile(r"\S")
_OWN_SYNTAX = {ast.Try: "try/except", ast.Set: "a set"}


def _dotted(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Attribute):
        owner = _dotted(node.value)
        return owner and [*owner, node.attr]
    return [node.id] if isinstance(node, ast.Name) else []


def needs_upgrade(definition: Definition) -> bool:
    version = program_of(definition).version
    names = (_dotted(node) for node in ast.walk(definition.node) if isinstance(node, ast.Attribute))
    return any(upgrader(f"aten::{name[1]}", version) for name in names if name[:-1] == ["torch"])


def _renamed(unit: Unit, program: Program, qualified: str) -> str | None:
    try:
        found = program.find(qualified)
    except CompileError:  # it stays as it is, and so fails as it did
        return qualified
    if isinstance(found, Function):
        unit.callees.append(found)
    if found is None:
        return None
    return unit.type(found) if isinstance(found, types.Type) else unit.name(found)


def _replacement(unit: Unit, definition: Definition, node: ast.AST) -> str | None:
    program = program_of(definition)
    if type(node) in _OWN_SYNTAX:
        unit.beyond(_OWN_SYNTAX[type(node)])
    match node, _dotted(node):
        case _, ["CONSTANTS", name] if re.fullmatch("c[0-9]+", name):
            for value in program.constants[int(name[1:]) :][:1]:
                return unit.constant(value, actual_type(value, types.ANY))
        case _, ["torch", name] if program.means_pythons("torch", f"aten::{name}"):
            return f"ops.aten.{name}"
        case _, ["ops", "embervm", name]:
            unit.beyond(f"ops.embervm.{name}")
        case _, [root, _, *_] as parts if root == ROOT:
            return _renamed(unit, program, ".".join(parts))
        case ast.Constant(str(text)), _ if re.fullmatch(rf"{ROOT}(\.\w+)+", text):
            if isinstance(exception := program.find(text), type):
                return words.quoted(unit.name(exception))
        case ast.Constant(str(text)) as literal, _ if "\n" in text:  # indenting would change it
            if "\n" in definition.source.text[literal.col_offset : literal.end_col_offset]:
                return unit.literal(text, types.STR)
    return None


def _replacements(unit: Unit, definition: Definition) -> Iterator[tuple[int, int, str]]:
    pending: list[Any] = [definition.node]
    while pending:
        if text := _replacement(unit, definition, node := pending.pop()):
            yield node.col_offset, node.end_col_offset, text
        else:
            pending += reversed(list(ast.iter_child_nodes(node)))


def _marks(
    definition: Definition, writer: MarkWriter, replaced: Sequence[tuple[int, int, str]]
) -> Iterator[tuple[int, int, str]]:
    """Debug marks as insertions: past any indent, and outside the text that is replaced."""
    node, source = definition.node, definition.source
    if isinstance(source.origin, DebugInfo):
        body, end = node.body[0].col_offset, node.end_col_offset or 0
        for at, range_ in source.origin.marks_within(body - 1, end - 1):
            at = visible.start() if (visible := _VISIBLE.search(source.text, at, end)) else end
            if before := bisect_left(replaced, (at,)):
                at = max(at, replaced[before - 1][1])
            yield at, at, writer.placeholder(range_)
        yield end, end, writer.placeholder(NOWHERE)


def transcribed(unit: Unit, definition: Definition, name: str, writer: MarkWriter) -> list[str]:
    node, source = definition.node, definition.source
    margin = source.text[source.line_span(node.col_offset)[0] : node.col_offset]
    pieces, done = [f"def {name}"], source.text.index("(", node.col_offset)
    edits = sorted(_replacements(unit, definition))
    edits = sorted([*_marks(definition, writer, edits), *edits], key=lambda edit: edit[:2])
    for start, end, text in edits:
        pieces += [source.text[done:start], text]
        done = end
    pieces.append(source.text[done : node.end_col_offset].rstrip())
    return [line.removeprefix(margin) for line in re.split(r"\r\n?|\n", "".join(pieces))]
