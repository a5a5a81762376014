"""Method calls, and calls of objects."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable, Iterator
from functools import partial

from embervm.frontend.lowering.calls.arguments import OMITTED, gathered, match, plain_values
from embervm.frontend.lowering.calls.direct import (
    call_function,
    call_operator,
    expand,
    function_inputs,
)
from embervm.frontend.lowering.core.context import SPECIAL_FORMS, Lowering
from embervm.frontend.lowering.core.operands import (
    Arguments,
    Method,
    Operand,
    Spread,
    Static,
    thing_of,
)
from embervm.frontend.lowering.expressions.atoms import printable
from embervm.frontend.lowering.expressions.attributes import is_listing, possible_classes
from embervm.frontend.lowering.expressions.iteration import (
    as_list,
    container_items,
    member_names,
    sort,
    static_tuple,
)
from embervm.frontend.lowering.expressions.operators import compare, narrowing_advice
from embervm.frontend.lowering.expressions.subscripts import builtin_item
from embervm.frontend.semantics.inference import holes_in
from embervm.frontend.semantics.parameters import Parameters
from embervm.ops.core import types
from embervm.ops.core.tensor import Tensor
from embervm.ops.core.types import TENSOR, NamedTupleType
from embervm.ops.registry.opaque import OpaqueType
from embervm.vm.ir.graph import Value
from embervm.vm.ir.objects import ClassType, InterfaceType

Path = tuple[str, ...]
_Handler = Callable[[Lowering, Value, Arguments], Operand]

# The methods of built-in types that are more than an operator, by type and name.
_HANDLERS: dict[tuple[str, str], _Handler] = {}
_CONTAINER_PROTOCOL = {
    "__len__": [],
    "__iter__": [],
    "__getitem__": ["key"],
    "__contains__": ["key"],
}
_STORES = {"append": 0, "add": 0, "insert": 1, "setdefault": 1}  # where the item comes
_GATHERS = ("join", "extend", "update", "union", "intersection", "difference", "issubset")


def call_object(lowering: Lowering, callee: Value, arguments: Arguments) -> Operand:
    cls = callee.type
    if cls.name == "Callable":
        count = len(cls.args) - 1
        names = [f"argument {at + 1}" for at in range(count)]
        given = match(lowering, Parameters("the function", names, [], {}), arguments)
        inputs = [lowering.fit(given[name], type_, name) for name, type_ in zip(names, cls.args)]
        return lowering.primitive("Apply", [callee, *map(lowering.release, inputs)])
    if cls.name == "Union" and all(isinstance(option, ClassType) for option in cls.args):
        return lowering.by_case(callee, lambda one: lowering.fit(lowering.invoke(one, arguments)))
    is_chain = cls.name == "Tuple" and all(item.is_module for item in cls.args)
    if is_chain and arguments.positional:
        for module in lowering.unpack(callee):  # a slice of a Sequential
            arguments = Arguments([lowering.invoke(module, arguments)])
        return plain_values(lowering, arguments)[0]
    if isinstance(cls, ClassType) and cls.is_module:
        return _call_module(lowering, callee, cls, arguments)
    if isinstance(cls, ClassType) and cls.method("__call__"):
        return call_bound(lowering, Method(callee, "__call__"), arguments)
    raise lowering.error(f"{cls} cannot be called{narrowing_advice(cls)}")


def _call_module(
    lowering: Lowering, module: Value, cls: ClassType, arguments: Arguments
) -> Operand:
    def hook(name: str, *args: Value) -> Value:
        """The hook's result, or its last argument where it returns None."""
        result = lowering.call_method(module, name, *args)
        if result.type is types.NONE or types.NONE not in result.type.options:
            return args[-1] if result.type is types.NONE else result
        present = types.without(result.type, types.NONE)
        is_none = lowering.primitive("is_none", [result])
        return lowering.select(is_none, lambda: args[-1], lambda: lowering.cast(result, present))

    if not (cls.pre_hooks or cls.hooks):
        return call_bound(lowering, Method(module, "forward"), arguments)
    inputs = lowering.pack(plain_values(lowering, arguments))
    for name in cls.pre_hooks:
        inputs = hook(name, inputs)
        inputs = inputs if inputs.type.name == "Tuple" else lowering.pack([inputs])
    given = Arguments(list(lowering.unpack(inputs)), arguments.keywords)
    output = lowering.fit(call_bound(lowering, Method(module, "forward"), given))
    for name in cls.hooks:
        output = hook(name, inputs, output)
    return output


