"""Fine-tune the head of a loaded archive, and save it: the example policy, for a weaker motor.

python examples/fine_tune.py [OUTPUT.pt]
"""

import sys
from pathlib import Path

import embervm as torch
import embervm.nn.functional as F

MOTOR = 0.7  # the share of the asked force that the new motor gives


def main(path: str = "tuned.pt") -> None:
    torch.manual_seed(0)
    policy = torch.jit.load(Path(__file__).with_name("policy.pt"))
    observations = 0.05 * torch.randn(512, 4)
    with torch.no_grad():
        wanted = policy(observations) / MOTOR

    policy.requires_grad_(False)
    policy.output.requires_grad_(True)
    optimizer = torch.optim.AdamW(policy.output.parameters(), lr=0.01)
    for step in range(301):
        optimizer.zero_grad()
        loss = F.mse_loss(policy(observations), wanted)
        loss.backward()
        optimizer.step()
        if step % 100 == 0:
            print(f"step {step:3}: loss {loss.item():.5f}")
    policy.save(path)  # torch.jit.load reads this too


if __name__ == "__main__":
    main(*sys.argv[1:2])
