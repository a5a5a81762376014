"""Calls: of operators, functions, methods, classes and modules."""

from __future__ import annotations

import ast
import inspect
import typing
from functools import partial
from itertools import pairwise
from typing import Any

from embervm.frontend.lowering import polyfills
from embervm.frontend.lowering.calls import closures, templates
from embervm.frontend.lowering.calls.arguments import (
    Parameters,
    arguments_of,
    gathered,
    match,
    plain_values,
)
from embervm.frontend.lowering.core.context import SPECIAL_FORMS, Lowering, lowers
from embervm.frontend.lowering.core.functions import emit_call
from embervm.frontend.lowering.core.operands import (
    Arguments,
    Choice,
    Given,
    Method,
    Nested,
    Operand,
    Partial,
    PendingBlock,
    Spread,
    Static,
    described,
)
from embervm.frontend.lowering.expressions.atoms import from_python
from embervm.frontend.lowering.expressions.attributes import attribute
from embervm.frontend.scripting.classes import PythonClassType, named_tuple_of
from embervm.frontend.scripting.functions import (
    PythonCallee,
    compiled_function,
    declared_function,
    python_callee,
)
from embervm.frontend.semantics.annotations import Vague, resolve
from embervm.frontend.semantics.definition import Definition
from embervm.frontend.semantics.signatures import annotations_of, defaults_of
from embervm.ops.core import types
from embervm.ops.core.types import TENSOR, NamedTupleType, Type
from embervm.ops.dispatch.functions import OpFunction, function_named, takes
from embervm.ops.dispatch.mode_blocks import ModeBlock, set_grad_enabled
from embervm.ops.kernels.builtins.number_math import MATH_NAMES
from embervm.ops.registry import table
from embervm.ops.registry.schema import REQUIRED, Argument
from embervm.vm.ir.graph import Value
from embervm.vm.ir.objects import ClassType, EnumType
from embervm.vm.ir.source import CompileError
from embervm.vm.runtime.function import Function
from embervm.vm.runtime.module import Module


@lowers(ast.Call)
def _call(lowering: Lowering, node: ast.Call) -> Operand:
    return call_syntax(lowering, lowering.operand(node.func), node)


def call_syntax(lowering: Lowering, callee: Operand, node: ast.Call) -> Operand:
    if isinstance(callee, Static):
        if handler := SPECIAL_FORMS.get(id(callee.thing)):
            return handler(lowering, node)
        if isinstance(callee.thing, Method) and callee.thing.name == "tolist" and not node.args:
            return to_list(lowering, callee.thing.receiver, node)
    return call(lowering, callee, arguments_of(lowering, node))


def to_list(lowering: Lowering, tensor: Value, node: ast.Call) -> Value:
    """Without an annotation, the result can be passed on whole or used as a list of numbers."""
    wanted = lowering.expected.get(node, types.ANY)
    if wanted is not types.ANY:
        return lowering.primitive("tolist", [tensor], types.without(wanted, types.NONE))
    lowering.presumed[value := lowering.op("prim::nested_list", tensor)] = types.list_of(
        types.NUMBER
    )
    return value


def call(lowering: Lowering, callee: Operand, arguments: Arguments) -> Operand:
    from embervm.frontend.lowering.calls.methods import call_bound, call_object  # they call back

    if isinstance(callee, Value):
        return call_object(lowering, lowering.present(callee), arguments)
    if id(thing := callee.thing) in SPECIAL_FORMS:
        return _call_special(lowering, thing, arguments)
    match thing:
        case OpFunction():
            return call_operator(lowering, thing.name, arguments)
        case Method():
            return call_bound(lowering, thing, arguments)
        case Nested():
            return closures.call_nested(lowering, thing, arguments)
        case Choice():
            return lowering.among(thing, lambda option: call(lowering, option, arguments))
        case Partial(inner, given):
            arguments = Arguments(
                arguments.positional, given.keywords | arguments.keywords, arguments.mappings
            )
            return call(lowering, inner, arguments.after(*given.positional))
        case Type() | type():
            return _construct(lowering, thing, arguments)
    if simpler := _simpler_callee(lowering, thing, arguments):
        return call(lowering, *simpler)
    if function := declared_function(thing):
        return call_function(lowering, function, arguments)
    if python := python_callee(thing):
        return _call_python(lowering, python, arguments)
    if inspect.isfunction(thing):
        return expand(lowering, compiled_function(thing).definition, arguments)
    if isinstance(thing, Module):
        raise lowering.error("a script cannot call a global module; make it a member of a module")
    raise lowering.error(
        f"{described(thing)} cannot be called from a script; wrap it in a jit.ignore function"
    )


