"""The debugger. It steps through the interpreter, on code that the optimiser has not touched."""

from __future__ import annotations

import re
import signal
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from embervm.frontend.bindings.boundary import PYTHON
from embervm.frontend.semantics.values import infer_type
from embervm.ops.core import dtypes, types
from embervm.ops.core.tensor import tensors_in
from embervm.ops.registry import table
from embervm.tools.debugger.stepping import (
    Activation,
    Stepper,
    authored,
    place_of,
    short_name,
    source_line,
)
from embervm.tools.session.calls import Call
from embervm.tools.session.commands import Commands
from embervm.tools.session.entries import Variable
from embervm.tools.session.toplevel import Session
from embervm.tools.session.values import in_brief, mode_rows, shown
from embervm.tools.terminal import UsageError, report, say, say_table
from embervm.vm.bytecode.disassembler import register_names, show_instruction
from embervm.vm.bytecode.instructions import DIVIDERS, Opcode
from embervm.vm.ir.graph import walk
from embervm.vm.ir.objects import ScriptObject
from embervm.vm.ir.source import Position, Source

COMMANDS = Commands()
PROMPT = "(debug) "
_CONTEXT = 5  # lines or instructions that a listing shows on each side
_BOOKKEEPING = frozenset({*DIVIDERS, Opcode.END, Opcode.CLEAR, Opcode.RESTORE_MODE})


class Abandoned(BaseException):
    """The user has left the debugger before the call ended."""


class Breakpoint(NamedTuple):
    text: str
    kind: str  # "line", "layer", "function" or "operator"
    name: str  # the end of a file's or a function's name, or a layer's or an operator's
    line: int = 0

    def is_at(self, frame: Activation, new_line: Position | None) -> bool:
        if self.kind == "operator":
            opcode, operand, _ = frame.instruction
            return opcode is Opcode.OP and self.name in (operand[0].name, operand[0].full_name)
        if self.kind == "layer":
            return frame.at == 0 and frame.layer == self.name
        if self.kind == "function":
            return frame.at == 0 and f".{frame.code.name}".endswith(f".{self.name}")
        return new_line is not None and self.covers(new_line)

    def covers(self, position: Position) -> bool:
        places = f"{position.source.filename}:{position.line}", authored(position)[0]
        return any(f"/{place}".endswith(f"/{self.name}:{self.line}") for place in places)


def _has_nan(values: list[object]) -> bool:
    arrays = [tensor._array for tensor in tensors_in(values)]
    arrays += [np.array(value) for value in values if isinstance(value, float)]
    return any(dtypes.is_inexact(array.dtype) and np.isnan(array).any() for array in arrays)


def _label(frame: Activation, at: int) -> str:
    position = place_of(frame.code.instructions[at])
    layer = f" of layer {frame.layer}" if frame.layer else ""
    return (
        short_name(frame.code.name) + layer + (f" at {authored(position)[0]}" if position else "")
    )


