"""Normalisation, losses and embeddings."""

import itertools
import math

import numpy as np
import pytest
from gradients import check_gradients
from sampling import floats

import embervm
import embervm.nn.functional as F
from embervm import tensor

X, WEIGHT, BIAS = (
    floats(*shape, dtype=np.float64, seed=i) for i, shape in enumerate([(2, 4, 4), (4,), (4,)])
)
x, weight, bias = X.numpy(), WEIGHT.numpy(), BIAS.numpy()
CLASSES = tensor([[0, 3, -100, 1], [2, 2, 0, 1]])


def standard(array, axes):
    return (array - array.mean(axes, keepdims=True)) / np.sqrt(
        array.var(axes, keepdims=True) + 1e-5
    )


def by_channel(array):
    return array * weight[:, None] + bias[:, None]


NORMS = [
    (lambda x, w, b: F.layer_norm(x, [4], w, b), standard(x, 2) * weight + bias),
    (lambda x, w, b: F.layer_norm(x[0, 0], [4], w, b), standard(x[0, 0], 0) * weight + bias),
    (lambda x, w, b: F.layer_norm(x, [4, 4]), standard(x, (1, 2))),
    (lambda x, w, b: F.rms_norm(x, [4], w), x / np.sqrt((x * x).mean(2, keepdims=True)) * weight),
    (
        lambda x, w, b: F.group_norm(x, 2, w, b),
        by_channel(standard(x.reshape(4, 8), 1).reshape(x.shape)),
    ),
    (lambda x, w, b: F.instance_norm(x, None, None, w, b), by_channel(standard(x, 2))),
    (lambda x, w, b: F.batch_norm(x, None, None, w, b, True), by_channel(standard(x, (0, 2)))),
    (
        lambda x, w, b: F.batch_norm(x, BIAS, WEIGHT, w, b, eps=0.0),
        by_channel((x - bias[:, None]) / weight[:, None] ** 0.5),
    ),
    (
        lambda x, w, b: embervm._weight_norm(x[0], w, 1),
        x[0] / np.linalg.norm(x[0], axis=0) * weight,
    ),
]


@pytest.mark.parametrize(("norm", "expected"), NORMS)
def test_norm(norm, expected):
    np.testing.assert_allclose(norm(X, WEIGHT, BIAS), expected)
    np.testing.assert_allclose(norm(X.clone().requires_grad_(), WEIGHT, BIAS).detach(), expected)
    check_gradients(norm, X, WEIGHT, BIAS)


def test_standardizing_has_a_second_derivative():
    check_gradients(lambda rows: F.layer_norm(rows, [4]), X[0, :2], second_order=True)


@pytest.mark.parametrize("taped", [False, True])
def test_training_updates_the_running_statistics(taped):
    mean, variance = embervm.zeros(4).double(), embervm.ones(4).double()
    F.batch_norm(X.clone().requires_grad_(taped), mean, variance, training=True, momentum=0.25)
    np.testing.assert_allclose(mean, x.mean((0, 2)) / 4)
    np.testing.assert_allclose(variance, 0.75 + x.var((0, 2), ddof=1) / 4)


A, B = tensor([0.5, 2.0]), tensor([1.0, -1.0])
SCORES = tensor([[1.0, 3.0], [1.0, 1.0]]).log()


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda: F.mse_loss(A, B), 4.625),
        (lambda: F.mse_loss(A, B, reduce=False), [0.25, 9]),
        (lambda: F.l1_loss(A, B, size_average=False), 3.5),
        (lambda: F.smooth_l1_loss(A, B, reduction="none", beta=2.0), [0.0625, 2]),
        (lambda: F.huber_loss(A, B, "none", 2.0), [0.125, 4]),
        (lambda: F.hinge_embedding_loss(A, B, 3.0), 0.75),
        (lambda: F.margin_ranking_loss(A, -A, B), 2),
        (
            lambda: F.binary_cross_entropy(tensor([0.0, 0.5]), tensor([1.0, 1])),
            50 + math.log(2) / 2,
        ),
        (lambda: F.binary_cross_entropy_with_logits(tensor(-200.0), tensor(1.0)), 200),
        (lambda: F.kl_div(SCORES, embervm.eye(2).flip(0), reduction="batchmean"), -math.log(3) / 2),
        (lambda: F.cross_entropy(SCORES, tensor([0, 1])), math.log(8) / 2),
        (lambda: F.cross_entropy(SCORES, tensor([0, 1]), A), math.log(8) / 2.5),
        (lambda: F.cross_entropy(SCORES, tensor([0, -100])), math.log(4)),
        (lambda: F.cross_entropy(SCORES[0], tensor(0), label_smoothing=1.0), math.log(16 / 3) / 2),
        (lambda: F.cross_entropy(SCORES, embervm.eye(2), reduction="sum"), math.log(8)),
        (lambda: F.multi_margin_loss(A, tensor(0)), 1.25),
        (lambda: F.multilabel_margin_loss(A, tensor([0, -1])), 1.25),
        (lambda: F.cosine_similarity(A, B, 0), -1.5 / math.sqrt(8.5)),
        (lambda: F.pairwise_distance(A, B, 1.0, 0.0), 3.5),
    ],
)
def test_loss(function, expected):
    np.testing.assert_allclose(function(), expected, rtol=1e-6)


