"""Weight and spectral normalisation, and parametrizations."""

import copy
import io

import numpy as np
import pytest

import embervm as torch
from embervm import nn
from embervm.nn.utils import parametrizations, parametrize

WRAPPINGS = [
    "utils.weight_norm(nn.Conv1d(3, 4, 2))",
    "utils.weight_norm(nn.Linear(5, 4), dim=None)",
    "utils.spectral_norm(nn.ConvTranspose1d(3, 4, 2), n_power_iterations=2)",
    "utils.remove_spectral_norm(utils.spectral_norm(nn.Linear(5, 4)))",
    "utils.remove_weight_norm(utils.weight_norm(nn.Linear(5, 4), dim=1))",
    "utils.parametrizations.weight_norm(nn.Conv1d(3, 4, 2))",
    "utils.parametrizations.spectral_norm(nn.Linear(5, 4))",
    "utils.parametrizations.spectral_norm(nn.Linear(5, 4), 'bias')",
    "utils.parametrizations.orthogonal(nn.Linear(5, 5))",
    "utils.parametrizations.orthogonal(nn.Linear(5, 3), use_trivialization=False)",
    "utils.parametrizations.orthogonal(nn.Linear(5, 7), orthogonal_map='cayley')",
    "utils.parametrizations.orthogonal(nn.Linear(5, 3))",
]


def built(library, text):
    library.manual_seed(0)
    return eval(text, {"nn": library.nn, "utils": library.nn.utils}), library.rand(2, 3, 5)


@pytest.mark.torch
@pytest.mark.parametrize("text", WRAPPINGS)
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_agrees_with_pytorch(text):
    def observed(library):
        layer, x = built(library, text)
        (layer(x) * layer(x + 1)).sum().backward()
        grads = {f"{name}.grad": p.grad for name, p in layer.named_parameters()}
        return {**layer.state_dict(), **grads, "result": layer.eval()(x).detach()}

    ours, theirs = observed(torch), observed(__import__("torch"))
    assert list(ours) == list(theirs)
    for name in theirs:
        np.testing.assert_allclose(ours[name], theirs[name], rtol=1e-3, atol=1e-4, err_msg=name)


@pytest.mark.parametrize("text", [text for text in WRAPPINGS if "parametrizations" in text])
def test_a_parametrized_layer_scripts_and_saves(text):
    layer, x = built(torch, text)
    scripted = torch.jit.script(layer.eval())
    loaded = torch.jit.load(io.BytesIO(scripted.save_to_buffer()))
    assert torch.allclose(loaded(x), layer(x), atol=1e-6)
    assert list(loaded.state_dict()) == list(layer.state_dict())


def test_a_trace_follows_the_parts_of_a_normalised_weight():
    conv, x = nn.utils.weight_norm(nn.Conv1d(1, 2, 2, bias=False)), torch.rand(1, 1, 5)
    traced, before = torch.jit.trace(conv, x), conv(x)
    with torch.no_grad():
        traced.weight_g.mul_(2)
    assert torch.allclose(traced(x), before * 2)


def test_the_parametrization_loads_what_the_hook_saved():
    old, new = nn.utils.weight_norm(nn.Linear(2, 2)), parametrizations.weight_norm(nn.Linear(2, 2))
    new.load_state_dict(old.state_dict())
    assert torch.allclose(new.weight, old.weight)


class Doubled(nn.Module):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return x * 2

    def right_inverse(self, x):
        return x / 2


def test_assigning_caching_and_removing():
    layer, doubled = nn.Linear(2, 2), Doubled()
    weight = layer.weight
    for parametrization in (doubled, Doubled()):
        parametrize.register_parametrization(layer, "weight", parametrization)
    layer.weight = torch.full((2, 2), 8.0)
    assert layer.parametrizations.weight.original is weight and weight[0, 0] == 2
    doubled.calls = 0
    with parametrize.cached():
        assert layer.weight is layer.weight and doubled.calls == 1
    twin = copy.deepcopy(layer)
    parametrize.remove_parametrizations(layer, "weight")
    assert type(layer) is nn.Linear and layer.weight is weight and weight[0, 0] == 8
    assert twin.weight[0, 0] == 8 and parametrize.is_parametrized(twin, "weight")
    other = parametrize.transfer_parametrizations_and_params(twin, nn.Linear(2, 2))
    assert other.weight[0, 0] == 8


def test_a_parametrization_keeps_the_shape():
    with pytest.raises(ValueError, match="may not change the shape"):
        parametrize.register_parametrization(nn.Linear(2, 2), "weight", nn.Flatten(0))
