"""Quantized layers as machine code give exactly the integers that their NumPy kernels give."""

import numpy as np
import pytest
from calls import call_graph
from quantized_calls import Maker

import embervm
from embervm.ops.registry import table
from embervm.vm.runtime.explanation import explanation
from embervm.vm.runtime.function import Function
from embervm.vm.runtime.tiering import Tier

pytest.importorskip("llvmlite")

make = Maker(embervm)


def convolution(inputs, outputs, taps, stride=1, groups=1):
    weight, bias = make.weight(outputs, inputs // groups, taps, taps), make.floats(outputs)
    packed = make.ops.conv2d_prepack(weight, bias, [stride] * 2, [1, 1], [1, 1], groups)
    return "conv2d_relu.new", lambda n: make.input(2, inputs, n, n + 1), packed, 0.31, 60


LAYERS = {
    "linear": lambda: ("linear", lambda n: make.input(n, 70), make.linear(37, 70), 0.2, 60),
    "odd depth": lambda: ("linear_relu", lambda n: make.input(n, 9), make.linear(5, 9), 0.05, 3),
    "dynamic": lambda: ("linear_dynamic", lambda n: make.floats(n, 70), make.linear(37, 70), True),
    "three channels": lambda: convolution(3, 20, 5, stride=2),
    "Winograd": lambda: convolution(32, 40, 3),
    "groups": lambda: convolution(8, 12, 3, groups=2),
    "depthwise": lambda: convolution(10, 10, 3, groups=10),
}


@pytest.mark.parametrize("layer", LAYERS.values(), ids=LAYERS)
@embervm.no_grad()
def test_results_are_equal(layer, monkeypatch):
    monkeypatch.setenv("EMBERVM_ENGINE", "native")
    name, draw, *rest = layer()
    graph = call_graph(table.lookup(f"quantized::{name}"), [draw(4), *rest])
    tier = Tier(Function.of_graph(graph))
    for size in (4, 7, 19):
        found, expected = (run(draw(size), *rest)[0] for run in (tier, tier.general))
        np.testing.assert_array_equal(found.dequantize(), expected.dequantize(), strict=True)
    assert "NumPy" not in (text := "\n".join(explanation(tier)))
    assert "served 2 calls" in text
