"""Inlining an operator's expression. The text is the table's own, never a user's."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

_EAGER = (ast.Call, ast.BinOp, ast.UnaryOp, ast.Subscript, ast.Compare)
_TRANSPARENT = (ast.Attribute, ast.Tuple, ast.List, ast.Slice, ast.NamedExpr, ast.keyword)
_DECIDABLE: dict[type, Callable[[Any, Any], bool]] = {
    ast.Eq: lambda a, b: bool(a == b),
    ast.NotEq: lambda a, b: bool(a != b),
}


def placed(node: Any, line: int) -> Any:
    node.lineno = node.end_lineno = line
    node.col_offset = node.end_col_offset = 0
    return node


def _opening(node: ast.AST) -> Iterator[str | None]:
    """The names that `node` evaluates, in order, with None wherever anything else may happen."""
    if isinstance(node, ast.Name):
        yield node.id
    elif isinstance(node, ast.IfExp):
        yield from _opening(node.test)
        yield None
    elif isinstance(node, _EAGER + _TRANSPARENT) and len(getattr(node, "ops", ())) < 2:
        for child in ast.iter_child_nodes(node):
            yield from _opening(child)
        if isinstance(node, _EAGER):
            yield None
    elif isinstance(node, ast.expr) and not isinstance(node, ast.Constant):
        yield None


class Template:
    def __init__(self, text: str, parameters: tuple[str, ...]) -> None:
        self.tree = ast.parse(text, mode="eval").body
        self.parameters = parameters
        nodes = list(ast.walk(self.tree))
        names = [node for node in nodes if isinstance(node, ast.Name)]
        self.temporaries = {name.id for name in names if isinstance(name.ctx, ast.Store)}
        self.temporaries |= {node.arg for node in nodes if isinstance(node, ast.arg)}
        uses = [name.id for name in names]
        self._nestable = [name for name in iter(_opening(self.tree).__next__, None)]  # noqa: C416
        self._nestable = [n for n in self._nestable if n in parameters and uses.count(n) == 1]

    def can_nest(self, positions: Sequence[int]) -> bool:
        """Whether these operands may be whole expressions: each runs once, first, and in order."""
        wanted = [self.parameters[position] for position in positions]
        return [name for name in self._nestable if name in wanted] == wanted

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
            twin = type(node)(*[copy(getattr(node, field)) for field in node._fields])
            return _decided(twin) if isinstance(twin, ast.IfExp) else placed(twin, line)

        def _decided(choice: ast.IfExp) -> Any:
            match choice.test:
                case ast.Compare(ast.Constant(a), [test], [ast.Constant(b)]):
                    if decide := _DECIDABLE.get(type(test)):
                        return choice.body if decide(a, b) else choice.orelse
            return placed(choice, line)

        filled: ast.expr = copy(self.tree)
        return filled


template = cache(Template)
