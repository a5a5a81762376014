"""Functions that call kernels: a region's entry, and loops with kernels in their bodies."""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Sequence
from enum import IntEnum
from typing import NamedTuple, TypeAlias

from embervm.ops.symbolic.control import Blocks, Scan
from embervm.ops.symbolic.dims import Atom, Dim, Scalar, Stage, atoms_of, key_of, substituted
from embervm.ops.symbolic.layouts import Layout
from embervm.ops.symbolic.loops import INT64
from embervm.vm.native.llvm.assembler import BOOL, FLOAT, INT, VOID, Integer, Variable, Word
from embervm.vm.native.tensor import threads
from embervm.vm.native.tensor.memory import LINE, Buffer, Stored, assign_slots, in_any_round
from embervm.vm.native.tensor.writer import Argument, Kernel, Writer

_SHARED_KERNEL, SHARED_REGION = 150_000, 3_000_000  # the least work that threads are worth
_LONG_REGION = 300_000  # work for which other Python threads may run meanwhile
_LARGEST = 2.0**52  # of any size or offset, so that neither they nor their sums overflow

# The fields of NumPy's objects, in words from the end of Python's header. These are NumPy 2's ABI.
_HEADER = object.__basicsize__ // 8
_DATA, _RANK, _SHAPE, _STRIDES, _, _DTYPE = range(_HEADER, _HEADER + 6)
_ITEMSIZE = _HEADER + 3  # of a dtype


class Status(IntEnum):
    """What a region returns. A positive number is the size of the arena that it wants."""

    DONE = 0
    FAILED = -1  # an array is not as expected, or an index is out of bounds
    OUT_OF_RANGE = -2  # of an algorithm that mixes its inputs


class Require(NamedTuple):
    flag: Stored
    status: Status


class Recurrence(NamedTuple):
    scan: Scan
    start: Atom  # the first row of a step
    batch: int
    counts: Stored | None
    body: Sequence[Step]


Step: TypeAlias = Kernel | Require | Recurrence


def buffers_of(step: Step) -> list[Buffer]:
    if isinstance(step, Recurrence):
        counts = [] if step.counts is None else [step.counts.buffer]
        return counts + [buffer for inner in step.body for buffer in buffers_of(inner)]
    return step.buffers if isinstance(step, Kernel) else [step.flag.buffer]


def work_of(steps: Sequence[Step]) -> int:
    total = 0
    for step in steps:
        if isinstance(step, Recurrence):
            total += step.scan.steps * work_of(step.body)
        elif isinstance(step, Kernel):
            total += in_any_round(step.work)
    return total


class _Driver(Writer):
    """What it is not told about a size or a buffer, it takes as an argument."""

    def __init__(self) -> None:
        super().__init__()
        self.variables: dict[Atom, Word] = {}
        self.addresses: dict[Buffer, Word] = {}
        self.frame = self.parameters[0]

    def size(self, size: int) -> Integer:
        if not isinstance(size, Dim):
            return size
        if size.stage is not Stage.LOOP:
            return self.fixed_size(size)
        return substituted(size, self.atom)

    def fixed_size(self, size: Dim) -> Word:
        return self.argument(size.key, size)  # type: ignore[arg-type]

    def atom(self, atom: Atom) -> Word:
        if atom in self.variables:
            return self.variables[atom]
        if atom.stage is not Stage.LOOP:
            return self.word(self.size(atom.dim))
        return self.quotient(atom)

    def quotient(self, atom: Atom) -> Word:
        assert atom.quotient
        dividend, divisor = (self.word(self.size(part)) for part in atom.quotient)
        return dividend.floor_divide(divisor.at_least(1))

    def start(self, buffer: Buffer) -> Word:
        if buffer in self.addresses:
            return self.addresses[buffer]
        return self.argument(buffer, Stored(buffer, Layout((), ()), INT64))

    def value(self, argument: Argument) -> Integer:
        if isinstance(argument, Stored):
            return self.start(argument.buffer) + self.size(
                argument.layout.offset * argument.itemsize
            )
        if isinstance(argument, Scalar):
            return self.argument(id(argument), argument)
        return self.size(argument)

    def fail_unless(self, condition: Word, status: Status) -> None:
        raise NotImplementedError

    def run(self, steps: Sequence[Step]) -> None:
        for step in steps:
            if isinstance(step, Kernel):
                self.launch(step)
            elif isinstance(step, Require):
                self.fail_unless(self.word(self.value(step.flag)).load("i8").ne(0), step.status)
            else:
                self.recur(step)

    def make_frame(self, steps: Sequence[Step]) -> None:
        def most(steps: Sequence[Step]) -> int:
            counts = [len(step.arguments) for step in steps if isinstance(step, Kernel)]
            return max([1, *counts, *(most(s.body) for s in steps if isinstance(s, Recurrence))])

        self.frame = self.scratch(most(steps))

    def launch(self, kernel: Kernel) -> None:
        self.callees |= kernel.texts
        for at, argument in enumerate(kernel.arguments):
            self.frame[at] = self.value(argument)
        self.enter(kernel, self.size(kernel.extent))

    def enter(self, kernel: Kernel, extent: Integer) -> None:
        self.call(kernel.name, self.frame, 0, extent, 0)

    def recur(self, step: Recurrence) -> None:
        scan, total = step.scan, self.size(step.scan.shape[0])
        steps, done = self.size(scan.steps), self.variable(0)
        with self.count(steps) as index:
            rows = self.word(self.size(step.batch))
            if scan.rows and step.counts is not None:
                at = (steps - 1 - index if scan.reverse else index) * self.size(
                    step.counts.layout.strides[0]
                )
                batch, rows = rows, self.word(self.value(step.counts)).offset(at, INT).load(INT)
                fits = (rows > 0) & (rows <= batch) & (rows <= total - done.get())
                self.fail_unless(fits, Status.FAILED)
                self.variables[scan.rows] = rows
            self.variables[step.start] = total - done.get() - rows if scan.reverse else done.get()
            self.run(step.body)
            done.set(done.get() + rows)
        self.fail_unless(done.get().eq(total), Status.FAILED)


