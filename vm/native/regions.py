"""Replacing runs of a trace's steps by native regions."""

from __future__ import annotations

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from embervm.ops.registry.operator import Kind, Tag, parameter_names
from embervm.vm.native import windows
from embervm.vm.native.lowerings import LOWERINGS, require
from embervm.vm.native.program import Program
from embervm.vm.native.runtime import Arenas, Region, compile_kernels
from embervm.vm.native.tensors import FLOAT, Buffer, Unsupported, View, lazy, order_of, restricted
from embervm.vm.specialise.trace import (
    Call,
    Step,
    Symbol,
    Trace,
    inputs_of,
    live_steps,
    map_symbols,
    outputs_of,
    symbols_in,
)
from embervm.vm.specialise.tuning import array_operator, promoted_operands

__all__ = ["windows", "with_regions"]

_DEEPEST_EXPRESSION = 150
_LARGEST_INPUT = 1 << 24  # elements; beyond this, copying it in costs more than a region saves


def _is_float(symbol: Symbol) -> bool:
    return bool(symbol.layout.dtype == FLOAT)


def _has_no_overlap(symbol: Symbol) -> bool:
    _, shape, strides = symbol.layout
    reach = symbol.layout.dtype.itemsize
    for stride, extent in sorted(pair for pair in zip(strides, shape) if pair[1] > 1):
        if stride < reach:
            return False
        reach = stride * extent
    return True


def _addresses_storage(step: Step) -> bool:
    """Whether it sees the memory around its input, as `as_strided` does."""
    if not isinstance(step, Call):
        return False
    names = {parameter.name for parameter in step.operator.schema.parameters}
    return "storage_offset" in names or (step.is_view and "stride" in names)


def _layout_order(symbol: Symbol) -> list[int]:
    return order_of(symbol.layout.shape, symbol.layout.strides)


