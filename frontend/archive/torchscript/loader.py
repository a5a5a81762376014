"""Loading an archive."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from embervm.frontend.archive.container.allowances import restoring
from embervm.frontend.archive.container.identify import Format
from embervm.frontend.archive.container.reader import ArchiveError, Container, File, opened
from embervm.frontend.archive.pickles.unpickler import EnumClass, read_pickle
from embervm.frontend.archive.pickles.values import require_script_values
from embervm.frontend.archive.torchscript.program import Program
from embervm.frontend.archive.torchscript.upgraders import NEWEST_VERSION
from embervm.frontend.scripting.scope import PythonScope
from embervm.frontend.semantics.values import import_value
from embervm.ops.core.allocator import refusal_behind
from embervm.ops.core.limits import LimitError
from embervm.ops.core.modes import Mode, switched
from embervm.ops.core.types import Type
from embervm.ops.dispatch.instances import is_instance
from embervm.vm.engines.errors import for_caller
from embervm.vm.ir.objects import ClassType, EnumType, ScriptObject
from embervm.vm.ir.source import CompileError

SAVED_STATE = "<state>"  # the slot of an inert object that holds what `__setstate__` would get


def _typed(value: object, type_: Type, description: str) -> object:
    """Pickles do not keep every type: a named tuple arrives as a plain one."""
    try:
        return value if is_instance(value, type_) else import_value(value, type_, PythonScope())
    except TypeError as error:
        raise ArchiveError(f"{description} {error}") from None


class _Restored(ScriptObject):
    __slots__ = ()

    def __setstate__(self, state: Any) -> None:
        cls = self._script_type
        if restore := cls.method("__setstate__"):
            state = _typed(state, restore.parameters[1].type, f"the state of {cls.name}")
            with restoring():
                try:
                    restore.select()(self, state)
                except Exception as raised:
                    error = refusal_behind(raised) if isinstance(raised, MemoryError) else raised
                    kind = LimitError if isinstance(error, LimitError) else ArchiveError
                    raise kind(f"{cls.name}.__setstate__ failed: {error}") from for_caller(raised)
            return
        for name, type_ in cls.attributes.items():
            if name not in state:
                raise ArchiveError(f"the attribute {name!r} of {cls.name} is missing")
            self.slots[name] = _typed(state[name], type_, f"the attribute {name!r} of {cls.name}")

    def _special(self, name: str, otherwise: object, *args: object) -> object:
        if not self._script_type.method(name):
            return otherwise
        with restoring():  # a pickle hashes and compares its keys
            return super()._special(name, otherwise, *args)


class _Inert(_Restored):
    """An object none of whose methods run: not to restore it, nor to hash or print it."""

    __slots__ = ()

    def __setstate__(self, state: Any) -> None:
        if self._script_type.method("__setstate__"):
            self.slots[SAVED_STATE] = state
        else:
            super().__setstate__(state)

    def _special(self, name: str, otherwise: object, *args: object) -> object:
        return otherwise


def _find_class(program: Program, kind: type[_Restored], name: str) -> object:
    """What makes the instances of one of the archive's own classes."""
    try:
        found = program.find(name) if name.startswith("__torch__.") else None
    except CompileError as error:
        raise ArchiveError(str(error)) from None
    if name == "torch._utils._rebuild_sparse_tensor":
        raise ArchiveError("it holds a sparse tensor, which embervm does not support")
    make: Any = found.python_class if isinstance(found, Type) else None
    if isinstance(found, EnumType):
        return EnumClass(make)
    if getattr(found, "name", "") == "Tuple":
        return make
    if not isinstance(found, Type) or not (make or isinstance(found, ClassType)):
        raise ArchiveError(f"its pickle names {name!r}, which is no part of a TorchScript model")
    make = partial(kind, found) if isinstance(found, ClassType) else partial(object.__new__, make)
    return type("Maker", (), {"__new__": lambda cls: make()})


def _version(container: Container) -> int:
    text = container.read(".data/version" if ".data/version" in container.members else "version")
    text = text.strip()[:20]
    if not (text.isdigit() and 1 <= int(text) <= NEWEST_VERSION):
        known = f"embervm reads versions 1 to {NEWEST_VERSION}"
        raise ArchiveError(f"its format version is {text.decode('latin-1')!r}; {known}")
    return int(text)


@np.errstate(all="ignore")
def _read(container: Container, kind: type[_Restored]) -> tuple[Program, ScriptObject]:
    container.require(Format.TORCHSCRIPT)
    program = Program(container, _version(container))
    program.check_complete()
    find = partial(_find_class, program, kind)
    with switched(Mode.INFERENCE, False):
        program.constants = read_pickle(container, "constants", find)
        if not isinstance(program.constants, tuple):
            raise ArchiveError("its constants.pkl does not hold a tuple")
        require_script_values(program.constants)
        root = read_pickle(container, "data", find)
    if not (isinstance(root, ScriptObject) and root._script_type.is_module):
        raise ArchiveError("its data.pkl does not hold a module")
    program.root = root._script_type
    return program, root


def read_inert(f: File) -> tuple[Program, ScriptObject]:
    """An archive's code and its root module, to look at. None of that code runs."""
    with opened(f) as stream:
        return _read(Container(stream), _Inert)


def load_module(container: Container, extra_files: dict[str, Any] | None) -> ScriptObject:
    _, root = _read(container, _Restored)
    if extra_files:
        present = [name for name in extra_files if f"extra/{name}" in container.members]
        extra_files.update({name: container.read(f"extra/{name}") for name in present})
    return root
