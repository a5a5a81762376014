"""Results that need a gradient. The variant runs as if none did, and gives each one tape node.

That node keeps what the result was computed from. Its backward function, built at its first use,
computes the result again under autograd and differentiates it; it is specialised like any other.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence, Set
from typing import Any

from embervm.ops.autograd.derivative import FREED, OperatorNode, Saved
from embervm.ops.core import tape, types
from embervm.ops.core.modes import Mode, state
from embervm.ops.core.tensor import Tensor, box, box_alias, map_tensors
from embervm.ops.registry.operator import Heap, Kind
from embervm.ops.registry.table import lookup
from embervm.vm.ir.builder import Builder
from embervm.vm.ir.graph import Block, Graph, Node, NodeKind, Value
from embervm.vm.ir.primitives import generated
from embervm.vm.specialise.failures import Refusal
from embervm.vm.specialise.recorder import Recorder
from embervm.vm.specialise.sources import Sources
from embervm.vm.specialise.symbols import Call, Memory, MetaArray, Symbol, meta_of
from embervm.vm.specialise.values import is_glue

_TENSORS = types.list_of(types.TENSOR)
_GRADIENTS = types.list_of(types.optional(types.TENSOR))


def _saved_memory(tensor: Tensor) -> set[Memory]:
    """What the recorded tape has saved on the way to a tensor."""
    saved: list[Saved] = []
    seen = set(pending := [tensor._node])
    while pending:
        if isinstance(node := pending.pop(), OperatorNode):
            map_tensors(node.saved, saved.append, Saved)
        fresh = {edge.node for edge in node.edges if edge} - seen if node else set()
        seen |= fresh
        pending += fresh
    arrays = (meta_of(each.tensor) for each in saved)  # a composite may have made a real one
    return {array.symbol.memory for array in arrays if isinstance(array, MetaArray)}


def _copy(tensor: Tensor) -> Tensor:
    return box(tensor._array.copy("K"))


def _slice(
    nodes: Sequence[Node], result: Symbol, cuts: Set[Value]
) -> tuple[list[Node], list[Value]]:
    """The nodes that autograd sees on the way to a result, and the values that they start from."""
    needed: dict[Value, None] = {result: None}
    memories, kept = {result.memory}, []
    for node in reversed(nodes):
        is_needed = any(value in needed and value not in cuts for value in node.outputs)
        if isinstance(node, Call):
            is_replayed = node.is_taped or any(each.memory.is_written for each in node.results)
            writes = node.target is not None and node.target.memory in memories
            is_needed = writes or (is_needed and is_replayed)
        else:
            unpacks = node.inputs[0].node if node.inputs else None
            is_needed = is_needed and is_glue(node) and not isinstance(node.outputs[0], Symbol)
            if isinstance(unpacks, Call) and not isinstance(node.inputs[0], Symbol):
                is_replayed = unpacks.is_taped or any(s.memory.is_written for s in unpacks.results)
                is_needed = is_replayed and any(v in needed and v not in cuts for v in node.outputs)
        if is_needed:
            kept.append(node)
            needed |= dict.fromkeys(node.inputs)
            memories |= {v.memory for v in node.inputs if isinstance(v, Symbol) and v not in cuts}
    made = {value for node in kept for value in node.outputs if value not in cuts}
    return kept[::-1], [value for value in needed if value not in made]


class Derivative:
    """How one result of a variant depends on the tensors that autograd tracks."""

    def __init__(self, nodes: list[Node], result: Value, make: Callable[[Graph], Any]) -> None:
        self.nodes, self.result, self.make = nodes, result, make
        self.inputs: list[Value] = []  # first those that each call passes, and then the weights
        self.tracked: list[int] = []  # which of those have an edge
        self.copied: list[int] = []  # which of the former others may write to, unnoticed
        self.saves = False  # whether PyTorch would refuse to go through it twice
        self.weights: list[Tensor] = []
        self.weight_edges: list[tape.Edge | None] = []
        self.saved_weights: list[Saved] = []
        self.functions: dict[tuple[object, ...], Callable[..., Any]] = {}

    def attach(self, result: Tensor, values: list[Any], watched: list[Tensor]) -> Tensor:
        edges = [tape.edge_to(values[at]) for at in self.tracked[: -len(self.weight_edges) or None]]
        for at, value in enumerate(values):
            if isinstance(value, Tensor):
                is_loose = at in self.copied or (value._storage and value._storage.exposed)
                values[at] = _copy(value) if is_loose else box(value._array)
        tape.attach(result, node := CompiledBackward(self, edges + self.weight_edges, values))
        node.saved = [Saved(tensor, node) for tensor in watched]
        return result

    def function(self, needed: Sequence[bool], create_graph: bool) -> Callable[..., Any]:
        if (key := (create_graph, *needed)) not in self.functions:
            wanted = [self.inputs[at] for at, is_needed in zip(self.tracked, needed) if is_needed]
            self.functions[key] = self.make(self.graph(wanted, create_graph))
        return self.functions[key]

    def graph(self, wanted: Sequence[Value], create_graph: bool) -> Graph:
        values = {value: Value(value.type) for value in self.inputs}
        build = Builder(Block([*values.values(), seed := Value(types.TENSOR)]))
        renew = "aten::alias" if create_graph else "aten::detach"
        with build.inside(Block()) as body:
            build.call("aten::set_grad_enabled", build.constant(True))
            for value in wanted:  # a node of its own, so that no other path leads to it
                (values[value],) = build.call(renew, values[value])
                if not create_graph:
                    build.call("aten::requires_grad_", values[value], build.constant(True))
            for node in self.nodes:
                is_silent = isinstance(node, Call) and not node.is_taped
                detail = node.detail.origin if isinstance(node, Call) else node.detail
                inputs, outputs = [values[v] for v in node.inputs], [v.type for v in node.outputs]
                if is_silent:
                    build.call("aten::set_grad_enabled", build.constant(False))
                copies = build.emit(Node(node.kind, inputs, outputs, detail, (), node.position))
                for old, new in zip(node.outputs, copies):
                    values.setdefault(old, new)
                if is_silent:
                    build.call("aten::set_grad_enabled", build.constant(True))

            def listed(items: Sequence[Value], type_: types.Type = _TENSORS) -> Value:
                return build.primitive("ListConstruct", items, type_)

            lists = (
                listed([values[self.result]]),
                listed([values[v] for v in wanted]),
                listed([seed], _GRADIENTS),
            )
            options = (build.constant(option) for option in (None, create_graph, True))
            build.leave(NodeKind.YIELD, *build.apply(lookup("aten::grad"), [*lists, *options]))
        scope = Node(NodeKind.SCOPE, (), [_GRADIENTS], Mode.GRAD, [body])
        build.leave(NodeKind.RETURN, *build.emit(scope))
        return Graph("backward", build.block, _GRADIENTS)


class CompiledBackward(tape.Node):
    label = "CompiledBackward"

    def __init__(
        self, derivative: Derivative, edges: Sequence[tape.Edge | None], values: list[Any]
    ) -> None:
        super().__init__(edges)
        self.derivative = derivative
        self.saved: list[Saved] = []  # what PyTorch would have saved, and so check
        self.values: list[Any] | None = values

    def release(self) -> None:
        if self.derivative.saves:
            self.values, self.saved = None, []

    def backward(self, grads: tape.Gradients, needed: Sequence[bool]) -> tape.Gradients:
        derivative, create_graph = self.derivative, state.modes.records
        if self.values is None:
            raise RuntimeError(FREED)
        for saved in (*self.saved, *derivative.saved_weights):
            saved.restore(self)
        values = [*self.values, *derivative.weights]
        for at, edge in zip(derivative.tracked, self.edges) if create_graph else ():
            if edge:
                values[at] = box_alias(values[at]._array, values[at])
                tape.attach(values[at], edge.node, edge.output)
        found = iter(derivative.function(needed, create_graph)(*values, grads[0]))
        return [next(found) if is_needed else None for is_needed in needed]


class _Histories:
    def __init__(self, recorder: Recorder, sources: Sources, make: Callable[[Graph], Any]) -> None:
        self.recorder, self.make, self.nodes = recorder, make, list(recorder.block.nodes)
        self.externals = {meta_of(each.meta).symbol: each for each in sources.tensors.values()}
        self.exported: dict[Value, Value] = {}
        self.views: dict[Node | None, list[Value]] = {}
        self.snapshots: dict[Value, Tensor] = {}

    def give(self, tensor: Tensor, leaving: Sequence[Tensor]) -> Value:
        """The tensor with its node. A result that it was computed from keeps its own."""
        symbol, saved = meta_of(tensor).symbol, _saved_memory(tensor)
        cuts = {each for each in self.exported if isinstance(each, Symbol) and _can_cut(each)}
        nodes, boundary = _slice(self.nodes, symbol, cuts)
        derivative = Derivative(nodes, symbol, self.make)
        fixed = [
            v for v in boundary if isinstance(v, Symbol) and v.known is not None and v not in cuts
        ]
        passed = [value for value in boundary if value not in set(fixed)]
        derivative.inputs, derivative.saves = [*passed, *fixed], bool(saved)
        for at, value in enumerate(derivative.inputs):
            external = self.externals.get(value)  # type: ignore[call-overload]
            if value in cuts or (external and external.tensor.requires_grad):
                derivative.tracked.append(at)
                if external and at >= len(passed):
                    derivative.weight_edges.append(tape.edge_to(external.tensor))
            if isinstance(value, Symbol):
                memory = value.memory
                is_loose = (memory.is_external or memory.escapes) and memory not in saved
                if at >= len(passed):
                    derivative.weights.append(self.weight(value, is_loose))
                elif is_loose:
                    derivative.copied.append(at)
        return self.attach(derivative, passed, self.watched(derivative, saved, leaving))

    def watched(
        self, derivative: Derivative, saved: Set[Memory], leaving: Sequence[Tensor]
    ) -> list[Value]:
        """What PyTorch would have saved and others can write to. Weights need not be passed."""
        watched: list[Value] = []
        for symbol, external in self.externals.items():
            if symbol.memory in saved and symbol.constant is not None:
                derivative.saved_weights.append(Saved(external.tensor, tape.Node([])))
            elif symbol.memory in saved:
                watched.append(symbol)
        results = {meta_of(t).symbol.memory: meta_of(t).symbol for t in leaving}
        return watched + [s for m, s in results.items() if m in saved and not m.is_external]

    def attach(self, derivative: Derivative, passed: list[Value], watched: list[Value]) -> Value:
        symbol = derivative.result
        build, anything = self.recorder, types.list_of(types.ANY)
        lists = [
            build.primitive("ListConstruct", [self.exported.get(v, v) for v in each], anything)
            for each in (passed, watched)
        ]
        takes, writes = [types.TENSOR, anything, anything], frozenset({Heap.TENSORS})
        attach = generated(
            "prim::history", derivative.attach, Kind.PRIMITIVE, takes, takes[:1], writes=writes
        )
        self.exported[symbol] = build.apply(attach, [symbol, *lists])[0]
        return self.exported[symbol]

    def weight(self, symbol: Symbol, is_loose: bool) -> Tensor:
        """PyTorch lets a weight that it has not saved change before `backward`."""
        assert symbol.constant is not None
        if not is_loose:
            return box(symbol.constant.array)
        if symbol not in self.snapshots:
            self.snapshots[symbol] = box(symbol.constant.array.copy("K"))
        return self.snapshots[symbol]

    def view(self, symbol: Value, base: Symbol, root: Value) -> Value:
        """Take the view again, of the base that has a history, and under autograd."""
        if symbol is base:
            return root
        node = symbol.node
        if node not in self.views:
            first = node.inputs[0] if node and node.inputs else None
            if not (node and first and (isinstance(first, Symbol) or isinstance(first.node, Call))):
                raise Refusal("views of several tensors at once outlive the call with gradients")
            operator = node.detail.origin if isinstance(node, Call) else node.detail
            inputs = [self.view(first, base, root), *node.inputs[1:]]
            self.views[node] = self.recorder.apply(operator, inputs)
        assert node
        return self.views[node][node.outputs.index(symbol)]


def _can_cut(symbol: Symbol) -> bool:
    return not symbol.memory.is_read_early and (
        symbol.anchor is symbol or not symbol.memory.is_written
    )


def _oldest_first(tensors: Sequence[Tensor]) -> Iterator[Tensor]:
    tracked = {
        id(tensor): tensor for tensor in tensors if tape.node_of(tensor) and not tensor.is_leaf
    }
    return iter(sorted(tracked.values(), key=lambda tensor: tensor._node.age))  # type: ignore[union-attr]


def with_histories(
    recorder: Recorder, sources: Sources, leaving: Sequence[Tensor], make: Callable[[Graph], Any]
) -> dict[int, Value]:
    """For each tensor that outlives the call with a history, by `id`, the value that has it."""
    histories, values = _Histories(recorder, sources, make), dict[int, Value]()
    sharing = Counter(memory for memory, _ in {(meta_of(t).symbol.memory, id(t)) for t in leaving})
    for tensor in _oldest_first(leaving):
        symbol, base = meta_of(tensor).symbol, tensor._base
        if base is None or not (symbol.memory.is_external or sharing[symbol.memory] > 1):
            values[id(tensor)] = histories.exported.get(symbol) or histories.give(tensor, leaving)
            continue
        root = meta_of(base).symbol
        if id(base) not in sources.tensors and root not in histories.exported:
            histories.give(base, leaving)
        values[id(tensor)] = histories.view(symbol, root, histories.exported.get(root, root))
    return values