def _simpler_callee(
    lowering: Lowering, thing: Any, arguments: Arguments
) -> tuple[Operand, Arguments] | None:
    """See through one of Python's many kinds of callable."""
    name, first = getattr(thing, "__name__", ""), next(iter(arguments.positional), None)
    rest = Arguments(arguments.positional[1:], arguments.keywords, arguments.mappings)
    if isinstance(thing, partial):
        given = [from_python(lowering, arg) for arg in thing.args]
        named = {key: from_python(lowering, arg) for key, arg in thing.keywords.items()}
        return Static(
            Partial(from_python(lowering, thing.func), Arguments([*given], named))
        ), arguments
    if (module := getattr(thing, "__module__", None)) in ("math", "cmath"):
        return Static(
            function_named(MATH_NAMES.get(f"{module}.{name}", f"aten::{name}"))
        ), arguments
    if isinstance(thing, typing.NewType):
        return Static(typing.cast), arguments.after(Static(thing))
    if hasattr(type(thing), "cache_info"):  # functools.cache
        return Static(thing.__wrapped__), arguments
    if getattr(thing, "__qualname__", None) == "dict.fromkeys":
        return Static(polyfills.fromkeys), arguments
    if inspect.ismethod(thing) and not python_callee(thing):
        return Static(thing.__func__), arguments.after(from_python(lowering, thing.__self__))
    if isinstance(first, Value) and hasattr(thing, "__objclass__"):  # as `str.upper` is
        return attribute(lowering, first, name), rest
    if isinstance(first, Value) and isinstance(first.type, PythonClassType):
        order = first.type.python_class.__mro__  # `Base.method(self)` is a kind of super()
        for derived, base in pairwise(order):
            if vars(base).get(name) is thing:
                return Static(Method(first, name, derived)), rest
    return None


def expand(lowering: Lowering, definition: Definition, arguments: Arguments) -> Value:
    return templates.expand(lowering, definition, closures.portable(lowering, arguments))


def _call_python(lowering: Lowering, callee: PythonCallee, arguments: Arguments) -> Value:
    if arguments.keywords:
        raise lowering.error(f"{callee} takes positional arguments only")
    return lowering.primitive("PythonCall", plain_values(lowering, arguments), callee)


def _call_special(lowering: Lowering, thing: Any, arguments: Arguments) -> Operand:
    """Special forms read syntax, so operands are dressed as that."""
    args: list[ast.expr] = [
        ast.Starred(Given(arg.value), ast.Load()) if isinstance(arg, Spread) else Given(arg)
        for arg in arguments.positional
    ]
    keywords = [ast.keyword(name, Given(operand)) for name, operand in arguments.keywords.items()]
    keywords += [ast.keyword(None, Given(mapping)) for mapping in arguments.mappings]
    return SPECIAL_FORMS[id(thing)](lowering, ast.Call(Given(Static(thing)), args, keywords))


def call_operator(lowering: Lowering, name: str, arguments: Arguments) -> Value:
    if arguments.mappings:
        raise lowering.error("** cannot be used in a call to an operator; pass each by name")
    positional = list(arguments.positional)
    if any(isinstance(arg, Spread) for arg in positional):  # sizes, as in view(2, *shape)
        start = [getattr(arg, "type", None) is TENSOR for arg in positional].index(False)
        positional[start:] = [gathered(lowering, positional[start:])]
    args = [lowering.fit(arg) for arg in positional if not isinstance(arg, Spread)]
    keywords = {key: lowering.fit(operand) for key, operand in arguments.keywords.items()}
    if "out" in keywords and keywords["out"].type is types.NONE:
        del keywords["out"]
    if "requires_grad" in keywords and not takes(table.overloads(name), "requires_grad"):
        required = keywords.pop("requires_grad")
        result = lowering.op(name, *args, **keywords)
        is_off = required.is_constant and not required.constant
        return result if is_off else lowering.op("aten::requires_grad_", result, required)
    return lowering.op(name, *args, **keywords)


