"""Whether one compiled module can take another's place, though each has a class of its own."""

from __future__ import annotations

import re

from embervm.frontend.scripting.modules import ModuleType
from embervm.ops.core.tensor import Tensor
from embervm.ops.core.types import Type
from embervm.vm.ir.graph import NodeKind, walk
from embervm.vm.ir.objects import ClassType, InterfaceType
from embervm.vm.runtime.function import Function

_MANGLING = re.compile(r"___torch_mangle_\d+\.")


def _code(method: Function | None) -> list[object]:
    found: list[object] = []
    for function in method.reachable() if method else ():
        found.append(_MANGLING.sub("", str(function.graph)))
        constants = (
            n.detail for n in walk(function.graph.body.nodes) if n.kind is NodeKind.CONSTANT
        )
        found += [t._array.tobytes() for t in constants if isinstance(t, Tensor)]
    return found


def _has_same_code(ours: ClassType, other: ClassType) -> bool:
    if isinstance(ours, ModuleType) and isinstance(other, ModuleType):
        return ours.behaviour == other.behaviour
    return all(_code(method) == _code(other.method(name)) for name, method in ours.methods.items())


def _is_concrete_module(type_: Type) -> bool:
    return type_.is_module and not isinstance(type_, InterfaceType)


def _difference(ours: Type, other: Type, pairs: list[tuple[ClassType, ClassType]]) -> str | None:
    if ours is other:
        return None
    if not (isinstance(ours, ClassType) and isinstance(other, ClassType)):
        return f"its type is {other}, not {ours}"
    if ours.short_name != other.short_name or not (_is_concrete_module(ours) and other.is_module):
        return f"its class is {other.short_name}, not {ours.short_name}"
    if strange := ours.attributes.keys() ^ other.attributes.keys():
        return f"only one of the two has the attribute '{min(strange)}'"
    for name in ours.constants.keys() | other.constants.keys():
        wanted, found = (repr(cls.constants.get(name)) for cls in (ours, other))
        if found != wanted:
            return f"its constant '{name}' is {found}, not {wanted}"
    for name, type_ in ours.attributes.items():
        if reason := _difference(type_, other.attributes[name], pairs):
            return f"in '{name}', {reason}"
    if (ours.submodules, ours.parameters, ours.buffers) != (
        other.submodules,
        other.parameters,
        other.buffers,
    ):
        return "its members differ in their order or their kinds"
    pairs.append((ours, other))
    return None if _has_same_code(ours, other) else "its code differs"


def admit(ours: Type, other: Type) -> None:
    """Let the code of one module class run on instances of another; TypeError if they differ."""
    pairs: list[tuple[ClassType, ClassType]] = []
    if reason := _difference(ours, other, pairs):
        raise TypeError(f"can only be replaced by its like, but {reason}")
    for declared, like in pairs:
        declared.likes.add(like)
