"""Users' own operators: a schema, and a function on NumPy arrays."""

from __future__ import annotations

import inspect
import keyword
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from embervm import ops
from embervm.ops.core import types
from embervm.ops.core.dtypes import Array
from embervm.ops.core.tensor import adopt, map_tensors
from embervm.ops.dispatch.checked import results_of
from embervm.ops.dispatch.eager import to_number
from embervm.ops.dispatch.functions import Namespace, OpFunction, function_named
from embervm.ops.dispatch.instances import is_instance
from embervm.ops.registry import table
from embervm.ops.registry.declarations import check_declaration
from embervm.ops.registry.operator import Heap, Kernel, Operator, Tag
from embervm.ops.registry.schema import Argument, Schema, parse_schema

__all__ = ["operator"]

_declared: dict[str, _Checked] = {}  # by full name


def operator(
    schema: str, *, grads: Mapping[str, Kernel] | None = None, tags: Iterable[Tag] = ()
) -> Callable[[Kernel], OpFunction]:
    """Declare the decorated function as an operator, and return `embervm.ops.NAMESPACE.NAME`.

    `schema` is in PyTorch's notation. The function gets an array for each tensor, and returns
    arrays. `grads` maps a parameter's name to a function on Tensors that gives its gradient.
    """
    parsed = parse_schema(schema)

    def declare(function: Kernel) -> OpFunction:
        kernel = _Checked(schema, parsed, function, grads, frozenset(tags))
        declared = kernel.operator
        namespace, _, name = declared.name.partition("::")
        _check_namespace(declared, namespace)
        check_declaration(declared)
        if previous := _declared.get(declared.full_name):
            table.remove(previous.operator)
            previous.retire(kernel)
        _declared[declared.full_name] = kernel
        table.add(declared)
        packet: OpFunction = getattr(getattr(ops, namespace), name)
        for binding in (packet, function_named(declared.name), function_named(declared.full_name)):
            binding.forget_plans()
        return packet

    return declare


def _check_namespace(declared: Operator, namespace: str) -> None:
    prefix = f"{namespace}::"
    if any(name.startswith(prefix) for name in _declared):
        return
    if not isinstance(getattr(ops, namespace, None), Namespace | None):
        raise declared.refuse(f"'{namespace}' is a module of embervm.ops; choose another namespace")
    if any(name.startswith(prefix) for name in table.names()):
        raise declared.refuse(f"the namespace '{namespace}' is built in; choose one of your own")


def _arrays_in(value: object) -> list[Array]:
    found: list[Array] = []
    map_tensors(value, found.append, np.ndarray)
    return found


def _read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


def _shares(array: Array, others: Iterable[Array]) -> bool:
    return any(np.may_share_memory(array, other) for other in others)


class _Checked:
    """The kernel of a user's operator. Every engine calls it, so every call is checked."""

    def __init__(
        self,
        text: str,
        schema: Schema,
        function: Kernel,
        grads: Mapping[str, Kernel] | None,
        tags: frozenset[Tag],
    ) -> None:
        # Nothing is known of the function, so no call is folded, merged or dropped.
        tags, outside = tags | {Tag.dynamic_output_shape}, frozenset({Heap.OUTSIDE})
        self.operator = Operator(
            text, self, tags=tags, reads=outside, writes=outside, grads=grads, adapted=True
        )
        self.schema, self.function = schema, function
        self.successor: _Checked | None = None
        self.keywords = [p.name for p in schema.parameters if p.keyword_only]
        self.positional = len(schema.parameters) - len(self.keywords)
        self._check_declaration()
        names = [p.name + "_" * keyword.iskeyword(p.name) for p in schema.parameters]
        self.__signature__ = inspect.Signature(
            [inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in names]
        )
        self.__annotations__ = getattr(function, "__annotations__", {})

    def _check_declaration(self) -> None:
        refuse, parameters = self.operator.refuse, self.schema.parameters
        if self.operator.tags - {Tag.dynamic_output_shape, Tag.nondeterministic_seeded}:
            raise refuse("its tags can only be nondeterministic_seeded and dynamic_output_shape")
        if self.schema.variadic or any(a.type.is_open for a in (*parameters, *self.schema.results)):
            raise refuse("its schema must give each parameter and result a definite type")
        if len({parameter.name for parameter in parameters}) < len(parameters):
            raise refuse("two of its parameters have the same name")
        for result, source in zip(self.schema.results, self.operator.sources):
            if result.aliases and source is None:
                raise refuse("a result has an alias annotation that no parameter has")
        try:
            signature = inspect.signature(self.function)
            signature.bind(*parameters[: self.positional], **dict.fromkeys(self.keywords))
        except ValueError:
            pass  # some built-in functions do not tell their signature
        except TypeError as reason:
            raise refuse(f"its function does not take the schema's parameters: {reason}") from None

    def retire(self, successor: _Checked) -> None:
        """Code that is already compiled keeps this kernel, which then hands its calls on."""
        self.successor = successor
        self.operator.grads = successor.operator.grads

    def __call__(self, *args: object) -> object:
        if self.successor:
            if self.successor.schema != self.schema:
                raise self.operator.refuse(
                    "its schema has changed; script or load its caller again"
                )
            return self.successor(*args)
        given = [
            arg if parameter.written else map_tensors(arg, _read_only, np.ndarray)
            for parameter, arg in zip(self.schema.parameters, args)
        ]
        try:
            returned = self.function(
                *given[: self.positional], **dict(zip(self.keywords, given[self.positional :]))
            )
        except ValueError as error:
            if "read-only" not in str(error):
                raise
            raise self.operator.refuse(
                f"it needs to write to an argument that its schema does not mark: {error}"
            ) from error
        taken, returned = _arrays_in(args), self.operator.counted(returned)
        results = [
            self._checked(declared, result, None if source is None else args[source], taken)
            for declared, source, result in zip(
                self.schema.results, self.operator.sources, results_of(self.operator, returned)
            )
        ]
        return results[0] if len(results) == 1 else tuple(results) or None

    def _checked(
        self, declared: Argument, result: object, source: object, taken: list[Array]
    ) -> object:
        """One result as the engines need it. `taken` has the arrays that a fresh one must avoid."""
        refuse = self.operator.refuse

        def fresh(array: Array) -> Array:
            if _shares(array, taken):
                raise refuse(
                    "its result must be fresh, but shares memory with an input or another "
                    "result; return a copy, or declare the alias"
                )
            taken.append(array := adopt(array)._array)
            return array if array.flags.writeable else array.copy()

        def viewed(array: Array) -> Array:
            owners = _arrays_in(source)
            if declared.written and not any(array is owner for owner in owners):
                raise refuse("it must return the array that it wrote to")
            if array.size and not (_shares(array, owners) and min(array.strides, default=0) >= 0):
                raise refuse("its result must be a view of its input, without negative strides")
            view = array.view(np.ndarray)
            view.flags.writeable = all(owner.flags.writeable for owner in owners)
            return view

        given = type(result).__name__
        if types.TENSOR in declared.type.parts:
            try:
                change = fresh if source is None else viewed
                result = map_tensors(result, change, np.ndarray | np.generic)
            except TypeError as reason:
                raise refuse(str(reason)) from None
        else:
            result = map_tensors(result, to_number, np.generic)
        if not is_instance(result, types.as_arrays(declared.type)):
            advice = "; a tensor is returned as an array" * (types.TENSOR in declared.type.parts)
            raise refuse(f"it declares {declared.type}, but gave {given}{advice}")
        return result
