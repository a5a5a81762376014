"""Refuses a tree that is too deep for the stages after the parser, which itself never recurses."""

import ast
from typing import Any

from embervm.frontend.syntax.tokens import InvalidSyntax
from embervm.ops.core.nesting import DEEPEST_BLOCK, DEEPEST_EXPRESSION

_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")
# A method's statements are inside its `def` and its `class`.
_DEFINITIONS = 2


def check_depth(root: ast.AST) -> None:
    if not isinstance(root, ast.Module):
        _check_expressions(root)
        return
    pending: list[tuple[Any, int]] = [(statement, 0) for statement in root.body]
    while pending:
        node, depth = pending.pop()
        is_clause = isinstance(node, ast.ExceptHandler | ast.match_case)
        if depth > DEEPEST_BLOCK + _DEFINITIONS:
            message = f"blocks are nested too deeply; the limit is {DEEPEST_BLOCK} levels"
            raise InvalidSyntax(message, node)
        if node.end_col_offset - node.col_offset > DEEPEST_EXPRESSION:
            _check_expressions(node)
        for field in _BLOCKS if hasattr(node, "body") or isinstance(node, ast.Match) else ():
            block = getattr(node, field, ())
            is_flat = is_clause or (field == "orelse" and _has_elif(node))
            pending += [(inner, depth + (not is_flat)) for inner in block]


def _has_elif(node: ast.AST) -> bool:
    """Archives spell it as an `if` that is alone in an `else`."""
    return isinstance(node, ast.If) and [type(inner) for inner in node.orelse] == [ast.If]


def _check_expressions(root: ast.AST) -> None:
    pending: list[tuple[Any, int]] = [(root, int(isinstance(root, ast.expr)))]
    while pending:
        node, depth = pending.pop()
        if depth > DEEPEST_EXPRESSION:
            message = f"the expression is nested too deeply; the limit is {DEEPEST_EXPRESSION}"
            raise InvalidSyntax(f"{message} levels", node)
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.expr | ast.pattern):
                # Each level takes a character at least, so what is short needs no look.
                if depth + (child.end_col_offset or 0) - child.col_offset > DEEPEST_EXPRESSION:
                    is_link = type(child) is type(node) is ast.BinOp and child is node.left
                    pending.append((child, depth + (not is_link)))
            elif not isinstance(child, ast.stmt | ast.ExceptHandler | ast.match_case):
                pending.append((child, depth))
