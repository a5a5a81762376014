"""LLVM text from Python expressions and `with` blocks, on scalars and on vectors."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import TypeAlias

import numpy as np

INT, FLOAT, BOOL, VOID, POINTER = "i64", "double", "i1", "void", "ptr"
SINGLE, C_INT = "float", "i32"
Operand: TypeAlias = "Word | int | float"
Integer: TypeAlias = "Word | int"

# Fields of records never overlap the items of arrays, so a loop need not load them again.
_METADATA = """
!0 = !{!"memory"}
!1 = !{!"field", !0}
!2 = !{!"item", !0}
!3 = !{!1, !1, i64 0}
!4 = !{!2, !2, i64 0}
!5 = !{!"branch_weights", i32 1, i32 2000}
"""
_FIELD, _ITEM, _RARE = "!tbaa !3", "!tbaa !4", "!prof !5"
_MANGLED = {SINGLE: "f32", FLOAT: "f64", POINTER: "p0"}


def vector(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


@cache
def _element_and_lanes(type_: str) -> tuple[str, int]:
    lanes, _, element = type_.strip("<>").rpartition(" x ")
    return element, int(lanes or 1)


def mangled(element: str, lanes: int) -> str:
    """A type as the names of intrinsics spell it."""
    return f"v{lanes}" * (lanes > 1) + _MANGLED.get(element, element)


def _binary(
    on_ints: str, on_floats: str = "", gives: str = "", neutral: int | None = None
) -> Callable[[Word, Operand], Word]:
    def apply(left: Word, right: Operand) -> Word:
        if type(right) is int and right == neutral and not left.is_float:
            return left
        left, right = left.code.matched(left, right)
        type_ = vector(gives, left.lanes) if gives else left.type
        return left.code.emit(
            type_, f"{on_floats if left.is_float else on_ints} {left}, {right.text}"
        )

    return apply


def _reflected(apply: Callable[[Word, Operand], Word]) -> Callable[[Word, Operand], Word]:
    return lambda right, left: apply(right.like(left), right)


class Word:
    """A value in a register, or a literal. Its operators are the machine's: `//` truncates.

    A Python number takes the type of the other operand, and a scalar is spread over a vector.
    """

    __slots__ = ("code", "element", "lanes", "text", "type")

    def __init__(self, code: Assembler, type_: str, text: str) -> None:
        self.code, self.type, self.text = code, type_, text
        self.element, self.lanes = _element_and_lanes(type_)

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    @property
    def is_float(self) -> bool:
        return self.element in (FLOAT, SINGLE)

    def like(self, value: Operand) -> Word:
        return value if isinstance(value, Word) else self.code.literal(value, self.element)

    __add__ = __radd__ = _binary("add", "fadd", neutral=0)
    __mul__ = __rmul__ = _binary("mul", "fmul", neutral=1)
    __sub__, __truediv__ = _binary("sub", "fsub", neutral=0), _binary("", "fdiv")
    __floordiv__, __mod__ = _binary("sdiv", neutral=1), _binary("srem", "frem")
    __rsub__, __rtruediv__ = _reflected(__sub__), _reflected(__truediv__)
    __and__, __or__, __xor__ = _binary("and"), _binary("or"), _binary("xor")
    __lshift__, __rshift__ = _binary("shl"), _binary("ashr")
    __lt__, __le__ = _binary("icmp slt", "fcmp olt", BOOL), _binary("icmp sle", "fcmp ole", BOOL)
    __gt__, __ge__ = _binary("icmp sgt", "fcmp ogt", BOOL), _binary("icmp sge", "fcmp oge", BOOL)
    eq, ne = _binary("icmp eq", "fcmp oeq", BOOL), _binary("icmp ne", "fcmp une", BOOL)
    unsigned_below, unsigned_divide = _binary("icmp ult", gives=BOOL), _binary("udiv", neutral=1)
    unsigned_shift = _binary("lshr")

    def __neg__(self) -> Word:
        return self.code.emit(self.type, f"fneg {self}") if self.is_float else self * -1

    def __invert__(self) -> Word:
        return self ^ (True if self.element == BOOL else -1)

    def floor_divide(self, divisor: Operand) -> Word:
        rest = self % divisor
        return self // divisor - (rest.ne(0) & ((rest ^ divisor) < 0)).cast("zext", self.element)

    def cast(self, opcode: str, element: str) -> Word:
        if self.element == element:
            return self
        type_ = vector(element, self.lanes)
        return self.code.emit(type_, f"{opcode} {self} to {type_}")

    def as_float(self) -> Word:
        return self.cast("uitofp" if self.type == BOOL else "sitofp", FLOAT)

    def bits(self) -> Word:
        """The value as a word of memory holds it."""
        return self.cast("zext" if self.type == BOOL else "bitcast", INT)

    def from_bits(self, type_: str) -> Word:
        return self.cast("trunc" if type_ == BOOL else "bitcast", type_)

    def choose(self, if_true: Operand, if_false: Operand) -> Word:
        first, second = self.code.matched(if_true, if_false, lanes=self.lanes)
        return self.code.emit(first.type, f"select {self}, {first}, {second}")

    def at_least(self, bound: Operand) -> Word:
        return (self > bound).choose(self, bound)

    def at_most(self, bound: Operand) -> Word:
        return (self < bound).choose(self, bound)

    def opaque(self) -> Word:
        """The same value, whose origin LLVM's analysis of loops does not follow."""
        return self.code.emit(self.type, f"freeze {self}")

    def intrinsic(self, name: str, *others: Operand) -> Word:
        """One of LLVM's, whose operands and result have one type."""
        words = self.code.matched(self, *others)
        function = f"llvm.{name}.{mangled(self.element, words[0].lanes)}"
        return self.code.call(function, *words, gives=words[0].type)

    # Vectors

    def spread(self, lanes: int) -> Word:
        if self.lanes == lanes:
            return self
        type_ = vector(self.element, lanes)
        if not self.text.startswith("%"):
            return Word(self.code, type_, f"splat ({self})")
        first = self.code.emit(type_, f"insertelement {type_} poison, {self}, i32 0")
        zeros = f"{vector(C_INT, lanes)} zeroinitializer"
        return self.code.emit(type_, f"shufflevector {first}, {type_} poison, {zeros}")

    def shuffled(self, picks: Sequence[int]) -> Word:
        if len(picks) == 1:
            return self.code.emit(self.element, f"extractelement {self}, i32 {picks[0]}")
        order = self.code.literals(picks, C_INT)
        type_ = vector(self.element, len(picks))
        return self.code.emit(type_, f"shufflevector {self}, {self.type} poison, {order}")

    def each_lane(self) -> list[Word]:
        return [self.shuffled([lane]) for lane in range(self.lanes)] if self.lanes > 1 else [self]

    # Memory. An address is a pointer, or a plain integer.

    def offset(self, count: Integer, element: str) -> Word:
        if type(count) is int and not count:
            return self
        start, index = self.cast("inttoptr", POINTER), self.code.word(count)
        type_ = vector(POINTER, index.lanes)
        return self.code.emit(type_, f"getelementptr {element}, {start}, {index}")

    def load(self, type_: str) -> Word:
        return self.code.emit(type_, f"load {type_}, {self.cast('inttoptr', POINTER)}, align 1")

    def store(self, value: Word) -> None:
        self.code.write(f"store {value}, {self.cast('inttoptr', POINTER)}, align 1")

    def __getitem__(self, index: Integer) -> Word:
        """At this address: the field with a literal index, or the item with a computed one."""
        return self.code.emit(INT, f"load i64, {self._place(index)}")

    def __setitem__(self, index: Integer, value: Operand) -> None:
        self.code.write(f"store {self.code.word(value).bits()}, {self._place(index)}")

    def _place(self, index: Integer) -> str:
        address = self.cast("inttoptr", POINTER).offset(index, INT)
        return f"{address}, {_ITEM if isinstance(index, Word) else _FIELD}"