class Debugger:
    def __init__(self, call: Call, read: Callable[[str], str], around: Session | None = None):
        """`read` gets a line, given the prompt; `around` has the names beside the variables."""
        self.call, self.read, self.around = call, read, around or Session()
        self.stepper = Stepper(call)
        self.breakpoints: list[Breakpoint] = []
        self.selected = -1  # the frame that is looked at
        self.error: BaseException | None = None  # what the next instruction raised when tried
        self.is_interrupted = False

    @np.errstate(all="ignore")
    def run(self) -> object:
        """Take commands until the call ends; return its result."""
        self.say_place()
        previous = "help"
        while not self.stepper.outcome:
            try:
                previous = self.read(PROMPT).strip() or previous
                COMMANDS.dispatch(self, previous)
            except EOFError:
                self.quit("")
            except KeyboardInterrupt:
                continue
            except Exception as error:
                report(error)
        return self.stepper.finish()

    @property
    def frame(self) -> Activation:
        return self.stepper.frames[self.selected]

    @property
    def at(self) -> int:
        """The selected frame's next instruction, or the call that it is waiting for."""
        return self.frame.at - (self.selected != -1)

    def resume(self, arrives: Callable[[bool], bool], to_nan: bool = False) -> None:
        """Run until `arrives`, which hears whether a line begins; or until something stops it."""

        def interrupt(*_: object) -> None:
            self.is_interrupted = True

        handler = signal.signal(signal.SIGINT, interrupt)
        try:
            reason = self._run_until(arrives, to_nan)
        finally:
            signal.signal(signal.SIGINT, handler)
        self.selected, self.is_interrupted = -1, False
        if reason:
            say((reason, "yellow"))
        if self.stepper.frames:
            self.say_place()

    def _run_until(self, arrives: Callable[[bool], bool], to_nan: bool) -> str:
        stepper = self.stepper
        while True:
            frame = stepper.frames[-1]
            self._begins_line(frame)
            at, instruction = frame.at, frame.instruction
            operands = frame.stack[len(frame.stack) - instruction.pops :]
            if error := self.error:
                self.error = None
                stepper.fail(error)
            elif error := stepper.attempt():
                self.error = error
                return f"{type(error).__name__}: {error}"
            elif (
                to_nan
                and instruction.opcode is Opcode.OP
                and frame is stepper.frames[-1]
                and _has_nan(frame.stack[len(frame.stack) - instruction.pushes :])
            ):
                made = f"{instruction.operand[0].full_name}({', '.join(map(in_brief, operands))})"
                return f"NaN from {made} in {_label(frame, at)}"
            if stepper.outcome:
                return ""
            frame = stepper.frames[-1]
            new_line = self._begins_line(frame)
            for number, breakpoint_ in enumerate(self.breakpoints, 1):
                if breakpoint_.is_at(frame, new_line):
                    return f"breakpoint {number}, {breakpoint_.text}"
            if self.is_interrupted or arrives(new_line is not None):
                return "interrupted" * self.is_interrupted

    @staticmethod
    def _begins_line(frame: Activation) -> Position | None:
        """The place of the next instruction, if the frame comes to it from another line."""
        position = place_of(frame.instruction)
        if frame.instruction.opcode in _BOOKKEEPING or position is None:
            return None
        line, at = frame.visited
        frame.visited = position.line, frame.at
        return position if position.line != line or frame.at < at else None

    def say_place(self) -> None:
        frame, instruction = self.frame, self.frame.code.instructions[self.at]
        say((_label(frame, self.at), "bold"))
        if position := place_of(instruction):
            say(f"{position.line:>5}  {source_line(position)}")
            if (origin := position.origin) and origin.source.text:
                say((f"{'':>5}  from: {source_line(origin)}", "dim"))
        action = show_instruction(instruction, register_names(frame.code))
        say((f"{'':>5}  next: {action}", "dim"))

    @COMMANDS("step", "s")
    def step(self, _: str) -> None:
        """run to the next line, going into calls"""
        self.resume(lambda new_line: new_line)

    @COMMANDS("next", "n")
    def next(self, _: str) -> None:
        """run to the next line, passing over calls"""
        depth = len(self.stepper.frames) + self.selected + 1
        self.resume(lambda new_line: new_line and len(self.stepper.frames) <= depth)

    @COMMANDS("stepi", "si")
    def step_instruction(self, _: str) -> None:
        """run one instruction, and show the stack"""
        self.resume(lambda _: True)
        if self.stepper.frames:
            say((f"{'':>5}  stack: [{', '.join(map(in_brief, self.frame.stack))}]", "dim"))

    @COMMANDS("finish", "f")
    def finish(self, _: str) -> None:
        """run until this function returns"""
        depth = len(self.stepper.frames) + self.selected + 1
        self.resume(lambda _: len(self.stepper.frames) < depth)

    @COMMANDS("continue", "c")
    def continue_(self, _: str) -> None:
        """run to a breakpoint, an error or the end"""
        self.resume(lambda _: False)

    @COMMANDS("nan")
    def nan(self, _: str) -> None:
        """continue, and stop after the first operator that gives a NaN"""
        self.resume(lambda _: False, to_nan=True)

    @COMMANDS("break [PLACE]", "b")
    def break_(self, place: str) -> None:
        """stop at LINE, FILE:LINE, a layer, a function or an operator; alone, list them"""
        if place:
            self.breakpoints.append(self._breakpoint(place))
        elif not self.breakpoints:
            say("no breakpoints")
        for number, each in list(enumerate(self.breakpoints, 1))[-bool(place) :]:
            say(f"breakpoint {number}: {each.kind} {each.text}")

    def _breakpoint(self, place: str) -> Breakpoint:
        functions = list(self.call.function.reachable())
        if line := re.fullmatch(r"(?:(.+):)?(\d+)", place):
            here = place_of(self.frame.code.instructions[self.at])
            name = line[1] or (here.source.filename if here else "")
            found = Breakpoint(f"{name}:{line[2]}", "line", name, int(line[2]))
            nodes = (node for function in functions for node in walk(function.graph.body.nodes))
            if not any(node.position and found.covers(node.position) for node in nodes):
                raise UsageError(f"this call reaches no code at {found.text}")
            return found
        if self._has_layer(place):
            return Breakpoint(place, "layer", place)
        if any(f".{function.name}".endswith(f".{place}") for function in functions):
            return Breakpoint(place, "function", place)
        name = place if "::" in place else f"aten::{place}"
        if not table.overloads(name.partition(".")[0]):
            raise UsageError(
                f"'{place}' is no line, no layer, no function of this call and no operator"
            )
        return Breakpoint(name, "operator", name)

    def _has_layer(self, path: str) -> bool:
        found = list(self.call.arguments)
        for name in path.split("."):
            found = [each.slots.get(name) for each in found if isinstance(each, ScriptObject)]
        return any(isinstance(each, ScriptObject) for each in found)

    @COMMANDS("delete [NUMBER]")
    def delete(self, number: str) -> None:
        """remove a breakpoint, or all of them"""
        if not number:
            self.breakpoints.clear()
        elif number.isdecimal() and 1 <= int(number) <= len(self.breakpoints):
            del self.breakpoints[int(number) - 1]
        else:
            raise UsageError(f"there is no breakpoint {number}")

    @COMMANDS("print EXPRESSION", "p")
    def print(self, text: str) -> None:
        """evaluate an expression over the function's variables"""
        session = Session()
        session.names.update(self.around.names)
        for name, (value, type_) in self.frame.variables().items():
            is_vague = type_ is types.ANY or type_.name == "Union"
            session.bind(name, Variable(value, (is_vague and infer_type(value, PYTHON)) or type_))
        entry = session.statement_entry(Source(text, "<debug>"))
        if entry.assigns:
            raise UsageError("the debugger cannot assign to variables")
        say(shown(session.finish(entry)))

    @COMMANDS("locals")
    def locals(self, _: str) -> None:
        """show the function's variables"""
        variables = self.frame.variables()
        say_table([(name, in_brief(value)) for name, (value, _) in variables.items()], "<<")

    @COMMANDS("stack")
    def stack(self, _: str) -> None:
        """show the operand stack, top first"""
        rows = [(str(depth), in_brief(value)) for depth, value in enumerate(self.frame.stack)]
        say_table(rows[::-1] or [("the stack is empty", "")], "><")

    @COMMANDS("registers", "r")
    def registers(self, _: str) -> None:
        """show the registers that hold a value"""
        code = self.frame.code
        rows = zip(register_names(code), code.registers, self.frame.registers)
        say_table([(name, str(t), in_brief(v)) for name, t, v in rows if v is not None], "<<<")

    @COMMANDS("modes")
    def modes(self, _: str) -> None:
        """show grad mode, autocast and the other switches"""
        say_table(mode_rows(), "<<")

    @COMMANDS("list", "l")
    def list(self, _: str) -> None:
        """show the source around this line"""
        position = place_of(self.frame.code.instructions[self.at])
        if position is None:
            raise UsageError("this instruction has no source")
        lines = re.split(r"\r\n?|\n", position.source.text.rstrip())
        for number, line in enumerate(lines, position.source.first_line):
            self._say_listed(number, line, position.line)

    @COMMANDS("dis")
    def dis(self, _: str) -> None:
        """show the bytecode around this instruction"""
        names = register_names(self.frame.code)
        for at, instruction in enumerate(self.frame.code.instructions):
            self._say_listed(at, show_instruction(instruction, names), self.at)

    @staticmethod
    def _say_listed(number: int, text: str, current: int) -> None:
        if abs(number - current) <= _CONTEXT:
            mark, style = ("->", "bold") if number == current else ("", "")
            say((f"{number:>5} {mark:2} {text}".rstrip(), style))

    @COMMANDS("where", "w")
    def where(self, _: str) -> None:
        """show the calls that lead here"""
        for frame in self.stepper.frames:
            at = frame.at - (frame is not self.stepper.frames[-1])
            say(f"{'->' if frame is self.frame else '':2} {_label(frame, at)}")

    @COMMANDS("up", "u")
    def up(self, _: str) -> None:
        """look at the caller"""
        self.selected = max(self.selected - 1, -len(self.stepper.frames))
        self.say_place()

    @COMMANDS("down", "d")
    def down(self, _: str) -> None:
        """look at the callee again"""
        self.selected = min(self.selected + 1, -1)
        self.say_place()

    @COMMANDS("help", "h")
    def help(self, _: str) -> None:
        """show this list; an empty line repeats the last command"""
        COMMANDS.say_help()

    @COMMANDS("quit", "q")
    def quit(self, _: str) -> None:
        """abandon the call; its `finally` and `with` blocks still end"""
        self.stepper.fail(Abandoned())
        self.stepper.finish()
        raise Abandoned
