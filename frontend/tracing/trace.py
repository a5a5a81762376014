"""`trace`: compiling Python code by running it on examples."""

from __future__ import annotations

import functools
import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from embervm.frontend.bindings.boundary import PYTHON
from embervm.frontend.bindings.callables import ScriptFunction
from embervm.frontend.bindings.pytorch_modules import is_pytorch_module
from embervm.frontend.bindings.script import script
from embervm.frontend.bindings.wrappers import ScriptModule, carry_over, wrapper_of
from embervm.frontend.scripting.classes import qualified_name
from embervm.frontend.scripting.modules import Scripter, container_kind
from embervm.frontend.semantics.directives import Directive, directive_of, is_tracing
from embervm.frontend.tracing.checks import Example, check
from embervm.frontend.tracing.outlining import graph_of
from embervm.frontend.tracing.pytorch_code import Redirection
from embervm.frontend.tracing.recording import structure_type
from embervm.frontend.tracing.tracer import Tracer, warn
from embervm.ops.autograd.pytorch_tensors import borrow
from embervm.ops.core import pytorch, types
from embervm.ops.core.modes import state, watched_by
from embervm.ops.core.tensor import Tensor, adopt, map_tensors
from embervm.vm.ir.graph import Graph, Value
from embervm.vm.ir.objects import ClassType, ScriptObject
from embervm.vm.runtime.function import Function
from embervm.vm.runtime.module import Module

T = TypeVar("T")

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


class TracedType(ClassType):
    """A module's tensors and submodules. Its other attributes are fixed in the trace."""

    def __init__(self, module: Module) -> None:
        super().__init__(qualified_name(type(module)), is_module=True)
        self.container = container_kind(type(module))
        self.transient_buffers = set(module._non_persistent_buffers_set)
        self.parameters = [name for name, t in module._parameters.items() if t is not None]
        self.buffers = [name for name, t in module._buffers.items() if t is not None]
        self.attributes = dict.fromkeys([*self.parameters, *self.buffers], types.TENSOR)
        self.attributes["training"] = types.BOOL
        settings = ((k, v) for k, v in vars(module).items() if isinstance(v, int | float | str))
        self.statics = {name: value for name, value in settings if name not in self.attributes}


class _Mirror(Scripter):
    """Converts a tree without compiling it, but for the modules that export methods."""

    def __init__(self, module: Module) -> None:
        super().__init__(PYTHON)
        self.root = self.convert(module)
        self.root._script_type.pre_hooks, self.root._script_type.hooks = [], []  # they are traced

    def prepare(self, module: Module) -> Module:
        return module  # a trace runs the modules as they are

    def traced_submodules(self) -> dict[int, ScriptObject]:
        traced = (
            pair for pair in self.objects.items() if isinstance(pair[1]._script_type, TracedType)
        )
        return {key: object_ for key, object_ in traced if object_ is not self.root}

    def describe(self, module: Module) -> ScriptObject:
        members = inspect.getmembers_static(type(module))
        if any(directive_of(member) is Directive.EXPORT for _, member in members):
            return Scripter(PYTHON).describe(module)
        type_ = TracedType(module)
        slots = {name: getattr(module, name) for name in type_.attributes}
        for name, child in module._modules.items():
            if child is not None:
                slots[name] = self.convert(child)
                type_.attributes[name] = slots[name]._script_type
        return ScriptObject(type_, slots)


def _example(given: object, is_keywords: bool) -> Example:
    given = map_tensors(given, adopt, np.ndarray)
    if pytorch.is_imported():
        given = map_tensors(given, borrow, pytorch.library().Tensor)
    if not is_keywords:
        return Example((given,) if isinstance(given, Tensor | dict) else tuple(given), {})
    if not isinstance(given, dict):
        raise RuntimeError("example_kwarg_inputs should be a dict")
    return Example((), given)


