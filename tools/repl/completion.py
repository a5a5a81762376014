"""What may follow the text before the cursor. No code runs to find out."""

from __future__ import annotations

import builtins
import keyword
import re
from collections.abc import Iterable, Sequence

from embervm.frontend.lowering.core.context import SPECIAL_FORMS
from embervm.frontend.semantics.scope import PREDEFINED
from embervm.tools.catalogue import operator_names
from embervm.tools.session.queries import attributes_of
from embervm.tools.session.toplevel import Session
from embervm.vm.ir.source import CompileError, Source

_BRACKETS = {")": 1, "]": 1, "(": -1, "[": -1}


def _owner(text: str) -> str:
    """The chain of names, calls and subscripts that the text ends with."""
    depth = 0
    for at in reversed(range(len(text))):
        if depth == 0 and not re.match(r"[\w.)\]]", text[at]):
            return text[at + 1 :]
        depth += _BRACKETS.get(text[at], 0)
    return text


def _attributes(session: Session, owner: str) -> Iterable[str]:
    try:
        return attributes_of(session, session.statement(Source(owner or "None", "")))
    except CompileError:
        return ()


def completions(session: Session, commands: Sequence[str], text: str) -> tuple[str, list[str]]:
    """The word that is being typed, and the words that it may become."""
    word = re.split(r"\W", text)[-1]
    before = text[: len(text) - len(word)]
    known: Iterable[str]
    if before.strip() == ":":
        word, known = f":{word}", commands
    elif operator := re.fullmatch(r"\s*:op\s+(\S*)", text):
        word, known = operator[1], operator_names()
        known = [*known, *(name.partition("::")[2] for name in known)]
    elif before.endswith("."):
        known = _attributes(session, _owner(before[:-1]))
    else:
        built_in = [name for name, thing in vars(builtins).items() if id(thing) in SPECIAL_FORMS]
        known = [*session.names, *PREDEFINED, *built_in, "dir", "help", *keyword.kwlist]
    visible = (n for n in known if n.isprintable() and (word or not n.startswith("_")))
    return word, sorted({name for name in visible if name.startswith(word)})
