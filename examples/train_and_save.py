"""Train a scripted classifier on two rings of points, save it, and load it again.

python examples/train_and_save.py [OUTPUT]
"""

import math
import sys

import embervm as torch
import embervm.nn.functional as F
from embervm import Tensor, nn


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(2, 16), nn.ReLU(), nn.Linear(16, 2))

    def forward(self, points: Tensor) -> Tensor:
        return self.layers(points)

    @torch.jit.export
    def predict(self, points: Tensor) -> Tensor:
        return self.forward(points).argmax(dim=-1)


def rings(count: int) -> tuple[Tensor, Tensor]:
    labels, angles = torch.randint(2, (count,)), 2 * math.pi * torch.rand(count)
    radii = 1 + labels + 0.15 * torch.randn(count)
    return torch.stack([radii * angles.cos(), radii * angles.sin()], dim=1), labels


def main(output: str) -> None:
    torch.manual_seed(0)
    model = torch.jit.script(Classifier())
    for step in range(401):
        points, labels = rings(64)
        loss = F.cross_entropy(model(points), labels)
        model.zero_grad()
        loss.backward()
        with torch.no_grad():
            for parameter in model.parameters():
                parameter -= 0.3 * parameter.grad
        if step % 100 == 0:
            print(f"step {step:3}  loss {loss.item():.3f}")
    model.eval().save(output)

    points, labels = rings(1000)
    accuracy = (torch.jit.load(output).predict(points) == labels).float().mean()
    print(f"saved {output}; accuracy on new points {accuracy.item():.1%}")


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else "classifier.pt")