def _in_lines(size: Integer) -> Integer:
    return (size + 2 * LINE - 1) & -LINE


def blocks_kernel(
    loop: Blocks, counters: Sequence[Atom], body: Sequence[Step], outside: Collection[Buffer]
) -> Kernel:
    """One kernel for all rounds. Each worker has its own copy of the body's buffers."""
    driver, (*batch, length, _) = _Driver(), loop.shape
    used = dict.fromkeys(buffer for step in body for buffer in buffers_of(step))
    offsets, slab = {}, 0
    for buffer in (each for each in used if each.is_temporary and each not in outside):
        offsets[buffer], slab = slab, slab + (buffer.size + 2 * LINE - 1) // LINE * LINE
    own = driver.start(Buffer(slab, per_worker=True)) + driver.worker * driver.size(slab)
    driver.addresses |= {buffer: own + driver.size(offset) for buffer, offset in offsets.items()}
    driver.make_frame(body)
    extents = [*batch, (length + loop.block - 1) // loop.block if loop.rows else 1]
    with driver.count(driver.end, driver.begin) as job:
        *where, block = driver.coordinates(job, extents)
        driver.variables |= zip(counters, [*where, first := block * loop.block])
        if loop.rows:
            driver.variables[loop.rows] = (driver.size(length) - first).at_most(loop.block)
        driver.run(body)
    return driver.finish(math.prod(extents), math.prod(extents) * work_of(body))


class Entry(_Driver):
    """A region as a built-in function of `(arena, *arrays, *numbers)`.

    It trusts none of them: an array must have exactly the layout that the kernels were made for.
    Addresses that differ from one process to the next are in a table, so the text can be cached.
    """

    def __init__(self, steps: Sequence[Step], arrays: Sequence[Stored], patience: int) -> None:
        super().__init__()
        self.table: list[Buffer] = []  # constants; before them, NumPy's array type and the pool
        self.numbers: dict[Atom | Scalar, Word] = {}  # in the order in which it takes them
        self.sizes: dict[Hashable, Word] = {}
        self.status, self.exit = self.variable(int(Status.FAILED)), self.label()
        self.released = self.variable(0)
        given, self.first_number = self.parameters[1], 1 + len(arrays)
        with self.at_entry():
            self.constants, self.fits = self.parameters[0][_DATA], self.word(True)
        with self.when(self.call("PyErr_Occurred").ne(0)):
            self.give(0)
        fits = Variable(self, BOOL)
        self.fail_unless(fits.get(), Status.FAILED)
        for at, array in enumerate(arrays, 1):
            self.receive(given[at], array)
        self.pool = self.constants[1]
        self.work = self.word(self.size(work_of(steps)))
        self.threads = (self.work > SHARED_REGION).choose(self.pool[threads.COUNT], 1)
        self.allot(steps, given[0], patience)
        with self.when(self.work > _LONG_REGION):
            self.released.set(self.call("PyEval_SaveThread"))
        self.make_frame(steps)
        self.run(steps)
        self.status.set(int(Status.DONE))
        self.place(self.exit)
        with self.when(self.released.get().ne(0)):
            self.call("PyEval_RestoreThread", self.released.get(), gives=VOID)
        self.give(self.call("PyLong_FromLongLong", self.status.get()))
        with self.at_entry():
            fits.set(self.fits)

    def fail_unless(self, condition: Word, status: Status) -> None:
        self.status.set(int(status))
        self.jump_if(~condition, self.exit)

    def fixed_size(self, size: Dim) -> Word:
        if size.key not in self.sizes:
            with self.at_entry():
                words = {atom: self.fixed_atom(atom) for atom in atoms_of([size])}
                self.sizes[size.key] = substituted(size, words.__getitem__)  # type: ignore
                terms = (
                    math.prod((words[atom].as_float() for atom in monomial), start=float(factor))
                    for monomial, factor in size.terms.items()
                )
                magnitude = sum(self.word(term).intrinsic("fabs") for term in terms)
                self.fits &= magnitude < _LARGEST
        return self.sizes[size.key]

    def fixed_atom(self, atom: Atom) -> Word:
        if atom not in self.variables:
            self.variables[atom] = self.quotient(atom) if atom.quotient else self.number(atom)
        return self.variables[atom]

    def number(self, number: Atom | Scalar) -> Word:
        if number not in self.numbers:
            with self.at_entry():
                given = self.parameters[1][self.first_number + len(self.numbers)]
                if isinstance(number, Scalar):
                    self.numbers[number] = self.call("PyFloat_AsDouble", given, gives=FLOAT).bits()
                else:
                    self.numbers[number] = self.call("PyLong_AsLongLong", given)
        return self.numbers[number]

    def start(self, buffer: Buffer) -> Word:
        if buffer not in self.addresses:
            with self.at_entry():
                self.addresses[buffer] = self.constants[2 + len(self.table)]
            self.table.append(buffer)
        return self.addresses[buffer]

    def value(self, argument: Argument) -> Integer:
        return self.number(argument) if isinstance(argument, Scalar) else super().value(argument)

    def receive(self, given: Word, wanted: Stored) -> None:
        self.fail_unless(given[_HEADER - 1].eq(self.constants[0]), Status.FAILED)
        rank = given.offset(_RANK, INT).load("i32")
        self.fail_unless(
            rank.eq(wanted.ndim) & given[_DTYPE][_ITEMSIZE].eq(wanted.itemsize), Status.FAILED
        )
        fits, is_strided, is_empty = self.word(True), self.word(True), self.word(False)
        for dim, (n, step) in enumerate(zip(*wanted.layout[:2])):
            length = given[_SHAPE][dim]
            fits, is_empty = fits & length.eq(self.size(n)), is_empty | length.eq(0)
            is_strided &= length.eq(1) | given[_STRIDES][dim].eq(self.size(step * wanted.itemsize))
        self.fail_unless(fits & (is_strided | is_empty), Status.FAILED)
        self.addresses[wanted.buffer] = given[_DATA]

    def allot(self, steps: Sequence[Step], arena: Word, patience: int) -> None:
        """The arena's first word counts the calls in a row that needed far less than it has."""
        uses = [[b for b in buffers_of(step) if b.is_temporary] for step in steps]
        start, end = (arena[_DATA] + 2 * LINE) & -LINE, self.word(0)
        for slot in assign_slots(uses):
            self.addresses |= dict.fromkeys(slot, start + end)
            largest = self.word(0)
            for buffer in {(key_of(b.size), b.per_worker): b for b in slot}.values():
                size = self.size(buffer.size)
                largest = largest.at_least(self.threads * size if buffer.per_worker else size)
            end += _in_lines(largest)
        needed, size, header = end + 2 * LINE, arena[_SHAPE][0], arena[_DATA]
        header[0] = (size > 4 * needed + (1 << 20)).choose(header[0] + 1, 0)
        self.status.set(needed)
        self.jump_if((size < needed) | (header[0] > patience), self.exit)

    def enter(self, kernel: Kernel, extent: Integer) -> None:
        work, done = self.size(kernel.work), self.label()
        if isinstance(work, Word) or work > _SHARED_KERNEL:
            with self.when((self.threads > 1) & (self.word(work) > _SHARED_KERNEL)):
                address = Word(self, "ptr", f"@{kernel.name}").cast("ptrtoint", INT)
                share = self.pool[threads.SHARE]
                self.call_at(share, self.pool, address, self.frame, extent, self.threads)
                self.jump(done)
        super().enter(kernel, extent)
        self.place(done)
