"""Checking a trace against a second one, and against the Python code that it came from."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, cast

import numpy as np

from embervm.frontend.bindings.callables import ScriptFunction
from embervm.frontend.tracing.tracer import TracerWarning, warn
from embervm.ops.core import dtypes
from embervm.ops.core.tensor import Size, Tensor, box, map_tensors
from embervm.ops.registry.operator import Tag
from embervm.vm.ir.graph import Graph, Node, NodeKind, walk
from embervm.vm.passes.effects import is_active


class TracingCheckError(Exception):
    """A trace does not stand for the code that it was made from."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"Tracing failed sanity checks!\n{reason}")


class Example(NamedTuple):
    args: tuple[Any, ...]
    keywords: dict[str, object]

    def copy(self) -> Example:
        """For one more run, which may write to its inputs."""
        copied: Example = map_tensors(
            self, lambda tensor: tensor.detach().clone().requires_grad_(tensor.requires_grad)
        )
        return copied


def _is_close(a: Tensor, b: Tensor, tolerance: float) -> bool:
    if a.shape != b.shape or a.dtype is not b.dtype:
        return False
    left, right = (t._array.astype(dtypes.widened(t._array.dtype)) for t in (a, b))
    return bool(np.allclose(left, right, rtol=tolerance, atol=1e-5, equal_nan=True))


def _steps(graph: Graph) -> Iterator[tuple[Node, list[object]]]:
    """Each node, with a description that does not depend on which graph it is in."""
    numbers = {value: i for i, value in enumerate(graph.body.parameters)}
    for node in walk(graph.body.nodes):
        made = [*node.outputs, *(value for block in node.blocks for value in block.parameters)]
        numbers.update({value: len(numbers) + i for i, value in enumerate(made)})
        if node.kind is not NodeKind.CONSTANT:
            operator = node.operator
            facts: list[object] = [
                (operator.full_name, operator.detail) if operator else node.detail
            ]
            yield node, facts + [v if v.is_constant else numbers[v] for v in node.inputs]


def _is_same_fact(a: object, b: object) -> bool:
    a, b = (getattr(fact, "constant", fact) for fact in (a, b))
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        return _is_close(a, b, 1e-5)
    return repr(a) == repr(b)


def _compare_graphs(first: Graph, second: Graph) -> None:
    for (node, facts), (_, others) in zip(_steps(first), _steps(second)):
        if len(facts) != len(others) or not all(map(_is_same_fact, facts, others)):
            place = f" The first difference is at\n{node.position.show()}" if node.position else ""
            raise TracingCheckError(f"Graphs differed across invocations!{place}")


def _leaves(result: object) -> list[Tensor]:
    """The tensors of a result. Sizes are ints in Python, and tensors in a trace."""
    if isinstance(result, Tensor):
        return [result]
    if isinstance(result, Size | tuple | list | dict):
        items = result.values() if isinstance(result, dict) else result
        return list(itertools.chain.from_iterable(map(_leaves, items)))
    return [box(np.array(result, dtypes.number_dtype(cast(dtypes.Number, result))))]


def _results(function: Callable[..., object], role: str, example: Example) -> list[Tensor]:
    args, keywords = example.copy()
    try:
        return _leaves(function(*args, **keywords))
    except Exception as error:
        raise TracingCheckError(f"Running the {role} on test inputs raised: {error}") from error


def _agrees(ours: list[Tensor], theirs: list[Tensor], role: str, tolerance: float) -> bool:
    wrong = [i for i, pair in enumerate(zip(ours, theirs), 1) if not _is_close(*pair, tolerance)]
    for number in wrong:
        warn(
            f"Output nr {number}. of the traced function does not match "
            f"the corresponding output of the {role}"
        )
    return not wrong


def _draws(node: Node) -> bool:
    operator = node.operator
    return bool(operator and Tag.nondeterministic_seeded in operator.tags and is_active(node))


def check(
    traced: ScriptFunction,
    python: Callable[..., object],
    retrace: Callable[[Example], ScriptFunction],
    example: Example,
    tolerance: float,
) -> None:
    """The code runs as often as under PyTorch, so counters and running statistics agree."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", TracerWarning)  # they were given the first time
        repeated = retrace(example.copy())
    graph = traced.inlined_graph
    if random := sorted({n.detail.name for n in walk(graph.body.nodes) if _draws(n)}):
        warn(f"Trace had nondeterministic nodes ({', '.join(random)}). Is .eval() missing?")
    results = _results(traced, "trace", example)
    if _agrees(results, _results(python, "Python function", example), "Python function", tolerance):
        _agrees(results, _results(repeated, "repeated trace", example), "repeated trace", tolerance)
    _compare_graphs(graph, repeated.inlined_graph)
