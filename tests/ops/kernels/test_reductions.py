"""Reductions, softmax, scans, sorting, searching and statistics."""

import math

import numpy as np
import pytest
from arrays import assert_close, normal
from gradients import check_gradients

import embervm as torch

NAN, INF = math.nan, math.inf


@pytest.mark.parametrize("keepdim", [False, True])
@pytest.mark.parametrize("dims", [(0,), (1,), (-1,), (0, 1), (2, 1), (0, 2), (0, 1, 2)])
@pytest.mark.parametrize("shape", [(2, 3, 4), (9, 10, 11), (5000, 2, 1)])
def test_sums_agree_for_every_size_and_layout(shape, dims, keepdim):
    for x in (normal(*shape), normal(*shape).permute(2, 0, 1)):
        assert_close(x.sum(dims, keepdim), x.numpy().sum(dims, keepdims=keepdim))
        assert_close(x.mean(dims, keepdim), x.numpy().mean(dims, keepdims=keepdim))


def test_long_sums_keep_their_precision():
    tenths = torch.full((200_000, 2), 0.1)
    assert_close(tenths.sum(0), [20_000, 20_000], 1e-6)
    assert_close(tenths.cumsum(0)[-1], [20_000, 20_000], 1e-6)
    assert torch.ones(1000, dtype=torch.bfloat16).sum().item() == 1000
    assert tenths.var().item() == 0


def test_result_types():
    small = torch.tensor([200, 100], dtype=torch.uint8)
    assert (small.sum().item(), small.sum().dtype) == (300, torch.int64)
    assert small.sum(dtype=torch.uint8).item() == 44
    assert (small.any().dtype, small.float().all().dtype) == (torch.uint8, torch.bool)
    assert small.logsumexp(0).dtype == torch.float32
    assert torch.tensor([3 + 4j]).norm().dtype == torch.float32


@pytest.mark.parametrize("offset", [0, -30, -1e4, 85, 1e4])
def test_softmax_is_blind_to_an_offset(offset):
    x = torch.tensor([[0.0, 1.0, -INF], [2.0, 2.0, 2.0]]) + torch.tensor([[offset], [0]])
    expected = np.array([[1 / (1 + math.e), math.e / (1 + math.e), 0], [1 / 3] * 3])
    assert_close(x.softmax(1), expected, 1e-6)
    assert_close(x.t().log_softmax(0).exp(), expected.T, 1e-6)


def test_nan_ranks_above_numbers():
    x = torch.tensor([2.0, NAN, 1.0, 2.0])
    assert x.argsort().tolist() == [2, 0, 3, 1]
    assert x.argsort(descending=True).tolist() == [1, 0, 3, 2]
    assert (x.argmin().item(), x.max(0).indices.item()) == (1, 1)
    assert x.median().isnan() and x.quantile(0.1).isnan()
    assert (x.nanmedian().item(), x.nanquantile(0.25).item(), x.nansum().item()) == (2, 1.5, 5)


@pytest.mark.parametrize("size", [10, 300])
def test_topk_is_the_start_of_a_sort(size):
    x = normal(size, 3)
    assert_close(x.topk(4, 0).indices, np.argsort(-x.numpy(), 0)[:4])
    assert_close(x.topk(4, 0, largest=False).values, np.sort(x.numpy(), 0)[:4])


def _lists(results):
    return [result.tolist() for result in results]


def test_selecting_and_grouping():
    x = torch.tensor([3, 1, 3, 3, 2, 1])
    assert _lists(x.mode()) == [3, 3]
    assert _lists(x.kthvalue(3)) == [2, 4]
    assert _lists(x.cummin(0)) == [[3, 1, 1, 1, 1, 1], [0, 1, 1, 1, 1, 5]]
    assert _lists(x.unique(True, True, True)) == [[1, 2, 3], [2, 0, 2, 2, 1, 0], [2, 1, 3]]
    assert _lists(x.unique_consecutive(return_counts=True)) == [[3, 1, 3, 2, 1], [1, 1, 2, 1, 1]]
    assert x.view(3, 2).unique(dim=0).tolist() == [[2, 1], [3, 1], [3, 3]]
    assert x.bincount().tolist() == [0, 2, 1, 3]
    assert x.float().histc(2).tolist() == x.float().histogram(2).hist.tolist() == [2, 4]
    assert torch.isin(x, torch.tensor([2.0, 1.5])).tolist() == [False] * 4 + [True, False]


@pytest.mark.parametrize("side", ["left", "right"])
def test_searchsorted_searches_each_row(side):
    rows, values = normal(3, 7).round().sort().values, (normal(3, 9) * 2).round()
    expected = [np.searchsorted(*pair, side) for pair in zip(rows.numpy(), values.numpy())]
    assert_close(torch.searchsorted(rows, values, side=side), expected)


def test_statistics_agree_with_numpy():
    x, points = normal(3, 6), normal(6).sort().values
    a, shares = x.numpy(), torch.tensor([0.2, 0.7], dtype=torch.float64)
    assert_close(x.std(1), a.std(1, ddof=1))
    assert_close(x.var(0, correction=0, keepdim=True), a.var(0, keepdims=True))
    assert_close(x.quantile(shares, 1), np.quantile(a, [0.2, 0.7], 1))
    assert_close(x.cov(aweights=points.abs()), np.cov(a, aweights=abs(points.numpy())))
    assert_close(x.corrcoef(), np.corrcoef(a))
    assert_close(x.norm(3, 1), np.linalg.norm(a, 3, 1))
    assert_close(torch.trapezoid(x, points), np.trapezoid(a, points.numpy()))
    (slopes,) = torch.gradient(x, spacing=[points], dim=1, edge_order=2)
    assert_close(slopes, np.gradient(a, points.numpy(), axis=1, edge_order=2))


