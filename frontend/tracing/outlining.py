"""From a flat recording to graphs: each call of a submodule becomes a method of it.

Such a method takes the tensors that it was given and gives its result. What else it reads from its
caller becomes a further parameter, and what else its caller reads becomes a further result.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence

from embervm.frontend.tracing.recording import SETTERS, Call, Recording, Settings, Step
from embervm.ops.core.modes import Mode
from embervm.ops.registry import table
from embervm.ops.registry.operator import Tag
from embervm.vm.ir.builder import Builder
from embervm.vm.ir.graph import Block, Graph, Node, NodeKind, Value
from embervm.vm.ir.primitives import at_method_call
from embervm.vm.passes.dead_code import remove_dead_code
from embervm.vm.passes.effects import is_active
from embervm.vm.runtime.function import Function


def _has_effect(node: Node) -> bool:
    """Raising is none: a trace keeps only what its results need."""
    if (operator := node.operator) is None:
        return True
    draws = Tag.nondeterministic_seeded in operator.tags
    return bool(operator.writes or ((operator.written or draws) and is_active(node)))


def _scope(mode: Mode, setting: int, nodes: list[Node], results: list[Value]) -> Node:
    body = Builder(position=nodes[0].position)
    setter = table.lookup(SETTERS[mode])
    body.apply(setter, [body.constant(setting, setter.schema.parameters[0].type)])
    body.block.nodes += nodes
    body.leave(NodeKind.YIELD, *results)
    outputs = [value.type for value in results]
    return Node(NodeKind.SCOPE, (), outputs, mode, [body.block], body.position)


def _scoped(nodes: Iterable[tuple[Node, Settings]]) -> list[Node]:
    """Put each run of nodes with the same settings in blocks that make those settings."""
    renamed: dict[Value, Value] = {}
    scoped: list[Node] = []
    for settings, group in itertools.groupby(nodes, lambda entry: entry[1]):
        run = [node for node, _ in group]
        for node in run:
            node.inputs = [renamed.get(value, value) for value in node.inputs]
        outside = made = [value for node in run for value in node.outputs]
        for mode, setting in reversed(settings):
            run = [_scope(mode, setting, run, outside)]
            outside = run[0].outputs
        renamed.update(zip(made, outside))
        scoped += run
    return scoped


class _Body(Builder):
    """One function in the making. It has values of its own for those of the recording."""

    def __init__(self, trace: _Trace, parameters: Sequence[Value]) -> None:
        super().__init__()
        self.trace = trace
        self.taken = list(dict.fromkeys(parameters))
        self.own = {value: Value(value.type, name=value.name) for value in self.taken}
        self.nodes: list[tuple[Node, Settings]] = []

    def emit(self, node: Node) -> list[Value]:
        if node.kind is NodeKind.CONSTANT:
            return super().emit(node)  # ahead of all scopes
        self.nodes.append((node, ()))
        return node.outputs

    def can_read(self, value: Value) -> bool:
        read = self.trace.reads.get(value)
        return bool(read and (read[0] is self.taken[0] or self.can_read(read[0])))

    def value(self, recorded: Value) -> Value:
        if recorded in self.own:
            return self.own[recorded]
        if recorded.is_constant:
            value = self.constant(recorded.constant, recorded.type)
        elif self.can_read(recorded):
            owner, name = self.trace.reads[recorded]
            value = self.cast(self.primitive("GetAttr", [self.value(owner)], name), recorded.type)
        else:
            self.taken.append(recorded)
            value = Value(recorded.type)
        return self.own.setdefault(recorded, value)

    def add(self, steps: Iterable[Step], depth: int) -> None:
        for calls, group in itertools.groupby(steps, lambda step: step.calls[depth : depth + 1]):
            if calls:
                self.add_call(calls[0], list(group), depth + 1)
                continue
            for node, settings, _ in group:
                node.inputs = list(map(self.value, node.inputs))
                self.own.update({value: value for value in node.outputs})
                self.nodes.append((node, settings))

    def add_call(self, call: Call, steps: list[Step], depth: int) -> None:
        callee, position = _Body(self.trace, [call.module, *call.arguments]), steps[0].node.position
        made = [value for step in steps for value in step.node.outputs]
        end = self.trace.order[steps[-1].node]
        results = [value for value in made if self.trace.last_use.get(value, 0) > end]
        if call.result and call.result in made:
            results = list(dict.fromkeys([call.result, *results]))
        callee.add(steps, depth)
        methods = call.type.methods
        name = f"forward{len(methods) or ''}"
        graph = callee.graph(f"{call.type.name}.{name}", results)
        for at, parameter in enumerate(graph.body.parameters):
            parameter.name = f"argument_{at}" if at else "self"
        methods[name] = function = Function.of_graph(graph)
        inputs = list(map(self.value, callee.taken))
        position = position and at_method_call(position, inputs[0])
        (output,) = self.emit(Node(NodeKind.CALL, inputs, [graph.result], function, (), position))
        self.own.update(zip(results, self.unpack(output) if len(results) > 1 else [output]))

    def graph(self, name: str, results: Sequence[Value]) -> Graph:
        given = list(map(self.value, results)) or [self.constant(None)]
        self.leave(NodeKind.RETURN, result := self.pack(given) if len(given) > 1 else given[0])
        body = Block(
            [self.own[value] for value in self.taken], self.block.nodes + _scoped(self.nodes)
        )
        remove_dead_code(graph := Graph(name, body, result.type))
        return graph


class _Trace:
    """The steps of a recording that its result or its effects need."""

    def __init__(self, recording: Recording, result: Value) -> None:
        self.reads = recording.reads
        self.last_use = {result: len(recording.steps)}
        self.order: dict[Node, int] = {}
        for at, (node, _, calls) in reversed(list(enumerate(recording.steps))):
            if _has_effect(node) or any(value in self.last_use for value in node.outputs):
                self.order[node] = at
                for value in itertools.chain(node.inputs, *(call.arguments for call in calls)):
                    self.last_use.setdefault(value, at)
        self.steps = [step for step in recording.steps if step.node in self.order]


def graph_of(recording: Recording, name: str, result: Value) -> Graph:
    trace = _Trace(recording, result)
    body = _Body(trace, recording.parameters)
    body.add(trace.steps, 0)
    return body.graph(name, [result])
