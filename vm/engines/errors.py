"""Errors on their way out of a script: the script's call stack, and PyTorch's classes."""

from __future__ import annotations

import contextlib
import os
from types import TracebackType
from typing import Any
from weakref import WeakValueDictionary

from embervm.ops.core.allocator import refusal_behind
from embervm.ops.core.errors import explain
from embervm.vm.bytecode.instructions import Instruction, Opcode
from embervm.vm.ir.source import Position, layers_of

_HEADING = "Script call stack (most recent call last):"
_SHOWN_FRAMES = 24


class Error(Exception):
    """What a `raise` or a failed `assert` in a script is, besides its own class."""


def at_instruction(error: BaseException, instruction: Instruction) -> BaseException:
    """Note that an error passed an instruction; return the error to carry on with."""
    error = refusal_behind(error)
    if not isinstance(error, Exception):
        return error
    if instruction.opcode is Opcode.OP:
        operator = instruction.operand[0]
        if operator.origin and operator.takes_arrays:
            error = explain(error, operator.name, _kernel_arguments(error))
    facts = vars(error)
    if instruction.opcode is Opcode.RAISE:
        if "_script_stack" in facts:  # raised again by a handler
            return error
        facts["_is_scripted"] = True
    stack, position = facts.setdefault("_script_stack", []), instruction.position
    while position:
        stack.append(position)
        position = position.caller
    return error


def _kernel_arguments(error: Exception) -> list[object]:
    kernel = error.__traceback__ and error.__traceback__.tb_next
    values = kernel.tb_frame.f_locals.values() if kernel else ()
    return [part for value in values for part in (value if isinstance(value, tuple) else [value])]


# Weak, so that the exception classes of an archive go when it does.
_twins: WeakValueDictionary[tuple[int, int], type[Exception]] = WeakValueDictionary()


def _either(own: type[Exception], other: type[Exception]) -> type[Exception]:
    if known := _twins.get(key := (id(own), id(other))):
        return known

    def reduce(error: Exception) -> tuple[Any, ...]:
        return _rebuild, (own, other, error.args), vars(error)

    members = {"__module__": own.__module__, "__qualname__": own.__qualname__, "__reduce__": reduce}
    bases = (other,) if issubclass(other, own) else (own, other)
    return _twins.setdefault(key, type(own.__name__, bases, members))


def _rebuild(own: Any, other: Any, args: tuple[Any, ...]) -> Exception:
    cls = _either(own, other)
    error = cls.__new__(cls, *args)
    error.args = args
    with contextlib.suppress(TypeError):  # built-in classes keep fields beside `args`
        if own.__module__ == "builtins":
            own.__init__(error, *args)
    return error


def for_caller(error: Exception) -> Exception:
    """The error as Python sees it: with the stack as a note, and also of PyTorch's class."""
    facts = vars(error)
    stack: list[Position] = facts.pop("_script_stack", [])
    other = Error if facts.pop("_is_scripted", False) else RuntimeError
    if not isinstance(error, other):
        twin = _rebuild(type(error), other, error.args)
        vars(twin).update(facts)
        twin.__cause__ = error.__cause__
        error = twin.with_traceback(error.__traceback__)
    if stack:
        error.add_note("\n".join([_HEADING, *_entries(stack)]))
        hide_internals(error)
    return error


def _entries(stack: list[Position]) -> list[str]:
    """`stack` begins with the innermost place, and the entries with the outermost."""
    layers = list(layers_of(reversed(stack)))[::-1]
    entries, origin = [], None
    for position, layer in zip(stack[:_SHOWN_FRAMES], layers):
        origin = position.origin or (origin and origin.caller)
        entries.append(position.show(layer, origin))
    omitted = [f"  ... {len(stack) - _SHOWN_FRAMES} more"] * (len(stack) > _SHOWN_FRAMES)
    return [*omitted, *reversed(entries)]


def hide_internals(error: BaseException) -> None:
    """Leave in its traceback only the frames of users' own code, such as an ignored function."""
    if os.environ.get("EMBERVM_TRACEBACK"):
        return
    own, entry = [], error.__traceback__
    while entry:
        package = entry.tb_frame.f_globals.get("__name__", "embervm").partition(".")[0]
        own += [entry] * (package not in ("embervm", "numpy", "contextlib"))
        entry = entry.tb_next
    for kept in reversed(own):
        entry = TracebackType(entry, kept.tb_frame, kept.tb_lasti, kept.tb_lineno)
    error.__traceback__ = entry
    if error.__cause__:
        hide_internals(error.__cause__)
