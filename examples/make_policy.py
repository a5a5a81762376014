"""Build policy.pt: a small network that balances a pole, by copying a linear controller.

python examples/make_policy.py [OUTPUT]
"""

import sys
from pathlib import Path

import embervm as torch
import embervm.nn.functional as F
from embervm import Tensor, nn


class Policy(nn.Module):
    """From [position, velocity, angle, angular velocity] to the force on the cart, in newtons."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("scale", torch.tensor([1.0, 1.0, 0.2, 1.0]))
        self.hidden = nn.Linear(4, 16)
        self.output = nn.Linear(16, 1)

    def forward(self, observation: Tensor) -> Tensor:
        features = torch.tanh(self.hidden(observation / self.scale))
        return 10 * torch.tanh(self.output(features))


def teacher(observation: Tensor) -> Tensor:
    gains = torch.tensor([[1.0], [2.0], [30.0], [5.0]])
    return 10 * torch.tanh(observation @ gains / 10)


def main(output: Path) -> None:
    torch.manual_seed(0)
    policy = Policy()
    for _ in range(2000):
        observations = torch.randn(64, 4) * policy.scale * 0.5
        policy.zero_grad()
        F.mse_loss(policy(observations), teacher(observations)).backward()
        with torch.no_grad():
            for parameter in policy.parameters():
                parameter -= 0.003 * parameter.grad
    torch.jit.script(policy.eval()).save(output)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).with_name("policy.pt"))
