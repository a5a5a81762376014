"""The Tensor object. Its operator methods are installed from the table (see `functions.py`)."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Iterator
from itertools import accumulate
from operator import mul
from typing import TYPE_CHECKING, Any, ClassVar, Self, SupportsIndex, TypeAlias, TypeVar, Union

import numpy as np

from embervm.ops.core import dtypes, pytorch, tape
from embervm.ops.core.dtypes import Array
from embervm.ops.core.limits import checkpoint, reserve
from embervm.ops.core.modes import Mode, state, switched, watched_by
from embervm.ops.core.quantizer import dequantize

if TYPE_CHECKING:
    from embervm.ops.core.tensor_methods import TensorMethods
else:
    TensorMethods = object

T = TypeVar("T", bound="Tensor")

_LISTED = 64  # bytes for an element, or a row, as a Python object

# Live instances of subclasses that have a say through __torch_function__. While there are none,
# which is the rule, neither the dispatcher nor the engines need to look at an argument's class.
overriding_tensors: dict[int, object] = {}


class Storage:
    """What all tensors over one piece of memory share."""

    version = 0  # counts writes; whatever keeps a copy or relies on the values checks it
    unseen = 0  # those of them that a `Counter` took instead, and that autograd overlooks
    inference = False
    exposed = False  # code outside may write to the memory at any time
    # By their ids, once there may be two. They all move when the memory has to grow.
    users: dict[int, weakref.ref[Tensor]] | None = None
    _room = 16

    def add(self, tensor: Tensor) -> None:
        users = self.users or vars(self).setdefault("users", {})
        users[id(tensor)] = weakref.ref(tensor)
        tensor._storage = self
        if len(users) > self._room:
            for key, user in users.copy().items():
                if user() is None and users.get(key) is user:
                    users.pop(key, None)
            self._room = 2 * len(users) + Storage._room

    def tensors(self) -> list[Tensor]:
        found = (user() for user in list((self.users or {}).values()))
        return [tensor for tensor in found if tensor is not None and tensor._storage is self]

    def __getstate__(self) -> dict[str, bool]:
        return {"inference": self.inference, "exposed": self.exposed}


class Counter:
    """Autograd's count of writes, for tensors that `.data` has set apart from their storage's."""

    def __init__(self, writes: int = 0) -> None:
        self.writes = writes


class Size(tuple[int, ...]):
    def numel(self) -> int:
        return math.prod(self)

    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        return Size(item) if isinstance(index, slice) else item

    def __add__(self, other: Any) -> Size:
        return Size((*self, *other))

    def __repr__(self) -> str:
        return f"torch.Size({list(self)})"


class Tensor(TensorMethods):
    """An n-dimensional array with PyTorch's interface."""

    # Most tensors never leave these defaults, so making one sets `_array` alone.
    _array: Array
    _storage: Storage | None = None
    _counter: Counter | None = None
    _base: Tensor | None = None
    _requires_grad = False
    _node: tape.Node | None = None  # where its gradient goes: its maker, or a leaf's accumulator
    _output = 0
    _base_node: tape.Node | None = None  # the base's `_node` when this view's was made
    _grad: Tensor | None = None

    _overrides: ClassVar[bool] = False
    __array_priority__ = 1000  # `array + tensor` is left to the tensor
    layout = dtypes.strided
    is_cpu = True
    is_cuda = is_mps = is_xpu = is_meta = False
    is_sparse = is_nested = is_mkldnn = False

    def __init_subclass__(cls, overrides: bool = True) -> None:
        cls._overrides = overrides

    def __new__(cls, *data: Any) -> Self:
        element = dtypes.numpy_dtype(None)
        if state.tracer and state.tracer.are_sizes(data):
            return box(np.zeros(0, element)).new_zeros(*data).as_subclass(cls)
        if len(data) == 1 and isinstance(data[0], Tensor):
            return data[0].as_subclass(cls)
        if len(data) == 1 and not isinstance(data[0], int | Size):
            return box(np.array(data[0], element)).as_subclass(cls)
        shape = data[0] if data and isinstance(data[0], Size) else data or (0,)
        return box(np.zeros(shape, element)).as_subclass(cls)

    def as_subclass(self, cls: type[T]) -> T:
        """The same data and history as an instance of `cls`."""
        twin = object.__new__(cls)
        with switched(Mode.FUNCTION_SUBCLASS, False):
            source = self.alias() if self.requires_grad else self.detach()
        twin.__dict__.update(source.__dict__)
        storage_of(source).add(twin)
        if state.tracer:
            state.tracer.identify(twin, source)
        if cls._overrides:
            key = id(twin)
            overriding_tensors[key] = weakref.ref(twin, lambda _: overriding_tensors.pop(key))
        return twin

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if pytorch.defines(func):
            raise pytorch.mixing_error(f"PyTorch's {func.__name__}()")
        if not all(issubclass(cls, other) for other in types):
            return NotImplemented
        with switched(Mode.FUNCTION_SUBCLASS, False):
            result = func(*args, **(kwargs or {}))
            return map_tensors(result, lambda t: t if isinstance(t, cls) else t.as_subclass(cls))

    @property
    def shape(self) -> Size:
        return self.size() if state.tracer else Size(self._array.shape)

    @property
    def ndim(self) -> int:
        return self._array.ndim

    @property
    def dtype(self) -> dtypes.dtype:
        return dtypes.dtype_of(self._array)

    @property
    def device(self) -> dtypes.device:
        return dtypes.CPU

    @property
    def is_quantized(self) -> bool:
        return self._array.dtype.names is not None

    @property
    def itemsize(self) -> int:
        return self._array.itemsize

    @property
    def nbytes(self) -> int:
        return self._array.nbytes

    @property
    def _version(self) -> int:
        storage = storage_of(self)
        return self._counter.writes if self._counter else storage.version - storage.unseen

    @property
    def requires_grad(self) -> bool:
        return self._requires_grad or (self._base is not None and self._base._requires_grad)

    @requires_grad.setter
    def requires_grad(self, required: bool) -> None:
        if state.tracer:
            self.requires_grad_(required)  # which it hears
            return
        if not self.is_leaf:
            if required:
                return
            raise RuntimeError("you can only change requires_grad flags of leaf variables")
        if required and not dtypes.is_inexact(self._array.dtype):
            raise RuntimeError(
                "only Tensors of floating point and complex dtype can require gradients"
            )
        if required and storage_of(self).inference and not state.modes.inference:
            raise RuntimeError(
                "Setting requires_grad=True on an inference tensor needs inference mode"
            )
        self._requires_grad = bool(required)

    @property
    def grad_fn(self) -> tape.Node | None:
        node = tape.node_of(self)
        return None if isinstance(node, tape.Accumulator) else node

    @property
    def is_leaf(self) -> bool:
        return self.grad_fn is None

    @property
    def grad(self) -> Tensor | None:
        if state.tracer:
            state.tracer.note_gradient(self)
        return self._grad

    @grad.setter
    def grad(self, grad: Tensor | None) -> None:
        if grad is not None and (grad.shape, grad.dtype) != (self.shape, self.dtype):
            raise RuntimeError("assigned grad has data of a different size or type")
        self._grad = grad

    @grad.deleter
    def grad(self) -> None:
        self._grad = None

    @property
    def data(self) -> Tensor:
        data = box_alias(self._array, self)
        data._counter = Counter()
        if state.tracer:
            state.tracer.identify(data, self.detach())
        return data

    @data.setter
    def data(self, other: Tensor) -> None:
        if state.tracer:
            self.set_data(other)  # which it hears
        else:
            move(self, other._array, other)

    def register_hook(self, hook: Callable[[Tensor], Tensor | None]) -> tape.RemovableHandle:
        return tape.add_hook(self, hook)

    def _leaving(self, target: str) -> Array:
        """The array, for a conversion to something that a trace cannot follow."""
        if state.tracer:
            state.tracer.lose(self, f"Converting a tensor to {target}")
        return self._array

    def numpy(self, *, force: bool = False) -> Array:
        """The tensor's memory as an array, without a copy."""
        if self.is_quantized:
            raise TypeError("a quantized tensor has no NumPy form; use dequantize() or int_repr()")
        if self.requires_grad and state.modes.grad and not force:
            raise RuntimeError(
                "Can't call numpy() on Tensor that requires grad. "
                "Use tensor.detach().numpy() instead."
            )
        storage_of(self).exposed = True
        return self._leaving("a NumPy array").view()

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        if self.requires_grad:
            raise BufferError("Can't export tensors that require gradient, use tensor.detach()")
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array.__dlpack_device__()

    def tolist(self) -> Any:
        if self.is_quantized:
            raise RuntimeError("tolist() does not take quantized tensors; dequantize() them first")
        array = self._leaving("a Python list")
        reserve(sum(accumulate(array.shape, mul)) * _LISTED)
        return array.astype(dtypes.widened(array.dtype), copy=False).tolist()

    def __len__(self) -> int:
        if not self._array.ndim:
            raise TypeError("len() of a 0-d tensor")
        if state.tracer:
            state.tracer.lose_size(self, "Using len to get tensor shape")
        return len(self._array)

    def __iter__(self) -> Iterator[Tensor]:
        if not self._array.ndim:
            raise TypeError("iteration over a 0-d tensor")
        if state.tracer:
            state.tracer.lose_size(self, "Iterating over a tensor")
        return iter(self.unbind(0))

    def __contains__(self, element: Operand) -> bool:
        return bool((self == element).any())

    def __hash__(self) -> int:
        return id(self)

    def __bool__(self) -> bool:
        return truth(self._leaving("a Python boolean"))

    def __int__(self) -> int:
        return int(item(self._leaving("a Python integer")))

    def __float__(self) -> float:
        return float(item(self._leaving("a Python float")))

    def __complex__(self) -> complex:
        return complex(item(self._leaving("a Python complex")))

    def __index__(self) -> int:
        if self._array.size != 1 or dtypes.is_inexact(self._array.dtype):
            raise TypeError("only integer tensors of a single element can be converted to an index")
        return int(self)

    def __format__(self, spec: str) -> str:
        return object.__format__(self, spec) if self.ndim else format(item(self._array), spec)

    def __repr__(self) -> str:
        from embervm.ops.core.printing import tensor_text  # which itself needs this module

        with watched_by(state.function_modes, None):  # printing is no part of a trace
            return tensor_text(self)

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[object, ...]:
        if not self.is_leaf:
            raise RuntimeError("only leaf tensors can be copied or pickled; detach() this one")
        if state.tracer and (followed := state.tracer.follow_copy(self)):
            return tuple(followed)
        own = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        parts = type(self), _Placed(self._array), self._requires_grad, shared_storage(self)
        return _rebuild, parts, own | {"_grad": self._grad}

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Callable[..., AnyTensor]: ...

        T: Tensor
        H: Tensor
        mT: Tensor
        mH: Tensor
        real: Tensor
        imag: Tensor
        _Operator: TypeAlias = Callable[["Tensor", object], "Tensor"]
        __add__: _Operator
        __radd__: _Operator
        __sub__: _Operator
        __rsub__: _Operator
        __mul__: _Operator
        __rmul__: _Operator
        __truediv__: _Operator
        __rtruediv__: _Operator
        __floordiv__: _Operator
        __mod__: _Operator
        __pow__: _Operator
        __rpow__: _Operator
        __matmul__: _Operator
        __and__: _Operator
        __or__: _Operator
        __xor__: _Operator
        __lshift__: _Operator
        __rshift__: _Operator
        __lt__: _Operator
        __le__: _Operator
        __gt__: _Operator
        __ge__: _Operator
        __getitem__: _Operator

        def __eq__(self, other: object) -> Any: ...
        def __ne__(self, other: object) -> Any: ...
        def __neg__(self) -> Tensor: ...
        def __invert__(self) -> Tensor: ...
        def __abs__(self) -> Tensor: ...
        def __setitem__(self, index: object, value: Operand) -> None: ...


