"""The native engine: regions of the IR become machine code, through llvmlite."""

from embervm.vm.ir.graph import LOOPS, Graph, walk
from embervm.vm.native.llvm.host import obstacle


def is_available() -> bool:
    return obstacle() is None


def with_native_loops(graph: Graph, engine: str | None) -> Graph:
    """The last pass of a function's general code, if `engine` allows machine code."""
    has_loop = any(node.kind in LOOPS for node in walk(graph.body.nodes))
    if has_loop and engine in (None, "native") and is_available():
        from embervm.vm.native.scalar.rewriting import continue_loops_natively

        continue_loops_natively(graph, at_once=engine == "native")
    return graph
