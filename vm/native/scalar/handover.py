"""When a loop passes from Python to machine code, and the call that runs it there.

A loop starts in Python, with an eye on the clock. Once it has used about as much time as compiling
would, the machine code takes over, even in mid-run. It then goes first for as long as that pays:
a few rounds over a long list are not worth copying the list.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import chain, islice
from time import perf_counter
from typing import TYPE_CHECKING, Any

from embervm.vm.bytecode.instructions import Instruction, Opcode
from embervm.vm.engines.errors import at_instruction
from embervm.vm.ir.graph import Node, Value
from embervm.vm.ir.primitives import UNINITIALIZED
from embervm.vm.native.llvm.host import busy
from embervm.vm.native.scalar import runtime
from embervm.vm.native.scalar.generator import ENTRY, NativeLoop

if TYPE_CHECKING:
    from embervm.vm.native.llvm.jit import Library

# In seconds.
HOT = 0.05  # spent in Python before a loop is compiled
_OPERATOR = 15e-9  # what Python takes for one
_ITEM = 6e-9  # copying one
_CALL = 8e-7  # entering machine code, or starting to watch the clock
_MOST_CREDIT = 1e-3  # what machine code may lose before Python goes first again
_QUIET = 3e-4  # how long a loop that has proved short goes unwatched

_LONGEST_STRETCH = 1024  # rounds between two looks at the clock
_Entry = Callable[..., tuple[Any, ...]]


@cache
def _runtime() -> Library:
    from embervm.vm.native.llvm.jit import load_module  # llvmlite is imported only for a hot loop

    names, text = runtime.routines()
    library = load_module(text)
    library.publish(names)
    return library


def _built_in(text: str) -> _Entry:
    from embervm.vm.native.llvm.jit import load_module

    routines = _runtime()
    return load_module(text).built_in(ENTRY, UNINITIALIZED, routines)


class Handover:
    def __init__(self, loop: NativeLoop, at_once: bool, is_inner: bool) -> None:
        """An inner loop is compiled only if one run is long: the loop around it has the rest."""
        self.loop = loop
        self.adds_up = not is_inner  # whether the time of its runs does, towards compiling it
        self.entry: _Entry | None = None
        self.credit = _MOST_CREDIT * at_once  # while there is any, machine code goes first
        self.patience = HOT  # how long Python may go on
        self.quiet_until = 0.0

    def rounds(self, items: Iterable[Any], progress: list[int]) -> Iterable[Any]:
        """The items for Python. If it is to stop early, their number is put in `progress`."""
        if self.credit > 0:
            progress.append(0)
            return ()
        if self.adds_up:
            self.patience -= _CALL
        else:
            self.quiet_until = perf_counter() + _QUIET
        return chain.from_iterable(self._stretches(iter(items), progress))

    def _stretches(self, items: Iterator[Any], progress: list[int]) -> Iterator[Iterable[Any]]:
        done, size, deadline = 0, 1, perf_counter() + self.patience
        for first in items:
            if self._time_left(deadline) < 0:
                progress.append(done)
                self.credit = self.quiet_until = 0.0
                return
            yield (first,)
            yield islice(items, size - 1)
            done, size = done + size, min(2 * size, _LONGEST_STRETCH)
        self._time_left(deadline)

    def _time_left(self, deadline: float) -> float:
        left = deadline - perf_counter()
        if self.adds_up:
            self.patience = left
        return left

    def run(self, *args: Any) -> tuple[int, tuple[Any, ...]]:
        """Run the remaining rounds. Return the number of the exit, and its values."""
        if not self.entry:
            with busy():  # two runtimes published at once would not both be kept alive
                self.entry, self.adds_up = self.entry or _built_in(self.loop.text), False
        result = self.entry(*args)
        cost = _CALL + result[0] * _ITEM
        credit = self.credit + result[1] * _OPERATOR - cost
        self.credit = credit if credit < _MOST_CREDIT else _MOST_CREDIT
        self.patience = 2 * cost + 8 * _CALL
        if number := result[2]:
            values, _, failed = self.loop.exits[number]
            if failed:
                raise _error_of(failed, dict(zip(values, result[3:])))
        return number, result[3:]


def _error_of(node: Node, values: dict[Value, Any]) -> BaseException:
    """What the operator's kernel raises. If it has no objection, native memory ran out."""
    error: Exception = MemoryError()
    if all(value.type.name != "Iterable" for value in node.inputs):
        try:
            node.detail.run(*map(values.get, node.inputs))
        except Exception as raised:
            error = raised
    operand = node.detail, len(node.inputs)
    return at_instruction(error, Instruction(Opcode.OP, operand, node.position))
