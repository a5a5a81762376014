"""Views, splits, storages and copies."""

import numpy as np
import pytest
from gradients import check_gradients
from sampling import floats

import embervm as torch

aten = torch.ops.aten
VALUES = np.arange(24.0).reshape(2, 3, 4)


def block():
    return torch.tensor(VALUES)


VIEWS = {
    "view": (lambda x: x.view(-1, 6), VALUES.reshape(4, 6)),
    "flatten": (lambda x: x.flatten(0, 1), VALUES.reshape(6, 4)),
    "flatten to the end": (lambda x: x.flatten(1), VALUES.reshape(2, 12)),
    "unflatten": (lambda x: x.unflatten(2, (-1, 2)), VALUES.reshape(2, 3, 2, 2)),
    "unsqueeze": (lambda x: x.unsqueeze(-2), VALUES[:, :, None]),
    "squeeze": (lambda x: x[:1, :1].squeeze((0, 2)), VALUES[0, :1]),
    "permute": (lambda x: x.permute(2, 0, -2), VALUES.transpose(2, 0, 1)),
    "movedim": (lambda x: x.movedim(0, -1), np.moveaxis(VALUES, 0, -1)),
    "expand": (lambda x: x[:, :1].expand(2, -1, 3, 4), np.tile(VALUES[:, :1], (2, 1, 3, 1))),
    "select": (lambda x: x.select(-1, -1), VALUES[..., -1]),
    "slice": (lambda x: aten.slice(x, 2, 1, 2**63 - 1, 2), VALUES[..., 1::2]),
    "huge step": (lambda x: aten.slice(x, 1, 1, None, 2**63 - 1), VALUES[:, 1:2]),
    "narrow": (lambda x: x.narrow(2, -2, 2), VALUES[..., 2:]),
    "diagonal": (lambda x: x.diagonal(1, 1, 2), VALUES.diagonal(1, 1, 2)),
    "unfold": (lambda x: x.unfold(2, 3, 1), np.stack([VALUES[..., :3], VALUES[..., 1:]], 2)),
    "as_strided": (lambda x: x.as_strided((2, 2), (1, 1), 3), [[3, 4], [4, 5]]),
    "split": (lambda x: x.split(3, 2)[1], VALUES[..., 3:]),
    "split by sizes": (lambda x: x.split([1, 2], 1)[1], VALUES[:, 1:]),
    "chunk": (lambda x: x.chunk(2, 1)[0], VALUES[:, :2]),
    "unbind": (lambda x: x.unbind(1)[2], VALUES[:, 2]),
    "tensor_split": (lambda x: x.tensor_split(3, 2)[1], VALUES[..., 2:3]),
}


@pytest.mark.parametrize("name", VIEWS)
def test_view_shares_memory_and_has_a_derivative(name):
    take, expected = VIEWS[name]
    base = block()
    view = take(base)
    np.testing.assert_array_equal(view.numpy(), np.array(expected, float), strict=True)
    base.zero_()
    assert not view.numpy().any()
    check_gradients(take, floats(2, 3, 4, dtype=np.float64), second_order=True)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: x.view(5, 5), RuntimeError, "shape"),
        (lambda x: x.view(-2, 12), RuntimeError, "invalid shape"),
        (lambda x: x.mT.view(-1), RuntimeError, "not compatible"),
        (lambda x: x.expand(2, 6, 4), RuntimeError, "expanded size"),
        (lambda x: x.select(0, 2), IndexError, "out of range"),
        (lambda x: x.transpose(0, 3), IndexError, "out of range"),
        (lambda x: x.size(3), IndexError, "out of range"),
        (lambda x: x.split(0), RuntimeError, "split_size"),
        (lambda x: x.split([1, 2]), RuntimeError, "split_size"),
        (lambda x: x.as_strided((25,), (1,)), RuntimeError, "out of bounds"),
        (lambda x: x[1].as_strided((13,), (1,)), RuntimeError, "out of bounds"),
        (lambda x: x.as_strided((3,), (2**62,)), RuntimeError, "out of bounds"),
        (lambda x: x.as_strided((2,), (-1,)), RuntimeError, "negative"),
        (lambda x: x.as_strided((2,), (1,), -1), RuntimeError, "negative"),
        (lambda x: x.set_(x, 20, (5,)), RuntimeError, "out of bounds"),
        (lambda x: x.resize_(-1), RuntimeError, "negative"),
        (lambda x: x[:1].expand(2, 3, 4).copy_(x), RuntimeError, "single memory location"),
        (lambda x: x.byte().fill_(256), RuntimeError, "overflow"),
    ],
)
def test_refusals(call, error, words):
    with pytest.raises(error, match=words):
        call(block())


