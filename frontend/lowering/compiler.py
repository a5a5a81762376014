"""From a definition to a function that lowers itself when first needed."""

from __future__ import annotations

import ast
from contextlib import suppress

from embervm.frontend.lowering.core.functions import lower_function
from embervm.frontend.semantics.annotations import Vague, broadcast_length
from embervm.frontend.semantics.definition import Definition, parameter_nodes
from embervm.frontend.semantics.foreign import native
from embervm.frontend.semantics.scope import Scope
from embervm.frontend.semantics.signatures import annotations_of, defaults_of, resolve_at
from embervm.frontend.semantics.values import import_value, infer_type, repeated
from embervm.frontend.syntax import parse_module
from embervm.ops.core import types
from embervm.ops.core.types import Type
from embervm.ops.dispatch.functions import COMPARISONS
from embervm.ops.registry.schema import REQUIRED, Argument
from embervm.vm.engines.interpreter import interpret
from embervm.vm.ir.graph import Graph, Value
from embervm.vm.ir.objects import ClassType
from embervm.vm.ir.source import CompileError, Source
from embervm.vm.runtime.function import Function, Signature

_COMPARISONS = {f"__{name}__" for name in COMPARISONS}


def function_of(definition: Definition, name: str | None = None) -> Function:
    def lower(function: Function) -> Graph:
        parameters = {parameter.name: Value(parameter.type) for parameter in function.parameters}
        return lower_function(definition, function.name, parameters, function.signature.result)

    function = Function(name or definition.node.name, lambda: declared_signature(definition), lower)
    function.definition = definition
    return function


def evaluate(expression: ast.expr, around: Definition) -> object:
    """The value of an expression that uses no variables, such as a default."""
    if (value := around.scope.literal(expression, around)) is not NotImplemented:
        return value
    nothing = ast.arguments([], [], None, [], [], None, [])
    body: list[ast.stmt] = [ast.copy_location(ast.Return(expression), expression)]
    node = ast.FunctionDef(around.node.name, nothing, body, [], None, None)
    definition = Definition(ast.copy_location(node, expression), around.source, around.scope)
    return interpret(function_of(definition).code, False)


def _implied_type(definition: Definition, position: int) -> Type | None:
    """Of a parameter of a method that the run time calls: `__setstate__`, or a hook."""
    if (owner := definition.owner) is None:
        return None
    if definition.node.name == "__setstate__" and (getter := owner.method("__getstate__")):
        return getter.result
    hooks = (
        m.definition for name, m in owner.methods.items() if name in owner.pre_hooks + owner.hooks
    )
    if definition in hooks and (forward := owner.method("forward")):
        required = (p.type for p in forward.parameters[1:] if p.default is REQUIRED)
        return types.tuple_of(*required) if position == 1 else forward.result
    return None


def declared_signature(definition: Definition) -> Signature:
    """A parameter without an annotation is a Tensor, unless its default says otherwise."""
    node, defaults = definition.node, defaults_of(definition)
    annotations = annotations_of(definition)
    parameters: list[Argument] = []
    for arg in parameter_nodes(node):
        name, default = arg.arg, native(defaults.get(arg.arg, REQUIRED))
        if isinstance(default, ast.expr):
            default = evaluate(default, definition)
        if definition.owner and not parameters:
            type_: Type = definition.owner
        elif definition.owner and node.name in _COMPARISONS and name not in annotations:
            type_ = definition.owner  # as containers call it, to sort and to search
        elif name not in annotations and (implied := _implied_type(definition, len(parameters))):
            type_ = implied
        elif name in annotations:
            type_ = resolve_at(annotations[name], definition, arg.annotation or arg)
            if definition.is_library and types.TENSOR in type_.options:
                type_ = types.union_of(*{types.TENSOR, types.NONE}.intersection(type_.options))
        else:
            is_telling = default is not REQUIRED and default is not None
            type_ = (is_telling and infer_type(default, definition.scope)) or types.TENSOR
        length = broadcast_length(annotations.get(name))
        if default is None:
            type_ = types.optional(type_)
        elif default is not REQUIRED:
            try:
                default = import_value(repeated(default, length), type_, definition.scope)
            except TypeError as error:
                raise definition.error(f"the default of '{name}' {error}", arg) from None
        if arg is node.args.vararg:
            type_ = types.list_of(type_)
        elif arg is node.args.kwarg:
            type_ = types.dict_of(types.STR, type_)
        parameters.append(
            Argument(name, type_, default, arg in node.args.kwonlyargs, length=length)
        )
    result = None
    if "return" in annotations and not definition.is_library:
        with suppress(Vague):
            result = resolve_at(annotations["return"], definition, node.returns or node)
    star, stars = (arg.arg if arg else None for arg in (node.args.vararg, node.args.kwarg))
    return Signature(parameters, result, star, stars)


def define_methods(
    owner: ClassType, text: str, scope: Scope, may_replace: bool = True
) -> list[str]:
    """Add methods given as source text."""
    source, names = Source(text, "<string>"), []
    for node in parse_module(source).body:
        if not isinstance(node, ast.FunctionDef):
            raise CompileError("the text must hold function definitions only")
        if node.name in owner.methods and not may_replace:
            raise CompileError(f"the method '{node.name}' is already compiled")
        definition = Definition(node, source, scope, owner=owner)
        owner.methods[node.name] = function_of(definition, f"{owner.name}.{node.name}")
        names.append(node.name)
    return names
