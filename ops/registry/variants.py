"""Operators that follow from another: in-place, `out=` and functional forms."""

from __future__ import annotations

import copy
import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import wraps
from typing import Any, TypeVar

import numpy as np

from embervm.ops.core import quantizer, types
from embervm.ops.core.dtypes import Array, can_cast, dtype_of
from embervm.ops.core.tensor import Tensor, tensors_in
from embervm.ops.registry.operator import Kind, Operator, Tag
from embervm.ops.registry.schema import Argument, Schema

T = TypeVar("T")


def once_per_operator(derive: Callable[[Operator], T]) -> Callable[[Operator], T]:
    """Like `functools.cache`, but the result lives and dies with the operator."""
    key = derive.__name__

    @wraps(derive)
    def cached(operator: Operator) -> T:
        try:
            found: T = operator.derived[key]
        except KeyError:
            found = operator.derived.setdefault(key, derive(operator))
        return found

    return cached


def check_writable(target: Array) -> None:
    if 0 in target.strides and any(n > 1 and not s for n, s in zip(target.shape, target.strides)):
        if target.size:
            raise RuntimeError(
                "unsupported operation: more than one element of the written-to tensor refers to "
                "a single memory location. Please clone() the tensor before writing to it."
            )
    elif not target.flags.writeable:
        raise RuntimeError("this tensor's memory is read-only; clone() it before writing to it")


def check_fits(result: Array, target: Array) -> None:
    if result.shape != target.shape:
        raise RuntimeError(
            f"output with shape {list(target.shape)} doesn't match "
            f"the broadcast shape {list(result.shape)}"
        )
    if result.dtype != target.dtype and not can_cast(result.dtype, target.dtype):
        raise RuntimeError(
            f"result type {dtype_of(result).title} can't be cast to "
            f"the desired output type {dtype_of(target).title}"
        )


def store(target: Array, result: Array) -> Array:
    """Write a result into a tensor of the same shape, by PyTorch's in-place rules."""
    check_fits(result, target)
    check_writable(target)
    if target.dtype.names:
        quantizer.overwrite(target, result)
    elif target.size:
        np.copyto(target, result, casting="unsafe")
    return target


def in_place_variant(functional: Operator) -> Operator:
    text = re.sub(r"^([\w:]+)([^(]*)\(Tensor ", r"\1_\2(Tensor(a!) ", functional.text)
    text = text[: text.rindex("->")] + "-> Tensor(a!)"

    def on_arrays(*args: Any) -> Array:
        return store(args[0], np.asarray(functional.run(*args)))

    def on_tensors(self: Any, *args: Any) -> Any:
        # The parts may save `self` for backward, so they get a copy that is never overwritten.
        result = functional.run(self.clone(), *args)
        check_fits(result._array, self._array)
        return self.copy_(result)

    arrays = functional.takes_arrays
    return Operator(
        text,
        on_arrays if arrays else on_tensors,
        Kind.OPAQUE if arrays else Kind.COMPOSITE,
        functional.tags - {Tag.may_return_input, Tag.may_copy, Tag.never_raises},
        functional=functional,
        adapted=True,
    )


@once_per_operator
def functional_variant(in_place: Operator) -> Operator:
    """The form that writes to a copy of its first argument, which is what autograd records."""
    if in_place.functional:
        return in_place.functional
    first, *others = in_place.schema.parameters
    fresh = Argument(first.name, types.TENSOR)
    schema = replace(in_place.schema, parameters=(fresh, *others), results=(fresh,))
    copying = replace(in_place, signature=schema, overwrites=in_place)
    copying.run = lambda self, *args: in_place.run(self.copy(order="K"), *args)
    return copying


def _check_separate(target: Tensor, inputs: list[Tensor]) -> None:
    if any(target is t or np.shares_memory(target._array, t._array) for t in inputs):
        raise RuntimeError(
            "unsupported operation: some elements of the input tensor and the written-to tensor "
            "refer to a single memory location. Please clone() the tensor before the operation."
        )


