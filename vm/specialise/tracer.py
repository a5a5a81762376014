"""Partial evaluation of one call. It has no effects: writes go into the trace, not the heap."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import repeat
from typing import Any

from embervm.ops.core import types
from embervm.ops.core.limits import checkpoint
from embervm.ops.core.modes import Mode, get_mode, set_mode, state
from embervm.ops.core.tensor import Tensor, map_tensors, storage_of
from embervm.ops.dispatch.checked import results_of
from embervm.ops.registry.operator import Heap, Kind, Operator, Tag
from embervm.ops.registry.table import lookup
from embervm.vm.ir.graph import EXITS, LOOPS, Block, Graph, Node, NodeKind, Value
from embervm.vm.ir.objects import Closure, Future, ScriptObject
from embervm.vm.ir.primitives import is_structural
from embervm.vm.ir.source import Position
from embervm.vm.specialise.guards import Guards, form_of
from embervm.vm.specialise.recorder import CHECK_GUESS, Again, Recorder
from embervm.vm.specialise.trace import (
    Assignment,
    Call,
    Number,
    Step,
    Symbol,
    Trace,
    Unspecialisable,
    is_annotated,
    live_steps,
    map_symbols,
    symbols_in,
)

_MOST_NODES = 200_000
_MOST_ATTEMPTS = 12

# A trace cannot make these anew, and the ones that it saw may hold its symbols.
_SEALED = (ScriptObject, Closure, Future, BaseException, Iterator, set)

Exit = tuple[NodeKind, list[Any]]


def trace_call(graph: Graph, args: Sequence[Any]) -> tuple[Trace, Guards]:
    varying: set[Hashable] = set()
    entry = state.modes
    for _ in range(_MOST_ATTEMPTS):
        try:
            return _Tracer(varying).trace(graph, args)
        except Again:
            continue
        except Exception as error:  # the general code raises it again, if it is the call's own
            raise Unspecialisable from error
        finally:
            state.modes = entry
    raise Unspecialisable


class _Tracer:
    def __init__(self, varying: set[Hashable]) -> None:
        self.recorder = Recorder(state.modes, varying)
        self.guards = Guards()
        self.inputs: list[Symbol] = []
        self.externals: dict[int, Any] = {}  # by `id`, what stands for each thing from outside
        self.foreign: set[int] = set()  # the containers among those stand-ins
        self.attributes: dict[tuple[int, str], Any] = {}  # as the call has left them so far
        self.pending: dict[tuple[int, str], Assignment] = {}
        self.own: dict[int, ScriptObject] = {}
        self.nodes = self.branches_and_assignments = 0

    def trace(self, graph: Graph, args: Sequence[Any]) -> tuple[Trace, Guards]:
        self.guards.kept += [arg for arg in args if isinstance(arg, ScriptObject)]
        result = self.leaving(self.function(graph, map_tensors(list(args), self.input), None))
        if state.modes is not self.recorder.entry:
            raise Unspecialisable
        self.flush()
        steps = live_steps(self.recorder.steps, result)
        return Trace(self.inputs, steps, result, self.recorder.is_repeatable), self.guards

    # The world outside

    def input(self, tensor: Tensor) -> Symbol:
        if is_annotated(tensor):
            raise Unspecialisable
        self.inputs.append(symbol := Symbol(tensor, None, False))
        symbol.is_external = True
        return symbol

    def fetch(self, holder: Any, key: Any) -> Any:
        """What stands for a value in the heap, with guards on all that is assumed of it."""
        value, place, varying = holder[key], (id(holder), key), self.recorder.varying
        tensors = value if isinstance(value, tuple) else (value,)  # as an LSTM's state may be
        if all(isinstance(tensor, Tensor) for tensor in tensors):
            storages = map(storage_of, tensors)
            if place in varying or any(each.exposed or id(each) in varying for each in storages):
                self.guards.fetched.append((holder, key, form_of(value)))
                return map_tensors(value, self.input)
        self.guards.same(holder, key)
        if id(value) not in self.externals:
            self.externals[id(value)] = self.stand_in(value)
        return self.externals[id(value)]

    def stand_in(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            self.guards.unchanged(value)
            symbol = Symbol(value, id(value._storage), True)
            symbol.is_external = True
            return symbol
        if isinstance(value, set):
            raise Unspecialisable
        if not isinstance(value, list | tuple | dict):
            return value
        self.guards.sized.append((value, len(value)))
        if isinstance(value, dict):
            copy: Any = {key: self.fetch(value, key) for key in value}
        else:
            items = [self.fetch(value, index) for index in range(len(value))]
            copy = getattr(value, "_make", type(value))(items)
        self.foreign.add(id(copy))
        return copy

    def get_attribute(self, getter: Operator, owner: ScriptObject) -> Any:
        name = getter.detail
        if id(owner) in self.own:
            return owner.slots[name]
        place = id(owner.slots), name
        if place not in self.attributes:
            is_counter = place in self.recorder.varying and _gives_number(getter)
            self.attributes[place] = (
                self.recorder.number(getter, [owner], None)
                if is_counter
                else self.fetch(owner.slots, name)
            )
        return self.attributes[place]

    def set_attribute(self, owner: ScriptObject, name: str, value: Any) -> None:
        if id(owner) in self.own:
            owner.slots[name] = value
            return
        place, varying = (id(owner.slots), name), self.recorder.varying
        old = self.attributes.get(place)
        if place in self.attributes and place not in self.pending and _would_be_stale(old, value):
            if place in varying:
                raise Unspecialisable
            varying.add(place)
            raise Again
        if isinstance(value, list | dict | set):
            raise Unspecialisable  # each call would have to make its own
        self.attributes[place] = value
        self.pending[place] = Assignment(owner, name, value)
        self.branches_and_assignments += 1

    def flush(self) -> None:
        """Assignments wait as long as they can, so that they do not split the tensor steps."""
        pending, self.pending = self.pending, {}
        self.recorder.has_effects |= bool(pending)
        self.recorder.steps += [a._replace(value=self.leaving(a.value)) for a in pending.values()]

    def leaving(self, value: Any) -> Any:
        """A value that outlives the call. Its tensors must be made anew by each call."""

        def latest(symbol: Symbol) -> Symbol:
            if not (symbol.is_external and symbol.root is symbol):
                self.recorder.must_vary(symbol.latest)
            symbol.latest.root.has_views = True  # whoever holds it sees later writes
            return symbol.latest

        def refuse_if_own(thing: Any) -> Any:
            if not isinstance(thing, ScriptObject) or id(thing) in self.own:
                raise Unspecialisable
            return thing

        map_tensors(value, refuse_if_own, _SEALED)
        return map_symbols(value, latest)

    # The code

    def function(self, graph: Graph, args: Sequence[Any], caller: Position | None) -> Any:
        return self.block(graph.body, args, {}, caller)[1][0]

    def block(
        self, block: Block, args: Sequence[Any], values: dict[Value, Any], caller: Position | None
    ) -> Exit:
        values.update(zip(block.parameters, args))
        self.nodes += len(block.nodes)
        if self.nodes > _MOST_NODES:
            raise Unspecialisable
        for node in block.nodes:
            inputs = [values[value] for value in node.inputs]
            if node.kind is NodeKind.RAISE:
                raise Unspecialisable
            if node.kind in EXITS:
                return node.kind, inputs
            if node.blocks:
                form, outputs = self.region(node, inputs, values, caller)
                if form is not NodeKind.YIELD:
                    return form, outputs
            else:
                outputs = self.simple(node, inputs, caller)
                checkpoint(next(iter(outputs or inputs), None))
            values.update(zip(node.outputs, outputs))
        raise AssertionError("a block ends with an exit")

    def region(
        self, node: Node, inputs: list[Any], values: dict[Value, Any], caller: Position | None
    ) -> Exit:
        body = node.blocks[0]
        self.branches_and_assignments += 1
        if node.kind is NodeKind.IF:
            return self.block(node.blocks[not inputs[0]], (), values, caller)
        if node.kind in LOOPS:
            is_for = node.kind is NodeKind.FOR
            carried = inputs[is_for:]
            rounds: Iterable[list[Any]] = ([item] for item in inputs[0]) if is_for else repeat([])
            for item in rounds:
                form, carried = self.block(body, [*item, *carried], values, caller)
                if form is not NodeKind.CONTINUE:
                    return (NodeKind.YIELD if form is NodeKind.BREAK else form), carried
            return NodeKind.YIELD, carried
        if node.kind is NodeKind.SCOPE:
            mode: Mode = node.detail
            saved, exit_ = get_mode(mode), self.block(body, (), values, caller)
            set_mode(mode, saved)
            return exit_
        steps = self.recorder.steps
        start, exit_ = len(steps), self.block(body, (), values, caller)
        # A repeatable call leaves an error, with its handlers and cleanups, to the general code.
        must_handle = not self.recorder.is_repeatable and _may_fail(steps[start:])
        before = len(steps), self.branches_and_assignments
        if node.kind is NodeKind.FINALLY:
            form, results = self.block(node.blocks[1], (), values, caller)
            exit_ = exit_ if form is NodeKind.YIELD else (form, results)
            is_idle = form is NodeKind.YIELD and before == (
                len(steps),
                self.branches_and_assignments,
            )
        if must_handle and (node.kind is NodeKind.TRY or not is_idle):
            raise Unspecialisable
        return exit_

    def simple(self, node: Node, args: list[Any], caller: Position | None) -> list[Any]:
        if node.kind is NodeKind.CONSTANT:
            if not isinstance(node.detail, Tensor | tuple):
                return [node.detail]
            if id(node.detail) not in self.externals:
                self.externals[id(node.detail)] = self.fetch([node.detail], 0)
            return [self.externals[id(node.detail)]]
        position = node.position.called_from(caller) if node.position else caller
        if node.kind is NodeKind.CALL:
            return [self.function(node.detail.graph, args, position)]
        operator: Operator = node.detail
        if operator.name == "prim::data" and not args[0].root.is_external:
            operator = lookup("aten::detach")  # nothing has seen its version
        steps = self.recorder.steps
        run = self.primitive if operator.kind is Kind.PRIMITIVE else self.recorder.call
        count, result = len(steps), run(operator, args, position)
        if self.pending and not self.recorder.is_repeatable and _may_fail(steps[count:][-1:]):
            step = steps.pop()
            self.flush()
            steps.append(step)
        return list(results_of(operator, result))

    def primitive(self, operator: Operator, args: list[Any], position: Position | None) -> Any:
        match operator.name, args:
            case "prim::GetAttr", [owner]:
                return self.get_attribute(operator, owner)
            case "prim::SetAttr", [owner, value]:
                return self.set_attribute(owner, operator.detail, value)
            case "prim::CreateObject", _:
                made = operator.run()
                return self.own.setdefault(id(made), made)
            case "prim::Apply", [Closure() as closure, *rest]:
                return self.function(closure.function.graph, [*closure.bound, *rest], position)
            case "prim::isinstance", _:
                return operator.run(*map_symbols(args, lambda symbol: symbol.example))
            case _, [Symbol() as a, Symbol() as b] if Tag.sees_identity in operator.tags:
                if isinstance(a, Number) or isinstance(b, Number):
                    raise Unspecialisable
                if a is not b and a.is_external and b.is_external:
                    return self.recorder.number(operator, args, position)
                return operator.run(a.latest, b.latest)
        is_blind = Tag.moves_values in operator.tags or is_structural(operator)
        if not is_blind and any(isinstance(arg, Number) for arg in args):
            is_open = any(isinstance(arg, Number) and not arg.is_guessed for arg in args)
            if is_open and _is_arithmetic(operator):
                return self.recorder.number(operator, args, position)
            args = [self.recorder.guess(arg) if isinstance(arg, Number) else arg for arg in args]
        keeps = operator.written or any(
            types.TENSOR in r.type.parts for r in operator.schema.results
        )
        looks = not (is_blind or keeps) and any(isinstance(a, Symbol | ScriptObject) for a in args)
        written = [args[position] for position in operator.written]
        if (
            looks
            or Tag.autograd in operator.tags
            or not (operator.writes | operator.reads).isdisjoint(_UNREPEATABLE)
            or any(isinstance(value, Symbol) or id(value) in self.foreign for value in written)
        ):
            raise Unspecialisable
        return operator.run(*args)


_UNREPEATABLE = frozenset({Heap.EVERYTHING, Heap.OUTSIDE, Heap.GENERATOR})
_NUMBERS = {types.INT, types.FLOAT, types.BOOL, types.NUMBER}


def _may_fail(steps: Iterable[Step]) -> bool:
    return any(isinstance(s, Call) and s.may_fail and s.operator is not CHECK_GUESS for s in steps)


def _gives_number(operator: Operator) -> bool:
    return [result.type in _NUMBERS for result in operator.schema.results] == [True]


def _is_arithmetic(operator: Operator) -> bool:
    takes_numbers = all(parameter.type in _NUMBERS for parameter in operator.schema.parameters)
    is_pure = not (operator.reads or operator.writes or operator.schema.variadic)
    return takes_numbers and is_pure and _gives_number(operator)


def _would_be_stale(old: Any, new: Any) -> bool:
    """Whether an attribute was taken for a constant, though the next call will find another."""
    if symbols := symbols_in(old):
        return any(symbol.is_constant for symbol in symbols)
    return isinstance(new, Number) or (not symbols_in(new) and old != new)
