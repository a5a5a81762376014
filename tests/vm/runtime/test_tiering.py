"""Moving up: one variant for all sizes, pieces, gradients, and how users see and steer that."""

import gc
import itertools
import re
from functools import partial

import numpy as np
import pytest
from sampling import floats, integers

import embervm as torch
from embervm import Tensor, nn
from embervm.tools.cli.main import main
from embervm.vm.runtime import background, tiering

pytest.importorskip("llvmlite")


@pytest.fixture(autouse=True)
def default_engine(monkeypatch):
    monkeypatch.delenv("EMBERVM_ENGINE", raising=False)
    torch.manual_seed(0)


def calls_served(model):
    return [int(count) for count in re.findall(r"has served (\d+)", torch.jit.explain(model))]


def same(got, expected, tolerance=1e-5):
    np.testing.assert_allclose(got.numpy(force=True), expected.numpy(force=True), 0, tolerance)


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.layers = nn.Embedding(20, 8), nn.LSTM(8, 12, batch_first=True)

    def forward(self, tokens):
        return self.layers(self.words(tokens))[0].softmax(-1)


@torch.no_grad()
def test_two_examples_compile_every_size():
    scripted = torch.jit.script(plain := Tagger())
    torch.jit.warm_up(scripted, integers(2, 5, high=20), integers(3, 7, high=20))
    (before,) = calls_served(scripted)
    for shape in [(2, 2), (9, 3), (4, 40)]:
        same(scripted(tokens := integers(*shape, high=20)), plain(tokens))
    assert calls_served(scripted) == [before + 3]
    assert "NumPy" not in torch.jit.explain(scripted)


@torch.no_grad()
def test_a_trace_keeps_its_sizes_symbolic():
    def heads(x):
        return x.split(8, 2)[1].view(x.size(0), x.size(1), -1, 4).transpose(1, 2) * 2

    traced = torch.jit.trace(heads, floats(2, 3, 16))
    torch.jit.warm_up(traced, floats(2, 3, 16), floats(3, 5, 16))
    same(traced(x := floats(4, 2, 16)), heads(x))
    assert not re.search("NumPy|it is split", torch.jit.explain(traced))


@pytest.mark.parametrize(("seconds", "first_hot"), [(0.003, 8), (0.1, 3), (1.0, 2)])
def test_a_function_gets_hot_by_its_time(seconds, first_hot, monkeypatch):
    monkeypatch.setattr(tiering, "perf_counter", partial(next, itertools.count(0, seconds)))
    scripted = torch.jit.script(nn.Tanh())
    for _ in range(10):
        scripted(floats(3))
    assert calls_served(scripted) == [11 - first_hot]


def test_warming_up_leaves_no_trace():
    class Counter(nn.Module):
        seen: list[int]

        def __init__(self):
            super().__init__()
            self.calls, self.seen, self.norm = 0, [], nn.BatchNorm1d(3)

        def forward(self, x):
            self.calls += 1
            self.seen.append(x.size(0))
            return self.norm(x) + torch.rand(3)

    model, state = torch.jit.script(Counter()), torch.get_rng_state()
    torch.jit.warm_up(model, floats(4, 3))
    assert (model.calls, model.seen, model.norm.running_mean.tolist()) == (0, [], [0, 0, 0])
    assert torch.equal(torch.get_rng_state(), state)


def test_only_compiled_code_can_be_warmed_up():
    with pytest.raises(TypeError, match="not Linear"):
        torch.jit.warm_up(nn.Linear(2, 2), floats(2))


def test_explain_names_each_line_and_why(capsys):
    @torch.jit.script
    def ranked(x: Tensor):
        y = (x * 2).tanh()
        print(y.size(0))
        return (y + 1).sort()[0] * 3

    torch.jit.warm_up(ranked, floats(5))
    text = torch.jit.explain(ranked)
    assert re.search(r"y = \(x \* 2\).tanh\(\)\n +machine code: mul, tanh", text)
    assert re.search(r"split, as prim::Print has an effect\n.*test_tiering.py:\d+: print", text)
    assert "NumPy, as aten::sort has no formula: sort" in text


class Pair:
    def __init__(self, values: Tensor):
        self.values, self.both, self.length = values, [values, values + 1], values.size(0)


def test_a_variant_makes_its_objects_anew_in_each_call():
    @torch.jit.script
    def paired(x: Tensor):
        pair = Pair(x.tanh() * 2)
        return pair, [pair]

    torch.jit.warm_up(paired, floats(3).requires_grad_(), floats(4).requires_grad_())
    assert "split" not in torch.jit.explain(paired)
    earlier, _ = paired(floats(2).requires_grad_())
    pair, (again,) = paired(x := floats(5).requires_grad_())
    assert pair is again
    assert (earlier.length, pair.length) == (2, 5)
    assert pair.both[0] is pair.values
    pair.both[1].sum().backward()
    same(x.grad, 2 - 2 * x.tanh() ** 2)


def test_a_mode_that_outlives_the_call_is_set_between_pieces():
    @torch.jit.script
    def switching(x: Tensor):
        y = (x * 2).tanh()
        torch.set_grad_enabled(False)
        return y, (y + 1) * 3

    def call(x):
        with torch.enable_grad():
            return *switching(x), torch.is_grad_enabled()

    background.settle(lambda: call(floats(3).requires_grad_()))
    assert torch.jit.explain(switching).count("2 of 2 operators") == 2
    y, z, is_on = call(x := floats(3).requires_grad_())
    assert (y.requires_grad, z.requires_grad, is_on) == (True, False, False)
    same(z, ((x * 2).tanh() + 1) * 3)


