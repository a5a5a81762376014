"""A cluster of atoms moves under forces that a script finds with `autograd.grad`.

The neighbour list changes from step to step. The energy and its gradient still become one compiled
program, in float64, and the total energy stays what it was.

    python examples/molecular_dynamics.py
"""

import itertools

import embervm as torch
from embervm import Tensor

STEPS, TIME_STEP = 2000, 0.002  # in the reduced units of the Lennard-Jones potential


@torch.jit.script
def energy_and_forces(positions: Tensor, cutoff: float = 2.5) -> tuple[Tensor, Tensor]:
    is_near = ((positions[:, None] - positions[None]) ** 2).sum(2) < cutoff**2
    pairs = is_near.triu(1).nonzero()
    positions = positions.detach().requires_grad_(True)
    squares = ((positions[pairs[:, 0]] - positions[pairs[:, 1]]) ** 2).sum(1)
    # Each pair's energy fades to nothing at the cutoff, so crossing it costs none.
    fading = (1 - (squares / cutoff**2) ** 4) ** 2
    energy = (4 * (squares**-6 - squares**-3) * fading).sum()
    gradient = torch.autograd.grad([energy], [positions])[0]
    assert gradient is not None
    return energy.detach(), -gradient


def main() -> None:
    torch.manual_seed(0)
    lattice = list(itertools.product(range(3), repeat=3))
    positions = 1.12 * torch.tensor(lattice, dtype=torch.float64)
    velocities = 0.5 * torch.randn_like(positions)
    potential, forces = energy_and_forces(positions)
    for step in range(STEPS + 1):
        if step % (STEPS // 5) == 0:
            kinetic = float((velocities**2).sum() / 2)
            print(f"step {step:4}: kinetic {kinetic:.4f}, total {kinetic + float(potential):.4f}")
        # Velocity Verlet
        velocities = velocities + forces * (TIME_STEP / 2)
        positions = positions + velocities * TIME_STEP
        potential, forces = energy_and_forces(positions)
        velocities = velocities + forces * (TIME_STEP / 2)


if __name__ == "__main__":
    main()
