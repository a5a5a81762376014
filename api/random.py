"""Seeding the default generator, and saving its state."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from embervm.ops.core.generator import Generator, default_generator
from embervm.ops.dispatch.functions import OpFunction

__all__ = ["fork_rng", "get_rng_state", "initial_seed", "manual_seed", "seed", "set_rng_state"]


class _ManualSeed(OpFunction):
    """The operator to a script. Called from Python, it also returns the generator."""

    def __call__(self, /, seed: int) -> Generator:
        return default_generator.manual_seed(seed)


manual_seed = _ManualSeed("aten::manual_seed")
seed = default_generator.seed
initial_seed = default_generator.initial_seed
get_rng_state = default_generator.get_state
set_rng_state = default_generator.set_state


@contextmanager
def fork_rng(devices: object = None, enabled: bool = True) -> Iterator[None]:
    """Put the default generator back as it was when the block ends."""
    state = get_rng_state()
    try:
        yield
    finally:
        if enabled:
            set_rng_state(state)
