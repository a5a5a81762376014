"""Contractions of tensors with labelled dimensions, each as one batched matrix product."""

from __future__ import annotations

import itertools
import math
import re
import string
from collections.abc import Collection, Hashable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from embervm.ops.core.errors import require
from embervm.ops.core.tensor import AnyTensor, Tensor
from embervm.ops.dispatch.functions import aten, wrapper
from embervm.ops.kernels.support.axes import axes
from embervm.ops.kernels.support.reducing import require_one_dtype
from embervm.ops.registry.operator import Tag
from embervm.ops.registry.table import composite

# A letter, or for a dimension under an ellipsis its negative position there.
Labels = Sequence[Hashable]

_SUBSCRIPTS = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")
_LETTERS = string.ascii_uppercase + string.ascii_lowercase


class Term(NamedTuple):
    tensor: Tensor
    labels: Labels

    def sizes(self) -> dict[Hashable, int]:
        return dict(zip(self.labels, self.tensor.shape))

    def summed_to(self, needed: Collection[Hashable]) -> Term:
        gone = [i for i, label in enumerate(self.labels) if label not in needed]
        if not gone:
            return self
        return Term(self.tensor.sum(gone), [label for label in self.labels if label in needed])

    def arranged(self, order: Labels, shape: list[int]) -> Tensor:
        tensor, permutation = self.tensor, [self.labels.index(label) for label in order]
        if permutation != sorted(permutation):
            tensor = tensor.permute(permutation)
        return tensor if list(tensor.shape) == shape else tensor.reshape(shape)


def _contract_pair(left: Term, right: Term, needed: set[Hashable]) -> Term:
    left, right = left.summed_to({*needed, *right.labels}), right.summed_to({*needed, *left.labels})
    sizes = left.sizes() | right.sizes()
    shared = [label for label in left.labels if label in right.labels]
    batch = [label for label in shared if label in needed]
    inner = [label for label in shared if label not in needed]
    rows = [label for label in left.labels if label not in shared]
    columns = [label for label in right.labels if label not in shared]

    def matrices(term: Term, first: list[Hashable], second: list[Hashable]) -> Tensor:
        groups = [*([label] for label in batch), first, second]
        shape = [math.prod(sizes[label] for label in group) for group in groups]
        return term.arranged(batch + first + second, shape)

    a, b = matrices(left, rows, inner), matrices(right, inner, columns)
    product, labels = a @ b if inner else a * b, batch + rows + columns
    return Term(product.reshape([sizes[label] for label in labels]), labels)


def contract(terms: list[Term], output: Labels) -> Tensor:
    """Multiply the terms and sum over the labels that `output` lacks, cheapest pair first."""
    sizes = {label: size for term in terms for label, size in term.sizes().items()}

    def cost(pair: tuple[int, int]) -> tuple[bool, int]:
        left, right = (set(terms[i].labels) for i in pair)
        return left.isdisjoint(right), math.prod(sizes[label] for label in left | right)

    while len(terms) > 1:
        pairs = itertools.combinations(range(len(terms)), 2)
        i, j = min(pairs, key=cost) if len(terms) > 2 else (0, 1)
        others = [term for k, term in enumerate(terms) if k not in (i, j)]
        needed = {*output, *(label for term in others for label in term.labels)}
        terms = [_contract_pair(terms[i], terms[j], needed), *others]
    return terms[0].summed_to(output).arranged(output, [sizes[label] for label in output])


def _labels(subscripts: str, rank: int | None, hidden: int = 0) -> list[Hashable]:
    """Label `rank` dimensions; or for the output, with an ellipsis that stands for `hidden`."""
    found = _SUBSCRIPTS.fullmatch(subscripts)
    if not found:
        raise RuntimeError(f"einsum(): invalid subscripts {subscripts!r}, must be in [a-zA-Z]")
    before, ellipsis, after = found.groups()
    if rank is not None:
        hidden = rank - len(before + after)
        if hidden < 0 or (hidden and not ellipsis):
            raise RuntimeError(
                f"einsum(): the number of subscripts in {subscripts!r} does not match "
                f"the number of dimensions ({rank})"
            )
    return [*before, *range(-hidden if ellipsis else 0, 0), *after]


