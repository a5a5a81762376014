"""Every operator in the table keeps its declaration, on samples and on empty tensors."""

import numpy as np
import pytest
from sampling import samples_for

import embervm
from embervm.ops import table
from embervm.ops.checked import checked_call
from embervm.ops.errors import DeclarationError
from embervm.ops.modes import state
from embervm.ops.operator import Tag
from embervm.ops.tensor import map_tensors

OPERATORS = table.operators()
RANDOM = [operator for operator in OPERATORS if Tag.nondeterministic_seeded in operator.tags]
REFUSALS = (RuntimeError, LookupError, ValueError, TypeError, ArithmeticError, AssertionError)


@pytest.fixture(autouse=True)
def unchanged_state():
    modes = state.modes
    with np.errstate(all="ignore"):
        yield
    state.modes = modes


def attempt(operator, args):
    """Make a checked call; return why the operator refused the arguments, if it did."""
    try:
        checked_call(operator, args)
    except DeclarationError:
        raise
    except REFUSALS as refusal:
        return refusal
    return None


def emptied(tensor):
    return tensor.detach()[:0].clone() if tensor.ndim else tensor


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
