import copy
import pickle
from collections import OrderedDict

import pytest

import embervm as torch
from embervm import nn


class Scale(nn.Module):
    def __init__(self, factor=2.0):
        super().__init__()
        self.factor = nn.Parameter(torch.full((2,), factor))
        self.register_parameter("absent", None)
        self.register_buffer("count", torch.tensor(0))
        self.register_buffer("scratch", torch.zeros(2), persistent=False)

    def forward(self, x, shift=0):
        return x * self.factor + shift

    def extra_repr(self):
        return "size=2"


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = Scale(), Scale()
        self.second.factor = self.first.factor
        self.again = self.first


def names(pairs):
    return [name for name, _ in pairs]


def test_iterators_give_each_member_once():
    model = Tied()
    assert names(model.named_modules()) == ["", "first", "second"]
    assert names(model.named_children()) == ["first", "second"]
    assert names(model.named_parameters("top")) == ["top.first.factor"]
    assert len(names(model.named_parameters(remove_duplicate=False))) == 3
    assert names(model.first.named_buffers()) == ["count", "scratch"]
    assert list(model.parameters(recurse=False)) == []


def test_members_by_path():
    model = Tied()
    assert model.get_submodule("") is model
    assert model.get_parameter("second.factor") is model.first.factor
    assert model.get_buffer("again.count") is model.first.count
    with pytest.raises(AttributeError, match="no parameter `count`"):
        model.get_parameter("first.count")


def test_assignment_moves_a_name_between_tables():
    module = Scale()
    module.scratch = torch.ones(2)
    assert list(module.state_dict()) == ["factor", "count"]
    module.scratch = nn.Parameter(torch.ones(2))
    module.plain = 1
    module.plain = Scale()
    del module.count
    module.factor = None
    assert list(module.state_dict()) == ["scratch", "plain.factor", "plain.count"]
    assert "plain" in dir(module)
    assert not hasattr(module, "count")


@pytest.mark.parametrize(
    ("mistake", "error", "cause"),
    [
        (lambda m: setattr(m, "factor", torch.ones(2)), TypeError, "as parameter 'factor'"),
        (lambda m: setattr(m, "count", 3), TypeError, "as buffer 'count'"),
        (lambda m: m.add_module("a.b", Scale()), KeyError, "contain"),
        (lambda m: m.register_buffer("factor", None), KeyError, "already exists"),
        (lambda m: m.to(torch.int32), TypeError, "floating point"),
        (lambda m: m.train("yes"), ValueError, "boolean"),
        (lambda m: nn.Module()(1), NotImplementedError, "forward"),
        (lambda m: setattr(Scale.__new__(Scale), "child", m), AttributeError, "__init__"),
        (lambda m: nn.ModuleList([m])[1], IndexError, "out of range"),
        (lambda m: nn.Sequential(m, len), TypeError, "Module or None"),
    ],
)
def test_mistakes_are_named(mistake, error, cause):
    with pytest.raises(error, match=cause):
        mistake(Scale())


def test_train_and_apply_reach_all_descendants():
    model, visited = Tied().eval(), []
    model.apply(visited.append)
    assert visited == [model.first, model.second, model]
    assert not any(module.training for module in visited)


def test_conversion_keeps_parameters_and_spares_integers():
    module = Scale()
    factor = module.factor
    module(torch.ones(2)).sum().backward()
    assert module.to("cpu", torch.float64).factor is factor
    assert {factor.dtype, factor.grad.dtype, module.scratch.dtype} == {torch.float64}
    assert module.half().count.dtype == torch.int64
    assert module.to(torch.ones(1)).factor.dtype == torch.float32


def test_gradients_are_cleared_and_switched_off():
    module = Scale()
    module(torch.ones(2)).sum().backward()
    module.zero_grad(set_to_none=False)
    assert module.factor.grad.tolist() == [0, 0]
    module.zero_grad()
    assert module.factor.grad is None
    assert not module.requires_grad_(False)(torch.ones(2)).requires_grad


def test_hooks_replace_arguments_and_results():
    module, x = Scale(), torch.ones(2)
    module.register_forward_pre_hook(lambda _, args: args[0] + 1)
    module.register_forward_pre_hook(lambda _, args: args[0] * 10, prepend=True)
    with module.register_forward_hook(lambda _, args, output: -output):
        assert module(x).tolist() == [-22, -22]
    module.register_forward_pre_hook(lambda _, args, named: (args, {"shift": 1}), with_kwargs=True)
    module.register_forward_hook(lambda _, args, named, y: y + named["shift"], with_kwargs=True)
    assert module(x).tolist() == [24, 24]


def test_loading_copies_or_adopts():
    module, source = Scale(), Scale(5.0)
    factor = module.factor
    assert repr(module.load_state_dict(source.state_dict())) == "<All keys matched successfully>"
    assert module.factor is factor
    assert factor.tolist() == [5, 5]
    module.load_state_dict(source.double().state_dict(), assign=True)
    nn.init.zeros_(source.factor)
    assert module.factor.tolist() == [0, 0]
    assert (module.factor.dtype, module.factor.requires_grad) == (torch.float64, True)


