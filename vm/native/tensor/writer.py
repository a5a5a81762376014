"""Writing one kernel: `kernel(arguments, begin, end, worker)`.

Addresses and symbolic sizes are arguments, so kernels that differ only in where they work, or on
how much, have one text. The outermost loop runs from `begin` to `end`, so threads can share it.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeAlias

from embervm.ops.core.dtypes import NumpyDtype, is_floating
from embervm.ops.symbolic.dims import Dim, Scalar, key_of, same
from embervm.ops.symbolic.layouts import Layout, Shape
from embervm.ops.symbolic.loops import FLOAT64, Constant, Expr, Map, Number, require, topological
from embervm.vm.native.llvm.assembler import (
    C_INT,
    FLOAT,
    INT,
    POINTER,
    VOID,
    Assembler,
    Integer,
    Word,
    mangled,
    module_text,
    vector,
)
from embervm.vm.native.llvm.jit import VectorUnit
from embervm.vm.native.tensor.instructions import (
    INSTRUCTIONS,
    converted,
    in_memory,
    in_registers,
    narrowed,
    rounded,
    widened,
)
from embervm.vm.native.tensor.memory import Buffer, Load, Stored, Strided

Argument: TypeAlias = "Stored | Scalar | int"
Cursors: TypeAlias = Sequence[Word]  # a position in each stream


class Kernel(NamedTuple):
    name: str
    texts: Mapping[str, str]  # its module, and those of the kernels that it calls
    arguments: Sequence[Argument]
    extent: int  # of the loop that threads may share
    work: int  # roughly, in multiply-adds

    @property
    def buffers(self) -> list[Buffer]:
        return [each.buffer for each in self.arguments if isinstance(each, Stored)]


class Writer(Assembler):
    def __init__(self) -> None:
        super().__init__("kernel", 4)
        self.begin, self.end, self.worker = self.parameters[1:]
        self.arguments: list[Argument] = []
        self.callees: dict[str, str] = {}
        self.is_generic = False  # whether known sizes are arguments too, so that more share it
        self._given: dict[Hashable, Word] = {}

    def argument(self, key: Hashable, value: Argument) -> Word:
        if key not in self._given:
            with self.at_entry():
                self._given[key] = self.parameters[0][len(self.arguments)]
            self.arguments.append(value)
        return self._given[key]

    def size(self, size: int) -> Integer:
        if isinstance(size, Dim):
            return self.argument(size.key, size)
        return self.argument(object(), size) if self.is_generic and size > 1 else size

    def finish(self, extent: int, work: int) -> Kernel:
        self.give(0)
        text = module_text(self)
        name = "k" + hashlib.sha256(text.encode()).hexdigest()[:24]
        texts = {**self.callees, name: text.replace("@kernel(", f"@{name}(")}
        return Kernel(name, texts, self.arguments, extent, work)

    def coordinates(self, index: Word, extents: Sequence[int]) -> list[Word]:
        """Of the element with this number in row-major order."""
        found = []
        for extent in map(self.size, reversed(extents[1:])):
            quotient = index.unsigned_divide(extent)
            found.append(index - quotient * extent)
            index = quotient
        return [index, *reversed(found)] if extents else []


class Axis(NamedTuple):
    extent: int
    strides: Shape  # one for each stream


def merged_axes(layouts: Sequence[Layout], dims: Sequence[int]) -> list[Axis]:
    """`dims` as loops, with neighbours that are contiguous in every layout made one."""
    axes: list[Axis] = []
    for dim in dims:
        axis = Axis(layouts[0].shape[dim], tuple(layout.strides[dim] for layout in layouts))
        if axes and all(same(a, b * axis.extent) for a, b in zip(axes[-1].strides, axis.strides)):
            axes[-1] = Axis(axes[-1].extent * axis.extent, axis.strides)
        elif not same(axis.extent, 1):
            axes.append(axis)
    return axes


class Lanes(NamedTuple):
    width: int
    mask: Word | None = None  # at the end of an axis, those that are inside it


class Nest(Writer):
    """Loops over one shape. Leaves that move together through one buffer share a stream."""

    def __init__(self, unit: VectorUnit, roots: Sequence[Expr], shape: Shape) -> None:
        super().__init__()
        self.unit = unit
        self.nodes = topological(roots, lambda node: isinstance(node, Map | Load))
        types = {node.dtype for node in self.nodes if not isinstance(node, Number)}
        require(unit.converts_halves or "e" not in {t.char for t in types}, "float16 on this CPU")
        self.lanes = unit.bytes // (8 if FLOAT64 in types else 4)
        self.streams: list[Strided] = []
        self.places: dict[Expr, tuple[int, int]] = {}  # each leaf's stream, and its shift in it
        numbers: dict[Hashable, int] = {}
        for leaf in (node for node in self.nodes if isinstance(node, Strided)):
            layout = leaf.layout.broadcast(shape)
            at = numbers.setdefault((leaf.buffer, *map(key_of, layout.strides)), len(numbers))
            if at == len(self.streams):
                self.streams.append(leaf.placed(layout))
            self.places[leaf] = at, layout.offset - self.streams[at].layout.offset
        self.starts = [self.start_of(stream) for stream in self.streams]
        self.still = Axis(1, (0,) * len(self.streams))

    def start_of(self, leaf: Strided) -> Word:
        if isinstance(leaf, Stored):
            return self.argument(leaf, leaf).cast("inttoptr", POINTER)
        return self.word(self.size(leaf.layout.offset))

    def axes(self, dims: Sequence[int]) -> list[Axis]:
        return merged_axes([stream.layout for stream in self.streams], dims)

    def step(self, cursor: Word, dtype: NumpyDtype, count: Integer, stride: int = 1) -> Word:
        distance = 0 if same(stride, 0) or count == 0 else count * self.size(stride)
        is_address = cursor.type == POINTER
        return cursor.offset(distance, in_memory(dtype)) if is_address else cursor + distance

    def moved(self, cursors: Cursors, axis: Axis, count: Integer) -> Cursors:
        moves = zip(cursors, self.streams, axis.strides)
        return [self.step(cursor, stream.dtype, count, stride) for cursor, stream, stride in moves]

    def at(self, cursors: Cursors, axes: Sequence[Axis], coordinates: Sequence[Word]) -> Cursors:
        for axis, coordinate in zip(axes, coordinates):
            cursors = self.moved(cursors, axis, coordinate)
        return cursors

    def inside(self, count: Integer, lanes: int) -> Lanes:
        """The first `count` lanes, for a count of at most `lanes`."""
        limit = self.word(count).cast("trunc", C_INT)
        return Lanes(lanes, self.literals(range(lanes), C_INT) < limit)

    def vectors(
        self,
        length: Integer,
        lanes: int,
        body: Callable[[Integer, Lanes], None],
        is_even: bool = False,
    ) -> None:
        """Go along an axis a vector at a time, and then once more for what is left."""
        whole = length if is_even else length & -lanes
        if whole != 0:
            with self.count(whole, 0, lanes) as index:
                body(index, Lanes(lanes))
        if isinstance(length, int) and isinstance(whole, int):
            if length > whole:
                body(whole, Lanes(length - whole))
        elif not is_even:
            with self.when(self.word(length) > whole):
                body(whole, self.inside(length - whole, lanes))

    @contextmanager
    def shared_rows(self, axes: Sequence[Axis]) -> Iterator[Cursors]:
        """This thread's part of the loops over `axes`. It divides once for each run of the last."""
        *outer, last = axes or [self.still]
        position = self.variable(self.begin)
        with self.repeat(lambda: position.get() < self.end):
            *where, first = self.coordinates(position.get(), [a.extent for a in (*outer, last)])
            stop = (first + self.end - position.get()).at_most(self.size(last.extent))
            position.set(position.get() + stop - first)
            cursors = self.at(self.starts, outer, where)
            with self.count(stop, first) as index:
                yield self.moved(cursors, last, index)

    # Memory

    def _masked(self, name: str, address: Word, mask: Word, value: Word) -> Word:
        """LLVM upgrades this spelling of the intrinsics by itself."""
        function = f"llvm.masked.{name}.{mangled(value.element, value.lanes)}"
        function += f".{mangled(POINTER, address.lanes)}"
        common = address, self.literal(1, C_INT), mask
        if name in ("load", "gather"):
            return self.call(function, *common, value, gives=value.type)
        return self.call(function, value, *common, gives=VOID)

    def _addresses(self, address: Word, element: str, stride: int, count: int) -> Word:
        return address.offset(self.literals(range(count), INT) * self.size(stride), element)

    def load(self, address: Word, element: str, stride: int, lanes: Lanes) -> Word:
        """A scalar, if every lane would have the same."""
        count, mask = lanes
        if count == 1 or same(stride, 0):
            return address.load(element)
        if mask:
            zeros = Word(self, vector(element, count), "zeroinitializer")
            if same(stride, 1):
                return self._masked("load", address, mask, zeros)
            return self._masked(
                "gather", self._addresses(address, element, stride, count), mask, zeros
            )
        if same(stride, 1):
            return address.load(vector(element, count))
        places = (address.offset(self.size(stride) * lane, element) for lane in range(count))
        return self.joined([place.load(element) for place in places])

    def store(self, address: Word, value: Word, stride: int, lanes: Lanes) -> None:
        (count, mask), element = lanes, value.element
        value = value.spread(count)
        if mask and same(stride, 1):
            self._masked("store", address, mask, value)
        elif mask:
            self._masked("scatter", self._addresses(address, element, stride, count), mask, value)
        elif count == 1 or same(stride, 1):
            address.store(value)
        else:
            for lane, item in enumerate(value.each_lane()):
                address.offset(self.size(stride) * lane, element).store(item)


