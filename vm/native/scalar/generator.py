"""A loop of the IR becomes the LLVM text of a built-in function.

The function takes the number of rounds already done and the values that the loop reads. It gives
the number of items copied, the work done, the exit taken and that exit's values. Whatever is rare
is an exit, and is left to Python: raising an error, and the code that leads up to a `return`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from embervm.ops.core import types
from embervm.ops.core.types import Type
from embervm.ops.dispatch.instances import is_instance
from embervm.ops.registry.table import lookup
from embervm.ops.registry.variants import instantiated
from embervm.vm.ir.graph import (
    Block,
    Node,
    NodeKind,
    Value,
    copy_nodes,
    operator_node,
    size_of,
    walk,
)
from embervm.vm.ir.primitives import UNINITIALIZED
from embervm.vm.native.llvm.assembler import Assembler, Operand, Variable, Word, module_text
from embervm.vm.native.scalar import lists, runtime  # noqa: F401  # `lists` declares lowerings
from embervm.vm.native.scalar.iterables import REPEATABLE, Items
from embervm.vm.native.scalar.lowerings import NotNative, leaves, lowering_of, machine_type

ENTRY = "run"
# Work is counted in operators. A loop keeps the GIL at first, which spares a short one the wait
# to get it back, and then looks for signals some tens of times a second.
_FIRST_POLL, _POLL_INTERVAL = 1 << 18, 1 << 26
_MOST_NODES, _MOST_SLOTS = 4000, 256
_REGROUPINGS = ("prim::TupleConstruct", "prim::TupleUnpack", "prim::unchecked_cast")


class Exit(NamedTuple):
    """A way out of the loop. The first is its end, and has the loop's outputs for values."""

    values: list[Value]
    tail: Sequence[Node] = ()  # the rest of a block that returns or raises
    failed: Node | None = None  # or an operator that refuses these values


class NativeLoop(NamedTuple):
    text: str
    inputs: list[Value]  # after the rounds done and the carried values
    exits: list[Exit]
    probes: dict[Node, Node]  # nodes that give an input, by the node that each must stand beside


class _Target(NamedTuple):
    """Where a jump goes, and the variables that take its values."""

    label: str
    variables: list[Variable]


def private_iterables(body: Block) -> set[Value]:
    """Those used once, in the block that makes them: nothing else sees how far they have got."""
    uses = Counter(value for node in walk(body.nodes) for value in node.inputs)
    private = set()
    for block in [body, *(block for node in walk(body.nodes) for block in node.blocks)]:
        made = {v for node in block.nodes for v in node.outputs if v.type.name == "Iterable"}
        private |= {v for node in block.nodes for v in node.inputs if v in made and uses[v] == 1}
    return private


def callee_body(function: Any) -> Block | None:
    """What a loop inlines for a call, unless that is too long."""
    body: Block = function.optimised(None).body
    return body if size_of(body.nodes) <= _MOST_NODES else None


def generate_loop(
    loop: Node, private: set[Value], body_of: Callable[[Any], Block | None]
) -> NativeLoop:
    """Raises NotNative if the loop has no native form."""
    generator = _Generator(private, body_of)
    generator.function(loop)
    inputs = generator.inputs[1 + len(loop.carried) :]
    return NativeLoop(module_text(generator.code), inputs, generator.exits, generator.probes)


def _kind(value: Value) -> int:
    if (kind := runtime.kind_of(value.type)) is None:
        raise NotNative
    return kind


def _may_allocate(node: Node) -> bool:
    if node.operator is None:
        return node.kind is NodeKind.CALL
    return node.operator.name != "aten::__getitem__" and any(
        output.type.name == "List" for output in node.outputs
    )


