"""Python's built-in functions."""

from __future__ import annotations

import ast
import builtins
import collections
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from embervm.frontend.lowering import polyfills
from embervm.frontend.lowering.calls.arguments import OMITTED, arguments_of, match, plain_values
from embervm.frontend.lowering.calls.direct import call_operator
from embervm.frontend.lowering.core.context import Lowering, special
from embervm.frontend.lowering.core.operands import (
    Arguments,
    Choice,
    ClassOf,
    Given,
    Method,
    Nested,
    Operand,
    Partial,
    Record,
    Static,
    Super,
    thing_of,
)
from embervm.frontend.lowering.core.variables import Variable
from embervm.frontend.lowering.expressions.atoms import printable
from embervm.frontend.lowering.expressions.attributes import (
    attribute,
    find_attribute,
    possible_classes,
)
from embervm.frontend.lowering.expressions.conditions import condition_of, negated
from embervm.frontend.lowering.expressions.iteration import (
    as_iterable,
    as_list,
    is_given,
    mapped,
    member_names,
    members,
    sort,
    static_items,
    static_tuple,
)
from embervm.frontend.lowering.expressions.operators import special_method
from embervm.frontend.lowering.expressions.subscripts import get_item
from embervm.frontend.lowering.statements.comprehensions import comprehend
from embervm.frontend.semantics.inference import holes_in
from embervm.frontend.semantics.parameters import Parameters
from embervm.frontend.semantics.values import PYTHON_CLASSES
from embervm.ops.core import dtypes, types
from embervm.ops.core.generator import Generator
from embervm.ops.core.tensor import Size
from embervm.ops.core.types import INT, STR, TENSOR
from embervm.vm.ir.graph import Value
from embervm.vm.ir.objects import ClassType

# Each is an operator, unless its argument is an object with the special method of that name.
_OPERATORS: dict[Any, str] = {
    int: "aten::Int",
    float: "aten::Float",
    complex: "aten::Complex",
    str: "aten::str",
    id: "prim::id",
    dtypes.device: "aten::device",
    Generator: "aten::Generator",
    **{
        f: f"aten::{f.__name__}"
        for f in (ascii, bin, chr, divmod, hash, hex, oct, ord, pow, repr, round)
    },
}


def builtin(function: Any, *names: str, required: int = 1) -> Callable[[Any], Any]:
    """Register a handler that takes the call's operands under the names of its parameters."""

    def register(handler: Callable[..., Operand]) -> Any:
        plain = [name for name in names if not name.startswith("*")]
        star = next((name[1:] for name in names if name.startswith("*")), None)
        positional, keyword_only = ([], plain) if star else (plain, [])
        optional = dict.fromkeys(plain[0 if star else required :], OMITTED)
        parameters = Parameters(function.__name__, positional, keyword_only, optional, star)

        @special(function)
        def lower(lowering: Lowering, node: ast.Call) -> Operand:
            return handler(lowering, **match(lowering, parameters, arguments_of(lowering, node)))

        return handler

    return register


def _as_operator(function: Any, name: str) -> None:
    @special(function)
    def lower(lowering: Lowering, node: ast.Call) -> Operand:
        arguments = arguments_of(lowering, node)
        values = plain_values(lowering, arguments)
        if not values and function in (int, float, str):
            return lowering.constant(function())
        if function in (str, repr) and len(values) == 1 and values[0].type in types.CODES:
            return lowering.op("aten::str", printable(lowering, values[0]))
        found = special_method(lowering, function.__name__, *values) if values else None
        return found or call_operator(lowering, name, arguments)


for _function, _name in _OPERATORS.items():
    _as_operator(_function, _name)


@special(bool)
def _bool(lowering: Lowering, node: ast.Call) -> Operand:
    return condition_of(lowering, node.args[0] if node.args else ast.Constant(False)).value


