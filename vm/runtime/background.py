"""The thread that makes machine code while calls go on. Nothing waits for it but `wait`."""

from __future__ import annotations

import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from embervm.ops.core.forking import fork_safe_lock

_MOST_ROUNDS = 16
_SWITCH_SECONDS = 1e-4


class Hurry(threading.local):
    """While a thread warms a model up, its calls are hot at once, and each move is counted."""

    is_on = False
    moves = 0


hurry = Hurry()
_jobs: deque[Callable[[], None]] = deque()
_worker: threading.Thread | None = None
_starting = fork_safe_lock()  # two workers would do a job that was submitted twice at once


def _work() -> None:
    """LLVM is called thousands of times, and after each this thread must win the GIL back."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(min(interval, _SWITCH_SECONDS))
    ours = sys.getswitchinterval()
    try:
        with suppress(IndexError):
            while True:
                _jobs.popleft()()
    finally:
        if sys.getswitchinterval() == ours:
            sys.setswitchinterval(interval)


def submit(job: Callable[[], None]) -> threading.Thread | None:
    """Return the thread that will do it, if it is not done already.

    That thread may be lost, as in a forked child; the job is then to be submitted again.
    """
    global _worker
    _jobs.append(job)
    try:
        with _starting:
            if not (_worker and _worker.is_alive()):
                worker = threading.Thread(target=_work, name="embervm compiler", daemon=True)
                worker.start()
                _worker = worker
    except RuntimeError:  # the system allows no more threads
        _work()
    return _worker


def wait() -> None:
    while _worker and _worker.is_alive():
        _worker.join()


def settle(calls: Callable[[], object]) -> None:
    """Make the calls until no more of their code moves up. The first round only shows the sizes."""
    calls()
    was_on, hurry.is_on = hurry.is_on, True
    try:
        for _ in range(_MOST_ROUNDS):
            moves = hurry.moves
            calls()
            wait()
            if hurry.moves == moves:
                return
    finally:
        hurry.is_on = was_on
