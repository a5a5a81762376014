"""What the lexer hands to the parser, and how either objects to a piece of text."""

from typing import Protocol


class Span(Protocol):
    """A token or a node."""

    @property
    def col_offset(self) -> int: ...

    @property
    def end_col_offset(self) -> int | None: ...


class Token:
    """Several times cheaper to make than Lark's own, and placed the way that nodes are."""

    # Lark copies these from the last token to its end marker.
    start_pos = end_pos = line = end_line = column = end_column = None
    type_comment: str | None = None

    def __init__(self, terminal: str, text: str, start: int, end: int) -> None:
        self.type = terminal
        self.text = text
        self.col_offset = start
        self.end_col_offset = end


class InvalidSyntax(Exception):
    """Becomes a CompileError in `parse`, which knows the source."""

    def __init__(self, message: str, culprit: Span) -> None:
        self.message = message
        self.culprit = culprit
