"""Function objects for definitions that Python never compiles, such as those typed at the REPL.

A stub carries its syntax tree. It can be decorated and put in a class, and the compiler then
treats it like any function that came from a file.
"""

from __future__ import annotations

import ast
import inspect
from collections.abc import Mapping
from types import FunctionType
from typing import Any

from embervm.frontend.scripting.classes import known_type
from embervm.vm.ir.objects import ClassType
from embervm.vm.ir.source import Source


def _body(*args: object, **keywords: object) -> None:
    raise TypeError("this function exists as script code only, and Python cannot call it")


def stub_function(
    node: ast.FunctionDef,
    source: Source,
    names: dict[str, object],
    defaults: Mapping[str, object],
    qualified: str,
) -> Any:
    """`names` are its globals, and `defaults` the values of its parameters' defaults."""
    function: Any = FunctionType(_body.__code__, names, node.name)
    function.__module__, function.__qualname__ = "__main__", qualified
    kind = inspect.Parameter.KEYWORD_ONLY  # only the defaults are ever read from this signature
    function.__signature__ = inspect.Signature(
        [inspect.Parameter(name, kind, default=value) for name, value in defaults.items()]
    )
    function._script_syntax = function.__code__, node, source
    return function


def forget_compiled(thing: object) -> None:
    """Have a stub, or the methods of a class of them, compiled afresh at the next use."""
    if isinstance(thing, type):
        if isinstance(type_ := known_type(thing), ClassType):
            type_.methods.clear()
    else:
        vars(thing).pop("_script_functions", None)
