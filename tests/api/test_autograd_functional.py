import numpy as np
import pytest

import embervm as torch
from embervm.autograd import functional

CALLS = [
    "jacobian(lambda a: a.sin() * a.sum(), x)",
    "jacobian(lambda a, b: (a * b[0], b.exp()), (x, y))",
    "hessian(lambda a, b: (a**3).sum() * b[1], (x, y))",
    "vjp(lambda a, b: a * b.sum(), (x, y), x + 1)",
    "jvp(lambda a, b: (a * b.sum(), b.tanh()), (x, y), (x + 1, y * 2))",
    "vhp(lambda a: (a**4).sum(), x, x - 3)",
    "hvp(lambda a, b: a.prod() * b.norm(), (x, y), (x, y + 1))",
]


@pytest.mark.torch
@pytest.mark.parametrize("call", CALLS)
def test_agrees_with_pytorch(call):
    def plain(value):
        return tuple(map(plain, value)) if isinstance(value, tuple) else value.numpy().round(9)

    def result(library):
        x, y = (library.arange(1.0, n, dtype=library.float64) for n in (5, 4))
        names = {**vars(library.autograd.functional), "x": x.view(2, 2), "y": y}
        with library.no_grad():
            return plain(eval(call, names))

    np.testing.assert_equal(result(torch), result(__import__("torch")))


def test_a_jacobian_can_be_differentiated():
    x = torch.tensor([1.0, 2.0], requires_grad=True)
    functional.jacobian(lambda a: a**3, x, create_graph=True).sum().backward()
    assert x.grad.tolist() == [6.0, 12.0]


def test_an_unused_input_gives_zeros_unless_strict():
    inputs = torch.ones(2), torch.ones(1)
    assert functional.jacobian(lambda a, b: a, inputs)[1].tolist() == [[0.0], [0.0]]
    with pytest.raises(RuntimeError, match="independent"):
        functional.jacobian(lambda a, b: a, inputs, strict=True)
