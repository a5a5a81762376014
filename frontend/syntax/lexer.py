"""Text to tokens: one regular expression, plus indentation and the inside of f-strings."""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from functools import cache
from typing import NamedTuple

from embervm.frontend.syntax.keywords import settle_keywords
from embervm.frontend.syntax.literals import unescape
from embervm.frontend.syntax.tokens import InvalidSyntax, Token
from embervm.ops.core.limits import checkpoint

# A name may hold anything beyond ASCII here, and is checked afterwards.
_NAME_PART = r"[^\0-/:-@\[-^`{-\x7f]"
_TOKEN = re.compile(
    rf"""[ \t\f]*(?:
      (?P<quote>    (?i:[bf]r?|r[bf]?|u)? (?:"{{3}}|'{{3}}|["']) )
    | (?P<number>   0[xX][0-9a-fA-F_]+ | 0[oObB][0-9_]+
                  | (?:[0-9][0-9_]*\.?|\.[0-9])[0-9_]* (?:[eE][-+]?[0-9][0-9_]*)? [jJ]? )
    | (?P<word>     {_NAME_PART}+ )
    | (?P<open>     [(\[{{] )
    | (?P<close>    [)\]}}] )
    | (?P<symbol>   \.\.\. | [.,;~] | -> | (?:\*\*|//|<<|>>|[-+*/%@&|^<>=!:])=? )
    | (?P<newline>  \r\n?|\n|\Z )
    | (?P<comment>  \#[^\r\n]* )
    | (?P<joiner>   \\(?:\r\n?|\n) )
    | (?P<invalid>  . )
    )""",
    re.VERBOSE,
)
_WORD = re.compile(f"{_NAME_PART}+")
_SPACE = re.compile(r"\s*")
_MARGIN = re.compile(r"(?:[ \t]*\f)*([ \t]*)")
_TYPE_COMMENT = re.compile(r"#[ \t]*type:[ \t]*(?![ \t]|ignore(?![^\W_]))(.+)")
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_AFTER_FIELD_EXPRESSION = ("}", ":", ":=", "!", "=")
_MAX_FIELD_DEPTH = 50


class _Block(NamedTuple):
    margin: str
    opener: str  # the terminal that begins the block's header


