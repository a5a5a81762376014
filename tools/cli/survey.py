"""What an archive holds, and whether embervm can run it. None of its code runs for this."""

from __future__ import annotations

import ast
import contextlib
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TypedDict, cast

import embervm
from embervm.frontend.archive.torchscript.loader import SAVED_STATE, read_inert
from embervm.frontend.archive.torchscript.program import Program
from embervm.frontend.archive.torchscript.traced_inputs import example_inputs
from embervm.frontend.bindings.callables import ScriptFunction
from embervm.frontend.semantics.annotations import static_value
from embervm.ops.core.tensor import Tensor, tensors_in
from embervm.ops.dispatch.functions import OpFunction
from embervm.ops.kernels.builtins.torchscript_text import archive_overloads
from embervm.tools.session.values import in_brief, tensor_type
from embervm.tools.terminal import counted, say, with_progress
from embervm.vm.bytecode.verifier import VerificationError
from embervm.vm.ir.objects import ClassType, ScriptObject
from embervm.vm.ir.source import CompileError, Position
from embervm.vm.runtime.function import Function

# As `--json` prints them. "class" is a keyword, hence this form.
ModuleTree = TypedDict(
    "ModuleTree",
    {
        "class": str,
        "parameter_count": int,
        "parameters": dict[str, str],
        "buffers": dict[str, str],
        "modules": "dict[str, ModuleTree]",
    },
)


class Contents(TypedDict):
    file: str
    training: bool | None
    methods: list[str]
    parameter_count: int
    buffer_count: int
    constant_count: int
    module: ModuleTree


class Inspection(Contents):
    format: str
    format_version: int | str
    inputs: dict[str, str]  # as far as the file records them
    ranges: list[str]
    operators: dict[str, int]
    missing_operators: list[str]


class Problem(TypedDict):
    function: str
    message: str
    file: str | None
    line: int | None


class Check(TypedDict):
    ok: bool
    functions: int
    missing_operators: list[str]
    problems: list[Problem]


def _operator_calls(program: Program) -> Iterator[tuple[str, bool]]:
    """Each call of an operator in the text, even behind one that is missing; and if it exists."""
    definitions = (d for module in program.sources for d in program.definitions(module).values())
    for node in (inner for definition in definitions for inner in ast.walk(definition)):
        match node:
            case ast.Call(
                ast.Attribute(ast.Name("torch") | ast.Attribute(ast.Name("torch")), name) as callee
            ):
                name = f"aten::{name}"
            case ast.Call(ast.Attribute(ast.Attribute(ast.Name("ops"), space), name) as callee):
                name = f"{space}::{name}"
            case _:
                continue
        with contextlib.suppress(CompileError):
            found = static_value(callee, program.scope)
            yield name, not isinstance(found, OpFunction) or bool(archive_overloads(found.name))


def missing_operators(program: Program) -> list[str]:
    return sorted({name for name, exists in _operator_calls(program) if not exists})


def _signature(method: Function, owner: ScriptObject) -> str:
    try:
        return ScriptFunction(method, owner).schema
    except CompileError as error:
        return f"{method.name.rpartition('.')[2]}(?): {error.message}"


def _children(module: ScriptObject) -> dict[str, ScriptObject]:
    objects = ((k, v) for k, v in module.slots.items() if isinstance(v, ScriptObject))
    return {name: child for name, child in objects if child._script_type.is_module}


def _own_tensors(module: ScriptObject) -> dict[str, dict[str, Tensor]]:
    cls, slots = module._script_type, module.slots
    tensors = {name: value for name, value in slots.items() if isinstance(value, Tensor)}
    state = {f"state.{i}": t for i, t in enumerate(tensors_in(slots.get(SAVED_STATE)))}
    tensors.pop(SAVED_STATE, None)
    parameters = {name: tensors.pop(name) for name in cls.parameters if name in tensors}
    return {"parameters": parameters, "buffers": tensors | state}


def _elements(tensors: Sequence[Tensor]) -> int:
    """Tied weights count once."""
    return sum({id(tensor): tensor._array.size for tensor in tensors}.values())


def _tree(
    module: ScriptObject, above: Sequence[ScriptObject]
) -> tuple[ModuleTree, dict[str, list[Tensor]]]:
    """A module's description, and all the tensors of each kind in and under it."""
    own, children = _own_tensors(module), {}
    held = {kind: list(tensors.values()) for kind, tensors in own.items()}
    for name, child in _children(module).items():
        if not any(child is ancestor for ancestor in [*above, module]):
            children[name], below = _tree(child, [*above, module])
            held = {kind: held[kind] + below[kind] for kind in held}
    return {
        "class": module._script_type.short_name,
        "parameter_count": _elements(held["parameters"]),
        "parameters": {name: tensor_type(t) for name, t in own["parameters"].items()},
        "buffers": {name: tensor_type(t) for name, t in own["buffers"].items()},
        "modules": children,
    }, held


def _description(path: str, root: ScriptObject, constants: object) -> Contents:
    tree, held = _tree(root, [])
    methods = root._script_type.methods
    return {
        "file": path,
        "training": training if isinstance(training := root.slots.get("training"), bool) else None,
        "methods": [_signature(m, root) for name, m in methods.items() if name[:2] != "__"],
        "parameter_count": tree["parameter_count"],
        "buffer_count": _elements(held["buffers"]),
        "constant_count": _elements(tensors_in(constants)),
        "module": tree,
    }


