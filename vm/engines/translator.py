"""The compiled engine: verified bytecode becomes a Python function.

The function is built as an `ast` tree. Its names are generated and its values come from a table,
so no text from a script or an archive ever becomes code. Stack entries are pending expressions,
and an expression's line number is the index of its instruction, which is how errors are placed.
"""

from __future__ import annotations

import ast
import builtins
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from itertools import pairwise
from typing import Any

from embervm.ops.core.modes import get_mode, set_mode
from embervm.ops.dispatch.dispatcher import caller
from embervm.ops.registry.operator import Kind, Operator
from embervm.vm.bytecode.instructions import DIVIDERS, Code, Opcode
from embervm.vm.engines.errors import at_instruction
from embervm.vm.engines.templates import placed, template

_LITERALS = (type(None), bool, int, float, str)
_LOAD, _STORE = ast.Load(), ast.Store()


def translate(code: Code) -> Callable[..., Any]:
    """Its regions must nest no deeper than `outline_deep_regions` leaves them."""
    if not code.verified:
        raise RuntimeError(f"the code of {code.name} has not been verified")
    translator = _Translator(code)
    module = ast.Module([translator.function()], [])
    # Python 3.14 warns of exits from `finally`. The filter is global, so it is set only if needed.
    pairs = pairwise(instruction.opcode for instruction in code.instructions)
    has_cleanup = any(a is Opcode.FINALLY and b is not Opcode.RESTORE_MODE for a, b in pairs)
    with warnings.catch_warnings(action="ignore") if has_cleanup else nullcontext():
        exec(compile(module, "<embervm>", "exec"), translator.table)
    function: Callable[..., Any] = translator.table.pop("run")
    return function


def _is_atom(expression: ast.expr) -> bool:
    return isinstance(expression, ast.Name | ast.Constant)


