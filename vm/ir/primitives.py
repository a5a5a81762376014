"""Structural primitives: operators whose schema is made for each use.

Building and taking apart values, attributes, cells and casts have no one schema. Each is a rule
from a detail and the input types to an ordinary `Operator`, so the verifier, the passes and the
engines need no cases for them. In a rule's text the inputs are `a0`, `a1`...; `detail` is itself.

An archive's casts are taken on trust, so an input may be any value that a script can hold. A text
must then fail, or give another such value. None calls an input, or reads a method from one.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from embervm.ops.core import limits, types
from embervm.ops.core.tensor import box, map_tensors, unbox
from embervm.ops.core.types import ANY, BOOL, CELL, Type
from embervm.ops.dispatch import instances
from embervm.ops.dispatch.instances import is_instance
from embervm.ops.registry.operator import Heap, Kernel, Kind, Operator, Tag
from embervm.ops.registry.schema import Argument, Schema
from embervm.vm.ir.graph import Value
from embervm.vm.ir.objects import ClassType, Closure, Future, ScriptObject
from embervm.vm.ir.source import Position

UNINITIALIZED = instances.UNINITIALIZED

_TOTAL = frozenset({Tag.never_raises})
_MOVES = frozenset({Tag.never_raises, Tag.moves_values})
_OPAQUE = (Heap.EVERYTHING,)


class Rule(NamedTuple):
    text: str
    results: Sequence[Type]
    takes: Sequence[Type] | None = None  # by default, the types that it was made for
    tags: frozenset[Tag] = _MOVES
    reads: Iterable[Hashable] = ()
    writes: Iterable[Hashable] = ()


def _unpack(items: list[Any], count: int) -> list[Any]:
    if len(items) != count:
        raise ValueError(f"expected {count} values to unpack, but the list has {len(items)}")
    return items


def _to_list(tensor: Any, wanted: Type) -> Any:
    depth = 0
    while wanted.name == "List":
        depth, wanted = depth + 1, wanted.args[0]
    if depth != tensor.ndim or not is_instance(tensor._array.dtype.type(0).item(), wanted):
        raise RuntimeError(
            f"tolist() was annotated with {depth} dimensions of {wanted}, "
            f"but the tensor has {tensor.ndim} of {tensor.dtype}"
        )
    return tensor.tolist()


_NAMES: dict[str, Any] = {
    "Closure": Closure,
    "Future": Future,
    "ScriptObject": ScriptObject,
    "box": box,
    "checkpoint": limits.checkpoint,
    "handle": limits.handle,
    "is_instance": is_instance,
    "map_tensors": map_tensors,
    "ndarray": np.ndarray,
    "to_list": _to_list,
    "unbox": unbox,
    "unpack": _unpack,
}


def _all(inputs: Sequence[Type], start: int = 0) -> str:
    return "".join(f"a{i}, " for i in range(start, len(inputs)))


def _spread(text: str, results: Sequence[Type], **facts: Any) -> Rule:
    """A rule whose text gives a sequence, one item for each result."""
    return Rule(f"{text}[0]" if len(results) == 1 else text, results, **facts)


def _tuple(detail: Type, inputs: Sequence[Type]) -> Rule:
    if isinstance(detail, types.NamedTupleType):
        return Rule(f"detail.python_class({_all(inputs)})", [detail], detail.args, _TOTAL)
    return Rule(f"({_all(inputs)})", [detail], detail.args)


def _dict(detail: Type, inputs: Sequence[Type]) -> Rule:
    entries = ", ".join(f"a{i}: a{i + 1}" for i in range(0, len(inputs), 2))
    return Rule(f"{{{entries}}}", [detail], detail.args * (len(inputs) // 2), _TOTAL)


def _attribute(owner: Type, name: str) -> Type:
    assert isinstance(owner, ClassType)
    return owner.attributes[name]


def _method(name: str, inputs: Sequence[Type]) -> Rule:
    assert isinstance(inputs[0], ClassType)
    method = inputs[0].method(name)
    assert method
    return Rule("Closure(a0._script_type.method(detail), a0)", [method.type(1)], tags=_TOTAL)


def _apply(detail: None, inputs: Sequence[Type]) -> Rule:
    *takes, result = inputs[0].args
    text = f"a0._apply_in_script({_all(inputs, 1)})"
    return Rule(text, [result], [inputs[0], *takes], frozenset(), (), _OPAQUE)


def _exception(cls: type, inputs: Sequence[Type]) -> Rule:
    """A SyntaxError's second argument is left out: it names a file for tracebacks to read."""
    given = inputs[:1] if issubclass(cls, SyntaxError) else inputs
    return Rule(f"detail({_all(given)})", [types.EXCEPTION], tags=frozenset())


def _unbox(detail: None, inputs: Sequence[Type]) -> Rule:
    texts = {types.TENSOR: "a0._array", types.list_of(types.TENSOR): "[t._array for t in a0]"}
    return Rule(texts.get(inputs[0], "unbox(a0)"), [types.as_arrays(inputs[0])], tags=_TOTAL)


def _box(detail: Type, inputs: Sequence[Type]) -> Rule:
    text = "box(a0)" if detail is types.TENSOR else "map_tensors(a0, box, ndarray)"
    return Rule(text, [detail], [types.as_arrays(detail)], _TOTAL)


