"""The number of threads that operators may use."""

import os

_threads = os.cpu_count() or 1


def get_num_threads() -> int:
    return _threads


def set_num_threads(threads: int) -> None:
    """Limit the threads of matrix products, which are the only work that is split."""
    from threadpoolctl import threadpool_limits

    global _threads
    if threads < 1:
        raise RuntimeError("set_num_threads expects a positive integer")
    threadpool_limits(threads, "blas")
    _threads = threads
