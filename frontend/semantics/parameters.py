"""Binding a call's arguments to parameters, for calls in scripts and from Python alike."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeVar

from embervm.ops.registry.schema import REQUIRED
from embervm.vm.runtime.function import Function

T = TypeVar("T")


class Parameters(NamedTuple):
    function: str
    positional: Sequence[str]
    keyword_only: Sequence[str]
    defaults: Mapping[str, object]
    varargs: str | None = None
    kwargs: str | None = None
    positional_only: int = 0

    @classmethod
    def of(cls, node: ast.FunctionDef, defaults: Mapping[str, object]) -> Parameters:
        args = node.args
        positional = [arg.arg for arg in [*args.posonlyargs, *args.args]]
        star, stars = (arg.arg if arg else None for arg in (args.vararg, args.kwarg))
        keyword_only = [arg.arg for arg in args.kwonlyargs]
        return cls(
            node.name, positional, keyword_only, defaults, star, stars, len(args.posonlyargs)
        )

    @classmethod
    def of_function(cls, function: Function, bound: int = 0) -> Parameters:
        """Those that are left once the first `bound` arguments are given."""
        signature, definition = function.signature, function.definition
        starred = signature.varargs, signature.kwargs
        plain = [p for p in signature.parameters[bound:] if p.name not in starred]
        return cls(
            function.name.rpartition(".")[2],
            [p.name for p in plain if not p.keyword_only],
            [p.name for p in plain if p.keyword_only],
            {p.name: p.default for p in plain if p.default is not REQUIRED},
            *starred,
            max(len(definition.node.args.posonlyargs) - bound, 0) if definition else 0,
        )

    def bind(
        self, args: Sequence[T], keywords: Mapping[str, T]
    ) -> tuple[dict[str, T], list[T], dict[str, T]]:
        """The arguments by parameter, those for `*args`, and those for `**kwargs`.

        Defaults are left to the caller. A TypeError's text continues the function's name.
        """
        given, surplus = dict(zip(self.positional, args)), list(args[len(self.positional) :])
        if surplus and not self.varargs:
            counts = f"{len(self.positional)} positional arguments, not {len(args)}"
            raise TypeError(f"is given too many arguments: it takes {counts}")
        named, others = [*self.positional[self.positional_only :], *self.keyword_only], {}
        for keyword, argument in keywords.items():
            if keyword not in named and not self.kwargs:
                raise TypeError(f"has no parameter '{keyword}'")
            if keyword not in named:
                others[keyword] = argument
            elif keyword in given:
                raise TypeError(f"is given '{keyword}' twice")
            else:
                given[keyword] = argument
        return given, surplus, others
