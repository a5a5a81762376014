"""The number of threads that operators may use."""

import math
import os
from contextlib import suppress

_CGROUP = "/sys/fs/cgroup"
# A quota of CPU time and its period, as the two versions of Linux's control groups give them.
_QUOTAS = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))

_threads = 0


def _numbers_in(name: str) -> list[int]:
    with open(f"{_CGROUP}/{name}") as file:
        return [int(word) for word in file.read().split()]


def _usable_cores() -> int:
    """A container often has a few of the cores that the machine reports."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    for files in _QUOTAS:
        with suppress(OSError, ValueError):  # "max" and -1 stand for no quota
            quota, period = (number for file in files for number in _numbers_in(file))
            cores = min(cores, math.ceil(quota / period)) if quota > 0 else cores
    return cores


def get_num_threads() -> int:
    global _threads
    if not _threads:
        asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
        _threads = (int(asked) if asked.isdecimal() else 0) or _usable_cores()
    return _threads


def set_num_threads(threads: int) -> None:
    """Limit the threads of machine code, and those of NumPy's matrix products."""
    from threadpoolctl import threadpool_limits

    global _threads
    if threads < 1:
        raise RuntimeError("set_num_threads expects a positive integer")
    threadpool_limits(threads, "blas")
    _threads = threads
