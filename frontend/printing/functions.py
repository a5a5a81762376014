"""Whole functions."""

from __future__ import annotations

import re

from embervm.frontend.printing import words
from embervm.frontend.printing.shaping import shaped
from embervm.frontend.printing.statements import Statements
from embervm.frontend.printing.unit import Unit
from embervm.frontend.printing.variables import RESERVED
from embervm.ops.registry.schema import REQUIRED
from embervm.vm.runtime.function import Function

_GLOBAL = re.compile(r"(?<![\w.])(?:\w+(?=[(.])|inf\b|nan\b)")


def parameters_text(unit: Unit, function: Function, names: list[str], is_public: bool) -> list[str]:
    """Printed calls pass every argument, so only a public function needs more than plain names."""
    signature, listed, is_starred = function.signature, [], False
    for parameter, name in zip(signature.parameters, names):
        type_, default = parameter.type, ""
        if is_public and parameter.name in (signature.varargs, signature.kwargs):
            stars = "*" if parameter.name == signature.varargs else "**"
            unit.beyond(f"{stars}{name}")
            name, type_, is_starred = stars + name, type_.args[-1], True
        elif is_public:
            if parameter.keyword_only and not is_starred:
                listed.append("*")
                is_starred = True
            if parameter.default is not REQUIRED:
                default = f"={unit.literal(parameter.default, type_)}"
        listed.append(f"{name}: {unit.type(type_)}{default}")
    return listed


def _printed(
    unit: Unit, function: Function, is_public: bool, harmless: set[str]
) -> tuple[list[str], list[str]]:
    """The names of its parameters, and its body."""
    graph = shaped(function.graph, unit)
    body = Statements(unit, graph, function.result)
    body.harmless = harmless
    pairs = zip(graph.body.parameters, function.parameters)
    names = [body.name_parameter(value, parameter.name, is_public) for value, parameter in pairs]
    return names, body.block(graph.body)


def function_text(unit: Unit, function: Function, name: str, is_public: bool = True) -> list[str]:
    """The lines of its definition."""
    names, body = _printed(unit, function, is_public, set())
    if clashing := RESERVED.intersection(p.name for p in function.parameters if is_public):
        needed = _GLOBAL.findall("\n".join(body))
        names, body = _printed(unit, function, is_public, clashing.difference(needed))
    parameters = f",\n{words.INDENT * 2}".join(parameters_text(unit, function, names, is_public))
    heading = f"def {unit.identifier(name)}({parameters}) -> {unit.type(function.result)}:"
    return [*heading.split("\n"), *body]
