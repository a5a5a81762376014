"""Every scripted layer is saved without a warning, and then runs the same in either library."""

import io

import numpy as np
import pytest
from archives import portable
from layer_cases import CASES, PACKED, Library

import embervm
from embervm.ops.core.tensor import map_tensors

# Called from Python, a scripted recurrent layer takes a tensor, and no packed sequence.
WITH_TENSORS = [case for case in CASES if PACKED not in case[1]]


def arrays(result):
    if isinstance(result, tuple | list):
        return [array for part in result for array in arrays(part)]
    return [] if result is None else [result.detach().numpy()]


@pytest.mark.parametrize("library", ["embervm", pytest.param("torch", marks=pytest.mark.torch)])
@pytest.mark.parametrize(("layer", "arguments"), WITH_TENSORS)
def test_layer(layer, arguments, library):
    library, evaluate = __import__(library), Library(embervm)
    module = evaluate(layer).eval()
    given = evaluate(f"given({arguments})", given=lambda *args, **keywords: (args, keywords))
    loaded = library.jit.load(io.BytesIO(portable(embervm.jit.script(module))))
    args, keywords = map_tensors(given, lambda t: library.from_numpy(t.detach().numpy().copy()))
    found, expected = loaded(*args, **keywords), module(*given[0], **given[1])
    for pair in zip(arrays(found), arrays(expected), strict=True):
        np.testing.assert_allclose(*pair, rtol=1e-4, atol=1e-5, strict=True)
