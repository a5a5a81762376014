"""safetensors files, which their own library checks and reads."""

from __future__ import annotations

from typing import IO

import numpy as np
from safetensors import SafetensorError, deserialize

from embervm.frontend.archive.container.reader import ArchiveError, bytes_left
from embervm.ops.core import dtypes
from embervm.ops.core.limits import reserve
from embervm.ops.core.tensor import Tensor, box

_DTYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}


def _tensor(name: str, dtype: str, shape: list[int], data: bytearray) -> Tensor:
    found = dtypes.CONSTANTS.get(_DTYPES.get(dtype, ""))
    if not isinstance(found, dtypes.dtype):
        raise ArchiveError(f"its tensor {name!r} is of {dtype}, which embervm does not have")
    return box(np.frombuffer(data, found.numpy).reshape(shape))


def load(stream: IO[bytes]) -> dict[str, Tensor]:
    """The library's NumPy reader lacks bfloat16, so this takes the bytes from it."""
    reserve(2 * bytes_left(stream))
    try:
        entries = dict(deserialize(stream.read()))  # type: ignore[no-untyped-call]
        return {name: _tensor(name, **entries[name]) for name in sorted(entries)}
    except ArchiveError:
        raise
    except (SafetensorError, ValueError) as error:  # NumPy refuses some shapes of no elements
        raise ArchiveError(f"it is a damaged safetensors file: {error}") from None