def _needs_template(lowering: Lowering, function: Function, given: dict[str, Operand]) -> bool:
    """Whether an argument is not what a parameter without an annotation is taken to be."""
    definition, signature = function.definition, function.signature
    if definition is None or not definition.python:
        return False
    promised = () if definition.is_library else annotations_of(definition)

    def fits(parameter: Argument, operand: Operand) -> bool:
        if isinstance(operand, Static):
            return parameter.name == signature.kwargs and not operand.thing
        actual = lowering.presumption(operand) or operand.type
        if parameter.name == signature.varargs and actual.name == "Tuple":
            return not actual.args
        return types.is_subtype(actual, parameter.type)

    return not all(p.name in promised or fits(p, given[p.name]) for p in signature.parameters)


def _matched(lowering: Lowering, function: Function, arguments: Arguments) -> dict[str, Operand]:
    signature, name = function.signature, function.name.rpartition(".")[2]
    plain = [p for p in signature.parameters if p.name not in (signature.varargs, signature.kwargs)]
    parameters = Parameters(
        name,
        [p.name for p in plain if not p.keyword_only],
        [p.name for p in plain if p.keyword_only],
        {p.name: p.default for p in plain if p.default is not REQUIRED},
        signature.varargs,
        signature.kwargs,
        len(function.definition.node.args.posonlyargs) if function.definition else 0,
    )
    return match(lowering, parameters, arguments)


def _fitted(lowering: Lowering, function: Function, given: dict[str, Operand]) -> list[Value]:
    inputs, name = [], function.name.rpartition(".")[2]
    for parameter in function.parameters:
        role = f"'{parameter.name}' of {name}()"
        operand = given[parameter.name]
        if parameter.name == function.signature.kwargs and isinstance(operand, Value):
            operand = lowering.coerce(operand, parameter.type, role, copies=True)
        inputs.append(lowering.release(lowering.fit(operand, parameter.type, role)))
    return inputs


def function_inputs(lowering: Lowering, function: Function, arguments: Arguments) -> list[Value]:
    return _fitted(lowering, function, _matched(lowering, function, arguments))


def call_function(lowering: Lowering, function: Function, arguments: Arguments) -> Value:
    try:
        try:
            given = _matched(lowering, function, arguments)
        except Vague:
            if not (function.definition and function.definition.python):
                raise
            return expand(lowering, function.definition, arguments)
        if _needs_template(lowering, function, given):
            return expand(lowering, function.definition, arguments)
        return emit_call(lowering, function, _fitted(lowering, function, given))
    except CompileError as error:
        here = lowering.definition.position(lowering.here)
        if error.position is None:
            error.position = here
        elif error.position.function != here.function:
            error.add_note(f"It is needed by\n{here.show()}")
        raise


def _construct(lowering: Lowering, cls: Any, arguments: Arguments) -> Operand:
    if isinstance(cls, type):
        if issubclass(cls, BaseException):
            return _construct_exception(lowering, cls, arguments)
        if issubclass(cls, ModeBlock):
            if cls is set_grad_enabled:
                call(lowering, Static(cls.apply), arguments)
            return Static(PendingBlock(cls, arguments))
        if issubclass(cls, Module):
            raise lowering.error("a script cannot create a module; make it in __init__")
    try:
        type_ = resolve(cls, lowering.definition.scope)
    except CompileError as error:
        raise (error if error.position else lowering.error(error.message)) from None
    if isinstance(type_, NamedTupleType):
        return _construct_named_tuple(lowering, type_, arguments)
    if isinstance(type_, EnumType) and len(arguments.positional) == 1:
        return _enum_member(lowering, type_, *plain_values(lowering, arguments))
    if type_.name == "Dict":  # a TypedDict
        return call(lowering, Static(dict), arguments)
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
        definition = compiled_function(initialise).definition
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
        return lowering.tuple(items, named_tuple_of(type_, tuple(item.type for item in items)))
    fields = zip(type_.fields, type_.args)
    return lowering.tuple([lowering.fit(given[f], t, f"the field '{f}'") for f, t in fields], type_)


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
