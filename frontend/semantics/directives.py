"""The functions of `jit` that speak to the compiler, as they behave in plain Python."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum, auto
from typing import Any, NamedTuple, TypeVar

from embervm.ops.core import pytorch
from embervm.ops.core.modes import state
from embervm.vm.ir.objects import Future

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., object])

_overloads: dict[tuple[str, str], list[Callable[..., object]]] = {}  # by module and qualified name


class Directive(Enum):
    EXPORT = auto()
    IGNORE = auto()
    UNUSED = auto()


def directive_of(function: object) -> Directive | None:
    target = getattr(function, "fget", function)
    by_pytorch = str(getattr(target, "_torchscript_modifier", "")).partition(" ")[0].upper()
    return getattr(target, "_script_directive", Directive.__members__.get(by_pytorch))


def _marked(function: T, directive: Directive) -> T:
    target: Any = getattr(function, "fget", getattr(function, "__func__", function))
    target._script_directive = directive
    return function


def export(fn: T) -> T:
    """Compile this method of a module, though `forward` does not call it."""
    return _marked(fn, Directive.EXPORT)


def unused(fn: T) -> T:
    """Do not compile this function; a script that reaches a call to it raises."""
    return _marked(fn, Directive.UNUSED)


def ignore(drop: object = False) -> Any:
    """Do not compile this function; scripts call it as Python. They then cannot be saved."""
    if isinstance(drop, bool):
        return unused if drop else ignore
    return _marked(drop, Directive.IGNORE)


def declare_overload(func: F) -> F:
    """Give one signature of the function or method of the same name that follows."""
    code, declared = func.__code__, _overloads.setdefault((func.__module__, func.__qualname__), [])
    # Running a file or a cell again starts the list anew.
    is_again = declared and code.co_firstlineno <= declared[-1].__code__.co_firstlineno
    declared[:] = [func] if is_again else [*declared, func]
    return func


def overloads_of(function: Callable[..., object]) -> list[Callable[..., object]]:
    """Those that were declared to embervm, or to PyTorch."""
    key = function.__module__, function.__qualname__
    declared = _overloads.get(key, [])
    if not declared and pytorch.is_imported():
        theirs = pytorch.library()._jit_internal
        tables = [theirs._overloaded_fns, *theirs._overloaded_methods.values()]
        known = (stub for table in tables for group in table.values() for stub in group)
        declared = [stub for stub in known if (stub.__module__, stub.__qualname__) == key]
    return [] if function in declared else declared


def annotate(the_type: object, the_value: T) -> T:
    """Give a value, such as an empty list, its type."""
    return the_value


def is_scripting() -> bool:
    """True in compiled code, where what it rules out is not compiled."""
    return False


def is_tracing() -> bool:
    """True in Python code that `trace` is running, and never in compiled code."""
    return state.tracer is not None


def fork(func: Callable[..., object], *args: object, **kwargs: object) -> Future:
    """Call a function, here and now, and keep its result for `wait`."""
    return Future(func(*args, **kwargs))


def wait(future: Future) -> Any:
    return future.wait()


class Attribute(NamedTuple):
    """The value of a module's attribute together with its type, for `__init__` to assign."""

    value: Any
    type: Any
