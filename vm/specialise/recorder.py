"""The dispatcher's last layer during a recording: operators on meta tensors become nodes.

Every call also runs on the examples. So the kernel itself checks the arguments, and shows the
dtype, order in memory and aliasing that a cold call gives. The formula adds the symbolic sizes.
"""

from __future__ import annotations

import hashlib
from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import Any, NoReturn

from embervm.ops.core import tape, types
from embervm.ops.core.dtypes import is_inexact
from embervm.ops.core.modes import Modes, recorded_by, state
from embervm.ops.core.tensor import Tensor, box_alias, map_tensors, storage_of, tensors_in
from embervm.ops.dispatch.dispatcher import is_tracked
from embervm.ops.dispatch.unboxed import undispatched, untaped
from embervm.ops.registry.opaque import Opaque as PackedObject
from embervm.ops.registry.operator import Heap, Kind, Operator, Tag
from embervm.ops.registry.table import lookup
from embervm.ops.symbolic.dims import Dim, NotSymbolic, Scalar, example, same
from embervm.ops.symbolic.layouts import Layout
from embervm.ops.symbolic.loops import Check, Constant, Expr, Input, can_store, topological
from embervm.vm.ir.graph import Value
from embervm.vm.native.tensor.memory import shared
from embervm.vm.specialise.failures import Refusal
from embervm.vm.specialise.formulas import expand
from embervm.vm.specialise.guesses import example_of, parts_of
from embervm.vm.specialise.history import History
from embervm.vm.specialise.results import Measurer
from embervm.vm.specialise.symbols import (
    Call,
    Formula,
    Memory,
    MetaArray,
    Symbol,
    meta_of,
    meta_tensor,
)
from embervm.vm.specialise.values import Opaque

# What code that was written for arrays and numbers raises on meeting a symbol.
UNSUPPORTED = (NotSymbolic, TypeError, AttributeError)
_PRESENT = "unchecked_cast", types.TENSOR  # of an optional result
_MOST_TERMS = 24  # of a size; a longer one, as of many joined parts, is read from the result


def _digest(*parts: object) -> str:
    return hashlib.blake2b(repr(parts).encode(errors="replace"), digest_size=16).hexdigest()


def _are_constant(args: Sequence[object]) -> bool:
    parts = parts_of(list(args), (Tensor, Dim, Scalar))
    return all(isinstance(x, Tensor) and meta_of(x).symbol.known is not None for x in parts)


class Unrecorded(tape.Node):
    """The history of an operator that could not be taken apart. Only its edges are known."""

    def backward(self, grads: tape.Gradients, needed: Sequence[bool]) -> NoReturn:
        raise NotSymbolic("a derivative on its way cannot be recorded")


