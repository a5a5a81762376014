"""Attention and recurrent layers."""

import numpy as np
import pytest
from gradients import check_gradients
from sampling import floats

import embervm
import embervm.nn.functional as F
from embervm import tensor
from embervm.ops import aten

GATES = {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}


def doubles(*shapes):
    return [
        floats(*shape, low=-1, high=1, dtype=np.float64, seed=i) for i, shape in enumerate(shapes)
    ]


def assert_close(found, expected):
    np.testing.assert_allclose(found.detach(), expected, atol=1e-10, equal_nan=False)


@pytest.mark.parametrize("length", [3, 200])
@pytest.mark.parametrize("taped", [False, True])
def test_attention(length, taped):
    query, key, value = doubles((2, 4, length, 4), (2, 2, length, 4), (2, 2, length, 3))
    keys, values = key.numpy().repeat(2, 1), value.numpy().repeat(2, 1)
    allowed = np.tri(length, dtype=bool)
    weights = np.exp(query.numpy() @ keys.mT / 2) * allowed
    expected = weights / weights.sum(-1, keepdims=True) @ values
    operands = query.requires_grad_(taped), key, value
    assert_close(
        F.scaled_dot_product_attention(*operands, is_causal=True, enable_gqa=True), expected
    )

    allowed[1], expected[:, :, 1] = False, 0  # a query that may attend to nothing
    for mask in allowed, np.where(allowed, 0, -np.inf):
        assert_close(F.scaled_dot_product_attention(*operands, mask, enable_gqa=True), expected)


@pytest.mark.parametrize(("sharpness", "size"), [(1, 1), (100, 1), (5, 1e35)])
def test_long_attention_in_single_precision(sharpness, size):
    query, key, value = (operand.numpy() for operand in doubles((600, 4), (130, 4), (130, 2)))
    scores = query @ key.T * sharpness
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    operands = (tensor(operand).float() for operand in (query, key, value * size))
    found = F.scaled_dot_product_attention(*operands, scale=sharpness).numpy() / size
    np.testing.assert_allclose(found, weights / weights.sum(-1, keepdims=True) @ value, atol=1e-3)


def test_attention_gradients():
    check_gradients(F.scaled_dot_product_attention, *doubles((2, 2), (3, 2), (3, 1), (2, 3)))


def test_fused_attention_agrees_with_the_function():
    x, *weights = doubles((2, 3, 4), (12, 4), (12,), (4, 4), (4,))
    padding, by_time = tensor([[False, False, True], [False] * 3]), [x.transpose(0, 1)] * 3
    fused = aten._native_multi_head_attention(x, x, x, 4, 2, *weights, padding, True, True, 1)
    output, shares = F.multi_head_attention_forward(
        *by_time, 4, 2, *weights[:2], None, None, False, 0.0, *weights[2:], key_padding_mask=padding
    )
    assert_close(fused[0], output.transpose(0, 1))
    assert_close(fused[1], shares)
    assert not shares[0, :, 2].any()


@pytest.mark.parametrize("norm_first", [False, True])
def test_nested_sequences_are_encoded_as_if_alone(norm_first):
    x, *weights = doubles(
        (2, 4, 4), (12, 4), (12,), (4, 4), *[(4,)] * 5, (5, 4), (5,), (4, 5), (4,)
    )
    lengths = [3, 1]

    def encode(batch):
        for _ in range(2):
            batch = aten._transformer_encoder_layer_fwd(
                batch, 4, 2, *weights[:4], True, norm_first, 1e-5, *weights[4:]
            )
        return batch

    nested = aten._nested_tensor_from_mask(x, embervm.arange(4) < tensor(lengths)[:, None])
    found = aten.to_padded_tensor(encode(nested), 0.0, x.shape)
    for i, length in enumerate(lengths):
        assert_close(found[i, :length], encode(x[i : i + 1, :length])[0])
        assert not found[i, length:].any()


