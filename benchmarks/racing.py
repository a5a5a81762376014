"""Eight threads on one module, each in a mode of its own, from the module's very first call.

A race runs in a new process, so that importing, parsing, compiling and specialising are all in it.
"""

import faulthandler
import io
import multiprocessing
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache, partial
from typing import Any
from unittest.mock import patch

import numpy as np
from scenarios import saved

import embervm as torch
from embervm import Tensor, nn
from embervm.vm.runtime import background

_bfloat16 = partial(torch.autocast, "cpu", torch.bfloat16)
_float16 = partial(torch.autocast, "cpu", torch.float16)
MODES: dict[str, list[Callable[[], Any]]] = {
    "grad": [],
    "no_grad": [torch.no_grad],
    "arrays": [],  # which runs the code of no_grad, so these two contend for its buffers
    "inference": [torch.inference_mode],
    "limits": [torch.no_grad, partial(torch.limits, memory=1 << 30)],
    "bfloat16": [_bfloat16],
    "bfloat16, no_grad": [_bfloat16, torch.no_grad],
    "float16, inference": [_float16, torch.inference_mode],
}
SHAPES = [(1, 4, 24), (3, 4, 24), (2, 4, 40)]
DEADLOCK_SECONDS = 600

Outcome = tuple[list[Any], list[np.ndarray]]  # what must be equal, and what must be close


class Shared(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.encoder, self.norm = nn.Conv1d(4, 16, 3, padding=1), nn.LayerNorm(16)
        self.head = nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.Linear(32, 5))

    def forward(self, x: Tensor) -> tuple[Tensor, int, bool]:
        with torch.no_grad():
            peak = x.abs().amax()
        residues = [0] * 7
        for step in range(x.size(0) * x.size(2)):
            residues[step * step % 7] += step
        features = self.norm(self.encoder(x / peak).relu().transpose(1, 2))
        return self.head(features), residues[2], torch.is_grad_enabled()


def outcome(model: Any, mode: str, turn: int) -> Outcome:
    seed = [list(MODES).index(mode), turn]
    x = np.random.default_rng(seed).standard_normal(SHAPES[turn], np.float32)
    with ExitStack() as blocks:
        for block in MODES[mode]:
            blocks.enter_context(block())
        y, *facts = model(x if mode == "arrays" else torch.from_numpy(x))
    if mode == "arrays":
        return [*facts, str(y.dtype)], [y]
    grads = torch.autograd.grad(y.sum(), list(model.parameters())) if y.requires_grad else ()
    facts += [str(y.dtype), y.requires_grad, y.is_inference()]
    return facts, [tensor.detach().float().numpy() for tensor in (y, *grads)]


@cache
def reference() -> tuple[bytes, dict[str, list[Outcome]]]:
    """The module's archive, and what the interpreter gives on one thread."""
    with patch.dict(os.environ, EMBERVM_ENGINE="interpreter"):
        model, turns = torch.jit.script(Shared()), range(len(SHAPES))
        return saved(model), {mode: [outcome(model, mode, t) for t in turns] for mode in MODES}


def _race_here(
    engine: str, archive: bytes | None, alone: dict[str, list[Outcome]], calls: int
) -> int:
    os.environ["EMBERVM_ENGINE"] = engine
    faulthandler.enable()
    faulthandler.dump_traceback_later(DEADLOCK_SECONDS, exit=True)
    failures: list[Any] = []
    threading.excepthook = failures.append  # the background compiler has no caller to tell
    model = torch.jit.load(io.BytesIO(archive)) if archive else torch.jit.script(Shared())
    start = threading.Barrier(len(MODES))

    def work(mode: str) -> int:
        start.wait()
        turns = [(call // 4 + len(mode)) % len(SHAPES) for call in range(calls)]
        # Results are looked at last, so that one which a later call overwrote would show.
        outcomes = [outcome(model, mode, turn) for turn in turns[: calls // 2]]
        background.wait()  # or the race would be over before any machine code ran
        outcomes += [outcome(model, mode, turn) for turn in turns[calls // 2 :]]
        for turn, (facts, arrays) in zip(turns, outcomes):
            assert facts == alone[mode][turn][0], f"{mode}: {facts}"
            for array, expected in zip(arrays, alone[mode][turn][1], strict=True):
                np.testing.assert_allclose(array, expected, rtol=1e-4, atol=1e-5, err_msg=mode)
        return len(outcomes)

    sys.setswitchinterval(1e-6)
    with ThreadPoolExecutor(len(MODES)) as pool:
        checked = sum(pool.map(work, MODES))
    background.wait()
    if failures:
        raise failures[0].exc_value
    return checked


def race(engine: str, is_loaded: bool, calls: int) -> int:
    """Make `calls` calls on each thread, and return how many were right. A wrong one raises."""
    archive, alone = reference()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        arguments = engine, archive if is_loaded else None, alone, calls
        return process.submit(_race_here, *arguments).result()
