"""What the names in an archive's code mean. Nothing of Python's is reachable but what is listed."""

from __future__ import annotations

import ast
import builtins
import math
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from embervm.frontend.archive.torchscript import extensions
from embervm.frontend.archive.torchscript.literals import literal
from embervm.frontend.archive.torchscript.upgraders import upgrader
from embervm.frontend.lowering.calls.callees import to_list
from embervm.frontend.lowering.core.context import Condition, Lowering, special
from embervm.frontend.lowering.core.operands import DeadEnd, Operand
from embervm.frontend.lowering.expressions.conditions import identity, negated
from embervm.frontend.lowering.library.directives import syntax_arguments, test_form
from embervm.frontend.scripting.scope import PythonScope
from embervm.frontend.semantics import directives
from embervm.frontend.semantics.definition import Definition
from embervm.frontend.semantics.scope import PREDEFINED
from embervm.frontend.semantics.signatures import resolve_at
from embervm.ops.core import types
from embervm.ops.dispatch.functions import OpFunction, function_named
from embervm.ops.kernels.builtins.torchscript_text import AS_IN_PYTHON
from embervm.ops.registry import table
from embervm.vm.engines.errors import Error
from embervm.vm.ir.graph import NodeKind
from embervm.vm.ir.objects import ClassType, EnumType

if TYPE_CHECKING:
    from embervm.frontend.archive.torchscript.program import Program

EXCEPTIONS = {
    name: cls
    for name, cls in vars(builtins).items()
    if isinstance(cls, type) and issubclass(cls, Exception)
}


@dataclass(frozen=True, repr=False)
class Path:
    """A dotted name that is not complete yet, such as `ops.prim` or `__torch__.models`."""

    dotted: str

    def __repr__(self) -> str:
        return self.dotted


_FORMS = {
    name: extensions.Form(name)
    for name in (
        *("unchecked_cast", "uninitialized", "__new__", "prim::RaiseException"),
        *("aten::__is__", "aten::__isnot__", "aten::tolist", "prim::unchecked_unwrap_optional"),
    )
}


@special(_FORMS["unchecked_cast"])
def _unchecked_cast(lowering: Lowering, node: ast.Call) -> Operand:
    annotation, source = syntax_arguments(lowering, node, 2)
    return lowering.cast(lowering.value(source), resolve_at(annotation, lowering.definition, node))


@special(_FORMS["prim::unchecked_unwrap_optional"])
def _unchecked_unwrap(lowering: Lowering, node: ast.Call) -> Operand:
    value = lowering.value(syntax_arguments(lowering, node, 1)[0])
    return lowering.cast(value, types.without(value.type, types.NONE))


@special(_FORMS["uninitialized"])
def _uninitialized(lowering: Lowering, node: ast.Call) -> Operand:
    (annotation,) = syntax_arguments(lowering, node, 1)
    return lowering.uninitialized(resolve_at(annotation, lowering.definition, node))


@special(_FORMS["__new__"])
def _new(lowering: Lowering, node: ast.Call) -> Operand:
    cls = resolve_at(syntax_arguments(lowering, node, 1)[0], lowering.definition, node)
    if not isinstance(cls, ClassType):
        raise lowering.error(f"{cls} is not a class")
    return lowering.primitive("CreateObject", [], cls)


@special(_FORMS["prim::RaiseException"])
def _raise(lowering: Lowering, node: ast.Call) -> Operand:
    message, *named = syntax_arguments(lowering, node, 2 if len(node.args) > 1 else 1)
    name = str(getattr(named[0], "value", "")) if named else ""
    cls = EXCEPTIONS.get(name.removeprefix("builtins.")) or program_of(lowering.definition).find(
        name
    )
    cls = cls if isinstance(cls, type) and issubclass(cls, Exception) else Error
    lowering.leave(NodeKind.RAISE, lowering.primitive("Exception", [lowering.value(message)], cls))
    raise DeadEnd


