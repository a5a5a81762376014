"""The JSON of an exported program, as typed values. Nothing later looks at the JSON itself."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias, TypeVar

from embervm.frontend.archive.container.reader import ArchiveError
from embervm.ops.core import dtypes, types
from embervm.ops.core.limits import paced, reserve
from embervm.ops.core.nesting import DEEPEST_BLOCK
from embervm.ops.core.types import Type

T = TypeVar("T")

VERSION = 8
VMAP = "torch._functorch.predispatch."  # how the targets of its markers begin
MOST_DIMENSIONS = 64
_PARSED = 24  # bytes in memory for each byte of JSON, at the worst
_DEEPEST_GRAPH = DEEPEST_BLOCK // 4  # a subgraph may take several blocks

# These are not TorchScript's numbers.
_DTYPES = {
    **dict(enumerate(["uint8", "int8", "int16", "int32", "int64", "float16", "float32"], 1)),
    **dict(enumerate(["float64", "complex32", "complex64", "complex128", "bool", "bfloat16"], 8)),
    **dict(enumerate(["uint16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz"], 28)),
    **dict(enumerate(["float8_e5m2fnuz", "float8_e8m0fnu", "uint32", "uint64"], 32)),
}
_MEMORY_FORMATS = dict(
    enumerate(["contiguous_format", "channels_last", "channels_last_3d", "preserve_format"], 1)
)
_STRIDED = 7
_SYMBOLIC = {"as_sym_int": types.INT, "as_sym_bool": types.BOOL, "as_sym_float": types.FLOAT}
_ITEMS = {
    "as_nested_tensors": "as_tensors",
    "as_int_lists": "as_ints",
    "as_float_lists": "as_floats",
}


def malformed(reason: str) -> ArchiveError:
    return ArchiveError(f"its program is malformed: {reason}")


@dataclass(frozen=True)
class Name:
    """A value of the graph."""

    text: str
    type: Type = types.TENSOR


@dataclass(frozen=True)
class Target:
    """An operator, as the argument of a higher-order one."""

    text: str


@dataclass(frozen=True)
class Unsupported:
    """An argument that embervm has no value for. Only running its node is an error."""

    description: str


Literal: TypeAlias = bool | int | float | complex | str | dtypes.device | None
Argument: TypeAlias = "Literal | Name | Target | Unsupported | Graph | list[Argument]"
Size: TypeAlias = int | str  # or the text of an expression


@dataclass(eq=False)
class Node:
    target: str
    inputs: list[tuple[str, Argument]]  # a higher-order operator's have no names
    outputs: list[Argument]


@dataclass(eq=False)
class Graph:
    inputs: list[Argument]
    nodes: list[Node]
    outputs: list[Argument]
    tensors: dict[str, TensorMeta]  # of its inputs; of all its values if it has vmap

    def walk(self) -> Iterator[Node]:
        """Its nodes, and those of its subgraphs."""
        for node in self.nodes:
            yield node
            for _, argument in node.inputs:
                yield from argument.walk() if isinstance(argument, Graph) else ()


class TensorMeta(NamedTuple):
    dtype: dtypes.dtype | Unsupported
    sizes: list[Size]


class Spec(NamedTuple):
    """The role of one of the graph's inputs or outputs, such as "buffer"."""

    kind: str
    target: str = ""  # the dotted name of the state, or the input that is written to
    is_persistent: bool = True


@dataclass
class Program:
    text: bytes  # all the rest, as the file has it
    graph: Graph
    input_specs: list[Spec]
    output_specs: list[Spec]
    in_spec: object  # these two are parsed, and `pytrees` decodes them
    out_spec: object
    argument_names: list[str]
    named_tuples: dict[str, list[str]]
    integers: dict[str, Size]  # the inputs that are ints
    ranges: dict[str, tuple[int | None, int | None]]
    guards: list[str]
    opsets: dict[str, object]

    def __reduce__(self) -> tuple[object, ...]:
        return read_program, (self.text,)


def parse_json(text: bytes | str) -> object:
    reserve(len(text) * _PARSED)
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise malformed(f"it is not JSON: {error}") from None


def typed(value: object, kind: type[T]) -> T:
    if not isinstance(value, kind) or (kind is int and isinstance(value, bool)):
        raise malformed(f"it has a {type(value).__name__} in place of a {kind.__name__}")
    if kind is int and isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise malformed("a number does not fit in 64 bits")
    return value


def field(holder: object, key: str, kind: type[T], default: T | None = None) -> T:
    found = typed(holder, dict).get(key)
    if found is None and default is None:
        raise malformed(f"{key!r} is missing")
    return typed(default if found is None else found, kind)


def _union(value: object) -> tuple[str, object]:
    if len(options := typed(value, dict)) != 1:
        raise malformed(f"a union has {len(options)} keys")
    return next(iter(options.items()))


def _strings(values: object) -> list[str]:
    return [typed(value, str) for value in typed(values, list)]


def _float(value: object) -> float:
    if value in ("Infinity", "-Infinity", "NaN") or isinstance(value, float):
        return float(value)
    return float(typed(value, int))


def dtype_numbered(number: object) -> dtypes.dtype | Unsupported:
    name = _DTYPES.get(typed(number, int), f"number {number}")
    found = dtypes.CONSTANTS.get(name)
    return found if isinstance(found, dtypes.dtype) else Unsupported(f"the dtype {name}")


def is_dense(layout: object) -> bool:
    return layout == _STRIDED


