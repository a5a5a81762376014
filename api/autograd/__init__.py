"""`torch.autograd`: gradients. These functions are scriptable."""

from __future__ import annotations

from embervm import profiler
from embervm.autograd import functional
from embervm.ops.autograd.custom_function import Function
from embervm.ops.core.tensor import AnyTensor, Tensor
from embervm.ops.dispatch.functions import aten
from embervm.ops.dispatch.mode_blocks import enable_grad, inference_mode, no_grad, set_grad_enabled

__all__ = [
    "Function",
    "backward",
    "enable_grad",
    "functional",
    "grad",
    "inference_mode",
    "no_grad",
    "profiler",
    "set_grad_enabled",
]


def _listed(tensors: AnyTensor) -> AnyTensor:
    return [tensors] if isinstance(tensors, Tensor) else tensors


def backward(
    tensors: AnyTensor,
    grad_tensors: AnyTensor = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: AnyTensor = None,
) -> None:
    """Add the gradients of `tensors` to the `grad` of `inputs`, by default every leaf."""
    if inputs is None:
        aten.backward(_listed(tensors), _listed(grad_tensors), retain_graph, create_graph)
    else:
        grads = _listed(grad_tensors)
        aten.backward(_listed(tensors), grads, retain_graph, create_graph, _listed(inputs))


def grad(
    outputs: AnyTensor,
    inputs: AnyTensor,
    grad_outputs: AnyTensor = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    allow_unused: bool | None = None,
) -> AnyTensor:
    """The gradients of `outputs` with respect to `inputs`; no `grad` is changed."""
    unused = False if allow_unused is None else allow_unused
    grads = _listed(grad_outputs)
    return aten.grad(_listed(outputs), _listed(inputs), grads, retain_graph, create_graph, unused)
