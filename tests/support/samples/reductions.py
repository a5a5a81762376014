from sampling import call, floats

import embervm


def _definite():
    return floats(3, 3) + 3 * embervm.eye(3)


def _lu():
    return embervm.linalg.lu_factor(_definite())


def _reflectors():
    return [call(floats(3, 2), floats(2)), call(floats(3, 2), floats(2), floats(3, 2))]


def _batches():
    return floats(2, 3, 4), floats(2, 4, 3)


def _bins():
    return [call(floats(5, 2), [2, 3]), call(floats(5, 1), [embervm.arange(3.0)])]


def _gradient():
    spacings = [{}, {"spacing": 2}, {"spacing": [2]}, {"spacing": [floats(3)]}]
    return [call(floats(3), dim=dim, **spacing) for spacing in spacings for dim in (0, [0])]


SAMPLES = {
    "bmm": lambda: [call(*_batches())],
    "baddbmm": lambda: [call(floats(2, 3, 3), *_batches())],
    "addbmm_": lambda: [call(floats(3, 3), *_batches())],
    "addbmm": lambda: [call(floats(3, 3), *_batches())],
    "mv": lambda: [call(floats(2, 3), floats(3))],
    "addmv": lambda: [call(floats(2), floats(2, 3), floats(3))],
    "addr": lambda: [call(floats(2, 3), floats(2), floats(3))],
    "bilinear": lambda: [call(floats(5, 3), floats(5, 4), floats(2, 3, 4))],
    "einsum": lambda: [call(equation, [floats(3, 3)]) for equation in ("ij", "ji", "ii")],
    "tensordot": lambda: [call(*_batches(), [0, 1], [0, 2])],
    "count_nonzero": lambda: [call(floats(2, 3), [0, 1])],
    "gradient": _gradient,
    "histogramdd": _bins,
    "_histogramdd_from_bin_tensors": _bins,
    "nuclear_norm": lambda: [call(floats(2, 3), [0, 1])],
    "linalg_norm": lambda: [call(floats(2, 3), "fro")],
    "linalg_cond": lambda: [call(_definite(), "fro")],
    "cholesky": lambda: [call(_definite())],
    "linalg_cholesky": lambda: [call(_definite())],
    "lu_unpack": lambda: [call(*_lu())],
    "lu_solve": lambda: [call(floats(3, 2), *_lu())],
    "linalg_lu_solve": lambda: [call(*_lu(), floats(3, 2))],
    "linalg_ldl_solve": lambda: [call(*embervm.linalg.ldl_factor(_definite()), floats(3, 2))],
    "linalg_tensorinv": lambda: [call(floats(4, 2, 2), 1)],
    "linalg_tensorsolve": lambda: [call(floats(4, 2, 2), floats(4))],
    "linalg_householder_product": _reflectors,
    "orgqr": _reflectors,
    "ormqr": _reflectors,
    "stft": lambda: [call(floats(32), 8, return_complex=True)],
    "istft": lambda: [call(floats(32).stft(8, return_complex=True), 8)],
}
