"""Local variables: their values and types along each path, and where paths meet."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from embervm.frontend.lowering.builder import Builder
from embervm.frontend.lowering.operands import Operand, Static
from embervm.frontend.merging import merged_type
from embervm.ops import types
from embervm.ops.types import Type
from embervm.vm.ir import Block, Form, Node, Value


class Variable(NamedTuple):
    """`type` is what is known on this path; it may be narrower than the value's own."""

    operand: Operand | None  # None: it is in its cell
    type: Type
    bound: Type  # its declared type, or else the widest that it has had


class Undefined(NamedTuple):
    reason: str
    partial: Variable | None = None  # what it is where a condition proves it assigned


Layer = dict[str, Variable | Undefined]


class Arm(NamedTuple):
    """One way through a region."""

    block: Block
    layer: Layer
    results: Sequence[Value] = ()


def merged_variable(found: Sequence[Variable]) -> Variable:
    """Its operand is that of the first; the caller sees to those that differ."""
    first, options = found[0], [variable.type for variable in found]
    if first.bound.name == "Union" and all(types.is_subtype(t, first.bound) for t in options):
        return first._replace(type=types.union_of(*options))
    type_ = merged_type(*options)
    return Variable(first.operand, type_, merged_type(type_, *(v.bound for v in found)))


