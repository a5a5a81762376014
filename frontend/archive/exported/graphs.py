"""Lowering a graph's nodes. A target is arithmetic, an operator of the table, or refused."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from embervm.frontend.archive.container.reader import ArchiveError
from embervm.frontend.archive.exported import schema
from embervm.frontend.archive.exported.arithmetic import OPERATORS, calculate
from embervm.frontend.archive.exported.emitter import Emitter, Operand, type_of
from embervm.frontend.archive.exported.listing import Listing
from embervm.frontend.archive.exported.schema import Argument, Name, Unsupported, malformed
from embervm.ops.core import types
from embervm.ops.core.limits import paced
from embervm.ops.core.types import NUMBER, TENSOR
from embervm.ops.registry.binding import Binding, Mismatch, bind, resolve
from embervm.ops.registry.operator import Operator
from embervm.ops.registry.table import overloads
from embervm.vm.ir.graph import Value
from embervm.vm.ir.primitives import UNINITIALIZED
from embervm.vm.ir.source import Position

_OPERATOR = re.compile(r"torch\.ops\.(\w+)\.(\w+)(?:\.(\w+))?")

Rule = Callable[["GraphLowering", schema.Node], Sequence[Value]]


class Lacking(Exception):
    """A node needs what embervm does not have. Its text names that."""


def flattened(arguments: Sequence[Argument]) -> list[Argument]:
    return [
        x for each in arguments for x in (flattened(each) if isinstance(each, list) else [each])
    ]


def candidates(target: str) -> tuple[str, Operator | None, list[Operator]]:
    """The operator's full name, that very overload if embervm has it, and all of them."""
    if not (found := _OPERATOR.fullmatch(target)):
        raise ArchiveError(f"its graph calls {target[:200]!r}, which is no operator")
    name, overload = f"{found[1]}::{found[2]}", "" if found[3] in (None, "default") else found[3]
    known = overloads(name)
    exact = next((each for each in known if each.full_name.partition(".")[2] == overload), None)
    return f"{name}.{overload}" if overload else name, exact, known


