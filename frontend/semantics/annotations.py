"""Annotations, as Python objects or as syntax, to types."""

from __future__ import annotations

import ast
import collections.abc
import enum
import typing
from collections.abc import Sequence
from types import NoneType, UnionType
from typing import Any

from embervm.frontend.semantics.definition import spelled
from embervm.frontend.semantics.foreign import native
from embervm.frontend.semantics.scope import BROADCASTING_LISTS, BroadcastingList, Scope
from embervm.frontend.syntax import parse_expression
from embervm.ops.core import types
from embervm.ops.core.tensor import Size
from embervm.ops.core.types import Type
from embervm.ops.dispatch.eager import class_type
from embervm.ops.kernels.shape.legacy_types import TensorType
from embervm.vm.ir.objects import Future
from embervm.vm.ir.source import CompileError, Source


class Vague(CompileError):
    """An annotation such as a bare `list` or a TypeVar, which only a call's arguments complete."""


_PLAIN: dict[object, Type] = {
    NoneType: types.NONE,
    Any: types.ANY,
    object: types.ANY,
    Size: types.list_of(types.INT),
}
# The name of each generic, and how many arguments it takes.
_GENERICS: dict[object, tuple[str, int | None]] = {
    list: ("List", 1),
    collections.abc.Sequence: ("List", 1),
    collections.abc.MutableSequence: ("List", 1),
    collections.abc.Iterable: ("List", 1),
    set: ("Set", 1),
    frozenset: ("Set", 1),
    dict: ("Dict", 2),
    collections.abc.Mapping: ("Dict", 2),
    collections.OrderedDict: ("Dict", 2),
    tuple: ("Tuple", None),
    Future: ("Future", 1),
    collections.abc.Iterable: ("Iterable", 1),
    collections.abc.Callable: ("Callable", 2),
    typing.Union: ("Union", None),
    UnionType: ("Union", None),
    typing.Optional: ("Optional", 1),
    typing.Final: ("Final", 1),
    typing.Annotated: ("Final", None),
    typing.Literal: ("Literal", None),
}


def _head(annotation: object) -> object:
    is_special = annotation is typing.Optional or annotation is typing.Final
    return annotation if is_special else typing.get_origin(annotation) or annotation


def generic_name(annotation: object) -> str | None:
    head = _head(native(annotation))
    return _GENERICS[head][0] if isinstance(head, typing.Hashable) and head in _GENERICS else None


def _apply(head: object, args: Sequence[object], scope: Scope) -> Type:
    """`args` are annotations in any form, or `...`, or the list of a Callable's parameters."""
    if generic_name(head) is None:
        raise CompileError(f"{head!r} is not a generic type that scripts know")
    name, count = _GENERICS[_head(native(head))]
    if count not in (None, len(args)):
        raise CompileError(f"{name} takes {count} type arguments, but has {len(args)}")
    if name == "Literal":
        return types.union_of(*(resolve(type(getattr(a, "value", a)), scope) for a in args))
    if name == "Final":
        return resolve(args[0], scope)
    if name == "Callable":
        parameters = getattr(args[0], "elts", args[0])
        if not isinstance(parameters, list):
            raise Vague("Callable needs the types of its parameters, as in Callable[[int], int]")
        return types.callable_of([resolve(p, scope) for p in parameters], resolve(args[1], scope))
    if name == "Tuple" and len(args) == 2 and getattr(args[1], "value", args[1]) is ...:
        return types.list_of(resolve(args[0], scope))  # its length is not static
    resolved = [resolve(arg, scope) for arg in args]
    if name == "Optional":
        return types.optional(*resolved)
    return Type(name).with_args(tuple(resolved))


def alternatives(node: ast.expr) -> list[ast.expr]:
    """The operands of `a | b | c`, which leans left and may be of any length."""
    found = []
    while isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitOr):
        found.append(node.right)
        node = node.left
    return [node, *reversed(found)]


def broadcast_length(annotation: object) -> int | None:
    """The N of `BroadcastingListN[T]`. It is known by its spelling, as in TorchScript."""
    match annotation:
        case ast.Subscript(ast.Name(name) | ast.Attribute(_, name)) if name in BROADCASTING_LISTS:
            return BROADCASTING_LISTS[name].length
    notes = getattr(annotation, "__metadata__", ())
    return next((note.length for note in notes if isinstance(note, BroadcastingList)), None)


def static_value(node: ast.expr, scope: Scope) -> Any:
    """The object that a dotted name stands for."""
    try:
        if isinstance(node, ast.Name):
            return scope.lookup(node.id)
        if isinstance(node, ast.Attribute):
            return scope.member(static_value(node.value, scope), node.attr)
    except (KeyError, AttributeError):
        pass
    raise CompileError(f"unknown type name '{spelled(node)}'")


def resolve(annotation: object, scope: Scope) -> Type:
    """The type that an annotation means. Errors carry no position; the caller knows it."""
    type_ = _resolved(annotation, scope)
    if type_.excess:
        raise CompileError(type_.excess)
    return type_


def _resolved(annotation: object, scope: Scope) -> Type:
    match annotation := native(annotation):
        case Type():
            return annotation
        case str():
            return resolve(parse_expression(Source(annotation.strip(), "<annotation>")), scope)
        case typing.ForwardRef():
            return resolve(annotation.__forward_arg__, scope)
        case ast.Constant(value):
            return resolve(value, scope)
        case ast.BinOp(_, ast.BitOr()):
            return types.union_of(*(resolve(part, scope) for part in alternatives(annotation)))
        case ast.Subscript(_, index) if broadcast_length(annotation):
            return types.list_of(resolve(index, scope))
        case ast.Subscript(head, index):
            args = index.elts if isinstance(index, ast.Tuple) else [index]
            return _apply(static_value(head, scope), args, scope)
        case ast.Call(ast.Name("type"), [ast.Constant(None)]):
            return types.NONE
        case ast.expr():
            return resolve(static_value(annotation, scope), scope)
    if hasattr(annotation, "__args__"):
        return _apply(annotation, typing.get_args(annotation), scope)
    if name := generic_name(annotation):
        raise Vague(f"{name} needs its type arguments, in square brackets")
    if isinstance(annotation, typing.TypeVar):
        raise Vague(f"the type variable {annotation} can be used in a helper only; name a type")
    if isinstance(annotation, typing.NewType):
        return resolve(annotation.__supertype__, scope)
    if isinstance(annotation, TensorType):
        return types.TENSOR
    if annotation is None:
        return types.NONE
    if isinstance(annotation, type):
        if annotation in _PLAIN:
            return _PLAIN[annotation]
        builtin = None if isinstance(annotation, enum.EnumMeta) else class_type(annotation)
        return builtin or scope.type_of_class(annotation)
    raise CompileError(f"{annotation!r} is not a type")
