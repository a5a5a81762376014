import copy
import io
from typing import Dict, List, Optional, Tuple

import pytest

import embervm as torch
from embervm import Tensor, nn
from embervm.nn import functional as F
from embervm.ops.core.tensor import tensors_in
from embervm.vm.ir.graph import walk

pytestmark = pytest.mark.filterwarnings("error::embervm.jit.TracerWarning")


def noise(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def assert_same(actual, expected):
    if isinstance(expected, Tensor):
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        assert torch.allclose(actual.float(), expected.float(), atol=1e-5)
    elif isinstance(expected, dict):
        assert list(actual) == list(expected)
        assert_same(list(actual.values()), list(expected.values()))
    else:
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)


def operator_names(traced):
    return [node.operator.name for node in walk(traced.graph.body.nodes) if node.operator]


def assigned(x):
    y = torch.zeros(x.shape)
    y[0] = 1.5
    y[:, x.size(1) - 1] = x[:, 0]
    y[x > 0] = -1
    y[1:] += x[1:]
    return y


def reshaped_in_place(x):
    y = x.clone()
    y.unsqueeze_(0).transpose_(1, 2)
    y.squeeze_(0)
    return y


def accumulated(x):
    total = torch.tensor([1.0])
    total += x.sum()
    return total


def written_out(x):
    out = torch.empty(0)
    torch.add(x, x, out=out)
    return out


