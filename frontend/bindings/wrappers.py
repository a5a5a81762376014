"""Script objects as Python code sees them."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from types import MethodType
from typing import Any

from embervm.frontend.bindings.boundary import PYTHON
from embervm.frontend.bindings.callables import ScriptFunction
from embervm.frontend.bindings.members import (
    Members,
    ObjectWrapper,
    compiles,
    get_member,
    set_member,
)
from embervm.frontend.bindings.patches import (
    Patches,
    WatchedHooks,
    is_patched,
    method_of,
    module_tree,
    note_change,
)
from embervm.frontend.bindings.persistence import Savable, pickled, unpickled
from embervm.frontend.lowering.compiler import define_methods
from embervm.frontend.scripting.functions import callers_names
from embervm.frontend.scripting.modules import ModuleType, script_tree
from embervm.frontend.semantics.definition import is_library
from embervm.frontend.semantics.foreign import is_copy_of_pytorchs
from embervm.vm.ir.graph import Graph
from embervm.vm.ir.objects import ScriptObject
from embervm.vm.ir.source import CompileError
from embervm.vm.runtime.hooks import (
    ALL_HOOKS,
    BACKWARD_HOOKS,
    FORWARD_HOOKS,
    STATE_HOOKS,
    Hook,
    Hooks,
)
from embervm.vm.runtime.module import Module

_PYTHON_HOOKS = BACKWARD_HOOKS + STATE_HOOKS  # which are never compiled
# The methods whose overrides a compiled module keeps. A trace is fixed, so it keeps fewer.
_INTERFACE = frozenset(name for name in vars(Module) if not name.startswith("__")) - {
    "forward",
    "extra_repr",
    "_get_name",
}
_STATE_INTERFACE = frozenset(name for name in _INTERFACE if "state" in name or name == "_version")


class ScriptModule(Module, Savable):
    """A compiled module, from `script` or `load`.

    It can also be subclassed: the instance is then compiled when its `__init__` ends.
    """

    def __init_subclass__(cls) -> None:
        initialise = cls.__init__

        @functools.wraps(initialise)
        def initialise_then_compile(self: ScriptModule, *args: object, **keywords: object) -> None:
            initialise(self, *args, **keywords)
            if type(self) is cls:
                root, scripter = script_tree(self, PYTHON)
                hooks = {table: vars(self)[table] for table in _PYTHON_HOOKS}
                self._bind(root)
                self._take_hooks(hooks)
                carry_over(pair for pair in scripter.sources if pair[0] is not self)

        cls.__init__ = initialise_then_compile  # type: ignore[method-assign,assignment]

    def _bind(self, object_: ScriptObject) -> None:
        cls, own = object_._script_type, vars(self)
        Module.__init__(self)
        own.update({table: WatchedHooks() for table in FORWARD_HOOKS + BACKWARD_HOOKS})
        for name in [*cls.attributes, *cls.constants]:
            own.pop(name, None)
        own.update(
            _c=object_,
            _patches=Patches(),
            _parameters=Members(object_, cls.parameters),
            _buffers=Members(object_, cls.buffers),
            _modules=Members(object_, cls.submodules),
            _non_persistent_buffers_set=set(cls.transient_buffers),
        )
        if "training" not in cls.attributes:  # a frozen module has none
            own["training"] = False
        # A subclass's Python methods would otherwise hide their compiled forms.
        for name in ["forward", *(cls.methods if type(self) is not ScriptModule else ())]:
            if method := cls.method(name):
                own[name] = method_of(self, method)
        for name in cls.pre_hooks:
            self.register_forward_pre_hook(self._hook(name))
        for name in cls.hooks:
            self.register_forward_hook(self._hook(name))
        object_.wrapper = self

    def _hook(self, name: str) -> Hook:
        self._patches.compiled_hooks.append(lambda module, *args: get_member(self, name)(*args))
        hook: Hook = self._patches.compiled_hooks[-1]
        return hook

    def _take_hooks(self, tables: Mapping[str, Hooks], skipped: Sequence[Hook] = ()) -> None:
        for table, hooks in tables.items():
            for key, hook in hooks.items():
                if hook not in skipped:
                    vars(self)[table][key] = hook

    def __getattr__(self, name: str) -> Any:
        if "_c" not in vars(self):
            return super().__getattr__(name)
        cls = self._c._script_type
        member = None if name.startswith("__") else getattr(cls.python_class, name, None)
        if isinstance(cls, ModuleType) and name in cls.own_methods:
            if not compiles(cls, name):
                return MethodType(cls.own_methods[name], self)
        elif inspect.isfunction(member) and name not in cls.statics and not compiles(cls, name):
            return inspect.getattr_static(cls.python_class, name).__get__(self)
        try:
            return get_member(self, name)
        except AttributeError:
            if member is None:
                raise
            return member

    def __setattr__(self, name: str, value: Any) -> None:
        if "_c" not in vars(self):
            super().__setattr__(name, value)
        elif name in FORWARD_HOOKS + BACKWARD_HOOKS:
            vars(self)[name] = WatchedHooks(value)
            note_change()
        elif not set_member(self._c, name, value) and not self._replace_method(name, value):
            super().__setattr__(name, value)

    def _replace_method(self, name: str, value: object) -> bool:
        """Have compiled callers call the value instead; False if there is no such method."""
        cls = self._c._script_type
        if (method := cls.methods.get(name)) is None:
            return False
        if name in cls.expanded:
            raise AttributeError(f"'{name}' is compiled into its callers, and cannot be replaced")
        vars(self)[name], replaced = value, self._patches.replaced
        (replaced.discard if value is method_of(self, method) else replaced.add)(name)
        note_change()
        return True

    def __delattr__(self, name: str) -> None:
        if "_c" in vars(self) and (method := self._c._script_type.methods.get(name)):
            self._replace_method(name, method_of(self, method))
        else:
            super().__delattr__(name)

    def __dir__(self) -> list[str]:
        cls = self._c._script_type
        return sorted({*super().__dir__(), *cls.attributes, *cls.constants, *cls.method_names()})

    def _get_name(self) -> str:
        return self.original_name if "_c" in vars(self) else type(self).__name__

    @property
    def original_name(self) -> str:
        return str(self._c._script_type.short_name)

    def _forward(self) -> ScriptFunction:
        forward: ScriptFunction = get_member(self, "forward")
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
        """Add methods given as source text. They see the names around the call."""
        scope = PYTHON.within(*callers_names())
        if "_c" not in vars(self):
            vars(self).setdefault("_defined", []).append((src, scope))
            return
        for name in define_methods(self._c._script_type, src, scope, may_replace=False):
            self._c._script_type.methods[name].graph  # noqa: B018

    def _like(self, object_: ScriptObject, memo: dict[int, object]) -> ScriptModule:
        """A wrapper of this one's class for another object, with what Python code has set on it."""
        if object_.wrapper is None:
            (twin := object.__new__(type(self)))._bind(object_)
            memo[id(self)] = twin
            own = {k: v for k, v in vars(self).items() if not isinstance(v, ScriptFunction)}
            vars(twin).update(own | vars(twin))
            twin._take_hooks(
                {table: own[table] for table in ALL_HOOKS}, self._patches.compiled_hooks
            )
            for name in self._patches.replaced:
                twin._replace_method(name, copy.deepcopy(vars(self)[name], memo))
        wrapper: ScriptModule = object_.wrapper
        return wrapper

    def _compiled(self) -> ScriptObject:
        """For `save` and `freeze`, which would lose what Python has put in the way of calls."""
        compiled: ScriptObject = self._c
        for module in module_tree(compiled):
            if is_patched(module.wrapper, FORWARD_HOOKS):
                raise RuntimeError(
                    f"{module.wrapper.original_name} has a hook or a method that was set after it "
                    "was compiled, and that only Python can run; remove it first"
                )
        return compiled

    def __reduce__(self) -> tuple[object, ...]:
        return _unpickled_module, (pickled(self._compiled()),)

    def __copy__(self) -> ScriptModule:
        return self._like(ScriptObject(self._c._script_type, dict(self._c.slots)), {})

    def __deepcopy__(self, memo: dict[int, Any]) -> ScriptModule:
        from embervm.frontend.bindings.copying import deep_copy

        deep_copy(self._c, memo)
        for module in module_tree(self._c):
            if module.wrapper is not None:
                module.wrapper._like(memo[id(module)], memo)
        twin: ScriptModule = memo[id(self._c)].wrapper
        return twin

    # A compiled container still lists its items, unless its class has methods of its own for that.

    def _items(self) -> MutableMapping[str, Any]:
        if not self._c._script_type.container:
            raise TypeError(f"{self.original_name} is not a container")
        return self._modules or self._parameters

    def _special(self, name: str) -> Callable[..., Any] | None:
        cls = self._c._script_type
        try:
            method = cls.method(name)
        except CompileError:  # it has no source
            return None
        if method and (not cls.python_class or compiles(cls, name)):
            return method_of(self, method)
        return MethodType(getattr(cls.python_class, name), self) if method else None

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        return int(own()) if (own := self._special("__len__")) else len(self._items())

    def __iter__(self) -> Iterator[Any]:
        if own := self._special("__iter__"):
            items: Iterable[object] = own()
            return iter(items)
        if not self._c._script_type.container and self._special("__getitem__"):
            return map(self.__getitem__, range(len(self)))
        items = self._items()
        return iter(items if self._c._script_type.container == "Dict" else items.values())

    def __contains__(self, item: object) -> bool:
        return bool(own(item)) if (own := self._special("__contains__")) else item in iter(self)

    def __getitem__(self, key: int | slice | str) -> Any:
        if own := self._special("__getitem__"):
            return own(key)
        return self._items()[key] if isinstance(key, str) else list(self._items().values())[key]

    def __setitem__(self, key: int | str, item: object) -> None:
        if own := self._special("__setitem__"):
            own(key, item)
        else:
            self._items()[key if isinstance(key, str) else list(self._items())[key]] = item


