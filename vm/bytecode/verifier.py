"""The bytecode verifier. No engine runs code that has not passed it.

Its invariants, by the name that a refusal gives:

    operand     an instruction's operand is of its kind, and a register exists
    structure   regions nest and close; a divider fits its opener; BREAK and CONTINUE are in a loop
    underflow   nothing pops an empty stack
    type        operands fit the schema, register or result that they go to
    join        the stack is empty wherever paths part or meet
    unset       no path reads a register that is unset or cleared
    result      every path returns or raises, and exactly the result remains
    pair        SAVE_MODE guards a TRY whose whole cleanup restores the same, untouched, register
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from embervm.ops.core import types
from embervm.ops.core.modes import Mode
from embervm.ops.core.types import Type
from embervm.ops.dispatch.instances import is_instance
from embervm.ops.registry.operator import Operator
from embervm.vm.bytecode.instructions import DIVIDERS, OPENERS, Code, Instruction, Opcode

# Sets of registers are bit masks. Unreachable code has them all, which is right at any join.
_UNREACHABLE = -1
_LOOPS = (Opcode.LOOP, Opcode.FOR)


class VerificationError(RuntimeError):
    def __init__(self, invariant: str, message: str) -> None:
        super().__init__(f"bytecode breaks the '{invariant}' invariant: {message}")
        self.invariant = invariant


@dataclass
class _Region:
    part: Opcode  # the opener, or the divider once that is passed
    entry: int  # the registers set when it opened
    leaving: int = _UNREACHABLE  # those set on every path that has left it so far
    cleared: int = 0  # those cleared anywhere in this part
    crossing: list[_Region] = field(default_factory=list)  # loops that BREAK or CONTINUE reach
    repeating: int = _UNREACHABLE  # those set on every path to a loop's next round
    saved: tuple[Mode, int] | None = None


def verify(code: Code) -> None:
    """Raise VerificationError unless every invariant holds."""
    for _ in stacks_of(code):
        pass


def stacks_of(code: Code) -> Iterator[list[Type]]:
    """Verify the code, and show the stack's types after each instruction, until the next."""
    verifier = _Verifier(code)
    for verifier.at, instruction in enumerate(code.instructions):
        verifier.step(instruction)
        yield verifier.stack
    verifier.require(not verifier.regions, "structure", "a region is never closed")
    verifier.require(verifier.ready < 0, "result", "a path runs off the end")
    code.verified = True