class _Generator:
    node: Node

    def __init__(self, private: set[Value], body_of: Callable[[Any], Block | None]) -> None:
        self.code = code = Assembler(ENTRY, 3)
        self.heap, self.slots = code.scratch(runtime.HEAP_FIELDS), code.scratch(2 * _MOST_SLOTS)
        self.work, self.next_poll = code.variable(0), code.variable(_FIRST_POLL)
        self.given = code.variable(0)  # how many values the exit has
        self.ending = code.label()
        self.private = private
        self.body_of = body_of
        self.words: dict[Value, list[Word]] = {}
        self.iterables: dict[Value, Items] = {}
        self.inputs: list[Value] = []
        self.arguments: dict[Value, Variable] = {}
        self.exits: list[Exit] = []
        self.probes: dict[Node, Node] = {}
        self.roots: list[Word] = []  # the lists in scope
        self.targets: dict[NodeKind, _Target] = {}
        self.callees: list[Any] = []
        self.budget = _MOST_NODES

    def function(self, loop: Node) -> None:
        code, (unset, args, _) = self.code, self.code.parameters
        start, body = code.label(), code.label()
        self.exits.append(Exit(loop.outputs))
        code.jump(start)  # which is written last, when the inputs are known
        code.place(body)
        done = self.argument(Value(types.INT))
        self.loop(loop, [self.argument(Value(v.type)) for v in loop.outputs], done)
        self.leave(0)
        code.place(start)
        if len(self.inputs) > _MOST_SLOTS:
            raise NotNative
        for at, value in enumerate(self.inputs):
            self.slots[code.word(at)] = _kind(value)
        entered = runtime.enter(code, self.heap, unset, args, self.slots, len(self.inputs))
        code.jump_if(entered.eq(0), self.ending)
        for at, variable in enumerate(self.arguments.values()):
            variable.set(self.slots[code.word(at)].from_bits(variable.type))
        code.jump(body)
        code.place(self.ending)
        code.give(runtime.leave(code, self.heap, self.slots, self.given.get()))

    # Values

    def argument(self, value: Value) -> Word:
        if value not in self.arguments:
            _kind(value)
            self.inputs.append(value)
            self.arguments[value] = Variable(self.code, machine_type(value.type))
        return self.arguments[value].get()

    def read(self, values: Sequence[Value]) -> list[Word]:
        words = []
        for value in values:
            if value in self.words or value.type is types.NONE:
                words += self.words.get(value, [])
            elif value.is_constant and value.type.name != "List":
                words += self.literal(value.constant, value.type)
            else:
                words.append(self.argument(value))
        return words

    def literal(self, constant: Any, type_: Type) -> list[Word]:
        if not is_instance(constant, type_):  # a false cast was folded
            raise NotNative
        if type_.name == "Tuple":
            items = [constant] * len(type_.args) if constant is UNINITIALIZED else constant
            return [word for pair in zip(items, type_.args) for word in self.literal(*pair)]
        convert = {types.INT: int, types.FLOAT: float, types.BOOL: bool}.get(type_)
        if convert is None:
            raise NotNative
        return [self.code.word(convert(0 if constant is UNINITIALIZED else constant))]

    def define(self, values: Sequence[Value], words: Sequence[Word]) -> None:
        parts = [leaf for value in values for leaf in leaves(value.type)]
        if [machine_type(leaf) for leaf in parts] != [word.type for word in words]:
            raise NotNative
        self.roots += [word for word, leaf in zip(words, parts) if leaf.name == "List"]
        remaining = iter(words)
        for value in values:
            self.words[value] = [next(remaining) for _ in leaves(value.type)]

    def iterable(self, value: Value) -> Items:
        maker = value.node
        if not (maker and maker.operator):
            raise NotNative
        if maker.operator.name not in REPEATABLE and value not in self.private:
            raise NotNative
        if value in self.iterables:
            return self.iterables[value]
        # It was made before the loop, and is now made again. By now, its list may have changed.
        lengths = []
        if maker.operator.name == "prim::reversed":
            length = instantiated(lookup("aten::len.t"), [maker.inputs[0].type])
            self.probes[maker] = operator_node(length, maker.inputs, None)
            lengths = self.read(self.probes[maker].outputs)
        items: Items = self.lower(maker, *lengths)
        return items

    # Operators

    def lower(self, node: Node, *more: Word) -> Any:
        lowering = lowering_of(node.detail.name, [value.type for value in node.inputs])
        operands = [
            self.iterable(v) if v.type.name == "Iterable" else next(iter(self.read([v])), None)
            for v in node.inputs
        ]
        self.node = node
        return lowering(self, *operands, *more)

    def operator(self, node: Node) -> None:
        name = node.detail.name
        if name == "prim::unchecked_cast" and node.inputs[0].type is not node.outputs[0].type:
            raise NotNative
        if name in _REGROUPINGS:
            self.define(node.outputs, self.read(node.inputs))
        elif name == "prim::TupleIndex":
            items = [Value(type_) for type_ in node.inputs[0].type.args]
            self.define(items, self.read(node.inputs))
            self.define(node.outputs, self.words[items[node.detail.detail]])
        elif isinstance(result := self.lower(node), Items):
            self.iterables[node.outputs[0]] = result
        else:
            self.define(node.outputs, [result] if isinstance(result, Word) else result or [])

    def require(self, condition: Word) -> None:
        # An iterable cannot be handed over, and an operator on one can only run out of memory.
        values = [v for v in self.node.inputs if runtime.kind_of(v.type) is not None]
        with self.code.when(~condition, rarely=True):
            self.add_exit(Exit(values, failed=self.node))

    def charge(self, work: Operand) -> None:
        self.work.set(self.work.get() + work)

    # Exits

    def add_exit(self, exit_: Exit) -> None:
        self.exits.append(exit_)
        self.leave(len(self.exits) - 1)

    def leave(self, number: int) -> None:
        code, values = self.code, self.exits[number].values
        kinds = [runtime.kind_of(types.INT)] * 2 + [_kind(value) for value in values]
        words = [self.work.get(), code.word(number), *self.read(values)]
        if len(words) > _MOST_SLOTS:
            raise NotNative
        for at, (word, kind) in enumerate(zip(words, kinds)):
            self.slots[code.word(2 * at)], self.slots[code.word(2 * at + 1)] = word, kind or 0
        self.given.set(len(words))
        code.jump(self.ending)

    def leave_by(self, tail: Sequence[Node]) -> None:
        used = dict.fromkeys(value for node in tail for value in node.inputs)
        if any(value in self.iterables for value in used):
            raise NotNative
        self.add_exit(Exit([value for value in used if value in self.words], tail))

    # Control flow

    def target(self, values: Sequence[Value]) -> _Target:
        parts = [leaf for value in values for leaf in leaves(value.type)]
        variables = [Variable(self.code, machine_type(leaf)) for leaf in parts]
        return _Target(self.code.label(), variables)

    def jump(self, target: _Target, words: Sequence[Word]) -> None:
        if [word.type for word in words] != [variable.type for variable in target.variables]:
            raise NotNative
        for variable, word in zip(target.variables, words):
            variable.set(word)
        self.code.jump(target.label)

    def arrive(self, target: _Target, values: Sequence[Value]) -> None:
        self.code.write("unreachable")
        self.code.write(f"{target.label}:")
        self.define(values, [variable.get() for variable in target.variables])

    @contextmanager
    def region(self, targets: dict[NodeKind, _Target]) -> Iterator[None]:
        outer, self.targets, depth = self.targets, self.targets | targets, len(self.roots)
        yield
        self.targets = outer
        del self.roots[depth:]

    def block(self, nodes: Sequence[Node]) -> None:
        self.budget -= len(nodes)
        if self.budget < 0:
            raise NotNative
        exit_, end = nodes[-1], len(nodes) - 1
        ends_function = exit_.kind not in (*self.targets, NodeKind.UNREACHABLE)
        while ends_function and end and not nodes[end - 1].blocks:
            end -= 1
        self.charge(end + 1)
        for node in nodes[:end]:
            self.statement(node)
        if ends_function:
            self.leave_by(nodes[end:])
        elif exit_.kind is not NodeKind.UNREACHABLE:
            self.jump(self.targets[exit_.kind], self.read(exit_.inputs))

    def statement(self, node: Node) -> None:
        match node.kind:
            case NodeKind.CONSTANT:
                pass
            case NodeKind.OP:
                self.operator(node)
            case NodeKind.IF:
                self.branch(node)
            case NodeKind.LOOP | NodeKind.FOR:
                self.loop(node, self.read(node.carried), self.code.word(0))
            case NodeKind.CALL:
                self.call(node)
            case _:
                raise NotNative

    def branch(self, node: Node) -> None:
        after, (condition,) = self.target(node.outputs), self.read(node.inputs)
        for block, taken in zip(node.blocks, (condition, self.code.word(True))):
            with self.code.when(taken), self.region({NodeKind.YIELD: after}):
                self.block(block.nodes)
        self.arrive(after, node.outputs)

    def call(self, node: Node) -> None:
        """Any function can be inlined here, since `return` is only a jump."""
        if node.detail in self.callees or not (body := self.body_of(node.detail)):
            raise NotNative
        after = self.target(node.outputs)
        nodes = copy_nodes(body.nodes, dict(zip(body.parameters, node.inputs)), node.position)
        self.private |= private_iterables(Block((), nodes))
        self.callees.append(node.detail)
        with self.region({NodeKind.RETURN: after}):
            self.block(nodes)
        self.callees.pop()
        self.arrive(after, node.outputs)

    def loop(self, node: Node, initial: list[Word], done: Word) -> None:
        (body,), items = node.blocks, node.kind is NodeKind.FOR and self.iterable(node.inputs[0])
        carried = body.parameters[bool(items) :]
        head, after = self.target(carried), self.target(node.outputs)
        rounds = self.code.variable(done)
        self.jump(head, initial)
        with self.region({NodeKind.CONTINUE: head, NodeKind.BREAK: after}):
            self.arrive(head, carried)
            self.poll()
            if any(map(_may_allocate, walk(body.nodes))):
                self.collect()
            if items:
                at = rounds.get()
                with self.code.when(~items.has(at)):
                    self.jump(after, self.read(carried))
                self.define(body.parameters[:1], items.item(at))
                rounds.set(at + 1)
            self.block(body.nodes)
        self.arrive(after, node.outputs)

    def poll(self) -> None:
        with self.code.when(self.work.get() > self.next_poll.get(), rarely=True):
            self.next_poll.set(self.work.get() + _POLL_INTERVAL)
            polled = runtime.poll(
                self.code, self.heap, promises="memory(inaccessiblemem: readwrite)"
            )
            self.code.jump_if(polled.eq(0), self.ending)

    def collect(self) -> None:
        """Between two rounds, every live list is the value of a name in scope or is inside one."""
        with self.code.when(self.heap[runtime.ALLOWANCE] < 0, rarely=True):
            for root in self.roots:
                runtime.mark(self.code, root)
            runtime.sweep(self.code, self.heap)
