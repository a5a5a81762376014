"""Matching the arguments of a call to the parameters of a function."""

from __future__ import annotations

import ast
from collections.abc import Collection, Sequence
from typing import NamedTuple

from embervm.frontend.lowering.context import Lowering
from embervm.frontend.lowering.expressions import joined
from embervm.frontend.lowering.iteration import as_list, static_items, static_tuple
from embervm.frontend.lowering.operands import Arguments, Operand, Spread, Static
from embervm.vm.ir import Value


class Parameters(NamedTuple):
    function: str
    positional: Sequence[str]
    keyword_only: Sequence[str]
    optional: Collection[str]
    varargs: str | None = None
    kwargs: str | None = None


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
            arguments.mappings.append(lowering.fit(operand))
    return arguments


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
    """The operand for each parameter that is given. `**kwargs` arrive as a static dict."""
    name, positional = parameters.function, list(arguments.positional)
    open_names = [p for p in parameters.positional if p not in arguments.keywords]
    spread = next(
        (i for i, arg in enumerate(positional) if isinstance(arg, Spread)), len(open_names)
    )
    if spread < len(open_names):  # the list must then have one item for each parameter left
        listed = lowering.fit(gathered(lowering, positional[spread:]))
        count = len([p for p in open_names[spread:] if p not in parameters.optional]) or 1
        positional[spread:] = lowering.primitives("ListUnpack", [listed], count)
    given = {
        p: arg for p, arg in zip(parameters.positional, positional) if not isinstance(arg, Spread)
    }
    surplus = positional[len(parameters.positional) :]
    if parameters.varargs:
        given[parameters.varargs] = gathered(lowering, surplus)
    elif surplus:
        most = len(parameters.positional)
        raise lowering.error(f"{name}() takes {most} positional arguments, not {len(positional)}")
    others: dict[str, Operand] = {}
    for keyword, operand in arguments.keywords.items():
        known = keyword in parameters.positional or keyword in parameters.keyword_only
        if not (known or parameters.kwargs):
            raise lowering.error(f"{name}() has no parameter '{keyword}'")
        if keyword in given:
            raise lowering.error(f"{name}() is given '{keyword}' twice")
        (given if known else others)[keyword] = operand
    if parameters.kwargs:
        given[parameters.kwargs] = Static(others)
    for parameter in [*parameters.positional, *parameters.keyword_only]:
        if parameter not in given and parameter not in parameters.optional:
            if not arguments.mappings:
                raise lowering.error(f"{name}() is missing the argument '{parameter}'")
            key: Value = lowering.constant(parameter)
            given[parameter] = lowering.op("aten::__getitem__", arguments.mappings[0], key)
        elif parameter not in given and arguments.mappings:
            raise lowering.error(
                f"** cannot fill '{parameter}', which has a default; pass it by name"
            )
    return given
