"""Run-time values as text: in full, and in brief."""

from __future__ import annotations

import reprlib
from types import ModuleType

import numpy as np

from embervm.frontend.bindings.boundary import PYTHON, constant_for_python
from embervm.frontend.bindings.callables import ScriptFunction
from embervm.frontend.bindings.wrappers import wrapper_of
from embervm.frontend.lowering.core.operands import Method
from embervm.ops.core import types
from embervm.ops.core.modes import Mode, get_mode
from embervm.ops.core.tensor import Tensor
from embervm.ops.core.types import Type
from embervm.tools.session.entries import Variable
from embervm.vm.ir.objects import Closure, ScriptObject

_SHOWN_ELEMENTS = 6


def in_full(value: object, type_: Type = types.ANY) -> str:
    if isinstance(value, ScriptObject) and value._script_type.is_module:
        return repr(wrapper_of(value))
    if isinstance(value, Closure):
        return repr(ScriptFunction(value.function, *value.bound))
    return repr(constant_for_python(value, type_))


def shown(held: object) -> str:
    """Whatever a name of a session may stand for."""
    if type(held) is Variable:
        return in_full(held.value, held.type)
    if isinstance(held, Method):
        return f"<method {held.name} of {held.receiver.type}>"
    if isinstance(held, ModuleType):
        return f"<module {held.__name__}>"
    function = PYTHON.function(held)
    return repr(ScriptFunction(function) if function else held)


def tensor_type(tensor: Tensor) -> str:
    return f"{tensor.dtype.name}{list(tensor.shape)}"


class _Brief(reprlib.Repr):
    """Calls no script's `__repr__`, so looking at a value changes nothing."""

    def repr1(self, x: object, level: int) -> str:
        if isinstance(x, Tensor):
            if not 0 < x._array.size <= _SHOWN_ELEMENTS:
                return tensor_type(x)
            items = (f"{e:.5g}" if isinstance(e, float) else str(e) for e in np.ravel(x.tolist()))
            return f"{tensor_type(x)} {{{', '.join(items)}}}"
        if isinstance(x, ScriptObject):
            return f"<{x._script_type.short_name}>"
        return super().repr1(tuple(x) if isinstance(x, tuple) else x, level)


in_brief = _Brief().repr


def mode_rows() -> list[tuple[str, str]]:
    kinds = {Mode.AUTOCAST_DTYPE: types.DTYPE}
    return [(mode.label, in_full(get_mode(mode), kinds.get(mode, types.ANY))) for mode in Mode]
