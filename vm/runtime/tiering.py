"""The one policy for moving code up: from general code to variants, if need be in pieces."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from time import perf_counter
from typing import TYPE_CHECKING, Any, ClassVar

from embervm.ops.core.collector import collector_paused, import_part
from embervm.ops.core.limits import LimitError
from embervm.ops.core.modes import Mode, Modes, state, switched
from embervm.ops.core.tensor import overriding_tensors
from embervm.ops.registry.operator import Heap, Kind
from embervm.vm.ir.graph import LOOPS, Graph, Node, Value, operator_node
from embervm.vm.ir.primitives import generated
from embervm.vm.native.llvm.host import obstacle
from embervm.vm.native.tensor.arenas import Arenas, Declined
from embervm.vm.passes import prepared
from embervm.vm.passes.outline import Caller
from embervm.vm.passes.split import split_at
from embervm.vm.runtime.background import hurry
from embervm.vm.specialise.failures import GuardFailure, Refusal, Site
from embervm.vm.specialise.history import SAMPLES, History

if TYPE_CHECKING:
    from embervm.vm.runtime.function import Function
    from embervm.vm.runtime.variant import Variant

ENGINES = ("interpreter", "compiled", "native")
FAILED = object()  # in place of a result: a variant has given up, and the call is for general code

HOT_CALLS = 3
HOT_SECONDS, COLD_LOOP_SECONDS = 0.02, 0.25  # in general code
_MOST_VARIANTS, _FREE_RECORDINGS, _DEEPEST_PIECE = 8, 8, 48
_YOUNG = 16  # calls; a weight that changes within so few is one that keeps changing
_PENALTY = 40  # calls that make up for one that had to be made twice
_MOST_STRAYS = 2  # calls whose values Winograd's algorithm declines, before it is done without


def forced_engine() -> str | None:
    engine = os.environ.get("EMBERVM_ENGINE") or None
    if engine and engine not in ENGINES:
        raise ValueError(f"EMBERVM_ENGINE is '{engine}'; it must be one of {', '.join(ENGINES)}")
    if engine == "native" and obstacle():
        raise ImportError(f"EMBERVM_ENGINE is 'native', but {obstacle()}")
    return engine


@contextmanager
def optimized_execution(should_optimize: bool, target: object = None) -> Iterator[None]:
    """With False, this thread's calls run operator by operator on NumPy, however hot they are."""
    with switched(Mode.OPTIMISED, should_optimize):
        yield


class Stage:
    """What a function has become under one setting of the modes."""

    def __init__(self) -> None:
        self.variants: list[Variant] = []
        self.history = History()
        self.misses = self.recordings = 0
        self.seconds = 0.0
        self.refusal: Refusal | None = None
        self.split: Function | None = None  # general code around pieces
        self.pieces: list[Tier] = []
        self.switches: dict[Any, tuple[Any, bool]] = {}  # under which the split was needed
        self.doubted: set[Site] = set()
        self.mixes = True

    def drop(self, variant: Variant) -> None:
        self.variants, variant.is_dropped = [v for v in self.variants if v is not variant], True


