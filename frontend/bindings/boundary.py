"""From scripts out to Python: results, and calls. Containers are copied, and tensors are shared."""

from __future__ import annotations

from typing import Any

from embervm.frontend.scripting.scope import PythonScope
from embervm.frontend.semantics.values import CODE_CLASSES, import_value
from embervm.ops.core.limits import checkpoint
from embervm.ops.core.tensor import Tensor
from embervm.ops.core.types import Type
from embervm.vm.ir.objects import Closure, ClosureWrapper, ScriptObject
from embervm.vm.runtime.function import Signature


def constant_for_python(value: Any, type_: Type) -> Any:
    return CODE_CLASSES[type_].by_code[value] if type_ in CODE_CLASSES else value


def export_value(value: Any, as_arrays: bool = False, seen: dict[int, Any] | None = None) -> Any:
    """A run-time value as Python code should get it."""
    from_script = type(value)
    if isinstance(value, Tensor):
        return value.numpy(force=True) if as_arrays else value
    if from_script in (int, float, str, bool):
        return value
    checkpoint(value)  # a container that is held many times over is copied as often
    seen = {} if seen is None else seen
    if from_script in (list, tuple, set):
        return from_script([export_value(item, as_arrays, seen) for item in value])
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(export_value(item, as_arrays, seen) for item in value)
    if from_script is dict:
        return {
            export_value(k, False, seen): export_value(v, as_arrays, seen) for k, v in value.items()
        }
    if not isinstance(value, ScriptObject):
        return ClosureWrapper(value) if from_script is Closure else value
    cls: type[object] | None = value._script_type.python_class
    if cls is None or value._script_type.is_module:
        from embervm.frontend.bindings.wrappers import (
            wrapper_of,  # wrappers export values in their turn
        )

        return wrapper_of(value)
    if id(value) not in seen:
        seen[id(value)] = instance = object.__new__(cls)
        for name, item in value.slots.items():
            object.__setattr__(instance, name, export_value(item, as_arrays, seen))
    return seen[id(value)]


class PythonCallee:
    """A call out to Python. Values cross the boundary both ways, and the result is checked."""

    def __init__(self, function: Any, result: Type, signature: Signature | None = None) -> None:
        self.function, self.result, self.signature = function, result, signature

    def __repr__(self) -> str:
        owner = getattr(self.function, "__self__", None)
        return (
            f"{owner.__name__}.apply"
            if owner
            else str(getattr(self.function, "__qualname__", self.function))
        )

    def __call__(self, *values: Any) -> Any:
        args, keywords = list(map(export_value, values)), dict[str, Any]()
        if signature := self.signature:
            given, args = zip(signature.parameters, args), []
            for parameter, exported in given:
                value = constant_for_python(exported, parameter.type)
                if parameter.keyword_only or parameter.name == signature.kwargs:
                    keywords.update({parameter.name: value} if parameter.keyword_only else value)
                else:
                    args += value if parameter.name == signature.varargs else [value]
        result = self.function(*args, **keywords)
        try:
            return import_value(result, self.result, PYTHON)
        except TypeError as error:
            raise RuntimeError(f"the result of {self} {error}; annotate its return type") from None

    _apply_in_script = __call__


PYTHON = PythonScope(call_out=PythonCallee)  # the scope from which those of users' code derive
