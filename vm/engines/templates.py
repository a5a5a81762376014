"""Inlining an operator's expression. The text is the table's own, never a user's.

In it, `known(test)` is a shortcut: it holds if literal operands make it so, and is never run.
"""

from __future__ import annotations

import ast
import operator
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

_EAGER = (ast.Call, ast.BinOp, ast.UnaryOp, ast.Subscript, ast.Compare)
_TRANSPARENT = (ast.Attribute, ast.Tuple, ast.List, ast.Slice, ast.NamedExpr, ast.keyword)
_COMPARISONS: dict[type, Callable[[Any, Any], bool]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.GtE: operator.ge,
}


def placed(node: Any, line: int) -> Any:
    node.lineno = node.end_lineno = line
    node.col_offset = node.end_col_offset = 0
    return node


def _opening(node: ast.AST) -> Iterator[str | None]:
    """The names that `node` evaluates, in order, with None wherever anything else may happen."""
    if isinstance(node, ast.Name):
        yield node.id
    elif isinstance(node, ast.IfExp | ast.BoolOp):
        yield from _opening(node.test if isinstance(node, ast.IfExp) else node.values[0])
        yield None
    elif isinstance(node, _EAGER + _TRANSPARENT) and len(getattr(node, "ops", ())) < 2:
        for child in ast.iter_child_nodes(node):
            yield from _opening(child)
        if isinstance(node, _EAGER):
            yield None
    elif isinstance(node, ast.expr) and not isinstance(node, ast.Constant):
        yield None


def _shortcut(node: ast.AST) -> ast.expr | None:
    match node:
        case ast.Call(ast.Name("known"), [test]):
            return test
    return None


def _text_parts(node: ast.expr) -> list[ast.expr]:
    if isinstance(node, ast.JoinedStr):
        return node.values
    is_literal = isinstance(node, ast.Constant)
    return [node if is_literal else placed(ast.FormattedValue(node, -1), node.lineno)]


def _is_text(node: ast.expr) -> bool:
    return isinstance(node, ast.JoinedStr) or isinstance(getattr(node, "value", None), str)


def _simplified(node: Any) -> Any:
    """What literal operands make of a node whose children are already simplified."""
    match node:
        case ast.UnaryOp(ast.USub(), ast.Constant(int(number))):
            return ast.Constant(-number)
        case ast.Compare(ast.Constant(int(a)), [test], [ast.Constant(int(b))]):
            return (
                ast.Constant(_COMPARISONS[type(test)](a, b)) if type(test) in _COMPARISONS else node
            )
        case ast.IfExp(ast.Constant(holds), body, otherwise):
            return body if holds else otherwise
        case ast.BoolOp(ast.Or(), [ast.Constant(holds) as first, second]):
            return first if holds else second
        case ast.BinOp(ast.BinOp(a, ast.Add(), b), ast.Add(), c) if any(map(_is_text, (a, b, c))):
            return ast.JoinedStr([*_text_parts(a), *_text_parts(b), *_text_parts(c)])
        case ast.BinOp(ast.JoinedStr(parts), ast.Add(), last):
            return ast.JoinedStr([*parts, *_text_parts(last)])
    return node


class Template:
    def __init__(self, text: str, parameters: tuple[str, ...]) -> None:
        self.tree = ast.parse(text, mode="eval").body
        self.parameters = parameters
        nodes = list(ast.walk(self.tree))
        names = [node for node in nodes if isinstance(node, ast.Name)]
        self.temporaries = {name.id for name in names if isinstance(name.ctx, ast.Store)}
        self.temporaries |= {node.arg for node in nodes if isinstance(node, ast.arg)}
        unrun = {part for test in filter(None, map(_shortcut, nodes)) for part in ast.walk(test)}
        uses = Counter(name.id for name in names if name not in unrun)
        places = {name: at for at, name in enumerate(parameters)}
        opening = iter(_opening(self.tree).__next__, None)
        self._nestable = [places[name] for name in opening if name in places and uses[name] == 1]

    def can_nest(self, positions: Sequence[int]) -> bool:
        """Whether these operands may be whole expressions: each runs once, first, and in order."""
        wanted = set(positions)
        return [at for at in self._nestable if at in wanted] == list(positions)

    def fill(
        self, operands: Sequence[ast.expr], outer: Callable[[str], ast.expr], line: int
    ) -> ast.expr:
        """The expression on `operands`; `outer` gives each other name that it reads."""
        given = dict(zip(self.parameters, operands))

        def copy(node: Any) -> Any:
            if isinstance(node, list):
                return [copy(item) for item in node]
            if not isinstance(node, ast.AST) or not node._fields:
                return node
            if isinstance(node, ast.Name):
                if node.id in self.temporaries:
                    return placed(ast.Name(f"t_{node.id}", node.ctx), line)
                return given.get(node.id) or outer(node.id)
            if isinstance(node, ast.arg):
                return placed(ast.arg(f"t_{node.arg}"), line)
            if test := _shortcut(node):
                return placed(ast.Constant(getattr(copy(test), "value", None) is True), line)
            fields = [getattr(node, field) for field in node._fields]
            twin = _simplified(type(node)(*map(copy, fields)))
            return twin if hasattr(twin, "lineno") else placed(twin, line)

        filled: ast.expr = copy(self.tree)
        return filled


template = cache(Template)


def define(
    parameters: Sequence[str], lines: Sequence[str], names: dict[str, object]
) -> Callable[..., Any]:
    """A function from lines that hold only generated names and integers. Values are in `names`."""
    body = "".join(f"\n    {line}" for line in lines)
    exec(compile(f"def run({', '.join(parameters)}):{body}", "<embervm>", "exec"), names)
    function: Callable[..., Any] = names.pop("run")  # type: ignore[assignment]
    return function
