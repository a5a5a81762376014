"""LSTM, GRU and Elman layers, and their cells.

One loop over layers, directions and time serves them all, on arrays and, for autograd, on Tensors.
It works on packed data: the rows of each time step follow those of the step before.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from embervm.ops.core.dtypes import Array, NumpyDtype
from embervm.ops.core.errors import require
from embervm.ops.core.limits import paced
from embervm.ops.core.tensor import Tensor
from embervm.ops.dispatch.functions import aten
from embervm.ops.kernels.linalg.products import linear, linear_formula
from embervm.ops.kernels.nn.windows import per_geometry
from embervm.ops.kernels.support.precision import NARROW, in_float32, on_arrays
from embervm.ops.kernels.support.reducing import working
from embervm.ops.registry.operator import Kernel, Tag
from embervm.ops.registry.table import op
from embervm.ops.symbolic import loops
from embervm.ops.symbolic.control import Scan
from embervm.ops.symbolic.loops import Concatenation, Expr

Value: TypeAlias = Any  # an array or a Tensor
State: TypeAlias = Sequence[Value]  # the hidden state, and an LSTM's cell state
# From the input's and the hidden state's share of the gates, and the old state, to the new state.
# On arrays, a step may overwrite the hidden state's share.
Step: TypeAlias = Callable[[Value, Value, State], State]
_LONG = 4  # steps, from which preparing buffers pays


@per_geometry
def _gate_forms(size: int, element: NumpyDtype) -> tuple[Array, Array]:
    """A sigmoid is tanh(x / 2) / 2 + 1 / 2, so one tanh does for all four of an LSTM's gates."""
    scale = np.array([[0.5, 0.5, 1, 0.5]], element).repeat(size, 1)
    return scale, 1 - scale


def _lstm_on_arrays(from_input: Array, gates: Array, state: State) -> State:
    size = state[1].shape[1]
    scale, shift = _gate_forms(size, gates.dtype)
    gates += from_input
    gates *= scale
    np.tanh(gates, gates)
    gates *= scale
    gates += shift
    cell = gates[:, size : 2 * size] * state[1]
    cell += gates[:, :size] * gates[:, 2 * size : 3 * size]
    hidden = np.tanh(cell)
    hidden *= gates[:, 3 * size :]
    return hidden, cell


def _lstm_formula(from_input: Expr, from_hidden: Expr, state: State) -> State:
    gates, size = from_hidden + from_input, state[1].shape[1]
    admit, forget, candidate, emit = (gates[:, at * size : (at + 1) * size] for at in range(4))
    cell = state[1] / (1 + np.exp(-forget)) + np.tanh(candidate) / (1 + np.exp(-admit))
    return np.tanh(cell) / (1 + np.exp(-emit)), cell


def _lstm_on_tensors(from_input: Tensor, from_hidden: Tensor, state: State) -> State:
    admit, forget, candidate, emit = (from_input + from_hidden).chunk(4, 1)
    cell = forget.sigmoid() * state[1] + admit.sigmoid() * candidate.tanh()
    return emit.sigmoid() * cell.tanh(), cell


def _gru_on_arrays(from_input: Array, from_hidden: Array, state: State) -> State:
    size = state[0].shape[1]
    gates = from_input[:, : 2 * size] + from_hidden[:, : 2 * size]
    reciprocals = np.exp(-gates) + 1  # of the sigmoids
    candidate = np.tanh(
        from_input[:, 2 * size :] + from_hidden[:, 2 * size :] / reciprocals[:, :size]
    )
    return (candidate + (state[0] - candidate) / reciprocals[:, size:],)


def _gru_on_tensors(from_input: Tensor, from_hidden: Tensor, state: State) -> State:
    resets, updates, candidates = zip(from_input.chunk(3, 1), from_hidden.chunk(3, 1))
    candidate = (candidates[0] + aten.add(*resets).sigmoid() * candidates[1]).tanh()
    return (candidate + (state[0] - candidate) * aten.add(*updates).sigmoid(),)


def _elman(activation: Kernel) -> Step:
    return lambda from_input, from_hidden, state: (activation(from_input + from_hidden),)


class Cell(NamedTuple):
    gates: int
    states: int
    on_arrays: Step
    on_tensors: Step

    @property
    def formula(self) -> Step:
        return _lstm_formula if self.on_arrays is _lstm_on_arrays else self.on_arrays


CELLS = {
    "lstm": Cell(4, 2, _lstm_on_arrays, _lstm_on_tensors),
    "gru": Cell(3, 1, _gru_on_arrays, _gru_on_tensors),
    "rnn_tanh": Cell(1, 1, _elman(np.tanh), _elman(aten.tanh)),
    "rnn_relu": Cell(1, 1, _elman(partial(np.maximum, 0)), _elman(aten.relu)),
}