class Scanner:
    """The tokens of one text. `terminals` names the terminal of each keyword and symbol."""

    def __init__(self, text: str, terminals: Mapping[str, str]) -> None:
        self.text = text
        self.terminals = terminals
        self.line: list[Token] = []  # the logical line being read
        self.previous: list[Token] = []
        self.keywords: list[int] = []  # their indices in the line
        self.blocks: list[_Block] = []
        self.field_depth = 0

    def __iter__(self) -> Iterator[Token]:
        text = self.text
        position = int(text.startswith("\ufeff"))
        while position < len(text):
            checkpoint()
            start = position
            position = self._code(start)
            if not (line := self.line):
                continue
            yield from self._indentation(start)
            end = line[-1].end_col_offset
            line.append(Token("NEWLINE", "", end, end))
            yield from settle_keywords(line, self.keywords, self.blocks[-1].opener)
            self.previous, self.line, self.keywords = line, [], []
        for _ in self.blocks[1:]:
            end = self.previous[-1].end_col_offset
            yield Token("DEDENT", "", end, end)

    def _indentation(self, start: int) -> Iterator[Token]:
        margin = _always(_MARGIN.match(self.text, start))[1]
        blocks, first = self.blocks, self.line[0]
        if not blocks:
            blocks.append(_Block(margin, ""))
        elif len(margin) > len(blocks[-1].margin):
            if _columns(margin) <= _columns(blocks[-1].margin):
                raise InvalidSyntax("the indentation mixes tabs and spaces", first)
            blocks.append(_Block(margin, self.previous[0].type))
            yield Token("INDENT", "", first.col_offset, first.end_col_offset)
        elif margin != blocks[-1].margin:
            while len(blocks) > 1 and len(margin) < len(blocks[-1].margin):
                blocks.pop()
                yield Token("DEDENT", "", first.col_offset, first.end_col_offset)
            outer = blocks[-1].margin
            if len(margin) != len(outer) or _columns(margin) != _columns(outer):
                raise InvalidSyntax("the indentation matches no enclosing block", first)

    def _code(self, position: int) -> int:
        """Read to the end of the logical line, or of the expression in an f-string's field."""
        text, line, terminals, in_field = self.text, self.line, self.terminals, self.field_depth
        brackets: list[Token] = []
        while True:
            match = _always(_TOKEN.match(text, position))
            kind = match.lastgroup or ""
            start, position = match.span(kind)
            spelling = text[start:position]
            if in_field and not brackets and spelling in _AFTER_FIELD_EXPRESSION:
                return start
            token = Token(terminals.get(spelling, "NAME"), spelling, start, position)
            if kind == "word":
                if token.type != "NAME":
                    self.keywords.append(len(line))
                elif not spelling.isascii():
                    _normalize_name(token)
            elif kind == "symbol":
                pass
            elif kind == "open":
                brackets.append(token)
            elif kind == "close":
                _check_closes(brackets.pop() if brackets else None, token)
            elif kind == "number":
                position = self._number(token)
                continue
            elif kind == "quote":
                position = self._string(token)
                continue
            elif kind == "newline":
                if brackets and not spelling:
                    raise InvalidSyntax(f"'{brackets[-1].text}' is never closed", brackets[-1])
                if not spelling or not (brackets or in_field):
                    return position
                continue
            elif kind == "invalid":
                raise InvalidSyntax(f"invalid character {spelling!r}", token)
            else:
                self._note_type_comment(spelling)
                continue
            line.append(token)

    def _note_type_comment(self, comment: str) -> None:
        """Leave a type comment on the token before it, where only definitions look for one."""
        if (match := _TYPE_COMMENT.match(comment)) and (self.line or self.previous):
            token = self.line[-1] if self.line else self.previous[-2]
            token.type_comment = token.type_comment or match[1]

    def _emit(self, terminal: str, start: int, end: int) -> int:
        self.line.append(Token(terminal, self.text[start:end], start, end))
        return end

    def _number(self, token: Token) -> int:
        start = token.col_offset
        if token.text[0] == "." and self._path_ends_at(start):
            # A part of a dotted path in an archive may start with a digit: `__torch__.3d.Net`.
            start = self._emit("DOT", start, start + 1)
            return self._emit("NAME", start, _always(_WORD.match(self.text, start)).end())
        return self._emit("NUMBER", start, token.end_col_offset)

    def _path_ends_at(self, position: int) -> bool:
        line = self.line
        if not line or line[-1].end_col_offset != position:
            return False
        return line[-1].type == "NAME" or (len(line) > 1 and line[-2].type == "DOT")

    def _string(self, opening: Token) -> int:
        prefix = opening.text.rstrip("'\"").lower()
        quote = opening.text[len(prefix) :]
        start, position = opening.col_offset, opening.end_col_offset
        if "f" in prefix:
            self._emit("FSTRING_START", start, position)
            start = position = self._template(position, quote, "r" in prefix, in_spec=False)
        else:
            position = _always(_string_body(quote, "").match(self.text, position)).end()
        if not self.text.startswith(quote, position):
            raise InvalidSyntax("the string is never closed", opening)
        return self._emit(
            "FSTRING_END" if "f" in prefix else "STRING", start, position + len(quote)
        )

    def _template(self, position: int, quote: str, raw: bool, in_spec: bool) -> int:
        """Read the text and fields of an f-string, or of the format spec of one of its fields."""
        text, body = self.text, _string_body(quote, "rf" if raw else "f")
        while True:
            start, position = _always(body.match(text, position)).span()
            if position > start:
                token = Token("FSTRING_TEXT", text[start:position], start, position)
                token.text = unescape(token.text, "r" if raw else "", token)
                self.line.append(token)
            if not in_spec and text.startswith(("{{", "}}"), position):
                position = self._emit("FSTRING_TEXT", position, position + 1) + 1
            elif text.startswith("{", position):
                position = self._field(position, quote, raw)
            elif not in_spec and text.startswith("}", position):
                brace = Token("RBRACE", "}", position, position + 1)
                raise InvalidSyntax("a '}' in an f-string must be doubled", brace)
            else:
                return position

    def _field(self, position: int, quote: str, raw: bool) -> int:
        text = self.text
        start = self._emit("LBRACE", position, position + 1)
        brace = self.line[-1]
        self.field_depth += 1
        if self.field_depth > _MAX_FIELD_DEPTH:
            raise InvalidSyntax("f-strings are nested too deeply", brace)
        position = self._code(start)
        if text.startswith("=", position):
            equals, position = position, _always(_SPACE.match(text, position + 1)).end()
            self.line.append(Token("ECHO", text[start:position], equals, equals + 1))
        if text.startswith("!", position):
            position = self._code(self._emit("BANG", position, position + 1))
        if text.startswith(":", position):
            position = self._emit("COLON", position, position + 1)
            position = self._template(position, quote, raw, in_spec=True)
        if not text.startswith("}", position):
            raise InvalidSyntax("'{' is never closed", brace)
        self.field_depth -= 1
        return self._emit("RBRACE", position, position + 1)


@cache
def _string_body(quote: str, prefix: str) -> re.Pattern[str]:
    """Matches up to the closing quote, or in an f-string up to a brace."""
    braces = "{}" if prefix else ""
    newlines = r"\r\n" if len(quote) == 1 else ""
    plain = rf"[^\\{quote[0]}{braces}{newlines}]*"
    special = [r"\\\r\n", r"\\[^{}]?" if braces else r"\\[\s\S]", f"(?!{quote}){quote[0]}"]
    if prefix == "f":
        special.insert(0, r"\\N\{[\w -]*\}")
    return re.compile(f"{plain}(?:(?:{'|'.join(special)}){plain})*")


def _always(match: re.Match[str] | None) -> re.Match[str]:
    assert match is not None
    return match


def _columns(margin: str) -> int:
    return len(margin.expandtabs())


def _normalize_name(token: Token) -> None:
    if not token.text.isidentifier():
        invalid = next((c for c in token.text if not f"_{c}".isidentifier()), token.text[0])
        raise InvalidSyntax(f"invalid character {invalid!r}", token)
    token.text = unicodedata.normalize("NFKC", token.text)


def _check_closes(opening: Token | None, closing: Token) -> None:
    if opening is None:
        raise InvalidSyntax(f"'{closing.text}' closes nothing", closing)
    if _CLOSERS[opening.text] != closing.text:
        raise InvalidSyntax(f"'{closing.text}' does not close '{opening.text}'", closing)
