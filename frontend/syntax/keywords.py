"""Decides what a word is, where that takes a look at its whole logical line.

Python has names that act as keywords (`match`, `case`). Archives have keywords that act as names,
since PyTorch prints attributes and parameters as they are called: `self.class`, `from=0`.
"""

from collections.abc import Iterator

from embervm.frontend.syntax.tokens import Token

_DEPTH_CHANGE = {"LPAR": 1, "LSQB": 1, "LBRACE": 1, "RPAR": -1, "RSQB": -1, "RBRACE": -1}
_TWO_WORD_OPERATORS = (("is", "not"), ("not", "in"))


def settle_keywords(line: list[Token], keywords: list[int], block: str) -> list[Token]:
    """Give the line's words their final terminals.

    The line ends with NEWLINE, `keywords` are the indices of its keywords, and `block` is the
    terminal that opened the block in which it stands.
    """
    first = line[0]
    if first.text == "match" and line[-2].type == "COLON":
        first.type = "MATCH"
    elif first.text == "case" and block == "MATCH":
        first.type = "CASE"
    elif block == "CLASS" and keywords[:1] == [0] and _declares_member(line):
        first.type = "NAME"

    head = int(first.type == "ASYNC")
    absorbed = set()
    for index in keywords:
        token, following = line[index], line[index + 1]
        if token.type == "NAME" or _stands_as_name(line, index):
            token.type = "NAME"
        elif token.type == "DEF" and index == head:
            _settle_parameters(line, index + 2, set(keywords))
        elif token.type == "WITH" and index == head and _brackets_with_items(line, index + 1):
            following.type = "OPEN_ITEMS"
        elif (token.text, following.text) in _TWO_WORD_OPERATORS:
            token.type, token.text = "INFIX", f"{token.text} {following.text}"
            token.end_col_offset = following.end_col_offset
            absorbed.add(following)
    return [token for token in line if token not in absorbed] if absorbed else line


def _declares_member(line: list[Token]) -> bool:
    """Whether this is `else : Type`, which only the space tells from `else: statement`."""
    name, colon = line[:2]
    spaced = name.end_col_offset < colon.col_offset
    return colon.type == "COLON" and spaced and line[2].type != "NEWLINE"


def _stands_as_name(line: list[Token], index: int) -> bool:
    before = line[index - 1].type
    if before == "DOT":
        return line[index - 2].type not in ("FROM", "DOT", "ELLIPSIS")  # from . import x
    return before == "DEF" or (before in ("LPAR", "COMMA") and line[index + 1].type == "EQUAL")


def _inside(line: list[Token], opening: int) -> Iterator[int]:
    """The indices of what parentheses hold directly, up to and with the closing one."""
    if opening >= len(line) or line[opening].type != "LPAR":
        return
    depth = 1
    for index in range(opening + 1, len(line)):
        depth += _DEPTH_CHANGE.get(line[index].type, 0)
        if depth <= 1:
            yield index
        if depth == 0:
            return


def _settle_parameters(line: list[Token], opening: int, keywords: set[int]) -> None:
    """Let keywords name parameters, and move each type comment to its parameter's name."""
    name, expects_name = None, True
    for index in _inside(line, opening):
        token = line[index]
        if expects_name and (token.type == "NAME" or index in keywords):
            token.type = "NAME"
            name, expects_name = token, False
        elif token.type == "COMMA":
            expects_name = True
        elif token.type == "RPAR" and line[index + 1].type in ("COLON", "ARROW"):
            return
        if name and not name.type_comment:
            name.type_comment = token.type_comment


def _brackets_with_items(line: list[Token], opening: int) -> bool:
    """Whether the parentheses after `with` hold its items, and not the start of an expression."""
    inside = list(_inside(line, opening))
    if len(inside) < 2 or line[inside[-1] + 1].type != "COLON":
        return False
    return not any(
        line[index].type in ("FOR", "YIELD", "WALRUS")
        or (line[index].type == "STAR" and line[index - 1].type in ("LPAR", "COMMA"))
        for index in inside
    )
