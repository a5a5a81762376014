"""A result as JSON, or in a NumPy file."""

from __future__ import annotations

import enum
import json
import math
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from embervm.ops.core import dtypes
from embervm.ops.core.dtypes import Array
from embervm.ops.core.tensor import Tensor
from embervm.tools.terminal import UsageError
from embervm.vm.ir.objects import ScriptObject

FILE_TYPES = (".npy", ".npz", ".json")


def _array(tensor: Tensor) -> Array:
    array = tensor.numpy(force=True)
    return array.astype(np.float32) if array.dtype in dtypes.EXTENDED else array


def _members(value: object) -> dict[object, object] | None:
    if isinstance(value, ScriptObject):
        return dict(value.slots.items())
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value))
    return value if isinstance(value, dict) else None


def plain(value: object) -> object:
    """The value in JSON's terms."""
    if isinstance(value, Tensor):
        array = _array(value)
        if array.dtype.kind == "f":  # through text, for the shortest digits that give it back
            array = array.astype(str).astype(float)
        return plain(array.tolist())
    if (members := _members(value)) is not None:
        return {str(key): plain(item) for key, item in members.items()}
    if isinstance(value, list | tuple | set):
        return list(map(plain, value))
    if isinstance(value, complex):
        return plain([value.real, value.imag])
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    if isinstance(value, enum.Enum):
        return value.name
    return value if isinstance(value, int | float | str | None) else str(value)


def _arrays(value: object, path: tuple[str, ...] = ()) -> Iterator[tuple[str, Array]]:
    """Each part of a result, under the keys and indices that lead to it."""
    members = _members(value)
    items = value if isinstance(value, list | tuple) else ()
    if members is None and not all(isinstance(item, int | float) for item in items):
        members = dict(enumerate(items))
    for key, item in (members or {}).items():
        yield from _arrays(item, (*path, str(key)))
    if members is None and value is not None:
        data = value if isinstance(value, list | tuple | float | complex) else None
        array = (
            _array(value)
            if isinstance(value, Tensor)
            else np.array(plain(value) if data is None else data)
        )
        yield ".".join(path) or "output", array


def write_result(value: object, path: Path) -> None:
    if path.suffix.lower() == ".json":
        path.write_text(json.dumps(plain(value)) + "\n", encoding="utf-8")
        return
    arrays = dict(_arrays(value))
    if path.suffix.lower() == ".npz":
        with zipfile.ZipFile(path, "w") as archive:  # np.savez reserves some names for itself
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
    elif len(arrays) == 1:
        with path.open("wb") as file:
            np.save(file, next(iter(arrays.values())))
    else:
        raise UsageError(
            f"the result has {len(arrays)} parts, but .npy holds one; use .npz or .json"
        )
