"""The pass that gives each scalar loop a native continuation.

    progress = []
    carried = for(rounds(items, progress), carried): ...     the loop, until it is handed over
    if progress:
        exit, values = run(progress[0], carried, ...)        the remaining rounds
        if exit == 1: ...                                    a block that returns or raises
        carried = values

It runs last: what its operators do to lists is hidden from the other passes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from itertools import repeat
from time import perf_counter
from typing import Any

from embervm.ops.core import types
from embervm.ops.core.types import ANY, INT, Type
from embervm.ops.registry.operator import Heap, Kind
from embervm.vm.ir.graph import (
    LOOPS,
    Block,
    Graph,
    Node,
    NodeKind,
    Value,
    copy_nodes,
    falls_through,
    feeders,
)
from embervm.vm.ir.primitives import generated
from embervm.vm.native.scalar.generator import (
    NativeLoop,
    callee_body,
    generate_loop,
    private_iterables,
)
from embervm.vm.native.scalar.handover import Handover
from embervm.vm.native.scalar.lowerings import NotNative
from embervm.vm.passes.rewriting import Rewriter

_PROGRESS = types.list_of(INT)
_ENDLESS = types.generic("Iterable", types.NONE)
_NAMES = {"clock": perf_counter}


def continue_loops_natively(graph: Graph, at_once: bool) -> None:
    """With `at_once`, machine code runs from the first round; otherwise once a loop is hot."""
    _Continuer(graph, at_once).rewrite(graph.body)


def _repeats(node: Node) -> bool:
    return node.kind in LOOPS and any(exit_.kind is NodeKind.CONTINUE for exit_ in feeders(node))


class _Continuer(Rewriter):
    def __init__(self, graph: Graph, at_once: bool) -> None:
        super().__init__()
        self.private = private_iterables(graph.body)
        self.body_of = cache(callee_body)
        self.at_once = at_once
        self.is_inner = False

    def visit(self, node: Node) -> None:
        try:
            native = generate_loop(node, self.private, self.body_of) if _repeats(node) else None
        except NotNative:
            native = None
        if native:
            self.continue_natively(node, native)
            # A single round may be long, so the loops inside can be handed over too.
            outer, self.is_inner = self.is_inner, True
            self.rewrite(node.blocks[0])
            self.is_inner = outer
        else:
            super().visit(node)

    def continue_natively(self, loop: Node, native: NativeLoop) -> None:
        handover = Handover(native, self.at_once and not self.is_inner, self.is_inner)
        ends = falls_through(loop)
        self.position = None  # machine code names the place of an error itself
        for neighbour, probe in native.probes.items():
            self.block.nodes.insert(self.block.nodes.index(neighbour), probe)
        progress = self.primitive("ListConstruct", [], _PROGRESS)
        self.watch(loop, handover, progress)
        # What came after the loop now comes after the branch, which takes over its outputs.
        branch = Node(NodeKind.IF, self.primitives("has_items", [progress]))
        branch.outputs, loop.outputs = loop.outputs, [Value(v.type, loop) for v in loop.outputs]
        for output in branch.outputs:
            output.node = branch
        with self.inside(Block()) as continuation:
            done = self.call("aten::pop.t", progress, self.constant(0))
            inputs = [*done, *loop.outputs, *map(self.in_scope, native.inputs)]
            number, values = self.generated("native::run", handover.run, inputs, [INT, ANY])
            self.take_exits(native, number, values, loop)
        branch.blocks = [continuation, Block((), [Node(NodeKind.YIELD, loop.outputs)])]
        self.emit(branch)
        if not ends:  # nor does its continuation, which the verifier cannot see
            self.leave(NodeKind.RAISE, self.primitive("Exception", [], AssertionError))

    def watch(self, loop: Node, handover: Handover, progress: Value) -> None:
        """Emit the loop as a `for` over the rounds that fall to Python."""
        if loop.kind is NodeKind.LOOP:
            loop.kind = NodeKind.FOR
            loop.inputs.insert(0, self.constant(repeat(None), _ENDLESS))
            loop.blocks[0].parameters.insert(0, Value(types.NONE))
        items = loop.inputs[0]
        text = "a0 if clock() < detail.quiet_until else detail.rounds(a0, a1)"
        facts = {"expression": (text, _NAMES), "detail": handover}
        loop.inputs[:1] = self.generated(
            "native::rounds", handover.rounds, [items, progress], [items.type], **facts
        )
        self.emit(loop)

    def take_exits(self, native: NativeLoop, number: Value, values: Value, loop: Node) -> None:
        for index, (wanted, tail, _) in enumerate(native.exits):
            if tail:
                with self.when(*self.call("aten::eq.int", number, self.constant(index))):
                    known = {v: self.in_scope(v) for node in tail for v in node.inputs}
                    known |= zip(wanted, self.unpacked(values, wanted))
                    self.block.nodes += copy_nodes(tail, known)
        self.leave(NodeKind.YIELD, *self.unpacked(values, loop.outputs))

    def in_scope(self, value: Value) -> Value:
        """A constant may have been defined inside the loop."""
        return self.constant(value.constant, value.type) if value.is_constant else value

    def unpacked(self, values: Value, like: Sequence[Value]) -> list[Value]:
        type_ = types.tuple_of(*(value.type for value in like))
        return self.unpack(self.cast(values, type_)) if like else []

    def generated(
        self,
        name: str,
        kernel: Callable[..., Any],
        inputs: Sequence[Value],
        results: Sequence[Type],
        **facts: Any,
    ) -> list[Value]:
        takes, writes = [value.type for value in inputs], frozenset({Heap.EVERYTHING})
        operator = generated(name, kernel, Kind.PRIMITIVE, takes, results, writes=writes, **facts)
        return self.apply(operator, inputs)