def _array_linear(input: Array, weight: Array, bias: Array | None) -> Array:
    if len(input) > 1:
        return linear(input, weight, bias)
    result = input.dot(weight.T)
    if bias is not None:
        result += bias[None]  # NumPy is quickest on equal shapes
    return result


def _array_split(array: Array, sizes: list[int]) -> list[Array]:
    return [array[end - size : end] for size, end in zip(sizes, itertools.accumulate(sizes))]


class _Library(NamedTuple):
    """What arrays and Tensors spell differently."""

    linear: Kernel
    cat: Kernel
    split: Kernel


ARRAYS = _Library(_array_linear, np.concatenate, _array_split)
_TENSORS = _Library(aten.linear, aten.cat, aten.split_with_sizes)


def _check(cell: Cell, input: Value, batch: int, state: State, w_ih: Value, w_hh: Value) -> None:
    """Refuse what would otherwise broadcast or be promoted."""
    if len(state) != cell.states:
        raise RuntimeError(f"expected {cell.states} hidden states, but got {len(state)}")
    gates, hidden = w_hh.shape
    first, last = state[0], state[-1]
    if input.ndim != 2 or w_ih.shape != (gates, input.shape[1]):
        raise RuntimeError(
            f"input {list(input.shape)} has inconsistent input_size for weights {list(w_ih.shape)}"
        )
    if first.shape != (batch, hidden) or last.shape != (batch, gates / cell.gates):
        raise RuntimeError(
            f"Expected hidden size {[batch, hidden]}, got {[list(part.shape) for part in state]}"
        )
    if isinstance(input, np.ndarray) and not input.dtype == first.dtype == last.dtype == w_ih.dtype:
        raise RuntimeError("Input, hidden and parameter tensors must have the same dtype")


def _sweep(
    library: _Library,
    step: Step,
    gates: Sequence[Value],
    state: State,
    w_hh: Value,
    b_hh: Value,
    w_hr: Value,
) -> tuple[list[Value], State]:
    """One direction of one layer. Sequences that are absent from a step keep their state."""
    outputs, batch, project = [], len(state[0]), library.linear
    for from_input in paced(gates):
        size = len(from_input)
        active = state if size == batch else [part[:size] for part in state]
        new = step(from_input, project(active[0], w_hh, b_hh), active)
        if w_hr is not None:
            new = project(new[0], w_hr, None), new[1]
        outputs.append(new[0])
        state = new if size == batch else [library.cat([a, b[size:]]) for a, b in zip(new, state)]
    return outputs, state


def _long_lstm_sweep(
    gates: Array, state: State, w_hh: Array, b_hh: Array | None, order: int
) -> tuple[Array, State]:
    """`_sweep` for whole (time, batch, gate) arrays, with every buffer and view made beforehand."""
    (steps, batch, _), size = gates.shape, w_hh.shape[1]
    scale, shift = (form.T.repeat(batch, 1) for form in _gate_forms(size, gates.dtype))
    by_step = np.ascontiguousarray((gates if b_hh is None else gates + b_hh).swapaxes(1, 2))
    outputs = np.empty((steps, size, batch), gates.dtype)
    now = np.empty((4 * size, batch), gates.dtype)
    admit, forget, candidate, emit = now.reshape(4, size, batch)
    hidden, cell = state[0].T, state[1].T.copy()
    tanh, multiply = np.tanh, np.multiply
    for from_input, output in paced(zip(by_step[::order], outputs[::order])):
        w_hh.dot(hidden, now)
        now += from_input
        now *= scale
        tanh(now, now)
        now *= scale
        now += shift
        cell *= forget
        candidate *= admit
        cell += candidate
        hidden = multiply(tanh(cell, output), emit, output)
    return outputs.swapaxes(1, 2).reshape(steps * batch, size), (hidden.T, cell.T)


