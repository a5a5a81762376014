"""The steps that Python code takes in a trace, and the value that each live tensor has."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from embervm.frontend.bindings.boundary import PYTHON
from embervm.frontend.semantics.values import infer_type
from embervm.ops.core import dtypes, types
from embervm.ops.core.modes import Mode
from embervm.ops.core.tensor import Tensor
from embervm.ops.core.types import FLOAT, INT, TENSOR, Type
from embervm.ops.dispatch.instances import is_instance
from embervm.ops.registry.operator import Operator
from embervm.ops.registry.variants import instantiated
from embervm.vm.ir.builder import Builder
from embervm.vm.ir.graph import Node, NodeKind, Value
from embervm.vm.ir.objects import ClassType, ScriptObject

Settings = tuple[tuple[Mode, int], ...]

# The switches that a trace records, with their setters. Outer blocks come first.
SETTERS = {
    Mode.INFERENCE: "aten::_set_inference_mode",
    Mode.GRAD: "aten::set_grad_enabled",
    Mode.AUTOCAST: "aten::set_autocast_cpu_enabled",
    Mode.AUTOCAST_DTYPE: "aten::set_autocast_cpu_dtype",
}
_TO_NUMBER = {INT: "aten::Int.Tensor", FLOAT: "aten::Float.Tensor"}
_EXAMPLE_TYPES = "Only Tensors and (possibly nested) Lists, Dicts, and Tuples of Tensors"


def structure_type(value: object) -> Type:
    """The type of nested tuples, lists and dicts of tensors."""
    if isinstance(value, Tensor):
        return TENSOR
    if isinstance(value, tuple):
        return types.tuple_of(*map(structure_type, value))
    if not isinstance(value, list | dict):
        raise RuntimeError(f"{type(value).__name__} cannot be traced. {_EXAMPLE_TYPES} can be")
    items = set(map(structure_type, value.values() if isinstance(value, dict) else value))
    keys = set(map(type, value)) if isinstance(value, dict) else set()
    if len(items) > 1 or len(keys) > 1 or not keys <= {str, int}:
        raise RuntimeError(
            "the items of a traced list or dict must have a consistent type, "
            "and its keys must be all str or all int"
        )
    item = items.pop() if items else TENSOR
    if isinstance(value, list):
        return types.list_of(item)
    return types.dict_of(INT if int in keys else types.STR, item)


def is_number(type_: Type) -> bool:
    return types.is_subtype(types.without(type_, types.NONE), types.NUMBER)


@dataclass(eq=False)
class Call:
    """One call of a submodule."""

    module: Value
    type: ClassType
    arguments: list[Value]
    result: Value | None = None


class Step(NamedTuple):
    node: Node
    settings: Settings
    calls: tuple[Call, ...]  # those that it is inside, outermost first


class Recording(Builder):
    def __init__(self) -> None:
        super().__init__()
        self.parameters: list[Value] = []
        self.settings: Settings = ()  # these two go with each node that is added
        self.calls: tuple[Call, ...] = ()
        self.steps: list[Step] = []
        # Attributes and constants are no steps: each function that needs one gets it itself.
        self.reads: dict[Value, tuple[Value, str]] = {}
        # By identity. Tensors are held weakly, so tracing needs no more memory than running.
        self._values: dict[int, tuple[weakref.ref[Tensor | ScriptObject], Value]] = {}
        self._attributes: dict[int, tuple[Tensor | ScriptObject, ScriptObject, str]] = {}

    def emit(self, node: Node) -> list[Value]:
        node.position = self.position
        if node.kind is not NodeKind.CONSTANT:
            self.steps.append(Step(node, self.settings, self.calls))
        return node.outputs

    def instantiate(self, operator: Operator, inputs: Sequence[Value]) -> list[Value]:
        """Apply an operator that need not be in the table, solving its type variables."""
        return self.apply(instantiated(operator, [value.type for value in inputs]), inputs)

    def cast(self, value: Value, type_: Type) -> Value:
        return value if types.is_subtype(value.type, type_) else super().cast(value, type_)

    # From Python's objects to values

    def known(self, thing: Tensor | ScriptObject) -> Value | None:
        """What the thing is in the graph; None if it has nothing to do with the inputs."""
        reference, value = self._values.get(id(thing), (None, None))
        if reference and reference() is thing:
            return value
        if id(thing) not in self._attributes:
            return None
        _, owner, name = self._attributes[id(thing)]
        self.bind(thing, value := Value(_exact_type(thing)))
        self.reads[value] = self.operand(owner, owner._script_type), name
        return value

    def offer_attributes(self, owner: ScriptObject) -> None:
        """Let the tensors and submodules of a tree be read as attributes when they are used."""
        for name, member in owner.slots.items():
            is_module = isinstance(member, ScriptObject) and member._script_type.is_module
            if is_module or isinstance(member, Tensor):
                self._attributes.setdefault(id(member), (member, owner, name))
            if is_module:
                self.offer_attributes(member)

    def operand(self, thing: Any, wanted: Type) -> Value:
        """The value of an argument. A tensor may stand where a number is wanted."""
        if isinstance(thing, Tensor):
            value = self.known(thing) or self._captured(thing)
            return self._number(value, wanted) if is_number(wanted) else value
        if isinstance(thing, ScriptObject):
            return self.known(thing) or _refuse_outsider(thing)
        if thing is None:
            return self.constant(None, types.NONE)
        options = types.without(wanted, types.NONE).options
        type_ = next((option for option in options if is_instance(thing, option)), options[0])
        if type_ in (types.ANY, types.NUMBER) or type_.is_open:
            type_ = infer_type(thing, PYTHON) or structure_type(thing)
        if type_.name == "Tuple":
            parts = list(map(self.operand, thing, type_.args))
        elif type_.name == "Dict":
            parts = [v for entry in thing.items() for v in map(self.operand, entry, type_.args)]
        elif type_.name in ("List", "Set"):
            parts = [self.operand(item, type_.args[0]) for item in thing]
        else:
            return self.constant(int(thing) if isinstance(thing, dtypes.Code) else thing, type_)
        return self.primitive(f"{type_.name}Construct", parts, type_)

    def _captured(self, tensor: Tensor) -> Value:
        if tensor.requires_grad:
            raise RuntimeError(
                "Cannot insert a Tensor that requires grad as a constant. "
                "Consider making it a parameter or input, or detaching the gradient"
            )
        self.bind(tensor, value := self.constant(tensor, TENSOR))
        return value

    def _number(self, value: Value, wanted: Type) -> Value:
        wanted = types.without(wanted, types.NONE)
        boxing = value.made_by("prim::NumToTensor")
        if boxing and types.is_subtype(boxing.inputs[0].type, wanted):
            return boxing.inputs[0]
        return self.call(_TO_NUMBER.get(wanted, "aten::ScalarImplicit"), value)[0]

    def bind(self, thing: object, value: Value) -> None:
        """Note that the tensors in a result are the matching parts of `value`."""
        if isinstance(thing, Tensor | ScriptObject):
            self._values[id(thing)] = weakref.ref(thing), self.cast(value, _exact_type(thing))
        elif isinstance(thing, tuple | list | dict) and thing:
            for item, part in self._parts(thing, value):
                self.bind(item, part)

    def _parts(self, thing: Any, value: Value) -> Iterator[tuple[object, Value]]:
        kind = "Dict" if isinstance(thing, dict) else "List" if type(thing) is list else "Tuple"
        fitting = (option for option in value.type.options if option.name == kind)
        value = self.cast(value, next(fitting, None) or structure_type(thing))
        if kind == "Dict":
            for key, item in thing.items():
                index = self.operand(key, value.type.args[0])
                yield item, self.call("aten::__getitem__.Dict", value, index)[0]
        else:
            count = len(thing) if kind == "List" else None
            yield from zip(thing, self.primitives(f"{kind}Unpack", [value], count))


def _exact_type(thing: Tensor | ScriptObject) -> Type:
    return TENSOR if isinstance(thing, Tensor) else thing._script_type


def _refuse_outsider(thing: ScriptObject) -> Value:
    raise RuntimeError(
        f"Tried to trace {thing._script_type.short_name}, but it is not part of the active trace. "
        "Modules that are called during a trace must be submodules of the one being traced"
    )