def call_bound(lowering: Lowering, method: Method, arguments: Arguments) -> Operand:
    receiver, name, type_ = method.receiver, method.name, method.receiver.type
    if isinstance(type_, ClassType):
        return _of_object(lowering, method, type_, arguments)
    if isinstance(type_, OpaqueType):
        return call_operator(lowering, type_.methods[name], arguments.after(receiver))
    if type_.name == "Union":
        return lowering.by_case(receiver, partial(_call_as, lowering, name, arguments))
    if name.startswith("__") and id(function := getattr(operator, name, None)) in SPECIAL_FORMS:
        return lowering.invoke(Static(function), arguments.after(receiver))
    if type_ is TENSOR:
        return lowering.invoke(Static(getattr(Tensor, name)), arguments.after(receiver))
    if handler := _HANDLERS.get((type_.name, name)):
        return handler(lowering, receiver, arguments)
    if type_.name == "Tuple":
        receiver = as_list(lowering, receiver)
    if name in _STORES and arguments.positional and type_.args:
        *leading, item = arguments.positional
        if not isinstance(item, Spread) and len(leading) == _STORES[name]:
            arguments = Arguments(
                [*leading, lowering.as_item(item, type_.args[-1])], arguments.keywords
            )
    if name in _GATHERS and len(arguments.positional) == 1:
        (items,) = plain_values(lowering, arguments)
        arguments = Arguments(
            [items if items.type.name == "Set" == type_.name else as_list(lowering, items)]
        )
    return call_operator(lowering, f"aten::{name}", arguments.after(receiver))


def _call_as(lowering: Lowering, name: str, arguments: Arguments, receiver: Value) -> Value:
    return lowering.fit(call_bound(lowering, Method(receiver, name), arguments))


def _handles(kind: str, name: str) -> Callable[[_Handler], _Handler]:
    return partial(_HANDLERS.setdefault, (kind, name))


@_handles("Future", "wait")
def _wait(lowering: Lowering, future: Value, arguments: Arguments) -> Operand:
    return lowering.primitive("Wait", [future])


@_handles("Tuple", "_replace")
def _replace(lowering: Lowering, named: Value, arguments: Arguments) -> Operand:
    fields = _fields(lowering, named) | arguments.keywords
    return lowering.invoke(Static(named.type), Arguments([], fields))


@_handles("Tuple", "_asdict")
def _asdict(lowering: Lowering, named: Value, arguments: Arguments) -> Operand:
    return lowering.invoke(Static(dict), Arguments([], _fields(lowering, named)))


def _fields(lowering: Lowering, named: Value) -> dict[str, Operand]:
    if not isinstance(named.type, NamedTupleType):
        raise lowering.error(f"{named.type} is not a named tuple")
    return dict(zip(named.type.fields, lowering.unpack(named)))


@_handles("List", "numel")
def _numel(lowering: Lowering, shape: Value, arguments: Arguments) -> Operand:
    return lowering.call_static(math.prod, shape)


@_handles("List", "sort")
def _sort(lowering: Lowering, items: Value, arguments: Arguments) -> Operand:
    options = dict.fromkeys(("key", "reverse"), OMITTED)
    given = match(lowering, Parameters("sort", ["reverse"], ["key"], options), arguments)
    return sort(lowering, items, **given)


@_handles("Dict", "update")
def _update(lowering: Lowering, entries: Value, arguments: Arguments) -> Operand:
    other = arguments.positional[0] if len(arguments.positional) == 1 else None
    if arguments.keywords or not (isinstance(other, Value) and other.type.name == "Dict"):
        other = lowering.fit(lowering.invoke(Static(dict), arguments))
    return lowering.op("aten::update", entries, lowering.as_item(other, entries.type))


@_handles("Dict", "get")
def _get(lowering: Lowering, entries: Value, arguments: Arguments) -> Operand:
    """A default of another type than the values widens the result."""
    given, held = plain_values(lowering, arguments), entries.type.args[1]
    if len(given) == 2 and not (holes_in(entries.type) or given[1] in lowering.fresh):
        key, default = given
        if not types.is_subtype(default.type, types.optional(held)) and held is not types.FLOAT:
            is_there = lowering.op("aten::__contains__", entries, key)
            found = partial(lowering.op, "aten::__getitem__", entries, key)
            return lowering.select(is_there, found, lambda: default)
    return call_operator(lowering, "aten::get", arguments.after(entries))


