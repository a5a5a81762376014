"""Running a region: its buffers are planned once, and one native loop calls its kernels."""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from embervm.ops.core.dtypes import Array, NumpyDtype
from embervm.ops.core.threads import get_num_threads
from embervm.vm.native.llvm.jit import Library, load_module
from embervm.vm.native.tensors import LINE, Buffer, View, aligned_zeros
from embervm.vm.native.writer import Kernel

_SHARED_REGION, _SHARED_KERNEL = 4_000_000, 100_000  # the least work that threads are worth
_YIELD = "SwitchToThread" if os.name == "nt" else "sched_yield"

# A row of the table is a kernel, its pointers, its outer extent, and whether threads share it.
# The first word of the table counts arrivals at the barrier that follows each kernel.
_DRIVER = f"""
declare i32 @{_YIELD}()
define void @drive(ptr %table, i64 %count, i64 %thread, i64 %threads) {{
entry:
  %alone = icmp eq i64 %threads, 1
  br label %step
step:
  %index = phi i64 [0, %entry], [%next, %done]
  %next = add i64 %index, 1
  %row = getelementptr [4 x i64], ptr %table, i64 %next, i64 4
  %fields = load <4 x i64>, ptr %row, align 8
  %extent = extractelement <4 x i64> %fields, i32 2
  %flag = extractelement <4 x i64> %fields, i32 3
  %is_shared = icmp ne i64 %flag, 0
  %low = mul i64 %extent, %thread
  %high = add i64 %low, %extent
  %parts = select i1 %is_shared, i64 %threads, i64 1
  %begin = udiv i64 %low, %parts
  %end = udiv i64 %high, %parts
  %has_some = icmp ult i64 %begin, %end
  %is_inside = icmp ule i64 %end, %extent
  %has_work = and i1 %has_some, %is_inside
  br i1 %has_work, label %work, label %worked
work:
  %kernel = load ptr, ptr %row
  %second = getelementptr i64, ptr %row, i64 1
  %buffers = load ptr, ptr %second
  call void %kernel(ptr %buffers, i64 %begin, i64 %end)
  br label %worked
worked:
  br i1 %alone, label %done, label %arrive
arrive:
  %before = atomicrmw add ptr %table, i64 1 acq_rel
  %everyone = mul i64 %next, %threads
  br label %wait
wait:
  %spins = phi i64 [0, %arrive], [%spun, %spin], [0, %rest]
  %arrived = load atomic i64, ptr %table acquire, align 8
  %complete = icmp uge i64 %arrived, %everyone
  br i1 %complete, label %done, label %spin
spin:
  %spun = add i64 %spins, 1
  %tired = icmp ugt i64 %spun, 20000
  br i1 %tired, label %rest, label %wait
rest:
  %ignored = call i32 @{_YIELD}()
  br label %wait
done:
  %more = icmp ult i64 %next, %count
  br i1 %more, label %step, label %exit
exit:
  ret void
}}
"""
_Drive = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)


def compile_kernels(kernels: Sequence[Kernel]) -> tuple[Library, dict[str, int]]:
    """The machine code, and the address of each distinct kernel by its text."""
    names = {text: f"k{i}" for i, text in enumerate(dict.fromkeys(k.text for k in kernels))}
    declarations = sorted(frozenset().union(*(kernel.declarations for kernel in kernels)))
    header = "(ptr noalias readonly %buffers, i64 %begin, i64 %end) nounwind"
    bodies = [f"define void @{name}{header} {{\n{text}\n}}" for text, name in names.items()]
    library = load_module("\n".join([*declarations, _DRIVER, *bodies]), optimise=False)
    return library, {text: library.address(name) for text, name in names.items()}


