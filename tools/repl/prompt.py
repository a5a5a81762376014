"""Line editing for the REPL and the debugger, on prompt_toolkit."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import (
    CompleteEvent,
    Completer,
    Completion,
    PathCompleter,
    WordCompleter,
)
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition, has_focus
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.lexers import PygmentsLexer
from prompt_toolkit.output import create_output
from prompt_toolkit.styles import Style
from pygments.lexers.python import PythonLexer

from embervm.tools.debugger import console as debugger
from embervm.tools.repl.completion import completions
from embervm.tools.session.toplevel import Session
from embervm.tools.terminal import unescaped
from embervm.vm.cache import cache_folder

_INDENT = "    "
# The terminal's own palette, so that light and dark themes both stay readable.
_STYLE = Style.from_dict(
    {
        "prompt": "ansired bold",
        "pygments.keyword": "ansimagenta",
        "pygments.operator.word": "ansimagenta",
        "pygments.name.builtin": "ansicyan",
        "pygments.name.function": "ansiblue",
        "pygments.name.class": "ansiblue",
        "pygments.name.decorator": "ansiblue",
        "pygments.literal.string": "ansigreen",
        "pygments.literal.number": "ansiyellow",
        "pygments.comment": "ansibrightblack",
    }
)


class _Completer(Completer):
    def __init__(self, session: Session, commands: Sequence[str]) -> None:
        self.session, self.commands = session, commands

    def get_completions(
        self, document: Document, complete_event: CompleteEvent
    ) -> Iterator[Completion]:
        text = document.current_line_before_cursor
        if path := re.fullmatch(r"\s*:(?:load|save|l)\s+(\S*)", text):
            yield from PathCompleter(expanduser=True).get_completions(
                Document(path[1]), complete_event
            )
        else:
            word, found = completions(self.session, self.commands, text)
            yield from (Completion(each, -len(word)) for each in found)


def _history() -> History:
    with suppress(OSError, RuntimeError):
        cache_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        (path := cache_folder() / "history").touch(0o600)
        return FileHistory(path)
    return InMemoryHistory()


def _keys(is_complete: Callable[[str], bool], line: Callable[[], str]) -> KeyBindings:
    """`line` gives the present line, up to the cursor."""
    keys = KeyBindings()
    is_editing = has_focus("DEFAULT_BUFFER")
    in_margin = is_editing & Condition(lambda: not line().strip())

    @keys.add("enter", filter=is_editing)
    def run_or_continue(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        if buffer.complete_state and buffer.complete_state.current_completion:
            buffer.complete_state = None
        elif buffer.document.on_last_line and is_complete(buffer.text):
            buffer.validate_and_handle()
        else:
            opens_block = line().rstrip().endswith(":")
            buffer.newline()
            buffer.insert_text(_INDENT * opens_block)

    @keys.add("tab", filter=in_margin)
    def indent(event: KeyPressEvent) -> None:
        event.current_buffer.insert_text(_INDENT)

    @keys.add("backspace", filter=in_margin & Condition(lambda: line().endswith(_INDENT)))
    def dedent(event: KeyPressEvent) -> None:
        event.current_buffer.delete_before_cursor(len(_INDENT))

    return keys


def _prompt_session(**options: Any) -> PromptSession[str]:
    return PromptSession(
        style=_STYLE,
        include_default_pygments_style=False,
        complete_while_typing=False,
        output=create_output(unescaped(sys.stdout)),
        **options,
    )


def entry_reader(
    session: Session, commands: Sequence[str], is_complete: Callable[[str], bool]
) -> Callable[[], str]:
    editor: PromptSession[str] = _prompt_session(
        message=[("class:prompt", ">>> ")],
        prompt_continuation=[("class:prompt", "... ")],
        multiline=True,
        lexer=PygmentsLexer(PythonLexer),
        completer=_Completer(session, commands),
        history=_history(),
        key_bindings=_keys(
            is_complete, lambda: editor.default_buffer.document.current_line_before_cursor
        ),
    )
    return editor.prompt


def debugger_reader() -> Callable[[str], str]:
    editor = _prompt_session(completer=WordCompleter(list(debugger.COMMANDS), sentence=True))
    return lambda prompt: editor.prompt([("class:prompt", prompt)])
