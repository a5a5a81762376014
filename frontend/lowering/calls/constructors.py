"""Calls of classes."""

from __future__ import annotations

import inspect
from functools import partial

from embervm.frontend.lowering.calls.arguments import match, plain_values
from embervm.frontend.lowering.calls.direct import call_function
from embervm.frontend.lowering.core.context import Lowering
from embervm.frontend.lowering.core.operands import Arguments, Operand, PendingBlock, Static
from embervm.frontend.lowering.expressions.atoms import from_python
from embervm.frontend.semantics.annotations import resolve
from embervm.frontend.semantics.parameters import Parameters
from embervm.frontend.semantics.signatures import defaults_of
from embervm.ops.core import types
from embervm.ops.core.types import NamedTupleType, Type
from embervm.ops.dispatch.mode_blocks import ModeBlock, set_grad_enabled
from embervm.vm.ir.graph import Value
from embervm.vm.ir.objects import ClassType, EnumType
from embervm.vm.ir.source import CompileError
from embervm.vm.runtime.module import Module


def construct(lowering: Lowering, cls: type | Type, arguments: Arguments) -> Operand:
    if isinstance(cls, type):
        if issubclass(cls, BaseException):
            return _construct_exception(lowering, cls, arguments)
        if issubclass(cls, ModeBlock):
            if cls is set_grad_enabled:
                lowering.invoke(Static(cls.apply), arguments)
            return Static(PendingBlock(cls, arguments))
        if issubclass(cls, Module):
            raise lowering.error("a script cannot create a module; make it in __init__")
    try:
        type_ = resolve(cls, lowering.scope)
    except CompileError as error:
        raise (error if error.position else lowering.error(error.message)) from None
    if isinstance(type_, NamedTupleType):
        return _construct_named_tuple(lowering, type_, arguments)
    if isinstance(type_, EnumType) and len(arguments.positional) == 1:
        return _enum_member(lowering, type_, *plain_values(lowering, arguments))
    if type_.name == "Dict":  # a TypedDict
        return lowering.invoke(Static(dict), arguments)
    if not isinstance(type_, ClassType) or type_.is_module or inspect.isabstract(cls):
        raise lowering.error(f"a script cannot create a {type_}")
    lowering.exact.add(instance := lowering.primitive("CreateObject", [], type_))
    if initialiser := type_.method("__init__"):
        call_function(lowering, initialiser, arguments.after(instance))
    elif arguments.positional or arguments.keywords:
        raise lowering.error(f"{type_.short_name}() takes no arguments")
    return instance


def _construct_exception(
    lowering: Lowering, cls: type[BaseException], arguments: Arguments
) -> Value:
    values = plain_values(lowering, arguments)
    if arguments.keywords:
        if not inspect.isfunction(initialise := cls.__init__):
            raise lowering.error(f"{cls.__name__}() takes no keywords")
        definition = lowering.scope.template(initialise)
        parameters = Parameters.of(definition.node, defaults_of(definition))
        given = match(lowering, parameters, arguments.after(Static(cls)))
        values = [lowering.fit(given[name]) for name in parameters.positional[1:]]
    return lowering.primitive("Exception", values, cls)


def _construct_named_tuple(
    lowering: Lowering, type_: NamedTupleType, arguments: Arguments
) -> Value:
    given = match(lowering, Parameters(type_.label, type_.fields, [], type_.defaults), arguments)
    if not (lowering.is_archive or getattr(type_.python_class, "__annotations__", None)):
        items = [lowering.settle(lowering.fit(given[name]), name) for name in type_.fields]
        return lowering.pack(
            items, _named_tuple_of(lowering, type_, tuple(item.type for item in items))
        )
    fields = zip(type_.fields, type_.args)
    return lowering.pack([lowering.fit(given[f], t, f"the field '{f}'") for f, t in fields], type_)


def _enum_member(lowering: Lowering, enum: EnumType, value: Value) -> Value:
    if value.type is enum:
        return value
    try:
        by_value = {member.value: member for member in enum.python_class}
    except TypeError:
        raise lowering.error(f"the values of {enum} may change, so none can be looked up") from None
    members = lowering.fit(from_python(lowering, by_value))
    return lowering.select(
        lowering.op("aten::__contains__", members, value),
        partial(lowering.op, "aten::__getitem__", members, value),
        partial(
            lowering.fail, ValueError, f"the value is not a valid {enum.python_class.__name__}"
        ),
    )


def _named_tuple_of(lowering: Lowering, type_: NamedTupleType, items: tuple[Type, ...]) -> Type:
    """A named tuple without annotations holds what it is given."""
    cls, label = type_.python_class, type_.label
    if items == (declared := lowering.scope.type_of_class(cls)).args:
        return declared
    key = label, id(cls), *map(id, items)
    return types.interned(key, lambda: NamedTupleType(label, items, cls, cls._field_defaults))
