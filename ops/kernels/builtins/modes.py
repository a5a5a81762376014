"""The operators that read and set modes."""

from __future__ import annotations

from embervm.ops.core import dtypes
from embervm.ops.core.modes import Mode, get_mode, set_mode
from embervm.ops.dispatch.overrides import is_mode_listening
from embervm.ops.registry.operator import Tag
from embervm.ops.registry.table import primitive

_TOTAL = {Tag.never_raises}


def _switch(mode: Mode, getter: str, setter: str) -> None:
    primitive(getter, reads={mode}, tags=_TOTAL)(lambda: get_mode(mode))
    primitive(setter, writes={mode}, sets=mode, tags=_TOTAL)(lambda value: set_mode(mode, value))


_switch(Mode.GRAD, "aten::is_grad_enabled() -> bool", "aten::set_grad_enabled(bool val) -> ()")
_switch(
    Mode.INFERENCE,
    "aten::is_inference_mode_enabled() -> bool",
    "aten::_set_inference_mode(bool val) -> ()",
)
_switch(
    Mode.AUTOCAST,
    "aten::is_autocast_cpu_enabled() -> bool",
    "aten::set_autocast_cpu_enabled(bool enabled) -> ()",
)
_switch(
    Mode.AUTOCAST_DTYPE,
    "aten::get_autocast_cpu_dtype() -> ScalarType",
    "aten::set_autocast_cpu_dtype(ScalarType dtype) -> ()",
)
_switch(
    Mode.FUNCTION_SUBCLASS,
    "aten::_is_torch_function_enabled() -> bool",
    "aten::_set_torch_function_subclass(bool enabled) -> ()",
)
primitive(
    "aten::_set_torch_function_mode(bool enabled) -> ()",
    writes={Mode.FUNCTION_MODE},
    sets=Mode.FUNCTION_MODE,
    tags=_TOTAL,
)(lambda enabled: set_mode(Mode.FUNCTION_MODE, enabled))


@primitive(
    "aten::_is_any_autocast_enabled() -> bool",
    'aten::is_autocast_enabled(str device_type="cuda") -> bool',
    reads={Mode.AUTOCAST},
    tags=_TOTAL,
)
def is_autocast_enabled(device_type: str = "cpu") -> bool:
    return device_type == "cpu" and bool(get_mode(Mode.AUTOCAST))


@primitive(
    "aten::get_autocast_dtype(str device_type) -> ScalarType",
    reads={Mode.AUTOCAST_DTYPE},
    tags=_TOTAL,
)
def get_autocast_dtype(device_type: str) -> int:
    return int(get_mode(Mode.AUTOCAST_DTYPE) if device_type == "cpu" else dtypes.float16)


@primitive(
    "aten::_is_torch_function_all_disabled() -> bool",
    reads={Mode.FUNCTION_SUBCLASS, Mode.FUNCTION_MODE},
    tags=_TOTAL,
)
def is_torch_function_all_disabled() -> bool:
    return not (get_mode(Mode.FUNCTION_SUBCLASS) or get_mode(Mode.FUNCTION_MODE))


@primitive(
    "aten::_is_torch_function_mode_enabled() -> bool",
    reads={Mode.FUNCTION_MODE, Mode.WATCHED},
    tags=_TOTAL,
)
def is_torch_function_mode_enabled() -> bool:
    return bool(get_mode(Mode.WATCHED)) and is_mode_listening()


# Questions about the process, which have one answer in compiled code.
for _name, _answer in {
    "is_scripting": True,
    "_get_tracing_state": False,
    "is_vulkan_available": False,
    "_nnpack_available": False,
}.items():
    primitive(f"aten::{_name}() -> bool", tags=_TOTAL, adapted=True)(lambda answer=_answer: answer)
