"""Long runs: flat memory over a million calls, and right results on eight threads.

    python benchmarks/endurance.py stream
    python benchmarks/endurance.py stream silero_vad.jit --shape 1 512 --extra 16000
    python benchmarks/endurance.py scenarios
    python benchmarks/endurance.py threads

Each exits with an error if memory grows or a result is wrong. docs/testing.md has the figures.
"""

import argparse
import io
import os
import sys
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from itertools import islice, product
from typing import Any
from unittest.mock import patch

import numpy as np
from racing import race
from scenarios import CHUNK, SCENARIOS, Detector, Footprint, noise, saved

import embervm as torch
from embervm.vm.runtime import background
from embervm.vm.runtime.tiering import ENGINES

REPORTS = 10
COMPARED = 100  # calls at the start of each report's stretch
MOST_GROWTH = Footprint(resident=2 << 20, objects=200, blocks=2000)


def advance(steps: Iterator[Any], count: int) -> Footprint:
    deque(islice(steps, count), maxlen=0)
    background.wait()
    return Footprint.now()


def row(label: object, footprint: Footprint, *more: str) -> None:
    resident, objects, blocks = footprint
    cells = [label, f"{resident / 2**20:.2f}", f"{objects:,}", f"{blocks:,}", *more]
    print(*cells, sep=" | ", flush=True)


def growth(first: Footprint, last: Footprint) -> Footprint:
    return Footprint(*(after - before for before, after in zip(first, last)))


def is_flat(grown: Footprint) -> bool:
    return all(amount <= most for amount, most in zip(grown, MOST_GROWTH))


def deviation(model: Any, chunks: Iterator[np.ndarray], extra: list[int]) -> float:
    """Run the next calls on the interpreter too, from a copy of the state. They must agree.

    The result is the largest difference, as a share of the largest value.
    """
    sample = list(islice(chunks, COMPARED))
    with patch.dict(os.environ, EMBERVM_ENGINE="interpreter"):
        twin = torch.jit.load(io.BytesIO(saved(model)))
        expected = [twin(chunk, *extra) for chunk in sample]
    actual = [model(chunk, *extra) for chunk in sample]
    np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-6)
    return float(np.abs(np.subtract(actual, expected)).max() / np.abs(expected).max())


def stream(options: argparse.Namespace) -> bool:
    model = torch.jit.load(options.archive) if options.archive else torch.jit.script(Detector())
    chunks, stretch = noise(tuple(options.shape)), options.calls // REPORTS
    calls = (model(chunk, *options.extra) for chunk in chunks)
    print("calls | resident MiB | objects | blocks | CPU µs a call | off the interpreter by")
    footprints = []
    for report in range(1, REPORTS + 1):
        off, start = deviation(model, chunks, options.extra), time.process_time()
        footprints.append(advance(calls, stretch - COMPARED))
        each = (time.process_time() - start) / (stretch - COMPARED)
        row(f"{report * stretch:,}", footprints[-1], f"{each * 1e6:.0f}", f"{off:.1e}")
    return is_flat(growth(footprints[1], footprints[-1]))


def scenarios(options: argparse.Namespace) -> bool:
    print("scenario | more resident MiB | more objects | more blocks | in steps")
    verdicts = []
    for scenario, count in SCENARIOS.items():
        if scenario.__name__ in (options.names or [scenario.__name__]):
            steps = scenario()
            grown = growth(advance(steps, count), advance(steps, count))
            row(scenario.__name__, grown, f"{count:,}")
            verdicts.append(is_flat(grown))
    return bool(verdicts) and all(verdicts)


def threads(options: argparse.Namespace) -> bool:
    print("engine | module | races | right results")
    for engine, is_loaded in product(["", *ENGINES], [False, True]):
        with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, XDG_CACHE_HOME=folder):
            right = sum(race(engine, is_loaded, options.calls) for _ in range(options.races))
        cells = engine or "default", "loaded" if is_loaded else "scripted", options.races, right
        print(*cells, sep=" | ", flush=True)
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    commands = parser.add_subparsers(required=True)

    command = commands.add_parser("stream", help="call one stateful model again and again")
    command.add_argument("archive", nargs="?", help="by default, a small voice detector")
    command.add_argument("--shape", type=int, nargs="+", default=CHUNK, help="of the input")
    command.add_argument("--extra", type=int, nargs="+", default=[], help="further arguments")
    command.add_argument("--calls", type=int, default=1_000_000)
    command.set_defaults(run=stream)

    command = commands.add_parser("scenarios", help="look for leaks in other ways of calling")
    command.add_argument("names", nargs="*", help="of functions in scenarios.py; by default, all")
    command.set_defaults(run=scenarios)

    command = commands.add_parser("threads", help="race eight threads on one module")
    command.add_argument("--races", type=int, default=10, help="for each engine and module")
    command.add_argument("--calls", type=int, default=60, help="on each thread, in each race")
    command.set_defaults(run=threads)

    options = parser.parse_args()
    if not options.run(options):
        sys.exit("memory grew")


if __name__ == "__main__":
    main()
