"""Giving an operator's results the order in memory that its declaration names."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import TypeAlias

from embervm.ops.core import arrays, layouts
from embervm.ops.core.dtypes import Array
from embervm.ops.core.layouts import Geometry, Rule
from embervm.ops.core.tensor import Tensor, map_tensors

Rules: TypeAlias = Rule | tuple[Rule | None, ...]  # one for all results, or one for each


def _geometry(tensor: Tensor) -> Geometry:
    return Geometry(tensor.shape, tensor.stride())


def _following(rule: Rule, result: Tensor, arguments: Sequence[object]) -> Tensor:
    if result.ndim < 2:
        return result
    order = rule(result.shape, *map_tensors(arguments, _geometry))
    if layouts.is_dense(_geometry(result), order):
        return result
    return result.permute(order).contiguous().permute(layouts.inverse(order))


def _arranger(rule: Rule | None, on_arrays: bool) -> Callable[[Array, Sequence[object]], object]:
    if rule is None:
        return lambda result, args: result
    if rule is layouts.row_major:
        contiguous = arrays.contiguous if on_arrays else lambda tensor: tensor.contiguous()
        return lambda result, args: contiguous(result)
    code = rule.__code__
    follow: Callable[..., object] = arrays.following if on_arrays else _following
    count = None if code.co_flags & inspect.CO_VARARGS else code.co_argcount - 1
    return lambda result, args: follow(rule, result, args[:count])


def ordered(
    kernel: Callable[..., Array], rules: Rules, results: int, on_arrays: bool
) -> Callable[..., object]:
    """`kernel`, whose fresh results are copied where they do not lie as the rules say."""
    each = rules if isinstance(rules, tuple) else (rules,) * results
    first, *_ = arrangers = [_arranger(rule, on_arrays) for rule in each]

    def one(*args: object) -> object:
        return first(kernel(*args), args)

    def several(*args: object) -> object:
        return tuple([arrange(result, args) for arrange, result in zip(arrangers, kernel(*args))])

    return one if results == 1 else several
