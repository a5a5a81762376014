"""A graph's data flow in Graphviz's DOT language."""

from __future__ import annotations

import shutil
import subprocess
from collections.abc import Iterator

from embervm.tools.debugger.stepping import short_name
from embervm.tools.terminal import UsageError, printable
from embervm.vm.ir.graph import EXITS, Block, Graph, Node, NodeKind, Value, feeders
from embervm.vm.ir.objects import ClassType
from embervm.vm.ir.printer import show_operator, show_value

_PARTS = {
    NodeKind.IF: ("then", "else"),
    NodeKind.TRY: ("try", "except"),
    NodeKind.FINALLY: ("try", "finally"),
    NodeKind.SCOPE: ("with",),
}
_LONGEST_OPERAND = 40


def _quoted(*lines: str) -> str:
    """Graphviz gives meaning to backslashes and to HTML entities, even inside quotes."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(printable(line, "").translate(escapes) for line in lines if line) + '"'


class _Drawing:
    def __init__(self) -> None:
        self.ids: dict[Node | Value, str] = {}
        self.edges: list[str] = []

    def id(self, thing: Node | Value) -> str:
        thing = getattr(thing, "node", None) or thing
        return self.ids.setdefault(thing, f"n{len(self.ids)}")

    def as_text(self, value: Value) -> str | None:
        """Constants and attributes are written into the box that uses them."""
        if value.is_constant:
            return show_value(value.constant)
        if getter := value.made_by("prim::GetAttr"):
            owner = self.as_text(getter.inputs[0])
            return owner and f"{owner}.{getter.detail.detail}"
        if maker := value.made_by("prim::ListConstruct"):
            items = [self.as_text(item) for item in maker.inputs if item.is_constant]
            is_literal = items and len(items) == len(maker.inputs)
            return f"[{', '.join(map(str, items))}]" if is_literal else None
        is_self = value.node is None and isinstance(value.type, ClassType) and value.type.is_module
        return value.name or "self" if is_self else None

    def block(self, block: Block) -> Iterator[str]:
        for value in block.parameters:
            if not self.as_text(value):
                label = _quoted(f"{value.name}: {value.type}".removeprefix(": "))
                yield f'{self.id(value)} [label={label}, shape=ellipse, fillcolor="#dbeafe"]'
        for node in block.nodes:
            is_written_in = len(node.outputs) == 1 and self.as_text(node.outputs[0])
            is_idle = (
                node.kind in (NodeKind.YIELD, NodeKind.CONTINUE, NodeKind.UNREACHABLE)
                and not node.inputs
            )
            if not (is_written_in or is_idle):
                yield from self.node(node)

    def node(self, node: Node) -> Iterator[str]:
        title, look = node.kind.value, ""
        if node.operator:
            title = show_operator(node.operator).removeprefix("aten::")
        elif node.kind is NodeKind.CALL:
            title, look = short_name(node.detail.name), ', fillcolor="#dcfce7"'
        else:
            look = ', fillcolor="#fef3c7"' + ", shape=ellipse" * (node.kind in EXITS)
        texts = [self.as_text(value) for value in node.inputs]
        listed = [(text or "·")[-_LONGEST_OPERAND:] for text in texts] if any(texts) else []
        rows = [", ".join(listed[at : at + 3]) for at in range(0, len(listed), 3)]
        yield f"{self.id(node)} [label={_quoted(title, *rows)}{look}]"
        for value, text in zip(node.inputs, texts):
            if not text:
                name = value.name if value.node else ""
                self.edges.append(f"{self.id(value)} -> {self.id(node)} [label={_quoted(name)}]")
        for part, block in zip(_PARTS.get(node.kind, ("repeat",)), node.blocks):
            yield f"subgraph cluster_{self.id(node)}_{part} {{"
            yield f'  label={part}; style="rounded,dashed"; color=gray'
            yield from (f"  {line}" for line in self.block(block))
            yield "}"
        for exit_ in feeders(node) if node.blocks else ():
            if exit_.inputs:
                self.edges.append(f"{self.id(exit_)} -> {self.id(node)} [style=dashed]")


def as_dot(graph: Graph) -> str:
    drawing = _Drawing()
    lines = [
        f"label={_quoted(short_name(graph.name))}; labelloc=t; fontname=Helvetica",
        'node [shape=box, style="rounded,filled", fillcolor="#f3f4f6", fontname=Helvetica]',
        "edge [fontname=Helvetica, fontsize=10]",
        *drawing.block(graph.body),
        *drawing.edges,
    ]
    return "digraph {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"


def rendered(dot: str, format_: str) -> bytes:
    program = shutil.which("dot")
    if program is None:
        raise UsageError(
            f"{format_.upper()} needs Graphviz's `dot`; install it, or write a .dot file"
        )
    done = subprocess.run([program, f"-T{format_}"], input=dot.encode(), capture_output=True)
    if done.returncode:
        raise UsageError(f"Graphviz failed: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout
