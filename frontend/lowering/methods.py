"""Method calls, and calls of objects."""

from __future__ import annotations

import string
from collections.abc import Iterator
from typing import Any

from embervm.frontend.lowering import templates
from embervm.frontend.lowering.arguments import plain_values
from embervm.frontend.lowering.calls import (
    by_class,
    call,
    call_function,
    call_operator,
    function_inputs,
)
from embervm.frontend.lowering.context import Condition, Lowering
from embervm.frontend.lowering.iteration import as_list, member_names, members
from embervm.frontend.lowering.loops import sort_by_key
from embervm.frontend.lowering.operands import Arguments, Method, Operand, Spread, Static
from embervm.ops import types
from embervm.ops.opaque import OpaqueType
from embervm.ops.tensor import Tensor
from embervm.ops.types import TENSOR, NamedTupleType
from embervm.vm.ir import Value
from embervm.vm.objects import ClassType, InterfaceType


def call_object(lowering: Lowering, callee: Value, arguments: Arguments) -> Operand:
    cls = callee.type
    if cls.name == "Callable":
        given = [arg for arg in arguments.positional if not isinstance(arg, Spread)]
        if arguments.keywords or len(given) != len(cls.args) - 1:
            raise lowering.error(f"a {cls} takes {len(cls.args) - 1} arguments, by position")
        inputs = [lowering.fit(*pair, "an argument") for pair in zip(given, cls.args)]
        return lowering.primitive("Apply", [callee, *inputs])
    if cls.name == "Union" and all(isinstance(option, ClassType) for option in cls.args):
        return by_class(
            lowering, callee, cls.args, lambda one: call_object(lowering, one, arguments)
        )
    if isinstance(cls, ClassType) and cls.is_module:
        return _call_module(lowering, callee, cls, arguments)
    if isinstance(cls, ClassType) and cls.method("__call__"):
        return call_bound(lowering, Method(callee, "__call__"), arguments)
    raise lowering.error(f"{cls} cannot be called")


def _call_module(
    lowering: Lowering, module: Value, cls: ClassType, arguments: Arguments
) -> Operand:
    def hook(name: str, *args: Value) -> Value:
        """The hook's result, or its last argument where it returns None."""
        result = lowering.call_method(module, name, *args)
        if result.type is types.NONE or types.NONE not in result.type.options:
            return args[-1] if result.type is types.NONE else result
        present = types.without(result.type, types.NONE)
        is_none = Condition(lowering.primitive("is_none", [result]))
        return lowering.choose(is_none, lambda: args[-1], lambda: lowering.cast(result, present))

    if not (cls.pre_hooks or cls.hooks):
        return call_bound(lowering, Method(module, "forward"), arguments)
    inputs = lowering.tuple(plain_values(lowering, arguments))
    for name in cls.pre_hooks:
        inputs = hook(name, inputs)
        inputs = inputs if inputs.type.name == "Tuple" else lowering.tuple([inputs])
    given = Arguments(list(lowering.items(inputs)), arguments.keywords)
    output = lowering.fit(call_bound(lowering, Method(module, "forward"), given))
    for name in cls.hooks:
        output = hook(name, inputs, output)
    return output


def call_bound(lowering: Lowering, method: Method, arguments: Arguments) -> Operand:
    receiver, name, _ = method
    type_ = receiver.type
    if type_ is TENSOR:
        return call(lowering, Static(getattr(Tensor, name)), arguments.after(receiver))
    if isinstance(type_, ClassType):
        return _of_object(lowering, method, type_, arguments)
    if isinstance(type_, OpaqueType):
        return call_operator(lowering, type_.methods[name], arguments.after(receiver))
    if type_.name == "Union":
        return by_class(
            lowering,
            receiver,
            type_.args,
            lambda one: call_bound(lowering, Method(one, name), arguments),
        )
    if name == "wait":
        return lowering.primitive("Wait", [receiver])
    if isinstance(type_, NamedTupleType) and name in ("_replace", "_asdict"):
        fields: dict[str, Any] = dict(zip(type_.fields, lowering.items(receiver)))
        if name == "_replace":
            return call(lowering, Static(type_), Arguments([], fields | arguments.keywords))
        return lowering.container(
            "Dict", [v for k, f in fields.items() for v in (lowering.constant(k), f)]
        )
    if type_.name == "Tuple":
        receiver = as_list(lowering, receiver)
    if name == "sort" and "key" in arguments.keywords:
        return sort_by_key(lowering, receiver, arguments.keywords)
    if name == "format" and arguments.keywords:
        return _format_with_names(lowering, receiver, arguments)
    if name in ("append", "insert") and receiver not in lowering.guessed and arguments.positional:
        item = arguments.positional[-1]
        if isinstance(item, Static) or item in lowering.fresh:
            arguments.positional[-1] = lowering.fit(item, type_.args[0], "the item")
    if name == "join" and len(arguments.positional) == 1:
        arguments.positional[0] = as_list(lowering, *plain_values(lowering, arguments))
    return call_operator(lowering, f"aten::{name}", arguments.after(receiver))


