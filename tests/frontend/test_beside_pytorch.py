"""PyTorch's own tensors and modules, at the boundary of compiled code."""

import copy
import gc
import io
import os
import pickle
import signal
import threading
import weakref

import numpy as np
import pytest

import embervm

torch = pytest.importorskip("torch")
pytestmark = [pytest.mark.torch, pytest.mark.filterwarnings("error", "ignore::DeprecationWarning")]
assert_close, F = torch.testing.assert_close, torch.nn.functional


class Scaled(torch.nn.Conv1d):
    def forward(self, x):
        return super().forward(x) * self.weight.size(0)

    def __call__(self, x):
        with torch.profiler.record_function("scaled"):
            return super().__call__(x)

    def train(self, mode=True):
        return super().train(mode)


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.body = torch.nn.Sequential(Scaled(2, 4, 3), torch.nn.BatchNorm1d(4), torch.nn.Tanh())
        self.rnn = torch.nn.GRU(4, 3, batch_first=True)
        self.register_buffer("shift", torch.ones(3))
        self.activation, self.kind = F.softplus, torch.float32

    def forward(self, x):
        steps, _ = self.rnn(self.body(x).transpose(1, 2))
        if isinstance(steps, torch.Tensor):
            steps = steps + torch.zeros(x.size(0), 1, 1, dtype=self.kind)
        return self.activation(steps + self.shift).reshape(x.shape[0], -1)


class Chosen(torch.nn.Module):
    def __init__(self, doubles):
        super().__init__()
        self.forward = self.twice if doubles else self.once

    def once(self, x):
        return x

    def twice(self, x):
        return 2 * x


def test_a_live_module_may_choose_its_forward():
    model = torch.nn.Sequential(Chosen(True), Chosen(False), Chosen(True))
    assert embervm.jit.script(model)(torch.ones(1)).item() == 4


@pytest.fixture
def net():
    torch.manual_seed(0)
    return Net().eval()


@pytest.fixture(params=["script", "trace"])
def compiled(request, net):
    if request.param == "script":
        return embervm.jit.script(net)
    return embervm.jit.trace(net, torch.randn(1, 2, 5))


def test_a_live_module_gives_pytorchs_results_and_an_archive_that_it_loads(net, compiled, engine):
    x = torch.randn(3, 2, 7)
    assert_close(compiled(x), net(x))
    assert list(compiled.state_dict()) == list(net.state_dict())
    assert_close(torch.jit.load(io.BytesIO(compiled.save_to_buffer()))(x), net(x))


def test_later_changes_to_shared_weights_are_seen(net, compiled, engine):
    x, weight = torch.randn(1, 2, 5), net.body[0].weight
    copies = copy.deepcopy(compiled), pickle.loads(pickle.dumps(compiled))
    with torch.no_grad():
        before = net(x)
        for change in (
            lambda: weight.mul_(2),
            lambda: weight.data.add_(1),
            lambda: setattr(weight, "data", torch.randn_like(weight)),
            lambda: net.shift.neg_(),
            lambda: compiled.load_state_dict(Net().state_dict()),
        ):
            change()
            for _ in range(5):
                assert_close(compiled(x), net(x))
        for own in copies:
            assert_close(own(x), before)


def test_gradients_of_any_order_reach_pytorchs_tensors(net, compiled):
    x, found = torch.randn(2, 2, 5, requires_grad=True), []
    for model in (net, compiled):
        (slope,) = torch.autograd.grad(model(x * 2).square().sum(), x, create_graph=True)
        assert all(parameter.grad is None for parameter in net.parameters())
        slope.square().sum().backward()
        found.append([tensor.grad for tensor in (x, *net.parameters())])
        x.grad = None
        compiled.zero_grad()
    assert_close(*found, rtol=1e-3, atol=1e-4)


