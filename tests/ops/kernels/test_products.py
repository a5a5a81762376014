"""Matrix products, einsum and distances."""

import numpy as np
import pytest
from arrays import assert_close, normal
from gradients import check_gradients

import embervm as torch

SHAPES = [(3,), (3, 3), (2, 3, 3), (2, 1, 3, 3)]


@pytest.mark.parametrize("right", SHAPES)
@pytest.mark.parametrize("left", SHAPES)
def test_matmul(left, right):
    a, b = normal(*left, dtype=complex), normal(*right, dtype=complex, seed=1)
    assert_close(a @ b, a.numpy() @ b.numpy())
    check_gradients(torch.matmul, a, b)


@pytest.mark.parametrize("batch", [(), (1,), (4,), (2, 2)])
def test_linear(batch):
    x, weight, bias = normal(*batch, 3), normal(2, 3), normal(2)
    expected = x.numpy() @ weight.numpy().T + bias.numpy()
    for dtype, tolerance in [(torch.float32, 1e-6), (torch.bfloat16, 0.05)]:
        found = torch.ops.aten.linear(x.to(dtype), weight.to(dtype), bias.to(dtype))
        assert found.dtype == dtype
        assert_close(found.double(), expected, tolerance)
    check_gradients(torch.ops.aten.linear, x, weight, bias, second_order=True)


def test_sums_with_products():
    c, a, b = normal(2), normal(3, 2, 4), normal(3, 4, 2)
    products = a.numpy() @ b.numpy()
    assert_close(c.baddbmm(a, b, beta=2, alpha=3), 2 * c.numpy() + 3 * products)
    assert_close(c.addbmm(a, b), c.numpy() + products.sum(0))
    assert_close(c.new_ones(1).addbmm_(a, b), 1 + products.sum(0))
    assert_close((c * np.nan).addmm(a[0], b[0], beta=0), products[0])
    check_gradients(lambda c, a, b: c.addbmm(a, b, beta=2, alpha=3), c, a, b)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ii", [(3, 3)]),
        ("iji->ji", [(3, 2, 3)]),
        ("b, A", [(2,), (3,)]),
        ("bhqd,bhkd->bhqk", [(2, 1, 3, 4), (2, 3, 2, 4)]),
        ("...ij,...j->i...", [(2, 1, 3, 4), (2, 4)]),
        ("ij,kl,jk,m->li", [(2, 3), (4, 2), (3, 4), (2,)]),
    ],
)
def test_einsum(equation, shapes):
    operands = [normal(*shape, seed=i) for i, shape in enumerate(shapes)]
    expected = np.einsum(equation, *(operand.numpy() for operand in operands))
    assert_close(torch.einsum(equation, *operands), expected)
    assert_close(torch.einsum(equation, operands), expected)
    check_gradients(lambda *tensors: torch.einsum(equation, *tensors), *operands)


def test_other_products():
    a, b, v = normal(2, 3), normal(3, 3), normal(3)
    x, y, z = a.numpy(), b.numpy(), v.numpy()
    assert_close(torch.einsum(a, [..., 0], b, [0, 1], [1, ...]), (x @ y).T)
    assert_close(torch.tensordot(a, b, ([1], [1])), x @ y.T)
    assert_close(torch.tensordot(a, v, 0), np.multiply.outer(x, z))
    assert_close(torch.linalg.multi_dot([a, b, b, v]), x @ y @ y @ z)
    assert_close(a.kron(v), np.kron(x, z))
    assert_close(torch.linalg.cross(a, b[:1]), np.cross(x, y[:1]))


@pytest.mark.parametrize(("count", "p"), [(4, 1.0), (4, 2.0), (30, 2.0)])
def test_distances(count, p):
    a, b = normal(count, 2), normal(3, 2)
    assert_close(torch.cdist(a, b, p), np.linalg.norm(a.numpy()[:, None] - b.numpy(), p, -1))
    assert_close(torch.pdist(b, p), np.linalg.norm((b[[0, 0, 1]] - b[[1, 2, 2]]).numpy(), p, -1))
    assert_close(torch.cosine_similarity(b, b * torch.tensor([[2], [-1], [0]])), [1, -1, 0])
    check_gradients(lambda b: torch.cdist(a, b, p), b)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: x @ x, r"cannot be multiplied \(2x3 and 2x3\)"),
        (lambda x: x @ x.t().float(), "same dtype"),
        (lambda x: torch.ops.aten.linear(x, x, x[:, 0].float()), "same dtype"),
        (lambda x: x[None].bmm(x.t().expand(2, 3, 2)), "equal batch sizes"),
        (lambda x: x.addmm(x, x.t()), "expanded size"),
        (lambda x: torch.einsum("ij,ji", x, x), "does not broadcast"),
        (lambda x: torch.einsum("i->i", x), "number of dimensions"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(RuntimeError, match=message):
        call(normal(2, 3))
