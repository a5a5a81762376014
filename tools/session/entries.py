"""One top-level statement as a function: from the variables it names to those it assigns."""

from __future__ import annotations

import ast
import copy
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from embervm.frontend.lowering import lower_function
from embervm.frontend.lowering.core.context import Lowering, lowers
from embervm.frontend.lowering.core.operands import Given, Operand, Record, Static
from embervm.frontend.lowering.core.variables import Variable as Local
from embervm.frontend.semantics.definition import Definition, assigned_names, own_nodes
from embervm.frontend.semantics.scope import Scope
from embervm.ops.core import types
from embervm.ops.core.types import Type
from embervm.ops.dispatch.instances import is_instance
from embervm.tools.session.calls import Call
from embervm.vm.ir.graph import Value
from embervm.vm.ir.source import Source
from embervm.vm.runtime.function import Function

RESULT = "<result>"  # the name under which an expression's value comes out


class Variable(NamedTuple):
    """A run-time value with its static type."""

    value: Any
    type: Type
    declared: Type | None = None  # from an annotation; assignments must fit it
    literal: ast.expr | None = None  # the `[]` or `{}` that it still is; its first use types it


@dataclass
class Outputs:
    """What a statement leaves behind, by name, as far as compiling it tells."""

    returned: dict[str, list[Type]] = field(default_factory=dict)  # the types that each may have
    uncertain: set[str] = field(default_factory=set)  # returned as None if never assigned
    declared: dict[str, Type] = field(default_factory=dict)
    statics: dict[str, object] = field(default_factory=dict)
    deleted: set[str] = field(default_factory=set)


class _TopLevel(ast.stmt):
    """Wraps the statement, to see the variables as it leaves them."""

    _fields = ("body",)

    def __init__(self, body: list[ast.stmt], declared: Mapping[str, Type]) -> None:
        self.body, self.declared, self.outputs = body, declared, Outputs()


def _lasting(lowering: Lowering, operand: Operand) -> Operand:
    """Lambdas and bound methods refer to this statement's IR, so they have to become values."""
    is_local = isinstance(operand, Static) and isinstance(operand.thing, Record | tuple)
    return lowering.fit(operand) if is_local else operand


@lowers(_TopLevel)
def _top_level(lowering: Lowering, node: _TopLevel) -> None:
    variables, (*leading, last) = lowering.variables, node.body
    assigned: dict[str, list[Type]] = {}
    variables.declared.update(node.declared)
    variables.watchers.append(assigned)
    lowering.statements(leading if isinstance(last, ast.Expr) else node.body)
    if lowering.block.is_closed:
        return
    left: dict[str, Operand] = {}
    if isinstance(last, ast.Expr):
        left[RESULT] = lowering.operand(last.value)
    node.outputs = outputs = Outputs(declared=variables.declared)
    deletions = [n for n in own_nodes(node.body) if isinstance(n, ast.Delete)]
    for name in assigned_names(node.body):
        if isinstance(local := variables.find(name), Local):
            left[name] = _lasting(lowering, variables.read(name, local))
        elif name in assigned_names(deletions):
            outputs.deleted.add(name)
        elif name in assigned:  # in a branch or a loop; a cell will tell whether that ran
            lowering.inference.require_cells({name} - variables.cells.keys())
            held = types.union_of(types.NONE, *assigned[name])
            left[name] = lowering.primitive("CellGet", [variables.cells[name]], held)
            outputs.uncertain.add(name)
    values: list[Value] = []
    for name, operand in left.items():
        if isinstance(operand, Static):
            outputs.statics[name] = operand.thing
        else:
            values.append(lowering.settle(operand, name))
            is_uncertain = name in outputs.uncertain
            outputs.returned[name] = assigned[name] if is_uncertain else [values[-1].type]
    lowering.lower(ast.Return(Given(values[0] if len(values) == 1 else lowering.pack(values))))


def _is_empty_container(node: ast.expr) -> bool:
    match node:
        case ast.List([]) | ast.Dict([]) | ast.Call(ast.Name("list" | "dict" | "set"), [], []):
            return True
    return False


class Entry:
    """A compiled statement, ready to run on the present values of the variables."""

    def __init__(
        self, statement: ast.stmt, source: Source, scope: Scope, variables: Mapping[str, Variable]
    ) -> None:
        self.statement = statement
        nodes = [node for node in ast.walk(statement) if isinstance(node, ast.Name)]
        self.mentioned = {node.id for node in nodes}
        named = {name: variables[name] for name in sorted(self.mentioned & variables.keys())}
        is_glance = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Name)
        body = [
            self._assignment(name, named.pop(name).literal)
            for name in list(named)
            if named[name].literal and not is_glance
        ]
        declared = {name: known.declared for name, known in named.items() if known.declared}
        top = _TopLevel([*body, statement], declared)
        nothing = ast.arguments([], [], None, [], [], None, [])
        node = ast.copy_location(ast.FunctionDef("<entry>", nothing, [top], []), statement)
        definition = Definition(node, source, scope)
        for inner in own_nodes([statement]):
            if isinstance(inner, ast.Return):
                raise definition.error("'return' must be inside a function", inner)
        inputs = {name: Value(known.type) for name, known in named.items()}
        function = Function.of_graph(lower_function(definition, node.name, inputs, None))
        self.call = Call(function, [known.value for known in named.values()])
        self.outputs = top.outputs

    @property
    def assigns(self) -> bool:
        return bool(assigned_names([self.statement]))

    def _assignment(self, name: str, literal: ast.expr | None) -> ast.stmt:
        assert literal
        value = copy.deepcopy(literal)
        for node in ast.walk(value):
            ast.copy_location(node, self.statement)
        return ast.copy_location(ast.Assign([ast.Name(name, ast.Store())], value), value)

    def variables(self, result: Any) -> dict[str, Variable]:
        """The variables that the result of `call` holds."""
        outputs, found = self.outputs, {}
        values = [result] if len(outputs.returned) == 1 else result
        for (name, options), value in zip(outputs.returned.items(), values):
            if name in outputs.uncertain:
                options = [option for option in options if is_instance(value, option)]
            if options:
                found[name] = Variable(value, options[-1], outputs.declared.get(name))
        match self.statement:
            case ast.Assign([ast.Name(name)], value) if _is_empty_container(value):
                if name not in outputs.declared:
                    found[name] = found[name]._replace(literal=value)
        return found