@builtin(abs, "x")
def _abs(lowering: Lowering, x: Operand) -> Operand:
    value = lowering.fit(x)
    name = "aten::abs" if value.type is TENSOR else "prim::abs"
    return special_method(lowering, "abs", value) or lowering.op(name, value)


@builtin(format, "value", "spec")
def _format(lowering: Lowering, value: Operand, spec: Operand | None = None) -> Operand:
    return lowering.op(
        "aten::format_value", lowering.fit(value), lowering.fit(spec or lowering.constant(""))
    )


@builtin(len, "items")
def _len(lowering: Lowering, items: Operand) -> Operand:
    if isinstance(items, Static):
        return lowering.constant(len(static_items(lowering, items) or ()))
    items = lowering.present(items)
    if own := special_method(lowering, "len", items):
        return own
    if items.type.name == "Tuple" or member_names(items.type) is not None:
        return lowering.constant(len(member_names(items.type) or items.type.args))
    if items.type.name == "Iterable":
        items = as_list(lowering, items)
    return lowering.op("aten::len", items)


@builtin(print, "*values", "sep", "end", "flush")
def _print(lowering: Lowering, values: Operand, **options: Operand) -> Operand:
    items = static_items(lowering, values)
    texts = [printable(lowering, lowering.fit(item)) for item in items or ()]
    if items is not None and not options:
        return lowering.op("prim::Print", *texts)
    listed = as_list(lowering, values) if items is None else lowering.container("List", texts)
    return call_operator(lowering, "prim::print_with", Arguments([listed], options))


def _listed(lowering: Lowering, values: Operand) -> list[Operand]:
    if (items := static_items(lowering, values)) is None:
        raise lowering.error("* cannot be used in this call, unless on a tuple")
    return items


@builtin(range, "*bounds")
def _range(lowering: Lowering, bounds: Operand) -> Operand:
    given = [lowering.fit(bound, INT, "a bound of range()") for bound in _listed(lowering, bounds)]
    given = [lowering.constant(0), *given] if len(given) == 1 else given
    return lowering.op("prim::range", *given, *[lowering.constant(1)] * (len(given) == 2))


def _is_mixed(items: Sequence[Operand] | None) -> bool:
    """Whether only unrolling can go through them."""
    kinds = {getattr(item, "type", None) or id(item) for item in items or ()}
    return items is not None and (len(kinds) != 1 or isinstance(items[0], Static))


@builtin(enumerate, "iterable", "start")
def _enumerate(lowering: Lowering, iterable: Operand, start: Operand | None = None) -> Operand:
    first = lowering.fit(start or lowering.constant(0), INT, "start")
    if (items := static_items(lowering, iterable)) is None:
        return lowering.op("prim::enumerate", as_iterable(lowering, iterable), first)
    numbers = (lowering.op("aten::add", first, lowering.constant(i)) for i in range(len(items)))
    return static_tuple(
        lowering, [static_tuple(lowering, list(pair)) for pair in zip(numbers, items)]
    )


@builtin(zip, "*iterables", "strict")
def _zip(lowering: Lowering, iterables: Operand, strict: Operand | None = None) -> Operand:
    if (sources := static_items(lowering, iterables)) is None:
        return _transposed(lowering, lowering.fit(iterables))
    columns = [static_items(lowering, source) for source in sources]
    if all(column is not None for column in columns) or any(map(_is_mixed, columns)):
        count = min((len(column) for column in columns if column is not None), default=0)
        for at, source in enumerate(sources):
            if columns[at] is None:  # it must then be at least as long
                listed, numbers = as_list(lowering, source), map(lowering.constant, range(count))
                columns[at] = [lowering.op("aten::__getitem__", listed, i) for i in numbers]
        table = zip(*(column or () for column in columns))
        return static_tuple(lowering, [static_tuple(lowering, list(row)) for row in table])
    is_strict = condition_of(lowering, Given(strict or lowering.constant(False))).value
    streams = [as_iterable(lowering, source) for source in sources]
    lowering.fresh.add(rows := lowering.primitive("zip", [*streams, is_strict]))
    return rows