def _named(function: Callable[..., object], example: Example) -> dict[str, object]:
    """The example's arguments by name, in the order of the function's parameters."""
    try:
        declared = list(inspect.signature(function).parameters.values())
    except ValueError:  # a built-in need not have one
        declared = []
    if example.keywords:
        order = [p.name for p in declared if p.name in example.keywords]
        return dict.fromkeys(order) | example.keywords
    names = [p.name for p in declared if p.kind in _POSITIONAL and p.name != "self"]
    names += [f"argument_{i}" for i in range(len(names), len(example.args))]
    return dict(zip(names, example.args))


def _check_containers(result: types.Type) -> None:
    advice = (
        "at the output of the tracer might cause the trace to be incorrect, since its structure "
        "is fixed; return a tuple, or pass strict=False to allow it"
    )
    kinds = {part.name for part in result.parts}
    if "Dict" in kinds:
        raise RuntimeError(f"Encountering a dict {advice}")
    if "List" in kinds:
        warn(f"Encountering a list {advice}")


def _record(
    name: str,
    run: Callable[..., object],
    declared: Callable[..., object],
    mirror: _Mirror | None,
    strict: bool,
    example: Example,
) -> Graph:
    """Trace one call of `run`, whose parameters are those of `declared`."""
    tracer = Tracer(mirror.traced_submodules() if mirror else {})
    recording = tracer.recording
    if mirror:
        root = mirror.root
        recording.parameters.append(Value(root._script_type, name="self"))
        recording.bind(root, recording.parameters[0])
        recording.offer_attributes(root)
    seen: set[int] = set()

    def distinct(tensor: Tensor) -> Tensor:
        """Inputs are told apart by identity, so one that is given twice needs another."""
        is_taken = id(tensor) in seen or recording.known(tensor)
        seen.add(id(tensor))
        return tensor.alias() if is_taken else tensor

    arguments = map_tensors(_named(declared, example), distinct)
    for label, argument in arguments.items():
        recording.parameters.append(Value(structure_type(argument), name=label))
        recording.bind(argument, recording.parameters[-1])
    with watched_by(state.function_modes, tracer):
        result = run(**arguments) if example.keywords else run(*arguments.values())
    if result is None:
        raise RuntimeError("The traced function didn't return any values, so it would do nothing")
    type_ = structure_type(result)
    if strict:
        _check_containers(type_)
    recording.settings = ()
    return graph_of(recording, name, recording.operand(result, type_))


def _is_module(value: object) -> bool:
    return isinstance(value, Module) or is_pytorch_module(value)


def _holds_pytorchs(value: object) -> bool:
    found: list[object] = []
    if pytorch.is_imported():
        map_tensors(value, found.append, pytorch.library().Tensor)
    return bool(found)


def _already_compiled(compiled: T) -> T:
    warnings.warn("The input to trace is already compiled, so tracing is a no-op", stacklevel=3)
    return compiled


def trace(
    func: Any,
    example_inputs: Any = None,
    optimize: object = None,
    check_trace: bool = True,
    check_inputs: Sequence[Any] | None = None,
    check_tolerance: float = 1e-5,
    strict: bool = True,
    _force_outplace: bool = False,
    _module_class: object = None,
    _compilation_unit: object = None,
    example_kwarg_inputs: dict[str, Any] | None = None,
    _store_inputs: bool = True,
) -> Any:
    """Run a function or a module on examples, and compile the operators that it called.

    Python's branches and loops are fixed as they ran; sizes, and scripts that it calls, are not.
    `check_trace` traces again on `check_inputs` or the examples, and compares graphs and results.
    `optimize` and the parameters with an underscore are PyTorch's, and have no effect.
    """
    if isinstance(func, ScriptFunction | ScriptModule):
        return _already_compiled(func)
    is_keywords = example_inputs is None
    given = example_kwarg_inputs if is_keywords else example_inputs
    if given is None:
        raise RuntimeError("trace() needs example_inputs, or example_kwarg_inputs as a dict")
    if _is_module(owner := getattr(func, "__self__", None)):
        if func.__name__ != "forward":
            raise AttributeError("trace takes no method of a module but forward; use trace_module")
        func = owner
    if _is_module(func):
        checks = check_inputs and [{"forward": inputs} for inputs in check_inputs]
        options = check_trace, checks, check_tolerance, strict
        return trace_module(
            func, {"forward": given}, None, *options, example_inputs_is_kwarg=is_keywords
        )
    if _holds_pytorchs(given):
        func = Redirection().function(func)
    retrace = functools.partial(_trace_function, func, strict)
    traced = retrace(_example(given, is_keywords))
    for inputs in (check_inputs or [given]) if check_trace else ():
        check(traced, func, retrace, _example(inputs, is_keywords), check_tolerance)
    return traced


