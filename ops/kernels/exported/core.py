"""ATen's inner operators, which `run_decompositions()` leaves in the place of the public ones."""

from __future__ import annotations

from embervm.ops.core.dtypes import Array
from embervm.ops.core.generator import Generator
from embervm.ops.core.tensor import Tensor
from embervm.ops.dispatch.functions import aten
from embervm.ops.kernels.linalg.matrices import raise_failures
from embervm.ops.registry.operator import Heap, Tag
from embervm.ops.registry.table import composite, op, primitive, synonym

_TRACKED = "Tensor input, Tensor? weight, Tensor? bias, Tensor running_mean, Tensor running_var"
_GRID = "Tensor self, int[] bins, *, float[]? range=None, Tensor? weight=None, bool density=False)"
_BAGS = (
    "Tensor weight, Tensor indices, Tensor offsets, bool scale_grad_by_freq=False, int mode=0, "
    "bool sparse=False, Tensor? per_sample_weights=None, bool include_last_offset=False, "
    "int padding_idx=-1) -> (Tensor, Tensor, Tensor, Tensor)"
)

synonym("aten::item", "aten::_local_scalar_dense")
synonym("aten::storage_offset", "aten::sym_storage_offset")
synonym("aten::is_contiguous", "aten::sym_is_contiguous")
synonym("aten::cdist", "aten::_cdist_forward")
synonym("aten::pdist", "aten::_pdist_forward")


@composite("aten::lift_fresh_copy(Tensor self) -> Tensor")
def lift_fresh_copy(self: Tensor) -> Tensor:
    return self.clone()


@composite(
    f"aten::_native_batch_norm_legit_functional({_TRACKED}, bool training, float momentum, "
    "float eps) -> (Tensor, Tensor, Tensor, Tensor running_mean_out, Tensor running_var_out)"
)
def batch_norm_functional(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor,
    running_var: Tensor,
    training: bool,
    momentum: float,
    eps: float,
) -> tuple[Tensor, ...]:
    statistics = running_mean.clone(), running_var.clone()
    results = aten.native_batch_norm(input, weight, bias, *statistics, training, momentum, eps)
    return *results, *statistics


@composite(
    f"aten::_batch_norm_with_update_functional({_TRACKED}, float momentum, float eps) "
    "-> (Tensor, Tensor, Tensor, Tensor, Tensor running_mean_out, Tensor running_var_out)"
)
def batch_norm_with_update_functional(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor,
    running_var: Tensor,
    momentum: float,
    eps: float,
) -> tuple[Tensor, ...]:
    statistics = running_mean.clone(), running_var.clone()
    results = aten._batch_norm_with_update(input, weight, bias, *statistics, momentum, eps)
    return *results, *statistics


@composite(
    "aten::rrelu_with_noise_functional(Tensor self, Tensor noise, Scalar lower=0.125, Scalar "
    "upper=0.33333333333333331, bool training=False, Generator? generator=None) "
    "-> (Tensor, Tensor noise_out)",
    tags={Tag.nondeterministic_seeded},
    active=lambda training: training,
)
def rrelu_functional(
    self: Tensor,
    noise: Tensor,
    lower: float,
    upper: float,
    training: bool,
    generator: Generator | None,
) -> tuple[Tensor, Tensor]:
    slopes = noise.clone()
    return aten.rrelu_with_noise(self, slopes, lower, upper, training, generator), slopes


@composite(f"aten::_histogramdd_from_bin_cts({_GRID} -> Tensor")
def histogram_counts(
    self: Tensor, bins: list[int], range: list[float] | None, weight: Tensor | None, density: bool
) -> Tensor:
    counts: Tensor = aten.histogramdd(self, bins, range, weight, density)[0]
    return counts


@composite(f"aten::_histogramdd_bin_edges({_GRID} -> Tensor[]")
def histogram_edges(
    self: Tensor, bins: list[int], range: list[float] | None, weight: Tensor | None, density: bool
) -> list[Tensor]:
    return list(aten.histogramdd(self, bins, range, weight, density)[1])


@composite(f"aten::_embedding_bag({_BAGS}", f"aten::_embedding_bag_forward_only({_BAGS}")
def embedding_bag(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool,
    mode: int,
    sparse: bool,
    per_sample_weights: Tensor | None,
    include_last_offset: bool,
    padding_idx: int,
) -> tuple[Tensor, ...]:
    options = scale_grad_by_freq, mode, sparse, per_sample_weights, include_last_offset
    padding = None if padding_idx < 0 else padding_idx
    return tuple(aten.embedding_bag(weight, indices, offsets, *options, padding))


@op("aten::_linalg_check_errors(Tensor info, str api_name, *, bool is_matrix) -> ()", grads={})
def check_errors(info: Array, api_name: str, is_matrix: bool) -> None:
    reason = "not positive-definite" if "cholesky" in api_name else "singular"
    raise_failures(api_name, info, f"the matrix is {reason}, as step {{}} shows")


@primitive("aten::_print(str s) -> ()", writes={Heap.OUTSIDE})
def print_text(s: str) -> None:
    print(s)
