"""A Python module tree as a script object. Each module's type is inferred from the instance."""

from __future__ import annotations

import ast
import contextlib
import copy
import inspect
import typing
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, count
from typing import Any

from embervm.frontend.lowering.compiler import define_methods, function_of
from embervm.frontend.scripting.classes import PythonClassType, class_annotations, scope_of
from embervm.frontend.scripting.functions import definition_of
from embervm.frontend.semantics.annotations import resolve
from embervm.frontend.semantics.definition import own_nodes
from embervm.frontend.semantics.directives import Attribute, Directive, directive_of
from embervm.frontend.semantics.inference import InferredTypes
from embervm.frontend.semantics.scope import Scope
from embervm.frontend.semantics.values import import_value, infer_type
from embervm.ops.core import types
from embervm.ops.core.types import Type
from embervm.vm.ir.objects import ScriptObject
from embervm.vm.ir.source import CompileError
from embervm.vm.runtime import containers
from embervm.vm.runtime.function import Function
from embervm.vm.runtime.module import Module

_CONTAINERS = {
    "List": (containers.Sequential, containers.ModuleList, containers.ParameterList),
    "Dict": (containers.ModuleDict, containers.ParameterDict),
}
_MACHINERY = {*vars(Module())} - {"training"} | {"_c", "_defined"}
_FRAMEWORK = ("embervm.vm.", "embervm.frontend.")


def container_kind(cls: type) -> str | None:
    return next((kind for kind, bases in _CONTAINERS.items() if issubclass(cls, bases)), None)


class ModuleType(PythonClassType):
    def __init__(self, cls: type, scope: Scope) -> None:
        super().__init__(cls, scope, is_module=True)
        self.container = container_kind(cls)
        self.own_methods: dict[
            str, Callable[..., object]
        ] = {}  # those that are set on the instance
        self.behaviour: object = None  # all that its code comes from, but for its attributes

    def find(self, name: str, after: type | None = None) -> tuple[object, type | None]:
        if after or name not in self.own_methods:
            return super().find(name, after)
        function, order = self.own_methods[name], self.python_class.__mro__
        owners = (base for base in order if any(m is function for m in vars(base).values()))
        return function, next(owners, self.python_class)

    def is_scriptable(self, base: type, name: str) -> bool:
        is_framework = base.__module__.startswith(_FRAMEWORK) or base is object
        return not is_framework or (name == "forward" and base is containers.Sequential)

    def static_member(self, name: str) -> object:
        if name not in self.statics:
            return super().static_member(name)
        member = self.statics[name]
        if isinstance(member, list | dict | set) and not any(map(callable, member)):
            raise TypeError(
                f"its type cannot be inferred; annotate it in the class, as `{name}: T`"
            )
        return member

    def entry_points(self) -> list[str]:
        """The methods that are compiled even if nothing calls them."""
        members = [*inspect.getmembers_static(self.python_class), *self.own_methods.items()]
        exported = [name for name, member in members if directive_of(member) is Directive.EXPORT]
        names = dict.fromkeys(["forward", *exported, *self.pre_hooks, *self.hooks])
        return [name for name in names if self.method(name)]


def _is_final(annotation: object) -> bool:
    text = annotation if isinstance(annotation, str) else ""
    return typing.Final in (annotation, typing.get_origin(annotation)) or "Final[" in text


def _members(module: Module) -> Iterator[tuple[str, Any]]:
    yield from module._parameters.items()
    yield from module._buffers.items()
    yield from ((name, value) for name, value in vars(module).items() if name not in _MACHINERY)
    yield from module._modules.items()


def _repeats(
    module: Module, seen: set[int], path: tuple[str, ...] = ()
) -> Iterator[tuple[str, ...]]:
    for name, member in {**module._parameters, **module._buffers, **module._modules}.items():
        if id(member) in seen:
            yield (*path, name)
        elif member is not None:
            seen.add(id(member))
            if isinstance(member, Module):
                yield from _repeats(member, seen, (*path, name))


