"""The checks of a call's arguments: sizes, ranges, constants and guards, as branches of the IR."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from embervm.frontend.archive.exported.arithmetic import OPERATORS, calculate
from embervm.frontend.archive.exported.emitter import Emitter, Operand
from embervm.frontend.archive.exported.expressions import (
    linear,
    not_arithmetic,
    parse,
    symbol,
    symbols,
)
from embervm.frontend.archive.exported.pytrees import Key
from embervm.frontend.archive.exported.schema import Argument, Name, Program, Size, typed
from embervm.ops.core import types
from embervm.ops.core.limits import paced
from embervm.vm.ir.graph import Value

Path = tuple[Key, ...]
_UNCHECKED_MINIMUM = 2  # export assumes this of any size, but 0 and 1 run too


class Input(NamedTuple):
    """A leaf of the call's arguments."""

    declared: Argument
    value: Value
    label: str  # as the caller would write it


class _Measure(NamedTuple):
    """One size of an input, or an input that is an int."""

    value: Value
    exported: Size
    subject: str
    place: str

    def complaint(self, *wanted: str | Value) -> list[str | Value]:
        return [self.subject, self.value, f"{self.place}, but was exported for ", *wanted]


def _dotted(node: ast.expr) -> str:
    if isinstance(node, ast.Attribute):
        return f"{_dotted(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else "?"


def _path(node: ast.expr) -> Path | None:
    match node:
        case ast.Name("L"):
            return ()
        case ast.Subscript(owner, ast.Constant(str() | int() as key)) | ast.Attribute(owner, key):
            return None if (start := _path(owner)) is None else (*start, key)
    return None


