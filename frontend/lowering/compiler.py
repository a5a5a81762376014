"""From a definition to a function that lowers itself when first needed."""

from __future__ import annotations

import ast
from typing import Any

from embervm.frontend.archive.torchscript.literals import literal
from embervm.frontend.semantics.definition import Definition
from embervm.frontend.semantics.signatures import declared_signature
from embervm.vm.engines.interpreter import interpret
from embervm.vm.ir.graph import Graph, Value
from embervm.vm.runtime.function import Function


def function_of(
    definition: Definition, name: str | None = None, annotations: dict[str, Any] | None = None
) -> Function:
    """`annotations` stand in for the definition's own."""

    def lower(function: Function) -> Graph:
        from embervm.frontend.lowering import lower_function  # it compiles what a body calls

        parameters = {parameter.name: Value(parameter.type) for parameter in function.parameters}
        return lower_function(definition, function.name, parameters, function.signature.result)

    function = Function(
        name or definition.node.name, lambda: declared_signature(definition, annotations), lower
    )
    function.definition = definition
    return function


def evaluate(expression: ast.expr, around: Definition) -> Any:
    """The value of an expression that uses no variables, such as a default."""
    if around.scope.is_archive:
        return literal(expression, around)
    if isinstance(expression, ast.Constant):
        return expression.value
    nothing = ast.arguments([], [], None, [], [], None, [])
    body: list[ast.stmt] = [ast.copy_location(ast.Return(expression), expression)]
    node = ast.FunctionDef(around.node.name, nothing, body, [], None, None)
    definition = Definition(ast.copy_location(node, expression), around.source, around.scope)
    return interpret(function_of(definition).code, False)
