"""The parser: Python source, or the code of an archive, to the node classes of `ast`.

The text counts as one line. A node's `col_offset` and `end_col_offset` are character offsets
into `Source.text`, and take in any parentheses around the node.
"""

import ast
from typing import cast

from embervm.vm.ir.source import Source

__all__ = ["parse_expression", "parse_module", "parse_signature_comment"]


def parse_module(source: Source) -> ast.Module:
    """Parse statements. The first line of code sets the base indentation."""
    return cast(ast.Module, _parse(source, "module"))


def parse_expression(source: Source) -> ast.expr:
    return cast(ast.expr, _parse(source, "lone_expression"))


def parse_signature_comment(source: Source) -> tuple[list[ast.expr] | None, ast.expr | None]:
    """Parse `(A, B) -> C` to the parameter types, which are None for `(...)`, and the result's."""
    return cast(tuple[list[ast.expr] | None, ast.expr | None], _parse(source, "signature"))


def _parse(source: Source, start: str) -> object:
    from embervm.frontend.syntax.parser import parse  # Lark is slow to import.

    return parse(source, start)
