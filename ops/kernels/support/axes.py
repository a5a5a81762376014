"""Dimension arguments, as every family takes them."""

from __future__ import annotations

from collections.abc import Sequence
from types import EllipsisType
from typing import TypeAlias

from embervm.ops.core.dtypes import Array

Index: TypeAlias = tuple[Array | slice | EllipsisType | None, ...]  # as NumPy takes one


def axis(dim: int, ndim: int) -> int:
    """`dim` counted from the front. A 0-d tensor counts as having one dimension."""
    limit = ndim or 1
    if not -limit <= dim < limit:
        raise IndexError(
            f"Dimension out of range (expected to be in range of [{-limit}, {limit - 1}], "
            f"but got {dim})"
        )
    return dim % limit


def axes(dims: Sequence[int] | None, ndim: int) -> tuple[int, ...]:
    """The NumPy axes for a list of dimensions; none given means all."""
    if not dims:
        return tuple(range(ndim))
    if len(dims) == 1 and -ndim <= dims[0] < ndim:
        return (dims[0] % ndim,)
    found = tuple(axis(dim, ndim) for dim in dims)
    if len(set(found)) < len(found):
        raise RuntimeError(f"a dim appears multiple times in the list of dims {list(dims)}")
    return found if ndim else ()


_WHOLE = [(slice(None),) * count for count in range(65)]
# BEFORE[ndim][dim] is the start of a NumPy index that goes on at `dim`, which may be negative.
BEFORE = [_WHOLE[:ndim] for ndim in range(65)]


def existing_axis(dim: int, ndim: int) -> int:
    """Like `axis`, for operators that cannot take a 0-d tensor."""
    if not ndim:
        raise IndexError(f"Dimension out of range: dim is {dim} but the tensor has no dimensions")
    return axis(dim, ndim)


def before(dim: int, ndim: int) -> tuple[slice, ...]:
    return BEFORE[ndim][dim if -ndim <= dim < ndim else existing_axis(dim, ndim)]
