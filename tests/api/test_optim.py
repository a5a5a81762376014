import io

import numpy as np
import pytest

import embervm
from embervm import nn, optim

SETTINGS = [
    ("SGD", {"lr": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "dampening": 0.2, "weight_decay": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "nesterov": True, "maximize": True}),
    ("Adam", {"lr": 0.1, "weight_decay": 0.1}),
    ("Adam", {"lr": 0.1, "betas": (0.5, 0.6), "amsgrad": True, "maximize": True}),
    ("AdamW", {"lr": 0.1, "weight_decay": 0.3}),
]


def start(lib, name, settings):
    values = np.random.default_rng(0).normal(size=(3, 4)).astype(np.float32)
    values = [values[0], values[1] + 1j * values[2], values[2]]
    parameters = [lib.tensor(value, requires_grad=True) for value in values]
    groups = [{"params": parameters[:1], "lr": 0.05}, {"params": parameters[1:]}]
    return parameters, getattr(lib.optim, name)(groups, **settings)


def train(parameters, optimizer, steps):
    for _ in range(steps):
        optimizer.zero_grad()
        (parameters[0] * parameters[1].abs()).sin().sum().backward()  # the third gets no gradient
        optimizer.step()
    return np.stack([parameter.detach().numpy() for parameter in parameters])


@pytest.mark.torch
@pytest.mark.parametrize(("name", "settings"), SETTINGS)
def test_steps_and_state_dicts_are_pytorchs(name, settings):
    import torch

    runs = {lib: start(lib, name, settings) for lib in (embervm, torch)}
    np.testing.assert_allclose(*(train(*run, 4) for run in runs.values()), rtol=1e-5)
    ours, theirs = (optimizer for _, optimizer in runs.values())
    assert ours.state_dict()["param_groups"] == theirs.state_dict()["param_groups"]
    assert repr(ours) == repr(theirs)

    embervm.save(ours.state_dict(), from_ours := io.BytesIO())
    torch.save(theirs.state_dict(), from_theirs := io.BytesIO())
    ours.load_state_dict(embervm.load(io.BytesIO(from_theirs.getvalue())))
    theirs.load_state_dict(torch.load(io.BytesIO(from_ours.getvalue())))
    np.testing.assert_allclose(*(train(*run, 3) for run in runs.values()), rtol=1e-5)


@pytest.mark.parametrize(("name", "settings"), SETTINGS)
def test_training_resumes_from_a_state_dict_without_sharing_it(name, settings):
    parameters, optimizer = start(embervm, name, settings)
    train(parameters, optimizer, 2)
    copies = [parameter.detach().clone().requires_grad_() for parameter in parameters]
    resumed = getattr(optim, name)([{"params": copies[:1]}, {"params": copies[1:]}])
    resumed.load_state_dict(optimizer.state_dict())
    np.testing.assert_array_equal(train(parameters, optimizer, 2), train(copies, resumed, 2))


def test_a_compiled_module_sees_each_step(engine):
    embervm.manual_seed(0)
    model, x = embervm.jit.script(nn.Linear(2, 1)), embervm.randn(16, 2)
    optimizer = optim.SGD(model.named_parameters(), lr=0.3)

    def loss():
        optimizer.zero_grad()
        (error := (model(x)[:, 0] - x[:, 0] * 2).square().mean()).backward()
        return error

    assert [optimizer.step(loss).item() for _ in range(60)][-1] < 1e-4
    assert optimizer.param_groups[0]["param_names"] == ["weight", "bias"]


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda p: optim.SGD([]), ValueError, "empty"),
        (lambda p: optim.SGD(p), TypeError, "iterable"),
        (lambda p: optim.SGD([p * 2]), ValueError, "non-leaf"),
        (lambda p: optim.SGD([{"params": p}, {"params": p}]), ValueError, "more than one"),
        (lambda p: optim.SGD([p], nesterov=True), ValueError, "Nesterov"),
        (lambda p: optim.Optimizer([p], {"lr": optim.optimizer.required}), ValueError, "lr"),
        (lambda p: optim.Adam([p], lr=-1), ValueError, "lr"),
        (lambda p: optim.Adam([p], betas=(0.9, 1)), ValueError, "beta"),
        (lambda p: optim.Adam([np.ones(1)]), TypeError, "numpy.ndarray"),
    ],
)
def test_refusals(make, error, words):
    with pytest.raises(error, match=words):
        make(embervm.ones(1, requires_grad=True))
