"""From scripts out to Python: results, and calls. Containers are copied, and tensors are shared."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from embervm.frontend.scripting.scope import PythonScope
from embervm.frontend.semantics.values import CODE_CLASSES, import_value
from embervm.ops.autograd.pytorch_tensors import Loan
from embervm.ops.core import pytorch
from embervm.ops.core.limits import checkpoint
from embervm.ops.core.modes import state
from embervm.ops.core.tensor import Tensor
from embervm.ops.core.types import Type
from embervm.vm.ir.objects import Closure, ClosureWrapper, ScriptObject
from embervm.vm.runtime.function import Signature


def constant_for_python(value: Any, type_: Type) -> Any:
    return CODE_CLASSES[type_].by_code[value] if type_ in CODE_CLASSES else value


def as_array(tensor: Tensor) -> object:
    return tensor.numpy(force=True)


def export_value(
    value: Any,
    convert: Callable[[Tensor], object] | None = None,
    seen: dict[int, object] | None = None,
) -> Any:
    """A run-time value as Python code should get it, with `convert` applied to its tensors."""
    from_script = type(value)
    if isinstance(value, Tensor):
        return convert(value) if convert else value
    if from_script in (int, float, str, bool):
        return value
    checkpoint(value)  # a container that is held many times over is copied as often
    seen = {} if seen is None else seen
    if from_script in (list, tuple, set):
        return from_script([export_value(item, convert, seen) for item in value])
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(export_value(item, convert, seen) for item in value)
    if from_script is dict:
        return {
            export_value(k, None, seen): export_value(v, convert, seen) for k, v in value.items()
        }
    if not isinstance(value, ScriptObject):
        return ClosureWrapper(value) if from_script is Closure else value
    cls: type[object] | None = value._script_type.python_class
    if cls is None or value._script_type.is_module or value.wrapper is not None:
        from embervm.frontend.bindings.wrappers import (
            wrapper_of,  # wrappers export values in their turn
        )

        return wrapper_of(value)
    if id(value) not in seen:
        seen[id(value)] = instance = object.__new__(cls)
        for name, item in value.slots.items():
            object.__setattr__(instance, name, export_value(item, convert, seen))
    return seen[id(value)]


def export_to_pytorch(value: object, loan: Loan) -> Any:
    """All its tensors cross together, as one step of PyTorch's tape."""
    tensors: list[Tensor] = []
    export_value(value, tensors.append)
    theirs = dict(zip(map(id, tensors), loan.repay(tensors)))
    return export_value(value, lambda tensor: theirs[id(tensor)])


def _is_written_for_pytorch(function: object) -> bool:
    """A function that PyTorch's `jit.ignore` has marked, or `apply` of one of its Functions."""
    return hasattr(function, "_torchscript_modifier") or pytorch.defines(function)


def python_arguments(
    signature: Signature, exported: list[object]
) -> tuple[list[object], dict[str, object]]:
    """One value for each parameter, as the positional and keyword arguments of a call."""
    args, keywords = list[object](), dict[str, object]()
    for parameter, given in zip(signature.parameters, exported):
        value = constant_for_python(given, parameter.type)
        if parameter.keyword_only or parameter.name == signature.kwargs:
            keywords.update({parameter.name: value} if parameter.keyword_only else value)
        else:
            args += value if parameter.name == signature.varargs else [value]
    return args, keywords


class PythonCallee:
    """A call out to Python. Values cross the boundary both ways, and the result is checked."""

    def __init__(
        self, function: Callable[..., object], result: Type, signature: Signature | None = None
    ) -> None:
        self.function, self.result, self.signature = function, result, signature

    def __repr__(self) -> str:
        owner = getattr(self.function, "__self__", None)
        return (
            f"{owner.__name__}.apply"
            if owner
            else str(getattr(self.function, "__qualname__", self.function))
        )

    def __call__(self, *values: object) -> Any:
        if not _is_written_for_pytorch(self.function):
            return self._call(export_value(list(values)))
        with pytorch.library().set_grad_enabled(state.modes.records):
            return self._call(export_to_pytorch(list(values), Loan()))

    def _call(self, args: list[object]) -> object:
        args, keywords = python_arguments(self.signature, args) if self.signature else (args, {})
        result = self.function(*args, **keywords)
        try:
            return import_value(result, self.result, PYTHON)
        except TypeError as error:
            raise RuntimeError(f"the result of {self} {error}; annotate its return type") from None

    _apply_in_script = __call__


PYTHON = PythonScope(call_out=PythonCallee)  # the scope from which those of users' code derive
