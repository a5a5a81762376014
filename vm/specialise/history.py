"""What has changed from call to call. Everything else is taken for a constant."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable, Sequence
from typing import TypeAlias

from embervm.ops.core.tensor import Tensor
from embervm.vm.ir.objects import ScriptObject

Path: TypeAlias = tuple[Hashable, ...]  # an argument's number, and the keys that lead on from it
LONGEST = 256  # items of a container that is taken apart
SAMPLES = 12


class History:
    def __init__(self) -> None:
        self.samples: deque[dict[Path, Hashable]] = deque(maxlen=SAMPLES)
        self.values: dict[Path, set[Hashable]] = {}  # up to three for each path, ever
        self.varying: set[Hashable] = set()  # attributes, and sizes of results

    def observe_call(self, args: Sequence[object]) -> None:
        self.samples.append({})
        for number, arg in enumerate(args):
            self.observe((number,), arg)

    def observe(self, path: Path, value: object) -> None:
        if isinstance(value, Tensor):
            array = value._array
            for dim, (length, step) in enumerate(zip(array.shape, array.strides)):
                self.note((*path, array.ndim, "size", dim), length)
                self.note((*path, array.ndim, "stride", dim), step // array.itemsize)
        elif isinstance(value, list | tuple | dict):
            self.note((*path, "length"), len(value))
            if len(value) <= LONGEST and len(path) < SAMPLES:
                for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                    if type(key) in (int, str):
                        self.observe((*path, key), item)
        elif type(value) in (int, float, str):
            self.note(path, value)
        elif isinstance(value, ScriptObject):
            self.note(path, id(value))

    def note(self, path: Path, value: Hashable) -> None:
        self.samples[-1][path] = value
        if len(seen := self.values.setdefault(path, set())) < 3:
            seen.add(value)

    def distinct(self, path: Path) -> int:
        return len(self.values.get(path, ()))

    def agree(self, first: Path, second: Path) -> bool:
        """Whether the two have been equal in every recent call that had both."""
        both = (sample for sample in self.samples if first in sample and second in sample)
        return all(sample[first] == sample[second] for sample in both)
