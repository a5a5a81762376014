"""Memory is shared with other array libraries, and not copied."""

import numpy as np
import pytest

import embervm


@pytest.mark.parametrize("take", [np.asarray, np.from_dlpack])
def test_numpy_sees_a_tensors_memory(take):
    tensor = embervm.arange(6.0).view(2, 3).t()
    array = take(tensor)
    tensor[0, 1] = 9
    assert array.tolist() == [[0, 9], [1, 4], [2, 5]]


@pytest.mark.parametrize("give", [lambda a: a, lambda a: a.__dlpack__(), embervm.from_numpy])
def test_from_dlpack_shares_unless_told_to_copy(give):
    array = np.arange(6).reshape(2, 3)[:, ::2]
    shared, copied = embervm.from_dlpack(give(array)), embervm.from_dlpack(give(array), copy=True)
    array[1, 1] = 9
    assert (shared.tolist(), copied.tolist()) == ([[0, 2], [3, 9]], [[0, 2], [3, 5]])


def test_refusals():
    with pytest.raises(BufferError, match="detach"):
        np.from_dlpack(embervm.ones(1, requires_grad=True))
    with pytest.raises(TypeError, match="list has no __dlpack__"):
        embervm.from_dlpack([1.0])


@pytest.mark.torch
def test_pytorch_and_embervm_write_to_each_others_tensors():
    import torch

    ours, theirs = embervm.zeros(2), torch.zeros(2)
    torch.from_dlpack(ours).add_(1)
    embervm.from_dlpack(theirs).add_(2)
    assert (ours.tolist(), theirs.tolist()) == ([1, 1], [2, 2])
