"""Symbolic sizes.

A `Dim` is a normalised polynomial over atoms: variables, and floor quotients of other polynomials.
Whatever has no atom is a plain int. Each has the value that it took in the call being recorded,
its example. A comparison answers from the example, and leaves a guard for later calls.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple, NoReturn, TypeAlias, cast

import numpy as np

LARGEST = 1 << 44  # elements of an array; so no offset in bytes comes near overflowing

Monomial: TypeAlias = "tuple[Atom, ...]"
_numbers = itertools.count()


class NotSymbolic(Exception):
    """The code needs a value that only a running call knows, or a form that has no symbol."""


def refuse(self: object, *args: object, **keywords: object) -> NoReturn:
    raise NotSymbolic(f"it needs the value of {self!r}")


class Stage(IntEnum):
    """When a call learns a value."""

    ENTRY = 0
    BODY = 1  # from a step of the call
    LOOP = 2  # in each round of a loop in machine code, where nothing can be guarded


class Guard(NamedTuple):
    dim: Dim
    relation: str  # to zero: ">=", "==" or "!="


class Atom:
    """A variable, or the floor of `quotient`. Bounds narrow as guards are added."""

    def __init__(
        self,
        scope: Scope,
        example: int,
        bounds: tuple[int, int],
        stage: Stage,
        quotient: tuple[int, int] | None = None,
    ) -> None:
        self.scope, self.example, self.stage, self.quotient = scope, example, stage, quotient
        self.low, self.high = bounds
        self.number = next(_numbers)
        self.most: int | None = None  # of a loop's variable: a size that no round exceeds

    def __lt__(self, other: Atom) -> bool:
        return self.number < other.number

    def __repr__(self) -> str:
        return f"s{self.number}"

    @property
    def dim(self) -> int:
        return _polynomial({(self,): 1})


class Scope:
    """The atoms of one recording. `listener` hears each new guard; without one, none is made."""

    def __init__(self, listener: Callable[[Guard], None] | None = None) -> None:
        self.listener = listener
        self.quotients: dict[Hashable, Atom] = {}
        self.facts: set[tuple[Hashable, str]] = set()

    def variable(self, example: int, low: int, high: int, stage: Stage) -> Atom:
        return Atom(self, example, (low, high), stage)

    def assume(self, dim: Dim, relation: str) -> None:
        if (dim.key, relation) in self.facts:
            return
        if self.listener is None or dim.stage is Stage.LOOP:
            raise NotSymbolic(f"it cannot be known whether {dim} {relation} 0")
        self.listener(Guard(dim, relation))
        self.facts.add((dim.key, relation))
        (monomial, factor), *others = ((m, c) for m, c in dim.terms.items() if m)
        if not others and len(monomial) == 1 and relation != "!=":
            atom, rest = monomial[0], dim.terms.get((), 0)
            if factor > 0 or relation == "==":
                atom.low = max(atom.low, -(rest // factor))
            if factor < 0 or relation == "==":
                atom.high = min(atom.high, -rest // factor)


def loop_variable(typical: int, most: int, low: int = 0) -> Atom:
    variable = Scope().variable(max(typical, low), low, LARGEST, Stage.LOOP)
    variable.most = most
    return variable


def _terms(size: int | Dim) -> dict[Monomial, int]:
    return size.terms if isinstance(size, Dim) else {(): size}


def _polynomial(terms: dict[Monomial, int]) -> int:
    """Typed as an int, since code on sizes takes either."""
    terms = {monomial: factor for monomial, factor in terms.items() if factor}
    return cast(int, Dim(terms)) if any(terms) else terms.get((), 0)


def _sum(a: int | Dim, b: int | Dim, sign: int) -> int:
    terms = dict(_terms(a))
    for monomial, factor in _terms(b).items():
        terms[monomial] = terms.get(monomial, 0) + sign * factor
    return _polynomial(terms)


def _exact_quotient(a: int | Dim, b: int | Dim) -> int | None:
    """Long division, by the term of the highest degree first."""

    def leading(size: int | Dim) -> tuple[Monomial, int]:
        return max(_terms(size).items(), key=lambda term: (len(term[0]), term[0]))

    (divisor, scale), quotient, rest = leading(b), 0, cast(int, a)
    while not same(rest, 0):
        monomial, factor = leading(rest)
        remaining = list(monomial)
        for atom in divisor:
            if atom not in remaining:
                return None
            remaining.remove(atom)
        if factor % scale:
            return None
        term = _polynomial({tuple(remaining): factor // scale})
        quotient, rest = quotient + term, rest - term * cast(int, b)
    return quotient


def _floor_quotient(a: int, b: int) -> int:
    if b == 0:
        raise ZeroDivisionError("integer division or modulo by zero")
    if b < 0:
        a, b = -a, -b
    if (exact := _exact_quotient(a, b)) is not None:
        return exact
    whole = 0
    if not isinstance(b, Dim):
        terms = _terms(a).items()
        whole = _polynomial({m: c // b for m, c in terms if not (m and c % b)})
        rest = _terms(a - whole * b)
        common = math.gcd(b, *(c for m, c in rest.items() if m))
        a, b = _polynomial({m: c // common for m, c in rest.items()}), b // common
        if not isinstance(a, Dim):
            return whole
        (monomial, factor), *others = ((m, c) for m, c in a.terms.items() if m)
        inner = monomial[0].quotient if factor == len(monomial) == 1 and not others else None
        if inner and is_static(inner[1]):
            return whole + (inner[0] + a.terms.get((), 0) * inner[1]) // (inner[1] * b)
    scope, key = next(atoms_of([a, b])).scope, (key_of(a), key_of(b))
    if key not in scope.quotients:
        (low, high), (least, _) = bounds_of(a), bounds_of(b)
        divisor = max(least, 1)
        low = low // divisor if low < 0 or not isinstance(b, Dim) else 0
        bounds, stage = (low, max(high // divisor, 0)), max(x.stage for x in atoms_of([a, b]))
        scope.quotients[key] = Atom(scope, example(a) // example(b), bounds, stage, (a, b))
    return whole + scope.quotients[key].dim


def _arithmetic(combine: Callable[[int, int], object]) -> Callable[[Dim, object], object]:
    def method(self: Dim, other: object) -> object:
        if isinstance(other, float):
            refuse(self)
        other = int(other) if isinstance(other, np.integer) else other
        if not isinstance(other, int | Dim):
            return NotImplemented
        return combine(cast(int, self), cast(int, other))

    return method


def _comparison(holds: Callable[[int], bool]) -> Callable[[Dim, object], object]:
    return _arithmetic(lambda a, b: holds(_sum(a, b, -1)))


def _product(a: int, b: int) -> int:
    terms: dict[Monomial, int] = {}
    for first, x in _terms(a).items():
        for second, y in _terms(b).items():
            monomial = tuple(sorted(first + second)) if first and second else first or second
            terms[monomial] = terms.get(monomial, 0) + x * y
    return _polynomial(terms)


def _is_not_negative(size: int) -> bool:
    low, high = bounds_of(size)
    if isinstance(size, Dim) and low < 0 <= high:
        size.scope.assume(size if size.example >= 0 else cast(Dim, -1 - size), ">=")
    return example(size) >= 0


def _is_zero(size: int) -> bool:
    low, high = bounds_of(size)
    if isinstance(size, Dim) and low <= 0 <= high and low < high:
        if size.example and 0 in (low, high):  # as an ordering, this narrows the bounds
            return not _is_not_negative(size - 1 if high else -1 - size)
        leads = size.terms[max(size.terms)] > 0
        size.scope.assume(size if leads else cast(Dim, -size), "!=" if size.example else "==")
    return not example(size)


class Dim:
    __slots__ = ("example", "terms")
    __hash__ = None  # type: ignore[assignment]  # a cache would hand out answers without guards
    __array_priority__ = 1.0  # so that NumPy's scalars leave arithmetic to this class

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms
        self.example: int = sum(c * math.prod([a.example for a in m]) for m, c in terms.items())

    @property
    def key(self) -> Hashable:
        return frozenset(self.terms.items())

    @property
    def scope(self) -> Scope:
        return max(self.terms)[0].scope

    @property
    def stage(self) -> Stage:
        return max(atom.stage for monomial in self.terms for atom in monomial)

    def __repr__(self) -> str:
        return text_of(self, repr)

    __add__ = __radd__ = _arithmetic(lambda a, b: _sum(a, b, 1))
    __sub__ = _arithmetic(lambda a, b: _sum(a, b, -1))
    __rsub__ = _arithmetic(lambda a, b: _sum(b, a, -1))
    __mul__ = __rmul__ = _arithmetic(_product)
    __floordiv__ = _arithmetic(_floor_quotient)
    __rfloordiv__ = _arithmetic(lambda a, b: _floor_quotient(b, a))
    __mod__ = _arithmetic(lambda a, b: a - a // b * b)
    __rmod__ = _arithmetic(lambda a, b: b - b // a * a)
    __divmod__ = _arithmetic(lambda a, b: (a // b, a % b))
    __truediv__ = __rtruediv__ = __pow__ = __rpow__ = _arithmetic(refuse)
    __eq__ = _comparison(_is_zero)  # type: ignore[assignment]
    __ne__ = _comparison(lambda gap: not _is_zero(gap))  # type: ignore[assignment]
    __ge__ = _comparison(_is_not_negative)
    __gt__ = _comparison(lambda gap: _is_not_negative(gap - 1))
    __le__ = _comparison(lambda gap: _is_not_negative(-gap))
    __lt__ = _comparison(lambda gap: not _is_not_negative(gap))
    __float__ = __array__ = refuse

    def __neg__(self) -> int:
        return _product(cast(int, self), -1)

    def __pos__(self) -> Dim:
        return self

    def conjugate(self) -> Dim:
        return self

    def __abs__(self) -> int:
        return cast(int, self) if self >= 0 else -self

    def __bool__(self) -> bool:
        return not _is_zero(cast(int, self))

    def __index__(self) -> int:
        """Only where guards have already fixed it: a size is never specialised by accident."""
        low, high = bounds_of(self)
        return self.example if low == high else refuse(self)


class Scalar:
    """A float that each call finds anew. Formulas compute with it, but cannot look at it."""

    def __init__(self, example: float) -> None:
        self.example = example

    def __repr__(self) -> str:
        return "a float that changes"

    __bool__ = __float__ = __array__ = refuse
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = refuse
    __hash__ = object.__hash__


def example(size: int | Dim) -> int:
    return size.example if isinstance(size, Dim) else size


def key_of(size: int | Dim) -> Hashable:
    return size.key if isinstance(size, Dim) else size


def same(a: int | Dim, b: int | Dim) -> bool:
    """Whether two sizes are one polynomial. This asks nothing of later calls."""
    if isinstance(a, Dim) or isinstance(b, Dim):
        return _terms(a) == _terms(b)
    return a == b


def all_same(a: Sequence[int], b: Sequence[int]) -> bool:
    return len(a) == len(b) and all(map(same, a, b))


def is_static(*sizes: object) -> bool:
    return not any(isinstance(size, Dim) for size in sizes)


def atoms_of(sizes: Iterable[int | Dim]) -> Iterator[Atom]:
    return (atom for size in sizes for monomial in _terms(size) for atom in monomial)


def variables_of(sizes: Iterable[int | Dim]) -> Iterator[Atom]:
    for atom in atoms_of(sizes):
        yield from variables_of(atom.quotient) if atom.quotient else [atom]


def bounds_of(size: int | Dim) -> tuple[int, int]:
    low = high = 0
    for monomial, factor in _terms(size).items():
        ends = [factor]
        for atom in monomial:
            ends = [
                end * bound for end in (min(ends), max(ends)) for bound in (atom.low, atom.high)
            ]
        low, high = low + min(ends), high + max(ends)
    return low, high


def substituted(size: int, value_of: Callable[[Atom], int]) -> int:
    """The polynomial's value in any arithmetic, given that of each atom."""
    terms = sorted(_terms(size).items())
    return sum(math.prod(map(value_of, monomial), start=factor) for monomial, factor in terms)


def text_of(size: int | Dim, name_of: Callable[[Atom], str]) -> str:
    """As a Python expression, given the name of each variable."""

    def text(atom: Atom) -> str:
        parts = [text_of(part, name_of) for part in atom.quotient or ()]
        return "(({}) // ({}))".format(*parts) if parts else name_of(atom)

    terms = sorted(_terms(size).items(), reverse=True)
    products = [[str(int(c))] * (c != 1 or not m) + list(map(text, m)) for m, c in terms]
    return " + ".join(map(" * ".join, products)).replace("+ -", "- ")
