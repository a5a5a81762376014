"""The errors of operators, and how NumPy's become PyTorch's."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from embervm.ops.core.allocator import refusal_behind

QUANTIZED_OPERAND = "it does not take quantized tensors; dequantize() them first"


class DeclarationError(RuntimeError):
    """An operator breaks what its declaration promises."""


class ArgumentValueError(ValueError):
    """Raised by kernels where PyTorch raises ValueError; a plain one is taken for NumPy's."""


class ArgumentTypeError(TypeError):
    """Raised by kernels where PyTorch raises TypeError; a plain one is taken for NumPy's."""


class SignatureError(TypeError, RuntimeError):
    """A call's arguments do not fit. PyTorch raises either class, depending on the callee."""


class LinAlgError(RuntimeError):
    """A matrix is singular, or an iteration did not converge."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise RuntimeError(message)


def explain(error: Exception, operator: str, arguments: Iterable[object]) -> BaseException:
    """The error to raise in place of one that came out of an array kernel."""
    if isinstance(error, MemoryError):
        return refusal_behind(error)
    deliberate = ArgumentValueError | ArgumentTypeError | RuntimeError
    if isinstance(error, deliberate) or type(error) is IndexError:
        return error
    if not isinstance(error, ValueError | TypeError | ArithmeticError):
        return error
    operands = [
        array
        for argument in arguments
        for array in (argument if isinstance(argument, list) else [argument])
        if isinstance(array, np.ndarray)
    ]
    # A quantized tensor is an array of records, which NumPy refuses in words of its own.
    arrays = [f"{(a.dtype.names or [a.dtype])[0]}{list(a.shape)}" for a in operands]
    is_refused = any(a.dtype.names for a in operands) and (
        isinstance(error, TypeError) or "data type" in str(error)
    )
    reason = QUANTIZED_OPERAND if is_refused else str(error).strip()
    kind: type[Exception] = RuntimeError
    if isinstance(error, IndexError):
        kind = IndexError
    elif isinstance(error, np.linalg.LinAlgError):
        kind = LinAlgError
    given = f" (given {', '.join(arrays[:8])})" if arrays else ""
    return kind(f"{operator}: {reason}{given}")
