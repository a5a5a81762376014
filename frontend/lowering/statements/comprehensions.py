"""Comprehensions and generator expressions."""

from __future__ import annotations

import ast

from embervm.frontend.lowering.core.context import Lowering, lowers
from embervm.frontend.lowering.core.conversions import ADDERS
from embervm.frontend.lowering.core.operands import Operand
from embervm.frontend.lowering.expressions.conditions import condition_of
from embervm.frontend.lowering.statements.loops import Body, iterate
from embervm.frontend.semantics.definition import assigned_names
from embervm.frontend.semantics.inference import merged_type
from embervm.ops.core import types
from embervm.vm.ir.graph import Value

Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
_KINDS: dict[type, str] = {ast.SetComp: "Set", ast.DictComp: "Dict"}


def comprehend(
    lowering: Lowering, node: Comprehension, each: Body, until: str | None = None
) -> None:
    """Run `each` for every item, with the comprehension's variables set, until a flag is true."""
    own = assigned_names([clause.target for clause in node.generators])
    names = [*assigned_names([node]), *([until] if until else [])]

    def clause(depth: int, source: Operand) -> None:
        current = node.generators[depth]

        def inner() -> None:
            if depth + 1 == len(node.generators):
                each()
            else:
                clause(depth + 1, lowering.operand(node.generators[depth + 1].iter))

        def body() -> None:
            test = ast.BoolOp(ast.And(), current.ifs) if current.ifs else ast.Constant(True)
            lowering.branch(condition_of(lowering, test), inner, lambda: None)
            if until:
                lowering.lower(ast.If(ast.Name(until, ast.Load()), [ast.Break()], []))

        iterate(lowering, current, source, body, names, jumps=until is not None)

    outermost = lowering.operand(node.generators[0].iter)
    with lowering.variables.hiding(own):
        clause(0, outermost)


@lowers(ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
def _comprehension(lowering: Lowering, node: Comprehension) -> Value:
    """A generator expression becomes a list. The first item to be lowered tells the type."""
    parts = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
    kind, key = _KINDS.get(type(node), "List"), lowering.key("comprehension")
    options = lowering.expected.get(node, types.ANY).options
    declared = next((option for option in options if option.name == kind), None)
    wanted = declared or lowering.inference.type_for(key)
    block, at = lowering.block, len(lowering.block.nodes)
    made: list[Value] = []

    def make(type_: types.Type) -> None:
        later, block.nodes[at:] = block.nodes[at:], []
        with lowering.inside(block):
            made.append(lowering.container(kind, [], type_))
        block.nodes += later

    def each() -> None:
        hints = declared.args if declared else [None] * len(parts)
        values = [lowering.value(part, hint) for part, hint in zip(parts, hints)]
        values = [lowering.settle(value, at) for at, value in enumerate(values)]
        if not made:
            make(wanted or types.generic(kind, *(value.type for value in values)))
        held = tuple(map(merged_type, made[0].type.args, (value.type for value in values)))
        if held != made[0].type.args:
            lowering.inference.revise(key, types.generic(kind, *held))
        lowering.op(ADDERS[kind], made[0], *values)

    comprehend(lowering, node, each)
    return made[0] if made else lowering.container(kind, [], wanted)
