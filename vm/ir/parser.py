"""Reading the text that `ir_text` prints."""

from __future__ import annotations

import builtins
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from embervm.ops.core import types
from embervm.ops.core.modes import Mode
from embervm.ops.core.types import Type
from embervm.ops.dispatch.unboxed import on_arrays, undispatched
from embervm.ops.registry import table
from embervm.ops.registry.operator import Operator
from embervm.ops.registry.variants import instantiated, retyped
from embervm.vm.ir.graph import Block, Graph, Node, NodeKind, Value, constant_node
from embervm.vm.ir.primitives import RULES, UNINITIALIZED, primitive
from embervm.vm.ir.printer import LITERAL_TYPES, SECOND_BLOCKS, show_value
from embervm.vm.ir.source import CompileError, Position, Source

T = TypeVar("T")

_NUMBER = r"-?(?:inf\b|nan\b|\d+(?:\.\d*)?(?:e[-+]?\d+)?)"
_TEXT = r"""'(?:\\.|[^'\\\n])*'|"(?:\\.|[^"\\\n])*\""""
_TOKEN = re.compile(rf"#.*|->|{_TEXT}|{_NUMBER}|[%@]?[\w.<>]+(?:::[\w.]+)?|\S")
_VARIANTS = {"bare": on_arrays, "direct": undispatched}
_FORMS = {form.value: form for form in NodeKind if form not in (NodeKind.OP, NodeKind.FINALLY)}
_GENERICS = ("List", "Set", "Dict", "Tuple", "Union", "Future", "Iterable")
_NAMES: dict[str, Any] = {
    **{n: c for n, c in vars(builtins).items() if isinstance(c, type) and issubclass(c, Exception)},
    **{show_value(value): value for value in (None, True, False, UNINITIALIZED, *Mode)},
    **types.ATOMS,
}


def parse_graph(
    text: str, names: Mapping[str, Any] | None = None, make: Callable[[Graph], object] | None = None
) -> Graph:
    """The last graph in the text. It may call those before it, of which `make` makes functions.

    `names` gives what text cannot spell out: classes, functions (`@name`) and other constants.
    """
    reader = _Reader(text, {**_NAMES, **(names or {})})
    graph = reader.graph()
    while make and reader.next:
        reader.names[f"@{graph.name}"] = make(graph)
        graph = reader.graph()
    if reader.next:
        raise ValueError("the text has several graphs, and nothing to make functions of them")
    return graph