def layers(
    cell: Cell,
    input: Value,
    batch_sizes: Value,
    hx: Value,
    params: list[Value],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
    arrays: _Library = ARRAYS,
) -> tuple[Value, ...]:
    library, step = (
        (_TENSORS, cell.on_tensors) if isinstance(input, Tensor) else (arrays, cell.on_arrays)
    )
    if batch_sizes is None:
        require(input.ndim == 3, "input must have 3 dimensions")
        by_time = input.swapaxes(0, 1) if batch_first else input
        steps, batch, features = by_time.shape
        data, sizes = by_time.reshape(steps * batch, features), [batch] * steps
    else:
        data, sizes = input, batch_sizes.tolist()
        require(sum(sizes) == len(data), "batch_sizes must add up to the length of the data")
    require(sizes, "Expected sequence length to be larger than 0 in RNN")
    initial, directions = hx if cell.states > 1 else [hx], 1 + bidirectional
    each, rest = divmod(len(params), max(num_layers * directions, 1))
    projects = each - 2 - 2 * has_biases
    require(not rest and 0 <= projects < cell.states, "got an incorrect number of RNN parameters")
    require(
        len(initial[0]) == num_layers * directions > 0,
        "expected a hidden state for each layer and direction",
    )

    is_plain_lstm = library is ARRAYS and step is _lstm_on_arrays and not projects
    is_long_lstm = is_plain_lstm and len(sizes) >= _LONG and sizes[0] == sizes[-1]
    finals: list[State] = []
    for layer in range(num_layers):
        if layer and dropout and train:
            data = aten.dropout(data, dropout, True)
        outputs = []
        for order in (1, -1)[:directions]:
            index = len(finals)
            w_ih, w_hh, *others = params[index * each : (index + 1) * each]
            b_ih, b_hh = others[:2] if has_biases else (None, None)
            state: State = [part[index] for part in initial]
            _check(cell, data, sizes[0], state, w_ih, w_hh)
            gates = library.linear(data, w_ih, b_ih)
            if is_long_lstm:
                output, state = _long_lstm_sweep(
                    gates.reshape(len(sizes), sizes[0], len(w_hh)), state, w_hh, b_hh, order
                )
            else:
                by_step = library.split(gates, sizes)[::order]
                w_hr = others[-1] if projects else None
                hiddens, state = _sweep(library, step, by_step, state, w_hh, b_hh, w_hr)
                output = library.cat(hiddens[::order])
            outputs.append(output)
            finals.append(state)
        data = library.cat(outputs, 1) if bidirectional else outputs[0]

    if batch_sizes is None:
        data = data.reshape(len(sizes), sizes[0], data.shape[1])
        data = data.swapaxes(0, 1) if batch_first else data
    return data, *[
        library.cat(parts).reshape(like.shape) for parts, like in zip(zip(*finals), initial)
    ]


def layers_formula(
    cell: Cell,
    project: Kernel,
    input: Expr,
    batch_sizes: Expr | None,
    hx: Value,
    weights: Sequence[Sequence[Value]],
    directions: int,
    batch_first: bool,
) -> tuple[Expr, ...]:
    """`weights` has w_ih, w_hh, b_ih, b_hh and w_hr for each direction of each layer."""
    initial = [working(part) for part in (hx if cell.states > 1 else [hx])]
    data = working(input.swapaxes(0, 1) if batch_first else input)
    leading, finals = data.shape[:-1], list[list[Expr]]()
    loops.require(
        leading[0] > 0 and (batch_sizes is not None or leading[1] == initial[0].shape[1]),
        "such a batch",
    )
    for layer in range(0, len(weights), directions):
        outputs: list[Expr] = []
        for w_ih, w_hh, b_ih, b_hh, w_hr in weights[layer : layer + directions]:
            own = w_hh, b_hh, w_hr

            def step(from_input: Expr, *rest: Expr, own: Sequence[Value] = own) -> State:
                state, given = rest[: cell.states], iter(rest[cell.states :])
                w_hh, b_hh, w_hr = (next(given) if isinstance(x, Expr) else x for x in own)
                new = cell.formula(from_input, project(state[0], w_hh, b_hh), state)
                return new if w_hr is None else (project(new[0], w_hr, None), new[1])

            gates = project(data, w_ih, b_ih)
            rows = gates.reshape([math.prod(leading), gates.shape[-1]])
            state = [part[len(finals)] for part in initial]
            counts = leading[0] if batch_sizes is None else batch_sizes
            output, *final = Scan(
                step, rows, counts, state, [x for x in own if isinstance(x, Expr)], bool(outputs)
            ).outputs()
            outputs.append(output.reshape([*leading, output.shape[1]]))
            finals.append(final)
        data = Concatenation(outputs, -1) if directions > 1 else outputs[0]
    states = (Concatenation([part[None] for part in parts], 0) for parts in zip(*finals))
    return tuple(
        x.astype(input.dtype) for x in (data.swapaxes(0, 1) if batch_first else data, *states)
    )


