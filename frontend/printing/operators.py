"""Calls of the operator table."""

from __future__ import annotations

from embervm.frontend.printing import portability
from embervm.frontend.printing.unit import as_written
from embervm.frontend.printing.variables import Variables
from embervm.ops.core import types
from embervm.ops.kernels.builtins.torchscript_text import has_two_meanings
from embervm.ops.registry.binding import Mismatch, resolve
from embervm.ops.registry.opaque import OpaqueType
from embervm.ops.registry.operator import Operator
from embervm.ops.registry.schema import REQUIRED, Argument
from embervm.ops.registry.table import overloads
from embervm.vm.ir.graph import Node, Value
from embervm.vm.ir.objects import ClassType
from embervm.vm.passes.effects import runs_unknown_code

_BUILTINS = {"aten::Int": "int", "aten::Float": "float", "aten::Bool": "bool"}
_TORCHSCRIPT_BUILTINS = {"aten::str": "str", "prim::Print": "print"}
_SHOWING = ("__str__", "__repr__")
_COMPARING = ("__eq__", "__lt__", "__hash__")


def _is_default(value: Value, parameter: Argument) -> bool:
    if parameter.default is REQUIRED or not value.is_constant:
        return False
    return repr(value.constant) == repr(parameter.default)  # 1 is not True, nor 0.0 -0.0


def _arguments(node: Node) -> list[tuple[str | None, Value]]:
    """Each with its keyword, if it needs one. Defaults are left out where that changes nothing."""
    operator: Operator = node.detail
    pairs = list(zip(operator.schema.parameters, node.inputs))
    surplus = [(None, value) for value in node.inputs[len(pairs) :]]
    positional = [(p, value) for p, value in pairs if not p.keyword_only]
    named = {p.name: value for p, value in pairs if p.keyword_only and not _is_default(value, p)}
    while positional and not surplus and _is_default(*positional[-1][::-1]):
        positional.pop()
    if len(positional) + len(named) < len(pairs) and not _selects(operator, positional, named):
        return [(p.name if p.keyword_only else None, value) for p, value in pairs]
    return [*((None, value) for _, value in positional), *surplus, *named.items()]


def _selects(
    operator: Operator, positional: list[tuple[Argument, Value]], named: dict[str, Value]
) -> bool:
    candidates = overloads(operator.name)
    given = [as_written(value.type) for _, value in positional]
    keywords = {name: as_written(value.type) for name, value in named.items()}
    try:
        return resolve(candidates, given, keywords, False).operator.full_name == operator.full_name
    except Mismatch:
        return False


def _callee(operator: Operator, count: int) -> str:
    """`torch.find` has TorchScript's meaning, and `ops.aten.find` has Python's."""
    name = operator.name
    if name.endswith("_as_torchscript"):
        name = name.removesuffix("_as_torchscript").replace("::_", "::")
        if name in _TORCHSCRIPT_BUILTINS:
            return _TORCHSCRIPT_BUILTINS[name]
    elif name in _BUILTINS and count == 1:
        return _BUILTINS[name]
    elif has_two_meanings(name) and not operator.is_dispatched:
        return f"ops.{name.replace('::', '.')}"
    namespace, _, short = name.partition("::")
    return f"torch.{short}" if namespace == "aten" else f"ops.{namespace}.{short}"


def _need_special_methods(code: Variables, node: Node) -> None:
    """An operator that shows or compares objects calls their methods."""
    shows = node.detail.name == "prim::Print" or [v.type for v in node.outputs] == [types.STR]
    for part in (part for value in node.inputs for part in value.type.parts):
        if isinstance(part, ClassType) and not part.is_module:
            code.unit.dispatched.update(
                {(part, n): None for n in (_SHOWING if shows else _COMPARING)}
            )


def _opaque_method(node: Node) -> str | None:
    owner = node.inputs[0].type if node.inputs else None
    methods = owner.methods.items() if isinstance(owner, OpaqueType) else ()
    return next((name for name, operator in methods if operator == node.detail.name), None)


def operator_text(code: Variables, node: Node) -> str:
    operator: Operator = node.detail
    if runs_unknown_code(node):
        _need_special_methods(code, node)
    if text := portability.rewritten(code, node):
        return text
    arguments = _arguments(node)
    if construct := portability.why_beyond(node, [value.type for _, value in arguments]):
        code.unit.beyond(construct)
    texts = code.operands([value for _, value in arguments])
    if operator.name == "aten::__getitem__":
        return f"({texts[0]})[{texts[1]}]"
    if method := _opaque_method(node):
        return f"({texts[0]}).{method}({', '.join(texts[1:])})"
    listed = (f"{name}={text}" if name else text for (name, _), text in zip(arguments, texts))
    return f"{_callee(operator, len(texts))}({', '.join(listed)})"
