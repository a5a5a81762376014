"""The names in a checkpoint that embervm rebuilds, each by a function of its own choosing.

A function that gives NotImplemented leaves the value a record.
"""

from __future__ import annotations

import warnings
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib import import_module
from types import NoneType

import numpy as np

from embervm.frontend.archive.checkpoints import arrays
from embervm.frontend.archive.checkpoints.records import Record, attributes_in
from embervm.frontend.archive.pickles.unpickler import (
    StorageClass,
    Stored,
    rebuild_quantized,
    rebuild_tensor,
    storage_class,
)
from embervm.ops.core import dtypes
from embervm.ops.core.limits import reserve
from embervm.ops.core.tensor import Parameter, Size, Tensor, adopt

Maker = Callable[..., object]

# The classes that may be a `defaultdict`'s factory.
FACTORIES: dict[str, type] = {
    f"{cls.__module__}.{cls.__name__}": cls
    for cls in (bool, int, float, str, list, tuple, dict, set, OrderedDict, Counter, deque)
}
WITH_ATTRIBUTES = "torch._tensor._rebuild_from_type_v2"


def constant(name: str) -> object:
    """What a name stands for by itself; None if it is no constant."""
    module, _, short = name.rpartition(".")
    if name == "torch.storage.UntypedStorage":
        return StorageClass(dtypes.uint8)
    return storage_class(name) or dtypes.CONSTANTS.get(short) if module == "torch" else None


def is_own(holder: object, name: str) -> bool:
    """Whether embervm itself has a use for an attribute of this name."""
    return hasattr(type(holder), name) or name in ("_array", "retains_grad")


def set_attributes(holder: object, state: object) -> None:
    for name, value in attributes_in(state).items():
        if is_own(holder, name):
            kind = type(holder).__name__
            warnings.warn(
                f"the attribute {name!r} is left out: it would hide {kind}'s own", stacklevel=2
            )
        else:
            vars(holder)[name] = value


def _parameter(
    data: object, requires_grad: bool, hooks: object = None, state: object = None
) -> object:
    if not isinstance(data, Tensor):
        return NotImplemented
    set_attributes(parameter := Parameter(data, requires_grad), state)
    return parameter


def _with_attributes(
    rebuild: Record, cls: object, args: tuple[object, ...], state: object
) -> object:
    """An instance of a subclass comes as a plain tensor."""
    tensor = _TENSORS[rebuild._name](*args) if rebuild._name in _TENSORS else None
    if not isinstance(tensor, Tensor):
        return NotImplemented
    set_attributes(tensor, state)
    return tensor


def _retyped_tensor(
    stored: Stored,
    offset: int,
    sizes: Size,
    strides: Size,
    requires_grad: bool,
    hooks: object,
    dtype: dtypes.dtype | Record,
    metadata: dict[str, bool] | None = None,
) -> object:
    """Newer dtypes have no storage class, so their storage is bytes."""
    if isinstance(dtype, Record):
        return NotImplemented
    typed = replace(stored, elements=stored.elements.view(dtype.numpy))
    return rebuild_tensor(typed, offset, sizes, strides, requires_grad, hooks, metadata)


def _device_tensor(
    data: object, dtype: dtypes.dtype, device: object, requires_grad: bool
) -> object:
    """From a device that has no storages, such as XLA."""
    if not (isinstance(data, Tensor | np.ndarray) and isinstance(dtype, dtypes.dtype)):
        return NotImplemented
    reserve(data.nbytes)
    tensor = adopt(data.copy()) if isinstance(data, np.ndarray) else data.detach()
    return tensor.to(dtype).requires_grad_(bool(requires_grad))


def _taking(make: Maker, *kinds: type) -> Maker:
    """Arguments of other classes might take any time or memory to convert."""
    return lambda *args: make(*args) if all(type(a) in kinds for a in args) else NotImplemented


def _encoded(text: str, encoding: str = "latin-1") -> bytes:
    return str.encode(text, "latin-1")


