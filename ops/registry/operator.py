"""An operator: its schema, its kernel, and every other fact that is known about it."""

from __future__ import annotations

import inspect
import keyword
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property
from operator import itemgetter
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn

from embervm.ops.core import quantizer, types
from embervm.ops.core.errors import DeclarationError
from embervm.ops.core.generator import default_generator
from embervm.ops.core.modes import Mode
from embervm.ops.registry.ordering import Rules, ordered
from embervm.ops.registry.schema import REQUIRED, Argument, Schema, parse_schema

if TYPE_CHECKING:
    from embervm.ops.registry.pointwise import Operands

Kernel = Callable[..., Any]

# Every tensor is dense and on the CPU, so a kernel may leave these parameters out.
PLACEMENT = frozenset({"layout", "device", "pin_memory", "memory_format", "non_blocking"})


class Kind(Enum):
    POINTWISE = auto()  # the kernel applies `formula` to each element
    REDUCTION = auto()
    VIEW = auto()
    OPAQUE = auto()
    COMPOSITE = auto()  # written on Tensors, from other operators
    PRIMITIVE = auto()  # works on run-time values as they are; no dispatch layer applies


class Tag(Enum):
    nondeterministic_seeded = auto()  # may draw from a generator
    dynamic_output_shape = auto()  # the result's shape depends on the data
    inplace_view = auto()  # changes a tensor's shape or strides
    may_return_input = auto()  # the result may be the aliased argument itself
    may_copy = auto()  # the result is a view where possible, and otherwise fresh
    separate_out = auto()  # `out=` may not share memory with an input
    exact_out = auto()  # `out=` must have the result's own dtype
    never_raises = auto()
    moves_values = auto()  # stores and hands out its generic operands without looking at them
    sees_identity = auto()  # tells apart operands that are equal
    script_only = auto()  # `embervm.NAME` refuses it when called from Python, as PyTorch does
    autograd = auto()  # needs the tape, so NumPy inputs do not switch it off


class Cast(Enum):
    """What autocast does to an operator's floating-point inputs."""

    LOWER = auto()
    FLOAT32 = auto()
    WIDEST = auto()


class Heap(Enum):
    """State other than modes that a call can read or write."""

    TENSORS = auto()
    CONTAINERS = auto()
    GENERATOR = auto()
    CELLS = auto()
    OUTSIDE = auto()  # streams, warnings and the rest of the process
    EVERYTHING = auto()  # runs code that is not known here


class _Unknown:
    """Stands for an argument that is not a constant; any use of it gives up."""

    def give_up(self, *others: object) -> NoReturn:
        raise LookupError

    __bool__ = __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = give_up


UNKNOWN = _Unknown()


def parameter_names(function: Kernel) -> tuple[str, ...]:
    """Its positional parameters; a function that forwards `*args` states them as an attribute."""
    code = function.__code__
    return getattr(function, "parameter_names", code.co_varnames[: code.co_argcount])


