"""The table as Python sees it: `aten.add`, `embervm.add`, `Tensor.add` and `a + b`."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterable
from contextvars import Context, copy_context
from functools import cache
from types import MethodType
from typing import Any, TypeVar

import numpy as np

from embervm.ops.core import pytorch, types
from embervm.ops.core.errors import SignatureError
from embervm.ops.core.tensor import AnyTensor, Tensor
from embervm.ops.dispatch import overrides
from embervm.ops.dispatch.eager import form_of, form_type, plan_call
from embervm.ops.registry import table
from embervm.ops.registry.binding import Mismatch, resolve
from embervm.ops.registry.operator import Operator, Tag
from embervm.ops.symbolic.dims import Dim

F = TypeVar("F", bound=Callable[..., Any])

# Python's operators, by the name in their special method. Scripts use this table too.
BINARY_OPERATORS = {
    "add": "add",
    "sub": "sub",
    "mul": "mul",
    "truediv": "div",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "pow": "pow",
    "matmul": "matmul",
    "and": "__and__",
    "or": "__or__",
    "xor": "__xor__",
    "lshift": "__lshift__",
    "rshift": "__rshift__",
}
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
UNARY_OPERATORS = {"neg": "neg", "pos": "positive", "invert": "bitwise_not", "abs": "abs"}
PROPERTIES = {
    "T": "numpy_T",
    "H": "matrix_H",
    "mT": "mT",
    "mH": "mH",
    "real": "real",
    "imag": "imag",
}
# From Python, these take two numbers too, and give a tensor.
_ON_TWO_NUMBERS = {"add", "sub", "subtract", "mul", "multiply", "div", "divide"}
_ON_TWO_NUMBERS |= {"true_divide", "floor_divide"}


# `np.errstate` only sets a context variable, but takes a tenth of a small call to do so.
((_ERRSTATE, _IGNORE_ALL),) = Context().run(np.errstate(all="ignore")(copy_context)).items()


def in_place_name(name: str) -> str:
    return f"__i{name[2:]}" if name.startswith("__") else f"{name}_"


class _Schemas:
    """A `__doc__` that gives an operator's schemas, for `help` and for IPython's `?`."""

    def __init__(self, of_class: str | None) -> None:
        self.of_class = of_class

    def __get__(self, function: OpFunction | None, owner: object = None) -> str | None:
        if function is None:
            return self.of_class
        return "\n".join(operator.text for operator in function._eager_overloads())


class OpFunction:
    __doc__ = _Schemas("The overloads of one operator, callable from Python and from scripts.")

    def __init_subclass__(cls) -> None:
        cls.__doc__ = _Schemas(cls.__doc__)  # type: ignore[assignment]

    def __init__(self, name: str) -> None:
        self.name = name
        self.__name__ = self.__qualname__ = name.partition("::")[2]
        self._plans: dict[Hashable, Callable[[Any, Any], Any]] = {}

    def __repr__(self) -> str:
        return f"<operator {self.name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return function_named, (self.name,)

    def __get__(self, instance: object, owner: object = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __getattr__(self, overload: str) -> OpFunction:
        """One overload, as in `aten.add.Tensor`."""
        name = self.name if overload == "default" else f"{self.name}.{overload}"
        if "_plans" not in vars(self) or not any(o.full_name == name for o in self.overloads()):
            raise AttributeError(overload)
        return function_named(name)

    def overloads(self) -> list[Operator]:
        return table.overloads(self.name)

    def forget_plans(self) -> None:
        """For when its overloads have changed."""
        self._plans.clear()

    def _eager_overloads(self) -> list[Operator]:
        """Scripts may call `pow(2, 3)`, but from Python an operator on tensors needs one."""
        found = self.overloads()
        on_tensors = [o for o in found if "Tensor" in o.text and Tag.script_only not in o.tags]
        return on_tensors or found

    def __call__(self, /, *args: Any, **keywords: Any) -> AnyTensor:
        # Where no argument is a sequence, the classes are the forms.
        if keywords or not (plan := self._plans.get(tuple(map(type, args)))):
            key: Hashable = tuple(map(form_of, args))
            if keywords:
                key = key, tuple(keywords), tuple(map(form_of, keywords.values()))
            if not (plan := self._plans.get(key)):
                plan = self._plans[key] = self._plan(args, keywords)
        token = _ERRSTATE.set(_IGNORE_ALL)
        try:
            return plan(args, keywords)
        finally:
            _ERRSTATE.reset(token)

    def _plan(self, args: Any, keywords: dict[str, Any]) -> Callable[[Any, Any], Any]:
        if not (candidates := self._eager_overloads()):
            raise NotImplementedError(f"there is no operator {self.name}")
        if "requires_grad" in keywords and not takes(candidates, "requires_grad"):
            return self._call_requiring_grad
        forms = {key: form_of(value) for key, value in [*enumerate(args), *keywords.items()]}
        if forms.get("out") is type(None):
            del forms["out"]
        named = {key: form_type(form) for key, form in forms.items() if isinstance(key, str)}
        if isinstance(out := keywords.get("out"), tuple):
            named["out"] = types.tuple_of(*[types.TENSOR] * len(out))
        try:
            binding = resolve(candidates, [form_type(forms[i]) for i in range(len(args))], named)
        except Mismatch as mismatch:
            strangers = [v for v in [*args, *keywords.values()] if not isinstance(v, Tensor)]
            if any(map(_is_pytorchs, strangers)):
                raise pytorch.mixing_error(f"embervm's {self.__name__}()") from None
            if any(hasattr(value, "__torch_function__") for value in strangers):
                return self._call_overridden
            are_numbers = len(args) == 2 and all(isinstance(a, int | float | complex) for a in args)
            if are_numbers and self.__name__ in _ON_TWO_NUMBERS:
                return self._call_on_numbers
            raise SignatureError(f"{self.__name__}() {mismatch}") from None
        return plan_call(binding, forms)

    def _call_requiring_grad(self, args: Any, keywords: dict[str, Any]) -> AnyTensor:
        required = keywords.pop("requires_grad")
        result = self(*args, **keywords)
        return result.requires_grad_() if required else result

    def _call_on_numbers(self, args: Any, keywords: dict[str, Any]) -> AnyTensor:
        return self(function_wrapper("tensor")(args[0]), args[1], **keywords)

    def _call_overridden(self, args: Any, keywords: dict[str, Any]) -> Any:
        return overrides.handle_torch_function(self, [*args, *keywords.values()], *args, **keywords)


def _is_pytorchs(value: object) -> bool:
    if type(value) is list or type(value) is tuple:
        return any(map(_is_pytorchs, value))
    return pytorch.is_tensor(value) or (
        pytorch.defines(type(value)) and not isinstance(value, tuple)  # a Size is a list of ints
    )


def takes(candidates: list[Operator], name: str) -> bool:
    return any(p.name == name for operator in candidates for p in operator.schema.parameters)


@cache
def function_named(name: str) -> OpFunction:
    return OpFunction(name)


class _Packet(OpFunction):
    """As in `ops.aten.pow`, where Python too can call every overload."""

    def _eager_overloads(self) -> list[Operator]:
        return self.overloads()


class Namespace:
    """The operators of one namespace as attributes, as in `aten.add`."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> OpFunction:
        if name.startswith("__") and not table.overloads(f"{self._name}::{name}"):
            raise AttributeError(name)
        function = vars(self)[name] = _Packet(f"{self._name}::{name}")
        return function


