"""Recording tensor operators on symbols: those on constants fold, and the rest become steps."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from embervm.ops import types
from embervm.ops.dispatch import direct_caller
from embervm.ops.modes import Mode, Modes, state, switched
from embervm.ops.operator import Heap, Kind, Operator, Tag
from embervm.ops.tensor import Tensor, map_tensors
from embervm.ops.variants import functional_variant
from embervm.vm.source import Position
from embervm.vm.specialise.trace import (
    Blind,
    Call,
    Step,
    Symbol,
    Unspecialisable,
    inputs_of,
    is_annotated,
    map_symbols,
    symbols_in,
)

_MOST_STEPS = 20_000
_LARGEST_KEPT = 1 << 14  # bytes of an example


class Again(Exception):
    """A tensor was taken for a constant, but is written to or handed out."""


def _picks_by_mask(operator: Operator, args: Sequence[Any]) -> bool:
    """Whether a result's shape really depends on values: indexing by integers does not."""
    masks = [
        symbols_in(arg)
        for parameter, arg in zip(operator.schema.parameters, args)
        if parameter.type is types.list_of(types.optional(types.TENSOR))
    ]
    return not masks or any(not s.is_constant and s.layout.dtype.itemsize == 1 for s in masks[0])


class Recorder:
    def __init__(self, entry: Modes, varying: set[Hashable]) -> None:
        self.entry = entry
        self.varying = varying  # the origins that must not be constant, from earlier attempts
        self.steps: list[Step] = []
        self.read: set[int] = set()  # the roots of the calls' operands, by `id`
        self.calls = 0
        self.zeros = np.zeros(0, np.uint8)

    def must_vary(self, symbol: Symbol) -> None:
        if symbol.is_constant:
            self.varying.add(symbol.root.origin)
            raise Again

    def call(self, operator: Operator, args: list[Any], position: Position | None) -> Any:
        args = map_symbols(args, lambda symbol: symbol.latest)
        operands = symbols_in(args)
        is_constant = all(symbol.is_constant for symbol in operands)
        if not operator.is_dispatched:  # it gives numbers, not tensors
            arrays = map_symbols(args, lambda symbol: symbol.example._array)
            return operator.run(
                *(arrays if is_constant else map_tensors(arrays, Blind, np.ndarray))
            )
        self.calls += 1
        self.check(operator, args, operands, is_constant)
        if symbols_in([args[at] for at in operator.written]) and operator.is_active(args):
            return self.write(operator, args, is_constant, position)
        return self.compute(operator, args, is_constant, position)

    def check(
        self, operator: Operator, args: list[Any], operands: list[Symbol], is_constant: bool
    ) -> None:
        modes = state.modes
        draws = Tag.nondeterministic_seeded in operator.tags and operator.is_active(args)
        is_taped = modes.records and any(s.root.example.requires_grad for s in operands)
        if (
            modes.layered
            or modes.inference != self.entry.inference
            or self.calls > _MOST_STEPS
            or draws
            or is_taped
            or not operator.writes.isdisjoint(Heap)
            or Tag.inplace_view in operator.tags
            or (
                Tag.dynamic_output_shape in operator.tags
                and not is_constant
                and _picks_by_mask(operator, args)
            )
        ):
            raise Unspecialisable

    def run(self, operator: Operator, args: list[Any]) -> Any:
        with switched(Mode.GRAD, False):
            return direct_caller(operator)(*map_symbols(args, lambda symbol: symbol.example))

    def compute(
        self, operator: Operator, args: list[Any], is_constant: bool, position: Position | None
    ) -> Any:
        operands, origin = symbols_in(args), self.calls
        is_constant = is_constant and origin not in self.varying
        made: list[Symbol] = []

        def symbol_for(tensor: Tensor) -> Symbol:
            if is_annotated(tensor):
                raise Unspecialisable
            source = next((s for s in operands if _shares(tensor, s.example)), None)
            if source and tensor is source.example:
                return source
            constant = source.is_constant if source else is_constant
            if source and constant and not is_constant:
                self.must_vary(source)
            if not (source or constant):
                self.forget_values(tensor)
            made.append(symbol := Symbol(tensor, origin, constant, source and source.root))
            if source:
                source.root.has_views = True
                symbol.shift = tensor._array.ctypes.data - source.example._array.ctypes.data
                if not symbol.shift and symbol.layout == source.layout:
                    symbol.twin = source.twin or source
            return symbol

        result = self.run(operator, args)
        symbols = map_tensors(result, symbol_for)
        if made and not is_constant:
            if len(made) < len(symbols_in(symbols)):
                raise Unspecialisable  # some results are inputs, and some are not
            is_view = any(symbol.root is not symbol for symbol in made)
            self.record(Call(operator, args, symbols, position, is_view=is_view))
        return list(symbols) if isinstance(symbols, list) else symbols

    def forget_values(self, tensor: Tensor) -> None:
        """Examples live until the trace ends, so large ones share one block of zeros."""
        array, size = tensor._array, tensor._array.nbytes
        is_whole = array.base is None or getattr(array.base, "nbytes", 0) == size
        if size > _LARGEST_KEPT and is_whole:
            if size > len(self.zeros):
                self.zeros = np.zeros(max(size, 2 * len(self.zeros)), np.uint8)
            storage = np.frombuffer(self.zeros[:size].data, np.uint8)  # which ends where it did
            tensor._array = np.ndarray(array.shape, array.dtype, storage, 0, array.strides)

    def write(
        self, operator: Operator, args: list[Any], is_constant: bool, position: Position | None
    ) -> Any:
        target = args[0]
        if operator.written != (0,) or not isinstance(target, Symbol):
            raise Unspecialisable
        root = target.root
        if not (root.is_external or root.has_views) and operator.takes_arrays:
            # Nothing else can see the old values, so the result simply takes their place.
            value = self.compute(functional_variant(operator), args, is_constant, position)
            if value.layout == target.layout and value.root is value:
                target.successor = None if value is target else value
                return value
        if is_constant and not root.is_external and root.origin not in self.varying:
            if id(root) in self.read:
                self.must_vary(target)  # a step has yet to read the old values
            self.run(operator, args)
            return target
        self.must_vary(target)
        self.record(
            Call(operator, args, target, position, writes=True)
        )  # not run: no layout changes
        return target

    def record(self, call: Call) -> None:
        is_simple = call.is_view or call.operator.kind is Kind.POINTWISE
        varying = [symbol for symbol in symbols_in(call.args) if not symbol.is_constant]
        has_integers = any(symbol.layout.dtype.kind in "iu" for symbol in varying)
        call.may_fail = call.operator.kind is Kind.COMPOSITE or (has_integers and not is_simple)
        if not (call.is_view or call.writes):
            call.args = map_symbols(call.args, lambda symbol: symbol.twin or symbol)
        self.read.update(id(symbol.root) for symbol in inputs_of(call))
        self.steps.append(call)


def _shares(tensor: Tensor, other: Tensor) -> bool:
    return tensor is other or (tensor._storage is not None and tensor._storage is other._storage)
