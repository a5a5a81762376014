"""A TorchScript-compatible compiler and virtual machine: `import embervm as torch`."""

from math import e, inf, nan, pi
from typing import TYPE_CHECKING, Any

from embervm import ops
from embervm.ops.core import dtypes as _dtypes
from embervm.ops.core.collector import import_part as _import_part
from embervm.ops.core.dtypes import (
    device,
    dtype,
    get_default_dtype,
    layout,
    memory_format,
    qscheme,
    set_default_dtype,
)
from embervm.ops.core.generator import Generator, default_generator
from embervm.ops.core.limits import LimitError, limits
from embervm.ops.core.printing import set_printoptions
from embervm.ops.core.tensor import Size, Tensor, from_dlpack, from_numpy
from embervm.ops.core.threads import get_num_threads, set_num_threads
from embervm.ops.core.type_info import finfo, iinfo
from embervm.ops.dispatch import functions as _functions
from embervm.ops.dispatch.mode_blocks import (
    autocast,
    enable_grad,
    inference_mode,
    no_grad,
    set_grad_enabled,
)
from embervm.ops.kernels.shape.storages import UntypedStorage
from embervm.ops.registry.operator import Tag
from embervm.random import get_rng_state, initial_seed, manual_seed, seed, set_rng_state

if TYPE_CHECKING:  # what `__getattr__` supplies, for editors
    from embervm import autograd as autograd
    from embervm import export as export
    from embervm import fft as fft
    from embervm import jit as jit
    from embervm import library as library
    from embervm import linalg as linalg
    from embervm import nn as nn
    from embervm import optim as optim
    from embervm import special as special
    from embervm._as_torch import install_as_torch as install_as_torch
    from embervm._operators import *
    from embervm.jit import script as script
    from embervm.serialization import load as load
    from embervm.serialization import save as save

__version__ = "0.2.0"
__all__ = [
    "Generator",
    "LimitError",
    "Size",
    "Tag",
    "Tensor",
    "UntypedStorage",
    "autocast",
    "default_generator",
    "device",
    "dtype",
    "e",
    "enable_grad",
    "finfo",
    "from_dlpack",
    "from_numpy",
    "get_default_dtype",
    "get_num_threads",
    "get_rng_state",
    "iinfo",
    "inf",
    "inference_mode",
    "initial_seed",
    "layout",
    "limits",
    "manual_seed",
    "memory_format",
    "nan",
    "no_grad",
    "ops",
    "pi",
    "qscheme",
    "seed",
    "set_default_dtype",
    "set_grad_enabled",
    "set_num_threads",
    "set_printoptions",
    "set_rng_state",
]

is_grad_enabled = _functions.aten.is_grad_enabled
is_inference_mode_enabled = _functions.aten.is_inference_mode_enabled
is_autocast_enabled = _functions.aten.is_autocast_enabled
is_autocast_cpu_enabled = _functions.aten.is_autocast_cpu_enabled

_SUBMODULES = (
    "_C",
    "amp",
    "autograd",
    "compiler",
    "cpu",
    "cuda",
    "export",
    "fft",
    "functional",
    "jit",
    "library",
    "linalg",
    "nn",
    "optim",
    "overrides",
    "profiler",
    "serialization",
    "signal",
    "special",
    "utils",
)
_FROM_SUBMODULES = {
    **dict.fromkeys(("Future", "ScriptFunction", "ScriptModule", "script"), "jit"),
    **dict.fromkeys(("load", "save"), "serialization"),
    "install_as_torch": "_as_torch",
}


def __getattr__(name: str) -> Any:
    """Submodules load at first use; dtypes and operators come from their tables."""
    if name in _SUBMODULES:
        return _import_part(f"{__name__}.{name}")
    if name in _FROM_SUBMODULES:
        return getattr(_import_part(f"{__name__}.{_FROM_SUBMODULES[name]}"), name)
    found = _dtypes.CONSTANTS.get(name) or _functions.public_function(name)
    if found is None:
        raise AttributeError(f"module 'embervm' has no attribute '{name}'")
    return found


def __dir__() -> list[str]:
    supplied = [*_SUBMODULES, *_FROM_SUBMODULES, *_dtypes.CONSTANTS]
    supplied += _functions.public_names()
    return sorted({*__all__, *supplied, *(name for name in globals() if name.startswith("is_"))})
