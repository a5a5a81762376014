"""The dispatcher's last layer during a recording: operators on meta tensors become nodes.

Every call also runs on the examples. So the kernel itself checks the arguments, and shows the
dtype, order in memory and aliasing that a cold call gives. The formula adds the symbolic sizes.
"""

from __future__ import annotations

import hashlib
import operator as python
from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import Any, NoReturn

from embervm.ops.core import tape, types
from embervm.ops.core.dtypes import Array, is_inexact
from embervm.ops.core.modes import Modes, recorded_by, state
from embervm.ops.core.tensor import (
    Tensor,
    box_alias,
    map_tensors,
    storage_of,
    tensors_in,
)
from embervm.ops.dispatch.dispatcher import direct_caller, is_tracked
from embervm.ops.dispatch.unboxed import undispatched
from embervm.ops.registry.opaque import Opaque as PackedObject
from embervm.ops.registry.operator import Heap, Kind, Operator, Tag
from embervm.ops.registry.table import lookup
from embervm.ops.symbolic.dims import (
    LARGEST,
    Dim,
    Guard,
    NotSymbolic,
    Scalar,
    Scope,
    Stage,
    atoms_of,
    example,
    is_static,
    same,
)
from embervm.ops.symbolic.layouts import Affine, Layout, Reshape
from embervm.ops.symbolic.loops import (
    Check,
    Constant,
    Expr,
    Input,
    Number,
    View,
    can_store,
    topological,
)
from embervm.vm.engines.templates import define
from embervm.vm.ir.graph import Value
from embervm.vm.native.tensor.memory import shared
from embervm.vm.specialise.failures import GuardFailure, Refusal, Site
from embervm.vm.specialise.formulas import expand
from embervm.vm.specialise.history import History
from embervm.vm.specialise.symbols import (
    Call,
    Formula,
    Memory,
    MetaArray,
    Symbol,
    dense_layout,
    meta_of,
    meta_tensor,
)
from embervm.vm.specialise.values import GraphBuilder, Opaque

# What code that was written for arrays and numbers raises on meeting a symbol.
UNSUPPORTED = (NotSymbolic, TypeError, AttributeError)
_LONGEST_CHAIN = 32  # views of views
_PRESENT = "unchecked_cast", types.TENSOR  # of an optional result
_MOST_TERMS = 24  # of a size; a longer one, as of many joined parts, is read from the result


def example_of(thing: Any) -> Any:
    def real(part: Tensor | Dim | Scalar) -> object:
        return meta_of(part).example if isinstance(part, Tensor) else part.example

    return map_tensors(thing, real, (Tensor, Dim, Scalar))


def _parts(thing: object, kind: type | tuple[type, ...]) -> list[Any]:
    found: list[Any] = []
    map_tensors(thing, found.append, kind)
    return found


def _digest(*parts: object) -> str:
    return hashlib.blake2b(repr(parts).encode(errors="replace"), digest_size=16).hexdigest()


class Unrecorded(tape.Node):
    """The history of an operator that could not be taken apart. Only its edges are known."""

    def backward(self, grads: tape.Gradients, needed: Sequence[bool]) -> NoReturn:
        raise NotSymbolic("a derivative on its way cannot be recorded")


