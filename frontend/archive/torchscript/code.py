"""Writing `code/`: the definitions of all that a unit names, and of all that those name."""

from __future__ import annotations

import graphlib

from embervm.frontend.archive.torchscript.debug_info import MarkWriter
from embervm.frontend.archive.torchscript.transcription import needs_upgrade, transcribed
from embervm.frontend.archive.torchscript.upgraders import NEWEST_VERSION
from embervm.frontend.printing import Unit, function_text, words
from embervm.frontend.printing.calls import is_loaded
from embervm.frontend.printing.classes import class_bases, class_fields, enum_note
from embervm.frontend.printing.unit import Named
from embervm.frontend.scripting.classes import PythonClassType
from embervm.frontend.scripting.modules import ModuleType
from embervm.ops.core import types
from embervm.vm.ir.objects import ClassType, InterfaceType
from embervm.vm.ir.source import CompileError
from embervm.vm.runtime.function import Function


def _compiles(cls: ClassType, name: str) -> bool:
    try:
        return bool((method := cls.method(name)) and list(method.reachable()))
    except CompileError:
        return False


def _calls_python(function: Function) -> bool:
    return any(operator.name == "prim::PythonCall" for operator in function.operators())


def public_methods(cls: ClassType) -> list[str]:
    """The methods that are saved though no code calls them, whatever has been compiled so far."""
    if not isinstance(cls, PythonClassType):
        return list(cls.methods)
    entries = cls.entry_points() if isinstance(cls, ModuleType) else []
    entries += [n for n, method in cls.methods.items() if _is_given_as_text(method)]
    offered = []
    for base in cls.python_class.__mro__:
        for name, member in vars(base).items():
            if isinstance(member, property):
                offered += [f"__{name}_getter", f"__{name}_setter"]
            elif not cls.is_module and _is_written_out(member):
                offered.append(name)
    offered = [name for name in offered if _compiles(cls, name)]
    return [
        *(name for name in entries if _compiles(cls, name)),
        *(name for name in offered if not _calls_python(cls.methods[name])),
    ]


def _is_given_as_text(method: Function) -> bool:
    return method.definition is not None and method.definition.source.filename == "<string>"


def _is_written_out(member: object) -> bool:
    """Whether it is a method with source, as those that a dataclass generates are not."""
    code = getattr(getattr(member, "__wrapped__", member), "__code__", None)
    return code is not None and code.co_filename != "<string>"


class CodeWriter:
    def __init__(self, unit: Unit) -> None:
        self.unit = unit
        self.bodies: dict[Named, list[str]] = {}  # a function's lines, or a class's fields
        self.methods: dict[ClassType, dict[str, list[str]]] = {}
        self.calls: dict[Function, list[Function]] = {}
        self.versions: set[int] = set()  # that the functions so far were written for
        self.upgrades = False
        self.marks = MarkWriter()

    def define_all(self) -> None:
        """Go on until nothing that has a name lacks its definition."""
        unit = self.unit
        while True:
            while unit.undefined:
                self._define(unit.undefined.popleft())
            for declared, name in list(unit.dispatched):
                for cls in self.methods:
                    if types.is_subtype(cls, declared) and cls.method(name):
                        unit.method(cls, name)
            missing = [
                (cls, name)
                for cls, written in self.methods.items()
                for name in unit.methods.get(cls, ())
                if name not in written
            ]
            for cls, name in missing:
                self.methods[cls][name] = self._function(cls.methods[name], name, True)
            if missing:
                continue
            if len(self.versions) < 2 or self.upgrades:
                return
            # One archive has one version, so old meanings now have to be spelled out.
            self.upgrades = True
            unit.undefined += self.bodies

    def _define(self, thing: Named) -> None:
        short = self.unit.name(thing).rpartition(".")[2]
        if isinstance(thing, Function):
            self.bodies[thing] = self._function(thing, short, is_loaded(thing))
            return
        self.unit.place = short
        self.bodies[thing] = class_fields(self.unit, thing)
        if isinstance(thing, type):
            class_bases(self.unit, thing)  # so that they get their definitions
        elif isinstance(thing, ClassType) and not isinstance(thing, InterfaceType):
            self.methods[thing] = {}
            for name in public_methods(thing):
                self.unit.method(thing, name)

    def _function(self, function: Function, name: str, is_public: bool) -> list[str]:
        unit, definition = self.unit, function.definition
        unit.place, unit.callees = function.name, self.calls.setdefault(function, [])
        if is_loaded(function) and not (self.upgrades and needs_upgrade(definition)):
            self.versions.add(definition.scope.program.version)
            return transcribed(unit, definition, name, self.marks)
        self.versions.add(NEWEST_VERSION)
        return function_text(unit, function, name, is_public)

    @property
    def version(self) -> int:
        return min(self.versions) if len(self.versions) == 1 else NEWEST_VERSION

    def files(self) -> dict[str, bytes]:
        self._note_recursion()
        files: dict[str, list[str]] = {}
        for thing, lines in self.bodies.items():
            module, _, short = self.unit.name(thing).rpartition(".")
            if not isinstance(thing, Function):
                self.unit.place = short
                methods = self.methods.get(thing, {}) if isinstance(thing, ClassType) else {}
                body = [*lines, *(line for name in sorted(methods) for line in methods[name])]
                bases = class_bases(self.unit, thing)
                lines = [
                    f"class {short}{f'({bases})' * bool(bases)}:{enum_note(thing)}",
                    *words.indented(body),
                ]
            files.setdefault(f"code/{module.replace('.', '/')}.py", []).extend(lines)
        members: dict[str, bytes] = {}
        for name, lines in sorted(files.items()):
            members |= self.marks.members(name, "\n".join(lines) + "\n")
        return members

    def _note_recursion(self) -> None:
        try:
            graphlib.TopologicalSorter(self.calls).prepare()
        except graphlib.CycleError as cycle:
            self.unit.place = cycle.args[1][0].name
            self.unit.beyond("recursion")
