"""Python's values as those of scripts. Containers are copied, and tensors are shared."""

from __future__ import annotations

import copy
import enum
import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

from embervm.frontend.semantics.foreign import native
from embervm.frontend.semantics.inference import merged_type
from embervm.frontend.semantics.scope import Scope
from embervm.ops.autograd.pytorch_tensors import Loan
from embervm.ops.core import dtypes, pytorch, types
from embervm.ops.core.tensor import Size, Tensor, adopt
from embervm.ops.core.types import ANY, TENSOR, NamedTupleType, Type
from embervm.ops.dispatch.eager import class_type
from embervm.ops.dispatch.instances import is_instance
from embervm.vm.ir.objects import ClassType, Closure, ClosureWrapper, EnumType, ScriptObject
from embervm.vm.ir.source import CompileError
from embervm.vm.runtime.module import Module

# The Python class whose instances are already run-time values of a type.
READY_CLASSES: dict[Type, type] = {
    TENSOR: Tensor,
    types.INT: int,
    types.FLOAT: float,
    types.BOOL: bool,
    types.STR: str,
}
CODE_CLASSES: dict[Type, type[dtypes.Code]] = {
    types.DTYPE: dtypes.dtype,
    types.LAYOUT: dtypes.layout,
    types.MEMORY_FORMAT: dtypes.memory_format,
}
# The Python class of each built-in type, by the type's name.
PYTHON_CLASSES: dict[str, type] = {
    **{cls.__name__: cls for cls in (Tensor, int, float, complex, bool, str, type(None))},
    **{cls.__name__.title(): cls for cls in (list, tuple, dict, set, dtypes.device)},
    **{type_.name: cls for type_, cls in CODE_CLASSES.items()},
}
_NUMBERS: dict[Type, tuple[Any, tuple[Type, ...]]] = {
    types.INT: (int, (types.BOOL, types.INT, *types.CODES)),
    types.FLOAT: (float, (types.BOOL, types.INT, types.FLOAT)),
    types.COMPLEX: (complex, types.NUMBERS),
    types.BOOL: (bool, (types.BOOL, types.INT)),
    **{code: (int, (types.INT, code)) for code in types.CODES},
}


class SharedContainer:
    """A run-time list or dict that Python holds. Scripts get it without a copy."""

    def __init__(self, contents: Any, type_: Type) -> None:
        self.contents, self.type = contents, type_


class AttributeCopy:
    """Marks the subclasses of list, dict and set in which Python gets an attribute's container."""


def is_int64(number: int) -> bool:
    return -(2**63) <= number < 2**63


def repeated(value: object, length: int | None) -> object:
    """One number stands for the whole of a broadcasting list."""
    return [value] * length if length and isinstance(value, int | float) else value


def _object_of(value: object) -> object:
    """The script object behind a wrapper, or the value itself."""
    return getattr(value, "__dict__", {}).get("_c") or value


def _was_saved_from(wanted: Type, value: object) -> bool:
    """Whether a class of an archive has the name that saving gives to the value's class."""
    cls = type(value)
    parts = [part for part in wanted.name.split(".") if not part.startswith("___torch_mangle_")]
    folders = [part for part in cls.__module__.split(".") if part != "__main__"]
    return parts == ["__torch__", *folders, cls.__name__] and not isinstance(value, Module)


def infer_type(value: object, scope: Scope, explain: bool = False) -> Type | None:
    """The type that a Python value has in a script, if any. `explain` raises its class's error."""
    value = _object_of(value)
    if isinstance(value, ScriptObject):
        return value._script_type
    if isinstance(value, SharedContainer):
        return value.type
    if pytorch.is_tensor(value):
        return TENSOR
    value = native(value) if pytorch.defines(type(value)) else value  # a dtype, a device, a Size
    is_named = isinstance(value, enum.Enum) or (
        isinstance(value, tuple) and hasattr(value, "_fields")
    )
    if not is_named and (found := class_type(value.__class__)):
        return None if isinstance(value, np.ndarray) and value.dtype.kind not in "biufcV" else found
    if isinstance(value, tuple) and not (is_named or isinstance(value, Size)):
        items = list(filter(None, (infer_type(item, scope) for item in value)))
        return types.tuple_of(*items) if len(items) == len(value) else None
    if isinstance(value, list | Size | set | dict):
        name = "Dict" if isinstance(value, dict) else "Set" if isinstance(value, set) else "List"
        columns = [value, value.values()] if isinstance(value, dict) else [value]
        parts = [{infer_type(item, scope) for item in column} for column in columns]
        if not value or any(None in part for part in parts):
            return None
        return types.generic(name, *(merged_type(*filter(None, part)) for part in parts))
    if isinstance(value, type | Module) or inspect.isroutine(value) or inspect.ismodule(value):
        return None
    try:
        return scope.type_of_class(type(value))
    except CompileError:
        if explain:
            raise
        return None


def _described(value: object, scope: Scope) -> str:
    cls = type(value)
    return str(
        infer_type(value, scope) or f"{cls.__module__}.{cls.__name__}".removeprefix("builtins.")
    )


