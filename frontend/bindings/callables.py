"""Calling compiled code from Python."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from embervm.frontend.bindings.boundary import PYTHON, as_array, export_to_pytorch, export_value
from embervm.frontend.bindings.persistence import Savable, pickled, unpickled
from embervm.frontend.lowering.compiler import function_of
from embervm.frontend.semantics.parameters import Parameters
from embervm.frontend.semantics.signatures import annotations_of, variants_of
from embervm.frontend.semantics.values import READY_CLASSES, Importer, is_int64, repeated
from embervm.ops.autograd.pytorch_tensors import Loan, under_pytorchs_modes
from embervm.ops.core import pytorch, types
from embervm.ops.core.errors import SignatureError
from embervm.ops.core.modes import Mode, state, switched
from embervm.ops.core.tensor import Tensor
from embervm.ops.registry.operator import Tag
from embervm.ops.registry.schema import REQUIRED
from embervm.vm.engines.errors import Error, for_caller, hide_internals
from embervm.vm.ir.graph import Graph, copy_graph
from embervm.vm.ir.objects import FunctionWrapper, ScriptObject
from embervm.vm.passes.inline import inline_calls
from embervm.vm.runtime.function import Function
from embervm.vm.runtime.tiering import FAILED, Tier


class ScriptFunction(FunctionWrapper, Savable):
    """A compiled function. Given NumPy's arrays or PyTorch's tensors, it gives those back."""

    def __init__(self, function: Function, *bound: ScriptObject) -> None:
        self._function = function
        self._bound = bound
        self._variants: dict[type, ScriptFunction] = {}
        self.name = self.__name__ = function.name.rpartition(".")[2]

    def __repr__(self) -> str:
        return f"<script function {self.schema}>"

    @property
    def schema(self) -> str:
        signature, listed = self._function.signature, []
        for p in signature.parameters[len(self._bound) :]:
            stars = "*" * (p.name == signature.varargs) + "**" * (p.name == signature.kwargs)
            default = "..." if isinstance(p.default, Tensor) else repr(p.default)
            listed.append(
                f"{stars}{p.name}: {p.type}" + f" = {default}" * (p.default is not REQUIRED)
            )
        return f"{self.name}({', '.join(listed)}) -> {self._function.result}"

    @property
    def graph(self) -> Graph:
        return self._function.graph

    @property
    def inlined_graph(self) -> Graph:
        inline_calls(graph := copy_graph(self.graph))
        return graph

    @property
    def code(self) -> str:
        """Its source: an archive's own text, or else what `save` would write."""
        from embervm.frontend.printing import Unit, function_text  # slow to import

        definition = self._function.definition
        if not (definition and definition.scope.is_archive):
            return "\n".join([*function_text(Unit(), self._function, self.name), ""])
        node, source = definition.node, definition.source
        start = source.line_span(node.col_offset)[0]
        return textwrap.dedent(source.text[start : node.end_col_offset]).rstrip() + "\n"

    def _compiled(self) -> Function:
        if self._bound:
            raise TypeError(f"'{self.name}' is a method; save its module")
        return self._function

    def __reduce__(self) -> tuple[object, ...]:
        if self._bound:
            return getattr, (export_value(self._bound[0]), self.name)
        return _unpickled_function, (pickled(self._function), self._function.name)

    def __copy__(self) -> ScriptFunction:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> ScriptFunction:
        from embervm.frontend.bindings.copying import deep_copy

        bound = [deep_copy(object_, memo) for object_ in self._bound]
        return ScriptFunction(self._function, *bound) if bound else self

    @cached_property
    def _ready(self) -> tuple[tuple[type | None, ...], list[int]]:
        """The classes of arguments that need no conversion, and which of them are ints."""
        parameters = self._function.parameters[len(self._bound) :]
        classes = tuple(None if p.keyword_only else READY_CLASSES.get(p.type) for p in parameters)
        return classes, [i for i, p in enumerate(parameters) if p.type is types.INT]

    @cached_property
    def _parameters(self) -> Parameters:
        return Parameters.of_function(self._function, len(self._bound))

    @cached_property
    def _overloads(self) -> list[ScriptFunction]:
        definition, name = self._function.definition, self._function.name
        variants = variants_of(definition) if definition else []
        return [type(self)(function_of(variant, name), *self._bound) for variant in variants]

    @cached_property
    def _run(self) -> Tier:
        return Tier(self._function, *self._bound)

    @cached_property
    def _uses_autograd(self) -> bool:
        return any(Tag.autograd in operator.tags for operator in self._function.operators())

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        # Arguments that have the form of a specialised call are known to need no conversion.
        run: Callable[..., Any] = self._run
        try:
            result = NotImplemented if keywords else self._run.attempt(args, True)
        except Exception as error:
            raise for_caller(error) from None
        if result is FAILED:
            result, run = NotImplemented, self._run.general
        if result is NotImplemented:
            try:
                return self._call(run, args, keywords)
            except (RuntimeError, Error) as error:  # the classes that a script's errors have
                hide_internals(error)
                raise
        return result if type(result) is Tensor else export_value(result)

    @np.errstate(all="ignore")
    def _call(
        self, run: Callable[..., Any], args: tuple[Any, ...], keywords: dict[str, Any]
    ) -> Any:
        if pytorch.is_imported() and pytorch.library()._C._is_torch_function_mode_enabled():
            return pytorch.library().overrides.handle_torch_function(self, (), *args, **keywords)
        if self._overloads:
            return self._overload_for(args, keywords)(*args, **keywords)
        if state.tracer:
            return state.tracer.call_script(self, args, keywords)
        classes, integers = self._ready
        is_ready = not keywords and tuple(map(type, args)) == classes
        for position in integers if is_ready else ():
            is_ready = is_ready and is_int64(args[position])
        as_arrays = False
        values: Sequence[Any] = args
        if not is_ready:
            if args and (variant := self._variant(args[0])):
                return variant(*args, **keywords)
            importer = Importer(PYTHON)
            values = self._imported(importer, args, keywords)
            if importer.loan:
                return self._call_for_pytorch(run, values, importer.loan)
            given = [*args, *keywords.values()]
            as_arrays = importer.saw_arrays and not any(isinstance(arg, Tensor) for arg in given)
        try:
            if as_arrays and not self._uses_autograd:
                with switched(Mode.GRAD, False):
                    result = run(*values)
            else:
                result = run(*values)
        except Exception as error:
            raise for_caller(error) from None
        return export_value(result, as_array if as_arrays else None)

    @staticmethod
    def _call_for_pytorch(
        run: Callable[..., object], values: Sequence[object], loan: Loan
    ) -> object:
        try:
            with under_pytorchs_modes():
                result = run(*values)
        except Exception as error:
            raise for_caller(error) from None
        return export_to_pytorch(result, loan)

    def _overload_for(self, args: Sequence[object], keywords: dict[str, object]) -> ScriptFunction:
        for overload in self._overloads:
            with suppress(SignatureError):
                overload._imported(Importer(PYTHON), args, keywords)
                return overload
        listed = "".join(f"\n  {overload.schema}" for overload in self._overloads)
        raise SignatureError(f"{self.name}(): the arguments fit none of its overloads:{listed}")

    def _variant(self, first: Any) -> ScriptFunction | None:
        """A layer such as LSTM is compiled for a tensor, and again when given a PackedSequence."""
        definition = self._function.definition
        if not (hasattr(first, "_fields") and definition and definition.is_library):
            return None
        parameter = self._function.parameters[len(self._bound)]
        if parameter.type is not types.TENSOR:
            return None
        if type(first) not in self._variants:
            annotations = annotations_of(definition) | {parameter.name: type(first)}
            function = function_of(
                replace(definition, annotations=annotations), self._function.name
            )
            self._variants[type(first)] = ScriptFunction(function, *self._bound)
        return self._variants[type(first)]

    def _imported(
        self, importer: Importer, args: Sequence[Any], keywords: dict[str, Any]
    ) -> list[Any]:
        parameters = self._parameters
        try:
            given, surplus, others = parameters.bind(args, keywords)
        except TypeError as error:
            raise self._refusal(f"it {error}") from None
        given |= {parameters.varargs or "": surplus, parameters.kwargs or "": others}
        values = []
        for parameter in self._function.parameters[len(self._bound) :]:
            name = parameter.name
            if (value := given.get(name, parameter.default)) is REQUIRED:
                raise self._refusal(f"the argument '{name}' is missing")
            try:
                values.append(importer.convert(repeated(value, parameter.length), parameter.type))
            except TypeError as error:
                raise self._refusal(f"the argument '{name}' {error}") from None
        return values

    def _refusal(self, reason: str) -> SignatureError:
        return SignatureError(f"{self.name}(): {reason}\n  its signature is {self.schema}")


def _unpickled_function(archive: bytes, name: str) -> ScriptFunction:
    """A function is saved as the `forward` of a module."""
    forward = unpickled(archive)._script_type.methods["forward"]
    graph = copy_graph(forward.graph)
    graph.name, graph.body.parameters = name, graph.body.parameters[1:]
    signature = replace(forward.signature, parameters=forward.parameters[1:])
    return ScriptFunction(Function.of_graph(graph, signature))
