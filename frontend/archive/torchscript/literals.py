"""The defaults and class constants of an archive. They are read, and no code runs for them."""

from __future__ import annotations

import ast
import enum
from collections.abc import Sequence
from typing import Any

from embervm.frontend.semantics.annotations import static_value
from embervm.frontend.semantics.definition import Definition
from embervm.frontend.semantics.values import is_int64
from embervm.ops.core import dtypes
from embervm.ops.core.types import NamedTupleType
from embervm.vm.ir.source import CompileError

_DISPLAYS: dict[type, type] = {ast.Tuple: tuple, ast.List: list, ast.Set: set}


def literal(node: ast.expr, around: Definition) -> Any:
    """The value of one of the forms that PyTorch and `save` write."""
    try:
        return _value(node, around)
    except CompileError as error:
        raise (error if error.position else around.error(error.message, node)) from None
    except (TypeError, OverflowError, RuntimeError) as error:  # such as an unhashable key
        raise around.error(f"this is not a valid constant: {error}", node) from None


def _value(node: ast.expr | None, around: Definition) -> object:
    def values(nodes: Sequence[ast.expr | None]) -> list[object]:
        return [_value(item, around) for item in nodes]

    match node:
        case ast.Constant(None | bool() | str() as value):
            return value
        case ast.Tuple(items) | ast.List(items) | ast.Set(items):
            return _DISPLAYS[type(node)](values(items))
        case ast.Dict(keys, items):
            return dict(zip(values(keys), values(items)))
        case ast.BinOp(real, ast.Add() | ast.Sub() as sign, imaginary):
            part = _number(imaginary, around).imag
            return complex(_number(real, around).real, part if isinstance(sign, ast.Add) else -part)
        case ast.Attribute(ast.Name("CONSTANTS")):
            return static_value(node, around.scope)
        case ast.Attribute() if isinstance(member := static_value(node, around.scope), enum.Enum):
            return member
        case ast.Call(ast.Name("annotate"), [_, inner], []):
            return _value(inner, around)
        case ast.Call(ast.Name("set"), [], []):
            return set()
        case ast.Call(ast.Attribute(ast.Name("torch"), "device"), [ast.Constant(str(name))], []):
            return dtypes.device(name)
        case ast.Call(ast.Attribute() as callee, items, []):
            if isinstance(found := static_value(callee, around.scope), NamedTupleType):
                return found.python_class(*values(items))
    number = _number(node, around)
    if isinstance(number, int) and not is_int64(number):
        raise CompileError(f"the integer {number} does not fit in 64 bits")
    return number


def _number(node: ast.expr | None, around: Definition) -> complex:
    match node:
        case ast.Constant(int() | float() | complex() as number):
            return number
        case ast.Name("inf" | "nan" | "infj" | "nanj"):
            named: complex = static_value(node, around.scope)
            return named
        case ast.UnaryOp(ast.USub(), operand):
            return -_number(operand, around)
    raise CompileError("a constant or a default must be plain data")
