"""Generated tensor programs give what Python gives, at any size and with their gradients."""

import os
import random
import re

import numpy as np
import pytest
from programs import python_function
from sampling import floats, integers
from tensor_programs import random_tensor_program

import embervm

LONG = int(os.environ.get("EMBERVM_PROGRAMS", "0"))
SIZES = [5, 9, 21, 5, 1, 0, 13, 2, 33, 9]


def outcome(function, size, grad):
    x = floats(size, 3, low=-1, high=1).clone().requires_grad_()
    w = floats(3, seed=size).clone().requires_grad_()
    try:
        with embervm.set_grad_enabled(grad):
            results = function(x, w, integers(size, high=size), 1 + size / 8)
        if tracked := [result.sin().sum() for result in results if result.requires_grad]:
            results += embervm.autograd.grad(tracked, [x, w], allow_unused=True)
    except (RuntimeError, IndexError) as error:
        return type(error)
    return [None if result is None else result.numpy(force=True) for result in results]


@pytest.mark.parametrize("seed", range(LONG or 8))
def test_programs_agree_at_every_size(seed, engine):
    print(text := random_tensor_program(random.Random(seed)))
    scripted, grad = embervm.jit.script(plain := python_function(text)), bool(seed % 2)
    for size in SIZES:
        found, expected = outcome(scripted, size, grad), outcome(plain, size, grad)
        if isinstance(expected, type):
            assert issubclass(found, expected)
            continue
        for ours, theirs in zip(found, expected, strict=True):
            assert (ours is None) == (theirs is None)
            if theirs is not None:
                scale = max(np.abs(theirs).max(initial=0), 1)
                np.testing.assert_allclose(ours, theirs, 0, 2e-3 * scale, strict=True)
    served = re.findall(r"has served (\d+)", embervm.jit.explain(scripted))
    guesses = "bool(" in text  # and a call that takes the other branch goes to general code
    assert engine == "interpreter" or guesses or sum(map(int, served)) > len(SIZES) / 2
