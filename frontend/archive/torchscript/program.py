"""The classes and functions in an archive's `code/`. Each is made when first referred to."""

from __future__ import annotations

import ast
import enum
import keyword
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import accumulate
from typing import Any

from embervm.frontend.archive.container.reader import ArchiveError, Container, is_code
from embervm.frontend.archive.torchscript.debug_info import SUFFIX, DebugInfo
from embervm.frontend.archive.torchscript.dialect import EXCEPTIONS, ArchiveScope
from embervm.frontend.archive.torchscript.literals import literal
from embervm.frontend.archive.torchscript.named_tuples import named_tuple_class
from embervm.frontend.lowering.compiler import function_of
from embervm.frontend.scripting.classes import remember
from embervm.frontend.semantics.annotations import static_value
from embervm.frontend.semantics.definition import Definition
from embervm.frontend.semantics.signatures import resolve_at
from embervm.frontend.semantics.values import infer_type
from embervm.frontend.syntax.cached import ParsedFiles
from embervm.ops.core import types
from embervm.ops.core.nesting import DEEPEST_EXPRESSION, DEEPEST_TYPE
from embervm.ops.core.types import NamedTupleType, Type
from embervm.ops.kernels.builtins.torchscript_text import ALWAYS_TORCHSCRIPTS, has_two_meanings
from embervm.ops.registry.schema import OPAQUE_TYPES
from embervm.ops.registry.table import import_family
from embervm.vm.ir.objects import ENUM_MIXINS, NAME_LISTS, ClassType, EnumType, InterfaceType
from embervm.vm.ir.source import CompileError, Source
from embervm.vm.runtime.function import COMPILING, Function

TRACED_INPUTS = "traced_inputs"

_CPP_CLASSES = "__torch__.torch.classes."
_EXAMPLES = re.compile(rf"{TRACED_INPUTS}(\.pkl|/[0-9]+)")
_DEFINITION = re.compile(r"^(?:class|def)\s+(\w+)", re.MULTILINE)
_REFERENCE = re.compile(
    r""""(?:\\.|[^"\\\n])*+"?|#.*|^import .*|\b(__torch__(?:\.\w+)++)""", re.MULTILINE
)
# An enum's members are Python attributes. NumPy would take `__array_interface__` for an address.
_RESERVED = re.compile("_.*_", re.DOTALL)
_CONTAINERS = {"Sequential": "List", "ModuleList": "List", "ModuleDict": "Dict"}


def _fields(node: ast.ClassDef) -> Iterator[tuple[str, ast.expr | None, ast.expr | None]]:
    """The name, annotation and value of each assignment in a class body."""
    for statement in node.body:
        match statement:
            case ast.AnnAssign(ast.Name(name), annotation, value):
                yield name, annotation, value
            case ast.Assign(
                [ast.Subscript(ast.Name("__annotations__"), ast.Constant(str(name)))], value
            ):
                yield name, value, None
            case ast.Assign([ast.Name(name)], value) if name != "__annotations__":
                yield name, None, value


def _optional_members(container: Container, names: Iterable[str]) -> dict[str, bytes]:
    """A model runs without these, so if one is absent or damaged, all are passed over."""
    try:
        return {name: container.read(name) for name in names}
    except ArchiveError:
        return {}


def _plain_path(module: str) -> str:
    """A path that parses, of the same length: debug information refers to places in the text."""

    def plain(part: str) -> str:
        part = re.sub(
            r"^[0-9]", lambda digit: "ABCDEFGHIJ"[int(digit[0])], re.sub(r"\W", "_", part)
        )
        return part.swapcase() if keyword.iskeyword(part) else part

    return ".".join(map(plain, module.split(".")))


def _respelling(modules: Collection[str]) -> Callable[[str], str]:
    """PyTorch writes the path of a Python module as it is, though it be `my-model.3f2a`."""
    plain = {module: _plain_path(module) for module in modules}
    if len(set(plain.values())) < len(plain):
        raise ArchiveError("the names of two of its code files differ only in their punctuation")
    odd = sorted((module for module in plain if plain[module] != module), key=len, reverse=True)
    if not odd:
        return str
    return partial(
        re.compile(f"({'|'.join(map(re.escape, odd))})(?=\\.)").sub, lambda path: plain[path[0]]
    )


