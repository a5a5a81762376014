"""Batches of sequences of unequal length, padded or packed. Scripts can call these functions."""

from typing import Any, NamedTuple

from embervm.ops.core import dtypes
from embervm.ops.core.tensor import Tensor
from embervm.ops.dispatch.functions import aten

__all__ = [
    "PackedSequence",
    "pack_padded_sequence",
    "pack_sequence",
    "pad_packed_sequence",
    "pad_sequence",
    "unpack_sequence",
    "unpad_sequence",
]


class PackedSequence(NamedTuple):
    """The first steps of all sequences, longest first, then the second steps, and so on."""

    data: Tensor
    batch_sizes: Tensor  # how many sequences reach each step
    sorted_indices: Tensor | None = None
    unsorted_indices: Tensor | None = None

    def to(self, *args: Any, **kwargs: Any) -> "PackedSequence":
        return self._replace(data=self.data.to(*args, **kwargs))


def _longest_first(batch: Tensor, axis: int, sequence: PackedSequence) -> Tensor:
    order = sequence.sorted_indices
    return batch if order is None else batch.index_select(axis, order)


def _in_given_order(batch: Tensor, axis: int, sequence: PackedSequence) -> Tensor:
    order, inverse = sequence.sorted_indices, sequence.unsorted_indices
    if inverse is not None:
        return batch.index_select(axis, inverse)
    return batch if order is None else batch.index_select(axis, order.argsort())


def pack_padded_sequence(
    input: Tensor,
    lengths: Tensor | list[int],
    batch_first: bool = False,
    enforce_sorted: bool = True,
) -> PackedSequence:
    counts = lengths if isinstance(lengths, Tensor) else aten.tensor(lengths)
    counts = counts.to(dtypes.int64)
    if enforce_sorted:
        data, batch_sizes = aten._pack_padded_sequence(input, counts, batch_first)
        return PackedSequence(data, batch_sizes, None, None)
    counts, order = counts.sort(descending=True)
    input = input.index_select(0 if batch_first else 1, order)
    data, batch_sizes = aten._pack_padded_sequence(input, counts, batch_first)
    return PackedSequence(data, batch_sizes, order, order.argsort())


def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The padded batch, and the length of each sequence."""
    steps = sequence.batch_sizes.size(0)
    if total_length is not None:
        if total_length < steps:
            raise ValueError(f"total_length is {total_length}, but a sequence has {steps} steps")
        steps = total_length
    padded, lengths = aten._pad_packed_sequence(
        sequence.data, sequence.batch_sizes, batch_first, padding_value, steps
    )
    axis = 0 if batch_first else 1
    return _in_given_order(padded, axis, sequence), _in_given_order(lengths, 0, sequence)


def pad_sequence(
    sequences: Tensor | list[Tensor],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    return aten.pad_sequence(list(sequences), batch_first, padding_value, padding_side)


def unpad_sequence(
    padded_sequences: Tensor, lengths: Tensor, batch_first: bool = False
) -> list[Tensor]:
    rows = padded_sequences.unbind(0 if batch_first else 1)
    return [row[: int(length)] for row, length in zip(rows, lengths)]


def pack_sequence(sequences: list[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    lengths = [len(sequence) for sequence in sequences]
    return pack_padded_sequence(pad_sequence(sequences), lengths, False, enforce_sorted)


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    padded, lengths = pad_packed_sequence(packed_sequences, True)
    return unpad_sequence(padded, lengths, True)