class _Checks:
    def __init__(self, emitter: Emitter, program: Program, paths: Mapping[Path, Input]) -> None:
        self.emitter, self.program, self.paths = emitter, program, paths
        self.symbols: dict[str, tuple[Value, _Measure]] = {}  # each with where it comes from
        self.mentioned: dict[str, None] = {}  # the inputs that the current guard reads
        self.syntax: dict[str, ast.expr] = {}

    def evaluated(self, text: str) -> Value:
        try:
            return self.emitter.value(self.operand(self.syntax[text]))
        except LookupError:
            raise not_arithmetic(text) from None

    def operand(self, node: ast.expr) -> Operand:
        """LookupError if it is anything but arithmetic on what the call gives."""
        match node:
            case ast.Constant(bool(number) | float(number)):
                return number
            case ast.Constant(int(number)):
                return typed(number, int)
            case _ if name := symbol(node):
                return self.symbols[name][0]
            case ast.Subscript(
                ast.Call(ast.Attribute(owner, "size" | "stride" as method), []),
                ast.Constant(int(dim)),
            ):
                return self.emitter.op(f"aten::{method}", self.input(owner), typed(dim, int))
            case ast.Call(ast.Attribute(owner, "storage_offset"), []):
                return self.emitter.op("aten::storage_offset", self.input(owner))
            case ast.Call(function, operands, []):
                return self.applied(_dotted(function), *operands)
            case ast.BinOp(left, operator, right):
                return self.applied(type(operator), left, right)
            case ast.UnaryOp(operator, operand):
                return self.applied(type(operator), operand)
            case ast.BoolOp(operator, operands):
                return self.applied(type(operator), *operands)
            case ast.Compare(left, [operator], [right]):
                return self.applied(type(operator), left, right)
            case ast.IfExp(test, then, otherwise):
                return self.applied(ast.IfExp, test, then, otherwise)
        return self.input(node)

    def applied(self, spelling: str | type[ast.AST], *operands: ast.expr) -> Value:
        return calculate(self.emitter, OPERATORS[spelling], list(map(self.operand, operands)))

    def input(self, node: ast.expr) -> Value:
        found = self.paths[_path(node) or ()]
        self.mentioned[found.label] = None
        return found.value

    def refuse_if(self, test: str, a: Operand, b: Operand, message: list[str | Value]) -> None:
        self.emitter.fail_if(self.emitter.op(f"aten::{test}", a, b), AssertionError, *message)

    def measures(self, given: Input) -> list[_Measure]:
        """Check a constant, or a tensor's rank, and give what there is to check further."""
        declared, value, subject = given.declared, given.value, f"the argument {given.label}"
        if isinstance(declared, bool | int | float | str):
            complaint: list[str | Value] = [f"{subject} is ", value]
            complaint.append(f", but was exported as the constant {declared!r}")
            if declared == declared:
                self.refuse_if("ne", value, declared, complaint)
            else:
                self.refuse_if("eq", value, value, complaint)  # a NaN
        if not isinstance(declared, Name):
            return []
        if value.type is types.INT and declared.text in self.program.integers:
            return [_Measure(value, self.program.integers[declared.text], f"{subject} is ", "")]
        if value.type is not types.TENSOR or declared.text not in self.program.graph.tensors:
            return []
        sizes = self.program.graph.tensors[declared.text].sizes
        rank = self.emitter.op("aten::dim", value)
        exported = f" dimensions, but was exported with {len(sizes)}"
        self.refuse_if("ne", rank, len(sizes), [f"{subject} has ", rank, exported])
        return [
            _Measure(
                self.emitter.op("aten::size", value, dim),
                size,
                f"{subject} has size ",
                f" in dimension {dim}",
            )
            for dim, size in enumerate(sizes)
        ]

    def bind(self, measures: list[_Measure]) -> None:
        """A symbol is the first size that is just it, or else is solved from an `a * s + b`."""
        symbolic = [(m, self.syntax[m.exported]) for m in measures if isinstance(m.exported, str)]
        for measure, expression in symbolic:
            if name := symbol(expression):
                self.symbols.setdefault(name, (measure.value, measure))
        for measure, expression in symbolic:
            if (form := linear(expression)) and form.symbol not in self.symbols:
                shifted = self.emitter.op("aten::sub", measure.value, form.offset)
                solved = self.emitter.op("aten::floordiv", shifted, form.factor)
                self.symbols[form.symbol] = solved, measure

    def check_size(self, measure: _Measure) -> None:
        if isinstance(exported := measure.exported, int):
            self.refuse_if("ne", measure.value, exported, measure.complaint(str(exported)))
            return
        names = symbols(self.syntax[exported])
        if (
            names <= self.symbols.keys()
            and (wanted := self.evaluated(exported)) is not measure.value
        ):
            origins = [self.symbols[name][1] for name in sorted(names)]
            reasons = [p for m in origins for p in (", as ", m.subject, m.value, m.place)]
            self.refuse_if("ne", measure.value, wanted, measure.complaint(wanted, *reasons))

    def check_range(self, text: str, lowest: int | None, highest: int | None) -> None:
        names = symbols(self.syntax[text])
        if not (names and names <= self.symbols.keys()):  # nodes check sizes that come from data
            return
        value, origin = self.evaluated(text), self.symbols[min(names)][1]
        subject = "" if value is origin.value else f"{text} "
        if lowest is not None and lowest > _UNCHECKED_MINIMUM:
            self.refuse_if("lt", value, lowest, origin.complaint(f"{subject}at least {lowest}"))
        if highest is not None:
            self.refuse_if("gt", value, highest, origin.complaint(f"{subject}at most {highest}"))

    def check_guard(self, text: str) -> None:
        self.mentioned.clear()
        fails = calculate(self.emitter, "aten::__not__", [self.evaluated(text)])
        named = " and ".join(self.mentioned)
        message = f"the argument {named} breaks a guard of the export: {text}"
        self.emitter.fail_if(fails, AssertionError, message)


def check_arguments(
    emitter: Emitter, program: Program, inputs: Sequence[Input], paths: Mapping[Path, Input]
) -> None:
    """`paths` has each input under all the ways in which a guard may get it from `L`."""
    checks = _Checks(emitter, program, paths)
    measures = [measure for given in paced(inputs) for measure in checks.measures(given)]
    sizes = [measure.exported for measure in measures if isinstance(measure.exported, str)]
    ranges = program.ranges if sizes else {}
    checks.syntax = parse([*sizes, *ranges, *program.guards])
    checks.bind(measures)
    for text in paced(sorted(ranges, key=len)):  # the symbols themselves first
        checks.check_range(text, *ranges[text])
    for measure in paced(measures):
        checks.check_size(measure)
    for text in paced(dict.fromkeys(program.guards)):
        checks.check_guard(text)
