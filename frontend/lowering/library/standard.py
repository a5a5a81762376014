"""The parts of Python's library, and of embervm's, that scripts can call though not compile."""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import functools
import itertools
import operator
import warnings

from embervm.frontend.lowering import polyfills
from embervm.frontend.lowering.calls.arguments import arguments_of, plain_values
from embervm.frontend.lowering.core.context import Lowering, special
from embervm.frontend.lowering.core.operands import (
    Arguments,
    Operand,
    Partial,
    PendingBlock,
    Spread,
    Static,
    Tabulated,
    thing_of,
)
from embervm.frontend.lowering.expressions.attributes import attribute
from embervm.frontend.lowering.expressions.operators import SPECIAL_NAMES
from embervm.frontend.lowering.library.builtins import builtin
from embervm.frontend.lowering.library.directives import syntax_arguments
from embervm.ops.core import dtypes, types
from embervm.ops.core.tensor import Tensor
from embervm.ops.core.type_info import finfo, iinfo
from embervm.ops.dispatch.functions import FUNCTION_WRAPPERS
from embervm.ops.dispatch.mode_blocks import record_function
from embervm.ops.kernels.shape import legacy_types
from embervm.vm.ir.graph import Value

_POLYFILLS: dict[object, object] = {
    functools.reduce: polyfills.reduce,
    itertools.accumulate: polyfills.accumulate,
    itertools.chain: polyfills.chain,
    itertools.product: polyfills.product,
    itertools.starmap: polyfills.starmap,
}


@special(*_POLYFILLS)
def _polyfilled(lowering: Lowering, node: ast.Call) -> Operand:
    polyfill = _POLYFILLS[thing_of(lowering.operand(node.func))]
    return lowering.invoke(Static(polyfill), arguments_of(lowering, node))


_OPERATORS = {getattr(operator, f"__{name}__"): syntax for syntax, name in SPECIAL_NAMES.items()}


@special(*_OPERATORS)
def _operator(lowering: Lowering, node: ast.Call) -> Operand:
    syntax = _OPERATORS[thing_of(lowering.operand(node.func))]()
    if isinstance(syntax, ast.unaryop):
        return lowering.operand(ast.UnaryOp(syntax, *syntax_arguments(lowering, node, 1)))
    left, right = syntax_arguments(lowering, node, 2)
    if isinstance(syntax, ast.cmpop):
        return lowering.operand(ast.Compare(left, [syntax], [right]))
    return lowering.operand(ast.BinOp(left, syntax, right))


@special(operator.getitem)
def _getitem(lowering: Lowering, node: ast.Call) -> Operand:
    items, key = syntax_arguments(lowering, node, 2)
    return lowering.operand(ast.Subscript(items, key, ast.Load()))


@builtin(operator.itemgetter, "item")
def _itemgetter(lowering: Lowering, item: Operand) -> Operand:
    return Static(Partial(Static(polyfills.item_at), Arguments([item])))


@special(functools.partial)
def _partial(lowering: Lowering, node: ast.Call) -> Operand:
    given = arguments_of(lowering, node)
    if not given.positional or isinstance(given.positional[0], Spread) or given.mappings:
        raise lowering.error("partial() needs a function, and its keywords by name")
    return Static(Partial(given.positional[0], Arguments(given.positional[1:], given.keywords)))


@special(dataclasses.replace)
def _replace(lowering: Lowering, node: ast.Call) -> Operand:
    given = arguments_of(lowering, node)
    instances = plain_values(lowering, given)
    cls = instances[0].type.python_class if len(instances) == 1 else None
    if not (isinstance(cls, type) and dataclasses.is_dataclass(cls)):
        raise lowering.error("replace() needs an instance of a dataclass")
    names = (field.name for field in dataclasses.fields(cls) if field.init)
    kept = {name: attribute(lowering, instances[0], name) for name in names}
    return lowering.invoke(Static(cls), Arguments([], kept | given.keywords))


@special(contextlib.nullcontext)
def _nullcontext(lowering: Lowering, node: ast.Call) -> Operand:
    syntax_arguments(lowering, node, 0)
    return Static(PendingBlock(record_function, Arguments([lowering.constant("")])))


@builtin(warnings.warn, "message", "category", "stacklevel")
def _warn(lowering: Lowering, message: Operand, **unused: Operand) -> Operand:
    return lowering.op("aten::warn", lowering.fit(message))


def _default_dtype(lowering: Lowering) -> Value:
    return lowering.fit(lowering.call_static(dtypes.get_default_dtype))


@special(finfo, iinfo)
def _limits(lowering: Lowering, node: ast.Call) -> Operand:
    cls = thing_of(lowering.operand(node.func))
    given = node.args or [keyword.value for keyword in node.keywords]
    dtype = lowering.value(given[0], types.DTYPE) if given else _default_dtype(lowering)
    limits = {}
    for code in dtypes.dtype.by_code.values():
        with contextlib.suppress(TypeError, RuntimeError):
            if (found := cls(code)).max < 2**63 or cls is finfo:
                limits[code] = found
    return Static(Tabulated(dtype, limits))


def _legacy_tensor(lowering: Lowering, dtype: Value, args: list[Value]) -> Operand:
    """Integers or a tensor's shape give the shape, and anything else is data."""
    if len(args) == 1 and args[0].type is not types.INT and not args[0].made_by("aten::size"):
        return lowering.op("aten::tensor", *args, dtype=dtype)
    return lowering.op("aten::empty", *args or [lowering.constant(0)], dtype=dtype)


@special(Tensor, *(f for f in FUNCTION_WRAPPERS.values() if isinstance(f, legacy_types.TensorType)))
def _tensor_class(lowering: Lowering, node: ast.Call) -> Operand:
    cls = lowering.operand(node.func)
    is_typed = thing_of(cls) is not Tensor
    dtype = attribute(lowering, cls, "dtype") if is_typed else _default_dtype(lowering)
    args = plain_values(lowering, arguments_of(lowering, node))
    return _legacy_tensor(lowering, lowering.fit(dtype), args)


@special(legacy_types.new)
def _new(lowering: Lowering, node: ast.Call) -> Operand:
    tensor, *args = plain_values(lowering, arguments_of(lowering, node))
    return _legacy_tensor(lowering, lowering.op("prim::dtype", tensor), args)
