"""Operators that PyTorch lacks, and how to say them without."""

from __future__ import annotations

from embervm.frontend.printing.variables import Variables
from embervm.vm.ir import Node

_REWRITES = {
    "aten::list.iterable": "annotate({result}, [{item} for {item} in {0}])",
    "aten::extend.iterable": "torch.extend({0}, [{item} for {item} in {1}])",
}


def rewritten(code: Variables, node: Node) -> str | None:
    if (pattern := _REWRITES.get(node.detail.full_name)) is None:
        return None
    result = code.unit.type(node.outputs[0].type) if node.outputs else ""
    return pattern.format(*code.atoms(node.inputs), result=result, item=code.fresh("item"))


def why_beyond(node: Node) -> str | None:
    return None
