"""Calls: of operators, functions, methods, classes and modules."""

from __future__ import annotations

import ast
import enum
import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from embervm.frontend.annotations import resolve
from embervm.frontend.lowering import closures, templates
from embervm.frontend.lowering.arguments import (
    Parameters,
    arguments_of,
    gathered,
    match,
    plain_values,
)
from embervm.frontend.lowering.context import SPECIAL_FORMS, Condition, Lowering, lowers
from embervm.frontend.lowering.expressions import from_python
from embervm.frontend.lowering.operands import (
    Arguments,
    Given,
    Method,
    Nested,
    Operand,
    PendingBlock,
    Spread,
    Static,
)
from embervm.frontend.python.boundary import constant_for_python
from embervm.frontend.python.functions import (
    PythonCallee,
    compiled_function,
    declared_function,
    python_callee,
)
from embervm.frontend.signatures import annotations_of
from embervm.ops import table, types
from embervm.ops.binding import conversion_cost
from embervm.ops.functions import OpFunction, takes
from embervm.ops.kernels.number_math import MATH_NAMES
from embervm.ops.mode_blocks import ModeBlock, set_grad_enabled
from embervm.ops.schema import REQUIRED
from embervm.ops.types import TENSOR, NamedTupleType, Type
from embervm.vm.function import Function
from embervm.vm.ir import Form, Node, Value
from embervm.vm.module import Module
from embervm.vm.objects import ClassType, EnumType
from embervm.vm.source import CompileError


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
    if node not in lowering.expected:
        raise lowering.error("tolist() needs a type: write `values: List[float] = x.tolist()`")
    return lowering.primitive("tolist", [tensor], lowering.expected[node])


def call(lowering: Lowering, callee: Operand, arguments: Arguments) -> Operand:
    from embervm.frontend.lowering.methods import call_bound, call_object  # they call back

    if isinstance(callee, Value):
        return call_object(lowering, lowering.present(callee), arguments)
    match thing := callee.thing:
        case OpFunction():
            return call_operator(lowering, thing.name, arguments)
        case Method():
            return call_bound(lowering, thing, arguments)
        case Nested():
            return closures.call_nested(lowering, thing, arguments)
        case Type() | type():
            return _construct(lowering, thing, arguments)
    if id(thing) in SPECIAL_FORMS:
        return _call_special(lowering, thing, arguments)
    if function := declared_function(thing):
        return call_function(lowering, function, arguments)
    if python := python_callee(thing):
        return _call_python(lowering, python, arguments)
    if inspect.isfunction(thing):
        return templates.expand(lowering, compiled_function(thing).definition, arguments)
    if inspect.ismethod(thing) and isinstance(thing.__self__, type):  # a class method
        definition = compiled_function(thing.__func__).definition
        return templates.expand(lowering, definition, arguments.after(Static(thing.__self__)))
    if isinstance(thing, partial):
        given = [from_python(lowering, arg) for arg in thing.args]
        arguments.keywords = {
            k: from_python(lowering, v) for k, v in thing.keywords.items()
        } | arguments.keywords
        return call(lowering, from_python(lowering, thing.func), arguments.after(*given))
    module, name = getattr(thing, "__module__", None), getattr(thing, "__name__", repr(thing))
    if module in ("math", "cmath"):
        return call_operator(
            lowering, MATH_NAMES.get(f"{module}.{name}", f"aten::{name}"), arguments
        )
    raise lowering.error(
        f"'{name}' cannot be called from a script; wrap it in a jit.ignore function"
    )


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
    return SPECIAL_FORMS[id(thing)](lowering, ast.Call(Given(Static(thing)), args, keywords))


def call_operator(lowering: Lowering, name: str, arguments: Arguments) -> Value:
    if arguments.mappings:
        raise lowering.error("** cannot be used in a call to an operator; pass each by name")
    positional = list(arguments.positional)
    if any(isinstance(arg, Spread) for arg in positional):  # sizes, as in view(2, *shape)
        start = next(
            i for i, arg in enumerate(positional) if getattr(arg, "type", None) is not TENSOR
        )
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


def _needs_template(function: Function, given: dict[str, Operand]) -> bool:
    """Whether an argument does not fit a parameter that never said what it takes."""
    definition = function.definition
    if definition is None or definition.scope.is_archive or not definition.python:
        return False
    promised = () if definition.is_library else annotations_of(definition)
    return any(
        p.name in given and p.name not in promised and not _fits(given[p.name], p.type)
        for p in function.parameters
    )


def _fits(operand: Operand, wanted: Type) -> bool:
    if isinstance(operand, Static):
        return isinstance(operand.thing, dict) and not operand.thing
    return conversion_cost(types.without(operand.type, types.NONE), wanted) is not None


