"""Whatever Python does to a compiled module takes effect, or is refused."""

import copy
import io
import pickle
from collections.abc import Callable
from types import MethodType
from typing import Optional

import pytest

import embervm as torch
from embervm import Tensor, jit, nn

HOT = 12  # calls


def reloaded(module):
    return jit.load(io.BytesIO(module.save_to_buffer()))


COMPILERS = {
    "script": jit.script,
    "trace": lambda module: jit.trace(module, torch.ones(1, 2)),
    "load": lambda module: reloaded(jit.script(module)),
    "load a trace": lambda module: reloaded(jit.trace(module, torch.ones(1, 2))),
}
compilers = pytest.mark.parametrize("compiled", COMPILERS.values(), ids=COMPILERS)


class Block(nn.Module):
    def __init__(self, width=2):
        super().__init__()
        self.linear, self.act = nn.Linear(2, width), nn.Tanh()

    def forward(self, x):
        return self.act(self.linear(self.act(x)))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = Block(), Block()

    def forward(self, x):
        return self.second(self.first(x)) + 1


@pytest.fixture
def x():
    torch.manual_seed(0)
    return torch.rand(1, 2)


@compilers
def test_hooks_fire_in_a_hot_model_until_they_are_removed(compiled, x, engine):
    def observed(model):
        seen, forward = [], model.forward
        before = [forward(x) for _ in range(HOT)][-1]
        handles = [
            model.first.act.register_forward_hook(lambda m, args, out: seen.append((args[0], out))),
            model.second.linear.register_forward_pre_hook(lambda m, args: args[0] * 2),
            model.second.register_forward_hook(lambda m, args, out: -out),
        ]
        hooked = [forward(x) for _ in range(HOT)][-1]
        for handle in handles:
            handle.remove()
        return torch.cat([before, hooked, forward(x), *(t for pair in seen for t in pair)])

    model = Net()
    with torch.no_grad():
        assert torch.allclose(observed(compiled(model)), observed(model), atol=1e-6)


@compilers
def test_backward_hooks_fire(compiled, x):
    def observed(model):
        seen = []
        model.second.linear.register_full_backward_hook(lambda m, i, o: seen.extend([*i, *o]))
        model.second.register_full_backward_pre_hook(lambda m, o: (o[0] * 3,))
        model(x).sum().backward()
        return torch.cat(seen)

    model = Net()
    assert torch.allclose(observed(compiled(model)), observed(model))


@compilers
def test_a_replaced_forward_is_called(compiled, x):
    model = compiled(Net())
    before, inner = model(x), model.second.forward
    model.second.forward = lambda y: inner(y) + 5
    assert torch.allclose(model(x), before + 5)
    assert torch.allclose(copy.deepcopy(model)(x), before + 5)
    del model.second.forward
    assert torch.allclose(model(x), before)


def test_a_copy_has_the_hooks_but_not_later_ones(x):
    model, seen = jit.script(Net()), []
    model.first.register_forward_hook(lambda module, *rest: seen.append(module))
    twin = copy.deepcopy(model)
    model.second.register_forward_hook(lambda module, *rest: seen.append(module))
    twin(x)
    assert seen == [twin.first]


def test_what_would_lose_a_hook_is_refused(x):
    model = jit.script(Net()).eval()
    with model.register_forward_hook(lambda *args: None):
        for lose in (reloaded, jit.freeze, pickle.dumps, lambda m: jit.trace(nn.Sequential(m), x)):
            with pytest.raises(RuntimeError, match="has a hook"):
                lose(model)
    assert torch.equal(reloaded(model)(x), model(x))


def test_a_hook_must_keep_the_type(x):
    model = jit.script(Net())
    model.first.register_forward_hook(lambda *args: "text")
    with pytest.raises(RuntimeError, match="must be Tensor, but is str"):
        model(x)


