"""Leaner NumPy for steps whose layouts are known."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from embervm.ops.core import dtypes, types
from embervm.ops.core.tensor import box
from embervm.ops.registry.operator import Kernel, Kind, Operator
from embervm.ops.registry.pointwise import cast
from embervm.ops.registry.schema import Argument, Schema
from embervm.vm.ir.primitives import generated
from embervm.vm.specialise.formulas import flattened
from embervm.vm.specialise.trace import (
    Call,
    Layout,
    Step,
    Symbol,
    Trace,
    live_steps,
    map_symbols,
    symbols_in,
)

_SMALL = 1 << 15  # elements; above this, a kernel's own overhead does not matter


def array_operator(name: str, kernel: Kernel, inputs: int, outputs: int) -> Operator:
    """An operator from arrays to fresh arrays, made for one place in one trace."""
    takes, results = [types.TENSOR] * inputs, [types.TENSOR] * outputs
    return generated(f"prim::{name}", kernel, Kind.OPAQUE, takes, results)


def inlined(name: str, text: str, inputs: int, /, **names: Any) -> Operator:
    """Such an operator from an expression of the project's own, which gives an array."""
    kernel = eval(f"lambda {', '.join(f'a{i}' for i in range(inputs))}: {text}", names)
    operator = array_operator(name, kernel, inputs, 1)
    operator.expression = text, names
    return operator


def promoted_operands(call: Call) -> tuple[dtypes.NumpyDtype, list[Any]] | None:
    """A pointwise call's common type, and its formula's arguments with constants cast to it."""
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
    formula, rest = call.operator.formula, args[count:]
    assert formula
    # NumPy is quickest when no operand has to be broadcast, even by leading ones.
    ranks = [len(arg.layout.shape) or len(shape) for arg in args[:count]]
    operands = [f"a{i}" + "[None]" * (len(shape) - rank) for i, rank in enumerate(ranks)]
    whole = f"formula({', '.join(operands)}, *rest)"
    flat = flattened(formula, operands, rest, result.layout)
    text, names = flat or (whole, {"formula": formula, "rest": rest})
    operator = inlined(call.operator.name[6:], text, count, **names)
    return replace(call, operator=operator, args=args[:count])


def _prepared_product(call: Call) -> Call | None:
    """A float32 product with a matrix is one `dot`, on weights laid out for it once."""
    name, result = call.operator.name, call.result
    if name not in ("aten::linear", "aten::matmul", "aten::mm"):
        return None
    left, right, bias = *call.args[:2], call.args[2] if len(call.args) > 2 else None
    is_plain = all(symbol.layout.dtype == np.float32 for symbol in symbols_in(call.args))
    if not is_plain or len(left.layout.shape) != 2 or len(right.layout.shape) != 2:
        return None
    if name != "aten::linear":
        return replace(call, operator=inlined("dot", "a0.dot(a1)", 2))
    is_small = (
        0 < np.prod(result.layout.shape) < _SMALL and np.prod(right.layout.shape) < 4 * _SMALL
    )
    if not (is_small and right.is_constant and bias is not None and bias.is_constant):
        return None
    addend = np.broadcast_to(bias.example._array, result.layout.shape).copy()
    names = {"matrix": right.example._array.T.copy(), "addend": addend, "add": np.add}
    return replace(
        call,
        operator=inlined("linear", "add(r := a0.dot(matrix), addend, r)", 1, **names),
        args=[left],
    )


