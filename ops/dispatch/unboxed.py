"""Variants of an operator for code in which no dispatch layer applies."""

from __future__ import annotations

from typing import Any

import numpy as np

from embervm.ops.core import types
from embervm.ops.core.modes import Mode, switched
from embervm.ops.dispatch.dispatcher import direct_caller
from embervm.ops.registry.operator import Kind, Operator
from embervm.ops.registry.variants import once_per_operator, retyped


@once_per_operator
def undispatched(operator: Operator) -> Operator:
    """Takes and gives Tensors, but goes straight to the kernel."""
    twin = retyped(operator, operator.schema)
    twin.origin, twin.is_dispatched, twin.expression = operator, False, None
    twin.derived["direct_caller"] = direct_caller(operator)
    return twin


@once_per_operator
def untaped(operator: Operator) -> Operator:
    """The same where gradients may be on, which the parts of a composite would heed."""
    if operator.kind is not Kind.COMPOSITE:
        return undispatched(operator)
    twin = retyped(undispatched(operator), operator.schema)
    twin.run = twin.derived["direct_caller"] = switched(Mode.GRAD, False)(operator.run)
    return twin


@once_per_operator
def on_arrays(operator: Operator) -> Operator:
    """Takes and gives arrays: the kernel alone, with NumPy's scalars kept as 0-d arrays."""
    twin = retyped(operator, operator.schema.substituted({types.TENSOR: types.ARRAY}))
    twin.origin, twin.is_dispatched, kernel = operator, False, operator.run
    results = zip(operator.schema.results, operator.sources)
    fresh = [result.type is types.TENSOR and source is None for result, source in results]

    def several(*args: Any) -> Any:
        return tuple([np.asarray(r) if f else r for r, f in zip(kernel(*args), fresh)])

    def one(*args: Any) -> Any:
        return np.asarray(kernel(*args))

    twin.run = kernel if not any(fresh) else one if fresh == [True] else several
    twin.derived["direct_caller"] = twin.run
    if operator.expression is None or (any(fresh) and not operator.adapted):
        names = [f"a{i}" for i in range(len(operator.schema.parameters))]
        call = f"kernel({', '.join(names)})"
        text, callee = (f"asarray({call})", kernel) if fresh == [True] else (call, twin.run)
        twin.expression = text, {"asarray": np.asarray, "kernel": callee}
        twin.schema = twin.schema.renamed(names)
        twin.active = None
    return twin
