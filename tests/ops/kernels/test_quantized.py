"""Quantized tensors, and the operators on them."""

import copy
import io

import numpy as np
import pytest
from quantized_calls import CALLS, Maker, operator

import embervm
from embervm.ops.kernels.quantized.convolution import PackedConv2d
from embervm.ops.kernels.quantized.recurrent import CellWeights

MAKE = Maker(embervm)
OPS = embervm.ops.quantized


def quantized(values, scale=0.5, zero_point=10):
    return embervm.quantize_per_tensor(embervm.tensor(values), scale, zero_point, embervm.quint8)


def numbers(value):
    """All that a result consists of, as arrays."""
    if isinstance(value, list | tuple):
        return [part for item in value for part in numbers(item)]
    if not getattr(value, "is_quantized", False):
        return [np.array(value)] if isinstance(value, int | float) or hasattr(value, "ndim") else []
    if str(value.qscheme()) == "torch.per_tensor_affine":
        return numbers([value.int_repr(), value.q_scale(), value.q_zero_point()])
    channels = value.q_per_channel_scales(), value.q_per_channel_zero_points()
    return numbers([value.int_repr(), *channels])


def test_values_round_to_even_and_saturate():
    q = quantized([-9.0, 0.25, 0.75, 1.0, 200.0])
    assert q.int_repr().tolist() == [0, 10, 12, 12, 255]
    assert q.dequantize().tolist() == [-5, 0, 1, 1, 122.5]
    assert (q.dtype, q.is_quantized, q[3].item()) == (embervm.quint8, True, 1.0)
    assert repr(q[2:4]) == (
        "tensor([1., 1.], size=(2,), dtype=torch.quint8,\n"
        "       quantization_scheme=torch.per_tensor_affine, scale=0.5, zero_point=10)"
    )


def test_the_scale_follows_views_and_copies(engine):
    @embervm.script
    def rearranged(q):
        return embervm.cat([q.t().contiguous().flatten(), q[1]]).relu()

    result = rearranged(quantized([[1.0, -2.0], [3.0, 4.0]]))
    assert (result.q_scale(), result.q_zero_point()) == (0.5, 10)
    assert result.dequantize().tolist() == [1, 3, 0, 4, 3, 4]


def test_a_write_into_a_part_keeps_the_scale_of_the_whole():
    q = quantized([1.0, 2.0, 3.0])
    q[:2] = quantized([4.0, 6.0], scale=2.0)
    q[2] = -1.0
    assert q.dequantize().tolist() == [4, 6, -1]


@pytest.mark.parametrize(
    "expression",
    [
        "q + q",
        "q * 2",
        "q.exp()",
        "q.sum()",
        "q @ q",
        "q.float()",
        "q.tril()",
        "q.softmax(0)",
        "torch.ones(2, 2).copy_(q)",
        "torch.cat([torch.ones(2, 2), q])",
        "torch.where(q.dequantize() > 1, q, 1.0)",
    ],
)
def test_float_operators_refuse_the_raw_integers(engine, expression):
    compute = embervm.jit.CompilationUnit(f"def f(q):\n    return {expression}\n").f
    q = quantized([[1.0, 2.0], [3.0, 4.0]])
    assert compute(q.dequantize()).numel()
    with pytest.raises(RuntimeError):
        compute(q)


def test_channels_cannot_be_rearranged():
    with pytest.raises(NotImplementedError, match="per channel"):
        MAKE.weight(3, 3).t().dequantize()


@pytest.mark.parametrize("tensor", [MAKE.input(2, 3).t(), MAKE.weight(3, 2), MAKE.table(4)])
def test_checkpoints_and_copies_keep_everything(tensor):
    embervm.save(tensor, stream := io.BytesIO())
    for twin in (embervm.load(io.BytesIO(stream.getvalue())), copy.deepcopy(tensor)):
        assert twin.dtype is tensor.dtype
        np.testing.assert_equal(numbers(twin), numbers(tensor))


def test_layers_stay_within_half_a_step_of_the_float_layers():
    x, weight, bias = MAKE.input(2, 4, 7, 7), MAKE.weight(6, 2, 3, 3), MAKE.floats(6)
    packed = OPS.conv2d_prepack(weight, bias, [2, 1], [1, 0], [1, 2], 2)
    expected = embervm.conv2d(x.dequantize(), weight.dequantize(), bias, [2, 1], [1, 0], [1, 2], 2)
    result = OPS.conv2d_relu(x, packed, 0.1, 3).dequantize()
    np.testing.assert_allclose(result, expected.relu(), atol=0.0501)


