"""The per-thread switches that change what tensor operators do."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import Enum
from functools import cache
from typing import TYPE_CHECKING, Any, Protocol

from embervm.ops.core import dtypes

if TYPE_CHECKING:
    from embervm.ops.core.limits import Budget
    from embervm.ops.core.tensor import Tensor
    from embervm.ops.registry.operator import Operator


class Mode(Enum):
    """One switch, and its value in a new thread. Each is saved and restored by itself."""

    GRAD = "grad", True
    INFERENCE = "inference", False
    AUTOCAST = "autocast", False
    AUTOCAST_DTYPE = "autocast_dtype", int(dtypes.bfloat16)
    FUNCTION_SUBCLASS = "function_subclass", True  # a subclass's __torch_function__ is heard
    FUNCTION_MODE = "function_mode", True  # a TorchFunctionMode's is heard
    WATCHED = "watched", False  # a TorchFunctionMode or a tracer is installed
    LIMITED = "limited", False  # a budget of time or memory applies
    RECORDED = "recorded", False  # operators go to the specialiser's recorder, not to their kernels
    OPTIMISED = "optimised", True  # hot code may move up

    def __init__(self, label: str, initial: int) -> None:
        self.label = label
        self.initial = initial

    __hash__ = object.__hash__  # Enum's own is written in Python, and modes are hot keys


class Modes:
    """An immutable setting of every switch. Equal settings are one object, a cheap guard."""

    def __init__(self, values: tuple[int, ...]) -> None:
        self.values: dict[Mode, Any] = dict(zip(Mode, values))
        self.grad: bool = self.values[Mode.GRAD]
        self.inference: bool = self.values[Mode.INFERENCE]
        self.limited: bool = self.values[Mode.LIMITED]
        self.records = self.grad and not self.inference
        is_heard = self.values[Mode.WATCHED] or self.values[Mode.RECORDED]
        self.layered: bool = self.values[Mode.AUTOCAST] or is_heard
        self.specialises: bool = self.values[Mode.OPTIMISED] and not is_heard


_known: dict[tuple[int, ...], Modes] = {}


def _interned(values: tuple[int, ...]) -> Modes:
    return _known.setdefault(values, Modes(values))  # `cache` could give two threads one each


@cache
def _changed(modes: Modes, mode: Mode, value: int) -> Modes:
    return _interned(tuple((modes.values | {mode: type(mode.initial)(value)}).values()))


class Recorder(Protocol):
    def record(self, operator: Operator, args: Sequence[Any]) -> Any: ...

    def guess(self, tensor: Tensor) -> bool: ...


class ThreadState(threading.local):
    modes = _interned(tuple(mode.initial for mode in Mode))
    function_modes: tuple[Any, ...] = ()
    tracer: Any = None  # the frontend's Tracer, which runs each operator and records it
    recorder: Recorder | None = None
    budgets: tuple[Budget, ...] = ()


state = ThreadState()


def get_mode(mode: Mode) -> Any:
    return state.modes.values[mode]


def set_mode(mode: Mode, value: int) -> None:
    state.modes = _changed(state.modes, mode, value)


@contextmanager
def switched(mode: Mode, value: int) -> Iterator[None]:
    saved = get_mode(mode)
    try:
        set_mode(mode, value)
        yield
    finally:
        set_mode(mode, saved)


def watch(function_modes: tuple[Any, ...], tracer: Any) -> None:
    state.function_modes, state.tracer = function_modes, tracer
    set_mode(Mode.WATCHED, bool(function_modes) or tracer is not None)


@contextmanager
def watched_by(function_modes: tuple[Any, ...], tracer: Any) -> Iterator[None]:
    saved = state.function_modes, state.tracer
    try:
        watch(function_modes, tracer)
        yield
    finally:
        watch(*saved)


@contextmanager
def recorded_by(recorder: Recorder | None, plain: bool = False) -> Iterator[None]:
    """`plain` switches autograd and autocast off meanwhile."""
    saved = state.recorder, state.modes
    try:
        state.recorder, modes = recorder, _changed(state.modes, Mode.RECORDED, recorder is not None)
        state.modes = (
            _changed(_changed(modes, Mode.GRAD, False), Mode.AUTOCAST, False) if plain else modes
        )
        yield
    finally:
        state.recorder, state.modes = saved
