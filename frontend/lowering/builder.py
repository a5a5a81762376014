"""Emitting typed nodes: constants, containers, conversions and operator calls."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from embervm.frontend.definition import Definition
from embervm.frontend.lowering.operands import DeadEnd, Lessons
from embervm.frontend.merging import merged_type
from embervm.ops import table, types
from embervm.ops.binding import Binding, Mismatch, conversion_cost, is_repeated, resolve
from embervm.ops.eager import result_tuple
from embervm.ops.kernels.torchscript_text import archive_overloads
from embervm.ops.operator import Operator
from embervm.ops.types import BOOL, FLOAT, INT, NEVER, NONE, NUMBER, TENSOR, Type
from embervm.ops.variants import instantiated, once_per_operator
from embervm.vm.ir import (
    Block,
    Form,
    Node,
    Value,
    constant_node,
    falls_through,
    operator_node,
)
from embervm.vm.passes.effects import is_mutable
from embervm.vm.passes.simplify import folded
from embervm.vm.primitives import UNINITIALIZED, primitive
from embervm.vm.source import CompileError

_CONVERSIONS = {
    INT: "aten::Int",
    FLOAT: "aten::Float",
    BOOL: "aten::Bool",
    types.COMPLEX: "aten::Complex",
    NUMBER: "aten::ScalarImplicit",
    types.DEVICE: "aten::device",
}
_CONSTRUCTORS = {"List": "ListConstruct", "Set": "SetConstruct", "Dict": "DictConstruct"}
# What TorchScript takes an empty literal to hold, until a use says otherwise.
_GUESSES = {"List": (TENSOR,), "Set": (TENSOR,), "Dict": (types.STR, TENSOR)}

# The overload that fits, and the arguments that it was found for.
_Bound = tuple[Binding, Sequence[Value], Mapping[str, Value]]


@once_per_operator
def _named_results(operator: Operator) -> Type | None:
    named, results = result_tuple(operator), operator.schema.results
    return named and types.NamedTupleType(named.__name__, tuple(r.type for r in results), named)


class Builder:
    def __init__(self, definition: Definition, lessons: Lessons) -> None:
        self.definition = definition
        self.lessons = lessons
        self.is_archive = definition.scope.is_archive
        self.block = Block()
        self.here: ast.AST = definition.node  # the syntax that new nodes and errors point at
        self.fresh: set[Value] = set()  # containers that nothing else refers to yet
        self.guessed: dict[Value, ast.AST] = {}  # empty literals, typed by guess
        self.checked_optionals: set[Value] = set()  # may be used as if present; None then raises

    def error(self, message: str) -> CompileError:
        return self.definition.error(message, self.here)

    @contextmanager
    def at(self, node: ast.AST) -> Iterator[None]:
        """Point at `node` for a while, unless it is made-up syntax that has no place."""
        outer = self.here
        self.here = node if hasattr(node, "col_offset") else outer
        try:
            yield
        finally:
            self.here = outer

    # Nodes

    def emit(self, node: Node) -> list[Value]:
        node.position = node.position or self.definition.position(self.here)
        self.block.nodes.append(node)
        if node.blocks and not falls_through(node):
            self.leave(Form.UNREACHABLE)
            raise DeadEnd
        return node.outputs

    def leave(self, form: Form, *values: Value) -> Node:
        self.emit(node := Node(form, values))
        return node

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        outer, self.block = self.block, block
        try:
            yield
        finally:
            self.block = outer

    def constant(self, value: Any, type_: Type | None = None) -> Value:
        type_ = type_ or (NONE if value is None else types.ATOMS[type(value).__name__])
        return self.emit(constant_node(value, type_))[0]

    def uninitialized(self, type_: Type) -> Value:
        return self.constant(UNINITIALIZED, type_)

    def apply(self, operator: Operator, inputs: Sequence[Value]) -> list[Value]:
        """Emit a call whose inputs already fit; one on constants is worked out at once."""
        node = operator_node(operator, inputs, None)
        values = [*inputs, *node.outputs]
        if not self.is_archive and all(v.is_constant for v in inputs):
            results = None if any(is_mutable(v.type) for v in values) else folded(node)
            if results is not None:
                return [self.constant(r, output.type) for r, output in zip(results, node.outputs)]
        return self.emit(node)

    def primitives(self, name: str, inputs: Sequence[Value], detail: Any = None) -> list[Value]:
        return self.apply(primitive(name, [value.type for value in inputs], detail), inputs)

    def primitive(self, name: str, inputs: Sequence[Value], detail: Any = None) -> Value:
        return self.primitives(name, inputs, detail)[0]

    def cast(self, value: Value, type_: Type) -> Value:
        return value if value.type is type_ else self.primitive("unchecked_cast", [value], type_)

    # Containers

    def tuple(self, items: Sequence[Value], type_: Type | None = None) -> Value:
        type_ = type_ or types.tuple_of(*(item.type for item in items))
        return self.primitive("TupleConstruct", items, type_)

    def items(self, value: Value) -> list[Value]:
        """The items of a tuple."""
        if maker := value.made_by("prim::TupleConstruct"):
            return [self.cast(*pair) for pair in zip(maker.inputs, value.type.args)]
        return self.primitives("TupleUnpack", [value]) if value.type.args else []

    def container(self, kind: str, items: Sequence[Value], type_: Type | None = None) -> Value:
        """A new list, set or dict; a dict's keys and values alternate."""
        width = len(_GUESSES[kind])
        if type_ is None:
            columns = [items[i::width] for i in range(width)]
            type_ = types.generic(kind, *(self.common_type(column) for column in columns))
        wanted = type_.args * (len(items) // width)
        fitted = [self.coerce(item, part, "an item") for item, part in zip(items, wanted)]
        made = self.primitive(_CONSTRUCTORS[kind], fitted, type_)
        self.fresh.add(made)
        return made

    def common_type(self, items: Sequence[Value]) -> Type:
        telling = [item for item in items if NEVER not in item.type.args] or items
        return merged_type(*(self.settled_type(item.type) for item in telling))

    def settled_type(self, type_: Type) -> Type:
        is_empty = type_.name in _GUESSES and NEVER in type_.args
        return types.generic(type_.name, *_GUESSES[type_.name]) if is_empty else type_

    def settle(self, value: Value, origin: ast.AST) -> Value:
        """Give a value its lasting type, as it is about to be stored."""
        if (guess := self.settled_type(value.type)) is not value.type:
            value = self.container(guess.name, [], self.lessons.types.get(origin, guess))
            self.guessed[value] = origin
        self.fresh.discard(value)
        return value

    def reconsider(self, value: Value, wanted: Type) -> None:
        """If the value is an empty literal that was guessed wrong, start again knowing better."""
        for option in wanted.options if value in self.guessed else ():
            if option.name == value.type.name and option is not value.type:
                self.lessons.revise(self.guessed[value], option)

    # Conversions

    def present(self, value: Value) -> Value:
        if value in self.checked_optionals:
            return self.op("aten::_unwrap_optional", value)
        return value

    def coerce(self, value: Value, wanted: Type, role: str, copies: bool = False) -> Value:
        """Convert implicitly. With `copies`, the receiver only reads, so a list may be rebuilt."""
        if types.is_subtype(value.type, wanted):
            return value
        value = self.present(value)
        copies = copies or value in self.fresh
        actual = value.type
        costs = {option: conversion_cost(actual, option, copies) for option in wanted.options}
        fitting = [option for option, cost in costs.items() if cost is not None]
        if fitting:
            return self.convert(value, min(fitting, key=lambda option: costs[option] or 0), copies)
        if NONE in wanted.options and conversion_cost(actual, wanted, copies) is not None:
            return self.convert_optional(value, wanted, copies)
        self.reconsider(value, wanted)
        raise self.error(f"{role} must be {wanted}, but is {actual}")

    def convert(self, value: Value, wanted: Type, copies: bool) -> Value:
        actual = value.type
        if types.is_subtype(actual, wanted):
            return value
        if wanted in types.CODES:
            return self.cast(value, wanted)
        if wanted in _CONVERSIONS:
            return self.op(_CONVERSIONS[wanted], value)
        if actual.name == "Tuple":
            parts = wanted.args if wanted.name == "Tuple" else wanted.args * len(actual.args)
            items = [
                self.coerce(*pair, "an item", copies) for pair in zip(self.items(value), parts)
            ]
            return (
                self.container("List", items, wanted)
                if wanted.name == "List"
                else self.tuple(items, wanted)
            )
        if NEVER in actual.args:
            return self.container(wanted.name, [], wanted)
        if all(map(types.is_subtype, actual.args, wanted.args)):
            return self.cast(value, wanted)
        return self.convert_items(value, wanted)

    def convert_items(self, value: Value, wanted: Type) -> Value:
        result, items = self.container(wanted.name, [], wanted), self.op("prim::iterate", value)
        body = Block([Value(items.type.args[0])])
        with self.inside(body):
            (key,) = body.parameters
            if wanted.name == "Dict":
                item = self.coerce(
                    self.op("aten::__getitem__", value, key), wanted.args[1], "an item", True
                )
                self.op("aten::_set_item", result, key, item)
            else:
                item = self.coerce(key, wanted.args[0], "an item", True)
                self.op("aten::append" if wanted.name == "List" else "aten::add", result, item)
            self.leave(Form.CONTINUE)
        self.emit(Node(Form.FOR, [items], blocks=[body]))
        return result

    def convert_optional(self, value: Value, wanted: Type, copies: bool) -> Value:
        absent, present = Block(), Block()
        is_none = self.primitive("is_none", [value])
        with self.inside(absent):
            self.leave(Form.YIELD, self.constant(None))
        with self.inside(present):
            inner = self.cast(value, types.without(value.type, NONE))
            self.leave(
                Form.YIELD, self.coerce(inner, types.without(wanted, NONE), "a value", copies)
            )
        return self.emit(Node(Form.IF, [is_none], [wanted], blocks=[absent, present]))[0]

    # Operators

    def op(self, name: str, /, *args: Value, **keywords: Value) -> Value:
        """Call the overload that fits. No result gives None, and several give a tuple."""
        binding, given, named = self.bind(name, args, keywords)
        operator, inputs = binding.operator, []
        bound = zip(operator.schema.parameters, binding.sources, binding.parameter_types)
        for parameter, source, wanted in bound:
            if source is None:
                default = parameter.default
                known = wanted if isinstance(default, list) else None
                value = self.constant(default, known and types.without(known, NONE))
            elif isinstance(source, slice):
                value = self.tuple(given[source])
            else:
                value = named[source] if isinstance(source, str) else given[source]
                if is_repeated(value.type, parameter):
                    value = self.tuple([value] * (parameter.length or 1))
            inputs.append(self.coerce(value, wanted, f"'{parameter.name}'", copies=True))
        inputs += given[len(inputs) :] if operator.schema.variadic else ()
        outputs = self.apply(instantiated(operator, binding.parameter_types), inputs)
        if len(outputs) != 1:
            return self.tuple(outputs, _named_results(operator)) if outputs else self.constant(None)
        if operator.schema.results[0].type.name in _CONSTRUCTORS and operator.sources[0] is None:
            self.fresh.add(outputs[0])
        return outputs[0]

    def bind(self, name: str, args: Sequence[Value], keywords: Mapping[str, Value]) -> _Bound:
        candidates = archive_overloads(name) if self.is_archive else table.overloads(name)
        if not candidates:
            raise self.error(f"embervm has no operator {name}")
        try:
            named = {key: value.type for key, value in keywords.items()}
            given = [value.type for value in args]
            return resolve(candidates, given, named, spread=not self.is_archive), args, keywords
        except Mismatch as mismatch:
            if not self.checked_optionals.isdisjoint([*args, *keywords.values()]):
                present = {key: self.present(value) for key, value in keywords.items()}
                return self.bind(name, [self.present(value) for value in args], present)
            self.learn_from(candidates, args)
            raise self.error(f"{name} {mismatch}") from None

    def learn_from(self, candidates: Sequence[Operator], args: Sequence[Value]) -> None:
        """Work out what an empty literal holds from the other arguments, as in `append`."""
        for at, value in enumerate(args):
            for operator in candidates if value in self.guessed else ():
                parameters = operator.schema.parameters
                if len(args) <= len(parameters) and parameters[at].type.name == value.type.name:
                    solution: dict[Type, Type] = {}
                    for i in sorted(range(len(args)), key=lambda i: i == at):
                        types.solve(self.settled_type(args[i].type), parameters[i].type, solution)
                    self.reconsider(value, types.substitute(parameters[at].type, solution))