class _Builder:
    """One region, while steps are being added to it."""

    def __init__(
        self, uses: Counter[int], packs: dict[object, tuple[Buffer, View]], keeps_views: bool
    ) -> None:
        self.uses = uses
        self.keeps_views = keeps_views
        self.program = Program(packs)
        self.inputs: dict[int, tuple[Symbol, View]] = {}
        self.values: dict[int, Any] = {}
        self.calls: list[Call] = []

    def computes(self, step: Step) -> bool:
        """Whether the step needs something that the region makes."""
        return any(id(symbol) in self.values for symbol in inputs_of(step))

    def operand(self, symbol: Symbol) -> Any:
        if symbol.is_constant:
            return symbol.example._array
        if id(symbol) in self.values:
            return self.values[id(symbol)]
        if id(symbol) not in self.inputs:
            shape = symbol.layout.shape
            require(symbol.layout.dtype.kind in "fiub" and np.prod(shape) <= _LARGEST_INPUT)
            self.inputs[id(symbol)] = symbol, View.fresh(shape, _layout_order(symbol))
        return self.inputs[id(symbol)][1]

    def add(self, call: Call) -> bool:
        """Lower a call, if that can be done. Kernels that a failed attempt leaves are harmless."""
        results = outputs_of(call)
        if call.writes or not results or call.has_numbers:
            return False
        try:
            found = self.lowered(call, results)
            values = [
                lazy(value) for value in (found if isinstance(found, list | tuple) else [found])
            ]
            require(len(values) == len(results))
            for at, (symbol, value) in enumerate(zip(results, values)):
                shape = symbol.layout.shape
                require(value.size == np.prod(shape))
                if value.shape != shape:
                    values[at] = self.program.reshaped(value, shape)
                elif getattr(value, "weight", 0) > _DEEPEST_EXPRESSION:
                    values[at] = self.program.stored(value)
        except (Unsupported, AttributeError, TypeError):  # a formula may need a real array
            return False
        for symbol, value in zip(results, values):
            self.values[id(symbol)] = value.shared() if self.uses[id(symbol)] > 1 else value
        self.calls.append(call)
        return True

    def lowered(self, call: Call, results: list[Symbol]) -> Any:
        operator, all_float = call.operator, all(map(_is_float, results))
        if operator.kind is Kind.VIEW and all_float and all(map(_is_float, inputs_of(call)[:1])):
            return self.view(call)
        if (
            operator.name in LOWERINGS
            and all_float
            and Tag.dynamic_output_shape not in operator.tags
        ):
            lowering = LOWERINGS[operator.name]
            given = dict(zip((p.name for p in operator.schema.parameters), call.args))
            masks = [
                n for n, a in given.items() if isinstance(a, Symbol) and a.layout.dtype.kind == "b"
            ]
            given |= {"masks": masks, "shape": results[0].layout.shape}
            named = {name: given[name] for name in parameter_names(lowering) if name in given}
            return lowering(self.program, **map_symbols(named, self.operand))
        promoted = promoted_operands(call) if operator.kind is Kind.POINTWISE else None
        require(promoted and promoted[0] == FLOAT and results[0].layout.dtype.char in "f?")
        assert promoted
        assert operator.formula
        return operator.formula(*map_symbols(promoted[1], self.operand))

    def view(self, call: Call) -> Any:
        """The operator's own kernel finds the strides. One that may copy only ever reshapes."""
        source, *rest = call.args
        require(isinstance(source, Symbol) and not self.keeps_views)
        value, result = self.operand(source), symbols_in(call.result)[0]
        if result.twin or (
            Tag.may_return_input in call.operator.tags and result.layout.shape == value.shape
        ):
            return [value] if isinstance(call.result, list) else value
        ghosts = map_symbols(rest, lambda s: np.broadcast_to(np.float32(0), s.layout.shape))
        if Tag.may_copy in call.operator.tags:
            return self.program.reshaped(value, result.layout.shape)
        if isinstance(call.result, Symbol) and np.prod(result.layout.shape) < value.size:
            with suppress(Unsupported, RuntimeError, ValueError, IndexError):
                return restricted(value, lambda array: call.operator.run(array, *ghosts))
        view = self.program.stored(value)
        try:
            return view.through(lambda array: call.operator.run(array, *ghosts))
        except (RuntimeError, ValueError):  # `view` needs the layout that it had in the trace
            view = self.program.dense(view, _layout_order(source))
        try:
            return view.through(lambda array: call.operator.run(array, *ghosts))
        except (RuntimeError, ValueError):
            raise Unsupported from None

    def finish(self, needed: set[int], regions: list[Region]) -> list[Step]:
        """The steps that stand for the region. Views that outlive it are taken again after it."""
        after: list[Step] = []
        outputs: list[Symbol] = []
        needed = set(needed)
        made = [symbol for call in self.calls for symbol in outputs_of(call)]
        families = Counter(id(symbol.root) for symbol in made if id(symbol) in needed)

        def is_alone(view: Symbol) -> bool:
            """Nothing else of its memory outlives the region, so a copy does as well."""
            is_own = id(view.root) in self.values and families[id(view.root)] == 1
            return is_own and not self.keeps_views and _has_no_overlap(view)

        for call in reversed(self.calls):
            wanted = [symbol for symbol in outputs_of(call) if id(symbol) in needed]
            if call.is_view and not all(map(is_alone, wanted)):
                after.append(call)
                needed.update(map(id, inputs_of(call)))
                families[id(wanted[0].root)] += 1
            else:
                outputs += wanted
        views = [
            self.program.dense(self.values[id(s)], _layout_order(s)) for s in reversed(outputs)
        ][::-1]
        if not (self.program.kernels and outputs):
            return list(self.calls)
        read = {
            v.buffer for views_ in [views, *(k.views for k in self.program.kernels)] for v in views_
        }
        inputs = [(symbol, view) for symbol, view in self.inputs.values() if view.buffer in read]
        typed = [(view, symbol.layout.dtype) for view, symbol in zip(views, outputs)]
        regions.append(region := Region(self.program.kernels, [view for _, view in inputs], typed))
        operator = array_operator("native_region", region.run, len(inputs), len(outputs))
        result = outputs[0] if len(outputs) == 1 else tuple(outputs)
        call = Call(operator, [symbol for symbol, _ in inputs], result, self.calls[0].position)
        return [call, *reversed(after)]


@np.errstate(all="ignore")
def with_regions(trace: Trace) -> Trace:
    uses = Counter(
        id(s)
        for s in [*symbols_in(trace.result), *(s for step in trace.steps for s in inputs_of(step))]
    )
    remaining = Counter(uses)  # by the steps that no region has taken
    packs: dict[object, tuple[Buffer, View]] = {}
    steps: list[Step] = []
    regions: list[Region] = []
    keeps_views = any(map(_addresses_storage, trace.steps))
    builder = _Builder(uses, packs, keeps_views)
    for step in [*trace.steps, None]:
        if isinstance(step, Call) and builder.add(step):
            remaining.subtract(map(id, inputs_of(step)))
            continue
        # A step that neither needs the region nor writes can run before it.
        if not isinstance(step, Call) or step.writes or builder.computes(step):
            steps += builder.finish({key for key in builder.values if remaining[key] > 0}, regions)
            builder = _Builder(uses, packs, keeps_views)
        steps += [step] if step is not None else []
    if regions:
        library, addresses = compile_kernels(
            [kernel for region in regions for kernel in region.kernels]
        )
        arenas = Arenas(max(region.size for region in regions))
        for region in regions:
            region.link(library, addresses, arenas)
    return replace(trace, steps=live_steps(steps, trace.result))
