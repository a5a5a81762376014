"""Ways in which long-running programs use embervm. None may leave memory behind.

A scenario is a generator that does one more step each time it is advanced.
"""

import contextlib
import enum
import gc
import io
import sys
import threading
from collections import namedtuple
from collections.abc import Callable, Iterator
from itertools import count, cycle
from typing import Any, NamedTuple

import numpy as np
import psutil

import embervm as torch
from embervm import Tensor, nn

CHUNK = (1, 128)
Scenario = Callable[[], Iterator[Any]]


class Footprint(NamedTuple):
    resident: int  # bytes
    objects: int  # those that the collector tracks
    blocks: int  # of Python's allocator, so numbers, strings and arrays count too

    @classmethod
    def now(cls) -> "Footprint":
        while gc.collect():  # a finaliser or a weak reference can set more free
            pass
        resident = psutil.Process().memory_info().rss
        return cls(resident, len(gc.get_objects()), sys.getallocatedblocks())


class Detector(nn.Module):
    """Like a voice detector, it keeps the end of the last chunk and an LSTM's state."""

    def __init__(self) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.encoder, self.cell = nn.Conv1d(1, 16, 32, stride=16), nn.LSTMCell(16, 16)
        self.head = nn.Linear(16, 1)
        self.context, self.hidden, self.memory = (torch.zeros(1, 16) for _ in range(3))

    def forward(self, chunk: Tensor) -> Tensor:
        if chunk.size(1) < 16:
            raise ValueError(f"a chunk of {chunk.size(1)} samples is too short")
        sound = torch.cat([self.context, chunk], 1)
        features = self.encoder(sound[:, None]).relu().mean(2)
        self.hidden, self.memory = self.cell(features, (self.hidden, self.memory))
        self.context = sound[:, -16:]
        return self.head(self.hidden).sigmoid()

    @torch.jit.export
    def detach_state(self) -> None:
        self.hidden, self.memory = self.hidden.detach(), self.memory.detach()


def noise(shape: tuple[int, ...] = CHUNK) -> Iterator[np.ndarray]:
    """Fresh arrays without end, from quiet to loud."""
    random = np.random.default_rng(0)
    pool = [random.standard_normal(shape, np.float32) * level / 100 for level in range(1, 98)]
    return map(np.copy, cycle(pool))


def saved(module: Any) -> bytes:
    torch.jit.save(module, file := io.BytesIO())
    return file.getvalue()


def arrays() -> Iterator[Any]:
    return map(torch.jit.script(Detector()), noise())


def tensors_without_grad() -> Iterator[Any]:
    model = torch.jit.script(Detector())
    for chunk, block in zip(noise(), cycle([torch.no_grad, torch.inference_mode])):
        with block():
            result = model(torch.from_numpy(chunk))
        yield result


def training() -> Iterator[Any]:
    model = torch.jit.script(Detector())
    for chunk in noise():
        model(torch.from_numpy(chunk)).sum().backward()
        model.detach_state()
        with torch.no_grad():
            for parameter in model.parameters():
                parameter -= 1e-3 * parameter.grad
        yield model.zero_grad()


def changing_weights() -> Iterator[Any]:
    model, weights = torch.jit.script(Detector()), Detector().state_dict()
    for chunk in noise():
        model.load_state_dict(weights)
        yield [model(chunk) for _ in range(4)]


def endless_sizes() -> Iterator[Any]:
    model = torch.jit.script(Detector())
    for size in count(16):
        yield [model(np.ones((1, size), np.float32)) for _ in range(4)]


def endless_scales() -> Iterator[Any]:
    chunk = torch.ones(CHUNK)
    for scale in count(1.0):
        scales, zero_points = torch.tensor([scale]), torch.tensor([0])
        torch.quantize_per_channel(chunk, scales, zero_points, 0, torch.qint8).dequantize()
        yield torch.quantize_per_tensor(chunk, scale, 0, torch.qint8).relu().dequantize()


def errors() -> Iterator[Any]:
    model = torch.jit.script(Detector())
    for chunk in noise():
        for wrong in (chunk[:, :3], chunk.repeat(2, 0), "text"):  # a raise, a kernel, a signature
            with contextlib.suppress(ValueError, RuntimeError):
                model(wrong)
        yield model(chunk)


def under_limits() -> Iterator[Any]:
    model = torch.jit.script(Detector())
    for chunk in noise():
        with contextlib.suppress(RuntimeError), torch.limits(seconds=600, memory=1 << 30):
            model(chunk)
            torch.zeros(1 << 30)
        yield


def short_lived_threads() -> Iterator[Any]:
    call = torch.no_grad()(torch.jit.script(Detector()).forward)
    for chunk in noise():
        (thread := threading.Thread(target=call, args=[torch.from_numpy(chunk)])).start()
        yield thread.join()


def _program() -> nn.Module:
    """A module with a loop, and with classes of each kind that nothing else refers to."""
    pair = namedtuple("pair", ["count", "score"])

    class Verdict(enum.Enum):
        SILENCE = 0
        SPEECH = 1

    class Refusal(ValueError):
        pass

    class Span:
        def __init__(self, length: int) -> None:
            self.length = length

        def halves(self) -> "list[Span]":
            return [Span(self.length // 2), Span(self.length - self.length // 2)]

    class Program(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.layer, self.verdict = nn.Linear(CHUNK[1], 1), Verdict.SILENCE

        def forward(self, chunk: Tensor, rounds: int) -> tuple[Tensor, int]:
            if rounds < 0:
                raise Refusal("too few rounds")
            total = Span(rounds).halves()[0].length + self.verdict.value
            for step in range(rounds):
                total += step * step % 7
            result = pair(total, self.layer(chunk).tanh())
            return result.score, result.count

    return Program()


def _use(model: Any) -> None:
    for _ in range(4):
        model(np.ones(CHUNK, np.float32), 10)
    with contextlib.suppress(ValueError):
        model(np.ones(CHUNK, np.float32), -1)


def loading() -> Iterator[Any]:
    archive = saved(torch.jit.script(_program()))
    while True:
        yield _use(torch.jit.load(io.BytesIO(archive)))


def scripting() -> Iterator[Any]:
    while True:
        yield _use(torch.jit.script(_program()))


def new_machine_code() -> Iterator[Any]:
    """Under the `native` engine, each step has a loop and a region that no cache has seen."""
    for size in count(1):
        unit = torch.jit.CompilationUnit(
            "def f(x, n: int):\n    return (x * x).tanh() + n\n"
            f"def g(n: int):\n    for i in range(n):\n        n += i % {size}\n    return n"
        )
        yield unit.f(np.ones(size, np.float32), unit.g(5))


# Each with a number of steps that takes some seconds.
SCENARIOS: dict[Scenario, int] = {
    arrays: 50_000,
    tensors_without_grad: 50_000,
    training: 2_000,
    changing_weights: 2_000,
    endless_sizes: 2_050,  # the specialiser forgets its counts of forms every 1,025
    endless_scales: 10_000,
    errors: 5_000,
    under_limits: 5_000,
    short_lived_threads: 10_000,
    loading: 300,
    scripting: 300,
    new_machine_code: 300,
}