def _bytearray(data: bytes | str = b"", encoding: str = "latin-1") -> bytearray:
    return bytearray(_encoded(data) if isinstance(data, str) else data)


def _defaultdict(factory: Record | None = None) -> object:
    return defaultdict(factory and FACTORIES.get(factory._name, factory))


def _fraction(*parts: object) -> object:
    is_small = all(type(part) is int and part.bit_length() < 4096 for part in parts)
    return import_module("fractions").Fraction(*parts) if is_small else NotImplemented


def _in_time(name: str, *args: object) -> object:
    module = import_module("datetime")
    kinds = bytes, int, str, module.timedelta, module.timezone
    return _taking(getattr(module, name), *kinds)(*args)


def _path(kind: str, *parts: object) -> object:
    """One from another system can only be pure."""
    module = import_module("pathlib")
    is_native = type(module.Path()).__name__ == kind
    cls = getattr(module, kind if is_native or kind.startswith("Pure") else f"Pure{kind}")
    return _taking(cls, str)(*parts)


_TENSORS: dict[str, Maker] = {
    "torch._utils._rebuild_tensor": rebuild_tensor,
    "torch._utils._rebuild_tensor_v2": rebuild_tensor,
    "torch._utils._rebuild_tensor_v3": _retyped_tensor,
    "torch._utils._rebuild_qtensor": rebuild_quantized,
    "torch._utils._rebuild_device_tensor_from_numpy": _device_tensor,
    "torch._utils._rebuild_device_tensor_from_cpu_tensor": _device_tensor,
}
# What `weights_only=True` allows, as in PyTorch, beside the constants.
WEIGHTS: dict[str, Maker] = {
    **_TENSORS,
    WITH_ATTRIBUTES: _with_attributes,
    "torch._utils._rebuild_parameter": _parameter,
    "torch._utils._rebuild_parameter_with_state": _parameter,
    "torch.nn.parameter.Parameter": _parameter,
    "torch.Tensor": lambda *args: NotImplemented,  # only ever named, as a tensor's class
    "torch.serialization._get_layout": lambda name: constant(name) or NotImplemented,
    "torch.Size": _taking(Size, tuple, list),
    "torch.device": _taking(dtypes.device, str, int),
    "collections.OrderedDict": _taking(OrderedDict, list),
    "collections.Counter": _taking(Counter, dict),
    "builtins.set": _taking(set, list),
    "builtins.complex": _taking(complex, float),
    "builtins.bytes": _taking(bytes),
    "builtins.bytearray": _taking(_bytearray, bytes, str),
    "_codecs.encode": _taking(_encoded, str),
}
PLAIN: dict[str, Maker] = {
    **WEIGHTS,
    "builtins.frozenset": _taking(frozenset, list),
    "builtins.range": _taking(range, int),
    "builtins.slice": _taking(slice, int, float, str, NoneType),
    "collections.defaultdict": _taking(_defaultdict, Record, NoneType),
    "collections.deque": _taking(deque, tuple, list, int, NoneType),
    "torch.torch_version.TorchVersion": _taking(str, str),
    "decimal.Decimal": _taking(lambda text: import_module("decimal").Decimal(text), str),
    "fractions.Fraction": _fraction,
    **{
        f"datetime.{name}": partial(_in_time, name)
        for name in ("date", "time", "datetime", "timedelta", "timezone")
    },
    **{
        f"pathlib.{pure}{system}Path": partial(_path, f"{pure}{system}Path")
        for pure in ("", "Pure")
        for system in ("Posix", "Windows")
    },
    "numpy._core.multiarray.scalar": arrays.scalar,
    "numpy._core.numeric._frombuffer": arrays.from_buffer,
}
# These are records until they have their state.
WITH_STATE: dict[str, Callable[[Record], object]] = {
    "numpy.dtype": arrays.dtype,
    "numpy._core.multiarray._reconstruct": arrays.array,
}
