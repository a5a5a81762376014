"""Reducing runs of adjacent elements, such as the nodes of each graph in a batch."""

from __future__ import annotations

import math

from embervm.ops.core.errors import require
from embervm.ops.core.tensor import Tensor
from embervm.ops.dispatch.functions import aten
from embervm.ops.kernels.support.axes import existing_axis
from embervm.ops.kernels.support.precision import check_floating
from embervm.ops.registry.table import composite

# For each reduction, its name in `scatter_reduce` and what it starts from.
_REDUCTIONS = {
    "sum": ("sum", 0.0),
    "mean": ("sum", 0.0),
    "prod": ("prod", 1.0),
    "max": ("amax", -math.inf),
    "min": ("amin", math.inf),
}


@composite(
    "aten::segment_reduce(Tensor data, str reduce, *, Tensor? lengths=None, Tensor? indices=None, "
    "Tensor? offsets=None, int axis=0, bool unsafe=False, Scalar? initial=None) -> Tensor"
)
def segment_reduce(
    data: Tensor,
    reduce: str,
    lengths: Tensor | None,
    indices: Tensor | None,
    offsets: Tensor | None,
    axis: int,
    unsafe: bool,
    initial: float | None,
) -> Tensor:
    require(reduce in _REDUCTIONS, f"segment_reduce(): reduce must be one of {list(_REDUCTIONS)}")
    require(indices is None, "segment_reduce(): indices based reduction is not supported")
    check_floating(data.dtype.numpy, "segment_reduce")
    axis = existing_axis(axis, data.ndim)
    size = data.shape[axis]
    if offsets is None:
        if lengths is None:
            raise RuntimeError("segment_reduce(): Either lengths or offsets must be defined.")
        fits = unsafe or ((lengths >= 0).all() and (lengths.sum(-1) == size).all())
        require(fits, "segment_reduce(): lengths must not be negative, and must add up to the size")
        offsets = aten.constant_pad_nd(lengths.cumsum(-1), [1, 0])
    *batch, edges = offsets.shape
    require(len(batch) == axis, "segment_reduce(): axis must be the last dimension of the segments")

    # What lies before the first offset or after the last goes to a segment that is then dropped.
    places = aten.arange(size).expand([*batch, size])
    segments = aten.searchsorted(offsets, places, right=True)
    trailing = [1] * (data.ndim - axis - 1)
    index = segments.reshape([*batch, size, *trailing]).expand(data.shape)
    combine, identity = _REDUCTIONS[reduce]
    shape = [*data.shape[:axis], edges + 1, *data.shape[axis + 1 :]]
    start = data.new_full(shape, identity if initial is None else initial)
    result = start.scatter_reduce(axis, index, data, combine).narrow(axis, 1, edges - 1)
    if reduce != "mean":
        return result.clone(memory_format=0)
    counts = offsets.diff().reshape([*batch, edges - 1, *trailing])
    return result / (counts if initial is None else counts.clamp_min(1))
