"""The state of the walk over one function, and its dispatch on syntax."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from embervm.frontend.definition import Definition
from embervm.frontend.lowering.builder import Builder
from embervm.frontend.lowering.operands import (
    DeadEnd,
    Given,
    Held,
    Lessons,
    Method,
    Operand,
    Static,
)
from embervm.frontend.lowering.variables import Arm, Layer, Variables
from embervm.ops import types
from embervm.ops.types import Type
from embervm.vm.ir import Block, Form, Node, Value
from embervm.vm.source import CompileError

Handler = TypeVar("Handler", bound=Callable[..., Any])

_SYNTAX: dict[type, Callable[[Lowering, Any], Any]] = {}
# Functions that the compiler knows, by `id`. Each handler gets the call's syntax.
SPECIAL_FORMS: dict[int, Callable[[Lowering, ast.Call], Operand]] = {}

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
    "Starred": "a starred expression cannot stand here",
    "Slice": "a slice cannot stand here",
}


def lowers(*kinds: type[ast.AST]) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        _SYNTAX.update(dict.fromkeys(kinds, handler))
        return handler

    return register


def special(*functions: Any) -> Callable[[Handler], Handler]:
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
    names: list[str]  # the variables that its body assigns
    exits: list[tuple[Node, Layer]] = field(default_factory=list)
    broke: str | None = None  # a variable to set on `break`
    runs_once: bool = False  # one round of an unrolled loop, where `continue` leaves it too


class Lowering(Builder):
    def __init__(self, definition: Definition, lessons: Lessons, result: Type | None) -> None:
        super().__init__(definition, lessons)
        self.variables = Variables(self)
        self.result = result  # as declared
        self.returned: list[Value] = []
        self.expected: dict[ast.AST, Type] = {}  # for expressions that only an annotation can type
        self.loops: list[Loop] = []
        self.handling: list[Value] = []  # the exceptions of the open handlers
        self.enclosing: dict[ast.AST, Any] = {}  # the nested functions being lowered, by syntax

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

    def call_method(self, receiver: Value, name: str, *args: Operand) -> Value:
        callee = Given(Static(Method(receiver, name)))
        return self.value(ast.Call(callee, [Given(arg) for arg in args], []))

    def statements(self, body: Sequence[ast.stmt]) -> None:
        """Lower statements until the block is closed; the rest cannot run."""
        for statement in body:
            if self.block.is_closed:
                return
            try:
                self.lower(statement)
            except DeadEnd:
                return
            except CompileError as error:
                if not self.is_archive:
                    raise
                # Archives are full of branches that never run, so this fails only if reached.
                self.definition.missing.append(error)
                self.fail(NotImplementedError, error.message, error)

    def fail(self, kind: type[Exception], message: str, cause: CompileError | None = None) -> None:
        exception = self.primitive("Exception", [self.constant(message)], kind)
        self.emit(Node(Form.RAISE, [exception], position=cause.position if cause else None))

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
        region = Node(Form.IF, [condition.value], blocks=[arm.block for arm in arms])
        return next(iter(self.variables.merge(region, arms, keeps_partial)), None)

    def agree(self, arms: list[Arm]) -> None:
        """An empty literal in one arm of a conditional expression takes the other's type."""
        results = [value for arm in arms for value in arm.results]
        for index, arm in enumerate(arms):
            if arm.results and types.NEVER in arm.results[0].type.args:
                with self.inside(arm.block):
                    fitted = self.coerce(arm.results[0], self.common_type(results), "the value")
                arms[index] = arm._replace(results=[fitted])

    def choose(
        self, condition: Condition, then: Callable[[], Value], otherwise: Callable[[], Value]
    ) -> Value:
        result = self.branch(condition, then, otherwise)
        assert result
        return result
