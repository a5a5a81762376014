"""Hot calls are specialised, and still follow whatever they assumed when that changes."""

import threading
from typing import Any

import numpy as np
import pytest
from sampling import floats, integers

import embervm as torch
from embervm import Tensor, nn
from embervm.vm.specialise.gradients import Derivative


def variants(function):
    """Those of the whole function and of its pieces."""
    return [line for line in torch.jit.explain(function).splitlines() if "a variant has" in line]


def same(got, expected):
    np.testing.assert_allclose(got.numpy(force=True), expected.numpy(force=True), 1e-5, 1e-6)


class Stream(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)
        self.gain = 2.0
        self.offsets = [floats(4, seed=1).clone()]
        self.state = torch.zeros(1, 4)
        self.register_buffer("total", torch.zeros(2, 4))

    def forward(self, x):
        y = torch.tanh(self.layer(x) * self.gain + self.state)
        for offset in self.offsets:
            y = y + offset
        self.state = y[-1:]
        self.total[1].add_(y.sum(0))
        return -y if self.training else y


def change_weight(module):
    module.layer.weight.mul_(0.5)


def change_weight_through_numpy(module):
    module.layer.weight.numpy()[0, 0] = 3


def change_weight_through_data(module):
    module.layer.bias.data.add_(1)


def replace_weight(module):
    module.layer.weight = nn.Parameter(torch.eye(4))


def change_number(module):
    module.gain = -1.0


def change_list(module):
    module.offsets = [torch.ones(4), torch.ones(4)]


@pytest.mark.parametrize(
    "change",
    [
        change_weight,
        change_weight_through_numpy,
        change_weight_through_data,
        replace_weight,
        change_number,
        change_list,
        nn.Module.eval,
    ],
)
def test_module_follows_changes_made_after_it_is_hot(engine, change):
    torch.manual_seed(0)
    plain = Stream()
    torch.manual_seed(0)
    scripted = torch.jit.script(Stream())
    with torch.no_grad():
        for step in range(12):
            if step == 6:
                assert variants(scripted.forward) or engine == "interpreter"
                change(plain), change(scripted)
            x = floats(3, 4, seed=step)
            same(scripted(x), plain(x))
    same(scripted.total, plain.total)


def test_results_are_fresh_and_views_stay_views(engine):
    @torch.jit.script
    def parts(x: Tensor):
        y = x * 2
        return torch.zeros(2), y, y[0], x[1], y.t()[1:]

    x = floats(2, 3)
    for _ in range(5):
        zeros, whole, row, given, column = parts(x)
        assert zeros.tolist() == [0, 0]
        zeros += 1
        row.fill_(7)
        assert whole[0].tolist() == [7, 7, 7]
        assert column[0, 0] == 7
        assert np.shares_memory(given.numpy(), x.numpy())


def test_branches_on_values_and_shapes_from_values_are_never_fixed(engine):
    @torch.jit.script
    def magnitude(x: Tensor):
        return x if x.sum() > 0 else -x

    @torch.jit.script
    def positives(x: Tensor):
        return x[x > 0].size(0)

    for sign in (1, 1, 1, 1, -1, 1, -1):
        assert magnitude(torch.ones(2) * sign).tolist() == [1, 1]
        assert positives(torch.ones(2) * sign) == 1 + sign


def test_an_error_in_a_hot_call_keeps_its_place(engine):
    @torch.jit.script
    def rows(table: Tensor, index: Tensor):
        return table.index_select(0, index) + 1

    for _ in range(5):
        rows(floats(3, 2), integers(4))
    with pytest.raises(IndexError) as caught:
        rows(floats(3, 2), integers(4) + 3)
    assert "table.index_select(0, index)" in caught.value.__notes__[0]


def test_changing_sizes_make_a_bounded_number_of_variants(engine):
    @torch.jit.script
    def total(x: Tensor):
        return x.sum() / x.size(0)

    for size in range(1, 40):
        for _ in range(4):
            assert total(torch.ones(size)) == 1
    assert len(variants(total)) == 2 * (engine != "interpreter")  # for 1, and for the rest


