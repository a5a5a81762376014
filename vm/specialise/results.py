"""The symbolic layout of a call's result: from its formula, or else guessed and checked."""

from __future__ import annotations

import operator as python
from collections.abc import Hashable, Sequence
from typing import Any

from embervm.ops.core import types
from embervm.ops.core.dtypes import Array
from embervm.ops.core.tensor import Tensor, tensors_in
from embervm.ops.registry.operator import Kind, Tag
from embervm.ops.symbolic.dims import LARGEST, Dim, Scalar, Stage, atoms_of, example, is_static
from embervm.ops.symbolic.layouts import Affine, Layout, Reshape
from embervm.ops.symbolic.loops import Expr, Input, Number, View
from embervm.vm.engines.templates import define
from embervm.vm.specialise.failures import GuardFailure, Refusal
from embervm.vm.specialise.guesses import Guesser, parts_of
from embervm.vm.specialise.symbols import Call, MetaArray, Symbol, dense_layout, meta_of

_LONGEST_CHAIN = 32  # views of views


class Measurer(Guesser):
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

    def measure(
        self, node: Call, at: int, tensor: Tensor, args: Sequence[Any], is_constant: bool
    ) -> None:
        """The sizes of a kernel's result are guessed from its operands', or else read from it."""
        operator, meta = node.detail.origin, meta_of(tensor)
        array, symbol = meta.example._array, meta.symbol
        given = [
            *parts_of(args, Dim),
            *(n for t in tensors_in(args) for n in meta_of(t).shape if isinstance(n, Dim)),
        ]
        is_dynamic = Tag.dynamic_output_shape in operator.tags
        is_fixed = not (
            given or is_dynamic or parts_of(args, Scalar) or operator.kind is Kind.COMPOSITE
        )
        shape: list[int] = list(array.shape)
        if not (is_constant or is_fixed):
            keys = [(self.site.path, operator, at, dim) for dim in range(array.ndim)]
            fresh = []
            fixed = {n for t in tensors_in(args) for n in meta_of(t).shape if is_static(n)}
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
