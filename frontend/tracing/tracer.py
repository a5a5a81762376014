"""The listener that the dispatcher, Tensor and compiled functions report to during a trace.

Sizes are handed to Python as 0-d tensors, as in PyTorch, so that arithmetic on them is heard too.
"""

from __future__ import annotations

import linecache
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any, NoReturn

import numpy as np

from embervm.frontend.bindings.boundary import PYTHON, PythonCallee
from embervm.frontend.bindings.callables import ScriptFunction
from embervm.frontend.bindings.patches import is_patched
from embervm.frontend.bindings.wrappers import ScriptModule
from embervm.frontend.semantics.values import Importer, infer_type
from embervm.frontend.tracing.recording import SETTERS, Call, Recording, is_number, structure_type
from embervm.ops.core import types
from embervm.ops.core.modes import Mode, get_mode, state, switched, watched_by
from embervm.ops.core.tensor import Size, Tensor, box, map_tensors, tensors_in
from embervm.ops.core.types import INT, TENSOR, Type
from embervm.ops.dispatch.dispatcher import autocast_arguments, caller
from embervm.ops.dispatch.eager import number_for
from embervm.ops.registry.operator import Kind, Operator, Tag
from embervm.vm.ir.graph import Node, NodeKind, Value
from embervm.vm.ir.objects import ScriptObject
from embervm.vm.ir.source import Position, Source
from embervm.vm.runtime.hooks import call_with_hooks
from embervm.vm.runtime.module import Module

_SIZES = ("aten::size", "aten::numel")
_METADATA = ("aten::stride", "aten::result_type")  # beside the queries that never raise
# On sizes, these are recorded as arithmetic on ints.
_ON_INTS = {
    "aten::add": "aten::add.int",
    "aten::sub": "aten::sub.int",
    "aten::mul": "aten::mul.int",
    "aten::floor_divide": "aten::floordiv.int",
    "aten::remainder": "aten::remainder.int",
    "aten::neg": "aten::neg.int",
}
_LIBRARIES = ("embervm.", "torch.", "numpy", "contextlib")
# The frames between a conversion and the code that asked for it.
_PLUMBING = (
    __name__,
    "embervm.ops.core.tensor",
    "embervm.ops.dispatch.eager",
    "embervm.ops.dispatch.functions",
    "embervm.frontend.tracing.pytorch_code",
    "numpy",
)


class TracerWarning(Warning):
    """The trace may not hold for inputs other than the examples."""


