"""Writes the operator reference, `docs/operators.md`."""

from __future__ import annotations

import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator

from embervm.ops.core import types
from embervm.ops.registry import table
from embervm.ops.registry.operator import Kind, Operator

_FAMILIES = "embervm.ops.kernels."
_INTRODUCTION = """\
# Operator reference

The table has {names:,} operator names with {overloads:,} overloads. This page is generated from it:

```sh
python -m embervm.tools.generate.reference > docs/operators.md
```

`embervm ops NAME` shows one operator with its stack effect. Schemas are in PyTorch's notation:
`Tensor(a)` may share memory with another value marked `a`, and `Tensor(a!)` is written.
An overload is listed by what follows the operator's name. The `out=` form of an operator that
makes new tensors is derived, and is not listed.

| Column | Meaning |
|---|---|
| Operator | Its name, then its in-place variant and its synonyms. They have the same overloads. |
| Kind | `pointwise`, `reduction`, `view`, `opaque` (any other kernel on arrays), `composite` \
(written from other operators) or `primitive` (works on run-time values as they are). |
| Gradient | `yes`; `derived` (from the operators that it is made of); `no` (its result is not \
differentiable); `missing` (`backward` raises). Empty where no tensor is computed from another. |
| Tags | What the optimiser and the checks know; `ops/registry/operator.py` explains each. |
"""


def built_in_families() -> dict[str, dict[str, list[Operator]]]:
    """The overloads of each name, by the file that declares them. Users' are left out."""
    families: dict[str, dict[str, list[Operator]]] = defaultdict(lambda: defaultdict(list))
    for operator in table.operators():
        if family := table.FAMILIES.get(operator.full_name):
            families[family][operator.name].append(operator)
    return dict(sorted(families.items()))


def _synonyms() -> dict[str, list[str]]:
    found = defaultdict(list)
    for name in table.names():
        if (target := table.overloads(name)[-1].name) != name:
            found[target].append(name)
    return found


def _gradient(operator: Operator) -> str:
    computes = operator.written or any(
        types.TENSOR in r.type.parts for r in operator.schema.results
    )
    if not (operator.tensor_positions and computes) or operator.kind is Kind.PRIMITIVE:
        return ""
    if operator.grads is not None:
        return "yes" if operator.grads else "no"
    return "derived" if operator.decomposition or operator.kind is Kind.COMPOSITE else "missing"


def _code(text: str) -> str:
    return "`" + text.replace("|", "\\|") + "`"


def _distinct(words: Iterable[str]) -> str:
    return ", ".join(filter(None, dict.fromkeys(words)))


def _rows(operators: dict[str, list[Operator]], synonyms: dict[str, list[str]]) -> Iterator[str]:
    for name, overloads in sorted(operators.items()):
        if not (declared := [operator for operator in overloads if not operator.functional]):
            continue
        derived = [
            n for n, found in operators.items() if any(o.functional in declared for o in found)
        ]
        names = [each for own in (name, *derived) for each in (own, *synonyms.get(own, ()))]
        schemas = (re.sub(r"\s+", " ", operator.text.removeprefix(name)) for operator in declared)
        cells = [
            " ".join(map(_code, names)),
            "<br>".join(map(_code, schemas)),
            _distinct(operator.kind.name.lower() for operator in declared),
            _distinct(map(_gradient, declared)),
            _distinct(sorted(tag.name for operator in declared for tag in operator.tags)),
        ]
        yield f"| {' | '.join(cells)} |"


def page() -> str:
    families, synonyms = built_in_families(), _synonyms()
    names = {name for operators in families.values() for name in operators}
    names |= {synonym for name in names for synonym in synonyms.get(name, ())}
    overloads = sum(len(found) for operators in families.values() for found in operators.values())
    titles = {family: family.removeprefix(_FAMILIES) for family in families}
    lines = [_INTRODUCTION.format(names=len(names), overloads=overloads)]
    anchors = {title: title.replace(".", "") for title in titles.values()}
    lines.append("Families: " + ", ".join(f"[{title}](#{at})" for title, at in anchors.items()))
    for family, operators in families.items():
        summary = (sys.modules[family].__doc__ or "").partition("\n")[0]
        lines += ["", f"## {titles[family]}", "", summary, ""]
        lines += ["| Operator | Overloads | Kind | Gradient | Tags |", "|---|---|---|---|---|"]
        lines += _rows(operators, synonyms)
    return "\n".join(lines)


if __name__ == "__main__":
    print(page())
