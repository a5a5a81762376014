import copy

import pytest

import embervm
from embervm import nn

CASES = [
    ("Linear", (3,), {}, (2, 4)),
    ("Conv1d", (6, 3), {"groups": 2}, (4, 5)),
    ("Conv2d", (3, 2), {"bias": False}, (1, 4, 5, 5)),
    ("ConvTranspose3d", (6, 2), {"groups": 2}, (1, 4, 2, 2, 2)),
    ("BatchNorm1d", (), {}, (3, 4)),
    ("InstanceNorm2d", (), {"affine": True, "track_running_stats": True}, (2, 4, 3, 3)),
]


@pytest.mark.parametrize(("name", "args", "options", "shape"), CASES)
def test_a_lazy_layer_becomes_the_ordinary_one(name, args, options, shape):
    x, lazy = embervm.randn(shape), getattr(nn, f"Lazy{name}")(*args, **options)
    held, restored = list(lazy.parameters()), copy.deepcopy(lazy)
    embervm.manual_seed(0)
    ordinary = getattr(nn, name)(4, *args, **options)
    restored.load_state_dict(ordinary.state_dict())
    expected = ordinary(x)
    embervm.manual_seed(0)
    for layer in (lazy, restored):
        assert embervm.equal(layer(x), expected)
        assert type(layer) is type(ordinary) and repr(layer) == repr(ordinary)
    assert all(a is b and type(a) is nn.Parameter for a, b in zip(held, lazy.parameters()))
    assert embervm.allclose(embervm.jit.script(lazy)(x), expected, atol=1e-6)


def test_an_uninitialized_parameter_keeps_a_dtype_and_refuses_arithmetic():
    layer = nn.LazyLinear(2).double()
    assert nn.parameter.is_lazy(layer.state_dict()["weight"])
    with pytest.raises(ValueError, match="uninitialized"):
        layer.weight.sum()
    assert layer(embervm.ones(3, dtype=embervm.float64)).dtype == embervm.float64
