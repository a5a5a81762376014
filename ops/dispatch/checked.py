"""Checked calls: each holds an operator to what its declaration promises."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from embervm.ops.core import types
from embervm.ops.core.generator import default_generator
from embervm.ops.core.modes import state
from embervm.ops.core.tensor import Tensor, overriding_tensors, tensors_in
from embervm.ops.dispatch.dispatcher import caller
from embervm.ops.dispatch.instances import is_instance
from embervm.ops.registry.operator import Heap, Kind, Operator, Tag

_SAMPLED_ELEMENTS = 4096  # of each input, to see whether it was written to


def results_of(operator: Operator, returned: Any) -> Sequence[Any]:
    """What a call pushes, given what it returned."""
    declared = len(operator.schema.results)
    return (returned,) if declared == 1 else returned if declared else ()


def check_types(operator: Operator, results: Sequence[Any]) -> None:
    for declared, result in zip(operator.schema.results, results):
        if not is_instance(result, declared.type):
            raise operator.refuse(f"it declares {declared.type}, but gave {type(result).__name__}")


def _fingerprint(tensor: Tensor) -> tuple[object, ...]:
    array = tensor._array
    return array.shape, array.flat[:: array.size // _SAMPLED_ELEMENTS + 1].tobytes()


def _overlaps(array: Any, tensors: list[Tensor]) -> bool:
    return any(np.may_share_memory(array, tensor._array) for tensor in tensors)


def checked_call(operator: Operator, args: Sequence[Any]) -> Sequence[Any]:
    """Call an operator and return what it pushes, or refuse it by name."""
    foreign = state.modes.layered or overriding_tensors or Heap.EVERYTHING in operator.writes
    watches = not foreign and operator.kind is not Kind.PRIMITIVE
    writable = operator.written if operator.is_active(args) or operator.functional else ()
    inputs = [(i, t) for i in operator.tensor_positions if watches for t in tensors_in(args[i])]
    targets = [t._array for i, t in inputs if i in writable or (i == 0 and 0 in operator.written)]
    kept = [t for _, t in inputs if not any(np.may_share_memory(t._array, a) for a in targets)]
    kept = [t for t in kept if not any(t._array is target for target in targets)]
    before, position = [_fingerprint(tensor) for tensor in kept], default_generator.draws()

    results = results_of(operator, caller(operator)(*args))

    check_types(operator, results)
    if watches:
        if before != [_fingerprint(tensor) for tensor in kept]:
            raise operator.refuse("it wrote to an argument that its schema does not mark")
        may_draw = Tag.nondeterministic_seeded in operator.tags and operator.is_active(args)
        if position != default_generator.draws() and not may_draw:
            raise operator.refuse("it drew random numbers where its declaration says it does not")
        _check_aliases(operator, results, inputs)
    return results


def _check_aliases(
    operator: Operator, results: Sequence[Any], inputs: list[tuple[int, Tensor]]
) -> None:
    may_be_fresh = operator.aliases or operator.tags & {Tag.may_copy, Tag.may_return_input}
    for declared, source, result in zip(operator.schema.results, operator.sources, results):
        sources = [tensor for i, tensor in inputs if i == source]
        for output in tensors_in(result) if types.TENSOR in declared.type.parts else ():
            array = output._array
            if type(array) is not np.ndarray or min(array.strides, default=0) < 0:
                raise operator.refuse("a result must be an array without negative strides")
            is_input = any(output is tensor for tensor in sources)
            if source is None:
                if any(output is t or _overlaps(array, [t]) for _, t in inputs):
                    raise operator.refuse("its result must be fresh, but shares an input's memory")
            elif declared.written:
                if not is_input:
                    raise operator.refuse("it must return the tensor that it wrote to")
            elif is_input and Tag.may_return_input not in operator.tags:
                raise operator.refuse("a view must be a new Tensor, but it returned its input")
            elif array.size and not (may_be_fresh or _overlaps(array, sources)):
                raise operator.refuse("its result must be a view, but is a copy")
