"""Batches of sequences that differ in length: padded, or packed time step by time step."""

from __future__ import annotations

from embervm.ops.core import dtypes
from embervm.ops.core.dtypes import Number
from embervm.ops.core.errors import require
from embervm.ops.core.tensor import Tensor
from embervm.ops.dispatch.functions import aten
from embervm.ops.registry.operator import Tag
from embervm.ops.registry.table import composite


def _check_counts(counts: Tensor, name: str) -> None:
    require(
        counts.ndim == 1 and counts.dtype is dtypes.int64,
        f"'{name}' argument should be a 1D CPU int64 tensor",
    )
    require(counts.numel() and counts.min() > 0, f"all '{name}' have to be greater than 0")
    require((counts[:-1] >= counts[1:]).all(), f"`{name}` array must be sorted in decreasing order")


@composite(
    "aten::_pack_padded_sequence(Tensor input, Tensor lengths, bool batch_first) "
    "-> (Tensor, Tensor)",
    tags={Tag.dynamic_output_shape},
)
def pack_padded_sequence(
    input: Tensor, lengths: Tensor, batch_first: bool
) -> tuple[Tensor, Tensor]:
    require(input.numel(), "Cannot pack empty tensors.")
    _check_counts(lengths, "lengths")
    by_time, longest = input.transpose(0, 1) if batch_first else input, int(lengths[0])
    require(len(lengths) == by_time.shape[1], "Expected `len(lengths)` to be equal to batch_size")
    require(longest <= len(by_time), "a length is greater than the padded input")
    present = aten.arange(longest).unsqueeze(1) < lengths
    return by_time[:longest][present], present.sum(1)


@composite(
    "aten::_pad_packed_sequence(Tensor data, Tensor batch_sizes, bool batch_first, "
    "Scalar padding_value, int total_length) -> (Tensor, Tensor)",
    tags={Tag.dynamic_output_shape},
)
def pad_packed_sequence(
    data: Tensor, batch_sizes: Tensor, batch_first: bool, padding_value: Number, total_length: int
) -> tuple[Tensor, Tensor]:
    _check_counts(batch_sizes, "batch_sizes")
    steps, batch = len(batch_sizes), int(batch_sizes[0])
    require(
        not 0 < total_length < steps,
        "Expected total_length to be at least the length of the longest sequence",
    )
    present = aten.arange(batch) < batch_sizes.unsqueeze(1)
    blank = data.new_full([max(steps, total_length), batch, *data.shape[1:]], padding_value)
    padded = blank.index_put(list(present.nonzero().unbind(1)), data)
    return padded.transpose(0, 1) if batch_first else padded, present.sum(0)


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
