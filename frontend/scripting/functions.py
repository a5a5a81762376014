"""Python functions as script functions."""

from __future__ import annotations

import ast
import contextlib
import inspect
import linecache
import sys
from collections.abc import Callable
from dataclasses import replace
from types import CodeType, FrameType
from typing import Any

from embervm.frontend.lowering.compiler import declared_signature, function_of
from embervm.frontend.semantics.definition import (
    Definition,
    as_function,
    is_library,
    own_nodes,
    parameter_nodes,
)
from embervm.frontend.semantics.directives import Directive, directive_of, overloads_of
from embervm.frontend.semantics.foreign import native
from embervm.frontend.semantics.scope import Names, Scope
from embervm.frontend.semantics.signatures import annotations_of, resolve_at
from embervm.frontend.syntax import parse_module
from embervm.frontend.syntax.cached import ParsedFiles
from embervm.ops.core import types
from embervm.ops.core.types import Type
from embervm.ops.dispatch.mode_blocks import DECORATED, ModeBlock, autocast
from embervm.vm.ir.builder import Builder
from embervm.vm.ir.graph import Block, Graph, NodeKind, Value
from embervm.vm.ir.objects import ClassType
from embervm.vm.ir.source import CompileError, Source
from embervm.vm.runtime.function import Function, Signature


def enclosing_locals(thing: Callable[..., object]) -> Names:
    """The locals of the call that defined a function or class, for names that only annotate."""
    outer = thing.__qualname__.rpartition(".<locals>")[0]
    frame: FrameType | None = sys._getframe() if outer else None
    while frame and frame.f_code.co_qualname != outer:
        frame = frame.f_back
    return dict(frame.f_locals) if frame else {}


def callers_names(frames_up: int = 0) -> tuple[Names, Names]:
    """The locals and globals of the code that called the function which asks."""
    frame = sys._getframe(frames_up + 2)
    return dict(frame.f_locals), frame.f_globals


def _undecorated(function: Any) -> tuple[Any, list[ModeBlock]]:
    """The function inside `@no_grad()` and its kin, embervm's or PyTorch's, and those blocks."""
    blocks = []
    while hasattr(function, "__wrapped__"):
        if vars(function).get("_scripts_if_tracing") is function.__wrapped__:
            function = function.__wrapped__
            continue
        if function in DECORATED:
            block, function = DECORATED[function]
        elif function.__code__.co_name == "decorate_context":
            theirs = inspect.getclosurevars(function).nonlocals["ctx_factory"].__self__
            block = ModeBlock.__new__(native(type(theirs)))
            ModeBlock.__init__(block, *([theirs.mode] if hasattr(theirs, "mode") else []))
            function = function.__wrapped__
        elif function.__code__.co_name == "decorate_autocast":
            theirs = inspect.getclosurevars(function).nonlocals["autocast_instance"]
            block = autocast(theirs.device, native(theirs.fast_dtype), theirs._enabled)
            function = function.__wrapped__
        else:
            break
        blocks.append(block)
    return function, blocks


def _lambda_of(code: CodeType, tree: ast.AST, source: Source) -> ast.FunctionDef:
    """The innermost lambda of a file whose body holds all that the code was compiled from."""
    lines = source.text.splitlines(keepends=True)

    def offset(line: int, column: int) -> int:
        return sum(map(len, lines[: line - 1])) + len(lines[line - 1].encode()[:column].decode())

    places = [
        (line, at) for line, _, at, end in code.co_positions() if line and at is not None and end
    ]
    starts = [offset(*place) for place in places]
    found = [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.Lambda) and starts
        if node.body.col_offset <= min(starts) and max(starts) < (node.end_col_offset or 0)
    ]
    if not found:
        raise CompileError("the source of a lambda cannot be found; write it with def")
    return as_function(found[-1])


