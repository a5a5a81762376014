"""The decode loop: the reference that the other engines are held to."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from embervm.ops.core.modes import get_mode, set_mode
from embervm.ops.dispatch.checked import checked_call, results_of
from embervm.ops.dispatch.dispatcher import caller
from embervm.ops.registry.operator import Operator
from embervm.vm.bytecode.instructions import Code, Opcode
from embervm.vm.engines.errors import at_instruction

_EXHAUSTED = object()


def _unchecked_call(operator: Operator, args: Sequence[Any]) -> Sequence[Any]:
    return results_of(operator, caller(operator)(*args))


class Frame:
    """One activation. `step` runs one instruction, so a debugger can drive it."""

    def __init__(self, code: Code, args: Sequence[Any], checked: bool) -> None:
        if not code.verified:
            raise RuntimeError(f"the code of {code.name} has not been verified")
        self.code = code
        self.call = checked_call if checked else _unchecked_call
        self.at = 0  # the next instruction
        self.stack: list[Any] = []
        self.registers = [*args, *[None] * (len(code.registers) - len(args))]
        # For each open region: the instruction that began its current part, and the iterator of a
        # FOR or the exit that a FINALLY has interrupted.
        self.regions: list[tuple[int, Any]] = []
        self.outcome: tuple[Opcode, Any] | None = None  # RETURN or RAISE, once it has ended

    def pop(self, count: int) -> list[Any]:
        depth = len(self.stack) - count
        popped, self.stack[depth:] = self.stack[depth:], []
        return popped

    def step(self) -> Any:
        """Run the next instruction. For CALL, return it: the driver makes the call."""
        here, stack, registers = self.at, self.stack, self.registers
        opcode, operand, _ = instruction = self.code.instructions[here]
        self.at += 1
        match opcode:
            case Opcode.CONST:
                stack.append(operand[0])
            case Opcode.LOAD:
                stack.append(registers[operand])
            case Opcode.MOVE:
                stack.append(registers[operand])
                registers[operand] = None
            case Opcode.STORE:
                registers[operand] = stack.pop()
            case Opcode.OP:
                stack += self.call(operand[0], self.pop(operand[1]))
            case Opcode.CLEAR:
                registers[operand] = None
            case Opcode.POP:
                stack.pop()
            case Opcode.CALL:
                return instruction
            case Opcode.IF:
                self.regions.append((here, None))
                if not stack.pop():
                    self.at = self.code.successors[here]
                    self.at += self.code.instructions[self.at].opcode is Opcode.ELSE
            case Opcode.LOOP | Opcode.TRY:
                self.regions.append((here, None))
            case Opcode.FOR:
                self.regions.append((here, iter(stack.pop())))
                self.next_round()
            case Opcode.ELSE | Opcode.EXCEPT:  # the first part ran to its end
                self.regions.pop()
                self.at = self.code.successors[here] + 1
            case Opcode.FINALLY:
                self.regions[-1] = here, None
            case Opcode.END:
                self.end()
            case Opcode.BREAK | Opcode.CONTINUE:
                self.unwind(opcode, None)
            case Opcode.RETURN:
                self.unwind(opcode, stack.pop())
            case Opcode.RAISE:
                raise stack.pop()
            case Opcode.SAVE_MODE:
                registers[operand[1]] = get_mode(operand[0])
            case Opcode.RESTORE_MODE:
                set_mode(operand[0], registers[operand[1]])
        return None

    def end(self) -> None:
        start, interrupted = self.regions[-1]
        if self.code.instructions[start].opcode in (Opcode.LOOP, Opcode.FOR):
            self.next_round()
        else:
            self.regions.pop()
            if interrupted:
                self.unwind(*interrupted)

    def next_round(self) -> None:
        start, items = self.regions[-1]
        self.at = start + 1
        if items is not None:
            item = next(items, _EXHAUSTED)
            if item is _EXHAUSTED:
                self.unwind(Opcode.BREAK, None)
            else:
                self.registers[self.code.instructions[start].operand] = item

    def fail(self, error: BaseException) -> None:
        """Deal with an error that the last instruction raised."""
        self.stack.clear()
        self.unwind(Opcode.RAISE, at_instruction(error, self.code.instructions[self.at - 1]))

    def unwind(self, exit_: Opcode, value: Any) -> None:
        """Leave regions until one has a say in the exit."""
        instructions, successors = self.code.instructions, self.code.successors
        while self.regions:
            start = self.regions[-1][0]
            opener, following = instructions[start].opcode, successors[start]
            divider, register, _ = instructions[following]
            if opener in (Opcode.LOOP, Opcode.FOR) and exit_ is Opcode.CONTINUE:
                return self.next_round()
            self.regions.pop()
            self.at = following + 1
            if opener in (Opcode.LOOP, Opcode.FOR) and exit_ is Opcode.BREAK:
                return None
            if divider is Opcode.FINALLY:
                return self.regions.append((following, (exit_, value)))
            if divider is Opcode.EXCEPT and exit_ is Opcode.RAISE and isinstance(value, Exception):
                self.registers[register] = value
                return self.regions.append((following, None))
        self.outcome = exit_, value
        return None


def interpret(code: Code, checked: bool, *args: Any) -> Any:
    frame = Frame(code, args, checked)
    while frame.outcome is None:
        try:
            while frame.outcome is None:
                if call := frame.step():
                    frame.stack.append(call.operand.select()(*frame.pop(call.pops)))
        except BaseException as error:
            frame.fail(error)
    exit_, value = frame.outcome
    if exit_ is Opcode.RAISE:
        try:
            raise value
        finally:
            del frame, value  # the traceback refers to this frame
    return value
