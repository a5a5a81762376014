"""PyTorch's tensors as embervm's and back, over the same memory, with the two tapes joined.

`borrow` ends embervm's tape in a node that stands for a tensor of PyTorch's. `Loan.repay` puts one
node on PyTorch's tape, which stands for all of embervm's between the results and such ends.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, NamedTuple, Protocol, SupportsIndex
from weakref import WeakKeyDictionary

import numpy as np

from embervm.ops.autograd import backward
from embervm.ops.autograd.derivative import FREED
from embervm.ops.core import dtypes, pytorch, tape
from embervm.ops.core.dtypes import Array
from embervm.ops.core.modes import Mode, state, switched
from embervm.ops.core.pytorch import TorchTensor
from embervm.ops.core.tape import Edge, Gradients
from embervm.ops.core.tensor import Parameter, Storage, Tensor, box, from_numpy, storage_of

# From PyTorch


class _SharedStorage(Storage):
    """Writes are counted by PyTorch's counter, so each tape notices those of the other library."""

    exposed = True
    skew = 0  # writes that PyTorch has counted twice

    def __init__(self, theirs: TorchTensor) -> None:
        self.counted = theirs.detach()

    @property
    def version(self) -> int:
        return self.counted._version - self.skew

    @version.setter
    def version(self, version: int) -> None:
        pytorch.library().autograd.graph.increment_version(self.counted)

    def __reduce__(self) -> tuple[object, ...]:
        return Storage, ()


class _Source(tape.Accumulator):
    """The end of embervm's tape at a tensor of PyTorch's."""

    def __init__(self, ours: Tensor, theirs: TorchTensor) -> None:
        super().__init__(ours)
        self.theirs = theirs

    def receive(self, grad: Tensor) -> None:
        pytorch.library().autograd.backward(self.theirs, lend(grad), True, grad.requires_grad)


class _Computed(tape.Node):
    """The history of a borrowed tensor that is no leaf, and so may be written to."""

    label = "FromPyTorchBackward"

    def backward(self, grads: Gradients, needed: Sequence[bool]) -> Gradients:
        return grads


def _over(theirs: TorchTensor) -> Tensor:
    ours = from_numpy(pytorch.memory_of(theirs))
    if not theirs.is_inference():  # which counts no writes
        ours._storage = _SharedStorage(theirs)
    return ours


class Shared(Tensor, overrides=False):
    """A leaf of PyTorch's itself: its `data`, `grad` and `requires_grad` are that tensor's."""

    plain_class: type[Tensor] = Tensor  # of its copies
    _theirs: TorchTensor
    _seen: tuple[object, Array]

    @classmethod
    def of(cls, theirs: TorchTensor) -> Shared:
        ours = object.__new__(cls)
        ours._theirs, ours._seen = theirs, (None, np.empty(0))
        ours._storage, ours._node = _over(theirs)._storage, _Source(ours, theirs)
        return ours

    @property
    def _array(self) -> Array:
        theirs = self._theirs
        place = theirs.data_ptr(), theirs.dtype, theirs.shape, theirs.stride()
        if place != self._seen[0]:
            self._seen = place, _over(theirs)._array
        return self._seen[1]

    @_array.setter
    def _array(self, array: Array) -> None:
        storage_of(self).exposed = True
        self._theirs.data = pytorch.tensor_over(array)

    @property
    def _requires_grad(self) -> bool:
        return self._theirs.requires_grad or not isinstance(self._node, _Source)

    @_requires_grad.setter
    def _requires_grad(self, required: bool) -> None:
        if isinstance(self._node, _Source):
            self._theirs.requires_grad = required

    @property
    def _grad(self) -> Tensor | None:
        return None if self._theirs.grad is None else borrow(self._theirs.grad)

    @_grad.setter
    def _grad(self, grad: Tensor | None) -> None:
        self._theirs.grad = None if grad is None else lend(grad)

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[object, ...]:
        plain = self.detach().as_subclass(self.plain_class)
        plain.requires_grad = self.requires_grad
        return plain.__reduce_ex__(protocol)


