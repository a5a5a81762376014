"""Tables of prompt commands. A method's docstring is its help."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeVar

from embervm.tools.terminal import UsageError, say_table

F = TypeVar("F", bound=Callable[..., None])


class Command(NamedTuple):
    usage: str
    abbreviation: str
    run: Callable[..., None]  # a method, which takes the rest of the line


class Commands(dict[str, Command]):
    def __call__(self, usage: str, abbreviation: str = "") -> Callable[[F], F]:
        """Declare a method that takes the rest of the line. In `usage`, `[X]` is optional."""

        def declare(method: F) -> F:
            self[usage.split()[0]] = Command(usage, abbreviation, method)
            return method

        return declare

    def dispatch(self, owner: object, line: str) -> None:
        word, argument = [*line.strip().split(maxsplit=1), ""][:2]
        found = [each for name, each in self.items() if word in (name, each.abbreviation)]
        if not found:
            raise UsageError(f"there is no command '{word}'; there are {', '.join(self)}")
        _, _, wanted = found[0].usage.partition(" ")
        if bool(argument) != bool(wanted) and not wanted.startswith("["):
            raise UsageError(f"usage: {found[0].usage}")
        found[0].run(owner, argument)

    def say_help(self) -> None:
        say_table([(c.usage, c.abbreviation, c.run.__doc__ or "") for c in self.values()], "<<<")
