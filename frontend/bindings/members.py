"""Reading and writing the attributes of script objects from Python."""

from __future__ import annotations

from collections.abc import Iterator, MutableMapping
from typing import Any

from embervm.frontend.bindings.boundary import PYTHON, export_value
from embervm.frontend.bindings.callables import ScriptFunction
from embervm.frontend.bindings.containers import writable_copy
from embervm.frontend.bindings.likeness import admit
from embervm.frontend.bindings.patches import method_of, note_change
from embervm.frontend.semantics.values import import_value, infer_type
from embervm.ops.core import types
from embervm.vm.ir.objects import ClassType, InterfaceType, ScriptObject
from embervm.vm.ir.source import CompileError
from embervm.vm.runtime.function import Function
from embervm.vm.runtime.module import Module

_SPECIAL_METHODS = "call len getitem setitem contains enter exit add sub mul truediv lt le gt ge"


def bound_method(wrapper: Module | ObjectWrapper, function: Function) -> ScriptFunction:
    return (
        method_of(wrapper, function)
        if isinstance(wrapper, Module)
        else ScriptFunction(function, wrapper._c)
    )


def get_member(wrapper: Module | ObjectWrapper, name: str) -> Any:
    found = _member(wrapper, name)
    # Libraries look for protocols under such names: `__array_interface__` gives NumPy an address.
    if name.startswith("__") and name.endswith("__") and not isinstance(found, str | int | float):
        raise AttributeError(f"Python cannot read the attribute '{name}' of a script's object")
    return found


def _member(wrapper: Module | ObjectWrapper, name: str) -> object:
    object_: ScriptObject = vars(wrapper)["_c"]
    cls = object_._script_type
    if name in object_.slots:
        return writable_copy(object_.slots[name], cls.attributes.get(name, types.ANY))
    if name in cls.constants:
        return cls.constants[name]
    if getter := cls.getter(name):
        return bound_method(wrapper, getter)()
    if not name.startswith("__") and (method := cls.method(name)):
        return vars(wrapper).setdefault(name, bound_method(wrapper, method))
    if name in cls.statics:
        return cls.statics[name]
    raise AttributeError(f"'{cls.short_name}' object has no attribute '{name}'")


def compiles(cls: ClassType, name: str) -> bool:
    """A method that no script calls may be plain Python, and then runs as that."""
    try:
        method = cls.method(name)
        return bool(method and method.definition and method.graph)
    except CompileError:
        return False


def _is_same(a: object, b: object) -> bool:
    return a is b or (isinstance(a, int | float | str) and type(a) is type(b) and a == b)


def _assign(object_: ScriptObject, name: str, value: object) -> None:
    declared = object_._script_type.attributes[name]
    if isinstance(value, Module):
        if (actual := infer_type(value, PYTHON)) is None:
            raise TypeError("cannot take a module that is not compiled; script it first")
        if not types.is_subtype(actual, declared) and not isinstance(declared, InterfaceType):
            admit(declared, actual)
        note_change()
    object_.slots[name] = import_value(value, declared, PYTHON)
    # PyTorch's recurrent layers compute with a list of their weights, and keep that up in Python.
    names, weights = map(object_.slots.get, ("_flat_weights_names", "_flat_weights"))
    if isinstance(names, list) and isinstance(weights, list) and name in names[: len(weights)]:
        weights[names.index(name)] = object_.slots[name]


def set_member(object_: ScriptObject, name: str, value: object) -> bool:
    """Assign to a script attribute; False if there is none of that name."""
    cls = object_._script_type
    if name in cls.constants or not _is_same(cls.statics.get(name, value), value):
        raise AttributeError(f"'{name}' is a constant of {cls.short_name}, and cannot be assigned")
    if setter := cls.setter(name):
        ScriptFunction(setter, object_)(value)
    elif name in cls.attributes:
        try:
            _assign(object_, name, value)
        except TypeError as error:
            raise RuntimeError(f"the attribute '{name}' {error}") from None
    return setter is not None or name in cls.attributes


class ObjectWrapper:
    """An instance that scripts share: of an archive's class, or one that `script` was given."""

    _c: ScriptObject

    def __init__(self, object_: ScriptObject) -> None:
        vars(self)["_c"] = object_

    __getattr__ = get_member

    def __bool__(self) -> bool:
        method = next(filter(None, map(self._c._script_type.method, ("__bool__", "__len__"))), None)
        return method is None or bool(bound_method(self, method)())

    def __setattr__(self, name: str, value: object) -> None:
        if not set_member(self._c, name, value):
            raise AttributeError(f"{self._c._script_type.short_name} has no attribute '{name}'")

    def __repr__(self) -> str:
        return repr(self._c)


def _delegate(name: str) -> None:
    """Python looks special methods up in the class."""

    def special(self: ObjectWrapper, *args: object) -> object:
        if (method := self._c._script_type.method(name)) is None:
            raise TypeError(f"{self._c._script_type.short_name} has no {name}")
        return bound_method(self, method)(*args)

    setattr(ObjectWrapper, name, special)


for _name in _SPECIAL_METHODS.split():
    _delegate(f"__{_name}__")


class Members(MutableMapping[str, Any]):
    """Some attributes of a script object, in place of one of a Module's tables."""

    def __init__(self, object_: ScriptObject, names: list[str]) -> None:
        self.object, self.names = object_, dict.fromkeys(names)

    def __getitem__(self, name: str) -> Any:
        if name not in self.names:
            raise KeyError(name)
        return export_value(self.object.slots.get(name))

    def __setitem__(self, name: str, value: object) -> None:
        if not (name in self.names and set_member(self.object, name, value)):
            raise RuntimeError(f"'{name}' cannot be added to a module that is already compiled")

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def __delitem__(self, name: str) -> None:
        raise RuntimeError(f"'{name}' cannot be removed from a module that is already compiled")

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)
