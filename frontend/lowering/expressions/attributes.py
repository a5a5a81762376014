"""Reading and writing attributes."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Collection, Sequence
from operator import attrgetter

from embervm.frontend.lowering.core.context import Lowering, lowers
from embervm.frontend.lowering.core.operands import (
    Arguments,
    Choice,
    ClassOf,
    Method,
    Operand,
    Partial,
    Record,
    Static,
    Super,
    Tabulated,
    described,
)
from embervm.frontend.lowering.core.variables import Variable
from embervm.frontend.lowering.expressions.atoms import from_python, tabulated
from embervm.frontend.lowering.expressions.conditions import path_of
from embervm.frontend.lowering.expressions.operators import narrowing_advice
from embervm.frontend.semantics.inference import InferredClass, widened
from embervm.frontend.semantics.values import PYTHON_CLASSES
from embervm.ops.core import dtypes, types
from embervm.ops.core.tensor import Tensor
from embervm.ops.core.types import NONE, TENSOR, NamedTupleType, Type
from embervm.ops.dispatch.functions import PROPERTIES, OpFunction
from embervm.ops.registry import table
from embervm.ops.registry.binding import conversion_cost
from embervm.ops.registry.opaque import OpaqueType
from embervm.vm.ir.graph import Value
from embervm.vm.ir.objects import ClassType, EnumType

_TENSOR_FIELDS = "dtype device layout data grad grad_fn requires_grad itemsize nbytes"
_PROPERTIES: dict[Type, dict[str, str]] = {
    TENSOR: {
        **{name: f"aten::{target}" for name, target in PROPERTIES.items()},
        **{name: f"prim::{name}" for name in _TENSOR_FIELDS.split()},
        "shape": "aten::size",
        "ndim": "aten::dim",
        "is_leaf": "aten::is_leaf",
    },
    types.DEVICE: {"type": "prim::type", "index": "prim::index"},
    **{
        n: {"real": "aten::real", "imag": "aten::imag"}
        for n in (types.INT, types.FLOAT, types.COMPLEX)
    },
}
_TENSOR_SETTERS = {
    "requires_grad": "aten::requires_grad_",
    "grad": "prim::set_grad",
    "data": "aten::set_data",
}
# Methods that the compiler provides, beside those of the operator table.
_MODULE_LISTINGS = ("children", "modules", "parameters", "buffers")
_OTHER_METHODS = {
    "Future": ("wait",),
    "Generator": ("manual_seed", "initial_seed"),
    "List": ("numel",),  # of a shape
    "Tuple": ("count", "index", "_replace", "_asdict"),
}
_DTYPE_FACTS = ("is_floating_point", "is_complex", "is_signed", "itemsize")


def _property(type_: Type, name: str) -> str | None:
    if type_ is TENSOR and name.startswith("is_") and table.overloads(f"prim::{name}"):
        return f"prim::{name}"
    return _PROPERTIES.get(type_, {}).get(name)


def is_listing(cls: ClassType, name: str) -> bool:
    """Whether it is a method that lists a module's members."""
    if name in ("keys", "values", "items"):
        return cls.container == "Dict"
    return cls.is_module and name.removeprefix("named_") in _MODULE_LISTINGS


def _has_method(type_: Type, name: str) -> bool:
    if type_ is TENSOR:
        return callable(getattr(Tensor, name, None))
    if isinstance(type_, ClassType):
        return is_listing(type_, name) or type_.method(name) is not None
    if isinstance(type_, OpaqueType):
        return name in type_.methods
    if type_.name == "Union":
        return all(isinstance(o, ClassType) and _has_method(o, name) for o in type_.args)
    if hasattr(PYTHON_CLASSES.get(type_.name), name) and table.overloads(f"aten::{name}"):
        return True
    return name in _OTHER_METHODS.get(type_.name, ())


