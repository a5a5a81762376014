"""What a checkpoint or a safetensors file holds."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from typing import TypedDict

import numpy as np

import embervm
from embervm.frontend.archive.checkpoints.records import ModuleRecord, Record
from embervm.frontend.archive.container.identify import Format
from embervm.ops.core.limits import checkpoint
from embervm.ops.core.tensor import Tensor
from embervm.tools.session.values import in_brief
from embervm.tools.terminal import counted, say, say_table

_PLAIN = (type(None), bool, int, float, str)


class Entry(TypedDict, total=False):
    key: str
    dtype: str
    shape: list[int]
    value: str  # of what is no tensor


class Contents(TypedDict):
    file: str
    format: str
    tensor_count: int
    value_count: int
    entries: list[Entry]


def _members(value: object) -> dict[object, object] | None:
    """None for what is shown on one line."""
    if isinstance(value, ModuleRecord):
        tables = value._parameters, value._buffers, value._modules
        return {name: part for table in tables for name, part in table.items() if part is not None}
    if isinstance(value, Record):
        return (_members(value._items or value._args) or {}) | vars(value)
    if isinstance(value, list | tuple | deque):
        return None if all(isinstance(v, _PLAIN) for v in value) else dict(enumerate(value))
    return value if isinstance(value, dict) and value else None


def leaves(root: object) -> Iterator[tuple[str, object]]:
    """A container that is held more than once is listed where it first is."""
    pending, first = [("", root)], dict[int, str]()
    while pending:
        key, value = pending.pop()
        checkpoint(key)
        if id(value) in first:
            yield key, Record(f"the same as {first[id(value)] or 'the whole'}")
            continue
        members = _members(value)
        if members is None or isinstance(value, Record | ModuleRecord):
            yield key, value
        if members:
            first[id(value)] = key
            names = (name if isinstance(name, str) else in_brief(name) for name in members)
            keys = [f"{key}.{name}" if key else name for name in names]
            pending += reversed(list(zip(keys, members.values())))


def _entry(key: str, value: object) -> Entry:
    if isinstance(value, Tensor | np.ndarray):
        return {"key": key, "dtype": value.dtype.name, "shape": list(value.shape)}
    is_record = isinstance(value, Record | ModuleRecord)
    return {"key": key, "value": f"<{value._name}>" if is_record else in_brief(value)}  # type: ignore[attr-defined]


def inspect_weights(path: str, format_: Format) -> Contents:
    found = list(leaves(embervm.load(path)))
    tensors = {id(value): value.numel() for _, value in found if isinstance(value, Tensor)}
    return {
        "file": path,
        "format": format_.name.lower().replace("_", " "),
        "tensor_count": len(tensors),
        "value_count": sum(tensors.values()),
        "entries": [_entry(*leaf) for leaf in found],
    }


def say_contents(found: Contents) -> None:
    tensors, values = counted(found["tensor_count"], "tensor"), found["value_count"]
    say(
        (found["file"], "bold"), f": {found['format']}, {tensors} with {counted(values, 'value')}\n"
    )
    rows = [(e["key"], e.get("value") or f"{e['dtype']}{e['shape']}") for e in found["entries"]]
    say_table(rows, "<<")
