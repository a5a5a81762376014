"""Types that no annotation gives.

Code is lowered with what is known so far. When a use shows more, such as what an empty list holds
or that a loop widens a variable, that is noted, and the code is lowered again.

Starting again for each finding would take quadratic time. So where it can, only the statement that
made the finding is repeated. The attempt goes on as a draft, which is good for finding
more, and is then thrown away.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from typing import TypeVar

from embervm.ops.core import types
from embervm.ops.core.types import NEVER, NONE, TENSOR, Type
from embervm.vm.ir.objects import ClassType
from embervm.vm.ir.source import CompileError

T = TypeVar("T")

# What TorchScript takes an empty literal to hold; here, only if no use says otherwise.
DEFAULT_ITEMS = {"List": (TENSOR,), "Set": (TENSOR,), "Dict": (types.STR, TENSOR)}
_MOST_REVISIONS = 4
_ages = itertools.count()


class Retry(Exception):
    """Something has been added to `inference`, so whoever owns it starts again."""

    def __init__(self, inference: InferredTypes, is_local: bool = False) -> None:
        self.inference = inference
        self.is_local = is_local  # the statements before this one have nothing new to show


class Hole(Type):
    """The item type of a container that has been empty so far. No finished graph has one."""

    def __init__(self, inference: InferredTypes, default: Type) -> None:
        super().__init__("?")
        self.inference, self.default = inference, default
        self.content: Type | None = None
        self.was_assumed_empty = False


def assume_empty(type_: Type) -> Type:
    """The type with nothing in its holes. What follows from that is wrong once one is filled."""
    for hole in (holes := holes_in(type_)):
        hole.was_assumed_empty = True
    return types.substitute(type_, dict.fromkeys(holes, NEVER))


def holes_in(type_: Type) -> list[Hole]:
    return [part for part in type_.parts if isinstance(part, Hole)]


def resolved(type_: Type) -> Type:
    def content(leaf: Type) -> Type:
        return resolved(leaf.content) if isinstance(leaf, Hole) and leaf.content else leaf

    return types.replace(type_, content)


class InferredTypes:
    """What earlier attempts at a function, a class or a module tree found out."""

    def __init__(self) -> None:
        self.age = next(_ages)  # a callee's types are younger, and do not last as long
        self.cells: set[str] = set()  # the variables that handlers or closures see
        self.is_draft = False
        self._types: dict[Hashable, Type] = {}
        self._revisions = Counter[Hashable]()
        self._holes: dict[Hashable, Hole] = {}

    def attempt(self, work: Callable[[], T]) -> T:
        """Repeat `work` until it has nothing left to learn."""
        while True:
            self.is_draft = False
            try:
                result = work()
            except Retry as retry:
                if retry.inference is not self:
                    raise
            except CompileError:
                if not (self.is_draft or self._default_holes()):
                    raise
            else:
                if not (self.is_draft or self._default_holes()):
                    return result

    def goes_on_after(self, retry: Retry) -> bool:
        """Whether to repeat only the innermost statement."""
        if retry.inference is not self or not retry.is_local:
            return False
        self.is_draft = True
        return True

    def _default_holes(self) -> bool:
        unfilled = [hole for hole in self._holes.values() if hole.content is None]
        for hole in unfilled:
            hole.content = hole.default
        return bool(unfilled)

    def type_for(self, key: Hashable) -> Type | None:
        return resolved(self._types[key]) if key in self._types else None

    def revise(self, key: Hashable, type_: Type) -> None:
        """Start again with a better type, unless the types for `key` do not settle."""
        if self.is_draft or self._learn(key, type_):  # a draft may be blaming the wrong place
            raise Retry(self)

    def revise_here(self, better: Mapping[Hashable, Type]) -> None:
        """The same, for keys that only the current statement looks up."""
        if sum(self._learn(key, type_) for key, type_ in better.items()):
            raise Retry(self, is_local=True)

    def _learn(self, key: Hashable, type_: Type) -> bool:
        type_ = self.with_holes(type_, key)
        is_new = self._revisions[key] < _MOST_REVISIONS and self.type_for(key) is not type_
        if is_new:
            self._revisions[key] += 1
            self._types[key] = type_
        return is_new

    def require_cells(self, names: set[str]) -> None:
        if not names <= self.cells:
            self.cells |= names
            raise Retry(self)

    def with_holes(self, type_: Type, key: Hashable, default: Type | None = None) -> Type:
        """Give each empty container in a type the holes that belong to `key`."""
        is_fleeting = isinstance(type_, Hole) and type_.inference.age > self.age
        if default and (type_ is NEVER or is_fleeting):
            return resolved(self._holes.setdefault(key, Hole(self, default)))
        defaults = DEFAULT_ITEMS.get(type_.name, [None] * len(type_.args))
        args = tuple(
            self.with_holes(arg, (key, at), defaults[at]) for at, arg in enumerate(type_.args)
        )
        return type_ if args == type_.args else type_.with_args(args)


def unify(a: Type, b: Type) -> None:
    """If one type has a hole where the other says more, fill it and start again."""
    holes = [side for side in (a, b) if isinstance(side, Hole)]
    if holes:
        hole = max(holes, key=lambda hole: hole.inference.age)
        other = b if hole is a else a
        if other is not NEVER and hole not in other.parts and not other.is_open:
            if hole.content and hole.inference.is_draft:
                raise Retry(hole.inference)
            hole.content = hole.inference.with_holes(other, hole)
            raise Retry(hole.inference, is_local=not hole.was_assumed_empty)
        return
    for ours, theirs in itertools.product(a.options, b.options):
        if ours.name == theirs.name and len(ours.args) == len(theirs.args):
            for pair in zip(ours.args, theirs.args):
                unify(*pair)


def merged_type(*options: Type) -> Type:
    """The type of a value that depends on the path: a common one, such as `number`, or a union."""
    merged = NEVER
    for option in options:
        if (joined := types.join(merged, option)) is None:
            unify(merged, option)
        merged = joined or types.union_of(merged, option)
    return merged


def widened(known: Type, stored: Type) -> Type | None:
    """What a place without an annotation becomes, to take None or a fraction as well."""
    numbers = {known, stored} in ({types.INT, types.FLOAT}, {types.INT, types.BOOL})
    may_widen = numbers or NONE in (*known.options, *stored.options)
    return types.join(known, stored) if may_widen or known.name == "Tuple" else None


class InferredClass(ClassType):
    """A class whose attributes need no annotations."""

    def __init__(self, name: str, is_module: bool = False, base: ClassType | None = None) -> None:
        super().__init__(name, is_module, base)
        self.inference: InferredTypes | None = (
            None  # while its methods can still change its attributes
        )
        self.inferred: dict[str, Hashable] = {}  # attributes without annotations, and their keys

    def infer(self, name: str, first: Type) -> Type:
        """Give an attribute the type of its first value, or what has been learnt about it."""
        assert self.inference
        key = self.inferred[name] = self.python_class, name, first if not holes_in(first) else None
        type_ = self.inference.type_for(key) or self.inference.with_holes(first, key)
        self.attributes[name] = type_
        return type_
