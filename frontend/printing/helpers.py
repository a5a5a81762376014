"""Definitions that printed code relies on."""

from __future__ import annotations

from functools import cache

from embervm.frontend.lowering.compiler import define_methods
from embervm.frontend.scripting.scope import PythonScope
from embervm.ops.core import types
from embervm.ops.core.types import Type
from embervm.ops.dispatch.functions import aten
from embervm.vm.ir.builder import Builder
from embervm.vm.ir.graph import Block, Graph, NodeKind, Value
from embervm.vm.ir.objects import ClassType
from embervm.vm.runtime.function import Function

_GRAD_SCOPE = """\
def __init__(self) -> None:
    self.before = False
def __enter__(self) -> None:
    self.before = aten.is_grad_enabled()
def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
    aten.set_grad_enabled(self.before)
"""


@cache
def grad_scope() -> ClassType:
    """A context manager that puts grad mode back."""
    cls = ClassType("embervm.restoring_grad")
    cls.attributes["before"] = types.BOOL
    define_methods(cls, _GRAD_SCOPE, PythonScope({"aten": aten}))
    return cls


def identity(type_: Type) -> Function:
    """Forking this is TorchScript's only way to make a future of a value."""
    code = Builder(Block([Value(type_, name="value")]))
    code.leave(NodeKind.RETURN, *code.block.parameters)
    return Function.of_graph(Graph("embervm.completed", code.block, type_))
