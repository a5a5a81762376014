"""Where a call's time goes, by operator, by source line and by module.

Fused and inlined code has no lines left to charge, so this times each operator in the interpreter.
"""

from __future__ import annotations

import shutil
from collections import Counter
from collections.abc import Iterator
from functools import cache
from time import perf_counter, perf_counter_ns
from typing import Generic, TypedDict, TypeVar

import numpy as np

from embervm.tools.debugger.stepping import Stepper, authored, place_of, short_name
from embervm.tools.session.calls import Call
from embervm.tools.session.values import in_brief
from embervm.tools.terminal import counted, duration, say, say_table
from embervm.vm.bytecode.instructions import Opcode
from embervm.vm.ir.primitives import is_structural

K = TypeVar("K")

_MOST_EVENTS = 200_000
_COST_COLUMNS = 30
_WARM_UP_CALLS = 4


class Cost(TypedDict):
    """For one run."""

    calls: float
    seconds: float


class OperatorCost(Cost):
    name: str


class LineCost(Cost):
    place: str
    source: str


class ModuleCost(Cost):
    """`seconds` include those of its submodules, and `calls` are of its methods from outside."""

    name: str
    type: str
    own_seconds: float


class Summary(TypedDict):
    """The costliest come first."""

    runs: int
    operators: list[OperatorCost]
    lines: list[LineCost]
    modules: list[ModuleCost]
    optimised_seconds: float


class Event(TypedDict):
    """In the Trace Event format."""

    name: str
    cat: str
    ph: str
    ts: float
    dur: float
    pid: int
    tid: int
    args: dict[str, object]


class Tally(Generic[K]):
    def __init__(self) -> None:
        self.calls: Counter[K] = Counter()
        self.nanoseconds: Counter[K] = Counter()

    def add(self, key: K, nanoseconds: int) -> None:
        self.calls[key] += 1
        self.nanoseconds[key] += nanoseconds

    def costs(self, runs: int) -> Iterator[tuple[K, float, float]]:
        """Each key with its calls and seconds for one run, the costliest first."""
        for key, nanoseconds in self.nanoseconds.most_common():
            yield key, self.calls[key] / runs, nanoseconds / 1e9 / runs


class Profile:
    def __init__(self) -> None:
        self.runs = 0
        self.operators: Tally[str] = Tally()
        self.lines: Tally[tuple[str, str]] = Tally()
        self.modules: Tally[tuple[str, str]] = Tally()  # by path and class
        self.own_nanoseconds: Counter[str] = Counter()  # by path
        self._authored = cache(authored)
        self.events: list[Event] = []  # of the first run

    @np.errstate(all="ignore")
    def record(self, call: Call) -> None:
        stepper = Stepper(call)
        # The trace's clock runs in operators alone, so that the profiler's own work leaves no gaps.
        clock, starts = 0, [0]
        while not stepper.outcome:
            frames = stepper.frames[:]
            instruction = frames[-1].instruction
            operands = frames[-1].stack[len(frames[-1].stack) - instruction.pops :]
            start = perf_counter_ns()
            error = stepper.attempt()
            spent = perf_counter_ns() - start
            if instruction.opcode is Opcode.OP and not is_structural(instruction.operand[0]):
                name, place = instruction.operand[0].name, place_of(instruction)
                where, text = self._authored(place) if place else ("", "")
                self.operators.add(name, spent)
                self.lines.add((where, text), spent)
                self.own_nanoseconds[frames[-1].layer] += spent
                if not self.runs and len(self.events) < _MOST_EVENTS:
                    inputs = list(map(in_brief, operands))
                    self._event(name, "operator", clock, spent, line=where, inputs=inputs)
                clock += spent
            if error:
                stepper.fail(error)
            starts += [clock] * (len(stepper.frames) - len(frames))
            for depth in reversed(range(len(stepper.frames), len(frames))):
                frame, start = frames[depth], starts.pop()
                name = short_name(frame.code.name)
                if depth and frame.layer != frames[depth - 1].layer:
                    self.modules.add((frame.layer, name.partition(".")[0]), clock - start)
                if not self.runs and (len(self.events) < _MOST_EVENTS or not starts):
                    self._event(name, "function", start, clock - start, layer=frame.layer)
        stepper.finish()
        self.runs += 1

    def _event(self, name: str, category: str, start: int, length: int, **details: object) -> None:
        ts, dur = start / 1000, length / 1000
        self.events.append(
            Event(name=name, cat=category, ph="X", ts=ts, dur=dur, pid=1, tid=1, args=details)
        )

    def trace(self) -> dict[str, list[Event]]:
        outer_first = reversed(self.events)  # for events that begin and end together
        return {"traceEvents": sorted(outer_first, key=lambda event: (event["ts"], -event["dur"]))}

    def summary(self, optimised_seconds: float) -> Summary:
        runs = self.runs
        return Summary(
            runs=runs,
            operators=[
                OperatorCost(name=name, calls=calls, seconds=seconds)
                for name, calls, seconds in self.operators.costs(runs)
            ],
            lines=[
                LineCost(place=place, source=source, calls=calls, seconds=seconds)
                for (place, source), calls, seconds in self.lines.costs(runs)
            ],
            modules=[
                ModuleCost(
                    name=path,
                    type=type_,
                    calls=calls,
                    seconds=seconds,
                    own_seconds=self.own_nanoseconds[path] / 1e9 / runs,
                )
                for (path, type_), calls, seconds in self.modules.costs(runs)
            ],
            optimised_seconds=optimised_seconds,
        )


def best_time(call: Call, budget: float = 0.3) -> tuple[float, int]:
    """The seconds that a warm call takes at best, and how many calls were made to tell."""
    times: list[float] = []
    deadline = perf_counter() + budget
    while len(times) <= _WARM_UP_CALLS or perf_counter() < deadline:
        start = perf_counter()
        call.run()
        times.append(perf_counter() - start)
        if len(times) == _WARM_UP_CALLS:
            deadline = perf_counter() + budget
        if min(times) > budget and len(times) > 1:
            break
    return min(times), len(times)


def say_summary(summary: Summary, top: int) -> None:
    total = sum(row["seconds"] for row in summary["operators"])

    def cost(row: Cost) -> list[str]:
        return [
            duration(row["seconds"]),
            f"{row['seconds'] / (total or 1):.1%}",
            f"{row['calls']:,g}",
        ]

    def clipped(text: str) -> str:
        return text if len(text) <= room else text[: room - 1] + "…"

    places = [row["place"].rpartition("/")[2] for row in summary["lines"][:top]]
    columns = shutil.get_terminal_size((120, 24)).columns
    room = max(columns - _COST_COLUMNS - max(map(len, places), default=0), 20)
    operators = [[*cost(row), row["name"]] for row in summary["operators"][:top]]
    say_table(operators, ">>><", ["time", "share", "calls", "operator"])
    say()
    lines = [
        [*cost(row), place, clipped(row["source"])] for row, place in zip(summary["lines"], places)
    ]
    say_table(lines, ">>><<", ["time", "share", "calls", "line", ""])
    say()
    if modules := [
        [*cost(row), duration(row["own_seconds"]), row["name"], row["type"]]
        for row in summary["modules"][:top]
    ]:
        say_table(modules, ">>>><<", ["time", "share", "calls", "own", "module", ""])
        say()
    runs = counted(summary["runs"], "run")
    say(f"{duration(total)} a call in the interpreter's operators, over {runs}")
    say(f"{duration(summary['optimised_seconds'])} a call when warm and optimised")
