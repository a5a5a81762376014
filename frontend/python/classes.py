"""Python classes as script types: plain classes, dataclasses, named tuples, enums, interfaces."""

from __future__ import annotations

import ast
import dataclasses
import enum
import inspect
import re
import sys
import typing
from collections.abc import Iterator
from typing import Any

from embervm.frontend.annotations import resolve
from embervm.frontend.compiler import function_of
from embervm.frontend.definition import Definition, Scope
from embervm.frontend.python.boundary import infer_type
from embervm.frontend.python.functions import definition_of, enclosing_locals, function_for
from embervm.frontend.syntax import parse_module
from embervm.ops import types
from embervm.ops.types import NamedTupleType, Type
from embervm.vm.function import COMPILING, Function
from embervm.vm.module import Module
from embervm.vm.objects import ClassType, EnumType, InterfaceType
from embervm.vm.source import CompileError, Source

_ACCESSOR = re.compile(r"__(\w+)_(getter|setter)")
_INTERPRETERS_OWN = ("__replace__", "__annotate_func__")  # put into classes by Python 3.13 and 3.14
_COMPARISONS = {"__eq__": "==", "__lt__": "<", "__le__": "<=", "__gt__": ">", "__ge__": ">="}


def qualified_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__name__}"


def scope_of(cls: type) -> Scope:
    module = sys.modules.get(cls.__module__)
    return Scope({cls.__name__: cls}, enclosing_locals(cls), vars(module) if module else {})


def class_annotations(cls: type) -> Iterator[tuple[str, Any, Scope]]:
    for base in reversed(cls.__mro__):
        for name, annotation in inspect.get_annotations(base).items():
            yield name, annotation, scope_of(base)


class PythonClassType(ClassType):
    """Each class compiles its inherited methods for itself, so `self` has an exact type."""

    def __init__(self, cls: type, is_module: bool = False, base: ClassType | None = None) -> None:
        super().__init__(qualified_name(cls), is_module, base)
        self.python_class = cls
        self.enclosing = enclosing_locals(cls)

    @property
    def has_subclasses(self) -> bool:
        return not self.is_module and bool(self.python_class.__subclasses__())

    def is_scriptable(self, base: type, name: str) -> bool:
        return base is not object

    def find(self, name: str, after: type | None = None) -> tuple[Any, type | None]:
        """A member as its class body has it, and that class."""
        order = self.python_class.__mro__
        for base in order[order.index(after) + 1 if after else 0 :]:
            if name in vars(base):
                return (vars(base)[name], base) if self.is_scriptable(base, name) else (None, None)
        return None, None

    def compile_member(self, name: str, after: type | None = None) -> Function | None:
        accessor = _ACCESSOR.fullmatch(name)
        member, base = self.find(accessor[1] if accessor else name, after)
        if accessor:
            member = getattr(member, "fget" if accessor[2] == "getter" else "fset", None)
        if not (base and inspect.isfunction(member)):
            return None
        label = f"{self.name}.{name}" + (f"_of_{base.__name__}" if after else "")
        if (
            dataclasses.is_dataclass(base)
            and inspect.unwrap(member).__code__.co_filename == "<string>"
        ):
            definition = _generated(self, base, name)
            return function_of(definition, label) if definition else None
        return function_for(member, definition_of(member, self, base), label)

    def method(self, name: str) -> Function | None:
        if name not in self.methods and (function := self.compile_member(name)):
            self.methods[name] = function
        return self.methods.get(name)

    def inherited(self, name: str, after: type) -> Function | None:
        base = self.find(name, after)[1]
        key = f"{name}_of_{base and base.__name__}"
        if key not in self.methods and (function := self.compile_member(name, after)):
            self.methods[key] = function
        return self.methods.get(key)

    def static_member(self, name: str) -> Any:
        member, base = self.find(name)
        if name == "__class__":
            return self.python_class
        if base is None or inspect.isfunction(member) or isinstance(member, property):
            raise AttributeError(name)
        return getattr(self.python_class, name)

    def own_method_names(self) -> list[str]:
        names = []
        for name, member in vars(self.python_class).items():
            if inspect.isfunction(member) and name not in _INTERPRETERS_OWN:
                names.append(name)
            elif isinstance(member, property):
                names += [f"__{name}_getter", f"__{name}_setter"]
        return [name for name in names if self.method(name)]


class PythonInterfaceType(InterfaceType, PythonClassType):
    def method_names(self) -> list[str]:
        return self.own_method_names()


