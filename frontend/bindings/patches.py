"""Hooks and replaced methods that Python puts on modules once they are compiled.

Compiled code calls a submodule directly, and mostly inlines the call. So while a tree has such
patches, its methods run as copies in which each call of a module goes by way of its wrapper.
"""

from __future__ import annotations

import re
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from embervm.frontend.bindings.boundary import PYTHON, export_value, python_arguments
from embervm.frontend.bindings.callables import ScriptFunction
from embervm.frontend.bindings.containers import reporting_changes
from embervm.frontend.semantics.values import import_value
from embervm.ops.core.tensor import map_tensors
from embervm.ops.core.types import ANY, MUTABLE_CONTAINERS
from embervm.vm.engines.errors import Error, hide_internals
from embervm.vm.ir.builder import Builder
from embervm.vm.ir.graph import Graph, Node, NodeKind, Value, copy_graph, walk
from embervm.vm.ir.objects import ClassType, ScriptObject
from embervm.vm.runtime.function import Function
from embervm.vm.runtime.hooks import BACKWARD_HOOKS, FORWARD_HOOKS, Hook, call_with_hooks
from embervm.vm.runtime.module import Module

# A trace has one of these for each call, and an overloaded `forward` one for each signature.
_FORWARD = re.compile(r"forward_*\d*")

_revision = 0  # counts the changes to the patches of all modules


def note_change() -> None:
    global _revision
    _revision += 1


def _change_hooks(hooks: WatchedHooks, change: Callable[[object], object]) -> object:
    try:
        return change(hooks)
    finally:
        note_change()


@reporting_changes(_change_hooks)
class WatchedHooks(OrderedDict[int, Hook]):
    """The hooks of a compiled module. Code that calls the module learns of changes to them."""


@dataclass
class Patches:
    """What a wrapper keeps about its own module."""

    compiled_hooks: list[Hook] = field(default_factory=list)  # compiled callers run these already
    replaced: set[str] = field(default_factory=set)  # the names of methods
    methods: dict[Function, ScriptMethod] = field(default_factory=dict)


def is_patched(
    module: Module | None, tables: Sequence[str] = FORWARD_HOOKS + BACKWARD_HOOKS
) -> bool:
    if module is None:
        return False
    patches: Patches = module._patches
    hooks = (hook for table in tables for hook in vars(module)[table].values())
    return bool(patches.replaced) or any(hook not in patches.compiled_hooks for hook in hooks)


def module_tree(root: ScriptObject) -> Iterator[ScriptObject]:
    """Each module once, from the root down."""
    seen, pending = {id(root)}, [root]
    while pending:
        yield (module := pending.pop())
        for child in map(module.slots.get, module._script_type.submodules):
            if isinstance(child, ScriptObject) and id(child) not in seen:
                seen.add(id(child))
                pending.append(child)


class ScriptMethod(ScriptFunction):
    """A method of a compiled module."""

    _seen_revision = 0
    _is_rerouted = False

    @cached_property
    def _rerouted(self) -> ScriptFunction:
        rerouted = ScriptFunction(_Rerouter().function(self._function), *self._bound)
        rerouted._uses_autograd = self._uses_autograd
        rerouted._run.is_active = False  # the methods that it calls are specialised one by one
        return rerouted

    def _current(self) -> ScriptFunction:
        if self._seen_revision != (revision := _revision):
            own, *below = (module.wrapper for module in module_tree(self._bound[0]))
            is_needed = own._patches.replaced or any(map(is_patched, below))
            self._is_rerouted = bool(is_needed) and not self._overloads  # those see to themselves
            self._seen_revision = revision
        return self._rerouted if self._is_rerouted else self

    @cached_property
    def _shares_containers(self) -> bool:
        held = self._function.type(1).parts
        return any(
            part is ANY or isinstance(part, ClassType) or part.name in MUTABLE_CONTAINERS
            for part in held
        )

    def run_for_script(self, values: Sequence[object]) -> object:
        """Specialised code takes its containers for copies, as those from Python are."""
        current = self._current()
        if self._shares_containers:
            return current._function.select()(*self._bound, *values)
        return current._run(*values)

    def __call__(self, /, *args: object, **keywords: object) -> Any:
        method = self._current() if _revision else self
        try:
            return ScriptFunction.__call__(method, *args, **keywords)
        except (RuntimeError, Error) as error:
            hide_internals(error)
            raise


def method_of(module: Module, function: Function) -> ScriptMethod:
    methods: dict[Function, ScriptMethod] = module._patches.methods
    return methods.get(function) or methods.setdefault(function, ScriptMethod(function, module._c))


