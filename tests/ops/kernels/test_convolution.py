"""Convolutions and sliding windows, against sums written tap by tap."""

import numpy as np
import pytest
from gradients import check_gradients
from sampling import floats

import embervm
import embervm.nn.functional as F


def doubles(*shape, seed=0):
    return floats(*shape, low=-1, high=1, dtype=np.float64, seed=seed)


def tap_by_tap(image, weight, stride, padding, dilation, groups):
    rank = image.ndim - 2
    padded = np.pad(image, [(0, 0)] * 2 + [(padding, padding)] * rank)
    spans = [dilation * (k - 1) for k in weight.shape[2:]]
    total = 0
    for tap in np.ndindex(weight.shape[2:]):
        reads = [
            slice(t * dilation, n - span + t * dilation, stride)
            for t, n, span in zip(tap, padded.shape[2:], spans)
        ]
        pairs = zip(np.split(padded[..., *reads], groups, 1), np.split(weight[..., *tap], groups))
        total = total + np.concatenate([np.einsum("nc...,oc->no...", *pair) for pair in pairs], 1)
    return total


# input, weight, stride, padding, dilation, groups; between them they reach every plan
CASES = {
    "one window": ((1, 3, 1), (4, 3, 3), 1, 1, 1, 1),
    "few windows": ((1, 3, 4), (4, 3, 3), 2, 1, 1, 1),
    "few unpadded windows": ((1, 1, 20), (4, 1, 8), 4, 0, 1, 1),
    "pointwise": ((1, 3, 4, 5), (2, 3, 1, 1), 1, 0, 1, 1),
    "whole batch": ((3, 4, 5, 4), (6, 2, 2, 3), 2, 1, 1, 2),
    "tiles of rows": ((2, 16, 45, 40), (3, 16, 3, 3), 1, 2, 2, 1),
    "tiles of samples": ((9, 16, 12, 12), (3, 16, 3, 3), 1, 0, 1, 1),
    "depthwise": ((2, 40, 30, 20), (80, 1, 3, 3), 1, 1, 2, 40),
    "strided depthwise": ((2, 3, 9, 30), (3, 1, 3, 2), 2, 1, 1, 3),
    "small depthwise": ((2, 12, 5, 6), (12, 1, 3, 3), 2, 1, 1, 12),
    "volume": ((2, 2, 4, 5, 6), (3, 2, 2, 3, 2), 1, 1, 2, 1),
    "empty batch": ((0, 2, 5), (3, 2, 2), 1, 0, 1, 1),
}


@pytest.mark.parametrize("case", CASES)
def test_convolution_and_its_transpose(case):
    shape, weight_shape, stride, padding, dilation, groups = CASES[case]
    image, weight, bias = doubles(*shape), doubles(*weight_shape, seed=1), doubles(weight_shape[0])
    rank = len(shape) - 2
    found = getattr(F, f"conv{rank}d")(image, weight, bias, stride, padding, dilation, groups)
    linear = tap_by_tap(image.numpy(), weight.numpy(), stride, padding, dilation, groups)
    np.testing.assert_allclose(found, linear + bias.numpy().reshape(-1, *[1] * rank), atol=1e-12)
    assert found.is_contiguous()

    probe = doubles(*found.shape, seed=2)
    unused = [
        (n + 2 * padding - dilation * (k - 1) - 1) % stride
        for n, k in zip(shape[2:], weight_shape[2:])
    ]
    back = getattr(F, f"conv_transpose{rank}d")(
        probe, weight, None, stride, padding, unused, groups, dilation
    )
    assert np.vdot(back, image) == pytest.approx(np.vdot(probe, linear))


def test_same_padding_puts_the_odd_element_last():
    found = F.conv1d(embervm.tensor([[1.0, 2, 3]]), embervm.tensor([[[1.0, 10]]]), padding="same")
    assert found.tolist() == [[21, 32, 3]]


@pytest.mark.parametrize("hints", [3, 4])
def test_traced_spelling(hints):
    image, weight = doubles(1, 2, 5), doubles(3, 2, 2)
    found = embervm._convolution(
        image, weight, None, [1], [0], [1], False, [0], 1, *[False] * hints
    )
    assert found.equal(F.conv1d(image, weight))


def test_narrow_floats_round_once():
    image, weight = doubles(1, 8, 9).bfloat16(), doubles(2, 8, 3).bfloat16()
    assert F.conv1d(image, weight).equal(F.conv1d(image.float(), weight.float()).bfloat16())


def test_fold_adds_what_unfold_repeats():
    image = embervm.arange(6.0).reshape(1, 2, 3)
    blocks = F.unfold(image, 2)
    assert blocks.tolist() == [[0, 1], [1, 2], [3, 4], [4, 5]]
    assert F.fold(blocks, (2, 3), 2).tolist() == [[[0, 2, 2], [3, 8, 5]]]


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (lambda *operands: F.conv1d(*operands, 2, 1, 1, 2), [(2, 2, 4), (2, 1, 3), (2,)]),
        (lambda *operands: F.conv2d(*operands), [(1, 2, 2), (3, 1, 2, 1)]),
        (
            lambda *operands: F.conv_transpose1d(*operands, 1, 1, 1, 1, 2),
            [(1, 2, 3), (2, 1, 2), (1,)],
        ),
        (lambda blocks: F.unfold(F.fold(blocks, (2, 3), 2), 2, padding=1), [(4, 2)]),
    ],
)
def test_gradients(function, shapes):
    check_gradients(function, *[doubles(*shape) for shape in shapes], second_order=True)


@pytest.mark.parametrize(
    ("weight", "options", "message"),
    [
        (floats(2, 3, 2), {}, "to have 3 channels"),
        (floats(2, 2, 5), {}, "can't be greater"),
        (doubles(2, 2, 2), {}, "should be the same"),
        (floats(2, 2, 2), {"bias": floats(1)}, "bias of size"),
        (floats(2, 2, 2), {"stride": 0}, "stride"),
        (floats(2, 2, 2), {"padding": -1}, "negative padding"),
        (floats(2, 2, 2), {"padding": "same", "stride": 2}, "strided"),
    ],
)
def test_refusals(weight, options, message):
    with pytest.raises(RuntimeError, match=message):
        F.conv1d(floats(1, 2, 4), weight, **options)


def test_max_pooling_points_at_the_first_maximum_or_a_nan():
    x = embervm.tensor([1.0, 3.0, 3.0, 0.0, 0.0, 0.0, 5.0, 5.0]).view(1, 1, 8)
    assert embervm.max_pool1d_with_indices(x, 2, 1)[1].tolist() == [[[1, 1, 2, 3, 4, 6, 6]]]
    x[..., 4] = float("nan")
    assert embervm.max_pool1d_with_indices(x, 2, 1)[1].tolist() == [[[1, 1, 2, 4, 4, 6, 6]]]