class Variable:
    def __init__(self, code: Assembler, type_: str) -> None:
        self.code, self.type = code, type_
        with code.at_entry():
            self.address = code.emit(POINTER, f"alloca {type_}")

    def get(self) -> Word:
        return self.code.emit(self.type, f"load {self.type}, {self.address}")

    def set(self, value: Operand) -> None:
        self.code.write(f"store {self.code.word(value)}, {self.address}")


class Assembler:
    """One function, which takes integers and returns one."""

    def __init__(self, name: str, arity: int) -> None:
        self.name = name
        self.parameters = [Word(self, INT, f"%p{i}") for i in range(arity)]
        self.declarations: dict[str, str] = {}
        self._entry: list[str] = []
        self._lines: list[str] = []
        self._names = 0

    def __str__(self) -> str:
        heading = f"define i64 @{self.name}({', '.join(map(str, self.parameters))}) nounwind {{"
        return "\n".join([heading, *self._entry, *self._lines, "unreachable", "}"])

    def literal(self, value: float, element: str) -> Word:
        if element not in (FLOAT, SINGLE):
            return Word(self, element, str(int(value)))
        rounded = float(np.float32(value) if element == SINGLE else value)
        return Word(self, element, "0x" + struct.pack(">d", rounded).hex())

    def literals(self, values: Sequence[int], element: str) -> Word:
        items = [self.literal(value, element) for value in values]
        text = f"<{', '.join(map(str, items))}>"
        return Word(self, vector(element, len(items)), text) if len(items) > 1 else items[0]

    def word(self, value: Operand) -> Word:
        if isinstance(value, Word):
            return value
        is_bool = isinstance(value, bool)
        return self.literal(value, FLOAT if isinstance(value, float) else BOOL if is_bool else INT)

    def matched(self, *operands: Operand, lanes: int = 1) -> list[Word]:
        words = [each for each in operands if isinstance(each, Word)] or [self.word(operands[0])]
        if len(words) == len(operands) == 2 and words[0].lanes == words[1].lanes >= lanes:
            return words
        lanes = max(lanes, *[word.lanes for word in words])
        return [words[0].like(operand).spread(lanes) for operand in operands]

    def joined(self, scalars: Sequence[Word]) -> Word:
        if len(scalars) == 1:
            return scalars[0]
        whole = Word(self, vector(scalars[0].type, len(scalars)), "poison")
        for lane, scalar in enumerate(scalars):
            whole = self.emit(whole.type, f"insertelement {whole}, {scalar}, i32 {lane}")
        return whole

    def write(self, line: str) -> None:
        self._lines.append(line)

    def label(self) -> str:
        self._names += 1
        return f"n{self._names}"

    def emit(self, type_: str, instruction: str) -> Word:
        result = Word(self, type_, f"%{self.label()}")
        self.write(instruction if type_ == VOID else f"{result.text} = {instruction}")
        return result

    def call(self, name: str, *args: Operand, gives: str = INT, promises: str = "") -> Word:
        words = [self.word(arg) for arg in args]
        takes = ", ".join(word.type for word in words)
        self.declarations[name] = f"declare {gives} @{name}({takes}) {promises}"
        return self.emit(gives, f"call {gives} @{name}({', '.join(map(str, words))})")

    def call_at(self, address: Word, *args: Operand) -> Word:
        listed = ", ".join(str(self.word(arg)) for arg in args)
        return self.emit(INT, f"call i64 {address.cast('inttoptr', POINTER).text}({listed})")

    def variable(self, initial: Operand) -> Variable:
        variable = Variable(self, self.word(initial).type)
        variable.set(initial)
        return variable

    def scratch(self, count: int) -> Word:
        """The address of `count` words on the stack."""
        with self.at_entry():
            return self.emit(POINTER, f"alloca i64, i64 {count}, align 64").cast("ptrtoint", INT)

    @contextmanager
    def at_entry(self) -> Iterator[None]:
        lines, self._lines = self._lines, self._entry
        yield
        self._lines = lines

    def place(self, label: str) -> None:
        self.write(f"br label %{label}\n{label}:")

    def jump(self, label: str) -> None:
        self.write(f"br label %{label}\n{self.label()}:")

    def jump_if(self, condition: Word, label: str) -> None:
        after = self.label()
        self.write(f"br {condition}, label %{label}, label %{after}\n{after}:")

    def give(self, result: Operand) -> None:
        self.write(f"ret {self.word(result)}\n{self.label()}:")

    def give_if(self, condition: Word, result: Operand) -> None:
        with self.when(condition):
            self.give(result)

    @contextmanager
    def when(self, condition: Word, rarely: bool = False) -> Iterator[None]:
        then, after, weight = self.label(), self.label(), f", {_RARE}" * rarely
        self.write(f"br {condition}, label %{then}, label %{after}{weight}\n{then}:")
        yield
        self.place(after)

    @contextmanager
    def repeat(self, goes_on: Callable[[], Word]) -> Iterator[None]:
        self.place(head := self.label())
        with self.when(goes_on()):
            yield
            self.jump(head)

    @contextmanager
    def count(self, stop: Integer, start: Integer = 0, step: int = 1) -> Iterator[Word]:
        """The test stands at the end, where a loop that no pass will rotate wants it."""
        counter, head, after = self.variable(start), self.label(), self.label()
        is_known = isinstance(start, int) and isinstance(stop, int)
        if not (is_known and start < stop):
            self.jump_if(self.word(start) >= stop, after)
        self.place(head)
        yield (index := counter.get())
        if not (is_known and start + step >= stop):
            counter.set(following := self.emit(INT, f"add nsw {index}, {step}"))
            self.jump_if(following < stop, head)
        self.place(after)


def module_text(*functions: Assembler) -> str:
    declarations = {name: text for code in functions for name, text in code.declarations.items()}
    for code in functions:
        declarations.pop(code.name, None)
    return "\n".join([*declarations.values(), *map(str, functions), _METADATA])
