"""Matching the arguments of a call to the parameters of a function."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from functools import partial

from embervm.frontend.lowering.core.context import Lowering
from embervm.frontend.lowering.core.operands import Arguments, Given, Operand, Spread, Static
from embervm.frontend.lowering.expressions.atoms import from_python, joined
from embervm.frontend.lowering.expressions.iteration import as_list, static_items, static_tuple
from embervm.frontend.semantics.parameters import Parameters
from embervm.ops.core import types
from embervm.vm.ir.graph import Value

OMITTED = object()  # as a default, it leaves the parameter out


def arguments_of(lowering: Lowering, node: ast.Call) -> Arguments:
    arguments = Arguments()
    for arg in node.args:
        if not isinstance(arg, ast.Starred):
            arguments.positional.append(lowering.operand(arg))
        elif (items := static_items(lowering, source := lowering.operand(arg.value))) is not None:
            arguments.positional += items
        else:
            arguments.positional.append(Spread(as_list(lowering, source)))
    for keyword in node.keywords:
        operand = lowering.operand(keyword.value)
        if keyword.arg:
            arguments.keywords[keyword.arg] = operand
        elif isinstance(operand, Static) and isinstance(operand.thing, dict):
            arguments.keywords.update(operand.thing)
        else:
            _spread_mapping(lowering, arguments, lowering.present(lowering.fit(operand)))
    return arguments


def _spread_mapping(lowering: Lowering, arguments: Arguments, mapping: Value) -> None:
    if mapping.type.name != "Dict" or not types.is_subtype(mapping.type.args[0], types.STR):
        raise lowering.error(f"** needs a dict with str keys, not {mapping.type}")
    maker = mapping.made_by("prim::DictConstruct") if mapping in lowering.fresh else None
    if maker and maker.inputs and all(key.is_constant for key in maker.inputs[::2]):
        arguments.keywords.update(zip((k.constant for k in maker.inputs[::2]), maker.inputs[1::2]))
    elif types.NEVER not in mapping.type.args:
        arguments.mappings.append(mapping)


def plain_values(lowering: Lowering, arguments: Arguments) -> list[Value]:
    given = [arg for arg in arguments.positional if not isinstance(arg, Spread)]
    if len(given) < len(arguments.positional) or arguments.mappings:
        raise lowering.error("* and ** cannot be used in this call")
    return [lowering.fit(arg) for arg in given]


def gathered(lowering: Lowering, items: Sequence[Operand | Spread]) -> Operand:
    """Trailing arguments as one value: a tuple, or a list if their number is not static."""
    fixed = [item for item in items if not isinstance(item, Spread)]
    if len(fixed) == len(items):
        return static_tuple(lowering, fixed)
    return joined(
        lowering, [i.value if isinstance(i, Spread) else [lowering.fit(i)] for i in items]
    )


def match(lowering: Lowering, parameters: Parameters, arguments: Arguments) -> dict[str, Operand]:
    """The operand for each parameter. `**kwargs` arrive as a static dict, if their names are."""
    name = parameters.function
    positional = _positional(lowering, parameters, arguments)
    try:
        bound, surplus, unnamed = parameters.bind(positional, arguments.keywords)
    except TypeError as error:
        raise lowering.error(f"{name}() {error}") from None
    given = {key: operand for key, operand in bound.items() if not isinstance(operand, Spread)}
    others = {keyword: arguments.keywords[keyword] for keyword in unnamed}
    if parameters.varargs:
        given[parameters.varargs] = gathered(lowering, surplus)
    rest = None
    if arguments.mappings:
        keys: list[ast.expr | None] = [ast.Constant(keyword) for keyword in others]
        values: list[ast.expr] = [Given(v) for v in [*others.values(), *arguments.mappings]]
        rest = lowering.value(ast.Dict(keys + [None] * len(arguments.mappings), values))
    for parameter in [*parameters.positional, *parameters.keyword_only]:
        if parameter in given or parameters.defaults.get(parameter) is OMITTED:
            continue
        if rest:
            given[parameter] = _taken(lowering, parameters, parameter, rest)
        elif parameter in parameters.defaults:
            given[parameter] = from_python(lowering, parameters.defaults[parameter])
        else:
            raise lowering.error(f"{name}() is missing the argument '{parameter}'")
    if parameters.kwargs:
        given[parameters.kwargs] = rest or Static(others)
    elif rest:
        is_left = lowering.op("aten::Bool", lowering.op("aten::len", rest))
        refuse = partial(lowering.fail, TypeError, f"{name}() is given an unexpected keyword")
        lowering.select(is_left, refuse, lambda: is_left)
    return given


def _positional(
    lowering: Lowering, parameters: Parameters, arguments: Arguments
) -> list[Operand | Spread]:
    positional, names = list(arguments.positional), parameters.positional
    open_names = [name for name in names if name not in arguments.keywords]
    spread = next((i for i, arg in enumerate(positional) if isinstance(arg, Spread)), len(names))
    if spread < len(open_names):
        positional[spread:] = _dealt(lowering, parameters, open_names[spread:], positional[spread:])
    return positional


def broadcast(lowering: Lowering, operand: Operand, length: int | None) -> Operand:
    """One number stands for the whole of a broadcasting list."""
    if length and isinstance(operand, Value) and types.is_subtype(operand.type, types.NUMBER):
        return lowering.pack([operand] * length)
    return operand


def _dealt(
    lowering: Lowering, parameters: Parameters, names: list[str], items: list[Operand | Spread]
) -> list[Operand | Spread]:
    """Deal a list whose length is not static to the parameters that are left."""
    listed = lowering.fit(gathered(lowering, items))
    count = lowering.op("aten::len", listed)
    dealt: list[Operand | Spread] = []
    for at, name in enumerate(names):
        if parameters.defaults.get(name) is OMITTED:
            break
        index = lowering.constant(at)
        item = partial(lowering.op, "aten::__getitem__", listed, index)
        is_there = lowering.op("aten::lt", index, count)
        dealt.append(_or_default(lowering, parameters, name, is_there, item))
    end = lowering.constant(len(dealt))
    if parameters.varargs:
        return [*dealt, Spread(lowering.op("aten::slice", listed, end))]
    refuse = partial(
        lowering.fail, TypeError, f"{parameters.function}() is given too many arguments"
    )
    lowering.select(lowering.op("aten::gt", count, end), refuse, lambda: end)
    return dealt


def _taken(lowering: Lowering, parameters: Parameters, name: str, mapping: Value) -> Value:
    key = lowering.constant(name)
    is_there = lowering.op("aten::__contains__", mapping, key)
    item = partial(lowering.op, "aten::pop", mapping, key)
    return _or_default(lowering, parameters, name, is_there, item)


def _or_default(
    lowering: Lowering,
    parameters: Parameters,
    name: str,
    is_there: Value,
    item: Callable[[], Value],
) -> Value:
    """An argument that only the run can find, and so only the run can check the type of."""

    def default() -> Value:
        if name not in parameters.defaults:
            lowering.fail(TypeError, f"{parameters.function}() is missing the argument '{name}'")
        return lowering.fit(from_python(lowering, parameters.defaults[name]))

    value = lowering.select(is_there, item, default)
    lowering.presumed[value] = types.ANY
    return value
