"""Budgets of time and memory for what one thread runs.

Nothing is interrupted. Code calls `checkpoint` between its steps and `reserve` before a large one,
and these raise. Only code that is compiled for `Mode.LIMITED` has checkpoints.
"""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from numbers import Real
from typing import Any, TypeVar

from embervm.ops.core.allocator import refusal_behind, watching_arrays
from embervm.ops.core.modes import Mode, state, switched

T = TypeVar("T")

_PAUSE = 1e-3  # seconds between two looks at the clock and at the process
_LARGE = 1 << 16  # bytes, which are reserved only after a look
# What a step is charged: generously, since it stands for all that the step's result holds.
_STEP, _ITEM = 1024, 128
_SIZED = frozenset({str, list, tuple, dict, set})
_UNMEASURED = 1 / 32  # the share of its memory that a budget spends before it asks the system


class LimitError(RuntimeError):
    """Code took more time or memory than its limits allow. A script cannot catch this."""


def in_units(size: float) -> str:
    power = min(int(math.log(max(size, 1), 1024)), 5)
    return f"{size / 1024**power:.4g} {('bytes', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB')[power]}"


def _resident() -> int:
    import psutil  # most budgets never get this far

    return psutil.Process().memory_info().rss


class Budget:
    """Time adds up over the stretches in which it is applied. None is no limit.

    Only the process knows how much memory is still in use, but it cannot tell threads apart. So
    memory runs out when the process has grown by that much, and this thread has taken that much.
    """

    def __init__(
        self, seconds: float | None, memory: float | None, clock: Callable[[], float]
    ) -> None:
        self.seconds, self.memory, self.clock = seconds, memory, clock
        self.spent = self.started = self.next_look = 0.0
        self.taken = 0  # bytes, whether or not they were freed again
        self.baseline: int | None = None

    @contextmanager
    def applied(self) -> Iterator[None]:
        outer, modes, self.started = state.budgets, state.modes, self.clock()
        try:
            state.budgets = (*outer, self)
            with switched(Mode.LIMITED, True):
                yield
        except LimitError:
            state.modes = modes  # the script's own cleanups were cut short
            raise
        finally:
            state.budgets = outer
            self.spent += self.clock() - self.started

    def look(self, wanted: int) -> None:
        if self.seconds and self.spent + self.clock() - self.started > self.seconds:
            raise LimitError(f"the time limit of {self.seconds:.4g} s has run out")
        if self.memory and self.taken > self.memory * _UNMEASURED:
            resident = _resident()
            self.baseline = self.baseline or resident
            used = max(resident - self.baseline, 0)
            if min(used + wanted, self.taken) > self.memory:
                asked = f", and {in_units(wanted)} more is needed" * bool(wanted)
                raise LimitError(
                    f"the memory limit of {in_units(self.memory)} is exceeded: "
                    f"{in_units(used)} is in use{asked}"
                )
        self.next_look = time.monotonic() + _PAUSE


def checkpoint(touched: Any = None) -> None:
    """Raise if a limit is past. `touched` is what the last step made, or may have made longer."""
    for budget in state.budgets:
        budget.taken += _STEP + _ITEM * len(touched) if type(touched) in _SIZED else _STEP
        if time.monotonic() > budget.next_look:
            budget.look(0)


def reserve(size: int) -> None:
    """Raise unless there is room for this many bytes more."""
    for budget in state.budgets:
        budget.taken += max(size, 0)
        if size > _LARGE or time.monotonic() > budget.next_look:
            budget.look(max(size, 0))


def paced(items: Iterable[T]) -> Iterable[T]:
    """The items, for a loop that has no checkpoints of its own and may have any length."""
    return _with_checkpoints(items) if state.budgets else items


def _with_checkpoints(items: Iterable[T]) -> Iterator[T]:
    for item in items:
        checkpoint()
        yield item


def _permit_array(size: int) -> None:
    """A small one is never refused: NumPy does not always expect that."""
    if size > _LARGE:
        reserve(size)
    else:
        for budget in state.budgets:
            budget.taken += size


def handle(error: BaseException) -> None:
    """Stands at the start of a script's handler."""
    if isinstance(error, LimitError) or not isinstance(error, Exception):
        raise error


@contextmanager
def enforced(budget: Budget) -> Iterator[None]:
    """Apply a budget, and make every large array ask it first."""
    with watching_arrays(_permit_array) as is_watched, budget.applied():
        if not is_watched:  # all that the process grows by is then taken for this thread's
            budget.taken = sys.maxsize
            budget.look(0)
        try:
            yield
        except MemoryError as error:
            raise refusal_behind(error) from None


@contextmanager
def limits(seconds: float | None = None, memory: float | None = None) -> Iterator[None]:
    """Stop what this thread loads and runs in the block after `seconds`, or at `memory` bytes.

    Either raises `LimitError`. Inner blocks stay within outer ones. A limit that is given takes the
    place of the default that `load` has, and `math.inf` lifts that.
    """
    for name, value in {"seconds": seconds, "memory": memory}.items():
        if isinstance(value, bool) or not isinstance(value, Real | None):
            raise TypeError(f"limits(): {name} must be a number or None, not {value!r}")
        if value is not None and not value > 0:
            raise ValueError(f"limits(): {name} must be above zero, not {value}")
    with enforced(Budget(seconds, memory, time.monotonic)):
        yield
