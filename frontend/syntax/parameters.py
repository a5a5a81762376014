"""Builds the parameter lists of functions and lambdas, and signatures given as comments."""

import ast
from collections.abc import Iterable
from typing import NamedTuple

from embervm.frontend.syntax.rules import rule
from embervm.frontend.syntax.tokens import InvalidSyntax, Token


class Parameter(NamedTuple):
    marker: Token | None  # `/`, `*` or `**`
    name: ast.arg | None
    default: ast.expr | None


@rule
def parameter_name(
    name: Token, _colon: Token | None = None, annotation: ast.expr | None = None
) -> ast.arg:
    return ast.arg(name.text, annotation, name.type_comment)


@rule
def parameter(name: ast.arg, _equals: Token | None, default: ast.expr | None) -> Parameter:
    return Parameter(None, name, default)


@rule
def parameter_marker(marker: Token, name: ast.arg | None = None) -> Parameter:
    return Parameter(marker, name, None)


def arrange_parameters(parameters: list[Parameter]) -> ast.arguments:
    """Sort parameters into their kinds, and check their order."""
    result = ast.arguments([], [], None, [], [], None, [])
    star = None
    for marker, name, default in parameters:
        if result.kwarg:
            raise InvalidSyntax("the '**' parameter must be the last", result.kwarg)
        if marker is None:
            assert name is not None
            _add_parameter(result, name, default, keyword_only=star is not None)
        elif marker.text == "**":
            result.kwarg = name
        elif marker.text == "*" and not star:
            star, result.vararg = marker, name
        elif not star and result.args and not result.posonlyargs:
            result.posonlyargs, result.args = result.args, []
        else:
            raise InvalidSyntax(f"'{marker.text}' cannot stand here among the parameters", marker)
    if star and not (result.vararg or result.kwonlyargs):
        raise InvalidSyntax("a bare '*' needs a named parameter after it", star)
    refuse_repeats((each.name for each in parameters if each.name), "parameter")
    return result


def _add_parameter(
    result: ast.arguments, name: ast.arg, default: ast.expr | None, keyword_only: bool
) -> None:
    if keyword_only:
        result.kwonlyargs.append(name)
        result.kw_defaults.append(default)
        return
    result.args.append(name)
    if default:
        result.defaults.append(default)
    elif result.defaults:
        raise InvalidSyntax("a parameter without a default follows one with a default", name)


def refuse_repeats(nodes: Iterable[ast.arg | ast.keyword], kind: str) -> None:
    seen = set()
    for node in nodes:
        if node.arg and node.arg in seen:
            raise InvalidSyntax(f"the {kind} '{node.arg}' is repeated", node)
        seen.add(node.arg)


@rule
def comment_result(_arrow: Token, result: ast.expr) -> ast.expr:
    return result


@rule
def signature(
    _open: Token,
    arguments: list[ast.expr | ast.keyword] | None,
    _close: Token,
    result: ast.expr | None,
    _newline: Token,
) -> tuple[list[ast.expr] | None, ast.expr | None]:
    types = []
    for argument in arguments or ():
        if isinstance(argument, ast.keyword) and argument.arg:
            raise InvalidSyntax("a signature comment lists types, without names", argument)
        types.append(
            argument.value if isinstance(argument, ast.Starred | ast.keyword) else argument
        )
    elided = len(types) == 1 and isinstance(types[0], ast.Constant) and types[0].value is ...
    return None if elided else types, result
