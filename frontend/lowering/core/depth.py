"""Room for the walk, which recurses, and a bound on the depth of what it builds."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from embervm.ops.core.nesting import DEEPEST_BLOCK, DEEPEST_EXPRESSION
from embervm.vm.ir.graph import Graph
from embervm.vm.ir.source import CompileError
from embervm.vm.runtime.function import COMPILING

_FRAMES_A_LEVEL = 20  # of Python's, for a level of syntax or for a callee
_ROOM = _FRAMES_A_LEVEL * (DEEPEST_BLOCK + DEEPEST_EXPRESSION)
_HIGHEST_LIMIT = 2**31 - 1
_has_room = False


@contextmanager
def room_to_recurse() -> Iterator[None]:
    """Raise Python's recursion limit until the outermost function has been lowered."""
    global _has_room
    with COMPILING:
        if _has_room:
            yield
            return
        limit = sys.getrecursionlimit()
        try:
            _has_room = True
            sys.setrecursionlimit(min(limit + _ROOM, _HIGHEST_LIMIT))
            yield
        finally:
            _has_room = False
            sys.setrecursionlimit(limit)


def check_blocks(graph: Graph) -> None:
    """The parser counts statements only, but `and`, comprehensions and the like nest blocks too."""
    regions = [node for node in graph.body.nodes if node.blocks]
    for _ in range(DEEPEST_BLOCK):
        if not regions:
            return
        regions = [n for outer in regions for b in outer.blocks for n in b.nodes if n.blocks]
    if regions:
        raise CompileError(
            f"branches and loops are nested too deeply; the limit is {DEEPEST_BLOCK} levels",
            regions[0].position,
        )