def _transposed(lowering: Lowering, rows: Value) -> Operand:
    """`zip(*rows)`"""
    row = (rows := as_list(lowering, rows)).type.args[0]
    if row.name != "Tuple":
        return lowering.call_static(polyfills.transposed, rows)
    columns = (lowering.constant(at) for at in range(len(row.args)))
    return static_tuple(
        lowering, [lowering.call_static(polyfills.column, rows, at) for at in columns]
    )


@builtin(reversed, "sequence")
def _reversed(lowering: Lowering, sequence: Operand) -> Operand:
    if (items := static_items(lowering, sequence)) is not None:
        return static_tuple(lowering, items[::-1])
    return lowering.op("prim::reversed", as_list(lowering, sequence))


@builtin(Size, "iterable")
@builtin(list, "iterable", required=0)
def _list(lowering: Lowering, iterable: Operand | None = None) -> Operand:
    if iterable is None:
        return lowering.container("List", [])
    items = static_items(lowering, iterable)
    if items and any(isinstance(item, Static) for item in items):
        return Static(items)
    listed = as_list(lowering, iterable)
    return listed if listed in lowering.fresh else lowering.op("aten::list", listed)


@builtin(tuple, "iterable", required=0)
def _tuple(lowering: Lowering, iterable: Operand | None = None) -> Operand:
    """Where the length is not static, the result is a list."""
    items = static_items(lowering, iterable) if iterable else []
    return _list(lowering, iterable) if items is None else static_tuple(lowering, items)


@builtin(frozenset, "iterable", required=0)
@builtin(set, "iterable", required=0)
def _set(lowering: Lowering, iterable: Operand | None = None) -> Operand:
    if iterable is None:
        return lowering.container("Set", [])
    return lowering.op("aten::set", as_iterable(lowering, iterable))


@special(dict, collections.OrderedDict)
def _dict(lowering: Lowering, node: ast.Call) -> Operand:
    if len(node.args) > 1:
        raise lowering.error("dict() takes one positional argument at most")
    keys: list[ast.expr | None] = [ast.Constant(k.arg) if k.arg else None for k in node.keywords]
    values = [keyword.value for keyword in node.keywords]
    for source in map(lowering.value, node.args):
        if source.type.name != "Dict":
            source = lowering.op("aten::dict", as_list(lowering, source))
        keys, values = [None, *keys], [Given(source), *values]
    return lowering.operand(ast.Dict(keys, values))


@builtin(map, "*arguments")
def _map(lowering: Lowering, arguments: Operand) -> Operand:
    if len(given := _listed(lowering, arguments)) < 2:
        raise lowering.error("map() needs a function and something to go through")
    function, *sources = given
    if len(sources) == 1:
        return mapped(lowering, function, sources[0])
    return lowering.call_static(polyfills.starmap, function, lowering.call_static(zip, *sources))


@builtin(filter, "function", "iterable", required=2)
def _filter(lowering: Lowering, function: Operand, iterable: Operand) -> Operand:
    test = function if is_given(function) else Static(bool)
    return mapped(lowering, test, as_list(lowering, iterable), keeps=True)


@builtin(sorted, "iterable", "key", "reverse")
def _sorted(lowering: Lowering, iterable: Operand, **keywords: Operand) -> Operand:
    items = lowering.fit(_list(lowering, iterable))
    sort(lowering, items, **keywords)
    return items


