"""Every operator that has machine code gives what its NumPy kernel gives, at sizes that change.

Each formula meets one width of vector, by turns. EMBERVM_PROGRAMS=1 is the long mode: every
width, and every operator of the table.
"""

import itertools
import os

import numpy as np
import pytest
from calls import attempt, call_graph
from sampling import samples_for

import embervm
from embervm.ops.core.modes import state
from embervm.ops.core.tensor import box, map_tensors, tensors_in
from embervm.ops.registry import table
from embervm.ops.registry.operator import Tag
from embervm.vm.runtime.function import Function
from embervm.vm.runtime.tiering import Stage, Tier

jit = pytest.importorskip("embervm.vm.native.llvm.jit")

IS_LONG = bool(os.environ.get("EMBERVM_PROGRAMS"))
LANES = (4, 8, 16)
GROWTHS = (1, 14, 37, "to 1", "to 0")  # past a vector of any width, and never a multiple of one
# Views that have no rule, and operators that round or rescale quantized tensors.
DELICATE = [f"aten::{name}" for name in ("view_as_real", "as_strided", "istft", "tanh_")]


def cases():
    pure = (o for o in table.operators() if Tag.nondeterministic_seeded not in o.tags)
    if IS_LONG:
        chosen = [operator for operator in pure if operator.is_dispatched]
    else:
        chosen = [*{o.formula: o for o in reversed(list(pure)) if o.formula}.values()]
        chosen += map(table.lookup, DELICATE)
    for number, operator in enumerate(chosen):
        for lanes in LANES if IS_LONG else [LANES[number % 3]]:
            yield pytest.param(operator, lanes, id=f"{operator.full_name}-{lanes}")


def resized(args, lengths, growth):
    """Copies, in which each dimension that has one of these lengths has another."""

    def resize(tensor):
        array = tensor.detach()._array
        for dim, n in enumerate(array.shape):
            if n in lengths:
                length = n + growth if isinstance(growth, int) else int(growth[-1])
                array = array.take(np.arange(length) % n, dim)
        return box(array.copy())

    return map_tensors(args, resize)


def lengths_that_may_change(operator, args):
    lengths = sorted({n for tensor in tensors_in(args) for n in tensor.shape if n > 1})
    options = [
        each
        for each in (lengths, *([n] for n in lengths))
        if all(sum(n in each for n in tensor.shape) <= 3 for tensor in tensors_in(args))
    ]
    fitting = (each for each in options if not attempt(operator, resized(args, each, 1)))
    return next(fitting, [])


def assert_close(found, expected):
    for ours, theirs in zip(tensors_in(found), tensors_in(expected), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        if ours.is_quantized:
            ours, theirs = ours.int_repr(), theirs.int_repr()
        if not (ours.is_floating_point() or ours.is_complex()):
            np.testing.assert_array_equal(ours.numpy(), theirs.numpy())
            continue
        tolerance = {2: 2e-2, 8: 1e-6}.get(ours.element_size(), 1e-4)
        wide = [each.to(embervm.complex128).numpy() for each in (ours, theirs)]
        np.testing.assert_allclose(*wide, tolerance, tolerance)


@pytest.mark.parametrize(("operator", "lanes"), list(cases()))
@np.errstate(all="ignore")
@embervm.no_grad()
def test_machine_code_agrees_with_the_kernel(operator, lanes, monkeypatch):
    monkeypatch.setenv("EMBERVM_ENGINE", "native")
    unit = jit.vector_unit()._replace(bytes=4 * lanes)
    monkeypatch.setattr(jit, "vector_unit", lambda: unit)
    accepted = (
        args for args in samples_for(operator) if not attempt(operator, resized(args, [], 0))
    )
    for args in itertools.islice(accepted, 3 if IS_LONG or operator.full_name in DELICATE else 1):
        lengths = lengths_that_may_change(operator, args)
        tier = Tier(Function.of_graph(call_graph(operator, args, copies=True)))
        tier.stages[state.modes] = stage = Stage()
        stage.history.observe_call(resized(args, [], 0))  # so the first variant is for any size
        for growth in GROWTHS if lengths else [0]:
            if attempt(operator, resized(args, lengths, growth)):
                continue
            expected = tier.general(*resized(args, lengths, growth))
            assert_close(tier(*resized(args, lengths, growth)), expected)
