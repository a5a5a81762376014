"""The marks that `record_function` leaves in archives for PyTorch's profiler. They do nothing."""

from __future__ import annotations

import numpy as np

from embervm.ops.core.dtypes import Array
from embervm.ops.core.types import Type
from embervm.ops.kernels.builtins.numbers import TOTAL
from embervm.ops.registry.schema import OPAQUE_TYPES
from embervm.ops.registry.table import op, primitive


class Record:
    qualified_name = "__torch__.torch.classes.profiler._RecordFunction"


_RECORD = Record.qualified_name
OPAQUE_TYPES[_RECORD] = Type(_RECORD)


@primitive(
    f"profiler::_record_function_enter_new(str name, str? args=None) -> {_RECORD}", tags=TOTAL
)
def enter(name: str, args: str | None) -> Record:
    return Record()


@op("profiler::_record_function_enter(str name, str? args=None) -> Tensor", tags=TOTAL)
def enter_with_handle(name: str, args: str | None) -> Array:
    return np.zeros((), np.uint8)


@primitive(
    "profiler::_record_function_exit(Tensor handle) -> ()",
    f"profiler::_record_function_exit._RecordFunction({_RECORD} handle) -> ()",
    tags=TOTAL,
)
def leave(handle: object) -> None:
    return None
