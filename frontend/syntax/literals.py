"""The values of number and string tokens."""

import re
import unicodedata

from embervm.frontend.syntax.tokens import InvalidSyntax, Token
from embervm.ops.core.nesting import LONGEST_NUMBER

_NEWLINE = re.compile(r"\r\n?")
_BYTES_ESCAPE = re.compile(r"\\([0-7]{1,3}|x[0-9a-fA-F]{2}|[^uUN])")
_TEXT_ESCAPE = re.compile(
    r"\\([0-7]{1,3}|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|N\{[\w -]+\}|.)", re.DOTALL
)
_SIMPLE_ESCAPES = {"\n": "", **dict(zip("\\'\"abfnrtv", "\\'\"\a\b\f\n\r\t\v"))}


def number_value(token: Token) -> int | float | complex:
    text = token.text.lower()
    if len(text) > LONGEST_NUMBER:
        raise InvalidSyntax(f"the number is longer than {LONGEST_NUMBER} characters", token)
    try:
        if text.endswith("j"):
            return complex(0, float(text[:-1]))
        if "." in text or ("e" in text and "x" not in text):
            return float(text)
        return int(text, 0)
    except ValueError:
        raise InvalidSyntax("invalid number", token) from None


def string_value(token: Token) -> str | bytes:
    quoted = token.text.lstrip("bBrRuU")
    prefix = token.text[: -len(quoted)].lower()
    quotes = 3 if quoted.startswith(quoted[0] * 3) else 1
    text = unescape(quoted[quotes:-quotes], prefix, token)
    if "b" not in prefix:
        return text
    if not quoted.isascii():
        raise InvalidSyntax("a bytes literal can only hold ASCII characters", token)
    return bytes(ord(character) % 256 for character in text)


def unescape(body: str, prefix: str, token: Token) -> str:
    """The characters that `body` stands for between the quotes of a string with that prefix."""
    body = _NEWLINE.sub("\n", body)
    if "r" in prefix or "\\" not in body:
        return body
    escapes = _BYTES_ESCAPE if "b" in prefix else _TEXT_ESCAPE
    try:
        return escapes.sub(_escaped_character, body)
    except (ValueError, KeyError, OverflowError):
        raise InvalidSyntax("the string holds an invalid escape sequence", token) from None


def _escaped_character(match: re.Match[str]) -> str:
    escape = match[1]
    if escape[0] in "01234567":
        return chr(int(escape, 8))
    if escape[0] in "xuU":
        return chr(int(escape[1:], 16))
    if escape[0] == "N":
        return unicodedata.lookup(escape[2:-1])
    return _SIMPLE_ESCAPES.get(escape, match[0])
