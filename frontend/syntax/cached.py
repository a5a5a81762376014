"""Syntax trees kept in the user's cache folder, so that a second run does not even import Lark."""

from __future__ import annotations

import ast
import io
import pickle
import pkgutil
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from embervm.frontend import syntax
from embervm.frontend.syntax import parse_module
from embervm.vm.cache import cache_key, read_cached, write_cached
from embervm.vm.ir.source import CompileError, Source


class _TreeReader(pickle.Unpickler):
    """Builds nodes and literals, and can call nothing else."""

    def find_class(self, module: str, name: str) -> object:
        found = getattr(ast, name, None) if module == "ast" else None
        if isinstance(found, type) and issubclass(found, ast.AST):
            return found
        if module == "builtins" and name in _LITERALS:
            return _LITERALS[name]
        raise pickle.UnpicklingError(f"{module}.{name} is no part of a syntax tree")


_LITERALS = {"complex": complex, "Ellipsis": ...}


def _read(data: bytes | None) -> Any:
    with suppress(pickle.UnpicklingError, EOFError):
        return data and _TreeReader(io.BytesIO(data)).load()
    return None


def _parser_version() -> bytes:
    """Changes whenever one of the parser's files does. Those may lie in a zip file."""
    modules = [f"{module.name}.py" for module in pkgutil.iter_modules(syntax.__path__)]
    files = (pkgutil.get_data(__name__, name) for name in ["__init__.py", "python.lark", *modules])
    return sys.version.encode() + b"".join(filter(None, files))


class ParsedFiles:
    """Files that are cached together. An error in one shows only when its tree is asked for."""

    def __init__(self, sources: Mapping[str, Source]) -> None:
        self._sources = sources
        parts = (part for name, source in sources.items() for part in (name, source.text))
        key = cache_key("syntax", _parser_version(), *parts)
        self._trees: dict[str, ast.Module] = {}
        self._pickles: dict[str, bytes] = _read(read_cached(key)) or {}
        if not self._pickles:
            for name, source in sources.items():
                with suppress(CompileError, RecursionError):
                    self._trees[name] = parse_module(source)
                    self._pickles[name] = pickle.dumps(self._trees[name])
            write_cached(key, pickle.dumps(self._pickles))

    def tree(self, name: str) -> ast.Module:
        known = self._trees.pop(name, None) or _read(self._pickles.get(name))
        return known or parse_module(self._sources[name])
