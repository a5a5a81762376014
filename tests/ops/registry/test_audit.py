"""Every operator in the table keeps its declaration, on samples and on empty tensors."""

import itertools
from functools import partial

import numpy as np
import pytest
from calls import attempt, call_graph
from sampling import samples_for

import embervm
from embervm.ops.core.modes import state
from embervm.ops.core.tensor import map_tensors, tensors_in
from embervm.ops.dispatch.checked import checked_call
from embervm.ops.registry import table
from embervm.ops.registry.opaque import Opaque
from embervm.ops.registry.operator import Tag
from embervm.vm.bytecode.codegen import generate
from embervm.vm.engines.interpreter import interpret
from embervm.vm.engines.translator import translate
from embervm.vm.runtime.function import Function

OPERATORS = table.operators()
RANDOM = [operator for operator in OPERATORS if Tag.nondeterministic_seeded in operator.tags]


@pytest.fixture(autouse=True)
def unchanged_state():
    modes = state.modes
    with np.errstate(all="ignore"):
        yield
    state.modes = modes


def emptied(tensor):
    return tensor.detach()[:0].clone() if tensor.ndim else tensor


@pytest.mark.filterwarnings("ignore:a$:UserWarning")  # which `aten::warn` is told to give
@pytest.mark.parametrize("operator", OPERATORS, ids=lambda operator: operator.full_name)
def test_operator_keeps_its_declaration(operator):
    refusals = [attempt(operator, args) for args in samples_for(operator)]
    assert None in refusals, f"no sample is accepted; the first gave {refusals[0]!r}"
    for args in samples_for(operator):
        attempt(operator, map_tensors(args, emptied))


@pytest.mark.parametrize("operator", RANDOM, ids=lambda operator: operator.full_name)
def test_tagged_operator_draws(operator):
    before = embervm.default_generator.draws()
    for args in samples_for(operator):
        attempt(operator, args)
    assert embervm.default_generator.draws() > before


def outcome(run, args):
    embervm.manual_seed(0)
    values = list(run(*args))
    tensors = tensors_in(values)
    sharing = [(a is b, np.may_share_memory(a._array, b._array)) for a in tensors for b in tensors]
    assert all(type(tensor._array) is np.ndarray for tensor in tensors)
    contents = map_tensors(values, lambda t: (t.dtype, t.shape, t._array.tobytes()))
    return map_tensors(contents, type, Opaque), sharing


TENSOR_OPERATORS = [o for o in OPERATORS if o.is_dispatched or o.takes_arrays]


@pytest.mark.parametrize("operator", TENSOR_OPERATORS, ids=lambda operator: operator.full_name)
def test_compiled_call_agrees_with_a_direct_one(operator):
    at = next(i for i, args in enumerate(samples_for(operator)) if not attempt(operator, args))

    def sample():
        return next(itertools.islice(samples_for(operator), at, None))

    expected = outcome(lambda *args: [*checked_call(operator, args), *args], sample())
    graph = call_graph(operator, sample())
    for grad in (True, False):
        with embervm.set_grad_enabled(grad):
            code = generate(Function.of_graph(graph).optimised(state.modes))
            assert outcome(translate(code), sample()) == expected
            assert outcome(partial(interpret, code, False), sample()) == expected