class SharedParameter(Shared, Parameter, overrides=False):
    plain_class = Parameter


def borrow(theirs: TorchTensor) -> Tensor:
    """A Tensor over the same memory, whose gradient goes on to `theirs`."""
    if not theirs.requires_grad:
        return _over(theirs)
    if theirs.is_leaf:
        return Shared.of(theirs)
    ours, torch = _over(theirs), pytorch.library()
    with torch.enable_grad():  # an alias that keeps this history, even if `theirs` is written to
        source = _Source(ours, torch.ops.aten._unsafe_view(theirs, theirs.shape))
    tape.attach(ours, _Computed([Edge(source, 0, ours._array.shape, ours._array.dtype)]))
    return ours


# To PyTorch

_ends_behind: WeakKeyDictionary[tape.Node, dict[Edge, None]] = WeakKeyDictionary()
_collectors: WeakKeyDictionary[tape.Node, dict[object, TorchTensor]] = WeakKeyDictionary()


def _ends(outputs: Sequence[Edge]) -> list[Edge]:
    """The leaves behind these. A model that keeps state lengthens one tape with each call, so a
    walk stops at what an earlier one has seen, and takes all that that one found."""
    ends: dict[Edge, None] = {}
    pending = list(outputs)
    while pending:
        node = (edge := pending.pop()).node
        if isinstance(node, tape.Accumulator):
            ends[edge] = None
        elif (earlier := _ends_behind.get(node)) is None:
            _ends_behind[node] = ends
            pending += filter(None, node.edges)
        elif earlier is not ends:
            ends.update(earlier)
    return list(ends)


def _counterpart(end: Edge) -> TorchTensor:
    """For a leaf of embervm's own, one of PyTorch's that hands on the gradient that it collects."""
    if isinstance(end.node, _Source):
        return end.node.theirs
    assert isinstance(end.node, tape.Accumulator)
    known, leaf = _collectors.setdefault(end.node, {}), end.node.leaf

    def hand_on(collector: TorchTensor) -> None:
        grad, collector.grad = collector.grad, None
        if grad is not None:
            tape.accumulate(leaf(), borrow(grad))

    if (form := (end.shape, end.dtype)) not in known:
        known[form] = collector = pytorch.tensor_over(_blank(end))
        collector.requires_grad = True
        collector.register_post_accumulate_grad_hook(hand_on)
    return known[form]


def _blank(edge: Edge) -> Array:
    """An array of the edge's form that takes no memory."""
    return np.ndarray(edge.shape, edge.dtype, np.zeros(1, edge.dtype), 0, [0] * len(edge.shape))


def _at(edge: Edge) -> Tensor:
    tape.attach(tensor := box(_blank(edge)), edge.node, edge.output)
    return tensor


class _Span(NamedTuple):
    """A stretch of embervm's tape, as one step of PyTorch's."""

    outputs: list[Edge]
    ends: list[Edge]
    lent: list[tuple[TorchTensor, Storage]]  # fresh results, which PyTorch's code may write to

    def backward(
        self, grads: Sequence[TorchTensor | None], needed: Sequence[bool]
    ) -> list[TorchTensor | None]:
        for theirs, storage in self.lent:
            storage.version += theirs._version
        loan = Loan()
        seeds = {i: loan.borrow(grad) for i, grad in enumerate(grads) if grad is not None}
        wanted = [i for i in range(len(self.ends)) if needed[i]]
        found = backward.grad(
            [_at(self.outputs[i]) for i in seeds],
            [_at(self.ends[i]) for i in wanted],
            list(seeds.values()),
            retain_graph=True,  # a later call's span may overlap this one
            create_graph=pytorch.library().is_grad_enabled(),
            allow_unused=True,
        )
        reached = {i: grad for i, grad in zip(wanted, found) if grad is not None}
        repaid = dict(zip(reached, loan.repay(list(reached.values()))))
        return [repaid.get(i) for i in range(len(needed))]


class _Context(Protocol):
    span: _Span | None
    needs_input_grad: tuple[bool, ...]

    def mark_dirty(self, *tensors: TorchTensor) -> None: ...
    def set_materialize_grads(self, value: bool) -> None: ...