@jit.interface
class Layer(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        pass


class Logged(nn.Module):
    def forward(self, x, log: list[int], *, scale: Optional[float] = None):
        log.append(len(log))
        return x


class Untyped(nn.Module):
    def forward(self, x, times):
        return x * times


class Calls(nn.Module):
    swappable: Layer

    def __init__(self):
        super().__init__()
        self.logged, self.untyped, self.swappable = Logged(), Untyped(), Block()
        self.inner = Block()

    def forward(self, x):
        log: list[int] = []
        later: list[Callable[[Tensor], Tensor]] = [lambda y: self.inner(y)]
        y = self.untyped(self.logged(x, log, scale=2.0), 3)
        return later[0](self.swappable(y)), log


def test_hooks_fire_however_a_module_is_called(x, engine):
    model, seen = jit.script(Calls()), []
    for child in model.children():
        child.register_forward_pre_hook(lambda m, a, k: seen.append((a[1:], k)), with_kwargs=True)
    assert model(x)[1] == [0]  # the list that the hooked module wrote to
    assert seen == [(([],), {"scale": 2.0}), ((3,), {}), ((), {}), ((), {})]


def test_hooks_of_one_name_and_of_none_are_compiled_and_saved():
    def adding(step):
        def forward(module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
            return output * 2 + step

        return forward

    layer = nn.ReLU()
    for hook in (adding(1), adding(3), lambda module, inputs, output: -output):
        layer.register_forward_hook(hook)
    for model in (jit.script(layer), jit.script(nn.Sequential(layer))):
        assert model(torch.ones(1)).item() == reloaded(model)(torch.ones(1)).item() == -9


@compilers
def test_a_submodule_is_replaced_by_its_like(compiled, x, engine):
    model, other = Net(), Net()
    ours, theirs = compiled(model), compiled(other)
    with torch.no_grad():
        for _ in range(HOT):
            ours(x)
        ours.second, model.second = theirs.second, other.second
        assert ours.second is theirs.second
        for found in (ours, reloaded(ours), jit.freeze(ours.eval())):
            assert torch.allclose(found(x), model(x), atol=1e-6)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (Block, "script it first"),
        (lambda: jit.script(nn.ReLU()), "its class is ReLU, not Block"),
        (lambda: jit.script(Block(3)), "in 'linear', its constant 'out_features' is 3, not 2"),
    ],
)
def test_another_submodule_is_refused(make, reason):
    with pytest.raises(RuntimeError, match=reason):
        jit.script(Net()).first = make()


def test_a_compiled_container_keeps_its_size():
    model = jit.script(nn.ModuleDict({"a": nn.ModuleList([nn.ReLU()])}))
    for change in (
        lambda: model.pop("a"),
        model.clear,
        lambda: model["a"].append(jit.script(Net())),
    ):
        with pytest.raises(RuntimeError, match="already compiled"):
            change()
    model["a"][0] = like = jit.script(nn.ReLU())
    assert "a" in model and model["a"][0] is like


class Gain(nn.Module):
    def __init__(self):
        super().__init__()
        self.act, self.factor, self.seen = torch.tanh, 2.0, {"calls": [0]}

    def forward(self, x):
        return self.act(x) * self.factor + len(self.seen["calls"])

    def muted(self, x):
        return x * 0


def halved(x):
    return x / 2


def test_a_forward_on_the_instance_is_the_one_that_is_compiled(x):
    layers = [Gain() for _ in range(4)]
    layers[1].forward, layers[2].forward = layers[1].muted, halved
    layers[3].forward = MethodType(Gain.forward, layers[3])
    for layer in layers:
        assert torch.equal(jit.script(layer)(x), layer(x))
    model = nn.Sequential(*layers)
    assert torch.equal(reloaded(jit.script(model))(x), model(x))
    layers[0].forward = layers[1].forward
    with pytest.raises(RuntimeError, match="set on an instance"):
        jit.script(layers[0])


def test_what_is_fixed_in_the_code_cannot_be_assigned(x):
    with pytest.raises(AttributeError, match="constant"):
        jit.script(Gain()).act = torch.relu
    with pytest.raises(AttributeError, match="constant"):
        jit.trace(Gain(), x).factor = 3.0


def test_a_write_to_an_attributes_container_reaches_the_module(x):
    model = jit.script(Gain())
    before, earlier = model(x), model.seen["calls"]
    model.seen["calls"].append(5)
    assert torch.allclose(model(x), before + 1) and earlier == [0]
    with pytest.raises(TypeError, match="must be int"):
        model.seen["calls"].append("text")
    torch.save(model.seen, saved := io.BytesIO())
    assert (
        torch.load(io.BytesIO(saved.getvalue())) == copy.deepcopy(model.seen) == {"calls": [0, 5]}
    )


