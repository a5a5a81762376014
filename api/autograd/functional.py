"""`torch.autograd.functional`: derivatives of a function at a point.

Inputs and results are a tensor or a tuple of tensors, and derivatives have the same nesting. With
`strict`, a result that does not depend on an input is an error; otherwise its derivative is zero.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from embervm.ops.core.tensor import AnyTensor, Tensor
from embervm.ops.dispatch.functions import aten
from embervm.ops.dispatch.mode_blocks import enable_grad

__all__ = ["hessian", "hvp", "jacobian", "jvp", "vhp", "vjp"]

Tensors: TypeAlias = Tensor | tuple[Tensor, ...]
Function: TypeAlias = Callable[..., Tensors]


def _listed(tensors: Tensors, role: str) -> list[Tensor]:
    items = list(tensors) if isinstance(tensors, tuple) else [tensors]
    if not all(isinstance(item, Tensor) for item in items):
        raise TypeError(f"{role} must be a Tensor or a tuple of Tensors")
    return items


def _nested(items: Sequence[AnyTensor], like: Tensors) -> AnyTensor:
    return tuple(items) if isinstance(like, tuple) else items[0]


def _vectors(v: Tensors | None, like: Sequence[Tensor]) -> list[Tensor]:
    if v is None:
        if len(like) != 1 or like[0].numel() != 1:
            raise RuntimeError("v can only be None where it would be a single number")
        return [aten.ones_like(like[0])]
    given = _listed(v, "v")
    found, wanted = ([tuple(t.shape) for t in tensors] for tensors in (given, like))
    if found != wanted:
        raise RuntimeError(f"v must have the shapes {wanted}, but has {found}")
    return given


class _Point(NamedTuple):
    """One call of the function, on inputs of its own."""

    inputs: list[Tensor]
    outputs: list[Tensor]
    result: Tensors
    create_graph: bool
    strict: bool

    def pull(
        self,
        outputs: Sequence[Tensor],
        inputs: Sequence[Tensor],
        seeds: Sequence[Tensor],
        again: bool = False,
    ) -> list[Tensor]:
        """A vector-Jacobian product, which with `again` can itself be differentiated."""
        live = [pair for pair in zip(outputs, seeds) if pair[0].requires_grad]
        grads: AnyTensor = [None] * len(inputs)
        if live:
            roots, weights = zip(*live)
            grads = aten.grad(
                list(roots), list(inputs), list(weights), True, again or self.create_graph, True
            )
        if self.strict and (len(live) < len(outputs) or any(grad is None for grad in grads)):
            raise RuntimeError("a result is independent of an input, which strict=True forbids")
        return [aten.zeros_like(x) if grad is None else grad for x, grad in zip(inputs, grads)]

    def push(self, outputs: Sequence[Tensor], vectors: Sequence[Tensor]) -> list[Tensor]:
        """A Jacobian-vector product: pulling is linear in its seeds, so pull through that."""
        seeds = [aten.zeros_like(y).requires_grad_() for y in outputs]
        return self.pull(self.pull(outputs, self.inputs, seeds, again=True), seeds, vectors)

    def gradient(self) -> list[Tensor]:
        if isinstance(self.result, tuple) or self.result.numel() != 1:
            raise RuntimeError("the function must return a single Tensor with one element")
        return self.pull(self.outputs, self.inputs, _vectors(None, self.outputs), again=True)

    def given_out(self, tensors: Sequence[Tensor], like: Tensors) -> AnyTensor:
        return _nested([t if self.create_graph else t.detach() for t in tensors], like)

    def with_result(self, product: Sequence[Tensor], like: Tensors) -> tuple[AnyTensor, AnyTensor]:
        return self.given_out(self.outputs, self.result), self.given_out(product, like)

    def blocks(self, output: Tensor, like: Tensors) -> AnyTensor:
        """The Jacobian of one tensor by each input, a row at a time."""
        flat, one = output.reshape(-1), output.new_ones(())
        rows = [self.pull([element], self.inputs, [one]) for element in flat]
        stacked = [
            aten.stack([row[at] for row in rows]) if rows else x.new_zeros(0)
            for at, x in enumerate(self.inputs)
        ]
        return self.given_out(
            [s.reshape(output.shape + x.shape) for s, x in zip(stacked, self.inputs)], like
        )


def _at(func: Function, inputs: Tensors, create_graph: bool, strict: bool) -> _Point:
    own = [
        x.view_as(x) if create_graph and x.requires_grad else x.detach().requires_grad_()
        for x in _listed(inputs, "the inputs")
    ]
    result = func(*own)
    return _Point(own, _listed(result, "the function's result"), result, create_graph, strict)


def _check_strategy(strategy: str) -> None:
    if strategy not in ("reverse-mode", "forward-mode"):
        raise ValueError(f'the strategy must be "reverse-mode" or "forward-mode", not {strategy!r}')


@enable_grad()
def vjp(
    func: Function,
    inputs: Tensors,
    v: Tensors | None = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[AnyTensor, AnyTensor]:
    """The function's result, and `v` times its Jacobian."""
    point = _at(func, inputs, create_graph, strict)
    product = point.pull(point.outputs, point.inputs, _vectors(v, point.outputs))
    return point.with_result(product, inputs)


@enable_grad()
def jvp(
    func: Function,
    inputs: Tensors,
    v: Tensors | None = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[AnyTensor, AnyTensor]:
    """The function's result, and its Jacobian times `v`."""
    point = _at(func, inputs, create_graph, strict)
    product = point.push(point.outputs, _vectors(v, point.inputs))
    return point.with_result(product, point.result)


@enable_grad()
def vhp(
    func: Function,
    inputs: Tensors,
    v: Tensors | None = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[AnyTensor, AnyTensor]:
    """The function's result, and `v` times its Hessian."""
    point = _at(func, inputs, create_graph, strict)
    product = point.pull(point.gradient(), point.inputs, _vectors(v, point.inputs))
    return point.with_result(product, inputs)


@enable_grad()
def hvp(
    func: Function,
    inputs: Tensors,
    v: Tensors | None = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[AnyTensor, AnyTensor]:
    """The function's result, and its Hessian times `v`."""
    point = _at(func, inputs, create_graph, strict)
    product = point.push(point.gradient(), _vectors(v, point.inputs))
    return point.with_result(product, inputs)


@enable_grad()
def jacobian(
    func: Function,
    inputs: Tensors,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> AnyTensor:
    """Item `[i][j]` is that of result `i` by input `j`. The last two options change nothing."""
    _check_strategy(strategy)
    point = _at(func, inputs, create_graph, strict)
    return _nested([point.blocks(output, inputs) for output in point.outputs], point.result)


@enable_grad()
def hessian(
    func: Function,
    inputs: Tensors,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    outer_jacobian_strategy: str = "reverse-mode",
) -> AnyTensor:
    """Item `[i][j]` is that by inputs `i` and `j`. The last two options change nothing."""
    _check_strategy(outer_jacobian_strategy)
    point = _at(func, inputs, create_graph, strict)
    return _nested([point.blocks(part, inputs) for part in point.gradient()], inputs)