def test_embervms_backward_and_optimisers_reach_them_too(net, compiled):
    x, reference = torch.randn(2, 2, 5, requires_grad=True), copy.deepcopy(net)
    (expected,) = torch.autograd.grad(reference(x * 2).sum(), x)
    reference(x * 2).sum().backward(inputs=list(reference.parameters()))
    torch.optim.SGD(reference.parameters(), 0.1).step()
    compiled(embervm.as_tensor(x * 2)).sum().backward()
    embervm.optim.SGD(compiled.parameters(), 0.1).step()
    assert_close((x.grad, net.state_dict()), (expected, reference.state_dict()))


def test_a_loaded_module_keeps_its_own_gradients_and_heeds_pytorchs_modes(net):
    loaded = embervm.jit.load(io.BytesIO(embervm.jit.script(net).save_to_buffer()))
    x = torch.randn(2, 2, 5)
    for model in (net, loaded):
        (loss := model(x).sum()).backward()
    assert_close(torch.from_dlpack(loaded.rnn.bias_hh_l0.grad), net.rnn.bias_hh_l0.grad)
    with pytest.raises(RuntimeError, match="second time"):
        loss.backward()
    for mode in (torch.no_grad, torch.inference_mode, embervm.no_grad):
        with mode():
            assert not loaded(x + 1).requires_grad
    with torch.autocast("cpu"):
        assert loaded.body(x).dtype == net.body(x).dtype == torch.bfloat16


def test_what_pytorch_has_compiled_is_taken_too(net):
    compiled, x = torch.jit.script(net.body[1]), torch.randn(1, 4, 5)
    outer = torch.nn.Sequential(compiled, torch.nn.ReLU())
    ours = embervm.jit.script(outer), embervm.jit.trace(outer, x)
    compiled.running_mean.add_(1)
    assert_close([each(x) for each in ours], [outer(x)] * 2)


def doubled(x, others: dict[str, list[torch.Tensor]], kind: torch.dtype):
    return x.mul_(2), {"row": others["all"][0][1], "sum": x.sum().to(kind)}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64, torch.complex64])
def test_tensors_cross_without_copies(dtype):
    x, table = torch.ones(3, dtype=dtype), torch.arange(6).to(dtype).view(3, 2).T
    same, found = embervm.jit.script(doubled)(x, {"all": [table]}, dtype)
    assert same is x and x.tolist() == [2, 2, 2] and x._version == 1
    assert found["row"].data_ptr() == table[1].data_ptr()
    assert_close(found, {"row": table[1], "sum": x.sum()})
    assert embervm.as_tensor(x).data_ptr() == x.data_ptr() != embervm.tensor(x).data_ptr()


def rectified(x):
    return x.relu_().exp()


def test_writes_in_place_keep_both_tapes_right():
    x, found = torch.tensor([-1.0, 2.0], requires_grad=True), []
    for function in (rectified, embervm.jit.script(rectified)):
        result = function(inner := x * 3)
        found.append(torch.autograd.grad((result + inner).sum(), x))
        with pytest.raises(RuntimeError, match="leaf"):
            function(x)
        with pytest.raises(RuntimeError, match="modified by an inplace"):
            function(x * 3).add_(1).sum().backward()
    assert_close(*found)