# What an operator returns, as far as a type checker can tell: mostly, but not always, a Tensor.
AnyTensor: TypeAlias = Union[Tensor, Any]  # noqa: UP007  # Jedi completes nothing through `|`
# For a formula that serves both.
Values = TypeVar("Values", Array, Tensor)
# What an operator takes for a tensor or a scalar.
Operand: TypeAlias = "Tensor | Array | np.generic | complex"


class Parameter(Tensor, overrides=False):
    """A tensor that a module registers as one of its parameters."""

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Self:
        parameter = (Tensor() if data is None else data).detach().as_subclass(cls)
        parameter.requires_grad = requires_grad
        return parameter

    def __repr__(self) -> str:
        return "Parameter containing:\n" + super().__repr__()


_new = object.__new__


def box(array: Array) -> Tensor:
    """A Tensor that owns a fresh array."""
    tensor = _new(Tensor)
    tensor._array = array
    if state.modes.inference:
        storage_of(tensor).inference = True
    return tensor


def box_alias(array: Array, source: Tensor) -> Tensor:
    """A Tensor over the memory of `source`, without its history."""
    tensor = _new(Tensor)
    tensor._array = array
    shared_storage(source).add(tensor)
    if source._counter:
        tensor._counter = source._counter
    return tensor


def box_view(array: Array, source: Tensor) -> Tensor:
    """A Tensor over the memory of `source`; writing to either changes the other's history."""
    tensor = box_alias(array, source)
    base = tensor._base = source if source._base is None else source._base
    tensor._base_node = base._node
    return tensor