class _Reader:
    def __init__(self, text: str, names: dict[str, Any]) -> None:
        self.source, self.names = Source(text, "<ir>"), names
        self.tokens = [token for token in _TOKEN.finditer(text) if token[0][0] != "#"]
        self.at = 0
        self.values: dict[str, Value] = {}

    @property
    def next(self) -> str:
        return self.tokens[self.at][0] if self.at < len(self.tokens) else ""

    @property
    def position(self) -> Position:
        end = len(self.source.text)
        return Position(self.source, *(self.tokens[self.at].span() if self.next else (end, end)))

    def fail(self, expected: str) -> CompileError:
        return CompileError(f"expected {expected}", self.position)

    def take(self) -> str:
        self.at += 1
        return self.tokens[self.at - 1][0]

    def accept(self, token: str) -> bool:
        return self.next == token and bool(self.take())

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.fail(f"'{token}'")

    def one_of(self, known: Mapping[str, T], expected: str) -> T:
        if self.next not in known:
            raise self.fail(expected)
        return known[self.take()]

    def listed(self, brackets: str, item: Callable[[], T]) -> list[T]:
        self.expect(brackets[0])
        items = []
        while not self.accept(brackets[1]):
            items.append(item())
            if self.next != brackets[1]:
                self.expect(",")
        return items

    def graph(self) -> Graph:
        self.expect("graph")
        name, self.values = self.next and self.take(), {}
        parameters = self.listed("()", self.definition)
        self.expect("->")
        result = self.type()
        return Graph(name, self.block(parameters), result)

    def definition(self) -> Value:
        if not self.next.startswith("%") or self.next in self.values:
            raise self.fail("a new value's name")
        name = self.take()
        self.expect(":")
        label = name[1:].partition(".")[0]
        self.values[name] = Value(self.type(), None, "" if label.isdigit() else label)
        return self.values[name]

    def type(self) -> Type:
        start, found = self.at, self.detail()
        if not isinstance(found, Type):
            self.at = start
            raise self.fail("a type")
        return found

    def detail(self) -> Any:
        if self.next == "[":
            return self.listed("[]", self.detail)
        if self.next == "(":
            return tuple(self.listed("()", self.detail))
        if re.fullmatch(_TEXT, self.next):
            return self.take()[1:-1].encode("latin-1", "backslashreplace").decode("unicode_escape")
        if re.fullmatch(_NUMBER, self.next):
            return (int if self.next.lstrip("-").isdigit() else float)(self.take())
        if self.accept("Optional"):
            return types.union_of(types.NONE, *self.listed("[]", self.type))
        if self.accept("Callable"):
            self.expect("[")
            parameters = self.listed("[]", self.type)
            self.expect(",")
            result = self.type()
            self.expect("]")
            return types.callable_of(parameters, result)
        if self.next in _GENERICS:
            name, args = self.take(), self.listed("[]", self.type_argument)
            return Type(name).with_args(tuple(filter(None, args)))
        return self.one_of(self.names, "a constant, a type or a known name")

    def type_argument(self) -> Type | None:
        """None for the `()` of an empty tuple's type."""
        if self.accept("("):
            self.expect(")")
            return None
        return self.type()

    def block(self, parameters: list[Value] | None = None) -> Block:
        """A block runs to its exit, so indentation is only for people."""
        if parameters is None:
            parameters = self.listed("()", self.definition) if self.accept("as") else []
        self.expect(":")
        block = Block(parameters)
        while not block.is_closed:
            block.nodes.append(self.node(block))
        return block

    def operand(self, block: Block) -> Value:
        if self.next.startswith("%"):
            return self.one_of(self.values, "a value that has been defined")
        start, literal = self.at, self.detail()
        if type(literal) not in LITERAL_TYPES:
            self.at = start
            raise self.fail("a value or a literal")
        block.nodes.append(constant_node(literal, LITERAL_TYPES[type(literal)]))
        return block.nodes[-1].outputs[0]

    def node(self, block: Block) -> Node:
        outputs = []
        while self.next.startswith("%"):
            outputs.append(self.definition())
            self.expect("," if self.next == "," else "=")
        variant = _VARIANTS[self.take()] if self.next in _VARIANTS else None
        position, word = self.position, self.next
        form = NodeKind.OP if "::" in word and self.take() else self.one_of(_FORMS, "a node")
        detail = None
        if self.accept("["):
            detail = self.detail()
            self.expect("]")
        inputs = self.listed("()", lambda: self.operand(block)) if self.next == "(" else []
        node = Node(form, inputs, (), detail, (), position)
        node.outputs = outputs
        for output in outputs:
            output.node = node
        if form is NodeKind.OP:
            operator = _operator(word, node)
            node.detail = variant(operator) if variant else _fitted(operator, node)
        elif self.next in (":", "as"):
            node.blocks = [self.block()]
            if form is NodeKind.TRY and self.next == SECOND_BLOCKS[NodeKind.FINALLY]:
                node.kind = NodeKind.FINALLY
            if node.kind in SECOND_BLOCKS:
                self.expect(SECOND_BLOCKS[node.kind])
                node.blocks.append(self.block())
        return node


def _operator(name: str, node: Node) -> Operator:
    namespace, _, rule = name.partition("::")
    given = [value.type for value in node.inputs]
    try:
        if namespace == "prim" and rule in RULES:
            return primitive(rule, given, node.detail)
        return instantiated(table.lookup(name), given)
    except (LookupError, AttributeError, TypeError) as error:
        raise CompileError(f"cannot make {name} for {given}: {error}", node.position) from None


def _fitted(operator: Operator, node: Node) -> Operator:
    """An operator that only moves values may be given arrays where it declares tensors."""
    declared = [result.type for result in operator.schema.results]
    found = [output.type for output in node.outputs]
    if declared == found or list(map(types.as_arrays, declared)) != found:
        return operator
    return retyped(operator, operator.schema.substituted({types.TENSOR: types.ARRAY}))
