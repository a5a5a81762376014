"""The ways in which a recording, or a later call of it, can end early."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from embervm.vm.ir.graph import Node
from embervm.vm.ir.source import Position


class Site(NamedTuple):
    """A node of the function, after the regions and calls that it stands in."""

    path: Sequence[Node] = ()
    position: Position | None = None


class Refusal(Exception):
    """The reason why a call cannot be one variant. With a path, the function can be split there."""

    def __init__(self, reason: str, site: Site | None = None) -> None:
        super().__init__(reason)
        self.site = site


class Again(Exception):
    """Something that was taken for a constant has proved to change."""


class GuardFailure(Exception):
    """A call has gone another way than the recorded one. `sizes` name results that have changed."""

    def __init__(self, site: Site | None = None, sizes: Sequence[Hashable] = ()) -> None:
        self.site, self.sizes = site, sizes