def _is_unchanged(value: object, before: object) -> bool:
    """Whether nested containers hold the very same things."""
    if isinstance(value, dict) and isinstance(before, dict):
        return value.keys() == before.keys() and _is_unchanged(
            [*value.values()], [*before.values()]
        )
    if isinstance(value, list | tuple) and isinstance(before, list | tuple):
        return len(value) == len(before) and all(map(_is_unchanged, value, before))
    return value is before


def _snapshot(value: object) -> object:
    return map_tensors(value, lambda tensor: tensor)


class _ModuleCall:
    """Stands in for a call of a module's method. It takes and gives run-time values."""

    def __init__(self, name: str, declared: Function, is_own: bool, is_dynamic: bool) -> None:
        self.declared, self.result = declared, declared.result
        self.lookup = name if is_dynamic else None  # for a call through an interface
        self.name = "forward" if _FORWARD.fullmatch(name) else name
        self.runs_hooks = self.name == "forward" and not is_own

    def __repr__(self) -> str:
        return self.declared.name

    def __call__(self, object_: ScriptObject, *values: object) -> object:
        module: Module = export_value(object_)
        found = object_._script_type.method(self.lookup) if self.lookup else None
        method = method_of(module, found or self.declared)
        if self.name in module._patches.replaced or (self.runs_hooks and is_patched(module)):
            return self._through_python(module, method, values)
        return method.run_for_script(values)

    def _through_python(
        self, module: Module, method: ScriptMethod, values: Sequence[object]
    ) -> object:
        """What hooks only look at is not copied back, so containers keep their identity."""
        signature = replace(self.declared.signature, parameters=self.declared.parameters[1:])
        args, keywords = python_arguments(signature, export_value(list(values)))
        given, outcomes = _snapshot((args, keywords)), []

        def run(*args: object, **keywords: object) -> object:
            if self.name in module._patches.replaced:
                return vars(module)[self.name](*args, **keywords)
            if not _is_unchanged((args, keywords), given):
                return method(*args, **keywords)
            exported = export_value(outcome := method.run_for_script(values))
            outcomes.append((outcome, _snapshot(exported)))
            return exported

        if self.runs_hooks:
            skipped = module._patches.compiled_hooks
            result = call_with_hooks(module, run, tuple(args), keywords, skipped)
        else:
            result = run(*args, **keywords)
        if outcomes and _is_unchanged(result, outcomes[0][1]):
            return outcomes[0][0]
        try:
            return import_value(result, self.result, PYTHON)
        except TypeError as error:
            raise RuntimeError(f"what Python gives as the result of {self} {error}") from None


def _takes_modules(function: Function) -> bool:
    return any(part.is_module for parameter in function.parameters for part in parameter.type.parts)


class _Rerouter:
    """Copies a method, and the plain functions and closures that it hands modules to."""

    def __init__(self) -> None:
        self.copies: dict[Function, Function] = {}

    def function(self, source: Function) -> Function:
        if source not in self.copies:
            signature = replace(source.signature, result=source.result)
            self.copies[source] = Function(
                source.name, lambda: signature, lambda _: self.graph(source)
            )
        return self.copies[source]

    def graph(self, source: Function) -> Graph:
        graph = copy_graph(source.graph)
        for node in walk(graph.body.nodes):
            if replacement := self.replacement(node, graph.body.parameters[0]):
                node.kind = replacement.kind
                node.detail = replacement.detail
                node.inputs = replacement.inputs
        return graph

    def replacement(self, node: Node, own: Value) -> Node | None:
        code, inputs = Builder(), node.inputs
        name = node.operator.name if node.operator else None
        if name == "prim::Closure" and _takes_modules(node.detail.detail):
            return code.primitive("Closure", inputs, self.function(node.detail.detail)).node
        if lookup := inputs[0].made_by("prim::Method") if name == "prim::Apply" else None:
            inputs = [*lookup.inputs, *inputs[1:]]
        elif node.kind is not NodeKind.CALL or not _takes_modules(node.detail):
            return None
        cls = inputs[0].type
        methods = cls.methods if isinstance(cls, ClassType) and cls.is_module else {}
        for label, method in methods.items():
            if label == lookup.detail.detail if lookup else method is node.detail:
                call = _ModuleCall(label, method, inputs[0] is own, bool(lookup))
                return code.primitive("PythonCall", inputs, call).node
        return None if lookup else Node(NodeKind.CALL, inputs, detail=self.function(node.detail))