class Row:
    """Evaluates expressions along one axis. What stays the same along it is computed first."""

    def __init__(self, nest: Nest, cursors: Cursors, axis: Axis, roots: Sequence[Expr]) -> None:
        self.nest, self.axis = nest, axis
        self.nodes = topological(roots, lambda node: isinstance(node, Map | Load))
        self.addressed = {node.operands[0] for node in self.nodes if isinstance(node, Load)}
        self.origins = {
            leaf: nest.step(cursors[at], leaf.dtype, nest.size(shift))
            for leaf, (at, shift) in nest.places.items()
        }
        self.varying: set[Expr] = set()
        self.fixed: dict[Expr, Word] = {}
        for node in self.nodes:
            if self._varies(node):
                self.varying.add(node)
            elif node not in self.addressed:
                self.fixed[node] = self._compute(node, self.fixed, 0, Lanes(1))

    def stride(self, leaf: Expr) -> int:
        return self.axis.strides[self.nest.places[leaf][0]]

    def address(self, leaf: Expr, index: Integer) -> Word:
        return self.nest.step(self.origins[leaf], leaf.dtype, index, self.stride(leaf))

    def _varies(self, node: Expr) -> bool:
        if isinstance(node, Strided):
            return not same(self.stride(node), 0)
        if isinstance(node, Map | Load):
            return not self.varying.isdisjoint(node.operands)
        return not isinstance(node, Constant | Number)

    def values(
        self, index: Integer, lanes: Lanes, given: Mapping[Expr, Word] | None = None
    ) -> dict[Expr, Word]:
        known = {**self.fixed, **(given or {})}
        for node in self.nodes:
            if node not in known and node not in self.addressed:
                known[node] = self._compute(node, known, index, lanes)
        return known

    def put(self, target: Stored, value: Word, index: Integer, lanes: Lanes) -> None:
        stored = narrowed(value, target.dtype)
        self.nest.store(self.address(target, index), stored, self.stride(target), lanes)

    def _compute(self, node: Expr, known: dict[Expr, Word], index: Integer, lanes: Lanes) -> Word:
        nest, dtype = self.nest, node.dtype
        if isinstance(node, Map):
            operands = [known[operand] for operand in node.operands]
            if node.instruction == "cast":
                return converted(operands[0], dtype)
            return rounded(INSTRUCTIONS[node.instruction](*operands), dtype)
        if isinstance(node, Constant):
            number = float(node.array) if is_floating(dtype) else int(node.array)
            return nest.literal(number, in_registers(dtype))
        if isinstance(node, Number):
            if isinstance(node.value, Scalar):
                return nest.argument(id(node.value), node.value).from_bits(FLOAT)
            return nest.word(nest.size(node.value))  # type: ignore[arg-type]
        if isinstance(node, Load):
            return widened(
                self._gather(node.operands[0], known[node.operands[1]], index, lanes), dtype
            )
        address, stride = self.address(node, index), self.stride(node)
        if isinstance(node, Stored):
            return widened(nest.load(address, in_memory(dtype), stride, lanes), dtype)
        return address + nest.literals(range(lanes.width), INT) * nest.size(stride)

    def _gather(self, base: Expr, offsets: Word, index: Integer, lanes: Lanes) -> Word:
        nest, element = self.nest, in_memory(base.dtype)
        address, stride = self.address(base, index), self.stride(base)
        if offsets.lanes == 1:
            return nest.load(address.offset(offsets, element), element, stride, lanes)
        offsets += nest.literals(range(lanes.width), INT) * nest.size(stride)
        offsets = lanes.mask.choose(offsets, offsets.shuffled([0])) if lanes.mask else offsets
        return nest.joined(
            [address.offset(each, element).load(element) for each in offsets.each_lane()]
        )
