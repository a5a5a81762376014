"""Local variables: their values and types along each path, and where paths meet."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from embervm.frontend.lowering.core.conversions import Converter
from embervm.frontend.lowering.core.operands import (
    Choice,
    Operand,
    Shared,
    Static,
    map_values,
    thing_of,
)
from embervm.frontend.semantics.inference import merged_type, resolved, widened
from embervm.ops.core import types
from embervm.ops.core.types import Type
from embervm.vm.ir.graph import Block, Node, NodeKind, Value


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


def _updated(found: Variable | Undefined) -> Variable | Undefined:
    """With the holes that have been filled since it was assigned."""
    if isinstance(found, Undefined):
        return found
    return Variable(found.operand, resolved(found.type), resolved(found.bound))


class Variables:
    def __init__(self, builder: Converter) -> None:
        self.builder = builder
        self.layers: list[Layer] = [{}]  # one for each open block, holding what changed in it
        self.cells: dict[str, Value] = {}
        self.declared: dict[str, Type] = {}
        self.shared: dict[str, Shared] = {}  # closures see these, so their types cannot vary
        self.aliases: dict[str, str] = {}  # a comprehension's variables hide the function's
        self.paths: dict[str, set[str]] = {}  # the narrowed attributes of each variable
        self.unsure: set[str] = set()  # a swallowed error may have left their cells empty
        self.watchers: list[dict[str, list[Type]]] = []  # the types assigned inside each `try`

    def find(self, name: str) -> Variable | Undefined | None:
        return self.lookup(self.aliases.get(name, name))

    def lookup(self, own: str) -> Variable | Undefined | None:
        """By the name that a variable has to itself, whatever hides it."""
        for layer in self.layers[::-1]:
            if own in layer:
                return _updated(layer[own]) if self.builder.inference.is_draft else layer[own]
        return None

    def share(self, names: set[str]) -> None:
        """Move variables into cells that closures can see, and fix their types."""
        found = {name: self.lookup(name) for name in names}
        held = {
            n: v for n, v in found.items() if isinstance(v, Variable) and not thing_of(v.operand)
        }
        self.builder.inference.require_cells({name for name in held if name not in self.cells})
        for name, variable in held.items():
            if name not in self.shared:
                inference, key = self.builder.inference, ("shared", name)
                type_ = inference.type_for(key) or variable.bound
                self.shared[name] = Shared(self.cells[name], type_, partial(inference.revise, key))
            self.layers[-1][name] = Variable(None, variable.type, self.shared[name].type)

    def adopt(self, name: str, shared: Shared) -> None:
        self.cells[name], self.shared[name] = shared.cell, shared
        self.put(name, Variable(None, shared.type, shared.type))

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
        self.aliases = outer | {name: f"{name} {len(outer)} {len(self.layers)}" for name in names}
        for own in {self.aliases[name] for name in names} & self.cells.keys():
            self.cells[own] = self.builder.primitive("Cell", [])  # each run has its own
            self.shared.pop(own, None)
        try:
            yield
        finally:
            self.aliases = outer

    def read(self, own: str, variable: Variable) -> Operand:
        if variable.operand is None and (shared := self.shared.get(own)):
            value = self.builder.primitive("CellGet", [shared.cell], shared.type)
            if types.NONE in shared.type.options and types.NONE not in variable.type.options:
                self.builder.presumed[value] = types.without(shared.type, types.NONE)
            return value
        if variable.operand is None and own in self.unsure:
            return self._read_unsure(own, variable.type)
        if variable.operand is None:
            return self.builder.primitive("CellGet", [self.cells[own]], variable.type)
        if isinstance(variable.operand, Static):
            return variable.operand
        return self.builder.cast(variable.operand, variable.type)

    def _read_unsure(self, name: str, type_: Type) -> Value:
        builder = self.builder
        held = builder.primitive("CellGet", [self.cells[name]], types.ANY)
        return builder.select(
            builder.primitive("isinstance", [held], type_),
            partial(builder.cast, held, type_),
            partial(builder.fail, UnboundLocalError, f"an error came before '{name}' was assigned"),
        )

    def assign(self, name: str, operand: Operand) -> None:
        if isinstance(operand, Static):
            self.put(name, Variable(operand, types.ANY, types.ANY))
            return
        own, before = self.aliases.get(name, name), self.find(name)
        required, shared = self.declared.get(own), self.shared.get(own)
        if shared and not required:
            required = shared.type
            if not types.is_subtype(operand.type, required) and (
                wider := widened(required, operand.type)
            ):
                shared.revise(wider)
        if required:
            operand = self.builder.release(self.builder.coerce(operand, required, f"'{name}'"))
            is_exact = required.name != "Union"
            operand = self.builder.cast(operand, required) if is_exact else operand
        elif isinstance(before, Variable) and len(self.layers) > 1:
            operand = self._as_listed(operand, types.without(before.bound, types.NONE))
        operand = self.builder.settle(operand, name)
        operand.name = operand.name or name
        bound = required or operand.type
        if isinstance(before, Variable) and not isinstance(before.operand, Static):
            bound = before.bound if types.is_subtype(bound, before.bound) else bound
        for watcher in self.watchers:
            watcher.setdefault(own, []).append(operand.type)
        self.forget_attributes(name)
        if own in self.cells:
            self.builder.primitives("CellSet", [self.cells[own], operand])
        self.put(name, Variable(None if own in self.cells else operand, operand.type, bound))

    def _as_listed(self, value: Value, held: Type) -> Value:
        """As in TorchScript, a tuple that a branch puts in a list's place becomes a list."""
        items = value.type.args
        is_listed = held.name == "List" and type(value.type) is Type and value.type.name == "Tuple"
        if is_listed and items and all(types.is_subtype(item, held.args[0]) for item in items):
            return self.builder.coerce(value, held, "the tuple")
        return value

    def forget_attributes(self, name: str) -> None:
        """What tests showed about `name.attribute` was about the variable's last value."""
        for path in self.paths.get(name, ()):
            self.put(path, Undefined(""))

    def refine(self, facts: Mapping[str, Type]) -> None:
        """Narrow variables to what a condition has shown. A dotted name is an attribute."""
        for name, type_ in facts.items():
            found = self.find(name)
            variable = found.partial if isinstance(found, Undefined) else found
            if "." in name:
                self.paths.setdefault(name.partition(".")[0], set()).add(name)
                self.put(name, Variable(None, type_, type_))
            elif variable:
                self.put(name, variable._replace(type=type_))

    def merge(self, region: Node, arms: Sequence[Arm], keeps_partial: bool = False) -> list[Value]:
        """Close the arms that are still open, emit their region, and return its results."""
        junction = _Junction(self.builder, region, [a for a in arms if not a.block.is_closed])
        results = [junction.carry(row) for row in zip(*(arm.results for arm in junction.arms))]
        changed = {
            name: junction.variable(name, self.lookup(name), keeps_partial)
            for name in dict.fromkeys(name for arm in junction.arms for name in arm.layer)
        }
        known = junction.close()
        for name, entry in changed.items():
            if isinstance(entry, Variable):
                entry = entry._replace(operand=map_values(entry.operand, lambda v: known.get(v, v)))
            self.layers[-1][name] = entry
        return [known.get(result, result) for result in results]


