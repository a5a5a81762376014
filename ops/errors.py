"""The errors of operators, and how NumPy's become PyTorch's."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np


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


def explain(error: Exception, operator: str, arguments: Iterable[object]) -> Exception:
    """The error to raise in place of one that came out of an array kernel."""
    deliberate = ArgumentValueError | ArgumentTypeError | RuntimeError
    if isinstance(error, deliberate) or type(error) is IndexError:
        return error
    if not isinstance(error, ValueError | TypeError | ArithmeticError):
        return error
    arrays = [
        f"{array.dtype}{list(array.shape)}"
        for argument in arguments
        for array in (argument if isinstance(argument, list) else [argument])
        if isinstance(array, np.ndarray)
    ]
    kind: type[Exception] = RuntimeError
    if isinstance(error, IndexError):
        kind = IndexError
    elif isinstance(error, np.linalg.LinAlgError):
        kind = LinAlgError
    given = f" (given {', '.join(arrays[:8])})" if arrays else ""
    return kind(f"{operator}: {str(error).strip()}{given}")
