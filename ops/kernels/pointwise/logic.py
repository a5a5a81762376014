"""Elementwise comparisons, tests of values, and operators on truth values and bits."""

from __future__ import annotations

from typing import Any

import numpy as np

from embervm.ops.dispatch.functions import wrapper
from embervm.ops.registry.operator import Tag
from embervm.ops.registry.pointwise import Domain, Promotion, binary, of_two, pointwise, unary
from embervm.ops.registry.table import synonym


def _comparison(name: str, ufunc: np.ufunc, domain: Domain, *synonyms: str) -> None:
    formula, exact = of_two(ufunc), Promotion.EXACT
    binary(f"{name}.Tensor", formula, promotion=exact, domain=domain, numbers="right")
    reflected = f"aten::{name}.Scalar_Tensor(Scalar self, Tensor other) -> Tensor"
    tags = frozenset({Tag.script_only})
    pointwise(reflected, operands=2, promotion=exact, domain=domain, grads={}, tags=tags)(formula)
    synonym(f"aten::{name}", *(f"aten::{other}" for other in synonyms))


_comparison("eq", np.equal, Domain.ANY)
_comparison("ne", np.not_equal, Domain.ANY, "not_equal")
_comparison("lt", np.less, Domain.ORDERED, "less")
_comparison("le", np.less_equal, Domain.ORDERED, "less_equal")
_comparison("gt", np.greater, Domain.ORDERED, "greater")
_comparison("ge", np.greater_equal, Domain.ORDERED, "greater_equal")

unary("isnan", lambda self: np.isnan(self), inplace=False)
unary("isinf", lambda self: np.isinf(self), inplace=False)
unary("isfinite", lambda self: np.isfinite(self), inplace=False)
unary("isreal", lambda self: self.imag == 0, inplace=False)

_REAL_TEST: dict[str, Any] = {"domain": Domain.ORDERED, "inplace": False}
unary("isposinf", lambda self: self == np.inf, **_REAL_TEST)
unary("isneginf", lambda self: self == -np.inf, **_REAL_TEST)
unary("signbit", lambda self: np.signbit(self), **_REAL_TEST)

unary("logical_not", lambda self: np.logical_not(self))
binary("logical_and", of_two(np.logical_and))
binary("logical_or", of_two(np.logical_or))
binary("logical_xor", of_two(np.logical_xor))


def _bitwise(name: str, ufunc: np.ufunc, domain: Domain, special: str) -> None:
    binary(f"bitwise_{name}.Tensor", of_two(ufunc), domain=domain, numbers="either")
    synonym(f"aten::bitwise_{name}", f"aten::__{special}__")
    synonym(f"aten::bitwise_{name}_", f"aten::__i{special}__")


unary("bitwise_not", lambda self: ~self, domain=Domain.INTEGRAL)
_bitwise("and", np.bitwise_and, Domain.INTEGRAL, "and")
_bitwise("or", np.bitwise_or, Domain.INTEGRAL, "or")
_bitwise("xor", np.bitwise_xor, Domain.INTEGRAL, "xor")
_bitwise("left_shift", np.left_shift, Domain.INTEGER, "lshift")
_bitwise("right_shift", np.right_shift, Domain.INTEGER, "rshift")


@wrapper("_assert")
def assert_(condition: object, message: str) -> None:
    if not condition:
        raise AssertionError(message)
