"""Bytecode as a listing."""

from __future__ import annotations

import re
from collections.abc import Sequence

from embervm.vm.bytecode.instructions import DIVIDERS, OPENERS, Code, Instruction, Opcode
from embervm.vm.bytecode.verifier import stacks_of
from embervm.vm.ir.printer import show_operator, show_value, unique_names
from embervm.vm.ir.source import Position, printable

_STACK_COLUMN = 64
_PACKAGES = re.compile(r"\w+\.")  # left out of the names of classes on the stack


def register_names(code: Code) -> list[str]:
    """A distinct name for each register, as a listing shows them."""
    return ["%" + name for name in unique_names(code.register_names or [""] * len(code.registers))]


def show_instruction(instruction: Instruction, registers: Sequence[str]) -> str:
    opcode, operand, _ = instruction
    match opcode.operand:
        case "constant":
            shown = show_value(operand[0])
        case "register":
            shown = registers[operand]
        case "operator":
            shown = show_operator(operand[0])
        case "function":
            shown = show_value(operand)
        case "mode":
            arrow = "->" if opcode is Opcode.SAVE_MODE else "<-"
            shown = f"{show_value(operand[0])} {arrow} {registers[operand[1]]}"
        case _:
            return opcode.name
    return printable(f"{opcode.name:<5} {shown}")


def disassemble(code: Code) -> str:
    """Each instruction, under its source line, with the stack's depth and types after it."""
    registers = register_names(code)
    parameters = [f"{name}: {type_}" for name, type_ in zip(registers, code.registers)]
    lines = [f"{code.name}({', '.join(parameters[: code.arguments])}) -> {code.result}"]
    depth, heading = 0, ""
    for at, (instruction, stack) in enumerate(zip(code.instructions, stacks_of(code))):
        opcode, _, position = instruction
        continues_region = opcode in DIVIDERS or opcode is Opcode.END
        if position and not continues_region and heading != _heading(position):
            heading = _heading(position)
            lines += ["", heading]
        depth -= continues_region
        action = f"{at:>5}  {'  ' * depth}{show_instruction(instruction, registers)}"
        lines.append(f"{action:<{_STACK_COLUMN}} {len(stack)} {_PACKAGES.sub('', str(stack))}")
        depth += opcode in OPENERS or opcode in DIVIDERS
    return "\n".join(map(printable, lines))


def _heading(position: Position) -> str:
    left, right = position.source.line_span(position.start)
    filename = position.source.filename.rpartition("/")[2]
    return f"  {filename}:{position.line}  {position.source.text[left:right].strip()}"
