"""Builds the nodes of expressions."""

import ast
from collections.abc import Iterable
from itertools import groupby
from typing import Any, NamedTuple

from embervm.frontend.syntax.literals import number_value, string_value
from embervm.frontend.syntax.operators import INFIX, PREFIX, SINGLETONS, Operator
from embervm.frontend.syntax.parameters import Parameter, arrange_parameters, refuse_repeats
from embervm.frontend.syntax.rules import place, rule
from embervm.frontend.syntax.tokens import InvalidSyntax, Token

_LOAD = ast.Load()

Entry = tuple[ast.expr | None, ast.expr]


def as_target(target: ast.expr, context: ast.Store | ast.Del) -> ast.expr:
    """Turn what was parsed as an expression into something that is assigned to, or deleted."""
    storing = isinstance(context, ast.Store)
    pending = [target]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Tuple | ast.List):
            pending += node.elts
        elif isinstance(node, ast.Starred) and storing:
            pending.append(node.value)
        elif not isinstance(node, ast.Name | ast.Attribute | ast.Subscript):
            action = "assign to" if storing else "delete"
            raise InvalidSyntax(f"cannot {action} this expression", node)
        node.ctx = context
    return target


@rule
def lone_expression(value: ast.expr, _newline: Token) -> ast.expr:
    return value


@rule
def name(token: Token) -> ast.expr:
    return ast.Name(token.text, _LOAD)


@rule
def number(token: Token) -> ast.expr:
    return ast.Constant(number_value(token), None)


@rule
def singleton(token: Token) -> ast.expr:
    return ast.Constant(SINGLETONS[token.text], None)


@rule
def attribute(value: ast.expr, _dot: Token, member: Token) -> ast.expr:
    return ast.Attribute(value, member.text, _LOAD)


@rule
def subscript(value: ast.expr, _open: Token, index: ast.expr, _close: Token) -> ast.expr:
    if isinstance(index, ast.Starred):
        index = place(ast.Tuple([index], _LOAD), index, index)
    return ast.Subscript(value, index, _LOAD)


@rule
def slice_index(
    lower: ast.expr | None, _colon: Token, upper: ast.expr | None, stride: list[Any] | None
) -> ast.expr:
    return ast.Slice(lower, upper, stride[1] if stride else None)


@rule
def step(colon: Token, value: ast.expr | None) -> list[object]:
    return [colon, value]


@rule
def starred(_star: Token, value: ast.expr) -> ast.expr:
    return ast.Starred(value, _LOAD)


@rule
def named_expression(target: ast.Name, _walrus: Token, value: ast.expr) -> ast.expr:
    target.ctx = ast.Store()
    return ast.NamedExpr(target, value)


@rule
def conditional(
    body: ast.expr, _if: Token, test: ast.expr, _else: Token, orelse: ast.expr
) -> ast.expr:
    return ast.IfExp(test, body, orelse)


@rule
def lambda_expression(
    _lambda: Token, parameters: list[Parameter] | None, _colon: Token, body: ast.expr
) -> ast.expr:
    return ast.Lambda(arrange_parameters(parameters or []), body)


@rule
def yield_expression(_yield: Token, value: ast.expr | None) -> ast.expr:
    return ast.Yield(value)


@rule
def yield_from(_yield: Token, _from: Token, value: ast.expr) -> ast.expr:
    return ast.YieldFrom(value)


# Operators


class _Pending(NamedTuple):
    """Operators of one precedence, whose last operand is still to come."""

    first: Token | ast.expr
    operators: list[Operator]
    operands: list[ast.expr]

    def complete(self, last: ast.expr) -> ast.expr:
        kind, operands = self.operators[0].node, self.operands
        node: ast.expr
        if not operands:
            node = ast.Await(last) if kind is ast.Await else ast.UnaryOp(kind(), last)
        elif issubclass(kind, ast.boolop):
            node = ast.BoolOp(kind(), [*operands, last])
        elif issubclass(kind, ast.cmpop):
            comparisons = [operator.node() for operator in self.operators]
            node = ast.Compare(operands[0], comparisons, [*operands[1:], last])
        else:
            node = ast.BinOp(operands[0], kind(), last)
        return place(node, self.first, last)


@rule
def operation(*children: Token | ast.expr) -> ast.expr:
    """Nest a flat run of operators and operands by precedence, without recursion."""
    stack: list[_Pending] = []
    operand = None
    for child in children:
        if not isinstance(child, Token):
            operand = child
        elif operand is None:
            _push_prefix(stack, child)
        else:
            _push_infix(stack, operand, INFIX[child.text])
            operand = None
    assert operand is not None
    while stack:
        operand = stack.pop().complete(operand)
    return operand


def _push_prefix(stack: list[_Pending], token: Token) -> None:
    operator = PREFIX[token.text]
    if stack:
        before = stack[-1].operators[0]
        loosest = PREFIX["-"] if before.node is ast.Pow else before  # 2 ** -1
        if operator.precedence < loosest.precedence:
            raise InvalidSyntax(f"'{token.text}' needs parentheses here", token)
    stack.append(_Pending(token, [operator], []))


def _push_infix(stack: list[_Pending], left: ast.expr, operator: Operator) -> None:
    while stack and stack[-1].operators[0].precedence > operator.precedence:
        left = stack.pop().complete(left)
    if stack and stack[-1].operators[0].precedence == operator.precedence:
        if not issubclass(operator.node, ast.operator):  # a < b < c is one node, as is a or b or c
            stack[-1].operators.append(operator)
            stack[-1].operands.append(left)
            return
        if operator.node is not ast.Pow:  # which alone groups to the right
            left = stack.pop().complete(left)
    stack.append(_Pending(left, [operator], [left]))


