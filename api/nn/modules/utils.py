"""Sizes for each dimension, by the private names that libraries import. Scripts inline them."""

from embervm.nn.modules.layer import Sizes


def _repeated(x: Sizes, count: int) -> tuple[int, ...]:
    if isinstance(x, (list, tuple)):
        return tuple(x)
    return tuple([x] * count)  # type: ignore[list-item]


def _single(x: Sizes) -> tuple[int, ...]:
    return _repeated(x, 1)


def _pair(x: Sizes) -> tuple[int, ...]:
    return _repeated(x, 2)


def _triple(x: Sizes) -> tuple[int, ...]:
    return _repeated(x, 3)


def _quadruple(x: Sizes) -> tuple[int, ...]:
    return _repeated(x, 4)
