"""Views, as rules on shapes and strides. Sizes may be symbolic.

Every view is `Affine` or `Reshape`. Neither mentions a stride, so one rule serves both the layout
that PyTorch gives a tensor and the one that machine code chooses for it.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from embervm.ops.symbolic.dims import example, same

Shape: TypeAlias = tuple[int, ...]
Equality: TypeAlias = Callable[[int, int], bool]  # `same`, or `==`, which may leave a guard


class Layout(NamedTuple):
    """In elements."""

    shape: Shape
    strides: Shape
    offset: int = 0

    @classmethod
    def dense(cls, shape: Sequence[int], order: Sequence[int] | None = None) -> Layout:
        """With the dimensions in `order` from the outermost; row-major by default."""
        strides, step = [0] * len(shape), 1
        for dim in reversed(range(len(shape)) if order is None else order):
            strides[dim], step = step, step * shape[dim]
        return cls(tuple(shape), tuple(strides))

    @property
    def order(self) -> list[int]:
        return order_of(self.shape, self.strides)

    def is_dense(self, order: Sequence[int], equal: Equality = same) -> bool:
        wanted = Layout.dense(self.shape, order).strides
        return all(same(n, 1) or equal(a, b) for n, a, b in zip(self.shape, self.strides, wanted))

    def broadcast(self, shape: Shape) -> Layout:
        own = (0 if same(n, 1) else step for n, step in zip(self.shape, self.strides))
        return Layout(shape, (0,) * (len(shape) - len(self.shape)) + tuple(own), self.offset)

    def viewed(self, view: Affine | Reshape, equal: Equality = same) -> Layout | None:
        """None if a reshape needs a copy."""
        return self.indexed(view) if isinstance(view, Affine) else self._reshaped(view, equal)

    def indexed(self, view: Affine) -> Layout:
        strides = [sum(self.strides[dim] * step for dim, step in moves) for moves in view.moves]
        shift = sum(self.strides[dim] * start for dim, start in view.starts)
        return Layout(view.shape, tuple(strides), self.offset + shift)

    def _reshaped(self, view: Reshape, equal: Equality) -> Layout | None:
        strides = list(Layout.dense(view.shape).strides)
        for sources, targets in view.groups:
            for outer, inner in zip(sources, sources[1:]):  # noqa: RUF007
                if not equal(self.strides[outer], self.strides[inner] * self.shape[inner]):
                    return None
            step = self.strides[sources[-1]] if sources else 1
            for dim in reversed(targets):
                strides[dim], step = step, step * view.shape[dim]
        return Layout(view.shape, tuple(strides), self.offset)


def order_of(shape: Sequence[int], strides: Sequence[int]) -> list[int]:
    """Dimensions from the outermost in memory. One that never moves stays beside its neighbour."""
    steps = [abs(example(step)) * (example(n) != 1) for n, step in zip(shape, strides)]
    moving = iter(sorted((dim for dim, step in enumerate(steps) if step), key=lambda d: -steps[d]))
    return [next(moving) if step else dim for dim, step in enumerate(steps)]


class Affine(NamedTuple):
    """A step along each of its dimensions makes `moves` along the source's: (dimension, steps).

    That covers slices, permutations, broadcasts, diagonals and sliding windows.
    """

    shape: Shape
    moves: tuple[tuple[tuple[int, int], ...], ...]
    starts: tuple[tuple[int, int], ...] = ()  # (dimension, index) of the first element

    @classmethod
    def permutation(cls, shape: Shape, dims: Sequence[int]) -> Affine:
        return cls(tuple(shape[dim] for dim in dims), tuple(((dim, 1),) for dim in dims))

    @classmethod
    def box(cls, shape: Sequence[int], starts: Sequence[int]) -> Affine:
        """A part of the source, of the same rank."""
        moves = tuple(((dim, 1),) for dim in range(len(shape)))
        return cls(tuple(shape), moves, tuple(enumerate(starts)))

    @classmethod
    def part(cls, shape: Shape, dim: int, start: int, length: int) -> Affine:
        whole = cls.box([length if d == dim else n for d, n in enumerate(shape)], ())
        return whole._replace(starts=((dim, start),))


class Reshape(NamedTuple):
    """Each group is a run of the source's dimensions, and the run of its own that it becomes."""

    shape: Shape
    groups: list[tuple[list[int], list[int]]]

    @classmethod
    def between(cls, source: Shape, shape: Shape) -> Reshape:
        def cut(old: list[int], new: list[int]) -> list[tuple[list[int], list[int]]]:
            for i in range(1, len(old)):
                for j in range(1, len(new)):
                    for a, b in ((old[:i], new[:j]), (old[i:], new[j:])):
                        if same(math.prod(source[d] for d in a), math.prod(shape[d] for d in b)):
                            return cut(old[:i], new[:j]) + cut(old[i:], new[j:])
            return [(old, new)]

        dims = ([d for d, n in enumerate(each) if not same(n, 1)] for each in (source, shape))
        return cls(shape, cut(*dims))

    def as_affine(self) -> Affine | None:
        """If it only splits dimensions, which needs no copy whatever the strides."""
        moves: list[tuple[tuple[int, int], ...]] = [()] * len(self.shape)
        for sources, targets in self.groups:
            if len(sources) > 1:
                return None
            step = 1
            for dim in reversed(targets):
                moves[dim] = tuple((source, step) for source in sources)
                step = step * self.shape[dim]
        return Affine(self.shape, tuple(moves))


def inferred(shape: Sequence[int], size: int) -> Shape:
    """The shape of a reshape, with any -1 worked out."""
    known = math.prod(n for n in shape if not same(n, -1))
    found = tuple(size // known if same(n, -1) else n for n in shape)
    if any(n < 0 for n in found) or math.prod(found) != size:
        raise ValueError(f"cannot reshape {size} elements into {shape}")
    return found


def _bound(index: int | None, length: int, default: int) -> int:
    if index is None:
        return default
    if index < 0:
        return index + length if index + length >= 0 else 0
    return index if index <= length else length


def subscripted(shape: Shape, key: Sequence[object]) -> Affine:
    """NumPy's basic indexing, but that a step is positive unless the whole axis is reversed."""
    given = sum(part is not None and part is not ... for part in key)
    at = next((at for at, part in enumerate(key) if part is ...), len(key))
    sizes: list[int] = []
    moves: list[tuple[tuple[int, int], ...]] = []
    starts: list[tuple[int, int]] = []
    for part in [*key[:at], *[slice(None)] * (len(shape) - given), *key[at + 1 :]]:
        dim = len(starts)
        if part is None:
            sizes.append(1)
            moves.append(())
        elif isinstance(part, slice):
            length, step = shape[dim], operator.index(1 if part.step is None else part.step)
            if step == -1 and part.start is part.stop is None:
                start, count = length - 1, length
            elif step > 0:
                start, stop = _bound(part.start, length, 0), _bound(part.stop, length, length)
                is_ordered = same(start, 0) or same(stop, length) or stop >= start
                count = (stop - start + step - 1) // step if is_ordered else 0
            else:
                raise ValueError("a slice's step must be positive")
            sizes.append(count)
            moves.append(((dim, step),))
            starts.append((dim, start))
        else:
            index: int = part  # type: ignore[assignment]  # or a Dim
            if not -shape[dim] <= index < shape[dim]:
                raise IndexError(f"index {index} is out of bounds for size {shape[dim]}")
            starts.append((dim, index + shape[dim] if index < 0 else index))
    return Affine(tuple(sizes), tuple(moves), tuple(starts))
