"""Making tensors, and printing them."""

import math

import numpy as np
import pytest

import embervm as torch

aten = torch.ops.aten


@pytest.mark.parametrize(
    ("make", "values", "dtype"),
    [
        (lambda: torch.tensor([True, 2]), [1, 2], torch.int64),
        (lambda: torch.tensor(((1, 2.5),)), [[1, 2.5]], torch.float32),
        (lambda: torch.tensor([[], []]), [[], []], torch.float32),
        (lambda: torch.tensor([np.float64(0.1), 1]), [0.1, 1], torch.float64),
        (lambda: torch.tensor([torch.ones(1), 1j]), [1, 1j], torch.complex64),
        (lambda: torch.tensor(range(2), dtype=torch.bool), [False, True], torch.bool),
        (lambda: aten.tensor([[1], [2]]), [[1], [2]], torch.int64),
        (lambda: aten.tensor(3), 3, torch.int64),
        (lambda: torch.ops.prim.NumToTensor(0.1), 0.1, torch.float64),
        (lambda: torch.LongTensor([1.0]), [1], torch.int64),
        (lambda: torch.ones(1).type("torch.IntTensor").new_tensor([2]), [2], torch.int32),
        (lambda: torch.full((1,), True), [True], torch.bool),
        (lambda: torch.ones(1).half().new_full((2,), 3), [3, 3], torch.float16),
        (lambda: torch.empty(2), [0, 0], torch.float32),
        (lambda: torch.eye(1, 2), [[1, 0]], torch.float32),
        (lambda: torch.arange(5, 0, -2), [5, 3, 1], torch.int64),
        (lambda: torch.arange(0, 1, 0.5), [0, 0.5], torch.float32),
        (lambda: torch.arange(2, out=torch.empty(0).double()), [0, 1], torch.float64),
        (lambda: torch.linspace(1, 2, 3), [1, 1.5, 2], torch.float32),
        (lambda: torch.logspace(0, 2, 3, base=2), [1, 2, 4], torch.float32),
        (lambda: torch.triu_indices(2, 2), [[0, 0, 1], [0, 1, 1]], torch.int64),
    ],
)
def test_values_and_dtypes(make, values, dtype):
    made = make()
    assert (made.tolist(), made.dtype) == (values, dtype)


@pytest.mark.parametrize(
    ("make", "error"),
    [
        (lambda: torch.tensor([[1], [2, 3]]), ValueError),
        (lambda: torch.tensor("1"), TypeError),
        (lambda: torch.tensor([2**63, 1]), RuntimeError),
        (lambda: torch.tensor([300], dtype=torch.uint8), RuntimeError),
        (lambda: torch.tensor([1], requires_grad=True), RuntimeError),
        (lambda: torch.zeros(-1), RuntimeError),
        (lambda: torch.arange(0, 1, -1), RuntimeError),
        (lambda: torch.finfo(torch.int8), TypeError),
        (lambda: aten.Int(torch.tensor(math.nan)), RuntimeError),
    ],
)
def test_refusals(make, error):
    with pytest.raises(error):
        make()


def test_as_tensor_shares_and_tensor_copies():
    array = np.zeros(1)
    shared, own = torch.as_tensor(array), torch.tensor(array)
    array += 1
    assert (shared.item(), own.item()) == (1, 0)


def test_facts_about_types():
    assert (torch.finfo(torch.bfloat16).eps, torch.iinfo(torch.int8).min) == (2**-7, -128)
    assert torch.promote_types(torch.uint8, torch.int8) is torch.int16
    assert torch.broadcast_shapes((2, 1), 3) == (2, 3)
    assert isinstance(torch.ones(1), torch.FloatTensor)
    assert not isinstance(torch.ones(1), torch.LongTensor)


@pytest.mark.parametrize(
    ("make", "text"),
    [
        (lambda: torch.tensor([[1, -20], [3, 4]]), "[[  1, -20],\n        [  3,   4]]"),
        (lambda: torch.tensor([1.0, math.nan]), "[1., nan]"),
        (lambda: torch.tensor([0.5, 10]).double(), "[ 0.5000, 10.0000], dtype=torch.float64"),
        (lambda: torch.tensor([1e-5, 1]), "[1.0000e-05, 1.0000e+00]"),
        (lambda: torch.tensor([1 - 2.5j]), "[1.-2.5000j]"),
        (lambda: torch.zeros(0, 2).long(), "[], size=(0, 2), dtype=torch.int64"),
        (lambda: torch.arange(1001), "[   0,    1,    2,  ...,  998,  999, 1000]"),
        (lambda: torch.ones((), requires_grad=True), "1., requires_grad=True"),
        (lambda: torch.ones((), requires_grad=True) * 2, "2., grad_fn=<MulBackward0>"),
    ],
)
def test_printing(make, text):
    assert repr(make()) == f"tensor({text})"


def test_print_options():
    torch.set_printoptions(precision=1, linewidth=20)
    try:
        assert repr(torch.arange(3) / 2) == "tensor([0.0, 0.5,\n        1.0])"
    finally:
        torch.set_printoptions(profile="default")
