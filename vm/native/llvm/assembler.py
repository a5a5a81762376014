"""LLVM text from Python expressions and `with` blocks. Addresses are plain 64-bit integers."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

INT, FLOAT, BOOL, VOID = "i64", "double", "i1", "void"
Operand: TypeAlias = "Word | int | float"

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


def _binary(on_ints: str, on_floats: str = "", gives: str = "") -> Callable[[Word, Operand], Word]:
    def apply(left: Word, right: Operand) -> Word:
        opcode = on_floats if left.type == FLOAT else on_ints
        return left.code.emit(gives or left.type, f"{opcode} {left}, {left.code.word(right).text}")

    return apply


class Word:
    """A value in a register, or a literal. Its operators are the machine's: `//` truncates."""

    def __init__(self, code: Assembler, type_: str, text: str) -> None:
        self.code, self.type, self.text = code, type_, text

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    __add__, __sub__ = _binary("add", "fadd"), _binary("sub", "fsub")
    __mul__, __truediv__ = _binary("mul", "fmul"), _binary("", "fdiv")
    __floordiv__, __mod__ = _binary("sdiv"), _binary("srem", "frem")
    __and__, __or__, __xor__ = _binary("and"), _binary("or"), _binary("xor")
    __lshift__, __rshift__ = _binary("shl"), _binary("ashr")
    __lt__, __le__ = _binary("icmp slt", "fcmp olt", BOOL), _binary("icmp sle", "fcmp ole", BOOL)
    __gt__, __ge__ = _binary("icmp sgt", "fcmp ogt", BOOL), _binary("icmp sge", "fcmp oge", BOOL)
    eq, ne = _binary("icmp eq", "fcmp oeq", BOOL), _binary("icmp ne", "fcmp une", BOOL)
    unsigned_below, unsigned_divide = _binary("icmp ult", gives=BOOL), _binary("udiv")

    def __neg__(self) -> Word:
        return self.code.emit(FLOAT, f"fneg {self}") if self.type == FLOAT else self * -1

    def __invert__(self) -> Word:
        return self ^ (True if self.type == BOOL else -1)

    def cast(self, opcode: str, type_: str) -> Word:
        return self if self.type == type_ else self.code.emit(type_, f"{opcode} {self} to {type_}")

    def as_float(self) -> Word:
        return self.cast("uitofp" if self.type == BOOL else "sitofp", FLOAT)

    def bits(self) -> Word:
        """The value as memory holds it."""
        return self.cast("zext" if self.type == BOOL else "bitcast", INT)

    def from_bits(self, type_: str) -> Word:
        return self.cast("trunc" if type_ == BOOL else "bitcast", type_)

    def choose(self, if_true: Operand, if_false: Operand) -> Word:
        first, second = self.code.word(if_true), self.code.word(if_false)
        return self.code.emit(first.type, f"select {self}, {first}, {second}")

    def at_least(self, bound: Operand) -> Word:
        return (self > bound).choose(self, bound)

    def at_most(self, bound: Operand) -> Word:
        return (self < bound).choose(self, bound)

    def __getitem__(self, index: Word | int) -> Word:
        """At this address: the field with a literal index, or the item with a computed one."""
        return self.code.emit(INT, f"load i64, {self._place(index)}")

    def __setitem__(self, index: Word | int, value: Operand) -> None:
        self.code.write(f"store {self.code.word(value).bits()}, {self._place(index)}")

    def _place(self, index: Word | int) -> str:
        start, offset = self.cast("inttoptr", "ptr"), self.code.word(index)
        address = self.code.emit("ptr", f"getelementptr i64, {start}, {offset}")
        return f"{address}, {_ITEM if isinstance(index, Word) else _FIELD}"


class Variable:
    def __init__(self, code: Assembler, type_: str) -> None:
        self.code, self.type = code, type_
        with code.at_entry():
            self.address = code.emit("ptr", f"alloca {type_}")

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

    def word(self, value: Operand) -> Word:
        if isinstance(value, Word):
            return value
        if isinstance(value, float):
            return Word(self, FLOAT, "0x" + struct.pack(">d", value).hex())
        return Word(self, BOOL if isinstance(value, bool) else INT, str(int(value)))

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

    def variable(self, initial: Operand) -> Variable:
        variable = Variable(self, self.word(initial).type)
        variable.set(initial)
        return variable

    def scratch(self, count: int) -> Word:
        """The address of `count` words on the stack."""
        with self.at_entry():
            return self.emit("ptr", f"alloca i64, i64 {count}").cast("ptrtoint", INT)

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
        with self.when(condition):
            self.jump(label)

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
    def count(self, stop: Operand) -> Iterator[Word]:
        counter = self.variable(0)
        with self.repeat(lambda: counter.get() < stop):
            yield (index := counter.get())
            counter.set(index + 1)


def module_text(*functions: Assembler) -> str:
    declarations = {name: text for code in functions for name, text in code.declarations.items()}
    for code in functions:
        declarations.pop(code.name, None)
    return "\n".join([*declarations.values(), *map(str, functions), _METADATA])
