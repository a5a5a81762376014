"""Making values fit: containers, implicit conversions and the overloads of operators."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from embervm.frontend.lowering.core.emitter import Emitter
from embervm.frontend.semantics.definition import Definition
from embervm.frontend.semantics.inference import (
    DEFAULT_ITEMS,
    InferredTypes,
    assume_empty,
    holes_in,
    merged_type,
    unify,
    widened,
)
from embervm.ops.core import types
from embervm.ops.core.types import ANY, BOOL, FLOAT, INT, NEVER, NONE, NUMBER, TENSOR, Type
from embervm.ops.dispatch.eager import result_tuple
from embervm.ops.kernels.builtins.torchscript_text import archive_overloads
from embervm.ops.registry import table
from embervm.ops.registry.binding import Binding, Mismatch, conversion_cost, is_repeated, resolve
from embervm.ops.registry.operator import Operator
from embervm.ops.registry.variants import instantiated, once_per_operator
from embervm.vm.ir.graph import Block, Node, NodeKind, Value
from embervm.vm.ir.objects import EnumType
from embervm.vm.ir.source import CompileError

# The operator that puts an item, or a key and an item, into each kind of container.
ADDERS = {"List": "aten::append", "Set": "aten::add", "Dict": "aten::_set_item"}
_CONVERSIONS = {
    INT: "aten::Int",
    FLOAT: "aten::Float",
    BOOL: "aten::Bool",
    types.COMPLEX: "aten::Complex",
    NUMBER: "aten::ScalarImplicit",
    types.DEVICE: "aten::device",
}


@once_per_operator
def _named_results(operator: Operator) -> Type | None:
    named, results = result_tuple(operator), operator.schema.results
    return named and types.NamedTupleType(named.__name__, tuple(r.type for r in results), named)


def is_tensor_or_number(type_: Type) -> bool:
    """As a sum is that starts at 0 and has tensors added to it."""
    if type_.name != "Union" or TENSOR not in type_.args:
        return False
    return types.is_subtype(types.without(type_, TENSOR), NUMBER)


def _displayed(value: Value) -> list[Value]:
    """The items that a tuple or a container was written with."""
    maker = value.made_by(f"prim::{value.type.name}Construct")
    return maker.inputs if maker else []


class Converter(Emitter):
    def __init__(self, definition: Definition, inference: InferredTypes) -> None:
        super().__init__(definition)
        self.inference = inference
        self.rounds: tuple[int, ...] = ()  # of the unrolled loops around this place
        self.fresh: set[Value] = set()  # containers that nothing else refers to yet
        self.rests: dict[Value, int] = {}  # the lengths of starred lists, which pass for tuples
        self.copied_globals: set[Value] = set()
        # The containers whose types were inferred, and whether each was empty.
        self.inferred: dict[Hashable, tuple[Type, bool]] = {}
        # Values that may be used as a narrower type. If they are not of it, the script raises.
        self.presumed: dict[Value, Type] = {}

    def key(self, *details: Hashable) -> Hashable:
        """Names this place from one attempt at the function to the next.

        Not by the node itself: made-up syntax is new in each attempt, so they would never end.
        """
        here: Any = self.here
        return type(here).__name__, here.col_offset, here.end_col_offset, self.rounds, *details

    # Containers

    def container(self, kind: str, items: Sequence[Value], type_: Type | None = None) -> Value:
        """A new list, set or dict; a dict's keys and values alternate. An empty one fits any."""
        width = len(DEFAULT_ITEMS[kind])
        if type_ is None:
            columns = ([item.type for item in items[i::width]] for i in range(width))
            type_ = types.generic(kind, *map(self.common_type, columns))
        if kind != "List" and type_.args[0].name in types.MUTABLE_CONTAINERS:
            raise self.error(f"a {type_.args[0]} cannot be a key, since it may change")
        wanted = type_.args * (len(items) // width)
        fitted = [self.coerce(item, part, "an item") for item, part in zip(items, wanted)]
        made = self.primitive(f"{kind}Construct", fitted, type_)
        self.fresh.add(made)
        return made

    def common_type(self, options: Sequence[Type]) -> Type:
        telling = [option for option in options if NEVER not in option.parts]
        return merged_type(*telling or [self.lasting_type(t, "item") for t in options[:1]])

    def lasting_type(self, type_: Type, *details: Hashable) -> Type:
        """What an empty literal holds is left for its uses to show, except in an archive."""
        if NEVER not in type_.parts:
            return type_
        type_ = self.inference.with_holes(type_, self.key(*details))
        holes = holes_in(type_) if self.is_archive else ()
        return types.substitute(type_, {hole: hole.default for hole in holes})

    def settle(self, value: Value, *details: Hashable) -> Value:
        """Give a value its lasting type, as it is about to be stored."""
        type_ = self.lasting_type(value.type, *details)
        if value in self.fresh and not self.is_archive:
            key = self.key(value.type, *details)
            type_ = self.inference.type_for(key) or type_
            self.inferred[key] = type_, NEVER in value.type.args
        return self.release(self.coerce(value, type_, "the value"))

    def release(self, value: Value) -> Value:
        """Note that others can see a value, so that no conversion may replace it by a copy."""
        self.fresh.discard(value)
        for item in _displayed(value):
            self.release(item)
        return value

    def reconsider(self, actual: Type, better: Type, only_if_empty: bool = False) -> None:
        """If a container's type was inferred as `actual`, start again with a better one."""
        for key, (type_, was_empty) in self.inferred.items():
            if type_ is actual and (was_empty or not only_if_empty):
                self.inference.revise(key, better)

    # Conversions

    def presumption(self, value: Value) -> Type | None:
        source = value.node.inputs[:1] if value.node else ()
        is_gradient = value.made_by("prim::grad") or any(v.made_by("aten::grad") for v in source)
        if is_gradient and value.type is types.optional(TENSOR):
            return TENSOR
        return self.presumed.get(value)

    def as_value(self, member: Value) -> Value:
        """A member of an `IntEnum` is its int, and likewise for floats and strings."""
        enum = member.type
        if isinstance(enum, EnumType) and issubclass(enum.python_class, int | float | str):
            return self.primitive("EnumValue", [member], enum.value_type)
        return member

    def present(self, value: Value, wanted: Type | None = None) -> Value:
        """The value as what it may be presumed to be."""
        actual, presumed = value.type, self.presumption(value)
        if isinstance(actual, EnumType):
            return self.as_value(value)
        if presumed and wanted and ANY in (actual, presumed) and types.is_subtype(wanted, actual):
            presumed = wanted
        if presumed is None or types.is_subtype(actual, presumed):
            return value
        if presumed is types.without(actual, NONE):
            return self.op("aten::_unwrap_optional", value)
        if presumed is TENSOR and is_tensor_or_number(actual):
            return self.by_case(value, partial(self.op, "aten::as_tensor"))
        message = f"the value is used as {presumed}, but is not one; give it an annotation"
        return self.select(
            self.primitive("isinstance", [value], presumed),
            partial(self.cast, value, presumed),
            partial(self.fail, TypeError, message),
        )

    def coerce(self, value: Value, wanted: Type, role: str, copies: bool = False) -> Value:
        """Convert implicitly. With `copies`, the receiver only reads, so a list may be rebuilt."""
        actual = value.type
        if types.is_subtype(actual, wanted):
            return value
        rebuilds = (
            copies or value in self.fresh or bool(_displayed(value) and actual.name == "Tuple")
        )
        if actual.name == "Union" and conversion_cost(actual, wanted, copies) is not None:
            return self.by_case(value, lambda case: self.coerce(case, wanted, role, copies))
        costs = {option: conversion_cost(actual, option, rebuilds) for option in wanted.options}
        if fitting := {option: cost for option, cost in costs.items() if cost is not None}:
            return self.convert(value, min(fitting, key=fitting.__getitem__), role, copies)
        if (present := self.present(value, wanted)) is not value:
            return self.coerce(present, wanted, role, copies)
        if value in self.rests and any(option.name == "Tuple" for option in wanted.options):
            items = self.primitives("ListUnpack", [value], self.rests[value])
            return self.coerce(self.pack(items), wanted, role, copies)
        is_alike = actual.name == "Tuple" == wanted.name and len(actual.args) == len(wanted.args)
        if is_alike and any(
            item in self.rests or self.presumption(item) for item in _displayed(value)
        ):
            return self.convert(value, wanted, role, copies)
        if actual.name == "Iterable" and any(option.name == "List" for option in wanted.options):
            return self.coerce(self.op("aten::list", self.resumed(value)), wanted, role)
        unify(actual, wanted)
        for option in wanted.options:
            if option.name == actual.name and conversion_cost(actual, option, True) is not None:
                self.reconsider(actual, option, only_if_empty=True)
        raise self.error(f"{role} must be {wanted}, but is {actual}")

    def convert(self, value: Value, wanted: Type, role: str, copies: bool) -> Value:
        actual = value.type
        if wanted in types.CODES:
            return self.cast(value, wanted)
        if wanted in _CONVERSIONS:
            return self.op(_CONVERSIONS[wanted], value)
        if actual.name == "Tuple":
            parts = wanted.args if wanted.name == "Tuple" else wanted.args * len(actual.args)
            items = [self.coerce(*pair, role, copies) for pair in zip(self.unpack(value), parts)]
            if wanted.name == "Tuple":
                return self.pack(items, wanted)
            return self.container("List", items, wanted)
        if NEVER in actual.args:
            return self.container(wanted.name, [], wanted)
        if all(map(types.is_subtype, actual.args, wanted.args)):
            return self.cast(value, wanted)
        if not copies and _displayed(value):
            return self.container(wanted.name, _displayed(value), wanted)
        if conversion_cost(actual.args[-1], wanted.args[-1], copies) is None:
            raise self.error(f"{role} must be {wanted}, but is {actual}")
        return self.convert_items(value, wanted, copies)

    def convert_items(self, value: Value, wanted: Type, copies: bool) -> Value:
        result, items = self.container(wanted.name, [], wanted), self.op("prim::iterate", value)
        body = Block([Value(items.type.args[0])])
        with self.inside(body):
            entry = body.parameters[:]
            if wanted.name == "Dict":
                entry.append(self.op("aten::__getitem__", value, *entry))
            fitted = [self.coerce(*pair, "an item", copies) for pair in zip(entry, wanted.args)]
            self.op(ADDERS[wanted.name], result, *fitted)
            self.leave(NodeKind.CONTINUE)
        self.emit(Node(NodeKind.FOR, [items], blocks=[body]))
        return result

    def resumed(self, items: Value) -> Value:
        """Going through an iterator uses it up, which matters if it has been stored."""
        is_private = items in self.fresh or items.made_by("prim::range")
        return items if is_private else self.op("prim::resume", items)

    # Operators

    def op(self, name: str, /, *args: Value, **keywords: Value) -> Value:
        """Call the overload that fits. No result gives None, and several give a tuple."""
        for at, value in enumerate(args):
            if is_tensor_or_number(value.type) and not self.is_archive:
                return self.op_by_case(name, args, keywords, at)
        candidates = archive_overloads(name) if self.is_archive else table.overloads(name)
        if not candidates:
            raise self.error(table.absence(name))
        given, named = [v.type for v in args], {key: v.type for key, v in keywords.items()}
        try:
            binding = resolve(candidates, given, named, spread=not self.is_archive)
        except Mismatch as mismatch:
            self.learn_from(candidates, args)
            eased = [self.eased(value) for value in [*args, *keywords.values()]]
            if eased == [*args, *keywords.values()]:
                raise self.error(f"{name} {mismatch}") from None
            return self.op(name, *eased[: len(args)], **dict(zip(keywords, eased[len(args) :])))
        if args and 0 in binding.operator.written and args[0].type.name in DEFAULT_ITEMS:
            if args[0] in self.copied_globals:
                raise self.error("a global container cannot be changed; pass it in, or copy it")
            self.learn_from([binding.operator] * (BOOL in args[0].type.args), args)
        result = self.call_binding(binding, args, keywords)
        return args[0] if self.is_archive and name == "aten::append" else result

    def op_by_case(
        self, name: str, args: Sequence[Value], keywords: Mapping[str, Value], at: int
    ) -> Value:
        def call(case: Value) -> Value:
            return self.op(name, *args[:at], case, *args[at + 1 :], **keywords)

        if args[at] not in self.presumed:
            return self.by_case(args[at], call)
        with suppress(CompileError):
            return self.presume_tensor(self.by_case(args[at], call))
        return call(self.present(args[at]))

    def presume_tensor(self, value: Value) -> Value:
        if is_tensor_or_number(value.type):
            self.presumed[value] = TENSOR
        return value

    def eased(self, value: Value) -> Value:
        """For a second try at a call: what a value is presumed to be, or without its holes."""
        if holes_in(value.type):
            return self.cast(value, assume_empty(value.type))
        items = _displayed(value) if value in self.fresh and value.type.name == "List" else []
        if (present := [self.present(item) for item in items]) != items:
            return self.container("List", present)
        return self.present(value)

    def call_binding(
        self, binding: Binding, args: Sequence[Value], keywords: Mapping[str, Value]
    ) -> Value:
        operator, inputs = binding.operator, []
        bound = zip(operator.schema.parameters, binding.sources, binding.parameter_types)
        for parameter, source, wanted in bound:
            if source is None:
                default = parameter.default
                known = types.without(wanted, NONE) if isinstance(default, list) else None
                value = self.constant(default, known)
            elif isinstance(source, slice):
                value = self.pack(args[source])
            else:
                value = keywords[source] if isinstance(source, str) else args[source]
                if is_repeated(value.type, parameter):
                    value = self.pack([value] * (parameter.length or 1))
                if value.type is TENSOR and types.without(wanted, NONE) is INT:
                    value = self.op("aten::IntImplicit", value)  # which truncates nothing
            inputs.append(self.coerce(value, wanted, f"'{parameter.name}'", copies=True))
        inputs += args[len(inputs) :] if operator.schema.variadic else ()
        outputs = self.apply(instantiated(operator, binding.parameter_types), inputs)
        if len(outputs) != 1:
            return self.pack(outputs, _named_results(operator)) if outputs else self.constant(None)
        kind = operator.schema.results[0].type.name
        if kind == "Iterable" or (kind in DEFAULT_ITEMS and operator.sources[0] is None):
            self.fresh.add(outputs[0])
        return outputs[0]

    def learn_from(self, candidates: Sequence[Operator], args: Sequence[Value]) -> None:
        """Work out what a container holds from the other arguments, as in `append`."""
        for operator in candidates if args else ():
            parameters, actual = operator.schema.parameters, args[0].type
            if len(args) > len(parameters) or parameters[0].type.name != actual.name:
                continue
            stores = 0 in operator.written and operator.name != "aten::pop"
            solution: dict[Type, Type] = {}
            for value, parameter in [*zip(args, parameters)][::-1]:
                if stores or value.type is not NONE:
                    types.solve(value.type, parameter.type, solution)
            needed = types.substitute(parameters[0].type, solution)
            if parameters[0].type.is_open:
                unify(actual, needed)
                wider = [widened(*pair) or pair[0] for pair in zip(actual.args, needed.args)]
                if stores and tuple(wider) != actual.args:
                    self.reconsider(actual, types.generic(actual.name, *wider))
