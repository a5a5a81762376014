"""Whether a run-time value belongs to a static type."""

from __future__ import annotations

from enum import Enum
from typing import Any

import numpy as np

from embervm.ops.core import dtypes, types
from embervm.ops.core.limits import checkpoint
from embervm.ops.core.types import Type
from embervm.ops.dispatch.eager import class_type

# What a variable holds on a path that never reads it. It passes for a value of any type.
UNINITIALIZED: Any = type("Uninitialized", (), {"__repr__": lambda self: "uninitialized"})()

_CONTAINERS = {"List": list, "Set": set}
_UNINSPECTABLE = ("Future", "Iterable", "Callable", "Cell")


def is_instance(value: Any, wanted: Type) -> bool:
    name, args = wanted.name, wanted.args
    if wanted is types.ANY or isinstance(wanted, types.Variable) or name in _UNINSPECTABLE:
        return True
    if value is UNINITIALIZED:
        return True
    if args:
        checkpoint()  # a container that is held many times over is walked as often
    if name == "Union":
        return any(is_instance(value, option) for option in args)
    if name in _CONTAINERS:
        return type(value) is _CONTAINERS[name] and all(is_instance(v, args[0]) for v in value)
    if name == "Dict":
        return type(value) is dict and all(all(map(is_instance, e, args)) for e in value.items())
    if name == "Tuple":
        fits = isinstance(value, wanted.python_class or tuple)
        return fits and len(value) == len(args) and all(map(is_instance, value, args))
    if isinstance(value, np.ndarray | np.generic):
        return wanted is types.ARRAY and isinstance(value, np.ndarray)
    if wanted is types.EXCEPTION:
        return isinstance(value, BaseException)
    if wanted in types.CODES:
        return type(value) is int or isinstance(value, dtypes.Code)
    if isinstance(value, Enum):
        return type(value) is wanted.python_class
    actual = class_type(value.__class__) or getattr(value, "_script_type", None)
    if actual is None:
        return isinstance(value, wanted.python_class or ())
    return types.is_subtype(actual, wanted)
