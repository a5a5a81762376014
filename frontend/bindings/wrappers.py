"""Script objects as Python code sees them."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterator, MutableMapping
from typing import Any

from embervm.frontend.bindings.boundary import PYTHON, export_value
from embervm.frontend.bindings.callables import ScriptFunction
from embervm.frontend.bindings.persistence import Savable, pickled, unpickled
from embervm.frontend.lowering.compiler import define_methods
from embervm.frontend.scripting.modules import script_object
from embervm.frontend.semantics.values import import_value
from embervm.vm.ir.graph import Graph
from embervm.vm.ir.objects import ClassType, ScriptObject
from embervm.vm.ir.source import CompileError
from embervm.vm.runtime.module import Module


def _get(wrapper: Any, name: str) -> Any:
    found = _member(wrapper, name)
    # Libraries look for protocols under such names: `__array_interface__` gives NumPy an address.
    if name.startswith("__") and name.endswith("__") and not isinstance(found, str | int | float):
        raise AttributeError(f"Python cannot read the attribute '{name}' of a script's object")
    return found


def _member(wrapper: Any, name: str) -> Any:
    object_: ScriptObject = vars(wrapper)["_c"]
    cls = object_._script_type
    if name in object_.slots:
        return export_value(object_.slots[name])
    if name in cls.constants:
        return cls.constants[name]
    if getter := cls.getter(name):
        return ScriptFunction(getter, object_)()
    if not name.startswith("__") and (method := cls.method(name)):
        return vars(wrapper).setdefault(name, ScriptFunction(method, object_))
    if name in cls.statics:
        return cls.statics[name]
    raise AttributeError(f"'{cls.short_name}' object has no attribute '{name}'")


def _compiles(cls: ClassType, name: str) -> bool:
    """A method that no script calls may be plain Python, and then runs as that."""
    try:
        method = cls.method(name)
        return bool(method and method.definition and method.graph)
    except CompileError:
        return False


def _set(object_: ScriptObject, name: str, value: Any) -> bool:
    """Assign to a script attribute; False if there is none of that name."""
    cls = object_._script_type
    if name in cls.constants:
        raise AttributeError(f"'{name}' is a constant of {cls.short_name}, and cannot be assigned")
    if setter := cls.setter(name):
        ScriptFunction(setter, object_)(value)
    elif name in cls.attributes:
        try:
            object_.slots[name] = import_value(value, cls.attributes[name], PYTHON)
        except TypeError as error:
            raise RuntimeError(f"the attribute '{name}' {error}") from None
    return setter is not None or name in cls.attributes


class ObjectWrapper:
    """An instance of an archive's class, which Python has no class for."""

    _c: ScriptObject

    def __init__(self, object_: ScriptObject) -> None:
        vars(self)["_c"] = object_

    __getattr__ = _get

    def __setattr__(self, name: str, value: Any) -> None:
        if not _set(self._c, name, value):
            raise AttributeError(f"{self._c._script_type.short_name} has no attribute '{name}'")

    def __repr__(self) -> str:
        return repr(self._c)


class _Members(MutableMapping[str, Any]):
    """Some attributes of a script object, in place of one of a Module's tables."""

    def __init__(self, object_: ScriptObject, names: list[str]) -> None:
        self.object, self.names = object_, dict.fromkeys(names)

    def __getitem__(self, name: str) -> Any:
        if name not in self.names:
            raise KeyError(name)
        return export_value(self.object.slots.get(name))

    def __setitem__(self, name: str, value: Any) -> None:
        if not (name in self.names and _set(self.object, name, value)):
            raise RuntimeError(f"'{name}' cannot be added to a module that is already compiled")

    def __delitem__(self, name: str) -> None:
        raise RuntimeError(f"'{name}' cannot be removed from a module that is already compiled")

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)


