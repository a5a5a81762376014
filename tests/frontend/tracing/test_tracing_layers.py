"""Every layer traces, and its trace and frozen trace follow other inputs."""

import io
import re
import warnings
from contextlib import nullcontext

import numpy as np
import pytest
from layer_cases import CASES, Library

import embervm as torch
from embervm.ops.core.tensor import map_tensors, tensors_in

pytestmark = pytest.mark.filterwarnings("error::embervm.jit.TracerWarning")


class Call(torch.nn.Module):
    """Calls a layer with the arguments of a case, but for other tensors."""

    def __init__(self, layer, arguments):
        super().__init__()
        self.layer, self.arguments = layer, arguments

    def forward(self, *tensors):
        supply = iter(tensors)
        args, keywords = map_tensors(self.arguments, lambda _: next(supply))
        return tuple(tensors_in(self.layer(*args, **keywords)))


def outputs(library, module, tensors):
    library.manual_seed(1)
    return [t.detach().numpy() for t in module(*[t.clone() for t in tensors])]


def traced_case(layer, arguments, training):
    """The module, its trace, and inputs with other values and, where that is easy, sizes."""
    evaluate = Library(torch)

    def given(text):
        return evaluate(f"given({text})", given=lambda *args, **keywords: (args, keywords))

    module = Call(evaluate(layer), given(arguments)).train(training)
    # These look at values: the count of batches so far, and whether a variance is negative.
    looks = ("momentum=None" in layer and training) or layer.startswith("GaussianNLL")
    with pytest.warns(torch.jit.TracerWarning) if looks else nullcontext():
        traced = torch.jit.trace(module, tensors_in(module.arguments), check_trace=False)
    larger = "x(3,4,6" if "LayerNorm" in layer else "x(3,4,12"
    arguments = arguments.replace("x(2,4,6", larger)
    arguments = re.sub(r"^x\(5,2,4\)(?!, src_key)", "x(7,2,4)", arguments)
    return module, traced, tensors_in(given(arguments))


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(("layer", "arguments"), CASES)
def test_layer(layer, arguments, training):
    module, traced, tensors = traced_case(layer, arguments, training)
    expected = outputs(torch, module, tensors)
    for compiled in [traced] if training else [traced, torch.jit.freeze(traced)]:
        for pair in zip(outputs(torch, compiled, tensors), expected, strict=True):
            np.testing.assert_allclose(*pair, rtol=1e-4, atol=1e-5, strict=True)


def archive_of(compiled):
    with warnings.catch_warnings(action="error"):  # of what PyTorch lacks
        torch.jit.save(compiled, buffer := io.BytesIO())
    return io.BytesIO(buffer.getvalue())


@pytest.mark.torch
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
@pytest.mark.parametrize(("layer", "arguments"), CASES)
def test_pytorch_runs_the_saved_trace(layer, arguments):
    import torch as pytorch

    module, traced, tensors = traced_case(layer, arguments, training=False)
    expected = outputs(torch, module, tensors)
    theirs = [pytorch.from_numpy(tensor.numpy()) for tensor in tensors]
    for compiled in (traced, torch.jit.freeze(traced)):
        loaded = pytorch.jit.load(archive_of(compiled))
        for pair in zip(outputs(pytorch, loaded, theirs), expected, strict=True):
            np.testing.assert_allclose(*pair, rtol=1e-4, atol=1e-5, strict=True)
