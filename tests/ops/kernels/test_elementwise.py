"""Promotion, broadcasting, in-place rules and values of the everyday elementwise operators."""

import math
import operator
import tracemalloc

import numpy as np
import pytest
from gradients import check_gradients

import embervm as torch
from embervm.ops.dispatch.functions import aten

INF, NAN = math.inf, math.nan
ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow"]
BITWISE = ["and", "or", "xor", "lshift", "rshift"]
COMPARISONS = ["eq", "ne", "lt", "le", "gt", "ge"]


def uniform(*shape, low=-2.0, high=2.0, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(low, high, shape)


@pytest.mark.parametrize("name", ARITHMETIC + BITWISE + COMPARISONS)
def test_python_operator_takes_a_number_on_either_side(name):
    apply, values = getattr(operator, f"__{name}__"), [1, 2, 4]
    x = torch.tensor(values)
    assert apply(x, 2).tolist() == [apply(v, 2) for v in values]
    assert apply(2, x).tolist() == [apply(2, v) for v in values]
    assert apply(x, x).tolist() == [apply(v, v) for v in values]


@pytest.mark.parametrize("name", ARITHMETIC + BITWISE)
def test_augmented_assignment_writes_in_place(name):
    apply, values = getattr(operator, f"__i{name}__"), [5, 6] if name in BITWISE else [5.0, -6.0]
    x = torch.tensor(values)
    assert apply(x, 2) is x
    assert x.tolist() == [apply(v, 2) for v in values]


@pytest.mark.parametrize(
    ("left", "right", "expected"),
    [
        (torch.ones(2, dtype=torch.int64), 0.5, torch.float32),
        (torch.ones(2, dtype=torch.uint8), 300, torch.uint8),
        (torch.ones(2, dtype=torch.bool), 2, torch.int64),
        (torch.ones(2, dtype=torch.bfloat16), 0.5, torch.bfloat16),
        (torch.ones(2), 1j, torch.complex64),
        (torch.ones(2), torch.ones(2, dtype=torch.int64), torch.float32),
        (torch.ones(2), torch.ones((), dtype=torch.float64), torch.float32),
        (torch.ones(()), torch.ones((), dtype=torch.float64), torch.float64),
        (torch.ones(2, dtype=torch.int64), torch.ones((), dtype=torch.float64), torch.float64),
        (torch.ones(2, dtype=torch.float16), torch.ones(2, dtype=torch.bfloat16), torch.float32),
    ],
)
def test_promotion(left, right, expected):
    assert (left * right).dtype is (right * left).dtype is expected
    assert torch.where(torch.tensor(True), left, right).dtype is expected


def test_narrow_floats_compare_in_their_own_precision():
    assert torch.tensor([0.1], dtype=torch.float16) == 0.1


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda t: torch.div(t([7, -7]), 2, rounding_mode="trunc"), [3, -3]),
        (lambda t: torch.div(t([7, -7]), 2, rounding_mode="floor"), [3, -4]),
        (lambda t: t([7, -7]).fmod(3), [1, -1]),
        (lambda t: torch.rsub(t([1, 2]), 10, alpha=2), [8, 6]),
        (lambda t: t([1, -1, -1, 2]) ** t([-3, -3, -2, -1]), [1, -1, 1, 0]),
        (lambda t: t([0.5, 1.5, 2.5]).round(), [0, 2, 2]),
        (lambda t: t([1250.0, 1351.0]).round(decimals=-2), [1200, 1400]),
        (lambda t: t([-3, 5]).clamp(min=0.5), [0.5, 5]),
        (lambda t: t([0.0, NAN]).clamp(2, 1), [1, NAN]),
        (lambda t: t([-1.0, NAN, INF]).relu(), [0, NAN, INF]),
        (lambda t: t([-1, 3]).relu(), [0, 3]),
        (lambda t: t([1.0, 2.0]).masked_fill(t([True, False]), -INF), [-INF, 2]),
        (lambda t: t([1, 2]).where(t([True, False]), 9), [1, 9]),
        (lambda t: t([NAN, INF, -INF]).nan_to_num(1, 2, 3), [1, 2, 3]),
        (lambda t: t([NAN, 1.0]).maximum(t([0.0, 2.0])), [NAN, 2]),
        (lambda t: t([NAN, 1.0]).fmax(t([0.0, 2.0])), [0, 2]),
        (lambda t: t([-2.0, NAN]).sign(), [-1, 0]),
        (lambda t: t([0.0, 0.0]).xlogy(t([0.0, NAN])), [0, NAN]),
        (lambda t: t([1.0]).lerp(t([5.0]), 0.75), [4]),
        (lambda t: t([1.0]).addcmul(t([2.0]), t([3.0]), value=2), [13]),
        (lambda t: t([[-1.0, -1.0], [1.0, 2.0]]).prelu(t([2.0, 3.0])), [[-2, -3], [1, 2]]),
    ],
)
def test_values(call, expected):
    np.testing.assert_array_equal(call(torch.tensor).numpy(), expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: torch.ones(2) + torch.ones(3), r"a \(2\) must match .* b \(3\)"),
        (lambda: torch.ones(1).add_(torch.ones(3)), "doesn't match the broadcast shape"),
        (lambda: torch.ones(1).expand(3).mul_(2), "single memory location"),
        (lambda: torch.tensor([1]).div_(2), "can't be cast"),
        (lambda: torch.tensor([1]) // 0, "ZeroDivisionError"),
        (lambda: torch.tensor([1]) ** -1, "negative integer powers"),
        (lambda: torch.tensor([1]).add(1, alpha=0.5), "alpha must not be a floating point"),
        (lambda: 1 - torch.tensor([True]), "with a bool tensor"),
        (lambda: torch.ones(1) & 1, "not implemented for 'Float'"),
        (lambda: torch.ones(1).clamp(), "At least one"),
        (lambda: torch.ones(1).masked_fill(torch.ones(1), 0), "boolean masks"),
        (lambda: torch.ones(1).half().masked_fill(torch.tensor(True), -1e9), "overflow"),
        (lambda: torch.lt(1, torch.ones(1)), "cannot be called"),
        (lambda: torch.pow(2, 3), "cannot be called"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(RuntimeError, match=message):
        call()


@pytest.mark.parametrize("write", [lambda x: x.relu_(), lambda x: x.add_(x), lambda x: x.mul_(2)])
def test_common_writes_make_no_temporary(write):
    x = torch.ones(1 << 20)
    write(x)
    tracemalloc.start()
    write(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 8


def _sigmoid(x):
    return 1 / (1 + math.exp(-x))


ACTIVATIONS = {
    "sigmoid": _sigmoid,
    "silu": lambda x: x * _sigmoid(x),
    "gelu": lambda x: x * math.erfc(-x / math.sqrt(2)) / 2,
    "erf": math.erf,
    "elu": lambda x: x if x > 0 else math.expm1(x),
    "celu": lambda x: x if x > 0 else math.expm1(x),
    "selu": lambda x: 1.0507009873554805 * (x if x > 0 else 1.6732632423543772 * math.expm1(x)),
    "mish": lambda x: x * math.tanh(math.log1p(math.exp(x))),
    "softplus": lambda x: math.log1p(math.exp(x)),
    "log_sigmoid": lambda x: -math.log1p(math.exp(-x)),
    "leaky_relu": lambda x: max(x, x / 100),
    "relu6": lambda x: min(max(x, 0), 6),
    "hardtanh": lambda x: min(max(x, -1), 1),
    "hardsigmoid": lambda x: min(max(x / 6 + 0.5, 0), 1),
    "hardswish": lambda x: x * min(max(x / 6 + 0.5, 0), 1),
    "hardshrink": lambda x: x * (abs(x) > 0.5),
    "softshrink": lambda x: math.copysign(max(abs(x) - 0.5, 0), x),
}


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize(("element", "tolerance"), [(np.float32, 5e-7), (np.float64, 1e-14)])
@pytest.mark.parametrize("shape", [(), (9,), (1000,)])
def test_activation(name, element, tolerance, shape):
    x = uniform(*shape, low=-9, high=9).astype(element)
    found = getattr(aten, name)(torch.from_numpy(x)).numpy()
    assert (found.dtype, found.shape) == (element, shape)
    expected = [ACTIVATIONS[name](float(value)) for value in x.flat]
    np.testing.assert_allclose(found.ravel(), expected, tolerance, tolerance)


@pytest.mark.parametrize(
    "view", [lambda x: x, lambda x: x.permute(2, 0, 1), lambda x: x[:1, ::2].expand(9, -1, -1)]
)
def test_large_tensor_is_computed_in_blocks_whatever_its_strides(view):
    x = view(torch.from_numpy(uniform(5, 130, 120)))
    np.testing.assert_allclose(x.sigmoid().numpy(), 1 / (1 + np.exp(-x.numpy())))


ANALYTIC = [
    *("neg", "square", "reciprocal", "sqrt", "rsqrt", "exp", "exp2", "expm1", "log", "log2"),
    *("log10", "log1p", "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh"),
    *("asinh", "atanh", "sinc", "sigmoid"),
]


@pytest.mark.parametrize("name", [*ANALYTIC, "abs", "sgn", "angle", "conj_physical"])
def test_gradient_of_real_and_complex_function(name):
    x = uniform(3, low=0.2, high=0.8)
    check_gradients(getattr(torch, name), x + 1j * x[::-1])
    if name in ANALYTIC:
        check_gradients(getattr(torch, name), x, second_order=True)


@pytest.mark.parametrize("name", [*ACTIVATIONS, "relu", "glu", "frac", "abs"])
def test_gradient_of_activation(name):
    check_gradients(getattr(aten, name), uniform(6, low=-4, high=4), second_order=True)


@pytest.mark.parametrize(
    "function",
    [
        *(torch.mul, torch.div, torch.pow, torch.remainder, torch.fmod, torch.atan2, torch.hypot),
        *(torch.maximum, torch.fmin, torch.logaddexp, torch.logaddexp2, torch.xlogy, torch.ldexp),
        *(torch.clamp_min, torch.clamp_max, torch.copysign, torch.polar, torch.complex),
        lambda a, b: torch.add(a, b, alpha=2) * torch.sub(a, b, alpha=3) * torch.rsub(a, b),
        lambda a, b: 2 / a + 3**b + b**2.5,
        lambda a, b: a.clamp(b, b + 0.2) + a.clamp(0.8, 1.5),
        lambda a, b: a.lerp(b, a * b) + a.addcmul(b, a, value=2) + a.addcdiv(a, b, value=3),
        lambda a, b: torch.where(a > b, a, b * b).masked_fill(b > 1, b[0]),
        lambda a, b: (a - 1).prelu(b) + aten.gelu(a, approximate="tanh"),
        lambda a, b: (a * 1).mul_(b).sigmoid_(),
    ],
)
def test_gradient_of_broadcast_operands(function):
    a, b = uniform(2, 3, low=0.5), uniform(3, low=0.5)
    check_gradients(function, a, b, second_order=True)


def test_large_choices_of_zero_hide_what_is_not_finite():
    x = torch.tensor([float("nan"), -float("inf"), -0.0, 2.0]).repeat(1000)
    mask = torch.arange(4000) % 3 == 0
    expected = np.where(mask.numpy(), x.numpy(), np.float32(0)).tobytes()
    assert torch.where(mask, x, 0).numpy().tobytes() == expected
    assert x.masked_fill(~mask, 0).numpy().tobytes() == expected
