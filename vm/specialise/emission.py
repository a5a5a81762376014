"""A trace as IR again, which is verified and translated like any other."""

from __future__ import annotations

from typing import Any

from embervm.ops.core import types
from embervm.ops.core.types import Type
from embervm.ops.dispatch.unboxed import undispatched
from embervm.ops.registry.operator import Kind, Operator
from embervm.vm.ir.graph import Block, Graph, Node, NodeKind, Value, constant_node, operator_node
from embervm.vm.ir.primitives import primitive
from embervm.vm.ir.source import Position
from embervm.vm.passes.unbox import unbox_tensors
from embervm.vm.specialise.trace import Assignment, Call, Symbol, Trace, symbols_in


def graph_of(trace: Trace, name: str) -> Graph:
    """Its parameters are the trace's inputs."""
    emitter = _Emitter(trace)
    for step in trace.steps:
        if isinstance(step, Assignment):
            emitter.assignment(step)
        else:
            emitter.call(step)
    emitter.body.nodes.append(Node(NodeKind.RETURN, [emitter.value(trace.result, types.ANY)]))
    graph = Graph(name, emitter.body, types.ANY)
    unbox_tensors(graph)
    return graph


class _Emitter:
    def __init__(self, trace: Trace) -> None:
        self.values = {id(symbol): Value(types.TENSOR) for symbol in trace.inputs}
        self.body = Block(self.values.values())
        self.position: Position | None = None

    def apply(self, operator: Operator, inputs: list[Value]) -> list[Value]:
        self.body.nodes.append(node := operator_node(operator, inputs, self.position))
        return node.outputs

    def primitive(self, name: str, inputs: list[Value], detail: Any = None) -> list[Value]:
        return self.apply(primitive(name, [value.type for value in inputs], detail), inputs)

    def constant(self, thing: Any, type_: Type) -> Value:
        self.body.nodes.append(node := constant_node(thing, type_))
        return node.outputs[0]

    def cast(self, value: Value, wanted: Type) -> Value:
        """The trace has dropped the casts that the code had."""
        fits = types.is_subtype(value.type, wanted)
        return value if fits else self.primitive("unchecked_cast", [value], wanted)[0]

    def value(self, thing: Any, wanted: Type) -> Value:
        """Calls share constant containers: kernels only read, and callers get copies."""
        if isinstance(thing, Symbol):
            if thing.is_constant:
                return self.constant(thing.example, types.TENSOR)
            return self.cast(self.values[id(thing)], wanted)
        if not symbols_in(thing):
            return self.constant(thing, types.NONE if thing is None else wanted)
        if isinstance(thing, dict):
            parts = [self.value(part, types.ANY) for entry in thing.items() for part in entry]
            return self.primitive("DictConstruct", parts, types.dict_of(types.ANY, types.ANY))[0]
        if isinstance(thing, list):
            type_ = next((t for t in wanted.options if t.name == "List"), types.list_of(types.ANY))
            return self.primitive(
                "ListConstruct", [self.value(i, type_.args[0]) for i in thing], type_
            )[0]
        items = [self.value(item, types.ANY) for item in thing]
        type_ = types.tuple_of(*(item.type for item in items))
        if hasattr(thing, "_fields"):
            type_ = types.NamedTupleType(type(thing).__name__, type_.args, type(thing))
        return self.primitive("TupleConstruct", items, type_)[0]

    def assignment(self, step: Assignment) -> None:
        cls = step.target._script_type
        wanted = cls.attributes[step.name]
        value = self.cast(self.value(step.value, wanted), wanted)
        self.primitive("SetAttr", [self.constant(step.target, cls), value], step.name)

    def call(self, step: Call) -> None:
        self.position, schema = step.position, step.operator.schema
        inputs = [self.value(arg, p.type) for arg, p in zip(step.args, schema.parameters)]
        operator = undispatched(step.operator) if step.operator.is_dispatched else step.operator
        outputs = self.apply(operator, inputs)
        if step.writes:
            return
        for output, result in zip(outputs, [step.result] if len(outputs) == 1 else step.result):
            symbols = symbols_in(result)
            is_list = isinstance(result, list)
            parts = (
                self.primitive("ListUnpack", [output], len(result))
                if is_list and result
                else [output]
            )
            self.values.update(zip(map(id, symbols), parts))
            # What a composite does inside is not known, so its shapes are not taken on trust.
            for symbol, part in zip(symbols, parts) if operator.kind is Kind.COMPOSITE else ():
                self.primitive("AssertShape", [part], symbol.layout.shape)
