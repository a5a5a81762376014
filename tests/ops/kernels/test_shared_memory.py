"""Memory has one identity, whatever made the tensor over it."""

import copy
import pickle

import pytest

import embervm as torch
from embervm import nn
from embervm.ops.core.tensor import storage_of

ALIASES = {
    "view": lambda x: x.view(x.shape),
    "data": lambda x: x.data,
    "view of data": lambda x: x.data[:],
    "detach": lambda x: x.detach(),
    "parameter": lambda x: nn.Parameter(x, False),
    "set_": lambda x: torch.empty(0).set_(x),
    "copy": copy.copy,
}


@pytest.mark.parametrize("alias", ALIASES.values(), ids=ALIASES)
def test_a_hot_module_sees_writes_through_any_alias(alias, engine):
    source, layer = torch.ones(2, 3), nn.Linear(3, 2, bias=False)
    layer.weight.data = alias(source)
    scripted, writer = torch.jit.script(layer), alias(source)
    with torch.no_grad():
        for step in range(1, 8):
            assert scripted(torch.ones(1, 3)).tolist() == [[3.0 * step] * 2]
            (source if step % 2 else writer).add_(1)


@pytest.mark.parametrize("alias", ALIASES.values(), ids=ALIASES)
def test_aliases_follow_memory_that_grows(alias):
    base = torch.arange(4.0)
    other, tail = alias(base), base[2:]
    tail.resize_(100)
    assert (tail[:2].tolist(), tail.storage_offset()) == ([2.0, 3.0], 2)
    tail.fill_(7)
    assert base.tolist() == other.tolist() == [0.0, 1.0, 7.0, 7.0]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_made_together_grow_together(clone):
    base = torch.zeros(2)
    twin, view = clone((base, base[1:]))
    twin.resize_(9).fill_(1)
    assert (view.tolist(), base.tolist()) == ([1.0], [0.0, 0.0])


def test_autograd_overlooks_writes_through_data_alone():
    x = torch.ones(2, requires_grad=True)
    loss = (x * x).sum()
    x.data[0] = 3
    loss.backward(retain_graph=True)
    assert x.grad.tolist() == [6.0, 2.0]
    x.data = torch.zeros(2)
    assert x._version == 0
    x.detach().add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_storage_forgets_views_that_are_gone():
    base, spacers = torch.zeros(2), []
    for _ in range(500):
        base.view(2)
        spacers.append(torch.zeros(1))  # which takes the address that the view had
    assert len(storage_of(base).users) < 50
