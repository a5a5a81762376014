"""Running the tape backwards."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np

from embervm.ops.core import tape
from embervm.ops.core.dtypes import dtype_of
from embervm.ops.core.modes import Mode, switched
from embervm.ops.core.tape import Edge, Gradients, Node
from embervm.ops.core.tensor import Tensor
from embervm.ops.symbolic.loops import broadcast_shapes


def _conform(grad: Tensor, edge: Edge) -> Tensor:
    """Undo the broadcasting and promotion of the forward pass."""
    shape = grad._array.shape
    if shape != edge.shape:
        if (both := broadcast_shapes(shape, edge.shape)) != shape:
            grad = grad.expand(both)
        grad = grad.sum_to_size(edge.shape)
    if grad._array.dtype != edge.dtype:
        grad = grad.real if grad.is_complex() and edge.dtype.kind != "c" else grad
        grad = grad.to(dtype_of(np.empty(0, edge.dtype)))
    return grad


def _edge(tensor: Tensor, description: str) -> Edge:
    edge = tape.edge_to(tensor)
    if edge is None:
        raise RuntimeError(f"{description} does not require grad and does not have a grad_fn")
    return edge


def _seeds(outputs: Sequence[Tensor], grads: Gradients | None) -> list[tuple[Edge, Tensor]]:
    if grads is not None and len(grads) != len(outputs):
        raise RuntimeError(f"got {len(outputs)} tensors and {len(grads)} gradients")
    seeds = []
    for index, (output, grad) in enumerate(zip(outputs, grads or [None] * len(outputs))):
        edge = _edge(output, f"element {index} of tensors")
        if grad is None:
            if output._array.size != 1:
                raise RuntimeError("grad can be implicitly created only for scalar outputs")
            if output.is_complex():
                raise RuntimeError("grad can be implicitly created only for real scalar outputs")
            grad = output.new_ones(edge.shape)
        elif grad.shape != output.shape:
            raise RuntimeError(
                f"Mismatch in shape: grad_output[{index}] has a shape of {grad.shape} "
                f"and output[{index}] has a shape of {output.shape}."
            )
        seeds.append((edge, grad))
    return seeds


def _oldest_first(roots: Sequence[Node]) -> list[Node]:
    seen, pending = set(roots), list(roots)
    while pending:
        for edge in pending.pop().edges:
            if edge and edge.node not in seen:
                seen.add(edge.node)
                pending.append(edge.node)
    return sorted(seen, key=lambda node: node.age)


def _propagate(
    seeds: list[tuple[Edge, Tensor]], targets: set[Node] | None, retain_graph: bool
) -> dict[Node, list[Tensor | None]]:
    """Return the gradients that arrive at `targets`, by default every leaf."""
    nodes = _oldest_first([edge.node for edge, _ in seeds])
    if targets is None:
        targets = {node for node in nodes if isinstance(node, tape.Accumulator)}
    useful = set(targets)
    for node in nodes:
        if any(edge and edge.node in useful for edge in node.edges):
            useful.add(node)
    arrived: dict[Node, list[Tensor | None]] = {}

    def send(edge: Edge, grad: Tensor) -> None:
        sums, grad = arrived.setdefault(edge.node, [None] * edge.node.outputs), _conform(grad, edge)
        earlier = sums[edge.output]
        sums[edge.output] = grad if earlier is None else earlier + grad

    for seed in seeds:
        send(*seed)
    while nodes:
        node = nodes.pop()
        grads = arrived.get(node) if node in targets else arrived.pop(node, None)
        if grads is None:
            continue
        for output, hook in list(node.hooks.values()):
            if (grad := grads[output]) is not None and (changed := hook(grad)) is not None:
                grads[output] = changed
        needed = [edge is not None and edge.node in useful for edge in node.edges]
        if any(needed):
            for edge, grad, wanted in zip(node.edges, node.backward(grads, needed), needed):
                if edge and wanted and grad is not None:
                    send(edge, grad)
            if not retain_graph:
                node.release()
    return arrived


def _backward_modes(create_graph: bool) -> ExitStack:
    stack = ExitStack()
    stack.enter_context(switched(Mode.GRAD, create_graph))
    for mode in (Mode.AUTOCAST, Mode.FUNCTION_SUBCLASS, Mode.WATCHED):
        stack.enter_context(switched(mode, False))
    return stack


def grad(
    outputs: Sequence[Tensor],
    inputs: Sequence[Tensor],
    grad_outputs: Gradients | None,
    retain_graph: bool | None,
    create_graph: bool,
    allow_unused: bool,
) -> list[Tensor | None]:
    seeds = _seeds(outputs, grad_outputs)
    edges = [_edge(tensor, "One of the differentiated Tensors") for tensor in inputs]
    retain = create_graph if retain_graph is None else retain_graph
    with _backward_modes(create_graph):
        arrived = _propagate(seeds, {edge.node for edge in edges}, retain)
    found = [arrived[e.node][e.output] if e.node in arrived else None for e in edges]
    if not allow_unused and any(gradient is None for gradient in found):
        raise RuntimeError(
            "One of the differentiated Tensors appears to not have been used in the graph. "
            "Set allow_unused=True if this is the desired behavior."
        )
    return found


def backward(
    tensors: Sequence[Tensor],
    grad_tensors: Gradients | None,
    retain_graph: bool | None,
    create_graph: bool,
    inputs: Sequence[Tensor] | None = None,
) -> None:
    """Add gradients to the `grad` of `inputs`, by default every leaf."""
    with _backward_modes(create_graph):
        if inputs is None:
            retain = create_graph if retain_graph is None else retain_graph
            for node, sums in _propagate(_seeds(tensors, grad_tensors), None, retain).items():
                if isinstance(node, tape.Accumulator) and sums[0] is not None:
                    node.receive(sums[0])
            return
        grads = grad(tensors, inputs, grad_tensors, retain_graph, create_graph, True)
        for tensor, gradient in zip(inputs, grads):
            if gradient is not None:
                tape.accumulate(tensor, gradient)


def retain_grad(tensor: Tensor) -> None:
    if not tensor.requires_grad:
        raise RuntimeError("can't retain_grad on Tensor that has requires_grad=False")
    if not tensor.is_leaf and not vars(tensor).get("retains_grad"):
        reference = weakref.ref(tensor)
        vars(tensor)["retains_grad"] = True
        tape.add_hook(tensor, lambda gradient: tape.accumulate(reference(), gradient))
