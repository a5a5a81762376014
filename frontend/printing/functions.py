"""Whole functions."""

from __future__ import annotations

from embervm.frontend.printing import words
from embervm.frontend.printing.shaping import shaped
from embervm.frontend.printing.statements import Statements
from embervm.frontend.printing.unit import Unit
from embervm.ops.schema import REQUIRED
from embervm.vm.function import Function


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


def function_text(unit: Unit, function: Function, name: str, is_public: bool = True) -> list[str]:
    """The lines of its definition."""
    graph = shaped(function.graph)
    body = Statements(unit, graph, function.result)
    names = [
        body.name_parameter(value, parameter.name, is_public)
        for value, parameter in zip(graph.body.parameters, function.parameters)
    ]
    parameters = f",\n{words.INDENT * 2}".join(parameters_text(unit, function, names, is_public))
    heading = f"def {unit.identifier(name)}({parameters}) -> {unit.type(function.result)}:"
    return [*heading.split("\n"), *body.block(graph.body)]