def cell_formula(
    cell: Cell,
    project: Kernel,
    input: Expr,
    hx: Value,
    w_ih: Value,
    w_hh: Value,
    b_ih: Value,
    b_hh: Value,
) -> Value:
    state = [working(part) for part in (hx if cell.states > 1 else [hx])]
    loops.require(all(part.shape[0] == input.shape[0] for part in state), "states of another batch")
    new = cell.formula(project(working(input), w_ih, b_ih), project(state[0], w_hh, b_hh), state)
    return (
        tuple(part.astype(input.dtype) for part in new)
        if cell.states > 1
        else new[0].astype(input.dtype)
    )


def one_step(
    cell: Cell,
    library: _Library,
    step: Step,
    input: Value,
    hx: Value,
    w_ih: Value,
    w_hh: Value,
    b_ih: Value,
    b_hh: Value,
) -> Any:
    state = hx if cell.states > 1 else (hx,)
    _check(cell, input, len(input), state, w_ih, w_hh)
    new = step(library.linear(input, w_ih, b_ih), library.linear(state[0], w_hh, b_hh), state)
    return new if cell.states > 1 else new[0]


def _declare(name: str, cell: Cell) -> None:
    hx = "Tensor[] hx" if cell.states > 1 else "Tensor hx"
    options = (
        f"{hx}, Tensor[] params, bool has_biases, int num_layers, float dropout, bool train, "
        "bool bidirectional"
    )
    results = ", ".join(["Tensor"] * cell.states)

    draws: dict[str, Any] = {
        "tags": {Tag.nondeterministic_seeded},
        "active": lambda num_layers, dropout, train: train and dropout > 0 and num_layers > 1,
    }
    run = partial(layers, cell)

    def formula(
        data: Expr,
        batch_sizes: Expr | None,
        hx: Value,
        params: list[Expr],
        has_biases: bool,
        num_layers: int,
        bidirectional: bool,
        batch_first: bool,
    ) -> tuple[Expr, ...]:
        each = len(params) // (num_layers * (1 + bidirectional))
        groups = [params[at : at + each] for at in range(0, len(params), each)]
        weights = [
            [*group[:2], *[None] * (2 * (not has_biases)), *group[2:], None][:5] for group in groups
        ]
        return layers_formula(
            cell, linear_formula, data, batch_sizes, hx, weights, 1 + bidirectional, batch_first
        )

    @op(
        f"aten::{name}.input(Tensor input, {options}, bool batch_first) -> (Tensor, {results})",
        decomposition=lambda input, *rest: run(input, None, *rest),
        **draws,
        formula=lambda input, hx, params, has_biases, num_layers, bidirectional, batch_first: (
            formula(input, None, hx, params, has_biases, num_layers, bidirectional, batch_first)
        ),
    )
    def padded(
        input: Array,
        hx: Value,
        params: list[Array],
        has_biases: bool,
        num_layers: int,
        dropout: float,
        train: bool,
        bidirectional: bool,
        batch_first: bool,
    ) -> Any:
        return packed(
            input,
            None,
            hx,
            params,
            has_biases,
            num_layers,
            dropout,
            train,
            bidirectional,
            batch_first,
        )

    @op(
        f"aten::{name}.data(Tensor data, Tensor batch_sizes, {options}) -> (Tensor, {results})",
        decomposition=run,
        **draws,
        formula=formula,
    )
    def packed(
        data: Array,
        batch_sizes: Array | None,
        hx: Value,
        params: list[Array],
        has_biases: bool,
        num_layers: int,
        dropout: float,
        train: bool,
        bidirectional: bool,
        batch_first: bool = False,
    ) -> Any:
        rest = hx, params, has_biases, num_layers, dropout, train, bidirectional, batch_first
        if train and dropout:
            return on_arrays(run, data, batch_sizes, *rest)
        if data.dtype in NARROW:
            return in_float32(run, data, batch_sizes, *rest)
        return run(data, batch_sizes, *rest)

    @op(
        f"aten::{name}_cell(Tensor input, {hx}, Tensor w_ih, Tensor w_hh, Tensor? b_ih=None, "
        f"Tensor? b_hh=None) -> ({results})",
        decomposition=partial(one_step, cell, _TENSORS, cell.on_tensors),
        formula=lambda input, hx, w_ih, w_hh, b_ih, b_hh: cell_formula(
            cell, linear_formula, input, hx, w_ih, w_hh, b_ih, b_hh
        ),
    )
    def single(
        input: Array, hx: Value, w_ih: Array, w_hh: Array, b_ih: Array | None, b_hh: Array | None
    ) -> Any:
        if input.dtype in NARROW:
            return in_float32(single, input, hx, w_ih, w_hh, b_ih, b_hh)
        return one_step(cell, ARRAYS, cell.on_arrays, input, hx, w_ih, w_hh, b_ih, b_hh)


for _name, _cell in CELLS.items():
    _declare(_name, _cell)