def test_empty_tensors_keep_their_other_dimensions():
    empty = torch.zeros(0, 3)
    assert empty[:, ::2].shape == (0, 2)
    assert empty.flatten(1).shape == (0, 3)
    assert [part.shape for part in empty.chunk(2)] == [(0, 3), (0, 3)]
    (only,) = empty.split(0)
    assert only is not empty and only.shape == (0, 3)


def test_expanded_and_diagonal_views_can_be_written_to():
    base = torch.zeros(2, 2)
    base.t()[:1].expand(3, 2)[1].fill_(2)
    base.diagonal().add_(1)
    assert base.tolist() == [[3, 0], [2, 1]]


def test_strides_and_formats():
    images = torch.zeros(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    for kept in (images, images.clone(), images.double(), torch.zeros_like(images)):
        assert kept.stride() == (60, 1, 15, 3)
    assert torch.cat([images, images]).is_contiguous(memory_format=torch.channels_last)
    assert torch.cat([block().mT, block().mT]).is_contiguous()
    assert block()[:, :1].expand(2, 3, 4).clone().is_contiguous()
    assert (block()[None].stride(), block()[1, 1].storage_offset()) == ((24, 12, 4, 1), 16)


def test_conversions_return_the_tensor_itself_where_they_can():
    x = block()
    assert all(y is x for y in (x.double(), x.to("cuda:0"), x.contiguous(), x.type_as(x), x.cpu()))
    assert x.to(copy=True).data_ptr() != x.data_ptr()
    assert torch.tensor([-1.7, 2.7]).to("cpu", torch.int8).tolist() == [-1, 2]
    assert torch.tensor([1 + 2j, 1j]).float().tolist() == [1, 0]


def test_resize_keeps_the_elements_that_fit():
    x = torch.arange(4)
    assert x.resize_(1, 2).tolist() == [[0, 1]]
    assert x.resize_(2, 3).tolist() == [[0, 1, 2], [3, 0, 0]]


def test_complex_parts_are_views():
    z = torch.tensor([1 + 2j, 3 + 4j])
    z.imag.neg_()
    torch.view_as_real(z)[0, 0] = 9
    assert z.conj().tolist() == [9 + 2j, 3 + 4j]
    pairs = floats(2, 2, dtype=np.float64)
    check_gradients(lambda x: (torch.view_as_complex(x).conj() * (1 + 2j)).imag, pairs)


def test_writes_through_views_are_differentiated():
    def written(x, y):
        x = x.clone().unsqueeze_(0)
        x[0, 1:] = y
        x.transpose_(1, 2)[0, 0].mul_(y[0])
        return x.select_scatter(y.expand(1, 2), 2, 0)

    inputs = floats(3, 2, dtype=np.float64), floats(2, dtype=np.float64)
    check_gradients(written, *inputs, second_order=True)


def test_as_strided_scatter_is_differentiated_for_its_source_alone():
    x, y = floats(3, 2, dtype=np.float64), floats(2, dtype=np.float64)
    check_gradients(lambda y: x.as_strided_scatter(y * y, (2,), (2,), 1), y, second_order=True)
    with pytest.raises(NotImplementedError, match="as_strided_scatter"):
        x.requires_grad_().as_strided_scatter(y, (2,), (2,), 1).sum().backward()
