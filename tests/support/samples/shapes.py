from sampling import call, flags, floats, integers

import embervm


def _one_element():
    return [call(floats()), call(integers())]


def _complex():
    return [call(floats(3, 2).view_as_complex())]


def _from_parts():
    parts = [floats(), 0.5, 1, True]
    return [call(floats())] + [call(first, second) for first in parts for second in parts]


def _spaced():
    return [call(first, second, 3) for first in (0, floats()) for second in (1, floats())]


def _combining(reduce):
    return lambda: [
        call(floats(3, 3), 0, integers(3, 3), src, reduce=reduce) for src in (floats(3, 3), 2)
    ]


def _padded(dims):
    return lambda: [call(floats(2, *[3] * dims), [1] * 2 * dims)]


# Each row holds names, and samples that suit them all.
_ROWS = {
    "item is_nonzero Int Float Bool ScalarImplicit FloatImplicit IntImplicit": _one_element,
    "Complex": _from_parts,
    "imag view_as_real view_as_real_copy": _complex,
    "view_as_complex view_as_complex_copy": lambda: [call(floats(3, 2))],
    "view view_copy reshape _unsafe_view": lambda: [call(floats(2, 3), [3, 2])],
    "expand expand_copy broadcast_to": lambda: [call(floats(1, 3), [2, 3])],
    "permute permute_copy flip squeeze squeeze_ squeeze_copy": lambda: [call(floats(1, 3), [1, 0])],
    "unflatten": lambda: [call(floats(6), 0, [2, 3])],
    "movedim": lambda: [call(floats(2, 3), [0], [1])],
    "narrow": lambda: [call(floats(4), 0, embervm.tensor(1), 2)],
    "split split_copy split_with_sizes split_with_sizes_copy unsafe_split_with_sizes": lambda: [
        call(floats(3), [1, 2])
    ],
    "dsplit": lambda: [call(floats(1, 1, 2), 2), call(floats(1, 1, 2), [1])],
    "fill fill_": lambda: [call(floats(3), floats())],
    "select_scatter": lambda: [call(floats(2, 3), floats(3), 0, 1)],
    "diagonal_scatter": lambda: [call(floats(2, 3), floats(2))],
    "as_strided_scatter": lambda: [call(floats(2, 3), floats(2), [2], [2], 1)],
    "empty_permuted": lambda: [call([2, 3], [1, 0])],
    "linspace logspace": _spaced,
    "meshgrid": lambda: [call([floats(2), floats(3)], indexing="xy")],
    "scatter": _combining("add"),
    "scatter_reduce": _combining("amax"),
    "index_fill": lambda: [call(floats(3), 0, integers(2), floats())],
    "index_reduce": lambda: [call(floats(3), 0, integers(2), floats(2), "prod")],
    "masked_scatter": lambda: [call(floats(3), flags(3), floats(4))],
    **{f"reflection_pad{n}d replication_pad{n}d": _padded(n) for n in (2, 3)},
}
SAMPLES = {name: make for names, make in _ROWS.items() for name in names.split()}
