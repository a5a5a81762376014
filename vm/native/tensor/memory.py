"""Where a region's arrays lie: the leaves that a schedule adds to the loop IR."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from weakref import WeakValueDictionary

import numpy as np

from embervm.ops.core.dtypes import Array, NumpyDtype
from embervm.ops.kernels.support.memory import storage_bytes
from embervm.ops.symbolic.dims import Atom, Stage, example, is_static, substituted
from embervm.ops.symbolic.layouts import Affine, Layout, Reshape
from embervm.ops.symbolic.loops import INT64, Constant, Expr, stored_as

LINE = 64  # bytes in a cache line

# What is computed from weights exists once in the process, whatever the variants that read it.
_derived: WeakValueDictionary[Hashable, Array] = WeakValueDictionary()


def shared(key: Hashable, make: Callable[[], Array]) -> Array:
    if key is None:
        return make()
    found = _derived.get(key)
    return _derived.setdefault(key, make()) if found is None else found


def aligned_zeros(shape: Sequence[int], dtype: NumpyDtype) -> Array:
    """An array that begins on a cache line."""
    memory = np.zeros(math.prod(shape) * dtype.itemsize + LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % LINE)


class Buffer:
    """`size` bytes of the arena, unless it is a constant or an array that the caller passes."""

    def __init__(
        self, size: int = 0, constant: Constant | None = None, per_worker: bool = False
    ) -> None:
        self.size, self.constant, self.per_worker = size, constant, per_worker
        self.is_passed = False

    @property
    def is_temporary(self) -> bool:
        return self.constant is None and not self.is_passed


class Strided(Expr):
    """A leaf whose position is linear in the index."""

    buffer: Buffer | None = None

    def __init__(self, layout: Layout, dtype: NumpyDtype) -> None:
        super().__init__(layout.shape, stored_as(dtype))
        self.layout = layout

    def placed(self, layout: Layout) -> Strided:
        return Strided(layout, INT64)


class Stored(Strided):
    """Where a plain `Strided` is that position itself, this is the element found there."""

    buffer: Buffer

    def __init__(self, buffer: Buffer, layout: Layout, dtype: NumpyDtype) -> None:
        super().__init__(layout, dtype)
        self.buffer = buffer

    @classmethod
    def fresh(cls, layout: Layout, dtype: NumpyDtype, room: int | None = None) -> Stored:
        """`room` counts elements, where the layout leaves gaps."""
        elements = in_any_round(math.prod(layout.shape) if room is None else room)
        return cls(Buffer(elements * stored_as(dtype).itemsize), layout, dtype)

    @classmethod
    def of(cls, constant: Constant) -> Stored:
        array = constant.array
        strides = tuple(step // array.itemsize for step in array.strides)
        return cls(Buffer(0, constant), Layout(array.shape, strides), array.dtype)

    def placed(self, layout: Layout) -> Stored:
        return Stored(self.buffer, layout, self.dtype)

    def viewed(self, view: Affine | Reshape) -> Stored:
        layout = self.layout.viewed(view)
        assert layout, "the schedule copies before such a reshape"
        return self.placed(layout)

    def part(self, dim: int, start: int, length: int) -> Stored:
        return self.viewed(Affine.part(self.shape, dim, start, length))

    def permuted(self, *dims: int) -> Stored:
        return self.viewed(Affine.permutation(self.shape, dims))

    @property
    def is_known(self) -> bool:
        """Whether its values can be read now."""
        shape, strides, offset = self.layout
        return self.buffer.constant is not None and is_static(*shape, *strides, offset)

    @property
    def key(self) -> Hashable:
        assert self.buffer.constant is not None
        return self.buffer.constant.key and (self.buffer.constant.key, self.layout, self.dtype)

    @property
    def array(self) -> Array:
        assert self.buffer.constant is not None
        (shape, strides, offset), unit = self.layout, self.itemsize
        if 0 in shape:
            return np.zeros(shape, self.dtype)
        memory, start = storage_bytes(self.buffer.constant.array)
        steps = [step * unit for step in strides]
        return np.ndarray(shape, self.dtype, memory, start + offset * unit, steps)

    def derived(self, how: Hashable, make: Callable[[Array], Array]) -> Stored:
        """A constant computed from this one. `how` tells it from any other."""
        key = self.key and (self.key, how)
        return Stored.of(Constant(shared(key, lambda: make(self.array)), key))


class Load(Expr):
    """Each element of `base`, but `offsets` further on. The offsets are known to be in bounds."""

    def __init__(self, base: Stored, offsets: Expr) -> None:
        super().__init__(base.shape, base.dtype, base, offsets)


def in_any_round(size: int) -> int:
    """Sizes of buffers only grow with a loop's variables."""

    def largest(atom: Atom) -> int:
        if atom.quotient and atom.stage is Stage.LOOP:
            return in_any_round(atom.quotient[0]) // atom.quotient[1]
        return atom.dim if atom.most is None else atom.most

    return substituted(size, largest)


def assign_slots(uses: Sequence[Sequence[Buffer]]) -> list[list[Buffer]]:
    """Groups of buffers that are never live together, given the buffers that each step uses."""
    last = {buffer: time for time, buffers in enumerate(uses) for buffer in buffers}
    slots: list[list[Buffer]] = []
    sizes: list[int] = []
    taken: dict[Buffer, int] = {}
    vacant: list[int] = []
    for time, buffers in enumerate(uses):
        for buffer in buffers:
            if buffer in taken:
                continue
            size = example(buffer.size) + LINE
            # The latest to be freed is the likeliest to be in the cache.
            alike = (at for at in reversed(vacant) if size <= 2 * sizes[at] <= 8 * size)
            if (slot := next(alike, None)) is None:
                slot = len(slots)
                slots.append([])
                sizes.append(size)
            else:
                vacant.remove(slot)
            slots[slot].append(buffer)
            taken[buffer], sizes[slot] = slot, max(size, sizes[slot])
        vacant += [taken[buffer] for buffer in dict.fromkeys(buffers) if last[buffer] == time]
    return slots
