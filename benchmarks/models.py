"""The benchmark's models and scripts, as their authors would write them for PyTorch."""

import itertools

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Mandelbrot(nn.Module):
    """Float arithmetic and branches: how many points of a grid stay bounded."""

    def forward(self, side: int, rounds: int) -> int:
        inside = 0
        for row in range(side):
            for column in range(side):
                real, imaginary = 3.0 * column / side - 2.0, 2.0 * row / side - 1.0
                x, y, count = 0.0, 0.0, 0
                while count < rounds and x * x + y * y <= 4.0:
                    x, y = x * x - y * y + real, 2.0 * x * y + imaginary
                    count += 1
                if count == rounds:
                    inside += 1
        return inside


class Knapsack(nn.Module):
    """Dynamic programming over lists of integers."""

    def forward(self, weights: list[int], values: list[int], capacity: int) -> int:
        best = [0] * (capacity + 1)
        for item in range(len(weights)):
            for room in range(capacity, weights[item] - 1, -1):
                best[room] = max(best[room], best[room - weights[item]] + values[item])
        return best[capacity]


class WordPieces(nn.Module):
    """Strings and a dict: splits each word into the longest pieces that the vocabulary has."""

    def __init__(self, pieces: list[str]) -> None:
        super().__init__()
        self.vocabulary = {piece: number for number, piece in enumerate(pieces, 1)}

    def forward(self, text: str) -> list[int]:
        tokens: list[int] = []
        for word in text.lower().split(" "):
            start = 0
            while start < len(word):
                end = len(word)
                while end > start + 1 and word[start:end] not in self.vocabulary:
                    end -= 1
                tokens.append(self.vocabulary.get(word[start:end], 0))
                start = end
        return tokens


def policy(*widths: int) -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs in itertools.pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.ELU()]
    return nn.Sequential(*layers[:-1])


class CellLoop(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.cell = nn.LSTMCell(width, width)

    def forward(self, steps: Tensor) -> Tensor:
        hidden, memory = torch.zeros_like(steps[0]), torch.zeros_like(steps[0])
        for step in range(steps.size(0)):
            hidden, memory = self.cell(steps[step], (hidden, memory))
        return hidden


def normalised_convolution(inputs: int, outputs: int, size: int, stride: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    nn.init.kaiming_normal_(convolution.weight)
    norm = nn.BatchNorm2d(outputs)
    # A new batch norm is the identity, which would hide a mistake in folding it.
    for vector in (norm.weight, norm.running_var):
        nn.init.uniform_(vector, 0.5, 1.5)
    for vector in (norm.bias, norm.running_mean):
        nn.init.normal_(vector, std=0.1)
    return nn.Sequential(convolution, norm)


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.first = normalised_convolution(inputs, outputs, 3, stride)
        self.second = normalised_convolution(outputs, outputs, 3, 1)
        self.shortcut = (
            nn.Identity() if stride == 1 else normalised_convolution(inputs, outputs, 1, stride)
        )

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.second(F.relu(self.first(x))) + self.shortcut(x))


def resnet18() -> nn.Module:
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    return nn.Sequential(
        normalised_convolution(3, 64, 7, 2),
        nn.ReLU(),
        nn.MaxPool2d(3, 2, 1),
        *itertools.starmap(Residual, itertools.pairwise(widths)),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(512, 1000),
    )


class EncoderLayer(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key, self.value, self.merge = (nn.Linear(width, width) for _ in range(4))
        self.expand, self.contract = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)

    def by_head(self, x: Tensor) -> Tensor:
        return x.view(x.size(0), x.size(1), self.heads, -1).transpose(1, 2)

    def forward(self, x: Tensor) -> Tensor:
        attended = F.scaled_dot_product_attention(
            self.by_head(self.query(x)), self.by_head(self.key(x)), self.by_head(self.value(x))
        )
        x = self.first_norm(x + self.merge(attended.transpose(1, 2).flatten(2)))
        return self.second_norm(x + self.contract(F.gelu(self.expand(x))))


class Encoder(nn.Module):
    def __init__(self, words: int, length: int, width: int, heads: int, depth: int) -> None:
        super().__init__()
        self.words = nn.Embedding(words, width)
        self.positions = nn.Parameter(torch.randn(length, width))
        self.layers = nn.Sequential(*(EncoderLayer(width, heads) for _ in range(depth)))

    def forward(self, tokens: Tensor) -> Tensor:
        return self.layers(self.words(tokens) + self.positions[: tokens.size(1)])


class GraphNetwork(nn.Module):
    """Messages along the edges of a graph, summed at the nodes."""

    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.messages = nn.ModuleList(policy(2 * width, width, width) for _ in range(depth))
        self.norm = nn.LayerNorm(width)

    def forward(self, nodes: Tensor, edges: Tensor) -> Tensor:
        for message in self.messages:
            sent = message(torch.cat([nodes[edges[0]], nodes[edges[1]]], 1))
            receivers = edges[1].unsqueeze(1).expand_as(sent)
            nodes = self.norm(nodes + torch.zeros_like(nodes).scatter_add(0, receivers, sent))
        return nodes


class Potential(nn.Module):
    """The forces on atoms, as the gradient of an energy that a network finds from distances."""

    def __init__(self, width: int, cutoff: float) -> None:
        super().__init__()
        self.cutoff = cutoff
        self.register_buffer("centres", torch.linspace(0, cutoff, 16))
        self.radial = nn.Sequential(nn.Linear(16, width), nn.SiLU(), nn.Linear(width, width))
        self.readout = nn.Sequential(nn.Linear(width, width), nn.SiLU(), nn.Linear(width, 1))

    def forward(self, positions: Tensor, pairs: Tensor) -> Tensor:
        positions = positions.detach().requires_grad_(True)
        distances = (positions[pairs[0]] - positions[pairs[1]]).norm(2, 1, True)
        fading = 0.5 * torch.cos(distances * (3.141592653589793 / self.cutoff)) + 0.5
        terms = self.radial(torch.exp(-4 * (distances - self.centres) ** 2)) * fading
        atoms = terms.new_zeros(positions.size(0), terms.size(1)).index_add(0, pairs[0], terms)
        gradient = torch.autograd.grad([self.readout(atoms).sum()], [positions])[0]
        assert gradient is not None
        return -gradient
