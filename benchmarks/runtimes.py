"""The runtimes that are compared, and the process in which one of them is timed."""

import os
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from itertools import cycle, islice
from multiprocessing.connection import Connection
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

FIRST_CALLS = 100
Inputs = list[tuple[Any, ...]]
Loaded = tuple[Any, Inputs]  # a model, and the inputs in its runtime's own types


@dataclass(frozen=True)
class Workload:
    archive: Path
    inputs: Inputs  # with arrays for tensors
    onnx: Path | None
    streams: bool = False  # it keeps state between calls, until `reset_states()`


class SileroStream:
    """Silero's ONNX file leaves to its caller the state that its archive keeps by itself."""

    def __init__(self, session: Any) -> None:
        self.session = session
        self.reset_states()

    def reset_states(self) -> None:
        self.audio, self.state = np.zeros((1, 64), np.float32), np.zeros((2, 1, 128), np.float32)

    def __call__(self, chunk: Any, rate: int) -> Any:
        self.audio = np.concatenate([self.audio[:, -64:], chunk], axis=1)
        feed = {"input": self.audio, "state": self.state, "sr": np.array(rate)}
        probability, self.state = self.session.run(None, feed)
        return probability


def to_tensors(library: ModuleType, args: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(library.tensor(a) if isinstance(a, np.ndarray) else a for a in args)


def load_archive(name: str, workload: Workload, threads: int) -> Loaded:
    library = import_module(name)
    library.set_num_threads(threads)
    library.set_grad_enabled(False)
    model = library.jit.load(workload.archive).eval()
    return model, [to_tensors(library, args) for args in workload.inputs]


def load_frozen(workload: Workload, threads: int) -> Loaded:
    model, inputs = load_archive("torch", workload, threads)
    kept = ["reset_states"] if workload.streams else []
    return import_module("torch").jit.freeze(model, kept), inputs


def load_without_llvm(workload: Workload, threads: int) -> Loaded:
    sys.modules["llvmlite"] = None  # type: ignore[assignment]  # as if it were not installed
    return load_archive("embervm", workload, threads)


def load_onnx(workload: Workload, threads: int) -> Loaded:
    onnxruntime = import_module("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(workload.onnx, options, ["CPUExecutionProvider"])
    if workload.streams:
        return SileroStream(session), workload.inputs
    names = [parameter.name for parameter in session.get_inputs()]
    feeds = [(dict(zip(names, args)),) for args in workload.inputs]
    return lambda feed: session.run(None, feed)[0], feeds


BASELINE = "TorchScript"
RUNTIMES: dict[str, Callable[[Workload, int], Loaded]] = {
    BASELINE: partial(load_archive, "torch"),
    "TorchScript, frozen": load_frozen,
    "onnxruntime": load_onnx,
    "embervm, NumPy only": load_without_llvm,
    "embervm, native": partial(load_archive, "embervm"),
}


def runtimes_for(workload: Workload) -> list[str]:
    return [name for name, load in RUNTIMES.items() if workload.onnx or load is not load_onnx]


def results_of(model: Any, workload: Workload, inputs: Inputs) -> list[Any]:
    if workload.streams:
        model.reset_states()
    return [np.asarray(model(*args)).copy() for args in inputs]


def first_calls(model: Any, inputs: Inputs, count: int) -> tuple[list[Any], float]:
    """The first result for each input, and the time of the slowest call."""
    results, slowest = [], 0.0
    for args in islice(cycle(inputs), count):
        start = time.perf_counter()
        results.append(model(*args))
        slowest = max(slowest, time.perf_counter() - start)
    return [np.asarray(result).copy() for result in results[: len(inputs)]], slowest


def seconds_per_call(model: Any, inputs: Inputs, seconds: float) -> float:
    calls, elapsed, start = 0, 0.0, time.perf_counter()
    while elapsed < seconds:
        for args in inputs:
            model(*args)
        calls, elapsed = calls + len(inputs), time.perf_counter() - start
    return elapsed / calls


def serve(pipe: Connection, runtime: str, workload: Workload, threads: int) -> None:
    """Report the first calls. Then time a slice for each length sent, and give the last results."""
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as cache:
        os.environ["XDG_CACHE_HOME"] = cache  # the first calls get no help from earlier runs
        model, inputs = RUNTIMES[runtime](workload, threads)
        pipe.send(first_calls(model, inputs, FIRST_CALLS))
        while seconds := pipe.recv():
            pipe.send(seconds_per_call(model, inputs, seconds))
        pipe.send(results_of(model, workload, inputs))
