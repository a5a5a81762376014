"""Blocks and control flow."""

from __future__ import annotations

from collections.abc import Sequence

from embervm.frontend.printing import helpers, words
from embervm.frontend.printing.calls import call_text, is_with
from embervm.frontend.printing.expressions import expression_text, iterable_text, raise_text
from embervm.frontend.printing.unit import Unit
from embervm.frontend.printing.variables import Variables
from embervm.ops.core import types
from embervm.ops.core.modes import Mode
from embervm.ops.core.types import Type
from embervm.vm.ir.graph import LOOPS, Block, Graph, Node, NodeKind, falls_through, walk
from embervm.vm.ir.primitives import UNINITIALIZED


class Statements(Variables):
    def __init__(self, unit: Unit, graph: Graph, result: Type) -> None:
        super().__init__(unit, graph)
        self.result = result
        self.regions: list[Node] = []  # those that are open, outermost first

    def block(
        self, block: Block, region: Node | None = None, first: Sequence[str] = ()
    ) -> list[str]:
        self.settle()
        outer, self.lines = self.lines, list(first)
        self.regions += [region] if region else []
        nodes = [node for node in reversed(block.nodes) if node.kind is not NodeKind.CONSTANT]
        while nodes:
            node = nodes.pop()
            if nodes and is_with(node, nodes[-1]):
                self.with_(node, nodes.pop())
            elif nodes and nodes[-1].kind is NodeKind.RAISE and self.raises(node, nodes[-1]):
                break
            elif node.kind in (NodeKind.OP, NodeKind.CALL):
                self.call(node, nodes[-1])
                if any(output.type is types.NEVER for output in node.outputs):
                    self.dead_end()
                    break
            elif node.blocks:
                self.region(node)
            else:
                self.leave(node, block)
        self.settle()
        del self.regions[len(self.regions) - bool(region) :]
        lines, self.lines = self.lines, outer
        return words.indented(lines)

    def call(self, node: Node, following: Node) -> None:
        if text := iterable_text(self, node, following):
            self.texts[node.outputs[0]] = text
            return
        text = call_text(self, node) if node.kind is NodeKind.CALL else expression_text(self, node)
        unpacks = node.operator and node.operator.name in ("prim::TupleUnpack", "prim::ListUnpack")
        if text is None:
            return
        if len(node.outputs) > 1 or (unpacks and node.outputs):
            self.emit(f"{', '.join(map(self.declare, node.outputs))}, = {text}")
        elif node.outputs:
            self.define(node.outputs[0], text)
        else:
            self.emit(text)

    # Regions

    def region(self, node: Node) -> None:
        if node.kind in LOOPS:
            self.loop(node)
            return
        condition = self.operands(node.inputs)
        for output in node.outputs:
            self.declare(output)
        body, last = self.block(node.blocks[0], node), node.blocks[-1]
        if node.kind is NodeKind.IF:
            self.if_(condition[0], body, self.block(last, node))
        elif node.kind is NodeKind.SCOPE:
            self.emit(f"with {self.scope(node.detail)}():", *body)
        else:
            is_try = node.kind is NodeKind.TRY
            self.unit.beyond("try/except" if is_try else "try/finally")
            clause = (
                f"except Exception as {self.declare(last.parameters[0])}:" if is_try else "finally:"
            )
            self.emit("try:", *body, clause, *self.block(last, node))

    def if_(self, condition: str, then: list[str], otherwise: list[str]) -> None:
        empty = words.indented([])
        if then == empty and otherwise != empty:
            condition, then, otherwise = f"not {condition}", otherwise, then
        self.emit(f"if {condition}:", *then, *(["else:", *otherwise] if otherwise != empty else []))

    def scope(self, mode: Mode) -> str:
        if mode is Mode.GRAD:
            return self.unit.name(helpers.grad_scope())
        self.unit.beyond(f"a block that sets the {mode.label} mode")
        return f"ops.embervm.restoring_{mode.label}"

    def with_(self, entry: Node, region: Node) -> None:
        (manager,), (entered,) = self.atoms(entry.inputs), entry.outputs
        for name in ("__enter__", "__exit__"):
            self.unit.method(entry.detail.parameters[0].type, name)
        target = f" as {self.declare(entered)}" if entered in self.users else ""
        self.emit(f"with {manager}{target}:", *self.block(region.blocks[0], region))

    def loop(self, node: Node) -> None:
        """A carried value has one variable: before the loop, inside it and after it."""
        body, is_for = node.blocks[0], node.kind is NodeKind.FOR
        carried = body.parameters[is_for:]
        for parameter, output in zip(carried, node.outputs):
            self.texts[output] = self.declare(parameter)
        self.assign(node.outputs, node.carried)
        heading = "while True:"
        if is_for:
            heading = f"for {self.declare(body.parameters[0])} in {self.atoms(node.inputs[:1])[0]}:"
        copies = []
        if any(inner.kind is NodeKind.FINALLY for inner in walk(body.nodes)):
            # A cleanup runs after `continue` has set the variables for the next round.
            copies = [f"{self.declare(p)} = {self.texts[o]}" for p, o in zip(carried, node.outputs)]
        self.emit(heading, *self.block(body, node, copies))

    # Exits

    def leave(self, node: Node, block: Block) -> None:
        if node.kind is NodeKind.YIELD:
            self.assign(self.regions[-1].outputs, node.inputs)
        elif node.kind is NodeKind.RETURN:
            self.emit(f"return {self.operands(node.inputs)[0]}")
        elif node.kind is NodeKind.RAISE:
            self.emit(f"raise {self.operands(node.inputs)[0]}")
            self.unit.beyond("an exception as a value")
        elif node.kind is NodeKind.UNREACHABLE:
            if block.nodes[-2].kind is not NodeKind.IF:  # PyTorch sees through nothing else
                self.dead_end()
        else:
            loop = next(region for region in reversed(self.regions) if region.kind in LOOPS)
            self.assign(loop.outputs, node.inputs)
            if node.kind is NodeKind.BREAK or block is not loop.blocks[0]:
                self.emit(node.kind.value)

    def raises(self, maker: Node, exit_: Node) -> bool:
        """Print a `raise` of a new exception in TorchScript's way, if it has one."""
        text = raise_text(self, maker) if maker.outputs == exit_.inputs else None
        if text:
            self.emit(text)
            self.dead_end()
        return text is not None

    def dead_end(self) -> None:
        """PyTorch types the code after an error as if it ran."""
        region = self.regions[-1] if self.regions else None
        if not (region and region.kind is NodeKind.IF and falls_through(region)):
            nothing = None if self.result is types.NONE else UNINITIALIZED
            self.emit(f"return {self.unit.literal(nothing, self.result)}")