def storage_of(tensor: Tensor) -> Storage:
    if tensor._storage is None:
        made = Storage()  # during which another thread may have given it one
        tensor._storage = tensor._storage or made
    return tensor._storage


def shared_storage(tensor: Tensor) -> Storage:
    """The storage, which another tensor is about to join."""
    storage = tensor._storage or storage_of(tensor)
    if not storage.users:
        storage.add(tensor)
    return storage


def note_write(tensor: Tensor) -> None:
    storage = tensor._storage or storage_of(tensor)
    if storage.inference and not state.modes.inference:
        raise RuntimeError(
            "Inplace update to inference tensor outside InferenceMode is not allowed. "
            "Update a clone() of it instead."
        )
    storage.version += 1
    if counter := tensor._counter:
        counter.writes += 1
        storage.unseen += 1


def move(tensor: Tensor, array: Array, host: Tensor) -> None:
    """Put a tensor over `array`, which lies in the memory of `host`. Its history stays."""
    tensor._counter, left = tensor._counter or Counter(tensor._version), storage_of(tensor)
    left.version += 1  # for whatever knows the tensor by that storage
    left.unseen += 1
    shared_storage(host).add(tensor)
    tensor._array, tensor._base = array, None


def from_numpy(ndarray: Array) -> Tensor:
    """A Tensor that shares the array's memory."""
    if not isinstance(ndarray, np.ndarray):
        raise TypeError(f"expected np.ndarray (got {type(ndarray).__name__})")
    dtypes.dtype_of(ndarray)
    for stride in ndarray.strides:
        if stride < 0 or stride % ndarray.itemsize:
            raise ValueError("a tensor cannot have the strides of this array; pass array.copy()")
    plain = ndarray.view(np.ndarray)
    tensor = box(plain if ndarray.base is None else _cut_off(plain))
    storage_of(tensor).exposed = True
    return tensor


