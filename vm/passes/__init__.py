"""The optimiser. Passes decide from the table's facts, and know no tensor operator by name."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from embervm.ops.core.limits import checkpoint
from embervm.ops.core.modes import Modes
from embervm.vm.ir.graph import Graph, copy_graph
from embervm.vm.passes.dead_code import remove_dead_code
from embervm.vm.passes.inline import inline_calls
from embervm.vm.passes.loop_invariants import hoist_invariants
from embervm.vm.passes.modes import pair_modes, propagate_modes
from embervm.vm.passes.objects import dissolve_objects
from embervm.vm.passes.outline import outline_deep_regions
from embervm.vm.passes.simplify import simplify
from embervm.vm.passes.subexpressions import merge_subexpressions
from embervm.vm.passes.unbox import unbox_tensors

Pass = Callable[[Graph], None]


def pipeline(modes: Modes | None) -> list[Pass]:
    return [
        partial(inline_calls, allowance=10_000),  # each callee that is left gets as much again
        dissolve_objects,
        pair_modes,
        outline_deep_regions,
        simplify,
        partial(propagate_modes, entry=modes),
        simplify,
        merge_subexpressions,
        remove_dead_code,
        hoist_invariants,
        unbox_tensors,
    ]


def optimise(graph: Graph, modes: Modes | None) -> Graph:
    graph = copy_graph(graph)
    for run in pipeline(modes):
        checkpoint()
        run(graph)
    return graph
