"""Tensors as text, in the form that PyTorch prints."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from embervm.ops.core import dtypes
from embervm.ops.core.dtypes import Array
from embervm.ops.core.tensor import Parameter, Tensor


class _Options(NamedTuple):
    precision: int = 4
    threshold: float = 1000  # a tensor with more elements shows only its edges
    edgeitems: int = 3
    linewidth: int = 80
    sci_mode: bool | None = None


_PROFILES = {
    "default": _Options(),
    "short": _Options(precision=2, edgeitems=2),
    "full": _Options(threshold=math.inf),
}
_options = _Options()


def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Set how tensors print. `profile` is "default", "short" or "full"."""
    global _options
    if profile is not None and profile not in _PROFILES:
        raise ValueError(f"profile must be one of {list(_PROFILES)}, not {profile!r}")
    given: dict[str, Any] = {
        "precision": precision,
        "threshold": threshold,
        "edgeitems": edgeitems,
        "linewidth": linewidth,
    }
    changes = {name: value for name, value in given.items() if value is not None}
    _options = (_PROFILES[profile] if profile else _options)._replace(sci_mode=sci_mode, **changes)


@dataclass
class _Column:
    """One way to write all the numbers of a tensor, so that they line up."""

    width: int
    write: Callable[[Any], str]

    def cell(self, value: Any) -> str:
        return self.write(value).rjust(self.width)


def _column(values: Array) -> _Column:
    if values.dtype.kind == "c":
        real, imaginary = _column(values.real), _column(values.imag)

        def write(value: complex) -> str:
            tail = imaginary.write(value.imag)
            return f"{real.cell(value.real)}{'' if tail[0] == '-' else '+'}{tail}j"

        return _ComplexColumn(real.width + imaginary.width + 1, write)
    style: Callable[[Any], str] = str
    if dtypes.is_floating(values.dtype):
        values = values.astype(np.float64)
        values = values[np.isfinite(values) & (values != 0)]
        style = _float_style(np.abs(values))
    return _Column(max((len(style(value)) for value in values.ravel().tolist()), default=1), style)


class _ComplexColumn(_Column):
    def cell(self, value: Any) -> str:
        return self.write(value)  # only the real parts line up


def _float_style(magnitudes: Array) -> Callable[[float], str]:
    whole, scientific = bool((magnitudes == np.ceil(magnitudes)).all()), _options.sci_mode
    if not magnitudes.size:
        scientific = False
    elif scientific is None:
        low, high = float(magnitudes.min()), float(magnitudes.max())
        scientific = high / low > 1000 or high > 1e8 or low < 1e-4
    if whole and not scientific:
        return "{:#.0f}".format
    return f"{{:.{_options.precision}{'e' if scientific else 'f'}}}".format


def _nested(items: Any, cuts: list[bool], column: _Column, indent: int) -> str:
    """Nested lists as text; `cuts` says for each level whether its middle was left out."""
    if not cuts:
        return column.cell(items)
    parts = [_nested(item, cuts[1:], column, indent + 1) for item in items]
    innermost = len(cuts) == 1
    if cuts[0]:
        parts.insert(len(parts) // 2, " ..." if innermost and parts else "...")
    if innermost:
        count = max((_options.linewidth - indent) // (column.width + 2), 1)
        parts = [", ".join(parts[at : at + count]) for at in range(0, len(parts), count)]
    separator = "," + "\n" * max(len(cuts) - 1, 1) + " " * (indent + 1)
    return f"[{separator.join(parts)}]"


def _elements(array: Array, indent: int) -> str:
    if not array.size:
        return "[]"
    edge = _options.edgeitems
    cuts = [array.size > _options.threshold and length > 2 * edge for length in array.shape]
    for dim in np.flatnonzero(cuts):
        array = array[(*[slice(None)] * dim, np.r_[:edge, -edge:0])]
    return _nested(array.tolist(), cuts, _column(array), indent)


def _quantized_suffixes(tensor: Tensor) -> list[str]:
    found = [f"size={tuple(tensor.shape)}", f"dtype={tensor.dtype}"]
    found.append(f"quantization_scheme={tensor.qscheme()}")
    if tensor.qscheme() is dtypes.per_tensor_affine:
        return [*found, f"scale={tensor.q_scale()}", f"zero_point={tensor.q_zero_point()}"]
    scales, zero_points = tensor.q_per_channel_scales(), tensor.q_per_channel_zero_points()
    axis = tensor.q_per_channel_axis()
    return [*found, f"scale={scales}", f"zero_point={zero_points}", f"axis={axis}"]


def _suffixes(tensor: Tensor) -> list[str]:
    if tensor.is_quantized:
        return _quantized_suffixes(tensor)
    found, implied = [], [dtypes.numpy_dtype(None)]
    if tensor._array.size:
        implied += map(dtypes.number_dtype, (True, 1, 1j))
    elif tensor.ndim != 1:
        found.append(f"size={tuple(tensor.shape)}")
    if tensor._array.dtype not in implied:
        found.append(f"dtype={tensor.dtype}")
    if tensor.grad_fn is not None:
        found.append(f"grad_fn={tensor.grad_fn}")
    elif tensor.requires_grad:
        found.append("requires_grad=True")
    return found


def tensor_text(tensor: Tensor) -> str:
    prefix = "tensor(" if type(tensor) in (Tensor, Parameter) else f"{type(tensor).__name__}("
    values = tensor.dequantize() if tensor.is_quantized else tensor
    text = prefix + _elements(values._array, len(prefix))
    used = len(text) - text.rfind("\n") + 1
    for suffix in _suffixes(tensor):
        used += len(suffix) + 2
        if used > _options.linewidth:
            text, used = f"{text},\n{' ' * len(prefix)}{suffix}", len(prefix) + len(suffix)
        else:
            text += f", {suffix}"
    return text + ")"