class Variables:
    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.layers: list[Layer] = [{}]  # one for each open block, holding what changed in it
        self.cells: dict[str, Value] = {}
        self.declared: dict[str, Type] = {}
        self.pinned: dict[str, Type] = {}  # closures see these, so their types cannot vary
        self.aliases: dict[str, str] = {}  # a comprehension's variables hide the function's
        self.watchers: list[dict[str, list[Type]]] = []  # the types assigned inside each `try`

    def find(self, name: str) -> Variable | Undefined | None:
        name = self.aliases.get(name, name)
        for layer in self.layers[::-1]:
            if name in layer:
                return layer[name]
        return None

    def put(self, name: str, variable: Variable | Undefined) -> None:
        self.layers[-1][self.aliases.get(name, name)] = variable

    @contextmanager
    def layer(self, initial: Layer | None = None) -> Iterator[Layer]:
        self.layers.append(dict(initial or {}))
        try:
            yield self.layers[-1]
        finally:
            self.layers.pop()

    @contextmanager
    def hiding(self, names: Sequence[str]) -> Iterator[None]:
        outer = self.aliases
        self.aliases = outer | {name: f"{name} {len(self.layers)}" for name in names}
        try:
            yield
        finally:
            self.aliases = outer

    def read(self, name: str, variable: Variable) -> Operand:
        if variable.operand is None:
            return self.builder.primitive("CellGet", [self.cells[name]], variable.type)
        if isinstance(variable.operand, Static):
            return variable.operand
        return self.builder.cast(variable.operand, variable.type)

    def assign(self, name: str, operand: Operand) -> None:
        if isinstance(operand, Static):
            self.put(name, Variable(operand, types.ANY, types.ANY))
            return
        own, before = self.aliases.get(name, name), self.find(name)
        required = self.pinned.get(own) or self.declared.get(own)
        if required:
            operand = self.builder.coerce(operand, required, f"'{name}'")
            is_exact = own in self.pinned or required.name != "Union"
            operand = self.builder.cast(operand, required) if is_exact else operand
        operand = self.builder.settle(operand, self.builder.here)
        operand.name = operand.name or name
        bound = required or operand.type
        if isinstance(before, Variable) and not isinstance(before.operand, Static):
            bound = before.bound if types.is_subtype(bound, before.bound) else bound
        for watcher in self.watchers:
            watcher.setdefault(own, []).append(operand.type)
        if own in self.cells:
            self.builder.primitives("CellSet", [self.cells[own], operand])
        self.put(name, Variable(None if own in self.cells else operand, operand.type, bound))

    def refine(self, facts: Mapping[str, Type]) -> None:
        """Narrow variables to what a condition has shown. A dotted name is an attribute."""
        for name, type_ in facts.items():
            found = self.find(name)
            variable = found.partial if isinstance(found, Undefined) else found
            if "." in name:
                self.put(name, Variable(None, type_, type_))
            elif variable and name not in self.pinned:
                self.put(name, variable._replace(type=type_))

    def merge(self, region: Node, arms: Sequence[Arm], keeps_partial: bool = False) -> list[Value]:
        """Close the arms that are still open, emit their region, and return its results."""
        arms = [arm for arm in arms if not arm.block.is_closed]
        rows = [list(row) for row in zip(*(arm.results for arm in arms))]
        row_types = [merged_type(*(value.type for value in row)) for row in rows]
        results, changed, joined = len(rows), Layer(), {}
        for name in dict.fromkeys(name for arm in arms for name in arm.layer):
            outer = next((layer[name] for layer in reversed(self.layers) if name in layer), None)
            found = [arm.layer.get(name, outer) for arm in arms]
            defined = [variable for variable in found if isinstance(variable, Variable)]
            if reason := self.why_undefined(name, found, keeps_partial):
                changed[name] = Undefined(reason)
                continue
            self.reconsider(defined)
            changed[name] = variable = merged_variable(defined)
            unchanged = isinstance(outer, Variable) and all(
                v.operand is outer.operand for v in defined
            )
            if isinstance(variable.operand, Value) and not unchanged:
                joined[name] = len(rows)
                rows.append(
                    [self.leaving(arm, name, v, variable.type) for arm, v in zip(arms, found)]
                )
                row_types.append(variable.type)
            if len(defined) < len(found):
                changed[name] = Undefined(f"'{name}' is not assigned on every path", variable)
        for index, arm in enumerate(arms):
            arm.block.nodes.append(Node(Form.YIELD, [row[index] for row in rows]))
        region.outputs = [Value(type_, region) for type_ in row_types]
        outputs = self.builder.emit(region)
        outputs = [self.outside(output, row) for output, row in zip(outputs, rows)]
        for name, at in joined.items():
            outputs[at].name, entry = name.split()[0], changed[name]
            if isinstance(entry, Undefined) and entry.partial:
                changed[name] = entry._replace(partial=entry.partial._replace(operand=outputs[at]))
            elif isinstance(entry, Variable):
                changed[name] = entry._replace(operand=outputs[at])
        self.layers[-1].update(changed)
        return outputs[:results]

    def why_undefined(self, name: str, found: Sequence[object], keeps_partial: bool) -> str | None:
        defined = [variable for variable in found if isinstance(variable, Variable)]
        if not defined or (len(defined) < len(found) and ("." in name or not keeps_partial)):
            return f"'{name}' is not assigned on every path that leads here"
        first = defined[0].operand
        if any(isinstance(v.operand, Static) for v in defined) and not all(
            isinstance(v.operand, Static)
            and isinstance(first, Static)
            and v.operand.thing is first.thing
            for v in defined
        ):
            return (
                f"'{name}' names different functions on different paths; annotate it as a Callable"
            )
        return None

    def reconsider(self, variables: Sequence[Variable]) -> None:
        guessed = self.builder.guessed
        for variable in variables:
            if isinstance(variable.operand, Value) and variable.operand in guessed:
                for other in variables:
                    if not (isinstance(other.operand, Value) and other.operand in guessed):
                        self.builder.reconsider(variable.operand, other.type)

    def leaving(self, arm: Arm, name: str, variable: object, type_: Type) -> Value:
        with self.builder.inside(arm.block):
            if not isinstance(variable, Variable):
                return self.builder.uninitialized(type_)
            assert isinstance(variable.operand, Value)
            fits = types.is_subtype(variable.operand.type, type_)
            return variable.operand if fits else self.builder.cast(variable.operand, variable.type)

    def outside(self, output: Value, row: Sequence[Value]) -> Value:
        """What is known of a value that leaves by the only open arm stays known."""
        if len(row) == 1 and row[0].is_constant:
            return self.builder.constant(row[0].constant, row[0].type)
        if row[0] in self.builder.guessed:
            self.builder.guessed[output] = self.builder.guessed[row[0]]
        return output