class ScriptModule(Module, Savable):
    """A compiled module, from `script` or `load`.

    It can also be subclassed: the instance is then compiled when its `__init__` ends.
    """

    def __init_subclass__(cls) -> None:
        initialise = cls.__init__

        @functools.wraps(initialise)
        def initialise_then_compile(self: ScriptModule, *args: Any, **keywords: Any) -> None:
            initialise(self, *args, **keywords)
            if type(self) is cls:
                self._bind(script_object(self, PYTHON))

        cls.__init__ = initialise_then_compile  # type: ignore[method-assign,assignment]

    def _bind(self, object_: ScriptObject) -> None:
        cls, own = object_._script_type, vars(self)
        Module.__init__(self)
        for name in [*cls.attributes, *cls.constants]:
            own.pop(name, None)
        own.update(
            _c=object_,
            _parameters=_Members(object_, cls.parameters),
            _buffers=_Members(object_, cls.buffers),
            _modules=_Members(object_, cls.submodules),
            _non_persistent_buffers_set=set(cls.transient_buffers),
        )
        if "training" not in cls.attributes:  # a frozen module has none
            own["training"] = False
        # A subclass's Python methods would otherwise hide their compiled forms.
        for name in ["forward", *(cls.methods if type(self) is not ScriptModule else ())]:
            if method := cls.method(name):
                own[name] = ScriptFunction(method, object_)
        for name in cls.pre_hooks:
            self.register_forward_pre_hook(self._hook(name))
        for name in cls.hooks:
            self.register_forward_hook(self._hook(name))
        object_.wrapper = self

    def _hook(self, name: str) -> Any:
        return lambda module, *args: _get(self, name)(*args)

    def __getattr__(self, name: str) -> Any:
        if "_c" not in vars(self):
            return super().__getattr__(name)
        python_class = self._c._script_type.python_class
        member = None if name.startswith("__") else getattr(python_class, name, None)
        if inspect.isfunction(member) and not _compiles(self._c._script_type, name):
            return inspect.getattr_static(python_class, name).__get__(self)
        try:
            return _get(self, name)
        except AttributeError:
            if member is None:
                raise
            return member

    def __setattr__(self, name: str, value: Any) -> None:
        if "_c" not in vars(self) or not _set(self._c, name, value):
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        cls = self._c._script_type
        return sorted({*super().__dir__(), *cls.attributes, *cls.constants, *cls.method_names()})

    def _get_name(self) -> str:
        return self.original_name if "_c" in vars(self) else type(self).__name__

    @property
    def original_name(self) -> str:
        return str(self._c._script_type.short_name)

    def _forward(self) -> ScriptFunction:
        forward: ScriptFunction = _get(self, "forward")
        return forward

    @property
    def code(self) -> str:
        return self._forward().code

    @property
    def graph(self) -> Graph:
        return self._forward().graph

    @property
    def inlined_graph(self) -> Graph:
        return self._forward().inlined_graph

    def define(self, src: str) -> None:
        """Add methods given as source text."""
        if "_c" not in vars(self):
            vars(self).setdefault("_defined", []).append(src)
            return
        for name in define_methods(self._c._script_type, src, PYTHON):
            self._c._script_type.methods[name].graph  # noqa: B018

    def _like(self, object_: ScriptObject) -> ScriptModule:
        """A wrapper of this one's class for another object, with what Python code has set on it."""
        if object_.wrapper is None:
            (twin := object.__new__(type(self)))._bind(object_)
            own = {k: v for k, v in vars(self).items() if not isinstance(v, ScriptFunction)}
            vars(twin).update(own | vars(twin))
        wrapper: ScriptModule = object_.wrapper
        return wrapper

    def _compiled(self) -> ScriptObject:
        compiled: ScriptObject = self._c
        return compiled

    def __reduce__(self) -> tuple[object, ...]:
        return _unpickled_module, (pickled(self._c),)

    def __copy__(self) -> ScriptModule:
        return self._like(ScriptObject(self._c._script_type, dict(self._c.slots)))

    def __deepcopy__(self, memo: dict[int, Any]) -> ScriptModule:
        from embervm.frontend.bindings.copying import deep_copy

        return self._like(deep_copy(self._c, memo))

    # A compiled container still lists its items.

    def _items(self) -> dict[str, Any]:
        if not self._c._script_type.container:
            raise TypeError(f"{self.original_name} is not a container")
        return dict(self._modules or self._parameters)

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        return len(self._items())

    def __iter__(self) -> Iterator[Any]:
        items = self._items()
        return iter(items if self._c._script_type.container == "Dict" else items.values())

    def __getitem__(self, key: Any) -> Any:
        return self._items()[key] if isinstance(key, str) else list(self._items().values())[key]


def wrapper_of(object_: ScriptObject) -> Any:
    if object_.wrapper is None:
        if object_._script_type.is_module:
            object.__new__(ScriptModule)._bind(object_)
        else:
            object_.wrapper = ObjectWrapper(object_)
    return object_.wrapper


def _unpickled_module(archive: bytes) -> object:
    return wrapper_of(unpickled(archive))
