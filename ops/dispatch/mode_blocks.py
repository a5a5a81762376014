"""`no_grad` and its kin: blocks that set modes and put them back."""

from __future__ import annotations

import functools
import inspect
import threading
from collections.abc import Callable, Generator
from typing import Any, ClassVar
from weakref import WeakKeyDictionary

from embervm.ops.core import dtypes
from embervm.ops.core.modes import Mode, get_mode, set_mode
from embervm.ops.dispatch.functions import aten

# The block around each decorated function, so that scripts can put it back.
DECORATED: WeakKeyDictionary[Any, tuple[ModeBlock, Any]] = WeakKeyDictionary()


class _Entered(threading.local):
    def __init__(self) -> None:
        self.saved: list[list[Any]] = []


class ModeBlock:
    """Saves `switches`, runs `apply`, and restores them at the end. Scripts inline `apply`."""

    switches: ClassVar[tuple[Mode, ...]]
    apply: ClassVar[Callable[..., None]]

    def __new__(cls, *args: Any, **keywords: Any) -> Any:
        if len(args) == 1 and callable(args[0]):  # a decorator without parentheses
            return cls()(args[0])
        return super().__new__(cls)

    def __init__(self, *args: Any, **keywords: Any) -> None:
        self.args, self.keywords = args, keywords
        self._entered = _Entered()

    def __enter__(self) -> None:
        self._entered.saved.append([get_mode(mode) for mode in self.switches])
        try:
            type(self).apply(*self.args, **self.keywords)
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *details: object) -> None:
        for mode, value in zip(self.switches, self._entered.saved.pop()):
            set_mode(mode, value)

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **keywords: Any) -> Any:
            with self:
                return function(*args, **keywords)

        def generate(*args: Any, **keywords: Any) -> Generator[Any, Any, Any]:
            steps, sent = function(*args, **keywords), None
            try:
                while True:
                    with self:
                        item = steps.send(sent)
                    sent = yield item
            except StopIteration as stop:
                return stop.value

        chosen: Any = generate if inspect.isgeneratorfunction(function) else call
        decorated = functools.wraps(function)(chosen)
        DECORATED[decorated] = self, function
        return decorated


class no_grad(ModeBlock):
    """Nothing is recorded for autograd."""

    switches = (Mode.GRAD,)

    @staticmethod
    def apply() -> None:
        aten.set_grad_enabled(False)


class enable_grad(ModeBlock):
    """Recording is on, even inside `no_grad`."""

    switches = (Mode.GRAD,)

    @staticmethod
    def apply() -> None:
        aten.set_grad_enabled(True)


class set_grad_enabled(ModeBlock):
    """Sets grad mode at once; as a block or a decorator, only for its duration."""

    switches = (Mode.GRAD,)

    def __init__(self, mode: bool) -> None:
        super().__init__(mode)
        self._before: list[bool] = [get_mode(Mode.GRAD)]
        self.apply(mode)

    @staticmethod
    def apply(mode: bool) -> None:
        aten.set_grad_enabled(mode)

    def _undo_call(self) -> None:
        if self._before:
            set_mode(Mode.GRAD, self._before.pop())

    def __enter__(self) -> None:
        self._undo_call()
        super().__enter__()

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        self._undo_call()
        return super().__call__(function)


class inference_mode(ModeBlock):
    """Like `no_grad`, and the tensors made inside can never be recorded later."""

    switches = (Mode.INFERENCE, Mode.GRAD)

    @staticmethod
    def apply(mode: bool = True) -> None:
        aten._set_inference_mode(mode)
        aten.set_grad_enabled(not mode)


class autocast(ModeBlock):
    """Matrix products and convolutions run in 16 bits, and losses in float32."""

    switches = (Mode.AUTOCAST, Mode.AUTOCAST_DTYPE)

    @staticmethod
    def apply(
        device_type: str,
        dtype: dtypes.dtype | None = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        if device_type == "cpu":
            if dtype is None:
                aten.set_autocast_cpu_enabled(enabled)
            else:
                is_low = dtype == dtypes.bfloat16 or dtype == dtypes.float16
                aten.set_autocast_cpu_enabled(enabled and is_low)
                aten.set_autocast_cpu_dtype(dtype)


class cpu_autocast(ModeBlock):
    """`cpu.amp.autocast`"""

    switches = autocast.switches

    @staticmethod
    def apply(
        enabled: bool = True, dtype: dtypes.dtype = dtypes.bfloat16, cache_enabled: bool = True
    ) -> None:
        autocast.apply("cpu", dtype, enabled)


class cuda_autocast(ModeBlock):
    """`cuda.amp.autocast`, which leaves the CPU's operators alone."""

    switches = ()

    @staticmethod
    def apply(
        enabled: bool = True, dtype: dtypes.dtype = dtypes.float16, cache_enabled: bool = True
    ) -> None:
        pass


class DisableTorchFunctionSubclass(ModeBlock):
    """Tensor subclasses are not asked; a TorchFunctionMode still is."""

    switches = (Mode.FUNCTION_SUBCLASS,)

    @staticmethod
    def apply() -> None:
        aten._set_torch_function_subclass(False)


class DisableTorchFunction(ModeBlock):
    """Neither Tensor subclasses nor a TorchFunctionMode are asked."""

    switches = (Mode.FUNCTION_SUBCLASS, Mode.FUNCTION_MODE)

    @staticmethod
    def apply() -> None:
        aten._set_torch_function_subclass(False)
        aten._set_torch_function_mode(False)


class record_function(ModeBlock):
    """Names a block for PyTorch's profiler. Here it changes nothing."""

    switches = ()

    @staticmethod
    def apply(name: str, args: str | None = None) -> None:
        pass
