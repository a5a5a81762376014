"""The operators that start and steer differentiation."""

from __future__ import annotations

from embervm.ops.autograd import backward as engine
from embervm.ops.core.tensor import Tensor, storage_of
from embervm.ops.dispatch.functions import aten, wrapper
from embervm.ops.registry.operator import Heap, Tag
from embervm.ops.registry.table import expressions, primitive

expression = expressions({"storage_of": storage_of})
_RUNS_HOOKS = {"tags": {Tag.autograd}, "writes": {Heap.EVERYTHING}}

expression("prim::requires_grad(Tensor a) -> bool", "a.requires_grad")
expression("aten::is_leaf(Tensor self) -> bool", "self.is_leaf")
expression("aten::is_inference(Tensor self) -> bool", "storage_of(self).inference")
expression("aten::_version(Tensor self) -> int", "self._version", tags={Tag.autograd})
expression("aten::output_nr(Tensor self) -> int", "self._output", tags={Tag.autograd})
expression("prim::data(Tensor(a) a) -> Tensor(a)", "a.data")
# A missing gradient is None, as in Python, though TorchScript's type for it is Tensor.
expression("prim::grad(Tensor a) -> Tensor(*)?", "a.grad", tags={Tag.autograd})


@primitive(
    "aten::requires_grad_(Tensor(a!) self, bool requires_grad=True) -> Tensor(a!)",
    tags={Tag.autograd},
)
def requires_grad_(self: Tensor, requires_grad: bool) -> Tensor:
    self.requires_grad = requires_grad
    return self


@primitive("prim::grad_fn(Tensor self) -> str?", tags={Tag.autograd})
def grad_fn(self: Tensor) -> str | None:
    """Scripts can only ask whether there is one, or print it."""
    return None if self.grad_fn is None else repr(self.grad_fn)


@primitive("aten::set_data(Tensor(a!) self, Tensor(a) new_data) -> ()", tags={Tag.autograd})
def set_data(self: Tensor, new_data: Tensor) -> None:
    self.data = new_data


@primitive("prim::set_grad(Tensor(a!) self, Tensor? grad) -> ()", tags={Tag.autograd})
def set_grad(self: Tensor, grad: Tensor | None) -> None:
    self.grad = grad


@primitive("aten::detach_(Tensor(a!) self) -> Tensor(a!)")
def detach_(self: Tensor) -> Tensor:
    if self._base is not None:
        raise RuntimeError("Can't detach views in-place. Use detach() instead.")
    self._node, self._requires_grad = None, False
    return self


@primitive("aten::retain_grad(Tensor(a!) self) -> ()", tags={Tag.autograd})
def retain_grad(self: Tensor) -> None:
    engine.retain_grad(self)


@primitive(
    "aten::backward(Tensor self, Tensor? gradient=None, bool? retain_graph=None, "
    "bool create_graph=False) -> ()",
    **_RUNS_HOOKS,
)
def backward(
    self: Tensor, gradient: Tensor | None, retain_graph: bool | None, create_graph: bool
) -> None:
    engine.backward([self], [gradient], retain_graph, create_graph)


primitive(
    "aten::backward.TensorList(Tensor[] tensors, Tensor?[]? grad_tensors=None, "
    "bool? retain_graph=None, bool create_graph=False) -> ()",
    "aten::backward.inputs(Tensor[] tensors, Tensor?[]? grad_tensors, bool? retain_graph, "
    "bool create_graph, Tensor[] inputs) -> ()",
    **_RUNS_HOOKS,
)(engine.backward)

primitive(
    "aten::grad(Tensor[] outputs, Tensor[] inputs, Tensor?[]? grad_outputs=None, "
    "bool? retain_graph=None, bool create_graph=False, bool allow_unused=False) -> Tensor?[]",
    **_RUNS_HOOKS,
)(engine.grad)


@wrapper("backward", function=False, method=True)
def backward_method(
    self: Tensor,
    gradient: Tensor | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Tensor | list[Tensor] | None = None,
) -> None:
    if inputs is None:
        aten.backward(self, gradient, retain_graph, create_graph)
    else:
        listed = [inputs] if isinstance(inputs, Tensor) else inputs
        aten.backward([self], [gradient], retain_graph, create_graph, listed)
