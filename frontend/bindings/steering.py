"""`jit.warm_up` and `jit.explain`: moving a model up on purpose, and seeing how far it got."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from copy import copy
from functools import partial

from embervm.frontend.bindings.callables import ScriptFunction
from embervm.frontend.bindings.patches import module_tree
from embervm.frontend.bindings.wrappers import ScriptModule
from embervm.ops.core.generator import default_generator
from embervm.ops.core.tensor import Tensor, note_write, tensors_in
from embervm.ops.registry.schema import REQUIRED
from embervm.vm.ir.objects import ScriptObject
from embervm.vm.runtime import background
from embervm.vm.runtime.explanation import explanation


def _compiled(model: object) -> ScriptFunction:
    function = getattr(model, "forward", None) if isinstance(model, ScriptModule) else model
    if not isinstance(function, ScriptFunction):
        raise TypeError(
            "expected a compiled module with a forward, or a compiled function or method, "
            f"not {type(model).__name__}"
        )
    return function


def _undo_for_tensor(tensor: Tensor) -> Callable[[], None]:
    values, version = tensor._array.copy(), tensor._version

    def undo() -> None:
        if tensor._version != version and tensor._array.shape == values.shape:
            tensor._array[...] = values
            note_write(tensor)

    return undo


def _undo_for_container(held: list[object] | dict[object, object]) -> Callable[[], None]:
    refill = partial(getattr(held, "extend" if isinstance(held, list) else "update"), copy(held))

    def undo() -> None:
        held.clear()
        refill()

    return undo


@contextmanager
def _state_kept(roots: tuple[ScriptObject, ...]) -> Iterator[None]:
    """Put back the generator, and the modules' attributes and buffers, but not parameters."""
    with ExitStack() as stack:
        stack.callback(default_generator.set_state, default_generator.get_state())
        for module in (module for root in roots for module in module_tree(root)):
            stack.callback(module.slots.update, dict(module.slots))
            for name, value in module.slots.items():
                if isinstance(value, list | dict):
                    stack.callback(_undo_for_container(value))
                for tensor in tensors_in(value) * (name not in module._script_type.parameters):
                    stack.callback(_undo_for_tensor(tensor))
        yield


def warm_up(model: ScriptModule | ScriptFunction, *examples: object) -> None:
    """Return once calls like these, under the present modes, are compiled.

    An example is a tuple of arguments, or the only one. Sizes that differ between examples are
    compiled for any value. The model's state is as it was afterwards.
    """
    function = _compiled(model)
    parameters = function._function.parameters[len(function._bound) :]
    required = sum(parameter.default is REQUIRED for parameter in parameters)
    calls = [each if isinstance(each, tuple) else (each,) for each in examples]
    if not examples or (required > 1 and not any(isinstance(each, tuple) for each in examples)):
        calls = [examples]  # these can only be the arguments of one call
    with _state_kept(function._bound):
        background.settle(lambda: [model(*args) for args in calls])


def explain(model: ScriptModule | ScriptFunction) -> str:
    """Which operators of the calls so far run as machine code, and why the others do not."""
    functions = [_compiled(model)] if not isinstance(model, ScriptModule) else _called(model)
    lines = [line for function in functions for line in explanation(function._run)]
    return "\n".join(lines) or "none of its methods has been called yet"


def _called(model: ScriptModule) -> list[ScriptFunction]:
    wrappers = (module.wrapper for module in module_tree(model._c) if module.wrapper is not None)
    methods = (method for wrapper in wrappers for method in wrapper._patches.methods.values())
    return [method for method in methods if "_run" in vars(method)]
