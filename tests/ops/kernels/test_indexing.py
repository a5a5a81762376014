"""Subscripts, gathers and scatters."""

import numpy as np
import pytest
from gradients import check_gradients
from sampling import floats

import embervm as torch

VALUES = np.arange(24.0).reshape(2, 3, 4)
AT = np.s_
# Subscripts on which NumPy and PyTorch agree.
SUBSCRIPTS = [
    AT[1],
    AT[()],
    AT[..., -1],
    AT[:, None, 1::2],
    AT[True],
    AT[False, 0],
    AT[[1, 0]],
    AT[[]],
    AT[:, [0, 2], [3, 1]],
    AT[[0, 1], :, [[3], [1]]],
    AT[[True, False]],
    AT[VALUES > 9],
    AT[VALUES[..., 0] > 9, 1:],
    AT[:, VALUES[0] % 3 == 0],
    AT[np.int32(1), np.array([2, 0])],
]


@pytest.mark.parametrize("subscript", SUBSCRIPTS, ids=range(len(SUBSCRIPTS)))
def test_reading_and_writing(subscript):
    x, expected = torch.tensor(VALUES), VALUES.copy()
    np.testing.assert_array_equal(x[subscript].numpy(), expected[subscript], strict=True)
    x[subscript] = expected[subscript] = 7
    np.testing.assert_array_equal(x.numpy(), expected)
    x[subscript], expected[subscript] = torch.tensor(-VALUES[subscript]), -VALUES[subscript]
    np.testing.assert_array_equal(x.numpy(), expected)


def test_integers_select_before_index_tensors_apply():
    x = torch.tensor(VALUES)
    assert x[0, :, [1, 2]].shape == (3, 2)
    x[torch.tensor(1)].zero_()
    assert not x[1].any()


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: x[2], IndexError, "out of"),
        (lambda x: x[:, [3]], IndexError, "out of"),
        (lambda x: x[0, 0, 0, 0], IndexError, "too many"),
        (lambda x: x[0.5], IndexError, "valid indices"),
        (lambda x: x[x], IndexError, "must be long"),
        (lambda x: x[::-1], ValueError, "step"),
        (lambda x: x.index_select(0, torch.tensor([-1])), IndexError, "out of"),
        (lambda x: x.gather(0, x.long()), RuntimeError, "out of"),
        (lambda x: x.scatter(0, x.long() * 0, x.float()), RuntimeError, "dtypes"),
        (lambda x: torch.take(x, x.long(), out=x), RuntimeError, "single memory location"),
    ],
)
def test_refusals(call, error, words):
    with pytest.raises(error, match=words):
        call(torch.tensor(VALUES))


PLACES = torch.tensor([0, 0, 2])


@pytest.mark.parametrize(
    ("reduce", "included", "excluded"),
    [
        ("sum", [9, 2, 3], [8, 2, 0]),
        ("prod", [15, 2, 0], [15, 2, 0]),
        ("mean", [3, 2, 1.5], [4, 2, 0]),
        ("amax", [5, 2, 3], [5, 2, 0]),
        ("amin", [1, 2, 0], [3, 2, 0]),
    ],
)
def test_scatter_reduce(reduce, included, excluded):
    x, src = torch.tensor([1, 2, 3]).double(), torch.tensor([3, 5, 0]).double()
    for include_self, expected in ((True, included), (False, excluded)):

        def reduced(x, src, include_self=include_self):
            return x.scatter_reduce(0, PLACES, src, reduce, include_self=include_self)

        assert reduced(x, src).tolist() == expected
        check_gradients(reduced, x, src)


MASK, DISTINCT = torch.tensor([True, False, True]), torch.tensor([2, 0])
MOVES = {
    "index": (lambda x, y: x[PLACES] * y, [4, 5, 18]),
    "gather": (lambda x, y: x.gather(0, PLACES) * y, [4, 5, 18]),
    "take": (lambda x, y: x.take(PLACES) * y, [4, 5, 18]),
    "index_select": (lambda x, y: x.index_select(0, PLACES) * y, [4, 5, 18]),
    "masked_select": (lambda x, y: (x * y).masked_select(MASK), [4, 18]),
    "scatter": (lambda x, y: x.scatter(0, DISTINCT, y), [5, 2, 4]),
    "scatter_add": (lambda x, y: x.scatter_add(0, PLACES, y), [10, 2, 9]),
    "index_add": (lambda x, y: x.index_add(0, PLACES, y, alpha=2), [19, 2, 15]),
    "index_copy": (lambda x, y: x.index_copy(0, DISTINCT, y[:2]), [5, 2, 4]),
    "index_fill": (lambda x, y: x.index_fill(0, PLACES, y[0]), [4, 2, 4]),
    "index_put": (lambda x, y: x.index_put((PLACES,), y, accumulate=True), [10, 2, 9]),
    "index_reduce": (lambda x, y: x.index_reduce(0, PLACES, y, "prod"), [20, 2, 18]),
    "put": (lambda x, y: x.put(DISTINCT, y[1:]), [6, 2, 5]),
    "masked_scatter": (lambda x, y: x.masked_scatter(MASK, y), [4, 2, 5]),
}


@pytest.mark.parametrize("name", MOVES)
def test_values_and_derivatives(name):
    move, expected = MOVES[name]
    assert move(*torch.arange(1.0, 7.0).chunk(2)).tolist() == expected
    check_gradients(move, *floats(2, 3, dtype=np.float64), second_order=True)


def test_index_add_of_rows_sums_repeats():
    rows = torch.ones(3, 2)
    assert torch.zeros(3, 2).index_add_(0, PLACES, rows).tolist() == [[2, 2], [0, 0], [1, 1]]
    assert torch.zeros(3, 2).index_add_(0, DISTINCT, rows[1:]).tolist() == [[1, 1], [0, 0], [1, 1]]


def test_positions_of_nonzero_elements():
    x = torch.tensor([[0, 3], [4, 0]])
    assert x.nonzero().tolist() == [[0, 1], [1, 0]]
    assert x[x.nonzero(as_tuple=True)].tolist() == [3, 4]
    assert [p.tolist() for p in torch.unravel_index(torch.tensor([5]), (2, 3))] == [[1], [2]]


@pytest.mark.parametrize("dim", [0, 1, 2])
@pytest.mark.parametrize("transposed", [False, True])
def test_repeated_places_accumulate(dim, transposed):
    index = torch.tensor([2, 0, 2, 2, 1], dtype=torch.int32)
    source = torch.arange(45.0).view(5, 3, 3).movedim(0, dim)
    key = (slice(None),) * dim + (index.numpy(),)
    expected = np.zeros((3, 3, 3), np.float32)
    np.add.at(expected, key, source.numpy())
    spread = index.long().view(5, 1, 1).movedim(0, dim).expand_as(source)
    for write in (
        lambda x: x.index_add_(dim, index, source),
        lambda x: x.scatter_add_(dim, spread, source),
        lambda x: torch.ops.aten.index_put_(x, [None] * dim + [index], source, True),
    ):
        target = torch.zeros(3, 3, 3).mT if transposed else torch.zeros(3, 3, 3)
        write(target)
        assert target.tolist() == expected.tolist()
