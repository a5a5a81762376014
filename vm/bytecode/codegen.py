"""From IR to bytecode."""

from __future__ import annotations

from collections import Counter
from itertools import chain
from typing import Any

from embervm.ops.core import types
from embervm.vm.bytecode.instructions import Code, Instruction, Opcode
from embervm.vm.bytecode.verifier import verify
from embervm.vm.ir.graph import LOOPS, Block, Graph, Node, NodeKind, Value, loop_exits, walk

_DEEPEST_OPERAND = 12  # calls nested on the stack; the rest goes through registers
_HEAVY = {types.TENSOR, types.ARRAY}  # worth freeing at the last use
_SIMPLE_EXITS = {NodeKind.RETURN: Opcode.RETURN, NodeKind.RAISE: Opcode.RAISE}


def generate(graph: Graph, keeps_names: bool = False) -> Code:
    """Verified bytecode for a graph. For a debugger, it can keep every variable in a register."""
    generator = _Generator(graph, keeps_names)
    generator.block(graph.body, [])
    parameters, names = len(graph.body.parameters), generator.names
    code = Code(graph.name, parameters, generator.types, graph.result, generator.emitted, names)
    verify(code)
    return code


def _jumps_past_cleanup(block: Block) -> bool:
    """Whether a cleanup may run between a `break` or `continue` and the loop around `block`."""
    return any(
        (node.kind is NodeKind.FINALLY and any(loop_exits(node.blocks[0])))
        or any(map(_jumps_past_cleanup, node.blocks))
        for node in block.nodes
        if node.kind not in LOOPS
    )