class _CompiledMember:
    """Hides a member of a Python base, so that the compiled module is asked for it first."""

    def __set_name__(self, owner: type[ScriptModule], name: str) -> None:
        self.owner, self.name = owner, name

    def __get__(self, module: ScriptModule | None, owner: type) -> object:
        if module is None:
            return self
        try:
            return ScriptModule.__getattr__(module, self.name)
        except AttributeError:  # a trace has only the methods that were traced
            return getattr(super(self.owner, module), self.name)


def _wrapper_class(cls: type[Module], kept: frozenset[str]) -> type[ScriptModule]:
    """Overrides of the `kept` methods use `super()`, so the wrapper derives from their class."""
    own = {name for base in cls.__mro__ if not is_library(base) for name in vars(base)}
    if own.isdisjoint(kept) or is_copy_of_pytorchs(cls):
        return ScriptModule
    if "_wrapper_classes" not in vars(cls):
        setattr(cls, "_wrapper_classes", {})  # noqa: B010
    known: dict[frozenset[str], type[ScriptModule]] = vars(cls)["_wrapper_classes"]
    if kept not in known:
        hidden = (n for n in dir(cls) if not (n.startswith("__") or hasattr(ScriptModule, n)))
        members: dict[str, object] = {name: _CompiledMember() for name in hidden}
        members |= {name: getattr(Module, name) for name in {*_INTERFACE, "__call__"} - kept}
        known[kept] = type(cls.__name__, (ScriptModule, cls), members)
    return known[kept]


