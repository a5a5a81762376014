"""The names that packages take from PyTorch, beyond embervm's own public ones."""

from __future__ import annotations

import importlib
import os
import re
import sys
from collections.abc import Callable, Mapping
from importlib.util import find_spec
from types import ModuleType
from typing import TypeVar

import embervm
from embervm import autograd, compiler, cpu, cuda, jit, nn, optim
from embervm._as_torch.absent import AbsentModule, placeholder
from embervm.nn.modules import batchnorm

T = TypeVar("T")

PYTORCH_VERSION = "2.13.0"  # whose behaviour embervm follows

# Packages that import, with whatever is asked of them, and raise when anything in them is used.
ABSENT = """
    _custom_ops _dynamo _dynamo.utils ao distributed distributions fx fx._symbolic_trace hub
    nn.parallel onnx onnx.symbolic_helper optim.lr_scheduler quantization utils.data
    utils.model_zoo
"""


def _no(*args: object) -> bool:
    return False


def _ignored(*args: object) -> None:
    pass


def _unchanged(thing: T, *args: object, **keywords: object) -> T:
    return thing


def _decorator(*args: object, **keywords: object) -> Callable[[T], T]:
    return _unchanged


def _torch_home() -> str:
    cache = os.environ.get("XDG_CACHE_HOME", "~/.cache")
    return os.path.expanduser(os.environ.get("TORCH_HOME", os.path.join(cache, "torch")))


class _Version(str):
    """Compares by its numbers, as `torch.__version__ >= "2.4"` expects."""

    def _order(self, other: object) -> int:
        mine, theirs = (
            [*map(int, re.findall(r"\d+", str(version).partition("+")[0])), 0, 0][:3]
            for version in (self, other)
        )
        return (mine > theirs) - (mine < theirs)

    def __lt__(self, other: object) -> bool:
        return self._order(other) < 0

    def __le__(self, other: object) -> bool:
        return self._order(other) <= 0

    def __gt__(self, other: object) -> bool:
        return self._order(other) > 0

    def __ge__(self, other: object) -> bool:
        return self._order(other) >= 0


_VERSION = _Version(f"{PYTORCH_VERSION}+embervm.{embervm.__version__}")
_LAYERS = {name: layer for name, layer in vars(nn).items() if isinstance(layer, type)}
_FILES_OF_LAYERS = "channelshuffle container distance flatten fold pixelshuffle sparse upsampling"
_OTHER_OPTIMISERS = "ASGD Adadelta Adagrad Adamax LBFGS NAdam RAdam RMSprop Rprop SparseAdam"

# What to add to each module, by its path under `torch`.
NAMES: dict[str, Mapping[str, object]] = {
    # Facts. Packages choose among their code paths by these.
    "": {
        "__version__": _VERSION,
        "are_deterministic_algorithms_enabled": _no,
        "set_num_interop_threads": _ignored,  # `jit.fork` runs on the calling thread
        "get_default_device": lambda: embervm.device("cpu"),
    },
    "version": {"__version__": _VERSION, "cuda": None, "hip": None},
    "backends.cpu": {"get_cpu_capability": lambda: "DEFAULT"},
    "backends.cudnn": {"is_available": _no},
    "backends.mps": {"is_available": _no},
    "cuda": dict.fromkeys(("empty_cache", "manual_seed", "manual_seed_all"), _ignored),
    "distributed": {"is_available": _no, "is_initialized": _no},
    "_dynamo.utils": {"is_compile_supported": _no},
    "fx._symbolic_trace": {"is_fx_tracing": _no},
    "hub": {"_get_torch_home": _torch_home, "get_dir": lambda: os.path.join(_torch_home(), "hub")},
    # Notes that packages leave, as they are imported, for tools that will never run.
    "_C": {
        "DispatchKey": placeholder("torch._C.DispatchKey"),
        "DispatchKeySet": lambda key: frozenset({key}),
    },
    "_dynamo": {name: getattr(compiler, name) for name in compiler.__all__},
    "fx": {"wrap": _unchanged},
    "library": {"register_fake": _decorator},
    "onnx": {"register_custom_op_symbolic": _unchanged, "is_in_onnx_export": _no},
    "onnx.symbolic_helper": {"parse_args": _decorator},
    # What embervm has under another path.
    "autograd.function": {"Function": autograd.Function},
    "cpu.amp": vars(cpu.amp),
    "cuda.amp": vars(cuda.amp),
    "jit.annotations": vars(jit.annotations),
    "nn.common_types": dict.fromkeys(
        (f"_size_{length}_t" for length in (1, 2, 3, 4, 5, 6, "any")), int | tuple[int, ...]
    ),
    "nn.modules.activation": {"MultiheadAttention": nn.MultiheadAttention},
    **{f"nn.modules.{name}": _LAYERS for name in _FILES_OF_LAYERS.split()},
    "nn.modules.instancenorm": vars(batchnorm),
    "nn.modules.module": {"Module": nn.Module},
    "nn.modules.transformer": {"_get_activation_fn": lambda name: getattr(nn.functional, name)},
    "nn.modules.utils": {},
    "nn.utils.fusion": {},
    "optim": {name: placeholder(f"torch.optim.{name}") for name in _OTHER_OPTIMISERS.split()},
    "optim.adamw": {"AdamW": optim.AdamW},
    "types": {
        "Device": embervm.device | str | int | None,
        "Number": int | float | bool,
        "_device": embervm.device,
        "_dtype": embervm.dtype,
        "_size": embervm.Size | list[int] | tuple[int, ...],
    },
}


def _module(path: str) -> ModuleType:
    """The module `torch.PATH`: embervm's, or else a new one."""
    name = f"torch.{path}".removesuffix(".")
    if name not in sys.modules:
        outer, _, last = path.rpartition(".")
        parent = _module(outer)
        if path in ABSENT.split():
            module: ModuleType = AbsentModule(name)
        elif _is_embervms(parent, last):
            module = importlib.import_module(f"embervm.{path}")
        else:
            module = ModuleType(name)
        sys.modules[name] = vars(parent)[last] = module
    return sys.modules[name]


def _is_embervms(parent: ModuleType, name: str) -> bool:
    is_package = parent.__name__.startswith("embervm") and hasattr(parent, "__path__")
    return is_package and find_spec(f"{parent.__name__}.{name}") is not None


def install() -> None:
    for path in ABSENT.split():
        _module(path)
    for path, names in NAMES.items():
        own = vars(_module(path))
        own.update({k: v for k, v in names.items() if k == "__version__" or k[:2] != "__"})
