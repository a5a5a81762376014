"""Classes, interfaces and enums as types, and the objects that scripts make at run time."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum, IntEnum, StrEnum
from types import GenericAlias
from typing import TYPE_CHECKING, Any

from embervm.ops.core import types
from embervm.ops.core.types import Type

if TYPE_CHECKING:
    from embervm.vm.runtime.function import Function

# The lists of names in the source of a module's class, and the ClassType fields that hold them.
NAME_LISTS = {
    "__parameters__": "parameters",
    "__buffers__": "buffers",
    "__forward_pre_hooks__": "pre_hooks",
    "__forward_hooks__": "hooks",
}
# What the members of an enum can be besides, the more particular first.
ENUM_MIXINS: dict[str, type] = {cls.__name__: cls for cls in (IntEnum, StrEnum, int, float, str)}


class ClassType(Type):
    """A script class or a module class. Its methods are found, and compiled, when first needed."""

    base: ClassType | None

    def __init__(self, name: str, is_module: bool = False, base: ClassType | None = None) -> None:
        super().__init__(name)
        self.is_module = is_module
        self.base = base
        self.container: str | None = None  # "List" or "Dict", if its members are its items
        self.is_frozen = False  # whether only `__init__` may assign to its attributes
        self.is_being_defined = False  # while `__init__` is giving it its attributes
        self.attributes: dict[str, Type] = {}
        self.constants: dict[str, Any] = {}
        self.statics: dict[str, object] = {}  # attributes with no script type, such as functions
        self.parameters: list[str] = []
        self.buffers: list[str] = []
        self.transient_buffers: set[str] = set()  # those that a state dict leaves out
        self.repeats: set[tuple[str, ...]] = set()  # the later paths to members that are shared
        self.pre_hooks: list[str] = []  # names of methods, as are the hooks
        self.hooks: list[str] = []
        self.methods: dict[str, Function] = {}
        self.expanded: set[str] = set()  # the methods that callers have compiled into themselves
        self.likes: set[Type] = set()  # other classes that were found to have the same definition

    @property
    def short_name(self) -> str:
        return self.name.rpartition(".")[2]

    @property
    def submodules(self) -> list[str]:
        return [name for name, type_ in self.attributes.items() if type_.is_module]

    def variants(self) -> list[ClassType]:
        """The classes that its instances can have, each before its bases."""
        return [self]

    def method(self, name: str) -> Function | None:
        return self.methods.get(name)

    def method_names(self) -> list[str]:
        return list(self.methods)

    def getter(self, name: str) -> Function | None:
        return self.method(f"__{name}_getter")

    def setter(self, name: str) -> Function | None:
        return self.method(f"__{name}_setter")

    def inherited(self, name: str, after: type) -> Function | None:
        """The method that `super()` finds from within the Python class `after`."""
        return None

    def static_member(self, name: str) -> Any:
        """A member that exists at compile time only. TypeError says why it cannot be used."""
        raise AttributeError(name)

    def accepts(self, other: Type) -> bool:
        return other in self.likes or (
            other.base is not None and types.is_subtype(other.base, self)
        )


class InterfaceType(ClassType):
    """Accepts every class that has its methods."""

    def accepts(self, other: Type) -> bool:
        if not isinstance(other, ClassType) or (self.is_module and not other.is_module):
            return False
        for name in self.method_names():
            wanted, found = self.method(name), other.method(name)
            if not (wanted and found and types.is_subtype(found.type(1), wanted.type(1))):
                return False
        return True


class EnumType(Type):
    python_class: type[Enum]

    def __init__(self, name: str, python_class: type[Enum], value_type: Type) -> None:
        super().__init__(name)
        self.python_class = python_class
        self.value_type = value_type


class ScriptObject:
    """An instance. Attribute names come from archives, so they are keys and never Python's."""

    __slots__ = ("__weakref__", "_script_type", "slots", "wrapper")

    def __init__(self, type_: ClassType, slots: dict[str, Any] | None = None) -> None:
        self._script_type = type_
        self.slots = _Slots() if slots is None else slots
        self.wrapper: Any = None  # what Python code holds in its place

    def _special(self, name: str, otherwise: object, *args: object) -> Any:
        method = self._script_type.method(name)
        return method.select()(self, *args) if method else otherwise

    # Containers sort, search and print their items through these.
    def __lt__(self, other: object) -> Any:
        is_object = isinstance(other, ScriptObject)  # and nothing of a kernel's own
        return self._special("__lt__", NotImplemented, other) if is_object else NotImplemented

    def __eq__(self, other: object) -> Any:
        alike = isinstance(other, ScriptObject) and other._script_type is self._script_type
        return self._special("__eq__", self is other, other) if alike else NotImplemented

    def __hash__(self) -> int:
        return int(self._special("__hash__", id(self) >> 4))

    def __repr__(self) -> str:
        return str(self._special("__repr__", f"<{self._script_type.name} object>"))

    def __str__(self) -> str:
        return str(self._special("__str__", None) or repr(self))


class _Slots(dict[str, Any]):
    """The attributes of an object that is still being initialised."""

    def __missing__(self, name: str) -> Any:
        raise AttributeError(f"the attribute '{name}' is read before it has been set")


class Closure:
    """A function with its leading arguments given: captured variables, or a method's object.

    Python cannot call it. A kernel that a false cast gave a named tuple of closures would take
    them for an array's methods, and hand them its own objects.
    """

    __slots__ = ("bound", "function")

    def __init__(self, function: Function, *bound: Any) -> None:
        self.function = function
        self.bound = bound

    def _apply_in_script(self, *args: object) -> Any:
        return self.function.select()(*self.bound, *args)


class ClosureWrapper:
    """What Python code holds in a closure's place."""

    def __init__(self, closure: Closure) -> None:
        self._c = closure

    def __call__(self, *args: object) -> Any:
        return self._c._apply_in_script(*args)


class FunctionWrapper:
    """What Python code holds in a function's place."""

    _function: Function


class Future:
    """The result of a forked call, which has already run."""

    def __init__(self, result: object) -> None:
        self._result = result

    def wait(self) -> Any:
        return self._result

    value = wait

    def done(self) -> bool:
        return True

    def then(self, callback: Callable[[Future], object]) -> Future:
        return Future(callback(self))

    def __class_getitem__(cls, item: object) -> Any:
        return GenericAlias(cls, item)
