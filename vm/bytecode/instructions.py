"""The instruction set.

Operator calls take their operands from a stack; named values live in typed registers. Control
flow is structured: regions nest, and the stack is empty wherever one begins or ends.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from typing import Any, NamedTuple

from embervm.ops.core.types import Type
from embervm.vm.ir.source import Position


class Opcode(Enum):
    """Each line gives the operand, how many values are popped and pushed, and the meaning.

    None stands for a count that the operand's signature gives.
    """

    # fmt: off
    CONST        = "constant", 0,    1,    "push a constant"
    LOAD         = "register", 0,    1,    "push a register's value"
    MOVE         = "register", 0,    1,    "push it and clear the register: its last use"
    STORE        = "register", 1,    0,    "pop into a register"
    CLEAR        = "register", 0,    0,    "clear a register"
    POP          = "",         1,    0,    "drop a value"
    OP           = "operator", None, None, "call an operator"
    CALL         = "function", None, 1,    "call a function"
    IF           = "",         1,    0,    "open a region that runs if the popped bool is true"
    ELSE         = "",         0,    0,    "begin the part that runs otherwise"
    LOOP         = "",         0,    0,    "open a region that repeats"
    FOR          = "register", 1,    0,    "open one that runs with each item in the register"
    TRY          = "",         0,    0,    "open a guarded region"
    EXCEPT       = "register", 0,    0,    "begin its handler, with the exception in the register"
    FINALLY      = "",         0,    0,    "begin its cleanup"
    END          = "",         0,    0,    "close the innermost region"
    BREAK        = "",         0,    0,    "leave the innermost loop"
    CONTINUE     = "",         0,    0,    "begin its next round"
    RETURN       = "",         1,    0,    "return the popped value"
    RAISE        = "",         1,    0,    "raise the popped exception"
    SAVE_MODE    = "mode",     0,    0,    "copy a mode into a register; stands before TRY"
    RESTORE_MODE = "mode",     0,    0,    "set it back; is the whole of that TRY's cleanup"
    # fmt: on

    def __init__(self, operand: str, pops: int | None, pushes: int | None, meaning: str) -> None:
        self.operand, self.pops, self.pushes, self.meaning = operand, pops, pushes, meaning

    __hash__ = object.__hash__


OPENERS = frozenset({Opcode.IF, Opcode.LOOP, Opcode.FOR, Opcode.TRY})
DIVIDERS = {Opcode.ELSE: Opcode.IF, Opcode.EXCEPT: Opcode.TRY, Opcode.FINALLY: Opcode.TRY}


class Instruction(NamedTuple):
    """The operand of CONST is (value, type); of OP, (operator, argument count); of the mode
    instructions, (mode, register)."""

    opcode: Opcode
    operand: Any = None
    position: Position | None = None

    @property
    def pops(self) -> int:
        if self.opcode.pops is not None:
            return self.opcode.pops
        return int(self.operand[1]) if self.opcode is Opcode.OP else len(self.operand.parameters)

    @property
    def pushes(self) -> int:
        fixed = self.opcode.pushes
        return len(self.operand[0].schema.results) if fixed is None else fixed


@dataclass(eq=False)
class Code:
    name: str
    arguments: int  # they arrive in the first registers
    registers: list[Type]
    result: Type
    instructions: list[Instruction]
    register_names: list[str] | None = None
    verified: bool = field(default=False, init=False)  # so a changed copy is not

    @cached_property
    def successors(self) -> dict[int, int]:
        """For each opener and divider, where the next part of its region begins."""
        found: dict[int, int] = {}
        open_parts: list[int] = []
        for at, (opcode, _, _) in enumerate(self.instructions):
            if opcode in DIVIDERS or opcode is Opcode.END:
                found[open_parts.pop()] = at
            if opcode in OPENERS or opcode in DIVIDERS:
                open_parts.append(at)
        return found

    @cached_property
    def has_loop(self) -> bool:
        return any(i.opcode in (Opcode.LOOP, Opcode.FOR) for i in self.instructions)