def _shapes(value: object) -> str:
    if isinstance(value, Tensor):
        return tensor_type(value)
    if isinstance(value, dict):
        return "{" + ", ".join(f"{in_brief(k)}: {_shapes(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list | tuple):
        return ("[{}]" if isinstance(value, list) else "({})").format(
            ", ".join(map(_shapes, value))
        )
    return in_brief(value)


def _traced_inputs(cls: ClassType) -> Iterator[tuple[str, str]]:
    for name, method in cls.methods.items():
        prefix = "" if name == "forward" else f"{name}: "
        with contextlib.suppress(CompileError):  # which the list of methods shows
            for parameter, example in zip(method.parameters[1:], example_inputs(cls, name) or ()):
                yield prefix + parameter.name, _shapes(example)


def inspect_archive(path: str) -> Inspection:
    program, root = read_inert(path)
    return {
        **_description(path, root, program.constants),
        "format": "TorchScript",
        "format_version": program.version,
        "inputs": dict(_traced_inputs(root._script_type)),
        "ranges": [],
        "operators": dict(sorted(Counter(name for name, _ in _operator_calls(program)).items())),
        "missing_operators": missing_operators(program),
    }


def inspect_exported(path: str) -> Inspection:
    from embervm.frontend.archive.exported import description  # archives do not need the package

    root = embervm.export.load(path).module()._c
    return cast(
        Inspection, {**_description(path, root, ()), **description.describe(root._script_type)}
    )


def _say_tree(label: str, module: ModuleTree, lead: str, indent: str, depth: int) -> None:
    tensors = ", ".join(f"{k} {t}" for k, t in (module["parameters"] | module["buffers"]).items())
    children, count = module["modules"], module["parameter_count"]
    total = f"  {counted(count, 'parameter')}" if children and count else ""
    hidden = f"  … {counted(len(children), 'module')}" if children and not depth else ""
    details = total + hidden + f"  {tensors}" * bool(tensors)
    say((lead, "dim"), label, (module["class"], "cyan"), (details, "dim"))
    for index, (name, child) in enumerate(children.items() if depth else (), 1):
        branch, rail = ("└─ ", "   ") if index == len(children) else ("├─ ", "│  ")
        _say_tree(f"{name}: ", child, indent + branch, indent + rail, depth - 1)


def say_inspection(found: Inspection, depth: int) -> None:
    modes = {True: ", saved in training mode", False: ", saved in eval mode", None: ""}
    mode = modes[found["training"]]
    kind = "" if found["format"] == "TorchScript" else f"{found['format']}, "
    say((found["file"], "bold"), f": {kind}format version {found['format_version']}{mode}")
    say(
        f"{counted(found['parameter_count'], 'parameter')}; {found['buffer_count']:,} values "
        f"in buffers and {found['constant_count']:,} in constants"
    )
    say(("\nMethods", "bold"))
    for signature in found["methods"] or ["none"]:
        say(f"  {signature}")
    if found["inputs"]:
        say(("\nInputs", "bold"))
        for name, recorded in found["inputs"].items():
            say(f"  {name}: {recorded}")
        for condition in found["ranges"]:
            say((f"  where {condition}", "dim"))
    say(("\nModules", "bold"))
    _say_tree("", found["module"], "  ", "  ", depth)
    for heading, names, style in (
        ("Operators", found["operators"], ""),
        ("Missing operators", found["missing_operators"], "red"),
    ):
        if names:
            say((f"\n{heading} ({len(names)})", "bold"))
            listed = ", ".join(name.removeprefix("aten::") for name in names)
            say((textwrap.fill(listed, 100, initial_indent="  ", subsequent_indent="  "), style))


def problem(function: Function, message: str, place: Position | None) -> Problem:
    file, line = (place.source.filename, place.line) if place else (None, None)
    return Problem(function=function.name, message=message, file=file, line=line)


def check_functions(functions: Sequence[Function]) -> list[Problem]:
    """Compile and verify each function; return what is wrong."""
    problems = []
    for function in with_progress(functions, "checking"):
        errors: list[CompileError] = []
        try:
            function.code  # noqa: B018  # generating it verifies it
        except CompileError as error:
            errors.append(error)
        except VerificationError as error:
            errors.append(CompileError(str(error)))
        for each in [*errors, *getattr(function.definition, "missing", ())]:
            problems.append(problem(function, each.message, each.position))
    return problems


def say_check(found: Check) -> None:
    by_message: dict[str, list[Problem]] = {}
    for problem in found["problems"]:
        by_message.setdefault(problem["message"], []).append(problem)
    for message, (first, *others) in by_message.items():
        place = f"{first['file']}:{first['line']}" if first["file"] else first["function"]
        more = f" (and {counted(len(others), 'more place')})" if others else ""
        say((place, "bold"), f"{more}: {message}")
    if found["missing_operators"]:
        say(("missing operators: ", "red"), ", ".join(found["missing_operators"]))
    functions = counted(found["functions"], "function")
    if found["ok"]:
        say(("ok: ", "green"), f"{functions} verified, and no operator is missing")
    else:
        problems = counted(len(found["problems"]), "problem")
        say(f"{problems} in {functions}; a call fails only if it reaches one")
