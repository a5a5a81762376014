"""What is measured. Each workload becomes files, so that every runtime loads the same model."""

import importlib.util
import itertools
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import models
import numpy as np
import torch
from runtimes import Workload, to_tensors
from torch import nn

INPUTS = 4  # calls take turns with them, so that no runtime can answer from memory
SYLLABLES = ["".join(letters) for letters in itertools.product("bdklmnrst", "aeiou")]


def built(
    make: Callable[[], nn.Module],
    draw: Callable[[np.random.Generator], tuple[Any, ...]],
    folder: Path,
) -> Workload:
    """Script a model with seeded weights. One that takes only tensors is exported to ONNX too."""
    torch.manual_seed(0)
    model, random = make().eval(), np.random.default_rng(0)
    inputs = [draw(random) for _ in range(INPUTS)]
    archive, onnx = folder / "model.pt", None
    torch.jit.script(model).save(archive)
    if all(isinstance(value, np.ndarray) for value in inputs[0]):
        onnx = folder / "model.onnx"
        torch.onnx.export(model, to_tensors(torch, inputs[0]), onnx, dynamo=False)
    return Workload(archive, inputs, onnx)


def normal(*shape: int) -> Callable[[np.random.Generator], tuple[Any, ...]]:
    return lambda random: (random.standard_normal(shape, np.float32),)


def sentence(random: np.random.Generator) -> tuple[str]:
    words = ("".join(random.choice(SYLLABLES, random.integers(1, 5))) for _ in range(500))
    return (" ".join(words).title(),)


def silero(folder: Path) -> Workload | None:
    """Silero VAD, in both of the forms that its makers ship, on chunks of 32 ms."""
    package = importlib.util.find_spec("silero_vad")
    if package is None or package.origin is None:
        return None
    data, random = Path(package.origin).with_name("data"), np.random.default_rng(0)
    inputs = [(random.standard_normal((1, 512), np.float32) / 10, 16000) for _ in range(INPUTS)]
    return Workload(data / "silero_vad.jit", inputs, data / "silero_vad.onnx", streams=True)


WORKLOADS: dict[str, Callable[[Path], Workload | None]] = {
    "mandelbrot": partial(built, models.Mandelbrot, lambda r: (40, int(r.integers(48, 53)))),
    "knapsack": partial(
        built, models.Knapsack, lambda r: (*r.integers(1, 60, (2, 50)).tolist(), 500)
    ),
    "word pieces": partial(
        built,
        lambda: models.WordPieces(SYLLABLES + [a + b for a in SYLLABLES for b in SYLLABLES[::3]]),
        sentence,
    ),
    "MLP policy": partial(built, lambda: models.policy(48, 256, 128, 64, 12), normal(1, 48)),
    "LSTM cell loop": partial(built, lambda: models.CellLoop(64), normal(100, 1, 64)),
    "Silero VAD": silero,
    "ResNet-18": partial(built, models.resnet18, normal(1, 3, 224, 224)),
    "transformer encoder": partial(
        built,
        lambda: models.Encoder(words=8000, length=128, width=256, heads=4, depth=4),
        lambda r: (r.integers(0, 8000, (1, 128)),),
    ),
}