class GraphLowering(Emitter):
    """`rules` lower the targets that are no plain calls, by their full names."""

    def __init__(self, listing: Listing, rules: Mapping[str, Rule]) -> None:
        super().__init__()
        self.listing, self.rules = listing, rules
        self.graph = schema.Graph([], [], [], {})  # the one that is being lowered, and its values
        self.values: dict[str, Value] = {}
        self.lacking: list[tuple[str, Position]] = []

    def operand(self, argument: Argument) -> Operand:
        if isinstance(argument, Name):
            if argument.text not in self.values:
                raise malformed(f"the value {argument.text!r} is used before it is defined")
            return self.values[argument.text]
        if isinstance(argument, list):
            return [self.operand(item) for item in argument]
        if isinstance(argument, Unsupported):
            raise Lacking(argument.description)
        if isinstance(argument, schema.Graph | schema.Target):
            raise malformed("a graph or an operator stands in the place of a value")
        return argument

    def values_of(self, *arguments: Argument) -> list[Value]:
        return [self.value(self.operand(argument)) for argument in flattened(arguments)]

    def inline(self, graph: Argument, inputs: Sequence[Value]) -> list[Value]:
        """A graph has its own names, and captures nothing."""
        if not isinstance(graph, schema.Graph) or len(graph.inputs) != len(inputs):
            raise malformed(
                f"a graph is missing, or does not take the {len(inputs)} inputs it gets"
            )
        outer = self.graph, self.values, self.position
        self.graph = graph
        self.values = {n.text: v for n, v in zip(graph.inputs, inputs) if isinstance(n, Name)}
        try:
            for node in paced(graph.nodes):
                self.lower(node)
            self.position = self.listing.end(graph)
            return self.values_of(*graph.outputs)
        finally:
            self.graph, self.values, self.position = outer

    def lower(self, node: schema.Node) -> None:
        self.position = self.listing.position(node)
        try:
            self.define(node.outputs, self.results(node))
        except Lacking as lacking:
            # As in an archive, it is an error only if it is reached.
            self.lacking.append((str(lacking), self.listing.position(node)))
            self.fail_if(True, NotImplementedError, f"embervm does not have {lacking}")
            for name in flattened(node.outputs):
                if isinstance(name, Name):
                    self.values[name.text] = self.constant(UNINITIALIZED, name.type)

    def results(self, node: schema.Node) -> Sequence[Value]:
        if node.target in OPERATORS and "." in node.target:
            operands = [self.operand(argument) for _, argument in node.inputs]
            return [calculate(self, OPERATORS[node.target], operands)]
        if rule := self.rules.get(name := candidates(node.target)[0]):
            return rule(self, node)
        if name.startswith("higher_order::"):
            raise Lacking(name)
        return self.call_target(node.target, *self.arguments(node.inputs))

    def arguments(
        self, inputs: Sequence[tuple[str, Argument]]
    ) -> tuple[list[Operand], dict[str, Operand]]:
        args = [self.operand(argument) for name, argument in inputs if not name]
        return args, {name: self.operand(argument) for name, argument in inputs if name}

    def call_target(
        self, target: str, args: list[Operand], keywords: dict[str, Operand]
    ) -> list[Value]:
        name, exact, known = candidates(target)
        if exact:
            keywords = dict(zip((p.name for p in exact.schema.parameters), args)) | keywords
            args = args if len(args) > len(exact.schema.parameters) else []
        binding = _binding(exact, known, args, keywords)
        if exact and not binding:
            keywords = self.with_tensors(exact, keywords)
            binding = _binding(exact, [], args, keywords)
        if not binding:
            raise Lacking(name)
        return self.bound(binding, args, keywords)

    def with_tensors(self, operator: Operator, given: dict[str, Operand]) -> dict[str, Operand]:
        """A number may stand for a tensor, and is still promoted as a number."""
        partner = next((each for each in given.values() if type_of(each) is TENSOR), None)
        changed = dict(given)
        for parameter in operator.schema.parameters:
            number = given.get(parameter.name)
            if TENSOR in parameter.type.options and types.is_subtype(type_of(number), NUMBER):
                dtype = self.op("aten::result_type", partner or number, number)
                changed[parameter.name] = self.op("aten::scalar_tensor", number, dtype=dtype)
        return changed

    def define(self, outputs: Sequence[Argument], results: Sequence[Value]) -> None:
        if len(outputs) != len(results) and any(flattened(outputs)):
            outputs = flattened(outputs)
            if len(outputs) != len(results):
                raise malformed(f"a node names {len(outputs)} results, but has {len(results)}")
        for output, value in zip(outputs, results):
            if isinstance(output, list) and value.type.name == "List":
                self.define(output, self.primitives("ListUnpack", [value], len(output)))
            elif isinstance(output, list) and output:
                self.define(flattened(output), [value])
            elif isinstance(output, Name):
                value = self.values[output.text] = self.narrowed(value, output)
                value.name = value.name or output.text

    def narrowed(self, value: Value, name: Name) -> Value:
        """`item` gives any number, and the file knows which kind."""
        if name.type is not TENSOR and types.is_subtype(value.type, NUMBER):
            return self.converted(value, name.type)
        return self.cast(value, name.type) if name.type in value.type.options else value


def _binding(
    exact: Operator | None,
    known: Sequence[Operator],
    args: Sequence[Operand],
    keywords: Mapping[str, Operand],
) -> Binding | None:
    """The overload that is named, or else a sibling, such as the one that takes a number."""
    positional, named = list(map(type_of, args)), {k: type_of(v) for k, v in keywords.items()}
    tensors = {key for key, type_ in named.items() if TENSOR in type_.parts}

    def keeps_tensors(operator: Operator) -> bool:
        parameters = (p for p in operator.schema.parameters if p.name in tensors)
        return all(TENSOR in p.type.parts or p.type is types.ANY for p in parameters)

    with suppress(Mismatch):
        if exact and keeps_tensors(exact):
            return bind(exact, positional, named, spread=False)
    with suppress(Mismatch):
        return resolve(list(filter(keeps_tensors, known)), positional, named, spread=False)
    return None
