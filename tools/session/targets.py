"""The function that a command is about: a method of an archive, or a function of a source file."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import embervm
from embervm import jit
from embervm.frontend.archive.container.identify import Format
from embervm.frontend.archive.container.reader import format_of
from embervm.frontend.archive.torchscript.loader import read_inert
from embervm.frontend.archive.torchscript.traced_inputs import example_inputs
from embervm.frontend.bindings.boundary import PYTHON, export_value
from embervm.frontend.bindings.callables import ScriptFunction
from embervm.frontend.semantics.values import Importer, import_value
from embervm.frontend.syntax import parse_module
from embervm.ops.core import types
from embervm.ops.core.errors import SignatureError
from embervm.ops.core.modes import Mode, switched
from embervm.ops.core.tensor import tensors_in
from embervm.tools.session.calls import Call
from embervm.tools.session.inputs import parse_inputs
from embervm.tools.session.toplevel import Session, read_source
from embervm.tools.session.values import in_brief
from embervm.tools.terminal import UsageError
from embervm.vm.ir.objects import ScriptObject
from embervm.vm.runtime.function import Function

_ENTRY_POINTS = ("forward", "main")


def is_source(path: str) -> bool:
    return Path(path).suffix.lower() == ".py"


def is_exported(path: str) -> bool:
    return not is_source(path) and format_of(path) is Format.EXPORTED


def is_script(path: str) -> bool:
    """Whether a source file does something of itself, beyond defining things."""
    body = parse_module(read_source(path)).body
    acts = ast.Expr | ast.If | ast.For | ast.While | ast.With | ast.Try | ast.Assert | ast.Raise
    return any(
        isinstance(s, acts) and not isinstance(getattr(s, "value", s), ast.Constant) for s in body
    )


@dataclass
class Target:
    function: Function
    receiver: ScriptObject | None = None
    examples: Callable[[], Sequence[object]] = tuple  # gives the arguments that the file records
    has_values: bool = False  # whether those are more than shapes, and so make a call

    @property
    def callee(self) -> ScriptFunction:
        return ScriptFunction(self.function, *[self.receiver] if self.receiver else [])

    @contextmanager
    def called_with(self, words: Sequence[str]) -> Iterator[Call]:
        """The call for a command line's inputs. An error inside also says what they were."""
        callee, bound = self.callee, [self.receiver] if self.receiver else []
        parameters = self.function.parameters[len(bound) :]
        try:
            args, keywords = parse_inputs(words, parameters, self.examples)
            args = list(self.examples()) if self.has_values and not words else args
            values = callee._imported(Importer(PYTHON), args, keywords)
        except SignatureError as error:
            advice = "\n  the input `random` has the shapes that the file records"
            raise UsageError(f"{error}{advice * bool(not words and self.examples())}") from None
        except (UsageError, TypeError) as error:
            raise UsageError(f"{error}\n  the signature is {callee.schema}") from None
        try:
            with switched(Mode.GRAD, callee._uses_autograd):
                yield Call(self.function, [*bound, *values])
        except Exception as error:
            if values and not isinstance(error, UsageError | OSError):
                given = [f"{p.name} = {in_brief(value)}" for p, value in zip(parameters, values)]
                error.add_note(f"The call was {callee.schema}\n  with {', '.join(given)}")
                if "dtype" in str(error) and tensors_in(values):
                    error.add_note("  To convert an input, add its dtype: '[1, 2]:float32'")
            raise

    def run(self, call: Call) -> object:
        """As `call.run`, but a module's `forward` runs between its hooks."""
        cls = self.receiver and self.receiver._script_type
        if cls and (cls.hooks or cls.pre_hooks) and self.function is cls.method("forward"):
            module, *args = map(export_value, call.arguments)
            return import_value(module(*args), types.ANY, PYTHON)
        return call.run()


def _choose(functions: Sequence[str], name: str | None, owner: str) -> str:
    if name is None:
        preferred = [name for name in _ENTRY_POINTS if name in functions]
        if preferred or len(functions) == 1:
            return (preferred or functions)[0]
    elif name in functions:
        return name
    if not functions:
        raise UsageError(f"{owner} has nothing to call")
    problem = f"has no '{name}'" if name else "has no forward or main"
    raise UsageError(f"{owner} {problem}; choose with --method: {', '.join(functions)}")


def method_of(root: ScriptObject, dotted: str | None, owner: str) -> Target:
    """`dotted` may lead through submodules, as in `encoder.layers.0.forward`."""
    parts: list[str] = dotted.split(".") if dotted else []
    while parts and isinstance(child := root.slots.get(parts[0]), ScriptObject):
        root, owner = child, f"'{parts.pop(0)}'"
    cls = root._script_type
    name = _choose(cls.method_names(), ".".join(parts) or None, owner)
    return Target(cls.methods[name], root, lambda: example_inputs(cls, name) or ())


def source_session(path: str, name: str) -> Session:
    session = Session(name)
    for _ in session.run(read_source(path)):
        pass
    return session


def source_functions(session: Session, with_methods: bool = True) -> dict[str, Function]:
    """The functions that a source file defines, and its classes' methods."""
    found = {}
    for name, thing in session.names.items():
        if getattr(thing, "__module__", None) != "__main__":
            continue
        if inspect.isfunction(thing) and (function := PYTHON.function(thing)):
            found[name] = function
        elif with_methods and isinstance(thing, type):
            methods = getattr(vars(jit.script(thing)).get("_type_in_scripts"), "methods", {})
            found |= {f"{name}.{key}": method for key, method in methods.items()}
    return found


def open_target(path: str, method: str | None, runs: bool = True) -> Target:
    """Unless it `runs`, an archive is opened without running its `__setstate__` methods."""
    if is_exported(path):
        program = embervm.export.load(path)
        target = method_of(program.module()._c, method, path)
        return replace(target, examples=program._sample_arguments, has_values=True)
    if not is_source(path):
        return method_of(jit.load(path)._c if runs else read_inert(path)[1], method, path)
    session = source_session(path, Path(path).stem)
    head = (method or "").partition(".")[0]
    if (variable := session.variables.get(head)) and isinstance(variable.value, ScriptObject):
        return method_of(variable.value, (method or "").partition(".")[2], f"'{head}'")
    functions = source_functions(session, with_methods="." in (method or ""))
    return Target(functions[_choose(list(functions), method, path)])