def function_inputs(
    lowering: Lowering, function: Function, arguments: Arguments, may_expand: bool = False
) -> list[Value] | None:
    """One value for each parameter; or None if the function is to be a template for this call."""
    signature, name = function.signature, function.name.rpartition(".")[2]
    plain = [p for p in signature.parameters if p.name not in (signature.varargs, signature.kwargs)]
    parameters = Parameters(
        name,
        [p.name for p in plain if not p.keyword_only],
        [p.name for p in plain if p.keyword_only],
        {p.name for p in plain if p.default is not REQUIRED},
        signature.varargs,
        signature.kwargs,
    )
    given = match(lowering, parameters, arguments)
    if may_expand and _needs_template(function, given):
        return None
    inputs = []
    for parameter in signature.parameters:
        operand = given.get(parameter.name) or from_python(lowering, parameter.default)
        if parameter.name == signature.kwargs and isinstance(operand, Static):
            entries = [
                v for k, o in operand.thing.items() for v in (lowering.constant(k), lowering.fit(o))
            ]
            operand = lowering.container("Dict", entries, parameter.type)
            for mapping in arguments.mappings:
                lowering.op("aten::update", operand, mapping)
        inputs.append(lowering.fit(operand, parameter.type, f"'{parameter.name}' of {name}()"))
        lowering.fresh.discard(inputs[-1])
    return inputs


def call_function(lowering: Lowering, function: Function, arguments: Arguments) -> Value:
    try:
        inputs = function_inputs(lowering, function, arguments, may_expand=True)
        if inputs is None:
            return templates.expand(lowering, function.definition, arguments)
        if not (lowering.is_archive or function.is_lowering):
            function.graph  # noqa: B018  # so that its errors come now
        return lowering.emit(Node(Form.CALL, inputs, [function.result], function))[0]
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
            values = [
                lowering.fit(arg) for arg in arguments.positional if not isinstance(arg, Spread)
            ]
            return lowering.primitive("Exception", values, cls)
        if issubclass(cls, ModeBlock):
            if cls is set_grad_enabled:
                call(lowering, Static(cls.apply), arguments)
            return Static(PendingBlock(cls, arguments))
        if id(cls) in SPECIAL_FORMS:
            return _call_special(lowering, cls, arguments)
        if cls.__module__.startswith("embervm.") and not issubclass(cls, tuple):
            return _construct_now(lowering, cls, arguments)
    try:
        type_ = resolve(cls, lowering.definition.scope)
    except CompileError as error:
        raise (error if error.position else lowering.error(error.message)) from None
    if isinstance(type_, NamedTupleType):
        given = match(
            lowering, Parameters(type_.label, type_.fields, [], type_.defaults), arguments
        )
        operands = [given.get(f) or from_python(lowering, type_.defaults[f]) for f in type_.fields]
        fields = zip(operands, type_.args, type_.fields)
        return lowering.tuple([lowering.fit(o, t, f"the field '{f}'") for o, t, f in fields], type_)
    if isinstance(type_, EnumType) and len(arguments.positional) == 1:
        members: dict[Any, enum.Enum] = {member.value: member for member in type_.python_class}
        table, key = from_python(lowering, members), gathered(lowering, arguments.positional)
        return lowering.op(
            "aten::__getitem__", lowering.fit(table), *lowering.items(lowering.fit(key))
        )
    if not isinstance(type_, ClassType) or type_.is_module:
        raise lowering.error(f"a script cannot create a {type_}; make it outside and pass it in")
    instance = lowering.primitive("CreateObject", [], type_)
    if initialiser := type_.method("__init__"):
        call_function(lowering, initialiser, arguments.after(instance))
    return instance


def _construct_now(lowering: Lowering, cls: type, arguments: Arguments) -> Operand:
    """An object of embervm's own, such as `finfo(float32)`, from constant arguments."""
    given = [*arguments.positional, *arguments.keywords.values()]
    if issubclass(cls, Module):
        raise lowering.error("a script cannot create a module; make it in __init__")
    if not all(isinstance(value, Value) and value.is_constant for value in given):
        raise lowering.error(f"{cls.__name__}() needs constant arguments in a script")
    values: list[Any] = [
        constant_for_python(v.constant, v.type) for v in given if isinstance(v, Value)
    ]
    count = len(arguments.positional)
    return from_python(
        lowering, cls(*values[:count], **dict(zip(arguments.keywords, values[count:])))
    )


def by_class(
    lowering: Lowering, value: Value, options: Sequence[Type], use: Callable[[Value], Operand]
) -> Value:
    """Use a value whose type is a union of classes, as whichever of them it is."""

    def as_first() -> Value:
        return lowering.fit(use(lowering.cast(value, options[0])))

    if len(options) == 1:
        return as_first()
    is_first = Condition(lowering.primitive("isinstance", [value], options[0]))
    return lowering.choose(is_first, as_first, partial(by_class, lowering, value, options[1:], use))
