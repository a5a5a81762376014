"""The loop IR as text, and its checker."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from embervm.ops.symbolic.dims import example
from embervm.ops.symbolic.layouts import Affine
from embervm.ops.symbolic.loops import Cast, Expr, Loop, Map, View, stored_as, topological


def print_loops(roots: Sequence[Expr]) -> str:
    names: dict[Expr, str] = {}

    def lines(results: Sequence[Expr], indent: str) -> Iterator[str]:
        for node in topological(results):
            name = names.setdefault(node, f"%{len(names)}")
            call = f"{type(node).__name__.lower()}({', '.join(names[x] for x in node.operands)})"
            type_ = f"{stored_as(node.dtype)}{list(node.shape)}"
            yield f"{indent}{name}: {type_} = {call} {node.detail()}".rstrip()
            if isinstance(node, Loop):
                yield from lines(node.results, indent + "  ")
        yield f"{indent}yield({', '.join(names[result] for result in results)})"

    return "\n".join(lines(roots, ""))


def check_loops(roots: Sequence[Expr]) -> None:
    """Types agree, and at the example's sizes every map and view keeps within its operands."""
    for node in topological(roots):
        shape, faults = list(map(example, node.shape)), []
        if min(shape, default=0) < 0:
            faults.append("a size is negative")
        if isinstance(node, Loop):
            check_loops(node.results)
        elif isinstance(node, Map):
            sizes = (zip(reversed(x.shape), reversed(shape)) for x in node.operands)
            if any(example(a) not in (1, b) for pairs in sizes for a, b in pairs):
                faults.append("an operand does not broadcast")
            values = node.operands[node.instruction == "where" :]
            if not isinstance(node, Cast) and len({x.dtype for x in values}) > 1:
                faults.append("its operands differ in type")
        elif isinstance(node, View) and isinstance(node.rule, Affine) and all(shape):
            faults += _overruns(node.rule, shape, list(map(example, node.operands[0].shape)))
        if faults:
            raise AssertionError(f"{faults[0]}, in the last of\n{print_loops([node])}")


def _overruns(view: Affine, shape: list[int], source: list[int]) -> Iterator[str]:
    for dim, length in enumerate(source):
        start = sum(example(at) for moved, at in view.starts if moved == dim)
        moves = ((n, step) for n, each in zip(shape, view.moves) for d, step in each if d == dim)
        spans = [(n - 1) * example(step) for n, step in moves]
        first, last = (start + sum(end(span, 0) for span in spans) for end in (min, max))
        if first < 0 or last >= length:
            yield f"the view leaves dimension {dim}"
