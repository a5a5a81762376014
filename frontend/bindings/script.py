"""`script`, and its relatives for interfaces and for source text."""

from __future__ import annotations

import ast
import functools
import inspect
import re
from typing import Any, TypeVar

from embervm.frontend.bindings.boundary import PYTHON
from embervm.frontend.bindings.callables import ScriptFunction
from embervm.frontend.bindings.containers import shared
from embervm.frontend.bindings.members import ObjectWrapper
from embervm.frontend.bindings.pytorch_modules import as_module
from embervm.frontend.bindings.wrappers import ScriptModule, carry_over, wrapper_of
from embervm.frontend.lowering.compiler import function_of
from embervm.frontend.scripting.classes import PythonClassType, PythonInterfaceType, remember
from embervm.frontend.scripting.functions import callers_names
from embervm.frontend.scripting.modules import script_tree
from embervm.frontend.semantics.definition import Definition
from embervm.frontend.semantics.foreign import native
from embervm.frontend.semantics.values import SharedContainer, import_value, infer_type
from embervm.frontend.syntax import parse_module
from embervm.vm.engines.errors import hide_internals
from embervm.vm.ir.source import CompileError, Position, Source
from embervm.vm.runtime.function import Function
from embervm.vm.runtime.module import Module

T = TypeVar("T")


def script(obj: object, optimize: object = None, *, example_inputs: object = None) -> Any:
    """Compile a function, a module or a class. Errors in it are raised now.

    A list, a dict or an instance of a class gives one that scripts share with Python.
    The other parameters are PyTorch's, and have no effect.
    """
    try:
        return _compiled(as_module(obj))
    except CompileError as error:
        hide_internals(error)
        raise


def _compiled(obj: object) -> object:
    if isinstance(obj, ScriptFunction | ScriptModule | ObjectWrapper | SharedContainer):
        return obj
    if isinstance(obj, list | dict):
        return shared(obj)
    if isinstance(obj, Module):
        root, scripter = script_tree(obj, PYTHON)
        carry_over(scripter.sources)
        return wrapper_of(root)
    if isinstance(obj, type):
        if issubclass(native(obj), Module):
            raise CompileError(f"script an instance of {obj.__name__}, not the class")
        type_ = PYTHON.type_of_class(obj)
        if isinstance(type_, PythonClassType):
            for name in type_.own_method_names():
                type_.methods[name].graph  # noqa: B018
        return obj
    if inspect.ismethod(obj) and isinstance(obj.__self__, Module):
        return getattr(script(obj.__self__), obj.__name__)
    obj = obj.__prepare_scriptable__() if hasattr(obj, "__prepare_scriptable__") else obj
    if isinstance(obj, ScriptFunction):
        return obj
    if not inspect.isfunction(obj):
        return _shared_instance(obj)
    function = PYTHON.compiled(obj, afresh=True)
    function.graph  # noqa: B018
    return functools.update_wrapper(ScriptFunction(function), obj, updated=())


def _shared_instance(obj: object) -> object:
    try:
        type_ = infer_type(obj, PYTHON, explain=True)
    except CompileError as error:
        if error.position:
            raise
        type_ = None
    if not isinstance(type_, PythonClassType):
        raise TypeError(
            "script() takes a function, a module, a class or its instance, a list or a dict, "
            f"not {type(obj).__name__}"
        )
    return wrapper_of(import_value(obj, type_, PYTHON))


def interface(obj: type[T]) -> type[T]:
    """Make a class stand for all classes, or all modules, that have its methods."""
    remember(obj, PythonInterfaceType(obj, PYTHON, is_module=issubclass(obj, Module)))
    return obj


class CompilationUnit:
    """Functions compiled from source text. They are its attributes.

    They can call each other, and use the names around the call that defined them.
    """

    def __init__(self, lang: str | None = None, _frames_up: int = 0) -> None:
        self._functions: dict[str, Function] = {}
        if lang is not None:
            self.define(lang, _frames_up=_frames_up + 1)

    def define(self, lang: str, _frames_up: int = 0) -> None:
        source, added = Source(lang, "<string>"), dict[str, Function]()
        own, shared = callers_names(_frames_up)
        # The caller's other locals must not live as long as these functions.
        mentioned = {name: own[name] for name in re.findall(r"\w+", lang) if name in own}
        scope = PYTHON.within(added, self._functions, mentioned, shared)
        for node in parse_module(source).body:
            if not isinstance(node, ast.FunctionDef):
                place = Position(source, node.col_offset, node.end_col_offset or 0)
                raise CompileError("the text must hold function definitions only", place)
            added[node.name] = function_of(Definition(node, source, scope))
        for function in added.values():
            function.graph  # noqa: B018
        self._functions.update(added)

    def find_function(self, name: str) -> ScriptFunction | None:
        function = vars(self).get("_functions", {}).get(name)
        return function and ScriptFunction(function)

    def get_functions(self) -> list[ScriptFunction]:
        return list(map(ScriptFunction, self._functions.values()))

    def __getattr__(self, name: str) -> ScriptFunction:
        if function := self.find_function(name):
            return function
        raise AttributeError(f"'CompilationUnit' has no function '{name}'")
