"""PyTorch's rules for the order in which a result's dimensions lie in memory.

Programs depend on them, since `view` works on some orders only. An operator names its rule as
`order=`. A rule takes the result's shape and then the call's first arguments, as many as it has
parameters for, with a `Geometry` for each tensor. The result is dense in the order that it gives.

Sizes and strides are only multiplied and compared here, so they may be symbolic.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

Shape: TypeAlias = Sequence[int]
Order: TypeAlias = tuple[int, ...]  # dimensions, from the outermost in memory to the innermost
Rule: TypeAlias = Callable[..., Order]

_SMALL_VOLUME = 20480  # rows of a volume, over all of its channels


class Geometry(NamedTuple):
    shape: Shape
    strides: Sequence[int]  # in elements

    def unsqueezed(self, dim: int) -> Geometry:
        shape, strides = list(self.shape), list(self.strides)
        strides.insert(dim, shape[dim] * strides[dim] if dim < len(shape) else 1)
        shape.insert(dim, 1)
        return Geometry(shape, strides)


def dense_strides(shape: Shape, order: Sequence[int]) -> list[int]:
    strides, step = [0] * len(shape), 1
    for dim in reversed(order):
        strides[dim] = step
        step = step * (1 if shape[dim] == 0 else shape[dim])
    return strides


def is_dense(tensor: Geometry, order: Sequence[int]) -> bool:
    """Whether its elements follow one another in that order, without gaps or overlaps."""
    wanted = dense_strides(tensor.shape, order)
    return all(n == 1 or a == b for n, a, b in zip(tensor.shape, tensor.strides, wanted))


def inverse(order: Sequence[int]) -> Order:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def row_major(shape: Shape) -> Order:
    return tuple(range(len(shape)))


def column_major(shape: Shape) -> Order:
    """Batches of matrices as LAPACK leaves them."""
    order = row_major(shape)
    return order[:-2] + order[:-3:-1]


def channels_last(shape: Shape) -> Order:
    return (0, *range(2, len(shape)), 1)


def is_channels_last(tensor: Geometry) -> bool:
    """Whether a batch of images or volumes suggests that format. It need not be dense."""
    shape, strides = tensor
    if len(shape) not in (4, 5) or strides[1] == 0:
        return False
    least = 0
    for dim in reversed(channels_last(shape)):
        if shape[dim] == 0 or strides[dim] < least or (dim == 0 and least == strides[1]):
            return False
        least = strides[dim] * shape[dim]
    return True


def suggested(shape: Shape, input: Geometry) -> Order:
    """The memory format of the input, which most operators on images keep."""
    keeps = len(shape) == len(input.shape) and is_channels_last(input)
    return channels_last(shape) if keeps else row_major(shape)


def suggested_for(rank: int) -> Rule:
    """`suggested` for an operator on `rank` dimensions. Without a batch there is no format."""

    def rule(shape: Shape, input: Geometry) -> Order:
        if len(shape) != rank + 2:
            return row_major(shape)
        keeps = is_channels_last(input.unsqueezed(2) if rank == 1 else input)
        return channels_last(shape) if keeps else row_major(shape)

    return rule


def convolution(shape: Shape, input: Geometry, weight: Geometry) -> Order:
    """PyTorch leaves a single small volume to a kernel that has no channels-last form."""
    if not (is_channels_last(input) or is_channels_last(weight)) or len(shape) != len(weight.shape):
        return row_major(shape)
    if len(shape) == 5 and shape[0] == 1 and math.prod(input.shape[:4]) <= _SMALL_VOLUME:
        return row_major(shape)
    return channels_last(shape)


def batch_norm(shape: Shape, input: Geometry) -> Order:
    for format in (row_major, channels_last) if len(shape) in (4, 5) else (row_major,):
        if is_dense(input, format(shape)):
            return format(shape)
    return suggested(shape, input)


def preserved(shape: Shape, input: Geometry) -> Order:
    """What `preserve_format` means: the input's order, without its gaps and overlaps."""
    return _by_strides(shape, [input]) if len(shape) == len(input.shape) else row_major(shape)


