"""Each layer, built from one seed in both libraries, has the same state, results and gradients."""

import re

import numpy as np
import pytest
from layer_cases import CASES, PACKED, Library

import embervm

pytestmark = [pytest.mark.torch, pytest.mark.filterwarnings("ignore")]

# These print more settings than PyTorch's do, or the same ones in another form or order.
OTHER_TEXT = re.compile(
    r"Fractional|Multihead|Transformer|Distance|CosineSim|Bag|Hardswish|AvgPool|MaxPool.*True"
    r"|Upsampling|reflect"
)

INITIALISERS = """
    uniform_(x(3,4),-1,2) normal_(x(5,4),1,2) constant_(x(3),2) ones_(x(3)) zeros_(x(3))
    eye_(x(3,4)) dirac_(x(6,2,3,4),2) dirac_(x(2,3,3))
    trunc_normal_(x(6,5),.1,1.5) trunc_normal_(x(6,5),0,1,2,2.5)
    xavier_uniform_(x(3,4,2),2) xavier_normal_(x(3,4)) kaiming_uniform_(x(3,4,2),.2,'fan_out')
    kaiming_normal_(x(3,4),nonlinearity='tanh') orthogonal_(x(3,2,2),2) orthogonal_(x(5,2))
    sparse_(x(5,3),.3)
"""


def in_both(run):
    import torch

    return run(Library(embervm)), run(Library(torch))


def assert_same(ours, theirs):
    if isinstance(theirs, dict):
        assert list(ours) == list(theirs)
        assert_same(list(ours.values()), list(theirs.values()))
    elif isinstance(theirs, list | tuple):
        assert len(ours) == len(theirs)
        for pair in zip(ours, theirs):
            assert_same(*pair)
    elif theirs is None:
        assert ours is None
    else:
        arrays = ours.detach().numpy(), theirs.detach().numpy()
        np.testing.assert_allclose(*arrays, rtol=1e-4, atol=1e-5, strict=True)


@pytest.mark.parametrize(("layer", "arguments"), CASES)
def test_layer(layer, arguments):
    def run(evaluate):
        module = evaluate(layer)
        results = [{name: tensor.clone() for name, tensor in module.state_dict().items()}]
        for training in (True, True, False):
            output = evaluate(f"module({arguments})", module=module.train(training))
            results.append(output)
            while isinstance(output, tuple):
                output = output[0]
            if output.requires_grad:
                (output * evaluate(f"x(*{list(output.shape)})")).mean().backward()
        return results, module.state_dict(), {n: p.grad for n, p in module.named_parameters()}

    assert_same(*in_both(run))


@pytest.mark.parametrize("layer", [layer for layer, _ in CASES if not OTHER_TEXT.search(layer)])
def test_repr(layer):
    ours, theirs = in_both(lambda evaluate: repr(evaluate(layer)))
    assert ours == theirs


@pytest.mark.parametrize("call", INITIALISERS.split())
def test_initialiser(call):
    assert_same(*in_both(lambda evaluate: evaluate(f"init.{call}, torch.rand(1)")))


@pytest.mark.parametrize(
    "call",
    [
        "pad_sequence([x(2,3), x(4,3)], True, 7., 'left')",
        "pack_sequence([x(4,3), x(2,3)])",
        "pack_padded_sequence(x(3,5,2), torch.tensor([2,5,3]), True, False)",
        f"pad_packed_sequence({PACKED}, True, -1., 6)",
        f"unpack_sequence({PACKED})",
    ],
)
def test_sequence_utility(call):
    assert_same(*in_both(lambda evaluate: evaluate(f"utils.rnn.{call}")))


def test_every_public_name_is_pytorchs():
    import torch

    assert {name for name in vars(embervm.nn) if name[0] != "_"} <= set(dir(torch.nn))
    assert set(embervm.nn.init.__all__) <= set(dir(torch.nn.init))
