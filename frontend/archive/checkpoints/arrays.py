"""NumPy's dtypes, scalars and arrays, from their pickled parts.

NumPy's own `__setstate__` methods believe what they are given, so a file never reaches them. Each
function here gives NotImplemented for what is not plain data, such as an array of objects.
"""

from __future__ import annotations

import math
import re

import ml_dtypes
import numpy as np

from embervm.frontend.archive.checkpoints.records import Record
from embervm.ops.core.dtypes import NumpyDtype
from embervm.ops.core.limits import reserve

_PLAIN = re.compile(r"[biufcSUMmV]\d{1,9}")
_EXTENSION = re.compile(r"ml_dtypes\.(bfloat16|float8_\w+)")
_MOST_FIELDS = 10_000  # counted through nested records, which may share their parts


def dtype(record: Record) -> object:
    match record._args, record._state:
        case [Record(_name=name), *_], _ if found := _EXTENSION.fullmatch(name):
            return np.dtype(getattr(ml_dtypes, found[1]))
        case [str(code), *_], [int(), str(order), *rest] if _PLAIN.fullmatch(code):
            return _described(order + code, rest)
    return NotImplemented


def _described(code: str, details: list[object]) -> object:
    match details:
        case [None, None, None, *_, [_, [bytes(unit), int(count), *_]]] if code[1] in "Mm":
            is_usable = unit != b"generic" and count > 0
            return np.dtype(f"{code}[{count}{unit.decode()}]") if is_usable else NotImplemented
        case [None, None, None, *_] if re.match("[<>|=][^Mm][0-9]", code):
            return np.dtype(code)
        case [[np.dtype() as base, tuple(shape)], None, None, *_]:
            return _bounded(np.dtype((base, shape)))
        case [None, tuple(names), dict(fields), int(size), *_]:
            formats, offsets = ([fields[name][at] for name in names] for at in (0, 1))
            if all(isinstance(part, np.dtype) for part in formats):
                layout = {"names": names, "formats": formats, "offsets": offsets, "itemsize": size}
                return _bounded(np.dtype(layout))  # type: ignore[call-overload]
    return NotImplemented


def _bounded(element: NumpyDtype) -> object:
    pending = [(element, 0)]
    for _ in range(_MOST_FIELDS):
        part, depth = pending.pop()
        if depth > 8:
            break
        inner = [part.base] if part.subdtype else [part[name] for name in part.names or ()]
        if not (pending := pending + [(each, depth + 1) for each in inner]):
            return element
    return NotImplemented


def from_buffer(
    data: object,
    element: object,
    shape: object,
    order: object = "C",
    axes: tuple[int, ...] | None = None,
) -> object:
    if isinstance(data, str):  # as Python 2 wrote bytes
        data = data.encode("latin-1")
    if not (isinstance(data, bytes | bytearray) and isinstance(element, np.dtype)):
        return NotImplemented
    if not (isinstance(shape, tuple) and len(shape) <= 64 and element.itemsize):
        return NotImplemented
    if not all(type(n) is int for n in shape) or math.prod(shape) * element.itemsize != len(data):
        raise ValueError(f"an array of shape {shape} cannot have {len(data)} bytes")
    reserve(len(data))
    stored = np.ndarray(shape, element, data, order="F" if order == "F" else "C")
    return (stored if axes is None else stored.transpose(axes)).copy("K")


def array(record: Record) -> object:
    match record._args, record._state:
        case [Record(_name="numpy.ndarray"), *_], [int(), shape, element, is_fortran, data]:
            return from_buffer(data, element, shape, "F" if is_fortran is True else "C")
    return NotImplemented


def scalar(element: object, data: object = b"") -> object:
    if isinstance(element, np.dtype) and not element.itemsize and element.kind in "SU":
        return element.type()
    found = from_buffer(data, element, ())
    return found[()] if isinstance(found, np.ndarray) else found
