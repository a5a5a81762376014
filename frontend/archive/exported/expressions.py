"""The text of sizes, ranges and guards, as syntax. PyTorch evaluates it; here it is only parsed."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from embervm.frontend.archive.container.reader import ArchiveError
from embervm.frontend.archive.exported.schema import Size, typed
from embervm.frontend.syntax.cached import ParsedFiles
from embervm.ops.core.limits import paced
from embervm.vm.ir.source import CompileError, Source


class Linear(NamedTuple):
    """`factor * symbol + offset`, which is how a dynamic size is declared."""

    factor: int
    symbol: str
    offset: int

    def __str__(self) -> str:
        product = self.symbol if self.factor == 1 else f"{self.factor}*{self.symbol}"
        return f"{product} {'+-'[self.offset < 0]} {abs(self.offset)}" if self.offset else product


def not_arithmetic(text: str) -> ArchiveError:
    return ArchiveError(f"it has a size or a guard that is no arithmetic on sizes: {text[:200]!r}")


def parse(texts: Sequence[str]) -> dict[str, ast.expr]:
    found: dict[str, ast.expr] = {}
    sources = {text: Source(text, "<guard>") for text in texts}
    parsed = sources and ParsedFiles(sources)
    for text in paced(sources):
        with suppress(CompileError):
            match parsed and parsed.tree(text).body:
                case [ast.Expr(expression)]:
                    found[text] = expression
                    continue
        raise not_arithmetic(text)
    return found


def symbol(node: ast.AST) -> str | None:
    match node:
        case ast.Call(ast.Name("Symbol"), [ast.Constant(str(name))]) | ast.Name(name):
            return name
    return None


def symbols(node: ast.AST) -> set[str]:
    if name := symbol(node):
        return {name}
    parts = node.args if isinstance(node, ast.Call) else ast.iter_child_nodes(node)
    return {name for part in parts for name in symbols(part)}


def _integer(node: ast.expr) -> int | None:
    match node:
        case ast.Call(ast.Name("Integer"), [ast.Constant(int(number))]):
            return typed(number, int)
        case ast.Call(ast.Name("Integer"), [ast.UnaryOp(ast.USub(), ast.Constant(int(number)))]):
            return -typed(number, int)
    return None


def _split(node: ast.expr, function: str, neutral: int) -> tuple[int, ast.expr]:
    """The integer operand of a sum or a product of two, and the other."""
    match node:
        case ast.Call(ast.Name(name), [left, right]) if name == function:
            for number, other in ((_integer(left), right), (_integer(right), left)):
                if number is not None:
                    return number, other
    return neutral, node


def linear(node: ast.expr) -> Linear | None:
    offset, product = _split(node, "Add", 0)
    factor, variable = _split(product, "Mul", 1)
    return Linear(factor, name, offset) if factor and (name := symbol(variable)) else None


def shown(sizes: Sequence[Size]) -> dict[Size, str]:
    """Each size as people write it, or `?` for one that other sizes decide."""
    syntax = parse([size for size in sizes if isinstance(size, str)])
    return {s: str(s if isinstance(s, int) else linear(syntax[s]) or "?") for s in sizes}