def _generated(type_: PythonClassType, cls: Any, name: str) -> Definition | None:
    """The source that a dataclass's generated method would have."""
    fields, names = dataclasses.fields(cls), dict[str, Any](Own=type_)
    if name == "__init__":
        parameters, body = ["self"], []
        for field in fields:
            value = field.name if field.init else f"default_{field.name}"
            names[f"type_{field.name}"] = type_.attributes[field.name]
            names[f"default_{field.name}"] = field.default
            declaration = f"{field.name}: type_{field.name}"
            if field.default_factory is not dataclasses.MISSING:
                names[f"make_{field.name}"] = field.default_factory
                value = f"make_{field.name}()" + f" if {value} is None else {value}" * field.init
                declaration += " = None"
            elif field.default is not dataclasses.MISSING:
                declaration += f" = default_{field.name}"
            elif not field.init:
                continue
            parameters += [declaration] * field.init
            body.append(f"self.{field.name} = {value}")
        body.append("self.__post_init__()" if hasattr(cls, "__post_init__") else "pass")
        text = f"def __init__({', '.join(parameters)}) -> None: {'; '.join(body)}"
    elif name in _COMPARISONS:
        ours, theirs = (
            "".join(f"{o}.{f.name}, " for f in fields if f.compare) for o in ("self", "other")
        )
        text = (
            f"def {name}(self, other: Own) -> bool: return ({ours}) {_COMPARISONS[name]} ({theirs})"
        )
    elif name == "__repr__":
        shown = ", ".join(f"{f.name}={{self.{f.name}!r}}" for f in fields if f.repr)
        text = f"def __repr__(self) -> str: return f'{cls.__name__}({shown})'"
    else:
        return None
    source = Source(text, f"<dataclass {cls.__name__}>")
    node = typing.cast(ast.FunctionDef, parse_module(source).body[0])
    return Definition(node, source, Scope(names), owner=type_)


def _named_tuple(cls: Any) -> Type:
    declared = {
        name: resolve(annotation, scope) for name, annotation, scope in class_annotations(cls)
    }
    items = tuple(declared.get(name, types.TENSOR) for name in cls._fields)
    return NamedTupleType(qualified_name(cls), items, cls, cls._field_defaults)


def _enum(cls: type[enum.Enum]) -> Type:
    found = {infer_type(member.value) for member in cls}
    if len(found) != 1 or (value_type := found.pop()) is None:
        raise CompileError(f"the values of the enum {cls.__name__} must all have one type")
    return EnumType(qualified_name(cls), cls, value_type)


def _define(type_: PythonClassType) -> None:
    """Find the attributes: those inherited, those annotated, and those that `__init__` sets."""
    type_.attributes.update(type_.base.attributes if type_.base else {})
    for name, annotation, scope in class_annotations(type_.python_class):
        is_field = dataclasses.is_dataclass(type_.python_class) or not hasattr(
            type_.python_class, name
        )
        if is_field and "ClassVar" not in str(annotation):
            type_.attributes[name] = resolve(annotation, scope)
    type_.is_being_defined = True
    try:
        if initialiser := type_.method("__init__"):
            initialiser.graph  # noqa: B018
    finally:
        type_.is_being_defined = False


def remember(cls: Any, type_: Type) -> Type:
    cls._type_in_scripts = type_
    return type_


def known_type(cls: type) -> Type | None:
    return vars(cls).get("_type_in_scripts")


def type_of_class(cls: Any) -> Type:
    with COMPILING:
        if known := known_type(cls):
            return known
        if issubclass(cls, enum.Enum):
            return remember(cls, _enum(cls))
        if issubclass(cls, tuple) and hasattr(cls, "_fields"):
            return remember(cls, _named_tuple(cls))
        if issubclass(cls, BaseException):
            return types.EXCEPTION
        if issubclass(cls, Module):
            raise CompileError(f"the module class {cls.__name__} is no type; use a jit.interface")
        package = cls.__module__.partition(".")[0]
        if package in (*sys.stdlib_module_names, "numpy", "embervm") and package != "__main__":
            raise CompileError(f"scripts have no type for {qualified_name(cls)}")
        bases = [
            base for base in cls.__bases__ if base.__module__ not in ("builtins", "abc", "typing")
        ]
        base = typing.cast(ClassType, type_of_class(bases[0])) if bases else None
        remember(cls, type_ := PythonClassType(cls, base=base))
        try:
            _define(type_)
        except BaseException:
            del cls._type_in_scripts
            raise
        return type_
