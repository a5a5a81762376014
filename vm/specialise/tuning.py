"""Leaner NumPy for steps whose layouts are known."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from embervm.ops import dtypes, types
from embervm.ops.operator import Kernel, Kind, Operator
from embervm.ops.pointwise import cast
from embervm.ops.schema import Argument, Schema
from embervm.ops.tensor import box
from embervm.vm.specialise.trace import Call, Step, Symbol, Trace, map_symbols, symbols_in

_SMALL = 1 << 15  # elements; above this, a kernel's own overhead does not matter


def generated(name: str, kernel: Kernel, inputs: int, outputs: int) -> Operator:
    """An operator from arrays to fresh arrays, made for one place in one trace."""
    operator = Operator(f"prim::{name}", kernel, Kind.OPAQUE, adapted=True)
    parameters = tuple(Argument(f"a{i}", types.TENSOR) for i in range(inputs))
    operator.schema = Schema(operator.text, parameters, (Argument("", types.TENSOR),) * outputs)
    return operator


def promoted_operands(call: Call) -> tuple[dtypes.NumpyDtype, list[Any]] | None:
    """A pointwise call's common type, and its formula's arguments with constants as arrays of it."""
    operator = call.operator
    rule = getattr(operator.kernel, "operands", None)
    if rule is None or operator.formula is None or call.writes:
        return None
    args = list(operator.named(call.args).values())
    examples = map_symbols(args, lambda s: np.empty((1,) * len(s.layout.shape), s.layout.dtype))
    common = rule.common_type(operator.name, tuple(examples))
    for at, arg in enumerate(args[: rule.count]):
        if not isinstance(arg, Symbol) or arg.is_constant:
            args[at] = cast(arg.example._array if isinstance(arg, Symbol) else arg, common)
    return common, args


def _bare_formula(call: Call) -> Call | None:
    """Skip promotion, which has been done, and spare NumPy the broadcasting of constants."""
    result = call.result
    if call.operator.kind is not Kind.POINTWISE or not isinstance(result, Symbol):
        return None
    shape = result.layout.shape
    if not 0 < np.prod(shape) < _SMALL or not shape or not (promoted := promoted_operands(call)):
        return None
    common, args = promoted
    is_plain = common in (np.float32, np.float64)
    if not is_plain or any(symbol.layout.dtype != common for symbol in symbols_in(args)):
        return None
    for at, arg in enumerate(args):
        if isinstance(arg, np.ndarray):
            full = np.broadcast_to(arg, shape).copy() if arg.ndim else arg
            args[at] = Symbol(box(full), None, True)
    count = len(symbols_in(args))
    if not all(isinstance(arg, Symbol) for arg in args[:count]):
        return None
    names = {f"k{i}": arg for i, arg in enumerate(args[count:])}
    text = f"formula({', '.join([*(f'a{i}' for i in range(count)), *names])})"
    formula, rest = call.operator.formula, args[count:]
    assert formula
    operator = generated(call.operator.name[6:], lambda *arrays: formula(*arrays, *rest), count, 1)
    operator.expression = text, {"formula": formula, **names}
    return replace(call, operator=operator, args=args[:count])


def tuned(trace: Trace) -> Trace:
    steps: list[Step] = [(isinstance(s, Call) and _bare_formula(s)) or s for s in trace.steps]
    return replace(trace, steps=steps)