def _extreme(name: str) -> None:
    def of_two(lowering: Lowering, a: Value, b: Value) -> Value:
        on_tensors = a.type is TENSOR and b.type is TENSOR
        if a.type.name in ("str", "Tuple", "List") or isinstance(a.type, ClassType):
            return lowering.op(f"prim::{name}", lowering.container("List", [a, b]))
        if {a.type, b.type} == {TENSOR, types.INT}:  # an int if the tensor holds one, for an index
            a, b = (lowering.op("aten::item", v) if v.type is TENSOR else v for v in (a, b))
        return lowering.op(f"aten::{name}" if on_tensors else f"prim::{name}", a, b)

    @builtin(getattr(builtins, name), "*values", "key", "default")
    def extreme(
        lowering: Lowering,
        values: Operand,
        key: Operand | None = None,
        default: Operand | None = None,
    ) -> Operand:
        given, key = static_items(lowering, values), key if is_given(key) else None
        if given and len(given) > 1 and not key:
            return reduce(lambda a, b: of_two(lowering, a, b), map(lowering.fit, given))
        items = as_list(lowering, given[0] if given and len(given) == 1 else values)

        def found() -> Value:
            if key:
                return lowering.op(f"prim::_{name}_by", items, mapped(lowering, key, items))
            return lowering.op(f"prim::{name}", items)

        if default is None:
            return found()
        has_items = condition_of(lowering, Given(items)).value
        return lowering.select(has_items, found, lambda: lowering.fit(default))


_extreme("min")
_extreme("max")


@builtin(sum, "iterable", "start")
def _sum(lowering: Lowering, iterable: Operand, start: Operand | None = None) -> Operand:
    items = as_list(lowering, iterable)
    if types.NEVER in items.type.args:
        return start or lowering.constant(0)
    item = items.type.args[0]
    if start or not (item is TENSOR or types.is_subtype(item, types.NUMBER) or holes_in(item)):
        return lowering.call_static(polyfills.added, items, start or lowering.constant(0))
    return lowering.op("aten::sum", items)


def _quantifier(function: Any, stops_on: bool) -> None:
    @special(function)
    def quantify(lowering: Lowering, node: ast.Call) -> Operand:
        if len(node.args) != 1:
            raise lowering.error(f"{function.__name__}() takes one argument")
        if not isinstance(source := node.args[0], ast.GeneratorExp):
            return lowering.op(
                f"aten::{function.__name__}", as_list(lowering, lowering.operand(source))
            )
        stopped = f"stopped@{source.col_offset}"  # later items must not even be evaluated

        def each() -> None:
            holds = condition_of(lowering, source.elt)
            lowering.variables.assign(
                stopped, (holds if stops_on else negated(lowering, holds)).value
            )

        lowering.variables.assign(stopped, lowering.constant(False))
        comprehend(lowering, source, each, until=stopped)
        result: ast.expr = ast.Name(stopped, ast.Load())
        return lowering.operand(result if stops_on else ast.UnaryOp(ast.Not(), result))


_quantifier(any, stops_on=True)
_quantifier(all, stops_on=False)


@builtin(iter, "iterable")
def _iter(lowering: Lowering, iterable: Operand) -> Operand:
    return lowering.op("prim::iterator", as_iterable(lowering, iterable))


@special(next)
def _next(lowering: Lowering, node: ast.Call) -> Operand:
    if not 1 <= len(node.args) <= 2 or node.keywords:
        raise lowering.error("next() takes an iterator, and perhaps a default")
    source, *default = node.args
    if isinstance(source, ast.GeneratorExp):  # later items must not even be evaluated
        found, stopped = (f"{name}@{source.col_offset}" for name in ("found", "stopped"))
        lowering.variables.assign(found, lowering.container("List", []))
        lowering.variables.assign(stopped, lowering.constant(False))

        def each() -> None:
            first = lowering.value(ast.Name(found, ast.Load()))
            lowering.call_method(first, "append", lowering.operand(source.elt))
            lowering.variables.assign(stopped, lowering.constant(True))

        comprehend(lowering, source, each, until=stopped)
        taken = lowering.value(ast.Name(found, ast.Load()))
    elif items := static_items(lowering, operand := lowering.operand(source)):
        return items[0]  # as of `parameters()`
    else:
        taken = lowering.op("prim::take_one", as_iterable(lowering, operand))
    fallback = [lowering.value(value) for value in default]
    return lowering.select(
        condition_of(lowering, Given(taken)).value,
        lambda: lowering.op("aten::pop", taken),
        lambda: fallback[0] if fallback else lowering.fail(StopIteration, "there is no next item"),
    )


