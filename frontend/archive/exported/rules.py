"""The nodes that are no plain calls: higher-order operators become control flow, and checks do."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from embervm.frontend.archive.exported.emitter import Operand
from embervm.frontend.archive.exported.graphs import (
    GraphLowering,
    Lacking,
    Rule,
    candidates,
    flattened,
)
from embervm.frontend.archive.exported.schema import Argument, Graph, Node, Target, malformed, typed
from embervm.ops.core import dtypes, types
from embervm.ops.core.modes import Mode
from embervm.ops.core.types import BOOL, TENSOR
from embervm.vm.ir import graph as ir
from embervm.vm.ir.graph import Block, NodeKind, Value

RULES: dict[str, Rule] = {}


def _lowers(*names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update({name if "::" in name else f"higher_order::{name}": rule for name in names})
        return rule

    return register


def _inputs(node: Node, count: int) -> list[Argument]:
    """At least so many."""
    if len(node.inputs) < count:
        raise malformed(f"{node.target} has {len(node.inputs)} inputs, but needs {count}")
    return [argument for _, argument in node.inputs]


def _truth(lowering: GraphLowering, values: Sequence[Value]) -> Value:
    if len(values) != 1:
        raise malformed(f"a condition has {len(values)} values")
    return values[0] if values[0].type is BOOL else lowering.op("aten::Bool", values[0])


def _fresh(values: Sequence[Value]) -> list[Value]:
    return [Value(value.type) for value in values]


@_lowers("cond")
def _cond(lowering: GraphLowering, node: Node) -> list[Value]:
    test, then, otherwise, *operands = _inputs(node, 3)
    condition, inputs = _truth(lowering, lowering.values_of(test)), lowering.values_of(*operands)
    bodies = [partial(lowering.inline, graph, inputs) for graph in (then, otherwise)]
    return lowering.region(NodeKind.IF, [condition], bodies)


@_lowers("while_loop")
def _while_loop(lowering: GraphLowering, node: Node) -> list[Value]:
    test, body, carried, *rest = _inputs(node, 3)
    initial, others = lowering.values_of(carried), lowering.values_of(*rest)
    with lowering.inside(Block(_fresh(initial))) as block:
        inputs = [*block.parameters, *others]
        goes_on = _truth(lowering, lowering.inline(test, inputs))
        with lowering.when(lowering.op("aten::__not__", goes_on)):
            lowering.leave(NodeKind.BREAK, *block.parameters)
        lowering.leave(NodeKind.CONTINUE, *lowering.inline(body, inputs))
    results = [value.type for value in initial]
    return lowering.emit(ir.Node(NodeKind.LOOP, initial, results, blocks=[block]))


def over_rows(
    lowering: GraphLowering,
    tensors: list[Value],
    initial: list[Value],
    stacked: int,
    step: Callable[[list[Value], list[Value]], list[Value]],
    first: int = 0,
) -> tuple[list[Value], list[Value]]:
    """`step` takes the carry and the rows, and gives the next carry and `stacked` tensors.

    The results are the last carry, and a list for each of those.
    """
    if not tensors or stacked < 0:
        raise malformed("a loop over rows has no tensors, or too few results")
    lists = [lowering.converted([], types.list_of(TENSOR)) for _ in range(stacked)]
    rounds = lowering.op("prim::range", first, lowering.op("aten::size", tensors[0], 0), 1)
    with lowering.inside(Block([Value(types.INT), *_fresh(initial)])) as block:
        index, *carry = block.parameters
        results = step(carry, [lowering.op("aten::select", each, 0, index) for each in tensors])
        if len(results) != len(carry) + stacked:
            raise malformed(f"a loop's body gives {len(results)} results")
        for rows, row in zip(lists, results[len(carry) :]):
            lowering.ops("aten::append", rows, row)
        lowering.leave(NodeKind.CONTINUE, *results[: len(carry)])
    loop = ir.Node(NodeKind.FOR, [rounds, *initial], [v.type for v in initial], blocks=[block])
    return lowering.emit(loop), lists


@_lowers("scan", "map_impl")
def _scan(lowering: GraphLowering, node: Node) -> list[Value]:
    """A map is a scan without a carry."""
    body, *given = _inputs(node, 3)
    carried, tensors, *rest = given if node.target.endswith("scan") else [[], *given]
    initial, others = lowering.values_of(carried), lowering.values_of(*rest)
    last, lists = over_rows(
        lowering,
        lowering.values_of(tensors),
        initial,
        len(flattened(typed(body, Graph).outputs)) - len(initial),
        lambda carry, rows: lowering.inline(body, [*carry, *rows, *others]),
    )
    return [*last, *(lowering.op("aten::stack", rows) for rows in lists)]


@_lowers("associative_scan")
def _associative_scan(lowering: GraphLowering, node: Node) -> list[Value]:
    body, given, *rest = _inputs(node, 2)
    tensors, others = lowering.values_of(given), lowering.values_of(*rest)
    firsts = [lowering.op("aten::select", tensor, 0, 0) for tensor in tensors]

    def step(carry: list[Value], rows: list[Value]) -> list[Value]:
        return lowering.inline(body, [*carry, *rows, *others]) * 2

    _, lists = over_rows(lowering, tensors, firsts, len(tensors), step, first=1)
    for rows, first in zip(lists, firsts):
        lowering.ops("aten::insert", rows, 0, first)
    return [lowering.op("aten::stack", rows) for rows in lists]


def _switching(
    lowering: GraphLowering,
    switches: Sequence[tuple[Mode, str, Operand]],
    body: Argument,
    inputs: list[Value],
) -> list[Value]:
    """Each switch gets a scope of its own, which puts it back."""
    if not switches:
        return lowering.inline(body, inputs)
    (mode, setter, setting), *others = switches

    def switched() -> list[Value]:
        lowering.ops(setter, setting)
        return _switching(lowering, others, body, inputs)

    return lowering.region(NodeKind.SCOPE, [], [switched], mode)


@_lowers("wrap_with_set_grad_enabled")
def _grad_block(lowering: GraphLowering, node: Node) -> list[Value]:
    enabled, body, *operands = _inputs(node, 2)
    switch = Mode.GRAD, "aten::set_grad_enabled", typed(enabled, bool)
    return _switching(lowering, [switch], body, lowering.values_of(*operands))


@_lowers("wrap_with_autocast")
def _autocast_block(lowering: GraphLowering, node: Node) -> list[Value]:
    device, dtype, enabled, _caches, body, *operands = _inputs(node, 5)
    is_on = typed(enabled, bool) and dtype in (None, dtypes.bfloat16, dtypes.float16)
    switches: list[tuple[Mode, str, Operand]] = []
    if device == "cpu":
        switches.append((Mode.AUTOCAST, "aten::set_autocast_cpu_enabled", is_on))
        if is_on and isinstance(dtype, dtypes.dtype):
            switches.append((Mode.AUTOCAST_DTYPE, "aten::set_autocast_cpu_dtype", dtype))
    return _switching(lowering, switches, body, lowering.values_of(*operands))


@_lowers("invoke_subgraph", "hints_wrapper", "strict_mode", "wrap", "tag_activation_checkpoint")
def _subgraph(lowering: GraphLowering, node: Node) -> list[Value]:
    """All else that these take is advice to a compiler."""
    _inputs(node, 1)
    (_, body), *rest = node.inputs
    operands = [given for name, given in rest if not (name or isinstance(given, str))]
    count = len(typed(body, Graph).inputs)
    return lowering.inline(body, lowering.values_of(*flattened(operands)[:count]))


def _operator(argument: Argument) -> str:
    return typed(argument, Target).text


@_lowers("with_effects")
def _with_effects(lowering: GraphLowering, node: Node) -> list[Value]:
    """Nodes run in their order anyway, so a token is nothing."""
    _, target, *_ = _inputs(node, 2)
    results = lowering.results(Node(_operator(target), node.inputs[2:], node.outputs[1:]))
    absent = len(node.outputs) - len(results)
    return [lowering.constant(None), *results, *[lowering.constant(None)] * (absent - 1)]


@_lowers("out_dtype")
def _out_dtype(lowering: GraphLowering, node: Node) -> list[Value]:
    """An operator on small integers, computed in a wider type."""
    target, dtype, *given = _inputs(node, 2)
    wide, operands = lowering.operand(dtype), [lowering.operand(each) for each in given]
    args = [
        lowering.op("aten::to", each, wide)
        if isinstance(each, Value) and each.type is TENSOR
        else each
        for each in operands
    ]
    return [
        lowering.op("aten::to", v, wide) for v in lowering.call_target(_operator(target), args, {})
    ]


def _written_view(
    lowering: GraphLowering, given: dict[str, Operand], name: str, bases: list[Value]
) -> Operand:
    """What `auto_functionalized_v2` passes for a written argument, by its notes on that."""

    def note(key: str) -> Operand:
        return given.pop(f"_{name}_{key}", None)

    if (length := note("length")) is not None:
        count = min(typed(length, int), len(given))
        return [_written_view(lowering, given, f"{name}_{at}", bases) for at in range(count)]
    if (index := note("base_index")) is None:
        return None
    if not 0 <= typed(index, int) < len(bases):
        raise malformed(f"the argument {name!r} is a view of no tensor")
    base = bases[typed(index, int)]
    note("alias")
    if (size := note("size")) is not None:
        return lowering.op("aten::as_strided", base, size, note("stride"), note("storage_offset"))
    if (dim := note("slice_dim")) is not None:
        return lowering.op("aten::slice", base, dim, note("slice_start"), note("slice_end"))
    return base


@_lowers("auto_functionalized", "auto_functionalized_v2")
def _auto_functionalized(lowering: GraphLowering, node: Node) -> list[Value]:
    """An operator that writes is run on copies, which are results too."""
    target = _operator(_inputs(node, 1)[0])
    name, operator, _ = candidates(target)
    if not operator:
        raise Lacking(name)

    def copied(operand: Operand) -> Operand:
        if isinstance(operand, list):
            return [copied(item) for item in operand]
        return operand and lowering.op("aten::clone", operand)

    given = lowering.arguments(node.inputs[1:])[1]
    written = [parameter.name for parameter in operator.schema.parameters if parameter.written]
    if "_all_bases" in given:
        copies = [lowering.value(copied(base)) for base in typed(given.pop("_all_bases"), list)]
        given |= {key: _written_view(lowering, given, key, copies) for key in written}
    else:
        given |= {key: copied(given.get(key)) for key in written}
        copies = [lowering.value(given[key]) for key in written]
    return [*(lowering.call_target(target, [], given) or [lowering.constant(None)]), *copies]


@_lowers("aten::detach_")
def _detach(lowering: GraphLowering, node: Node) -> list[Value]:
    """`torch.tensor(...)` is a copy of a constant and then this, which there need not write."""
    tensor = lowering.value(lowering.operand(_inputs(node, 1)[0]))
    is_fresh = tensor.made_by("aten::lift_fresh_copy")
    return lowering.ops("aten::detach" if is_fresh else "aten::detach_", tensor)


@_lowers("aten::_assert_scalar", "aten::_assert_async.msg", "aten::_assert_async")
def _assert(lowering: GraphLowering, node: Node) -> list[Value]:
    condition, *message = _inputs(node, 1)
    fails = lowering.op("aten::__not__", _truth(lowering, lowering.values_of(condition)))
    lowering.fail_if(fails, RuntimeError, typed(message[0], str) if message else "a check failed")
    return []


@_lowers("aten::sym_constrain_range", "aten::sym_constrain_range_for_size")
def _constrain_range(lowering: GraphLowering, node: Node) -> list[Value]:
    given = lowering.arguments(node.inputs)[1]
    size, lowest = lowering.value(given.get("size")), given.get("min")
    if lowest is None and "for_size" in node.target:
        lowest = 0
    for test, bound in {"lt": lowest, "gt": given.get("max")}.items():
        if bound is not None:
            is_outside = lowering.op(f"aten::{test}", size, bound)
            lowering.fail_if(is_outside, RuntimeError, "the size ", size, " is out of its range")
    return []


@_lowers("aten::_assert_tensor_metadata")
def _assert_metadata(lowering: GraphLowering, node: Node) -> list[Value]:
    """Every tensor is dense and on the CPU, and strides are left to whatever needs them."""
    given = lowering.arguments(node.inputs)[1]
    for key, query in {"dtype": "prim::dtype", "size": "aten::size"}.items():
        if (wanted := given.get(key)) is not None:
            actual = lowering.op(query, given.get("a"))
            differs = lowering.op("aten::ne", actual, lowering.converted(wanted, actual.type))
            was = f", {wanted}" if key == "dtype" else ""
            lowering.fail_if(
                differs, RuntimeError, f"a tensor lacks the {key} it had at export{was}"
            )
    return []