class _Verifier:
    def __init__(self, code: Code) -> None:
        self.code = code
        self.at = 0
        self.stack: list[Type] = []
        self.ready = (1 << code.arguments) - 1
        self.regions: list[_Region] = []
        self.held: set[int] = set()  # registers that hold a saved mode
        self.constants: set[tuple[int, Type]] = set()  # found to fit; a long list may recur often
        self.require(code.arguments <= len(code.registers), "operand", "too few registers")

    def require(self, condition: object, invariant: str, message: str) -> None:
        if not condition:
            raise VerificationError(invariant, f"{message} (in {self.code.name}, at {self.at})")

    def fits(self, actual: Type, wanted: Type) -> None:
        if not types.is_subtype(actual, wanted):
            self.require(False, "type", f"{actual} is given where {wanted} is needed")

    def step(self, instruction: Instruction) -> None:
        opcode, operand, _ = instruction
        self.require(self.is_operand(opcode.operand, operand), "operand", f"bad for {opcode.name}")
        depth = len(self.stack) - instruction.pops
        self.require(depth >= 0, "underflow", "an instruction pops more than the stack holds")
        popped, self.stack[depth:] = self.stack[depth:], []
        if opcode is Opcode.RETURN:
            self.require(not self.stack, "result", "more than the result remains on the stack")
        if not self.compute(opcode, operand, popped):
            self.require(not self.stack, "join", "values remain on the stack where paths meet")
            self.control(opcode, operand, popped)

    def is_operand(self, kind: str, operand: object) -> bool:
        match kind, operand:
            case "register", int(register):
                return 0 <= register < len(self.code.registers)
            case "constant", (value, Type() as type_):
                if (id(value), type_) not in self.constants and is_instance(value, type_):
                    self.constants.add((id(value), type_))
                return (id(value), type_) in self.constants
            case "operator", (Operator(), int(count)):
                return count >= 0
            case "mode", (Mode(), register):
                return self.is_operand("register", register)
            case "function", _:
                return hasattr(operand, "select")
        return kind == "" and operand is None

    def compute(self, opcode: Opcode, operand: object, popped: list[Type]) -> bool:
        """Apply an instruction that does not steer; False if it is not one."""
        match opcode, operand:
            case Opcode.CONST, (_, Type() as type_):
                self.stack.append(type_)
            case Opcode.LOAD | Opcode.MOVE, int(register):
                self.read(register)
                self.stack.append(self.code.registers[register])
                if opcode is Opcode.MOVE:
                    self.clear(register)
            case Opcode.STORE, int(register):
                self.write(register, popped[0])
            case Opcode.CLEAR, int(register):
                self.clear(register)
            case Opcode.OP, (Operator() as operator, _):
                if not operator.schema.takes(popped):
                    self.require(False, "type", f"{operator.full_name} is given {popped}")
                self.stack += [result.type for result in operator.schema.results]
            case Opcode.CALL, _:
                *parameters, result = self.code.instructions[self.at].operand.type().args
                for pair in zip(popped, parameters):
                    self.fits(*pair)
                self.stack.append(result)
            case _:
                return opcode is Opcode.POP
        return True

    def read(self, register: int) -> None:
        self.require(self.ready >> register & 1, "unset", f"register {register} may be unset")

    def write(self, register: int, type_: Type) -> None:
        self.require(register not in self.held, "pair", "a saved mode is overwritten")
        self.fits(type_, self.code.registers[register])
        self.ready |= 1 << register

    def clear(self, register: int) -> None:
        self.require(register not in self.held, "pair", "a saved mode is cleared")
        if self.ready >= 0:
            self.ready &= ~(1 << register)
        if self.regions:
            self.regions[-1].cleared |= 1 << register

    def control(self, opcode: Opcode, operand: object, popped: list[Type]) -> None:
        if opcode in OPENERS:
            self.open(opcode, operand, popped)
        elif opcode in DIVIDERS:
            self.divide(opcode, operand)
        elif opcode is Opcode.END:
            self.close()
        elif opcode in (Opcode.SAVE_MODE, Opcode.RESTORE_MODE):
            self.pair(opcode)
        else:
            if opcode in (Opcode.BREAK, Opcode.CONTINUE):
                self.jump(opcode)
            else:
                wanted = self.code.result if opcode is Opcode.RETURN else types.EXCEPTION
                self.fits(popped[0], wanted)
            self.ready = _UNREACHABLE

    def neighbour(self, offset: int) -> Instruction:
        at, instructions = self.at + offset, self.code.instructions
        return instructions[at] if 0 <= at < len(instructions) else Instruction(Opcode.POP)

    def pair(self, opcode: Opcode) -> None:
        saved = self.neighbour(0).operand
        if opcode is Opcode.SAVE_MODE:
            self.require(self.neighbour(1).opcode is Opcode.TRY, "pair", "no TRY follows the save")
            self.write(saved[1], types.ANY)
            self.held.add(saved[1])
        else:
            own = self.regions and self.regions[-1].saved == saved
            begins = self.neighbour(-1).opcode is Opcode.FINALLY
            self.require(own and begins, "pair", "a mode is restored that was not saved")

    def open(self, opcode: Opcode, operand: object, popped: list[Type]) -> None:
        region = _Region(opcode, self.ready)
        self.regions.append(region)
        if opcode is Opcode.IF:
            self.fits(popped[0], types.BOOL)
        elif isinstance(operand, int):
            self.require(popped[0].name == "Iterable", "type", f"FOR is given {popped[0]}")
            self.write(operand, popped[0].args[0])
        elif self.neighbour(-1).opcode is Opcode.SAVE_MODE:
            region.saved = self.neighbour(-1).operand

    def divide(self, opcode: Opcode, operand: object) -> None:
        fits = self.regions and self.regions[-1].part is DIVIDERS[opcode]
        self.require(fits, "structure", f"{opcode.name} is outside its kind of region")
        region = self.regions[-1]
        if region.saved:
            cleanup = [self.neighbour(offset)[:2] for offset in range(3)]
            whole = [
                (Opcode.FINALLY, None),
                (Opcode.RESTORE_MODE, region.saved),
                (Opcode.END, None),
            ]
            self.require(cleanup == whole, "pair", "a saved mode is not restored")
        region.part, region.leaving = opcode, self.ready
        # A guarded body may stop anywhere, so only what it never clears is still set.
        stops_anywhere = opcode is not Opcode.ELSE and region.entry >= 0
        self.ready = region.entry & ~region.cleared if stops_anywhere else region.entry
        if opcode is Opcode.FINALLY:
            self.regions.append(_Region(opcode, self.ready, saved=region.saved))
        elif isinstance(operand, int):
            self.write(operand, types.EXCEPTION)

    def jump(self, opcode: Opcode) -> None:
        loops = [i for i, region in enumerate(self.regions) if region.part in _LOOPS]
        self.require(loops, "structure", f"{opcode.name} is outside a loop")
        loop = self.regions[loops[-1]]
        if opcode is Opcode.BREAK:
            loop.leaving &= self.ready
        else:
            loop.repeating &= self.ready
        for region in self.regions[loops[-1] + 1 :]:
            region.crossing.append(loop)

    def close(self) -> None:
        self.require(self.regions, "structure", "END closes no region")
        region = self.regions.pop()
        self.require(region.part is not Opcode.TRY, "structure", "TRY has no handler or cleanup")
        if region.part is Opcode.FINALLY:
            region = self.close_cleanup(region)
        elif region.part in _LOOPS:
            repeating = region.repeating & self.ready
            lost = region.entry >= 0 and region.entry & ~repeating
            self.require(not lost, "unset", "a loop clears a register that it began with")
            self.ready = region.leaving & (region.entry if region.part is Opcode.FOR else -1)
        else:
            self.ready &= region.entry if region.part is Opcode.IF else region.leaving
        if self.regions:
            self.regions[-1].cleared |= region.cleared

    def close_cleanup(self, cleanup: _Region) -> _Region:
        """The cleanup runs on the way out of the body, whichever way that is."""
        body = self.regions.pop()
        if body.saved:
            self.held.remove(body.saved[1])

        def after_cleanup(ready: int) -> int:
            return ready if ready < 0 else ready & ~cleanup.cleared

        for loop in body.crossing:
            loop.leaving, loop.repeating = map(after_cleanup, (loop.leaving, loop.repeating))
        self.ready |= after_cleanup(body.leaving)
        body.cleared |= cleanup.cleared
        return body
