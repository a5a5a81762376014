"""Overload resolution on types, shared by the compiler and by eager calls."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from embervm.ops.core import types
from embervm.ops.core.types import BOOL, COMPLEX, FLOAT, INT, NUMBER, TENSOR, Type
from embervm.ops.registry.operator import Operator
from embervm.ops.registry.schema import REQUIRED, Argument
from embervm.ops.registry.variants import out_variants

# Implicit conversions. The cheapest overload wins, and the first declared among equals.
_COSTS: dict[tuple[Type, Type], int] = {
    (BOOL, INT): 3,
    (BOOL, FLOAT): 5,
    (INT, FLOAT): 3,
    (INT, COMPLEX): 5,
    (FLOAT, COMPLEX): 4,
    (NUMBER, FLOAT): 6,
    (NUMBER, COMPLEX): 7,
    (NUMBER, INT): 8,
    (INT, BOOL): 12,
    (types.STR, types.DEVICE): 3,
    (TENSOR, NUMBER): 20,
    (TENSOR, FLOAT): 21,
    (TENSOR, INT): 22,
    **{(INT, code): 6 for code in types.CODES},
}
_WIDENING, _REPACKING = 1, 2
_KEYWORD_SYNONYMS = {"input": "self", "axis": "dim", "keepdims": "keepdim", "x": "self"}

Source = int | str | slice | None  # a position, a keyword, trailing positions, or the default


class Binding(NamedTuple):
    operator: Operator
    sources: list[Source]
    parameter_types: list[Type]
    cost: int


class Mismatch(Exception):
    """Why arguments do not fit one overload."""


def conversion_cost(actual: Type, wanted: Type, copies: bool = False) -> int | None:
    """None if `actual` cannot become `wanted`. With `copies`, a list may be rebuilt to fit."""
    if types.is_subtype(actual, wanted):
        return 0 if actual in wanted.options else _WIDENING + (wanted is types.ANY) * 30
    if actual.name == "Union":
        return _dearest([conversion_cost(option, wanted, copies) for option in actual.args])
    if wanted.name == "Union":
        costs = (conversion_cost(actual, option, copies) for option in wanted.args)
        return min((cost for cost in costs if cost is not None), default=None)
    if actual.name == wanted.name and actual.name in types.MUTABLE_CONTAINERS:
        is_empty_literal = types.NEVER in actual.args
        parts = [conversion_cost(*pair, copies) for pair in zip(actual.args, wanted.args)]
        return _dearest(parts) if copies or is_empty_literal else None
    if wanted.name == "List" and actual.name == "Tuple":
        return _dearest([conversion_cost(item, wanted.args[0], copies) for item in actual.args])
    if wanted.name == "Tuple" == actual.name and len(actual.args) == len(wanted.args):
        return _dearest([conversion_cost(*pair, copies) for pair in zip(actual.args, wanted.args)])
    return _COSTS.get((actual, wanted))


def _dearest(costs: Sequence[int | None]) -> int | None:
    known = [cost for cost in costs if cost is not None]
    return max([_WIDENING, *known]) if len(known) == len(costs) else None


def is_repeated(actual: Type, parameter: Argument) -> bool:
    """Whether one number stands for the whole of an `int[2]`."""
    return parameter.length is not None and (actual is TENSOR or types.is_subtype(actual, NUMBER))


def _sources(
    operator: Operator, args: Sequence[Type], keywords: Mapping[str, Type], spread: bool
) -> list[Source]:
    parameters = operator.schema.parameters
    names = {parameter.name for parameter in parameters}
    given = {k if k in names else _KEYWORD_SYNONYMS.get(k, k): k for k in keywords}
    positional = [p for p in parameters if not p.keyword_only and p.name not in given]
    sources: dict[str, Source] = {p.name: i for i, p in zip(range(len(args)), positional)}
    last = len(positional) - 1
    if spread and 0 <= last < len(args) and _gathers(positional[last], args[last:]):
        sources[positional[last].name] = slice(last, None)
    elif len(args) > len(positional) and not operator.schema.variadic:
        raise Mismatch(f"it takes at most {len(positional)} positional arguments")
    if unknown := given.keys() - names:
        raise Mismatch(f"it has no parameter '{min(unknown)}'")
    sources.update(given)
    for parameter in parameters:
        if parameter.name not in sources and parameter.default is REQUIRED:
            raise Mismatch(f"the argument '{parameter.name}' is missing")
    return [sources.get(parameter.name) for parameter in parameters]


def _gathers(parameter: Argument, rest: Sequence[Type]) -> bool:
    """Whether `view(2, 3)` means `view([2, 3])`."""
    items = all(item.name not in ("List", "Tuple", "Union", "NoneType") for item in rest)
    return items and parameter.type is types.list_of(INT) and parameter.length is None


def bind(
    operator: Operator, args: Sequence[Type], keywords: Mapping[str, Type], spread: bool
) -> Binding:
    sources = _sources(operator, args, keywords, spread)
    solution: dict[Type, Type] = {}
    wanted_types, total = [], 0
    for parameter, source in zip(operator.schema.parameters, sources):
        wanted = parameter.type
        if source is not None:
            if isinstance(source, slice):
                actual, total = types.tuple_of(*args[source]), total + _WIDENING
            else:
                actual = keywords[source] if isinstance(source, str) else args[source]
            if is_repeated(actual, parameter):
                actual, total = types.tuple_of(actual), total + _REPACKING
            copies = not (wanted.is_open or parameter.written)
            if wanted.is_open:
                types.solve(actual, wanted, solution)
                wanted = types.substitute(wanted, solution)
            cost = conversion_cost(actual, wanted, copies)
            if cost is None:
                raise Mismatch(f"'{parameter.name}' must be {wanted}, not {actual}")
            total += cost
        wanted_types.append(types.substitute(wanted, solution) if wanted.is_open else wanted)
    return Binding(operator, sources, wanted_types, total)


def resolve(
    candidates: Sequence[Operator],
    args: Sequence[Type],
    keywords: Mapping[str, Type],
    spread: bool = True,
) -> Binding:
    """Choose an overload, or raise a Mismatch that says why each does not fit."""
    if "out" in keywords or list(keywords.values()).count(TENSOR) > 1:
        variants = (variant for operator in candidates for variant in out_variants(operator))
        candidates = [
            *candidates,
            *(v for v in variants if v.schema.parameters[-1].name in keywords),
        ]
    fitting, reasons = [], []
    for operator in candidates:
        try:
            fitting.append(bind(operator, args, keywords, spread))
        except Mismatch as reason:
            reasons.append((operator, reason))
        else:
            if fitting[-1].cost == 0:
                break
    if fitting:
        return min(fitting, key=lambda binding: binding.cost)
    given = ", ".join([*map(repr, args), *(f"{k}={type_}" for k, type_ in keywords.items())])
    # Overloads for another kind of first argument are noise beside those for this kind.
    near = [pair for pair in reasons if args and _takes_first(pair[0], args[0])] or reasons
    lines = "".join(f"\n  {operator.text}\n    {reason}" for operator, reason in near[:8])
    raise Mismatch(f"cannot be called with ({given}):{lines}")


def _takes_first(operator: Operator, first: Type) -> bool:
    return any(p.type.name == first.name for p in operator.schema.parameters[:1])
