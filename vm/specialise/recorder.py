"""Recording tensor operators on symbols: those on constants fold, and the rest become steps."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from embervm.ops.core import types
from embervm.ops.core.modes import Mode, Modes, state, switched
from embervm.ops.core.tensor import Tensor, map_tensors
from embervm.ops.dispatch.dispatcher import direct_caller
from embervm.ops.registry.operator import Heap, Kind, Operator, Tag
from embervm.ops.registry.variants import functional_variant
from embervm.vm.ir.primitives import generated
from embervm.vm.ir.source import Position
from embervm.vm.specialise.guards import WrongGuess
from embervm.vm.specialise.trace import (
    Blind,
    Call,
    Number,
    Step,
    Symbol,
    Unspecialisable,
    inputs_of,
    is_annotated,
    map_symbols,
    symbols_in,
)

_MOST_STEPS = 20_000
_MOST_KEPT, _ALWAYS_KEPT = 16 << 20, 4096  # bytes of all examples, and of one


class Again(Exception):
    """Something was taken for a constant, but is written to or handed out."""


_OUTSIDE = "the caller's tensors"


def _picks_by_mask(operator: Operator, args: Sequence[Any]) -> bool:
    """Whether a result's shape really depends on values: indexing by integers does not."""
    masks = [
        symbols_in(arg)
        for parameter, arg in zip(operator.schema.parameters, args)
        if parameter.type is types.list_of(types.optional(types.TENSOR))
    ]
    return not masks or any(not s.is_constant and s.layout.dtype.itemsize == 1 for s in masks[0])


def _check_guess(actual: object, guessed: object) -> None:
    if actual != guessed:
        raise WrongGuess


CHECK_GUESS = generated("prim::check_guess", _check_guess, Kind.PRIMITIVE, [types.ANY] * 2, [])


def _tensors(args: Any) -> list[Symbol]:
    return [symbol for symbol in symbols_in(args) if not isinstance(symbol, Number)]


class Recorder:
    def __init__(self, entry: Modes, varying: set[Hashable]) -> None:
        self.entry = entry
        self.varying = varying  # the origins that must not be constant, from earlier attempts
        self.steps: list[Step] = []
        self.read: set[int] = set()  # the roots of the calls' operands, by `id`
        self.calls = 0
        # Unless it writes to tensors from outside, a call has no effect until its last steps.
        self.is_repeatable, self.has_effects = _OUTSIDE not in varying, False
        self.kept, self.zeros = 0, np.zeros(0, np.uint8)

    def must_vary(self, symbol: Symbol) -> None:
        if symbol.is_constant:
            self.varying.add(symbol.root.origin)
            raise Again

    def call(self, operator: Operator, args: list[Any], position: Position | None) -> Any:
        args = map_symbols(args, lambda symbol: symbol.latest)
        is_open = operator.kind is Kind.POINTWISE  # any other's shapes may depend on its numbers
        args = map_tensors(
            args, lambda n: n if is_open and not n.is_guessed else self.guess(n), Number
        )
        operands = _tensors(args)
        is_constant = all(symbol.is_constant for symbol in symbols_in(args))
        if not operator.is_dispatched:  # it gives numbers, not tensors
            arrays = map_symbols(args, lambda symbol: symbol.example._array)
            with suppress(Unspecialisable):
                return operator.run(
                    *(arrays if is_constant else map_tensors(arrays, Blind, np.ndarray))
                )
            return self.number(operator, args, position)
        self.calls += 1
        self.check(operator, args, operands, is_constant)
        if symbols_in([args[at] for at in operator.written]) and operator.is_active(args):
            return self.write(operator, args, is_constant, position)
        return self.compute(operator, args, is_constant, position)

    def number(self, operator: Operator, args: list[Any], position: Position | None) -> Number:
        """Record a call that gives one number, and has no effect."""
        if not isinstance(example := self.run(operator, args), int | float | complex):
            raise Unspecialisable
        call = Call(operator, args, Number(example, self.guess), position)
        call.may_fail = Tag.never_raises not in operator.tags and not isinstance(example, bool)
        self.read.update(id(symbol.root) for symbol in inputs_of(call))
        self.steps.append(call)
        number: Number = call.result
        return number

    def guess(self, number: Number) -> Any:
        """Take the number to be what it is in this call. A float is not likely to be so again."""
        if not number.is_guessed:
            if self.has_effects or not isinstance(number.example, int):
                raise Unspecialisable
            self.steps.append(Call(CHECK_GUESS, [number, number.example], (), None, may_fail=True))
            number.is_guessed = True
        return number.example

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
        operands, origin = _tensors(args), self.calls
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
        """Examples live until the trace ends, so after a while large ones share a block of zeros.

        Only guesses depend on their values, and a guess may be wrong.
        """
        array, size = tensor._array, tensor._array.nbytes
        is_whole = array.base is None or getattr(array.base, "nbytes", 0) == size
        self.kept += size
        if self.kept > _MOST_KEPT and size > _ALWAYS_KEPT and is_whole:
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
        self.record(Call(operator, args, target, position, writes=True))
        if root.is_external and self.is_repeatable:
            self.varying.add(_OUTSIDE)
            raise Again
        if root.is_external:
            self.has_effects = True
        elif self.kept <= _MOST_KEPT:  # no layout changes, but guesses need the values
            self.run(operator, args)
        return target

    def record(self, call: Call) -> None:
        varying = [symbol for symbol in symbols_in(call.args) if not symbol.is_constant]
        has_integers = any(symbol.layout.dtype.kind in "iu" for symbol in varying)
        is_total = call.operator.kind in (Kind.POINTWISE, Kind.REDUCTION) and not has_integers
        call.may_fail = call.has_numbers or not (call.is_view or is_total)
        if not (call.is_view or call.writes):
            call.args = map_symbols(call.args, lambda symbol: symbol.twin or symbol)
        self.read.update(id(symbol.root) for symbol in inputs_of(call))
        self.steps.append(call)


def _shares(tensor: Tensor, other: Tensor) -> bool:
    return tensor is other or (tensor._storage is not None and tensor._storage is other._storage)
