"""`ops.embervm`: how archives spell the programs that are beyond TorchScript.

Each structural primitive is a call, whose first argument is its detail. A primitive that calls out
to Python is not among them.
"""

from __future__ import annotations

import ast
import collections.abc
from collections.abc import Callable
from typing import Any, TypeVar

from embervm.frontend.lowering.core.context import Lowering, special
from embervm.frontend.lowering.core.operands import Operand
from embervm.frontend.semantics.annotations import static_value
from embervm.frontend.semantics.definition import spelled
from embervm.frontend.semantics.signatures import resolve_at
from embervm.ops.core import types
from embervm.ops.core.modes import Mode
from embervm.ops.dispatch.mode_blocks import ModeBlock
from embervm.vm.ir.primitives import primitive
from embervm.vm.runtime.function import Function

T = TypeVar("T")


class Form:
    """A name that only the compiler gives meaning to."""

    def __init__(self, name: str) -> None:
        self.__name__ = name


def _static(lowering: Lowering, node: ast.expr, kind: type[T]) -> T:
    if not isinstance(thing := static_value(node, lowering.definition.scope), kind):
        raise lowering.error(f"{spelled(node)} is not a {kind.__name__}")
    return thing


def _exception(lowering: Lowering, node: ast.expr) -> type[Exception]:
    if not issubclass(cls := _static(lowering, node, type), Exception):
        raise lowering.error(f"{spelled(node)} is not an exception class")
    return cls


def _nothing(lowering: Lowering, node: ast.expr) -> None:
    return None


_DETAILS: dict[str, Callable[[Lowering, Any], object]] = {
    "Cell": _nothing,
    "CellGet": lambda lowering, node: resolve_at(node, lowering.definition, node),
    "CellSet": _nothing,
    "Closure": lambda lowering, node: _static(lowering, node, Function),
    "Exception": _exception,
    "Method": lambda lowering, node: str(node.value),
    "has_items": _nothing,
    "matches": lambda lowering, node: tuple(_exception(lowering, item) for item in node.elts),
    "zip": _nothing,
}


def _primitive_form(name: str) -> Form:
    @special(form := Form(name))
    def lower(lowering: Lowering, node: ast.Call) -> Operand:
        inputs = [lowering.value(arg) for arg in node.args[1:]]
        given = [value.type for value in inputs]
        try:
            detail = _DETAILS[name](lowering, node.args[0])
            operator = primitive(name, given, detail)
            wanted = [p.type for p in detail.parameters] if isinstance(detail, Function) else given
        except (AssertionError, AttributeError, IndexError):
            operator = None
        fits = (
            len(given) <= len(wanted) and all(map(types.is_subtype, given, wanted))
            if operator
            else False
        )
        if not (operator and fits and operator.schema.takes(given)):
            raise lowering.error(f"ops.embervm.{name} cannot take these arguments")
        return next(iter(lowering.apply(operator, inputs)), None) or lowering.constant(None)

    return form


class _Restoring(ModeBlock):
    """Sets nothing, but puts its switch back."""

    @staticmethod
    def apply() -> None:
        pass


EXTENSIONS: dict[str, object] = {
    **{name: _primitive_form(name) for name in _DETAILS},
    **{
        f"restoring_{mode.label}": type(
            f"restoring_{mode.label}", (_Restoring,), {"switches": (mode,)}
        )
        for mode in Mode
        if mode not in (Mode.WATCHED, Mode.LIMITED)
    },
    "CellType": types.CELL,
    "ExceptionType": types.EXCEPTION,
    "IterableType": collections.abc.Iterable,
}