def test_ctc_sums_over_every_alignment():
    scores = X[0, :, :3].log_softmax(1)
    total = sum(
        math.exp(scores.numpy()[range(4), path].sum())
        for path in itertools.product(range(3), repeat=4)
        if [label for label, _ in itertools.groupby(path) if label] == [1, 1]
    )
    found = F.ctc_loss(scores, tensor([1, 1]), [4], [2], reduction="sum")
    assert float(found) == pytest.approx(-math.log(total))
    assert F.ctc_loss(scores, tensor([1, 1]), [2], [2]) == math.inf


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.mse_loss(x[0], x[1, 0]),
        lambda x: F.huber_loss(x[0], x[1], delta=0.2),
        lambda x: F.binary_cross_entropy(x[0], x[1]),
        lambda x: F.cross_entropy(x, CLASSES),
        lambda x: F.cross_entropy(x, CLASSES, WEIGHT, reduction="none", label_smoothing=0.2),
        lambda x: F.ctc_loss(x.log_softmax(2), tensor([1, 2, 3]), [2, 2, 1, 2], [1, 1, 1, 0]),
        lambda x: F.embedding(tensor([[1, 3], [1, 0]]), x[0]),
        lambda x: F.embedding_bag(tensor([1, 3, 1, 0]), x[0], tensor([0, 3, 3]), mode="max"),
    ],
)
def test_gradients(function):
    check_gradients(function, X)


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_bags(mode):
    table, reduce = x[0], getattr(np, mode)
    found = F.embedding_bag(tensor([[1, 3], [0, 2]]), X[0], mode=mode)
    np.testing.assert_allclose(found, [reduce(table[[1, 3]], 0), reduce(table[[0, 2]], 0)])
    found = F.embedding_bag(tensor([1, 3, 2, 2]), X[0], tensor([0, 3]), mode=mode, padding_idx=2)
    np.testing.assert_allclose(found, [reduce(table[[1, 3]], 0), np.zeros(4)])


@pytest.mark.parametrize("mode", [0, 1, 2])
@pytest.mark.parametrize("padding", [None, 1, -4])
@pytest.mark.parametrize("offsets", [[0], [0, 0, 2, 2, 5], [0, 3, 7], [0, 1, 7, 7]])
def test_bags_are_the_same_with_and_without_a_gradient(mode, padding, offsets):
    table = tensor([[1.0, math.nan], [2, -1], [2, 5], [-3, 0]])
    for weighted, has_last in itertools.product({False, mode == 0}, {False, len(offsets) > 1}):
        for indices in (tensor([1, 3, 1, 2, 0, 0, 3]), tensor([1] * 7, dtype=embervm.int32)):
            factors = embervm.arange(7.0) if weighted else None
            rest = indices, tensor(offsets), False, mode, False, factors, has_last, padding
            plain = embervm.ops.aten.embedding_bag(table, *rest)
            tracked = embervm.ops.aten.embedding_bag(table.clone().requires_grad_(), *rest)
            for found, expected in zip(plain, tracked, strict=True):
                np.testing.assert_array_equal(found.numpy(), expected.detach().numpy(), strict=True)


def test_embedding_limits_the_rows_it_reads_and_leaves_padding_untrained():
    table = tensor([[3.0, 4.0]] * 3, requires_grad=True)
    F.embedding(tensor([0, 1, 1]), table, padding_idx=0, max_norm=1.0).sum().backward()
    np.testing.assert_allclose(table.detach(), [[0.6, 0.8], [0.6, 0.8], [3, 4]], rtol=1e-6)
    assert table.grad.tolist() == [[0, 0], [2, 2], [0, 0]]


def test_one_hot():
    assert F.one_hot(tensor([2, 0])).tolist() == [[0, 0, 1], [1, 0, 0]]


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda: F.embedding(tensor([-1]), X[0]), IndexError, "out of range"),
        (lambda: F.embedding(tensor([4]), X[0]), IndexError, "out of range"),
        (lambda: F.cross_entropy(SCORES, tensor([0, 2])), IndexError, "Target 2 is out of bounds"),
        (lambda: F.cross_entropy(SCORES, tensor([0])), ValueError, "batch_size"),
        (lambda: F.mse_loss(A, B, reduction="max"), ValueError, "not a valid value"),
        (lambda: F.layer_norm(X, [3]), RuntimeError, "normalized_shape"),
        (lambda: F.layer_norm(X, [4], WEIGHT.float()), RuntimeError, "scalar type"),
        (lambda: F.group_norm(X, 3), RuntimeError, "divisible"),
        (lambda: F.batch_norm(X, BIAS[:1], WEIGHT), RuntimeError, "should contain 4 elements"),
    ],
)
def test_refusals(function, error, message):
    with pytest.raises(error, match=message):
        function()


@pytest.mark.parametrize("dtype", [embervm.float16, embervm.bfloat16])
def test_narrow_floats_keep_their_type(dtype):
    narrow = X.to(dtype)
    results = F.nll_loss(narrow, CLASSES), F.mse_loss(narrow, narrow), F.layer_norm(narrow, [4])
    assert [result.dtype for result in results] == [dtype] * 3
