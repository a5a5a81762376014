"""Deep copies of script objects. The copies share their classes, and so their compiled code."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from embervm.frontend.archive.pickles.storages import Span, placements
from embervm.ops.autograd.pytorch_tensors import Shared
from embervm.ops.core.dtypes import Array
from embervm.ops.core.tensor import Storage, Tensor, box
from embervm.vm.ir.objects import Closure, ScriptObject


def _survey(value: object, found: dict[int, object]) -> None:
    if id(value) not in found:
        found[id(value)] = value
        if isinstance(value, ScriptObject | Closure):
            _survey(value.slots if isinstance(value, ScriptObject) else value.bound, found)
        elif isinstance(value, list | tuple | set | dict):
            for part in [*value, *value.values()] if isinstance(value, dict) else value:
                _survey(part, found)


def _copy_tensors(tensors: list[Tensor], memo: dict[int, object]) -> None:
    """Tensors that share memory get copies that do. A copy has no history."""
    copies: dict[Span, tuple[Array, Storage]] = {}
    places = placements(tensors)
    for tensor in tensors:
        span, offset, strides = places[id(tensor)]
        if span not in copies:
            copies[span] = span.elements.view(np.uint8).copy(), Storage()
        (data, storage), width = copies[span], tensor.itemsize
        steps = [stride * width for stride in strides]
        twin = box(np.ndarray(tensor.shape, span.elements.dtype, data, offset * width, steps))
        cls = tensor.plain_class if isinstance(tensor, Shared) else type(tensor)
        twin = memo[id(tensor)] = twin.as_subclass(cls)
        storage.add(twin)
        twin._requires_grad = tensor.requires_grad


def deep_copy(root: ScriptObject, memo: dict[int, Any]) -> ScriptObject:
    """`memo` is that of `copy.deepcopy`."""
    _survey(root, found := dict[int, Any]())
    new = [value for key, value in found.items() if key not in memo]
    _copy_tensors([value for value in new if isinstance(value, Tensor)], memo)
    objects = [value for value in new if isinstance(value, ScriptObject)]
    memo.update({id(value): ScriptObject(value._script_type) for value in objects})
    memo.update({id(value.function): value.function for value in new if isinstance(value, Closure)})
    for value in objects:
        memo[id(value)].slots.update({k: copy.deepcopy(v, memo) for k, v in value.slots.items()})
    twin: ScriptObject = memo[id(root)]
    return twin
