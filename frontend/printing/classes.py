"""The definitions of classes, without their methods."""

from __future__ import annotations

from embervm.frontend.printing import words
from embervm.frontend.printing.functions import parameters_text
from embervm.frontend.printing.unit import Unit
from embervm.frontend.scripting.scope import PythonScope
from embervm.frontend.semantics.values import import_value, infer_type
from embervm.ops.core.types import NamedTupleType, Type
from embervm.vm.ir.objects import ENUM_MIXINS, NAME_LISTS, ClassType, EnumType, InterfaceType


def class_bases(unit: Unit, thing: Type | type[BaseException]) -> str:
    """A script class names its base only if that is in the unit for other reasons."""
    if isinstance(thing, type):
        if not vars(thing).keys().isdisjoint(["__init__", "__str__"]):
            unit.refuse(f"the methods of the exception class {thing.__name__}")
        return ", ".join(unit.name(b) for b in thing.__bases__ if issubclass(b, BaseException))
    if not isinstance(thing, ClassType):
        return "Enum" if isinstance(thing, EnumType) else "NamedTuple"
    if thing.is_module or isinstance(thing, InterfaceType):
        return "Module" * thing.is_module + "Interface" * isinstance(thing, InterfaceType)
    base = thing.base
    while base and base not in unit.names:
        base = base.base
    if base:
        unit.beyond("inheritance")
    return unit.name(base) if base else ""


def enum_note(thing: object) -> str:
    """TorchScript's enums have no other base. It passes over this comment, which names one."""
    cls = thing.python_class if isinstance(thing, EnumType) else object
    return next((f"  # {name}" for name, base in ENUM_MIXINS.items() if issubclass(cls, base)), "")


def class_fields(unit: Unit, thing: Type | type[BaseException]) -> list[str]:
    if isinstance(thing, EnumType):
        members = thing.python_class.__members__.items()
        return [
            f"{unit.identifier(n)} = {unit.literal(m.value, thing.value_type)}" for n, m in members
        ]
    if isinstance(thing, NamedTupleType):
        fields = zip(thing.fields, thing.args)  # PyTorch cannot read their defaults
        return [f"{unit.identifier(name)} : {unit.type(type_)}" for name, type_ in fields]
    if isinstance(thing, InterfaceType):
        return [line for name in thing.method_names() for line in _declaration(unit, thing, name)]
    return _attributes(unit, thing) if isinstance(thing, ClassType) else []


def _value(unit: Unit, value: object, type_: Type) -> str:
    return unit.literal(import_value(value, type_, PythonScope()), type_)


def _declaration(unit: Unit, interface: InterfaceType, name: str) -> list[str]:
    method = interface.method(name)
    assert method
    unit.dispatched[interface, name] = None
    names = [parameter.name for parameter in method.parameters]
    parameters = ", ".join(["self", *parameters_text(unit, method, names, True)[1:]])
    return [f"def {name}({parameters}) -> {unit.type(method.result)}:", *words.indented([])]


def _attributes(unit: Unit, cls: ClassType) -> list[str]:
    lines = []
    for label, field in NAME_LISTS.items() if cls.is_module else ():
        if (names := getattr(cls, field)) or "hooks" not in field:
            lines.append(f"{label} = [{''.join(f'{words.quoted(name)}, ' for name in names)}]")
    if not all(map(words.is_plain, cls.attributes)):
        lines.append("__annotations__ = []")
    for name, type_ in cls.attributes.items():
        target = f"{name} :" if words.is_plain(name) else f"__annotations__[{words.quoted(name)}] ="
        lines.append(f"{target} {unit.type(type_)}")
    for name, value in cls.constants.items():
        if words.is_plain(name) and (found := infer_type(value, PythonScope())):
            lines.append(f"{name} : Final[{unit.type(found)}] = {_value(unit, value, found)}")
    return lines
