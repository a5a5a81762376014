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
from contextlib import suppress
from typing import Any

from embervm.frontend.lowering.compiler import function_of
from embervm.frontend.scripting.functions import definition_of, enclosing_locals, function_for
from embervm.frontend.semantics.annotations import Vague, resolve
from embervm.frontend.semantics.definition import Definition
from embervm.frontend.semantics.inference import InferredClass, InferredTypes, holes_in, merged_type
from embervm.frontend.semantics.scope import Scope
from embervm.frontend.semantics.values import infer_type
from embervm.frontend.syntax import parse_module
from embervm.ops.core import types
from embervm.ops.core.types import NamedTupleType, Type
from embervm.vm.ir.objects import ClassType, EnumType, InterfaceType
from embervm.vm.ir.source import CompileError, Source
from embervm.vm.runtime.function import COMPILING, Function
from embervm.vm.runtime.module import Module

_IMMUTABLE_TYPE = 1 << 8  # the flag of a class that is written in C
_ACCESSOR = re.compile(r"__(\w+)_(getter|setter)")
_INTERPRETERS_OWN = ("__replace__", "__annotate_func__")  # put into classes by Python 3.13 and 3.14
_COMPARISONS = {"__eq__": "==", "__lt__": "<", "__le__": "<=", "__gt__": ">", "__ge__": ">="}


def qualified_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__name__}"


def scope_of(cls: type, scope: Scope) -> Scope:
    module = sys.modules.get(cls.__module__)
    return scope.within({cls.__name__: cls}, enclosing_locals(cls), vars(module) if module else {})


def class_annotations(cls: type, scope: Scope) -> Iterator[tuple[str, Any, Scope]]:
    for base in reversed(cls.__mro__):
        for name, annotation in inspect.get_annotations(base).items():
            yield name, annotation, scope_of(base, scope)


class PythonClassType(InferredClass):
    """Each class compiles its inherited methods for itself, so `self` has an exact type."""

    python_class: type

    def __init__(
        self, cls: type, scope: Scope, is_module: bool = False, base: ClassType | None = None
    ) -> None:
        super().__init__(qualified_name(cls), is_module, base)
        self.python_class, self.scope = cls, scope
        self.enclosing = enclosing_locals(cls)
        self.is_frozen = getattr(getattr(cls, "__dataclass_params__", None), "frozen", False)
        self.family: list[type] = []  # it and its subclasses, once compiled code relies on them

    def accepts(self, other: Type) -> bool:
        bases = other.python_class.__mro__ if isinstance(other, PythonClassType) else ()
        is_mixed_in = not self.is_module and self.python_class in bases
        return is_mixed_in or super().accepts(other)

    def variants(self) -> list[ClassType]:
        """The classes that its instances can have, each before its bases."""
        if self.is_module or isinstance(self, InterfaceType):
            return [self]
        family: list[type] = [self.python_class]
        found = []
        for cls in family:
            derived: list[type] = cls.__subclasses__()
            family += [subclass for subclass in derived if subclass not in family]
        for cls in sorted(family, key=lambda cls: -len(cls.__mro__)):
            with suppress(CompileError):  # a script can then have no instance of it
                found += [] if inspect.isabstract(cls) else [type_of_class(cls, self.scope)]
        self.family = self.family or family
        return typing.cast(list[ClassType], found) or [self]

    def is_scriptable(self, base: type, name: str) -> bool:
        return base is not object

    def find(self, name: str, after: type | None = None) -> tuple[object, type | None]:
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
        if member.__module__ == "typing":  # what Protocol and Generic put in
            return None
        label = f"{self.name}.{name}" + (f"_of_{base.__name__}" if after else "")
        is_generated = inspect.unwrap(member).__code__.co_filename == "<string>"
        if is_generated and dataclasses.is_dataclass(base):
            definition = _generated(self, base, name)
            return function_of(definition, label) if definition else None
        return function_for(
            member, definition_of(member, self.scope, self, base, self.enclosing), label
        )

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

    def static_member(self, name: str) -> object:
        member, base = self.find(name)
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
    compared = "".join(f"@.{field.name}, " for field in fields if field.compare)
    if name == "__init__":
        parameters, named, body = ["self"], list[str](), []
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
            (named if field.kw_only else parameters).extend([declaration] * field.init)
            body.append(f"self.{field.name} = {value}")
        body.append("self.__post_init__()" if hasattr(cls, "__post_init__") else "pass")
        parameters += ["*", *named] if named else []
        text = f"def __init__({', '.join(parameters)}) -> None: {'; '.join(body)}"
    elif name in _COMPARISONS:
        ours, theirs = (f"({compared.replace('@', side)})" for side in ("self", "other"))
        text = f"def {name}(self, other: Own) -> bool: return {ours} {_COMPARISONS[name]} {theirs}"
    elif name == "__hash__":
        text = f"def __hash__(self) -> int: return hash(({compared.replace('@', 'self')}))"
    elif name == "__repr__":
        shown = ", ".join(f"{f.name}={{self.{f.name}!r}}" for f in fields if f.repr)
        text = f"def __repr__(self) -> str: return f'{type_.python_class.__qualname__}({shown})'"
    else:
        return None
    source = Source(text, f"<dataclass {cls.__name__}>")
    node = typing.cast(ast.FunctionDef, parse_module(source).body[0])
    return Definition(node, source, type_.scope.within(names), owner=type_)


