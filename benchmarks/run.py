"""Time embervm beside TorchScript, onnxruntime and OpenVINO, and check that their results agree.

    pip install '.[benchmark]' && pip install --no-deps silero-vad
    python benchmarks/run.py

Each runtime gets a process of its own and an empty cache, and no more gradients than it needs.
After the first calls and a warm-up they take turns, so a change in the load hits all alike.
"""

import argparse
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
import warnings
from importlib.metadata import version
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
from report import Figures, Row, chart, tables
from runtimes import BASELINE, Workload, runtimes_for, serve

CHART = Path(__file__).parents[1] / "docs" / "images" / "speed.svg"
PACKAGES = ("numpy", "llvmlite", "torch", "onnxruntime", "openvino")
THREAD_POOLS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
SLICE_SECONDS = 0.2
REST_SECONDS = 0.1  # a thread pool spins for a while after its last call


class Worker:
    """One runtime with one workload, in a process of its own."""

    def __init__(self, runtime: str, workload: Workload, threads: int) -> None:
        self.runtime = runtime
        context = multiprocessing.get_context("spawn")
        self.pipe: Connection
        self.pipe, theirs = context.Pipe()
        arguments = (theirs, runtime, workload, threads)
        self.process = context.Process(target=serve, args=arguments, daemon=True)
        self.process.start()
        theirs.close()
        self.first_results, self.slowest_call = self.answer()

    def answer(self) -> Any:
        try:
            return self.pipe.recv()
        except EOFError:
            sys.exit(f"{self.runtime} ended with an error")

    def time_for(self, seconds: float) -> float:
        time.sleep(REST_SECONDS)
        self.pipe.send(seconds)
        return float(self.answer())

    def finish(self) -> list[Any]:
        """Its results when it was new, then those that it gives now."""
        self.pipe.send(None)
        last, self.peak_memory = self.answer()
        results: list[Any] = self.first_results + last
        self.process.join()
        return results


def agree(got: Any, expected: Any, tolerance: float) -> bool:
    if (got.shape, got.dtype) != (expected.shape, expected.dtype):
        return False
    allowed = tolerance * np.abs(expected).max() if expected.dtype.kind == "f" else 0
    return bool(np.abs(got - expected).max() <= allowed)


def measure(workload: Workload, options: argparse.Namespace) -> Row:
    workers: dict[str, Worker] = {}
    for runtime in runtimes_for(workload):
        workers[runtime] = Worker(runtime, workload, options.threads)
        workers[runtime].time_for(options.warm)
    rounds = [
        {runtime: worker.time_for(SLICE_SECONDS) for runtime, worker in workers.items()}
        for _ in range(3 if options.quick else 5)
    ]
    results = {runtime: worker.finish() for runtime, worker in workers.items()}
    return {
        runtime: Figures(
            seconds=statistics.median(times[runtime] for times in rounds),
            speed=statistics.median(times[BASELINE] / times[runtime] for times in rounds),
            slowest_call=worker.slowest_call,
            peak_memory=worker.peak_memory,
            agrees=all(
                agree(*pair, workload.tolerance)
                for pair in zip(results[runtime], results[BASELINE], strict=True)
            ),
        )
        for runtime, worker in workers.items()
    }


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="only workloads whose name contains one of these")
    add("--threads", type=int, default=1, help="for each runtime (default: 1)")
    add("--quick", action="store_true", help="3 turns each instead of 5, for rough figures")
    add("--warm", type=float, default=0.5, metavar="SECONDS", help="of warm-up (default: 0.5)")
    add("--chart", type=Path, help="an SVG file (a full run's default: docs/images/speed.svg)")
    options = parser.parse_args()
    if options.threads < 1 or options.warm <= 0:
        parser.error("--threads and --warm must be positive")
    if not (options.chart or options.names or options.quick or options.threads > 1):
        options.chart = CHART
    return options


def main() -> int:
    options = parse_options()
    os.environ.update(dict.fromkeys(THREAD_POOLS, str(options.threads)))
    warnings.simplefilter("ignore")  # PyTorch deprecates both `jit` and this ONNX exporter
    # Imported late, since each worker imports this file and most must not load PyTorch.
    from workloads import WORKLOADS

    wanted = [word.lower() for word in options.names or [""]]
    names = [name for name in WORKLOADS if any(word in name.lower() for word in wanted)]
    if not names:
        sys.exit(f"no workload matches; there are: {', '.join(WORKLOADS)}")
    setting = f"{options.threads} thread{'s' * (options.threads > 1)}"
    versions = ", ".join(f"{package} {version(package)}" for package in PACKAGES)

    rows: dict[str, Row] = {}
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            workload = WORKLOADS[name](Path(folder))
            print(name, "..." if workload else "is not installed: skipped", file=sys.stderr)
            if workload:
                rows[name] = measure(workload, options)
    print(f"{setting}; Python {sys.version.split()[0]}, {versions}\n\n{tables(rows)}")
    if not rows or not all(figures.agrees for row in rows.values() for figures in row.values()):
        return 1
    if options.chart:
        options.chart.write_text(chart(rows, setting), encoding="utf-8")
    return 0


if __name__ == "__main__":
    sys.exit(main())
