"""A function together with its run-time arguments: what the tools run, time and step through."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from embervm.vm.engines.errors import for_caller
from embervm.vm.runtime.function import Function
from embervm.vm.runtime.tiering import Tier


class Call(NamedTuple):
    function: Function
    arguments: Sequence[object]

    @np.errstate(all="ignore")
    def run(self, tier: Tier | None = None) -> object:
        """Through a tier, the call may be specialised."""
        runner = tier or self.function.select()
        try:
            return runner(*self.arguments[len(tier.bound) if tier else 0 :])
        except Exception as error:
            raise for_caller(error) from None