class _Translator:
    def __init__(self, code: Code) -> None:
        self.code = code
        self.table: dict[str, Any] = {"__builtins__": {}}
        self.keys: dict[int, str] = {}
        self.line = 1
        self.stack: list[ast.expr] = []
        self.settled = 0  # how many entries, from the bottom, are known to be atoms
        self.readers: dict[str, list[int]] = {}  # where each name has been seen among those
        self.body: list[ast.stmt] = []
        self.regions: list[tuple[Any, list[ast.stmt]]] = []
        self.moved: dict[str, None] = {}  # registers to clear once nothing pending reads them
        self.temporaries = 0

    def node(self, kind: Any, *fields: Any, **named: Any) -> Any:
        return placed(kind(*fields, **named), self.line)

    def name(self, identifier: str, context: ast.expr_context = _LOAD) -> Any:
        return self.node(ast.Name, identifier, context)

    def constant(self, value: Any) -> Any:
        if type(value) in _LITERALS:
            return self.node(ast.Constant, value)
        key = self.keys.setdefault(id(value), f"k{len(self.keys)}")
        self.table[key] = value
        return self.name(key)

    def call(self, function: Any, *args: ast.expr) -> Any:
        return self.node(ast.Call, self.constant(function), list(args), [])

    def function(self) -> ast.stmt:
        for self.line, (opcode, operand, _) in enumerate(self.code.instructions, 1):  # noqa: B020
            self.instruction(opcode, operand)
        raising = self.node(ast.Raise, self.placed_error(), self.constant(None))
        guarded = self.node(ast.Try, self.body, [self.handler([raising])], [], [])
        parameters = [self.node(ast.arg, f"r{i}") for i in range(self.code.arguments)]
        signature = ast.arguments([], parameters, None, [], [], None, [])
        definition: ast.stmt = self.node(ast.FunctionDef, "run", signature, [guarded], [])
        return definition

    def handler(self, body: list[ast.stmt]) -> Any:
        return self.node(ast.ExceptHandler, self.constant(Exception), "error", body)

    def placed_error(self) -> Any:
        instructions = self.code.instructions

        def place(error: Exception) -> BaseException:
            assert error.__traceback__
            return at_instruction(error, instructions[error.__traceback__.tb_lineno - 1])

        return self.call(place, self.name("error"))

    def assignment(self, identifier: str, value: ast.expr) -> Any:
        return self.node(ast.Assign, [self.name(identifier, _STORE)], value)

    def temporary(self) -> str:
        self.temporaries += 1
        self.moved[name := f"s{self.temporaries}"] = None
        return name

    def spill(self, overwritten: str = "") -> None:
        """Evaluate what is pending, so that the next statement runs after it."""
        stack = self.stack
        for depth in range(self.settled, len(stack)):
            if isinstance(pending := stack[depth], ast.Name):
                self.readers.setdefault(pending.id, []).append(depth)
            elif not _is_atom(pending):
                self.keep(depth)
        self.settled = len(stack)
        for depth in self.readers.pop(overwritten, ()):
            if depth < len(stack) and getattr(stack[depth], "id", None) == overwritten:
                self.keep(depth)

    def keep(self, depth: int) -> None:
        self.body.append(self.assignment(slot := f"d{depth}", self.stack[depth]))
        self.stack[depth] = self.name(slot)

    def statement(self, statement: ast.stmt, overwritten: str = "") -> None:
        self.spill(overwritten)
        self.body.append(statement)
        self.moved.pop(overwritten, None)
        self.clear_moved()

    def clear_moved(self) -> None:
        if self.moved and not self.stack:
            self.body += [self.assignment(name, self.constant(None)) for name in self.moved]
            self.moved = {}

    def pop(self, count: int) -> list[ast.expr]:
        depth = len(self.stack) - count
        popped, self.stack[depth:] = self.stack[depth:], []
        self.settled = min(self.settled, depth)
        return popped

    def top(self) -> ast.expr:
        return self.pop(1)[0]

    def instruction(self, opcode: Opcode, operand: Any) -> None:
        match opcode:
            case Opcode.CONST:
                self.stack.append(self.constant(operand[0]))
            case Opcode.LOAD | Opcode.MOVE:
                self.stack.append(self.name(f"r{operand}"))
                if opcode is Opcode.MOVE:
                    self.moved[f"r{operand}"] = None
            case Opcode.STORE:
                self.statement(self.assignment(f"r{operand}", self.top()), f"r{operand}")
            case Opcode.CLEAR:
                self.moved[f"r{operand}"] = None
                self.clear_moved()
            case Opcode.POP:
                self.statement(self.node(ast.Expr, self.top()))
            case Opcode.OP:
                self.operator(*operand)
            case Opcode.CALL:
                args = self.pop(len(operand.parameters))
                self.stack.append(self.node(ast.Call, self.call(operand.select), args, []))
            case Opcode.BREAK | Opcode.CONTINUE:
                self.statement(self.node(ast.Break if opcode is Opcode.BREAK else ast.Continue))
            case Opcode.RETURN | Opcode.RAISE:
                self.moved = {}
                kind = ast.Return if opcode is Opcode.RETURN else ast.Raise
                self.statement(self.node(kind, self.top()))
            case Opcode.SAVE_MODE:
                saved = self.call(get_mode, self.constant(operand[0]))
                self.statement(self.assignment(f"r{operand[1]}", saved))
            case Opcode.RESTORE_MODE:
                restore = self.call(
                    set_mode, self.constant(operand[0]), self.name(f"r{operand[1]}")
                )
                self.statement(self.node(ast.Expr, restore))
            case Opcode.END:
                self.close()
            case _ if opcode in DIVIDERS:
                self.divide(opcode, operand)
            case _:
                self.open(opcode, operand)

    def operator(self, operator: Operator, count: int) -> None:
        if operator.expression and (operator.kind is Kind.PRIMITIVE or operator.origin):
            value = self.inlined(operator, count)
        else:
            value = self.call(caller(operator), *self.pop(count))
        results = len(operator.schema.results)
        if results == 1:
            self.stack.append(value)
        elif results == 0:
            self.statement(self.effect(value))
        else:
            self.spill()
            slots = [self.temporary() for _ in range(results)]
            targets = self.node(ast.Tuple, [self.name(slot, _STORE) for slot in slots], _STORE)
            self.body.append(self.node(ast.Assign, [targets], value))
            self.stack += map(self.name, slots)

    def effect(self, value: ast.expr) -> Any:
        match value:
            case ast.Call(ast.Attribute(owner, "__setitem__"), [key, item]) if _is_atom(item) or (
                _is_atom(owner) and _is_atom(key)
            ):  # a statement evaluates its item first
                return self.node(ast.Assign, [self.node(ast.Subscript, owner, key, _STORE)], item)
        return self.node(ast.Expr, value)

    def inlined(self, operator: Operator, count: int) -> ast.expr:
        assert operator.expression
        text, names = operator.expression
        form = template(text, tuple([parameter.name for parameter in operator.schema.parameters]))
        operands = self.stack[len(self.stack) - count :]
        if not form.can_nest([i for i, operand in enumerate(operands) if not _is_atom(operand)]):
            self.spill()

        def outer(name: str) -> Any:
            if name == "detail":
                return self.constant(operator.detail)
            return self.constant(names[name] if name in names else getattr(builtins, name))

        return form.fill(self.pop(count), outer, self.line)

    def open(self, opcode: Opcode, operand: Any) -> None:
        if self.moved:
            self.spill()
        if opcode is Opcode.IF:
            region = self.node(ast.If, self.top(), [], [])
        elif opcode is Opcode.FOR:
            region = self.node(ast.For, self.name(f"r{operand}", _STORE), self.top(), [], [])
        elif opcode is Opcode.LOOP:
            region = self.node(ast.While, self.constant(True), [], [])
        else:
            region = self.node(ast.Try, [], [], [], [])
        header = getattr(region, "test", None) or getattr(region, "iter", None)
        self.moved.pop(getattr(header, "id", ""), None)
        self.clear_moved()
        self.body.append(region)
        self.regions.append((region, self.body))
        self.body = region.body

    def divide(self, opcode: Opcode, operand: Any) -> None:
        region = self.regions[-1][0]
        if opcode is Opcode.ELSE and not self.body:
            region.test = self.node(ast.UnaryOp, ast.Not(), region.test)
            return
        self.body += [] if self.body else [self.node(ast.Pass)]
        if opcode is Opcode.EXCEPT:
            self.body = [self.assignment(f"r{operand}", self.placed_error())]
            region.handlers.append(self.handler(self.body))
        else:
            self.body = region.orelse if opcode is Opcode.ELSE else region.finalbody

    def close(self) -> None:
        self.body += [] if self.body else [self.node(ast.Pass)]
        self.body = self.regions.pop()[1]
