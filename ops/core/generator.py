"""Random number generators: a Mersenne Twister, seeded and read as PyTorch's CPU generator is."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from functools import cached_property
from typing import Self

import numpy as np

from embervm.ops.core import dtypes
from embervm.ops.core.dtypes import Array
from embervm.ops.core.forking import fork_safe_lock
from embervm.ops.core.tensor import Tensor, box

_DEFAULT_SEED = 67280421310721
_WORDS = 624

# The bytes of `get_state`, laid out so that either library can restore the other's.
_STATE = np.dtype(
    {
        "names": ["seed", "left", "seeded", "next", "words", "spare", "has_spare"],
        "formats": ["<u8", "<i4", "<i4", "<u8", f"({_WORDS},)<u8", "<f8", "<i4"],
        "offsets": [0, 8, 12, 16, 24, 5024, 5040],
        "itemsize": 5056,
    }
)


class _Draws(threading.local):
    count = 0


class Generator:
    """A stream of random numbers, which threads may share."""

    device = dtypes.CPU

    _lock = fork_safe_lock()  # one for all, since a fork has to wait for it

    def __init__(self, device: str | dtypes.device = "cpu") -> None:
        self._seed = _DEFAULT_SEED
        self._spare: float | None = None  # normal numbers come in pairs; this one is still unused
        self._draws = _Draws()

    @cached_property
    def _twister(self) -> np.random.MT19937:
        """Made at first use, which spares most programs the import of `numpy.random`."""
        twister = np.random.MT19937(0)
        np.random.RandomState(twister).seed(self._seed % 2**32)
        return twister

    def manual_seed(self, seed: int) -> Self:
        if not -(2**63) <= int(seed) < 2**64:
            raise ValueError(f"Overflow: the seed {seed} does not fit in 64 bits")
        with self._lock:
            self._seed, self._spare = int(seed) % 2**64, None
            vars(self).pop("_twister", None)
        return self

    def seed(self) -> int:
        """Seed from the operating system, and return the seed."""
        return self.manual_seed(int.from_bytes(os.urandom(8))).initial_seed()

    def initial_seed(self) -> int:
        return self._seed

    def get_state(self) -> Tensor:
        record = np.zeros(1, _STATE)
        with self._lock:
            twister = self._twister.state["state"]
            place, spare = twister["pos"], self._spare
            position = _WORDS + 1 - place, 1, place % _WORDS
            record[0] = self._seed, *position, twister["key"], spare or 0.0, spare is not None
        return box(record.view(np.uint8))

    def set_state(self, new_state: Tensor) -> Self:
        if not isinstance(new_state, Tensor) or new_state.dtype is not dtypes.uint8:
            raise TypeError("RNG state must be a torch.ByteTensor")
        if new_state.shape != (_STATE.itemsize,):
            raise RuntimeError(f"RNG state must have {_STATE.itemsize} elements in one dimension")
        record = new_state._array.copy().view(_STATE)[0]
        if not (record["seeded"] and 0 < record["left"] <= _WORDS):
            raise RuntimeError("Invalid mt19937 state")
        words, place = record["words"].astype(np.uint32), _WORDS + 1 - int(record["left"])
        with self._lock:
            self._twister.state = {
                "bit_generator": "MT19937",
                "state": {"key": words, "pos": place},
            }
            self._seed = int(record["seed"])
            self._spare = float(record["spare"]) if record["has_spare"] else None
        return self

    def __reduce__(self) -> tuple[object, ...]:
        return Generator, (), self.get_state()

    def __setstate__(self, state: Tensor) -> None:
        self.set_state(state)

    def draws(self) -> int:
        """How many times this thread has drawn from the generator."""
        return self._draws.count

    def words(self, count: int, wide: bool = False) -> Array:
        """The next 32-bit numbers, or 64-bit ones if `wide`, in a fresh uint64 array."""
        self._draws.count += 1
        with self._lock:
            words: Array = self._twister.random_raw(count << wide)
        return words[::2] << 32 | words[1::2] if wide else words

    def fractions(self, count: int, wide: bool = False) -> Array:
        """Uniform numbers in [0, 1): float32, or float64 if `wide`."""
        digits, element = (53, np.float64) if wide else (24, np.float32)
        words = self.words(count, wide).view(np.int64)
        words &= (1 << digits) - 1
        return np.multiply(words, 2.0**-digits, dtype=element)

    def normals(self, count: int) -> Array:
        """Standard normal float64 numbers, by the Box-Muller transform."""
        with self._lock:
            ready = [] if self._spare is None else [self._spare]
            fractions = self.fractions((count - len(ready) + 1) // 2 * 2, wide=True)
            angle, radius = fractions[::2] * (2 * np.pi), np.sqrt(-2 * np.log1p(-fractions[1::2]))
            fractions[::2], fractions[1::2] = radius * np.cos(angle), radius * np.sin(angle)
            found = np.concatenate((ready, fractions))
            self._spare = float(found[-1]) if len(found) > count else None
        return found[:count]

    def sample(self, distribution: Callable[[np.random.Generator], Array]) -> Array:
        """Run one of NumPy's samplers on this stream."""
        self._draws.count += 1
        with self._lock:
            return np.asarray(distribution(np.random.Generator(self._twister)))


default_generator = Generator()
default_generator.seed()