@torch.no_grad()
def test_one_split_reaches_into_a_callee(capsys):
    @torch.jit.script
    def inner(x: Tensor):
        for step in range(2):  # a return in a loop keeps it from being inlined
            x = (x + 1).sin()
            if step:
                print(x.size(0))
                return (x - 1).cos()
        return x

    @torch.jit.script
    def outer(x: Tensor):
        return inner((x * 2).tanh()).exp() / 3

    torch.jit.warm_up(outer, floats(3), floats(4))
    assert torch.jit.explain(outer).count("it is split") == 1
    capsys.readouterr()
    got = outer(x := floats(5))
    assert capsys.readouterr().out == "5\n"
    same(got, ((((x * 2).tanh() + 1).sin() + 1).sin() - 1).cos().exp() / 3)


@pytest.mark.parametrize("is_on", [True, False])
def test_compiling_leaves_the_collector_as_it_was(is_on):
    (gc.enable if is_on else gc.disable)()
    try:
        torch.jit.warm_up(torch.jit.script(nn.Tanh()), floats(3))
        assert gc.isenabled() is is_on
    finally:
        gc.enable()


def test_the_command_explains_a_call(tmp_path, capsys):
    torch.jit.script(nn.Sequential(nn.Linear(4, 4), nn.ReLU())).save(tmp_path / "model.pt")
    assert main(["explain", str(tmp_path / "model.pt"), "random:2x4"]) == 0
    assert "2 of 2 operators in 1 region of machine code" in capsys.readouterr().out


def test_optimized_execution_can_be_turned_off(engine):
    scripted = torch.jit.script(nn.Linear(3, 3))
    torch.jit.warm_up(scripted, floats(3))
    before = calls_served(scripted)
    with torch.jit.optimized_execution(False):
        assert scripted(floats(3)).grad_fn.label != "CompiledBackward"
    assert calls_served(scripted) == before


@torch.no_grad()
def test_variants_share_one_packed_weight():
    from embervm.vm.native.tensor import memory

    scripted, before = torch.jit.script(nn.Linear(64, 64)), set(memory._derived)
    for shape in [(2, 64), (1, 64), (3, 5, 64)]:
        torch.jit.warm_up(scripted, floats(*shape))
    assert len(calls_served(scripted)) == 3
    assert len(set(memory._derived) - before) == 1


def hot_network():
    plain = nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 2))
    torch.jit.warm_up(scripted := torch.jit.script(plain), floats(4, 3).requires_grad_())
    return plain, scripted


def test_a_hot_result_has_gradients_of_any_order():
    def second_order(model):
        x = floats(4, 3).requires_grad_()
        (first,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
        return first, *torch.autograd.grad((first**2).sum(), [x, next(model.parameters())])

    plain, scripted = hot_network()
    assert scripted(floats(4, 3).requires_grad_()).grad_fn.label == "CompiledBackward"
    for pair in zip(second_order(scripted), second_order(plain), strict=True):
        same(*pair)


def test_a_hot_result_makes_autograds_checks():
    _, scripted = hot_network()
    loss = scripted(floats(4, 3).requires_grad_()).sum()
    loss.backward(retain_graph=True), loss.backward()
    with pytest.raises(RuntimeError, match="second time"):
        loss.backward()
    loss = scripted(x := floats(4, 3).requires_grad_()).sum()
    x.detach().mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_training_is_not_recorded_again_for_each_step(engine):
    def trained(model):
        optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
        for step in range(12):
            optimiser.zero_grad()
            (model(floats(4, 3, seed=step)) ** 2).sum().backward()
            optimiser.step()
        return next(model.parameters())

    models = []
    for _ in range(2):
        torch.manual_seed(0)
        models.append(nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 2)))
    same(trained(scripted := torch.jit.script(models[0])), trained(models[1]))
    assert engine == "interpreter" or max(calls_served(scripted)) > 8


@torch.no_grad()
@pytest.mark.parametrize("outlier", [float("nan"), float("inf"), 1e30, 3e3])
def test_one_pixel_spoils_only_its_neighbours(outlier):
    scripted = torch.jit.script(plain := nn.Conv2d(32, 32, 3, padding=1))
    torch.jit.warm_up(scripted, image := floats(1, 32, 16, 16))
    image[0, 20, 5, 5] = outlier
    is_far = torch.ones(16, 16, dtype=torch.bool)
    is_far[4:7, 4:7] = False
    same(scripted(image)[..., is_far], plain(image)[..., is_far], 2e-5)


@torch.no_grad()
def test_a_buffer_may_be_passed_as_the_argument(engine):
    class Doubler(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("state", torch.ones(2))

        def forward(self, x):
            self.state.mul_(2)
            return x + 1

    plain, scripted = Doubler(), torch.jit.script(Doubler())
    for step in range(8):
        pair = [model(model.state if step > 4 else torch.ones(2)) for model in (scripted, plain)]
        same(*pair)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.float16])
@torch.no_grad()
def test_other_floats_round_as_the_kernels_do(dtype):
    @torch.jit.script
    def chain(x: Tensor, y: Tensor):
        return (x * y + x) / y - x * 3

    x, y = (floats(37, seed=seed).to(dtype) for seed in range(2))
    cold = chain(x, y)
    torch.jit.warm_up(chain, x, y)
    assert "machine code: mul" in torch.jit.explain(chain)
    assert torch.equal(chain(x, y), cold)
