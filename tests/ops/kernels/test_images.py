"""Pooling, resizing, warping and shuffling."""

import math

import numpy as np
import pytest
from gradients import check_gradients
from sampling import floats

import embervm
import embervm.nn.functional as F
from embervm.ops import aten

LINE = embervm.tensor([[[1.0, 5, 2, 4, 3]]])
ROW = LINE.unsqueeze(0)
POINTS = embervm.tensor([[[[-1.0, 0], [0.2, 0], [1.4, 0]]]])


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda: F.max_pool1d(-LINE, 3, 2, 1), [-1, -2, -3]),
        (lambda: F.max_pool1d(LINE, 2, ceil_mode=True), [5, 4, 3]),
        (lambda: F.max_pool1d(LINE, 2, 1, 1, 2, return_indices=True)[1], [1, 2, 1, 4, 3]),
        (lambda: F.max_pool1d(LINE * 0, 2, return_indices=True)[1], [0, 2]),
        (lambda: F.max_pool1d(LINE.masked_fill(LINE == 2, math.nan), 2), [5, math.nan]),
        (lambda: F.max_unpool1d(*F.max_pool1d(LINE, 2, return_indices=True), 2), [0, 5, 0, 4]),
        (lambda: F.avg_pool1d(LINE, 3, 2, 1), [2, 11 / 3, 7 / 3]),
        (lambda: F.avg_pool1d(LINE, 3, 2, 1, count_include_pad=False), [3, 11 / 3, 3.5]),
        (lambda: F.avg_pool1d(LINE, 2, ceil_mode=True), [3, 3, 3]),
        (lambda: F.avg_pool2d(ROW, (1, 5), divisor_override=2), [7.5]),
        (lambda: F.lp_pool1d(LINE, 2, 2), [26**0.5, 20**0.5]),
        (lambda: F.adaptive_avg_pool1d(LINE, 3), [3, 11 / 3, 3.5]),
        (lambda: F.adaptive_avg_pool2d(ROW, (None, 1)), [3]),
        (lambda: F.adaptive_max_pool1d(LINE, 3), [5, 5, 4]),
        (lambda: aten.fractional_max_pool2d(ROW, [1, 2], [1, 2], floats(1, 1, 2))[0], [5, 4]),
        (lambda: F.interpolate(LINE, 3), [1, 5, 4]),
        (lambda: F.interpolate(LINE, 3, mode="nearest-exact"), [1, 2, 3]),
        (lambda: F.interpolate(LINE, 2, mode="area"), [8 / 3, 3]),
        (lambda: F.interpolate(LINE, 3, None, "linear", True), [1, 2, 3]),
        (lambda: F.interpolate(LINE, None, 0.5, "linear"), [3, 3]),
        (lambda: F.interpolate(LINE, None, 0.5, "linear", None, True), [4, 3.75]),
        (lambda: aten.__interpolate(LINE, None, 0.5, "linear"), [4, 3.75]),
        (lambda: F.interpolate(ROW.byte(), (1, 2), mode="bilinear"), [4, 4]),
        (lambda: F.interpolate(ROW, (1, 9), None, "bicubic", True)[..., 3], [3.6875]),
        (lambda: F.interpolate(ROW, (1, 1), None, "bilinear", antialias=True), [11.6 / 3.8]),
        (lambda: F.grid_sample(ROW, POINTS), [0.5, 3, 0]),
        (lambda: F.grid_sample(ROW, POINTS, padding_mode="border"), [1, 3, 3]),
        (lambda: F.grid_sample(ROW, POINTS, "nearest", "reflection", True), [1, 2, 4]),
        (lambda: F.pixel_shuffle(embervm.arange(8).view(4, 1, 2), 2), [0, 2, 1, 3, 4, 6, 5, 7]),
        (lambda: F.channel_shuffle(embervm.arange(6).view(1, 6, 1), 2), [0, 3, 1, 4, 2, 5]),
    ],
)
def test_values(function, expected):
    np.testing.assert_allclose(function().flatten(), expected, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
@pytest.mark.parametrize("align_corners", [False, True])
def test_the_identity_grid_gives_the_image_back(mode, align_corners):
    image = floats(2, 3, 4, 5)
    grid = F.affine_grid(embervm.eye(2, 3).expand(2, 2, 3), image.shape, align_corners)
    found = F.grid_sample(image, grid, mode, align_corners=align_corners)
    np.testing.assert_allclose(found, image, atol=1e-5)


LAYERS = [
    lambda x: F.max_pool2d(x, 2, 1, 1),
    lambda x: F.max_pool3d(x, (1, 2, 2), ceil_mode=True),
    lambda x: F.avg_pool2d(x, 3, 2, 1, True, False),
    lambda x: F.adaptive_avg_pool2d(x, (2, 3)),
    lambda x: F.adaptive_avg_pool2d(x, 1),
    lambda x: F.adaptive_max_pool2d(x, (2, 3)),
    lambda x: F.interpolate(x, (4, 3)),
    lambda x: F.interpolate(x, (4, 3), mode="bicubic"),
    lambda x: F.interpolate(x, (2, 2), mode="lanczos", antialias=True),
    lambda x: F.pixel_unshuffle(x[..., 1:, :], 2),
    lambda x: F.grid_sample(x, x.permute(0, 2, 3, 1) * 3 - 1.5, "bilinear", "reflection"),
]


@pytest.mark.parametrize("layer", LAYERS)
def test_gradients_and_values_under_autograd(layer):
    image = floats(1, 2, 3, 4, dtype=np.float64)
    check_gradients(layer, image)
    np.testing.assert_allclose(layer(image.clone().requires_grad_()).detach(), layer(image))


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda: F.max_pool1d(LINE, 2, padding=2), RuntimeError, "at most half"),
        (lambda: F.avg_pool1d(LINE, 6), RuntimeError, "too small"),
        (lambda: F.interpolate(LINE), ValueError, "either size or scale_factor"),
        (lambda: F.interpolate(LINE, (2, 2)), ValueError, "spatial dimensions"),
        (lambda: F.interpolate(LINE, 2, mode="bilinear"), NotImplementedError, "3D input"),
        (lambda: F.interpolate(LINE.long(), 2, mode="linear"), RuntimeError, "Long"),
        (lambda: F.grid_sample(ROW, POINTS, "cubic"), ValueError, "mode"),
    ],
)
def test_refusals(function, error, message):
    with pytest.raises(error, match=message):
        function()
