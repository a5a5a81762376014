"""Builds the nodes of statements."""

import ast
import sys
from collections.abc import Iterable
from typing import Any

from embervm.frontend.syntax.expressions import Arguments, as_target
from embervm.frontend.syntax.operators import AUGMENTED
from embervm.frontend.syntax.parameters import Parameter, arrange_parameters
from embervm.frontend.syntax.rules import place, rule
from embervm.frontend.syntax.tokens import InvalidSyntax, Token

_STORE = ast.Store()
_BARE_STATEMENTS = {"pass": ast.Pass, "break": ast.Break, "continue": ast.Continue}

Block = list[ast.stmt]
Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


def _block(statements: Iterable[ast.stmt | Block]) -> Block:
    block: Block = []
    for each in statements:
        block += each if isinstance(each, list) else [each]
    return block


@rule
def module(*statements: ast.stmt | Block) -> ast.Module:
    return ast.Module(_block(statements), [])


@rule
def indented_block(*children: Any) -> Block:
    return _block(children[2:-1])


@rule
def line(*children: Any) -> Block:
    return list(children[:-1:2])


@rule
def clause(_keyword: Token, _colon: Token, body: Block) -> Block:
    return body


# Simple statements


@rule
def expression_statement(value: ast.expr) -> ast.stmt:
    return ast.Expr(value)


@rule
def assignment(*children: Any) -> ast.stmt:
    return ast.Assign([as_target(each, _STORE) for each in children[:-1:2]], children[-1], None)


def _single_target(target: ast.expr, kind: str) -> ast.Name | ast.Attribute | ast.Subscript:
    if not isinstance(target, ast.Name | ast.Attribute | ast.Subscript):
        raise InvalidSyntax(f"an {kind} assignment needs a name, attribute or subscript", target)
    target.ctx = _STORE
    return target


@rule
def augmented_assignment(target: ast.expr, operator: Token, value: ast.expr) -> ast.stmt:
    target = _single_target(target, "augmented")
    return ast.AugAssign(target, AUGMENTED[operator.text].node(), value)


@rule
def annotated_assignment(
    target: ast.expr,
    _colon: Token,
    annotation: ast.expr,
    _equals: Token | None,
    value: ast.expr | None,
) -> ast.stmt:
    simple = isinstance(target, ast.Name) and not hasattr(target, "parenthesized")
    return ast.AnnAssign(_single_target(target, "annotated"), annotation, value, int(simple))


@rule
def bare_statement(keyword: Token) -> ast.stmt:
    return _BARE_STATEMENTS[keyword.text]()


@rule
def return_statement(_return: Token, value: ast.expr | None) -> ast.stmt:
    return ast.Return(value)


@rule
def raise_statement(
    _raise: Token, error: ast.expr | None, _from: Token | None = None, cause: ast.expr | None = None
) -> ast.stmt:
    return ast.Raise(error, cause)


@rule
def assert_statement(
    _assert: Token, test: ast.expr, _comma: Token | None, message: ast.expr | None
) -> ast.stmt:
    return ast.Assert(test, message)


@rule
def del_statement(_del: Token, *children: Any) -> ast.stmt:
    return ast.Delete([as_target(target, ast.Del()) for target in children[::2]])


@rule
def scope_statement(keyword: Token, *children: Token) -> ast.stmt:
    names = [name.text for name in children[::2]]
    return ast.Global(names) if keyword.text == "global" else ast.Nonlocal(names)


# Imports


@rule
def module_name(*parts: Token) -> Token:
    text = "".join(part.text for part in parts)
    return Token("NAME", text, parts[0].col_offset, parts[-1].end_col_offset)


@rule
def imported(name: Token, _as: Token | None, alias: Token | None) -> ast.alias:
    return ast.alias(name.text, alias.text if alias else None)


@rule
def everything(_star: Token) -> ast.alias:
    return ast.alias("*", None)


@rule
def import_statement(_import: Token, *children: Any) -> ast.stmt:
    return ast.Import(list(children[::2]))


@rule
def origin(*parts: Token) -> str:
    return "".join(part.text for part in parts)


