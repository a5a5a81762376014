"""Joins, padding and other operators that only move elements."""

import numpy as np
import pytest
from gradients import check_gradients
from sampling import floats

import embervm as torch

pad = torch.ops.aten.pad
A = floats(1, 2, 3, dtype=np.float64).numpy()
LAST = ((0, 0), (0, 0), (2, 1))
CASES = {
    "cat": (lambda x: torch.cat([x, torch.zeros(0), x[:, :1]], 1), np.hstack([A, A[:, :1]])),
    "stack": (lambda x: torch.stack([x, -x]), np.stack([A, -A])),
    "stack inside": (lambda x: torch.stack([x, -x], -1), np.stack([A, -A], -1)),
    "dstack": (lambda x: torch.dstack(list(x[0])), np.dstack(A[0])),
    "block_diag": (lambda x: torch.block_diag(x[0, 0, :1], x[0, 1, 1]), np.diag(A.flat[::4])),
    "meshgrid": (lambda x: torch.meshgrid(*x[0], indexing="xy")[0], np.meshgrid(*A[0])[0]),
    "flip": (lambda x: x.flip(1, -1), A[:, ::-1, ::-1]),
    "rot90": (lambda x: x.rot90(3, (1, 2)), np.rot90(A, 3, (1, 2))),
    "roll": (lambda x: x.roll((1, -4), (1, 2)), np.roll(A, (1, -4), (1, 2))),
    "roll flat": (lambda x: x.roll(2), np.roll(A, 2)),
    "repeat": (lambda x: x.repeat(2, 1, 1, 2), np.tile(A, (2, 1, 1, 2))),
    "interleave": (lambda x: x.repeat_interleave(torch.tensor([0, 2]), 1), A.repeat([0, 2], 1)),
    "tril": (lambda x: x.tril(), np.tril(A)),
    "triu": (lambda x: x.triu(1), np.triu(A, 1)),
    "diag": (lambda x: x[0, 0].diag(-1), np.diag(A[0, 0], -1)),
    "sum_to_size": (lambda x: x.sum_to_size(2, 1), A.sum((0, 2))[:, None]),
    "constant": (lambda x: pad(x, (2, 1), value=5), np.pad(A, LAST, constant_values=5)),
    "crop": (lambda x: pad(x, (0, -1, -1, 0)), A[:, 1:, :2]),
    "reflect": (lambda x: pad(x, (2, 1), "reflect"), np.pad(A, LAST, "reflect")),
    "replicate": (lambda x: pad(x, (2, 1), "replicate"), np.pad(A, LAST, "edge")),
    "circular": (lambda x: pad(x, (2, 1), "circular"), np.pad(A, LAST, "wrap")),
}


@pytest.mark.parametrize("name", CASES)
def test_values_and_derivatives(name):
    call, expected = CASES[name]
    np.testing.assert_allclose(call(torch.tensor(A)).numpy(), expected, strict=True)
    check_gradients(call, A, second_order=True)


def test_joins_promote_as_pytorch_does():
    parts = [torch.ones(1, dtype=torch.int64), torch.ones(1, dtype=torch.float16)]
    assert torch.cat(parts).dtype is torch.stack(parts).dtype is torch.float16


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: torch.cat([x, x.mT]), "Sizes of tensors must match"),
        (lambda x: torch.stack([x, x.mT]), "equal size"),
        (lambda x: pad(x, (3, 0), "reflect"), "less than"),
        (lambda x: pad(x, (4, 0), "circular"), "more than once"),
        (lambda x: pad(x, (1,)), "divisible by 2"),
        (lambda x: pad(x, (1, 1), "mirror"), "mode"),
    ],
)
def test_refusals(call, words):
    with pytest.raises(RuntimeError, match=words):
        call(torch.tensor(A))
