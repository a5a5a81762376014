"""Giving values their variables, and nesting those that need none inside their one use."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from embervm.frontend.printing import words
from embervm.frontend.printing.unit import Unit, as_written
from embervm.ops.core import types
from embervm.vm.ir.graph import EXITS, Graph, Node, Value, walk

# The names that printed code itself relies on.
RESERVED = {
    *("torch", "ops", "CONSTANTS", "__torch__", "annotate", "unchecked_cast", "uninitialized"),
    *("getattr", "setattr", "isinstance", "fork", "print", "inf", "nan", "range", "zip"),
    *("enumerate", "bool", "int", "float", "str", "set"),
}
_LONGEST_NESTED = 72


class Variables:
    def __init__(self, unit: Unit, graph: Graph) -> None:
        self.unit = unit
        self.lines: list[str] = []
        self.texts: dict[Value, str] = {}  # expressions that may be repeated, mostly names
        self.users: dict[Value, list[Node]] = {}
        self.harmless: set[str] = set()  # reserved names that this function has no use for
        self._waiting: dict[Value, str] = {}  # not evaluated yet, in program order
        self._taken = set(RESERVED)
        self._counts = Counter[str]()
        for node in walk(graph.body.nodes):
            for value in node.inputs:
                self.users.setdefault(value, []).append(node)

    def fresh(self, wish: str = "") -> str:
        stem = name = words.plain(wish) if wish.isascii() and wish else "_"
        while name in self._taken or name == "_":
            name = f"{stem}{self._counts[stem]}"
            self._counts[stem] += 1
        self._taken.add(name)
        return name

    def declare(self, value: Value) -> str:
        self.texts[value] = self.fresh(value.name)
        return self.texts[value]

    def name_parameter(self, value: Value, name: str, is_public: bool) -> str:
        """Callers may pass a public parameter by name, so that is kept if at all possible."""
        keeps_name = is_public and name.isidentifier() and not name.isascii()
        self._taken -= {name} & self.harmless
        self.texts[value] = self.unit.identifier(name) if keeps_name else self.fresh(name)
        return self.texts[value]

    def text(self, value: Value) -> str:
        if not value.is_constant:
            return self.texts[value]
        text = self.unit.literal(value.constant, value.type)
        is_vague = value.type.name in ("Union", "Any", "number") and value.constant is not None
        return f"unchecked_cast({self.unit.type(value.type)}, {text})" if is_vague else text

    def operands(self, values: Sequence[Value]) -> list[str]:
        """An expression for each. The caller must use each once, and in this order."""
        nested: dict[Value, str] = {}
        for value in reversed(values):
            if next(reversed(self._waiting), None) is value:
                nested[value] = self._waiting.popitem()[1]
        if any(value in self._waiting for value in values):
            self.settle()
        return [nested.get(value) or self.text(value) for value in values]

    def atoms(self, values: Iterable[Value]) -> list[str]:
        """Expressions that may be repeated, reordered or left out."""
        self.settle()
        return list(map(self.text, values))

    def settle(self) -> None:
        self.lines += [f"{self.declare(value)} = {text}" for value, text in self._waiting.items()]
        self._waiting.clear()

    def emit(self, *lines: str) -> None:
        self.settle()
        self.lines += lines

    def define(self, value: Value, text: str) -> None:
        """Evaluate `text` at this point of the program, as the value."""
        users = self.users.get(value, [])
        if not users:
            self.emit(text)
            return
        self._waiting[value] = text
        is_passed_on = users[0].kind in EXITS
        if len(users) > 1 or (value.name and not is_passed_on) or len(text) > _LONGEST_NESTED:
            self.settle()

    def assign(self, targets: Sequence[Value], sources: Sequence[Value]) -> None:
        """Set the targets' variables, all at once."""
        pairs = zip(targets, sources, self.operands(sources))
        moves = [
            (target, source, text) for target, source, text in pairs if text != self.texts[target]
        ]
        overwritten: set[str] = set()
        for target, _, text in moves:
            if not overwritten.isdisjoint(words.names_in(text)):
                spares = [self.fresh() for _ in moves]
                self.emit(*(f"{spare} = {move[2]}" for spare, move in zip(spares, moves)))
                moves = [(*move[:2], spare) for spare, move in zip(spares, moves)]
                break
            overwritten.add(self.texts[target])
        for target, source, text in moves:
            is_widened = as_written(source.type) is not as_written(target.type)
            # A test may have narrowed the source, which must not narrow the target.
            is_open = target.type.name == "Union" or target.type is types.ANY
            if is_widened or is_open:
                text = f"unchecked_cast({self.unit.type(target.type)}, {text})"
            self.emit(f"{self.texts[target]} = {text}")