def test_loading_reports_each_mismatch():
    model = nn.Sequential(Scale())
    state = {"0.factor": torch.ones(2), "0.scratch": torch.ones(2), "1.factor": torch.ones(2)}
    assert model.load_state_dict(state, strict=False) == (["0.count"], ["1.factor", "0.scratch"])
    with pytest.raises(
        RuntimeError, match=r'Missing key.*"0.count".*\n.*Unexpected key.*"1.factor"'
    ):
        model.load_state_dict(state)
    with pytest.raises(RuntimeError, match=r"size mismatch for 0\.factor"):
        model.load_state_dict({"0.factor": torch.ones(1)}, strict=False)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_copies_are_independent_and_keep_ties(duplicate):
    model = Tied()
    twin = duplicate(model)
    nn.init.zeros_(model.first.factor)
    assert twin.second.factor is twin.first.factor
    assert isinstance(twin.first.factor, nn.Parameter)
    assert twin.again.factor.tolist() == [2, 2]


def test_repr_nests_and_folds_runs():
    model = nn.ModuleDict({"stack": nn.ModuleList([Scale(), Scale(), nn.Module()])})
    assert repr(model).splitlines() == [
        "ModuleDict(",
        "  (stack): ModuleList(",
        "    (0-1): 2 x Scale(size=2)",
        "    (2): Module()",
        "  )",
        ")",
    ]


@pytest.mark.parametrize("make", [nn.ModuleList, lambda modules: nn.Sequential(*modules)])
def test_lists_renumber_their_modules(make):
    a, b, c, d = (Scale() for _ in range(4))
    modules = make([a, b]).insert(0, c)
    modules += [d]
    assert modules.pop(1) is a
    modules[-1] = a
    assert list(modules.named_children()) == [("0", c), ("1", b), ("2", a)]
    assert list(modules[1:] + make([d])) == [b, a, d]


def test_a_slice_of_a_sequential_keeps_names_and_can_grow():
    model = nn.Sequential(OrderedDict(twice=Scale(), thrice=Scale(3.0)))
    assert model(torch.ones(2)).tolist() == [6, 6]
    assert names(model[1:].named_children()) == ["thrice"]
    assert len(nn.Sequential(Scale(), Scale())[1:].append(Scale())) == 2


def test_dicts_and_parameter_containers():
    modules = nn.ModuleDict([("b", Scale()), ("a", Scale())])
    modules["c"] = modules.pop("b")
    assert list(modules) == ["a", "c"]
    assert "b" not in modules
    parameters = nn.ParameterDict({"b": torch.ones(1), "a": nn.Parameter(torch.ones(1))})
    assert names(parameters.named_parameters()) == ["a", "b"]
    listed = nn.ParameterList(parameters.values()).append(torch.zeros(3))
    assert listed[0] is parameters["a"]
    assert list(listed.state_dict()) == ["0", "1", "2"]


def test_a_hook_that_is_always_called_sees_a_failed_call():
    layer, seen = nn.Linear(2, 2), []
    layer.register_forward_hook(lambda *args: seen.append("plain"))
    layer.register_forward_hook(lambda module, args, out: seen.append(out), always_call=True)
    with pytest.raises(RuntimeError):
        layer(torch.ones(3))
    assert seen == [None]


def test_backward_hooks_see_and_replace_gradients():
    layer, x, seen = nn.Tanh(), torch.zeros(1, requires_grad=True), []
    layer.register_full_backward_pre_hook(lambda module, grads: (grads[0] * 3,))
    layer.register_full_backward_hook(lambda module, *grads: seen.append(grads))
    layer.register_full_backward_hook(lambda module, inputs, outputs: (-inputs[0],))
    layer(x).backward()
    assert (seen, x.grad) == ([((3,), (3,))], -3)


def test_a_state_dict_records_versions_and_runs_hooks():
    class Versioned(nn.Module):
        _version = 3

        def _load_from_state_dict(self, state, prefix, metadata, *rest):
            self.found = metadata.get("version")

    model = nn.Sequential(Versioned())
    model.register_state_dict_post_hook(lambda module, state, *rest: state.update(extra=1))
    model.register_load_state_dict_post_hook(lambda module, keys: keys.unexpected_keys.clear())
    model.load_state_dict(state := model.state_dict())
    assert (list(state), model[0].found) == (["extra"], 3)


def test_buffers_submodules_and_formats_are_set():
    model = nn.Sequential(nn.Sequential(nn.ReLU()))
    model.kept, model.lost = nn.Buffer(torch.ones(1)), nn.Buffer(torch.ones(1), persistent=False)
    model.set_submodule("0.0", nn.Conv2d(2, 2, 2, bias=False))
    assert list(model.state_dict()) == ["kept", "0.0.weight"]
    assert model.to(memory_format=torch.channels_last)[0][0].weight.stride(1) == 1
    with pytest.raises(AttributeError, match="no submodule"):
        model.set_submodule("0.1", nn.ReLU(), strict=True)
