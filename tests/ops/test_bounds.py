"""No argument makes a kernel touch memory outside its tensors, or show what was there before."""

from pathlib import Path

import extremes
import ml_dtypes
import numpy as np
import pytest
from fences import in_child, needs_linux

import embervm as torch
from embervm.ops.registry import table

ROOT = Path(__file__).parents[2]


@needs_linux
def test_no_operator_misbehaves_on_extreme_arguments():
    *faults, calls = in_child(extremes.sweep, 0, 3).splitlines()
    assert faults == []
    assert int(calls) > 2 * len(table.operators())


GEOMETRIES = [
    ([7], [1], 0),
    ([1], [1], 6),
    ([2], [-1], 1),
    ([-1], [1], 0),
    ([2], [1], -1),
    ([5], [2**62], 0),
    ([2, 2], [2**61, 2**61], 0),
    ([1], [1], 2**62),
    ([2**32, 2**32], [2**30, 2**30], 0),
]
PLACINGS = {
    "as_strided": lambda x, size, stride, offset: x.as_strided(size, stride, offset),
    "as_strided_": lambda x, size, stride, offset: x.as_strided_(size, stride, offset),
    "as_strided_copy": torch.as_strided_copy,
    "set_": lambda x, size, stride, offset: torch.ones(1).set_(x, offset, size, stride),
}


@pytest.mark.parametrize("geometry", GEOMETRIES, ids=str)
@pytest.mark.parametrize("place", PLACINGS.values(), ids=PLACINGS)
def test_a_view_must_lie_in_its_storage(place, geometry):
    with pytest.raises(RuntimeError, match=r"out of bounds|negative"):
        place(torch.ones(6), *geometry)


@pytest.mark.parametrize("element", [np.float32, np.int64, bool, ml_dtypes.bfloat16])
def test_a_slice_of_an_array_hides_the_rest(element):
    whole = np.zeros(10, element)
    part = torch.from_numpy(whole[4:6])
    with pytest.raises(RuntimeError, match="out of bounds"):
        part.as_strided([3], [1], 0)
    part.as_strided([2], [1], 0).fill_(1)
    assert np.flatnonzero(whole).tolist() == [4, 5]


def test_a_read_only_array_stays_so():
    part = torch.from_numpy(np.frombuffer(bytes(16), np.float32)[1:])
    for view in (part, part.as_strided([2], [1], 0), part.expand(1, 3)):
        with pytest.raises((RuntimeError, ValueError), match="read-only"):
            view.fill_(1)


def wrap_sizes():
    vast, four = torch.ones(1, dtype=torch.uint8).expand(2**62), torch.ones(4, requires_grad=True)
    counts = torch.ones(4, dtype=torch.int64)
    repeated, counts.data[:] = four.repeat_interleave(counts).sum(), 2**62
    for call in (
        lambda: torch.cat([vast] * 4 + [vast[:3]]),
        lambda: four.repeat_interleave(2**62),
        lambda: torch.repeat_interleave(counts),
        repeated.backward,
        lambda: torch.bincount(torch.tensor([2**63 - 1]), minlength=3),
    ):
        with pytest.raises(RuntimeError, match="overflowed"):
            call()


def test_a_size_that_wraps_is_refused():
    in_child(wrap_sizes)


def test_only_one_function_makes_views_that_numpy_does_not_check():
    files = [path for part in ("ops", "vm", "frontend") for path in (ROOT / part).rglob("*.py")]
    assert [path.name for path in files if "stride_tricks" in path.read_text()] == ["memory.py"]


def write_through_own_indices():
    writes = [
        lambda x, far: x.index_put_([x], far),
        lambda x, far: x.index_put_([x], far, True),
        lambda x, far: x.index_put_([x], far[0]),
        lambda x, far: x[None].index_put_([x * 0, x], far),
        lambda x, far: x.put_(x, far),
        lambda x, far: x.put_(x, far, True),
        lambda x, far: x.scatter_(0, x, far),
        lambda x, far: x.scatter_(0, x, 2**40),
        lambda x, far: x.scatter_add_(0, x, far),
        lambda x, far: x.scatter_reduce_(0, x, far, "amax"),
        lambda x, far: x.index_add_(0, x, far),
        lambda x, far: x.index_copy_(0, x, far),
        lambda x, far: x.index_fill_(0, x, 2**40),
        lambda x, far: x.index_reduce_(0, x, far, "amax"),
    ]
    for size in (4, 20_000):
        for write in writes:
            write(x := torch.arange(size).roll(-1), torch.full([size], 2**40))
            assert x.max() >= 2**40


def test_a_write_cannot_change_its_indices_after_their_check():
    in_child(write_through_own_indices)
