"""Linear algebra: factors multiply back to their matrix, and solutions satisfy their system."""

import math

import numpy as np
import pytest
from arrays import assert_close, normal
from gradients import check_gradients

import embervm as torch
from embervm import linalg

both_fields = pytest.mark.parametrize("dtype", [float, complex])
all_shapes = pytest.mark.parametrize("shape", [(3, 3), (2, 3), (3, 2)])


def _definite(a):
    return a @ a.mH + torch.eye(a.size(-2))


@both_fields
@all_shapes
def test_factors_multiply_back(shape, dtype):
    a = normal(2, *shape, dtype=dtype)
    (p, lower, upper), (q, r), (u, s, vh) = linalg.lu(a), linalg.qr(a), linalg.svd(a, False)
    packed, tau = a.geqrf()
    reflected = packed.ormqr(tau, packed.triu())
    for product in (p @ lower @ upper, q @ r, u * s[:, None] @ vh, a @ a.pinverse() @ a, reflected):
        assert_close(product, a)


@both_fields
def test_solvers_satisfy_the_system(dtype):
    a, b = normal(2, 5, 5, dtype=dtype), normal(5, 2, dtype=dtype)
    definite, upper = _definite(a), a.triu()
    for matrix, solution in [
        (a, linalg.solve(a, b)),
        (a, a.inverse() @ b),
        (a, linalg.lstsq(a, b[None]).solution),
        (a.mH, linalg.lu_solve(*linalg.lu_factor(a), b, adjoint=True)),
        (upper, linalg.solve_triangular(a, b, upper=True)),
        (definite, b.cholesky_solve(linalg.cholesky(definite))),
        (a + a.mT, linalg.ldl_solve(*linalg.ldl_factor(a + a.mT), b)),
    ]:
        assert_close(matrix @ solution, b.expand(2, 5, 2))


def test_a_zero_diagonal_needs_a_block_pivot():
    a = torch.tensor([[0.0, 1, 3], [1, 0, 2], [3, 2, 0]])
    factors = linalg.ldl_factor(a)
    assert factors.pivots.tolist() == [-3, -3, 3]
    assert_close(linalg.ldl_solve(*factors, a), np.eye(3), 1e-6)


@pytest.mark.torch
@both_fields
def test_pivots_are_those_of_pytorch(dtype):
    import torch as oracle

    a = normal(20, 6, 6, dtype=dtype)
    for name in ("lu_factor", "ldl_factor"):
        expected = getattr(oracle.linalg, name)(oracle.from_numpy(a.numpy()))
        for ours, theirs in zip(getattr(linalg, name)(a), expected):
            assert_close(ours, theirs.numpy())


def test_functions_of_a_matrix():
    turn = torch.tensor([[0.0, -20.0], [20.0, 0.0]], dtype=torch.float64)
    cos, sin = math.cos(20), math.sin(20)
    assert_close(turn.matrix_exp(), [[cos, -sin], [sin, cos]])
    assert_close(turn.matrix_power(-3), turn.numpy() / 20**4)
    assert_close(linalg.eigvals(turn).imag.sort().values, [-20, 20])
    assert_close(turn.det(), 400)
    assert linalg.matrix_rank(torch.ones(3, 3)).item() == 1


@pytest.mark.parametrize("order", ["fro", "nuc", 1, -1, 2, -2, math.inf])
def test_matrix_norms(order):
    a = normal(3, 3)
    assert_close(linalg.norm(a, order), np.linalg.norm(a.numpy(), order))
    assert_close(linalg.cond(a, order), np.linalg.cond(a.numpy(), order))


def test_failures_name_their_matrix():
    batch = torch.stack([torch.eye(2), torch.ones(2, 2)])
    for lenient, strict in [(linalg.inv_ex, linalg.inv), (linalg.cholesky_ex, linalg.cholesky)]:
        result, info = lenient(batch)
        assert (result[0].tolist(), info.tolist()) == ([[1, 0], [0, 1]], [0, 2])
        with pytest.raises(linalg.LinAlgError, match="Batch element 1"):
            strict(batch)
    with pytest.raises(RuntimeError, match="square matrices"):
        linalg.det(torch.ones(2, 3))


def _magnitudes(results):
    """What does not depend on the phases that a decomposition chooses."""
    return [result.abs() for result in results]


RECTANGULAR = {
    "lu": lambda a: linalg.lu(a)[1:],
    "qr": linalg.qr,
    "svd": lambda a: _magnitudes(linalg.svd(a, False)),
    "pinv": linalg.pinv,
}
SQUARE = {
    "inv": linalg.inv,
    "solve": lambda a: linalg.solve(a, a[0] * a[1]),
    "solve_triangular": lambda a: linalg.solve_triangular(a, a * a, upper=False, left=False),
    "det": lambda a: (a.det(), *a.slogdet()),
    "cholesky": lambda a: linalg.cholesky(_definite(a)).cholesky_inverse(),
    "eigh": lambda a: _magnitudes(linalg.eigh(a + a.mH)),
    "eig": lambda a: _magnitudes(linalg.eig(a)),
    "matrix_exp": linalg.matrix_exp,
}


@both_fields
@all_shapes
@pytest.mark.parametrize("name", RECTANGULAR)
def test_gradients_of_factors(name, shape, dtype):
    check_gradients(RECTANGULAR[name], normal(*shape, dtype=dtype))


@both_fields
@pytest.mark.parametrize("name", SQUARE)
def test_gradients_on_square_matrices(name, dtype):
    check_gradients(SQUARE[name], normal(3, 3, dtype=dtype))


def test_a_singular_determinant_has_a_gradient():
    check_gradients(linalg.det, np.array([[1.0, 2.0], [2.0, 4.0]]))
