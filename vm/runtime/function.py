"""Functions that compile when first needed, and move to a faster engine when hot."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from embervm.ops.core import types
from embervm.ops.core.collector import collector_paused
from embervm.ops.core.forking import fork_safe_lock
from embervm.ops.core.modes import Mode, Modes, state
from embervm.ops.core.tensor import overriding_tensors
from embervm.ops.core.types import Type
from embervm.ops.registry.operator import Operator
from embervm.ops.registry.schema import Argument
from embervm.vm import native
from embervm.vm.bytecode.codegen import generate
from embervm.vm.bytecode.instructions import Code
from embervm.vm.engines.interpreter import interpret
from embervm.vm.engines.translator import translate
from embervm.vm.ir.graph import Graph, Node, NodeKind, Value, walk
from embervm.vm.ir.source import CompileError
from embervm.vm.passes import pipeline, run_passes
from embervm.vm.passes.checkpoints import with_checkpoints
from embervm.vm.passes.outline import Caller
from embervm.vm.runtime.tiering import COLD_LOOP_SECONDS, Tier, forced_engine, piece_caller

_COLD_CALLS = 16  # of a function without loops; compiling it costs more than interpreting those

Runner = Callable[..., Any]

# One lock for all compiling: functions need each other's types, in any order.
COMPILING = fork_safe_lock()


@dataclass
class Signature:
    parameters: list[Argument]
    result: Type | None  # None: inferred from the body
    varargs: str | None = None  # the list parameter that takes surplus positional arguments
    kwargs: str | None = None  # the dict parameter that takes surplus keywords


class Function:
    """The frontend supplies the signature and the graph; neither is asked for until needed."""

    def __init__(
        self, name: str, declare: Callable[[], Signature], lower: Callable[[Function], Graph]
    ) -> None:
        self.name = name
        self._declare, self._lower = declare, lower
        self._signature: Signature | None = None
        self._graph: Graph | None = None
        self._code: Code | None = None
        self._operators: list[Operator] | None = None
        self._runners: dict[Modes, Runner] = {}
        self._overridable_runners: dict[Modes, Runner] = {}  # while a subclass may be listening
        self._calls = 0
        self.pieces: list[Tier] = []  # the bodies of its loops over tensors
        self.is_lowering = False
        self.definition: Any = None  # the frontend's own record of it

    @classmethod
    def of_graph(cls, graph: Graph, signature: Signature | None = None) -> Function:
        parameters = [
            Argument(p.name or f"arg{i}", p.type) for i, p in enumerate(graph.body.parameters)
        ]
        declared = signature or Signature(parameters, graph.result)
        return cls(graph.name, lambda: declared, lambda _: graph)

    @classmethod
    def call_of(cls, graph: Graph, inputs: Sequence[Value]) -> Node:
        return Node(NodeKind.CALL, inputs, [graph.result], cls.of_graph(graph))

    def __repr__(self) -> str:
        return f"<function {self.name}>"

    @property
    def signature(self) -> Signature:
        if self._signature is None:
            with COMPILING:
                self._signature = self._signature or self._declare()
        return self._signature

    @property
    def parameters(self) -> list[Argument]:
        return self.signature.parameters

    @property
    def result(self) -> Type:
        return self.signature.result or self.graph.result

    def type(self, bound: int = 0) -> Type:
        """Its type as a value, once the first `bound` arguments are given."""
        return types.callable_of([p.type for p in self.parameters[bound:]], self.result)

    @property
    def graph(self) -> Graph:
        """The IR as it was lowered. Passes work on copies."""
        if self._graph is None:
            with COMPILING:
                if self.is_lowering:
                    raise CompileError(f"'{self.name}' is recursive: annotate its return type")
                self.is_lowering = True
                try:
                    self._graph = self._graph or self._lower(self)
                finally:
                    self.is_lowering = False
        return self._graph

    @property
    def code(self) -> Code:
        """The bytecode of `graph`, which the interpreter runs."""
        if self._code is None:
            self._code = generate(self.graph)
        return self._code

    def reachable(self) -> Iterator[Function]:
        """This function and all that it names, however indirectly. Each gets lowered."""
        seen, pending = {self}, [self]
        while pending:
            yield (function := pending.pop())
            for node in walk(function.graph.body.nodes):
                named = node.operator.detail if node.operator else node.detail
                if isinstance(named, Function) and named not in seen:
                    seen.add(named)
                    pending.append(named)

    def operators(self) -> list[Operator]:
        """One operator of each name that reachable code calls."""
        if self._operators is None:
            nodes = (n for function in self.reachable() for n in walk(function.graph.body.nodes))
            self._operators = list(
                {n.detail.full_name: n.detail for n in nodes if n.operator}.values()
            )
        return self._operators

    def optimised(self, modes: Modes | None, loop_caller: Caller | None = None) -> Graph:
        """The graph for calls made under `modes`; None promises nothing about them."""
        return run_passes(self.graph, pipeline(modes, self.call_of, loop_caller))

    def select(self) -> Runner:
        """What runs the next call. It takes run-time values, one for each parameter."""
        runners = self._overridable_runners if overriding_tensors else self._runners
        return runners.get(state.modes) or self._prepare(runners, state.modes)

    def _prepare(self, runners: dict[Modes, Runner], modes: Modes) -> Runner:
        engine = forced_engine()
        with COMPILING, collector_paused():
            self._calls += 1
            is_cold = engine is None and self._calls <= _COLD_CALLS and not self.code.has_loop
            if is_cold or engine == "interpreter":
                code = generate(with_checkpoints(self.graph)) if modes.limited else self.code
                runner = partial(interpret, code, not is_cold)
                return runner if is_cold else runners.setdefault(modes, runner)
            is_plain = runners is self._runners
            has_pieces = is_plain and modes.specialises and engine is None
            loop_caller = (
                piece_caller(self, COLD_LOOP_SECONDS, 0, self.pieces) if has_pieces else None
            )
            graph = self.optimised(modes if is_plain else None, loop_caller)
            if modes.limited:  # a loop in machine code has no checkpoints
                graph = with_checkpoints(graph)
            elif modes.values[Mode.OPTIMISED]:
                graph = native.with_native_loops(graph, engine)
            return runners.setdefault(modes, translate(generate(graph)))