def test_gradients_flow_after_calls_without_them(engine):
    scripted = torch.jit.script(nn.Linear(2, 1).requires_grad_(False))
    for _ in range(5):
        assert not scripted(torch.ones(2)).requires_grad
    scripted.requires_grad_(True)
    scripted(torch.ones(2)).backward()
    assert scripted.weight.grad.tolist() == [[1, 1]]


def test_threads_share_a_hot_module(engine):
    plain = nn.Sequential(nn.Linear(8, 64), nn.GELU(), nn.Linear(64, 2))
    scripted, results = torch.jit.script(plain), {}

    @torch.no_grad()
    def work(seed):
        results[seed] = [scripted(floats(3, 8, seed=seed)) for _ in range(50)]

    threads = [threading.Thread(target=work, args=(seed,)) for seed in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for seed in range(8):
        for result in results[seed]:
            same(result, plain(floats(3, 8, seed=seed)))


class Gate(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = 0
        self.level = 0.0
        self.last = torch.zeros(2)

    def forward(self, x, lengths):
        self.calls += 1
        kept = x[: int(lengths.max())]
        self.last = x[:2] + self.calls
        if bool((kept < 0).any()):
            kept = -kept
        self.level = 0.5 * self.level + float(kept.mean())
        return kept / float(x.norm()), self.calls, self.level


def test_numbers_from_tensors_and_counters_are_found_anew(engine):
    plain, scripted = Gate(), torch.jit.script(Gate())
    rare = {20: (-1, 3), 22: (1, 2), **dict.fromkeys(range(30, 60), (-1, 4))}
    for step in range(60):
        sign, length = rare.get(step, (1, 3))
        args = floats(5, seed=step).abs() * sign, torch.tensor([1, length])
        (got, *numbers), (expected, *wanted) = scripted(*args), plain(*args)
        same(got, expected), same(scripted.last, plain.last)
        assert numbers == pytest.approx(wanted)
        if step in (19, 29, 59):
            assert len(variants(scripted.forward)) == (engine != "interpreter")


def test_a_wrong_guess_repeats_no_write(engine):
    @torch.jit.script
    def early(x: Tensor, total: Tensor):
        total.add_(1)
        return 1 if x.sum() > 0 else 2

    @torch.jit.script
    def late(x: Tensor, total: Tensor):
        result = 1 if x.sum() > 0 else 2
        total.add_(1)
        return result

    for function in (early, late):
        total, signs = torch.zeros(1), [1, 1, 1, 1, -1, 1, -1]
        assert [function(torch.ones(2) * sign, total) for sign in signs] == [1, 1, 1, 1, 2, 1, 2]
        assert total == 7


def test_a_branch_that_keeps_changing_is_split(engine):
    @torch.jit.script
    def scaled(x: Tensor):
        return x * 2 + 1 if x.sum() > 0 else x * 3 - 1

    for step in range(20):
        assert scaled(torch.ones(1) * (-1) ** step).tolist() == [[3], [-4]][step % 2]
    assert "values that keep changing" in torch.jit.explain(scaled) or engine == "interpreter"


def test_whether_two_arguments_are_one_tensor_is_asked_each_time(engine):
    @torch.jit.script
    def relation(a: Tensor, b: Tensor):
        c = a + 1
        return a is b, c is c.mul_(2), c is not a, 1 if a is b else 2

    x, y = torch.ones(2), torch.ones(2)
    for other in (x, x, x, x, y, x, y):
        assert relation(x, other) == (other is x, True, True, 1 + (other is y))
    assert variants(relation) or engine == "interpreter"


def test_containers_that_keep_changing_keep_their_type_and_identity(engine):
    @torch.jit.script
    def described(x: Tensor, value: Any, first: list[int], second: list[int]):
        return x + 1, torch.jit.isinstance(value, list[int]), first is second

    for n in range(1, 8):
        assert described(floats(2), [1] * n, items := [2] * n, list(items))[1:] == (True, False)


def test_a_cleanup_still_runs_when_a_hot_call_fails(engine):
    class Careful(nn.Module):
        def __init__(self):
            super().__init__()
            self.failures = 0

        def forward(self, x, index):
            is_done = False
            try:
                x = x.index_select(0, index)
                is_done = True
            finally:
                if not is_done:
                    self.failures += 1
            return x

    scripted = torch.jit.script(Careful())
    for _ in range(5):
        scripted(floats(3), integers(2))
    with pytest.raises(IndexError):
        scripted(floats(3), integers(2) + 5)
    assert scripted.failures == 1


def test_an_operator_that_is_called_for_its_error_is_kept(engine):
    @torch.jit.script
    def is_definite(x: Tensor):
        try:
            torch.linalg.cholesky(x)
        except RuntimeError:
            return False
        return True

    signs = [1, 1, 1, 1, -1, 1]
    assert [is_definite(torch.eye(2) * sign) for sign in signs] == [sign > 0 for sign in signs]
    assert variants(is_definite) or engine == "interpreter"


def test_state_may_be_a_tuple(engine):
    class Recurrent(nn.Module):
        def __init__(self):
            super().__init__()
            torch.manual_seed(0)
            self.cell = nn.LSTMCell(2, 3)
            self.state = (torch.zeros(1, 3), torch.zeros(1, 3))

        def forward(self, x):
            self.state = self.cell(x, self.state)
            return self.state[0]

    plain, scripted = Recurrent(), torch.jit.script(Recurrent())
    with torch.no_grad():
        for step in range(8):
            same(scripted(floats(1, 2, seed=step)), plain(floats(1, 2, seed=step)))
    assert len(variants(scripted.forward)) == (engine != "interpreter")


def test_a_composite_under_no_grad_stays_off_the_callers_tape(engine):
    @torch.jit.script
    def distance(x, target):
        with torch.no_grad():
            plain = torch.nn.functional.l1_loss(x, target, reduction="none")
            rows = torch.cdist(x, target)
        return plain, rows, x * plain

    x, target = floats(4, 4).requires_grad_(), floats(4, 4, seed=1)
    for _ in range(3):
        results = distance(x, target)
        assert [each.requires_grad for each in results] == [False, False, True]
        same(torch.autograd.grad(results[2].sum(), x)[0], (x - target).abs())


def test_a_composite_without_autocast_is_not_cast_by_the_callers(engine):
    @torch.jit.script
    def products(x, w):
        with torch.autocast("cpu", enabled=False):
            exact = torch.einsum("ij,kj->ik", x, w)
            form = torch.bilinear(x, x, w[:, :, None].expand(4, 4, 4), None)
        return exact, form, x @ w

    x, w = floats(4, 4), floats(4, 4, seed=1)
    for _ in range(3):
        with torch.autocast("cpu"):
            results = products(x, w)
        assert [each.dtype for each in results] == [torch.float32, torch.float32, torch.bfloat16]
        same(results[0], x @ w.T)


def test_a_backward_pass_that_cannot_be_recorded_does_not_nest(engine, monkeypatch):
    def plain(x, i):
        return (x.tanh() - x[:, 0][:, None])[i > 1].sum(0).sin()

    built, build = [], Derivative.graph
    monkeypatch.setattr(Derivative, "graph", lambda *args: built.append(args) or build(*args))
    scripted, sizes = torch.jit.script(plain), [5, 9, 21, 5, 1, 0, 13, 33, 9, 7]
    for size in sizes:
        x, i = floats(size, 3).clone().requires_grad_(), integers(size, high=size)
        found, expected = (torch.autograd.grad(f(x, i).sum(), x)[0] for f in (scripted, plain))
        same(found, expected)
    assert len(built) <= len(sizes)
