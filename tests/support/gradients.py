"""Checking derivatives against central differences."""

import numpy as np

import embervm

STEP = 1e-6


def _leaves(arrays):
    return [embervm.from_numpy(np.array(array)).requires_grad_() for array in arrays]


def _differentiable(results):
    results = [results] if isinstance(results, embervm.Tensor) else results
    return [r for r in results if r is not None and r.requires_grad]


def _weights(outputs):
    rng, weights = np.random.default_rng(0), []
    for output in outputs:
        real, imag = rng.uniform(0.5, 1.5, (2, *output.shape))
        weights.append(np.array(real + 1j * imag if output.dtype.is_complex else real))
    return weights


def _gradients(function, leaves, create_graph=False):
    outputs = _differentiable(function(*leaves))
    assert outputs, "no result requires grad"
    weights = [embervm.from_numpy(weight) for weight in _weights(outputs)]
    return embervm.autograd.grad(outputs, leaves, weights, None, create_graph, allow_unused=True)


def _loss(function, arrays):
    outputs = _differentiable(function(*_leaves(arrays)))
    pairs = zip(_weights(outputs), outputs)
    return sum(np.vdot(weight, output.numpy(force=True)).real for weight, output in pairs)


def _differences(function, arrays, which):
    array, found = arrays[which], np.zeros_like(arrays[which])
    for index in np.ndindex(array.shape):
        centre = array[index]
        for direction in (1, 1j) if array.dtype.kind == "c" else (1,):
            for side in (1, -1):
                array[index] = centre + side * direction * STEP
                found[index] += side * direction * _loss(function, arrays) / (2 * STEP)
        array[index] = centre
    return found


def check_gradients(function, *inputs, second_order=False, tolerance=1e-5):
    """Assert that `function` of tensors has the right gradient in each of `inputs`.

    Inputs are small float64 or complex128 tensors or arrays. There may be several results.
    """
    arrays = [np.array(x.numpy(force=True) if isinstance(x, embervm.Tensor) else x) for x in inputs]
    assert all(array.dtype in (np.float64, np.complex128) for array in arrays)
    for which, gradient in enumerate(_gradients(function, _leaves(arrays))):
        expected = _differences(function, arrays, which)
        found = np.zeros_like(expected) if gradient is None else gradient.numpy(force=True)
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(
            found, expected, tolerance, tolerance, equal_nan=False, err_msg=f"input {which}"
        )
    if second_order:

        def first_order(*leaves):
            # Cubing the results keeps the gradients of a linear function on the tape.
            def cubed(*tensors):
                return [r * r * r for r in _differentiable(function(*tensors))]

            return _gradients(cubed, leaves, create_graph=True)

        check_gradients(first_order, *arrays, tolerance=tolerance)
