"""The generator, the random operators and dropout."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from gradients import check_gradients

import embervm

DROPOUTS = ("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")


@pytest.fixture(autouse=True)
def seeded():
    with embervm.random.fork_rng():
        embervm.manual_seed(0)
        yield


def test_seed_gives_pytorchs_first_numbers():
    assert embervm.rand(3).tolist() == pytest.approx([0.4962566, 0.7682218, 0.0884774], abs=1e-7)
    assert embervm.manual_seed(0) is embervm.default_generator
    assert embervm.randn(3).tolist() == pytest.approx([1.5409961, -0.2934289, -2.1787894])
    embervm.manual_seed(0)
    assert embervm.randn(16)[:2].tolist() == pytest.approx([-1.1258398, -1.1523602])
    embervm.manual_seed(0)
    assert embervm.randint(10, [4]).tolist() == [4, 9, 3, 0]
    embervm.manual_seed(0)
    assert embervm.randperm(5).tolist() == [4, 0, 1, 3, 2]


DRAWS = {
    "rand": lambda t: t.rand(700, dtype=t.float64),
    "rand of halves": lambda t: t.rand(5000, dtype=t.float16),
    "randn of a few": lambda t: t.randn(7),
    "randn of blocks": lambda t: t.randn(37),
    "randn of halves": lambda t: t.randn(37, dtype=t.float16),
    "randn of complex": lambda t: t.randn(9, dtype=t.complex64),
    "strided normal_": lambda t: t.empty(5, 7).t().normal_(1, 2),
    "strided uniform_": lambda t: t.empty(5, 7).t().uniform_(-2, 3),
    "wide randint": lambda t: t.randint(-3, 2**28, [9]),
    "random_": lambda t: t.empty(9, dtype=t.int32).random_(),
    "bernoulli": lambda t: t.bernoulli(t.rand(5, 7).t()),
    "geometric_": lambda t: t.empty(9).geometric_(0.3),
    "cauchy_": lambda t: t.empty(9).cauchy_(),
    "log_normal_": lambda t: t.empty(9).log_normal_(),
    "multinomial": lambda t: t.multinomial(t.rand(3, 9), 5, True),
    "rrelu": lambda t: t.rrelu(t.randn(9), training=True),
    "state": lambda t: (t.randn(3), t.get_rng_state())[1],
}


@pytest.mark.torch
@pytest.mark.parametrize("name", DRAWS)
def test_stream_is_pytorchs(name):
    import torch

    found = []
    for library in (embervm, torch):
        library.manual_seed(5)
        found.append([*DRAWS[name](library).flatten().tolist(), library.randn(1).item()])
    assert found[0] == pytest.approx(found[1], rel=1e-5, abs=1e-6)


@pytest.mark.parametrize(
    ("draw", "mean", "deviation"),
    [
        (lambda x: x.uniform_(-1, 3), 1, 4 / 12**0.5),
        (lambda x: x.normal_(1, 2), 1, 2),
        (lambda x: x.bernoulli_(0.2), 0.2, 0.4),
        (lambda x: x.exponential_(2), 0.5, 0.5),
        (lambda x: x.geometric_(0.75), 4 / 3, 2 / 3),
        (lambda x: x.log_normal_(1, 2).log(), 1, 2),
        (lambda x: embervm.poisson(x * 4), 4, 2),
        (lambda x: embervm.binomial(x * 16, x / 2), 8, 2),
        (lambda x: embervm._standard_gamma(x * 4), 4, 2),
        (lambda x: embervm.multinomial(embervm.tensor([1.0, 0, 1]), len(x), True), 1, 1),
        (lambda x: embervm.alpha_dropout(x.normal_(), 0.3, True), 0, 1),
    ],
)
def test_moments(draw, mean, deviation):
    values = draw(embervm.ones(20_000)).numpy()
    assert (values.mean(), values.std()) == pytest.approx((mean, deviation), abs=0.04 * deviation)


def test_multinomial_without_replacement_takes_each_once():
    chosen = embervm.multinomial(embervm.tensor([[1.0, 0, 5, 2]] * 50), 3)
    assert {tuple(sorted(row)) for row in chosen.tolist()} == {(0, 2, 3)}


def test_state_survives_pickling_in_the_middle_of_a_pair():
    generator = embervm.Generator().manual_seed(-1)
    embervm.randn(3, generator=generator)
    twin = pickle.loads(pickle.dumps(generator))
    assert twin.initial_seed() == 2**64 - 1
    assert embervm.randn(4, generator=twin).equal(embervm.randn(4, generator=generator))


def test_threads_share_one_stream():
    def draw(generator, count):
        return embervm.randint(2**20, [count], generator=generator).tolist()

    shared = embervm.Generator()
    with ThreadPoolExecutor(4) as pool:
        parts = list(pool.map(draw, [shared] * 40, [50] * 40))
    assert sorted(np.ravel(parts)) == sorted(draw(embervm.Generator(), 2000))
    assert shared.draws() == 0


@pytest.mark.parametrize("name", [name + suffix for name in DROPOUTS for suffix in ("", "_")])
def test_resting_dropout_returns_its_input(name):
    x, state = embervm.ones(2, 3, requires_grad=True), embervm.get_rng_state()
    assert getattr(embervm, name)(x, 0.5, False) is x
    assert getattr(embervm, name)(x, 0.0, True) is x
    assert embervm.get_rng_state().equal(state)


@pytest.mark.parametrize("name", [*DROPOUTS, "dropout_", "rrelu", "rrelu_"])
def test_training_is_the_same_on_the_tape_and_differentiable(name):
    def layer(x):
        embervm.manual_seed(1)
        options = {"training": True} if "rrelu" in name else {"p": 0.4, "train": True}
        return getattr(embervm, name)(x.clone(), **options)

    x = embervm.randn(2, 3, 2, dtype=embervm.float64)
    assert layer(x).equal(layer(x.clone().requires_grad_()))
    assert not layer(x).equal(x)
    check_gradients(layer, x.numpy())


def test_feature_dropout_drops_whole_channels():
    rows = embervm.feature_dropout(embervm.ones(4, 5, 3), 0.75, True).view(-1, 3).tolist()
    assert set(map(tuple, rows)) == {(0, 0, 0), (4, 4, 4)}


@pytest.mark.parametrize(
    ("call", "phrase"),
    [
        (lambda: embervm.dropout(embervm.ones(2), 1.5, False), "between 0 and 1"),
        (lambda: embervm.rand(2, dtype=embervm.int64), "not implemented for 'Long'"),
        (lambda: embervm.ones(2).uniform_(1, 0), "from=1 > to=0"),
        (lambda: embervm.ones(2).normal_(0, -1), "std >= 0"),
        (lambda: embervm.randint(3, 3, [1]), "less than 'to'"),
        (lambda: embervm.randint(300, [1], dtype=embervm.uint8), "out of bounds"),
        (lambda: embervm.ones(1).expand(3).uniform_(), "single memory location"),
        (lambda: embervm.multinomial(embervm.zeros(2), 1), "sum of probabilities"),
        (lambda: embervm.set_rng_state(embervm.get_rng_state() * 0), "Invalid"),
    ],
)
def test_refusal(call, phrase):
    with pytest.raises(RuntimeError, match=phrase):
        call()
