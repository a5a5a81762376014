"""Calling a module with the hooks that surround its `forward`, and its backward pass."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from embervm.ops.autograd.custom_function import Function
from embervm.ops.core.modes import state
from embervm.ops.core.tape import RemovableHandle
from embervm.ops.core.tensor import Tensor

if TYPE_CHECKING:
    from embervm.vm.runtime.module import Module

Hook = Callable[..., Any]
Hooks = OrderedDict[int, Hook]
Gradients = tuple[Tensor | None, ...]

# The attributes of a module that hold its hooks, under PyTorch's names.
FORWARD_HOOKS = ("_forward_pre_hooks", "_forward_hooks")
BACKWARD_HOOKS = ("_backward_pre_hooks", "_backward_hooks")
STATE_HOOKS = (
    "_state_dict_pre_hooks",
    "_state_dict_hooks",
    "_load_state_dict_pre_hooks",
    "_load_state_dict_post_hooks",
)
ALL_HOOKS = (*FORWARD_HOOKS, *BACKWARD_HOOKS, *STATE_HOOKS)


@dataclass(frozen=True)
class HookWithOptions:
    function: Hook
    with_kwargs: bool = False
    always_call: bool = False
    with_module: bool = True

    def __call__(self, *args: object) -> Any:
        return self.function(*(args if self.with_module else args[1:]))


def add_hook(hooks: Hooks, hook: Hook, prepend: bool = False, **options: bool) -> RemovableHandle:
    described = HookWithOptions(hook, **options)
    handle = RemovableHandle(hooks, hook if described == HookWithOptions(hook) else described)
    hooks.move_to_end(handle.id, last=not prepend)
    return handle


def _keywords_for(hook: Hook, kwargs: dict[str, object]) -> list[dict[str, object]]:
    return [kwargs] if isinstance(hook, HookWithOptions) and hook.with_kwargs else []


def call_with_hooks(
    module: Module,
    forward: Callable[..., object],
    args: tuple[object, ...],
    kwargs: dict[str, object],
    skipped: Sequence[Hook] = (),
) -> object:
    """`skipped` are hooks that the caller runs itself."""

    def own(hooks: Hooks) -> list[Hook]:
        return [hook for hook in hooks.values() if hook not in skipped]

    result, pending = None, None
    try:
        for hook in own(module._forward_pre_hooks):
            if keywords := _keywords_for(hook, kwargs):
                args, kwargs = hook(module, args, *keywords) or (args, kwargs)
            elif (changed := hook(module, args)) is not None:
                args = changed if isinstance(changed, tuple) else (changed,)
        is_watched = (module._backward_hooks or module._backward_pre_hooks) and state.modes.records
        backward = _BackwardHooks(module) if is_watched else None
        args = backward.watch_inputs(args) if backward else args
        result = forward(*args, **kwargs)
        pending = own(module._forward_hooks)
        while pending:
            hook = pending.pop(0)
            changed = hook(module, args, *_keywords_for(hook, kwargs), result)
            result = result if changed is None else changed
        return backward.watch_result(result) if backward else result
    except Exception:
        for hook in own(module._forward_hooks) if pending is None else pending:
            if isinstance(hook, HookWithOptions) and hook.always_call:
                with suppress(Exception):  # the first error is the one to report
                    hook(module, args, *_keywords_for(hook, kwargs), result)
        raise


class _Tap(Function):
    """Passes tensors on, and their gradients through a function."""

    @staticmethod
    def forward(ctx: Any, listener: Hook, *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.listener = listener
        ctx.set_materialize_grads(False)
        return tensors

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> Gradients:
        return None, *ctx.listener(grads)


def _tracked(values: Iterable[object]) -> list[int]:
    return [at for at, v in enumerate(values) if isinstance(v, Tensor) and v.requires_grad]


def _tapped(
    values: tuple[object, ...], listener: Callable[[Gradients], Gradients]
) -> tuple[object, ...]:
    """The listener gets one gradient for each value: None where there is none."""
    places = _tracked(values)

    def listen(grads: Gradients) -> list[Tensor | None]:
        found = dict(zip(places, grads))
        changed = listener(tuple(map(found.get, range(len(values)))))
        return [changed[at] for at in places]

    tapped = dict(zip(places, _Tap.apply(listen, *(values[at] for at in places))))
    return tuple(tapped.get(at, value) for at, value in enumerate(values))


class _BackwardHooks:
    """Those of one call."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.pre_hooks = [*module._backward_pre_hooks.values()]
        self.hooks = [*module._backward_hooks.values()]
        self.untracked: Gradients | None = None  # the inputs' gradients, if none can have one
        self.grad_output: Gradients | None = None

    def watch_inputs(self, args: tuple[object, ...]) -> tuple[object, ...]:
        self.untracked = None if _tracked(args) else (None,) * len(args)
        return _tapped(args, self.at_inputs)

    def watch_result(self, result: object) -> object:
        if not isinstance(result, tuple):
            return _tapped((result,), self.at_result)[0]
        tapped = _tapped(result, self.at_result)
        return result._make(tapped) if hasattr(result, "_make") else tapped

    def at_result(self, grads: Gradients) -> Gradients:
        self.grad_output = grads = self.through(self.pre_hooks, grads)
        if self.untracked is not None:
            self.at_inputs(self.untracked)
        return grads

    def at_inputs(self, grads: Gradients) -> Gradients:
        grad_output, self.grad_output = self.grad_output, None
        return grads if grad_output is None else self.through(self.hooks, grads, grad_output)

    def through(self, hooks: list[Hook], grads: Gradients, *others: Gradients) -> Gradients:
        for hook in hooks:
            if (changed := hook(self.module, grads, *others)) is not None:
                if len(changed) != len(grads):
                    raise RuntimeError(
                        f"a backward hook returned {len(changed)} gradients, not {len(grads)}"
                    )
                grads = tuple(changed)
        return grads