def _span_forward(
    ctx: _Context, span: _Span, fresh: list[TorchTensor], *inputs: TorchTensor
) -> tuple[TorchTensor, ...]:
    """`inputs` are the ends, and then the borrowed tensors that were written to."""
    ctx.span, written = span, inputs[len(span.ends) :]
    ctx.set_materialize_grads(False)
    ctx.mark_dirty(*written)
    return (*fresh, *written)


def _span_backward(ctx: _Context, *grads: TorchTensor | None) -> tuple[TorchTensor | None, ...]:
    if (span := ctx.span) is None:
        raise RuntimeError(FREED)
    if not pytorch.library()._C._autograd._get_current_graph_task_keep_graph():
        ctx.span = None
    return None, None, *span.backward(grads, ctx.needs_input_grad[2:])


@cache
def _span_function() -> Callable[..., tuple[TorchTensor, ...]]:
    members = {"forward": staticmethod(_span_forward), "backward": staticmethod(_span_backward)}
    function: Any = type("Embervm", (pytorch.library().autograd.Function,), members)
    return function.apply


class _Borrowed(NamedTuple):
    theirs: TorchTensor
    ours: Tensor
    history: tape.Node | None


class Loan:
    """PyTorch's tensors for the length of one call."""

    def __init__(self) -> None:
        self._borrowed: dict[int, _Borrowed] = {}

    def borrow(self, theirs: TorchTensor) -> Tensor:
        if id(theirs) not in self._borrowed:
            self._borrowed[id(theirs)] = _Borrowed(theirs, ours := borrow(theirs), ours._node)
        return self._borrowed[id(theirs)].ours

    def repay(self, results: Sequence[Tensor]) -> list[TorchTensor]:
        """The results as PyTorch's. A borrowed tensor is itself again, with its new history."""
        given = {id(t): t._theirs for t in results if isinstance(t, Shared)}
        given |= {id(each.ours): each.theirs for each in self._borrowed.values()}
        fresh = {id(t): t for t in results if id(t) not in given}
        given |= {key: pytorch.tensor_over(_exposed(t)) for key, t in fresh.items()}
        tracked = {key: edge for key, t in fresh.items() if (edge := tape.edge_to(t))}
        written = {
            id(ours): (ours, edge)
            for _, ours, history in self._borrowed.values()
            if ours.grad_fn not in (history, None) and (edge := tape.edge_to(ours))
        }
        if outputs := [*tracked.values(), *(edge for _, edge in written.values())]:
            lent = [(given[key].detach(), storage_of(fresh[key])) for key in tracked]
            span = _Span(outputs, _ends(outputs), lent)
            inputs = [*map(_counterpart, span.ends), *(given[key] for key in written)]
            with pytorch.library().enable_grad():
                joined = _span_function()(span, [given[key] for key in tracked], *inputs)
            given.update(zip(tracked, joined))
            for ours, _ in written.values():
                if isinstance(storage := storage_of(ours), _SharedStorage):
                    storage.skew += 1  # for `mark_dirty`
        return [given[id(result)] for result in results]


def _exposed(tensor: Tensor) -> Array:
    storage_of(tensor).exposed = True
    return tensor._array


def lend(ours: Tensor) -> TorchTensor:
    """A tensor of PyTorch's over the same memory, whose gradient goes on to `ours`."""
    return Loan().repay([ours])[0]


@contextmanager
def under_pytorchs_modes() -> Iterator[None]:
    """Heed `torch.no_grad` and `torch.autocast`, as well as embervm's own."""
    torch = pytorch.library()
    with ExitStack() as stack:
        stack.enter_context(switched(Mode.GRAD, state.modes.grad and torch.is_grad_enabled()))
        if torch.is_autocast_enabled("cpu"):
            dtype = dtypes.constant_named(str(torch.get_autocast_dtype("cpu")).partition(".")[2])
            stack.enter_context(switched(Mode.AUTOCAST, True))
            stack.enter_context(switched(Mode.AUTOCAST_DTYPE, dtype))
        yield