def plan_buffers(uses: Sequence[Sequence[View]], padded: bool) -> tuple[dict[Buffer, int], int]:
    """Each buffer's offset in an arena, and the arena's size. Dead buffers are used again."""
    uses = [[view for view in views if bool(view.buffer.border) is padded] for views in uses]
    last = {view.buffer: time for time, views in enumerate(uses) for view in views}
    offsets: dict[Buffer, int] = {}
    slots: dict[int, int] = {}  # the size of the slot at each offset
    free: dict[object, list[int]] = {}  # a padded buffer takes over only from its like
    size = 0
    for time, views in enumerate(uses):
        buffers = dict.fromkeys(view.buffer for view in views if view.buffer.data is None)
        for buffer in (buffer for buffer in buffers if buffer not in offsets):
            vacant = free.setdefault(buffer.border, [])
            fitting = [
                at for at in reversed(vacant) if buffer.size <= slots[at] <= 4 * buffer.size + LINE
            ]
            if fitting:
                vacant.remove(offset := min(fitting, key=slots.__getitem__))
            else:
                offset = size
                slots[offset] = (buffer.size // LINE + 1) * LINE
                size += slots[offset]
            offsets[buffer] = offset
        for buffer in buffers:
            if last[buffer] == time:
                free[buffer.border].append(offsets[buffer])
    return offsets, size


class _Workers:
    """One region at a time gets them; another that comes meanwhile runs on its own thread."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.pool: Any = None

    def run(self, drive: Callable[..., None], table: Array, count: int) -> bool:
        threads = min(get_num_threads(), os.cpu_count() or 1)
        if threads == 1 or not threading.main_thread().is_alive() or not self.lock.acquire(False):
            return False
        try:
            if self.pool is None:
                # Not on the compiler's thread: this takes a lock that a waiting fork holds.
                from concurrent.futures import ThreadPoolExecutor

                self.pool = ThreadPoolExecutor(os.cpu_count(), "embervm worker")
            table[0] = 0
            # Every share goes to the pool, so that Ctrl-C here leaves none waiting at a barrier.
            shares = [(table.ctypes.data, count, thread, threads) for thread in range(threads)]
            running = [self.pool.submit(lambda s=share, _=table: drive(*s)) for share in shares]
            for share in running:
                share.result()
        finally:
            self.lock.release()
        return True


_workers = _Workers()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_workers.__init__)  # type: ignore[misc]


class _Instance(np.ndarray[Any, Any]):
    """A region's table. It keeps alive the memory and the code that it points at."""

    held: object


class Arenas:
    """The regions of a trace run in turn, so they share an arena. Each call has one to itself."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.idle = [self.fresh()]

    def fresh(self) -> tuple[Array, dict[Region, Any]]:
        """An arena, and each region's instance in it."""
        return aligned_zeros(self.size), {}


class Region:
    """A kernel for the operator table. Inputs are copied into an arena, and results out of it."""

    def __init__(
        self,
        kernels: Sequence[Kernel],
        inputs: Sequence[View],
        outputs: Sequence[tuple[View, NumpyDtype]],
    ) -> None:
        self.kernels, self.inputs, self.outputs = kernels, inputs, outputs
        uses = [inputs, *(kernel.views for kernel in kernels), [view for view, _ in outputs]]
        self.offsets, self.size = plan_buffers(uses, padded=False)
        self.padded_offsets, self.padded_size = plan_buffers(uses, padded=True)
        self.is_large = sum(kernel.work for kernel in kernels) > _SHARED_REGION

    def link(self, library: Library, addresses: dict[str, int], arenas: Arenas) -> None:
        self.library, self.addresses, self.arenas = library, addresses, arenas
        self.drive = _Drive(library.address("drive"))
        arena, instances = arenas.idle[0]
        instances[self] = self.instantiate(arena)

    def allocate(self, arena: Array) -> dict[Buffer, Array]:
        """Borders are written only once, so padded buffers are not shared."""
        plans = (arena, self.offsets), (aligned_zeros(self.padded_size), self.padded_offsets)
        return {b: floats[at : at + b.size] for floats, plan in plans for b, at in plan.items()}

    def instantiate(self, arena: Array) -> Any:
        memory = self.allocate(arena)
        for buffer, floats in memory.items():
            if buffer.border:
                floats[:] = buffer.border[0]

        def array(view: View) -> Array:
            return view.over(memory[view.buffer] if view.buffer.data is None else view.buffer.data)

        pointers = np.array([array(v).ctypes.data for k in self.kernels for v in k.views], np.int64)
        rows, at = [0] * 8, pointers.ctypes.data
        for kernel in self.kernels:
            rows += [self.addresses[kernel.text], at, kernel.extent, kernel.work > _SHARED_KERNEL]
            at += 8 * len(kernel.views)
        table = np.array(rows, np.int64).view(_Instance)
        table.held = memory, pointers, self
        results = [(array(view), dtype) for view, dtype in self.outputs]
        return [array(view) for view in self.inputs], results, table, table.ctypes.data

    def run(self, *arrays: Array) -> Any:
        try:
            arena, instances = taken = self.arenas.idle.pop()
        except IndexError:
            arena, instances = taken = self.arenas.fresh()
        if self not in instances:
            instances[self] = self.instantiate(arena)
        slots, results, table, address = instances[self]
        for slot, array in zip(slots, arrays):
            slot[...] = array
        if not (self.is_large and _workers.run(self.drive, table, len(self.kernels))):
            self.drive(address, len(self.kernels), 0, 1)
        copies = [array.astype(dtype) for array, dtype in results]
        self.arenas.idle.append(taken)
        return copies[0] if len(copies) == 1 else tuple(copies)
