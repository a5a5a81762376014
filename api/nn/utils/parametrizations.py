"""Ready-made parametrizations: weight and spectral normalisation, and orthogonal matrices."""

from typing import TypeVar

from embervm.nn import functional as F
from embervm.nn.utils import _norms
from embervm.nn.utils.parametrize import register_parametrization
from embervm.ops.core.tensor import Tensor
from embervm.ops.core.type_info import finfo
from embervm.ops.dispatch.functions import aten
from embervm.vm.runtime.module import Module

__all__ = ["orthogonal", "spectral_norm", "weight_norm"]

M = TypeVar("M", bound=Module)

_FIRST_ROUNDS = 15  # of power iteration
_ORTHOGONAL_MAPS = ("matrix_exp", "cayley", "householder")


def _weight_of(module: Module, name: str) -> Tensor:
    if not isinstance(weight := getattr(module, name, None), Tensor):
        raise ValueError(f"{module._get_name()} has no parameter or buffer named '{name}'")
    return weight


class _WeightNorm(Module):
    def __init__(self, dim: int | None = 0) -> None:
        super().__init__()
        self.dim = -1 if dim is None else dim

    def forward(self, weight_g: Tensor, weight_v: Tensor) -> Tensor:
        weight: Tensor = aten._weight_norm(weight_v, weight_g, self.dim)
        return weight

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return aten.norm_except_dim(weight, 2, self.dim), weight


