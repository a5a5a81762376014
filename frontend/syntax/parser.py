"""Sets Lark up, runs it, and puts its errors into words."""

import hashlib
import io
import pkgutil
from collections.abc import Iterator
from functools import cache
from typing import Any

import lark
from lark.common import LexerConf
from lark.lexer import Lexer

from embervm.frontend.syntax import patterns, statements  # noqa: F401  (they declare rules)
from embervm.frontend.syntax.depth import check_depth
from embervm.frontend.syntax.lexer import Scanner
from embervm.frontend.syntax.operators import AUGMENTED, INFIX, SINGLETONS
from embervm.frontend.syntax.rules import Builder
from embervm.frontend.syntax.tokens import InvalidSyntax, Token
from embervm.vm.cache import read_cached, write_cached
from embervm.vm.ir.source import CompileError, Position, Source

_DESCRIPTIONS = {
    "NAME": "a name",
    "NUMBER": "a number",
    "STRING": "a string",
    "FSTRING_START": "a string",
    "NEWLINE": "the end of the line",
    "INDENT": "an indented block",
    "DEDENT": "the end of the block",
    "AUGMENTED": "'='",
    "ECHO": "'='",
    "CASE": "'case'",
    "$END": "the end of the text",
}
_OPERAND = {"NAME", "NUMBER", "STRING", "FSTRING_START", "SINGLETON", "ELLIPSIS", "MINUS"}
_OPERAND |= {"LPAR", "LSQB", "LBRACE", "OPEN_ITEMS", "STAR", "POWER"}
_EXPRESSION = _OPERAND | {"PLUS", "TILDE", "NOT", "AWAIT", "LAMBDA", "YIELD"}
# Whatever could make an expression longer is always allowed, and hardly ever what was meant.
_CONTINUATION = _EXPRESSION | {"INFIX", "DOT", "SLASH", "AT", "VBAR", "IN", "IF", "WALRUS"}
_CONTINUATION |= {"FOR", "ASYNC", "SEMICOLON"}


class _Lexer(Lexer):
    """Hands Lark the scanner's tokens, under the names that the grammar gives them."""

    def __init__(self, configuration: LexerConf) -> None:
        self.terminals = {
            **dict.fromkeys(INFIX, "INFIX"),
            **dict.fromkeys(AUGMENTED, "AUGMENTED"),
            **dict.fromkeys(SINGLETONS, "SINGLETON"),
            **{terminal.pattern.value: terminal.name for terminal in configuration.terminals},
        }

    def lex(self, text: Any, _state: object = None) -> Iterator[Any]:
        return iter(Scanner(text, self.terminals))


_OPTIONS = {
    "parser": "lalr",
    "lexer": _Lexer,
    "start": ["module", "lone_expression", "signature"],
    "keep_all_tokens": True,
}


@cache
def _lark() -> lark.Lark:
    # Lark's own `cache=` has no checksum, so a damaged file could load as other tables.
    grammar = (pkgutil.get_data(__name__, "python.lark") or b"").decode()
    key = hashlib.sha256(f"{lark.__version__}{_OPTIONS}{Builder}{grammar}".encode()).hexdigest()
    name = f"parser-{key[:16]}"
    if saved := read_cached(name):
        return lark.Lark.load(io.BytesIO(saved))
    parser = lark.Lark(grammar, transformer=Builder(), **_OPTIONS)
    tables = io.BytesIO()
    parser.save(tables)
    write_cached(name, tables.getvalue())
    return parser


def parse(source: Source, start: str) -> object:
    """What the rule `start` builds from the whole of `source`."""
    try:
        tree: Any = _lark().parse(source.text, start)
        for root in filter(None, [*(tree[0] or ()), tree[1]]) if start == "signature" else [tree]:
            check_depth(root)
        return tree
    except InvalidSyntax as error:
        message, culprit = error.message, error.culprit
    except lark.UnexpectedToken as error:
        end = len(source.text.rstrip())
        token = error.token if isinstance(error.token, Token) else Token("$END", "", end, end)
        message, culprit = _complaint(token, error.accepts), token
    position = Position(source, culprit.col_offset, culprit.end_col_offset or 0)
    raise CompileError(f"invalid syntax: {message}", position)


def _complaint(found: Token, accepted: set[str]) -> str:
    if found.type == "INDENT":
        return "unexpected indentation"
    wanted = []
    if "PASS" in accepted:
        wanted, accepted = ["a statement"], accepted & {"INDENT"}
    elif "TILDE" in accepted:
        wanted, accepted = ["an expression"], accepted - _EXPRESSION
    elif "SINGLETON" in accepted:
        wanted = ["a pattern" if "LSQB" not in accepted else "a value"]
        accepted = accepted - _OPERAND
    elif "INFIX" in accepted:
        accepted = accepted - _CONTINUATION
    words = _DESCRIPTIONS | {each.name: f"'{each.pattern.value}'" for each in _lark().terminals}
    *others, last = wanted + sorted({words[each] for each in accepted if each in words})
    choices = f"{', '.join(others)} or {last}" if others else last
    literal = found.text and found.type not in ("STRING", "FSTRING_START", "ECHO")
    return f"expected {choices}, found {repr(found.text) if literal else words[found.type]}"
