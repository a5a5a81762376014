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
from embervm.vm.native.tensors import FLOAT, Product, Unsupported, View

pytest.importorskip("llvmlite")


def run_layers_between_fences():
    from embervm.vm.native.runtime import Region

    sys.path.append(str(Path(__file__).parents[1]))
    from test_native_regions import LAYERS

    def fenced(region, arena):
        for buffer in {view.buffer for kernel in region.kernels for view in kernel.views}:
            if buffer.data is not None:
                constants.append(buffer.data)  # another instance may still point at it
                buffer.data = fenced_zeros(buffer.size, FLOAT, at_end)
                buffer.data[:] = constants[-1]
        planned = region.offsets | region.padded_offsets
        return {buffer: fenced_zeros(buffer.size, FLOAT, at_end) for buffer in planned}

    Region.allocate, constants = fenced, []
    torch.set_grad_enabled(False)
    for make, shape in LAYERS.values():
        layer, x = make().eval(), floats(*shape)
        for at_end in (True, False):  # noqa: B007
            for pair in zip(tensors_in(torch.jit.script(layer)(x)), tensors_in(layer(x))):
                np.testing.assert_allclose(*pair, atol=1e-4)
    print(len(constants))


@needs_linux
def test_regions_stay_inside_their_buffers():
    assert int(in_child(run_layers_between_fences, EMBERVM_ENGINE="native")) > 50


@pytest.mark.parametrize(
    ("offset", "shape", "strides"), [(0, [7], [1]), (1, [3], [-1]), (6, [], []), (0, [0], [1])]
)
def test_a_view_must_lie_in_its_buffer(offset, shape, strides):
    with pytest.raises(Unsupported):
        View.fresh([6]).restrided(shape, strides, offset)


def test_only_integers_become_strides():
    with pytest.raises(TypeError):
        View.fresh([6]).restrided([1], [1.5])


def test_the_sides_of_a_product_must_fit():
    with pytest.raises(Unsupported):
        Product(View.fresh([2, 9]), View.fresh([3, 4]))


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
