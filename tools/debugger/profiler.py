"""Where a call's time goes, by operator and by source line.

Fused and inlined code has no lines left to charge, so this times each operator in the interpreter.
"""

from __future__ import annotations

import shutil
from collections import Counter
from dataclasses import dataclass, field
from time import perf_counter, perf_counter_ns
from typing import Any

import numpy as np

from embervm.tools.debugger.stepping import Stepper, place_of, short_name, source_line
from embervm.tools.session.calls import Call
from embervm.tools.session.values import in_brief
from embervm.tools.terminal import counted, duration, say, say_table
from embervm.vm.bytecode.instructions import Opcode
from embervm.vm.ir.primitives import is_structural

_MOST_EVENTS = 200_000
_COST_COLUMNS = 30
_WARM_UP_CALLS = 4


@dataclass
class Tally:
    calls: Counter[Any] = field(default_factory=Counter)
    nanoseconds: Counter[Any] = field(default_factory=Counter)

    def add(self, key: Any, nanoseconds: int) -> None:
        self.calls[key] += 1
        self.nanoseconds[key] += nanoseconds


class Profile:
    def __init__(self) -> None:
        self.runs = 0
        self.operators, self.lines = Tally(), Tally()
        self.events: list[dict[str, Any]] = []  # of the first run, in the Trace Event format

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
                where = f"{place.source.filename}:{place.line}" if place else ""
                self.operators.add(name, spent)
                self.lines.add((where, source_line(place) if place else ""), spent)
                if not self.runs and len(self.events) < _MOST_EVENTS:
                    inputs = list(map(in_brief, operands))
                    self._event(name, "operator", clock, spent, line=where, inputs=inputs)
                clock += spent
            if error:
                stepper.fail(error)
            starts += [clock] * (len(stepper.frames) - len(frames))
            for frame in reversed(frames[len(stepper.frames) :]):
                start = starts.pop()
                if not self.runs and (len(self.events) < _MOST_EVENTS or not starts):
                    self._event(short_name(frame.code.name), "function", start, clock - start)
        stepper.finish()
        self.runs += 1

    def _event(self, name: str, category: str, start: int, length: int, **details: Any) -> None:
        times = {"ts": start / 1000, "dur": length / 1000}
        self.events.append(
            {"name": name, "cat": category, "ph": "X", **times, "pid": 1, "tid": 1, "args": details}
        )

    def trace(self) -> dict[str, Any]:
        outer_first = reversed(self.events)  # for events that begin and end together
        return {"traceEvents": sorted(outer_first, key=lambda event: (event["ts"], -event["dur"]))}

    def summary(self) -> dict[str, Any]:
        """Calls and seconds are per run; the costliest come first."""

        def cost(tally: Tally, key: Any) -> dict[str, float]:
            seconds = tally.nanoseconds[key] / 1e9
            return {"calls": tally.calls[key] / self.runs, "seconds": seconds / self.runs}

        operators, lines = self.operators, self.lines
        return {
            "runs": self.runs,
            "operators": [
                {"name": name, **cost(operators, name)}
                for name, _ in operators.nanoseconds.most_common()
            ],
            "lines": [
                {"place": line[0], "source": line[1], **cost(lines, line)}
                for line, _ in lines.nanoseconds.most_common()
            ],
        }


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


def say_summary(summary: dict[str, Any], top: int) -> None:
    total = sum(row["seconds"] for row in summary["operators"])

    def cost(row: dict[str, Any]) -> list[str]:
        return [duration(row["seconds"]), f"{row['seconds'] / total:.1%}", f"{row['calls']:,g}"]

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
    runs = counted(summary["runs"], "run")
    say(f"{duration(total)} a call in the interpreter's operators, over {runs}")
    say(f"{duration(summary['optimised_seconds'])} a call when warm and optimised")
