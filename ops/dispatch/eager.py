"""Calling operators from Python: from whatever arguments were given to a schema's."""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast
from weakref import WeakKeyDictionary

import numpy as np

from embervm.ops.core import dtypes, types
from embervm.ops.core.generator import Generator
from embervm.ops.core.modes import state
from embervm.ops.core.tensor import Size, Tensor, adopt
from embervm.ops.core.types import Type
from embervm.ops.dispatch.dispatcher import caller
from embervm.ops.registry.binding import Binding, Source, is_repeated
from embervm.ops.registry.operator import Operator
from embervm.ops.registry.schema import OPAQUE_TYPES, Argument
from embervm.ops.registry.variants import once_per_operator
from embervm.ops.symbolic.dims import Dim

Convert = Callable[[Any], Any]

# The first match wins, so bool and the constants stand before int.
CLASS_TYPES: dict[Any, Type] = {
    Tensor: types.TENSOR,
    np.ndarray: types.TENSOR,
    type(None): types.NONE,
    dtypes.dtype: types.DTYPE,
    dtypes.layout: types.LAYOUT,
    dtypes.memory_format: types.MEMORY_FORMAT,
    bool: types.BOOL,
    np.bool_: types.BOOL,
    int: types.INT,
    np.integer: types.INT,
    Dim: types.INT,
    float: types.FLOAT,
    np.floating: types.FLOAT,
    complex: types.COMPLEX,
    np.complexfloating: types.COMPLEX,
    str: types.STR,
    dtypes.device: types.DEVICE,
    Generator: types.GENERATOR,
}
_SEQUENCES = (list, tuple, range)
_derived_types: WeakKeyDictionary[type, Type | None] = WeakKeyDictionary()


def class_type(cls: Any) -> Type | None:
    """The type of a class's instances, for classes that hold no other values."""
    try:
        return CLASS_TYPES.get(cls) or _derived_types[cls]
    except KeyError:
        bases = (type_ for base, type_ in CLASS_TYPES.items() if issubclass(cls, base))
        found = next(bases, None) or OPAQUE_TYPES.get(getattr(cls, "qualified_name", ""))
        return _derived_types.setdefault(cls, found)


def form_of(value: Any) -> Any:
    """All that overload resolution needs to know about an argument, cheaply."""
    if isinstance(value, _SEQUENCES):
        return frozenset(map(form_of, value))
    return type(value)


def form_type(form: Any) -> Type:
    if isinstance(form, frozenset):
        return types.list_of(types.union_of(*map(form_type, form)))
    return class_type(form) or types.generic(form.__name__)


def to_number(value: Any) -> Any:
    return value.item() if isinstance(value, (Tensor, np.ndarray, np.generic)) else value


def _to_int(value: Any) -> int:
    number = to_number(value)
    if not isinstance(number, int | Dim):
        raise TypeError(f"expected an integer, but got {number!r}")
    return cast(int, number)


def _to_layout(value: int) -> int:
    if value != dtypes.strided:
        raise NotImplementedError(f"every tensor is dense, so the layout cannot be {value}")
    return value


_CONVERTERS: dict[Type, Convert] = {
    types.TENSOR: lambda value: value if isinstance(value, Tensor) else adopt(value),
    types.INT: lambda value: +_to_int(value),
    types.FLOAT: float,
    types.COMPLEX: complex,
    types.BOOL: bool,
    types.NUMBER: to_number,
    types.DEVICE: dtypes.device,
    types.LAYOUT: _to_layout,
}
_READY = {Tensor, type(None), bool, int, float, complex, str, dtypes.dtype, dtypes.device, Dim}


def number_for(tensor: Tensor, wanted: Type) -> Any:
    """What a tensor means where a number is wanted."""
    return _CONVERTERS[wanted](tensor)


def _unless_traced(convert: Convert) -> Convert:
    """A tracer converts tensors to numbers itself, so that it knows where they came from."""
    return lambda value: value if isinstance(value, Tensor) and state.tracer else convert(value)