def _trace_function(func: Callable[..., object], strict: bool, example: Example) -> ScriptFunction:
    label = getattr(func, "__name__", type(func).__name__).replace("<lambda>", "_lambda")
    name = f"{getattr(func, '__module__', None) or '__main__'}.{label}"
    return ScriptFunction(Function.of_graph(_record(name, func, func, None, strict, example)))


def _trace_method(
    mod: Module, name: str, strict: bool, example: Example, mirror: _Mirror | None = None
) -> ScriptFunction:
    mirror = mirror or _Mirror(mod)
    root, method = mirror.root, getattr(mod, name)
    run = mod if name == "forward" else method  # with its hooks
    graph = _record(f"{root._script_type.name}.{name}", run, method, mirror, strict, example)
    return ScriptFunction(Function.of_graph(graph), root)


def trace_module(
    mod: Module,
    inputs: Mapping[str, object],
    optimize: object = None,
    check_trace: bool = True,
    check_inputs: Sequence[Mapping[str, object]] | None = None,
    check_tolerance: float = 1e-5,
    strict: bool = True,
    _force_outplace: bool = False,
    _module_class: object = None,
    _compilation_unit: object = None,
    example_inputs_is_kwarg: bool = False,
    _store_inputs: bool = True,
) -> ScriptModule:
    """Like `trace`, for the methods that `inputs` has examples for.

    The result shares its parameters and buffers with `mod`.
    """
    if not _is_module(mod):
        raise AttributeError("expected an nn.Module as the first argument")
    if not isinstance(inputs, Mapping):
        raise AttributeError("expected a dictionary of (method_name, input) pairs")
    if is_pytorch_module(mod):
        mod = Redirection().module_with(mod, inputs)
    if isinstance(mod, ScriptModule):
        return _already_compiled(mod)
    mirror = _Mirror(mod)
    for name, given in inputs.items():
        retrace = functools.partial(_trace_method, mod, name, strict)
        traced = retrace(_example(given, example_inputs_is_kwarg), mirror)
        mirror.root._script_type.methods[name] = traced._function
        python = mod if name == "forward" else getattr(mod, name)
        for checks in (check_inputs or [inputs]) if check_trace else ():
            if name in checks:
                example = _example(checks[name], example_inputs_is_kwarg)
                check(traced, python, retrace, example, check_tolerance)
    carry_over(mirror.sources)
    module: ScriptModule = wrapper_of(mirror.root)
    return module


def script_if_tracing(fn: Callable[..., object]) -> Callable[..., Any]:
    """Compile a function when a trace first calls it, which keeps its control flow."""
    compiled = functools.cache(lambda: script(fn))

    @functools.wraps(fn)
    def call(*args: object, **keywords: object) -> Any:
        if not is_tracing():
            return fn(*args, **keywords)
        with watched_by(state.function_modes, None):
            function = compiled()
        return function(*args, **keywords)

    vars(call)["_scripts_if_tracing"] = fn
    return call


_script_if_tracing = script_if_tracing
