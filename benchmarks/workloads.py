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

INPUTS = 6  # calls take turns with them, so that no runtime can answer from memory
CUTOFF = 4.0
SYLLABLES = ["".join(letters) for letters in itertools.product("bdklmnrst", "aeiou")]


Draw = Callable[[np.random.Generator], tuple[Any, ...]]


def built(make: Callable[[], nn.Module], draw: Draw, folder: Path, **traits: Any) -> Workload:
    """Script a model with seeded weights. A plain one on tensors is exported to ONNX too."""
    torch.manual_seed(0)
    model, random = make().eval().requires_grad_(False), np.random.default_rng(0)
    inputs = [draw(random) for _ in range(INPUTS)]
    archive, onnx = folder / "model.pt", None
    torch.jit.script(model).save(archive)
    if not traits and all(isinstance(value, np.ndarray) for value in inputs[0]):
        onnx, example = folder / "model.onnx", to_tensors(torch, inputs[0])
        changing = {
            f"input{at}": np.flatnonzero(np.ptp([array.shape for array in arrays], axis=0)).tolist()
            for at, arrays in enumerate(zip(*inputs))
        }
        options = {"input_names": list(changing), "dynamic_axes": changing, "dynamo": False}
        torch.onnx.export(model, example, onnx, **options)
    return Workload(archive, inputs, onnx, **traits)


def encoder() -> nn.Module:
    return models.Encoder(words=8000, length=128, width=256, heads=4, depth=4)


def batch_of_tokens(random: np.random.Generator) -> tuple[Any, ...]:
    return (random.integers(0, 8000, (random.integers(1, 9), random.integers(8, 129))),)


def image(random: np.random.Generator) -> tuple[Any, ...]:
    return normal(1, 3, *random.integers(128, 289, 2))(random)


def graph(random: np.random.Generator) -> tuple[Any, ...]:
    nodes = int(random.integers(20, 200))
    return *normal(nodes, 64)(random), random.integers(0, nodes, (2, nodes * random.integers(3, 7)))


def molecule(random: np.random.Generator) -> tuple[Any, ...]:
    """Atoms at the density of a liquid, and the pairs of them within the cutoff."""
    atoms = random.integers(30, 120)
    positions = random.uniform(0, 2.2 * atoms ** (1 / 3), (atoms, 3)).astype(np.float32)
    distances = np.linalg.norm(positions[:, None] - positions, axis=2)
    return positions, np.array(np.nonzero((distances > 0) & (distances < CUTOFF)))


def normal(*shape: int) -> Draw:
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
    "encoder, any batch": partial(built, encoder, batch_of_tokens),
    "ResNet-18, any size": partial(built, models.resnet18, image),
    "graph network": partial(built, lambda: models.GraphNetwork(64, 3), graph),
    "forces": partial(built, lambda: models.Potential(64, CUTOFF), molecule, needs_grad=True),
    # A float's last bit can move an activation to the next of its 128 steps.
    "int8 encoder": partial(
        built,
        lambda: torch.ao.quantization.quantize_dynamic(encoder(), {nn.Linear}),
        batch_of_tokens,
        tolerance=0.05,
    ),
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
}
