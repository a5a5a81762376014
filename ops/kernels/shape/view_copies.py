"""`NAME_copy` for view operators: the same elements in fresh, contiguous memory."""

from __future__ import annotations

import re

from embervm.ops.core.tensor import Tensor, map_tensors
from embervm.ops.dispatch.dispatcher import caller
from embervm.ops.registry import table
from embervm.ops.registry.operator import Kind, Operator

_VIEWS = (
    "alias as_strided detach diagonal expand narrow permute select slice split split_with_sizes "
    "squeeze t transpose unbind unfold unsqueeze view view_as_complex view_as_real"
)
_ALIAS = re.compile(r"\(a( -> \*)?\)")


def _declare_copy(name: str, source: Operator) -> None:
    @table.composite(_ALIAS.sub("", source.text).replace(name, f"{name}_copy", 1), adapted=True)
    def copy(self: Tensor, *args: object) -> Tensor | list[Tensor]:
        if name == "aten::view":  # which a copy can do whatever the strides
            self = self.contiguous()
        return map_tensors(
            caller(source)(self, *args), lambda tensor: tensor.clone(memory_format=0)
        )


for _name in _VIEWS.split():
    for _source in table.overloads(f"aten::{_name}"):
        if _source.kind is Kind.VIEW:
            _declare_copy(_source.name, _source)
