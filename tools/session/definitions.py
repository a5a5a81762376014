"""The top-level statements that bind a name at compile time: `import`, `def` and `class`."""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import enum
import importlib
import types
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from embervm import jit
from embervm.frontend.scripting.stubs import stub_function
from embervm.frontend.semantics.annotations import resolve
from embervm.frontend.semantics.definition import Definition
from embervm.frontend.semantics.scope import Scope
from embervm.frontend.semantics.signatures import defaults_of
from embervm.vm.ir.source import CompileError
from embervm.vm.runtime.module import Module

if TYPE_CHECKING:
    from embervm.tools.session.toplevel import Session

_IMPORTABLE = ("embervm", "math", "cmath", "typing", "enum", "dataclasses", "__future__")
_PYTHON_DECORATORS = (property, staticmethod, classmethod, dataclasses.dataclass, enum.unique)


def _module(name: str) -> types.ModuleType:
    package, dot, path = name.partition(".")
    package = "embervm" if package == "torch" else package
    if package not in _IMPORTABLE:
        known = ", ".join(_IMPORTABLE[:-1])
        raise CompileError(f"scripts cannot import '{name}'; they can import torch, {known}")
    try:
        return importlib.import_module(package + dot + path)
    except ModuleNotFoundError:
        raise CompileError(f"there is no module '{name}'") from None


def imported(node: ast.Import | ast.ImportFrom) -> Iterator[tuple[str, object]]:
    for alias in node.names:
        if isinstance(node, ast.Import):
            module, package = _module(alias.name), alias.name.partition(".")[0]
            yield (alias.asname, module) if alias.asname else (package, _module(package))
            continue
        module = _module("." * node.level + (node.module or ""))
        public = getattr(module, "__all__", [name for name in dir(module) if name[0] != "_"])
        for name in public if alias.name == "*" else [alias.name]:
            if not hasattr(module, name):
                raise CompileError(f"'{node.module}' has no '{name}' to import")
            yield alias.asname or name, getattr(module, name)


def _decorator(
    session: Session, node: ast.expr, members: dict[str, object]
) -> Callable[..., object]:
    match node:
        case ast.Attribute(ast.Name(name), "setter") if isinstance(
            own := members.get(name), property
        ):
            return own.setter
    found: Callable[..., object] = session.python_value(node)
    if found in (jit.script, jit.ignore):  # all code here is compiled, once it is needed
        return lambda thing: thing
    home = getattr(found, "__module__", "").partition(".")[0]
    if found not in _PYTHON_DECORATORS and home not in ("embervm", "dataclasses"):
        raise session.error("this decorator would have to run as Python", node)
    return found


def _decorated(
    session: Session,
    node: ast.FunctionDef | ast.ClassDef,
    thing: object,
    members: dict[str, object],
) -> object:
    session.definitions.append(thing)
    for decorator in reversed(node.decorator_list):
        thing = _decorator(session, decorator, members)(thing)
    return thing


def function_from(
    session: Session,
    node: ast.FunctionDef,
    prefix: str = "",
    members: dict[str, object] | None = None,
) -> object:
    """`members` are those that the class around it has so far."""
    syntax = defaults_of(Definition(node, session.source, session.scope))
    defaults = {name: session.python_value(default) for name, default in syntax.items()}
    function = stub_function(node, session.source, session.names, defaults, prefix + node.name)
    return _decorated(session, node, function, members or {})


def _annotation(node: ast.expr, scope: Scope) -> object:
    """One that names its own class stays syntax, until that class exists."""
    with contextlib.suppress(CompileError):
        return resolve(node, scope)
    return node


def class_from(session: Session, node: ast.ClassDef) -> object:
    bases = tuple(map(session.python_value, node.bases))
    if any(isinstance(base, type) and issubclass(base, Module) for base in bases):
        raise session.error(
            "a module's __init__ has to run as Python: script and save the module there, "
            "and open the archive here",
            node.bases[0],
        )
    annotations: dict[str, object] = {}
    members: dict[str, object] = {"__module__": "__main__", "__annotations__": annotations}
    for statement in node.body:
        match statement:
            case ast.FunctionDef(name):
                members[name] = function_from(session, statement, f"{node.name}.", members)
            case ast.AnnAssign(ast.Name(name), annotation, value):
                if "ClassVar" not in ast.unparse(annotation):
                    annotations[name] = _annotation(annotation, session.scope)
                if value:
                    members[name] = session.python_value(value)
            case ast.Assign([ast.Name(name)], value):
                members[name] = session.python_value(value)
            case ast.Pass() | ast.Expr(ast.Constant()):
                pass
            case _:
                raise session.error("a class holds methods, fields and constants only", statement)
    cls = types.new_class(node.name, bases, {}, lambda body: body.update(members))
    return _decorated(session, node, cls, {})