@lru_cache(maxsize=256)
def _parse(equation: str, ranks: tuple[int, ...]) -> tuple[list[list[Hashable]], list[Hashable]]:
    left, arrow, right = equation.replace(" ", "").partition("->")
    given = left.split(",")
    require(
        len(given) == len(ranks),
        f"einsum(): the equation names {len(given)} operands, but {len(ranks)} were provided",
    )
    inputs = [_labels(subscripts, rank) for subscripts, rank in zip(given, ranks)]
    known = {label for labels in inputs for label in labels}
    if not arrow:
        right = "..." + "".join(letter for letter in _LETTERS if left.count(letter) == 1)
    output = _labels(right, None, sum(isinstance(label, int) for label in known))
    require(known >= set(output), "einsum(): an output subscript does not appear in any operand")
    require(len(set(output)) == len(output), "einsum(): an output subscript appears more than once")
    return inputs, output


def _without_repeats(tensor: Tensor, labels: list[Hashable]) -> Term:
    for second, label in enumerate(labels):
        if (first := labels.index(label)) < second:
            same_size = tensor.size(first) == tensor.size(second)
            require(
                same_size, f"einsum(): subscript {label} is repeated, but its sizes don't match"
            )
            rest = [other for i, other in enumerate(labels) if i not in (first, second)]
            return _without_repeats(tensor.diagonal(0, first, second), [*rest, label])
    return Term(tensor, labels)


def _without_broadcasting(terms: list[Term]) -> list[Term]:
    """Drop each dimension of size 1 whose label has another size elsewhere."""
    sizes: dict[Hashable, int] = {}
    for term in terms:
        for label, size in term.sizes().items():
            if size != 1 and sizes.setdefault(label, size) != size:
                raise RuntimeError(
                    f"einsum(): subscript {label} has size {size}, which does not broadcast with "
                    f"previously seen size {sizes[label]}"
                )

    def squeezed(term: Term) -> Term:
        full = {label: n for label, n in term.sizes().items() if sizes.get(label, 1) == n}
        if len(full) == len(term.labels):
            return term
        return Term(term.tensor.reshape(list(full.values())), list(full))

    return [squeezed(term) for term in terms]


@composite(
    "aten::einsum(str equation, Tensor[] tensors, *, int[]? path=None) -> Tensor", aliases="tensors"
)
def einsum(equation: str, tensors: list[Tensor], path: list[int] | None = None) -> Tensor:
    inputs, output = _parse(equation, tuple(tensor.ndim for tensor in tensors))
    result = contract(_without_broadcasting(list(map(_without_repeats, tensors, inputs))), output)
    return result.alias() if result is tensors[0] else result


def _spelled(sublist: Sequence[Any]) -> str:
    for label in sublist:
        if label is not Ellipsis and not 0 <= label < len(_LETTERS):
            raise ValueError("einsum(): subscript in subscript list is not within [0, 52)")
    return "".join(["..." if label is Ellipsis else _LETTERS[label] for label in sublist])


@wrapper("einsum")
def einsum_function(equation: Any, *operands: Any) -> AnyTensor:
    if len(operands) == 0:
        raise ValueError("einsum(): must specify the equation string and at least one operand")
    if isinstance(equation, Tensor):  # each operand is followed by a list of its labels
        text = ",".join([_spelled(sublist) for sublist in operands[::2]])
        if len(operands) % 2 == 0:
            return aten.einsum(text + "->" + _spelled(operands[-1]), [equation, *operands[1:-1:2]])
        return aten.einsum(text, [equation, *operands[1::2]])
    if isinstance(operands[0], Tensor):
        return aten.einsum(equation, operands)
    return aten.einsum(equation, operands[0])


@composite("aten::einsum.sublist(Tensor a, ...) -> Tensor", tags={Tag.script_only})
def einsum_by_sublists(a: Tensor, *operands: Tensor | list[int]) -> Tensor:
    return einsum_function(a, *operands)


