"""The code of a recording: what is dead goes, and runs of formulas become native regions."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from embervm.ops.core import types
from embervm.ops.core.tensor import box
from embervm.ops.dispatch.unboxed import undispatched
from embervm.ops.registry.operator import Kind
from embervm.ops.symbolic.dims import Atom, Scalar, example, same
from embervm.ops.symbolic.layouts import Layout
from embervm.ops.symbolic.loops import Expr, Input, Update, instantiate, topological
from embervm.vm.ir.builder import Builder
from embervm.vm.ir.graph import Block, Graph, Node, Value
from embervm.vm.ir.primitives import generated
from embervm.vm.passes.unbox import unbox_tensors
from embervm.vm.specialise.recording import Recording
from embervm.vm.specialise.symbols import Call, Memory, Symbol, symbols_read
from embervm.vm.specialise.values import is_glue

_FEW_REGIONS, _FEW_CALLS, _SMALL = 8, 4, 1 << 14  # among many regions, a tiny one is not worth it
_LARGE = 1 << 16  # elements


class Run:
    """Calls that become one region. Memory that they make exists only as expressions."""

    def __init__(self) -> None:
        self.calls: list[Call] = []
        self.roots: dict[Memory, Symbol] = {}
        self.outputs: dict[Symbol, Layout] = {}
        self.inputs: dict[Symbol, Input] = {}
        self.results: list[Expr] = []
        self.checks: list[Expr] = []

    def takes(self, node: Node) -> bool:
        if not isinstance(node, Call) or not node.formula or node.reason:
            return False
        return node.target is None or self.roots.get(node.target.memory) is node.target.anchor

    def add(self, call: Call) -> None:
        self.calls.append(call)
        self.roots |= {symbol.memory: symbol for symbol in call.results}

    def is_tiny(self) -> bool:
        formulas = [call.formula for call in self.calls if call.formula]
        arrays = (each for formula in formulas for each in (*formula.operands, *formula.results))
        return len(self.calls) < _FEW_CALLS and all(example(each.size) < _SMALL for each in arrays)

    def compose(self) -> None:
        """Join the calls' formulas, and keep the inputs that the outputs and checks need."""
        contents: dict[Symbol, Expr] = {}

        def read(symbol: Symbol) -> Expr:
            if symbol.known is not None:
                return symbol.known
            anchor = symbol.anchor
            if anchor not in contents and anchor.known is not None:
                contents[anchor] = anchor.known
            elif anchor not in contents:
                contents[anchor] = self.inputs[anchor] = Input(anchor.layout.shape, anchor.dtype)
            value = contents[anchor]
            for rule in symbol.views:
                value = value.viewed(rule)
            return value

        for call in self.calls:
            assert call.formula
            operands, results, checks = call.formula
            given: dict[Expr, Expr] = {x: read(symbol) for x, symbol in operands.items()}
            made = instantiate([*results, *checks], given)
            self.checks += made[len(results) :]
            if (target := call.target) is None:
                contents |= zip(call.results, made)
            elif target.views:
                anchor, order = target.anchor, target.anchor.layout.order
                contents[anchor] = Update(contents[anchor], order, target.views, made[0])
            else:
                contents[target.anchor] = made[0]
        self.results = [read(symbol) for symbol in self.outputs]
        needed = set(topological([*self.results, *self.checks]))
        self.inputs = {symbol: node for symbol, node in self.inputs.items() if node in needed}


def _is_movable(node: Node) -> bool:
    return node.is_cheap if isinstance(node, Call) else is_glue(node)


def _is_folded(node: Node) -> bool:
    return isinstance(node, Call) and bool(node.results) and all(s.is_folded for s in node.results)


def _reads(node: Node) -> Iterator[Symbol]:
    return (symbol for value in node.inputs for symbol in symbols_read(value))


def _partition(nodes: Sequence[Node], tail: int) -> list[Node | Run]:
    """A node that neither needs the open run nor writes can go before it."""
    plan: list[Node | Run] = []
    run = Run()
    for at, node in enumerate(nodes):
        if _is_folded(node) or _is_movable(node):
            continue
        if run.takes(node):
            run.add(node)  # type: ignore[arg-type]
            continue
        writes = isinstance(node, Call) and node.target is not None
        if run.calls and (at >= tail or writes or any(s.memory in run.roots for s in _reads(node))):
            plan.append(run)
            run = Run()
        plan.append(node)
    if sum(isinstance(step, Run) for step in plan) <= _FEW_REGIONS:
        return plan
    return [
        each
        for step in plan
        for each in (step.calls if isinstance(step, Run) and step.is_tiny() else [step])
    ]