def _as_method(module: Module, name: str, value: object) -> Callable[..., object] | None:
    """The function behind an attribute that is bound to the module itself."""
    if inspect.ismethod(value) and value.__self__ is module:
        return value.__func__
    if isinstance(value, partial) and value.args == (module,) and not value.keywords:
        return value.func if inspect.isfunction(value.func) else None
    return None


def _first_type(cls: type, name: str, value: object, scope: Scope) -> Type | None:
    """An empty list or dict holds what `__init__` annotates, or else what the methods put in."""
    if type(value) not in (list, dict) or value:
        return infer_type(value, scope)
    own = (base for base in cls.__mro__ if not base.__module__.startswith("embervm."))
    for initialise in filter(inspect.isfunction, (vars(base).get("__init__") for base in own)):
        with contextlib.suppress(CompileError):
            definition = definition_of(inspect.unwrap(initialise), scope)
            for node in own_nodes(definition.node.body):
                if isinstance(node, ast.AnnAssign) and getattr(node.target, "attr", "") == name:
                    return resolve(node.annotation, definition.scope)
    return types.dict_of(types.NEVER, types.NEVER) if value == {} else types.list_of(types.NEVER)


class Scripter:
    """Converts one tree. Modules of one structure share a type, and so their compiled code."""

    def __init__(
        self,
        scope: Scope,
        inference: InferredTypes | None = None,
        prepared: dict[int, Module] | None = None,
    ) -> None:
        self.scope = scope
        self.inference = inference  # without it, an attribute keeps the type of its value
        self.prepared = prepared if prepared is not None else {}  # it outlasts an attempt
        self.objects: dict[int, ScriptObject] = {}
        self.sources: list[tuple[Module, ScriptObject]] = []
        self.types: dict[object, ModuleType] = {}

    def prepare(self, module: Module) -> Module:
        if id(module) not in self.prepared:
            prepare = getattr(type(module), "__prepare_scriptable__", None)
            self.prepared[id(module)] = (
                prepare(module) if prepare and "_c" not in vars(module) else module
            )
        return self.prepared[id(module)]

    def convert(self, module: Module) -> ScriptObject:
        module = self.prepare(module)
        if scripted := vars(module).get("_c"):
            return typing.cast(ScriptObject, scripted)
        if id(module) not in self.objects:
            self.objects[id(module)] = self.describe(module)
            self.sources.append((module, self.objects[id(module)]))
        return self.objects[id(module)]

    def describe(self, module: Module) -> ScriptObject:
        cls, slots = type(module), {}
        type_ = ModuleType(cls, self.scope)
        type_.inference, type_.repeats = self.inference, set(_repeats(module, set()))
        declared = {name: rest for name, *rest in class_annotations(cls, self.scope)}
        constants = {*getattr(module, "__constants__", ())}
        constants |= {name for name, (annotation, _) in declared.items() if _is_final(annotation)}
        for name, value in _members(module):
            annotated = self.annotated_type(*declared[name]) if name in declared else None
            if isinstance(value, Attribute):
                value, annotated = value.value, resolve(value.type, scope_of(cls, self.scope))
            if method := _as_method(module, name, value):
                type_.own_methods[name] = method
            elif isinstance(value, Module):
                slots[name] = child = self.convert(value)
                type_.attributes[name] = annotated or child._script_type
            elif name in constants and name not in module._parameters:
                type_.constants[name] = tuple(value) if isinstance(value, list) else value
                infer_type(value, self.scope)  # its class is compiled in this scope, not a saver's
            elif found := annotated or self.inferred_type(type_, name, value):
                try:
                    slots[name] = import_value(value, found, self.scope)
                    type_.attributes[name] = found
                except TypeError as error:
                    place = f"the attribute '{name}' of {cls.__name__}"
                    raise CompileError(f"{place} {error}") from None
            else:
                type_.statics[name] = value
        type_.parameters = [name for name in module._parameters if name in slots]
        type_.buffers = [name for name in module._buffers if name in slots]
        type_.transient_buffers = set(module._non_persistent_buffers_set)
        return ScriptObject(self.shared(type_, module), slots)

    def inferred_type(self, owner: ModuleType, name: str, value: object) -> Type | None:
        if self.inference is None:
            return infer_type(value, self.scope)
        first = _first_type(owner.python_class, name, value, self.scope)
        return first and owner.infer(name, first)

    @staticmethod
    def annotated_type(annotation: object, scope: Scope) -> Type | None:
        """An annotation in a class may be for type checkers alone, and is then passed over."""
        try:
            return None if annotation is Any else resolve(annotation, scope)
        except CompileError:
            return None

    def shared(self, type_: ModuleType, module: Module) -> ModuleType:
        pre_hooks, hooks = [*module._forward_pre_hooks.values()], [*module._forward_hooks.values()]
        texts = [text for text, _ in vars(module).get("_defined", [])]
        type_.behaviour = (
            type_.python_class,
            *texts,
            *((name, id(value)) for name, value in type_.statics.items()),
            *type_.own_methods.items(),
            *(tuple(map(id, group)) for group in (pre_hooks, hooks)),
        )
        key: tuple[object, ...] = (
            type_.behaviour,
            *type_.attributes.items(),
            repr([type_.constants, type_.parameters, type_.buffers]),
            frozenset([*type_.transient_buffers, *type_.repeats]),
        )
        if key not in self.types:
            if "forward" in type_.statics:
                type_.methods["forward"] = _forward_from(type_, type_.statics.pop("forward"))
            type_.pre_hooks = [_hook_method(type_, hook) for hook in pre_hooks]
            type_.hooks = [_hook_method(type_, hook) for hook in hooks]
            for text, scope in vars(module).get("_defined", []):
                define_methods(type_, text, scope)
        return self.types.setdefault(key, type_)


