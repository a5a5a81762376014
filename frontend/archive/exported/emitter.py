"""Building IR from what a file gives: literals and values, for operators that it names."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from embervm.frontend.archive.exported.schema import Literal, malformed
from embervm.ops.core import dtypes, types
from embervm.ops.core.limits import checkpoint
from embervm.ops.core.types import BOOL, COMPLEX, FLOAT, INT, NUMBER, STR, TENSOR, Type
from embervm.ops.registry.binding import Binding, Mismatch, is_repeated, resolve
from embervm.ops.registry.table import overloads
from embervm.ops.registry.variants import instantiated
from embervm.vm.ir.builder import Builder
from embervm.vm.ir.graph import Block, Node, NodeKind, Value

Operand: TypeAlias = "Value | Literal | list[Operand]"

_CLASSES: dict[type, Type] = {
    bool: BOOL,
    int: INT,
    float: FLOAT,
    complex: COMPLEX,
    str: STR,
    type(None): types.NONE,
    dtypes.device: types.DEVICE,
    dtypes.dtype: types.DTYPE,
    dtypes.layout: types.LAYOUT,
    dtypes.memory_format: types.MEMORY_FORMAT,
}
_MOST_OPTIONS = 32
_CONVERSIONS = {INT: "aten::Int", FLOAT: "aten::Float", BOOL: "aten::Bool"}


def type_of(operand: Operand) -> Type:
    """A list counts as a tuple, so that binding converts each of its items."""
    if isinstance(operand, list):
        return types.tuple_of(*map(type_of, operand))
    return operand.type if isinstance(operand, Value) else _CLASSES[type(operand)]


def item_type(items: Sequence[Type]) -> Type:
    """Of a container that holds these. A union takes time by the square of its options."""
    if len(set(items)) > _MOST_OPTIONS:
        return types.ANY
    return types.union_of(*items) if items else TENSOR


class Emitter(Builder):
    def emit(self, node: Node) -> list[Value]:
        checkpoint(node.detail)  # a short file may ask for many nodes, or long messages
        return super().emit(node)

    def value(self, operand: Operand) -> Value:
        if isinstance(operand, list):
            item = item_type([type_of(each) for each in operand])
            return self.converted(operand, types.list_of(item))
        return operand if isinstance(operand, Value) else self.constant(operand, type_of(operand))

    def converted(self, operand: Operand, wanted: Type) -> Value:
        """As an operator's argument, which may be any number where one kind is declared."""
        if isinstance(operand, list):
            list_type = next((option for option in wanted.options if option.name == "List"), None)
            if list_type is None:
                return self.pack([self.value(item) for item in operand])
            items = [self.converted(item, list_type.args[0]) for item in operand]
            return self.primitive("ListConstruct", items, list_type)
        actual, target = type_of(operand), types.without(wanted, types.NONE)
        if types.is_subtype(actual, wanted):
            return self.value(operand)
        if type(operand) is int and target in types.CODES:
            return self.constant(operand, target)
        if isinstance(operand, int | float) and target in (FLOAT, COMPLEX):
            return self.constant(float(operand) if target is FLOAT else complex(operand))
        if types.is_subtype(actual, NUMBER) and target in _CONVERSIONS:
            return self.op(_CONVERSIONS[target], operand)
        raise malformed(f"it has a {actual} where a {wanted} is needed")

    def bound(
        self, binding: Binding, args: Sequence[Operand], keywords: Mapping[str, Operand]
    ) -> list[Value]:
        inputs, parameters = [], binding.operator.schema.parameters
        for parameter, source, wanted in zip(parameters, binding.sources, binding.parameter_types):
            given: Operand = parameter.default
            if isinstance(source, int | str):
                given = args[source] if isinstance(source, int) else keywords[source]
                if parameter.length and is_repeated(type_of(given), parameter):
                    given = [given] * parameter.length
            inputs.append(self.converted(given, wanted))
        inputs += map(self.value, args[len(parameters) :])
        return self.apply(instantiated(binding.operator, [v.type for v in inputs]), inputs)

    def ops(self, name: str, *args: Operand, **keywords: Operand) -> list[Value]:
        """Call the overload that fits."""
        given = {key: type_of(operand) for key, operand in keywords.items()}
        try:
            binding = resolve(overloads(name), list(map(type_of, args)), given, spread=False)
        except Mismatch:
            raise malformed(f"{name} cannot take {list(map(type_of, args))}") from None
        return self.bound(binding, args, keywords)

    def op(self, name: str, *args: Operand, **keywords: Operand) -> Value:
        return self.ops(name, *args, **keywords)[0]

    def fail(self, error: type[Exception], *message: str | Value) -> None:
        """Raise. The parts of the message stay data: none is a format."""
        text = self.value(message[0])
        for part in message[1:]:
            shown = part if isinstance(part, str) else self.op("aten::str", part)
            text = self.op("aten::add", text, shown)
        self.leave(NodeKind.RAISE, self.primitive("Exception", [text], error))

    def fail_if(self, condition: Operand, error: type[Exception], *message: str | Value) -> None:
        with self.when(self.converted(condition, BOOL)):
            self.fail(error, *message)

    def region(
        self,
        kind: NodeKind,
        inputs: Sequence[Value],
        bodies: Sequence[Callable[[], Sequence[Value]]],
        detail: object = None,
    ) -> list[Value]:
        """A branch or a scope, whose results are what its bodies give."""
        position, blocks = self.position, []
        for body in bodies:
            with self.inside(Block()) as block:
                self.leave(NodeKind.YIELD, *body())
            blocks.append(block)
        self.position = position
        if len({len(block.exit.inputs) for block in blocks}) > 1:
            raise malformed("two branches give different numbers of results")
        columns = zip(*(block.exit.inputs for block in blocks))
        results = [types.union_of(*(value.type for value in column)) for column in columns]
        return self.emit(Node(kind, inputs, results, detail, blocks))