class _Junction:
    """Where the open arms of a region meet. Each row of values, one an arm, becomes an output."""

    def __init__(self, builder: Converter, region: Node, arms: Sequence[Arm]) -> None:
        self.builder, self.region, self.arms = builder, region, arms
        self.rows: list[Sequence[Value]] = []

    def carry(self, row: Sequence[Value], type_: Type | None = None, name: str = "") -> Value:
        output = Value(type_ or merged_type(*(value.type for value in row)), self.region, name)
        self.rows.append(row)
        self.region.outputs.append(output)
        presumed = [self.builder.presumption(value) or value.type for value in row]
        if presumed != [value.type for value in row] and len(set(presumed) - {types.NEVER}) == 1:
            self.builder.presumed[output] = presumed[0]
        return output

    def close(self) -> dict[Value, Value]:
        """Emit the region. A constant that leaves by the only open arm stays a constant."""
        for at, arm in enumerate(self.arms):
            arm.block.nodes.append(Node(NodeKind.YIELD, [row[at] for row in self.rows]))
        outputs = self.builder.emit(self.region)
        return {
            output: self.builder.constant(row[0].constant, row[0].type)
            for output, row in zip(outputs, self.rows)
            if len(row) == 1 and row[0].is_constant
        }

    def variable(
        self, name: str, outer: Variable | Undefined | None, keeps_partial: bool
    ) -> Variable | Undefined:
        found = [arm.layer.get(name, outer) for arm in self.arms]
        if self.builder.inference.is_draft:
            found = [entry and _updated(entry) for entry in found]
        unsure = Undefined(f"'{name}' is not assigned on every path that leads here")
        if keeps_partial:  # the parts of a condition
            found = [v.partial or v if isinstance(v, Undefined) else v for v in found]
        defined = [variable for variable in found if isinstance(variable, Variable)]
        statics = [v.operand for v in defined if isinstance(v.operand, Static)]
        is_partial = any(not isinstance(arm.layer.get(name, outer), Variable) for arm in self.arms)
        if not defined or (is_partial and ("." in name or statics or not keeps_partial)):
            return unsure
        if statics and len(statics) < len(defined):
            return Undefined(f"'{name}' is a function on some paths only; annotate it as Callable")
        variable = merged_variable(defined)
        if isinstance(outer, Variable) and all(v.operand is outer.operand for v in defined):
            return variable
        if statics:
            variable = variable._replace(operand=self.static(statics))
        elif variable.operand:
            row = [self.leaving(arm, v, variable.type) for arm, v in zip(self.arms, found)]
            variable = variable._replace(operand=self.carry(row, variable.type, name.split()[0]))
        return unsure._replace(partial=variable) if is_partial else variable

    def leaving(self, arm: Arm, variable: object, type_: Type) -> Value:
        with self.builder.inside(arm.block):
            if not (isinstance(variable, Variable) and isinstance(variable.operand, Value)):
                return self.builder.uninitialized(type_)
            fits = types.is_subtype(variable.operand.type, type_)
            return variable.operand if fits else self.builder.cast(variable.operand, variable.type)

    def static(self, statics: Sequence[Static]) -> Operand:
        """Statics that differ become a choice. The values that they hold leave their arms."""

        def from_arm(at: int, value: Value) -> Value:
            held = [
                Variable(value, value.type, value.type) if a is self.arms[at] else None
                for a in self.arms
            ]
            return self.carry([self.leaving(*pair, value.type) for pair in zip(self.arms, held)])

        options: list[Operand] = [
            map_values(s, partial(from_arm, at)) for at, s in enumerate(statics)
        ]
        if all(thing_of(option) is thing_of(options[0]) for option in options):
            return options[0]
        numbers = []
        for at, arm in enumerate(self.arms):
            with self.builder.inside(arm.block):
                numbers.append(self.builder.constant(at))
        return Static(Choice(self.carry(numbers), options))
