"""A definition's parameters and result."""

from __future__ import annotations

import ast
import inspect
from contextlib import suppress
from dataclasses import replace
from typing import Any

from embervm.frontend.semantics.annotations import Vague, broadcast_length, resolve
from embervm.frontend.semantics.definition import Definition, parameter_nodes
from embervm.frontend.syntax import parse_signature_comment
from embervm.ops.core.types import Type
from embervm.vm.ir.source import CompileError, Source


def annotations_of(definition: Definition) -> dict[str, object]:
    """By parameter name, and "return"; from the function object, its syntax or type comments."""
    if definition.annotations is not None:
        return definition.annotations
    node, args = definition.node, parameter_nodes(definition.node)
    found: dict[str, Any] = {arg.arg: arg.annotation or arg.type_comment for arg in args}
    found["return"] = node.returns
    if node.type_comment:
        try:
            listed, found["return"] = parse_signature_comment(
                Source(node.type_comment, "<comment>")
            )
        except CompileError as error:
            raise definition.error(f"in the type comment: {error.message}", node) from None
        if listed is not None:
            if len(listed) not in (len(args), len(args) - bool(definition.owner)):
                raise definition.error("the type comment does not have one type a parameter", node)
            found.update(zip([arg.arg for arg in reversed(args)], reversed(listed)))
    found = {name: annotation for name, annotation in found.items() if annotation}
    # PyTorch's own broadcasting lists evaluate to None, so their syntax has to stay.
    spelled_out = {name: found[name] for name in found if broadcast_length(found[name])}
    return found | getattr(definition.python, "__annotations__", {}) | spelled_out


def variants_of(definition: Definition) -> list[Definition]:
    """Its body under each of its overloads' signatures."""
    return [
        replace(definition, annotations=annotations_of(o), overloads=[])
        for o in definition.overloads
    ]


def resolve_at(annotation: object, definition: Definition, node: ast.AST) -> Type:
    try:
        return resolve(annotation, definition.scope)
    except CompileError as error:
        if error.position and error.position.source.filename != "<annotation>":
            raise
        raise type(error)(error.message, definition.position(node)) from None


def declared_types(definition: Definition) -> dict[str, Type]:
    """The annotations that bind a template: neither vague ones nor those of embervm's own code."""
    node, found = definition.node, {}
    places: dict[str, ast.AST] = {arg.arg: arg for arg in parameter_nodes(node)}
    for name, annotation in ({} if definition.is_library else annotations_of(definition)).items():
        with suppress(Vague):
            found[name] = resolve_at(annotation, definition, places.get(name, node))
    return found


def defaults_of(definition: Definition) -> dict[str, Any]:
    """Python objects where there is a function object, and otherwise syntax."""
    if definition.python:
        parameters = inspect.signature(definition.python, follow_wrapped=False).parameters
        return {name: p.default for name, p in parameters.items() if p.default is not p.empty}
    args = definition.node.args
    positional = zip(reversed([*args.posonlyargs, *args.args]), reversed(args.defaults))
    pairs = [*positional, *zip(args.kwonlyargs, args.kw_defaults)]
    return {arg.arg: default for arg, default in pairs if default}
