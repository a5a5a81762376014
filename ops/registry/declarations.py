"""What the table demands of a declaration before the operator may be used."""

from __future__ import annotations

import re

from embervm.ops.core import types
from embervm.ops.registry.operator import Heap, Operator, Tag, parameter_names

_RANDOM_NAME = re.compile(r"(?<![a-z])rand|dropout")


def check_declaration(operator: Operator) -> None:
    _check_randomness(operator)
    _check_results(operator)
    operator.run  # noqa: B018  # pairing the kernel's parameters with the schema's checks them
    _check_derivative(operator)


def _check_randomness(operator: Operator) -> None:
    if Tag.nondeterministic_seeded in operator.tags or Heap.GENERATOR in operator.writes:
        return
    name = operator.name.partition("::")[2]
    if _RANDOM_NAME.search(name) and "backward" not in name:
        raise operator.refuse("its name says that it is random: tag it nondeterministic_seeded")
    if any(types.GENERATOR in p.type.parts for p in operator.schema.parameters):
        raise operator.refuse("it takes a Generator: tag it nondeterministic_seeded")


def _check_results(operator: Operator) -> None:
    """Catch a wrong stack effect from the kernel's annotation; checked calls catch the rest."""
    annotation = getattr(operator.kernel, "__annotations__", {}).get("return", "Any")
    annotation = getattr(annotation, "__name__", str(annotation))
    declared = len(operator.schema.results)
    if annotation in ("Any", "NoReturn") or (annotation == "None") == (declared == 0):
        return
    pushed = "nothing" if annotation == "None" else f"a value ({annotation})"
    raise operator.refuse(f"wrong stack effect: {declared} results declared, {pushed} returned")


def _check_derivative(operator: Operator) -> None:
    if not operator.grads:
        return
    names = {*operator.slots, "result", "results"}
    known = {"grad", "grads", *(name + s for name in names for s in ("", "_shape", "_dtype"))}
    for parameter, rule in operator.grads.items():
        if unknown := {parameter, *parameter_names(rule)} - known:
            raise operator.refuse(f"its derivative names {unknown.pop()}, which it does not have")
