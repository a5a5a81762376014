"""The autograd tape: nodes, the edges between them, and how views stay attached to their base."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from embervm.ops.core.dtypes import Array, NumpyDtype
from embervm.ops.core.forking import fork_safe_lock

if TYPE_CHECKING:
    from embervm.ops.core.tensor import Tensor

Gradients = Sequence["Tensor | None"]
_clock = itertools.count()
_leaves = fork_safe_lock()  # the tapes of all threads end at the same parameters


class Edge(NamedTuple):
    """One output of a node, and the form that its gradient must be brought to."""

    node: Node
    output: int
    shape: tuple[int, ...]
    dtype: NumpyDtype


class Node:
    """A recorded step. Edges lead to older nodes only, so age is a topological order."""

    label = "Node"

    def __init__(self, edges: Sequence[Edge | None], outputs: int = 1) -> None:
        self.edges = edges
        self.outputs = outputs
        self.age = next(_clock)
        self.hooks: dict[int, tuple[int, Callable[[Tensor], Tensor | None]]] = {}

    def backward(self, grads: Gradients, needed: Sequence[bool]) -> Gradients:
        """Turn the gradients of the outputs into one for each edge that is needed."""
        raise NotImplementedError(f"the derivative of {self.label} is not implemented")

    def release(self) -> None:
        """Drop what was saved for `backward`."""

    def name(self) -> str:
        return self.label

    @property
    def next_functions(self) -> tuple[tuple[Node | None, int], ...]:
        return tuple((edge.node, edge.output) if edge else (None, 0) for edge in self.edges)

    def __repr__(self) -> str:
        return f"<{self.label}>"


class Accumulator(Node):
    """The end of the tape at a leaf."""

    label = "AccumulateGrad"

    def __init__(self, leaf: Tensor) -> None:
        super().__init__([])
        self.leaf = weakref.ref(leaf)

    def receive(self, grad: Tensor) -> None:
        accumulate(self.leaf(), grad)


def accumulate(tensor: Tensor | None, grad: Tensor) -> None:
    if tensor is None:
        return
    with _leaves:
        if tensor._grad is None:
            tensor._grad = grad.clone(memory_format=0)
        elif grad.requires_grad or tensor._grad.requires_grad:
            tensor._grad = tensor._grad + grad
        else:
            tensor._grad.add_(grad)


class Placement:
    """Where the elements of a view lie in its base, worked out from their addresses."""

    def __init__(self, view: Array, base: Array) -> None:
        self.offset = view.ctypes.data - base.ctypes.data
        self.view = view.shape, view.strides, view.dtype.kind == "c"
        self.base = base.shape, base.strides, base.dtype.kind == "c"
        self.unit = base.real.itemsize

    def positions(self) -> Array:
        """For each real number in the view, its index among the real numbers of the base."""
        view, base = self._addresses(*self.view) + self.offset, self._addresses(*self.base).ravel()
        order = np.argsort(base, kind="stable")
        return order[np.searchsorted(base, view, sorter=order).clip(max=len(base) - 1)].ravel()

    def _addresses(self, shape: tuple[int, ...], strides: tuple[int, ...], pairs: bool) -> Array:
        axes = [*zip(shape, strides), *[(2, self.unit)] * pairs]
        return sum(np.ix_(*(np.arange(n) * step for n, step in axes)), np.zeros((), np.int64))


def _flat_reals(tensor: Tensor) -> Tensor:
    return (tensor.view_as_real() if tensor.is_complex() else tensor).reshape(-1)


def _shaped(reals: Tensor, shape: tuple[int, ...], strides: object, pairs: bool) -> Tensor:
    return reals.reshape(*shape, 2).view_as_complex() if pairs else reals.reshape(shape)


class ViewOfBase(Node):
    """The history of a view whose base has been written to since the view was taken."""

    label = "AsStridedBackward0"

    def __init__(self, view: Tensor, base: Tensor) -> None:
        super().__init__([edge_to(base)])
        self.placement = Placement(view._array, base._array)

    def backward(self, grads: Gradients, needed: Sequence[bool]) -> Gradients:
        assert grads[0] is not None
        grad, (shape, _, pairs) = _flat_reals(grads[0]), self.placement.base
        zeros = grad.new_zeros(int(np.prod(shape)) * (1 + pairs))
        return [_shaped(zeros.index_add(0, self.placement.positions(), grad), *self.placement.base)]


class WriteThroughView(Node):
    """The history of a base after `value` was written into one of its views."""

    label = "CopySlices"

    def __init__(self, view: Tensor, base: Tensor, value: Tensor) -> None:
        super().__init__([edge_to(base), edge_to(value)])
        self.placement = Placement(view._array, base._array)

    def backward(self, grads: Gradients, needed: Sequence[bool]) -> Gradients:
        assert grads[0] is not None
        grad, positions = _flat_reals(grads[0]), self.placement.positions()
        return [
            _shaped(grad.index_fill(0, positions, 0), *self.placement.base),
            _shaped(grad.index_select(0, positions), *self.placement.view),
        ]


def attach(tensor: Tensor, node: Node, output: int = 0) -> None:
    tensor._node, tensor._output, tensor._requires_grad = node, output, True


def node_of(tensor: Tensor) -> Node | None:
    base = tensor._base
    if base is not None and base._node is not tensor._base_node:
        if not isinstance(base._node, Accumulator | None):
            attach(tensor, ViewOfBase(tensor, base))
        tensor._base_node = base._node
    return tensor._node


def edge_to(tensor: Tensor) -> Edge | None:
    node = node_of(tensor)
    if not tensor._requires_grad:
        return None
    if node is None:
        with _leaves:
            node = tensor._node = tensor._node or Accumulator(tensor)
    return Edge(node, tensor._output, tensor._array.shape, tensor._array.dtype)


def check_overwritable(tensor: Tensor) -> None:
    base = tensor._base
    if base is not None and base._requires_grad and base.is_leaf:
        raise RuntimeError(
            "a view of a leaf Variable that requires grad is being used in an in-place operation."
        )
    if tensor._requires_grad and tensor.is_leaf:
        raise RuntimeError(
            "a leaf Variable that requires grad is being used in an in-place operation."
        )


def overwritten(tensor: Tensor, value: Tensor) -> None:
    """Record that `tensor` now holds `value`."""
    if tensor._base is not None:
        attach(tensor._base, WriteThroughView(tensor, tensor._base, value))
    elif value._node is not None:
        attach(tensor, value._node, value._output)


class RemovableHandle:
    """Undoes the registration of a hook."""

    def __init__(self, hooks: dict[int, Any], hook: Any) -> None:
        self.hooks = hooks
        self.id = next(key for key in _clock if key not in hooks)  # unpickled hooks keep their keys
        hooks[self.id] = hook

    def remove(self) -> None:
        self.hooks.pop(self.id, None)

    def __enter__(self) -> RemovableHandle:
        return self

    def __exit__(self, *details: object) -> None:
        self.remove()


def add_hook(tensor: Tensor, hook: Callable[[Tensor], Tensor | None]) -> RemovableHandle:
    edge = edge_to(tensor)
    if edge is None:
        raise RuntimeError("cannot register a hook on a tensor that doesn't require gradient")
    return RemovableHandle(edge.node.hooks, (edge.output, hook))
