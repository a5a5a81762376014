"""Gathers and scatters by index arrays. Each index is checked against its dimension."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from embervm.ops.symbolic.layouts import Affine, Shape
from embervm.ops.symbolic.loops import (
    INT64,
    Check,
    Expr,
    Gather,
    Scatter,
    broadcast_shapes,
    require,
    where,
)


class Places:
    """The elements of an array that indices name, arranged in `shape`.

    `indices` has an array, which broadcasts to `shape`, for some of the array's dimensions. `along`
    says which dimension of `shape` runs along each of the others.
    """

    def __init__(
        self,
        source: Shape,
        shape: Sequence[int],
        indices: Mapping[int, Expr],
        along: Mapping[int, int],
        wraps: bool = False,
    ) -> None:
        require(all(shape[to] <= source[dim] for dim, to in along.items()), "an index too large")
        runs = {to: dim for dim, to in along.items()}
        moves = [((dim, 1),) for dim in indices]
        moves += [((runs[to], 1),) if to in runs else () for to in range(len(shape))]  # type: ignore[misc]
        self.view = Affine((*(source[dim] for dim in indices), *shape), tuple(moves))
        self.shape = tuple(shape)
        self.indices = [self._checked(index, source[dim], wraps) for dim, index in indices.items()]

    def _checked(self, index: Expr, length: int, wraps: bool) -> Expr:
        require(index.dtype.kind == "i", "masks, whose results have sizes of their own")
        index = index.astype(INT64)
        index = where(index < 0, index + length, index) if wraps else index
        return Check(index, (index >= 0) & (index < length)).broadcast_to(self.shape)

    @classmethod
    def slices(cls, source: Shape, indices: Mapping[int, Expr], wraps: bool = False) -> Places:
        """NumPy's advanced indexing: whole slices, with the indices' own shape in their place."""
        dims = sorted(indices)
        common = broadcast_shapes(*(index.shape for index in indices.values()))
        others = [dim for dim in range(len(source)) if dim not in indices]
        at = dims[0] if dims[-1] - dims[0] < len(dims) else 0
        shape = [source[dim] for dim in others]
        shape[at:at] = common
        along = {dim: to + len(common) * (to >= at) for to, dim in enumerate(others)}
        after = (..., *[None] * (len(others) - at))
        return cls(source, shape, {d: index[after] for d, index in indices.items()}, along, wraps)

    @classmethod
    def elements(cls, source: Shape, dim: int, index: Expr) -> Places:
        """An index for each element along `dim`, as `gather` has."""
        require(index.ndim == len(source) > 0, "an index of another rank")
        along = {other: other for other in range(index.ndim) if other != dim % index.ndim}
        return cls(source, index.shape, {dim % index.ndim: index}, along)

    def gather(self, source: Expr) -> Expr:
        return Gather(source.viewed(self.view), *self.indices)

    def scatter(self, base: Expr, values: Expr, combine: str | None = None) -> Expr:
        is_wide = base.dtype.kind in "iu" or base.dtype.char in "fd"
        require(values.dtype == base.dtype and (is_wide or not combine), f"scattering {base.dtype}")
        return Scatter(base, self.view, combine, values.broadcast_to(self.shape), *self.indices)