class _Generator:
    def __init__(self, graph: Graph, keeps_names: bool) -> None:
        self.uses = Counter(value for node in walk(graph.body.nodes) for value in node.inputs)
        self.kept: set[Value] = set()
        if keeps_names:
            made = (value for node in walk(graph.body.nodes) for value in node.outputs)
            self.kept = {value for value in [*graph.body.parameters, *made] if value.name}
            self.uses.update([*self.kept] * 2)
        self.registers: dict[Value, int] = {}
        self.types: list[types.Type] = []
        self.names: list[str] = []
        self.emitted: list[Instruction] = []
        self.operands: set[Node] = set()  # those whose result stays on the stack
        self.loops: list[list[Value]] = []  # the carried values of each open loop
        for parameter in graph.body.parameters:
            self.register(parameter)

    def register(self, value: Value) -> int:
        if value not in self.registers:
            self.registers[value] = len(self.types)
            self.types.append(value.type)
            self.names.append(value.name)
        return self.registers[value]

    def emit(self, opcode: Opcode, operand: Any, node: Node) -> None:
        self.emitted.append(Instruction(opcode, operand, node.position))

    def block(self, block: Block, outputs: list[Value]) -> None:
        """`outputs` receive what the block yields."""
        nodes = [
            node
            for node in block.nodes
            if node.kind is not NodeKind.CONSTANT or node.outputs[0] in self.kept
        ]
        statements = []
        while nodes:
            statements.append(nodes.pop())
            self.claim_operands(statements[-1], nodes, 0)
        spans = []
        for node in reversed(statements):
            spans.append((len(self.emitted), node))
            self.statement(node, outputs)
        owned = [*block.parameters, *(value for node in statements for value in node.outputs)]
        self.release([value for value in owned if value not in self.kept], spans)

    def claim_operands(self, user: Node, earlier: list[Node], depth: int) -> None:
        """Take from the end of `earlier` the calls that can leave their result on the stack."""
        for value in reversed(user.inputs):
            if depth == _DEEPEST_OPERAND or not earlier:
                return
            if earlier[-1].outputs == [value] and not earlier[-1].blocks and self.uses[value] == 1:
                self.operands.add(maker := earlier.pop())
                self.claim_operands(maker, earlier, depth + 1)

    def release(self, owned: list[Value], spans: list[tuple[int, Node]]) -> None:
        """Free each tensor at its last use, or after the region that holds that use."""
        held = {self.registers[v] for v in owned if v in self.registers and v.type.parts & _HEAVY}
        done = []
        while held and spans:
            start, node = spans.pop()
            statement, self.emitted[start:] = self.emitted[start:], []
            for at in reversed(range(len(statement))):
                opcode, register, position = statement[at]
                if opcode is Opcode.LOAD and register in held:
                    held.remove(register)
                    if node.blocks:
                        statement.append(Instruction(Opcode.CLEAR, register, position))
                    else:
                        statement[at] = Instruction(Opcode.MOVE, register, position)
            done.append(statement)
        self.emitted += chain.from_iterable(reversed(done))

    def push(self, values: list[Value], user: Node) -> None:
        for value in values:
            if value.is_constant:
                self.emit(Opcode.CONST, (value.constant, value.type), user)
            elif value.node and value.node in self.operands:
                self.call(value.node)
            else:
                self.emit(Opcode.LOAD, self.register(value), user)

    def assign(self, targets: list[Value], values: list[Value], user: Node) -> None:
        """All at once: every value is pushed before any register changes."""
        pairs = [(t, v) for t, v in zip(targets, values) if t is not v or t.type.parts & _HEAVY]
        self.push([value for _, value in pairs], user)
        for target, _ in reversed(pairs):
            self.emit(Opcode.STORE, self.register(target), user)

    def call(self, node: Node) -> None:
        self.push(node.inputs, node)
        if node.kind is NodeKind.CALL:
            self.emit(Opcode.CALL, node.detail, node)
        else:
            self.emit(Opcode.OP, (node.detail, len(node.inputs)), node)

    def statement(self, node: Node, outputs: list[Value]) -> None:
        match node.kind:
            case NodeKind.OP | NodeKind.CALL:
                self.call(node)
                for output in reversed(node.outputs):
                    if self.uses[output]:
                        self.emit(Opcode.STORE, self.register(output), node)
                    else:
                        self.emit(Opcode.POP, None, node)
            case NodeKind.CONSTANT:
                self.push(node.outputs, node)
                self.emit(Opcode.STORE, self.register(node.outputs[0]), node)
            case NodeKind.YIELD:
                self.assign(outputs, node.inputs, node)
            case NodeKind.BREAK | NodeKind.CONTINUE:
                self.assign(self.loops[-1], node.inputs, node)
                self.emit(Opcode[node.kind.name], None, node)
            case NodeKind.RETURN | NodeKind.RAISE:
                self.push(node.inputs, node)
                self.emit(_SIMPLE_EXITS[node.kind], None, node)
            case NodeKind.LOOP | NodeKind.FOR:
                self.loop(node)
            case NodeKind.IF | NodeKind.TRY | NodeKind.FINALLY:
                self.two_parts(node)
            case NodeKind.SCOPE:
                saved = node.detail, self.register(Value(types.ANY, name=node.detail.label))
                self.emit(Opcode.SAVE_MODE, saved, node)
                self.emit(Opcode.TRY, None, node)
                self.block(node.blocks[0], node.outputs)
                self.emit(Opcode.FINALLY, None, node)
                self.emit(Opcode.RESTORE_MODE, saved, node)
                self.emit(Opcode.END, None, node)

    def two_parts(self, node: Node) -> None:
        first, second = node.blocks
        self.push(node.inputs, node)
        self.emit(Opcode.IF if node.kind is NodeKind.IF else Opcode.TRY, None, node)
        self.block(first, node.outputs)
        if node.kind is NodeKind.TRY:
            self.emit(Opcode.EXCEPT, self.register(second.parameters[0]), node)
        else:
            self.emit(Opcode.ELSE if node.kind is NodeKind.IF else Opcode.FINALLY, None, node)
        self.block(second, node.outputs)
        if self.emitted[-1].opcode is Opcode.ELSE:
            self.emitted.pop()
        self.emit(Opcode.END, None, node)

    def loop(self, node: Node) -> None:
        (body,), is_for = node.blocks, node.kind is NodeKind.FOR
        carried = parameters = body.parameters[is_for:]
        if _jumps_past_cleanup(body):  # which still reads this round's values
            carried = [Value(parameter.type, None, parameter.name) for parameter in parameters]
        self.registers.update(zip(node.outputs, map(self.register, carried)))
        self.push(node.inputs[:is_for], node)
        self.assign(carried, node.carried, node)
        if is_for:
            self.emit(Opcode.FOR, self.register(body.parameters[0]), node)
        else:
            self.emit(Opcode.LOOP, None, node)
        if carried is not parameters:
            self.assign(parameters, carried, node)
        self.loops.append(carried)
        self.block(body, [])
        self.loops.pop()
        if self.emitted[-1].opcode is Opcode.CONTINUE:
            self.emitted.pop()
        self.emit(Opcode.END, None, node)