def carry_over(sources: Iterable[tuple[Module, ScriptObject]]) -> None:
    """Give newly compiled modules the hooks and overrides of their sources that stay Python."""
    for source, object_ in sources:
        type_ = object_._script_type
        cls = _wrapper_class(type(source), _INTERFACE if type_.python_class else _STATE_INTERFACE)
        hooks = {table: vars(source)[table] for table in _PYTHON_HOOKS if vars(source)[table]}
        if object_.wrapper is None and cls is not ScriptModule:
            (wrapper := object.__new__(cls))._bind(object_)
            # The overrides may read attributes that a trace has left behind.
            left = vars(source).keys() - {
                *vars(wrapper),
                *dir(cls),
                *object_.slots,
                *type_.constants,
                *type_.statics,
            }
            vars(wrapper).update(
                {} if type_.python_class else {name: vars(source)[name] for name in left}
            )
        if hooks:
            wrapper_of(object_)._take_hooks(hooks)


def wrapper_of(object_: ScriptObject) -> Any:
    if object_.wrapper is None:
        if object_._script_type.is_module:
            object.__new__(ScriptModule)._bind(object_)
        else:
            object_.wrapper = ObjectWrapper(object_)
    return object_.wrapper


def _unpickled_module(archive: bytes) -> object:
    return wrapper_of(unpickled(archive))