@rule
def from_statement(_from: Token, path: str, _import: Token, *children: Any) -> ast.stmt:
    names = children[1] if len(children) == 3 else children[0]
    absolute = path.lstrip(".")
    names = names if isinstance(names, list) else [names]
    return ast.ImportFrom(absolute or None, names, len(path) - len(absolute))


# Compound statements


@rule
def elif_clause(_keyword: Token, test: ast.expr, _colon: Token, body: Block) -> ast.If:
    return ast.If(test, body, [])


@rule
def if_statement(_if: Token, test: ast.expr, _colon: Token, body: Block, *rest: Any) -> ast.stmt:
    orelse = rest[-1] or []
    for branch in reversed(rest[:-1]):
        branch.orelse = orelse
        orelse = [place(branch, branch, orelse or branch)]
    return ast.If(test, body, orelse)


@rule
def while_statement(
    _while: Token, test: ast.expr, _colon: Token, body: Block, orelse: Block | None
) -> ast.stmt:
    return ast.While(test, body, orelse or [])


@rule
def for_statement(
    is_async: Token | None,
    _for: Token,
    target: ast.expr,
    _in: Token,
    values: ast.expr,
    _colon: Token,
    body: Block,
    orelse: Block | None,
) -> ast.stmt:
    kind = ast.AsyncFor if is_async else ast.For
    return kind(as_target(target, _STORE), values, body, orelse or [], None)


@rule
def with_item(manager: ast.expr, _as: Token | None, target: ast.expr | None) -> ast.withitem:
    return ast.withitem(manager, target and as_target(target, _STORE))


@rule
def with_statement(
    is_async: Token | None, _with: Token, items: list[ast.withitem], _colon: Token, body: Block
) -> ast.stmt:
    return (ast.AsyncWith if is_async else ast.With)(items, body, None)


@rule
def handler(
    keyword: Token,
    star: Token | None,
    kind: ast.expr | None,
    _as: Token | None,
    name: Token | None,
    _colon: Token,
    body: Block,
) -> list[Token | ast.ExceptHandler | None]:
    if kind is None and (culprit := star or name):
        raise InvalidSyntax("expected an exception class after 'except'", culprit)
    return [star, place(ast.ExceptHandler(kind, name.text if name else None, body), keyword, body)]


@rule
def handlers(*each: list[object]) -> list[list[object]]:
    return list(each)


@rule
def try_statement(
    keyword: Token,
    _colon: Token,
    body: Block,
    clauses: list[list[Any]] | None,
    orelse: Block | None,
    final: Block | None,
) -> ast.stmt:
    if not clauses and (orelse or not final):
        needed = "'except' before its 'else'" if orelse else "'except' or 'finally'"
        raise InvalidSyntax(f"this 'try' needs {needed}", keyword)
    stars = {star is not None for star, _ in clauses or ()}
    if len(stars) > 1:
        raise InvalidSyntax("a 'try' cannot have both 'except' and 'except*'", keyword)
    kind = ast.TryStar if True in stars else ast.Try
    return kind(body, [node for _, node in clauses or ()], orelse or [], final or [])


# Definitions


def _without_type_parameters(definition: Definition) -> Definition:
    if sys.version_info >= (3, 12):
        definition.type_params = []
    return definition


@rule
def function_definition(
    is_async: Token | None,
    _def: Token,
    name: Token,
    parameters: list[Parameter],
    _arrow: Token | None,
    returns: ast.expr | None,
    colon: Token,
    body: Block,
) -> Definition:
    kind = ast.AsyncFunctionDef if is_async else ast.FunctionDef
    arguments = arrange_parameters(parameters)
    node = kind(name.text, arguments, body, [], returns, colon.type_comment)
    return _without_type_parameters(node)


@rule
def class_definition(
    _class: Token, name: Token, arguments: Arguments | None, _colon: Token, body: Block
) -> Definition:
    bases, keywords = (arguments.positional, arguments.keywords) if arguments else ([], [])
    return _without_type_parameters(ast.ClassDef(name.text, bases, keywords, body, []))


@rule
def decorated(*children: Any) -> Block:
    """As a block, so that the definition still starts at its `def` or `class`."""
    *decorators, definition = children
    definition.decorator_list = decorators[1::3]
    return [definition]