def _parsed(function: Any) -> tuple[ast.FunctionDef, Source]:
    code, name = function.__code__, function.__qualname__
    known = vars(function).get("_script_syntax")
    if known and known[0] is code:
        return known[1], known[2]
    # inspect.getsourcelines() would first look at the file of every module that is loaded.
    linecache.checkcache(code.co_filename)
    is_lambda = code.co_name == "<lambda>"
    first = 1 if is_lambda else code.co_firstlineno
    lines = linecache.getlines(code.co_filename, function.__globals__)[first - 1 :]
    if not lines:
        raise CompileError(
            f"the source of '{name}' cannot be found; define it in a file or a notebook cell, "
            "or give its text to jit.CompilationUnit"
        )
    text = "".join(lines if is_lambda else inspect.getblock(lines))
    source = Source(text, code.co_filename, first)
    # Archives reach embervm's own functions too, and should start without the parser.
    tree = ParsedFiles({name: source}).tree(name) if is_library(function) else parse_module(source)
    node = _lambda_of(code, tree, source) if is_lambda else tree.body[0]
    if not isinstance(node, ast.FunctionDef):
        raise CompileError(f"'{name}' is an async def, which is not supported; use jit.fork")
    function._script_syntax = code, node, source
    return node, source


def definition_of(
    python: object,
    scope: Scope,
    owner: ClassType | None = None,
    defined_in: type | None = None,
    around: Names | None = None,
) -> Definition:
    python, blocks = _undecorated(python)
    node, source = _parsed(python)
    captured = {}
    for name, cell in zip(python.__code__.co_freevars, python.__closure__ or ()):
        with contextlib.suppress(ValueError):  # it has not been assigned yet
            captured[name] = cell.cell_contents
    # While its decorator runs, a definition's name is unbound, or bound to an older one.
    is_method = not python.__qualname__.rpartition("<locals>.")[2].isidentifier()
    own = {python.__name__: python} if node.decorator_list and not is_method else {}
    own |= {defined_in.__name__: defined_in} if defined_in else {}
    scope = scope.within(own, captured, python.__globals__, around or enclosing_locals(python))
    overloads = [definition_of(f, scope, owner, defined_in, around) for f in overloads_of(python)]
    return Definition(node, source, scope, python, owner, defined_in, blocks, overloads=overloads)


def function_for(python: Callable[..., object], definition: Definition, name: str) -> Function:
    directive = directive_of(python)
    if directive in (Directive.IGNORE, Directive.UNUSED):
        return _uncompiled(definition, name, python if directive is Directive.IGNORE else None)
    return function_of(definition, name)


def result_of(definition: Definition) -> Type:
    """For a body that is not compiled: the annotation, or else tensors, as many as it returns."""
    if "return" in (annotations := annotations_of(definition)):
        return resolve_at(annotations["return"], definition, definition.node)
    returned = [
        n.value for n in own_nodes(definition.node.body) if isinstance(n, ast.Return) and n.value
    ]
    if returned and isinstance(returned[0], ast.Tuple):
        return types.tuple_of(*[types.TENSOR] * len(returned[0].elts))
    always_raises = isinstance(definition.node.body[-1], ast.Raise)
    return types.TENSOR if returned or always_raises else types.NONE


def _uncompiled(
    definition: Definition, name: str, callee: Callable[..., object] | None
) -> Function:
    """A function whose body calls out to Python or, without a `callee`, raises."""

    def declare() -> Signature:
        names = [arg.arg for arg in parameter_nodes(definition.node)]
        typed = dict.fromkeys(names, types.ANY) | (annotations_of(definition) if callee else {})
        signature = declared_signature(replace(definition, annotations=typed))
        return replace(signature, result=result_of(definition))

    def lower(function: Function) -> Graph:
        parameters = [Value(p.type, name=p.name) for p in function.parameters]
        code = Builder(Block(parameters), definition.position(definition.node))
        if callee:
            detail = definition.scope.call_out(callee, function.result, function.signature)
            code.leave(NodeKind.RETURN, code.primitive("PythonCall", parameters, detail))
        else:
            reason = code.constant(
                f"'{definition.node.name}' is marked as unused, and cannot be run"
            )
            code.leave(NodeKind.RAISE, code.primitive("Exception", [reason], RuntimeError))
        return Graph(name, code.block, function.result)

    return Function(name, declare, lower)
