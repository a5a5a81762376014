"""Lowering a whole function."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from typing import Any, NamedTuple

from embervm.frontend.definition import Definition
from embervm.frontend.lowering.context import Lowering, lowers
from embervm.frontend.lowering.operands import Given, Lessons, Retry, Static
from embervm.frontend.lowering.variables import Variable
from embervm.frontend.merging import merged_type
from embervm.ops import types
from embervm.ops.types import Type
from embervm.vm.ir import Graph, Value


class Known(NamedTuple):
    """An argument that is a constant, and so no parameter."""

    value: Any
    type: Type


class Shared(NamedTuple):
    """A variable of the enclosing function that arrives as its cell."""

    type: Type


class Checked(NamedTuple):
    """An Optional that may be used as if it were present."""

    type: Type


Input = Type | Static | Known | Shared | Checked


def parameter_type(given: Input) -> Type | None:
    if isinstance(given, Static | Known):
        return None
    if isinstance(given, Shared):
        return types.CELL
    return given.type if isinstance(given, Checked) else given


def lower_function(
    definition: Definition,
    name: str,
    inputs: Mapping[str, Input],
    result: Type | None,
    enclosing: Mapping[ast.AST, Any] | None = None,
) -> Graph:
    """Lower the body with its variables set from `inputs`; infer the result if none is given."""
    lessons, owner = Lessons(), definition.owner
    attributes = dict(owner.attributes) if owner else {}
    while True:
        lowering = Lowering(definition, lessons, result)
        lowering.enclosing.update(enclosing or {})
        try:
            _enter(lowering, inputs)
            _body(lowering)
            return Graph(name, lowering.block, result or _inferred_result(lowering))
        except Retry:
            definition.missing.clear()
            if owner:  # `__init__` defines attributes as it goes
                owner.attributes = dict(attributes)
        except RecursionError:
            raise definition.error("the code is nested too deeply", definition.node) from None


def _enter(lowering: Lowering, inputs: Mapping[str, Input]) -> None:
    variables = lowering.variables
    for name in sorted(lowering.lessons.cells):
        if not isinstance(inputs.get(name), Shared):
            variables.cells[name] = lowering.primitive("Cell", [])
            variables.cells[name].name = name
    for name, given in inputs.items():
        if isinstance(given, Static):
            variables.assign(name, given)
        elif isinstance(given, Known):
            variables.assign(name, lowering.constant(given.value, given.type))
        else:
            parameter = Value(parameter_type(given) or types.NEVER, name=name)
            lowering.block.parameters.append(parameter)
            if isinstance(given, Shared):
                variables.cells[name], variables.pinned[name] = parameter, given.type
                variables.put(name, Variable(None, given.type, given.type))
            else:
                lowering.checked_optionals.update([parameter] * isinstance(given, Checked))
                variables.assign(name, parameter)


def _body(lowering: Lowering) -> None:
    node, blocks = lowering.definition.node, lowering.definition.mode_blocks
    body: list[ast.stmt] = [*node.body, _End()]
    if blocks:
        body = [ast.With([ast.withitem(Given(Static(block))) for block in blocks], body)]
    lowering.statements(body)


class _End(ast.stmt):
    """Where control runs off the end of the function."""

    _fields = ()


@lowers(_End)
def _end(lowering: Lowering, node: _End) -> None:
    if lowering.result and not types.is_subtype(types.NONE, lowering.result):
        raise lowering.error(f"the function must return {lowering.result} on every path")
    lowering.lower(ast.Return(None))


def _inferred_result(lowering: Lowering) -> Type:
    returned = lowering.returned
    for value in returned:
        for other in returned if value in lowering.guessed else ():
            if other not in lowering.guessed:
                lowering.reconsider(value, other.type)
    return merged_type(*(value.type for value in returned)) if returned else types.NEVER