@builtin(type, "value")
def _type(lowering: Lowering, value: Operand) -> Operand:
    if isinstance(value, Static):
        if isinstance(value.thing, Record):
            raise lowering.error("type() cannot be used on a function")
        return Static(type(value.thing))
    cls = value.type.python_class or PYTHON_CLASSES.get(value.type.name)
    if isinstance(value.type, ClassType) and len(possible_classes(lowering, value)) > 1:
        cls = None
    return Static(cls or ClassOf(value))


@builtin(callable, "value")
def _callable(lowering: Lowering, value: Operand) -> Operand:
    if isinstance(value, Static):
        is_function = isinstance(value.thing, Nested | Method | Partial | Choice)
        return lowering.constant(is_function or callable(value.thing))

    def is_callable(case: Value) -> Value:
        cls = case.type
        has_call = isinstance(cls, ClassType) and (cls.is_module or cls.method("__call__"))
        return lowering.constant(bool(has_call) or cls.name == "Callable")

    return lowering.by_case(value, is_callable)


@builtin(slice, "*bounds")
def _slice(lowering: Lowering, bounds: Operand) -> Operand:
    if not 1 <= len(given := _listed(lowering, bounds)) <= 3:
        raise lowering.error("slice() takes one to three arguments")
    return Static(slice(*map(lowering.fit, given)))


def _attribute_name(lowering: Lowering, name: Operand) -> str:
    if not (isinstance(name, Value) and name.is_constant and name.type is STR):
        raise lowering.error("the name of an attribute must be a constant string")
    return str(name.constant)


@builtin(getattr, "owner", "name", "default", required=2)
def _getattr(
    lowering: Lowering, owner: Operand, name: Operand, default: Operand | None = None
) -> Operand:
    if isinstance(owner, Value) and isinstance(name, Value) and not name.is_constant:
        children = owner.type.submodules if isinstance(owner.type, ClassType) else []
        if children:
            return get_item(
                lowering, Static(dict(zip(children, members(lowering, owner, children)))), name
            )
    if default is None:
        return attribute(lowering, owner, _attribute_name(lowering, name))
    return find_attribute(lowering, owner, _attribute_name(lowering, name)) or default


@builtin(setattr, "owner", "name", "value", required=3)
def _setattr(lowering: Lowering, owner: Operand, name: Operand, value: Operand) -> Operand:
    target = ast.Attribute(Given(owner), _attribute_name(lowering, name), ast.Store())
    lowering.lower(ast.Assign([target], Given(value)))
    return lowering.constant(None)


@builtin(hasattr, "owner", "name", required=2)
def _hasattr(lowering: Lowering, owner: Operand, name: Operand) -> Operand:
    text, found = _attribute_name(lowering, name), list[Operand | None]()
    lowering.arm(lambda: found.append(find_attribute(lowering, owner, text)))  # and is dropped
    return lowering.constant(any(found))


@builtin(super, "cls", "instance", required=0)
def _super(
    lowering: Lowering, cls: Operand | None = None, instance: Operand | None = None
) -> Operand:
    definition = lowering.definition
    parameters = definition.node.args.args
    receiver = lowering.variables.find(parameters[0].arg) if parameters else None
    if not (definition.defined_in and isinstance(receiver, Variable)):
        raise lowering.error("super() must be used in a method")
    instance = instance or lowering.variables.read(parameters[0].arg, receiver)
    return Static(Super(lowering.fit(instance), thing_of(cls) or definition.defined_in))
