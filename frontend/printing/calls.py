"""Calls of functions and methods."""

from __future__ import annotations

from collections.abc import Sequence

from embervm.frontend.printing.variables import Variables
from embervm.vm.ir.graph import Node, NodeKind
from embervm.vm.ir.objects import ClassType
from embervm.vm.runtime.function import Function


def method_name(call: Node) -> str | None:
    """None for a function; also for a hook, which TorchScript does not count as a method."""
    owner = call.inputs[0].type if call.inputs else None
    if not isinstance(owner, ClassType):
        return None
    name = next((name for name, method in owner.methods.items() if method is call.detail), None)
    return None if name in (*owner.pre_hooks, *owner.hooks) else name


def is_loaded(function: Function) -> bool:
    return bool(function.definition and function.definition.scope.is_archive)


def arguments_text(function: Function, texts: Sequence[str]) -> str:
    """Arguments for the last parameters of a public function, each passed in its own way."""
    signature, listed = function.signature, []
    for parameter, text in zip(reversed(signature.parameters), reversed(texts)):
        stars = {signature.varargs: "*", signature.kwargs: "**"}.get(parameter.name)
        listed.append((stars or f"{parameter.name}=" * parameter.keyword_only) + text)
    return ", ".join(reversed(listed))


def call_text(code: Variables, call: Node) -> str:
    function, texts = call.detail, code.operands(call.inputs)
    code.unit.callees.append(function)
    if name := method_name(call):
        owner = call.inputs[0].type
        assert isinstance(owner, ClassType)
        return (
            f"({texts[0]}).{code.unit.method(owner, name)}({arguments_text(function, texts[1:])})"
        )
    arguments = arguments_text(function, texts) if is_loaded(function) else ", ".join(texts)
    return f"{code.unit.name(function)}({arguments})"


def _calls(node: Node, name: str) -> bool:
    return node.kind is NodeKind.CALL and method_name(node) == name


def is_with(entry: Node, region: Node) -> bool:
    """Whether a call and the region after it are what `with` lowers to."""
    if not (region.kind is NodeKind.FINALLY and _calls(entry, "__enter__")):
        return False
    leave, *rest = [node for node in region.blocks[1].nodes if node.kind is not NodeKind.CONSTANT]
    return _calls(leave, "__exit__") and leave.inputs[0] is entry.inputs[0] and len(rest) == 1
