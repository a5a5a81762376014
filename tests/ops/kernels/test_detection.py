"""torchvision's operators, against their definitions written out element by element."""

import itertools
import math

import numpy as np
import pytest

import embervm

VISION = embervm.ops.torchvision
RANDOM = np.random.default_rng(0)
IMAGES = RANDOM.normal(size=(2, 4, 7, 9))
REGIONS = np.array(
    [[0, 1.3, 0.4, 12.2, 9.1], [1, -7, -5, 25, 19], [1, 4, 4, 4.5, 4], [0, 40, 2, 50, 5]]
)


def bilinear(image, y, x):
    """With zeros all around."""
    near = itertools.product(range(image.shape[1]), range(image.shape[2]))
    return sum(image[:, i, j] * max(1 - abs(y - i), 0) * max(1 - abs(x - j), 0) for i, j in near)


def test_nms_keeps_a_box_that_only_a_suppressed_one_overlaps():
    boxes = embervm.tensor([[2.0, 0, 12, 10], [0, 0, 10, 10], [4, 0, 14, 10], [30, 30, 31, 31]])
    scores = embervm.tensor([0.8, 0.9, 0.7, 0.95])
    assert VISION.nms(boxes, scores, 0.5).tolist() == [3, 1, 2]
    assert VISION.nms(boxes[:0], scores[:0], 0.5).tolist() == []
    with pytest.raises(RuntimeError, match=r"\[N, 4\]"):
        VISION.nms(boxes[:, :3], scores, 0.5)


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("samples", [-1, 2])
def test_roi_align(aligned, samples):
    expected = np.zeros((len(REGIONS), 4, 2, 3))
    for result, (image, *corners) in zip(expected, REGIONS):
        left, top, right, bottom = np.array(corners) * 0.5 - 0.5 * aligned
        height, width = (max(side, 1 - aligned) for side in (bottom - top, right - left))
        down, across = (samples if samples > 0 else math.ceil(n) for n in (height / 2, width / 3))
        for i, j, a, b in np.ndindex(2, 3, down, across):
            y, x = (
                top + (i + (a + 0.5) / down) * height / 2,
                left + (j + (b + 0.5) / across) * width / 3,
            )
            if -1 <= y <= 7 and -1 <= x <= 9:
                value = bilinear(IMAGES[int(image)], np.clip(y, 0, 6), np.clip(x, 0, 8))
                result[:, i, j] += value / (down * across)
    found = VISION.roi_align(IMAGES, REGIONS, 0.5, 2, 3, samples, aligned)
    np.testing.assert_allclose(found, expected, atol=1e-12)


def test_roi_pool():
    expected = np.zeros((len(REGIONS), 4, 2, 3))
    for result, (image, *corners) in zip(expected, REGIONS):
        left, top, right, bottom = (int(c * 0.5 + math.copysign(0.5, c)) for c in corners)
        height, width = (bottom - top + 1) / 2, (right - left + 1) / 3
        for i, j in np.ndindex(2, 3):
            rows = [max(top + n, 0) for n in (int(i * height), math.ceil((i + 1) * height))]
            columns = [max(left + n, 0) for n in (int(j * width), math.ceil((j + 1) * width))]
            window = IMAGES[int(image), :, slice(*rows), slice(*columns)]
            result[:, i, j] = window.max((1, 2)) if window.size else 0
    np.testing.assert_equal(VISION.roi_pool(IMAGES, REGIONS, 0.5, 2, 3)[0].numpy(), expected)


@pytest.mark.parametrize(
    "pool",
    [
        lambda x: VISION.roi_align(x, REGIONS, 0.5, 2, 3, 2, True),
        lambda x: VISION.roi_pool(x, REGIONS, 0.5, 2, 3)[0],
    ],
)
def test_gradients_of_pooled_regions(pool):
    x, nudge = embervm.tensor(IMAGES, requires_grad=True), RANDOM.normal(size=IMAGES.shape) * 1e-7
    pool(x).square().sum().backward()
    change = pool(IMAGES + nudge).square().sum() - pool(IMAGES - nudge).square().sum()
    assert (x.grad * nudge).sum().item() == pytest.approx(change.item() / 2, rel=1e-5)


def test_deform_conv2d():
    weight, bias = RANDOM.normal(size=(6, 2, 3, 2)), RANDOM.normal(size=6)
    offset, mask = RANDOM.normal(size=(2, 2, 3, 2, 2, 4, 7)), RANDOM.random((2, 2, 3, 2, 4, 7))
    expected = np.zeros((2, 2, 3, 4, 7))
    for n, group, a, b, i, j in np.ndindex(mask.shape):
        y, x = offset[n, group, a, b, :, i, j] + (2 * i - 1 + a, j + 2 * b)
        taps = bilinear(IMAGES[n, 2 * group :][:2], y, x) * mask[n, group, a, b, i, j]
        expected[n, group, :, i, j] += weight[3 * group :][:3, :, a, b] @ taps
    shifts = offset.reshape(2, -1, 4, 7), mask.reshape(2, -1, 4, 7)
    found = VISION.deform_conv2d(IMAGES, weight, *shifts, bias, 2, 1, 1, 0, 1, 2, 2, 2, True)
    np.testing.assert_allclose(found, expected.reshape(2, 6, 4, 7) + bias[:, None, None], atol=1e-9)


def test_rotated_boxes_overlap_as_counted_on_a_grid():
    boxes = RANDOM.uniform([-1, -1, 1, 1, -180], [1, 1, 3, 3, 180], (5, 5))
    boxes = np.concatenate([boxes, [[0, 0, 2, 2, 0], [2, 0, 2, 2, 90], [0, 0, 1, 1, 0]]])
    x, y, width, height, angle = boxes.T[..., None]
    across, down = (axis.ravel() for axis in np.mgrid[-3.995:4:0.01, -3.995:4:0.01])
    cos, sin = np.cos(np.radians(angle)), np.sin(np.radians(angle))
    inside = abs((across - x) * cos - (down - y) * sin) < width / 2
    inside &= abs((across - x) * sin + (down - y) * cos) < height / 2
    expected = [[(a & b).sum() / (a | b).sum() for b in inside] for a in inside[:7]]
    np.testing.assert_allclose(VISION.box_iou_rotated(boxes[:7], boxes), expected, atol=2e-3)