def _cut_off(array: Array) -> Array:
    """The same memory as a storage of its own, so that `as_strided` cannot see what is around."""
    if array.dtype.kind == "V" or array.dtype in dtypes.EXTENDED:  # which buffers cannot name
        return _cut_off(array.view(f"u{array.itemsize}")).view(array.dtype)
    return np.asarray(array.data)


def adopt(array: Array | np.generic) -> Tensor:
    """Like `from_numpy`, but an array that no tensor can lie over is copied."""
    array = np.asarray(array)
    if not array.dtype.isnative or min((0, *array.strides)) < 0 or not array.flags.aligned:
        array = np.array(array, array.dtype.newbyteorder("="), order="C")
    return from_numpy(array)


class _Capsule:
    """A bare DLPack capsule, as the producer that NumPy asks for."""

    def __init__(self, capsule: object) -> None:
        self.capsule = capsule

    def __dlpack__(self, **options: object) -> object:
        return self.capsule


def from_dlpack(ext_tensor: Any, *, device: object = None, copy: bool | None = None) -> Tensor:
    """A Tensor over the memory of another library's array, or of a DLPack capsule."""
    if isinstance(ext_tensor, Tensor):  # NumPy would refuse to carry bfloat16
        return ext_tensor.detach().clone() if copy else ext_tensor.detach()
    if pytorch.is_tensor(ext_tensor) and not ext_tensor.requires_grad:
        return from_dlpack(from_numpy(pytorch.memory_of(ext_tensor)), copy=copy)
    producer: Any = _Capsule(ext_tensor) if type(ext_tensor).__name__ == "PyCapsule" else ext_tensor
    if not hasattr(producer, "__dlpack__"):
        raise TypeError(f"{type(ext_tensor).__name__} has no __dlpack__, and is no DLPack capsule")
    array = np.from_dlpack(producer)
    return from_numpy(array.copy() if copy else array)


