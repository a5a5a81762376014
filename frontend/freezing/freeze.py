"""`freeze`: inlining a module's methods, and folding its unchanging attributes into constants.

While this works, each module of the tree is a constant in the graphs. Those that are still used at
the end become attribute reads from the new root.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from embervm.frontend.bindings.copying import deep_copy
from embervm.frontend.bindings.wrappers import ScriptModule, wrapper_of
from embervm.frontend.freezing.trees import Remains, is_module
from embervm.ops.core import types
from embervm.ops.core.tensor import map_tensors
from embervm.ops.core.types import Type
from embervm.ops.dispatch.instances import is_instance
from embervm.vm.ir.builder import Builder
from embervm.vm.ir.graph import Node, NodeKind, Value, copy_graph, walk
from embervm.vm.ir.objects import ClassType, ScriptObject
from embervm.vm.passes.dead_code import remove_dead_code
from embervm.vm.passes.inline import inline_calls
from embervm.vm.passes.modes import pair_modes
from embervm.vm.passes.mutation import written_values
from embervm.vm.passes.objects import dissolve_objects
from embervm.vm.passes.rewriting import Rewriter
from embervm.vm.passes.simplify import simplify
from embervm.vm.runtime.function import Function, Signature

_ACCESSES = ("prim::GetAttr", "prim::SetAttr")


def _module_of(value: Value) -> ScriptObject | None:
    return value.constant if value.is_constant and is_module(value.constant) else None


def _accessed(node: Node, *names: str) -> ScriptObject | None:
    """The known module that a node with one of these operators works on."""
    return _module_of(node.inputs[0]) if node.operator and node.operator.name in names else None


class _Method:
    """A method, specialised for one module. It becomes a method of the new root."""

    def __init__(self, name: str, source: Function, is_public: bool) -> None:
        self.name, self.is_public = name, is_public
        self.graph = copy_graph(source.graph)
        self.root = self.graph.body.parameters[0]

        def declare() -> Signature:
            first, *others = source.parameters
            parameters = [replace(first, type=self.root.type), *others]
            return replace(source.signature, parameters=parameters, result=source.result)

        self.function = Function(source.name, declare, lambda _: self.graph)


class _Resolver(Rewriter):
    """Makes a constant of `self` and of each submodule, and binds the calls that were left."""

    def __init__(self, freezer: _Freezer, method: _Method, module: ScriptObject) -> None:
        super().__init__()
        self.freezer, self.root = freezer, method.root
        code = Builder()
        self.replaced[method.root] = code.constant(module, module._script_type)
        method.graph.body.nodes[:0] = code.block.nodes

    def visit(self, node: Node) -> None:
        if owner := _accessed(node, *_ACCESSES):
            name = node.detail.detail
            child: Any = owner.slots.get(name)
            if is_module(child) and not node.outputs:
                raise RuntimeError(
                    f"a module that assigns to its submodule '{name}' cannot be frozen"
                )
            if is_module(child) and (owner, name) not in self.freezer.preserved:
                return self.replace(node, [self.constant(child, child._script_type)])
        is_cast = _accessed(node, "prim::unchecked_cast")
        if is_cast and types.is_subtype(node.inputs[0].type, node.outputs[0].type):
            return self.replace(node, node.inputs)
        lookup = node.inputs and node.inputs[0].made_by("prim::Method")
        is_applied = node.operator and node.operator.name == "prim::Apply"
        if is_applied and lookup and (owner := _module_of(lookup.inputs[0])):  # by an interface
            node.kind, node.inputs[0] = NodeKind.CALL, lookup.inputs[0]
            node.detail = owner._script_type.method(lookup.detail.detail)
        if node.kind is NodeKind.CALL and node.inputs and (owner := _module_of(node.inputs[0])):
            node.detail = self.freezer.method(owner, node.detail).function
            node.inputs[0] = self.root
        return super().visit(node)


class _Folder(Rewriter):
    def __init__(self, remains: Remains) -> None:
        super().__init__()
        self.remains = remains
        self.has_folded = False

    def visit(self, node: Node) -> None:
        owner = _accessed(node, "prim::GetAttr")
        if not owner or self.remains.is_live(owner, node.detail.detail):
            return super().visit(node)
        value = map_tensors(
            owner.slots[node.detail.detail], lambda t: t.detach() if t.requires_grad else t
        )
        exact = (option for option in node.outputs[0].type.options if is_instance(value, option))
        self.has_folded = True
        return self.replace(node, [self.constant(value, next(exact))])


class _Rooter(Rewriter):
    """Reads the modules that are still used from the new tree."""

    def __init__(self, remains: Remains, root: Value) -> None:
        super().__init__()
        self.remains, self.root = remains, root

    def visit(self, node: Node) -> None:
        if node.kind is NodeKind.CONSTANT and is_module(node.detail):
            value = self.root
            for owner, name in self.remains.paths[id(node.detail)]:
                value = self.cast(
                    self.primitive("GetAttr", [value], name), owner.slots[name]._script_type
                )
            self.replace(node, [value])
        elif node.operator and node.operator.name in _ACCESSES:
            name = node.operator.name.removeprefix("prim::")
            self.replace(node, self.primitives(name, node.inputs, node.detail.detail))
        else:
            super().visit(node)


def _holds_objects(type_: Type) -> bool:
    return any(isinstance(part, ClassType) or part is types.ANY for part in type_.parts)


class _Freezer:
    """Freezes a tree in place."""

    def __init__(self, root: ScriptObject, preserved: Sequence[str]) -> None:
        self.root = root
        self.methods: dict[tuple[int, Function], _Method] = {}
        self.preserved: list[tuple[ScriptObject, str]] = []
        type_ = root._script_type
        names = ["forward", *type_.pre_hooks, *type_.hooks]
        for path in preserved:
            if type_.method(path):
                names.append(path)
            else:
                self.preserved.append(self.attribute_at(path))
        for name in names:
            if function := type_.method(name):
                method = self.method(root, function)
                method.name, method.is_public = name, True

    def attribute_at(self, path: str) -> tuple[ScriptObject, str]:
        """A method of a submodule is preserved by preserving the submodule."""
        *steps, last = path.split(".")
        owner: Any = self.root
        for step in steps:
            owner = owner.slots.get(step) if is_module(owner) else None
        if is_module(owner) and last in owner.slots:
            return owner, last
        if steps and is_module(owner) and owner._script_type.method(last):
            return self.attribute_at(".".join(steps))
        raise RuntimeError(f"Unknown name: {path}")

    def method(self, module: ScriptObject, function: Function) -> _Method:
        key = id(module), function
        if key not in self.methods:
            name = f"_{function.name.rpartition('.')[2]}_{len(self.methods)}"
            method = self.methods[key] = _Method(name, function, is_public=False)
            for run in (inline_calls, dissolve_objects, pair_modes, simplify):
                run(method.graph)
            _Resolver(self, method, module).rewrite(method.graph.body)
        return self.methods[key]

    def accesses(self) -> Iterator[tuple[ScriptObject, Node]]:
        for method in self.methods.values():
            for node in walk(method.graph.body.nodes):
                if owner := _accessed(node, *_ACCESSES):
                    yield owner, node

    def unfoldable(self) -> Remains:
        """What is preserved, may be written, or is in the hands of code that is not ours."""
        remains, written = Remains(self.root), set[Value]()
        for owner, name in self.preserved:
            remains.keep(owner, name)
        for method in self.methods.values():
            written |= written_values(method.graph, result_is_written=not method.is_public)
            for node in walk(method.graph.body.nodes):
                given = node.inputs[1:] if _accessed(node, *_ACCESSES) else node.inputs
                for module in filter(None, map(_module_of, given)):
                    remains.keep_whole(module)
        for owner, node in self.accesses():
            if all(value in written or _holds_objects(value.type) for value in node.outputs):
                remains.keep(owner, node.detail.detail)
        return remains

    def freeze(self) -> ScriptObject:
        has_folded = True
        while has_folded:  # with `training` folded, for one, statistics are no longer written
            for method in self.methods.values():
                simplify(method.graph)
                remove_dead_code(method.graph)
            folder = _Folder(remains := self.unfoldable())
            for method in self.methods.values():
                folder.rewrite(method.graph.body)
            has_folded = folder.has_folded
        for owner, node in self.accesses():
            remains.keep(owner, node.detail.detail)
        old = self.root._script_type
        remains.reduce()
        type_ = self.root._script_type
        type_.pre_hooks, type_.hooks = list(old.pre_hooks), list(old.hooks)
        for method in self.methods.values():
            method.root.type = type_
            method.graph.name = method.function.name = f"{type_.name}.{method.name}"
            _Rooter(remains, method.root).rewrite(method.graph.body)
            type_.methods[method.name] = method.function
        return self.root


def freeze(
    mod: ScriptModule, preserved_attrs: Sequence[str] | None = None, optimize_numerics: bool = True
) -> ScriptModule:
    """A copy of a module in eval mode, with its code inlined and its attributes as constants.

    `forward` remains, with the attributes that it writes and the attributes and methods named in
    `preserved_attrs`. `optimize_numerics` has no effect: the engines optimise as code gets hot.
    """
    if not isinstance(mod, ScriptModule):
        raise RuntimeError("Freezing expects a ScriptModule as input; script or trace the module")
    if mod.training:
        raise RuntimeError("Freezing needs a module in eval mode; call .eval() on it first")
    frozen: ScriptModule = wrapper_of(
        _Freezer(deep_copy(mod._compiled(), {}), preserved_attrs or ()).freeze()
    )
    return frozen


def optimize_for_inference(
    mod: ScriptModule, other_methods: Sequence[str] | None = None
) -> ScriptModule:
    """Put a module in eval mode and freeze it, unless it is frozen already."""
    if not isinstance(mod, ScriptModule):
        raise RuntimeError("optimize_for_inference expects a ScriptModule as input")
    return freeze(mod.eval(), other_methods) if "training" in mod._c.slots else mod