@composite(
    "aten::tensordot(Tensor self, Tensor other, int[] dims_self, int[] dims_other) -> Tensor"
)
def tensordot(self: Tensor, other: Tensor, dims_self: list[int], dims_other: list[int]) -> Tensor:
    require(len(dims_self) == len(dims_other), "both dimension lists should have same length")
    require_one_dtype("tensordot", self._array, other._array)
    shared = (
        dict(zip(axes(dims_other, other.ndim), axes(dims_self, self.ndim))) if dims_self else {}
    )
    left, right = range(self.ndim), [shared.get(i, self.ndim + i) for i in range(other.ndim)]
    output = [label for label in (*left, *right) if label not in shared.values()]
    terms = _without_broadcasting([Term(self, left), Term(other, right)])
    return contract(terms, output).to(self.dtype)


@wrapper("tensordot")
def tensordot_function(a: Tensor, b: Tensor, dims: Any = 2) -> AnyTensor:
    if isinstance(dims, Tensor):
        if dims.numel() == 1:
            return _tensordot_of_ends(a, b, int(dims))
        return aten.tensordot(a, b, [int(i) for i in dims[0]], [int(i) for i in dims[1]])
    if isinstance(dims, int):
        return _tensordot_of_ends(a, b, dims)
    return aten.tensordot(a, b, dims[0], dims[1])


def _tensordot_of_ends(a: Tensor, b: Tensor, count: int) -> AnyTensor:
    if count < 0 or count > min(a.dim(), b.dim()):
        raise RuntimeError("tensordot expects dims between 0 and the rank of either tensor")
    return aten.tensordot(a, b, list(range(-count, 0)), list(range(count)))


@composite("aten::inner(Tensor self, Tensor other) -> Tensor")
def inner(self: Tensor, other: Tensor) -> Tensor:
    if not (self.ndim and other.ndim):
        return self * other
    require(
        self.size(-1) == other.size(-1), "inner() the last dimension must match on both tensors"
    )
    return tensordot(self, other, [-1], [-1])


@composite("aten::linalg_multi_dot(Tensor[] tensors) -> Tensor")
def multi_dot(tensors: list[Tensor]) -> Tensor:
    require(len(tensors) >= 2, f"multi_dot(): expected at least 2 tensors but got {len(tensors)}")
    first, *middle, last = tensors
    ranks_fit = {first.ndim, last.ndim} <= {1, 2} and all(matrix.ndim == 2 for matrix in middle)
    require(ranks_fit, "multi_dot(): the first and last tensors must be 1D or 2D, the others 2D")
    sizes_fit = all(a.size(-1) == b.size(0) for a, b in itertools.pairwise(tensors))
    require(sizes_fit, "multi_dot(): the tensors' shapes cannot be multiplied")
    terms = [Term(tensor, [i, i + 1][: tensor.ndim]) for i, tensor in enumerate(tensors)]
    terms[0] = Term(first, [0, 1][-first.ndim :])
    return contract(terms, [0] * (first.ndim - 1) + [len(tensors)] * (last.ndim - 1))


@composite("aten::chain_matmul(Tensor[] matrices) -> Tensor")
def chain_matmul(matrices: list[Tensor]) -> Tensor:
    require(all(matrix.ndim == 2 for matrix in matrices), "chain_matmul(): tensors must be 2D")
    return matrices[0].clone() if len(matrices) == 1 else multi_dot(matrices)


@wrapper("chain_matmul")
def chain_matmul_function(*matrices: Tensor) -> AnyTensor:
    return aten.chain_matmul(matrices)


@composite(
    "aten::bilinear(Tensor input1, Tensor input2, Tensor weight, Tensor? bias=None) -> Tensor"
)
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    require(input1.shape[:-1] == input2.shape[:-1], "bilinear(): input batch sizes do not match")
    fits = weight.shape[1:] == input1.shape[-1:] + input2.shape[-1:]
    require(fits, "bilinear(): the inputs' sizes do not match the weight's")
    result = einsum("...i,oij,...j->...o", [input1, weight, input2])
    return result if bias is None else result + bias