RULES: dict[str, Callable[[Any, Sequence[Type]], Rule]] = {
    # The detail of a constructor is the type that it builds.
    "ListConstruct": lambda list_, i: Rule(f"[{_all(i)}]", [list_], list_.args * len(i)),
    "SetConstruct": lambda set_, i: Rule(f"set(({_all(i)}))", [set_], set_.args * len(i), _TOTAL),
    "DictConstruct": _dict,
    "TupleConstruct": _tuple,
    "TupleUnpack": lambda _, i: _spread("a0", i[0].args),
    "TupleIndex": lambda index, i: Rule("a0[detail]", [i[0].args[index]]),
    "ListUnpack": lambda count, i: _spread(
        "tuple(unpack(a0, detail))", i[0].args * count, tags=frozenset({Tag.moves_values})
    ),
    "zip": lambda _, i: Rule(
        f"zip({_all(i[:-1])}strict=a{len(i) - 1})",
        [types.generic("Iterable", types.tuple_of(*(items.args[0] for items in i[:-1])))],
        [*i[:-1], BOOL],
    ),
    "CreateObject": lambda cls, _: Rule("ScriptObject(detail)", [cls], tags=_TOTAL),
    "GetAttr": lambda name, i: Rule(
        "a0.slots[detail]", [_attribute(i[0], name)], tags=_TOTAL, reads=[name]
    ),
    "SetAttr": lambda name, i: Rule(
        "a0.slots.__setitem__(detail, a1)", [], [i[0], _attribute(i[0], name)], _TOTAL, (), [name]
    ),
    "EnumName": lambda _, i: Rule("a0._name_", [types.STR], tags=_TOTAL),
    "EnumValue": lambda type_, i: Rule("a0._value_", [type_], tags=_TOTAL),
    "unchecked_cast": lambda type_, i: Rule("a0", [type_]),
    "is_none": lambda _, i: Rule("a0 is None", [BOOL]),
    "isinstance": lambda type_, i: Rule("is_instance(a0, detail)", [BOOL], tags=_TOTAL),
    "has_items": lambda _, i: Rule("not not a0", [BOOL]),  # of a range or a list
    "tolist": lambda type_, i: Rule("to_list(a0, detail)", [type_], tags=frozenset()),
    # A variable that handlers or closures see lives in a cell.
    "Cell": lambda _, i: Rule("[None]", [CELL], tags=_TOTAL),
    "CellGet": lambda type_, i: Rule("a0[0]", [type_], [CELL], _TOTAL, [Heap.CELLS]),
    "CellSet": lambda _, i: Rule(
        "a0.__setitem__(0, a1)", [], [CELL, ANY], _TOTAL, (), [Heap.CELLS]
    ),
    "Closure": lambda function, i: Rule(
        f"Closure(detail, {_all(i)})", [function.type(len(i))], tags=_TOTAL
    ),
    "Method": _method,
    "Apply": _apply,
    # The detail is a callable with a `result` type.
    "PythonCall": lambda callee, i: Rule(
        f"detail({_all(i)})", [callee.result], None, frozenset(), (), _OPAQUE
    ),
    "Future": lambda _, i: Rule("Future(a0)", [types.generic("Future", i[0])], tags=_TOTAL),
    "Wait": lambda _, i: Rule("a0.wait()", i[0].args, tags=_TOTAL),
    "Exception": _exception,
    "matches": lambda classes, i: Rule("isinstance(a0, detail)", [BOOL], tags=_TOTAL),
    "Checkpoint": lambda _, i: Rule(f"checkpoint({_all(i)})", [], None, frozenset(), (), _OPAQUE),
    "Handle": lambda _, i: Rule("handle(a0)", [], None, frozenset(), (), _OPAQUE),
    "box": _box,
    "unbox": _unbox,
}


@cache
def _kernel_maker(text: str, count: int) -> Callable[[Any], Kernel]:
    source = f"lambda detail: lambda {_all([ANY] * count)}: {text}"
    maker: Callable[[Any], Kernel] = eval(source, dict(_NAMES))
    return maker


def generated(
    name: str,
    kernel: Kernel,
    kind: Kind,
    takes: Sequence[Type],
    results: Sequence[Type],
    **facts: Any,
) -> Operator:
    """An operator that is in no table, but is made for one place. Its inputs are `a0`, `a1`..."""
    operator = Operator(name, kernel, kind, adapted=True, **facts)
    parameters = tuple([Argument(f"a{i}", type_) for i, type_ in enumerate(takes)])
    operator.schema = Schema(name, parameters, tuple([Argument("", type_) for type_ in results]))
    return operator


def primitive(name: str, inputs: Sequence[Type], detail: Any = None) -> Operator:
    rule = RULES[name](detail, inputs)
    return generated(
        f"prim::{name}",
        _kernel_maker(rule.text, len(inputs))(detail),
        Kind.PRIMITIVE,
        inputs if rule.takes is None else rule.takes,
        rule.results,
        tags=rule.tags,
        reads=frozenset(rule.reads),
        writes=frozenset(rule.writes),
        expression=(rule.text, _NAMES),
        detail=detail,
    )


def is_structural(operator: Operator) -> bool:
    return operator.expression is not None and operator.expression[1] is _NAMES


def at_method_call(position: Position, receiver: Value) -> Position:
    """The place of a call, with the attributes that lead to its receiver if that is a module."""
    names: list[str] = []
    while receiver.type.is_module:
        if getter := receiver.made_by("prim::GetAttr"):
            names.append(getter.detail.detail)
        elif not (getter := receiver.made_by("prim::unchecked_cast")):
            names += [f"<{receiver.type.name.rpartition('.')[2]}>"] * bool(receiver.node)
            break
        receiver = getter.inputs[0]
    return position._replace(submodule=".".join(reversed(names)))
