"""A product of gathered rows is a gather of their products, and those may be far fewer.

Graph networks multiply the features of each edge's ends. This multiplies each node's only once.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from functools import reduce
from itertools import accumulate

from embervm.ops.symbolic.dims import all_same, example, is_static, same
from embervm.ops.symbolic.layouts import Affine
from embervm.ops.symbolic.loops import (
    Concatenation,
    Constant,
    Expr,
    Gather,
    Product,
    View,
    topological,
)

_REPEATS = 2  # times that a row must be gathered, on average


def _repeats_rows(node: Expr) -> bool:
    """Whether it gathers whole rows of a matrix, and many more than that has."""
    if not (isinstance(node, Gather) and len(node.operands) == 2):
        return False
    source, index = node.operands
    if not (isinstance(source, View) and isinstance(index, View)):
        return False
    if not (isinstance(source.rule, Affine) and isinstance(index.rule, Affine)):
        return False
    matrix, moves = source.operands[0], (((0, 1),), *[()] * (node.ndim - 1), ((1, 1),))
    return (
        matrix.ndim == 2
        and not isinstance(matrix, Constant)  # a table stays as large when a later call is small
        and source.rule[1:] == (moves, ())
        and not index.rule.moves[-1]
        and same(matrix.shape[1], node.shape[-1])
        and example(math.prod(node.shape[:-1])) >= _REPEATS * example(matrix.shape[0])
    )


def _gathered_product(rows: Expr, right: Expr) -> Expr:
    source, index = rows.operands

    def as_wide(view: Expr, base: Expr) -> Expr:
        assert isinstance(view, View) and isinstance(view.rule, Affine)
        return base.viewed(view.rule._replace(shape=(*view.shape[:-1], right.shape[-1])))

    products = Product(source.operands[0], right, 0)
    return Gather(as_wide(source, products), as_wide(index, index.operands[0]))


def _rewritten(node: Expr) -> Expr:
    if not (isinstance(node, Product) and (node.batch, node.depth, node.dtype.kind) == (0, 1, "f")):
        return node
    left, right = node.operands
    is_joined = isinstance(left, Concatenation) and left.dim == left.ndim - 1
    parts = left.operands if is_joined else (left,)
    widths = [part.shape[-1] for part in parts]
    are_alike = all(all_same(part.shape[:-1], left.shape[:-1]) for part in parts)
    if not (are_alike and is_static(*widths) and all(widths) and any(map(_repeats_rows, parts))):
        return node
    terms = []
    for part, width, end in zip(parts, widths, accumulate(widths)):
        band = right.viewed(Affine.part(right.shape, 0, end - width, width))
        is_gathered = _repeats_rows(part)
        terms.append(_gathered_product(part, band) if is_gathered else Product(part, band, 0))
    return reduce(operator.add, terms)


def with_products_before_gathers(roots: Sequence[Expr]) -> list[Expr]:
    done: dict[Expr, Expr] = {}
    for node in topological(roots):
        operands = [done[operand] for operand in node.operands]
        done[node] = _rewritten(node.on(*operands)) if operands else node
    return [done[root] for root in roots]