def _of_object(lowering: Lowering, method: Method, cls: ClassType, arguments: Arguments) -> Operand:
    receiver, name, after = method
    function = cls.inherited(name, after) if after else cls.method(name)
    if function is None:
        if after and name == "__init__":
            return lowering.constant(None)
        if after or name in ("forward", "__init__"):
            raise lowering.error(f"{cls.short_name} has no method '{name}'")
        return _listing(lowering, receiver, cls, name)
    arguments = arguments.after(receiver)
    if function.definition and function.definition.is_library and name != "forward":
        return templates.expand(lowering, function.definition, arguments)
    is_own = lowering.definition.owner is cls and receiver.node is None and receiver.name == "self"
    if isinstance(cls, InterfaceType) or (cls.has_subclasses and not (after or is_own)):
        inputs = function_inputs(lowering, function, arguments) or []
        found = lowering.primitive("Method", [receiver], name)
        return lowering.primitive("Apply", [found, *inputs[1:]])
    return call_function(lowering, function, arguments)


def _walk(lowering: Lowering, module: Value, path: str, deep: bool) -> Iterator[tuple[str, Value]]:
    """A module's children, or all the modules below it, with their dotted names."""
    assert isinstance(module.type, ClassType)
    for name, type_ in module.type.attributes.items():
        if getattr(type_, "is_module", False):
            (child,) = members(lowering, module, [name])
            yield path + name, child
            if deep:
                yield from _walk(lowering, child, f"{path}{name}.", deep)


def _listing(lowering: Lowering, module: Value, cls: ClassType, name: str) -> Value:
    """`items()`, `children()` and their kin, as tuples that loops unroll."""
    kind = name.removeprefix("named_")
    if kind in ("keys", "values", "items"):
        names = member_names(cls) or []
        found = list(zip(names, members(lowering, module, names)))
    else:
        found = [("", module)] * (kind != "children") + [
            *_walk(lowering, module, "", kind != "children")
        ]
    if kind in ("parameters", "buffers"):
        held = (members(lowering, owner, getattr(owner.type, kind)) for _, owner in found)
        return lowering.tuple([v for values in held for v in values if v.type is TENSOR])
    if kind == "keys":
        return lowering.tuple([lowering.constant(key) for key, _ in found])
    if kind == "items" or kind != name:
        return lowering.tuple([lowering.tuple([lowering.constant(k), v]) for k, v in found])
    return lowering.tuple([value for _, value in found])


def _format_with_names(lowering: Lowering, pattern: Value, arguments: Arguments) -> Value:
    """Number the named fields, so that all of them are positional."""
    if not pattern.is_constant:
        raise lowering.error("format() with named fields needs a literal string")
    values = plain_values(lowering, arguments)
    numbers = {name: str(at) for at, name in enumerate(arguments.keywords, len(values))}
    automatic = map(str, range(len(values)))

    def numbered(text: str) -> str:
        result = ""
        for literal, field, spec, conversion in string.Formatter().parse(text):
            result += literal.replace("{", "{{").replace("}", "}}")
            if field is not None:
                number = numbers.get(field, field) or next(
                    automatic, str(len(values) + len(numbers))
                )
                result += (
                    f"{{{number}{'!' + conversion if conversion else ''}:{numbered(spec or '')}}}"
                )
        return result

    named = [lowering.fit(operand) for operand in arguments.keywords.values()]
    return lowering.op(
        "aten::format", lowering.constant(numbered(pattern.constant)), *values, *named
    )