class _Placed:
    """An array that is copied or pickled as a view, so that copies made together still share."""

    def __init__(self, array: Array, place: tuple[Any, ...] = ()) -> None:
        if place:
            shape, element, *start_and_strides = place
            memory = array.reshape(-1).view(np.uint8)
            array = np.ndarray(shape, element, memory, *start_and_strides)
        self.array = array

    def __reduce__(self) -> tuple[object, ...]:
        array = self.array
        root = array.base if isinstance(array.base, np.ndarray) else array
        if not (array.size and root.flags.c_contiguous):
            return _Placed, (array,)
        start = array.ctypes.data - root.ctypes.data
        return _Placed, (root, (array.shape, array.dtype, start, array.strides))


def _rebuild(
    cls: type[Tensor], placed: _Placed, requires_grad: bool, storage: Storage | None = None
) -> Tensor:
    tensor = box(placed.array).as_subclass(cls)
    tensor._requires_grad = requires_grad
    if storage:
        storage.add(tensor)
    return tensor


def item(array: Array) -> Any:
    if array.size != 1:
        raise RuntimeError(f"a Tensor with {array.size} elements cannot be converted to Scalar")
    return (dequantize(array) if array.dtype.names else array).item()


def truth(array: Array) -> bool:
    if array.size != 1:
        amount = "more than one value" if array.size else "no values"
        raise RuntimeError(f"Boolean value of Tensor with {amount} is ambiguous")
    return bool(item(array) if array.dtype.names else array)


def map_tensors(value: Any, change: Callable[[Any], Any], kind: Any = Tensor) -> Any:
    """Rebuild nested lists, tuples and dicts with `change` applied to each instance of `kind`."""
    if isinstance(value, kind):
        return change(value)
    if not isinstance(value, (list, tuple, dict)):
        return value
    checkpoint(value)  # a container that is held many times over is walked as often
    if type(value) is list or type(value) is tuple:
        return type(value)([map_tensors(part, change, kind) for part in value])
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(map_tensors(part, change, kind) for part in value)
    if type(value) is dict:
        return {key: map_tensors(part, change, kind) for key, part in value.items()}
    return value


def tensors_in(value: object) -> list[Tensor]:
    if isinstance(value, Tensor):
        return [value]
    found: list[Tensor] = []
    map_tensors(value, found.append)
    return found


def unbox(value: Any) -> Any:
    """A value with each Tensor in it replaced by its array."""
    if isinstance(value, Tensor):
        return value._array
    return None if value is None else map_tensors(value, _array_of)


def _array_of(tensor: Tensor) -> Array:
    return tensor._array
