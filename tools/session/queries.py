"""Questions about a value that no script can ask: `dir`, `help`, and a module's `code` or state."""

from __future__ import annotations

import ast
import contextlib
import copy
import inspect
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from embervm.frontend.bindings.boundary import PYTHON
from embervm.frontend.bindings.callables import ScriptFunction
from embervm.frontend.bindings.wrappers import wrapper_of
from embervm.frontend.lowering.core.operands import Method
from embervm.frontend.semantics.definition import assigned_names
from embervm.frontend.semantics.values import import_value, infer_type
from embervm.ops.core import types
from embervm.ops.core.tensor import Tensor
from embervm.ops.core.types import Type
from embervm.tools.session.entries import RESULT, Variable
from embervm.vm.ir.objects import ClassType, EnumType, ScriptObject
from embervm.vm.runtime.function import Function

if TYPE_CHECKING:
    from embervm.tools.session.toplevel import Session

_CLASSES = {"Tensor": Tensor, "str": str, "List": list, "Dict": dict, "Set": set}
_TEXTS = ("code", "graph")
_STATE = {
    "state_dict": types.dict_of(types.STR, types.TENSOR),
    **dict.fromkeys(("parameters", "buffers"), types.list_of(types.TENSOR)),
    **dict.fromkeys(
        ("named_parameters", "named_buffers"),
        types.list_of(types.tuple_of(types.STR, types.TENSOR)),
    ),
}


def member_of(owner: object, name: str) -> object:
    """An attribute or a method of a script's object. Nothing runs for this."""
    if isinstance(owner, ScriptObject):
        return owner.slots.get(name, owner._script_type.method(name))
    return None


def _members(type_: Type) -> Iterable[str]:
    if isinstance(type_, ClassType):
        declared = [*_TEXTS, *_STATE] if type_.is_module else dir(type_.python_class)
        return [*type_.attributes, *type_.constants, *type_.method_names(), *declared]
    if isinstance(type_, types.NamedTupleType):
        return type_.fields
    return ["name", "value"] if isinstance(type_, EnumType) else dir(_CLASSES.get(type_.name))


def attributes_of(session: Session, statement: ast.stmt) -> Iterable[str]:
    """Of an expression, by its static type."""
    outputs = session.entry(statement).outputs
    if RESULT in outputs.returned:
        return _members(outputs.returned[RESULT][0])
    thing = outputs.statics.get(RESULT)
    return () if isinstance(thing, Method) else dir(thing)


def _method_schemas(object_: ScriptObject) -> Iterator[str]:
    cls = object_._script_type
    for name in cls.method_names():
        if not name.startswith("__") and (method := cls.method(name)):
            yield ScriptFunction(method, object_).schema


class Queries(ast.NodeTransformer):
    """Answers those in a statement beforehand, and leaves a variable in the place of each."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.answers: dict[str, Variable] = {}
        self.assigned: Iterable[str] = ()

    def answered(self, statement: ast.stmt) -> ast.stmt:
        self.assigned = assigned_names([statement])
        asks = {"dir", "help", *_TEXTS, *_STATE}
        nodes = ast.walk(statement)
        if asks.isdisjoint(getattr(node, "attr", getattr(node, "id", "")) for node in nodes):
            return statement
        changed: ast.stmt = self.visit(copy.deepcopy(statement))
        return changed

    def _answer(self, node: ast.expr, value: object, type_: Type) -> ast.expr:
        name = f"<answer {len(self.answers)}>"
        self.answers[name] = Variable(import_value(value, type_, PYTHON), type_)
        return ast.copy_location(ast.Name(name, ast.Load()), node)

    def _named(self, node: ast.expr) -> object:
        """What a dotted name stands for."""
        match node:
            case ast.Name(name) if name not in self.assigned:
                found = self.session.names.get(name)
                return found.value if type(found) is Variable else found
            case ast.Attribute(owner, name):
                found = self._named(owner)
                is_python = inspect.ismodule(found) or isinstance(found, Tensor)
                return getattr(found, name, None) if is_python else member_of(found, name)
            case ast.Subscript(owner, ast.Constant(index)):
                return member_of(self._named(owner), str(index))
        return None

    def _compiled(self, node: ast.expr, lacking: str) -> object:
        """A module or a function as Python sees it, unless it has a member of that name itself."""
        found = self._named(node)
        if isinstance(found, ScriptObject):
            is_asked = found._script_type.is_module and member_of(found, lacking) is None
            return wrapper_of(found) if is_asked else None
        if isinstance(found, Function) and isinstance(node, ast.Attribute):
            owner = self._named(node.value)
            return ScriptFunction(found, *[owner] if isinstance(owner, ScriptObject) else [])
        return (function := PYTHON.function(found)) and ScriptFunction(function)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if node.attr in _TEXTS and (compiled := self._compiled(node.value, node.attr)):
            return self._answer(node, str(getattr(compiled, node.attr)), types.STR)
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node:
            case ast.Call(ast.Attribute(owner, name), [], []) if name in _STATE:
                if method := getattr(self._compiled(owner, name), name, None):
                    found = method() if name == "state_dict" else list(method())
                    return self._answer(node, found, _STATE[name])
            case ast.Call(ast.Name("dir"), [] | [_], []) if "dir" not in self.session.names:
                statements = [ast.copy_location(ast.Expr(arg), arg) for arg in node.args]
                names = (
                    attributes_of(self.session, *statements) if statements else self.session.names
                )
                public = sorted({name for name in names if not name.startswith("_")})
                return self._answer(node, public, types.list_of(types.STR))
            case ast.Call(ast.Name("help"), [subject], []) if "help" not in self.session.names:
                text = self._answer(node, self._help(subject), types.STR)
                printing = ast.copy_location(ast.Name("print", ast.Load()), node)
                return ast.copy_location(ast.Call(printing, [text], []), node)
        return self.generic_visit(node)

    def _help(self, node: ast.expr) -> str:
        found = self._named(node)
        if isinstance(found, ScriptObject):
            return "\n  ".join([found._script_type.short_name, *_method_schemas(found)])
        if isinstance(compiled := self._compiled(node, ""), ScriptFunction):
            return compiled.schema
        if not (callable(found) or inspect.ismodule(found)):
            outputs = self.session.entry(ast.copy_location(ast.Expr(node), node)).outputs
            type_ = outputs.returned.get(RESULT, [infer_type(found, PYTHON)])[0]
            return f"{type_}; dir() lists its members"
        lines = [inspect.getdoc(found) or ""]
        if inspect.isfunction(found) or inspect.isclass(found):
            with contextlib.suppress(ValueError):
                lines.insert(0, f"{found.__name__}{inspect.signature(found)}")
        return "\n".join(filter(None, lines))
