"""Holding every engine to what Python does with a program."""

import io
import os
import warnings
from unittest import mock

import numpy as np
from programs import python_function

import embervm
from embervm.ops.core.modes import state
from embervm.ops.core.tensor import tensors_in
from embervm.vm import native
from embervm.vm.ir.checker import check_graph
from embervm.vm.ir.graph import copy_graph
from embervm.vm.passes import pipeline
from embervm.vm.runtime.function import Function
from embervm.vm.runtime.tiering import ENGINES

# Grad mode, whether `y` is a view of `x`, a factor for both, `n` and `flag`. Code is reused between
# the calls, and the last meets the trace of an earlier one with other values.
CALLS = [(True, False, 1, 2, True), (False, False, 1, 2, True), (False, True, 1, 1, False)]
CALLS += [(True, True, 1, 0, False), (False, False, -1, 2, True)]


def _sharing(tensors):
    return [(a is b, np.shares_memory(a._array, b._array)) for a in tensors for b in tensors]


def _gradient(results, leaf):
    tracked = [result.float().sum() for result in results if result.requires_grad]
    try:
        (found,) = embervm.autograd.grad(tracked, [leaf], allow_unused=True) if tracked else [None]
    except RuntimeError:  # something that was saved has been overwritten
        return [np.inf]
    return [] if found is None else found.reshape(-1).tolist()


def observed(function, grad, shares, factor, *scalars):
    """What a call raises, the exact facts about what it leaves, and the numbers in that."""
    leaf = embervm.tensor([[0.5, -1.0], [2.0, 0.25]], requires_grad=True)
    x = leaf * factor
    y = x.t() if shares else embervm.tensor([[1.0, 3.0], [-2.0, 0.75]]) * factor
    embervm.manual_seed(0)
    error, tensors, number, log = None, [], None, []
    with embervm.set_grad_enabled(grad):
        try:
            *tensors, number, log = function(x, y, *scalars)
        except Exception as raised:
            error = raised
        modes = state.modes.values
    tensors = tensors_in([x, y, *tensors])
    facts = {
        "modes": modes,
        "generator": embervm.rand(1).item(),
        "number": number,
        "sharing": _sharing(tensors),
        "tensors": [(t.dtype, t.requires_grad, t.is_inference()) for t in tensors],
        # A tensor that the call made may start counting anywhere: nobody holds an earlier count.
        "versions": (x._version, y._version),
    }
    values = [value for tensor in tensors for value in tensor.reshape(-1).tolist()]
    return error, facts, [*log, *values, *_gradient(tensors, leaf)]


def assert_agrees(function, expected):
    for call, (error, facts, numbers) in zip(CALLS, expected):
        found_error, found_facts, found_numbers = observed(function, *call)
        assert isinstance(found_error, type(error)), f"{found_error!r}, not {error!r}, on {call}"
        assert found_facts == facts, call
        np.testing.assert_allclose(found_numbers, numbers, 1e-4, 1e-5, err_msg=str(call))


def checked_passes(graph, modes):
    """The optimised graph, which has been valid after every pass."""
    check_graph(graph := copy_graph(graph))
    for run in pipeline(modes, Function.call_of):
        run(graph)
        check_graph(graph)
    return graph


def check_program(text):
    eager = python_function(text)
    expected = [observed(eager, *call) for call in CALLS]
    scripted = embervm.jit.script(eager)
    graph = scripted.graph
    with embervm.no_grad():
        checked_passes(graph, state.modes)
    for engine in (name for name in reversed(ENGINES) if name != "native" or native.is_available()):
        with mock.patch.dict(os.environ, EMBERVM_ENGINE=engine):
            assert_agrees(embervm.ScriptFunction(Function.of_graph(graph)), expected)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "embervm will load this archive, but PyTorch")
        embervm.jit.save(scripted, file := io.BytesIO())
    assert_agrees(embervm.jit.load(io.BytesIO(file.getvalue())), expected)
