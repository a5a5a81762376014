"""The operator table: declaring operators, and looking them up.

A family is a module that declares operators. What it declares is announced beforehand, and it is
imported when one of those names is first needed.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import cache
from itertools import chain
from typing import Any, TypeVar

from embervm.ops.core import layouts
from embervm.ops.core.collector import import_part
from embervm.ops.registry.declarations import check_declaration
from embervm.ops.registry.operator import Kernel, Kind, Operator, Tag
from embervm.ops.registry.schema import parse_schema
from embervm.ops.registry.variants import in_place_variant, out_variants

F = TypeVar("F", bound=Kernel)

FAMILIES: dict[str, str] = {}  # for each announced name, the module that declares it
_announced: dict[str, dict[str, Operator | None]] = {}  # overloads, in the order of resolution
_added: dict[str, list[Operator]] = {}  # those that were not announced
_checked: dict[str, list[Operator]] = {}
SYNONYMS: dict[str, str] = {}
_OTHER_TENSORS = {
    "sparse": r"sparse|coalesce|_csr|::_?(c?row_|c?col_)?(indices|values)(_copy)?$|"
    r"::(_nnz|_dim[IV]|hspmm|smm|sspaddmm|_spdiags|_spsolve|_to_dense|native_norm)$",
    "mkldnn": "(?i)mkl|onednn",
}
_NOTHING: frozenset[Any] = frozenset()  # shared, since Python would make thousands


def announce(family: str, names: Iterable[str]) -> None:
    """The names are of overloads and synonyms, or of whatever else the family declares."""
    for name in names:
        FAMILIES[name] = family
        if "::" in name:
            _announced.setdefault(name.partition(".")[0], {})[name] = None


def import_family(name: str) -> None:
    if name in FAMILIES:
        import_part(FAMILIES[name])


def add(operator: Operator) -> None:
    if operator.full_name in FAMILIES:  # perhaps for the second time, after Ctrl-C in the import
        _announced[operator.name][operator.full_name] = operator
    else:
        _added.setdefault(operator.name, []).append(operator)
    _checked.pop(operator.name, None)


def remove(operator: Operator) -> None:
    _added[operator.name].remove(operator)
    if not _added[operator.name]:
        del _added[operator.name]
    _checked.pop(operator.name, None)


def op(
    *schemas: str,
    tags: Iterable[Tag] = (),
    reads: Iterable[Hashable] = (),
    writes: Iterable[Hashable] = (),
    inplace: bool = False,
    **facts: Any,
) -> Callable[[F], F]:
    """Declare the function as the kernel of each schema. `facts` are fields of `Operator`.

    `inplace` also derives `name_`. The function is returned as it is, for other kernels to call.
    """
    sets = frozenset(tags) or _NOTHING, frozenset(reads) or _NOTHING, frozenset(writes) or _NOTHING
    kind = facts.pop("kind", Kind.OPAQUE)

    def declare(kernel: F) -> F:
        for schema in schemas:
            add(operator := Operator(schema, kernel, kind, *sets, **facts))
            if inplace and re.search(r"^[^(]*\(Tensor ", schema):
                add(in_place_variant(operator))
        return kernel

    return declare


def view(*schemas: str, **facts: Any) -> Callable[[F], F]:
    return op(*schemas, kind=Kind.VIEW, **facts)


def reduction(*schemas: str, **facts: Any) -> Callable[[F], F]:
    return op(*schemas, kind=Kind.REDUCTION, order=layouts.row_major, **facts)


def composite(*schemas: str, **facts: Any) -> Callable[[F], F]:
    """Declare an operator written on Tensors; it gets its derivative from its parts."""
    return op(*schemas, kind=Kind.COMPOSITE, **facts)


def primitive(*schemas: str, **facts: Any) -> Callable[[F], F]:
    """Declare an operator on run-time values: numbers, containers, or Tensors as objects."""
    return op(*schemas, kind=Kind.PRIMITIVE, **facts)


def expressions(names: Mapping[str, Any]) -> Callable[..., None]:
    """Return a declarer of operators whose kernel is one Python expression over `names`.

    The interpreter runs the expression as a function, and the compiled engine inlines it.
    """

    @cache
    def function(schema: str, text: str) -> Kernel:
        parameters = ", ".join(p.name for p in parse_schema(schema).parameters)
        compiled: Kernel = eval(f"lambda {parameters}: {text}", dict(names))
        return compiled

    def expression(schema: str, text: str, kind: Kind = Kind.PRIMITIVE, **facts: Any) -> None:
        declare = op(schema, kind=kind, expression=(text, names), **facts)
        declare(lambda *args: function(schema, text)(*args))

    return expression


def synonym(name: str, *others: str) -> None:
    """Give an operator, and its in-place variant, further names."""
    for other in others:
        SYNONYMS[other] = name
        SYNONYMS[other + "_"] = name + "_"


def overloads(name: str) -> list[Operator]:
    """The operators called `name`, such as "aten::add". Each is checked at first look-up."""
    if "." in name:
        return [lookup(name)]
    if (found := _checked.get(name)) is None:
        announced = _announced.get(name, {})
        for full_name in announced:
            import_family(full_name)
        found = [*filter(None, announced.values()), *_added.get(name, ())]
        for index, operator in enumerate(found):
            if any(operator.full_name == earlier.full_name for earlier in found[:index]):
                raise operator.refuse("it is declared twice")
            check_declaration(operator)
        if found:  # a file may ask for any number of names that do not exist
            _checked[name] = found
    return found + overloads(SYNONYMS[name]) if name in SYNONYMS else found


def lookup(full_name: str) -> Operator:
    """The one operator called `full_name`, such as "aten::add.Tensor"."""
    candidates = overloads(full_name.partition(".")[0])
    for operator in chain(candidates, chain.from_iterable(map(out_variants, candidates))):
        if operator.full_name == full_name:
            return operator
    raise LookupError(f"there is no operator {full_name}")


def names() -> list[str]:
    """Of every operator and synonym. This imports no family."""
    return list(_announced | _added)


def operators() -> list[Operator]:
    return [found for name in names() for found in overloads(name) if found.name == name]


def absence(name: str) -> str:
    """What to say of an operator that is not in the table."""
    kind = next((kind for kind, names in _OTHER_TENSORS.items() if re.search(names, name)), None)
    reason = f": it is for {kind} tensors, which embervm does not support" if kind else ""
    return f"embervm has no operator {name}{reason}"