def test_closeness():
    a, b = torch.tensor([1.0, INF, NAN, 1.0]), torch.tensor([1.000001, INF, NAN, INF])
    assert a.isclose(b).tolist() == [True, True, False, False]
    assert a[:3].allclose(b[:3], equal_nan=True)
    assert a[:1].equal(torch.tensor([1])) and not a[:1].equal(a[0])


DIFFERENTIABLE = {
    "mean": lambda x: x.mean(1),
    "prod": lambda x: (x.prod(), x.prod(1)),
    "extremes": lambda x: (x.max(), x.amin(0), x.max(1)[0], x.cummax(1)[0]),
    "softmax": lambda x: (x.softmax(0), x.log_softmax(1), x.logsumexp(1)),
    "scans": lambda x: (x.cumsum(1), x.cumprod(1), x.logcumsumexp(1)),
    "ranks": lambda x: (x.sort()[0], x.topk(2)[0], x.median(), x.quantile(0.3, 1)),
    "moments": lambda x: (x.var(1), x.std()),
    "norms": lambda x: (x.norm(), x.norm(INF, 1), (x + 5).norm(3, 0)),
}


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_gradients(name):
    x = normal(2, 5)
    x[0, 1] = 0  # where the derivative of a product cannot be found by dividing
    check_gradients(DIFFERENTIABLE[name], x, second_order=True, tolerance=1e-4)


def test_ties_share_a_gradient_and_a_zero_norm_has_none():
    x = torch.tensor([0.0, 0.0], requires_grad=True)
    (x.max() + x.norm() + x.std()).backward()
    assert x.grad.tolist() == [0.5, 0.5]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: x.sum(2), IndexError, "Dimension out of range"),
        (lambda x: x.softmax(-3), IndexError, "Dimension out of range"),
        (lambda x: x.sum((0, -2)), RuntimeError, "multiple times"),
        (lambda x: x.long().mean(), RuntimeError, "floating point or complex"),
        (lambda x: x[:0].max(), RuntimeError, "Expected reduction dim"),
        (lambda x: x[:0].argmax(0), IndexError, "non-zero size"),
        (lambda x: x.topk(4), RuntimeError, "out of range"),
        (lambda x: x.quantile(1.5), RuntimeError, "in the range"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call(normal(2, 3))


@pytest.mark.parametrize("dims", [(0,), (1,), (2,), (0, 2), (0, 1, 2)])
@pytest.mark.parametrize("shape", [(4001, 3, 5), (2, 4096, 7), (3, 2, 50_021), (250, 31, 250)])
def test_sums_of_like_terms_do_not_drift(shape, dims):
    whole = torch.full(shape, 0.9)
    for x in (whole, whole.permute(2, 0, 1), whole[:, 1:], whole.to(torch.cfloat)):
        np.testing.assert_allclose(x.mean(dims).numpy(), 0.9, rtol=6e-7)
        count = math.prod(x.shape[dim] for dim in dims)
        kept = [1 if dim in dims else n for dim, n in enumerate(x.shape)]
        np.testing.assert_allclose(x.sum_to_size(kept).numpy(), 0.9 * count, rtol=6e-7)
        norms = torch.linalg.vector_norm(x, dim=dims)
        np.testing.assert_allclose(norms.numpy(), 0.9 * count**0.5, rtol=6e-7)


@pytest.mark.parametrize(
    "layer",
    [
        torch.nn.functional.instance_norm,
        lambda x: torch.nn.functional.batch_norm(x, None, None, training=True),
        lambda x: torch.nn.functional.group_norm(x, 2),
        lambda x: torch.nn.functional.layer_norm(x.flatten(2), [512 * 512]),
        lambda x: torch.nn.functional.rms_norm(x.flatten(2), [512 * 512], eps=1e-6),
        lambda x: torch.nn.functional.adaptive_avg_pool2d(x, 1),
        lambda x: torch.nn.functional.avg_pool2d(x, 512),
        lambda x: x.var((2, 3)),
    ],
)
def test_statistics_of_a_mostly_blank_page(layer):
    page = torch.full((1, 2, 512, 512), 0.9)
    page[..., 250:255, 100:400] = 0.0
    for x in (page, page.contiguous(memory_format=torch.channels_last)):
        np.testing.assert_allclose(layer(x).numpy(), layer(x.double()).numpy(), rtol=2e-6)


def test_small_probabilities_keep_their_digits():
    logits = torch.tensor([[-15.0, -101.0], [45.0, -41.0]])
    np.testing.assert_allclose(logits.softmax(1)[:, 1].numpy(), math.exp(-86), rtol=1e-6)


def test_counts_of_a_histogram_carry_no_gradient():
    x = torch.linspace(0, 1, 5, requires_grad=True)
    assert not any(t.requires_grad for t in (x.histc(2), *torch.histogram(x, 2)))
