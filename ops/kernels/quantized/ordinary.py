"""What ordinary operators do to a quantized tensor.

Those that only move elements need no rule, and NumPy refuses those that compute and have none.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from embervm.ops.core.dtypes import Array
from embervm.ops.core.quantizer import (
    LIMITS,
    RULES,
    dequantize,
    integers_of,
    is_quantized,
    overwrite,
    per_tensor,
    quantizer_of,
    refuse,
    steps_of,
    uniform_quantizer_of,
)
from embervm.ops.core.tensor import map_tensors
from embervm.ops.registry.operator import Kernel
from embervm.ops.registry.variants import check_writable
from embervm.ops.symbolic import loops
from embervm.ops.symbolic.loops import Expr


def _values(args: Any) -> Any:
    return map_tensors(args, lambda a: dequantize(a) if is_quantized(a) else a, np.ndarray | Expr)


def _with_first(results: Any, change: Kernel) -> Any:
    """Further results, such as indices, are not quantized."""
    return (change(results[0]), *results[1:]) if isinstance(results, tuple) else change(results)


def _on_integers(kernel: Kernel, self: Array, *rest: Any) -> Any:
    """For operators that choose among elements."""
    if any(isinstance(other, np.ndarray | Expr) for other in rest):
        refuse(kernel)
    return _with_first(kernel(integers_of(self), *rest), uniform_quantizer_of(self).holding)


def _averaging(kernel: Kernel, self: Array, *rest: Any) -> Array:
    """Ties are common here, and go to the even integer whatever the zero point is."""
    means = kernel(integers_of(self).astype(np.float32), *rest)
    return uniform_quantizer_of(self).holding(np.rint(means))


def _on_steps(kernel: Kernel, self: Array, *rest: Any) -> Any:
    """For operators that commute with scaling."""
    return _with_first(kernel(steps_of(self), *rest), uniform_quantizer_of(self).rounded)


def _on_values(kernel: Kernel, first: Any, *rest: Any) -> Any:
    like = first[0] if isinstance(first, list) else first
    return _with_first(kernel(*_values((first, *rest))), uniform_quantizer_of(like).quantize)


def _summing_values(kernel: Kernel, self: Array, *rest: Any) -> Any:
    """Ties are common, and the order of the sum decides them. So only one kernel may do it."""
    loops.require(not isinstance(self, Expr), "sums of quantized values")
    return _on_values(kernel, self, *rest)


def _joining(kernel: Kernel, tensors: list[Array], *rest: Any) -> Any:
    is_uniform = all(tensor.dtype == tensors[0].dtype for tensor in tensors)
    return kernel(tensors, *rest) if is_uniform else _on_values(kernel, tensors, *rest)


def _reading(kernel: Kernel, *args: Any) -> Any:
    return kernel(*_values(args))


def _writing(kernel: Kernel, self: Array, *rest: Any) -> Array:
    check_writable(self)
    return overwrite(self, _on_values(kernel, self, *rest))


def _copying(kernel: Kernel, self: Array, source: Any, *rest: Any) -> Array:
    if not is_quantized(source):
        return _writing(kernel, self, source, *rest)
    check_writable(self)
    return overwrite(self, source)


def _onto(least: int, most: int) -> Kernel:
    """For a function with this range, which the result's integers are then spread over."""

    def rule(kernel: Kernel, self: Array) -> Array:
        dtype = quantizer_of(self).dtype
        low, high = LIMITS[dtype]
        scale = (most - least) / (high - low + 1)
        return per_tensor(dtype, scale, low - round(least / scale)).quantize(
            kernel(dequantize(self))
        )

    return rule


def _ranked(*names: str) -> str:
    return " ".join(f"{name}{rank}d" for name in names for rank in (1, 2, 3))


for _rule, _names in [
    (_on_integers, "max min sort topk"),
    (_averaging, "upsample_bilinear2d"),
    (_averaging, _ranked("adaptive_avg_pool", "_adaptive_avg_pool")),
    (_on_steps, "relu"),
    (_on_steps, _ranked("max_pool", "avg_pool", "upsample_nearest", "_upsample_nearest_exact")),
    (_on_values, "relu6 hardtanh clamp threshold leaky_relu gelu masked_fill"),
    (_summing_values, "mean std"),
    (_on_values, "constant_pad_nd pad"),
    (_joining, "cat stack"),
    (_reading, "eq ne lt le gt ge"),
    (_writing, "fill_ zero_ index_put_"),
    (_copying, "copy_"),
    (_onto(0, 1), "sigmoid hardsigmoid"),
    (_onto(-1, 1), "tanh"),
    # These would pad with the integer 0, or mix integers of different scales.
    (refuse, "tril triu diag diag_embed diagflat block_diag bernoulli bernoulli_ geometric_"),
    (refuse, "as_strided_scatter searchsorted bucketize"),
]:
    RULES.update({f"aten::{name}": _rule for name in _names.split()})