class Program:
    def __init__(self, container: Container, version: int) -> None:
        self.version = version
        # PyTorch, and embervm after 0.1, write an identifier wherever they write a byte order.
        marks = {"byteorder", ".data/serialization_id"} & container.members.keys()
        self.is_from_first_release = marks == {"byteorder"} and container.folder == "archive"
        self.constants: tuple[object, ...] = ()
        self.scope = ArchiveScope(self)
        self.sources: dict[str, Source] = {}  # by the dotted name of what they define things in
        # The example inputs of a trace, unread, and the class whose methods they are for.
        examples = (name for name in container.members if _EXAMPLES.fullmatch(name))
        self.traced_inputs = _optional_members(container, examples)
        self.root: ClassType | None = None
        self._syntax: dict[str, dict[str, ast.ClassDef | ast.FunctionDef]] = {}
        self._found: dict[str, Type | Function | type] = {}
        self._unfinished: set[str] = set()
        modules = {
            name: name[5:-3].replace("/", ".") for name in container.members if is_code(name)
        }
        self._respell = _respelling(modules.values())
        for name, module in modules.items():
            try:
                text = container.read(name).decode()
            except UnicodeDecodeError as error:
                raise ArchiveError(f"its member {name!r} is not UTF-8: {error}") from None
            debug = _optional_members(container, [name + SUFFIX]).values()
            origin = next((DebugInfo(text, pickled) for pickled in debug), None)
            self.sources[_plain_path(module)] = Source(self._respell(text), name, 1, origin)

    def means_pythons(self, root: str, name: str) -> bool:
        """Whether an operator with two meanings has Python's when it is spelled from `root`."""
        is_recent = self.is_from_first_release and name not in ALWAYS_TORCHSCRIPTS
        return (root == "ops" or is_recent) and has_two_meanings(name)

    def check_complete(self) -> None:
        """Names are resolved late, but that one is missing should be known at once."""
        texts = [(module, source.text) for module, source in self.sources.items()]
        defined = {f"{module}.{n}" for module, text in texts for n in _DEFINITION.findall(text)}
        for name in sorted(
            {name for _, text in texts for name in _REFERENCE.findall(text) if name}
        ):
            owners = accumulate(name.split(".", DEEPEST_EXPRESSION), "{}.{}".format)
            if defined.isdisjoint(owners) and not name.startswith(_CPP_CLASSES):
                raise ArchiveError(
                    f"it is incomplete: its code names {name}, but does not define it"
                )

    @cached_property
    def _parsed(self) -> ParsedFiles:
        return ParsedFiles(self.sources)

    def definitions(self, module: str) -> dict[str, ast.ClassDef | ast.FunctionDef]:
        if module not in self._syntax:
            body = self._parsed.tree(module).body if module in self.sources else []
            kinds = ast.ClassDef | ast.FunctionDef
            self._syntax[module] = {node.name: node for node in body if isinstance(node, kinds)}
        return self._syntax[module]

    def find(self, qualified: str) -> Type | Function | type | None:
        if qualified.startswith(_CPP_CLASSES) and qualified.count(".") == 4:
            import_family(qualified)
            if qualified not in OPAQUE_TYPES:
                name = qualified.removeprefix(_CPP_CLASSES)
                raise CompileError(f"it needs the C++ class {name!r}, which embervm does not have")
            return OPAQUE_TYPES[qualified]
        qualified = self._respell(qualified)
        module, _, name = qualified.rpartition(".")
        with COMPILING:
            if qualified not in self._found and (node := self.definitions(module).get(name)):
                if isinstance(node, ast.FunctionDef):
                    definition = Definition(node, self.sources[module], self.scope)
                    self._found[qualified] = function_of(definition, qualified)
                else:
                    with self._defining(qualified):
                        self._define_class(qualified, node, self.sources[module])
        return self._found.get(qualified)

    @contextmanager
    def _defining(self, name: str) -> Iterator[None]:
        """A class defines those that it names on the way."""
        if name in self._unfinished:
            raise CompileError(f"the class {name} is malformed: it is defined by itself")
        if len(self._unfinished) >= DEEPEST_TYPE:
            raise CompileError(f"classes are nested too deeply; the limit is {DEEPEST_TYPE} levels")
        self._unfinished.add(name)
        try:
            yield
        except (TypeError, ValueError, RecursionError) as error:
            raise CompileError(f"the class {name} is malformed: {error}") from None
        finally:
            self._unfinished.remove(name)

    def functions(self) -> Iterator[Function]:
        """Every function and method that has a body."""
        for module in self.sources:
            for name in self.definitions(module):
                found = self.find(f"{module}.{name}")
                if isinstance(found, Function):
                    yield found
                elif isinstance(found, ClassType) and not isinstance(found, InterfaceType):
                    yield from found.methods.values()

    def _define_class(self, name: str, node: ast.ClassDef, source: Source) -> None:
        around = Definition(node, source, self.scope)  # type: ignore[arg-type]
        base = getattr(node.bases[0], "id", "") if node.bases else ""
        is_derived = base in EXCEPTIONS or (node.bases and not base)
        parents = [static_value(parent, self.scope) for parent in node.bases] if is_derived else []
        if parents and all(isinstance(p, type) and issubclass(p, Exception) for p in parents):
            self._found[name] = type(
                node.name, tuple(parents), {"__module__": name.rpartition(".")[0]}
            )
        elif base == "Enum":
            values = {field: literal(value, around) for field, _, value in _fields(node) if value}
            if reserved := next(filter(_RESERVED.fullmatch, values), None):
                raise ValueError(f"a member cannot be called {reserved!r}")
            value_type = infer_type(next(iter(values.values()), 0), self.scope) or types.ANY
            members = _enum_class(node, values, source)
            self._found[name] = remember(members, EnumType(name, members, value_type))
        elif base == "NamedTuple":
            self._found[name] = _named_tuple(name, node, around)
        else:
            kind = InterfaceType if base.endswith("Interface") else ClassType
            self._found[name] = cls = kind(name, is_module=base.startswith("Module"))
            cls.base = next((parent for parent in parents if isinstance(parent, ClassType)), None)
            try:
                self._fill(cls, node, around)
            except BaseException:
                del self._found[name]
                raise

    def _fill(self, cls: ClassType, node: ast.ClassDef, around: Definition) -> None:
        cls.container = _CONTAINERS.get(node.name) if cls.is_module else None
        for statement in node.body:
            if isinstance(statement, ast.FunctionDef):
                definition = Definition(statement, around.source, self.scope, owner=cls)
                cls.methods[statement.name] = function_of(
                    definition, f"{cls.name}.{statement.name}"
                )
        for name, annotation, value in _fields(node):
            if value is None:
                cls.attributes[name] = held = resolve_at(annotation, around, annotation or node)
                is_submodule = cls.is_module and isinstance(held, ClassType) and held.is_module
                if is_submodule and held.name in self._unfinished:
                    raise ValueError(f"the module holds itself, through {name!r}")
            elif name in NAME_LISTS:
                setattr(cls, NAME_LISTS[name], list(map(str, literal(value, around))))
            else:
                cls.constants[name] = literal(value, around)


def _enum_class(node: ast.ClassDef, values: dict[str, object], source: Source) -> type[enum.Enum]:
    start, end = source.line_span(node.col_offset)
    mixin = ENUM_MIXINS.get(source.text[start:end].partition("#")[2].strip())
    is_enum = mixin is not None and issubclass(mixin, enum.Enum)
    make: Any = mixin if is_enum else enum.Enum
    cls: type[enum.Enum] = make(node.name, values, type=None if is_enum else mixin)
    return cls


def _named_tuple(name: str, node: ast.ClassDef, around: Definition) -> Type:
    fields = list(_fields(node))
    items = tuple(resolve_at(annotation, around, node) for _, annotation, _ in fields)
    defaults = {field: literal(value, around) for field, _, value in fields if value}
    python_class = named_tuple_class(node.name, [field for field, _, _ in fields])
    return remember(python_class, NamedTupleType(name, items, python_class, defaults))