class Held(nn.Module):
    def __init__(self):
        super().__init__()
        self.rows = [torch.ones(2), torch.zeros(2)]

    def forward(self, rows: list[Tensor]):
        return len(rows)


def test_an_attributes_list_is_a_list():
    model = jit.script(Held())
    assert torch.stack(model.rows).shape == (2, 2) and model(model.rows) == 2
    assert jit.trace(lambda rows: rows[0] + 1, (model.rows,))([torch.zeros(1)] * 2) == 1


class Tally:
    def __init__(self, count: int):
        self.count = count

    def __len__(self):
        return self.count


def test_scripted_containers_and_instances_are_shared(engine):
    @jit.script
    def note(tally: Tally, words: dict[str, list[int]], order: list[str]):
        tally.count += 1
        words["a"].append(tally.count)
        order.reverse()

    tally, words, order = map(jit.script, (Tally(7), {"a": [1]}, ["x"]))
    words["a"].append(2)
    order.append("y")
    note(tally, words, order)
    assert (len(tally), words, order) == (8, {"a": [1, 2, 8]}, ["y", "x"])
    with pytest.raises(TypeError, match="must be str"):
        order.append(3)


class Percent(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain, self.drop = nn.Buffer(torch.tensor([0.5])), nn.Dropout()

    def forward(self, x):
        return self.drop(x) * self.gain

    def train(self, mode=True):
        super().train(mode)
        self.drop.eval()
        return self

    def _save_to_state_dict(self, destination, prefix, keep_vars):
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination[prefix + "gain"] = destination[prefix + "gain"] * 100

    def get_extra_state(self):
        return "percent"

    def set_extra_state(self, state):
        assert state == "percent"


@pytest.mark.parametrize("compiled", [lambda m: m, jit.script, COMPILERS["trace"]])
def test_overrides_and_hooks_of_the_state_count(compiled):
    def to_fraction(module, state, prefix, *rest):
        state[prefix + "gain"] = state[prefix + "gain"] / 100

    layer = Percent().eval()
    layer.register_load_state_dict_pre_hook(to_fraction)
    model = copy.deepcopy(compiled(nn.Sequential(layer)))
    assert not model.eval()[0].drop.training
    model.load_state_dict({"0.gain": torch.tensor([25.0]), "0._extra_state": "percent"})
    assert model(torch.ones(1, 2)).tolist() == [[0.25, 0.25]]
    assert model.state_dict() == {"0.gain": 25.0, "0._extra_state": "percent"}


def test_a_scripted_module_keeps_its_own_train():
    assert not jit.script(nn.Sequential(Percent())).train()[0].drop.training


class Renamed(nn.Linear):
    def __init__(self):
        super().__init__(2, 2)
        self.names = {"weight": "kernel"}

    def _renamed(self, key):
        return self.names.get(key, key)

    def state_dict(self, **options):
        return {self._renamed(key): value for key, value in super().state_dict(**options).items()}

    def train(self, mode=True):
        self.in_features = 0
        return super().train(mode)


def test_a_traces_overrides_find_what_they_need(x):
    assert list(jit.trace(Renamed(), x).eval().state_dict()) == ["kernel", "bias"]


class Prepared(nn.Module):
    calls = 0

    def __prepare_scriptable__(self):
        self.calls += 1
        return Gain()


def test_a_module_is_prepared_for_scripting_once(x):
    layer = Prepared()
    assert torch.equal(jit.script(nn.Sequential(layer, layer))(x), Gain()(Gain()(x)))
    assert layer.calls == 1


@pytest.mark.parametrize("library", ["embervm", pytest.param("torch", marks=pytest.mark.torch)])
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_recurrent_layer_computes_with_its_new_weights(library):
    library, saved = __import__(library), io.BytesIO()
    library.jit.save(library.jit.script(library.nn.Sequential(library.nn.GRU(2, 2))), saved)
    model, expected = jit.load(io.BytesIO(saved.getvalue())), nn.Sequential(nn.GRU(2, 2)).double()
    model.load_state_dict(expected.state_dict(), assign=True)
    x = torch.ones(3, 1, 2).double()
    assert torch.allclose(model(x)[0], expected(x)[0])
