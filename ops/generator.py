"""Random number generators."""

from __future__ import annotations


class Generator:
    """A stream of random numbers."""

    def draws(self) -> int:
        """How many times this thread has drawn from the generator."""
        return 0


default_generator = Generator()
