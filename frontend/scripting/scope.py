"""What the names around Python source mean."""

from __future__ import annotations

import builtins
import inspect
import sys
from collections.abc import Callable
from typing import NoReturn

from embervm.frontend.scripting.classes import class_annotations, scope_of, type_of_class
from embervm.frontend.scripting.functions import definition_of, function_for, result_of
from embervm.frontend.semantics.annotations import resolve
from embervm.frontend.semantics.definition import Definition
from embervm.frontend.semantics.scope import PREDEFINED, Names, Scope
from embervm.ops.autograd import custom_function
from embervm.ops.core import pytorch
from embervm.ops.core.types import Type
from embervm.vm.ir.objects import FunctionWrapper
from embervm.vm.runtime.function import Function, Signature

CallOut = Callable[[Callable[..., object], Type, Signature | None], Callable[..., object]]


def _sealed(*details: object) -> NoReturn:
    raise TypeError("cannot be a function of Python's here")


class PythonScope(Scope):
    """Without `call_out`, which carries a call over to Python, its code can reach none."""

    def __init__(self, *tables: Names, call_out: CallOut = _sealed) -> None:
        self.tables = (*tables, vars(builtins), PREDEFINED, {"torch": sys.modules["embervm"]})
        self._call_out = call_out

    def within(self, *tables: Names) -> PythonScope:
        return PythonScope(*tables, call_out=self._call_out)

    def type_of_class(self, cls: type) -> Type:
        return type_of_class(cls, self)

    def exception_field(self, cls: type, name: str) -> Type | None:
        """As its class annotates it, or else its `__init__`."""
        declared = dict(getattr(inspect.getattr_static(cls, "__init__"), "__annotations__", {}))
        declared |= {field: annotation for field, annotation, _ in class_annotations(cls, self)}
        return resolve(declared[name], scope_of(cls, self)) if name in declared else None

    def compiled(self, python: Callable[..., object], afresh: bool = False) -> Function:
        """There is one for each Python function, so that functions can call each other."""
        known = vars(python).setdefault("_script_functions", {})
        key = python, self._call_out  # functools.wraps copies attributes
        if afresh or key not in known:
            name = f"{python.__module__}.{python.__name__}"
            known[key] = function_for(python, definition_of(python, self), name)
        function: Function = known[key]
        return function

    def function(self, thing: object) -> Function | None:
        if isinstance(thing, FunctionWrapper):
            thing = thing._function
        elif inspect.isfunction(thing):
            thing = self.compiled(thing)
        if not isinstance(thing, Function):
            return None
        return None if thing.definition and thing.definition.is_library else thing

    def template(self, python: Callable[..., object]) -> Definition:
        definition: Definition = self.compiled(python).definition
        return definition

    def custom_function(self, thing: object) -> Callable[..., object] | None:
        cls = getattr(thing, "__self__", None)
        theirs = [pytorch.library().autograd.Function] if pytorch.is_imported() else []
        bases = (custom_function.Function, *theirs)
        if isinstance(cls, type) and issubclass(cls, bases) and thing == cls.apply:
            return self.call_out(cls.apply, result_of(definition_of(cls.forward, self)))
        return None

    def call_out(
        self, python: Callable[..., object], result: Type, signature: Signature | None = None
    ) -> Callable[..., object]:
        return self._call_out(python, result, signature)
