"""What a call takes from outside, and the guards on all that its variant assumes of that."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Sequence
from enum import Enum
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from embervm.ops.core import dtypes, tape, types
from embervm.ops.core.dtypes import Array
from embervm.ops.core.generator import Generator
from embervm.ops.core.tensor import Storage, Tensor, storage_of
from embervm.ops.core.types import Type
from embervm.ops.registry.opaque import Opaque as PackedObject
from embervm.ops.symbolic.dims import LARGEST, Atom, Dim, Scalar, Stage, example, same, text_of
from embervm.ops.symbolic.layouts import Layout
from embervm.vm.engines.templates import define
from embervm.vm.ir.graph import Value
from embervm.vm.ir.objects import ScriptObject
from embervm.vm.ir.primitives import UNINITIALIZED
from embervm.vm.specialise.failures import Refusal
from embervm.vm.specialise.history import LONGEST, Path
from embervm.vm.specialise.recorder import Recorder
from embervm.vm.specialise.symbols import Memory, Symbol, dense_layout
from embervm.vm.specialise.values import Opaque

_UNIQUE = (bool, type(None), Enum, Generator, PackedObject, dtypes.Code, type(UNINITIALIZED))
_serials: WeakKeyDictionary[Storage, int] = WeakKeyDictionary()  # unlike `id`s, never reused
_counter = itertools.count()


class Weight(NamedTuple):
    """A tensor in an attribute, whose values the variant has taken in."""

    path: Path
    holder: Any
    key: Hashable
    tensor: Tensor
    array: object
    version: int

    def is_unchanged(self) -> bool:
        storage, holder = storage_of(self.tensor), self.holder
        is_there = self.key in (holder if isinstance(holder, dict) else range(len(holder)))
        is_same = is_there and holder[self.key] is self.tensor and self.tensor._array is self.array
        return is_same and storage.version == self.version and not storage.exposed


class External(NamedTuple):
    name: str  # in the text of the guards
    tensor: Tensor
    meta: Tensor


class Instance(NamedTuple):
    path: Path
    is_same: bool  # every call has that very object, and not just one of its class
    type: Type


class Sources:
    """The guards are the lines of one function, which ends by calling the variant's code."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder, self.history = recorder, recorder.history
        self.lines: list[str] = []
        self.names: dict[str, object] = {"Tensor": Tensor, "Accumulator": tape.Accumulator}
        self.passed: list[str] = []  # to the code, one for each of its parameters
        self.variables: dict[Atom, tuple[str, Path]] = {}
        self.weights: list[Weight] = []
        self.tensors: dict[int, External] = {}  # by the `id` of the meta tensor
        self.metas: dict[int, Any] = {}  # by the `id` of a weight or container
        self.foreign: dict[int, str] = {}  # the names of the containers and objects from outside
        self.objects: dict[int, Instance] = {}
        self.switches: dict[Hashable, tuple[Any, bool]] = {}  # such as `training`
        self.locals, self.is_exact = itertools.count(), True
        default = self.known(dtypes.get_default_dtype())
        self.unless(f"{self.known(dtypes)}._default is not {default}")

    def known(self, value: object) -> str:
        self.names[name := f"k{len(self.names)}"] = value
        return name

    def local(self, text: str) -> str:
        self.lines.append(f"{(name := f'v{next(self.locals)}')} = {text}")
        return name

    def unless(self, failure: str) -> None:
        self.lines.append(f"if {failure}: return NotImplemented")

    def parameter(self, name: str, value: Value) -> Value:
        self.passed.append(name)
        self.recorder.block.parameters.append(value)
        return value

    def original(self, thing: object, type_: Type) -> Value:
        return self.parameter(self.foreign[id(thing)], Value(type_))

    # Values

    def take(self, name: str, path: Path, value: Any, is_fixed: bool = False) -> Any:
        """What stands for a value. `is_fixed` says that it lies in the same place in every call."""
        kind, history = type(value), self.history
        if isinstance(value, Tensor):
            history.observe(path, value)
            return self.tensor(name, path, value)
        if isinstance(value, _UNIQUE):
            self.unless(f"{name} is not {self.known(value)}")
            return value
        if isinstance(value, ScriptObject):
            history.observe(path, value)
            is_lasting = value._script_type.is_module or len(history.samples) > 1
            is_same = is_lasting and history.distinct(path) <= 1 + value._script_type.is_module
            self.instance(name, path, value, is_fixed or is_same)
            return value
        self.unless(f"type({name}) is not {self.known(kind)}")
        if kind in (int, float, str, complex, dtypes.device):
            history.observe(path, value)
            varies = path in history.varying or history.distinct(path) > 1 + (kind is not float)
            if not varies:
                if kind is float and not value:  # a zero has a sign
                    self.unless(f"repr({name}) != '{value}'")
                else:
                    self.unless(f"{name} != {self.known(value)}")
                return value
            if kind is not str:
                return self.number(name, path, value)
        elif isinstance(value, list | tuple | dict):
            history.note((*path, "length"), len(value))
            keys = list(value) if isinstance(value, dict) else range(len(value))
            is_plain = len(value) <= LONGEST and all(type(key) in (int, str) for key in keys)
            if is_plain and history.distinct((*path, "length")) < 3 and len(path) < LONGEST // 8:
                return self.container(name, path, value, keys, is_fixed)
        self.is_exact = False
        return Opaque(self.parameter(name, Value(types.ANY)), f"a {kind.__name__} that changes")

    def instance(self, name: str, path: Path, value: ScriptObject, is_same: bool) -> None:
        if id(value) in self.foreign and not (is_same and self.objects[id(value)].is_same):
            self.unless(f"{name} is not {self.foreign[id(value)]}")
            return
        if is_same:
            self.unless(f"{name} is not {self.known(value)}")
        else:
            self.unless(f"type({name}) is not {self.known(type(value))}")
        self.unless(f"{name}._script_type is not {self.known(value._script_type)}")
        self.foreign.setdefault(id(value), name)
        self.objects.setdefault(id(value), Instance(path, is_same, value._script_type))

    def attribute(self, owner: ScriptObject, key: str) -> Any:
        (path, is_same, _), slots = self.objects[id(owner)], owner.slots
        if isinstance(value := slots[key], bool) and is_same:
            self.switches.setdefault(key, (slots, value))
        holder = self.known(slots) if is_same else f"{self.foreign[id(owner)]}.slots"
        return self.item(holder, path, slots, key, is_same)

    def item(self, name: str, path: Path, holder: Any, key: Hashable, is_fixed: bool) -> Any:
        text, value, path = f"{name}[{self.known(key)}]", holder[key], (*path, key)
        is_fixed = is_fixed and path not in self.history.varying
        is_leaf = isinstance(value, Tensor) and value.is_leaf
        if is_fixed and is_leaf and not (storage := storage_of(value)).exposed:
            self.unless(f"{text} is not {self.known(value)}")
            self.weights.append(Weight(path, holder, key, value, value._array, storage.version))
            return self.weight(value)
        name = text if isinstance(value, _UNIQUE) else self.local(text)
        return self.take(name, path, value, is_fixed)

    def container(
        self, name: str, path: Path, value: Any, keys: Sequence[Hashable], is_fixed: bool
    ) -> Any:
        if isinstance(value, dict):
            self.unless(f"list({name}) != {self.known(keys)}")
            copy: Any = {key: self.item(name, path, value, key, is_fixed) for key in keys}
        else:
            self.unless(f"len({name}) != {len(value)}")
            items = [self.item(name, path, value, key, is_fixed) for key in keys]
            copy = getattr(value, "_make", type(value))(items)
        self.foreign[id(copy)], self.metas[id(copy)] = name, copy
        return copy

    def number(self, name: str, path: Path, value: float) -> int | Scalar:
        if isinstance(value, float):
            scalar = Scalar(value)
            self.recorder.numbers[scalar] = self.parameter(name, Value(types.FLOAT))
            return scalar
        if (twin := self.twin(path, int(value))) is not None:
            self.unless(f"{name} != {self.text(twin)}")
            return twin
        self.unless(f"not {-(2**63)} <= {name} < {2**63}")
        return self.variable(name, path, value, -(2**63), 2**63 - 1)

    def variable(self, name: str, path: Path, value: int, low: int, high: int) -> int:
        variable = self.recorder.scope.variable(value, low, high, Stage.ENTRY)
        self.variables[variable] = name, path
        self.recorder.numbers[variable] = self.parameter(name, Value(types.INT))
        return variable.dim

    def twin(self, path: Path, value: int) -> int | None:
        for variable, (_, other) in self.variables.items():
            if variable.example == value > 1 and self.history.agree(path, other):
                return variable.dim if variable.dim > 1 else None
        return None

    # Tensors

    def size(self, text: str, path: Path, value: int) -> int:
        """0 and 1 stay static, and sizes that have always been equal are one variable."""
        if value < 2 or self.history.distinct(path) < 2:
            return value
        if (twin := self.twin(path, value)) is not None:
            return twin
        self.unless(f"not 1 < {(name := self.local(text))} < {LARGEST}")
        return self.variable(name, path, value, 2, LARGEST)

    def text(self, size: int | Dim) -> str:
        return text_of(size, lambda variable: self.variables[variable][0])

    def sizes(self, sizes: Sequence[int]) -> str:
        return f"({''.join(f'{self.text(size)}, ' for size in sizes)})"

    def tensor(self, name: str, path: Path, tensor: Tensor) -> Tensor:
        array = tensor._array
        self.unless(f"type({name}) is not Tensor and not isinstance({name}, Tensor)")
        given, dtype = self.local(f"{name}._array"), self.known(array.dtype)
        self.unless(f"{given}.dtype is not {dtype} and {given}.dtype != {dtype}")
        layout = self.layout(given, (*path, array.ndim), array)
        self.parameter(name, symbol := Symbol(None, array.dtype, layout, Memory(True)))
        meta = self.recorder.external(symbol, tensor)
        self.tensors[id(meta)] = External(name, tensor, meta)
        return meta

    def layout(self, name: str, path: Path, array: Array) -> Layout:
        def measured(kind: str, text: str, values: Iterable[int]) -> tuple[int, ...]:
            return tuple(
                self.size(text.format(d), (*path, kind, d), n) for d, n in enumerate(values)
            )

        paths = ((*path, kind, d) for d in range(array.ndim) for kind in ("size", "stride"))
        if any(self.history.distinct(each) > 1 for each in paths):
            self.unless(f"{name}.ndim != {array.ndim}")
        shape, unit = measured("size", f"{name}.shape[{{}}]", array.shape), array.itemsize
        self.unless(f"{name}.shape != {self.sizes(shape)}")
        if (layout := dense_layout(array, shape)) is None:
            steps = (step // unit for step in array.strides)
            layout = Layout(shape, measured("stride", f"{name}.strides[{{}}] // {unit}", steps))
        if array.size:
            self.require_strides(name, array, shape, [step * unit for step in layout.strides])
        return layout

    def require_strides(
        self, name: str, array: Array, shape: Sequence[int], strides: Sequence[int]
    ) -> None:
        """Only where channels may be last does the stride of a size of 1 mean anything."""
        dims = [
            d
            for d, n in enumerate(shape)
            if not same(n, 1) or (array.ndim > 3 and example(strides[d]) == array.strides[d])
        ]
        if len(dims) == array.ndim:
            self.unless(f"{name}.strides != {self.sizes(strides)}")
        elif dims:
            differences = (f"{name}.strides[{d}] != {self.text(strides[d])}" for d in dims)
            self.unless(" or ".join(differences))

    def weight(self, tensor: Tensor) -> Tensor:
        if id(tensor) not in self.metas:
            array, storage = tensor._array, storage_of(tensor)
            name, held = self.known(tensor), self.known(storage)
            self.unless(
                f"{name}._array is not {self.known(array)} "
                f"or {held}.version != {storage.version} or {held}.exposed"
            )
            serial = _serials.setdefault(storage, next(_counter))
            place = array.ctypes.data, array.shape, array.strides
            key = serial, storage.version, *place, str(array.dtype)
            self.metas[id(tensor)] = meta = self.recorder.fixed(tensor, key)
            self.tensors[id(meta)] = External(name, tensor, meta)
        found: Tensor = self.metas[id(tensor)]
        return found

    def are_one(self, first: object, second: object) -> bool | None:
        """For two tensors or containers from outside, a guarded answer."""
        names = [
            self.tensors[id(x)].name if id(x) in self.tensors else self.foreign.get(id(x))
            for x in (first, second)
        ]
        if not all(names) or first is second:
            return None
        if not (id(first) in self.tensors and id(second) in self.tensors):
            raise Refusal("it asks whether two objects from outside are one", self.recorder.site)
        is_same = self.tensors[id(first)].tensor is self.tensors[id(second)].tensor
        self.unless(f"{names[0]} is {'not ' * is_same}{names[1]}")
        return is_same

    def require_leaves(self) -> None:
        """For gradients with respect to tensors from outside, the tape must end at each."""
        tracked = [each for each in self.tensors.values() if each.tensor.requires_grad]
        for name, tensor, _ in tracked:
            if not tensor.is_leaf or (tensor._node and tensor._node.hooks):
                raise Refusal(
                    "gradients reach a tensor from outside that has a history", self.recorder.site
                )
            self.unless(
                f"{name}._node and (type({name}._node) is not Accumulator or {name}._node.hooks)"
            )
        if len({id(each.tensor) for each in tracked}) < len(tracked):
            raise Refusal("gradients reach one tensor by two names", self.recorder.site)
        identities = ", ".join(f"id({each.name})" for each in tracked)
        self.unless(f"len({{{identities}}}) != {len(tracked)}")

    def function(
        self, parameters: Sequence[str]
    ) -> tuple[Callable[..., Any], Callable[..., object]]:
        """The guarded call of `names["code"]`, and a function that names the size at fault."""
        for name, tensor, _ in self.tensors.values() if self.recorder.heeds_gradients else ():
            tape.node_of(tensor)
            if tensor.requires_grad != tensor._requires_grad:
                raise Refusal("a view that was taken without gradients has a base with them")
            self.unless(f"{name}._requires_grad is not {tensor.requires_grad}")
            if not tensor.requires_grad:
                self.unless(f"{name}._base is not None and {name}.requires_grad")
        failures = [
            (f"not {self.text(guard.dim)} {guard.relation} 0", site)
            for guard, site in self.recorder.entry_guards
        ]
        lines = ["try:", " pass", *(f" {line}" for line in self.lines)]
        lines += ["except (LookupError, AttributeError): return NotImplemented"]
        checks = [f"if {failure}: return NotImplemented" for failure, _ in failures]
        blames = [f"if {failure}: return {self.known(site)}" for failure, site in failures]
        names, call = self.names, f"return code({', '.join(self.passed)})"
        enter = define(parameters, [*lines, *checks, call], names)
        return enter, lambda *args: define(parameters, [*lines, *blames], names)(*args)