def elementwise(shape: Shape, *operands: object) -> Order:
    """Each pair of dimensions is ordered by the first tensor that is not broadcast along them."""
    tensors = [operand for operand in operands if isinstance(operand, Geometry)]
    if all(tuple(tensor.shape) == tuple(shape) for tensor in tensors):
        for format in (row_major, channels_last) if len(shape) == 4 else (row_major,):
            if all(is_dense(tensor, format(shape)) for tensor in tensors):
                return format(shape)
    return _by_strides(shape, tensors)


def _by_strides(shape: Shape, tensors: Sequence[Geometry]) -> Order:
    votes = [_broadcast_strides(tensor, shape) for tensor in tensors]

    def is_outside(dim: int, other: int) -> bool | None:
        for strides in votes:
            if strides[dim] != 0 and strides[other] != 0:
                if strides[dim] != strides[other]:
                    return strides[dim] > strides[other]
                if shape[dim] > shape[other]:
                    return True
        return None

    # The comparison is no total order, so the way of sorting matters: each dimension in turn,
    # from the last, moves inwards until it meets one that belongs inside it.
    order = list(range(len(shape)))
    for moving in reversed(range(len(shape) - 1)):
        for inner in range(moving + 1, len(shape)):
            swaps = is_outside(order[inner], order[moving])
            if swaps:
                order[moving], order[inner], moving = order[inner], order[moving], inner
            elif swaps is not None:
                break
    return tuple(order)


def _broadcast_strides(tensor: Geometry, shape: Shape) -> list[int]:
    added = len(shape) - len(tensor.shape)
    sizes = zip(tensor.shape, tensor.strides, shape[added:])
    return [0] * added + [0 if own == 1 and whole != 1 else step for own, step, whole in sizes]


def indexed(shape: Shape, input: Geometry, indices: Sequence[Geometry | None]) -> Order:
    """Of `input[indices]`, where the dimensions that are taken whole keep their order."""
    given = {at: index for at, index in enumerate(indices) if index is not None}
    if not given:
        return preserved(shape, input)
    first, last = min(given), max(given)
    picked = max(len(index.shape) for index in given.values())
    taken, tensors = list(given), list(given.values())
    if len(shape) != len(input.shape) - len(taken) + picked:  # a mask takes several dimensions
        if len(given) > 1:
            return row_major(shape)
        taken, picked, tensors = list(range(first, first + picked)), 1, []
    start = first if last - first < len(given) else 0
    strides = [step for dim, step in enumerate(input.strides) if dim not in taken]
    strides[start:start] = [0] * picked
    after = [1] * (len(shape) - start - picked)
    places = [Geometry([*t.shape, *after], [*t.strides, *after]) for t in tensors]
    return _by_strides(shape, [Geometry(shape, strides), *places])


def fourier(shape: Shape, input: Geometry, dims: Sequence[int]) -> Order:
    """The transformed dimensions go innermost, and the others keep their order."""
    along = [dim % len(shape) for dim in dims]
    if not along:
        return preserved(shape, input)
    others = [dim for dim in range(len(shape)) if dim not in along]
    return (*_outermost_first(input, others), *_outermost_first(input, along))


def real_fourier(shape: Shape, input: Geometry, dims: Sequence[int]) -> Order:
    """The same, with the dimension that is halved as the last of all."""
    halved = dims[-1] % len(shape)
    return (*[dim for dim in fourier(shape, input, dims) if dim != halved], halved)


def _outermost_first(tensor: Geometry, dims: Sequence[int]) -> list[int]:
    return sorted(dims, key=tensor.strides.__getitem__, reverse=True)


def attention(
    shape: Shape,
    query: Geometry,
    key: Geometry,
    value: Geometry,
    mask: Geometry | None,
    dropout: float,
    is_causal: bool,
    scale: float | None,
    shares_heads: bool,
) -> Order:
    """PyTorch's fused kernel follows the query. What it does not take goes to plain products."""
    operands = query, key, value
    is_fused = (
        not dropout
        and all(len(t.shape) == 4 and t.strides[3] == 1 for t in operands)
        and all(t.shape[0] == shape[0] and t.shape[3] == shape[3] for t in operands)
        and (shares_heads or query.shape[1] == key.shape[1] == value.shape[1])
        and (mask is None or len(mask.shape) in (2, 4))
    )
    return preserved(shape, query) if is_fused else row_major(shape)
