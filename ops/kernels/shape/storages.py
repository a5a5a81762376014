"""Tensors over raw bytes, and the bytes under a tensor. Libraries of file formats use these."""

from __future__ import annotations

import os

import numpy as np

from embervm.ops.core import dtypes
from embervm.ops.core.dtypes import Array
from embervm.ops.core.tensor import Tensor, from_numpy, storage_of
from embervm.ops.dispatch.functions import function_wrapper, wrapper
from embervm.ops.kernels.support.memory import storage_bytes


class UntypedStorage:
    """A block of bytes. A slice of it shares them."""

    device = dtypes.CPU

    def __init__(self, size: int = 0) -> None:
        self._bytes: Array = np.zeros(size, np.uint8)

    @classmethod
    def _over(cls, block: Array) -> UntypedStorage:
        storage = cls()
        storage._bytes = block
        return storage

    @classmethod
    def from_file(
        cls, filename: str | os.PathLike[str], shared: bool = False, nbytes: int = 0
    ) -> UntypedStorage:
        """Map the start of a file. Writes reach the file only if it is `shared`."""
        if not nbytes:
            return cls()
        return cls._over(np.memmap(filename, np.uint8, "r+" if shared else "c", shape=nbytes))

    def __getitem__(self, index: int | slice) -> int | UntypedStorage:
        part = self._bytes[index]
        return self._over(part) if isinstance(index, slice) else int(part)

    def __len__(self) -> int:
        return len(self._bytes)

    nbytes = size = __len__

    def untyped(self) -> UntypedStorage:
        return self

    def data_ptr(self) -> int:
        return int(self._bytes.ctypes.data) if len(self) else 0


@wrapper("untyped_storage", function=False, method=True)
def untyped_storage(self: Tensor) -> UntypedStorage:
    storage_of(self).exposed = True
    return UntypedStorage._over(storage_bytes(self._array)[0])


@wrapper("frombuffer")
def frombuffer(
    buffer: bytes | bytearray | memoryview | Array,
    *,
    dtype: dtypes.dtype,
    count: int = -1,
    offset: int = 0,
    requires_grad: bool = False,
) -> Tensor:
    """A vector over the buffer's memory, or over a copy if that is read-only or misaligned."""
    array = np.frombuffer(buffer, dtypes.numpy_dtype(dtype), count, offset)
    tensor = from_numpy(np.require(array, requirements=["ALIGNED", "WRITEABLE"]))
    tensor.requires_grad = requires_grad
    return tensor


@wrapper("asarray")
def asarray(
    obj: object,
    *,
    dtype: dtypes.dtype | None = None,
    device: object = None,
    copy: bool | None = None,
    requires_grad: bool | None = None,
) -> Tensor:
    """As `as_tensor`, but it also takes the bytes of a storage or a buffer for its elements."""
    if isinstance(obj, UntypedStorage | bytes | bytearray | memoryview):
        raw = obj._bytes if isinstance(obj, UntypedStorage) else obj
        obj = frombuffer(raw, dtype=dtype or dtypes.get_default_dtype())
    tensor: Tensor = function_wrapper("as_tensor")(obj, dtype)
    is_shared = isinstance(obj, np.ndarray) and np.may_share_memory(obj, tensor._array)
    if copy is False and not (tensor is obj or is_shared):
        raise ValueError("asarray() cannot share this memory, and copy is False")
    tensor = tensor.clone() if copy else tensor
    return tensor if requires_grad is None else tensor.requires_grad_(requires_grad)
