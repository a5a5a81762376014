"""Exports the programs in this folder with PyTorch, and records its results in `calls.pt`."""

import collections
import copy
import dataclasses
import io
import json
import zipfile
from pathlib import Path

import torch
from torch import nn
from torch._higher_order_ops import scan, while_loop
from torch._higher_order_ops.map import map as map_rows
from torch.export import Dim
from torch.utils import _pytree as pytree

Pair = collections.namedtuple("Pair", "low high")
pytree._register_namedtuple(Pair, serialized_type_name="fixtures.Pair")


@dataclasses.dataclass
class Output:
    scores: torch.Tensor
    count: int


torch.export.register_dataclass(Output, serialized_type_name="fixtures.Output")


@torch.library.custom_op("fixtures::accumulate", mutates_args=["total"])
def accumulate(total: torch.Tensor, x: torch.Tensor) -> None:
    total += x


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(3, 3), nn.ReLU(), nn.Linear(3, 3))
        self.layers[2].weight = self.layers[0].weight
        self.register_buffer("shift", torch.arange(6.0)[1::2])
        self.register_buffer("scale", torch.tensor(2.0), persistent=False)

    def forward(self, x):
        return self.layers(x + self.shift) * self.scale + torch.tensor([1.0, 2.0, 3.0])


class Sizes(nn.Module):
    def forward(self, x, longer, rows, repeat):
        halves = rows.reshape(rows.shape[0] // 2, 2)
        return x + longer[1:], halves * (x.shape[0] / 3), x[x > 0], max(repeat, 1) * 2


class Nested(nn.Module):
    def forward(self, batch, pair, *, mode, offset):
        total = batch["image"] + batch["parts"][0] * pair.high + offset
        return {"pair": Pair(total, pair.low), 3: [Output(1 - total, 7), None]}


class Control(nn.Module):
    def forward(self, x):
        chosen = torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))
        (halved,) = while_loop(lambda v: v.abs().max() > 1, lambda v: (v / 2,), (x,))
        last, sums = scan(lambda carry, row: (carry + row, carry * row), torch.ones(2), x)
        return chosen, halved, last, sums, map_rows(lambda row: row.flip(0), x)


class Modes(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(2, 2)

    def forward(self, x):
        with torch.no_grad():
            fixed = self.linear(x)
        with torch.autocast("cpu", torch.bfloat16):
            low = self.linear(x)
        return fixed, low, self.linear(x)


class Writes(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(2, affine=False)

    def forward(self, x):
        x.mul_(2)
        return self.norm(x), torch.linalg.inv(x)


class Custom(nn.Module):
    def forward(self, x):
        totals = x * 2
        accumulate(totals[1], x[0])
        return totals


class Batched(nn.Module):
    def forward(self, x):
        def entry(row, at):
            return row.cumsum(0)[-1] * torch.ops.aten.index(x[0], [at]) + ((at < 1) | (row > 0))

        return torch.vmap(torch.vmap(entry, (None, 0)), (0, None), 1)(x, torch.arange(2))


def programs():
    """Each name with its module, its calls, its dynamic sizes, and whether to decompose it."""
    random, batch = torch.randn, Dim("batch", min=3, max=8)
    rows = [((random(n, 3),), {}) for n in (4, 3)]
    yield "layers", Layers(), rows, [{0: batch}], False
    yield "layers_core", Layers(), rows, [{0: batch}], True
    sizes = [((random(n), random(n + 1), random(2 * n), n), {}) for n in (4, 5)]
    yield "sizes", Sizes(), sizes, [{0: batch}, {0: batch + 1}, {0: Dim.AUTO}, Dim.DYNAMIC], False
    nested = {"image": random(2), "parts": [random(2)]}, Pair(random(1), 2)
    yield "nested", Nested(), [(nested, {"mode": "sum", "offset": random(2)})], None, False
    signs = [((torch.rand(3, 2) * scale,), {}) for scale in (5, -0.5)]
    yield "control", Control(), signs, None, False
    squares = [((random(2, 2),), {}) for _ in range(2)]
    yield "modes", Modes(), squares, None, False
    yield "writes", Writes(), squares, None, False
    yield "writes_core", Writes(), squares, None, True
    yield "custom", Custom(), squares, None, True
    yield "batched", Batched(), signs, None, False


def plain(value):
    """In the containers that any checkpoint may hold."""
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(plain, value))
    if isinstance(value, torch.Tensor):
        return value.detach().clone().requires_grad_(value.requires_grad)
    return value


def write(program, path):
    """Compressed, and without the nodes' metadata, which has this machine's paths."""
    torch.export.save(program, whole := io.BytesIO(), extra_files={"note": "né"})
    with zipfile.ZipFile(whole) as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            data = source.read(name)
            if name.endswith("model.json"):
                lean = json.loads(
                    data, object_hook=lambda d: d | {"metadata": {}} if "target" in d else d
                )
                data = json.dumps(lean)
            target.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)


def main():
    torch.manual_seed(0)
    folder, recorded = Path(__file__).parent, {}
    for name, module, calls, sizes, is_decomposed in programs():
        options = {"dynamic_shapes": sizes, "strict": name == "batched"}  # as nested vmap needs
        program = torch.export.export(module, *copy.deepcopy(calls[0]), **options)
        write(program.run_decompositions() if is_decomposed else program, folder / f"{name}.pt2")
        recorded[name] = []
        for args, keywords in copy.deepcopy(calls):
            given = plain((args, keywords))
            result = plain(module(*args, **keywords))
            recorded[name].append((*given, result, plain((args, module.state_dict()))))
    torch.save(recorded, folder / "calls.pt")


if __name__ == "__main__":
    main()
