"""Code that was written against the real `torch` names things that embervm has too."""

from __future__ import annotations

import re
import sys
from functools import reduce
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

from embervm.ops.autograd.pytorch_tensors import borrow
from embervm.ops.core import pytorch
from embervm.ops.dispatch.functions import function_named
from embervm.ops.registry import table
from embervm.vm.runtime.module import Module

# The public module for each of PyTorch's inner ones, by prefix; the first match wins.
_HOMES = {
    "torch.nn.functional": "nn.functional",
    "torch._C._nn": "nn.functional",
    "torch._C._linalg": "linalg",
    "torch._C._fft": "fft",
    "torch._C._special": "special",
    "torch.nn.utils.rnn": "nn.utils.rnn",
    "torch.nn.modules.utils": "nn.modules.utils",
    "torch.nn": "nn",
    "torch.jit": "jit",
    "torch._jit_internal": "jit",
    "torch.autograd": "autograd",
    "torch._C": "_C",
    "torch": "",
}
_CODE_CLASSES = ("dtype", "layout", "memory_format")

# What Python, or PyTorch's machinery, keeps in a class or runs when one is derived from it.
_UNCOPIED = {"__dict__", "__weakref__", "__slots__", "__init_subclass__", "_abc_impl"}
_UNCOPIED |= {"__prepare_scriptable__", "__call__", "__getattr__", "__setattr__", "__delattr__"}


def _ours(path: str) -> Any:
    return reduce(getattr, filter(None, path.split(".")), sys.modules["embervm"])


def native(thing: Any) -> Any:
    """embervm's counterpart of something of PyTorch's; anything else as it is."""
    if not pytorch.is_imported():
        return thing
    if pytorch.is_tensor(thing):
        return borrow(thing)
    if isinstance(thing, type) and issubclass(thing, pytorch.library().nn.Module):
        return module_class(thing)
    if isinstance(thing, pytorch.library()._ops.OpOverloadPacket):
        return function_named(thing._qualified_op_name)
    if isinstance(thing, pytorch.library().Size):
        return _ours("Size")(thing)
    if type(thing).__module__.startswith("torch.") and hasattr(thing, "_torchdynamo_inline"):
        return thing._torchdynamo_inline  # the Python function inside a ScriptFunction
    if isinstance(thing, FunctionType) and "__script_if_tracing_wrapper" in vars(thing):
        return vars(thing)["__original_fn"]
    if isinstance(thing, ModuleType):
        package, _, path = thing.__name__.partition(".")
        paths = [path] if package == "torch" else []
    elif type(thing).__module__ == "torch" and type(thing).__name__ == "device":
        return _ours("device")(str(thing))
    elif type(thing).__module__ == "torch" and type(thing).__name__ in _CODE_CLASSES:
        paths = [str(thing).partition(".")[2]]
    else:
        module, name = getattr(thing, "__module__", None), getattr(thing, "__name__", None)
        is_named = isinstance(module, str) and isinstance(name, str)
        if not is_named or hasattr(thing, "__args__") or isinstance(thing, MethodType):
            return thing
        homes = [home for prefix, home in _HOMES.items() if f"{module}.".startswith(f"{prefix}.")]
        paths = [f"{home}.{re.sub('^(linalg|fft|special)_', '', str(name))}" for home in homes]
        is_operator = homes and not isinstance(thing, type) and table.overloads(f"aten::{name}")
        paths += [f"ops.aten.{name}"] if is_operator else []
    for path in paths:
        try:
            return _ours(path)
        except AttributeError:
            continue
    return thing


def _rehomed(member: object, cell: CellType) -> object:
    """A method whose `super()` starts from the class in `cell`."""
    if not (isinstance(member, FunctionType) and "__class__" in member.__code__.co_freevars):
        return member
    cells = zip(member.__code__.co_freevars, member.__closure__ or ())
    closure = tuple(cell if name == "__class__" else own for name, own in cells)
    copy = FunctionType(member.__code__, member.__globals__, None, member.__defaults__, closure)
    copy.__kwdefaults__, copy.__annotations__ = member.__kwdefaults__, member.__annotations__
    vars(copy).update(vars(member))
    return copy


def module_class(theirs: type) -> type[Module]:
    """embervm's class for one of PyTorch's layers. Any other gets a copy, on such bases."""
    if "_embervm_class" not in vars(theirs):
        is_layer = theirs is getattr(pytorch.library().nn, theirs.__name__, None)
        ours = getattr(_ours("nn"), theirs.__name__, None) if is_layer else None
        if ours is None:
            cell, own = CellType(), vars(theirs).items()
            members = {name: _rehomed(v, cell) for name, v in own if name not in _UNCOPIED}
            members |= {"__qualname__": theirs.__qualname__, "__classcell__": cell}
            members["_pytorch_class"] = theirs
            ours = type(theirs.__name__, tuple(map(native, theirs.__bases__)), members)
        theirs._embervm_class = ours  # type: ignore[attr-defined]
    found: type[Module] = vars(theirs)["_embervm_class"]
    return found


def is_copy_of_pytorchs(cls: type) -> bool:
    """Its methods are for compiling. Run as Python, they would expect PyTorch's tensors."""
    return hasattr(cls, "_pytorch_class")
