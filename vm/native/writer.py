"""Writing one kernel as LLVM text: `void (ptr* buffers, i64 begin, i64 end)`.

Offsets are in the pointers, so kernels that differ only in where they work have one text. The
outermost loop runs from `begin` to `end`, which is how threads share it.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

from embervm.vm.native.llvm.jit import vector_bytes
from embervm.vm.native.tensors import Lazy, Map, Number, View

LANES = vector_bytes() // 4

_ARITHMETIC = {"add": "fadd", "subtract": "fsub", "multiply": "fmul", "divide": "fdiv"}
_INTRINSICS = {
    "absolute": "fabs",
    **{n: n for n in ("sqrt", "floor", "ceil", "rint", "trunc", "copysign")},
}
_PREDICATES = {
    "less": "olt",
    "less_equal": "ole",
    "greater": "ogt",
    "greater_equal": "oge",
    "equal": "oeq",
    "not_equal": "une",
}


class Kernel(NamedTuple):
    text: str  # the body alone
    declarations: frozenset[str]
    views: list[View]  # one for each pointer
    written: list[View]
    extent: int  # of the outermost loop
    work: int  # roughly, in multiply-adds


def vector(width: int, element: str = "float") -> str:
    return f"<{width} x {element}>"


def literal(value: float, width: int) -> str:
    item = f"float 0x{struct.pack('>d', value).hex().upper()}"
    return f"<{', '.join([item] * width)}>"


def _integers(value: int, width: int) -> str:
    return f"<{', '.join([f'i32 {value}'] * width)}>"


class Writer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.prologue: list[str] = []
        self.declarations: set[str] = set()
        self.views: list[View] = []
        self.names = 0
        self.block = "entry"

    def kernel(self, written: Sequence[View], extent: int, work: int) -> Kernel:
        text = "\n".join(["entry:", *self.prologue, *self.lines, "ret void"])
        return Kernel(text, frozenset(self.declarations), self.views, list(written), extent, work)

    def name(self) -> str:
        self.names += 1
        return f"v{self.names}"

    def let(self, instruction: str) -> str:
        self.lines.append(f"%{(name := self.name())} = {instruction}")
        return f"%{name}"

    def pointer(self, view: View) -> str:
        at = len(self.views)
        self.views.append(view)
        self.prologue.append(f"%a{at} = getelementptr ptr, ptr %buffers, i64 {at}")
        self.prologue.append(f"%p{at} = load ptr, ptr %a{at}")
        return f"%p{at}"

    def advance(self, pointer: str, count: str | int, stride: int = 1) -> str:
        if not (stride and count):
            return pointer
        if stride < 0:
            count, stride = self.let(f"sub i64 0, {count}"), -stride
        return self.let(f"getelementptr [{stride} x float], ptr {pointer}, i64 {count}")

    def coordinates(self, index: str, shape: Sequence[int]) -> list[str]:
        found = []
        for extent in reversed(shape[1:]):
            found.append(self.let(f"urem i64 {index}, {extent}"))
            index = self.let(f"udiv i64 {index}, {extent}")
        return [index, *reversed(found)] if shape else []

    def at(self, pointer: str, coordinates: Sequence[str], strides: Sequence[int]) -> str:
        for coordinate, stride in zip(coordinates, strides):
            pointer = self.advance(pointer, coordinate, stride)
        return pointer

    def loop(
        self,
        start: str | int,
        stop: str | int,
        body: Callable[[str, list[str]], Sequence[str] | None],
        carried: Sequence[tuple[str, str]] = (),
    ) -> list[str]:
        """It runs at least once. `carried` has the type and first value of each variable."""
        if isinstance(start, int) and stop == start + 1:
            return list(body(str(start), [value for _, value in carried]) or ())
        label, before = self.name(), self.block
        self.lines += [f"br label %{label}", f"{label}:"]
        self.block, phis = label, len(self.lines)
        index, *variables = (f"%{self.name()}" for _ in range(len(carried) + 1))
        updated = list(body(index, variables) or ())
        following = self.let(f"add nuw nsw i64 {index}, 1")
        flows = zip([index, *variables], [("i64", str(start)), *carried], [following, *updated])
        self.lines[phis:phis] = [
            f"{name} = phi {type_} [{first}, %{before}], [{later}, %{self.block}]"
            for name, (type_, first), later in flows
        ]
        more = self.let(f"icmp slt i64 {following}, {stop}")
        self.lines += [f"br i1 {more}, label %{label}, label %{label}.end", f"{label}.end:"]
        self.block = f"{label}.end"
        return updated

    def branch(
        self, condition: str, then: Callable[[], None], otherwise: Callable[[], None]
    ) -> None:
        label = self.name()
        self.lines.append(f"br i1 {condition}, label %{label}.0, label %{label}.1")
        for side, body in enumerate((then, otherwise)):
            self.block = f"{label}.{side}"
            self.lines.append(f"{self.block}:")
            body()
            self.lines.append(f"br label %{label}.end")
        self.block = f"{label}.end"
        self.lines.append(f"{self.block}:")

    def splat(self, scalar: str, width: int) -> str:
        type_ = vector(width)
        one = self.let(f"insertelement {type_} poison, float {scalar}, i32 0")
        return self.let(
            f"shufflevector {type_} {one}, {type_} poison, {vector(width, 'i32')} zeroinitializer"
        )

    def load(self, pointer: str, stride: int, width: int) -> str:
        type_ = vector(width)
        if stride == 1 or width == 1:
            return self.let(f"load {type_}, ptr {pointer}, align 4")
        if stride == 0:
            return self.splat(self.let(f"load float, ptr {pointer}"), width)
        value = "poison"
        for lane in range(width):
            item = self.let(f"load float, ptr {self.advance(pointer, lane, stride)}")
            value = self.let(f"insertelement {type_} {value}, float {item}, i32 {lane}")
        return value

    def store(self, value: str, pointer: str, stride: int, width: int) -> None:
        if stride == 1 or width == 1:
            self.lines.append(f"store {vector(width)} {value}, ptr {pointer}, align 4")
            return
        for lane in range(width):
            item = self.let(f"extractelement {vector(width)} {value}, i32 {lane}")
            self.lines.append(f"store float {item}, ptr {self.advance(pointer, lane, stride)}")

    def intrinsic(self, name: str, width: int, *args: str) -> str:
        type_ = vector(width)
        function = f"{type_} @llvm.{name}.v{width}f32"
        self.declarations.add(f"declare {function}({', '.join([type_] * len(args))})")
        return self.let(f"call {function}({', '.join(f'{type_} {arg}' for arg in args)})")

    def instruction(self, name: str, args: Sequence[str], width: int) -> str:
        type_, flags, whole = vector(width), vector(width, "i1"), vector(width, "i32")

        def choose(predicate: str, a: str, b: str, then: str, otherwise: str) -> str:
            holds = self.let(f"fcmp {predicate} {type_} {a}, {b}")
            return self.let(f"select {flags} {holds}, {type_} {then}, {type_} {otherwise}")

        if name in _ARITHMETIC:
            return self.let(f"{_ARITHMETIC[name]} contract {type_} {args[0]}, {args[1]}")
        if name in _INTRINSICS:
            return self.intrinsic(_INTRINSICS[name], width, *args)
        if name in _PREDICATES:
            return choose(_PREDICATES[name], args[0], args[1], literal(1, width), literal(0, width))
        if name == "negative":
            return self.let(f"fneg {type_} {args[0]}")
        if name == "where":
            return choose("une", args[0], literal(0, width), args[1], args[2])
        if name in ("maximum", "minimum"):  # a NaN on either side wins
            a, b = args
            picked = choose("ogt" if name == "maximum" else "olt", b, a, b, a)
            is_number = b.startswith("<") and "0x7FF8" not in b
            return picked if is_number else choose("uno", b, b, b, picked)
        if name == "power_of_two":  # of a whole number; adding 2^23 moves it into the low bits
            biased = self.let(f"fadd {type_} {args[0]}, {literal(2.0**23 + 127, width)}")
            bits = self.let(f"bitcast {type_} {biased} to {whole}")
            shifted = self.let(f"shl {whole} {bits}, {_integers(23, width)}")
            return self.let(f"bitcast {whole} {shifted} to {type_}")
        assert name == "exponent", name
        bits = self.let(f"bitcast {type_} {args[0]} to {whole}")
        biased = self.let(f"lshr {whole} {bits}, {_integers(23, width)}")
        unbiased = self.let(f"sub {whole} {biased}, {_integers(127, width)}")
        return self.let(f"sitofp {whole} {unbiased} to {type_}")

    def evaluate(self, node: Lazy, known: dict[int, str], width: int) -> str:
        """`known` has a vector for each leaf, by `id`, and collects those computed on the way."""
        node = node if node.view is None else node.view
        if isinstance(node, Number):
            return literal(node.value, width)
        if id(node) not in known:
            assert isinstance(node, Map)
            args = [self.evaluate(operand, known, width) for operand in node.operands]
            known[id(node)] = self.instruction(node.instruction, args, width)
        return known[id(node)]
