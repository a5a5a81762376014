"""Python's arithmetic on sizes, as nodes, guards and SymPy's expressions each spell it."""

from __future__ import annotations

import ast
from collections.abc import Callable
from functools import reduce

from embervm.frontend.archive.exported.emitter import Emitter, Operand, type_of
from embervm.frontend.archive.exported.schema import malformed
from embervm.ops.core import types
from embervm.vm.ir.graph import NodeKind, Value

# Each operator, with a node's target, a guard's syntax or function, and SymPy's classes.
_SPELLINGS: dict[str, tuple[str | type[ast.AST], ...]] = {
    "aten::add": ("_operator.add", ast.Add, "Add"),
    "aten::sub": ("_operator.sub", ast.Sub),
    "aten::mul": ("_operator.mul", ast.Mult, "Mul"),
    "aten::div": ("_operator.truediv", ast.Div, "IntTrueDiv", "FloatTrueDiv", "Rational"),
    "aten::floordiv": ("_operator.floordiv", ast.FloorDiv, "FloorDiv", "CleanDiv"),
    "aten::remainder": ("_operator.mod", ast.Mod, "Mod", "PythonMod"),
    "aten::pow": ("_operator.pow", ast.Pow, "pow", "math.pow", "Pow", "PowByNatural", "FloatPow"),
    "aten::neg": ("_operator.neg", ast.USub),
    "aten::positive": ("_operator.pos", ast.UAdd, "Integer", "Identity"),
    "aten::eq": ("_operator.eq", ast.Eq, "Eq"),
    "aten::ne": ("_operator.ne", ast.NotEq, "Ne"),
    "aten::lt": ("_operator.lt", ast.Lt),
    "aten::le": ("_operator.le", ast.LtE),
    "aten::gt": ("_operator.gt", ast.Gt),
    "aten::ge": ("_operator.ge", ast.GtE),
    "aten::__and__": ("_operator.and_", ast.BitAnd, ast.And),
    "aten::__or__": ("_operator.or_", ast.BitOr, ast.Or),
    "aten::__xor__": ("_operator.xor", ast.BitXor),
    "aten::__not__": ("torch.sym_not", ast.Not),
    "aten::__lshift__": ("_operator.lshift", ast.LShift, "LShift"),
    "aten::__rshift__": ("_operator.rshift", ast.RShift, "RShift"),
    "aten::Int": ("torch.sym_int", "math.trunc", "int", "TruncToInt"),
    "aten::Float": ("torch.sym_float", "float", "ToFloat"),
    "aten::floor": ("math.floor", "floor", "FloorToInt"),
    "aten::ceil": ("math.ceil", "ceiling", "CeilToInt"),
    "aten::round": ("round", "RoundToInt"),
    "aten::sqrt": ("torch.sym_sqrt", "torch._sym_sqrt", "math.sqrt", "OpaqueUnaryFn_sqrt"),
    "aten::log2": ("torch._sym_log2", "math.log2", "OpaqueUnaryFn_log2"),
    "prim::max": ("torch.sym_max", "max", "Max"),
    "prim::min": ("torch.sym_min", "min", "Min"),
    "prim::abs": ("abs", "Abs"),
    "prim::If": ("torch.sym_ite", ast.IfExp),
}
OPERATORS = {spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings}
_ASSOCIATIVE = ("aten::add", "aten::mul", "aten::__and__", "aten::__or__", "prim::max", "prim::min")


def calculate(emitter: Emitter, operator: str, operands: list[Operand]) -> Value:
    if not (operands and all(types.is_subtype(type_of(each), types.NUMBER) for each in operands)):
        raise malformed(f"{operator} of sizes is given {list(map(type_of, operands))}")
    first, *others = map(emitter.value, operands)
    if operator == "prim::If" and len(others) == 2:
        bodies: list[Callable[[], list[Value]]] = [lambda: others[:1], lambda: others[1:]]
        return emitter.region(NodeKind.IF, [emitter.converted(first, types.BOOL)], bodies)[0]
    if operator in _ASSOCIATIVE:
        return reduce(lambda a, b: emitter.op(operator, a, b), others, first)
    if operator == "aten::positive":
        return first
    result = emitter.op(operator, first, *others)
    is_whole = operator == "aten::round" or (
        operator == "aten::pow" and all(type_of(each) is types.INT for each in operands)
    )
    return emitter.converted(result, types.INT) if is_whole else result
