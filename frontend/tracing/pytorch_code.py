"""Tracing code that is written for PyTorch, without PyTorch computing anything.

The code gets handles: tensors of PyTorch's over the memory of embervm's. A function mode hears each
call on them, and makes the same call of embervm, which the tracer records.
"""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from embervm.frontend.bindings.pytorch_modules import Mirroring, TorchModule
from embervm.frontend.bindings.script import script
from embervm.frontend.semantics.foreign import native
from embervm.frontend.tracing.tracer import warn
from embervm.ops.autograd.pytorch_tensors import under_pytorchs_modes
from embervm.ops.core import dtypes, pytorch
from embervm.ops.core.modes import state, watched_by
from embervm.ops.core.pytorch import TorchTensor
from embervm.ops.core.tensor import Size, Tensor
from embervm.vm.runtime.module import Module

Function = Callable[..., object]

_patching = threading.RLock()
_HARMLESS = ("profiler.", "aten.lift_fresh.", "aten.empty.")  # marks, and the making of constants


def _renew_lock() -> None:
    """A fork cannot wait for a trace, and its child lacks the thread that may hold the lock."""
    global _patching
    _patching = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


def _mapped(value: object, change: Callable[[object], object]) -> object:
    if isinstance(value, slice):
        return slice(*map(change, (value.start, value.stop, value.step)))
    if isinstance(value, Mapping):
        return {key: _mapped(item, change) for key, item in value.items()}
    if not isinstance(value, list | tuple):
        return change(value)
    items = [_mapped(item, change) for item in value]
    if isinstance(value, list | Size):
        return Size(items) if isinstance(value, Size) else items  # type: ignore[arg-type]
    return getattr(value, "_make", tuple)(items)


def _counterpart(func: Function) -> Function:
    """What embervm has for a function of PyTorch's, or for a method or property of its tensors."""
    name = func.__name__
    if name in ("__get__", "__set__"):
        field = func.__self__.__name__  # type: ignore[attr-defined]
        access: Function = getattr if name == "__get__" else setattr
        return lambda tensor, *value: access(tensor, field, *value)
    if getattr(pytorch.library().Tensor, name, None) is func:
        return lambda tensor, *args, **keywords: getattr(tensor, name)(*args, **keywords)
    if (ours := native(func)) is func and pytorch.defines(func):
        raise NotImplementedError(f"the traced code calls PyTorch's {name}(), which embervm lacks")
    found: Function = ours
    return found


