"""Recurrent layers and cells. Inside, a state is a list: the hidden vector, and an LSTM's cell."""

import itertools
from typing import Any

from embervm.nn.functional._arguments import to_int
from embervm.nn.modules.layer import (
    Device,
    Dtype,
    Layer,
    fill_by_fan,
    require_one_of,
    require_probability,
)
from embervm.nn.utils.rnn import PackedSequence, _in_given_order, _longest_first
from embervm.ops.core.tensor import Tensor
from embervm.ops.dispatch.functions import aten

__all__ = ["GRU", "LSTM", "RNN", "GRUCell", "LSTMCell", "RNNBase", "RNNCell", "RNNCellBase"]

_GATES = {"RNN_TANH": 1, "RNN_RELU": 1, "GRU": 3, "LSTM": 4}


def _gate_shapes(rows: int, inputs: int, hidden: int, bias: bool) -> dict[str, list[int] | None]:
    biases = dict.fromkeys(("bias_ih", "bias_hh"), [rows] if bias else None)
    return {"weight_ih": [rows, inputs], "weight_hh": [rows, hidden], **biases}


class _Recurrent(Layer):
    _unnamed = 2

    def reset_parameters(self) -> None:
        fill_by_fan(self.hidden_size, *self.parameters())


class RNNBase(_Recurrent):
    __constants__ = [
        "input_size",
        "hidden_size",
        "proj_size",
        "num_layers",
        "bias",
        "batch_first",
        "dropout",
        "bidirectional",
        "mode",
        "_flat_weights_names",
    ]

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Device = None,
        dtype: Dtype = None,
    ) -> None:
        require_one_of("mode", mode, *_GATES)
        require_probability(dropout)
        if hidden_size <= 0 or num_layers <= 0:
            raise ValueError("hidden_size and num_layers must be greater than zero")
        if proj_size and mode != "LSTM":
            raise ValueError("proj_size argument is only supported for LSTM, not RNN or GRU")
        if not 0 <= proj_size < hidden_size:
            raise ValueError("proj_size has to be smaller than hidden_size, and not negative")
        super().__init__(
            mode=mode,
            input_size=input_size,
            hidden_size=hidden_size,
            num_layers=num_layers,
            bias=bias,
            batch_first=batch_first,
            dropout=float(dropout),
            bidirectional=bidirectional,
            proj_size=proj_size,
        )
        gates = _GATES[mode]
        directions = ("", "_reverse") if bidirectional else ("",)
        width = proj_size or hidden_size
        for layer, direction in itertools.product(range(num_layers), directions):
            inputs = width * len(directions) if layer else input_size
            shapes = _gate_shapes(gates * hidden_size, inputs, width, bias)
            shapes["weight_hr"] = [proj_size, hidden_size] if proj_size else None
            named = {
                f"{name}_l{layer}{direction}": shape for name, shape in shapes.items() if shape
            }
            self._add_parameters(dtype, **named)
        self._flat_weights_names = tuple(self._parameters)
        self.reset_parameters()

    @property
    def _flat_weights(self) -> list[Tensor]:
        return [getattr(self, name) for name in self._flat_weights_names]

    @property
    def all_weights(self) -> list[list[Tensor]]:
        """The weights of each layer and direction."""
        count = len(self._flat_weights) // self._depth()
        starts = range(0, len(self._flat_weights), count)
        return [self._flat_weights[start : start + count] for start in starts]

    def flatten_parameters(self) -> None:
        """Does nothing: only GPU kernels want the weights in one block of memory."""

    def _shown(self) -> dict[str, object]:
        return self._shown_without(
            proj_size=0,
            num_layers=1,
            bias=True,
            batch_first=False,
            dropout=0,
            bidirectional=False,
            mode=self.mode,
        )

    def _depth(self) -> int:
        return int(self.num_layers) * (2 if self.bidirectional else 1)

    def _starting_state(self, data: Tensor, batch: int, given: list[Tensor]) -> list[Tensor]:
        if data.size(-1) != self.input_size:
            raise RuntimeError(
                "input.size(-1) must be equal to input_size. "
                f"Expected {self.input_size}, got {data.size(-1)}"
            )
        widths = [self.proj_size if self.proj_size > 0 else self.hidden_size]
        if self.mode == "LSTM":
            widths.append(self.hidden_size)
        if len(given) == 0:
            return [data.new_zeros([self._depth(), batch, width]) for width in widths]
        for part, width in zip(given, widths):
            expected = [self._depth(), batch, width]
            if list(part.size()) != expected:
                raise RuntimeError(f"Expected hidden size {expected}, got {list(part.size())}")
        return given

    def _call_operator(self, data: Tensor, batch_sizes: Tensor | None, hx: object) -> Any:
        weights, layers, both = self._flat_weights, self.num_layers, self.bidirectional
        if self.mode == "LSTM":
            operator = aten.lstm
        elif self.mode == "GRU":
            operator = aten.gru
        else:
            operator = aten.rnn_tanh if self.mode == "RNN_TANH" else aten.rnn_relu
        if batch_sizes is None:
            return operator(
                data,
                hx,
                weights,
                self.bias,
                layers,
                self.dropout,
                self.training,
                both,
                self.batch_first,
            )
        return operator(
            data, batch_sizes, hx, weights, self.bias, layers, self.dropout, self.training, both
        )

    def _advance(
        self, data: Tensor, batch_sizes: Tensor | None, state: list[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        if self.mode == "LSTM":
            output, hidden, cell = self._call_operator(data, batch_sizes, state)
            return output, [hidden, cell]
        output, hidden = self._call_operator(data, batch_sizes, state[0])
        return output, [hidden]

    def _run(
        self, input: Tensor | PackedSequence, state: list[Tensor]
    ) -> tuple[Tensor | PackedSequence, list[Tensor]]:
        """The output and the last state. An empty first state stands for zeros."""
        if isinstance(input, PackedSequence):
            state = self._starting_state(input.data, to_int(input.batch_sizes[0]), state)
            state = [_longest_first(part, 1, input) for part in state]
            data, state = self._advance(input.data, input.batch_sizes, state)
            packed = PackedSequence(
                data, input.batch_sizes, input.sorted_indices, input.unsorted_indices
            )
            return packed, [_in_given_order(part, 1, input) for part in state]
        axis = 0 if self.batch_first else 1
        is_batched = input.dim() == 3
        if not is_batched:
            if input.dim() != 2:
                raise ValueError(f"Expected input to be 2D or 3D, got {input.dim()}D instead")
            input, state = input.unsqueeze(axis), [part.unsqueeze(1) for part in state]
        state = self._starting_state(input, input.shape[axis], state)
        output, state = self._advance(input, None, state)
        if not is_batched:
            output, state = output.squeeze(axis), [part.squeeze(1) for part in state]
        return output, state


class _SingleStateRNN(RNNBase):
    def forward(
        self, input: Tensor | PackedSequence, hx: Tensor | None = None
    ) -> tuple[Tensor | PackedSequence, Tensor]:
        given: list[Tensor] = []
        if hx is not None:
            given = [hx]
        output, state = self._run(input, given)
        return output, state[0]


class RNN(_SingleStateRNN):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        require_one_of("nonlinearity", nonlinearity, "tanh", "relu")
        mode = f"RNN_{nonlinearity.upper()}"
        super().__init__(mode, input_size, hidden_size, num_layers, *args, **kwargs)
        self.nonlinearity = nonlinearity


class GRU(_SingleStateRNN):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("GRU", *args, **kwargs)


class LSTM(RNNBase):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("LSTM", *args, **kwargs)

    def forward(
        self, input: Tensor | PackedSequence, hx: tuple[Tensor, Tensor] | None = None
    ) -> tuple[Tensor | PackedSequence, tuple[Tensor, Tensor]]:
        given: list[Tensor] = []
        if hx is not None:
            given = [hx[0], hx[1]]
        output, state = self._run(input, given)
        return output, (state[0], state[1])


class RNNCellBase(_Recurrent):
    __constants__ = ["input_size", "hidden_size", "bias"]

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool,
        num_chunks: int,
        device: Device = None,
        dtype: Dtype = None,
    ) -> None:
        super().__init__(input_size=input_size, hidden_size=hidden_size, bias=bias)
        shapes = _gate_shapes(num_chunks * hidden_size, input_size, hidden_size, bias)
        self._add_parameters(dtype, **shapes)
        self.reset_parameters()

    def _shown(self) -> dict[str, object]:
        return self._shown_without(bias=True, nonlinearity="tanh")

    def _batched(self, vectors: Tensor) -> Tensor:
        if vectors.dim() != 1 and vectors.dim() != 2:
            raise ValueError(f"Expected input and state to be 1D or 2D, got {vectors.dim()}D")
        return vectors if vectors.dim() == 2 else vectors.unsqueeze(0)

    def _zeros_for(self, batch: Tensor) -> Tensor:
        return batch.new_zeros([batch.size(0), self.hidden_size])


class _SingleStateCell(RNNCellBase):
    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        batch = self._batched(input)
        hidden = self._zeros_for(batch) if hx is None else self._batched(hx)
        hidden = self._function(
            batch, hidden, self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh
        )
        return hidden if input.dim() == 2 else hidden.squeeze(0)


class RNNCell(_SingleStateCell):
    __constants__ = [*RNNCellBase.__constants__, "nonlinearity"]

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: Device = None,
        dtype: Dtype = None,
    ) -> None:
        require_one_of("nonlinearity", nonlinearity, "tanh", "relu")
        super().__init__(input_size, hidden_size, bias, 1, device, dtype)
        self.nonlinearity = nonlinearity

    def _function(
        self,
        x: Tensor,
        h: Tensor,
        w_ih: Tensor,
        w_hh: Tensor,
        b_ih: Tensor | None,
        b_hh: Tensor | None,
    ) -> Tensor:
        cell = aten.rnn_tanh_cell if self.nonlinearity == "tanh" else aten.rnn_relu_cell
        return cell(x, h, w_ih, w_hh, b_ih, b_hh)


class GRUCell(_SingleStateCell):
    _function = staticmethod(aten.gru_cell)

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Device = None,
        dtype: Dtype = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 3, device, dtype)


class LSTMCell(RNNCellBase):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Device = None,
        dtype: Dtype = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 4, device, dtype)

    def forward(
        self, input: Tensor, hx: tuple[Tensor, Tensor] | None = None
    ) -> tuple[Tensor, Tensor]:
        batch = self._batched(input)
        if hx is None:
            state = [self._zeros_for(batch), self._zeros_for(batch)]
        else:
            state = [self._batched(hx[0]), self._batched(hx[1])]
        hidden, cell = aten.lstm_cell(
            batch, state, self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh
        )
        return (hidden, cell) if input.dim() == 2 else (hidden.squeeze(0), cell.squeeze(0))
