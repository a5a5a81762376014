"""Builds the nodes of `match` statements."""

import ast
from typing import Any

from embervm.frontend.syntax.rules import rule
from embervm.frontend.syntax.tokens import InvalidSyntax, Token


def _captured(name: str) -> str | None:
    return None if name == "_" else name


@rule
def match_statement(_match: Token, subject: ast.expr, _colon: Token, cases: list[Any]) -> ast.stmt:
    return ast.Match(subject, cases)


@rule
def case(
    _case: Token,
    pattern: ast.pattern,
    _if: Token | None,
    guard: ast.expr | None,
    _colon: Token,
    body: list[ast.stmt],
) -> ast.match_case:
    return ast.match_case(_not_starred(pattern), guard, body)


def _not_starred(pattern: ast.pattern) -> ast.pattern:
    if isinstance(pattern, ast.MatchStar):
        raise InvalidSyntax("a starred pattern must be part of a sequence", pattern)
    return pattern


@rule
def value_pattern(value: ast.expr) -> ast.pattern:
    if isinstance(value, ast.Name):
        return ast.MatchAs(None, _captured(value.id))
    if isinstance(value, ast.Constant) and isinstance(value.value, bool | None):
        return ast.MatchSingleton(value.value)
    return ast.MatchValue(value)


@rule
def star_pattern(_star: Token, name: Token) -> ast.pattern:
    return ast.MatchStar(_captured(name.text))


@rule
def as_pattern(pattern: ast.pattern, _as: Token, name: Token) -> ast.pattern:
    if name.text == "_":
        raise InvalidSyntax("a pattern cannot be bound to '_'", name)
    return ast.MatchAs(pattern, name.text)


@rule
def or_pattern(*children: Any) -> ast.pattern:
    return ast.MatchOr(list(children[::2]))


@rule
def open_pattern(*children: Any) -> ast.pattern:
    return ast.MatchSequence(list(children[::2]))


@rule
def group_pattern(_open: Token, pattern: ast.pattern | None, _close: Token) -> ast.pattern:
    return _not_starred(pattern) if pattern else ast.MatchSequence([])


@rule
def sequence_pattern(_open: Token, items: list[ast.pattern] | None, _close: Token) -> ast.pattern:
    return ast.MatchSequence(items or [])


@rule
def pattern_entry(*children: object) -> tuple[object, object]:
    """A key or keyword and its pattern, or `**` and a name."""
    return children[0], children[-1]


@rule
def mapping_pattern(
    _open: Token, entries: list[tuple[Any, Any]] | None, _close: Token
) -> ast.pattern:
    entries = entries or []
    rest = entries.pop()[1].text if entries and isinstance(entries[-1][0], Token) else None
    for key, _ in entries:
        if isinstance(key, Token):
            raise InvalidSyntax("'**' must come last in a mapping pattern", key)
        if isinstance(key, ast.Name):
            raise InvalidSyntax("a key in a pattern must be a literal or a dotted name", key)
    return ast.MatchMapping([key for key, _ in entries], [value for _, value in entries], rest)


@rule
def class_pattern(
    cls: ast.expr,
    _open: Token,
    arguments: list[ast.pattern | tuple[Token, ast.pattern]] | None,
    _close: Token,
) -> ast.pattern:
    node = ast.MatchClass(cls, [], [], [])
    for argument in arguments or ():
        if isinstance(argument, tuple):
            node.kwd_attrs.append(argument[0].text)
            node.kwd_patterns.append(argument[1])
        elif node.kwd_attrs:
            raise InvalidSyntax("a positional pattern follows a keyword pattern", argument)
        else:
            node.patterns.append(argument)
    return node
