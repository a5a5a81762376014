"""Workers that share a kernel with its caller. They are the system's threads, and never run Python.

A job is cut into chunks, which the caller and any worker that is awake claim from one counter.
The caller waits only for chunks that are being run, so a worker that never starts costs nothing.
"""

from __future__ import annotations

import ctypes
import os
from functools import cache

import numpy as np

from embervm.ops.core.threads import get_num_threads
from embervm.vm.native.llvm.assembler import C_INT, INT, Assembler, Operand, Word, module_text
from embervm.vm.native.llvm.host import busy
from embervm.vm.native.llvm.jit import Library, load_module

# The pool's fields. The ticket has a job's number above, and its unclaimed chunks below.
COUNT, SHARE, _STARTED, _WANTED = range(4)
_TAKEN, _KERNEL, _ARGUMENTS, _EXTENT, _CHUNKS, _LIMIT, _SLEEPERS = range(8, 15)
_TICKET, _DONE, _MUTEX, _CONDITION, _WORKERS = 24, 32, 40, 56, 72
_MOST_WORKERS, _JOB = 255, 1 << 32
_CHUNKS_EACH, _SPINS, _ROUNDS = 4, 1000, 300

POOL = np.zeros(_WORKERS + 2 * (_MOST_WORKERS + 1), np.int64)
_fields = POOL.data
# Workers run until the process is gone, so what they use must outlive the interpreter.
_keep = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("Py_IncRef", ctypes.pythonapi))


def _load(pool: Word, field: int) -> Word:
    return pool.code.emit(INT, f"load atomic i64, {pool.offset(field, INT)} seq_cst, align 8")


def _update(how: str, pool: Word, field: int, value: Operand) -> Word:
    return pool.code.emit(
        INT, f"atomicrmw {how} {pool.offset(field, INT)}, {pool.code.word(value)} seq_cst"
    )


def _pthread(name: str, pool: Word, *fields: int) -> None:
    pool.code.call(f"pthread_{name}", *(pool + 8 * field for field in fields), gives=C_INT)


def _claim() -> Assembler:
    """A job's fields are read before the claim, which succeeds only if the job is still open."""
    code = Assembler("claim", 2)
    pool, worker = code.parameters
    code.place(again := code.label())
    ticket = _load(pool, _TICKET)
    kernel, arguments, extent, chunks, limit = (_load(pool, f) for f in range(_KERNEL, _SLEEPERS))
    left = ticket & (_JOB - 1)
    code.give_if(left.eq(0) | (worker >= limit), ticket)
    swap = f"cmpxchg {pool.offset(_TICKET, INT)}, {ticket}, {ticket - 1} seq_cst seq_cst"
    with code.when(code.emit("i1", f"extractvalue {code.emit('{i64, i1}', swap)}, 1")):
        first = extent * (chunks - left)
        code.call_at(kernel, arguments, first // chunks, (first + extent) // chunks, worker)
        _update("add", pool, _DONE, 1)
    code.jump(again)
    return code


def _share() -> Assembler:
    code = Assembler("share", 5)
    pool, kernel, arguments, extent, threads = code.parameters
    code.jump_if(extent < 2, alone := code.label())
    code.jump_if(_update("xchg", pool, _TAKEN, 1).ne(0), alone)
    chunks = extent.at_most(threads * _CHUNKS_EACH)
    for field, value in enumerate((kernel, arguments, extent, chunks, threads), _KERNEL):
        pool[field] = value
    pool[_DONE] = 0
    _update("add", pool, _TICKET, chunks + _JOB)
    with code.when(_load(pool, _SLEEPERS) > 0):
        _pthread("mutex_lock", pool, _MUTEX)
        _pthread("cond_broadcast", pool, _CONDITION)
        _pthread("mutex_unlock", pool, _MUTEX)
    code.call("claim", pool, 0)
    code.place(wait := code.label())
    with code.count(_SPINS), code.when(_load(pool, _DONE).eq(chunks)):
        _update("xchg", pool, _TAKEN, 0)
        code.give(0)
    code.call("sched_yield", gives=C_INT)
    code.jump(wait)
    code.place(alone)
    code.give(code.call_at(kernel, arguments, 0, extent, 0))
    return code


def _work() -> Assembler:
    """The next kernel is microseconds away, so a worker spins for a while before it sleeps."""
    code = Assembler("work", 1)
    pool, worker = code.parameters[0][0], code.parameters[0][1]
    code.place(again := code.label())
    seen = code.call("claim", pool, worker)
    with code.count(_ROUNDS):
        with code.count(_SPINS):
            code.jump_if(_load(pool, _TICKET).ne(seen), again)
        code.call("sched_yield", gives=C_INT)
    _pthread("mutex_lock", pool, _MUTEX)
    _update("add", pool, _SLEEPERS, 1)
    with code.repeat(lambda: _load(pool, _TICKET).eq(seen)):
        _pthread("cond_wait", pool, _CONDITION, _MUTEX)
    _update("sub", pool, _SLEEPERS, 1)
    _pthread("mutex_unlock", pool, _MUTEX)
    code.jump(again)
    return code


@cache
def _routines() -> Library:
    library = load_module(module_text(_claim(), _share(), _work()))
    _keep((library, POOL))
    return library


def _address(field: int) -> ctypes.c_void_p:
    return ctypes.c_void_p(POOL.ctypes.data + 8 * field)


def start_workers() -> None:
    """As many as `set_num_threads` asks for and the system allows."""
    wanted = get_num_threads()
    if wanted == _fields[_WANTED]:
        return
    with busy():
        while os.name == "posix" and _fields[_STARTED] < min(wanted - 1, _MOST_WORKERS):
            libc, number = ctypes.CDLL(None), _fields[_STARTED] + 1
            if number == 1:
                libc.pthread_mutex_init(_address(_MUTEX), None)
                libc.pthread_cond_init(_address(_CONDITION), None)
            _fields[SHARE] = _routines().address("share")
            POOL[_WORKERS + 2 * number :][:2] = POOL.ctypes.data, number
            work = ctypes.c_void_p(_routines().address("work"))
            own = _address(_WORKERS + 2 * number)
            _fields[_STARTED] = number  # first, so that an interrupt cannot give two one number
            if libc.pthread_create(ctypes.byref(ctypes.c_void_p()), None, work, own):
                _fields[_STARTED] = number - 1
                break
        _fields[COUNT], _fields[_WANTED] = min(wanted, _fields[_STARTED] + 1), wanted


def _reset() -> None:
    POOL[:] = 0
    POOL[COUNT] = 1


_reset()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset)
