"""The optimiser. Passes decide from the table's facts, and know no tensor operator by name."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from embervm.ops.core.limits import checkpoint
from embervm.ops.core.modes import Modes
from embervm.vm.ir.graph import Graph, copy_graph
from embervm.vm.passes.dead_code import remove_dead_code
from embervm.vm.passes.inline import inline_calls
from embervm.vm.passes.loop_invariants import hoist_invariants
from embervm.vm.passes.modes import pair_modes, propagate_modes
from embervm.vm.passes.objects import dissolve_objects
from embervm.vm.passes.outline import Caller, outline_deep_regions
from embervm.vm.passes.simplify import simplify
from embervm.vm.passes.split import split_loops
from embervm.vm.passes.subexpressions import merge_subexpressions
from embervm.vm.passes.unbox import unbox_tensors

Pass = Callable[[Graph], None]


def _preparation(outside_loops: int) -> list[Pass]:
    """These leave the graph right under any modes. Each callee that is left gets as much room."""
    inline = partial(inline_calls, allowance=10_000, outside_loops=outside_loops)
    return [inline, dissolve_objects, pair_modes]


def pipeline(modes: Modes | None, caller: Caller, loop_caller: Caller | None = None) -> list[Pass]:
    """The callers make calls of what is outlined: deep regions, and the bodies of tensor loops."""
    return [
        # First, so that a piece keeps its calls, and can be interpreted while it is cold.
        *[partial(split_loops, caller=each) for each in [loop_caller] if each],
        *_preparation(60),  # outside loops, a call costs less than compiling its callee again
        partial(outline_deep_regions, caller=caller),
        simplify,
        partial(propagate_modes, entry=modes),
        simplify,
        merge_subexpressions,
        remove_dead_code,
        hoist_invariants,
        unbox_tensors,
    ]


def run_passes(graph: Graph, passes: Sequence[Pass]) -> Graph:
    graph = copy_graph(graph)
    for run in passes:
        checkpoint()
        run(graph)
    return graph


def prepared(graph: Graph) -> Graph:
    """What the specialiser starts from. It follows calls, but a piece cannot span two functions."""
    return run_passes(graph, _preparation(1000))
