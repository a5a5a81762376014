"""A parsed function, and what its syntax says about its variables."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any

from embervm.frontend.semantics.scope import Scope
from embervm.ops.dispatch.mode_blocks import ModeBlock
from embervm.vm.ir.objects import ClassType
from embervm.vm.ir.source import CompileError, Position, Source


@dataclass(eq=False)
class Definition:
    node: ast.FunctionDef
    source: Source
    scope: Scope
    python: Any = None  # the function object, if the source is that of one
    owner: ClassType | None = None  # the type of the first parameter
    defined_in: type | None = None  # the Python class whose body holds it, for super()
    mode_blocks: list[ModeBlock] = field(default_factory=list)  # from decorators, outermost first
    missing: list[CompileError] = field(default_factory=list)  # what archive code needs in vain
    overloads: list[Definition] = field(default_factory=list)  # signatures for it, without bodies
    annotations: dict[str, object] | None = None  # these stand in for its own

    @property
    def is_library(self) -> bool:
        """embervm's own functions are templates: each call compiles them for its arguments."""
        return is_library(self.python)

    @cached_property
    def local_names(self) -> frozenset[str]:
        parameters = (arg.arg for arg in parameter_nodes(self.node))
        shared = (n.names for n in own_nodes(self.node.body) if isinstance(n, ast.Nonlocal))
        return frozenset({*assignments(self.node.body), *parameters}).difference(*shared)

    @cached_property
    def free_names(self) -> list[str]:
        """The names that it, or a function inside it, may take from a function around it."""
        used = {node.id for node in ast.walk(self.node) if isinstance(node, ast.Name)}
        return sorted(used - self.local_names)

    @cached_property
    def last_assignments(self) -> dict[str, int]:
        """For each variable, the offset in the source after which it is not assigned again."""
        ends: dict[str, int] = {}
        pending: list[Any] = list(self.node.body)
        while pending:
            if isinstance(statement := pending.pop(), ast.If | ast.With):
                pending += [*statement.body, *getattr(statement, "orelse", ())]
            else:
                for name in assignments([statement]):
                    ends[name] = max(ends.get(name, 0), statement.end_col_offset)
        return ends

    @cached_property
    def cell_names(self) -> frozenset[str]:
        """The variables that a handler or a nested function may have to share, by the syntax."""
        names = nonlocals(self.node)
        for node in own_nodes(self.node.body):
            if isinstance(node, ast.Try):
                names.update(assignments([node]))
            elif isinstance(node, ast.FunctionDef | ast.Lambda):
                used = (inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name))
                names.update(n for n in used if self.last_assignments.get(n, 0) > node.col_offset)
        return self.local_names & names

    def mangled(self, name: str) -> str:
        """An attribute's name as Python stores it: `__x` is private to the class."""
        if self.defined_in and name.startswith("__") and not name.endswith("__"):
            return f"_{self.defined_in.__name__.lstrip('_')}{name}"
        return name

    def position(self, node: Any) -> Position:
        return Position(self.source, node.col_offset, node.end_col_offset, self.node.name)

    def error(self, message: str, node: ast.AST) -> CompileError:
        return CompileError(message, self.position(node))


_OWN_SCOPES = (ast.FunctionDef, ast.Lambda, ast.ClassDef)
_LARGEST_SHOWN = 100  # nodes


def own_nodes(roots: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The nodes under `roots`, without the insides of nested functions or comprehension targets."""
    pending = list(roots)
    while pending:
        yield (node := pending.pop())
        if isinstance(node, ast.comprehension):
            pending += [node.iter, *node.ifs]
        elif not isinstance(node, _OWN_SCOPES):
            pending += ast.iter_child_nodes(node)


def assignments(roots: Iterable[ast.AST]) -> Iterator[str]:
    """Each binding of a local name under `roots`."""
    for node in own_nodes(roots):
        if isinstance(node, ast.Name):
            if not isinstance(node.ctx, ast.Load):
                yield node.id
        elif isinstance(node, ast.ExceptHandler | ast.MatchAs | ast.MatchStar) and node.name:
            yield node.name
        elif isinstance(node, ast.MatchMapping) and node.rest:
            yield node.rest


def assigned_names(roots: Iterable[ast.AST]) -> list[str]:
    return sorted(set(assignments(roots)))


def parameter_nodes(node: ast.FunctionDef) -> list[ast.arg]:
    """In the order of a `Signature`: positional, `*args`, keyword-only, `**kwargs`."""
    args = node.args
    listed = [*args.posonlyargs, *args.args, args.vararg, *args.kwonlyargs, args.kwarg]
    return [arg for arg in listed if arg]


def nonlocals(node: ast.FunctionDef) -> set[str]:
    declarations = (inner for inner in ast.walk(node) if isinstance(inner, ast.Nonlocal))
    return {name for declaration in declarations for name in declaration.names}


def spelled(node: ast.AST) -> str:
    """An expression as a message shows it. A large one is left out."""
    is_large = any(True for _ in islice(ast.walk(node), _LARGEST_SHOWN, None))
    return "..." if is_large else ast.unparse(node)


def as_function(node: ast.Lambda) -> ast.FunctionDef:
    body: list[ast.stmt] = [ast.copy_location(ast.Return(node.body), node.body)]
    return ast.copy_location(ast.FunctionDef("lambda", node.args, body, [], None, None), node)


def is_library(python: object) -> bool:
    return str(getattr(python, "__module__", "")).startswith("embervm.")
