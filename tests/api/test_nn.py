import copy
import pickle

import numpy as np
import pytest

import embervm as torch
from embervm import nn
from embervm.nn.utils import rnn


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual.detach(), expected.detach(), rtol=1e-4, atol=1e-5)


def test_a_network_learns_exclusive_or():
    inputs = torch.tensor([[0.0, 0.0], [0.0, 1.0], [1.0, 0.0], [1.0, 1.0]])
    labels = torch.tensor([0, 1, 1, 0])
    model = nn.Sequential(nn.Linear(2, 8), nn.LayerNorm(8), nn.Tanh(), nn.Linear(8, 2))
    for _ in range(100):
        model.zero_grad()
        nn.CrossEntropyLoss()(model(inputs), labels).backward()
        with torch.no_grad():
            for parameter in model.parameters():
                parameter -= 0.1 * parameter.grad
    assert model(inputs).argmax(1).tolist() == labels.tolist()


def test_batch_norm_without_momentum_averages_all_batches():
    layer, batches = nn.BatchNorm1d(3, momentum=None), torch.randn(4, 5, 3)
    for batch in batches:
        layer(batch)
    layer.eval()(batches[0])
    assert int(layer.num_batches_tracked) == 4
    assert_close(layer.running_mean, batches.mean((0, 1)))


def test_batch_norm_loads_a_checkpoint_without_its_count():
    state = nn.BatchNorm2d(2).state_dict()
    del state["num_batches_tracked"]
    assert nn.BatchNorm2d(2).load_state_dict(state) == ([], [])
    assert "num_batches_tracked" not in state


def test_same_padding_keeps_the_size_and_wraps_around():
    layer = nn.Conv1d(1, 1, 2, padding="same", padding_mode="circular", bias=False)
    nn.init.ones_(layer.weight)
    assert layer(torch.tensor([[1.0, 2.0, 4.0]])).tolist() == [[3, 6, 5]]


def test_transposed_convolution_reaches_a_requested_size():
    layer, image = nn.ConvTranspose2d(1, 1, 3, stride=2), torch.ones(1, 1, 4, 4)
    assert layer(image, output_size=[10, 9]).shape == (1, 1, 10, 9)
    with pytest.raises(ValueError, match="9 to 10"):
        layer(image, output_size=[11, 9])


def test_a_packed_batch_runs_like_each_sequence_alone():
    layer = nn.LSTM(3, 4, bidirectional=True)
    sequences = [torch.randn(steps, 3) for steps in (2, 5, 3)]
    packed, (hidden, _) = layer(rnn.pack_sequence(sequences, enforce_sorted=False))
    for position, output in enumerate(rnn.unpack_sequence(packed)):
        alone, (last, _) = layer(sequences[position])
        assert_close(output, alone)
        assert_close(hidden[:, position], last)


def replace_a_weight(layer):
    layer.weight_hh_l0 = nn.Parameter(torch.zeros(9, 3))
    return layer


def assign_a_state(layer):
    layer.load_state_dict(nn.GRU(2, 3, 2).state_dict(), assign=True)
    return layer


@pytest.mark.parametrize(
    "change",
    [
        nn.Module.double,
        copy.deepcopy,
        lambda m: pickle.loads(pickle.dumps(m)),
        replace_a_weight,
        assign_a_state,
    ],
)
def test_flat_weights_stay_the_parameters(change):
    layer = change(nn.GRU(2, 3, 2))
    assert list(map(id, layer._flat_weights)) == list(map(id, layer.parameters()))


def test_a_causal_mask_hides_later_steps():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8), 2).eval()
    steps, mask = torch.randn(5, 1, 4), nn.Transformer.generate_square_subsequent_mask(5)
    assert_close(encoder(steps, mask)[:3], encoder(steps[:3], mask[:3, :3]))


def test_gradient_clipping():
    first, second = nn.Parameter(torch.zeros(1)), nn.Parameter(torch.zeros(1))
    (3 * first - 4 * second).sum().backward()
    assert float(nn.utils.clip_grad_norm_([first, second], 1)) == 5
    assert [float(first.grad), float(second.grad)] == pytest.approx([0.6, -0.8])
    nn.utils.clip_grad_value_(second, 0.5)
    assert float(second.grad) == -0.5


def test_orthogonal_rows():
    weight = nn.init.orthogonal_(torch.empty(3, 5))
    assert_close(weight @ weight.T, torch.eye(3))


@pytest.mark.parametrize("bounds", [(-1, 1), (6, 7)])
def test_truncated_normal_stays_in_bounds(bounds):
    values = nn.init.trunc_normal_(torch.empty(200), 0, 1, *bounds)
    assert bounds[0] <= values.min() < values.max() <= bounds[1]


@pytest.mark.parametrize(
    ("mistake", "error", "cause"),
    [
        (lambda: nn.Conv2d(3, 4, 1, groups=2), ValueError, "in_channels must be divisible"),
        (lambda: nn.Conv2d(1, 1, 1, 2, "same"), ValueError, "strided"),
        (lambda: nn.Conv2d(1, 1, 1, padding_mode="wrap"), ValueError, "padding_mode"),
        (lambda: nn.Dropout(2), ValueError, "between 0 and 1"),
        (lambda: nn.Sigmoid(inplace=True), TypeError, "inplace"),
        (lambda: nn.Embedding(3, 2, padding_idx=3), AssertionError, "padding_idx"),
        (lambda: nn.GRU(2, 3, proj_size=1), ValueError, "only supported for LSTM"),
        (lambda: nn.GRU(2, 3)(torch.ones(4, 1, 5)), RuntimeError, "input_size"),
        (
            lambda: nn.GRU(2, 3)(torch.ones(4, 2, 2), torch.ones(1, 1, 3)),
            RuntimeError,
            "hidden size",
        ),
        (lambda: nn.BatchNorm2d(2)(torch.ones(2, 2)), ValueError, "4D input"),
        (lambda: nn.MultiheadAttention(5, 2), AssertionError, "divisible"),
        (lambda: nn.init.xavier_normal_(torch.ones(3)), ValueError, "fewer than 2"),
    ],
)
def test_mistakes_are_named(mistake, error, cause):
    with pytest.raises(error, match=cause):
        mistake()
