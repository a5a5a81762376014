"""`_foreach_NAME`: an operator applied to each tensor of a list."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import partial

from embervm.ops.core.errors import require
from embervm.ops.core.tensor import Tensor
from embervm.ops.dispatch.functions import aten
from embervm.ops.registry.table import composite, lookup

_UNARY = (
    "abs acos asin atan ceil cos cosh erf erfc exp expm1 floor frac lgamma log log10 log1p log2 "
    "neg reciprocal round rsqrt sigmoid sign sin sinh sqrt tan tanh trunc zero"
)
_BINARY = {"Scalar": "Scalar scalar", "List": "Tensor[] other", "ScalarList": "Scalar[] scalars"}
_ALPHA = ", *, Scalar alpha=1"
_FACTORS = "Tensor[] tensor1, Tensor[] tensor2"
_NORM = {"Scalar": "Scalar ord=2, ScalarType? dtype=None"}


def _rows(name: str, args: tuple[object, ...]) -> Iterator[tuple[object, ...]]:
    """The arguments of each call. What is no list goes to all of them."""
    count, *others = {len(arg) for arg in args if isinstance(arg, list)}
    require(count and not others, f"_foreach_{name} needs lists of one length, and not empty ones")
    return zip(*[arg if isinstance(arg, list) else [arg] * count for arg in args])


def _declare(
    name: str,
    overloads: dict[str, str],
    each: Callable[..., Tensor] | None = None,
    in_place: bool = True,
) -> None:
    """`each` stands for the operator of that name, where that takes other arguments."""

    def call(suffix: str, row: tuple[object, ...], keywords: list[str]) -> Tensor:
        function = getattr(aten, name + suffix) if each is None else each
        count = len(row) - len(keywords)
        result: Tensor = function(*row[:count], **dict(zip(keywords, row[count:])))
        return result

    def declare(overload: str, parameters: str) -> None:
        keywords = re.findall(r"(\w+)=", parameters.partition("*")[2])
        head, rest = f".{overload}" * bool(overload), f", {parameters}" * bool(parameters)

        @composite(f"aten::_foreach_{name}{head}(Tensor[] self{rest}) -> Tensor[]", adapted=True)
        def functional(*args: object) -> list[Tensor]:
            return [call("", row, keywords) for row in _rows(name, args)]

        def overwriting(self: list[Tensor], *args: object) -> None:
            for target, row in zip(self, _rows(name, (self, *args))):
                if each is None:
                    call("_", row, keywords)
                else:
                    target.copy_(call("", (target.clone(), *row[1:]), keywords))

        if in_place:
            schema = f"aten::_foreach_{name}_{head}(Tensor(a!)[] self{rest}) -> ()"
            composite(schema, adapted=True)(overwriting)

    for overload, parameters in overloads.items():
        declare(overload, parameters)


def _with_numbers(name: str, *args: Tensor) -> object:
    return lookup(name).run(*args[:-1], args[-1].tolist())


def _declare_scaled(name: str) -> None:
    """`addcmul` or `addcdiv`, whose factors may also come as one tensor."""
    overloads = {"Scalar": "Scalar value=1", "ScalarList": "Scalar[] scalars"}
    _declare(
        name,
        {overload: f"{_FACTORS}, {last}" for overload, last in overloads.items()},
        lambda self, first, second, value: getattr(aten, name)(self, first, second, value=value),
    )
    for suffix, self, result in ("", "Tensor[]", "Tensor[]"), ("_", "Tensor(a!)[]", "()"):
        listed = f"aten::_foreach_{name}{suffix}"
        schema = f"{listed}.Tensor({self} self, {_FACTORS}, Tensor scalars) -> {result}"
        composite(schema, adapted=True)(partial(_with_numbers, f"{listed}.ScalarList"))


for _name in _UNARY.split():
    _declare(_name, {"": ""})
_declare("add", _BINARY | {"List": "Tensor[] other" + _ALPHA, "Tensor": "Tensor other" + _ALPHA})
_declare("sub", _BINARY | {"List": "Tensor[] other" + _ALPHA})
for _name in ("mul", "div"):
    _declare(_name, _BINARY | {"Tensor": "Tensor other"})
for _name, _clamp in {"minimum": "clamp_max", "maximum": "clamp_min"}.items():
    _declare(_clamp, _BINARY)
    _declare(_name, _BINARY, getattr(aten, _clamp))
for _name in ("addcmul", "addcdiv"):
    _declare_scaled(_name)
_declare(
    "pow",
    {"List": "Tensor[] exponent", "Scalar": "Scalar exponent", "ScalarList": "Scalar[] exponent"},
)
_declare(
    "lerp",
    {
        "List": "Tensor[] tensors1, Tensor[] weights",
        "Scalar": "Tensor[] tensors1, Scalar weight",
        "ScalarList": "Tensor[] tensors1, Scalar[] weight",
    },
)
_declare("copy", {"": "Tensor[] src, bool non_blocking=False"})
_declare("clone", {"": "*, MemoryFormat? memory_format=None"}, in_place=False)
_declare("max", {"": ""}, in_place=False)
_declare("mm", {"": "Tensor[] mat2"}, in_place=False)
_declare("norm", _NORM, lambda x, p, dtype: aten.linalg_vector_norm(x, p, dtype=dtype), False)
_declare("powsum", _NORM, lambda x, p, dtype: aten.linalg__powsum(x, p, dtype=dtype), False)


@composite("aten::_foreach_pow.ScalarAndTensor(Scalar self, Tensor[] exponent) -> Tensor[]")
def powers(self: complex, exponent: list[Tensor]) -> list[Tensor]:
    return [aten.pow(self, each) for each in exponent]
