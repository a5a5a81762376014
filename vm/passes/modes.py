"""Following modes through a function: queries fold, and calls skip the layers that are off."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

from embervm.ops.core.modes import Mode, Modes, switched
from embervm.ops.dispatch.unboxed import undispatched
from embervm.ops.registry.operator import Heap, Operator
from embervm.vm.ir.graph import LOOPS, Graph, Node, NodeKind
from embervm.vm.passes.effects import runs_unknown_code
from embervm.vm.passes.rewriting import Rewriter

Known = dict[Mode, Any]


def _is_query(operator: Operator | None) -> bool:
    reads = operator.reads if operator and not operator.writes else ()
    return bool(reads) and all(isinstance(place, Mode) for place in reads)


class _Pairer(Rewriter):
    """get, set, try ... finally set back: how an archive's `no_grad` class looks once inlined."""

    def visit(self, node: Node) -> None:
        if node.kind is NodeKind.FINALLY:
            cleanup = [
                inner for inner in node.blocks[1].nodes if inner.kind is not NodeKind.CONSTANT
            ]
            earlier = [
                inner for inner in self.block.nodes[-8:] if inner.kind is not NodeKind.CONSTANT
            ][-2:]
            if len(cleanup) == len(earlier) == 2 and self.is_pair(*earlier, *cleanup):
                setter = earlier[1]
                self.block.nodes[-8:] = [
                    inner for inner in self.block.nodes[-8:] if inner is not setter
                ]
                node.blocks[0].nodes.insert(0, setter)
                node.kind = NodeKind.SCOPE
                node.detail = setter.detail.sets
                node.blocks = node.blocks[:1]
        super().visit(node)

    @staticmethod
    def is_pair(get: Node, set_: Node, restore: Node, exit_: Node) -> bool:
        mode = set_.operator and set_.operator.sets
        restores = (
            restore.operator and restore.operator.sets is mode and exit_.kind is NodeKind.YIELD
        )
        # A setter's own getter is the query that gives its argument's type from that mode alone.
        gets = _is_query(get.operator) and get.detail.reads == {mode} and not get.inputs
        return bool(mode and restores and gets and restore.inputs == get.outputs)


def pair_modes(graph: Graph) -> None:
    _Pairer().rewrite(graph.body)


def _changed_by(node: Node, is_watched: bool) -> set[Mode]:
    """The modes that may differ after a node."""
    if node.kind is NodeKind.CALL:
        operators = node.detail.operators()
        loose = is_watched or any(Heap.EVERYTHING in operator.writes for operator in operators)
        return set(Mode) if loose else {operator.sets for operator in operators if operator.sets}
    if operator := node.operator:
        if runs_unknown_code(node) or (is_watched and operator.is_dispatched):
            return set(Mode)
        return {operator.sets} if operator.sets else set()
    changed = _changed_by_all((inner for b in node.blocks for inner in b.nodes), is_watched)
    return changed - {node.detail} if node.kind is NodeKind.SCOPE else changed


def _changed_by_all(nodes: Iterable[Node], is_watched: bool) -> set[Mode]:
    return set().union(*(_changed_by(node, is_watched) for node in nodes))


class _Propagator(Rewriter):
    def __init__(self, known: Known) -> None:
        super().__init__()
        self.known = known

    def is_off(self, *modes: Mode) -> bool:
        return all(self.known.get(mode) is False for mode in modes)

    def visit(self, node: Node) -> None:
        operator, before = node.operator, self.known
        changed = _changed_by(node, is_watched=not self.is_off(Mode.WATCHED))
        after = {m: v for m, v in before.items() if m not in changed} if changed else before
        constant = all(value.is_constant for value in node.inputs)
        if operator and constant and _is_query(operator) and operator.reads <= before.keys():
            self.replace(node, [self.constant(self.ask(node), node.outputs[0].type)])
            return
        if operator and operator.sets and constant:
            after = after | {operator.sets: node.inputs[-1].constant}
        if operator and operator.is_dispatched and self.is_plain():
            node.detail = undispatched(operator)
        for index, block in enumerate(node.blocks):
            # A later round, a handler and a cleanup may begin after any of the region's changes.
            begins_late = node.kind in LOOPS or (index > 0 and node.kind is not NodeKind.IF)
            self.known = after if begins_late else before
            self.rewrite(block)
        self.known = after
        self.emit(node)

    def is_plain(self) -> bool:
        untaped = self.is_off(Mode.GRAD) or self.known.get(Mode.INFERENCE) is True
        return untaped and self.is_off(Mode.AUTOCAST, Mode.WATCHED)

    def ask(self, query: Node) -> Any:
        with ExitStack() as stack:
            for mode in query.detail.reads:
                stack.enter_context(switched(mode, self.known[mode]))
            return query.detail.run(*(value.constant for value in query.inputs))


def propagate_modes(graph: Graph, entry: Modes | None) -> None:
    """`entry` is the state that calls are guarded on. It also promises that no subclass listens."""
    known = dict(entry.values) if entry else {}
    if known.get(Mode.WATCHED):
        del known[Mode.WATCHED]  # by whom is no part of the guard
    _Propagator(known).rewrite(graph.body)