def _own_layout(view: Symbol) -> Layout | None:
    """The layout in which a view can leave a region in place of all that it is a view of."""
    layout, whole = view.layout._replace(offset=0), example(_size(view.anchor))
    if layout.is_dense(layout.order):
        return layout
    repeats = any(same(step, 0) and not same(n, 1) for n, step in zip(*layout[:2]))
    is_small_part = whole > max(_LARGE, 4 * example(_size(view))) and not repeats
    return Layout.dense(layout.shape, layout.order) if is_small_part else None


def _size(symbol: Symbol) -> int:
    return Input(symbol.layout.shape, symbol.dtype).size


def _live(plan: Sequence[Node | Run], last: set[Node]) -> list[Node | Run]:
    """Each call has succeeded on the examples, so most of those that are unused can go."""
    readers: dict[Memory, dict[Symbol, bool]] = {}  # and whether only the last nodes read it so
    needed: set[Value] = set()
    kept: list[Node | Run] = []

    def need(symbol: Symbol, is_last: bool) -> None:
        if not symbol.is_folded:
            views = readers.setdefault(symbol.memory, {})
            views[symbol] = views.get(symbol, True) and is_last
            needed.update((symbol, symbol.anchor))

    for step in reversed(plan):
        if isinstance(step, Run):
            for memory, root in step.roots.items():
                views = readers.get(memory, {})
                view, is_last = next(iter(views.items()), (root, False))
                is_alone = len(views) == 1 and is_last and view.anchor is root
                if is_alone and (layout := _own_layout(view)):
                    step.outputs[view] = layout
                elif views:
                    step.outputs[root] = root.layout
            step.compose()
            read, is_live = list(step.inputs), bool(step.outputs or step.checks)
        else:
            read, is_live = list(_reads(step)), True
            if isinstance(step, Call):
                writes = step.target is not None and step.target.memory in readers
                is_live = step.may_fail or writes or not needed.isdisjoint(step.results)
        if is_live:
            kept.append(step)
            for symbol in read:
                need(symbol, step in last)
    return kept[::-1]


class _Copier(Builder):
    """Views and glue are copied where they are first needed, so they never hold a region open."""

    def __init__(self, graph: Graph) -> None:
        self.values = {parameter: Value(parameter.type) for parameter in graph.body.parameters}
        super().__init__(Block(self.values.values()))

    def need(self, value: Value) -> Value:
        if value not in self.values:
            assert value.node
            if isinstance(value, Symbol) and value.is_folded and not value.is_constant:
                assert value.constant is not None
                self.values[value] = self.constant(box(value.constant.array), types.TENSOR)
            else:
                self.copy(value.node)
        return self.values[value]

    def copy(self, node: Node) -> None:
        inputs, outputs = list(map(self.need, node.inputs)), [value.type for value in node.outputs]
        copy = Node(node.kind, inputs, outputs, node.detail, (), node.position)
        self.values |= zip(node.outputs, self.emit(copy))


class Code(NamedTuple):
    graph: Graph
    plan: Sequence[Node | Run]

    @property
    def computes(self) -> bool:
        """Whether NumPy does, and so might warn."""
        calls = (step for step in self.plan if isinstance(step, Node) and step.operator)
        return any(isinstance(step, Call) for step in calls)


# From a run to its kernel, and the numbers that this takes after the inputs.
Compiler = Callable[[Run], tuple[Callable[..., object], Sequence[Atom | Scalar]]]


def code_of(recording: Recording, compile_run: Compiler | None) -> Code:
    """Without a compiler, every call keeps its kernel."""
    graph, tail = recording.graph, recording.tail
    nodes = graph.body.nodes
    if compile_run:
        plan = _partition(nodes, tail)
    else:
        plan = [node for node in nodes if not (_is_folded(node) or _is_movable(node))]
    copier, plan = _Copier(graph), _live(plan, set(nodes[tail:]))
    for step in plan:
        if isinstance(step, Node):
            copier.copy(step)
            continue
        assert compile_run
        (kernel, numbers), results = compile_run(step), [types.TENSOR] * len(step.outputs)
        inputs = [
            copier.need(value)
            for value in (*step.inputs, *map(recording.numbers.__getitem__, numbers))
        ]
        call = f"kernel({', '.join(f'a{at}' for at in range(len(inputs)))})"
        takes = [value.type for value in inputs]
        region = generated(
            "prim::native_region",
            kernel,
            Kind.OPAQUE,
            takes,
            results,
            expression=(call, {"kernel": kernel}),
        )
        copier.position = step.calls[0].position
        copier.values |= zip(step.outputs, copier.apply(undispatched(region), inputs))
    unbox_tensors(copy := Graph(graph.name, copier.block, graph.result))
    return Code(copy, plan)