GENERAL = {
    "view": lambda x: x.view(x.size(0), -1, 1),
    "shape": lambda x: x.reshape(x.shape[1], x.shape[0]),
    "shape arithmetic": lambda x: x.new_ones(x.shape[:1] + (x.size(1) * 2 - 1, -x.size(0) % 4)),
    "numel": lambda x: x.sum() / x.numel() + x.shape.numel(),
    "float first": lambda x: x * (1.0 / x.size(0)) * x.size(1) ** -0.5,
    "number first": lambda x: (2 - x, 2 / x, 2**x, 7 // x, 1 + x, 3 * x, 5 % x, 0 < x),
    "arange": lambda x: torch.arange(x.size(1)) + torch.full((1,), x.size(0)),
    "slices": lambda x: (x[: x.size(0) // 2, x.size(1) - 1], x[..., None, ::2], x[[0, 1]]),
    "split": lambda x: torch.split(x, [1, x.size(0) - 1]),
    "several results": lambda x: tuple(x.max(1)) + x.chunk(2, 1),
    "tensor of sizes": lambda x: torch.tensor([[x.size(0), 1], [2, x.size(1)]]),
    "tensor as a number": lambda x: x.clamp(max=x.mean()).add(x, alpha=x.max()),
    "interpolate": lambda x: F.interpolate(x[None, None, :2, :2], size=x.shape),
    "area": lambda x: F.interpolate(x[None, None], scale_factor=0.5, mode="area"),
    "pool": lambda x: F.adaptive_avg_pool2d(x[None], x.size(0) - 1),
    "pad": lambda x: F.pad(x, (0, x.size(0))),
    "norm": lambda x: F.layer_norm(x, x.shape[1:]),
    "broadcast": lambda x: torch.ones(torch.broadcast_shapes(x.shape, (2, 1, 1))),
    "data": lambda x: x.data * 2,
    "wrapped": lambda x: nn.Parameter(x, requires_grad=False) + 1,
    "dtypes": lambda x: (x.long(), x.to(torch.float64), torch.ones_like(x, dtype=torch.bool)),
    "setitem": assigned,
    "in-place views": reshaped_in_place,
    "literal": accumulated,
    "out": written_out,
    "legacy constructors": lambda x: (x.new(x.size(0)).zero_(), Tensor(x.shape).zero_()),
}


@pytest.mark.parametrize("name", GENERAL)
def test_a_trace_holds_for_other_sizes(name, engine):
    function = GENERAL[name]
    traced = torch.jit.trace(function, noise(3, 4))
    for seed in (1, 2):
        assert_same(traced(x := noise(5, 6, seed=seed)), function(x))


def blocks(x):
    with torch.no_grad():
        scale = x.abs().sum()
    with torch.autocast("cpu"):
        return x * scale, x @ x.T


def saved_trace(name):
    function = {**GENERAL, "blocks": blocks}[name]
    torch.jit.save(torch.jit.trace(function, noise(3, 4)), buffer := io.BytesIO())
    return function, io.BytesIO(buffer.getvalue())


@pytest.mark.parametrize("name", [*GENERAL, "blocks"])
def test_a_trace_survives_saving(name):
    function, archive = saved_trace(name)
    assert_same(torch.jit.load(archive)(x := noise(5, 6)), function(x))


@pytest.mark.torch
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "error::UserWarning")
@pytest.mark.parametrize("name", [*GENERAL, "blocks"])
def test_pytorch_runs_the_saved_trace(name):
    import torch as pytorch

    function, archive = saved_trace(name)
    x = noise(5, 6)
    theirs = pytorch.jit.load(archive)(pytorch.from_numpy(x.numpy()))
    pairs = zip(tensors_in(function(x)), theirs if isinstance(theirs, tuple) else [theirs])
    for ours, other in pairs:
        assert str(ours.dtype) == str(other.dtype)
        assert_same(torch.from_numpy(other.float().numpy()), ours.float())


def test_sizes_are_ints_in_the_graph_and_unused_work_is_dropped():
    def function(x):
        x.exp()
        return x.view(x.shape[0] * 2, -1)

    names = operator_names(torch.jit.trace(function, noise(3, 4)))
    assert names == ["aten::size", "aten::mul", "prim::ListConstruct", "aten::view"]


def test_a_returned_size_is_a_tensor():
    assert_same(torch.jit.trace(lambda x: x.size(0), noise(2))(noise(7)), torch.tensor(7))


@pytest.mark.parametrize(
    "convert",
    [bool, int, float, len, list, Tensor.item, Tensor.tolist, Tensor.numpy]
    + [lambda x: range(x.size(0)), lambda x: x.size(0) > 1 or 0, lambda x: x.equal(x)],
)
def test_leaving_the_trace_warns_at_the_users_line(convert):
    def function(x):
        convert(x)
        return x + 1

    with pytest.warns(torch.jit.TracerWarning, match="might cause the trace to be") as caught:
        torch.jit.trace(function, torch.ones(1))
    assert caught[0].filename == __file__


def test_printing_and_metadata_do_not_warn(capsys):
    captured = torch.tensor(2.0)

    def function(x):
        print(x, x.dim(), x.dtype, x.stride(), x.is_contiguous(), float(captured))
        return -x

    assert operator_names(torch.jit.trace(function, torch.ones(2), check_trace=False)) == [
        "aten::neg"
    ]
    assert capsys.readouterr().out == "tensor([1., 1.]) 1 torch.float32 (1,) True 2.0\n"


def test_python_branches_are_fixed_and_scripted_ones_are_not(engine):
    @torch.jit.script
    def scripted(x: Tensor, n: int, bias: Optional[Tensor] = None) -> Tuple[Tensor, List[Tensor]]:
        return x * n if x.sum() > 0 else -x, [x + 1]

    @torch.jit.script_if_tracing
    def lazily(x: Tensor) -> Dict[str, Tensor]:
        return {"y": x[: len(x) - 1]}

    def function(x):
        first, (second,) = scripted(x, x.size(0))
        return x + 1 if x.sum() > 0 else x - 1, first, second, lazily(x)["y"]

    with pytest.warns(torch.jit.TracerWarning, match="Python boolean"):
        traced = torch.jit.trace(function, torch.ones(2))
    x = torch.ones(3)
    assert_same(traced(x), function(x))
    assert_same(traced(-x), (1 - x, *function(-x)[1:]))
    assert_same(torch.jit.script(lazily)(x), lazily(x))


def test_is_tracing():
    def function(x):
        return x + 1 if torch.jit.is_tracing() else x

    x = torch.zeros(1)
    assert torch.jit.trace(function, x, check_trace=False)(x).item() == 1
    assert torch.jit.script(function)(x).item() == function(x).item() == 0


def test_a_failed_trace_leaves_no_tracer_behind():
    with pytest.raises(ZeroDivisionError):
        torch.jit.trace(lambda x: 1 // 0, noise(1))
    assert not torch.jit.is_tracing()


def test_containers_and_keywords(engine):
    def function(pair, table, rest):
        return {"a": (pair[0] + table["k"], rest[1]), "b": (pair[1][0], rest[0])}

    def example(seed):
        a, b, c, d, e = noise(5, 2, seed=seed)
        return {"rest": [d, e], "pair": (a, (b,)), "table": {"k": c}}

    traced = torch.jit.trace(function, example_kwarg_inputs=example(0), strict=False)
    other = example(1)
    assert_same(traced(**other), function(**other))
    assert_same(traced(other["pair"], other["table"], other["rest"]), function(**other))


def test_one_tensor_given_twice_is_two_inputs():
    x = torch.ones(1)
    assert torch.jit.trace(lambda a, b: a - b, (x, x))(x * 5, x).item() == 4


@pytest.mark.parametrize(
    ("function", "inputs", "message"),
    [
        (lambda x, n: x, (torch.ones(1), 3), "int cannot be traced"),
        (lambda x: (x, None), torch.ones(1), "NoneType cannot be traced"),
        (lambda x: None, torch.ones(1), "didn't return any values"),
        (lambda x: {"x": x}, torch.ones(1), "strict=False"),
        (lambda x: x[0], ([torch.ones(1), (torch.ones(1),)],), "consistent type"),
        (lambda x, w=nn.Linear(1, 1): w(x), torch.ones(1), "requires grad as a constant"),  # noqa: B008
        (lambda x: x, None, "example_inputs"),
    ],
)
def test_what_cannot_be_traced(function, inputs, message):
    with pytest.raises(RuntimeError, match=message):
        torch.jit.trace(function, inputs)


def test_no_grad_and_autocast_blocks(engine):
    def function(x):
        with torch.no_grad():
            scale = x.abs().sum()
        with torch.autocast("cpu"):
            product = x @ x
            chained = torch.einsum("ij,jk->ik", product, x)
        return x * scale, scale, product, chained

    traced = torch.jit.trace(function, noise(2, 2))
    x = noise(3, 3, seed=1).requires_grad_()
    results = traced(x)
    assert_same(results, function(x))
    assert [r.requires_grad for r in results] == [True, False, True, True]
    assert torch.is_grad_enabled() and not torch.is_autocast_cpu_enabled()


def test_grad_mode_around_the_trace_is_not_recorded():
    with torch.no_grad():
        traced = torch.jit.trace(lambda x: x * 2, noise(2))
    assert traced(noise(2).requires_grad_()).requires_grad


def test_random_operators_stay_random(engine):
    def function(x):
        return F.dropout(x) + torch.rand(x.shape)

    with pytest.warns(torch.jit.TracerWarning) as caught:
        traced = torch.jit.trace(function, torch.ones(4))
    assert "nondeterministic" in str(caught[0].message)
    torch.manual_seed(3)
    expected = [function(torch.ones(9)) for _ in range(2)]
    torch.manual_seed(3)
    assert_same([traced(torch.ones(9)) for _ in range(2)], expected)


def test_a_custom_derivative_is_kept(engine):
    class Reverse(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, scale):
            ctx.scale = scale
            return x.clone()

        @staticmethod
        def backward(ctx, grad):
            return -ctx.scale * grad, None

    traced = torch.jit.trace(lambda x: Reverse.apply(x, 3.0).sum(), noise(2))
    traced(x := noise(3).requires_grad_()).backward()
    assert x.grad.tolist() == [-3, -3, -3]


def test_differentiation_inside_a_trace(engine):
    def function(x):
        x = x.detach()
        x.requires_grad = True
        x.square().sum().backward()
        return x.grad, torch.autograd.grad(x.pow(3).sum(), x)[0]

    assert_same(torch.jit.trace(function, noise(2))(x := noise(3, seed=1)), (2 * x, 3 * x * x))


def test_the_check_finds_a_branch_that_other_inputs_take():
    def function(x):
        return x.exp() if x.dim() == 1 else x.sin()

    with (
        pytest.warns(torch.jit.TracerWarning, match="does not match"),
        pytest.raises(torch.jit.TracingCheckError, match="Graphs differed"),
    ):
        torch.jit.trace(function, noise(2), check_inputs=[noise(2, 2)])


def test_an_error_points_at_the_traced_line():
    traced = torch.jit.trace(lambda x: x.view(2, 2), noise(4))
    with pytest.raises(RuntimeError) as caught:
        traced(noise(3))
    assert "x.view(2, 2)" in caught.value.__notes__[0]


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(1))
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        return x * self.gain if x.sum() > 0 else x * 0


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3))
        self.unused = nn.Linear(1, 1, bias=False)
        self.counter = torch.jit.script(Counter())
        self.offset = torch.ones(3)
        self.register_buffer("scratch", torch.ones(1), persistent=False)

    def forward(self, x):
        return self.counter(self.body(x).exp() + self.offset) + self.counter.gain

    def encode(self, x):
        return self.body[0](x)


