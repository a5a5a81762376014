"""What a pickle may hand to an archive's code."""

from __future__ import annotations

from enum import Enum
from types import NoneType

from embervm.frontend.archive.container.reader import ArchiveError
from embervm.ops.core import dtypes
from embervm.ops.core.tensor import Tensor
from embervm.ops.registry.opaque import Opaque
from embervm.vm.ir.objects import ScriptObject

_ATOMS = (Tensor, int, NoneType, float, str, ScriptObject, complex, Enum, Opaque, dtypes.device)


def require_script_values(value: object) -> None:
    """A pickle can also make bytes, or leave a storage or an allowed global lying in a list."""
    pending, seen = [value], set()
    while pending:
        if isinstance(item := pending.pop(), _ATOMS) or id(item) in seen:
            continue
        if not isinstance(item, list | tuple | dict | set):
            raise ArchiveError(f"its pickle holds a {type(item).__name__}, which no script can")
        seen.add(id(item))
        pending += [*item, *item.values()] if isinstance(item, dict) else item