def _converter(form: Any, wanted: Type) -> Convert | None:
    """None if values of this form are already what `wanted` means."""
    is_ready = form in _READY or (isinstance(form, type) and issubclass(form, Tensor))
    if is_ready and types.is_subtype(form_type(form), wanted):
        return None
    wanted = types.without(wanted, types.NONE)
    if not isinstance(form, frozenset):
        convert = _CONVERTERS.get(wanted)
        return _unless_traced(convert) if convert and class_type(form) is types.TENSOR else convert
    if wanted.name != "List":
        return None
    items = {item: _converter(item, wanted.args[0]) for item in form if item is not type(None)}
    if not any(items.values()):
        return list
    return lambda values: [(items.get(form_of(v)) or _same)(v) for v in values]


def _same(value: Any) -> Any:
    return value


@once_per_operator
def result_tuple(operator: Operator) -> Any:
    """The named tuple class for an operator with several named results, if it is one."""
    names = [result.name for result in operator.schema.results]
    if len(names) < 2 or not all(names):
        return None
    return namedtuple(operator.name.partition("::")[2], names, rename=True)


_PYTHON_RESULTS: dict[Type, Convert] = {
    types.list_of(types.TENSOR): tuple,
    types.list_of(types.optional(types.TENSOR)): tuple,
    types.list_of(types.INT): Size,
    types.DTYPE: dtypes.dtype.by_code.__getitem__,
}


def _finisher(operator: Operator) -> Convert | None:
    results = operator.schema.results
    if named := result_tuple(operator):
        make: Convert = named._make
        return make
    if operator.full_name == "aten::stride":  # the one list of ints that is no Size
        return tuple
    return _PYTHON_RESULTS.get(results[0].type) if len(results) == 1 else None


def _fetcher(
    parameter: Argument, source: Source, wanted: Type, forms: Mapping[Any, Any]
) -> Callable[[Sequence[Any], Mapping[str, Any]], Any]:
    if source is None:
        return lambda args, keywords: parameter.default
    if isinstance(source, slice):
        if all(form is int for at, form in forms.items() if type(at) is int and at >= source.start):
            return lambda args, keywords: list(args[source])
        to_int = _unless_traced(_to_int) if types.TENSOR in map(form_type, forms.values()) else None
        return lambda args, keywords: list(map(to_int or _to_int, args[source]))
    form = forms[source]
    convert = _converter(form, wanted) or _same
    if is_repeated(form_type(form), parameter):
        items, length = _converter(frozenset({form}), wanted) or _same, parameter.length or 1
        convert = lambda value: items([value] * length)  # noqa: E731
    if isinstance(source, str):
        return lambda args, keywords: convert(keywords[source])
    if convert is _same:
        return lambda args, keywords: args[source]
    return lambda args, keywords: convert(args[source])


def _traceable_caller(operator: Operator) -> Callable[..., Any]:
    """From Python, a tracer also hears the operators that no dispatch layer applies to."""
    call = caller(operator)
    if operator.is_dispatched:
        return call
    return lambda *args: state.tracer.operate(operator, args) if state.tracer else call(*args)


def plan_call(binding: Binding, forms: Mapping[Any, Any]) -> Callable[[Any, Any], Any]:
    """A function of (args, keywords) for calls whose arguments have `forms`, by source."""
    operator = binding.operator
    call = plain = _traceable_caller(operator)
    if finish := _finisher(operator):
        call = lambda *args: finish(plain(*args))  # noqa: E731
    parameters = operator.schema.parameters
    bound = list(zip(parameters, binding.sources, binding.parameter_types))
    count = len(forms)
    if all(source == i for i, source in enumerate(binding.sources[:count])):
        defaults = tuple(parameter.default for parameter in parameters[count:])
        converted = [
            (i, _fetcher(parameter, i, wanted, forms))
            for i, (parameter, _, wanted) in enumerate(bound[:count])
            if parameter.length or _converter(forms[i], wanted)
        ]

        def call_in_order(args: Any, keywords: Any) -> Any:
            values = [*args, *defaults]
            for i, fetch in converted:
                values[i] = fetch(args, keywords)
            return call(*values)

        return call_in_order if converted else lambda args, keywords: call(*args + defaults)
    fetchers = [_fetcher(*entry, forms) for entry in bound]
    return lambda args, keywords: call(*[fetch(args, keywords) for fetch in fetchers])
