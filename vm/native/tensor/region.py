"""A region: a graph of the loop IR, compiled, and called as one kernel on arrays."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache

import numpy as np

from embervm.ops.core.dtypes import Array, NumpyDtype
from embervm.ops.symbolic.dims import Atom, Scalar, is_static, text_of
from embervm.ops.symbolic.layouts import Layout
from embervm.ops.symbolic.loops import Expr, instantiate
from embervm.vm.engines.templates import define
from embervm.vm.native.llvm import jit
from embervm.vm.native.llvm.assembler import module_text
from embervm.vm.native.tensor import threads
from embervm.vm.native.tensor.arenas import Arenas, Declined
from embervm.vm.native.tensor.driver import SHARED_REGION, Entry, Status, work_of
from embervm.vm.native.tensor.gathered import with_products_before_gathers
from embervm.vm.native.tensor.memory import Buffer, Stored
from embervm.vm.native.tensor.schedule import Schedule

_PATIENCE = 32  # calls that need far less than an arena has, after which it is given up


@lru_cache(maxsize=4096)
def _kernel_code(text: str) -> bytes:
    return jit.compile_module(text, jit.Effort.SCHEDULED)


def compile_region(
    inputs: Mapping[Expr, Layout],
    outputs: Sequence[tuple[Expr, Layout]],
    checks: Sequence[Expr],
    arenas: Arenas,
    mixes: bool,
    proceed: Callable[[], None],
) -> tuple[Callable[..., object], list[Atom | Scalar]]:
    """A kernel from the inputs and some numbers to fresh outputs, and which numbers those are.

    `proceed` is called before each kernel is compiled, and may raise to stop the work.
    """
    given = {
        node: Stored(Buffer(), at._replace(offset=0), node.dtype) for node, at in inputs.items()
    }
    for stored in given.values():
        stored.buffer.is_passed = True
    schedule = Schedule(jit.vector_unit(), mixes)
    roots = instantiate([*(value for value, _ in outputs), *checks], dict(given))
    values = schedule.run(with_products_before_gathers(roots))
    results = [schedule.exported(value, layout) for value, (_, layout) in zip(values, outputs)]
    arenas.regions += 1
    entry = Entry(schedule.steps, [*results, *given.values()], _PATIENCE * arenas.regions)
    kernels = []
    for text in entry.callees.values():
        proceed()
        kernels.append(_kernel_code(text))
    library = jit.Library(jit.compile_module(module_text(entry), jit.Effort.GLUE), *kernels)
    constants = [buffer.constant.array for buffer in entry.table if buffer.constant is not None]
    addresses = [id(np.ndarray), threads.POOL.ctypes.data, *(a.ctypes.data for a in constants)]
    function = library.built_in(entry.name, np.array(addresses, np.int64), constants)
    forms = [(value.dtype, layout) for value, layout in outputs]
    work = work_of(schedule.steps)
    may_share = not is_static(work) or work > SHARED_REGION
    return _caller(function, len(inputs), list(entry.numbers), forms, arenas, may_share)


def _new_arena(size: int) -> Array:
    """With room to grow, which costs nothing until it is touched."""
    arena = np.empty(size + size // 8, np.uint8)
    arena[:8] = 0
    return arena


def _caller(
    entry: Callable[..., int],
    count: int,
    numbers: list[Atom | Scalar],
    forms: Sequence[tuple[NumpyDtype, Layout]],
    arenas: Arenas,
    may_share: bool,
) -> tuple[Callable[..., object], list[Atom | Scalar]]:
    def retry(status: int, arena: Array | None, *args: object) -> None:
        while arena is None or status > 0:
            status = entry(arena := _new_arena(max(status, 8)), *args)
        arenas.idle.append(arena)
        if status:
            raise Declined(is_out_of_range=status == Status.OUT_OF_RANGE)

    names = {id(number): f"n{at}" for at, number in enumerate(numbers)}
    outputs = [f"o{at}" for at in range(len(forms))]
    passed = ", ".join([*outputs, *(f"a{at}" for at in range(count)), *names.values()])

    def name_of(atom: Atom) -> str:
        if id(atom) not in names:  # only in the stride of a dimension of size 1
            names[id(atom)] = f"n{len(numbers)}"
            numbers.append(atom)
        return names[id(atom)]

    def sizes(values: Sequence[int]) -> str:
        return f"({''.join(f'{text_of(value, name_of)}, ' for value in values)})"

    known: dict[str, object] = {"entry": entry, "retry": retry, "empty": np.ndarray}
    known |= {"take": arenas.idle.pop, "put": arenas.idle.append, "start": threads.start_workers}
    lines = ["start()"] * may_share
    for name, (dtype, layout) in zip(outputs, forms):
        known[f"{name}_type"], strides = dtype, sizes([s * dtype.itemsize for s in layout.strides])
        is_plain = strides == sizes(
            [s * dtype.itemsize for s in Layout.dense(layout.shape).strides]
        )
        lines += [
            f"{name} = empty({sizes(layout.shape)}, {name}_type"
            + (")" if is_plain else f", None, 0, {strides})")
        ]
    lines += [
        "try: arena = take()",
        f"except IndexError: retry(0, None, {passed})",
        "else:",
        f" if status := entry(arena, {passed}): retry(status, arena, {passed})",
        " else: put(arena)",
        f"return {', '.join(outputs)}",
    ]
    return define([*(f"a{at}" for at in range(count)), *names.values()], lines, known), numbers
