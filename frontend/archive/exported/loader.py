"""A program and its weights as a script object, with a submodule for each dotted name."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from embervm.frontend.archive.container.reader import ArchiveError
from embervm.frontend.archive.exported.forward import STATE, Convention, lower_forward
from embervm.frontend.archive.exported.schema import Program, Spec, malformed
from embervm.ops.core import types
from embervm.ops.core.limits import paced
from embervm.ops.core.nesting import DEEPEST_TYPE
from embervm.ops.core.tensor import Parameter, Tensor
from embervm.vm.ir.graph import Graph
from embervm.vm.ir.objects import ClassType, ScriptObject
from embervm.vm.runtime.function import Function, Signature


class ExportedClass(ClassType):
    """The class of the root module, whose one method is the program."""

    def __init__(self, program: Program) -> None:
        super().__init__("__torch__.GraphModule", is_module=True)
        self.program, self.convention = program, Convention(program)

    def define_forward(self) -> None:
        """Once it has its attributes."""
        graph, listing, self.lacking = lower_forward(self.program, self.convention, self)
        self.source = listing.source
        parameters = Function.of_graph(graph).parameters

        def lower(function: Function) -> Graph:
            """An operator that was lacking may have been declared since."""
            return lower_forward(self.program, self.convention, self)[0] if self.lacking else graph

        self.methods["forward"] = Function(graph.name, lambda: Signature(parameters, None), lower)


def _holder(root: ScriptObject, dotted: str) -> tuple[ScriptObject, str]:
    """The submodule that a weight goes into, and its name there."""
    *path, name = parts = dotted.split(".")
    if len(path) >= DEEPEST_TYPE:
        raise ArchiveError(f"its modules are nested too deeply; the limit is {DEEPEST_TYPE} levels")
    holder = root
    for part in path:
        if part not in holder.slots:
            cls = holder._script_type.attributes[part] = ClassType("__torch__.Module", True)
            holder.slots[part] = ScriptObject(cls)
        if not isinstance(holder := holder.slots[part], ScriptObject):
            raise malformed(f"the weight {dotted!r} lies inside another")
    if name in holder.slots or not all(parts) or {"forward", "training", "_c"} & set(parts):
        raise malformed(f"a weight cannot be called {dotted!r}")
    return holder, name


def instantiate(program: Program, weights: Mapping[str, Tensor]) -> ScriptObject:
    root = ScriptObject(root_class := ExportedClass(program))
    specs = {spec.target: spec for spec in program.input_specs if spec.kind in STATE}
    for dotted, tensor in paced(weights.items()):
        unused = Spec("parameter" if isinstance(tensor, Parameter) else "tensor_constant")
        spec, (holder, name) = specs.get(dotted, unused), _holder(root, dotted)
        cls = holder._script_type
        if spec.kind == "parameter":
            cls.parameters.append(name)
            if not isinstance(tensor, Parameter):
                tensor = Parameter(tensor, tensor.requires_grad)
        elif spec.kind == "buffer":
            cls.buffers.append(name)
            if not spec.is_persistent:
                cls.transient_buffers.add(name)
        cls.attributes[name], holder.slots[name] = types.TENSOR, tensor
    root_class.define_forward()
    return root


def weights_of(module: ScriptObject, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    """What `instantiate` takes, as the module has it now."""
    for name, value in module.slots.items():
        if isinstance(value, ScriptObject):
            yield from weights_of(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