class Importer:
    """Converts the arguments of one call. A TypeError's text continues the value's description."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.saw_arrays = False
        self.loan: Loan | None = None  # once it has seen a tensor of PyTorch's
        self.objects: dict[int, ScriptObject] = {}

    def convert(self, value: Any, wanted: Type) -> Any:
        is_ready = value.__class__ is READY_CLASSES.get(wanted)
        if is_ready and (wanted is not types.INT or is_int64(value)):
            return value
        if wanted is ANY:
            return self.untyped(value)
        if wanted.name == "Union":
            return self.one_of(value, wanted)
        holds_items = wanted.args or wanted.name == "Tuple"
        converted = self.container(value, wanted) if holds_items else self.single(value, wanted)
        if converted is NotImplemented:
            raise TypeError(f"must be {wanted}, but is {_described(value, self.scope)}")
        return converted

    def single(self, value: Any, wanted: Type) -> object:
        actual = class_type(value.__class__)
        if actual is None and (ours := self.from_pytorch(value)) is not value:
            return self.single(ours, wanted)
        if wanted is TENSOR and isinstance(value, np.ndarray | np.generic):
            self.saw_arrays = True
            try:
                return adopt(value)
            except TypeError as error:
                raise TypeError(f"must be numeric: {error}") from None
        if wanted is types.NUMBER and actual in (*types.NUMBERS, *types.CODES):
            wanted = actual
        if wanted in _NUMBERS:
            convert, sources = _NUMBERS[wanted]
            if actual is TENSOR and np.ndim(getattr(value, "_array", value)) == 0:
                return self.single(value.item(), wanted)
            if actual in sources and convert is int and not is_int64(value):
                raise TypeError(f"must fit in 64 bits, but is {value}")
            return convert(value) if actual in sources else NotImplemented
        if actual is types.STR and wanted in (types.STR, types.DEVICE):
            return str(value) if wanted is types.STR else dtypes.device(value)
        value = _object_of(value)
        if isinstance(wanted, EnumType) and _was_saved_from(wanted, value):
            return wanted.python_class.__members__.get(value.name, NotImplemented)
        if isinstance(wanted, ClassType) and not isinstance(value, ScriptObject):
            return self.instance(value, wanted)
        return value if is_instance(value, wanted) else NotImplemented

    def from_pytorch(self, value: object) -> object:
        if not pytorch.is_tensor(value):
            return native(value) if pytorch.defines(type(value)) else value
        self.loan = self.loan or Loan()
        try:
            return self.loan.borrow(value)
        except TypeError as error:
            raise TypeError(f"is refused: {error}") from None

    def instance(self, value: object, wanted: Type) -> Any:
        is_meant = isinstance(value, wanted.python_class or ())
        cls = wanted if _was_saved_from(wanted, value) else infer_type(value, self.scope, is_meant)
        if not (isinstance(cls, ClassType) and types.is_subtype(cls, wanted)):
            return NotImplemented
        if id(value) not in self.objects:
            self.objects[id(value)] = made = ScriptObject(cls)
            for name, type_ in cls.attributes.items():
                if not hasattr(value, name):
                    raise TypeError(f"lacks the attribute '{name}'")
                made.slots[name] = self.convert(getattr(value, name), type_)
        return self.objects[id(value)]

    def container(self, value: object, wanted: Type) -> Any:
        name, args = wanted.name, wanted.args
        if isinstance(value, SharedContainer):
            return value.contents if value.type is wanted else NotImplemented
        if name == "List" and isinstance(value, list | tuple | range):
            ready = {READY_CLASSES.get(args[0])}
            if set(map(type, value)) == ready and (
                int not in ready or all(map(is_int64, (min(value), max(value))))
            ):
                return list(value)
            return [self.item(item, args[0]) for item in value]
        if name == "Tuple" and isinstance(value, tuple | list) and len(value) == len(args):
            items = map(self.item, value, args)
            return (
                wanted.python_class._make(items)
                if isinstance(wanted, NamedTupleType)
                else tuple(items)
            )
        if name == "Dict" and isinstance(value, Mapping):
            return {
                self.item(key, args[0]): self.item(item, args[1]) for key, item in value.items()
            }
        if name == "Set" and isinstance(value, set | frozenset):
            return {self.item(item, args[0]) for item in value}
        if name == "Callable" and isinstance(value, Closure):
            return value
        if name == "Callable" and callable(value):
            return (
                value._c
                if isinstance(value, ClosureWrapper)
                else self.scope.call_out(value, args[-1])
            )
        return value if name == "Future" and hasattr(value, "wait") else NotImplemented

    def item(self, value: object, wanted: Type) -> Any:
        try:
            return self.convert(value, wanted)
        except TypeError as error:
            raise TypeError(f"has an item that {error}") from None

    def one_of(self, value: object, wanted: Type) -> object:
        """The option that the value already is, or else the first that it converts to."""
        if value is None and types.NONE in wanted.args:
            return None
        options = types.without(wanted, types.NONE).options
        actual = infer_type(value, self.scope) if len(options) > 1 else None
        for option in sorted(options, key=lambda o: not (actual and types.is_subtype(actual, o))):
            try:
                return self.convert(value, option)
            except TypeError:
                if len(options) == 1:
                    raise
        raise TypeError(f"must be {wanted}, but is {_described(value, self.scope)}")

    def untyped(self, value: Any) -> object:
        value = copy.copy(value) if isinstance(value, AttributeCopy) else value
        if type(value) in (list, tuple, set):
            return type(value)(map(self.untyped, value))
        if isinstance(value, dict):
            return {key: self.untyped(item) for key, item in value.items()}
        if isinstance(value, ClosureWrapper):
            return value._c
        actual = infer_type(value, self.scope)
        return self.convert(value, actual) if actual else value


def import_value(value: object, wanted: Type, scope: Scope) -> Any:
    return Importer(scope).convert(value, wanted)