class Recorder(GraphBuilder):
    def __init__(self, history: History, entry: Modes) -> None:
        super().__init__()
        self.history, self.entry = history, entry
        self.scope = Scope(self.guard)
        self.site = Site()
        self.entry_guards: list[tuple[Guard, Site]] = []
        self.guesses = self.checks = self.calls = self.writes = 0
        self.host: set[Memory] = set()  # of 0-d tensors that are computed from numbers alone
        self.loose: dict[int, tuple[Tensor, Tensor]] = {}
        self.heeds_gradients = False

    # Guards

    def guard(self, guard: Guard) -> None:
        if guard.dim.stage is Stage.ENTRY:
            self.entry_guards.append((guard, self.site))
        else:
            inputs, names, (text,) = self.on_sizes([guard.dim])
            self.expect(f"{text} {guard.relation} 0", names, inputs)

    def expect(self, condition: str, names: Sequence[str], inputs: Sequence[Value]) -> None:
        known: dict[str, object] = {"failure": GuardFailure, "site": self.site}
        self.helper(
            "guard",
            define(names, [f"if not ({condition}): raise failure(site)"], known),
            inputs,
            [],
        )
        self.guesses += 1

    # Numbers

    def query(self, operator: Operator, args: Sequence[Any]) -> Any:
        """A call that gives numbers. Those that follow from forms and constants need no node."""
        args = map_tensors(args, self.meta)
        real, tensors = self.run(operator, example_of(args)), tensors_in(tuple(args))
        if not _parts(args, (Dim, Scalar)) and all(
            meta_of(t).symbol.known is not None for t in tensors
        ):
            return real
        try:
            found = operator.run(*map_tensors(args, meta_of))
        except UNSUPPORTED:
            return self.number(operator, args, real)
        return found if example_of(found) == real else self.number(operator, args, real)

    def number(self, operator: Operator, args: Sequence[Any], real: object) -> bool | int | Scalar:
        """Record a call that gives one number. A truth value is guessed to stay what it is."""
        if type(real) not in (bool, int, float):
            raise Refusal(f"{operator.name} gives a {type(real).__name__} that changes", self.site)
        (value,) = self.apply(operator, self.arguments(operator, args))
        if isinstance(real, bool):
            self.expect(f"n is {real}", ["n"], [value])
            return real
        if value.type is types.NUMBER:
            self.expect(f"type(n) is {type(real).__name__}", ["n"], [value])
            self.guesses -= 1
        if isinstance(real, float):
            self.numbers[scalar := Scalar(real)] = self.fitted(value, types.FLOAT)
            return scalar
        assert isinstance(real, int)
        variable = self.scope.variable(real, -(2**63), 2**63 - 1, Stage.BODY)
        self.numbers[variable] = self.fitted(value, types.INT)
        return variable.dim

    def guess(self, tensor: Tensor) -> bool:
        truth = lookup("aten::is_nonzero")
        return bool(self.number(truth, [tensor], self.run(truth, example_of([tensor]))))

    def arguments(self, operator: Operator, args: Sequence[Any]) -> list[Value]:
        wanted = [parameter.type for parameter in operator.schema.parameters]
        wanted += [types.ANY] * (len(args) - len(wanted))
        return list(map(self.argument, args, wanted))

    def run(self, operator: Operator, examples: Sequence[Any]) -> Any:
        try:
            with recorded_by(None, plain=True):
                return direct_caller(operator)(*examples)
        except Exception as error:  # the call's own, which the general code will raise again
            raise Refusal(f"the call raised {type(error).__name__}") from error

    # Tensors

    def external(self, symbol: Symbol, tensor: Tensor) -> Tensor:
        if tensor._array.dtype.metadata:
            raise Refusal("nested tensors are not specialised")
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
            self.loose[id(tensor)] = (
                tensor,
                self.record(lookup("aten::clone"), [self.fixed(tensor, None), None]),
            )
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
        if _parts(args, Opaque):
            raise Refusal(f"{operator.name} takes a list whose length changes", self.site)
        examples = example_of(args)
        target = self.written(operator, args, examples)
        operands = {id(t): t for t in tensors_in(args)}.values()
        node = Call(self.arguments(operator, args), detail=undispatched(operator))
        node.is_taped = state.modes.records and is_tracked(operator, args) and operator.grads != {}
        is_constant = not (target or _parts(args, (Dim, Scalar)))
        is_constant = is_constant and all(meta_of(t).symbol.known is not None for t in operands)
        result = self.run(operator, examples)
        self.calls += 1
        real = tensors_in(result)
        if len(_parts(result, (Tensor, int, float, str, type(None)))) > len(real) or not (
            real or target
        ):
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
            raise Refusal(
                "inference mode changes on the way", Site(self.site.path[:1], self.site.position)
            )
        if operator.active and not is_active and _parts(operator.named(args), Scalar):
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
            results = _parts(expand(operator, map_tensors(args, operand)), Expr)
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
        node.formula = Formula(
            operands, results, [each for each in nodes if isinstance(each, Check)]
        )
        arrays = [
            each for each in nodes if isinstance(each, Input | Constant) or each in set(results)
        ]
        if unstorable := [each.dtype for each in arrays if not can_store(each.dtype)]:
            node.reason = f"there is no machine code for {unstorable[0]}"
        elif any(same(n, 0) for each in arrays for n in each.shape):
            node.reason = "a tensor is empty"

    def write(self, node: Call, target: Tensor, operands: Any) -> Tensor:
        node.target = symbol = meta_of(target).symbol
        if meta_of(target).example._array.dtype != symbol.dtype:
            raise Refusal(f"{node.detail.name} changes the scale of a tensor", self.site)
        memory, layout = (
            symbol.memory,
            Layout.dense(symbol.anchor.layout.shape, symbol.anchor.layout.order),
        )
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
            if real._array.dtype.metadata:
                raise Refusal("nested tensors are not specialised", self.site)
            symbol = Symbol(node, real._array.dtype, Layout((), ()), Memory(False))
            node.results.append(symbol)
            if expression is not None:
                self.lay_out(symbol, real, expression, node)
            return meta_tensor(symbol, real)
        symbol = self.view(node, meta_of(source), expression, real._array)
        node.results.append(symbol)
        return meta_tensor(symbol, real, source)

    def lay_out(self, symbol: Symbol, real: Tensor, expression: Expr, node: Call) -> None:
        assert node.formula
        shape, sources = expression.shape, node.formula.operands
        layout = dense_layout(real._array, shape)
        if layout is None:
            node.reason, layout = "its kernel leaves gaps in its result", Layout.dense(shape)
        self.follow(expression, sources)  # for the guards under which a reshape needs its copy
        if any(each.layout.order != sorted(each.layout.order) for each in sources.values()):
            for n in shape:  # a size of 1 hides which order the example has
                _ = example(n) > 1 or n <= 1
        symbol.layout = layout
        symbol.number = expression if isinstance(expression, Number) else None

    def follow(
        self, expression: Expr | None, sources: dict[Input, Symbol]
    ) -> tuple[Layout, list[Affine | Reshape]] | None:
        """If the expression is views of an operand that need no copy: its layout, and those."""
        views: list[Affine | Reshape] = []
        while isinstance(expression, View):
            views, expression = [expression.rule, *views], expression.operands[0]
        if not isinstance(expression, Input):
            return None
        layout: Layout | None = sources[expression].layout
        for rule in views:
            layout = layout and layout.viewed(rule, python.eq)
        return (layout, views) if layout else None

    def view(self, node: Call, source: MetaArray, expression: Expr | None, array: Array) -> Symbol:
        base, strides = source.symbol, tuple(step // array.itemsize for step in array.strides)
        found = self.follow(expression, node.formula.operands) if node.formula else None
        symbol = Symbol(node, array.dtype, Layout(array.shape, strides), base.memory)
        if found:
            symbol.layout = found[0]
            symbol.number = base.number if not symbol.layout.shape else None
            if len(base.views) < _LONGEST_CHAIN:
                symbol.anchor, symbol.views = base.anchor, (*base.views, *found[1])
        elif not is_static(*base.layout.shape, *base.layout.strides) or not all(
            v.is_constant or isinstance(v, Symbol) for v in node.inputs
        ):
            raise Refusal(f"{node.detail.name} has no rule for sizes that change", self.site)
        return symbol

    def finish(
        self, node: Call, result: object, args: Sequence[Any], made: list[Tensor], is_constant: bool
    ) -> None:
        operator, symbols, read = (
            node.detail.origin,
            node.results,
            [meta_of(t).symbol for t in tensors_in(args)],
        )
        parts = [result] if len(operator.schema.results) == 1 else result
        self.define_outputs(node, parts)  # type: ignore[arg-type]
        are_views = [any(symbol.memory is each.memory for each in read) for symbol in symbols]
        for each in read:
            each.memory.is_read = True
        if any(are_views):
            if not all(are_views):
                raise Refusal(f"only some results of {operator.name} are views", self.site)
            node.is_cheap = all(symbol.anchor is not symbol for symbol in symbols)
            node.formula, node.reason = (
                None,
                node.reason or f"{operator.name} has no rule for views",
            )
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
        has_key = keys and all(keys) and not _parts(args, PackedObject)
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

    def measure(
        self, node: Call, at: int, tensor: Tensor, args: Sequence[Any], is_constant: bool
    ) -> None:
        """The sizes of a kernel's result are guessed from its operands', or else read from it."""
        operator, meta = node.detail.origin, meta_of(tensor)
        array, symbol = meta.example._array, meta.symbol
        given = [
            *_parts(args, Dim),
            *(n for t in tensors_in(args) for n in meta_of(t).shape if isinstance(n, Dim)),
        ]
        is_dynamic = Tag.dynamic_output_shape in operator.tags
        is_fixed = not (
            given or is_dynamic or _parts(args, Scalar) or operator.kind is Kind.COMPOSITE
        )
        shape: list[int] = list(array.shape)
        if not (is_constant or is_fixed):
            keys = [(*self.site.path[-1:], operator, at, dim) for dim in range(array.ndim)]
            fresh, fixed = (
                [],
                {n for t in tensors_in(args) for n in meta_of(t).shape if is_static(n)},
            )
            for dim, (key, n) in enumerate(zip(keys, array.shape)):
                is_found = is_dynamic or (n not in fixed and any(a.stage for a in atoms_of(given)))
                if key in self.history.varying or (is_found and not dim):
                    fresh.append((dim, variable := self.scope.variable(n, 0, LARGEST, Stage.BODY)))
                    shape[dim] = variable.dim
                else:
                    shape[dim] = next((size for size in given if example(size) == n), n)
            self.check_shape(symbol, shape, fresh, keys)
        layout = dense_layout(array, tuple(shape))
        if layout is None and is_static(*shape):
            layout = Layout(array.shape, tuple(step // array.itemsize for step in array.strides))
        if layout is None:
            raise Refusal(f"{operator.name} leaves gaps in a result whose size changes", self.site)
        symbol.layout = layout
        tensor._array = MetaArray(symbol, meta.example)  # type: ignore[assignment]

    def check_shape(
        self,
        symbol: Symbol,
        shape: list[int],
        fresh: list[tuple[int, Any]],
        keys: Sequence[Hashable],
    ) -> None:
        guessed = [dim for dim in range(len(shape)) if dim not in dict(fresh)]
        inputs, names, texts = self.on_sizes([shape[dim] for dim in guessed])
        wrong = [f"s[{dim}] != {text}" for dim, text in zip(guessed, texts)]
        changed = f"[keys[d] for d, is_wrong in zip({guessed}, [{', '.join(wrong)}]) if is_wrong]"
        lines = [
            f"if len(s := a.shape) != {len(shape)} or a.dtype != dtype: raise failure(site)",
            f"if {' or '.join(wrong) or False}: raise failure(site, {changed})",
            f"return {', '.join(f's[{dim}]' for dim, _ in fresh)}",
        ]
        known = {"failure": GuardFailure, "site": self.site, "keys": keys, "dtype": symbol.dtype}
        function = define(["a", *names], lines, known)
        sizes = self.helper(
            "sizes", function, [symbol, *inputs], [types.INT] * len(fresh), Kind.OPAQUE
        )
        self.numbers |= {variable: size for (_, variable), size in zip(fresh, sizes)}
        self.checks += 1