def _forward_from(owner: ModuleType, function: object) -> Function:
    """A plain function that was assigned to `forward` does not take the module."""
    if not inspect.isfunction(function):
        raise CompileError(
            f"the 'forward' that is set on an instance of {owner.short_name} cannot be compiled; "
            "it must be a function, or a method of that instance"
        )
    definition = definition_of(function, owner.scope, owner)
    node = definition.node = copy.copy(definition.node)
    node.args = copy.copy(node.args)
    receiver = ast.copy_location(
        ast.arg("self_" if "self" in definition.free_names else "self"), node
    )
    if node.args.posonlyargs:
        node.args.posonlyargs = [receiver, *node.args.posonlyargs]
    else:
        node.args.args = [receiver, *node.args.args]
    return function_of(definition, f"{owner.name}.forward")


def _hook_method(owner: ModuleType, hook: object) -> str:
    """Hooks become methods. Each needs a name of its own, which a lambda does not have at all."""
    if not inspect.isfunction(hook):
        raise CompileError(
            "only plain functions, without options, can be compiled as hooks; "
            "remove the hook, or register it on the compiled module"
        )
    wish = hook.__name__ if hook.__name__.isidentifier() else "hook"
    taken = {*owner.methods, *owner.attributes, *owner.constants, *dir(owner.python_class)}
    name = next(n for n in chain([wish], (f"{wish}_{at}" for at in count(1))) if n not in taken)
    definition = definition_of(hook, owner.scope, owner, None, owner.enclosing)
    owner.methods[name] = function_of(definition, f"{owner.name}.{name}")
    return name


def script_tree(module: Module, scope: Scope) -> tuple[ScriptObject, Scripter]:
    """Convert a tree, and compile what its root can reach, so that errors come now."""
    inference, prepared = InferredTypes(), dict[int, Module]()

    def attempt() -> tuple[ScriptObject, Scripter]:
        root = (scripter := Scripter(scope, inference, prepared)).convert(module)
        if isinstance(type_ := root._script_type, ModuleType):
            for name in [*type_.entry_points(), *type_.methods]:
                type_.methods[name].graph  # noqa: B018
        return root, scripter

    root, scripter = inference.attempt(attempt)
    for type_ in scripter.types.values():
        type_.inference = None
    return root, scripter
