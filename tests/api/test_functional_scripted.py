"""Scripts inline `nn.functional`, and get what an eager call gets."""

import numpy as np
import pytest
from sampling import floats

import embervm
import embervm.nn.functional as F


def activations(x):
    x = F.leaky_relu(F.hardtanh(F.relu(x - 0.5, True), 0, 1), 0.1)
    return [F.softmax(x, 1), F.log_softmax(x, dim=-1), F.softmin(x), F.gelu(x), F.softsign(x)]


def dropouts(x):
    return [F.dropout(x, 0.5, False), F.dropout1d(x[0], training=False), F.dropout3d(x, 0.0)]


def norms(x):
    return [
        F.batch_norm(x, None, None, training=True),
        F.instance_norm(x),
        F.layer_norm(x, (4,)),
        F.group_norm(x, 2),
        F.local_response_norm(x, 2),
        F.normalize(x),
        F.normalize(x, 1, [2, 3]),
    ]


def pools(x):
    maxima, places = F.max_pool2d(x, 2, return_indices=True)
    return [
        F.max_pool2d(x, (2, 1), padding=[1, 0]),
        F.avg_pool2d(x, 2),
        F.lp_pool2d(x, 2, 2),
        F.max_unpool2d(maxima, places, 2),
        F.max_unpool2d(maxima, places, 2, output_size=x.size()),
        F.adaptive_avg_pool2d(x, 1),
        F.adaptive_avg_pool2d(x, (None, 3)),
        F.adaptive_max_pool2d(x, [2, 3]),
        F.fractional_max_pool2d(x, 2, output_ratio=0.5, _random_samples=x[:, :, 0, :2]),
    ]


def resizes(x):
    grid = F.affine_grid(x[:, 0, :2, :3], x.size())
    return [
        F.interpolate(x, scale_factor=2),
        F.interpolate(x[0], 3, mode="linear"),
        F.interpolate(x, x.shape[2:], mode="area"),
        F.interpolate(x, (3, 2), mode="bicubic", antialias=True),
        F.interpolate(x, None, (1.5, 0.5), "bilinear", True, True),
        F.grid_sample(x, grid, padding_mode="border"),
        F.fold(F.unfold(x, 2), 4, 2),
        F.pad(x[0], (1, 1), "reflect"),
    ]


def losses(x):
    a, b, classes = x[0, 0], x[1, 1], x[0, 1].argmax(1)
    return [
        F.mse_loss(a, b),
        F.l1_loss(a, b, reduction="none", weight=a),
        F.cross_entropy(a, classes, reduce=False),
        F.binary_cross_entropy(a, b),
        F.kl_div(a, b, reduction="batchmean"),
        F.gaussian_nll_loss(a, b, 0.5),
        F.multilabel_soft_margin_loss(a, b),
        F.triplet_margin_with_distance_loss(a, b, a * b),
        F.linear_cross_entropy(a, b, classes),
    ]


def embeddings(x):
    table, indices = x[0, 0].clone(), x[0].argmax(2)
    return [
        F.embedding(indices, table, -1, 1.0),
        F.embedding_bag(indices, table),
        F.embedding_bag(indices[0], table, embervm.arange(2), mode="max"),
    ]


def attention(x):
    tokens, packed = x[0], x.view(-1, 4)[:12]
    output, weights = F.multi_head_attention_forward(
        tokens,
        tokens,
        tokens,
        4,
        2,
        packed,
        None,
        None,
        None,
        True,
        0.0,
        x[0, 0],
        None,
        key_padding_mask=x[0, 0, :, :2] > 0.8,
        attn_mask=x[1, 1, :2, :2],
    )
    assert weights is not None
    return [output, weights]


@pytest.mark.parametrize(
    "function", [activations, dropouts, norms, pools, resizes, losses, embeddings, attention]
)
def test_scripted_as_eager(function):
    image = floats(2, 2, 4, 4)
    for found, expected in zip(embervm.script(function)(image), function(image), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6, equal_nan=False)
