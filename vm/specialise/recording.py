"""Recording a call: its graph, from the arguments to the result and the assignments."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from embervm.ops.core import dtypes, types
from embervm.ops.core.generator import Generator
from embervm.ops.core.modes import state
from embervm.ops.core.tensor import Tensor, tensors_in
from embervm.ops.core.types import Type
from embervm.ops.registry.opaque import Opaque as PackedObject
from embervm.ops.symbolic.dims import Atom, Scalar
from embervm.vm.ir.graph import Graph, NodeKind, Value
from embervm.vm.ir.objects import ScriptObject
from embervm.vm.ir.primitives import UNINITIALIZED
from embervm.vm.specialise.evaluator import Evaluator
from embervm.vm.specialise.failures import Again, Refusal
from embervm.vm.specialise.gradients import with_histories
from embervm.vm.specialise.guesses import parts_of
from embervm.vm.specialise.history import History
from embervm.vm.specialise.recorder import Recorder
from embervm.vm.specialise.sources import Weight
from embervm.vm.specialise.symbols import meta_of
from embervm.vm.specialise.values import SYMBOLIC

_IMMUTABLE = (int, float, complex, str, range, Enum, dtypes.device, type(UNINITIALIZED))
_SHARED = (Generator, PackedObject)  # every call has the very same, or the recording would not hold
_MOST_ATTEMPTS = 64


class Recording(NamedTuple):
    graph: Graph
    numbers: dict[Atom | Scalar, Value]
    tail: int  # the nodes from here on only hand the results over
    enter: Callable[..., Any]  # checks the guards, and calls `names["code"]` if they hold
    blame: Callable[..., object]
    names: dict[str, object]
    weights: Sequence[Weight]
    is_exact: bool  # arguments that pass the guards are of the declared types


class Attempt(NamedTuple):
    outcome: Recording | Refusal
    switches: dict[Any, tuple[Any, bool]]  # the attributes that the outcome may depend on


@np.errstate(all="ignore")
def record(
    graph: Graph, bound: int, args: Sequence[Any], history: History, make: Callable[[Graph], Any]
) -> Attempt:
    """The first `bound` arguments are the same in every call. `make` makes a graph callable."""
    entry = state.modes
    for _ in range(_MOST_ATTEMPTS):
        evaluator = Evaluator(Recorder(history, entry))
        try:
            return Attempt(_recording(evaluator, graph, bound, args, make), {})
        except Again:
            continue
        except Refusal as refusal:
            # These hold the examples.
            refusal.__traceback__ = refusal.__cause__ = refusal.__context__ = None
            return Attempt(refusal, evaluator.sources.switches)
        finally:
            state.modes = entry
    return Attempt(Refusal("too many attributes change"), {})


class _Rebuilder:
    """Emits the nodes that make what outlives the call: each container and object, once."""

    def __init__(self, evaluator: Evaluator, made: dict[int, Value]) -> None:
        self.evaluator, self.made = evaluator, made
        self.recorder, self.sources = evaluator.recorder, evaluator.sources

    def value(self, thing: object, wanted: Type) -> Value:
        if isinstance(thing, Tensor):
            thing = self.recorder.meta(thing)
        if thing is None or isinstance(thing, _IMMUTABLE + _SHARED):
            return self.recorder.constant(thing, wanted)
        if id(thing) not in self.made:
            self.made[id(thing)] = self.build(thing)
        return self.recorder.fitted(self.made[id(thing)], wanted)

    def build(self, thing: object) -> Value:
        if id(thing) in self.sources.foreign:
            return self.sources.original(thing, types.ANY)
        if isinstance(thing, (*SYMBOLIC, list, tuple, dict)):
            return self.recorder.built(thing, types.ANY, self.value)
        if (created := self.evaluator.created.get(id(thing))) is None:
            _, site = self.evaluator.origins.get(id(thing), (None, None))
            raise Refusal(f"a {type(thing).__name__} that it makes outlives the call", site)
        owner = self.recorder.primitive("CreateObject", [], created._script_type)
        self.made[id(thing)] = owner  # its attributes may lead back to it
        self.assign([(created, name, item) for name, item in created.slots.items()])
        return owner

    def assign(self, assignments: Sequence[tuple[ScriptObject, str, object]]) -> None:
        """Every value is made first, so that a failure leaves no attribute changed."""
        operands = [
            [self.value(owner, cls := owner._script_type), self.value(item, cls.attributes[name])]
            for owner, name, item in assignments
        ]
        for (_, name, _), inputs in zip(assignments, operands):
            self.recorder.primitives("SetAttr", inputs, name)


def _leaving(evaluator: Evaluator, things: list[object]) -> list[Tensor]:
    """The tensors that outlive the call in these things, or in the objects that it has made."""
    unseen = dict(evaluator.created)
    for thing in things:  # which grows
        for found in parts_of(thing, ScriptObject):
            if unseen.pop(id(found), None) is not None:
                things += found.slots.values()
    tensors = [evaluator.recorder.meta(tensor) for tensor in tensors_in(things)]
    for tensor in tensors:
        meta_of(tensor).symbol.memory.escapes = True
        if id(tensor) in evaluator.origins and tensor.requires_grad and tensor.is_leaf:
            _, site = evaluator.origins[id(tensor)]
            raise Refusal("a leaf that it makes outlives the call", site)
    return tensors


def _assignments(evaluator: Evaluator) -> list[tuple[ScriptObject, str, object]]:
    assignments, objects = [], evaluator.sources.objects.values()
    for (_, name), (owner, site) in evaluator.assigned.items():
        alike = [each for each in objects if each.type is owner._script_type]
        if len(alike) > 1 and not all(each.is_same for each in alike):
            raise Refusal("it assigns to an object that may be reached in two ways", site)
        assignments.append((owner, name, evaluator.attributes[id(owner), name]))
    return assignments


def _recording(
    evaluator: Evaluator,
    graph: Graph,
    bound: int,
    args: Sequence[Any],
    make: Callable[[Graph], Any],
) -> Recording:
    recorder, sources = evaluator.recorder, evaluator.sources
    names = [sources.known(arg) if at < bound else f"a{at}" for at, arg in enumerate(args)]
    given = [sources.take(names[at], (at,), arg, at < bound) for at, arg in enumerate(args)]
    result = evaluator.function(graph, given, None)
    if state.modes is not recorder.entry:
        raise Refusal("it leaves a mode changed", evaluator.mode_setter)
    assignments = _assignments(evaluator)
    leaving = _leaving(evaluator, [result, *(item for _, _, item in assignments)])
    tail, recorder.position = len(recorder.block.nodes), None
    rebuilder = _Rebuilder(evaluator, with_histories(recorder, sources, leaving, make))
    returned = rebuilder.value(result, graph.result)
    rebuilder.assign(assignments)
    recorder.leave(NodeKind.RETURN, returned)
    enter, blame = sources.function(names[bound:])
    recorder.scope.listener = None
    return Recording(
        Graph(graph.name, recorder.block, graph.result),
        recorder.numbers,
        tail,
        enter,
        blame,
        sources.names,
        sources.weights,
        is_exact=sources.is_exact,
    )
