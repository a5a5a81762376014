"""Python's operators: their spelling, node and precedence."""

import ast
from typing import Any, NamedTuple


class Operator(NamedTuple):
    node: Any
    precedence: int


_LOOSEST_FIRST: list[dict[str, type[ast.AST]]] = [
    {"or": ast.Or},
    {"and": ast.And},
    {"not x": ast.Not},
    {"==": ast.Eq, "!=": ast.NotEq, "<": ast.Lt, "<=": ast.LtE, ">": ast.Gt, ">=": ast.GtE,
     "is": ast.Is, "is not": ast.IsNot, "in": ast.In, "not in": ast.NotIn},
    {"|": ast.BitOr},
    {"^": ast.BitXor},
    {"&": ast.BitAnd},
    {"<<": ast.LShift, ">>": ast.RShift},
    {"+": ast.Add, "-": ast.Sub},
    {"*": ast.Mult, "/": ast.Div, "//": ast.FloorDiv, "%": ast.Mod, "@": ast.MatMult},
    {"+ x": ast.UAdd, "- x": ast.USub, "~ x": ast.Invert},
    {"**": ast.Pow},
    {"await x": ast.Await},
]  # fmt: skip

_OPERATORS = {
    spelling: Operator(node, precedence)
    for precedence, level in enumerate(_LOOSEST_FIRST)
    for spelling, node in level.items()
}
PREFIX = {text.removesuffix(" x"): op for text, op in _OPERATORS.items() if text.endswith(" x")}
INFIX = {text: op for text, op in _OPERATORS.items() if not text.endswith(" x")}
AUGMENTED = {f"{text}=": op for text, op in INFIX.items() if issubclass(op.node, ast.operator)}
SINGLETONS: dict[str, Any] = {"None": None, "True": True, "False": False, "...": ...}