def test_a_module_shares_its_tree_with_the_trace(engine):
    net = Net()
    traced = torch.jit.trace(net, noise(4, 2), check_trace=False)
    assert list(traced.state_dict()) == list(net.state_dict())
    assert all(a is b for a, b in zip(traced.parameters(), net.parameters(), strict=True))
    assert (traced.original_name, traced.body[0].original_name) == ("Net", "Linear")
    traced(x := noise(5, 2, seed=1)).square().sum().backward()
    assert net.body[1].num_batches_tracked.item() == net.counter.calls == 2
    assert net.body[0].weight.grad.abs().sum() > 0 and net.unused.weight.grad is None
    traced.load_state_dict({k: v + 1 for k, v in net.state_dict().items()})
    assert_same(traced(x), net(x))


def test_methods_hooks_and_nesting(engine):
    net, x = Net().eval(), noise(3, 2)
    net.register_forward_hook(lambda module, args, output: -output)
    traced = torch.jit.trace_module(net, {"forward": x, "encode": x})
    assert_same((traced(x), traced.encode(x)), (net(x), net.encode(x)))
    outer = nn.Sequential(traced, nn.Tanh())
    assert_same(torch.jit.script(outer)(x), net(x).tanh())
    assert_same(torch.jit.trace(outer, x)(x), net(x).tanh())
    with pytest.raises(RuntimeError, match="not part of the active trace"):
        torch.jit.trace(lambda x: traced(x), x)
    with pytest.raises(AttributeError, match="trace_module"):
        torch.jit.trace(net.encode, x)


