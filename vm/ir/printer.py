"""The IR as text.

    graph clipped(%x: Tensor, %limit: int) -> Tensor:
      %0: bool = aten::gt.int(%limit, 0)
      %y: Tensor = if(%0):
        %1: Tensor = aten::relu(%x)
        yield(%1)
      else:
        yield(%x)
      return(%y)

A detail stands in square brackets, and a block's parameters after `as`. Plain numbers and text are
written where they are used. Whatever is in angle brackets only describes a value.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from embervm.ops.core import types
from embervm.ops.core.modes import Mode
from embervm.ops.core.tensor import Tensor
from embervm.ops.registry.operator import Operator
from embervm.vm.ir.graph import Block, Graph, Node, NodeKind, Value
from embervm.vm.ir.objects import ScriptObject
from embervm.vm.ir.primitives import UNINITIALIZED
from embervm.vm.ir.source import printable

LITERAL_TYPES = {
    type(None): types.NONE,
    bool: types.BOOL,
    int: types.INT,
    float: types.FLOAT,
    str: types.STR,
}
SECOND_BLOCKS = {NodeKind.IF: "else", NodeKind.TRY: "except", NodeKind.FINALLY: "finally"}


def print_graph(graph: Graph) -> str:
    printer = _Printer()
    heading = f"graph {graph.name}({printer.define(graph.body.parameters)}) -> {graph.result}:"
    return "\n".join(map(printable, [heading, *printer.block(graph.body, "  ")]))


def show_value(value: Any) -> str:
    """A constant or a detail. No method of a script's object runs, and no tensor is spelt out."""
    match value:
        case list():
            return f"[{', '.join(map(show_value, value))}]"
        case tuple():
            return f"({', '.join(map(show_value, value))}{',' * (len(value) == 1)})"
        case dict():
            entries = (f"{show_value(key)}: {show_value(item)}" for key, item in value.items())
            return f"{{{', '.join(entries)}}}"
        case Tensor() | np.ndarray():
            return f"<{str(value.dtype).rpartition('.')[2]}{list(value.shape)}>"
        case ScriptObject():
            return f"<{value._script_type} object>"
        case Mode():
            return value.name.lower()
        case type():
            return value.__name__
        case None | int() | float() | complex() | str() | types.Type():
            return repr(value)
    if value is UNINITIALIZED:
        return repr(value)
    if hasattr(value, "select"):
        return f"@{value.name}"
    return f"<{getattr(value, 'name', None) or type(value).__name__}>"


def show_operator(operator: Operator) -> str:
    """Its full name and detail, after a word for a variant that skips the dispatcher."""
    variant = ""
    if operator.origin:
        arguments = (*operator.schema.parameters, *operator.schema.results)
        variant = "bare " if any(types.ARRAY in a.type.parts for a in arguments) else "direct "
    detail = "" if operator.detail is None else f"[{show_value(operator.detail)}]"
    return f"{variant}{operator.full_name}{detail}"


def unique_names(wanted: Iterable[str]) -> Iterator[str]:
    """`x`, `x.1`, `x.2` for one variable's values, and numbers for those that have no name."""
    counts: Counter[str] = Counter()
    return (_next_name(name, counts) for name in wanted)


def _next_name(wanted: str, counts: Counter[str]) -> str:
    name = re.sub(r"\W", "_", wanted).lstrip("0123456789")
    counts[name] += 1
    earlier = counts[name] - 1
    return f"{name}.{earlier}" if name and earlier else name or str(earlier)


def _is_literal(value: Value) -> bool:
    return value.is_constant and LITERAL_TYPES.get(type(value.constant)) is value.type


class _Printer:
    def __init__(self) -> None:
        self.names: dict[Value, str] = {}
        self.counts: Counter[str] = Counter()

    def use(self, value: Value) -> str:
        if _is_literal(value):
            return repr(value.constant)
        if value not in self.names:
            self.names[value] = "%" + _next_name(value.name, self.counts)
        return self.names[value]

    def define(self, values: Iterable[Value]) -> str:
        return ", ".join(f"{self.use(value)}: {value.type}" for value in values)

    def block(self, block: Block, indent: str) -> Iterator[str]:
        for node in block.nodes:
            if node.kind is NodeKind.CONSTANT and _is_literal(node.outputs[0]):
                continue
            line = f"{self.define(node.outputs)} = " if node.outputs else ""
            line += self.action(node)
            if not node.blocks:
                yield indent + line
            for index, inner in enumerate(node.blocks):
                heading = SECOND_BLOCKS.get(node.kind, "and") if index else line
                parameters = f" as ({self.define(inner.parameters)})" if inner.parameters else ""
                yield f"{indent}{heading}{parameters}:"
                yield from self.block(inner, indent + "  ")

    def action(self, node: Node) -> str:
        inputs = f"({', '.join(map(self.use, node.inputs))})"
        if node.kind is NodeKind.OP:
            return show_operator(node.detail) + inputs
        if node.kind is NodeKind.CONSTANT:
            return f"constant[{show_value(node.detail)}]"
        word = "try" if node.kind is NodeKind.FINALLY else node.kind.value
        detail = "" if node.detail is None else f"[{show_value(node.detail)}]"
        return word + detail + (inputs if node.inputs or node.kind is NodeKind.CALL else "")
