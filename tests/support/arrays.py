"""Seeded tensors, and comparing tensors with NumPy's results."""

import numpy as np

import embervm


def normal(*shape, dtype=np.float64, seed=0):
    real, imag = np.random.default_rng([seed, *shape]).normal(size=(2, *shape))
    values = real + 1j * imag if np.dtype(dtype).kind == "c" else real
    return embervm.from_numpy(np.array(values, dtype))


def assert_close(tensor, expected, tolerance=1e-9):
    found, expected = tensor.numpy(force=True), np.asarray(expected)
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, tolerance, tolerance)
