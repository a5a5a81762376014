"""Random tensors, and seeding."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from embervm.ops.core.dtypes import Array, int64, is_floating, numpy_dtype, result_type, widened
from embervm.ops.core.errors import require
from embervm.ops.core.generator import Generator, default_generator
from embervm.ops.dispatch.functions import aten
from embervm.ops.kernels.builtins.numbers import wrap
from embervm.ops.kernels.random.drawing import (
    coin_flips,
    exact_integers,
    fill,
    fill_integers,
    fill_normal,
    fill_uniform,
    in_memory_order,
    random_op,
    require_floats,
)
from embervm.ops.registry.operator import Heap, Kernel, Tag
from embervm.ops.registry.table import F, primitive

_SOURCE = "Generator? generator=None"
_PLACE = "Layout? layout=None, Device? device=None, bool? pin_memory=None"
_NEW = f"*, {_SOURCE}, ScalarType? dtype=None, {_PLACE}"
_NEW_INTEGERS = f"*, {_SOURCE}, ScalarType? dtype=4, {_PLACE}"
_LIKE = f"{_NEW}, MemoryFormat? memory_format=None"


def _zero(*names: str) -> dict[str, Kernel]:
    """A draw stays in the graph, but no gradient flows through it."""
    return dict.fromkeys(names, lambda grad: aten.zeros_like(grad))


def _overwriting(name: str, parameters: str = "", **facts: Any) -> Callable[[F], F]:
    schema = f"aten::{name}(Tensor(a!) self, {parameters}*, {_SOURCE}) -> Tensor(a!)"
    return random_op(schema, **{"grads": _zero("self"), **facts})


def _empty(size: list[int], dtype: int | None) -> Array:
    return np.empty(size, numpy_dtype(dtype))


def _empty_like(self: Array, dtype: int | None, memory_format: int | None = None) -> Array:
    element = numpy_dtype(dtype, self.dtype)
    return np.empty_like(self, element, order="C" if memory_format == 0 else "K")


# Seeding

_RESEEDS = {Heap.GENERATOR}


@primitive("aten::manual_seed(int seed) -> ()", writes=_RESEEDS)
def manual_seed(seed: int) -> None:
    default_generator.manual_seed(seed)


@primitive("aten::Generator(*, Device? device=None, int? seed=None) -> Generator", writes=_RESEEDS)
def new_generator(seed: int | None) -> Generator:
    return Generator() if seed is None else Generator().manual_seed(seed)


primitive(
    "aten::manual_seed.generator(Generator(a!) self, int seed) -> Generator(a!)", writes=_RESEEDS
)(lambda self, seed: self.manual_seed(seed))
primitive("aten::seed(Generator(a!) self) -> int", writes=_RESEEDS)(lambda self: wrap(self.seed()))
primitive("aten::initial_seed(Generator self) -> int", writes=_RESEEDS)(
    lambda self: wrap(self.initial_seed())
)

# Uniform


@random_op(f"aten::rand(int[] size, {_NEW}) -> Tensor")
def rand(size: list[int], generator: Generator, dtype: int | None) -> Array:
    return fill_uniform(_empty(size, dtype), 0, 1, generator)


@random_op(f"aten::rand_like(Tensor self, {_LIKE}) -> Tensor", grads={})
def rand_like(
    self: Array, generator: Generator, dtype: int | None, memory_format: int | None
) -> Array:
    return fill_uniform(_empty_like(self, dtype, memory_format), 0, 1, generator)


@_overwriting("uniform_", "float from=0., float to=1., ")
def uniform_(self: Array, from_: float, to: float, generator: Generator) -> Array:
    return fill_uniform(self, from_, to, generator)


# Normal


@random_op(
    f"aten::randn(int[] size, {_NEW}) -> Tensor",
    f"aten::normal.float_float(float mean, float std, int[] size, {_NEW}) -> Tensor",
)
def randn(
    size: list[int], generator: Generator, dtype: int | None, mean: float = 0, std: float = 1
) -> Array:
    return fill_normal(_empty(size, dtype), mean, std, generator)


@random_op(f"aten::randn_like(Tensor self, {_LIKE}) -> Tensor", grads={})
def randn_like(
    self: Array, generator: Generator, dtype: int | None, memory_format: int | None
) -> Array:
    return fill_normal(_empty_like(self, dtype, memory_format), 0, 1, generator)


@_overwriting("normal_", "float mean=0., float std=1., ")
def normal_(self: Array, mean: float, std: float, generator: Generator) -> Array:
    return fill_normal(self, mean, std, generator)


@random_op(
    f"aten::normal.Tensor_float(Tensor mean, float std=1., *, {_SOURCE}) -> Tensor",
    f"aten::normal.float_Tensor(float mean, Tensor std, *, {_SOURCE}) -> Tensor",
    f"aten::normal.Tensor_Tensor(Tensor mean, Tensor std, *, {_SOURCE}) -> Tensor",
    grads=_zero("mean", "std"),
)
def normal(mean: Array, std: Array, generator: Generator) -> Array:
    require(not np.iscomplexobj(std), "normal expects standard deviation to be non-complex")
    require(np.all(std >= 0), "normal expects all elements of std >= 0.0")
    element = (mean if isinstance(mean, np.ndarray) else std).dtype
    noise = fill_normal(np.empty(np.broadcast(mean, std).shape, element), 0, 1, generator)
    return (noise * std + mean).astype(element, copy=False)


# Integers


@random_op(
    f"aten::randint(int high, int[] size, {_NEW_INTEGERS}) -> Tensor",
    f"aten::randint.low(int low, int high, int[] size, {_NEW_INTEGERS}) -> Tensor",
)
def randint(
    high: int, size: list[int], generator: Generator, dtype: int | None, low: int = 0
) -> Array:
    return fill_integers(np.empty(size, numpy_dtype(dtype, int64.numpy)), low, high, generator)


@random_op(
    f"aten::randint_like(Tensor self, int high, {_LIKE}) -> Tensor",
    f"aten::randint_like.low_dtype(Tensor self, int low, int high, {_LIKE}) -> Tensor",
    grads={},
)
def randint_like(
    self: Array,
    high: int,
    generator: Generator,
    dtype: int | None,
    memory_format: int | None,
    low: int = 0,
) -> Array:
    return fill_integers(_empty_like(self, dtype, memory_format), low, high, generator)


@_overwriting("random_.from", "int from, int? to, ")
@_overwriting("random_.to", "int to, ")
def random_between(self: Array, to: int | None, generator: Generator, from_: int = 0) -> Array:
    return fill_integers(self, from_, exact_integers(self)[1] + 1 if to is None else to, generator)


@_overwriting("random_")
def random_(self: Array, generator: Generator) -> Array:
    words = generator.words(self.size, wide=self.itemsize == 8)
    limit = exact_integers(self)[1] + 1
    return fill(self, words % limit if limit < 2**64 else words)


@random_op(f"aten::randperm(int n, {_NEW_INTEGERS}) -> Tensor")
def randperm(n: int, generator: Generator, dtype: int | None) -> Array:
    require(n >= 0, "n must be non-negative")
    result = np.empty(n, numpy_dtype(dtype, int64.numpy))
    require(n - 1 <= exact_integers(result)[1], "n is too large for the result tensor type")
    places = np.arange(n - 1)
    partners = places + generator.words(len(places)).view(np.int64) % (n - places)
    order = list(range(n))
    for here, there in enumerate(partners.tolist()):  # each swap depends on those before it
        order[here], order[there] = order[there], order[here]
    result[:] = order
    return result


# Coin flips


@_overwriting("bernoulli_.Tensor", "Tensor p, ", grads=_zero("self", "p"))
def bernoulli_at_rates(self: Array, p: Array, generator: Generator) -> Array:
    require_floats("bernoulli_", p)
    require(((p >= 0) & (p <= 1)).all(), "Expected p_in >= 0 && p_in <= 1 to be true")
    rates = in_memory_order(np.broadcast_to(p, self.shape), self)
    fractions = generator.fractions(self.size, wide=p.itemsize == 8)
    return fill(self, fractions.reshape(rates.shape) < rates)


@_overwriting("bernoulli_.float", "float p=0.5, ")
def bernoulli_(self: Array, p: float, generator: Generator) -> Array:
    return coin_flips(self, p, generator)


@random_op(
    f"aten::bernoulli(Tensor self, *, {_SOURCE}) -> Tensor",
    f"aten::bernoulli.p(Tensor self, float p, *, {_SOURCE}) -> Tensor",
    grads=_zero("self"),
)
def bernoulli(self: Array, generator: Generator, p: float | None = None) -> Array:
    result = np.empty(self.shape, self.dtype)
    if p is None:
        return bernoulli_at_rates(result, self, generator)
    return coin_flips(result, p, generator)


# Distributions that are a function of one uniform or normal number


@_overwriting("exponential_", "float lambd=1., ")
def exponential_(self: Array, lambd: float, generator: Generator) -> Array:
    require(lambd > 0, f"exponential_ expects lambda > 0.0, but found lambda={lambd:g}")
    require(is_floating(self.dtype), "Exponential distribution needs a floating point dtype")
    return fill(self, -np.log1p(-generator.fractions(self.size, wide=True)) / lambd)


@_overwriting("cauchy_", "float median=0., float sigma=1., ")
def cauchy_(self: Array, median: float, sigma: float, generator: Generator) -> Array:
    require(sigma > 0, f"cauchy_ expects sigma > 0.0, but found sigma={sigma:g}")
    require(is_floating(self.dtype), "Cauchy distribution needs a floating point dtype")
    angles = np.pi * (generator.fractions(self.size, wide=True) - 0.5)
    return fill(self, median + sigma * np.tan(angles))


@_overwriting("log_normal_", "float mean=1., float std=2., ")
def log_normal_(self: Array, mean: float, std: float, generator: Generator) -> Array:
    require(std > 0, f"log_normal_ expects std > 0.0, but found std={std:g}")
    require_floats("log_normal_", self)
    return fill(self, np.exp(generator.normals(self.size) * std + mean))


@_overwriting("geometric_", "float p, ")
def geometric_(self: Array, p: float, generator: Generator) -> Array:
    require(0 < p < 1, f"geometric_ expects p to be in (0, 1), but got p={p:g}")
    return fill(self, np.ceil(np.log(generator.fractions(self.size, wide=True)) / np.log1p(-p)))


# Weighted choice


def _first_reaching(totals: Array, targets: Array) -> Array:
    """A binary search in every row at once."""
    found, last = np.zeros(targets.shape, np.int64), totals.shape[1] - 1
    for bit in reversed(range(last.bit_length())):
        further = np.minimum(found + (1 << bit), last)
        found = np.where(np.take_along_axis(totals, further - 1, 1) < targets, further, found)
    return found


@random_op(
    f"aten::multinomial(Tensor self, int num_samples, bool replacement=False, *, {_SOURCE})"
    " -> Tensor",
    tags=(Tag.exact_out,),
    grads={},
)
def multinomial(self: Array, num_samples: int, replacement: bool, generator: Generator) -> Array:
    require(self.ndim in (1, 2), "prob_dist must be 1 or 2 dim")
    require(is_floating(self.dtype), "multinomial only supports floating-point dtypes for input")
    require(num_samples > 0, "cannot sample n_sample <= 0 samples")
    require(
        replacement or num_samples <= self.shape[-1],
        "cannot sample n_sample > prob_dist.size(-1) samples without replacement",
    )
    weights = np.atleast_2d(self).astype(widened(self.dtype), copy=False)
    require(
        ((weights >= 0) & (weights < np.inf)).all(),
        "probability tensor contains either `inf`, `nan` or element < 0",
    )
    require(weights.any(1).all(), "invalid multinomial distribution (sum of probabilities <= 0)")
    if replacement and num_samples > 1:
        totals = weights.cumsum(1)
        targets = generator.fractions(len(weights) * num_samples, wide=True)
        chosen = _first_reaching(totals / totals[:, -1:], targets.reshape(-1, num_samples))
    else:
        # A race: each category arrives after an exponential time, sooner for a larger weight.
        speeds = weights / exponential_(np.empty_like(weights), 1.0, generator)
        if num_samples == 1:
            chosen = speeds.argmax(1, keepdims=True)
        else:
            chosen = np.argsort(-speeds, 1)[:, :num_samples].copy()
    return chosen.reshape(*self.shape[:-1], num_samples)


# Distributions that sample by rejection. NumPy's samplers do that without a loop in Python, so
# their numbers follow the seed but are not PyTorch's.


@random_op(f"aten::poisson(Tensor self, {_SOURCE}) -> Tensor", grads=_zero("self"))
def poisson(self: Array, generator: Generator) -> Array:
    require_floats("poisson", self)
    require((self >= 0).all(), "invalid Poisson rate, expected rate to be non-negative")
    return generator.sample(lambda rng: rng.poisson(self.astype(np.float64))).astype(self.dtype)


@random_op(f"aten::binomial(Tensor count, Tensor prob, {_SOURCE}) -> Tensor", grads={})
def binomial(count: Array, prob: Array, generator: Generator) -> Array:
    require_floats("binomial", count)
    trials, rates = np.maximum(count.astype(np.int64), 0), prob.astype(np.float64).clip(0, 1)
    return generator.sample(lambda rng: rng.binomial(trials, rates)).astype(
        result_type(count, prob)
    )


@random_op(f"aten::_standard_gamma(Tensor self, {_SOURCE}) -> Tensor")
def standard_gamma(self: Array, generator: Generator) -> Array:
    require_floats("_standard_gamma", self)
    drawn = generator.sample(lambda rng: rng.standard_gamma(self.astype(np.float64)))
    return np.maximum(drawn, np.finfo(widened(self.dtype)).tiny).astype(self.dtype)


@random_op(f"aten::_sample_dirichlet(Tensor self, {_SOURCE}) -> Tensor")
def sample_dirichlet(self: Array, generator: Generator) -> Array:
    require_floats("_sample_dirichlet", self)
    shares = standard_gamma(self.astype(np.float64), generator)
    return (shares / shares.sum(-1, keepdims=True)).astype(self.dtype)
