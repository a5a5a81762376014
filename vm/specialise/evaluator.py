"""Partial evaluation of one call. It has no effects: assignments are recorded, not made."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import nullcontext, suppress
from itertools import repeat
from typing import Any, NoReturn

from embervm.ops.core import types
from embervm.ops.core.limits import LimitError, checkpoint
from embervm.ops.core.modes import Mode, get_mode, recorded_by, set_mode, state
from embervm.ops.core.tensor import Tensor, map_tensors, tensors_in
from embervm.ops.dispatch.checked import results_of
from embervm.ops.dispatch.dispatcher import caller, is_tracked
from embervm.ops.registry.operator import Heap, Kind, Operator, Tag
from embervm.ops.registry.table import lookup
from embervm.ops.symbolic.dims import Dim, Scalar, Stage
from embervm.vm.ir.graph import EXITS, LOOPS, Block, Graph, Node, NodeKind, Value, walk
from embervm.vm.ir.objects import Closure, ScriptObject
from embervm.vm.ir.primitives import is_structural
from embervm.vm.ir.source import Position
from embervm.vm.specialise.failures import Again, Refusal, Site
from embervm.vm.specialise.guesses import example_of
from embervm.vm.specialise.recorder import UNSUPPORTED, Recorder
from embervm.vm.specialise.sources import Sources
from embervm.vm.specialise.symbols import meta_of
from embervm.vm.specialise.values import Opaque, is_concrete

_MOST_NODES, _MOST_CALLS = 200_000, 20_000
_MOST_UNROLLED = 3000, 30_000  # tensor operators and nodes, in one loop
_DEEPEST_CALL = 32
_EFFECTS = frozenset({Heap.EVERYTHING, Heap.OUTSIDE, Heap.GENERATOR})
_NUMBERS = {types.INT, types.FLOAT, types.BOOL, types.NUMBER}

Exit = tuple[NodeKind, list[Any]]


class Evaluator:
    def __init__(self, recorder: Recorder) -> None:
        self.recorder, self.sources = recorder, Sources(recorder)
        self.attributes: dict[tuple[int, str], Any] = {}  # as the call has left them so far
        self.assigned: dict[tuple[int, str], tuple[ScriptObject, Site]] = {}
        self.origins: dict[int, tuple[object, Site]] = {}  # of what a variant cannot make again
        self.created: dict[int, ScriptObject] = {}
        self.mode_setter: Site | None = None  # the last to leave the modes of the entry
        self.literals: dict[int, Any] = {}
        self.deaths: dict[Block, list[list[Value]]] = {}
        self.path: list[Node] = []
        self.depth = self.nodes = self.decisions = 0

    def refuse(self, reason: str) -> NoReturn:
        raise Refusal(reason, self.recorder.site)

    # The code

    def function(self, graph: Graph, args: Sequence[Any], caller: Position | None) -> Any:
        return self.block(graph.body, args, {}, caller)[1][0]

    def callee(self, graph: Graph, args: Sequence[Any], position: Position | None) -> Any:
        if self.depth == _DEEPEST_CALL:
            self.refuse("calls nest too deeply")
        self.depth += 1
        result = self.function(graph, args, position)
        self.depth -= 1
        return result

    def block(
        self, block: Block, args: Sequence[Any], values: dict[Value, Any], caller: Position | None
    ) -> Exit:
        values.update(zip(block.parameters, args))
        self.nodes += len(block.nodes)
        if self.nodes > _MOST_NODES or self.recorder.calls > _MOST_CALLS:
            raise Refusal("the call is too long")
        if block not in self.deaths:
            self.deaths[block] = _deaths(block)
        for node, dead in zip(block.nodes, self.deaths[block]):
            inputs = [values[value] for value in node.inputs]
            if node.kind is NodeKind.RAISE:
                raise Refusal("the call raises")
            if node.kind in EXITS:
                return node.kind, inputs
            if node.kind is NodeKind.CONSTANT:
                values[node.outputs[0]] = self.literal(node.detail)
                continue
            position = node.position.called_from(caller) if node.position else caller
            self.path.append(node)
            self.recorder.site, self.recorder.position = Site(tuple(self.path), position), position
            if node.blocks:
                kind, outputs = self.region(node, inputs, values, caller)
            else:
                kind, outputs = NodeKind.YIELD, self.simple(node, inputs, position)
                checkpoint(next(iter(outputs or inputs), None))
            self.path.pop()
            if kind is not NodeKind.YIELD:
                return kind, outputs
            values.update(zip(node.outputs, outputs))
            for value in dead:  # so that examples take no more memory than the call does
                values.pop(value, None)
        raise AssertionError("a block ends with an exit")

    def literal(self, value: Any) -> Any:
        if not tensors_in(value):
            return value
        if id(value) not in self.literals:
            holder = [value]
            name = self.sources.known(holder)
            self.literals[id(value)] = self.sources.item(
                name, ("constant", id(value)), holder, 0, True
            )
        return self.literals[id(value)]

    def region(
        self, node: Node, inputs: list[Any], values: dict[Value, Any], caller: Position | None
    ) -> Exit:
        body = node.blocks[0]
        if node.kind is NodeKind.IF:
            return self.block(node.blocks[not inputs[0]], (), values, caller)
        if node.kind in LOOPS:
            return self.loop(node, inputs, values, caller)
        if node.kind is NodeKind.SCOPE:
            mode: Mode = node.detail
            saved, exit_ = get_mode(mode), self.block(body, (), values, caller)
            set_mode(mode, saved)
            return exit_
        exit_ = self.block(body, (), values, caller)  # an error is for the general code to handle
        if node.kind is NodeKind.FINALLY:
            kind, results = self.block(node.blocks[1], (), values, caller)
            return exit_ if kind is NodeKind.YIELD else (kind, results)
        return exit_

    def loop(
        self, node: Node, inputs: list[Any], values: dict[Value, Any], caller: Position | None
    ) -> Exit:
        """A loop is unrolled if every call will go round it as often, and that is not too often."""
        is_for, recorder = node.kind is NodeKind.FOR, self.recorder
        site, carried = recorder.site, inputs[is_for:]
        if is_for and isinstance(inputs[0], Opaque):
            self.refuse("the loop goes over something that changes")
        calls, nodes, decisions = recorder.calls, self.nodes, self.decisions
        may_leave = not is_for or any(
            n.kind in (NodeKind.BREAK, NodeKind.RETURN) for n in walk([node])
        )
        rounds: Iterable[list[Any]] = ([item] for item in inputs[0]) if is_for else repeat([])
        for number, item in enumerate(rounds):
            kind, carried = self.block(node.blocks[0], [*item, *carried], values, caller)
            if self.decisions > decisions and may_leave and (number or not is_for):
                raise Refusal("the number of rounds of the loop may change", site)
            if kind is not NodeKind.CONTINUE:
                return (NodeKind.YIELD if kind is NodeKind.BREAK else kind), carried
            if recorder.calls - calls > _MOST_UNROLLED[0] or self.nodes - nodes > _MOST_UNROLLED[1]:
                raise Refusal("the loop is too long to unroll", site)
        return NodeKind.YIELD, carried

    def simple(self, node: Node, args: list[Any], position: Position | None) -> list[Any]:
        if node.kind is NodeKind.CALL:
            return [self.callee(node.detail.graph, args, position)]
        operator: Operator = node.detail
        recorder = self.recorder
        guards = recorder.guesses + len(recorder.entry_guards)
        if operator.name == "prim::data":
            operator = lookup("aten::detach")
        if operator.sets and state.modes is recorder.entry:
            self.mode_setter = recorder.site
        if operator.kind is Kind.PRIMITIVE:
            result = self.primitive(operator, args, position)
        elif operator.is_dispatched:
            result = self.tensors(operator, args)
        else:
            result = recorder.query(operator, args)
        if isinstance(result, bool):
            self.decisions += recorder.guesses + len(recorder.entry_guards) > guards
        return list(results_of(operator, result))

    def tensors(self, operator: Operator, args: list[Any]) -> Any:
        recorder = self.recorder
        recorder.heeds_gradients |= state.modes.records
        if not (get_mode(Mode.AUTOCAST) or (state.modes.records and is_tracked(operator, args))):
            return recorder.record(operator, args)
        writes = recorder.writes
        try:
            with recorded_by(recorder):
                return map_tensors(caller(operator)(*args), recorder.meta)
        except UNSUPPORTED as error:
            if operator.written or recorder.writes > writes or get_mode(Mode.AUTOCAST):
                self.refuse(f"{operator.name}: {error}")
            return recorder.whole(operator, args)
        except (RuntimeError, IndexError, ValueError) as error:
            raise Refusal(f"the call raised {type(error).__name__}") from error

    # Primitives

    def primitive(self, operator: Operator, args: list[Any], position: Position | None) -> Any:
        match operator.name, args:
            case "prim::CreateObject", []:
                made = ScriptObject(operator.detail)
                return self.created.setdefault(id(made), made)
            case "prim::GetAttr", [ScriptObject() as owner]:
                return self.get_attribute(owner, operator.detail)
            case "prim::SetAttr", [ScriptObject() as owner, value]:
                return self.set_attribute(owner, operator.detail, value)
            case "prim::Apply", [Closure() as closure, *rest]:
                return self.callee(closure.function.graph, [*closure.bound, *rest], position)
            case "prim::isinstance", [thing]:
                if _holds(thing, Opaque):
                    self.refuse("it asks for the type of something that changes")
                return operator.run(example_of(thing))
            case "prim::requires_grad", [Tensor() as tensor]:
                self.recorder.heeds_gradients = True
                return tensor.requires_grad
            case "aten::requires_grad_", [Tensor() as tensor, _] if (
                id(tensor) not in self.sources.tensors
            ):
                self.origins[id(tensor)] = tensor, self.recorder.site
                return self.plainly(operator, args)
            case "aten::grad", [_, list(inputs), *_]:
                return self.gradients(operator, args, inputs)
            case _, [a, b] if Tag.sees_identity in operator.tags and _holds(
                args, Tensor | Opaque | list | dict
            ):
                if _holds([a, b], Opaque) and a is not None and b is not None:
                    self.refuse("it asks whether two values from outside are one")
                is_same = self.sources.are_one(a, b)
                return operator.run(a, a if is_same else b)
        self.check_pure(operator, args)
        if Tag.moves_values in operator.tags or not _holds(args, Dim | Scalar):
            return self.plainly(operator, args)
        return self.on_numbers(operator, args)

    def check_pure(self, operator: Operator, args: list[Any]) -> None:
        is_blind = Tag.moves_values in operator.tags or is_structural(operator)
        keeps = operator.written or any(
            types.TENSOR in r.type.parts for r in operator.schema.results
        )
        changed = [args[at] for at in operator.written] + args[:1] * (Heap.CELLS in operator.writes)
        if Tag.autograd in operator.tags or not _EFFECTS.isdisjoint(
            operator.writes | operator.reads
        ):
            self.refuse(f"{operator.name} has an effect")
        if any(isinstance(x, Tensor | Opaque) or id(x) in self.sources.foreign for x in changed):
            self.refuse(f"{operator.name} changes something from outside")
        if not is_blind and operator.schema.results and not operator.written:
            for arg in (arg for arg in args if isinstance(arg, Opaque)):
                self.refuse(f"{operator.name} looks into {arg.kind}")
        if not is_blind and _holds(args, ScriptObject):
            self.refuse(f"{operator.name} may run an object's methods")
        if not (is_blind or keeps) and any(isinstance(arg, Tensor) for arg in args):
            self.refuse(f"{operator.name} looks into a tensor")

    def plainly(self, operator: Operator, args: list[Any]) -> Any:
        try:
            with recorded_by(self.recorder) if tensors_in(args) else nullcontext():
                result = operator.run(*args)
        except (LimitError, Refusal):
            raise
        except Exception as error:
            if not isinstance(error, UNSUPPORTED) or is_concrete(args):
                raise Refusal(f"the call raised {type(error).__name__}") from error
            return self.guessing(operator, args, error)
        if isinstance(result, Tensor):
            return self.recorder.meta(result)
        if not isinstance(result, int | float | str | list | tuple | dict | Dim | Scalar | None):
            self.origins.setdefault(id(result), (result, self.recorder.site))
        return result

    def guessing(self, operator: Operator, args: list[Any], error: Exception) -> Any:
        """An int that was read from a tensor may well be the same next time. A size would not."""
        sizes = [arg for arg in args if isinstance(arg, Dim)]
        is_range = any(result.type.name == "Iterable" for result in operator.schema.results)
        if not sizes or is_range or any(size.stage is Stage.ENTRY for size in sizes):
            self.refuse(f"{operator.name}: {error}")
        return self.plainly(operator, [_guessed(arg) for arg in args])

    def on_numbers(self, operator: Operator, args: list[Any]) -> Any:
        """Arithmetic on sizes stays symbolic, and a comparison of them is guarded."""
        results = [result.type for result in operator.schema.results]
        recorder = self.recorder
        if results == [types.STR] and not _holds(args, Tensor | Opaque):  # mostly an unused message
            (text,) = recorder.apply(operator, recorder.arguments(operator, args))
            return Opaque(text, "a text that changes")
        if _holds_text(results):
            self.refuse(f"{operator.name} needs a number that changes")
        if operator.written or len(results) != 1 or results[0] not in _NUMBERS:
            return self.plainly(operator, args)
        if _holds(args, Opaque):
            self.refuse(f"{operator.name} looks into something that changes")
        real = recorder.run(operator, example_of(args))
        with suppress(*UNSUPPORTED):
            known = example_of(found := operator.run(*args))
            is_same = type(known) is type(real) and known == real
            if is_same and (not isinstance(found, Dim) or -(2**62) < found < 2**62):
                return found
        return recorder.number(operator, args, real)

    def gradients(self, operator: Operator, args: list[Any], inputs: list[Any]) -> Any:
        """Derivative rules are written on Tensors, so a backward pass can be recorded too."""
        self.recorder.heeds_gradients = True
        if any(id(tensor) in self.sources.tensors for tensor in inputs):
            self.sources.require_leaves()
        found = self.plainly(operator, args)
        return map_tensors(found, self.recorder.meta)

    # Attributes

    def get_attribute(self, owner: ScriptObject, name: str) -> Any:
        if id(owner) not in self.sources.objects:
            return owner.slots[name]
        if (id(owner), name) not in self.attributes:
            if name not in owner.slots:
                raise Refusal("the call raised AttributeError")
            self.attributes[id(owner), name] = self.sources.attribute(owner, name)
        return self.attributes[id(owner), name]

    def set_attribute(self, owner: ScriptObject, name: str, value: Any) -> None:
        if id(owner) not in self.sources.objects:
            owner.slots[name] = value
            return
        place, path = (id(owner), name), (*self.sources.objects[id(owner)].path, name)
        varying = self.recorder.history.varying
        if place in self.attributes and place not in self.assigned and path not in varying:
            old = self.attributes[place]
            are_weights = (
                meta_of(tensor).symbol.constant is not None for tensor in tensors_in(old)
            )
            is_number = type(old) in (int, float) and (not is_concrete(value) or old != value)
            if is_number or any(are_weights):
                varying.add(path)
                raise Again
        self.attributes[place], self.assigned[place] = value, (owner, self.recorder.site)


def _guessed(arg: Any) -> Any:
    return arg.example if isinstance(arg, Dim) and arg == arg.example else arg


def _holds(thing: object, kind: Any) -> bool:
    found: list[object] = []
    for part in thing if isinstance(thing, list) else [thing]:
        map_tensors(part, found.append, kind)
    return bool(found)


def _holds_text(results: Sequence[types.Type]) -> bool:
    return any(types.STR in result.parts for result in results)


def _deaths(block: Block) -> list[list[Value]]:
    """For each node, the block's own values that nothing after it reads."""
    last = {value: at for at, node in enumerate(block.nodes) for value in node.outputs}
    for at, node in enumerate(block.nodes):
        last |= {value: at for inner in walk([node]) for value in inner.inputs if value in last}
    deaths: list[list[Value]] = [[] for _ in block.nodes]
    for value, at in last.items():
        deaths[at].append(value)
    return deaths