_unfinished: set[type] = set()


def _field_types(cls: type, scope: Scope) -> dict[str, Type]:
    """Of a named tuple or a TypedDict. Its type is made of these, so none of them can name it."""
    if cls in _unfinished:
        raise CompileError(f"{cls.__name__} cannot hold itself; make it a plain class")
    _unfinished.add(cls)
    try:
        return {name: resolve(hint, around) for name, hint, around in class_annotations(cls, scope)}
    finally:
        _unfinished.remove(cls)


def _named_tuple(cls: Any, scope: Scope) -> Type:
    declared = _field_types(cls, scope)
    items = tuple(declared.get(name, types.TENSOR) for name in cls._fields)
    return NamedTupleType(qualified_name(cls), items, cls, cls._field_defaults)


def _enum(cls: type[enum.Enum], scope: Scope) -> Type:
    found = {infer_type(member.value, scope) for member in cls}
    if len(found) != 1 or (value_type := found.pop()) is None:
        raise CompileError(f"the values of the enum {cls.__name__} must all have one type")
    return EnumType(qualified_name(cls), cls, value_type)


def _define(type_: PythonClassType, bases: list[PythonClassType]) -> None:
    """Find the attributes: those inherited, those annotated, and those that `__init__` sets."""
    cls = type_.python_class
    inherited = {name: held for base in bases for name, held in base.attributes.items()}
    declared = dict(inherited)
    for name, annotation, scope in class_annotations(cls, type_.scope):
        is_field = dataclasses.is_dataclass(cls) or not hasattr(cls, name)
        if is_field and "ClassVar" not in str(annotation):
            declared[name] = resolve(annotation, scope)
    if changed := [name for name in inherited if declared[name] is not inherited[name]]:
        raise CompileError(f"{cls.__name__} cannot change the type of the attribute '{changed[0]}'")

    def attempt() -> None:
        type_.attributes, type_.methods, type_.inferred = dict(declared), {}, {}
        type_.is_being_defined = True
        try:
            if initialiser := type_.method("__init__"):
                initialiser.graph  # noqa: B018
        finally:
            type_.is_being_defined = False
        open_types = (type_.attributes[name] for name in type_.inferred)
        if any(held in (types.NONE, types.INT) or holes_in(held) for held in open_types):
            for name in type_.own_method_names():
                with suppress(CompileError):  # it is reported if the method is needed
                    type_.methods[name].graph  # noqa: B018

    type_.inference = InferredTypes()
    type_.inference.attempt(attempt)
    type_.inference = None


def _check_overrides(cls: type) -> None:
    """A compiled call chooses among the subclasses that existed when it was compiled."""
    for base in cls.__mro__[1:]:
        known = known_type(base)
        family = known.family if isinstance(known, PythonClassType) else None
        overrides = (n for n in vars(cls) if hasattr(base, n) and not n.startswith("__"))
        if family and cls not in family and (name := next(overrides, None)):
            raise CompileError(
                f"{cls.__name__} overrides '{name}', but code that uses {base.__name__} has "
                "already been compiled; define the subclass before scripting that code"
            )


def remember(cls: Any, type_: Type) -> Type:
    cls._type_in_scripts = type_
    return type_


def known_type(cls: type) -> Type | None:
    return vars(cls).get("_type_in_scripts")


def type_of_class(cls: type, scope: Scope) -> Type:
    with COMPILING:
        if known := known_type(cls):
            return known
        if issubclass(cls, enum.Enum):
            return remember(cls, _enum(cls, scope))
        if issubclass(cls, tuple) and hasattr(cls, "_fields"):
            return remember(cls, _named_tuple(cls, scope))
        if issubclass(cls, BaseException):
            return types.EXCEPTION
        if issubclass(cls, Module):
            raise Vague(f"the module class {cls.__name__} is no type; use a jit.interface")
        if typing.is_typeddict(cls):
            return types.dict_of(types.STR, merged_type(*_field_types(cls, scope).values()))
        if vars(cls).get("_is_protocol"):
            return remember(cls, PythonInterfaceType(cls, scope))
        package = cls.__module__.partition(".")[0]
        is_library = package in (*sys.stdlib_module_names, "numpy", "torch", "embervm")
        if (is_library and package != "__main__") or cls.__flags__ & _IMMUTABLE_TYPE:
            raise CompileError(f"scripts have no type for {qualified_name(cls)}")
        _check_overrides(cls)
        own = (
            base for base in cls.__bases__ if base.__module__ not in ("builtins", "abc", "typing")
        )
        bases = [
            base for base in map(scope.type_of_class, own) if isinstance(base, PythonClassType)
        ]
        remember(cls, type_ := PythonClassType(cls, scope, base=next(iter(bases), None)))
        try:
            _define(type_, bases)
        except BaseException:
            delattr(cls, "_type_in_scripts")
            raise
        return type_