def test_long_sums_are_exact():
    steps = np.random.default_rng(0).integers(100, 128, (2, 40_000))
    steps[1, 20_000:] = -steps[1, :20_000]
    steps[0, 20_000:] = steps[0, :20_000]
    steps[0, 0] += 1
    x = embervm._make_per_tensor_quantized_tensor(embervm.tensor(steps[:1]).byte(), 1.0, 0)
    weight = embervm._make_per_tensor_quantized_tensor(embervm.tensor(steps[1:]).char(), 1.0, 0)
    assert OPS.linear(x, OPS.linear_prepack(weight), 1.0, 0).item() == steps[1, 0]


def test_a_packed_weight_is_a_copy_with_methods(engine):
    weight, bias, *options = MAKE.conv_arguments(2, transposed=False)
    packed, expected = OPS.conv2d_prepack(weight, bias, *options), bias.tolist()
    bias.zero_()

    @embervm.script
    def described():
        return packed.stride(), packed.groups(), packed.weight().size(), packed.unpack()[1]

    *options, unpacked = described()
    assert (options, unpacked.tolist()) == ([[2, 2], 2, [6, 2, 3, 3]], expected)


def restored(cls, state):
    made = object.__new__(cls)
    made.__setstate__(state)
    return made


def test_each_version_of_a_packed_convolution_is_read():
    x, weight, bias = MAKE.input(1, 4, 7, 7), MAKE.weight(6, 2, 3, 3), MAKE.floats(6)
    packed = OPS.conv2d_prepack(weight, bias, [2, 1], [1, 0], [1, 2], 2)
    options = [2, 2, 1, 1, 0, 1, 2, 0, 0, 2, 0]
    tensors = [embervm.tensor([number]) for number in options]
    for state in [
        (weight, bias, tensors[1:3], tensors[3:5], tensors[5:7], tensors[9]),
        ("2", [embervm.tensor(options).short(), weight], [bias]),
        (3, options, [None, weight, bias]),
    ]:
        results = (OPS.conv2d(x, p, 0.1, 50) for p in (restored(PackedConv2d, state), packed))
        np.testing.assert_equal(*map(numbers, results))
    with pytest.raises(RuntimeError, match="version 4"):
        restored(PackedConv2d, (4, options, [None, weight, bias]))


def test_the_oldest_recurrent_weights_are_read():
    weights = [MAKE.weight(12, size, per_channel=False) for size in (5, 4)]
    bias = MAKE.floats(12)
    tensors = [*(weight.int_repr() for weight in weights), bias, bias, bias, bias]
    old = restored(CellWeights, ("quantized", tensors, [0.0091] * 2, [2, 2], []))
    packed = [OPS.linear_prepack(weight, bias) for weight in weights]
    new = OPS.make_quantized_cell_params_dynamic(*packed, bias, bias)
    inputs, options = (MAKE.floats(3, 2, 5), MAKE.floats(1, 2, 4)), (True, 1, 0.0, *[False] * 3)
    results = (embervm.quantized_gru(*inputs, [each], *options) for each in (old, new))
    np.testing.assert_equal(*map(numbers, results))


def test_fake_quantization_passes_the_gradient_where_it_does_not_clamp():
    x = embervm.tensor([-3.0, 0.3, 0.8, 9.0], requires_grad=True)
    y = embervm.fake_quantize_per_tensor_affine(x, 0.5, 2, 0, 7)
    y.sum().backward()
    assert (y.tolist(), x.grad.tolist()) == ([-1, 0.5, 1, 2.5], [0, 1, 1, 0])


# These land exactly between two integers so often that the order of a sum decides.
AVERAGES = ("aten::mean", "aten::adaptive_avg_pool2d", "aten::upsample_bilinear2d")


@pytest.mark.torch
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("name", "arguments"), CALLS, ids=[name for name, _ in CALLS])
def test_operator_agrees_with_pytorch(name, arguments):
    import torch

    ours = numbers(operator(embervm, name)(*arguments(MAKE)))
    if name == "quantized::embedding_bag_unpack":  # PyTorch 2.13 gives uninitialised scales
        (packed,) = arguments(MAKE)
        theirs = numbers(Maker(torch).table(packed.bits))
        np.testing.assert_equal(ours[0], theirs[0])
        np.testing.assert_allclose(ours[1:], theirs[1:], rtol=2**-10)  # they pass through float16
        return
    theirs = numbers(operator(torch, name)(*arguments(Maker(torch))))
    for a, b in zip(ours, theirs, strict=True):
        steps = int(name in AVERAGES and a.dtype == np.uint8)
        np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-6 + steps, strict=True)