def _frame_outside(*prefixes: str) -> tuple[FrameType, int]:
    """The innermost frame of other modules than these, and its level as the caller counts."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(prefixes):
        frame, level = frame.f_back, level + 1
    return frame, level


def warn(message: str) -> None:
    warnings.warn(message, TracerWarning, stacklevel=_frame_outside(*_LIBRARIES)[1])


def _is_asked_by_library() -> bool:
    return bool(_frame_outside(*_PLUMBING)[0].f_globals.get("__name__", "").startswith("embervm."))


def _user_position() -> Position:
    frame = _frame_outside(*_LIBRARIES)[0]
    filename = frame.f_code.co_filename
    line = linecache.getline(filename, frame.f_lineno).strip()
    return Position(Source(line, filename, frame.f_lineno), 0, len(line), frame.f_code.co_name)


def _plain(argument: object, wanted: Type) -> object:
    """An argument as the kernel takes it, with numbers in place of the tensors that mean them."""
    wanted = types.without(wanted, types.NONE)
    if isinstance(argument, list) and wanted.name == "List":
        return [_plain(item, wanted.args[0]) for item in argument]
    if isinstance(argument, Tensor) and is_number(wanted):
        return number_for(argument, wanted)
    return argument


def _holds_numbers(result: object) -> bool:
    if isinstance(result, tuple | list | dict):
        return any(map(_holds_numbers, result.values() if isinstance(result, dict) else result))
    return not (result is None or isinstance(result, Tensor))


class _Following(Importer):
    """Checks arguments, but leaves tensors where they stand for numbers."""

    def single(self, value: object, wanted: Type) -> object:
        converted = super().single(value, wanted)
        follows = isinstance(value, Tensor) and wanted in (INT, types.FLOAT, types.NUMBER)
        return value if follows and converted is not NotImplemented else converted


class Tracer:
    def __init__(self, submodules: Mapping[int, ScriptObject]) -> None:
        """`submodules` maps the identity of a Module to the object that gets its methods."""
        self.recording, self._submodules = Recording(), submodules
        # Grad mode is the caller's business. Autocast is part of what was traced, wherever set.
        self._baseline = {mode: get_mode(mode) for mode in (Mode.INFERENCE, Mode.GRAD)}
        self._sizes: set[Value] = set()  # tensors that depend on shapes alone

    @contextmanager
    def _recording(self) -> Iterator[Recording]:
        """One step of the trace. What runs inside it is not heard."""
        self.recording.position = _user_position()
        changed = (mode for mode, value in self._baseline.items() if get_mode(mode) != value)
        self.recording.settings = tuple((mode, get_mode(mode)) for mode in changed)
        with watched_by(state.function_modes, None):
            yield self.recording

    def _keep_autocast(self) -> None:
        """For a step whose casts happen out of sight."""
        if get_mode(Mode.AUTOCAST):
            modes = (mode for mode in SETTERS if mode not in self._baseline)
            self.recording.settings += tuple((mode, get_mode(mode)) for mode in modes)

    # Operators

    def operate(self, operator: Operator, args: Sequence[object]) -> object:
        if operator.autocast and get_mode(Mode.AUTOCAST):
            with switched(Mode.AUTOCAST, False):
                return self.operate(operator, autocast_arguments(operator.autocast, args))
        wanted = [parameter.type for parameter in operator.schema.parameters]
        results = [result.type for result in operator.schema.results]
        gives_tensors = any(TENSOR in type_.parts for type_ in results)
        if not (gives_tensors or tensors_in(tuple(args))):
            with watched_by(state.function_modes, None):
                return caller(operator)(*args)
        with self._recording() as recording:
            plain = list(map(_plain, args, wanted))
            if results and not gives_tensors:
                return self._query(operator, args, caller(operator)(*plain))
            inputs = list(map(recording.operand, args, wanted))
            result = caller(operator)(*plain)
            involved = {t.dtype for t in tensors_in((plain, result)) if t.is_floating_point()}
            if len(involved) > 1 and (operator.decomposition or operator.kind is Kind.COMPOSITE):
                self._keep_autocast()
            outputs = self._on_ints(operator, inputs) or recording.instantiate(operator, inputs)
            if inputs and all(value.is_constant or value in self._sizes for value in inputs):
                self._sizes.update(outputs if not self._sizes.isdisjoint(inputs) else ())
            for part, output in zip(result if len(results) > 1 else [result], outputs):
                recording.bind(part, output)
        return result

    def _on_ints(self, operator: Operator, inputs: list[Value]) -> list[Value] | None:
        if operator.name not in _ON_INTS or operator.written:
            return None
        boxings = [value.made_by("prim::NumToTensor") for value in inputs]
        numbers = [boxing.inputs[0] if boxing else v for boxing, v in zip(boxings, inputs)]
        is_unscaled = all(alpha.is_constant and alpha.constant == 1 for alpha in numbers[2:])
        if not (is_unscaled and all(number.type is INT for number in numbers)):
            return None
        (number,) = self.recording.call(_ON_INTS[operator.name], *numbers[:2])
        return self.recording.call("prim::NumToTensor.Scalar", number)

    def _query(self, operator: Operator, args: Sequence[object], result: Any) -> object:
        """A call that gives no tensor. Sizes are followed, and all else is fixed."""
        recording, tensors = self.recording, tensors_in(tuple(args))
        gives_ints = operator.schema.results[0].type in (INT, types.list_of(INT))
        if operator.full_name == "aten::size":  # by dimension, so that unused ones fall away
            value = recording.operand(args[0], TENSOR)
            dims = [recording.constant(dim, INT) for dim in range(len(result))]
            sizes = [recording.call("aten::size.int", value, dim)[0] for dim in dims]
            return list(map(self._size, result, sizes))
        is_arithmetic = operator.name == "aten::Int" or not operator.tensor_positions
        if operator.name in _SIZES or (gives_ints and is_arithmetic):
            wanted = [parameter.type for parameter in operator.schema.parameters]
            (value,) = recording.instantiate(operator, list(map(recording.operand, args, wanted)))
            if not isinstance(result, list):
                return self._size(result, value)
            items = recording.primitives("ListUnpack", [value], len(result))
            return list(map(self._size, result, items))
        is_metadata = Tag.never_raises in operator.tags or operator.name in _METADATA
        if not (is_metadata or operator.kind is Kind.PRIMITIVE):
            for tensor in tensors:
                self.lose(tensor, "Converting a tensor to a Python number")
        return result

    def _size(self, number: int, value: Value) -> Tensor:
        (boxed,) = self.recording.call("prim::NumToTensor.Scalar", value)
        self._sizes.add(boxed)
        self.recording.bind(tensor := box(np.array(number, np.int64)), boxed)
        return tensor

    # Calls

    def call_script(
        self, callee: ScriptFunction, args: Sequence[object], keywords: dict[str, object]
    ) -> object:
        function = callee._function
        with self._recording() as recording:
            given = [*callee._bound, *callee._imported(_Following(PYTHON), args, keywords)]
            inputs = list(map(recording.operand, given, [p.type for p in function.parameters]))
            result = callee(*args, **keywords)
            self._keep_autocast()
            (output,) = recording.emit(Node(NodeKind.CALL, inputs, [function.result], function))
            if tensors_in(result):
                recording.bind(result, output)
            for owner in callee._bound:  # the method may have assigned to attributes
                recording.offer_attributes(owner)
        if _holds_numbers(result):
            self._warn_of_constant(f"Using a result of {callee.name}() that is no tensor")
        return result

    def call_module(
        self, module: Module, args: tuple[object, ...], keywords: dict[str, object]
    ) -> object:
        if isinstance(module, ScriptModule) and is_patched(module):
            raise RuntimeError(
                f"the compiled module {module.original_name} has a hook or a method that was set "
                "from Python; trace without it, and set it on the result"
            )
        if (object_ := self._submodules.get(id(module))) is None:
            return call_with_hooks(module, module.forward, args, keywords)
        recording, outer = self.recording, self.recording.calls
        given = filter(None, map(recording.known, tensors_in((args, keywords))))
        type_ = object_._script_type
        call = Call(recording.operand(object_, type_), type_, list(given))
        recording.calls = (*outer, call)
        try:
            result = call_with_hooks(module, module.forward, args, keywords)
            with self._recording(), suppress(RuntimeError):  # it need not be one that can be traced
                call.result = recording.operand(result, structure_type(result))
        finally:
            recording.calls = outer
        if call.result:
            with self._recording():
                recording.bind(result, call.result)
        return result

    def call_python(self, callee: Callable[..., object], args: Sequence[object]) -> object:
        """A call that stays one of Python, as a custom derivative must."""
        with self._recording() as recording:
            tensors = tensors_in(tuple(args))
            inputs = [recording.operand(tensor, TENSOR) for tensor in tensors]
            result = callee(*args)
            self._keep_autocast()
            detail = PythonCallee(_Refilling(callee, args), infer_type(result, PYTHON) or types.ANY)
            recording.bind(result, recording.primitive("PythonCall", inputs, detail))
        return result

    # What Tensor reports

    def identify(self, twin: Tensor, source: Tensor) -> None:
        if value := self.recording.known(source):
            self.recording.bind(twin, value)

    def follow_copy(self, tensor: Tensor) -> tuple[object, ...] | None:
        """What `copy` rebuilds the tensor from, if the trace has to hear of that."""
        value = self.recording.known(tensor)
        return (
            (_Original.rebuilt, (_Original(tensor),)) if value and not value.is_constant else None
        )

    def note_gradient(self, tensor: Tensor) -> None:
        if tensor._grad is not None and (value := self.recording.known(tensor)):
            with self._recording() as recording:
                recording.bind(tensor._grad, recording.call("prim::grad", value)[0])

    def are_sizes(self, args: Sequence[object]) -> bool:
        """For constructors that take either a shape or data."""
        items = args[0] if len(args) == 1 and isinstance(args[0], Size) else args
        tensors = (item for item in items if isinstance(item, Tensor) and not item.ndim)
        return any(self.recording.known(tensor) in self._sizes for tensor in tensors)

    def lose(self, tensor: Tensor, action: str) -> None:
        """Python is taking a tensor's values. The library checks sizes all the time, harmlessly."""
        value = self.recording.known(tensor)
        if (
            value
            and not value.is_constant
            and not (value in self._sizes and _is_asked_by_library())
        ):
            self._warn_of_constant(action)

    def lose_size(self, tensor: Tensor, action: str) -> None:
        if not _is_asked_by_library():
            self.lose(tensor, action)

    @staticmethod
    def _warn_of_constant(action: str) -> None:
        warn(
            f"{action} might cause the trace to be incorrect: what Python sees is a constant "
            "in the trace, and will not follow other inputs"
        )


class _Original:
    """A traced tensor on its way through `copy.copy` or `copy.deepcopy`."""

    def __init__(self, tensor: Tensor, is_deep: bool = False) -> None:
        self.tensor, self.is_deep = tensor, is_deep

    def __deepcopy__(self, memo: object) -> _Original:
        return _Original(self.tensor, is_deep=True)

    def __reduce__(self) -> NoReturn:
        raise RuntimeError("a trace cannot follow a tensor through pickle; clone() it instead")

    def rebuilt(self) -> Tensor:
        source = self.tensor.detach()
        twin = (source.clone() if self.is_deep else source).as_subclass(type(self.tensor))
        if self.tensor.requires_grad:
            twin.requires_grad = True
        return twin


class _Refilling:
    """Calls a function with the arguments that it was traced with, but for new tensors."""

    def __init__(self, function: Callable[..., object], args: Sequence[object]) -> None:
        self.function, self.__self__ = function, getattr(function, "__self__", None)
        self.template = map_tensors(tuple(args), lambda tensor: self)

    def __call__(self, *tensors: Tensor) -> Any:
        supply = iter(tensors)
        return self.function(*map_tensors(self.template, lambda _: next(supply), _Refilling))