@special(_FORMS["aten::tolist"])
def _tolist(lowering: Lowering, node: ast.Call) -> Operand:
    if not node.args:
        raise lowering.error("tolist() needs a tensor")
    return to_list(lowering, lowering.value(node.args[0], types.TENSOR), node)


@test_form(_FORMS["aten::__is__"])
def _is(lowering: Lowering, node: ast.Call) -> Condition:
    return identity(lowering, *syntax_arguments(lowering, node, 2))


@test_form(_FORMS["aten::__isnot__"])
def _is_not(lowering: Lowering, node: ast.Call) -> Condition:
    return negated(lowering, _is(lowering, node))


# Not `type`, which would give the classes of the compiler's own objects.
_BUILT_INS = (
    "abs all any ascii bin bool callable chr complex dict divmod enumerate filter float format "
    "frozenset getattr hasattr hash hex id int isinstance iter len list map max min next oct ord "
    "pow print range repr reversed round set setattr slice sorted str sum tuple zip"
)
_NAMES: dict[str, object] = {
    **{name: getattr(builtins, name) for name in _BUILT_INS.split()},
    **{name: thing for name, thing in PREDEFINED.items() if thing is not math},
    **EXCEPTIONS,
    **{name: _FORMS[name] for name in ("unchecked_cast", "uninitialized")},
    **{name: Path(name) for name in ("ops", "CONSTANTS", "__torch__")},
    "torch": Path("torch.aten"),
    "annotate": directives.annotate,
    "fork": directives.fork,
    "inf": math.inf,
    "nan": math.nan,
    "infj": complex(0, math.inf),
    "nanj": complex(0, math.nan),
    "Layout": types.LAYOUT,
    "ScalarType": types.DTYPE,
    "MemoryFormat": types.MEMORY_FORMAT,
    "AnyEnumType": types.ANY,
}


class ArchiveScope(PythonScope):
    """Some operators are templates in Python, which it compiles as Python's scope does."""

    is_archive = True

    def __init__(self, program: Program) -> None:
        super().__init__()
        self.program = program
        self.tables = (_NAMES,)

    def literal(self, expression: ast.expr, around: Definition) -> object:
        return literal(expression, around)

    def member(self, owner: object, name: str) -> object:
        if isinstance(owner, EnumType) and name in owner.python_class.__members__:
            return owner.python_class[name]
        if isinstance(owner, ClassType):  # its hooks are functions in a file of the class's name
            return _FORMS[name] if name == "__new__" else self.member(Path(owner.name), name)
        if not isinstance(owner, Path):
            raise AttributeError(name)
        root, *parts = [*owner.dotted.split("."), name]
        if root == "CONSTANTS":
            if not (re.fullmatch("c[0-9]+", name) and int(name[1:]) < len(self.program.constants)):
                raise AttributeError(name)
            return self.program.constants[int(name[1:])]
        if root == "__torch__":
            return self.program.find(f"{owner.dotted}.{name}") or Path(f"{owner.dotted}.{name}")
        if parts in ([name], ["aten", "autograd"], ["aten", "jit"]):
            return Path(f"{root}.{parts[0]}")  # `torch.autograd.grad` is `aten::grad`
        if parts[0] == "embervm" and name in extensions.EXTENSIONS:
            return extensions.EXTENSIONS[name]
        if self.program.means_pythons(root, f"{parts[0]}::{name}"):
            return OpFunction(f"{AS_IN_PYTHON}{parts[0]}::{name}")
        return self.operator(f"{parts[0]}::{name}")

    def operator(self, name: str) -> object:
        if name == "aten::wait":
            return directives.wait
        if name == "prim::enumerate":  # `save` writes it on a bare list, as the built-in takes
            return enumerate
        return _FORMS.get(name) or upgrader(name, self.program.version) or _operator(name)


def program_of(definition: Definition) -> Program:
    assert isinstance(definition.scope, ArchiveScope)
    return definition.scope.program


def _operator(name: str) -> OpFunction:
    # Only known names are interned, so that archives cannot fill the cache.
    return function_named(name) if table.overloads(name) else OpFunction(name)
