"""Run-time values as an archive's pickles hold them: lists and dicts carry their types."""

from __future__ import annotations

import enum
import pickle

from embervm.frontend.archive.pickles.pickler import Pickler
from embervm.frontend.archive.torchscript.code import public_methods
from embervm.frontend.printing import Unit
from embervm.frontend.printing.unit import actual_type
from embervm.ops.core import dtypes, types
from embervm.ops.core.tensor import Tensor
from embervm.ops.core.types import Type
from embervm.ops.registry.opaque import Opaque
from embervm.vm.ir.objects import ClassType, ScriptObject
from embervm.vm.runtime.function import Function


class StatePickler(Pickler):
    def __init__(self, unit: Unit) -> None:
        super().__init__()
        self.unit = unit
        self.unfinished: dict[int, int] = {}  # where each object that is being written begins
        self.getters: dict[ClassType, Function | None] = {}

    def typed(self, value: object, type_: Type) -> None:
        if type_.name in ("Union", "Any"):
            type_ = actual_type(value, type_)
        if isinstance(value, enum.Enum):
            self.name(self.unit.type(type_))
            self.typed(value.value, types.ANY)
            self.parts.append(pickle.REDUCE)
        elif value is None or isinstance(value, int | float | complex | str | dtypes.device):
            self.write(int(value) if isinstance(value, dtypes.Code) else value)
        elif isinstance(value, tuple):
            with self.marked(pickle.TUPLE):
                for pair in zip(value, type_.args):
                    self.typed(*pair)
        elif isinstance(value, ScriptObject) and id(value) in self.unfinished:
            self._close_cycle(value)
        elif not self.recalls(id(value)):
            self._with_identity(value, type_)
            self.remember(id(value), value)

    def _with_identity(self, value: object, type_: Type) -> None:
        if isinstance(value, Tensor):
            self.tensor(value)
        elif isinstance(value, list | dict | set):
            with self.calling(
                "builtins.set" if isinstance(value, set) else "torch.jit._pickle.restore_type_tag"
            ):
                self._items(value, type_)
                if (tag := self.unit.type(type_)) and not isinstance(value, set):
                    self.atom(tag)
        elif isinstance(value, ScriptObject):
            self._object(value, type_)
        elif isinstance(value, Opaque):
            self.name(value.qualified_name)
            self.parts.append(pickle.EMPTY_TUPLE + pickle.NEWOBJ)
            self.typed(value.__getstate__(), types.ANY)
            self.parts.append(pickle.BUILD)
        else:
            self.unit.refuse(f"a value of the type {type_}")

    def _items(
        self, container: list[object] | dict[object, object] | set[object], type_: Type
    ) -> None:
        is_dict = isinstance(container, dict)
        self.parts.append(pickle.EMPTY_DICT if is_dict else pickle.EMPTY_LIST)
        with self.marked(pickle.SETITEMS if is_dict else pickle.APPENDS):
            for item in sorted(container, key=repr) if isinstance(container, set) else container:
                self.typed(item, type_.args[0])
                if isinstance(container, dict):
                    self.typed(container[item], type_.args[1])

    def _object(self, object_: ScriptObject, declared: Type) -> None:
        cls = object_._script_type
        cls = declared if isinstance(declared, ClassType) and cls in declared.likes else cls
        if cls not in self.getters:
            has_state = {"__getstate__", "__setstate__"} <= {*public_methods(cls)}
            self.getters[cls] = cls.method("__getstate__") if has_state else None
        self.name(self.unit.name(cls))
        self.parts += [pickle.EMPTY_TUPLE + pickle.NEWOBJ, b""]
        self.unfinished[id(object_)] = len(self.parts) - 1
        if getter := self.getters[cls]:
            self.typed(getter.select()(object_), getter.result)
        else:
            self.parts.append(pickle.EMPTY_DICT)
            with self.marked(pickle.SETITEMS):
                for name, type_ in cls.attributes.items():
                    self.unit.place = f"{cls.short_name}.{name}"
                    self.atom(name)
                    self.typed(object_.slots[name], type_)
        self.parts.append(pickle.BUILD)
        del self.unfinished[id(object_)]

    def _close_cycle(self, object_: ScriptObject) -> None:
        """TorchScript's reader cannot remember an object before it has its state; embervm's can."""
        self.unit.beyond("an object that refers to itself")
        self.remember(id(object_), object_)
        self.parts[self.unfinished[id(object_)]] = self.parts.pop()
        self.recalls(id(object_))
