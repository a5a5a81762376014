"""Differentiable functions whose derivative the user writes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from embervm.ops.autograd.derivative import FREED, Saved
from embervm.ops.core import tape
from embervm.ops.core.dtypes import is_inexact
from embervm.ops.core.modes import Mode, state, switched
from embervm.ops.core.tensor import Tensor, box, box_alias, map_tensors, tensors_in


class FunctionCtx:
    """Carries values from `forward` to `backward`; any attribute may be set on it."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self.saved_tensors: tuple[Tensor | None, ...] = ()
        self._dirty: tuple[Tensor, ...] = ()
        self._non_differentiable: tuple[Tensor, ...] = ()
        self._materialize = True

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        self.saved_tensors = tensors

    def mark_dirty(self, *args: Tensor) -> None:
        self._dirty = args

    def mark_non_differentiable(self, *args: Tensor) -> None:
        self._non_differentiable = args

    def set_materialize_grads(self, value: bool) -> None:
        self._materialize = value


class _FunctionNode(tape.Node):
    def __init__(
        self,
        function: type[Function],
        context: FunctionCtx,
        edges: list[tape.Edge | None],
        outputs: Sequence[Any],
    ) -> None:
        super().__init__(edges, len(outputs))
        self.label = f"{function.__name__}Backward"
        self.function, self.context = function, context
        self.forms = [(o.shape, o._array.dtype) if isinstance(o, Tensor) else None for o in outputs]
        self.saved: tuple[Saved | None, ...] | None = ()

    def release(self) -> None:
        self.saved = None if self.saved else self.saved

    def backward(self, grads: tape.Gradients, needed: Sequence[bool]) -> tape.Gradients:
        if self.saved is None:
            raise RuntimeError(FREED)
        context = self.context
        if context._materialize:
            pairs = zip(grads, self.forms)
            grads = [box(np.zeros(*form)) if g is None and form else g for g, form in pairs]
        context.saved_tensors = map_tensors(self.saved, lambda saved: saved.restore(self), Saved)
        try:
            found = self.function.backward(context, *grads)
        finally:
            context.saved_tensors = ()
        found, count = found if isinstance(found, tuple) else (found,), len(self.edges)
        if len(found) < count or any(surplus is not None for surplus in found[count:]):
            raise RuntimeError(
                f"function {self.label} returned an incorrect number of gradients "
                f"(expected {count}, got {len(found)})"
            )
        return found[:count]


def _among(tensor: Tensor, others: Sequence[Any]) -> bool:
    return any(tensor is other for other in others)


class Function:
    """Subclass this with static `forward(ctx, ...)` and `backward(ctx, ...)`; call `apply`."""

    @staticmethod
    def forward(*args: Any) -> Any:
        raise NotImplementedError("an autograd.Function must define forward")

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        """If defined, it fills the context, and `forward` does not take one."""

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any) -> Any:
        raise NotImplementedError("an autograd.Function must define backward to be differentiated")

    @classmethod
    def apply(cls, *args: Any) -> Any:
        if state.tracer:
            return state.tracer.call_python(cls.apply, args)
        records = state.modes.records
        edges = [tape.edge_to(a) if records and isinstance(a, Tensor) else None for a in args]
        context = FunctionCtx(tuple(edge is not None for edge in edges))
        with switched(Mode.GRAD, False):
            if cls.setup_context is Function.setup_context:
                returned = cls.forward(context, *args)
            else:
                returned = cls.forward(*args)
                cls.setup_context(context, args, returned)
        if not any(edges):
            return returned
        outputs = list(returned) if isinstance(returned, tuple) else [returned]
        node = _FunctionNode(cls, context, edges, outputs)
        for index, output in enumerate(outputs):
            if isinstance(output, Tensor):
                outputs[index] = _track(output, node, index, args)
        node.saved = map_tensors(context.saved_tensors, lambda tensor: Saved(tensor, node))
        context.saved_tensors = context._dirty = context._non_differentiable = ()
        return tuple(outputs) if isinstance(returned, tuple) else outputs[0]


def _track(output: Tensor, node: _FunctionNode, index: int, args: Sequence[Any]) -> Tensor:
    """Give an output of `forward` its history; one that has a history of its own is replaced."""
    borrowed = _among(output, tensors_in(tuple(args))) or output.requires_grad
    own = box_alias(output._array, output) if borrowed or output._base is not None else output
    if is_inexact(own._array.dtype) and not _among(output, node.context._non_differentiable):
        tape.attach(own, node, index)
    if not _among(output, node.context._dirty):
        return own
    tape.check_overwritable(output)
    tape.overwritten(output, own)
    return output