class Tier:
    """Calls a function in the best way that it has earned. `bound` are its first arguments."""

    is_strict: ClassVar[bool] = False  # whether a fault of the compiler's is raised, as in tests

    def __init__(
        self, function: Function, *bound: Any, patience: float = HOT_SECONDS, depth: int = 0
    ) -> None:
        self.function, self.bound, self.patience, self.depth = function, bound, patience, depth
        self.may_split = depth < _DEEPEST_PIECE
        self.engine = forced_engine()
        self.stays_general = self.engine == "interpreter"
        self.stages: dict[Modes, Stage] = {}
        self.lock = threading.Lock()
        self.arenas = Arenas()

    @cached_property
    def graph(self) -> Graph:
        return self.function.graph if self.depth else prepared(self.function.graph)

    @cached_property
    def is_active(self) -> bool:
        has_tensors = any(operator.is_dispatched for operator in self.function.operators())
        return has_tensors and self.engine != "interpreter"

    def attempt(self, args: Sequence[Any], are_unchecked: bool = False) -> Any:
        """A variant's result, FAILED, or NotImplemented if there is none for these arguments."""
        if (stage := self.stages.get(state.modes)) and not overriding_tensors:
            for variant in stage.variants:
                if are_unchecked and not (variant.is_exact and len(args) == self.arity):
                    continue
                try:
                    result = variant.enter(*args)
                except Exception as error:  # if it is the call's own, general code raises it again
                    self.fail(stage, variant, error)
                    return FAILED
                if result is not NotImplemented:
                    variant.calls += 1
                    return result
        return NotImplemented

    @cached_property
    def arity(self) -> int:
        return len(self.function.parameters) - len(self.bound)

    def general(self, *args: Any) -> Any:
        return self.function.select()(*self.bound, *args)

    def __call__(self, *args: Any) -> Any:
        if (result := self.attempt(args)) is NotImplemented:
            result = self.miss(args)
        return self.general(*args) if result is FAILED else result

    def miss(self, args: Sequence[Any]) -> Any:
        modes = state.modes
        if self.stays_general or not modes.specialises or overriding_tensors:
            return FAILED
        stage = self.stages.get(modes) or self.stages.setdefault(modes, Stage())
        if stage.split:
            for name, (slots, value) in stage.switches.items():
                if slots.get(name) is not value:
                    stage.split = None
            if split := stage.split:
                return split.select()(*self.bound, *args)
        stage.misses += 1
        if (is_due := self.is_due(stage)) and not self.is_active:  # which lowers every callee
            self.stays_general = True
            return FAILED
        if stage.misses <= SAMPLES or is_due:
            stage.history.observe_call([*self.bound, *args])
        if is_due and self.lock.acquire(blocking=False):
            try:
                with collector_paused():
                    has_moved = self.move_up(stage, args)
            finally:
                self.lock.release()
            if has_moved and stage.split:
                return stage.split.select()(*self.bound, *args)
            if has_moved and (result := self.attempt(args)) is not NotImplemented:
                return result
        run, start = self.function.select(), perf_counter()
        result = run(*self.bound, *args)
        stage.seconds += perf_counter() - start
        return result

    def is_due(self, stage: Stage) -> bool:
        """Code that keeps needing variants waits ever longer. A piece of what was hot is hot,
        but only a second call shows which of its sizes change."""
        if self.engine or stage.recordings:
            return stage.misses >> max(stage.recordings - _FREE_RECORDINGS + 1, 0) > 0
        if self.depth or hurry.is_on or stage.seconds > COLD_LOOP_SECONDS:
            return stage.misses > 1
        return stage.misses >= HOT_CALLS and stage.seconds >= self.patience

    def move_up(self, stage: Stage, args: Sequence[Any]) -> bool:
        stage.misses, stage.recordings = 0, stage.recordings + 1
        hurry.moves += 1
        for variant in stage.variants:
            if changed := [weight.path for weight in variant.weights if not weight.is_unchanged()]:
                stage.history.varying.update(changed if variant.calls < _YOUNG else ())
                stage.drop(variant)
        if len(stage.variants) >= _MOST_VARIANTS:
            blamed = (site for v in stage.variants if isinstance(site := v.blame(*args), Site))
            if site := next(blamed, None):
                return self.refuse(stage, Refusal("it takes another way for each size", site))
            stage.drop(min(stage.variants, key=lambda variant: variant.calls))
        try:
            return self.record(stage, args)
        except (LimitError, MemoryError):  # general code raises it, if the call is to blame
            return False
        except Exception as error:  # users lose only speed
            return self.refuse(stage, Refusal(self.fault(error)))

    def fault(self, error: Exception) -> str:
        if self.is_strict or self.engine:
            raise error
        return f"a fault in the compiler: {error!r}"

    def record(self, stage: Stage, args: Sequence[Any]) -> bool:
        import_part("embervm.vm.runtime.variant")  # cold starts never get this far
        from embervm.vm.runtime.variant import Variant
        from embervm.vm.specialise.recording import record

        def make(graph: Graph) -> Tier:
            backward = Tier(self.function.of_graph(graph))
            backward.may_split = False  # its first piece would have the same backward function
            return backward

        outcome, stage.switches = record(
            self.graph, len(self.bound), [*self.bound, *args], stage.history, make
        )
        if isinstance(outcome, Refusal):
            return self.refuse(stage, outcome)
        variant = Variant(outcome, self.arenas, state.modes)
        if self.engine == "native":
            variant.use_machine_code(stage.mixes)
        elif reason := obstacle() or (self.engine and f"EMBERVM_ENGINE is '{self.engine}'"):
            variant.use_kernels(reason)
        else:
            variant.move_up_later(stage.mixes, self.fault)
        stage.variants, stage.refusal = [variant, *stage.variants], None
        return True

    def refuse(self, stage: Stage, refusal: Refusal) -> bool:
        stage.refusal, stage.pieces = refusal, []
        if not (refusal.site and refusal.site.path and self.may_split):
            stage.recordings += 2
            return False
        caller = piece_caller(self.function, 0.0, self.depth + 1, stage.pieces)
        split = split_at(self.graph, refusal.site.path, caller, self.function.call_of)
        stage.split = self.function.of_graph(split)
        return True

    def fail(self, stage: Stage, variant: Variant, error: Exception) -> None:
        """A variant that fails now and then stays. One that goes is recorded once more."""
        site = error.site if isinstance(error, GuardFailure) else None
        variant.debt = max(variant.debt - (variant.calls - variant.paid), 0) + _PENALTY
        variant.paid = variant.calls
        if isinstance(error, GuardFailure) and error.sizes:
            stage.history.varying.update(error.sizes)
        elif isinstance(error, Declined) and error.is_out_of_range:
            variant.strays += 1
            if variant.strays < _MOST_STRAYS:
                return
            stage.mixes = False
        elif variant.debt <= _PENALTY or not site:
            return
        elif site in stage.doubted or any(node.kind in LOOPS for node in site.path):
            self.refuse(stage, Refusal("it branches on values that keep changing", site))
        else:
            stage.doubted.add(site)
        hurry.moves += 1
        stage.drop(variant)


def piece_caller(function: Function, patience: float, depth: int, pieces: list[Tier]) -> Caller:
    """Each piece has a tier of its own. An operator calls it, so no pass inlines it again."""

    def call(graph: Graph, inputs: Sequence[Value]) -> Node:
        pieces.append(tier := Tier(function.of_graph(graph), patience=patience, depth=depth))
        takes, effects = [value.type for value in inputs], frozenset({Heap.EVERYTHING})
        operator = generated(
            "prim::piece", tier.__call__, Kind.PRIMITIVE, takes, [graph.result], writes=effects
        )
        return operator_node(operator, inputs, None)

    return call
