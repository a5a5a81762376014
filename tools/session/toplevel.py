"""Top-level code, from the REPL or a source file. Its names outlive each statement."""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import enum
import inspect
import tokenize
from collections.abc import Callable, Iterator
from typing import Any

import embervm
from embervm.frontend.bindings.boundary import PYTHON, constant_for_python, export_value
from embervm.frontend.scripting.stubs import forget_compiled
from embervm.frontend.semantics.annotations import static_value
from embervm.frontend.semantics.values import import_value, infer_type
from embervm.frontend.syntax import parse_expression, parse_module
from embervm.ops.core import types
from embervm.ops.dispatch.mode_blocks import ModeBlock
from embervm.tools.session import definitions
from embervm.tools.session.calls import Call
from embervm.tools.session.entries import RESULT, Entry, Variable
from embervm.tools.session.queries import Queries
from embervm.tools.terminal import UsageError
from embervm.vm.ir.objects import ClassType
from embervm.vm.ir.source import CompileError, Position, Source
from embervm.vm.runtime.module import Module

# These make, change or store modules, or configure embervm. No script can call them, so at the top
# level the VM works out their arguments, and the session makes the call.
_HOST_FUNCTIONS = {"script", "load", "save", "freeze", "trace", "manual_seed", "set_printoptions"}
_HOST_FUNCTIONS |= {"set_default_dtype", "set_num_threads"}
_HOST_METHODS = {"eval", "train", "save", "load_state_dict", "zero_grad"}
_HOST_METHODS |= {"to", "float", "double", "cpu", "requires_grad_", "tolist"}
_DECLARERS = (dataclasses.dataclass, dataclasses.field, enum.auto)


def read_source(path: str) -> Source:
    try:
        with tokenize.open(path) as file:
            return Source(file.read(), path)
    except (SyntaxError, UnicodeDecodeError) as error:
        raise UsageError(f"{path} is not UTF-8 text: {error}") from None


class _Globals(dict[str, object]):
    """Compiled functions take globals as constants, so this notes which ones they have read."""

    def __init__(self) -> None:
        self.captured: set[str] = set()

    def __getitem__(self, name: str) -> object:
        self.captured.add(name)
        found = super().__getitem__(name)
        return constant_for_python(found.value, found.type) if type(found) is Variable else found


