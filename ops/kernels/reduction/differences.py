"""Finite differences and integrals of sampled functions."""

from __future__ import annotations

from embervm.ops.core.errors import require
from embervm.ops.core.limits import paced
from embervm.ops.core.tensor import AnyTensor, Tensor
from embervm.ops.dispatch.functions import aten
from embervm.ops.kernels.support.axes import axis
from embervm.ops.kernels.support.reducing import reduced_axes
from embervm.ops.registry.table import composite, synonym


def _neighbours(samples: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    return aten.slice(samples, dim, 0, -1), aten.slice(samples, dim, 1)


@composite(
    "aten::diff(Tensor self, int n=1, int dim=-1, Tensor? prepend=None, Tensor? append=None) "
    "-> Tensor"
)
def diff(self: Tensor, n: int, dim: int, prepend: Tensor | None, append: Tensor | None) -> Tensor:
    require(self.ndim, "diff expects input to be at least one-dimensional")
    require(n >= 0, f"order must be non-negative but got {n}")
    if not n:
        return self.clone()
    parts = [part for part in (prepend, self, append) if part is not None]
    result = aten.cat(parts, dim) if len(parts) > 1 else self
    for _ in paced(range(n)):
        before, after = _neighbours(result, dim)
        result = after != before if result._array.dtype.kind == "b" else after - before
    return result


def _along(vector: Tensor, dim: int, ndim: int) -> Tensor:
    return vector.reshape([vector.numel() if i == dim else 1 for i in range(ndim)])


def _derivative(samples: Tensor, spacing: Tensor | float, dim: int, edge_order: int) -> Tensor:
    """Differentiate the parabola through each three neighbours, in Newton's form."""
    size = samples.size(dim)
    require(size > edge_order, "gradient expected each dimension size to be at least edge_order+1")
    steps: AnyTensor = spacing
    if isinstance(spacing, Tensor) and spacing.ndim:
        require(spacing.shape == (size,), "gradient expected one coordinate for each sample")
        steps = _along(spacing.diff(), dim, samples.ndim)
    slopes = samples.diff(1, dim) / steps
    left, right = _neighbours(slopes, dim)
    before, after = _neighbours(steps, dim) if getattr(steps, "ndim", 0) else (1, 1)
    bends = (right - left) / (before + after)
    first, last = slopes.narrow(dim, 0, 1), slopes.narrow(dim, -1, 1)
    if edge_order == 2:
        first = first - (bends * before).narrow(dim, 0, 1)
        last = last + (bends * after).narrow(dim, -1, 1)
    return aten.cat([first, left + bends * before, last], dim)


_GRADIENT_OVERLOADS = {
    "scalarint": "Scalar? spacing=None, int? dim=None",
    "scalararray": "Scalar spacing, int[] dim",
    "array": "int[] dim",
    "scalarrayint": "Scalar[] spacing, int? dim=None",
    "scalarrayarray": "Scalar[] spacing, int[] dim",
    "tensorarrayint": "Tensor[] spacing, int? dim=None",
    "tensorarray": "Tensor[] spacing, int[] dim",
}


@composite(
    *(
        f"aten::gradient.{name}(Tensor self, *, {parameters}, int edge_order=1) -> Tensor[]"
        for name, parameters in _GRADIENT_OVERLOADS.items()
    )
)
def gradient(
    self: Tensor,
    dim: int | list[int] | None,
    edge_order: int,
    spacing: float | list[AnyTensor] | None = None,
) -> list[Tensor]:
    require(edge_order in (1, 2), "gradient only supports edge_order=1 and edge_order=2.")
    require(self._array.dtype.char != "B", "gradient does not support uint8 input.")
    along = reduced_axes(dim, self.ndim)
    if not isinstance(spacing, list):
        spacing = [1 if spacing is None else spacing] * len(along)
    require(len(spacing) == len(along), "gradient expected one spacing for each dimension")
    return [_derivative(self, step, i, edge_order) for step, i in zip(spacing, along)]


def _areas(y: Tensor, x: Tensor | None, dx: float, dim: int) -> Tensor:
    require(y._array.dtype.kind != "b", "trapezoid: bool input is not supported")
    along = axis(dim, y.ndim)
    before, after = _neighbours(y, along)
    if x is None:
        return (before + after) / 2 * dx
    if x.ndim == 1:
        require(len(x) == y.size(along), "trapezoid: There must be one `x` for each sample point")
        x = _along(x, along, y.ndim)
    x = x.reshape([1] * (y.ndim - x.ndim) + list(x.shape))
    return (before + after) * x.diff(1, along) / 2


def _schemas(name: str) -> tuple[str, str]:
    return (
        f"aten::{name}.x(Tensor y, Tensor x, *, int dim=-1) -> Tensor",
        f"aten::{name}.dx(Tensor y, *, Scalar dx=1, int dim=-1) -> Tensor",
    )


@composite(*_schemas("trapezoid"))
def trapezoid(y: Tensor, dim: int, x: Tensor | None = None, dx: float = 1) -> Tensor:
    if not y.size(dim):
        return y.sum(dim).to(y.dtype)
    return _areas(y, x, dx, dim).sum(dim)


@composite(*_schemas("cumulative_trapezoid"))
def cumulative_trapezoid(y: Tensor, dim: int, x: Tensor | None = None, dx: float = 1) -> Tensor:
    return _areas(y, x, dx, dim).cumsum(dim)


synonym("aten::trapezoid", "aten::trapz")