# Calls


class Arguments(NamedTuple):
    positional: list[ast.expr]
    keywords: list[ast.keyword]
    end_col_offset: int


@rule
def argument_list(
    _open: Token, arguments: list[ast.expr | ast.keyword] | None, close: Token
) -> Arguments:
    positional: list[ast.expr] = []
    keywords: list[ast.keyword] = []
    for argument in arguments or ():
        if isinstance(argument, ast.keyword):
            keywords.append(argument)
        elif keywords and not (isinstance(argument, ast.Starred) and keywords[-1].arg):
            raise InvalidSyntax("a positional argument follows a keyword argument", argument)
        else:
            positional.append(argument)
    if len(keywords) > 1:
        refuse_repeats(keywords, "keyword argument")
    return Arguments(positional, keywords, close.end_col_offset)


@rule
def keyword_argument(key: Token, _equals: Token, value: ast.expr) -> ast.keyword:
    return ast.keyword(key.text, value)


@rule
def double_starred(_stars: Token, value: ast.expr) -> ast.keyword:
    return ast.keyword(None, value)


@rule
def call(function: ast.expr, arguments: Arguments) -> ast.expr:
    return ast.Call(function, arguments.positional, arguments.keywords)


@rule
def generator_call(function: ast.expr, generator: ast.expr) -> ast.expr:
    return ast.Call(function, [generator], [])


# Displays and comprehensions


@rule
def one_or_tuple(*children: Any) -> ast.expr:
    return ast.Tuple(list(children[::2]), _LOAD)


@rule
def group(_open: Token, value: ast.expr | None, _close: Token) -> ast.expr:
    if isinstance(value, ast.Starred):
        raise InvalidSyntax("a starred expression in parentheses needs a comma after it", value)
    if isinstance(value, ast.Name):
        vars(value)["parenthesized"] = True  # `(x): int` declares no variable
    return value or ast.Tuple([], _LOAD)


@rule
def list_display(_open: Token, elements: list[ast.expr] | None, _close: Token) -> ast.expr:
    return ast.List(elements or [], _LOAD)


@rule
def set_display(_open: Token, elements: list[ast.expr], _close: Token) -> ast.expr:
    return ast.Set(elements)


@rule
def entry(*children: Any) -> Entry:
    return children[0] if len(children) == 3 else None, children[-1]


@rule
def dict_display(_open: Token, entries: list[Entry] | None, _close: Token) -> ast.expr:
    entries = entries or []
    return ast.Dict([key for key, _ in entries], [value for _, value in entries])


@rule
def loop(
    is_async: Token | None, _for: Token, target: ast.expr, _in: Token, values: ast.expr, *ifs: Any
) -> ast.comprehension:
    target = as_target(target, ast.Store())
    return ast.comprehension(target, values, list(ifs[1::2]), int(is_async is not None))


@rule
def comprehension(bracket: Token, element: ast.expr | Entry, *rest: Any) -> ast.expr:
    loops = list(rest[:-1])
    if not isinstance(element, tuple):
        kinds: dict[str, Any] = {"(": ast.GeneratorExp, "[": ast.ListComp, "{": ast.SetComp}
        node: ast.expr = kinds[bracket.text](element, loops)
        return node
    key, value = element
    if key is None:
        raise InvalidSyntax("a comprehension cannot unpack with '**'", value)
    return ast.DictComp(key, value, loops)


# Strings. An f-string is a list of tokens, fields and lists of those until `strings` joins it.


@rule
def strings(*literals: Token | list[object]) -> ast.expr:
    tokens = [literal for literal in literals if isinstance(literal, Token)]
    values: list[Any] = [string_value(token) for token in tokens]
    binary = [token for token, value in zip(tokens, values) if isinstance(value, bytes)]
    if 0 < len(binary) < len(literals):
        raise InvalidSyntax("cannot join bytes and text", binary[0])
    if len(tokens) < len(literals):
        return _joined(literals)
    kind = "u" if tokens[0].text[0] == "u" else None
    return ast.Constant((b"" if binary else "").join(values), kind)


@rule
def fstring(*pieces: object) -> list[object]:
    return list(_flattened(pieces))


@rule
def format_spec(*pieces: object) -> ast.expr:
    return _joined(pieces)


@rule
def field(
    opening: Token,
    value: ast.expr,
    echo: Token | None,
    _bang: Token | None,
    conversion: Token | None,
    spec: ast.expr | None,
    closing: Token,
) -> list[Token | ast.expr]:
    if conversion and conversion.text not in ("s", "r", "a"):
        raise InvalidSyntax("the conversion must be !s, !r or !a", conversion)
    code = ord(conversion.text) if conversion else ord("r") if echo and not spec else -1
    node = place(ast.FormattedValue(value, code, spec), opening, closing)
    return [echo, node] if echo else [node]


def _flattened(pieces: Iterable[object]) -> Iterable[Any]:
    for piece in pieces:
        yield from piece if isinstance(piece, list) else [piece]


def _joined(pieces: Iterable[object]) -> ast.JoinedStr:
    """Merge each run of text between the fields into one constant."""
    values: list[ast.expr] = []
    for is_text, run in groupby(_flattened(pieces), lambda piece: isinstance(piece, Token)):
        parts = list(run)
        if not is_text:
            values += parts
        elif text := "".join(map(_text_of, parts)):
            values.append(place(ast.Constant(text, None), parts, parts))
    return ast.JoinedStr(values)


def _text_of(token: Token) -> str:
    if token.type == "STRING":
        return str(string_value(token))
    return token.text if token.type in ("FSTRING_TEXT", "ECHO") else ""