class Recorder(Measurer):
    def __init__(self, history: History, entry: Modes) -> None:
        super().__init__(history)
        self.entry = entry
        self.calls = self.writes = 0
        self.host: set[Memory] = set()  # of 0-d tensors that are computed from numbers alone
        self.loose: dict[int, tuple[Tensor, Tensor]] = {}
        self.heeds_gradients = False

    def query(self, operator: Operator, args: Sequence[Any]) -> Any:
        """A call that gives numbers. Those that follow from forms and constants need no node."""
        args = map_tensors(args, self.meta)
        real = self.run(operator, example_of(args))
        if _are_constant(args):
            return real
        try:
            found = operator.run(*map_tensors(args, meta_of))
        except UNSUPPORTED:
            return self.number(operator, args, real)
        return found if example_of(found) == real else self.number(operator, args, real)

    def external(self, symbol: Symbol, tensor: Tensor) -> Tensor:
        meta = meta_tensor(symbol, box_alias(tensor._array, tensor))
        meta._requires_grad = tensor.requires_grad
        return meta

    def meta(self, tensor: Tensor) -> Tensor:
        """A real tensor was made on the way, by code that the dispatcher did not see."""
        if isinstance(tensor._array, MetaArray):
            return tensor
        if tensor.requires_grad:
            raise Refusal("it makes a tensor that requires a gradient", self.site)
        if id(tensor) not in self.loose:
            copy = self.record(lookup("aten::clone"), [self.fixed(tensor, None), None])
            self.loose[id(tensor)] = tensor, copy
        return self.loose[id(tensor)][1]

    def fixed(self, tensor: Tensor, key: Hashable) -> Tensor:
        """A tensor whose values no call will find changed."""
        constant, array = self.constant(tensor, types.TENSOR), tensor._array
        assert constant.node
        layout = Layout(array.shape, tuple(step // array.itemsize for step in array.strides))
        constant.node.outputs = [symbol := Symbol(constant.node, array.dtype, layout, Memory(True))]
        symbol.constant = Constant(array, key)
        return self.external(symbol, tensor)

    def whole(self, operator: Operator, args: Sequence[Any]) -> Any:
        """Record a tracked call as one node, where the way through autograd has failed."""
        result = self.record(operator, args)
        given = tensors_in(tuple(args))
        history = Unrecorded([tape.edge_to(tensor) for tensor in given], len(tensors_in(result)))
        for index, tensor in enumerate(tensors_in(result)):
            if is_inexact(tensor._array.dtype) and not any(tensor is each for each in given):
                tape.attach(tensor, history, index)
        return result

    def record(self, operator: Operator, args: Sequence[Any]) -> Any:
        args = map_tensors(list(args), self.meta)
        if parts_of(args, Opaque):
            raise Refusal(f"{operator.name} takes a list whose length changes", self.site)
        examples = example_of(args)
        target = self.written(operator, args, examples)
        operands = {id(t): t for t in tensors_in(args)}.values()
        plain = untaped(operator) if self.entry.records else undispatched(operator)
        node = Call(self.arguments(operator, args), detail=plain)
        node.is_taped = state.modes.records and is_tracked(operator, args) and operator.grads != {}
        is_constant = not target and _are_constant(args)
        result = self.run(operator, examples)
        self.calls += 1
        real = tensors_in(result)
        gives_others = bool(parts_of(result, (int, float, str, type(None))))
        if gives_others or not (real or target):
            if is_constant and not real:
                return result
            raise Refusal(f"{operator.name} gives more than tensors", self.site)
        self.add_formula(node, operator, args, real)  # a constant may yet be written to
        if target:
            return self.write(node, args[0], operands)
        if operator.kind is Kind.COMPOSITE and node.reason and not (node.formula or is_constant):
            with suppress(NotSymbolic):
                return self.in_parts(operator, args, real)
        made = [self.result(node, at, each, operands) for at, each in enumerate(real)]
        if node.results and len(node.results) < len(made):
            raise Refusal(f"{operator.name} gives some of its operands back", self.site)
        if node.results:
            self.finish(node, result, args, made, is_constant)
        elif any(p.name == "memory_format" for p in operator.schema.parameters):
            _ = meta_of(made[0]).flags.c_contiguous  # for the guards under which it needs no copy
        tensors = iter(made)
        return map_tensors(result, lambda _: next(tensors))

    def in_parts(self, operator: Operator, args: Sequence[Any], real: list[Tensor]) -> object:
        """Record what a composite calls, so that only some of that need stay with NumPy."""
        start = len(self.block.nodes)
        try:
            with recorded_by(self, plain=True):
                result = map_tensors(operator.run(*args), self.meta)
        except (*UNSUPPORTED, Refusal, RuntimeError, ValueError, IndexError) as error:
            for node in self.block.nodes[start:]:
                if isinstance(node, Call):
                    node.may_fail = False  # the whole call stands for it
            raise NotSymbolic(str(error)) from error
        found = [tensor.shape for tensor in tensors_in(example_of(result))]
        assert found == [tensor.shape for tensor in real], operator
        return result

    def written(self, operator: Operator, args: Sequence[Any], examples: Sequence[Any]) -> bool:
        """Whether the call writes to its first argument. Any other effect is refused."""
        name, is_active = operator.name, operator.is_active(examples)
        targets = tensors_in([args[at] for at in operator.written]) if is_active else []
        if Tag.nondeterministic_seeded in operator.tags and is_active:
            raise Refusal(f"{name} draws random numbers", self.site)
        if any(meta_of(target).symbol.memory.is_external for target in targets):
            raise Refusal(f"{name} writes to a tensor from outside", self.site)
        is_plain = not targets or (operator.written == (0,) and isinstance(args[0], Tensor))
        if not (is_plain and operator.writes.isdisjoint(Heap)) or Tag.inplace_view in operator.tags:
            raise Refusal(f"{name} has an effect", self.site)
        if state.modes.inference != self.entry.inference:
            outermost = self.site._replace(path=self.site.path[:1])
            raise Refusal("inference mode changes on the way", outermost)
        if operator.active and not is_active and parts_of(operator.named(args), Scalar):
            raise Refusal(f"whether {name} has an effect depends on a float", self.site)
        return bool(targets)

    def add_formula(
        self, node: Call, operator: Operator, args: Sequence[Any], real: list[Tensor]
    ) -> None:
        operands: dict[Input, Symbol] = {}

        def operand(tensor: Tensor) -> Expr:
            symbol = meta_of(tensor).symbol
            is_first = tensor is args[0] and (operator.written or operator.sources[:1] == (0,))
            if symbol.number is not None and not (symbol.memory.is_written or is_first):
                return symbol.number
            if symbol.known is not None and not (symbol.layout.shape or is_first):
                return Constant(symbol.known.array.copy())
            operands[placeholder := Input(symbol.layout.shape, symbol.dtype)] = symbol
            return placeholder

        try:
            results = parts_of(expand(operator, map_tensors(args, operand)), Expr)
        except UNSUPPORTED as error:
            node.reason = str(error)
            return
        found = [(each.dtype, tuple(map(example, each.shape))) for each in results]
        assert found == [(t._array.dtype, t._array.shape) for t in real], (operator, found)
        sizes = (n for each in results for n in each.shape if isinstance(n, Dim))
        if any(len(size.terms) > _MOST_TERMS for size in sizes):
            node.reason = "its size is the sum of too many others"
            return
        nodes = topological(results)
        checks: list[Expr] = [each for each in nodes if isinstance(each, Check)]
        node.formula = Formula(operands, results, checks)
        arrays = [*(each for each in nodes if isinstance(each, Input | Constant)), *results]
        if unstorable := [each.dtype for each in arrays if not can_store(each.dtype)]:
            node.reason = f"there is no machine code for {unstorable[0]}"
        elif any(same(n, 0) for each in arrays for n in each.shape):
            node.reason = "a tensor is empty"

    def write(self, node: Call, target: Tensor, operands: Any) -> Tensor:
        node.target = symbol = meta_of(target).symbol
        if meta_of(target).example._array.dtype != symbol.dtype:
            raise Refusal(f"{node.detail.name} changes the scale of a tensor", self.site)
        memory = symbol.memory
        layout = Layout.dense(symbol.anchor.layout.shape, symbol.anchor.layout.order)
        for rule in symbol.views:
            layout = layout and layout.viewed(rule)  # type: ignore[assignment]
        if not layout:
            node.reason = node.reason or "it writes through a view that needs its exact layout"
        memory.is_read_early |= memory.is_read
        for each in operands:
            meta_of(each).symbol.memory.is_read |= each is not target
        memory.is_written, node.may_fail = True, not node.formula or bool(node.formula.checks)
        node.outputs = [Value(result.type, node) for result in node.detail.schema.results]
        self.emit(node)
        self.writes += 1
        storage_of(target).version += 1
        return target

    def result(self, node: Call, at: int, real: Tensor, operands: Any) -> Tensor:
        expression = node.formula.results[at] if node.formula else None
        for operand in operands:
            if real is meta_of(operand).example:
                given: Tensor = operand
                return given
        sharing = (t for t in operands if real._storage is storage_of(meta_of(t).example))
        if (source := next(sharing, None)) is None:
            symbol = Symbol(node, real._array.dtype, Layout((), ()), Memory(False))
            node.results.append(symbol)
            if expression is not None:
                self.lay_out(symbol, real, expression, node)
            return meta_tensor(symbol, real)
        symbol = self.view(node, meta_of(source), expression, real._array)
        node.results.append(symbol)
        return meta_tensor(symbol, real, source)

    def finish(
        self, node: Call, result: object, args: Sequence[Any], made: list[Tensor], is_constant: bool
    ) -> None:
        operator = node.detail.origin
        symbols = node.results
        read = [meta_of(t).symbol for t in tensors_in(args)]
        parts = [result] if len(operator.schema.results) == 1 else result
        self.define_outputs(node, parts)  # type: ignore[arg-type]
        are_views = [any(symbol.memory is each.memory for each in read) for symbol in symbols]
        for each in read:
            each.memory.is_read = True
        if any(are_views):
            if not all(are_views):
                raise Refusal(f"only some results of {operator.name} are views", self.site)
            node.is_cheap = all(symbol.anchor is not symbol for symbol in symbols)
            node.formula = None
            node.reason = node.reason or f"{operator.name} has no rule for views"
        elif not node.formula:
            node.may_fail = not is_constant and Tag.never_raises not in operator.tags
            for at, tensor in enumerate(made):
                self.measure(node, at, tensor, args, is_constant)
        elif not any(each.layout.shape for each in (*read, *symbols)) and all(
            each.number is not None or each.known is not None or each.memory in self.host
            for each in read
        ):
            node.formula, node.reason = None, "it computes with sizes"
            self.host.update(symbol.memory for symbol in symbols)
        else:
            node.may_fail = bool(node.formula.checks)
        if is_constant:
            self.fold(operator, args, made, are_shared=not any(are_views))

    def fold(
        self, operator: Operator, args: Sequence[Any], made: list[Tensor], are_shared: bool
    ) -> None:
        """What is computed from weights alone has a key, by which variants share it."""
        constants = [meta_of(tensor).symbol.constant for tensor in tensors_in(args)]
        keys = [constant is not None and constant.key for constant in constants]
        has_key = keys and all(keys) and not parts_of(args, PackedObject)
        for at, meta in enumerate(map(meta_of, made)):
            array, given = meta.example._array, map_tensors(args, lambda _: None)
            key = _digest(operator.full_name, keys, given, at) if has_key else None
            kept = shared(key, lambda array=array: array.copy("K")) if key and are_shared else array  # type: ignore[misc]
            meta.symbol.constant = Constant(kept, key)

    def define_outputs(self, node: Call, parts: Sequence[object]) -> None:
        """Give the node its symbols as outputs, or unpack them from the lists that it gives."""
        symbols = iter(node.results)
        node.outputs = [Value(result.type, node) for result in node.detail.schema.results]
        self.emit(node)
        for at, part in enumerate(parts):
            if isinstance(part, Tensor) and node.outputs[at].type is types.TENSOR:
                node.outputs[at] = next(symbols)
            elif count := len(tensors_in(part)):
                how = ("ListUnpack", count) if isinstance(part, list | tuple) else _PRESENT
                unpacking = self.primitives(how[0], [node.outputs[at]], how[1])[0].node
                assert unpacking
                unpacking.outputs = [next(symbols) for _ in range(count)]
                for symbol in unpacking.outputs:
                    symbol.node = unpacking