@dataclass(eq=False, repr=False)
class Operator:
    text: str  # the schema, parsed at first use
    kernel: Kernel
    kind: Kind = Kind.OPAQUE
    tags: frozenset[Tag] = frozenset()
    reads: frozenset[Hashable] = frozenset()  # beyond what the argument types imply
    writes: frozenset[Hashable] = frozenset()
    aliases: str | None = None  # a parameter that results may alias, though the schema hides it
    mutates: tuple[str, ...] = ()  # likewise, parameters that are written
    active: Kernel | None = None  # when it draws or mutates; elsewhere it is pure
    grads: Mapping[str, Kernel] | None = None  # None: not implemented; empty: not differentiable
    decomposition: Kernel | None = None  # the kernel as a composite of simpler operators
    order: Rules | None = None  # in which its fresh results lie in memory; see `layouts.py`
    autocast: Cast | None = None
    formula: Kernel | None = None  # on symbolic arrays, by the kernel's names for its arguments
    operands: Operands | None = None  # how those reach a pointwise formula
    expression: tuple[str, Mapping[str, Any]] | None = None  # the kernel as text, and its names
    sets: Mode | None = None  # the switch that it sets to its last argument
    functional: Operator | None = None  # of a derived in-place or `out=` variant
    overwrites: Operator | None = None  # the write from which a functional variant is derived
    detail: Any = None  # the parameter of a structural primitive, such as an attribute's name
    signature: Schema | None = None  # in place of parsing `text`
    adapted: bool = False  # the kernel already takes the schema's arguments, in order
    complete: bool = False  # the kernel itself follows `order`, and the rule for quantized tensors
    origin: Operator | None = None  # of a variant that skips the dispatcher
    derived: dict[str, Any] = field(default_factory=dict, init=False)  # caches of variants

    caller: ClassVar[Callable[[Operator], Kernel]]  # the dispatcher's, which it installs

    def __repr__(self) -> str:
        return f"<operator {self.text}>"

    def __post_init__(self) -> None:
        self.full_name = self.text.partition("(")[0]
        self.name = self.full_name.partition(".")[0]

    def refuse(self, reason: str) -> DeclarationError:
        return DeclarationError(f"operator {self.full_name}: {reason}")

    @cached_property
    def schema(self) -> Schema:
        """The declared schema, with the facts that it understates put right."""
        schema = self.signature or parse_schema(self.text)
        unknown = {self.aliases, *self.mutates} - {None, *(p.name for p in schema.parameters)}
        if unknown:
            raise self.refuse(f"it has no parameter {unknown.pop()}")

        def corrected(argument: Argument, aliased: bool) -> Argument:
            aliases = argument.aliases | {"hidden"} if aliased else argument.aliases
            written = argument.written or argument.name in self.mutates
            return replace(argument, aliases=aliases, written=written)

        if not (self.aliases or self.mutates):
            return schema
        return replace(
            schema,
            parameters=tuple(corrected(p, p.name == self.aliases) for p in schema.parameters),
            results=tuple(corrected(r, self.aliases is not None) for r in schema.results),
        )

    @property
    def takes_arrays(self) -> bool:
        return self.kind not in (Kind.COMPOSITE, Kind.PRIMITIVE)

    @cached_property
    def is_dispatched(self) -> bool:
        """Whether autograd, autocast and `__torch_function__` have a say in its calls."""
        if self.kind is Kind.PRIMITIVE or self.origin:
            return False
        gives_tensors = any(types.TENSOR in r.type.parts for r in self.schema.results)
        return gives_tensors or bool(self.written) or self.kind is Kind.COMPOSITE

    @cached_property
    def tensor_positions(self) -> tuple[int, ...]:
        parameters = enumerate(self.schema.parameters)
        return tuple(i for i, p in parameters if types.TENSOR in p.type.parts)

    @cached_property
    def written(self) -> tuple[int, ...]:
        return tuple(i for i, p in enumerate(self.schema.parameters) if p.written)

    @cached_property
    def sources(self) -> tuple[int | None, ...]:
        """For each result, the position of the argument that it may alias."""
        parameters = list(enumerate(self.schema.parameters))
        return tuple(
            next((i for i, p in parameters if p.aliases & result.aliases), None)
            for result in self.schema.results
        )

    @cached_property
    def slots(self) -> dict[str, tuple[int | None, Any]]:
        """For each parameter of the kernel: the schema's argument that fills it, or a default.

        They pair up by name where they can, so that one kernel serves several overloads.
        """
        declared = [p.name + "_" * keyword.iskeyword(p.name) for p in self.schema.parameters]
        parameters = inspect.signature(
            (self.operands and self.formula) or self.kernel
        ).parameters.values()
        found = {p.name: p for p in parameters if p.kind is not p.KEYWORD_ONLY}
        needed = [name for name in declared if name in found or name not in PLACEMENT]
        if set(needed) <= set(found):
            positions = {name: declared.index(name) for name in needed}
        elif len(declared) <= len(found):
            positions = {name: i for i, name in zip(range(len(declared)), found)}
        else:
            raise self.refuse(f"the schema pops {declared}, but the kernel takes {list(found)}")
        slots = {}
        for name, parameter in found.items():
            default = REQUIRED if parameter.default is parameter.empty else parameter.default
            if name == "generator" and name not in positions:
                default = None
            if name not in positions and default is REQUIRED:
                raise self.refuse(f"the schema pops nothing for the kernel's parameter {name}")
            slots[name] = positions.get(name), default
        return slots

    def named(self, args: Sequence[Any]) -> dict[str, Any]:
        return {
            name: default if i is None else args[i] for name, (i, default) in self.slots.items()
        }

    def adapt(self, kernel: Kernel) -> Kernel:
        """Make a function with the kernel's parameters callable with the schema's."""
        if self.adapted or self.expression or self.schema.variadic:
            return kernel
        slots = list(self.slots.values())
        if self.takes_arrays and "generator" in self.slots:
            kernel = self._with_generator(kernel, list(self.slots).index("generator"))
        if [i for i, _ in slots] == list(range(len(self.schema.parameters))):
            return kernel
        count, defaults = len(self.schema.parameters), tuple(default for _, default in slots)
        places = [count + at if i is None else i for at, (i, _) in enumerate(slots)]
        if len(places) < 2:  # where `itemgetter` would give no tuple
            return lambda *args: kernel(*[(args + defaults)[place] for place in places])
        pick = itemgetter(*places)
        return lambda *args: kernel(*pick(args + defaults))

    def _with_generator(self, kernel: Kernel, at: int) -> Kernel:
        # Kernels get the generator from here alone, so an untagged one has none to draw from.
        if Tag.nondeterministic_seeded not in self.tags:
            raise self.refuse("its kernel takes a generator, so it needs nondeterministic_seeded")
        return lambda *args: kernel(*args[:at], args[at] or default_generator, *args[at + 1 :])

    @cached_property
    def run(self) -> Kernel:
        """The kernel, taking the schema's arguments in order."""
        run = self.adapt(self.kernel)
        if len(self.schema.results) != 1 and not self.expression:
            run = self._counting_results(run)
        if self.complete:
            return run
        run = self._ordered(run, self.takes_arrays)
        has_rule = self.name in quantizer.RULES and self.takes_arrays
        return quantizer.following_rule(self.name, run) if has_rule else run

    @cached_property
    def decomposed(self) -> Kernel:
        """The decomposition, taking the schema's arguments in order."""
        assert self.decomposition
        return self._ordered(self.adapt(self.decomposition), on_arrays=False)

    def _ordered(self, kernel: Kernel, on_arrays: bool) -> Kernel:
        count = len(self.schema.results)
        return ordered(kernel, self.order, count, on_arrays) if self.order else kernel

    def _counting_results(self, kernel: Kernel) -> Kernel:
        return lambda *args: self.counted(kernel(*args))

    def counted(self, given: Any) -> Any:
        """What a kernel gave, if that is as many results as the schema declares."""
        declared = len(self.schema.results)
        if isinstance(given, (tuple, list)) and len(given) == declared > 0:
            return given
        if declared == 1 or (not declared and given is None):
            return given
        raise self.refuse(f"wrong stack effect: {declared} results declared, {given!r} given")

    def is_active(self, args: Sequence[Any]) -> bool:
        """Whether a call may draw or mutate. Arguments that are not known are `UNKNOWN`."""
        if self.active is None:
            return True
        named = dict(zip((p.name for p in self.schema.parameters), args))
        try:
            return bool(self.active(*(named[name] for name in parameter_names(self.active))))
        except LookupError:
            return True
