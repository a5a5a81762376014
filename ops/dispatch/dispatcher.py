"""The one path from a call on Tensors to a kernel.

The layers, outermost first: `__torch_function__`, the tracer, autocast, autograd, and the kernel
or, while a hot call is being specialised, the recorder.
Arguments are in the schema's order and already have its types.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from embervm.ops.autograd import derivative
from embervm.ops.core import dtypes, tape, types
from embervm.ops.core.errors import explain
from embervm.ops.core.modes import Mode, get_mode, state, switched
from embervm.ops.core.tensor import (
    Tensor,
    box,
    box_alias,
    box_view,
    map_tensors,
    note_write,
    overriding_tensors,
    tensors_in,
    unbox,
)
from embervm.ops.dispatch import overrides
from embervm.ops.registry.operator import Cast, Kernel, Kind, Operator, Tag
from embervm.ops.registry.table import lookup
from embervm.ops.registry.variants import check_fits, functional_variant, once_per_operator

Arguments = Sequence[Any]
_ARRAYS = (np.ndarray, np.generic)


@once_per_operator
def caller(operator: Operator) -> Kernel:
    """The function that calls `operator` through every layer that applies."""
    direct = direct_caller(operator)
    if not operator.is_dispatched:
        return direct

    def call(*args: Any) -> Any:
        modes = state.modes
        if modes.layered or overriding_tensors:
            return _overridable(operator, args)
        return _differentiated(operator, args) if modes.records else direct(*args)

    return call


Operator.caller = caller


def _overridable(operator: Operator, args: Arguments) -> Any:
    result = overrides.intercept_operator(operator, args)
    if result is not NotImplemented:
        return result
    if tracer := state.tracer:
        return tracer.operate(operator, args)
    if get_mode(Mode.AUTOCAST):
        if operator.autocast:
            with switched(Mode.AUTOCAST, False):
                return caller(operator)(*autocast_arguments(operator.autocast, args))
        if operator.decomposition and operator.grads is None:
            return operator.decomposed(*args)
    if operator.kind is Kind.COMPOSITE and (
        get_mode(Mode.AUTOCAST) or (state.modes.records and is_tracked(operator, args))
    ):
        return operator.run(*args)
    return _differentiated(operator, args) if state.modes.records else _computed(operator, args)


def autocast_arguments(rule: Cast, args: Arguments) -> Any:
    def eligible(tensor: Tensor) -> bool:
        return tensor.dtype.is_floating_point and tensor.dtype is not dtypes.float64

    target = dtypes.dtype.by_code[get_mode(Mode.AUTOCAST_DTYPE)]
    wider = (t.dtype is not target for t in tensors_in(tuple(args)) if eligible(t))
    if rule is Cast.FLOAT32 or (rule is Cast.WIDEST and any(wider)):
        target = dtypes.float32
    return map_tensors(tuple(args), lambda t: t.to(target) if eligible(t) else t)


def _computed(operator: Operator, args: Arguments) -> Any:
    if recorder := state.recorder:
        return recorder.record(operator, args)
    return direct_caller(operator)(*args)


def is_tracked(operator: Operator, args: Arguments) -> bool:
    for i in operator.tensor_positions:
        if isinstance(arg := args[i], Tensor):
            if arg._requires_grad or (arg._base is not None and arg._base._requires_grad):
                return True
        elif arg is not None and any(tensor.requires_grad for tensor in tensors_in(arg)):
            return True
    return False


def _differentiated(operator: Operator, args: Arguments) -> Any:
    if not (operator.takes_arrays and is_tracked(operator, args)):
        return _computed(operator, args)
    if 0 in operator.written and operator.sources == (0,):
        return _overwrite(operator, args)
    if operator.decomposition and operator.grads is None:
        return operator.decomposed(*args)
    result = _computed(operator, args)
    derivative.record(operator, args, result)
    return result


def _overwrite(operator: Operator, args: Arguments) -> Tensor:
    """Record a write as the functional operator on the old values, then a copy."""
    target: Tensor = args[0]
    tape.check_overwritable(target)
    old = _computed(lookup("aten::clone"), [target, None])
    if edge := tape.edge_to(target):
        tape.attach(old, edge.node, edge.output)
    value = _differentiated(functional_variant(operator), [old if a is target else a for a in args])
    check_fits(value._array, target._array)
    _computed(lookup("aten::copy_"), [target, value, False])
    if value.requires_grad and dtypes.is_inexact(target._array.dtype):
        tape.overwritten(target, value if value.dtype is target.dtype else value.to(target.dtype))
    return target


@once_per_operator
def direct_caller(operator: Operator) -> Kernel:
    """The last layer alone: Tensors to arrays, the kernel, and arrays to Tensors."""
    run = operator.run
    if not operator.takes_arrays:
        return run
    positions, written = operator.tensor_positions, operator.written
    boxers = [_boxer(operator, index) for index in range(len(operator.schema.results))]
    finish = boxers[0] if len(boxers) == 1 else None
    is_fresh = finish is _box_result

    def direct(*args: Any) -> Any:
        arrays = list(args)
        for i in positions:
            arg = args[i]
            arrays[i] = arg._array if isinstance(arg, Tensor) else unbox(arg)
        try:
            result = run(*arrays)
        except Exception as error:
            raise explain(error, operator.name, arrays) from None
        if written and operator.is_active(args):
            for i in written:
                for tensor in tensors_in(args[i]):
                    note_write(tensor)
        if is_fresh and type(result) is np.ndarray:
            return box(result)
        if finish:
            return finish(result, args)
        if not boxers:
            return result
        return tuple([boxer(part, args) for boxer, part in zip(boxers, result, strict=True)])

    return direct


def box_fresh(array: dtypes.Array) -> Tensor:
    return box(np.asarray(array))


def _box_result(result: dtypes.Array, args: Arguments) -> Tensor:
    return box(np.asarray(result))


def _boxer(operator: Operator, index: int) -> Callable[[Any, Arguments], Any]:
    """How one result of a kernel becomes a run-time value, given the call's arguments."""
    declared, source = operator.schema.results[index], operator.sources[index]
    if types.TENSOR not in declared.type.parts:
        return lambda result, args: result
    if source is None:
        if declared.type is types.TENSOR:
            return _box_result
        return lambda result, args: map_tensors(result, box_fresh, _ARRAYS)
    if declared.written:
        return lambda result, args: args[source]
    returns_input = Tag.may_return_input in operator.tags
    may_copy = Tag.may_copy in operator.tags or operator.aliases is not None
    share = box_alias if operator.grads == {} else box_view

    def alias(array: dtypes.Array, args: Arguments) -> Tensor:
        tensor: Tensor = args[source]
        if returns_input and array is tensor._array:
            return tensor
        if may_copy and not _is_view(array, tensor._array):
            return box_fresh(array)
        return share(array, tensor)

    if declared.type is types.TENSOR:
        return alias
    return lambda result, args: map_tensors(result, lambda array: alias(array, args), _ARRAYS)


def _is_view(array: dtypes.Array, source: dtypes.Array) -> bool:
    return np.may_share_memory(array, source) if array.size else array.dtype == source.dtype