@_handles("str", "format")
def _format(lowering: Lowering, pattern: Value, arguments: Arguments) -> Operand:
    is_spread = any(isinstance(arg, Spread) for arg in arguments.positional)
    if is_spread or arguments.keywords or arguments.mappings:
        listed = as_list(lowering, gathered(lowering, arguments.positional))
        named = lowering.invoke(Static(dict), Arguments([], arguments.keywords, arguments.mappings))
        return lowering.op("aten::_format_all", pattern, listed, lowering.fit(named))
    values = [printable(lowering, value) for value in plain_values(lowering, arguments)]
    return lowering.op("aten::format", pattern, *values)


def _of_object(lowering: Lowering, method: Method, cls: ClassType, arguments: Arguments) -> Operand:
    receiver, name, after = method.receiver, method.name, method.after
    function = cls.inherited(name, after) if after else cls.method(name)
    if function is None:
        if after and name == "__init__":
            return lowering.constant(None)
        if cls.container and name in _CONTAINER_PROTOCOL:
            return _container_method(lowering, receiver, name, arguments)
        if name in ("forward", "__init__") or (after and not is_listing(cls, name)):
            raise lowering.error(f"{cls.short_name} has no method '{name}'")
        return _listing(lowering, receiver, cls, name, arguments)
    if isinstance(cls, InterfaceType):
        inputs = function_inputs(lowering, function, arguments.after(receiver))
        found = lowering.primitive("Method", [receiver], name)
        return lowering.primitive("Apply", [found, *inputs[1:]])
    if not after and (classes := possible_classes(lowering, receiver)) != [cls]:

        def as_exactly(case: Value) -> Value:
            case = lowering.primitive("unchecked_cast", [case], case.type)
            lowering.exact.add(case)
            return _call_as(lowering, name, arguments, case)

        return lowering.by_case(receiver, as_exactly, classes)
    if function.definition and function.definition.is_library and name != "forward":
        return expand(lowering, function.definition, arguments.after(receiver))
    return call_function(lowering, function, arguments.after(receiver))


def _container_method(
    lowering: Lowering, container: Value, name: str, arguments: Arguments
) -> Operand:
    """What an override finds through `super()`."""
    parameters = Parameters(name, _CONTAINER_PROTOCOL[name], [], {})
    given = match(lowering, parameters, arguments)
    if name == "__getitem__":
        return builtin_item(lowering, container, thing_of(given["key"]) or given["key"])
    items = container_items(lowering, container) or []
    if name == "__len__":
        return lowering.constant(len(items))
    listed = static_tuple(lowering, items)
    return compare(lowering, ast.In(), given["key"], listed) if given else listed


def _walk(cls: ClassType, path: Path = ()) -> Iterator[tuple[Path, ClassType]]:
    """A module and all those below it, with the attributes that lead to each."""
    yield path, cls
    for name, type_ in cls.attributes.items():
        if isinstance(type_, ClassType) and type_.is_module:
            yield from _walk(type_, (*path, name))


def _listed_paths(cls: ClassType, kind: str, recurses: bool) -> list[Path]:
    if kind in ("keys", "values", "items"):
        return [(name,) for name in member_names(cls) or ()]
    modules = [pair for pair in _walk(cls) if recurses or not pair[0]]
    if kind in ("modules", "children"):
        return [path for path, _ in modules if kind == "modules" or len(path) == 1]
    held = ((path, owner, name) for path, owner in modules for name in getattr(owner, kind))
    return [(*path, name) for path, owner, name in held if owner.attributes[name] is TENSOR]


def _listing(
    lowering: Lowering, module: Value, cls: ClassType, name: str, arguments: Arguments
) -> Value:
    """`items()`, `children()` and their kin, as tuples that loops unroll."""
    given = match(lowering, Parameters(name, ["recurse"], [], {"recurse": True}), arguments)
    if not (recurse := lowering.fit(given["recurse"])).is_constant:
        raise lowering.error("'recurse' must be a constant")
    kind, items = name.removeprefix("named_"), []
    repeats = cls.repeats if kind not in ("keys", "values", "items") else ()
    for path in _listed_paths(cls, kind, recurse.constant):
        if any(path[:end] in repeats for end in range(len(path) + 1)):
            continue
        key, member = lowering.constant(".".join(path)), module
        for step in path:
            member = lowering.primitive("GetAttr", [member], step)
        is_pair = kind == "items" or kind != name
        items.append(key if kind == "keys" else lowering.pack([key, member]) if is_pair else member)
    return lowering.pack(items)
