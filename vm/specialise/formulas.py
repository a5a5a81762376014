"""A pointwise formula flattened to its ufunc calls, for operands of one float type."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from embervm.ops.registry.operator import Kernel
from embervm.vm.specialise.trace import Layout


class _Term(NDArrayOperatorsMixin):
    """Stands for an array while the formula runs. Any use but a ufunc's is a TypeError."""

    def __init__(self, layout: Layout, function: Any, operands: Sequence[Any] = ()) -> None:
        self.layout, self.function, self.operands = layout, function, operands
        self.dtype, self.size = layout.dtype, int(np.prod(layout.shape))

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        examples = [np.ones(1, x.dtype) if isinstance(x, _Term) else x for x in inputs]
        if method != "__call__" or options.keys() - {"out"} or ufunc(*examples).dtype != self.dtype:
            raise TypeError
        typed = [x if isinstance(x, _Term) else np.asarray(x, self.dtype) for x in inputs]
        return _Term(self.layout, ufunc, typed)

    def __bool__(self) -> bool:
        raise TypeError

    def __array__(self, *args: Any, **options: Any) -> Any:
        raise TypeError


def flattened(
    formula: Kernel, operands: Sequence[str], rest: Sequence[Any], layout: Layout
) -> tuple[str, dict[str, Any]] | None:
    """An expression over `operands`, and its other names, if the formula is ufuncs alone."""
    try:
        result = formula(*(_Term(layout, operand) for operand in operands), *rest)
    except (TypeError, AttributeError):
        return None
    if not (isinstance(result, _Term) and result.operands):
        return None
    uses, pending = Counter[int](), [result]
    while pending:
        uses[id(term := pending.pop())] += 1
        if uses[id(term)] == 1:
            pending += [operand for operand in term.operands if isinstance(operand, _Term)]
    names: dict[str, Any] = {}
    shared: dict[int, str] = {}

    def text(term: Any) -> str:
        if not isinstance(term, _Term):
            names[name := f"k{len(names)}"] = term
            return name
        if not term.operands or id(term) in shared:
            return shared.get(id(term)) or str(term.function)
        call = f"{text(term.function)}({', '.join(map(text, term.operands))})"
        if uses[id(term)] == 1:
            return call
        shared[id(term)] = f"t{len(shared)}"
        return f"({shared[id(term)]} := {call})"

    return text(result), names
