"""Embeddings and bags of 8, 4 or 2 bits.

A table is bytes: each row has its integers, then a scale and an offset, which are float32 beside
8-bit integers and float16 beside narrower ones.
"""

from __future__ import annotations

import numpy as np

from embervm.ops.core import dtypes
from embervm.ops.core.dtypes import Array
from embervm.ops.core.errors import require
from embervm.ops.core.quantizer import (
    integers_of,
    pack_bits,
    per_channel,
    quantizer_of,
    unpack_bits,
)
from embervm.ops.kernels.nn.embedding import embedding, embedding_bag
from embervm.ops.registry.opaque import Opaque
from embervm.ops.registry.table import op

_BITS = {dtypes.quint8: 8, dtypes.quint4x2: 4}
_VERSION = 1
_BAGS = (
    "Tensor indices, Tensor? offsets=None, bool scale_grad_by_freq=False, int mode=0, "
    "bool pruned_weights=False, Tensor? per_sample_weights=None, "
    "Tensor? compressed_indices_mapping=None, bool include_last_offset=False"
)


def _float_type(bits: int) -> dtypes.NumpyDtype:
    return np.dtype(np.float32 if bits == 8 else np.float16)


def _joined(integers: Array, scales: Array, offsets: Array, bits: int) -> Array:
    require(integers.shape[-1] * bits % 8 == 0, "the rows of an embedding must fill whole bytes")
    ends = np.concatenate((scales, offsets), -1).astype(_float_type(bits))
    return np.concatenate((pack_bits(integers, bits), ends.view(np.uint8)), -1)


def _split(rows: Array, bits: int) -> tuple[Array, Array, Array]:
    width = 2 * _float_type(bits).itemsize
    require(rows.dtype == np.uint8 and rows.shape[-1] >= width, "expected a packed table of bytes")
    ends = rows[..., -width:].copy().view(_float_type(bits)).astype(np.float32)
    return unpack_bits(rows[..., :-width], bits), ends[..., :1], ends[..., 1:]


def _values(rows: Array, bits: int) -> Array:
    integers, scales, offsets = _split(rows, bits)
    return integers * scales + offsets


def _quantized_rows(weight: Array, bits: int) -> Array:
    """Spread each row over all of the integers."""
    weight, top = weight.astype(np.float32, copy=False), 2**bits - 1
    least = weight.min(-1, keepdims=True).astype(_float_type(bits)).astype(np.float32)
    spans = weight.max(-1, keepdims=True) - least
    scales = (spans / top).astype(_float_type(bits)).astype(np.float32)
    if bits < 8:
        scales[scales == 0] = 1
    inverses = top / (spans + 1e-8) if bits == 8 else 1 / scales
    integers = np.rint((weight - least) * inverses).clip(0, top).astype(np.uint8)
    return _joined(integers, scales, least, bits)


class PackedEmbedding(Opaque, name="quantized.EmbeddingPackedParamsBase"):
    state_text = "(int, Tensor[], float[], int[])"

    def restore(
        self, version: int, tensors: list[Array], floats: list[float], ints: list[int]
    ) -> None:
        require(version == _VERSION, f"packed embeddings of version {version} are not known")
        (weight,), found = tensors, quantizer_of(tensors[0])
        require(
            found.dtype in _BITS and len(found.shape) == 2 and found.axis == 0,
            "an embedding needs a 2D weight of quint8 or quint4x2 that is quantized per row",
        )
        self.dtype, self.bits = found.dtype, _BITS[found.dtype]
        scales, zero_points = found.broadcast
        self.rows = _joined(integers_of(weight), scales, -zero_points * scales, self.bits)

    def state(self) -> tuple[object, ...]:
        return _VERSION, [unpack(self)], [], [self.bits]

    def rows_of(self, bits: int) -> Array:
        if bits != self.bits:
            raise RuntimeError(f"expected an embedding of {bits} bits, but it has {self.bits}")
        return self.rows


_EMBEDDING = PackedEmbedding.qualified_name


@op(f"quantized::embedding_bag_prepack(Tensor weight) -> {_EMBEDDING}")
def prepack(weight: Array) -> PackedEmbedding:
    return PackedEmbedding(_VERSION, [weight], [], [])


@op(f"quantized::embedding_bag_unpack({_EMBEDDING} W_prepack) -> Tensor")
def unpack(packed: PackedEmbedding) -> Array:
    integers, scales, offsets = _split(packed.rows, packed.bits)
    found = per_channel(packed.dtype, scales[:, 0], (-offsets / scales)[:, 0], 0, integers.shape)
    return found.holding(integers)


op(f"embervm::packed_bit_rate({_EMBEDDING} packed) -> int")(lambda packed: packed.bits)
op(f"embervm::packed_version({_EMBEDDING} packed) -> int")(lambda packed: _VERSION)
PackedEmbedding.script_type.methods.update(
    unpack="quantized::embedding_bag_unpack",
    bit_rate="embervm::packed_bit_rate",
    version="embervm::packed_version",
)


def _declare(name: str, bits: int) -> None:
    bag = f"quantized::embedding_bag_{name}"
    op(f"{bag}_prepack(Tensor weight) -> Tensor")(lambda weight: _quantized_rows(weight, bits))
    op(f"{bag}_unpack(Tensor weight) -> Tensor")(lambda weight: _values(weight, bits))
    takes_packed = bits in _BITS.values()

    @op(
        f"{bag}_rowwise_offsets(Tensor weight, {_BAGS}) -> Tensor",
        *[f"{bag}({_EMBEDDING} weight, {_BAGS}) -> Tensor"] * takes_packed,
        grads={},
    )
    def sums(
        weight: Array | PackedEmbedding,
        indices: Array,
        offsets: Array | None,
        scale_grad_by_freq: bool,
        mode: int,
        pruned_weights: bool,
        per_sample_weights: Array | None,
        compressed_indices_mapping: Array | None,
        include_last_offset: bool,
    ) -> Array:
        """PyTorch sums, whatever `mode` says."""
        table = weight.rows_of(bits) if isinstance(weight, PackedEmbedding) else weight
        require((offsets is None) == (indices.ndim == 2), "expected 2D indices, or 1D with offsets")
        if offsets is None:
            offsets, include_last_offset = np.arange(len(indices)) * indices.shape[1], False
        indices, weights = indices.ravel(), np.ones(indices.size, np.float32)
        if per_sample_weights is not None:
            weights *= per_sample_weights.ravel()
        mapping = compressed_indices_mapping
        if pruned_weights and mapping is not None and mapping.tolist() != [0]:
            indices = embedding(mapping[:, None], indices, -1, False, False)[:, 0]
            indices, weights = indices.clip(0), weights * (indices >= 0)
        rows = _values(embedding(table, indices, -1, False, False), bits) * weights[:, None]
        places = np.arange(len(rows))
        return embedding_bag(rows, places, offsets, False, 0, False, None, include_last_offset)[0]

    if takes_packed:

        @op(
            f"quantized::embedding_{name}({_EMBEDDING} weight, Tensor indices, "
            "bool pruned_weights=False) -> Tensor"
        )
        def look_up(weight: PackedEmbedding, indices: Array, pruned_weights: bool) -> Array:
            return _values(embedding(weight.rows_of(bits), indices, -1, False, False), bits)


for _name, _bits in {"byte": 8, "4bit": 4, "2bit": 2}.items():
    _declare(_name, _bits)
