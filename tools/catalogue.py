"""The operator table, for people to browse."""

from __future__ import annotations

import difflib
import fnmatch
from typing import TypedDict

from embervm.ops.registry import table
from embervm.ops.registry.operator import Operator
from embervm.tools.terminal import UsageError, say


class Facts(TypedDict):
    """About one overload."""

    schema: str
    kind: str
    pops: list[str]
    pushes: list[str]
    tags: list[str]
    writes: list[str]
    autocast: str | None


def operator_names() -> list[str]:
    return sorted(table.names())


def matching(pattern: str) -> list[str]:
    """The names that fit a name or a glob. The namespace may be left out."""
    names = operator_names()
    full = pattern if "::" in pattern else "*::" + pattern.removeprefix("torch.").replace(".", "_")
    found = [name for name in names if fnmatch.fnmatchcase(name, full.partition(".")[0])]
    if not found:
        bare = {name.partition("::")[2] for name in names}
        close = difflib.get_close_matches(pattern.rpartition("::")[2], bare)
        advice = f"; the closest are {', '.join(close)}" if close else ""
        raise UsageError(f"no operator matches '{pattern}'{advice}")
    return found


def _facts(operator: Operator) -> Facts:
    schema = operator.schema
    return {
        "schema": operator.text,
        "kind": operator.kind.name.lower(),
        "pops": [str(p.type) for p in schema.parameters] + ["..."] * schema.variadic,
        "pushes": [str(result.type) for result in schema.results],
        "tags": sorted(tag.name for tag in operator.tags),
        "writes": [p.name for p in schema.parameters if p.written]
        + sorted(getattr(state, "name", str(state)).lower() for state in operator.writes),
        "autocast": operator.autocast.name.lower() if operator.autocast else None,
    }


def overload_facts(name: str) -> list[Facts]:
    return [_facts(operator) for operator in table.overloads(name)]


def say_operator(name: str) -> None:
    for facts in overload_facts(name):
        effect = f"[{', '.join(facts['pops'])}] -> [{', '.join(facts['pushes'])}]"
        notes = [facts["kind"], *facts["tags"], *(f"writes {each}" for each in facts["writes"])]
        notes += [f"autocast {facts['autocast']}"] * bool(facts["autocast"])
        say((facts["schema"], "bold"))
        say(f"    {effect}  ", (", ".join(notes), "cyan"))
