"""Sample calls for every operator in the table.

Most operators accept arguments made up from their schema. For the others, a module in `samples/`
has a dict `SAMPLES` from an operator's name to a function that returns a list of `call(...)`.
"""

import importlib
import itertools
from functools import cache
from pathlib import Path

import numpy as np

import embervm
from embervm.ops.core import types
from embervm.ops.dispatch.eager import _fetcher, form_of, form_type
from embervm.ops.registry.binding import Mismatch, bind
from embervm.ops.registry.opaque import OpaqueType
from embervm.ops.registry.schema import REQUIRED


def call(*args, **keywords):
    return args, keywords


def floats(*shape, low=0.1, high=0.9, dtype=np.float32, seed=0):
    values = np.random.default_rng([seed, *shape]).uniform(low, high, shape)
    return embervm.from_numpy(np.array(values, dtype))


def integers(*shape, high=3, seed=0):
    return floats(*shape, low=0, high=high, dtype=np.int64, seed=seed)


def flags(*shape, seed=0):
    return embervm.from_numpy(integers(*shape, high=2, seed=seed).numpy().astype(bool))


@cache
def _written_samples():
    found = {}
    for path in sorted((Path(__file__).parent / "samples").glob("*.py")):
        for name, make in importlib.import_module(f"samples.{path.stem}").SAMPLES.items():
            found.setdefault(name if "::" in name else f"aten::{name}", []).append(make)
    return found


_PLAIN = {
    types.FLOAT: 0.5,
    types.NUMBER: 1,
    types.COMPLEX: 1 + 2j,
    types.BOOL: False,
    types.STR: "a",
    types.ANY: 1,
    types.NONE: None,
    types.GENERATOR: embervm.Generator(),
    types.DTYPE: embervm.float64,
    types.DEVICE: embervm.device("cpu"),
    types.LAYOUT: embervm.strided,
    types.MEMORY_FORMAT: embervm.contiguous_format,
}


def _made_up(type_, tensor, number, length=None):
    def part(item):
        return _made_up(item, tensor, number)

    match type_.name, type_.args:
        case "Tensor", _:
            return tensor()
        case "Union", options:
            return None if types.NONE in options else part(options[0])
        case "List" | "Iterable", [item]:
            return [part(item) for _ in range(length or 2)]
        case "Set", [item]:
            return {part(item)}
        case "Dict", [key, value]:
            return {part(key): part(value)}
        case "Tuple", items:
            return tuple(map(part, items))
    return _PLAIN.get(type_, number)


def _made_up_samples(operator):
    wanted = (part for parameter in operator.schema.parameters for part in parameter.type.parts)
    if any(isinstance(part, OpaqueType) for part in wanted):
        return
    seeds = itertools.count()
    for make, shape, number in itertools.product((floats, integers, flags), [(3, 3), (3,)], (1, 0)):

        def tensor(make=make, shape=shape):
            return make(*shape, seed=next(seeds))

        yield [
            _made_up(p.type, tensor, number, p.length) if p.default is REQUIRED else p.default
            for p in operator.schema.parameters
        ]


def _bound(operator, args, keywords):
    """The schema's arguments for a sample, or None if it is for another overload."""
    forms = {key: form_of(value) for key, value in [*enumerate(args), *keywords.items()]}
    if (operator.schema.variadic or not operator.is_dispatched) and not keywords:
        return list(args) if _is_exact(operator, args) else None
    try:
        positional = [form_type(forms[i]) for i in range(len(args))]
        binding = bind(operator, positional, {k: form_type(forms[k]) for k in keywords}, True)
    except Mismatch:
        return None
    bound = zip(operator.schema.parameters, binding.sources, binding.parameter_types)
    try:
        return [_fetcher(*entry, forms)(args, keywords) for entry in bound]
    except (RuntimeError, TypeError):  # a tensor was offered for a number
        return None


def _is_exact(operator, args):
    from embervm.ops.dispatch.instances import is_instance

    wanted = [parameter.type for parameter in operator.schema.parameters]
    count_fits = len(args) == len(wanted) or (operator.schema.variadic and len(args) > len(wanted))
    return count_fits and all(map(is_instance, args, wanted))


def samples_for(operator):
    """Fresh argument lists, in the schema's order. Those that are made up may well be refused."""
    names = {operator.name, (operator.functional or operator).name}
    for make in (make for name in sorted(names) for make in _written_samples().get(name, [])):
        for args, keywords in make():
            if (bound := _bound(operator, args, keywords)) is not None:
                yield bound
    yield from _made_up_samples(operator)
