"""The state of the walk over one function, and its dispatch on syntax."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, TypeVar

from embervm.frontend.lowering.core.conversions import Converter
from embervm.frontend.lowering.core.operands import (
    Arguments,
    Choice,
    DeadEnd,
    Given,
    Held,
    Invocation,
    Method,
    Operand,
    Static,
)
from embervm.frontend.lowering.core.variables import Arm, Layer, Variables
from embervm.frontend.semantics.definition import Definition
from embervm.frontend.semantics.inference import Hole, InferredTypes, Retry
from embervm.ops.core import types
from embervm.ops.core.types import Type
from embervm.ops.registry.binding import conversion_cost
from embervm.vm.ir.graph import Block, Node, NodeKind, Value
from embervm.vm.ir.source import CompileError
from embervm.vm.runtime.function import Function

Handler = TypeVar("Handler", bound=Callable[..., Any])

_SYNTAX: dict[type, Callable[[Lowering, object], object]] = {}
# Functions that the compiler knows, by `id`. Each handler gets the call's syntax.
SPECIAL_FORMS: dict[int, Callable[[Lowering, ast.Call], Operand]] = {}

_MOST_EXPANSIONS = 1000
_LEFT_OUT = {
    "Yield": "a generator (yield) is not supported; build and return a list",
    "YieldFrom": "a generator (yield from) is not supported; build and return a list",
    "Await": "await is not supported; use jit.fork and jit.wait",
    "AsyncFunctionDef": "async def is not supported; use jit.fork and jit.wait",
    "Global": "global is not supported; keep the state in an attribute of a module or object",
    "ClassDef": "a class inside a function is not supported; define it outside",
    "Import": "import inside a function is not supported; import at the top of the file",
    "ImportFrom": "import inside a function is not supported; import at the top of the file",
    "TryStar": "except* is not supported; use except",
    "AsyncFor": "async for is not supported; use for",
    "AsyncWith": "async with is not supported; use with",
    "Starred": "a starred expression cannot stand here",
    "Slice": "a slice cannot stand here",
}


def lowers(*kinds: type[ast.AST]) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        _SYNTAX.update(dict.fromkeys(kinds, handler))
        return handler

    return register


def special(*functions: object) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        SPECIAL_FORMS.update(dict.fromkeys(map(id, functions), handler))
        return handler

    return register


class Condition(NamedTuple):
    """A bool, and the types that variables are known to have on either outcome."""

    value: Value
    if_true: Mapping[str, Type] = {}
    if_false: Mapping[str, Type] = {}


@dataclass
class Loop:
    names: list[str]  # the variables that its body assigns, and that a `break` may take out
    exits: list[tuple[Node, Layer]] = field(default_factory=list)
    types: dict[str, Type] = field(default_factory=dict)  # theirs, as each round begins
    broke: str | None = None  # a variable to set on `break`
    runs_once: bool = False  # one round of an unrolled loop, where `continue` leaves it too
    passes_on: str = ""  # a variable that takes `break` and `continue` to the loop around it


class Lowering(Converter):
    def __init__(
        self,
        definition: Definition,
        inference: InferredTypes,
        result: Type | None,
        caller: Lowering | None,
    ) -> None:
        super().__init__(definition, inference)
        self.variables = Variables(self)
        self.result = result  # as declared
        self.returned: list[Value] = []
        self.expected: dict[ast.AST, Type] = {}  # for expressions that only an annotation can type
        self.loops: list[Loop] = []
        self.handling: list[Value] = []  # the exceptions of the open handlers
        self.caught: list[type] = []  # the classes that they name
        self.exact: set[Value] = set()  # objects that cannot be of a subclass
        self.calls_itself = False
        self.caller = caller  # of a template or a nested function
        self.depth: int = caller.depth + 1 if caller else 0
        # The nested functions that are being lowered, by their syntax.
        self.enclosing: dict[ast.AST, Function] = caller.enclosing if caller else {}
        # How often each call has been expanded, on behalf of one call in the outermost function.
        self.expansions: Counter[Hashable] = (
            caller.expansions if caller and caller.caller else Counter()
        )
        if caller and not definition.is_library:
            caller.count_expansion(definition.node.name)

    def count_expansion(self, name: str) -> None:
        """Templates that each call the next one twice would take exponential time."""
        self.expansions[self.key()] += 1
        if self.caller and self.expansions[self.key()] > _MOST_EXPANSIONS:
            raise self.error(
                f"'{name}' is compiled for each call, and over {_MOST_EXPANSIONS:,} paths lead to "
                "this one; define the functions on the way at the top level, with annotations"
            )

    def lower(self, node: ast.AST) -> Any:
        with self.at(node):
            if (handler := _SYNTAX.get(type(node))) is None:
                kind = type(node).__name__
                raise self.error(_LEFT_OUT.get(kind, f"{kind} is not supported"))
            return handler(self, node)

    def operand(self, node: ast.expr) -> Operand:
        operand: Operand = self.lower(node)
        return operand

    def value(self, node: ast.expr, wanted: Type | None = None, role: str = "") -> Value:
        """The run-time value of an expression, converted to `wanted` if that is given."""
        if wanted:
            self.expected[node] = wanted
        operand = self.operand(node)
        with self.at(node):
            return self.fit(operand, wanted, role or "the value")

    def fit(self, operand: Operand, wanted: Type | None = None, role: str = "the value") -> Value:
        value: Value = self.lower(Held(operand, wanted)) if isinstance(operand, Static) else operand
        return self.coerce(value, wanted, role) if wanted else value

    def as_item(self, operand: Operand, held: Type) -> Value:
        """A function or a new container takes the type of the container that it is put in."""
        if isinstance(operand, Static):
            return self.fit(operand, None if isinstance(held, Hole) else held)
        if operand in self.fresh and conversion_cost(operand.type, held, True) is not None:
            operand = self.coerce(operand, held, "the item")
        return self.release(operand)

    def invoke(self, callee: Operand, arguments: Arguments) -> Operand:
        return self.operand(Invocation(callee, arguments))

    def call_static(self, callee: object, *args: Operand) -> Operand:
        """Call something that is known at compile time, such as a built-in function."""
        return self.operand(ast.Call(Given(Static(callee)), [Given(arg) for arg in args], []))

    def call_method(self, receiver: Value, name: str, *args: Operand) -> Value:
        return self.fit(self.call_static(Method(receiver, name), *args))

    def among(self, choice: Choice, use: Callable[[Operand], Operand], start: int = 0) -> Value:
        """Use each of the options, in a branch of its own."""

        def first() -> Value:
            return self.fit(use(choice.options[start]))

        if start == len(choice.options) - 1:
            return first()
        is_first = self.op("aten::eq", choice.selector, self.constant(start))
        return self.select(is_first, first, partial(self.among, choice, use, start + 1))

    def statement(self, node: ast.stmt) -> None:
        while True:
            try:
                self.lower(node)
                return
            except Retry as retry:
                if not self.inference.goes_on_after(retry):
                    raise

    def statements(self, body: Sequence[ast.stmt]) -> None:
        """Lower statements until the block is closed; the rest cannot run."""
        for statement in body:
            if self.block.is_closed:
                return
            try:
                self.statement(statement)
            except DeadEnd:
                return
            except CompileError as error:
                if not self.is_archive:
                    raise
                # Archives are full of branches that never run, so this fails only if reached.
                self.definition.missing.append(error)
                message = self.constant(error.message)
                exception = self.primitive("Exception", [message], NotImplementedError)
                self.emit(Node(NodeKind.RAISE, [exception], position=error.position))

    def arm(
        self,
        body: Callable[[], Value | None],
        facts: Mapping[str, Type] | None = None,
        parameters: Sequence[Value] = (),
        initial: Layer | None = None,
    ) -> Arm:
        """Lower `body` into a block of its own."""
        block, result = Block(parameters), None
        with self.inside(block), self.variables.layer(initial) as layer, suppress(DeadEnd):
            self.variables.refine(facts or {})
            result = body()
        return Arm(block, layer, [result] if result else [])

    def branch(
        self,
        condition: Condition,
        then: Callable[[], Value | None],
        otherwise: Callable[[], Value | None],
        keeps_partial: bool = False,
    ) -> Value | None:
        """An `if`. A branch that a constant condition rules out is not even type-checked."""
        if condition.value.is_constant:
            holds = bool(condition.value.constant)
            self.variables.refine(condition.if_true if holds else condition.if_false)
            return then() if holds else otherwise()
        arms = [self.arm(then, condition.if_true), self.arm(otherwise, condition.if_false)]
        self.agree(arms)
        region = Node(NodeKind.IF, [condition.value], blocks=[arm.block for arm in arms])
        return next(iter(self.variables.merge(region, arms, keeps_partial)), None)

    def agree(self, arms: list[Arm]) -> None:
        """An empty literal in one arm of a conditional expression takes the other's type."""
        results = [value.type for arm in arms for value in arm.results]
        for index, arm in enumerate(arms):
            if arm.results and types.NEVER in arm.results[0].type.parts:
                with self.inside(arm.block):
                    fitted = self.coerce(arm.results[0], self.common_type(results), "the value")
                arms[index] = arm._replace(results=[fitted])

    def choose(
        self, condition: Condition, then: Callable[[], Value], otherwise: Callable[[], Value]
    ) -> Value:
        result = self.branch(condition, then, otherwise)
        assert result
        return result
