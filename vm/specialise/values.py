"""Building a recording's graph: the IR value of whatever the partial evaluator holds."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

from embervm.ops.core import types
from embervm.ops.core.tensor import Tensor, map_tensors
from embervm.ops.core.types import Type
from embervm.ops.registry.operator import Kind, Tag
from embervm.ops.symbolic.dims import Atom, Dim, Scalar, text_of, variables_of
from embervm.vm.engines.templates import define
from embervm.vm.ir.builder import Builder
from embervm.vm.ir.graph import Node, Value
from embervm.vm.ir.primitives import generated
from embervm.vm.specialise.symbols import meta_of

PURE = frozenset({Tag.never_raises})


class Opaque:
    """A value from outside that the call can only pass on."""

    def __init__(self, value: Value, kind: str) -> None:
        self.value, self.kind = value, kind

    def refuse(self, *others: object) -> bool:
        raise TypeError(f"it looks into {self.kind}")

    __bool__ = __eq__ = __ne__ = __lt__ = __len__ = __iter__ = __getitem__ = refuse
    __contains__ = __hash__ = __repr__ = __format__ = __str__ = refuse  # type: ignore[assignment]


SYMBOLIC = (Tensor, Dim, Scalar, Opaque)


def is_concrete(thing: object) -> bool:
    found: list[object] = []
    map_tensors(thing, found.append, SYMBOLIC)
    return not found


class GraphBuilder(Builder):
    def __init__(self) -> None:
        super().__init__()
        self.numbers: dict[Atom | Scalar, Value] = {}
        self.sizes: dict[Hashable, Value] = {}

    def helper(
        self,
        name: str,
        function: Callable[..., object],
        inputs: Sequence[Value],
        results: Sequence[Type],
        kind: Kind = Kind.PRIMITIVE,
        tags: frozenset[Tag] = frozenset(),
    ) -> list[Value]:
        """A call of a function that was made for this recording."""
        takes = [value.type for value in inputs]
        return self.apply(
            generated(f"prim::{name}", function, kind, takes, results, tags=tags), inputs
        )

    def on_sizes(self, sizes: Sequence[int | Dim]) -> tuple[list[Value], list[str], list[str]]:
        """For a function of the sizes: its inputs, its parameters, and the text of each size."""
        names = {atom: f"n{at}" for at, atom in enumerate(dict.fromkeys(variables_of(sizes)))}
        texts = [text_of(size, names.__getitem__) for size in sizes]
        return [self.numbers[atom] for atom in names], list(names.values()), texts

    def size(self, size: Dim) -> Value:
        if size.key not in self.sizes:
            inputs, names, (text,) = self.on_sizes([size])
            if [text] != names:
                function = define(names, [f"return {text}"], {})
                inputs = self.helper("size", function, inputs, [types.INT], tags=PURE)
            self.sizes[size.key] = inputs[0]
        return self.sizes[size.key]

    def fitted(self, value: Value, wanted: Type) -> Value:
        """The recording has dropped the casts that the code had."""
        return value if types.is_subtype(value.type, wanted) else self.cast(value, wanted)

    def argument(self, thing: object, wanted: Type) -> Value:
        """Calls share constant containers, since kernels only read them."""
        if is_concrete(thing):
            return self.constant(thing, types.NONE if thing is None else wanted)
        return self.fitted(self.built(thing, wanted, self.argument), wanted)

    def built(self, thing: object, wanted: Type, part: Callable[[object, Type], Value]) -> Value:
        if isinstance(thing, Tensor):
            return meta_of(thing).symbol
        if isinstance(thing, Dim):
            return self.size(thing)
        if isinstance(thing, Scalar):
            return self.numbers[thing]
        if isinstance(thing, Opaque):
            return thing.value
        if isinstance(thing, dict):
            parts = [part(each, types.ANY) for entry in thing.items() for each in entry]
            return self.primitive("DictConstruct", parts, types.dict_of(types.ANY, types.ANY))
        assert isinstance(thing, list | tuple)
        type_ = next((option for option in wanted.options if option.name == "List"), None)
        if type_ or isinstance(thing, list):
            type_ = type_ or types.list_of(types.ANY)
            return self.primitive("ListConstruct", [part(x, type_.args[0]) for x in thing], type_)
        items = [part(item, types.ANY) for item in thing]
        type_ = types.tuple_of(*(item.type for item in items))
        if hasattr(thing, "_fields"):
            type_ = types.NamedTupleType(type(thing).__name__, type_.args, type(thing))
        return self.pack(items, type_)


def is_glue(node: Node) -> bool:
    """Whether a node that is no tensor operator can go wherever its results are needed."""
    operator = node.operator
    if operator is None:
        return bool(node.outputs)
    is_pure = Tag.never_raises in operator.tags or Tag.moves_values in operator.tags
    return is_pure and not operator.writes and operator.kind is Kind.PRIMITIVE