def _argument(kind: str, value: object, depth: int) -> Argument:
    match kind:
        case "as_tensor":
            return Name(field(value, "name", str))
        case "as_none":
            return None
        case "as_int":
            return typed(value, int)
        case "as_bool":
            return typed(value, bool)
        case "as_float":
            return _float(value)
        case "as_string":
            return typed(value, str)
        case "as_complex":
            return complex(*(_float(typed(value, dict).get(part)) for part in ("real", "imag")))
        case "as_scalar_type":
            return dtype_numbered(value)
        case "as_memory_format" if typed(value, int) in _MEMORY_FORMATS:
            return dtypes.CONSTANTS[_MEMORY_FORMATS[typed(value, int)]]
        case "as_layout":
            return dtypes.strided if is_dense(value) else Unsupported("a sparse or mkldnn tensor")
        case "as_device":
            return dtypes.CPU
        case "as_operator":
            return Target(typed(value, str))
        case "as_graph":
            return _graph(field(value, "graph", dict), depth + 1)
        case "as_custom_obj":
            return Unsupported(f"an object of the class {field(value, 'class_fqn', str)}")
        case "as_string_to_argument":
            return Unsupported("a dict as an operator's argument")
        case "as_sym_int" | "as_sym_bool" | "as_sym_float" | "as_optional_tensor":
            inner, content = _union(value)
            if inner == "as_name" and kind in _SYMBOLIC:
                return Name(typed(content, str), _SYMBOLIC[kind])
            if inner in ("as_int", "as_bool", "as_float", "as_tensor", "as_none"):
                return _argument(inner, content, depth)
        case _ if kind.endswith("s") and not kind.endswith("ss"):
            item = _ITEMS.get(kind, kind[:-1])
            return [_argument(item, each, depth) for each in typed(value, list)]
    raise malformed(f"an argument of the kind {kind!r} is not understood")


def _arguments(values: list[object], depth: int) -> list[Argument]:
    return [_argument(*_union(value), depth) for value in values]


def _node(node: object, depth: int) -> Node:
    inputs = [
        (field(given, "name", str), _argument(*_union(field(given, "arg", dict)), depth))
        for given in field(node, "inputs", list)
    ]
    return Node(field(node, "target", str), inputs, _arguments(field(node, "outputs", list), depth))


def _graph(graph: object, depth: int) -> Graph:
    if depth > _DEEPEST_GRAPH:
        raise ArchiveError(
            f"its graphs are nested too deeply; the limit is {_DEEPEST_GRAPH} levels"
        )
    inputs, outputs = (_arguments(field(graph, key, list), depth) for key in ("inputs", "outputs"))
    nodes = [_node(node, depth) for node in paced(field(graph, "nodes", list))]
    metas = field(graph, "tensor_values", dict, {})
    if not any(node.target.startswith(VMAP) for node in nodes):
        metas = {n.text: metas[n.text] for n in inputs if isinstance(n, Name) and n.text in metas}
    return Graph(inputs, nodes, outputs, {name: tensor_meta(meta) for name, meta in metas.items()})


def size(value: object) -> Size:
    kind, content = _union(value)
    return typed(content, int) if kind == "as_int" else field(content, "expr_str", str)


def tensor_meta(meta: object) -> TensorMeta:
    sizes = [size(each) for each in field(meta, "sizes", list)]
    if len(sizes) > MOST_DIMENSIONS:
        raise malformed(f"a tensor has {len(sizes)} dimensions")
    return TensorMeta(dtype_numbered(field(meta, "dtype", int)), sizes)


def _specs(signature: object, key: str) -> Iterator[Spec]:
    for kind, content in map(_union, field(signature, key, list)):
        names = [name for label, name in typed(content, dict).items() if label.endswith("_name")]
        yield Spec(kind, _strings([*names, ""])[0], field(content, "persistent", bool, True))


def _bound(bounds: object, key: str) -> int | None:
    found = typed(bounds, dict).get(key)
    return found if type(found) is int and abs(found) < 2**63 else None


def _check_version(top: object) -> None:
    version = typed(top, dict).get("schema_version")
    major = version if type(version) is int else field(version, "major", int)
    if major < VERSION:
        raise ArchiveError(
            f"it has version {major} of the export schema, from before PyTorch 2.6; "
            "export the model again with a newer PyTorch"
        )
    if major > VERSION:
        raise ArchiveError(f"it has version {major} of the export schema; embervm reads {VERSION}")


def read_program(text: bytes) -> Program:
    _check_version(top := parse_json(text))
    module = field(top, "graph_module", dict)
    graph = _graph(values := field(module, "graph", dict), 0)
    names = [given for given in graph.inputs if isinstance(given, Name)]
    integers = field(values, "sym_int_values", dict, {})
    signature = field(module, "signature", dict)
    call = field(next(iter(field(module, "module_call_graph", list)), None), "signature", dict)
    tuples = field(module, "treespec_namedtuple_fields", dict, {})
    return Program(
        text,
        graph,
        list(_specs(signature, "input_specs")),
        list(_specs(signature, "output_specs")),
        parse_json(field(call, "in_spec", str)),
        parse_json(field(call, "out_spec", str)),
        _strings(field(call, "forward_arg_names", list, [])),
        {name: _strings(field(entry, "field_names", list)) for name, entry in tuples.items()},
        {n.text: size(integers[n.text]) for n in names if n.text in integers},
        {
            key: (_bound(bounds, "min_val"), _bound(bounds, "max_val"))
            for key, bounds in field(top, "range_constraints", dict, {}).items()
        },
        _strings(field(top, "guards_code", list, [])),
        field(top, "opset_version", dict, {}),
    )