def test_each_call_of_a_submodule_is_a_method_of_it(engine):
    net, x = nn.Sequential(Net().eval(), nn.LSTM(3, 2)), noise(3, 2)
    traced = torch.jit.trace(net, x)
    inner = getattr(traced, "0")
    assert_same(inner.body(x), net[0].body(x))
    assert_same(getattr(traced, "1")(inner(x)), net(x))
    assert not hasattr(inner.unused, "graph")


class Stashing(nn.Linear):
    def forward(self, x, rows):
        with torch.no_grad():
            self.stash = x.exp()
        return super().forward(x[:rows] + self.outside), None


class Tangled(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = Stashing(2, 2), nn.Linear(2, 2)
        self.second.weight = self.first.weight

    def forward(self, x):
        self.first.outside = x.sum()
        y = self.first(x, x.size(0) - 1)[0]
        return self.second(self.second(y).relu_()) @ self.first.stash.T


def test_values_may_cross_submodules_by_any_way(engine):
    module, x = Tangled(), noise(5, 2, seed=1)
    traced = torch.jit.trace(module, noise(3, 2))
    torch.jit.save(traced, buffer := io.BytesIO())
    for compiled in (traced, torch.jit.load(io.BytesIO(buffer.getvalue()))):
        assert_same(compiled(x), module(x))


def test_exported_methods_are_compiled():
    class Versioned(nn.Linear):
        @torch.jit.export
        def width(self) -> int:
            return self.out_features

    assert torch.jit.trace(Versioned(2, 5), noise(1, 2)).width() == 5


def test_tracing_a_script_changes_nothing():
    scripted = torch.jit.script(Counter())
    with pytest.warns(UserWarning, match="already compiled"):
        assert torch.jit.trace(scripted, noise(1)) is scripted


def test_a_trace_follows_assignments_to_data_and_copies(engine):
    def rounded(x):
        steps = x * 4
        steps.data = steps.data.round()
        twin = copy.deepcopy({"steps": steps})["steps"].add_(1)
        copy.copy(steps).mul_(2)
        return steps, twin

    traced, x = torch.jit.trace(rounded, torch.zeros(3)), torch.tensor([0.3, 0.7, -1.1])
    for _ in range(5):
        assert [t.tolist() for t in traced(x)] == [[2, 6, -8], [2, 4, -3]]


def test_a_trace_follows_the_copy_of_a_module():
    class Twice(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(2, 2)

        def forward(self, x):
            return copy.deepcopy(self.layer)(x)

    model, x = Twice(), torch.ones(2)
    traced = torch.jit.trace(model, x)
    nn.init.ones_(model.layer.weight)
    assert torch.allclose(traced(x), model(x))


def test_a_trace_keeps_the_loop_of_a_script():
    @torch.jit.script
    def folded(rows):
        total = rows[0]
        for at in range(1, len(rows)):
            total = total * 2 + rows[at]
        return total

    assert torch.jit.trace(lambda x: folded(x + 1), torch.ones(2))(torch.zeros(3)) == 7
