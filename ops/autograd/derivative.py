"""Recording one operator call on the tape, from the `grads` of its declaration.

A rule's parameter names say what it needs, and only that is saved:

    grad, grads           the gradient of the first result, or a list with one for each
    result, results       the results themselves
    NAME                  an argument, under the kernel's name for it
    NAME_shape, _dtype    only the shape or dtype of an argument or result

A rule may return a gradient that is still broadcast or promoted; the engine reduces it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from embervm.ops.core import tape
from embervm.ops.core.dtypes import dtype_of, is_inexact
from embervm.ops.core.tensor import Tensor, box_alias, map_tensors, storage_of, tensors_in
from embervm.ops.registry.operator import Kernel, Operator, parameter_names

FREED = (
    "Trying to backward through the graph a second time, but its saved tensors have been freed. "
    "Specify retain_graph=True in the first call."
)


class Saved:
    """A tensor kept for backward, which must not have been written to by then."""

    def __init__(self, tensor: Tensor, owner: tape.Node) -> None:
        if storage_of(tensor).inference:
            raise RuntimeError(
                "Inference tensors cannot be saved for backward. Use a clone() of the tensor."
            )
        # A result refers to its node, so holding it as it is would make a cycle.
        self.output = tensor._output if tensor._node is owner else None
        self.tensor = tensor if self.output is None else box_alias(tensor._array, tensor)
        self.version = tensor._version

    def restore(self, owner: tape.Node) -> Tensor:
        tensor = self.tensor
        if tensor._version != self.version:
            raise RuntimeError(
                "one of the variables needed for gradient computation has been modified by an "
                f"inplace operation: {tensor.dtype}{list(tensor.shape)}, saved by {owner.label}, "
                f"is at version {tensor._version}; expected version {self.version} instead"
            )
        if self.output is not None:
            tensor = box_alias(tensor._array, tensor)
            tape.attach(tensor, owner, self.output)
        return tensor


class OperatorNode(tape.Node):
    def __init__(self, operator: Operator, inputs: dict[str, list[Tensor]], outputs: int) -> None:
        edges = [tape.edge_to(tensor) for tensors in inputs.values() for tensor in tensors]
        super().__init__(edges, outputs)
        self.operator = operator
        self.counts = {name: len(tensors) for name, tensors in inputs.items()}
        self.saved: dict[str, Any] | None = {}
        self.holds_tensors = False
        self.forms: list[tuple[Any, Any]] = []

    @property
    def label(self) -> str:  # type: ignore[override]
        return self.operator.name.partition("::")[2].title().replace("_", "") + "Backward0"

    def save(self, rules: Sequence[Kernel], values: dict[str, Any]) -> None:
        def keep(tensor: Tensor) -> Saved:
            self.holds_tensors = True
            return Saved(tensor, self)

        self.saved = {}
        for name in {name for rule in rules for name in parameter_names(rule)} - {"grad", "grads"}:
            if name in values:
                self.saved[name] = map_tensors(values[name], keep)
            else:
                owner, _, aspect = name.rpartition("_")
                self.saved[name] = map_tensors(values[owner], getattr(Tensor, aspect).fget)

    def release(self) -> None:
        if self.holds_tensors:
            self.saved = None

    def backward(self, grads: tape.Gradients, needed: Sequence[bool]) -> tape.Gradients:
        if self.operator.grads is None:
            return super().backward(grads, needed)
        if self.saved is None:
            raise RuntimeError(FREED)
        values = map_tensors(self.saved, lambda saved: saved.restore(self), Saved)
        like = next(grad for grad in grads if grad is not None)
        filled = [
            like.new_zeros(shape, dtype=dtype_of(np.empty(0, dtype))) if grad is None else grad
            for grad, (shape, dtype) in zip(grads, self.forms)
        ]
        values.update(grad=filled[0], grads=filled)
        found: list[Tensor | None] = []
        for name, count in self.counts.items():
            result = None
            if any(needed[len(found) : len(found) + count]):
                rule = self.operator.grads[name]
                result = rule(*(values[parameter] for parameter in parameter_names(rule)))
            found += result if isinstance(result, list | tuple) else [result] * count
        return found


def record(operator: Operator, args: Sequence[Any], result: Any) -> None:
    """Give the tensors in `result` their history."""
    values, rules = operator.named(args), operator.grads
    inputs = {}
    for name in values if rules is None else rules:
        tensors = tensors_in(values[name])
        if any(tensor.requires_grad for tensor in tensors):
            inputs[name] = tensors
    outputs = tensors_in(result)
    tracked = [
        (index, output)
        for index, output in enumerate(outputs)
        if is_inexact(output._array.dtype) and not (args and output is args[0])
    ]
    if not (inputs and tracked):
        return
    node = OperatorNode(operator, inputs, len(outputs))
    node.forms = [(output._array.shape, output._array.dtype) for output in outputs]
    for index, output in tracked:
        tape.attach(output, node, index)
    if rules:
        values.update(result=outputs[0], results=outputs)
        node.save([rules[name] for name in inputs], values)
