"""The interpreter, one instruction at a time, with its calls on a stack that can be looked at."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from embervm.ops.core import types
from embervm.ops.core.modes import state
from embervm.tools.session.calls import Call
from embervm.vm.bytecode.codegen import generate
from embervm.vm.bytecode.instructions import Code, Instruction, Opcode
from embervm.vm.engines.errors import for_caller
from embervm.vm.engines.interpreter import Frame
from embervm.vm.ir.objects import Closure
from embervm.vm.ir.source import Position, layers_of
from embervm.vm.passes.checkpoints import with_checkpoints
from embervm.vm.runtime.function import Function

_DEEPEST = 1000


def place_of(instruction: Instruction) -> Position | None:
    """Where it is in its own function: an inlined function's instructions are at the call."""
    position = instruction.position
    while position and position.caller:
        position = position.caller
    return position


def source_line(position: Position) -> str:
    left, right = position.source.line_span(position.start)
    return position.source.text[left:right].strip()


def authored(position: Position) -> tuple[str, str]:
    """`FILE:LINE` and that line's text, from the author's source as far as the archive has it."""
    named = position.origin or position
    filename = re.sub(r"/___torch_mangle_\d+(?=\.py$)", "", named.source.filename)
    return f"{filename}:{named.line}", source_line(named) or source_line(position)


def short_name(function_name: str) -> str:
    """`Linear.forward`, without the package and the marks that tell traced classes apart."""
    parts = function_name.split(".")
    return ".".join(
        p for p in parts[-2:] if not p.startswith(("__torch__", "___torch", "__main__"))
    )


class Activation(Frame):
    """A frame that also knows which register holds each variable at present."""

    def __init__(self, code: Code, args: Sequence[object], layer: str) -> None:
        super().__init__(code, args, checked=False)
        self.layer = layer  # the path of the module that it runs in
        self.visited = 0, 0  # the line and the instruction at which it was last seen
        self.named: dict[str, int] = {}
        for register in range(len(args)):
            self.note(register)

    def note(self, register: int) -> None:
        name = self.code.register_names[register] if self.code.register_names else ""
        if name.isidentifier():
            self.named[name] = register

    @property
    def instruction(self) -> Instruction:
        return self.code.instructions[self.at]

    def variables(self) -> dict[str, tuple[object, types.Type]]:
        found = {}
        for name, register in self.named.items():
            value: Any = self.registers[register]
            type_ = self.code.registers[register]
            found[name] = (value[0], types.ANY) if type_ is types.CELL else (value, type_)
        return found


class Stepper:
    def __init__(self, call: Call) -> None:
        self._code: dict[Function, Code] = {}
        self.frames: list[Activation] = []
        self.outcome: tuple[Opcode, Any] | None = None
        self._enter(call.function, call.arguments)

    def _enter(self, function: Function, args: Sequence[object]) -> None:
        if len(self.frames) == _DEEPEST:
            raise RecursionError("maximum recursion depth exceeded")
        if function not in self._code:
            graph = with_checkpoints(function.graph) if state.modes.limited else function.graph
            self._code[function] = generate(graph, keeps_names=True)
        callers = (place_of(frame.code.instructions[frame.at - 1]) for frame in self.frames)
        *_, layer = layers_of([*callers, None])
        self.frames.append(Activation(self._code[function], args, layer))

    def attempt(self) -> BaseException | None:
        """Run one instruction. If it fails, stay before it, and return the error for `fail`."""
        frame = self.frames[-1]
        here, stack = frame.at, frame.stack[:]
        opcode, operand, _ = instruction = frame.instruction
        try:
            if opcode is Opcode.OP and operand[0].name == "prim::Apply":
                callee, *args = stack[-instruction.pops :]
                if isinstance(callee, Closure):
                    frame.at += 1
                    frame.pop(instruction.pops)
                    self._enter(callee.function, [*callee.bound, *args])
                    return None
            if frame.step():
                self._enter(operand, frame.pop(instruction.pops))
        except BaseException as error:
            frame.at, frame.stack[:] = here, stack
            return error
        if opcode in (Opcode.STORE, Opcode.FOR):
            frame.note(operand)
        self._leave_ended()
        return None

    def fail(self, error: BaseException) -> None:
        """Let the next instruction raise `error`: handlers and cleanups get their turn."""
        frame = self.frames[-1]
        frame.at += 1
        frame.fail(error)
        self._leave_ended()

    def _leave_ended(self) -> None:
        while self.frames and (outcome := self.frames[-1].outcome):
            self.frames.pop()
            if not self.frames:
                self.outcome = outcome
            elif outcome[0] is Opcode.RETURN:
                self.frames[-1].stack.append(outcome[1])
            else:
                self.frames[-1].fail(outcome[1])

    def finish(self) -> object:
        """Run to the end; return the result, or raise the error."""
        while not self.outcome:
            if error := self.attempt():
                self.fail(error)
        exit_, value = self.outcome
        if exit_ is Opcode.RAISE:
            raise for_caller(value) if isinstance(value, Exception) else value
        return value