class Clipped(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        return grad.clamp(max=1)


@torch.jit.ignore
def in_python(x):
    return torch.sin(x) * np.pi


@torch.jit.script_if_tracing
def twice(x):
    torch._assert(x.dim() == 1, "a vector")
    return x * 2


def calls_out(x):
    return in_python(Clipped.apply(twice(x))) * 5


def test_what_stays_python_gets_pytorchs_tensors():
    x = torch.tensor([0.1, 1.0], requires_grad=True)
    results = [function(x) for function in (calls_out, embervm.jit.script(calls_out))]
    assert_close(*[(y, torch.autograd.grad(y.sum(), x)) for y in results])


class Running(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.decay, self.total = torch.nn.Parameter(torch.tensor(0.5)), torch.zeros(())

    def forward(self, x):
        self.total = self.total * self.decay + x
        return self.total + 0


def test_gradients_pass_through_state_and_the_tape_is_freed():
    xs, found = torch.randn(3, requires_grad=True), []
    for make in (lambda model: model, embervm.jit.script):
        compiled = make(model := Running())
        last = [compiled(x) for x in xs][-1]
        found.append(torch.autograd.grad(last, (xs, model.decay)))
    assert_close(*found)
    reference = weakref.ref(model.decay)
    del compiled, model, last
    for _ in range(4):
        gc.collect()
    assert reference() is None


@pytest.mark.parametrize(
    "mix",
    [
        lambda ours, theirs: ours + theirs,
        lambda ours, theirs: theirs + ours,
        lambda ours, theirs: theirs == ours,
        lambda ours, theirs: torch.sin(ours),
        lambda ours, theirs: theirs.add(ours),
        lambda ours, theirs: torch.nn.Linear(2, 2)(ours),
        lambda ours, theirs: embervm.nn.Linear(2, 2)(theirs),
        lambda ours, theirs: embervm.cat([ours, theirs]),
        lambda ours, theirs: ours.to(theirs.dtype),
        lambda ours, theirs: ours[theirs > 0],
    ],
)
def test_any_other_mix_names_both_libraries(mix):
    with pytest.raises(TypeError, match="both PyTorch and embervm"):
        mix(embervm.ones(2), torch.ones(2))


@pytest.mark.parametrize(
    "make", [lambda: torch.ones(2, device="meta"), lambda: torch.ones(2).to_sparse()]
)
def test_tensors_without_plain_memory_are_refused(make):
    with pytest.raises(TypeError, match=r"argument 'x' is refused.*PyTorch"):
        embervm.jit.script(rectified)(make())


def test_a_trace_follows_sizes_and_compiled_code_and_refuses_what_it_cannot_see():
    ours, theirs = embervm.jit.script(rectified), torch.jit.script(rectified)

    def function(x, inner=ours):
        with torch.no_grad():
            ramp = torch.arange(x.shape[1]).to(x.device, x.dtype)
        x = inner(x[:, : x.size(1) // 2].T.clone())
        x[0] = torch.from_numpy(np.ones(1, np.float32)) - x.max(0).values
        return F.pad(x, (0, x.shape[0])).view(x.size(0), -1), ramp

    traced, x = embervm.jit.trace(function, torch.randn(2, 4)), torch.randn(3, 8)
    assert_close(traced(x), function(x))
    traced = embervm.jit.trace(lambda x: function(x, theirs), torch.randn(2, 4))
    assert_close(traced(x), function(x, theirs))
    traced = embervm.jit.trace(lambda x: x + torch.jit.is_tracing(), x, check_trace=False)
    assert_close(traced(x), x + 1)
    assert not torch.jit.is_tracing()
    unseen = torch.jit.CompilationUnit("def f(x):\n  return x + 1\n").f
    with pytest.raises(NotImplementedError, match="out of the tracer's sight"):
        embervm.jit.trace(lambda x: unseen(x), x)
    with pytest.warns(embervm.jit.TracerWarning, match="its own backward"):
        embervm.jit.trace(Clipped.apply, x)
    with pytest.warns(embervm.jit.TracerWarning, match="Python boolean"):
        embervm.jit.trace(lambda x: x if x.sum() > 0 else -x, x)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks")
def test_a_child_that_is_forked_during_another_threads_trace_can_trace():
    inside, leave, x, parent = threading.Event(), threading.Event(), torch.ones(2), os.getpid()

    class Waiting(torch.nn.Module):
        def forward(self, x):
            if os.getpid() == parent:
                inside.set(), leave.wait()
            return x + 1

    tracing = threading.Thread(target=embervm.jit.trace, args=(Waiting(), x))
    tracing.start()
    inside.wait()
    if not (child := os.fork()):
        try:
            signal.alarm(20)
            os._exit(int(embervm.jit.trace(Waiting(), x)(x)[0]))
        finally:
            os._exit(1)
    leave.set(), tracing.join()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2
