"""Batches of sequences that differ in length: padded, or packed time step by time step."""

from __future__ import annotations

import numpy as np

from embervm.ops.core.dtypes import Array, Number
from embervm.ops.core.errors import require
from embervm.ops.core.tensor import Tensor
from embervm.ops.dispatch.functions import aten
from embervm.ops.kernels.shape.copies import as_element
from embervm.ops.registry.operator import Tag
from embervm.ops.registry.table import composite, op


def _largest(counts: Array, name: str) -> int:
    is_vector = counts.ndim == 1 and counts.dtype == np.int64
    require(is_vector, f"'{name}' argument should be a 1D CPU int64 tensor")
    require(counts.size and counts.min() > 0, f"all '{name}' have to be greater than 0")
    require((counts[:-1] >= counts[1:]).all(), f"`{name}` array must be sorted in decreasing order")
    return int(counts[0])


def _padded_grad(
    grad: Tensor, results: list[Tensor], input_shape: list[int], batch_first: bool
) -> Tensor:
    return aten._pad_packed_sequence(grad, results[1], batch_first, 0, input_shape[batch_first])[0]


@op(
    "aten::_pack_padded_sequence(Tensor input, Tensor lengths, bool batch_first) "
    "-> (Tensor, Tensor)",
    tags={Tag.dynamic_output_shape},
    grads={"input": _padded_grad},
)
def pack_padded_sequence(input: Array, lengths: Array, batch_first: bool) -> tuple[Array, Array]:
    require(input.size, "Cannot pack empty tensors.")
    require(input.ndim > 1, "a padded batch must have at least 2 dimensions")
    by_time, longest = input.swapaxes(0, 1) if batch_first else input, _largest(lengths, "lengths")
    require(len(lengths) == by_time.shape[1], "Expected `len(lengths)` to be equal to batch_size")
    require(longest <= len(by_time), "a length is greater than the padded input")
    present = np.arange(longest)[:, None] < lengths
    return np.ascontiguousarray(by_time[:longest][present]), present.sum(1)


def _packed_grad(grad: Tensor, results: list[Tensor], batch_first: bool) -> Tensor:
    return aten._pack_padded_sequence(grad, results[1], batch_first)[0]


@op(
    "aten::_pad_packed_sequence(Tensor data, Tensor batch_sizes, bool batch_first, "
    "Scalar padding_value, int total_length) -> (Tensor, Tensor)",
    tags={Tag.dynamic_output_shape},
    grads={"data": _packed_grad},
)
def pad_packed_sequence(
    data: Array, batch_sizes: Array, batch_first: bool, padding_value: Number, total_length: int
) -> tuple[Array, Array]:
    batch, steps = _largest(batch_sizes, "batch_sizes"), len(batch_sizes)
    require(
        not 0 < total_length < steps,
        "Expected total_length to be at least the length of the longest sequence",
    )
    rows = sum(batch_sizes.tolist())  # as Python's ints, which do not wrap
    require(data.shape[:1] == (rows,), f"'batch_sizes' add up to {rows} rows, which 'data' lacks")
    present = np.arange(batch) < batch_sizes[:, None]
    shape = max(steps, total_length), batch, *data.shape[1:]
    padded = np.full(shape, as_element(padding_value, data.dtype), data.dtype)
    padded[:steps][present] = data
    return padded.swapaxes(0, 1) if batch_first else padded, present.sum(0)


@composite(
    "aten::pad_sequence(Tensor[] sequences, bool batch_first=False, float padding_value=0., "
    'str padding_side="right") -> Tensor'
)
def pad_sequence(
    sequences: list[Tensor], batch_first: bool, padding_value: float, padding_side: str
) -> Tensor:
    require(sequences, "received an empty list of sequences")
    require(padding_side in ("left", "right"), "Expected padding_side to be one of left or right")
    longest, padded = max(map(len, sequences)), []
    for sequence in sequences:
        padding = sequence.new_full([longest - len(sequence), *sequence.shape[1:]], padding_value)
        padded.append(
            aten.cat([sequence, padding] if padding_side == "right" else [padding, sequence])
        )
    return aten.stack(padded, 0 if batch_first else 1)
