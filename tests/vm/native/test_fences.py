"""Machine code stays inside its buffers and lists, whatever a script or an archive does."""

import sys
from pathlib import Path

import numpy as np
import pytest
from archives import with_forward
from fences import fenced_zeros, in_child, needs_linux
from sampling import floats

import embervm as torch
from embervm import nn
from embervm.ops.core.tensor import tensors_in

pytest.importorskip("llvmlite")


def run_layers_between_fences():
    """Constants, arguments and the arena each end at a page that cannot be touched."""
    from embervm.vm.native.tensor import memory, region

    sys.path.append(str(Path(__file__).parent))
    from test_native_regions import LAYERS

    def fenced(array):
        if not (isinstance(array, np.ndarray) and array.flags.c_contiguous and array.size):
            return array
        made.append(copy := fenced_zeros(array.size, array.dtype, at_end).reshape(array.shape))
        copy[...] = array
        return copy

    def stored(constant, plain=memory.Stored.of):
        return plain(type(constant)(fenced(constant.array)))

    memory.Stored.of, made = stored, []
    region._new_arena = lambda size: fenced_zeros(size, np.dtype(np.uint8), at_end)
    torch.set_grad_enabled(False)
    for make, shape in LAYERS.values():
        for at_end in (True, False):  # noqa: B007
            layer, x = make().eval(), torch.from_numpy(fenced(floats(*shape).numpy()))
            for pair in zip(tensors_in(torch.jit.script(layer)(x)), tensors_in(layer(x))):
                np.testing.assert_allclose(*pair, atol=1e-4)
    print(len(made))


@needs_linux
def test_regions_stay_inside_their_buffers():
    assert int(in_child(run_layers_between_fences, EMBERVM_ENGINE="native")) > 50


@pytest.mark.parametrize("index", [-4, 3, 2**40, -(2**63)])
def test_no_index_leaves_its_table(index, monkeypatch):
    monkeypatch.setenv("EMBERVM_ENGINE", "native")

    @torch.jit.script
    def moved(table: torch.Tensor, source: torch.Tensor, target: torch.Tensor):
        return table.index_add(0, target, table[source])

    good, bad = torch.tensor([0, 2]), torch.tensor([0, index])
    for args in ((bad, good), (good, bad)):
        moved(floats(3, 2), good, good.clone())
        with pytest.raises((IndexError, RuntimeError)):
            moved(floats(3, 2), *args)


CHANGES = {
    "resize_": lambda layer: layer.weight.resize_(2, 3),
    "set_": lambda layer: layer.weight.set_(torch.ones(1)),
    "t_": lambda layer: layer.weight.t_(),
    "data": lambda layer: setattr(layer.weight, "data", torch.ones(40, 1)),
    "assignment": lambda layer: setattr(layer, "weight", nn.Parameter(torch.ones(40, 1))),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_weight_that_changes_shape_leaves_its_region(change, monkeypatch):
    monkeypatch.setenv("EMBERVM_ENGINE", "native")
    layer, x = torch.jit.script(nn.Linear(30, 40).requires_grad_(False)), floats(2, 30)
    layer(x)
    change(layer)
    with pytest.raises(RuntimeError):
        layer(x)


def looping(*lines):
    return torch.jit.load(with_forward("n: int", "int", *lines, "return total"))


def lie_to_loops():
    two_types = looping(
        "numbers = annotate(List[int], [])",
        "rows = unchecked_cast(List[List[int]], numbers)",
        "total = 0",
        "for i in range(n):",
        "  _0 = torch.append(numbers, 4096)",
        "  total = torch.add(total, rows[0][0])",
    )
    with pytest.raises(TypeError):
        two_types(3)
    for rows in ("n", "[n]", "[['a']]", "[None]", "([n],)", "[uninitialized(List[int])]"):
        summing = looping(
            f"rows = unchecked_cast(List[List[int]], {rows})",
            "total = 0",
            "for i in range(n):",
            "  total = torch.add(total, rows[i][0])",
        )
        with pytest.raises(TypeError):
            summing(3)
    unset = looping(
        "kept = uninitialized(List[int])",
        "total = 0",
        "for i in range(n):",
        "  garbage = torch.mul([i], 1000)",
        "  _0 = torch.append(kept, garbage[0])",
        "  total = torch.add(total, kept[0])",
    )
    assert unset(500) == 0


def test_a_loop_checks_the_lists_that_it_is_given():
    in_child(lie_to_loops, EMBERVM_ENGINE="native", MALLOC_PERTURB_="165")