class Redirection(Mirroring):
    """Gives modules and functions that embervm can trace, and that run PyTorch's Python code."""

    def __init__(self) -> None:
        super().__init__()
        self._is_listening = False  # as opposed to embervm's own use of shared tensors
        self._refusal: Exception | None = None
        self._handles: dict[int, TorchTensor] = {}  # by the identity of embervm's tensor
        self._proxies: dict[int, TorchModule] = {}
        torch = pytorch.library()
        hearing = {"__torch_function__": lambda mode, *call: self._hear(*call)}
        self._mode = type("Redirecting", (torch.overrides.TorchFunctionMode,), hearing)
        refusing = {
            "__torch_dispatch__": lambda mode, *call: self._refuse(*call),
            "_should_skip_dynamo": classmethod(lambda cls: False),  # it would be imported
        }
        self._guard = type("Refusing", (torch.utils._python_dispatch.TorchDispatchMode,), refusing)

    def ours(self, value: object) -> object:
        return _mapped(value, self._value)

    def _theirs(self, value: object) -> object:
        if isinstance(value, Tensor):
            if id(value) not in self._handles:
                self._handles[id(value)] = handle = pytorch.tensor_over(value._array)
                self.tensors[id(handle)] = value
            return self._handles[id(value)]
        if isinstance(value, dtypes.device):
            return pytorch.library().device(str(value))
        return getattr(pytorch.library(), value.name) if isinstance(value, dtypes.Code) else value

    def tensor(self, theirs: TorchTensor) -> Tensor:
        ours = self.tensors.get(id(theirs))
        ours = super().tensor(theirs) if ours is None else ours
        self._handles.setdefault(id(ours), theirs)
        return ours

    @contextmanager
    def _listening(self, is_listening: bool) -> Iterator[None]:
        before, self._is_listening = self._is_listening, is_listening
        try:
            yield
        finally:
            self._is_listening = before

    @contextmanager
    def _heard_in_pytorch(self) -> Iterator[None]:
        """No mode hears `jit.is_tracing`, or a call of a function that PyTorch has scripted."""
        core, thread = pytorch.library()._C, threading.get_ident()
        is_tracing, call = core._is_tracing, vars(core.ScriptFunction)["__call__"]

        def is_ours() -> bool:
            return self._is_listening and threading.get_ident() == thread

        def redirected(callee: Function, /, *args: object, **keywords: object) -> object:
            if not is_ours() or (python := native(callee)) is callee:
                return call(callee, *args, **keywords)
            with self._listening(False), watched_by(state.function_modes, None):
                compiled = script(python)
            return self._call_ours(compiled, *args, **keywords)

        with _patching:
            core._is_tracing = lambda: (is_ours() and state.tracer is not None) or is_tracing()
            core.ScriptFunction.__call__ = redirected
            try:
                yield
            finally:
                core._is_tracing, core.ScriptFunction.__call__ = is_tracing, call

    def _hear(
        self,
        func: Function,
        types: object,
        args: Sequence[object] = (),
        keywords: Mapping[str, object] | None = None,
    ) -> object:
        torch = pytorch.library()
        is_setting = func in (torch._C._set_grad_enabled, torch.device)
        if not self._is_listening or is_setting or str(func).startswith("profiler."):
            return func(*args, **keywords or {})
        if not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled()):
            warn("The trace has the forward of an autograd.Function, but not its own backward")
        return self._call_ours(_counterpart(func), *args, **keywords or {})

    def _refuse(
        self,
        func: Function,
        types: object,
        args: Sequence[object] = (),
        keywords: Mapping[str, object] | None = None,
    ) -> object:
        """An operator that reaches PyTorch's kernels unheard would become a constant."""
        if self._is_listening and not str(func).startswith(_HARMLESS):
            self._refusal = NotImplementedError(
                f"the traced code has PyTorch compute {func} out of the tracer's sight, as C++ "
                "extensions and vmap do"
            )
            raise self._refusal
        with self._listening(False):
            return func(*args, **keywords or {})

    def _call_ours(self, function: Function, /, *args: object, **keywords: object) -> object:
        with self._listening(False), under_pytorchs_modes():
            result = function(
                *map(self.ours, args), **{k: self.ours(v) for k, v in keywords.items()}
            )
            return _mapped(result, self._theirs)

    def function(self, theirs: Function) -> Function:
        @functools.wraps(theirs, updated=())
        def redirected(*args: object, **keywords: object) -> object:
            handles = [_mapped(arg, self._theirs) for arg in args]
            named = {name: _mapped(value, self._theirs) for name, value in keywords.items()}
            try:
                with self._heard_in_pytorch(), self._mode(), self._guard(), self._listening(True):
                    result = theirs(*handles, **named)
            finally:
                if self._refusal:  # which TorchScript replaces, and the code may have caught
                    raise self._refusal
            return self.ours(result)

        return redirected

    def _prepared(self, theirs: TorchModule) -> TorchModule:
        return theirs

    def _reloaded(self, theirs: TorchModule) -> Module:
        ours = super()._reloaded(theirs)
        self._proxies[id(theirs)] = functools.partial(self._call_ours, ours)  # type: ignore[assignment]
        return ours

    def _fill(self, ours: Module, theirs: TorchModule) -> None:
        """Run on a shallow copy, whose children are called by way of the tracer."""
        super()._fill(ours, theirs)
        has_hooks = bool(ours._forward_hooks or ours._forward_pre_hooks)
        ours._forward_hooks.clear()
        ours._forward_pre_hooks.clear()
        proxy = self._proxies[id(theirs)] = object.__new__(type(theirs))
        children = {name: self._proxies.get(id(c), c) for name, c in theirs._modules.items()}
        call = functools.partial(self._call_ours, ours)
        vars(proxy).update(vars(theirs), _modules=children, _compiled_call_impl=call)
        if has_hooks or not type(ours).__module__.startswith("embervm."):
            forward = functools.wraps(proxy.forward)(lambda *a, **k: proxy._call_impl(*a, **k))
            vars(ours)["forward"] = self.function(forward)

    def module_with(self, theirs: TorchModule, methods: Iterable[str]) -> Module:
        ours = self.module(theirs)
        for name in set(methods) - {"forward"}:
            vars(ours)[name] = self.function(getattr(self._proxies[id(theirs)], name))
        return ours
