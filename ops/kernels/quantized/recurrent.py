"""Recurrent layers and cells whose two projections are dynamically quantized."""

from __future__ import annotations

from collections.abc import Sequence

from embervm.ops.core import dtypes
from embervm.ops.core.dtypes import Array
from embervm.ops.core.errors import require
from embervm.ops.core.quantizer import per_tensor
from embervm.ops.kernels.nn.recurrent import (
    ARRAYS,
    CELLS,
    Cell,
    cell_formula,
    layers,
    layers_formula,
    one_step,
)
from embervm.ops.kernels.quantized.linear import LINEAR, PackedLinear
from embervm.ops.registry.opaque import Opaque
from embervm.ops.registry.table import op
from embervm.ops.symbolic.loops import Expr


class _Projection:
    """Stands where the ordinary layers have a weight."""

    dtype = dtypes.float32.numpy

    def __init__(self, packed: PackedLinear, reduce_range: bool) -> None:
        self.packed, self.reduce_range, self.shape = packed, reduce_range, packed.weight.shape


_PROJECTING = ARRAYS._replace(
    linear=lambda input, weight, bias: weight.packed.apply_to_floats(input, weight.reduce_range)
)


def _projected(input: Expr, weight: _Projection, bias: None) -> Expr:
    return weight.packed.formula_on_floats(input, weight.reduce_range)


class CellWeights(Opaque, name="rnn.CellParamsBase"):
    """The weights of one layer in one direction."""

    state_text = f"(str, Tensor[], float[], int[], {LINEAR}[])"

    def restore(
        self,
        kind: str,
        tensors: list[Array],
        floats: list[float],
        ints: list[int],
        packed: list[PackedLinear] | None = None,
    ) -> None:
        self.saved = kind, tensors, floats, ints, packed or []
        if kind == "quantized":  # the oldest form: integers, biases, scales and zero points
            packed = [
                PackedLinear(per_tensor(dtypes.qint8, scale, zero_point).holding(weight), bias)
                for weight, bias, scale, zero_point in zip(tensors, tensors[2:], floats, ints)
            ]
        require(packed and len(packed) == 2, f"recurrent weights of kind {kind!r} are not known")
        reduce_range = kind == "quantized_dynamic" and any(ints)
        self.projections = [_Projection(linear, reduce_range) for linear in packed or ()]

    def state(self) -> tuple[object, ...]:
        return self.saved


_WEIGHTS = CellWeights.qualified_name
_PAIR = f"{LINEAR} w_ih, {LINEAR} w_hh"


@op(
    f"quantized::make_quantized_cell_params_dynamic({_PAIR}, Tensor bias_ih, Tensor bias_hh, "
    f"bool reduce_range=False) -> {_WEIGHTS}"
)
def pack_int8(
    w_ih: PackedLinear, w_hh: PackedLinear, bias_ih: Array, bias_hh: Array, reduce_range: bool
) -> CellWeights:
    return CellWeights(
        "quantized_dynamic", [bias_ih, bias_hh], [], [int(reduce_range)], [w_ih, w_hh]
    )


@op(f"quantized::make_quantized_cell_params_fp16({_PAIR}) -> {_WEIGHTS}")
def pack_fp16(w_ih: PackedLinear, w_hh: PackedLinear) -> CellWeights:
    return CellWeights("quantized_fp16", [], [], [], [w_ih, w_hh])


def _declare(name: str, cell: Cell) -> None:
    hx = "Tensor[] hx" if cell.states > 1 else "Tensor hx"
    states = ", ".join(["Tensor"] * cell.states)

    @op(
        f"quantized::quantized_{name}_cell_dynamic(Tensor input, {hx}, {_PAIR}, Tensor? b_ih, "
        f"Tensor? b_hh) -> ({states})",
        formula=lambda input, hx, w_ih, w_hh: cell_formula(
            cell,
            _projected,
            input,
            hx,
            _Projection(w_ih, True),
            _Projection(w_hh, True),
            None,
            None,
        ),
    )
    def single(
        input: Array,
        hx: Array | list[Array],
        w_ih: PackedLinear,
        w_hh: PackedLinear,
        b_ih: Array,
        b_hh: Array,
    ) -> Array | tuple[Array, ...]:
        weights = _Projection(w_ih, True), _Projection(w_hh, True)  # which hold the biases too
        return one_step(cell, _PROJECTING, cell.on_arrays, input, hx, *weights, None, None)

    if cell.gates == 1:
        return
    options = (
        f"{hx}, {_WEIGHTS}[] params, bool has_biases, int num_layers, float dropout, bool train, "
        "bool bidirectional"
    )
    hints = ", *, ScalarType? dtype=None, bool use_dynamic=False" * (name == "lstm")
    end = f"{hints}) -> (Tensor, {states})"

    def formula(
        hx: Expr | Sequence[Expr],
        params: list[CellWeights],
        bidirectional: bool,
        input: Expr | None,
        data: Expr,
        batch_sizes: Expr | None,
        batch_first: bool,
    ) -> tuple[Expr, ...]:
        weights = [[*each.projections, None, None, None] for each in params]
        return layers_formula(
            cell,
            _projected,
            data if input is None else input,
            batch_sizes,
            hx,
            weights,
            1 + bidirectional,
            batch_first,
        )

    @op(
        f"aten::quantized_{name}.input(Tensor input, {options}, bool batch_first{end}",
        f"aten::quantized_{name}.data(Tensor data, Tensor batch_sizes, {options}{end}",
        grads={},
        formula=formula,
    )
    def sequence(
        hx: Array | list[Array],
        params: list[CellWeights],
        has_biases: bool,
        num_layers: int,
        dropout: float,
        train: bool,
        bidirectional: bool,
        input: Array | None = None,
        data: Array | None = None,
        batch_sizes: Array | None = None,
        batch_first: bool = False,
        dtype: int | None = None,
        use_dynamic: bool = False,
    ) -> tuple[Array, ...]:
        if train and dropout and num_layers > 1:
            raise NotImplementedError("a quantized layer cannot be trained; call eval() first")
        weights = [projection for each in params for projection in each.projections]
        rest = False, num_layers, 0.0, False, bidirectional, batch_first, _PROJECTING
        return layers(cell, data if input is None else input, batch_sizes, hx, weights, *rest)


for _name, _cell in CELLS.items():
    _declare(_name, _cell)