@embervm.no_grad()
def test_padding_never_reaches_a_nested_sequence(engine):
    weights = doubles((12, 4), (12,), (4, 4), *[(4,)] * 5, (5, 4), (5,), (4, 5), (4,))

    def encode(x, present):
        batch = aten._transformer_encoder_layer_fwd(
            aten._nested_tensor_from_mask(x, present, False),
            *(4, 2, *weights[:4], False, False, 1e-5, *weights[4:]),
        )
        return aten.to_padded_tensor(batch, 0.0, x.size())

    def example(*lengths):
        present = embervm.arange(max(lengths)) < tensor(lengths)[:, None]
        (x,) = doubles((*present.shape, 4))
        return x.masked_fill(~present[..., None], float("nan")), present

    weights = [weight.detach() for weight in weights]
    traced = embervm.jit.trace(encode, example(3, 1))
    for lengths in [(3, 2), (2, 5, 0), (6, 1, 4, 2)]:
        found = traced(*(given := example(*lengths)))
        assert_close(found[0, : lengths[0]], encode(*(x[:1, : lengths[0]] for x in given))[0])
        assert not found[~given[1]].any()
    assert "it is split" not in embervm.jit.explain(traced)


def one_step(name, x, hidden, cell, w_ih, w_hh, b_ih, b_hh):
    def sigmoid(z):
        return 1 / (1 + np.exp(-z))

    a, b = np.split(w_ih @ x + b_ih, GATES[name]), np.split(w_hh @ hidden + b_hh, GATES[name])
    z = np.add(a, b)
    if name == "lstm":
        cell = sigmoid(z[1]) * cell + sigmoid(z[0]) * np.tanh(z[2])
        return sigmoid(z[3]) * np.tanh(cell), cell
    if name == "gru":
        return sigmoid(-z[1]) * np.tanh(a[2] + sigmoid(z[0]) * b[2]) + sigmoid(z[1]) * hidden, cell
    return np.tanh(z[0]) if name == "rnn_tanh" else z[0].clip(0), cell


@pytest.mark.parametrize("name", GATES)
@pytest.mark.parametrize("lengths", [[2, 2], [5, 5], [5, 2]])
@pytest.mark.parametrize("taped", [False, True])
def test_bidirectional_layer_on_packed_sequences(name, lengths, taped):
    size = GATES[name] * 2
    x, h, c, *weights = doubles(
        (2, 5, 3), (2, 2, 2), (2, 2, 2), *[(size, 3), (size, 2), (size,), (size,)] * 2
    )
    packed = aten._pack_padded_sequence(x.clone().requires_grad_(taped), tensor(lengths), True)
    state = [h, c] if name == "lstm" else h
    data, last, *_ = getattr(aten, name)(*packed, state, weights, True, 1, 0.0, False, True)
    output, found_lengths = aten._pad_packed_sequence(data, packed[1], True, 0.0, -1)
    assert found_lengths.tolist() == lengths
    for sample, direction in np.ndindex(2, 2):
        hidden, cell = h.numpy()[direction, sample], c.numpy()[direction, sample]
        own = [weight.numpy() for weight in weights[4 * direction :][:4]]
        for t in range(lengths[sample])[:: 1 - 2 * direction]:
            hidden, cell = one_step(name, x.numpy()[sample, t], hidden, cell, *own)
            assert_close(output[sample, t].view(2, 2)[direction], hidden)
        assert_close(last[direction, sample], hidden)


@pytest.mark.parametrize("name", GATES)
def test_cell(name):
    size = GATES[name] * 2
    x, h, c, *weights = doubles((1, 3), (1, 2), (1, 2), (size, 3), (size, 2), (size,), (size,))
    found = getattr(aten, f"{name}_cell")(x, [h, c] if name == "lstm" else h, *weights)
    expected = one_step(name, *[t.numpy() for t in (x[0], h[0], c[0], *weights)])
    assert_close(found[0].flatten(), expected[0])


def test_stacked_projecting_lstm_is_one_layer_after_the_other():
    x, h, c, *weights = doubles((2, 1, 1), (2, 1, 1), (2, 1, 2), *[(8, 1), (8, 1), (1, 2)] * 2)

    def lstm(x, h, c, weights=weights):
        return aten.lstm(x, [h, c], weights, False, len(h), 0.0, False, False, False)

    first = lstm(x, h[:1], c[:1], weights[:3])[0]
    assert_close(lstm(x, h, c)[0], lstm(first, h[1:], c[1:], weights[3:])[0])
    check_gradients(lstm, x, h, c)


def test_a_state_of_the_wrong_batch_is_not_broadcast():
    with pytest.raises(RuntimeError, match="Expected hidden size"):
        aten.gru_cell(*doubles((3, 2), (1, 2), (6, 2), (6, 2)))


def test_pad_sequence():
    found = aten.pad_sequence([tensor([1, 2]), tensor([3])], True, 9.0, "left")
    assert found.tolist() == [[1, 2], [9, 3]]
