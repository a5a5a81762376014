"""An operator's call in the loop IR: by its formula, its view's rule, or its decomposition."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from embervm.ops.core import quantizer
from embervm.ops.core.modes import recorded_by
from embervm.ops.core.tensor import Tensor, box, map_tensors, tensors_in
from embervm.ops.registry.operator import Kind, Operator, Tag, parameter_names
from embervm.ops.symbolic.dims import Dim, NotSymbolic, Scalar, refuse
from embervm.ops.symbolic.loops import Expr, as_expr, for_promotion, require


def _writes(operator: Operator, args: Sequence[object]) -> bool:
    return any(args[at] is not None for at in operator.written) and operator.is_active(args)


def expand(operator: Operator, args: Sequence[Any]) -> Any:
    """The results for arguments that hold `Expr`s. Of a write, the new value of its target."""
    operator = operator.overwrites or operator
    if _writes(operator, args):
        require(operator.written == (0,) and isinstance(args[0], Expr), f"{operator.name}'s writes")
        value = expand(operator.functional, args) if operator.functional else _own(operator, args)
        is_rescaled = isinstance(value, Expr) and value.dtype.names and value.dtype != args[0].dtype
        require(not is_rescaled, "a write on another scale")
        return as_expr(value, args[0].dtype).broadcast_to(args[0].shape)
    is_random = Tag.nondeterministic_seeded in operator.tags and operator.is_active(args)
    require(not is_random, "drawing random numbers")
    return _own(operator, args)


def _own(operator: Operator, args: Sequence[Any]) -> Any:
    rule = quantizer.RULES.get(operator.name)
    if rule and args and isinstance(args[0], Expr) and args[0].dtype.names:
        return rule(lambda *floats: _own(operator, floats), *args)
    named = operator.named(args) if operator.formula and not operator.adapted else {}
    if operator.operands:
        return _pointwise(operator, list(named.values()))
    if operator.formula and operator.adapted:
        return operator.formula(*args)
    if operator.formula:
        return operator.formula(*(named[name] for name in parameter_names(operator.formula)))
    if operator.kind is Kind.COMPOSITE or operator.decomposition:
        return _Expansion().run(operator, args)
    if operator.kind is Kind.VIEW:
        views = operator.adapt(operator.kernel)(*args)
        require(isinstance(views, Expr | list | tuple), "a view by strides")
        return views
    raise NotSymbolic(f"{operator.name} has no formula")


def _pointwise(operator: Operator, args: list[Any]) -> Expr:
    rule, formula = operator.operands, operator.formula
    assert rule and formula
    common = rule.common_type(operator.name, tuple(map(for_promotion, args)))
    working = rule.working_type(common)
    for at, arg in enumerate(args):
        if (at < rule.count and arg is not None) or isinstance(arg, Dim | Scalar):
            args[at] = as_expr(arg, working)
    result = as_expr(formula(*args))
    return result.astype(common) if result.dtype == working else result


class _Expansion:
    """Runs code that is written on Tensors, on Tensors that hold `Expr`s."""

    def __init__(self) -> None:
        self.writable: dict[int, Tensor] = {}  # those that it made, and of which it took no view

    def run(self, operator: Operator, args: Sequence[Any]) -> Any:
        code = operator.adapt(operator.decomposition or operator.kernel)
        with recorded_by(self, plain=True):
            return map_tensors(code(*map_tensors(args, box, Expr)), self.unboxed)

    @staticmethod
    def unboxed(tensor: Tensor) -> Expr:
        return as_expr(tensor._array) if isinstance(tensor._array, np.ndarray) else tensor._array

    def guess(self, tensor: Tensor) -> bool:
        refuse(tensor._array)

    def record(self, operator: Operator, args: Sequence[Any]) -> Any:
        result = expand(operator, map_tensors(args, self.unboxed))
        if _writes(operator, args):
            require(id(args[0]) in self.writable, f"{operator.name} on a view")
            args[0]._array = result
            return args[0]
        boxed = map_tensors(result, box, Expr)
        if all(source is None for source in operator.sources):
            self.writable |= {id(tensor): tensor for tensor in tensors_in(boxed)}
        else:
            for tensor in tensors_in(tuple(args)):
                self.writable.pop(id(tensor), None)
        return boxed
