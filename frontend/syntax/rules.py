"""Ties the rules of the grammar to the functions that build their nodes."""

import ast
from collections.abc import Callable
from typing import Any, TypeVar

_Build = TypeVar("_Build", bound=Callable[..., object])
_Node = TypeVar("_Node", bound=ast.AST)


class Builder:
    """Lark's inline transformer. It has a method for each `@rule`, and no state."""


def rule(build: _Build) -> _Build:
    """Call `build` with the children of the rule of its name. Its node spans all of them."""

    def reduce(children: list[object]) -> object:
        node = build(*children)
        if isinstance(node, ast.AST) and children:
            place(node, children[0] or children, children[-1] or children)
        return node

    setattr(Builder, build.__name__, staticmethod(reduce))
    return build


def place(node: _Node, first: Any, last: Any) -> _Node:
    """Make `node` reach from `first` to `last`: tokens, nodes, or lists of them and None."""
    while type(first) is list:
        first = first[0] or next(filter(None, first))
    while type(last) is list:
        last = last[-1] or next(filter(None, reversed(last)))
    placed: Any = node
    placed.lineno = placed.end_lineno = 1
    placed.col_offset = first.col_offset
    placed.end_col_offset = last.end_col_offset
    return node


@rule
def commas(*children: object) -> list[object]:
    return list(children[::2])


@rule
def bracketed(_open: object, items: list[object] | None, _close: object) -> list[object]:
    return items or []