aten = Namespace("aten")

# Where PyTorch's Python signature is no schema, a scriptable function stands before the operator.
FUNCTION_WRAPPERS: dict[str, Callable[..., Any]] = {}
METHOD_WRAPPERS: dict[str, Callable[..., Any]] = {}


def wrapper(name: str, function: bool = True, method: bool = False) -> Callable[[F], F]:
    """Make a Python function `embervm.NAME`, `Tensor.NAME` or both. Scripts inline it."""

    def declare(python: F) -> F:
        for wanted, wrappers in ((function, FUNCTION_WRAPPERS), (method, METHOD_WRAPPERS)):
            if wanted:
                wrappers[name] = python
        return python

    return declare


def function_wrapper(name: str) -> Callable[..., Any]:
    table.import_family(f"embervm.{name}")
    return FUNCTION_WRAPPERS[name]


class _MethodWrapper:
    """Gives way to the wrapper at its first use."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, tensor: Tensor | None, owner: type[Tensor]) -> object:
        table.import_family(f"Tensor.{self.name}")
        setattr(Tensor, self.name, method := METHOD_WRAPPERS[self.name])
        return method.__get__(tensor, owner)


# Operators that stand for Python's own syntax and built-ins, though they can take tensors.
_OF_THE_LANGUAGE = re.compile("[A-Z].*|copy|data|dict|floordiv_?|len|slice")


def public_function(name: str) -> Callable[..., Any] | None:
    """What `embervm.NAME` is: a wrapper, or an operator that has to do with tensors."""
    if f"embervm.{name}" in table.FAMILIES:
        return function_wrapper(name)
    found = [] if _OF_THE_LANGUAGE.fullmatch(name) else table.overloads(f"aten::{name}")
    if any(re.search("Tensor|ScalarType", operator.text) for operator in found):
        return function_named(f"aten::{name}")
    return None


def public_names(prefix: str = "") -> list[str]:
    """The names in `embervm`, or with a prefix in a module such as `embervm.linalg`."""
    names = {name[6:] for name in table.names() if re.match("aten::[_a-z]", name)}
    names |= {name[8:] for name in table.FAMILIES if name.startswith("embervm.")}
    found = (name for name in names if _family(name) == prefix and public_function(name))
    return sorted(name.removeprefix(f"{prefix}_") if prefix else name for name in found)


def _family(name: str) -> str:
    return next((each for each in ("fft", "linalg", "special") if name.startswith(f"{each}_")), "")


_OPERANDS = (Tensor, int, float, complex, np.ndarray, np.generic, Dim)


def _special_method(name: str, reflected: bool = False) -> Callable[[Any, Any], Any]:
    function = function_named(f"aten::{name}")

    def method(self: Tensor, other: Any) -> Any:
        if not isinstance(other, _OPERANDS):
            if pytorch.is_tensor(other):
                raise pytorch.mixing_error(f"embervm's {name}()")
            return NotImplemented
        if not reflected:
            return function(self, other)
        if name == "div" and isinstance(other, Tensor):  # whose result PyTorch lays out like `self`
            return self.reciprocal() * other
        return function(other, self)

    return method


def install_tensor_methods(names: Iterable[str]) -> None:
    """Each is the name of an operator or of a wrapper."""
    members: dict[str, object] = {}
    for name in names:
        is_wrapped = f"Tensor.{name}" in table.FAMILIES
        members[name] = _MethodWrapper(name) if is_wrapped else function_named(f"aten::{name}")
    for name, target in PROPERTIES.items():  # the operator's own `__doc__` would import its family
        members[name] = property(getattr(aten, target), doc=f"The result of aten::{target}.")
    for name, member in members.items():
        if name not in vars(Tensor):
            setattr(Tensor, name, member)
    for special, name in BINARY_OPERATORS.items():
        setattr(Tensor, f"__{special}__", _special_method(name))
        setattr(Tensor, f"__r{special}__", _special_method(name, special not in ("add", "mul")))
        if special != "matmul":
            setattr(Tensor, f"__i{special}__", _special_method(in_place_name(name)))
    for side in ("", "r", "i"):
        setattr(Tensor, f"__{side}div__", getattr(Tensor, f"__{side}truediv__"))
    for name in COMPARISONS:
        setattr(Tensor, f"__{name}__", _special_method(name))
    for special, name in UNARY_OPERATORS.items():
        setattr(Tensor, f"__{special}__", getattr(aten, name))


def prefixed_functions(prefix: str) -> Callable[[str], Any]:
    """The `__getattr__` of a module such as `embervm.linalg`."""

    def find(name: str) -> Any:
        found = public_function(f"{prefix}_{name}")
        if found is None:
            raise AttributeError(f"module 'embervm.{prefix}' has no attribute '{name}'")
        return found

    return find