# What PyTorch calls the outputs of some operators, in place of their results' names.
_OUTPUT_NAMES = [
    names.split()
    for names in (
        *("max max_values", "min min_indices", "out indices", "output indices"),
        *("X M", "eigvals eigvecs", "out save_mean save_invstd"),
    )
]


@once_per_operator
def out_variants(functional: Operator) -> list[Operator]:
    """With `out`, which is a tuple for several results; and as archives have those, one by one."""
    schema = functional.schema
    fresh = all(r.type is types.TENSOR and not r.aliases for r in schema.results)
    if not (schema.results and fresh and functional.is_dispatched):
        return []
    count, own = len(schema.results), [result.name for result in schema.results]
    several = [own, [f"out{i}" for i in range(count)], *_OUTPUT_NAMES] if count > 1 else []
    taken = {"", *(parameter.name for parameter in schema.parameters)}
    fitting = [names for names in several if len(names) == count and taken.isdisjoint(names)]
    spellings = dict.fromkeys(map(tuple, [["out"], *fitting]))
    return [_out_variant(functional, outputs) for outputs in spellings]


def _out_variant(functional: Operator, outputs: Sequence[str]) -> Operator:
    schema, given = functional.schema, len(outputs)
    count = len(schema.results)
    type_ = types.TENSOR if count == given else types.tuple_of(*[types.TENSOR] * count)
    outs = [
        Argument(output, type_, keyword_only=True, aliases=frozenset({output}), written=True)
        for output in outputs
    ]
    name = schema.name + ("_" if "." in schema.name else ".") + "_".join(outputs)
    # A factory makes its result in the dtype of `out`.
    names = [parameter.name for parameter in schema.parameters]
    dtype_at = names.index("dtype") if {"dtype", "layout"} <= set(names) else None

    def kernel(*args: Any) -> Any:
        inputs, targets = list(args[:-given]), tensors_in(args[-given:])
        for target in targets:
            check_writable(target._array)
            if Tag.separate_out in functional.tags:
                _check_separate(target, tensors_in(inputs))
        if count == 1 and dtype_at is not None and inputs[dtype_at] is None:
            inputs[dtype_at] = targets[0].dtype
        results = functional.caller()(*inputs)
        for target, result in zip(targets, tensors_in(results)):
            if Tag.exact_out in functional.tags and target.dtype is not result.dtype:
                raise RuntimeError(f"{name}: Expected out tensor to have dtype {result.dtype}")
            if target.requires_grad and result.requires_grad:
                raise RuntimeError(f"{name}: out= arguments don't support autograd")
            if target.shape != result.shape:
                target.resize_(result.shape)
                if Tag.separate_out in functional.tags:  # it may have grown into an input
                    _check_separate(target, tensors_in(inputs))
            check_fits(result._array, target._array)
            target.copy_(result)
        return args[-1] if given == 1 else args[-given:]

    results = tuple(
        replace(result, aliases=out.aliases, written=True)
        for result, out in zip(schema.results, itertools.cycle(outs))
    )
    return Operator(
        name + functional.text[functional.text.index("(") :],
        kernel,
        Kind.COMPOSITE,
        functional.tags - {Tag.never_raises},
        functional=functional,
        adapted=True,
        signature=replace(
            schema, name=name, parameters=(*schema.parameters, *outs), results=results
        ),
    )


def retyped(operator: Operator, schema: Schema) -> Operator:
    """The same operator under another schema."""
    twin = copy.copy(operator)
    twin.run, twin.schema, twin.derived = operator.run, schema, {}
    vars(twin).pop("tensor_positions", None)
    return twin


def instantiated(operator: Operator, arguments: Sequence[types.Type]) -> Operator:
    """A generic operator with its type variables solved for these arguments."""
    solution: dict[types.Type, types.Type] = {}
    for actual, parameter in zip(arguments, operator.schema.parameters):
        types.solve(actual, parameter.type, solution)
    return retyped(operator, operator.schema.substituted(solution)) if solution else operator
