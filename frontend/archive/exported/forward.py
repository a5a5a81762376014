"""A program as a method: unpack and check the arguments, run the graph, and pack its results."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from embervm.frontend.archive.container.reader import ArchiveError
from embervm.frontend.archive.exported.batching import BatchingLowering
from embervm.frontend.archive.exported.emitter import item_type, type_of
from embervm.frontend.archive.exported.graphs import Lacking
from embervm.frontend.archive.exported.guards import Input, Path, check_arguments
from embervm.frontend.archive.exported.listing import Listing
from embervm.frontend.archive.exported.pytrees import LISTS, MAPPINGS, Kind, Tree, read_tree
from embervm.frontend.archive.exported.rules import RULES
from embervm.frontend.archive.exported.schema import Argument, Name, Program, malformed
from embervm.frontend.archive.torchscript.named_tuples import field_names, named_tuple_class
from embervm.ops.core import types
from embervm.ops.core.limits import checkpoint
from embervm.ops.core.types import NamedTupleType, Type
from embervm.vm.ir.checker import InvalidGraph, check_graph
from embervm.vm.ir.graph import Graph, NodeKind, Value
from embervm.vm.ir.objects import ClassType
from embervm.vm.ir.source import Position

STATE = ("parameter", "buffer", "tensor_constant")
_GIVEN = ("user_input", "constant_input")


class Convention:
    """How the program is called: with these positional arguments, and then these keywords."""

    def __init__(self, program: Program) -> None:
        self.result = read_tree(program.out_spec, program.named_tuples)
        match read_tree(program.in_spec, program.named_tuples).children:
            case [Tree(Kind.TUPLE) as args, Tree(Kind.DICT) as keywords]:
                self.arguments = [*args.children, *keywords.children]
            case _:
                raise malformed("it is not called with arguments and keywords")
        self.positional, self.keywords = len(args.children), list(map(str, keywords.keys))
        names = program.argument_names[: self.positional]
        self.names = [*names, *(f"args_{at}" for at in args.keys[len(names) :]), *self.keywords]
        self.inputs = [
            declared
            for spec, declared in zip(program.input_specs, program.graph.inputs)
            if spec.kind in _GIVEN
        ]

    def labels(self) -> Iterator[str]:
        """Of each leaf, as the caller would write it."""

        def within(tree: Tree, label: str) -> Iterator[str]:
            checkpoint(label)
            if tree.kind is Kind.LEAF:
                yield label
            for key, child in zip(tree.keys, tree.children):
                yield from within(child, label + tree.step(key))

        for tree, name in zip(self.arguments, self.names):
            yield from within(tree, name)


def _count(trees: Sequence[Tree]) -> int:
    return sum(part.kind is Kind.LEAF for tree in trees for part in tree.walk())


class _Forward(BatchingLowering):
    def __init__(self, program: Program, convention: Convention) -> None:
        super().__init__(Listing(program.graph, convention.inputs), RULES)
        self.program, self.convention = program, convention
        self.named_tuples: dict[tuple[object, ...], Type] = {}
        self.owners: dict[str, Value] = {}  # submodules, by their dotted names

    def container_type(self, tree: Tree, items: Sequence[Type]) -> Type:
        item = item_type(items)
        if tree.kind in LISTS:
            return types.list_of(item)
        if tree.kind in MAPPINGS:
            return types.dict_of(types.union_of(*map(type_of, tree.keys or [""])), item)
        if tree.kind is Kind.TUPLE:
            return types.tuple_of(*items)
        if (key := (tree.name, *items)) not in self.named_tuples:
            short = tree.name.rpartition(".")[2]
            cls = named_tuple_class(short if short.isidentifier() else "_", map(str, tree.keys))
            self.named_tuples[key] = NamedTupleType(cls.__name__, tuple(items), cls)
        return self.named_tuples[key]

    def argument_type(self, tree: Tree, leaves: Iterator[Argument], found: dict[int, Type]) -> Type:
        """`found` gets the type of each part, by its `id`."""
        if tree.kind is not Kind.LEAF:
            items = [self.argument_type(child, leaves, found) for child in tree.children]
            found[id(tree)] = self.container_type(tree, items)
        elif isinstance(leaf := next(leaves), Name):
            found[id(tree)] = leaf.type
        elif isinstance(leaf, bool | int | float | str | None):
            found[id(tree)] = type_of(leaf)
        else:
            raise malformed("an input is neither a tensor nor a plain value")
        return found[id(tree)]

    def unpacked(
        self, tree: Tree, value: Value, label: str, wanted: dict[int, Type]
    ) -> Iterator[tuple[Path, Value]]:
        if value.type is not (type_ := wanted[id(tree)]):  # its container holds several types
            is_other = self.op("aten::__not__", self.primitive("isinstance", [value], type_))
            self.fail_if(is_other, TypeError, f"the argument {label} must be {type_}")
            value = self.cast(value, type_)
        if tree.kind is Kind.LEAF:
            yield (), value
            return
        if tree.kind in MAPPINGS:
            items = [
                self.call("aten::__getitem__.Dict", value, self.value(k))[0] for k in tree.keys
            ]
        elif tree.kind in LISTS and tree.children:
            items = self.primitives("ListUnpack", [value], len(tree.children))
        else:
            items = self.unpack(value) if tree.children else []
        for key, child, item in zip(tree.keys, tree.children, items):
            for path, leaf in self.unpacked(child, item, label + tree.step(key), wanted):
                yield (key, *path), leaf

    def packed(self, tree: Tree, leaves: Iterator[Value]) -> Value:
        if tree.kind is Kind.LEAF:
            return next(leaves)
        items = [self.packed(child, leaves) for child in tree.children]
        type_ = self.container_type(tree, [item.type for item in items])
        if tree.kind in MAPPINGS:
            entries = [part for k, item in zip(tree.keys, items) for part in (self.value(k), item)]
            return self.primitive("DictConstruct", entries, type_)
        return self.primitive(f"{type_.name}Construct", items, type_)

    def state(self, dotted: str, is_module: bool = False) -> Value:
        """A weight, or the submodule that holds one."""
        if is_module and dotted in self.owners:
            return self.owners[dotted]
        path, _, name = dotted.rpartition(".")
        owner = self.state(path, is_module=True)
        if not (isinstance(owner.type, ClassType) and name in owner.type.attributes):
            raise ArchiveError(f"its weight {dotted!r} is missing")
        value = self.primitive("GetAttr", [owner], name)
        return self.owners.setdefault(dotted, value) if is_module else value

    def checked_inputs(self) -> list[Value]:
        """Declare the parameters, and give their leaves."""
        convention, wanted = self.convention, dict[int, Type]()
        if _count(convention.arguments) != len(convention.inputs):
            raise malformed("its arguments do not pair up with its inputs")
        declared, leaves = iter(convention.inputs), []
        names = field_names(["self", *convention.names])[1:]  # they may be any text
        for tree, name, label in zip(convention.arguments, names, convention.names):
            parameter = Value(self.argument_type(tree, declared, wanted), name=name)
            self.block.parameters.append(parameter)
            leaves += [(label, *leaf) for leaf in self.unpacked(tree, parameter, label, wanted)]
        inputs = list(map(Input, convention.inputs, (v for *_, v in leaves), convention.labels()))
        paths: dict[Path, Input] = {}
        for at, ((name, path, _), given) in enumerate(zip(leaves, inputs)):
            starred, _, index = name.rpartition("_")  # `args_0` is the first of `*args`
            if index.isdecimal() and len(index) < 9:
                paths[starred, int(index), *path] = given
            paths["flat_args", at] = paths["kwargs", name, *path] = paths[name, *path] = given
        check_arguments(self, self.program, inputs, paths)
        return [given.value for given in inputs]

    def graph_inputs(self, given: Iterator[Value]) -> Iterator[Value]:
        for spec in self.program.input_specs:
            if spec.kind in _GIVEN:
                yield next(given)
            elif spec.kind in STATE:
                yield self.state(spec.target)
            elif spec.kind == "token":
                yield self.constant(None)
            else:
                raise ArchiveError(f"its graph takes a {spec.kind}, which embervm does not have")

    def results_after_writes(self, inputs: list[Value], outputs: list[Value]) -> Iterator[Value]:
        """A functional graph returns what is to be written to its state and its arguments."""
        declared = self.program.graph.inputs
        named = {name.text: v for name, v in zip(declared, inputs) if isinstance(name, Name)}
        for spec, output in zip(self.program.output_specs, outputs):
            if spec.kind in ("user_output", "loss_output"):
                yield output
            elif spec.kind in ("buffer_mutation", "parameter_mutation"):
                self.op("aten::copy_", self.state(spec.target), output)
            elif spec.kind == "user_input_mutation" and spec.target in named:
                self.op("aten::copy_", named[spec.target], output)
            elif spec.kind.startswith("gradient_to_"):
                raise ArchiveError("it is a joint graph of a forward and a backward pass")
            elif spec.kind != "token":
                raise malformed(f"it has an output of the kind {spec.kind!r}")

    def build(self, owner: ClassType) -> Graph:
        program, graph = self.program, self.program.graph
        if len(program.input_specs) != len(graph.inputs):
            raise malformed("its signature does not pair up with its inputs")
        self.position = self.listing.position(graph)
        self.block.parameters.append(self.owners.setdefault("", Value(owner, name="self")))
        inputs = list(self.graph_inputs(iter(self.checked_inputs())))
        outputs = self.inline(graph, inputs)
        self.position = self.listing.end(graph)
        results = list(self.results_after_writes(inputs, outputs))
        is_paired = len(outputs) == len(program.output_specs)
        if not is_paired or _count([self.convention.result]) != len(results):
            raise malformed("its results do not pair up with its outputs")
        self.leave(NodeKind.RETURN, result := self.packed(self.convention.result, iter(results)))
        return Graph(f"{owner.name}.forward", self.block, result.type)


def lower_forward(
    program: Program, convention: Convention, owner: ClassType
) -> tuple[Graph, Listing, list[tuple[str, Position]]]:
    """The graph, the text that its positions are in, and what it needs that embervm lacks."""
    lowering = _Forward(program, convention)
    try:
        check_graph(graph := lowering.build(owner))
    except InvalidGraph as error:
        raise malformed(str(error)) from None
    except RecursionError:  # the parser's limit takes a chain such as `a + b + c` for one level
        raise ArchiveError("it has a size or a guard that is too long") from None
    except Lacking as error:
        raise ArchiveError(f"it returns {error}, which embervm does not have") from None
    return graph, lowering.listing, lowering.lacking