def find_attribute(lowering: Lowering, owner: Operand, name: str) -> Operand | None:
    if isinstance(owner, Static):
        return _of_static(lowering, owner.thing, name)
    if name == "__class__" and not lowering.is_archive:
        return lowering.call_static(type, owner)
    if isinstance(owner.type, EnumType) and (found := _of_enum(lowering, owner, owner.type, name)):
        return found
    owner = lowering.present(owner)
    type_ = owner.type
    if isinstance(type_, ClassType) and (found := _of_object(lowering, owner, type_, name)):
        return found
    if isinstance(type_, NamedTupleType) and name in type_.fields:
        return lowering.primitive("TupleIndex", [owner], type_.fields.index(name))
    if operator := _property(type_, name):
        return lowering.op(operator, owner)
    if type_ is TENSOR and lowering.is_archive:  # an operator, and never a method of Python's
        is_known = name == "tolist" or isinstance(getattr(Tensor, name, None), OpFunction)
        return Static(Method(owner, name)) if is_known else None
    if _has_method(type_, name):
        return Static(Method(owner, name))
    if isinstance(type_, NamedTupleType):
        return _of_python_class(lowering, owner, type_.python_class, name)
    if type_ is types.DTYPE and name in _DTYPE_FACTS:
        facts = {code: getattr(code, name) for code in dtypes.dtype.by_code.values()}
        return tabulated(lowering, owner, facts)
    if type_ is types.EXCEPTION and not lowering.is_archive:
        return _of_exception(lowering, owner, name)
    if type_.name == "Union" and all(name in _fields(option) for option in type_.args):
        return lowering.by_case(owner, lambda case: lowering.fit(attribute(lowering, case, name)))
    return None


def _fields(type_: Type) -> Collection[str]:
    if isinstance(type_, ClassType):
        return type_.attributes
    return type_.fields if isinstance(type_, NamedTupleType) else ()


def _of_static(lowering: Lowering, thing: object, name: str) -> Operand | None:
    match thing:
        case Super(receiver, after):
            if isinstance(receiver.type, ClassType) and receiver.type.inherited(
                f"__{name}_getter", after
            ):
                return lowering.call_static(Method(receiver, f"__{name}_getter", after))
            return Static(Method(receiver, name, after))
        case Choice(selector, options):
            return chosen(lowering, selector, [attribute(lowering, o, name) for o in options])
        case ClassOf(value) if name == "__name__":
            return lowering.op("prim::class_name", value)
        case Tabulated(key, objects) if all(hasattr(found, name) for found in objects.values()):
            return tabulated(
                lowering, key, {k: getattr(found, name) for k, found in objects.items()}
            )
        case Record():
            return None
        case dict() if name in ("keys", "values", "items"):  # of a table of functions
            return Static(
                Partial(Static(tuple), Arguments([Static(tuple(getattr(thing, name)()))]))
            )
    try:
        return from_python(lowering, lowering.scope.member(thing, name))
    except AttributeError:
        return None


def chosen(lowering: Lowering, selector: Value, options: list[Operand]) -> Operand:
    choice = Choice(selector, options)
    if all(isinstance(option, Value) for option in options):
        return lowering.among(choice, lambda option: option)
    return Static(choice)


def _of_python_class(lowering: Lowering, owner: Value, cls: type, name: str) -> Operand | None:
    """A member that is written in the body of a named tuple or an enum."""
    member = None if lowering.is_archive else inspect.getattr_static(cls, name, None)
    if isinstance(member, property):
        return lowering.call_static(member.fget, owner)
    if inspect.isfunction(member):
        return Static(Partial(Static(member), Arguments([owner])))
    return None if member is None else from_python(lowering, getattr(cls, name))


def _of_enum(lowering: Lowering, owner: Value, enum: EnumType, name: str) -> Operand | None:
    if name in ("name", "value"):
        return lowering.primitive(f"Enum{name.title()}", [owner], enum.value_type)
    is_own = name in vars(enum.python_class)
    return _of_python_class(lowering, owner, enum.python_class, name) if is_own else None


def _of_exception(lowering: Lowering, error: Value, name: str) -> Operand | None:
    """Exceptions stay Python objects. A field has the type that its class or `__init__` gives."""
    if name == "args":
        return lowering.op("prim::exception_args", error)
    type_ = None
    for cls in lowering.caught[::-1]:
        type_ = type_ or lowering.scope.exception_field(cls, name)
    if type_ is None:
        return None
    return lowering.primitive(
        "PythonCall", [error], lowering.scope.call_out(attrgetter(name), type_)
    )


