"""Emitting nodes at a place in the source: constants are folded, and dead ends noticed."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import NoReturn

from embervm.frontend.lowering.core.operands import DeadEnd
from embervm.frontend.semantics.definition import Definition
from embervm.frontend.semantics.inference import Hole, assume_empty, merged_type
from embervm.ops.core.limits import checkpoint
from embervm.ops.core.types import NEVER, NONE, Type
from embervm.ops.registry.operator import Operator
from embervm.vm.ir.builder import Builder
from embervm.vm.ir.graph import Block, Node, NodeKind, Value, falls_through, operator_node
from embervm.vm.ir.primitives import UNINITIALIZED, at_method_call
from embervm.vm.ir.source import CompileError
from embervm.vm.passes.effects import is_mutable
from embervm.vm.passes.simplify import folded


class Emitter(Builder):
    def __init__(self, definition: Definition) -> None:
        super().__init__()
        self.definition = definition
        self.scope = definition.scope
        self.is_archive = definition.scope.is_archive
        self.here: ast.AST = definition.node  # the syntax that new nodes and errors point at

    def error(self, message: str) -> CompileError:
        return self.definition.error(message, self.here)

    @contextmanager
    def at(self, node: ast.AST) -> Iterator[None]:
        """Point at `node` for a while, unless it is made-up syntax that has no place."""
        outer = self.here
        self.here = node if hasattr(node, "col_offset") else outer
        try:
            yield
        finally:
            self.here = outer

    def emit(self, node: Node) -> list[Value]:
        checkpoint()  # unrolled loops can make a short text into endless code
        node.position = node.position or self.definition.position(self.here)
        if node.kind is NodeKind.CALL and node.inputs:
            node.position = at_method_call(node.position, node.inputs[0])
        super().emit(node)
        for output in node.outputs:
            if output.type.excess:
                raise self.error(output.type.excess)
        if node.blocks and not falls_through(node):
            self.leave(NodeKind.UNREACHABLE)
            raise DeadEnd
        if node.kind is not NodeKind.CONSTANT:
            self.require_possible(node.outputs)
        return node.outputs

    def require_possible(self, values: Sequence[Value]) -> None:
        """Nothing follows a call that only raises, or the taking of an item from nothing."""
        found = (assume_empty(v.type) if isinstance(v.type, Hole) else v.type for v in values)
        if NEVER in found:
            self.fail(AssertionError, "this cannot be reached")

    def fail(self, kind: type[Exception], message: str) -> NoReturn:
        """Raise when the script runs."""
        self.leave(NodeKind.RAISE, self.primitive("Exception", [self.constant(message)], kind))
        raise DeadEnd

    def uninitialized(self, type_: Type) -> Value:
        return self.constant(UNINITIALIZED, type_)

    def apply(self, operator: Operator, inputs: Sequence[Value]) -> list[Value]:
        """Emit a call; one on constants is worked out at once."""
        node = operator_node(operator, inputs, None)
        values = [*inputs, *node.outputs]
        if not self.is_archive and all(v.is_constant for v in inputs):
            results = None if any(is_mutable(v.type) for v in values) else folded(node)
            if results is not None:
                return [self.constant(r, output.type) for r, output in zip(results, node.outputs)]
        return self.emit(node)

    def select(self, test: Value, then: Callable[[], Value], other: Callable[[], Value]) -> Value:
        """A conditional expression whose arms assign no variable."""
        if test.is_constant:
            return then() if test.constant else other()
        blocks, results = [Block(), Block()], []
        for block, arm in zip(blocks, (then, other)):
            with self.inside(block), suppress(DeadEnd):
                results.append(result := arm())
                self.leave(NodeKind.YIELD, result)
        merged = merged_type(*(result.type for result in results))
        return self.emit(Node(NodeKind.IF, [test], [merged] if results else [], blocks=blocks))[0]

    def by_case(
        self, value: Value, use: Callable[[Value], Value], cases: Sequence[Type] = ()
    ) -> Value:
        """Use a value as the first of `cases` that it is: by default, its union's options."""
        first, *others = cases or sorted(value.type.options, key=lambda option: option is not NONE)

        def as_first() -> Value:
            return use(self.cast(value, first))

        if not others:
            return as_first()
        test = self.primitive("is_none" if first is NONE else "isinstance", [value], first)
        return self.select(test, as_first, partial(self.by_case, value, use, others))
