"""Native regions give what the kernels give, at sizes that leave partial vectors and tiles."""

import numpy as np
import pytest
from sampling import flags, floats

import embervm as torch
import embervm.nn.functional as F
from embervm import Tensor, nn
from embervm.ops.core.tensor import tensors_in

pytest.importorskip("llvmlite")
gathered = pytest.importorskip("embervm.vm.native.tensor.gathered")


@pytest.fixture(autouse=True)
def native(monkeypatch):
    monkeypatch.setenv("EMBERVM_ENGINE", "native")
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def check(plain, *args, tolerance=2e-5, native=True):
    scripted = torch.jit.script(plain)
    got, expected = scripted(*args), plain(*args)
    assert ("machine code: " in torch.jit.explain(scripted)) == native
    for ours, theirs in zip(tensors_in(got), tensors_in(expected), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        finite = np.nan_to_num(theirs.numpy(), posinf=0, neginf=0).astype(float)
        scale = min(np.abs(finite).max(), 10)
        np.testing.assert_allclose(ours.numpy(), theirs.numpy(), tolerance, tolerance * scale)


def signed(*shape, seed=0):
    return floats(*shape, low=-2, high=2, seed=seed)


def varied(norm):
    for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
        tensor.detach().uniform_(0.5, 1.5)
    return norm


LAYERS = {
    "linear, one row": (lambda: nn.Linear(45, 131), (1, 45)),
    "linear, a vector": (lambda: nn.Linear(7, 1), (7,)),
    "linear, batched": (lambda: nn.Sequential(nn.Linear(33, 70), nn.GELU()), (3, 11, 33)),
    "conv1d": (lambda: nn.Conv1d(5, 9, 3, 2, 2, dilation=2), (2, 5, 17)),
    "conv1d, reflected": (lambda: nn.Conv1d(3, 4, 5, padding=2, padding_mode="reflect"), (1, 3, 9)),
    "conv2d": (lambda: nn.Conv2d(3, 20, (5, 3), 2, 1), (2, 3, 13, 10)),
    "conv2d, replicated": (
        lambda: nn.Conv2d(2, 3, 3, 1, 2, padding_mode="replicate"),
        (1, 2, 5, 4),
    ),
    "conv2d, grouped": (lambda: nn.Conv2d(6, 9, 3, padding=1, groups=3), (2, 6, 7, 5)),
    "conv2d, depthwise": (lambda: nn.Conv2d(11, 11, 3, 2, 1, groups=11), (2, 11, 9, 8)),
    "conv2d, wide depthwise": (lambda: nn.Conv2d(4, 4, 9, padding=4, groups=4), (1, 4, 6, 7)),
    "conv2d, Winograd": (lambda: nn.Conv2d(33, 35, 3, padding=1), (2, 33, 13, 10)),
    "conv3d": (lambda: nn.Conv3d(2, 5, 2, padding=1), (1, 2, 3, 4, 5)),
    "batch norm": (
        lambda: nn.Sequential(nn.Conv2d(2, 5, 1), varied(nn.BatchNorm2d(5))),
        (2, 2, 3, 3),
    ),
    "layer norm": (lambda: nn.LayerNorm([3, 37]), (4, 3, 37)),
    "group norm": (lambda: nn.GroupNorm(2, 6), (2, 6, 5, 3)),
    "instance norm": (lambda: nn.InstanceNorm2d(3, affine=True), (2, 3, 5, 4)),
    "max pool": (lambda: nn.MaxPool2d(3, 2, 1), (2, 9, 8, 7)),
    "average pool": (lambda: nn.AvgPool2d(2, padding=1), (1, 9, 6, 7)),
    "global pool": (lambda: nn.AdaptiveAvgPool2d(1), (2, 9, 5, 7)),
    "upsample": (lambda: nn.Upsample(scale_factor=2.0), (2, 3, 4, 5)),
    "softmax, inner": (lambda: nn.Softmax(-1), (3, 77)),
    "softmax, outer": (lambda: nn.LogSoftmax(0), (5, 19)),
    "prelu and glu": (lambda: nn.Sequential(nn.PReLU(4), nn.GLU(1)), (2, 4, 9)),
    "lstm": (lambda: nn.LSTM(5, 9, 2, bidirectional=True, batch_first=True), (2, 4, 5)),
    "gru": (lambda: nn.GRU(5, 9, bias=False), (4, 3, 5)),
    "lstm cell": (lambda: nn.LSTMCell(5, 9), (2, 5)),
    "gru cell": (lambda: nn.GRUCell(5, 9), (2, 5)),
    "transformer": (lambda: nn.TransformerEncoderLayer(12, 3, 20), (7, 2, 12)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layer(name):
    make, shape = LAYERS[name]
    check(make().eval(), signed(*shape))


@pytest.mark.parametrize("name", LAYERS)
def test_layer_as_tuned_numpy(name, monkeypatch):
    monkeypatch.setenv("EMBERVM_ENGINE", "compiled")
    make, shape = LAYERS[name]
    check(make().eval(), signed(1, *shape[1:]) if "conv" in name else signed(*shape), native=False)


def elementary(x: Tensor):
    return [x.exp(), x.tanh(), x.sigmoid(), x.log(), x.log1p(), x.expm1(), x.sqrt(), x.erf()]


def kinked(x: Tensor):
    return [
        x.relu(),
        F.elu(x),
        x.clamp(min=-1.0),
        torch.maximum(1 - x, x),
        x.abs(),
        x.round(),
        x > 0,
    ]


@pytest.mark.parametrize("function", [elementary, kinked])
def test_extreme_values(function):
    special = [0, 1e-42, 1e-20, 1e-6, 0.5, 1, 2.5, 20, 87, 88.5, 100, 1e30, 3.4e38, np.inf, np.nan]
    check(function, torch.tensor([*special, *(-value for value in special)]), tolerance=2e-6)


def products(a: Tensor, b: Tensor):
    return a @ b, a[0] @ b[0, 0], b.mT @ a[0, 0], (a @ b[0, 0] + 1)[:, -1], (a @ b[0, 0])[..., 1:3]


def test_products_of_inputs():
    check(products, signed(3, 7, 5), signed(2, 1, 5, 19))


def rearranged(x: Tensor, mask: Tensor):
    y = (x * 2).permute(2, 0, 1)
    joined = torch.cat([y, y.exp()[:2], y], 0).reshape(-1, 2)
    return joined, torch.stack([x, -x], 2).sum((0, 2)), x.masked_fill(mask, 3).repeat(2, 1, 2)


def test_views_and_copies():
    check(rearranged, signed(2, 3, 10), flags(3, 1))


def attended(q: Tensor, k: Tensor, mask: Tensor):
    attend = F.scaled_dot_product_attention
    return attend(q, k, k), attend(q, k, k, mask), attend(q, k, k, is_causal=True)


@pytest.mark.parametrize("length", [5, 400])
def test_attention(length):
    mask = flags(length, length + 1)
    mask[1] = False
    check(attended, signed(1, 2, length, 6), signed(1, 2, length + 1, 6, seed=1), mask)


def test_threads_share_the_work():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        check(
            nn.Sequential(nn.Linear(200, 300), nn.Softmax(1), nn.Linear(300, 90)), signed(101, 200)
        )
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16])
def test_remainders_and_nan_to_num_are_exact_at_special_values(dtype):
    def plain(a, b):
        return a % b, a.fmod(b), (a / b).nan_to_num(), (a / b).nan_to_num(1.5, None, -7.0)

    values = [0.0, -0.0, 0.1, -0.1, 3, -3, 7.5, -6, 6e4, float("inf"), -float("inf"), float("nan")]
    a, b = torch.tensor(values, dtype=dtype)[:, None], torch.tensor(values, dtype=dtype)
    scripted = torch.jit.script(plain)
    for ours, theirs in zip(scripted(a, b), plain(a, b), strict=True):
        assert repr(ours.tolist()) == repr(theirs.tolist())
    assert "NumPy" not in torch.jit.explain(scripted)


def test_integers_divide_by_a_tensor_and_a_zero_still_raises():
    @torch.jit.script
    def divide(a, b):
        return a // b, a % b, a.fmod(b)

    a = torch.tensor([7, -7, 7, -7, 6, -(2**63)])
    found = divide(a, torch.tensor([2, 2, -2, -2, -3, -1]))
    assert [each.tolist() for each in found] == [
        [3, -4, -4, 3, -2, -(2**63)],
        [1, 1, -1, -1, 0, 0],
        [1, -1, 1, -1, 0, 0],
    ]
    assert "NumPy" not in torch.jit.explain(divide)
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        divide(a, torch.tensor([2, 2, -2, 0, -3, -1]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_rows_that_many_edges_gather_are_multiplied_once(dtype, monkeypatch):
    def plain(x, edges, features, weight):
        ends = [x[edges[0]], features, x.index_select(0, edges[1])]
        return F.linear(torch.cat(ends, 1), weight).relu(), x[edges] @ weight[:, :5].T

    moved, move = [], gathered._gathered_product
    monkeypatch.setattr(gathered, "_gathered_product", lambda *a: moved.append(a) or move(*a))
    scripted, weight = torch.jit.script(plain), signed(19, 13).to(dtype)
    for nodes, count in [(4, 30), (7, 41), (9, 100), (50, 3), (3, 1), (6, 0)]:
        x, features = signed(nodes, 5).to(dtype), signed(count, 3).to(dtype)
        x[-1] = float("nan")  # which no edge reaches
        edges = torch.randint(nodes - 1, (2, count))
        found, expected = (f(x, edges, features, weight) for f in (scripted, plain))
        for ours, theirs in zip(found, expected, strict=True):
            np.testing.assert_allclose(ours.numpy(), theirs.numpy(), 1e-5, 1e-5, strict=True)
    assert len(moved) >= 6  # three in the variant for one size, and three in that for any
    with pytest.raises(IndexError):
        scripted(x, torch.full((2, 20), 6), signed(20, 3).to(dtype), weight)