class Session:
    def __init__(self, name: str = "__main__") -> None:
        self.names = _Globals()  # a Variable, or a module, function or class
        self.names.update(__name__=name, embervm=embervm, torch=embervm)
        self.scope = PYTHON.within(self.names)
        self.definitions: list[object] = []  # every function and class made so far
        self.source = Source("", "")  # the text that is being run

    @property
    def variables(self) -> dict[str, Variable]:
        return {name: found for name, found in self.names.items() if type(found) is Variable}

    def error(self, message: str, node: ast.stmt | ast.expr) -> CompileError:
        return CompileError(
            message, Position(self.source, node.col_offset, node.end_col_offset or 0)
        )

    def bind(self, name: str, thing: object) -> None:
        self.names[name] = thing
        self._changed(name)

    def _changed(self, name: str) -> None:
        if name in self.names.captured:
            self.names.captured.clear()
            for definition in self.definitions:
                forget_compiled(definition)

    def run(self, source: Source, checks: bool = False) -> Iterator[object]:
        """Run statement by statement, and yield what each expression among them comes to.

        With `checks`, definitions are compiled at the end; a faulty one replaces nothing.
        """
        self.source, body = source, parse_module(source).body
        defined = [n.name for n in body if isinstance(n, ast.FunctionDef | ast.ClassDef)]
        before = {name: self.names.get(name) for name in defined}
        yield from self._statements(body)
        for name, old in before.items() if checks else ():
            try:
                compile_definition(self.names.get(name))
            except CompileError:
                self.bind(name, old)
                if old is None:
                    del self.names[name]
                raise

    def _statements(self, body: list[ast.stmt]) -> Iterator[object]:
        for statement in body:
            match statement:
                case ast.If(ast.Compare(ast.Name("__name__")) as test, then, otherwise):
                    yield from self._statements(then if self.python_value(test) else otherwise)
                case _:
                    try:
                        found = self._statement(statement)
                    except CompileError as error:
                        error.position = error.position or self.error("", statement).position
                        raise
                    if found is not None:
                        yield found

    def _statement(self, statement: ast.stmt) -> object:
        match statement:
            case ast.Import() | ast.ImportFrom():
                for name, thing in definitions.imported(statement):
                    self.bind(name, thing)
            case ast.FunctionDef(name):
                self.bind(name, definitions.function_from(self, statement))
            case ast.ClassDef(name):
                self.bind(name, definitions.class_from(self, statement))
            case ast.Assign([ast.Name(name)], ast.Lambda(args, body)):
                returns: list[ast.stmt] = [ast.copy_location(ast.Return(body), body)]
                node = ast.copy_location(ast.FunctionDef(name, args, returns, []), statement)
                self.bind(name, definitions.function_from(self, node))
            case ast.Assign([ast.Name(name)], value) if self._is_host_call(value):
                self.bind(name, held(self.python_value(value)))
            case ast.Expr(value) if self._is_host_call(value):
                made = self.python_value(value)
                return None if isinstance(made, ModeBlock) else held(made)
            case ast.Delete([ast.Name(name)]) if name in self.names:
                del self.names[name]
                self._changed(name)
            case _:
                return self.finish(self.entry(statement))
        return None

    def entry(self, statement: ast.stmt) -> Entry:
        queries = Queries(self)
        statement = queries.answered(statement)
        return Entry(statement, self.source, self.scope, self.variables | queries.answers)

    def statement(self, source: Source) -> ast.stmt:
        """The one statement of a text."""
        self.source, body = source, parse_module(source).body
        if len(body) != 1:
            raise UsageError("give one expression or statement")
        return body[0]

    def statement_entry(self, source: Source) -> Entry:
        """Compile the one statement of a text without running it."""
        return self.entry(self.statement(source))

    def finish(self, entry: Entry, run: Callable[[Call], object] = Call.run) -> object:
        """Run an entry and keep what it assigns. Return its value, if it is an expression."""
        try:
            left = entry.variables(run(entry.call)) | entry.outputs.statics
        finally:
            variables = self.variables
            changeable = [name for name in variables if _may_hold_containers(variables[name].type)]
            if not entry.mentioned.isdisjoint(changeable):  # any of them may be an alias
                for name in changeable:
                    if not isinstance(variables[name].type, ClassType):  # objects are shared
                        self._changed(name)
        result = left.pop(RESULT, None)
        for name, thing in left.items():
            self.bind(name, thing)
        for name in entry.outputs.deleted:
            self.names.pop(name, None)
        return result

    def evaluate(self, source: Source) -> object:
        """The value of an expression, as Python code would hold it."""
        self.source = source
        return self.python_value(parse_expression(source))

    def python_value(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Call) and self._is_host_call(node):
            if isinstance(node.func, ast.Attribute) and node.func.attr in _HOST_METHODS:
                callee = getattr(self.python_value(node.func.value), node.func.attr)
            elif isinstance(node.func, ast.Call):
                callee = self.python_value(node.func)
            else:
                callee = static_value(node.func, self.scope)
            keywords = {
                str(keyword.arg): self.python_value(keyword.value) for keyword in node.keywords
            }
            return callee(*map(self.python_value, node.args), **keywords)
        if isinstance(node, ast.List) and any(map(self._is_host_call, node.elts)):
            return list(map(self.python_value, node.elts))
        found = self.finish(self.entry(ast.copy_location(ast.Expr(node), node)))
        if type(found) is not Variable:
            return found
        return export_value(constant_for_python(found.value, found.type))

    def _is_host_call(self, node: ast.expr) -> bool:
        if not isinstance(node, ast.Call):
            return False
        match node.func:
            case ast.Attribute(_, "tolist"):  # its type depends on the tensor
                return True
            case ast.Attribute(ast.Name(name), method) if name in self.variables:
                cls = self.variables[name].type
                is_module = isinstance(cls, ClassType) and cls.is_module and not cls.method(method)
                return is_module and method in _HOST_METHODS
            case ast.Attribute(ast.Call() as owner, method):
                return method in _HOST_METHODS and self._is_host_call(owner)
            case ast.Call():
                return self._is_host_call(node.func)
        with contextlib.suppress(CompileError):
            callee = static_value(node.func, self.scope)
            if isinstance(callee, type) and issubclass(callee, Module | ModeBlock):
                return True
            if inspect.isfunction(callee) and callee.__module__.startswith("embervm"):
                return callee.__name__ in _HOST_FUNCTIONS
            return any(callee is declarer for declarer in _DECLARERS)
        return False


def _may_hold_containers(type_: types.Type) -> bool:
    return any(p.name in types.MUTABLE_CONTAINERS or isinstance(p, ClassType) for p in type_.parts)


def held(thing: object) -> object:
    """A Python object as a session holds it: a Variable, if scripts have a type for it."""
    thing = embervm.jit.script(thing) if isinstance(thing, Module) else thing
    type_ = infer_type(thing, PYTHON)
    return Variable(import_value(thing, type_, PYTHON), type_) if type_ else thing


def compile_definition(thing: object) -> None:
    """Raise the errors in a function or a class now."""
    if isinstance(thing, type):
        embervm.jit.script(thing)
    elif function := PYTHON.function(thing):
        function.graph  # noqa: B018
