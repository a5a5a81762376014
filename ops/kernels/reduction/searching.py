"""Finding values among others: insertion points, membership and distinct elements."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from embervm.ops.core.arrays import contiguous
from embervm.ops.core.dtypes import Array, Number, result_type
from embervm.ops.core.errors import require
from embervm.ops.core.tensor import Tensor
from embervm.ops.dispatch.functions import aten, wrapper
from embervm.ops.kernels.support.axes import axis
from embervm.ops.kernels.support.reducing import require_real, working
from embervm.ops.registry.operator import Tag
from embervm.ops.registry.table import op

Groups = tuple[Array, Array, Array]  # the distinct values, each element's group, the groups' sizes

_SIDE = "*, bool out_int32=False, bool right=False"
_EXTRAS = "bool return_inverse=False, bool return_counts=False"
_GROUPS = "-> (Tensor, Tensor, Tensor)"
_DYNAMIC = {Tag.dynamic_output_shape}


def _comparable(*operands: Array | Number) -> list[Array]:
    common = result_type(*operands)
    return [working(np.asarray(operand).astype(common, copy=False)) for operand in operands]


def _bisect_rows(rows: Array, values: Array, right: bool) -> Array:
    """One binary search for each value, all in step."""
    size = rows.shape[-1]
    found = np.zeros(values.shape, np.int64)
    for bit in reversed(range(size.bit_length())):
        further = np.minimum(found + (1 << bit), size)
        probes = np.take_along_axis(rows, further - 1, -1)
        found = np.where(probes > values if right else probes >= values, found, further)
    return found


@op(
    *(
        f"aten::searchsorted.{kind}(Tensor sorted_sequence, {kind} self, {_SIDE}, "
        "str? side=None, Tensor? sorter=None) -> Tensor"
        for kind in ("Tensor", "Scalar")
    ),
    grads={},
)
def searchsorted(
    sorted_sequence: Array,
    self: Array | Number,
    out_int32: bool,
    right: bool,
    side: str | None,
    sorter: Array | None,
) -> Array:
    require(side in (None, "left", "right"), "searchsorted(): side can only be 'left' or 'right'")
    require(not right or side != "left", "searchsorted(): side and right can't be set to opposites")
    right = right or side == "right"
    rows, values = _comparable(sorted_sequence, self)
    require_real("searchsorted", rows)
    require(
        rows.ndim == 1 or (rows.ndim and rows.shape[:-1] == values.shape[:-1]),
        "searchsorted(): the boundaries must have 1 dimension, or the values' leading dimensions",
    )
    if sorter is not None:
        fits = sorter.shape == rows.shape and sorter.dtype == np.int64
        require(fits, "searchsorted(): sorter must be a long tensor of the boundaries' size")
        in_range = ((sorter >= 0) & (sorter < rows.shape[-1])).all()
        require(in_range, "searchsorted(): sorter index out of range")
        rows = np.take_along_axis(rows, sorter, -1)
    if rows.ndim == 1:
        found = rows.searchsorted(values, "right" if right else "left")
    else:
        found = _bisect_rows(rows, values, right)
    return found.astype(np.int32 if out_int32 else np.int64, copy=False)


@op(
    f"aten::bucketize.Tensor(Tensor self, Tensor boundaries, {_SIDE}) -> Tensor",
    f"aten::bucketize.Scalar(Scalar self, Tensor boundaries, {_SIDE}) -> Tensor",
    grads={},
)
def bucketize(self: Array | Number, boundaries: Array, out_int32: bool, right: bool) -> Array:
    require(boundaries.ndim == 1, "bucketize(): boundaries tensor must be 1 dimension")
    return searchsorted(boundaries, self, out_int32, right, None, None)


_MEMBERSHIP = "*, bool assume_unique=False, bool invert=False) -> Tensor"


@op(
    f"aten::isin.Tensor_Tensor(Tensor elements, Tensor test_elements, {_MEMBERSHIP}",
    f"aten::isin.Tensor_Scalar(Tensor elements, Scalar test_element, {_MEMBERSHIP}",
    f"aten::isin.Scalar_Tensor(Scalar element, Tensor test_elements, {_MEMBERSHIP}",
    grads={},
)
def isin(elements: Array, test_elements: Array, assume_unique: bool, invert: bool) -> Array:
    elements, test_elements = _comparable(elements, test_elements)
    return np.isin(elements, test_elements, invert=invert)


def _group_slices(array: Array, sorts: bool) -> Groups:
    """Group equal neighbours along the first dimension, after sorting if asked."""
    require_real("unique", array)
    count = len(array)
    require(array.size or not count, "unique cannot be applied along a dim beside 0 sized ones")
    keys = working(array).reshape(count, math.prod(array.shape[1:]))
    order = np.arange(count)
    if sorts and count:
        order = keys[:, 0].argsort() if keys.shape[1] == 1 else np.lexsort(keys.T[::-1])
    keys = keys[order]
    is_first = np.ones(count, bool)
    is_first[1:] = (keys[1:] != keys[:-1]).any(1)
    firsts, inverse = np.flatnonzero(is_first), np.empty(count, np.int64)
    inverse[order] = is_first.cumsum() - 1
    return array[order[firsts]], inverse, np.diff(firsts, append=count)


def _group(self: Array, dim: int | None, sorts: bool, inverse: bool, counts: bool) -> Groups:
    if dim is None:
        values, groups, sizes = _group_slices(self.reshape(-1), sorts)
        groups = groups.reshape(self.shape)
    else:
        along = axis(dim, self.ndim)
        values, groups, sizes = _group_slices(np.moveaxis(self, along, 0), sorts)
        values = np.moveaxis(contiguous(values), 0, along)
    return values, groups if inverse else np.empty(0, np.int64), sizes if counts else sizes[:0]


@op(
    f"aten::_unique2(Tensor self, bool sorted=True, {_EXTRAS}) {_GROUPS}",
    f"aten::unique_dim(Tensor self, int dim, bool sorted=True, {_EXTRAS}) {_GROUPS}",
    tags=_DYNAMIC,
)
def unique(
    self: Array, sorted: bool, return_inverse: bool, return_counts: bool, dim: int | None = None
) -> Groups:
    return _group(self, dim, True, return_inverse, return_counts)


@op(
    "aten::_unique(Tensor self, bool sorted=True, bool return_inverse=False) -> (Tensor, Tensor)",
    tags=_DYNAMIC,
)
def unique_without_counts(self: Array, sorted: bool, return_inverse: bool) -> tuple[Array, Array]:
    return _group(self, None, True, return_inverse, False)[:2]


@op(
    f"aten::unique_consecutive(Tensor self, {_EXTRAS}, int? dim=None) {_GROUPS}",
    f"aten::unique_dim_consecutive(Tensor self, int dim, {_EXTRAS}) {_GROUPS}",
    tags=_DYNAMIC,
)
def unique_consecutive(
    self: Array, return_inverse: bool, return_counts: bool, dim: int | None
) -> Groups:
    return _group(self, dim, False, return_inverse, return_counts)


def _requested(groups: Any, return_inverse: bool, return_counts: bool) -> Any:
    values, inverse, counts = groups
    if return_inverse:
        return (values, inverse, counts) if return_counts else (values, inverse)
    return (values, counts) if return_counts else values


@wrapper("unique", method=True)
def unique_function(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    if dim is None:
        groups = aten._unique2(input, sorted, return_inverse, return_counts)
    else:
        groups = aten.unique_dim(input, dim, sorted, return_inverse, return_counts)
    return _requested(groups, return_inverse, return_counts)


@wrapper("unique_consecutive", method=True)
def unique_consecutive_function(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    groups = aten.unique_consecutive(input, return_inverse, return_counts, dim)
    return _requested(groups, return_inverse, return_counts)
