"""From a definition to a function that lowers itself when first needed."""

from __future__ import annotations

import ast
from typing import Any

from embervm.frontend.definition import Definition
from embervm.frontend.signatures import declared_signature
from embervm.vm.function import Function
from embervm.vm.interpreter import interpret
from embervm.vm.ir import Form, Graph, Node, Value
from embervm.vm.objects import ClassType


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
    """The value of an expression that uses no variables, such as a default or a class constant."""
    if isinstance(expression, ast.Constant):
        return expression.value
    nothing = ast.arguments([], [], None, [], [], None, [])
    body: list[ast.stmt] = [ast.copy_location(ast.Return(expression), expression)]
    node = ast.FunctionDef(around.node.name, nothing, body, [], None, None)
    definition = Definition(ast.copy_location(node, expression), around.source, around.scope)
    function = function_of(definition)
    if around.scope.is_archive and not all(map(_is_data, function.graph.body.nodes)):
        raise definition.error("a constant or a default must be plain data", expression)
    return interpret(function.code, False)


def _is_data(node: Node) -> bool:
    """Reading an archive's declarations must not run its functions, or have any effect."""
    if node.blocks or node.form is Form.CALL or (node.operator and node.operator.writes):
        return False
    return not any(isinstance(part, ClassType) for v in node.inputs for part in v.type.parts)
