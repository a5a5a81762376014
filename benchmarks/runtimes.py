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
from multiprocessing.connection import Connection
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

FIRST_SECONDS = 1
Inputs = list[tuple[Any, ...]]
Loaded = tuple[Any, Inputs]  # a model, and the inputs in its runtime's own types


@dataclass(frozen=True)
class Workload:
    archive: Path
    inputs: Inputs  # with arrays for tensors
    onnx: Path | None
    streams: bool = False  # it keeps state between calls, until `reset_states()`
    needs_grad: bool = False
    tolerance: float = 1e-4  # of a float result's largest magnitude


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
    library.set_grad_enabled(workload.needs_grad)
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


def load_openvino(workload: Workload, threads: int) -> Loaded:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # it would send statistics
    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    model = import_module("openvino").Core().compile_model(workload.onnx, "CPU", settings)
    return lambda *args: model(list(args))[0], workload.inputs


BASELINE = "TorchScript"
RUNTIMES: dict[str, Callable[[Workload, int], Loaded]] = {
    BASELINE: partial(load_archive, "torch"),
    "TorchScript, frozen": load_frozen,
    "onnxruntime": load_onnx,
    "OpenVINO": load_openvino,
    "embervm, NumPy only": load_without_llvm,
    "embervm, native": partial(load_archive, "embervm"),
}


def runtimes_for(workload: Workload) -> list[str]:
    is_able = {load_onnx: workload.onnx, load_openvino: workload.onnx and not workload.streams}
    return [name for name, load in RUNTIMES.items() if is_able.get(load, True)]


def results_of(model: Any, workload: Workload, inputs: Inputs) -> list[Any]:
    if workload.streams:
        model.reset_states()
    return [np.asarray(model(*args)).copy() for args in inputs]


def first_calls(model: Any, inputs: Inputs) -> tuple[list[Any], float]:
    """The first result for each input, and the time of the slowest call."""
    results, times, end = [], [], time.perf_counter() + FIRST_SECONDS
    while len(times) < 2 * len(inputs) or time.perf_counter() < end:
        start = time.perf_counter()
        result = model(*inputs[len(times) % len(inputs)])
        times.append(time.perf_counter() - start)
        results += [np.asarray(result).copy()] if len(times) <= len(inputs) else []
    return results, max(times)


def peak_memory() -> int:
    """In bytes, on Linux. `getrusage` would count the parent's memory too."""
    return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])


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
        pipe.send(first_calls(model, inputs))
        if runtime.startswith("embervm"):
            import_module("embervm").jit.warm_up(model, *inputs)
        while seconds := pipe.recv():
            pipe.send(seconds_per_call(model, inputs, seconds))
        pipe.send((results_of(model, workload, inputs), peak_memory()))
