"""Reading and writing attributes."""

from __future__ import annotations

import ast

from embervm.frontend.lowering.conditions import path_of
from embervm.frontend.lowering.context import Lowering, lowers
from embervm.frontend.lowering.expressions import from_python
from embervm.frontend.lowering.operands import Method, Operand, Static, Super
from embervm.frontend.lowering.variables import Variable
from embervm.frontend.merging import merged_type
from embervm.ops import table, types
from embervm.ops.functions import PROPERTIES
from embervm.ops.opaque import OpaqueType
from embervm.ops.tensor import Tensor
from embervm.ops.types import NONE, TENSOR, NamedTupleType, Type
from embervm.vm.ir import Value
from embervm.vm.objects import ClassType, EnumType

_TENSOR_FIELDS = (
    "dtype",
    "device",
    "layout",
    "data",
    "grad",
    "requires_grad",
    "itemsize",
    "nbytes",
)
_PROPERTIES: dict[Type, dict[str, str]] = {
    TENSOR: {
        **{name: f"aten::{target}" for name, target in PROPERTIES.items()},
        **{name: f"prim::{name}" for name in _TENSOR_FIELDS},
        "shape": "aten::size",
        "ndim": "aten::dim",
        "is_leaf": "aten::is_leaf",
    },
    types.DEVICE: {"type": "prim::type", "index": "prim::index"},
    types.COMPLEX: {"real": "aten::real", "imag": "aten::imag"},
}
# Methods that the compiler provides, beside those of the operator table.
MODULE_METHODS = ("children", "named_children", "modules", "named_modules", "parameters", "buffers")
_PYTHON_CLASSES = {"str": str, "List": list, "Dict": dict, "Set": set, "int": int, "float": float}
_OTHER_METHODS = {"Future": ("wait",), "Tuple": ("count", "index", "_replace", "_asdict")}


def _property(type_: Type, name: str) -> str | None:
    if type_ is TENSOR and name.startswith("is_") and table.overloads(f"prim::{name}"):
        return f"prim::{name}"
    return _PROPERTIES.get(type_, {}).get(name)


def _has_method(type_: Type, name: str) -> bool:
    if type_ is TENSOR:
        return hasattr(Tensor, name)
    if isinstance(type_, ClassType):
        listing = type_.container == "Dict" and name in ("keys", "values", "items")
        is_walk = type_.is_module and name in MODULE_METHODS
        return listing or is_walk or type_.method(name) is not None
    if isinstance(type_, OpaqueType):
        return name in type_.methods
    if type_.name == "Union":
        return all(isinstance(o, ClassType) and _has_method(o, name) for o in type_.args)
    if type_.name in _PYTHON_CLASSES:
        return hasattr(_PYTHON_CLASSES[type_.name], name) and bool(table.overloads(f"aten::{name}"))
    return name in _OTHER_METHODS.get(type_.name, ())


def find_attribute(lowering: Lowering, owner: Operand, name: str) -> Operand | None:
    if isinstance(owner, Static):
        if isinstance(owner.thing, Super):
            return Static(Method(owner.thing.receiver, name, owner.thing.after))
        try:
            return from_python(lowering, lowering.definition.scope.member(owner.thing, name))
        except AttributeError:
            return None
    owner = lowering.present(owner)
    type_ = owner.type
    if isinstance(type_, ClassType) and (found := _of_object(lowering, owner, type_, name)):
        return found
    if isinstance(type_, NamedTupleType) and name in type_.fields:
        return lowering.primitive("TupleIndex", [owner], type_.fields.index(name))
    if isinstance(type_, EnumType) and name in ("name", "value"):
        return lowering.primitive(f"Enum{name.title()}", [owner], type_.value_type)
    if operator := _property(type_, name):
        value = lowering.op(operator, owner)
        lowering.checked_optionals.update([value] * (name == "grad"))
        return value
    return Static(Method(owner, name)) if _has_method(type_, name) else None


def _of_object(lowering: Lowering, owner: Value, cls: ClassType, name: str) -> Operand | None:
    if name in cls.attributes:
        return lowering.primitive("GetAttr", [owner], name)
    if name in cls.constants:
        return from_python(lowering, cls.constants[name])
    if cls.getter(name):
        return lowering.call_method(owner, f"__{name}_getter")
    try:
        return from_python(lowering, cls.static_member(name))
    except AttributeError:
        return None
    except TypeError as reason:
        raise lowering.error(f"scripts cannot use the attribute '{name}': {reason}") from None


def attribute(lowering: Lowering, owner: Operand, name: str) -> Operand:
    if found := find_attribute(lowering, owner, name):
        return found
    if isinstance(owner, Static):
        described = getattr(owner.thing, "__name__", None) or repr(owner.thing)
        raise lowering.error(f"'{described}' has no attribute '{name}'")
    is_open = owner.type.name in ("Union", "Any")
    advice = "; narrow it first, with `is not None` or isinstance()" if is_open else ""
    raise lowering.error(f"{owner.type} has no attribute or method '{name}'{advice}")


@lowers(ast.Attribute)
def _attribute(lowering: Lowering, node: ast.Attribute) -> Operand:
    found = attribute(lowering, lowering.operand(node.value), node.attr)
    if isinstance(found, Value) and found.type.name == "Union":
        # A call may have changed it since the test, so the proof only earns a checked use.
        proof = lowering.variables.find(path_of(node) or "")
        if isinstance(proof, Variable) and proof.type is types.without(found.type, NONE):
            lowering.checked_optionals.add(found)
    return found


def set_attribute(
    lowering: Lowering, owner: Value, name: str, operand: Operand, declared: Type | None = None
) -> Value:
    """Return the value that was stored, before any widening to the attribute's type."""
    owner = lowering.present(owner)
    cls = owner.type
    if cls is TENSOR and name == "requires_grad":
        return lowering.op("aten::requires_grad_", owner, lowering.fit(operand))
    if cls is TENSOR and name == "grad":
        return lowering.op("prim::set_grad", owner, lowering.fit(operand))
    if not isinstance(cls, ClassType):
        raise lowering.error(f"the attribute '{name}' of {cls} cannot be assigned")
    if cls.setter(name):
        return lowering.call_method(owner, f"__{name}_setter", operand)
    if name in cls.constants:
        raise lowering.error(f"'{name}' is a constant of {cls.short_name}, and cannot be assigned")
    if cls.is_being_defined:
        operand = _define(lowering, cls, name, lowering.fit(operand, declared))
    if name not in cls.attributes:
        raise lowering.error(f"{cls.short_name} has no attribute '{name}'; __init__ must set it")
    value = lowering.fit(operand, cls.attributes[name], f"the attribute '{name}'")
    lowering.fresh.discard(value)
    lowering.primitives("SetAttr", [owner, value], name)
    return value


def _define(lowering: Lowering, cls: ClassType, name: str, value: Value) -> Value:
    """`__init__` gives an attribute its type by assigning to it."""
    known = cls.attributes.get(name)
    if known is None:
        value = lowering.settle(value, lowering.here)
        cls.attributes[name] = lowering.lessons.types.get((cls, name), value.type)
    elif NONE in (known, value.type) and not types.is_subtype(value.type, known):
        lowering.lessons.revise((cls, name), merged_type(known, value.type))
    return value
