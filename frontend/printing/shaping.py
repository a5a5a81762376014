"""Reshaping a graph for source text, where a block's variables outlive it."""

from __future__ import annotations

from embervm.frontend.printing.calls import is_with
from embervm.frontend.printing.unit import Unit
from embervm.ops.core import types
from embervm.vm.ir.builder import Builder
from embervm.vm.ir.graph import Block, Graph, Node, NodeKind, copy_graph, loop_exits, walk
from embervm.vm.passes.dead_code import remove_dead_code
from embervm.vm.passes.rewriting import Rewriter

_GUARDED = (NodeKind.SCOPE, NodeKind.FINALLY)
_DEEPEST = 40  # blocks that early exits may be turned into


def _jumps(node: Node) -> set[NodeKind]:
    """The ways in which the node may leave the code around it."""
    returns = {inner.kind for inner in walk([node])} & {NodeKind.RETURN}
    return returns | {exit_.kind for exit_ in loop_exits(Block(nodes=[node]))}


def _returns_before_loop_exit(region: Node) -> bool:
    exits = set(loop_exits(region.blocks[0]))
    jumps = (node for node in walk([region]) if node in exits or node.kind is NodeKind.RETURN)
    return bool(exits) and next(jumps).kind is NodeKind.RETURN


def _has_jumping_with(nodes: list[Node]) -> bool:
    return any(node.kind in _GUARDED and _jumps(node) for node in walk(nodes))


class _Shaper(Rewriter):
    """Only an `if` whose arms both go on, a `try` and a loop keep their outputs."""

    def visit(self, node: Node) -> None:
        for block in node.blocks:
            self.rewrite(block)
        open_blocks = [block for block in node.blocks if block.exit.kind is NodeKind.YIELD]
        if node.kind is NodeKind.IF and len(open_blocks) == 1:
            *hoisted, exit_ = open_blocks[0].nodes
            open_blocks[0].nodes = [exit_]
            self.block.nodes += [node, *hoisted]
            self.pass_on(node, exit_)
        elif node.kind in _GUARDED and node.blocks[0] in open_blocks:
            if node.outputs and _jumps(node):
                self.pass_in_lists(node)
            else:
                self.block.nodes.append(node)
                self.pass_on(node, node.blocks[0].exit)
        else:
            self.emit(node)

    def pass_on(self, region: Node, exit_: Node) -> None:
        for output, value in zip(region.outputs, exit_.inputs):
            self.replaced[output] = self.cast(value, output.type)
        region.outputs, exit_.inputs = [], []

    def pass_in_lists(self, region: Node) -> None:
        """PyTorch loses the variables of a `with` block that may be left early."""
        body, before, inside, after = region.blocks[0], Builder(), Builder(), Builder()
        at = len(self.block.nodes) - 1
        while at >= 0 and self.block.nodes[at].kind is NodeKind.CONSTANT:
            at -= 1
        entry = (
            [self.block.nodes.pop(at)] if at >= 0 and is_with(self.block.nodes[at], region) else []
        )
        for output, value in zip(region.outputs, body.exit.inputs):
            holder = before.primitive("ListConstruct", [], types.list_of(output.type))
            inside.call("aten::append.t", holder, value)
            (self.replaced[output],) = after.call("aten::__getitem__.t", holder, before.constant(0))
        body.nodes[-1:-1] = inside.block.nodes
        region.outputs, body.exit.inputs = [], []
        self.block.nodes += [*before.block.nodes, *entry, region, *after.block.nodes]


def _nest_after_jumps(block: Block, unit: Unit, depth: int = 0) -> None:
    """PyTorch cannot compile a `with` that jumps out, after a statement that may have jumped."""
    last = max((at for at, node in enumerate(block.nodes) if _has_jumping_with([node])), default=0)
    can_nest = block.exit.kind is not NodeKind.YIELD and depth < _DEEPEST
    for at, node in enumerate(block.nodes):
        if node.kind in _GUARDED and _returns_before_loop_exit(node):
            unit.beyond("a with block that returns before it leaves a loop")
        if at < last and node.blocks and _jumps(node):
            arms = [arm for arm in node.blocks if arm.exit.kind is NodeKind.YIELD]
            if node.kind is NodeKind.IF and len(arms) == 1 and can_nest:
                arms[0].nodes = block.nodes[at + 1 :]
                block.nodes[at + 1 :] = [Node(NodeKind.UNREACHABLE)]
            else:
                unit.beyond("a with block that is left early, after another early exit")
        for inner in node.blocks:
            _nest_after_jumps(inner, unit, depth + 1)


def shaped(graph: Graph, unit: Unit) -> Graph:
    remove_dead_code(graph := copy_graph(graph))
    _Shaper().rewrite(graph.body)
    if _has_jumping_with(graph.body.nodes):
        _nest_after_jumps(graph.body, unit)
    return graph
