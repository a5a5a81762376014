"""The `__torch_function__` protocol, for Tensor subclasses and for modes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

from embervm.ops.core.modes import Mode, get_mode, state, watch, watched_by
from embervm.ops.core.tensor import Tensor, tensors_in
from embervm.ops.registry.operator import Operator


class TorchFunctionMode:
    """While entered, sees every tensor operator that this thread calls."""

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        raise NotImplementedError

    def __enter__(self) -> Self:
        watch((*state.function_modes, self), state.tracer)
        return self

    def __exit__(self, *details: object) -> None:
        watch(state.function_modes[:-1], state.tracer)


def is_mode_listening() -> bool:
    return bool(state.function_modes and get_mode(Mode.FUNCTION_MODE))


def _overriding_classes(values: Iterable[Any]) -> tuple[Any, ...]:
    """The classes that get a say: from the left, but a subclass before its base."""
    found: list[type] = []
    for value in values if get_mode(Mode.FUNCTION_SUBCLASS) else ():
        for part in tensors_in(value) or [value]:
            cls = type(part)
            speaks = part._overrides if isinstance(part, Tensor) else hasattr(cls, _HOOK)
            if speaks and cls not in found:
                bases = (i for i, other in enumerate(found) if issubclass(cls, other))
                found.insert(next(bases, len(found)), cls)
    return tuple(found)


_HOOK = "__torch_function__"


def has_torch_function(relevant_args: Iterable[Any]) -> bool:
    return is_mode_listening() or bool(_overriding_classes(relevant_args))


def handle_torch_function(
    public_api: Callable[..., Any], relevant_args: Iterable[Any], *args: Any, **kwargs: Any
) -> Any:
    classes = _overriding_classes(relevant_args)
    if is_mode_listening():
        *outer, innermost = state.function_modes
        with watched_by(tuple(outer), state.tracer):
            result = innermost.__torch_function__(public_api, classes, args, kwargs)
        if result is not NotImplemented:
            return result
    for cls in classes:
        result = cls.__torch_function__(public_api, classes, args, kwargs)
        if result is not NotImplemented:
            return result
    raise TypeError(f"no implementation found for {public_api!r} on types {list(classes)}")


def intercept_operator(operator: Operator, args: Sequence[Any]) -> Any:
    """Offer a call to its listeners as a user would have written it; NotImplemented if none."""
    if not has_torch_function(args):
        return NotImplemented
    from embervm.ops.dispatch.functions import function_named  # which is built on the dispatcher

    positional: list[Any] = []
    keywords = {}
    for index, (parameter, value) in enumerate(zip(operator.schema.parameters, args)):
        if type(value) is type(parameter.default) and value == parameter.default:
            continue
        if parameter.keyword_only or index > len(positional):
            keywords[parameter.name] = value
        else:
            positional.append(value)
    result = handle_torch_function(function_named(operator.name), args, *positional, **keywords)
    results = operator.schema.results
    return list(result) if len(results) == 1 and results[0].type.name == "List" else result