def possible_classes(lowering: Lowering, owner: Value) -> Sequence[ClassType]:
    """The classes that an object may be an instance of, each before its bases."""
    assert isinstance(owner.type, ClassType)
    return [owner.type] if owner in lowering.exact else owner.type.variants()


def _of_object(lowering: Lowering, owner: Value, cls: ClassType, name: str) -> Operand | None:
    if name in cls.attributes:
        return lowering.primitive("GetAttr", [owner], name)
    if name in cls.constants:
        return from_python(lowering, cls.constants[name])
    if cls.getter(name):
        return lowering.call_method(owner, f"__{name}_getter")
    try:
        cls.static_member(name)
        classes = possible_classes(lowering, owner)
        members = [from_python(lowering, variant.static_member(name)) for variant in classes]
    except AttributeError:
        return None
    except TypeError as reason:
        raise lowering.error(f"scripts cannot use the attribute '{name}': {reason}") from None
    if len(members) == 1:
        return members[0]
    index = lowering.by_case(
        owner, lambda case: lowering.constant(classes.index(case.type)), classes
    )
    return chosen(lowering, index, members)


def attribute(lowering: Lowering, owner: Operand, name: str) -> Operand:
    if found := find_attribute(lowering, owner, name):
        return found
    if isinstance(owner, Static):
        raise lowering.error(f"{described(owner.thing)} has no attribute '{name}'")
    advice = narrowing_advice(owner.type)
    raise lowering.error(f"{owner.type} has no attribute or method '{name}'{advice}")


def narrowed(lowering: Lowering, found: Operand, node: ast.Attribute) -> Operand:
    """A call may have changed an attribute since it was tested, so the test only earns a check."""
    proof = lowering.variables.find(path_of(node) or "")
    if isinstance(found, Value) and isinstance(proof, Variable):
        is_narrower = proof.type is not found.type and types.is_subtype(proof.type, found.type)
        if is_narrower and proof.type is not NONE:
            lowering.presumed[found] = proof.type
    return found


@lowers(ast.Attribute)
def _attribute(lowering: Lowering, node: ast.Attribute) -> Operand:
    name = lowering.definition.mangled(node.attr)
    return narrowed(lowering, attribute(lowering, lowering.operand(node.value), name), node)


def set_attribute(
    lowering: Lowering, owner: Value, name: str, operand: Operand, declared: Type | None = None
) -> Type:
    """Return what the attribute may be presumed to be from here on."""
    owner = lowering.present(owner)
    cls = owner.type
    if cls is TENSOR and name in _TENSOR_SETTERS:
        lowering.op(_TENSOR_SETTERS[name], owner, lowering.fit(operand))
        return types.ANY
    if not isinstance(cls, ClassType):
        raise lowering.error(f"the attribute '{name}' of {cls} cannot be assigned")
    if cls.setter(name):
        lowering.call_method(owner, f"__{name}_setter", operand)
        return types.ANY
    if name in cls.constants:
        raise lowering.error(f"'{name}' is a constant of {cls.short_name}, and cannot be assigned")
    if cls.is_frozen and lowering.definition.node.name != "__init__":
        raise lowering.error(f"{cls.short_name} is frozen, so '{name}' cannot be assigned")
    if isinstance(cls, InferredClass):
        _infer(lowering, cls, name, operand, declared)
    if name not in cls.attributes:
        raise lowering.error(f"{cls.short_name} has no attribute '{name}'; __init__ must set it")
    value = lowering.release(lowering.fit(operand, cls.attributes[name], f"the attribute '{name}'"))
    lowering.primitives("SetAttr", [owner, value], name)
    return types.ANY if NONE in value.type.options else types.without(cls.attributes[name], NONE)


def _infer(
    lowering: Lowering, cls: InferredClass, name: str, operand: Operand, declared: Type | None
) -> None:
    """`__init__` gives an attribute its type by assigning to it, and other methods may widen it."""
    if name not in cls.attributes and cls.is_being_defined:
        if declared:
            cls.attributes[name] = declared
        else:
            cls.infer(name, lowering.fit(operand).type)
    elif cls.inference and name in cls.inferred and isinstance(operand, Value):
        known, stored = cls.attributes[name], lowering.presumption(operand) or operand.type
        if conversion_cost(stored, known) is None and (wider := widened(known, stored)):
            cls.inference.revise(cls.inferred[name], wider)
