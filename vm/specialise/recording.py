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
from embervm.vm.ir.primitives import UNINITIALIZED
from embervm.vm.specialise.evaluator import Evaluator
from embervm.vm.specialise.failures import Again, Refusal
from embervm.vm.specialise.gradients import with_histories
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
    has_checks: bool  # which only a run can fail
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
            refusal.__traceback__ = refusal.__cause__ = refusal.__context__ = (
                None  # and the examples
            )
            return Attempt(refusal, evaluator.sources.switches)
        finally:
            state.modes = entry
    return Attempt(Refusal("too many attributes change"), {})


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
        raise Refusal("the call leaves a mode changed")
    assigned = {place: evaluator.attributes[place] for place in evaluator.assigned}
    for owner, site in evaluator.assigned.values():
        alike = [each for each in sources.objects.values() if each.type is owner._script_type]
        if len(alike) > 1 and not all(each.is_same for each in alike):
            raise Refusal("it assigns to an object that may be reached in two ways", site)
    leaving = [recorder.meta(tensor) for tensor in tensors_in([result, *assigned.values()])]
    for tensor in leaving:
        meta_of(tensor).symbol.memory.escapes = True
        if id(tensor) in evaluator.origins and tensor.requires_grad and tensor.is_leaf:
            raise Refusal(
                "a leaf that it makes outlives the call", evaluator.origins[id(tensor)][1]
            )
    tail, recorder.position = len(recorder.block.nodes), None
    made = with_histories(recorder, sources, leaving, make)

    def value(thing: Any, wanted: Type) -> Value:
        """Each call makes its own containers, each of them once."""
        thing = recorder.meta(thing) if isinstance(thing, Tensor) else thing
        if thing is None or isinstance(thing, _IMMUTABLE + _SHARED):
            return recorder.constant(thing, wanted)
        if id(thing) in sources.foreign and id(thing) not in made:
            made[id(thing)] = sources.original(thing, types.ANY)
        elif not isinstance(thing, (*SYMBOLIC, list, tuple, dict)) and id(thing) not in made:
            site = evaluator.origins[id(thing)][1] if id(thing) in evaluator.origins else None
            raise Refusal(f"a {type(thing).__name__} that it makes outlives the call", site)
        elif id(thing) not in made:
            made[id(thing)] = recorder.built(thing, types.ANY, value)
        return recorder.fitted(made[id(thing)], wanted)

    returned = value(result, graph.result)
    pairs = []
    for (_, name), (owner, _) in evaluator.assigned.items():
        cls = owner._script_type
        pairs.append(
            (name, [value(owner, cls), value(assigned[id(owner), name], cls.attributes[name])])
        )
    for name, inputs in pairs:
        recorder.primitives("SetAttr", inputs, name)
    recorder.leave(NodeKind.RETURN, returned)
    enter, blame = sources.function(names[bound:])
    recorded, has_checks = (
        Graph(graph.name, recorder.block, graph.result),
        recorder.guesses + recorder.checks > 0,
    )
    recorder.scope.listener = None
    return Recording(
        recorded,
        recorder.numbers,
        tail,
        enter,
        blame,
        sources.names,
        sources.weights,
        has_checks,
        sources.is_exact,
    )
