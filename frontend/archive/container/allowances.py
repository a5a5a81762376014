"""What loading a file may take. A limit of the caller's own replaces the default of its kind."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import NamedTuple

from embervm.ops.core.limits import Budget, LimitError, enforced, in_units
from embervm.ops.core.modes import state

MOST_MEMBERS = 100_000
MOST_CODE = 64 << 20  # bytes

# The defaults grow with the file: each is a base, and so much more for each byte on disk.
_UNPACKED = 256 << 20, 32
_MEMORY = 1 << 30, 32
_SECONDS = 10, 1e-7  # of the processor, for the archive's code alone


class _Load(NamedTuple):
    most_unpacked: float | None
    restoring: Budget


_load: ContextVar[_Load | None] = ContextVar("load", default=None)


@contextmanager
def loading(file_size: int) -> Iterator[None]:
    def default(rule: tuple[float, float], is_given: bool) -> float | None:
        return None if is_given else rule[0] + rule[1] * file_size

    has_seconds = any(budget.seconds for budget in state.budgets)
    has_memory = any(budget.memory for budget in state.budgets)
    restoring = Budget(default(_SECONDS, has_seconds), None, time.thread_time)
    token = _load.set(_Load(default(_UNPACKED, has_memory), restoring))
    try:
        with Budget(None, default(_MEMORY, has_memory), time.thread_time).applied():
            yield
    finally:
        _load.reset(token)


def restoring() -> AbstractContextManager[None]:
    """For whatever runs an archive's code, or its operators, in the middle of a load."""
    load = _load.get()
    return (
        enforced(load.restoring) if load and load.restoring not in state.budgets else nullcontext()
    )


def check_sizes(members: int, code: int, unpacked: int) -> None:
    most_unpacked = (load := _load.get()) and load.most_unpacked
    if members > MOST_MEMBERS:
        raise LimitError(f"it has {members:,} members, and the limit is {MOST_MEMBERS:,}")
    if code > MOST_CODE:
        raise LimitError(f"it has {in_units(code)} of code, and the limit is {in_units(MOST_CODE)}")
    if most_unpacked and unpacked > most_unpacked:
        raise LimitError(
            f"it unpacks to {in_units(unpacked)}, and the limit for a file of its size is "
            f"{in_units(most_unpacked)}"
        )
