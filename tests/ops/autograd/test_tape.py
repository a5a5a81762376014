import copy
import pickle
import weakref

import pytest

import embervm as torch


def leaf():
    return torch.tensor([1.0, 2.0, 3.0], requires_grad=True)


def test_long_graph_needs_no_recursion():
    y = x = leaf()
    for _ in range(5000):
        y = -y
    y.sum().backward()
    assert x.grad.tolist() == [1, 1, 1]


def test_backward_frees_what_was_saved():
    hidden = leaf() * 2
    loss, reference = hidden.sin().sum(), weakref.ref(hidden)
    del hidden
    assert reference() is not None
    loss.backward()
    assert reference() is None
    with pytest.raises(RuntimeError, match="second time"):
        loss.backward()


def test_higher_orders_through_a_written_view(engine):
    def cube_of_tail(x):
        y = x * 1
        y[1:].mul_(x[1:] * x[1:])
        return y.sum()

    for function in (cube_of_tail, torch.jit.script(cube_of_tail)):
        x = leaf()
        (first,) = torch.autograd.grad(function(x), x, create_graph=True)
        assert first.tolist() == [1, 12, 27]
        assert torch.autograd.grad(first.sum(), x)[0].tolist() == [0, 12, 18]


def test_overwriting_what_was_saved_is_noticed(engine):
    def spoil(x):
        y = x.exp()
        with torch.no_grad():
            y[0].zero_()
        return y.sum()

    with pytest.raises(RuntimeError, match="modified by an inplace"):
        torch.jit.script(spoil)(leaf()).backward()


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * 2

    @staticmethod
    def backward(ctx, grad):
        return -grad * ctx.saved_tensors[0]


def test_custom_function(engine):
    def total(x):
        return Reversed.apply(x).sum()

    for function in (total, torch.jit.script(total)):
        function(x := leaf()).backward()
        assert x.grad.tolist() == [-1, -2, -3]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda v: pickle.loads(pickle.dumps(v))])
def test_copies_made_together_share_memory(duplicate, dtype):
    base = torch.zeros(2, 3, dtype=dtype)
    whole, column = duplicate([base, base[:, 1]])
    column.add_(1)
    assert whole.tolist() == [[0, 1, 0]] * 2
    assert (column.stride(), whole._version, base.sum().item()) == ((3,), 1, 0)


def test_deep_copy_of_a_leaf_keeps_its_gradient():
    (x := leaf()).sum().backward()
    twin = copy.deepcopy(x)
    assert twin.requires_grad and twin.grad is not x.grad and twin.grad.tolist() == [1, 1, 1]
