"""A program as text, one node to a line, for errors and the debugger to point into."""

from __future__ import annotations

from embervm.frontend.archive.exported.schema import (
    Argument,
    Graph,
    Name,
    Node,
    Target,
    Unsupported,
)
from embervm.vm.ir.source import Position, Source, printable


class Listing:
    """It is only ever shown. A graph's position is its heading, and its end is its `return`."""

    def __init__(self, graph: Graph, arguments: list[Argument]) -> None:
        """The heading has only `arguments`, as the weights among the inputs may be thousands."""
        self._lines: list[tuple[object, int, str]] = []
        self._subgraphs = 0
        self._graph(graph, "forward", arguments, 0)
        text = "".join(f"{' ' * indent}{line}\n" for _, indent, line in self._lines)
        self.source = Source(text, "<exported graph>")
        self._positions: dict[object, Position] = {}
        start = 0
        for key, indent, line in self._lines:
            end = start + indent + len(line)
            self._positions[key] = Position(self.source, start + indent, end, "forward")
            start = end + 1

    def position(self, thing: Node | Graph) -> Position:
        return self._positions[thing]

    def end(self, graph: Graph) -> Position:
        return self._positions[graph, "return"]

    def _add(self, key: object, indent: int, line: str) -> None:
        self._lines.append((key, indent, line if line.isprintable() else printable(line)))

    def _graph(self, graph: Graph, name: str, inputs: list[Argument], indent: int) -> None:
        self._add(graph, indent, f"def {name}({self._listed(inputs, indent)}):")
        indent += 2
        for node in graph.nodes:
            given = (f"{key}{'=' * bool(key)}{self._text(v, indent)}" for key, v in node.inputs)
            call = f"{node.target.removeprefix('torch.ops.')}({', '.join(given)})"
            results = self._listed(node.outputs, indent)
            self._add(node, indent, f"{results} = {call}" if results else call)
        self._add((graph, "return"), indent, f"return {self._listed(graph.outputs, indent)}")

    def _listed(self, arguments: list[Argument], indent: int) -> str:
        return ", ".join(self._text(argument, indent) for argument in arguments)

    def _text(self, argument: Argument, indent: int) -> str:
        match argument:
            case Name(text) | Target(text):
                return text
            case list():
                return f"[{self._listed(argument, indent)}]"
            case Unsupported(description):
                return f"<{description}>"
            case Graph():
                self._subgraphs += 1
                name = f"subgraph_{self._subgraphs}"
                self._graph(argument, name, argument.inputs, indent)
                return name
        return repr(argument)