class _HookedNames:
    """Renames the entries of a state dict that `nn.utils.weight_norm` left."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __call__(
        self, module: Module, state: dict[str, Tensor], prefix: str, *rest: object
    ) -> None:
        old = [f"{prefix}{self.name}_{part}" for part in "gv"]
        for at, key in enumerate(old if all(key in state for key in old) else ()):
            state[f"{prefix}parametrizations.{self.name}.original{at}"] = state.pop(key)


def weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    """Compute a weight from a length and a direction."""
    register_parametrization(module, name, _WeightNorm(dim), unsafe=True)
    module.register_load_state_dict_pre_hook(_HookedNames(name))
    return module


class _SpectralNorm(Module):
    __constants__ = ["is_vector"]

    def __init__(
        self, weight: Tensor, n_power_iterations: int = 1, dim: int = 0, eps: float = 1e-12
    ) -> None:
        super().__init__()
        _norms.require_iterations(n_power_iterations)
        self.n_power_iterations, self.dim, self.eps = n_power_iterations, dim, eps
        matrix = _norms.as_matrix(weight.detach(), dim)
        self.is_vector = weight.ndim == 1
        if not self.is_vector:
            for name, guess in zip(("_u", "_v"), _norms.random_directions(matrix, eps)):
                self.register_buffer(name, guess)
            self._iterate(matrix, _FIRST_ROUNDS)

    def _iterate(self, matrix: Tensor, rounds: int) -> None:
        for _ in range(rounds):
            _norms.project(matrix, self._v, self._u, self.eps)
            _norms.project(matrix.t(), self._u, self._v, self.eps)

    def forward(self, weight: Tensor) -> Tensor:
        if self.is_vector:
            return F.normalize(weight, dim=0, eps=self.eps)
        matrix = _norms.as_matrix(weight, self.dim)
        if self.training:
            self._iterate(matrix, self.n_power_iterations)
        return weight / _norms.largest_singular_value(matrix, self._u, self._v)

    def right_inverse(self, value: Tensor) -> Tensor:
        return value


def spectral_norm(
    module: M,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> M:
    """Divide a weight by an estimate of its largest singular value."""
    dim = _norms.output_dim(module) if dim is None else dim
    norm = _SpectralNorm(_weight_of(module, name), n_power_iterations, dim, eps)
    return register_parametrization(module, name, norm)


def _identity_for(square: Tensor) -> Tensor:
    identity: Tensor = aten.eye(square.size(-1), dtype=square.dtype)
    return identity


def _from_reflectors(packed: Tensor) -> Tensor:
    """The reflectors lie below the diagonal, and the signs of the columns on it."""
    reflectors = packed.tril(-1)
    scales = 2.0 / (1.0 + (reflectors * reflectors).sum(-2))
    signs = packed.diagonal(0, -2, -1).int().unsqueeze(-2)
    columns: Tensor = aten.linalg_householder_product(reflectors, scales) * signs
    return columns


def _to_reflectors(tall: Tensor) -> Tensor:
    packed: Tensor
    packed, scales = aten.geqrf(tall)
    diagonal = packed.diagonal(0, -2, -1)
    diagonal.copy_(
        diagonal.sgn() * aten.where(scales == 0, -1, 1)
    )  # LAPACK skips those reflections
    return packed


def _completed(tall: Tensor) -> Tensor:
    """A square orthogonal matrix whose first columns span the given ones."""
    *batch, rows, columns = tall.shape
    if rows > columns:
        tall = aten.cat([tall, aten.randn([*batch, rows, rows - columns], dtype=tall.dtype)], -1)
    elif aten.allclose(tall.mH @ tall, _identity_for(tall), atol=10 * rows * finfo(tall.dtype).eps):
        return tall.clone()
    packed, scales = aten.geqrf(tall)
    signs = packed.diagonal(0, -2, -1).sgn().unsqueeze(-2)
    square: Tensor = aten.linalg_householder_product(packed, scales) * signs
    return square


class _Orthogonal(Module):
    """With a `base`, the map gives only the rotation away from that."""

    __constants__ = ["orthogonal_map", "use_trivialization", "is_wide"]

    def __init__(self, weight: Tensor, orthogonal_map: str, use_trivialization: bool) -> None:
        super().__init__()
        self.orthogonal_map, self.use_trivialization = orthogonal_map, use_trivialization
        self.shape, self.is_wide = weight.shape, weight.size(-2) < weight.size(-1)
        if use_trivialization:
            self.register_buffer("base", None)

    def _tall(self, matrix: Tensor) -> Tensor:
        return matrix.mT if self.is_wide else matrix

    def forward(self, packed: Tensor) -> Tensor:
        tall = self._tall(packed)
        if self.orthogonal_map == "householder":
            columns = _from_reflectors(tall)
        else:
            lower = F.pad(tall.tril(), [0, tall.size(-2) - tall.size(-1)])
            skew = lower - lower.mH
            if self.orthogonal_map == "cayley":
                identity = _identity_for(skew)
                square = aten.linalg_solve(identity - skew / 2, identity + skew / 2)
            else:
                square = aten.matrix_exp(skew)
            columns = square[..., : tall.size(-1)]
        return self._tall(self.base @ columns if self.use_trivialization else columns)

    def right_inverse(self, value: Tensor) -> Tensor:
        if value.shape != self.shape:
            raise ValueError(f"Expected matrices of shape {self.shape}, but got {value.shape}")
        if self.use_trivialization:
            self.base = _completed(self._tall(value))
            start: Tensor = aten.zeros_like(value)  # which every map takes to the identity
            start.diagonal(0, -2, -1).fill_(-1.0)
            return start
        if self.orthogonal_map != "householder":
            raise NotImplementedError(
                f"assigning to '{self.orthogonal_map}' needs use_trivialization"
            )
        return self._tall(_to_reflectors(self._tall(value)))


def orthogonal(
    module: M,
    name: str = "weight",
    orthogonal_map: str | None = None,
    *,
    use_trivialization: bool = True,
) -> M:
    """Keep the rows of a weight orthonormal, or its columns if those are fewer."""
    weight = _weight_of(module, name)
    if weight.ndim < 2:
        raise ValueError(f"Expected a matrix or a batch of them, but got {weight.ndim} dimensions")
    is_square = weight.size(-2) == weight.size(-1)
    chosen = orthogonal_map or ("matrix_exp" if is_square or weight.is_complex() else "householder")
    if chosen not in _ORTHOGONAL_MAPS:
        raise ValueError(f"orthogonal_map must be one of {', '.join(_ORTHOGONAL_MAPS)}")
    if chosen == "householder" and weight.is_complex():
        raise ValueError("the householder map takes real weights only")
    return register_parametrization(
        module, name, _Orthogonal(weight, chosen, use_trivialization), unsafe=True
    )