def _prepared_convolution(call: Call) -> Call | None:
    """A small convolution is a gather by a fixed index and one `dot`."""
    if call.operator.name not in ("aten::conv1d", "aten::conv2d", "aten::_convolution"):
        return None
    given = dict(zip((p.name for p in call.operator.schema.parameters), call.args))
    source, weight, bias, result = (
        given["input"],
        given["weight"],
        given["bias"],
        call.result.layout,
    )
    is_plain = given["groups"] == 1 and not given.get("transposed") and call.operator.takes_arrays
    is_fixed = (
        weight.is_constant and (bias is None or bias.is_constant) and result.dtype == np.float32
    )
    outputs, _, *kernel = weight.layout.shape
    if not (is_plain and is_fixed and result.shape[: -len(kernel)] == (1, outputs)):
        return None
    places = result.shape[2:]
    if not 0 < np.prod(places) * np.prod(weight.layout.shape[1:]) < _SMALL // 4:
        return None
    stride, padding, dilation = (
        np.resize(given[n], len(kernel)) for n in ("stride", "padding", "dilation")
    )
    numbers = np.arange(np.prod(source.layout.shape)).reshape(source.layout.shape[1:])
    framed = np.pad(numbers, [(0, 0), *zip(padding, padding)], constant_values=-1)
    taps, starts = (np.indices(shape).reshape(len(kernel), -1) for shape in (kernel, places))
    spots = (taps.T * dilation).T[:, :, None] + (starts.T * stride).T[:, None]
    index = framed[(slice(None), *spots)].reshape(-1, starts.shape[1])
    is_used = (index >= 0).any(1)  # a tap that only ever meets padding is left out
    matrix = weight.example._array.reshape(outputs, -1)
    if not np.isfinite(matrix).all():
        return None
    names = {"matrix": matrix[:, is_used].copy(), "index": index[is_used], "shape": result.shape}
    padded = (names["index"] < 0).any()  # then index -1 finds a zero after the input's elements
    text = f"matrix.dot({'join((a0.ravel(), zero))' if padded else 'a0'}.take(index))"
    if bias is not None:
        names["addend"] = np.repeat(bias.example._array[:, None], starts.shape[1], 1)
        text = f"add(r := {text}, addend, r)"
    names |= {"join": np.concatenate, "zero": np.zeros(1, np.float32), "add": np.add}
    return replace(
        call, operator=inlined("convolution", f"{text}.reshape(shape)", 1, **names), args=[source]
    )


def _subscript(source: Layout, view: Symbol) -> tuple[Any, ...] | None:
    """The ints, slices and Nones that take the view, if such are all that it needs."""
    index: list[Any] = []
    wanted, shift = list(zip(view.layout.shape, view.layout.strides)), view.shift
    for extent, stride in zip(source.shape, source.strides):
        start, shift = divmod(shift, stride) if stride and extent > 1 else (0, shift)
        while wanted and wanted[0][0] == 1:
            index.append(wanted.pop(0) and None)
        size = wanted.pop(0)[0] if wanted and wanted[0][1] == stride and extent > 1 else None
        if not 0 <= start <= extent - (size or 1):
            return None
        index.append(start if size is None else slice(start, start + size))
    is_whole = not shift and all(size == 1 for size, _ in wanted)
    return (*index, *[None] * len(wanted), ...) if is_whole else None


def _subscripts(call: Call) -> list[Call] | None:
    """Whatever operator took the views, a constant subscript spares its checks."""
    source, views = next(iter(call.args), None), symbols_in(call.result)
    if not (call.is_view and isinstance(source, Symbol) and call.operator.grads):
        return None
    calls = []
    for view in views:
        is_alike = view.root is source.root and view.layout.dtype == source.layout.dtype
        index = _subscript(source.layout, view) if is_alike and all(view.layout.shape) else None
        if index is None:
            return None
        operator, alias = inlined("subscript", "a0[index]", 1, index=index), frozenset({"a"})
        viewed = (Argument("a0", types.TENSOR, aliases=alias),)
        operator.schema, operator.kind = Schema(operator.text, viewed, viewed), Kind.VIEW
        calls.append(replace(call, operator=operator, args=[source], result=view))
    return calls


def tuned(trace: Trace) -> Trace:
    steps: list[Step] = []
    for step in trace.steps:
        if isinstance(step, Call) and not step.has_numbers:
            steps += _subscripts(step) or [
                _bare_formula(step)
                or _prepared_product(step)
                or _prepared_convolution(step)
                or step
            ]
        else:
            steps.append(step)
    return replace(trace, steps=live_steps(steps, trace.result))
