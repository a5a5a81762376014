"""Balance a simulated pole with policy.pt at 50 Hz. NumPy arrays go in, and NumPy arrays come out.

python examples/control_loop.py [POLICY]
"""

import sys
from pathlib import Path

import numpy as np

import embervm

STEP = 0.02  # seconds
GRAVITY, CART_MASS, POLE_MASS, HALF_LENGTH = 9.8, 1.0, 0.1, 0.5


def advance(state: np.ndarray, force: float) -> np.ndarray:
    """One Euler step of a pole on a cart."""
    _, velocity, angle, spin = state
    sin, cos, mass = np.sin(angle), np.cos(angle), CART_MASS + POLE_MASS
    push = (force + POLE_MASS * HALF_LENGTH * spin**2 * sin) / mass
    turn = (GRAVITY * sin - cos * push) / (HALF_LENGTH * (4 / 3 - POLE_MASS * cos**2 / mass))
    acceleration = push - POLE_MASS * HALF_LENGTH * turn * cos / mass
    return state + STEP * np.array([velocity, acceleration, spin, turn])


def main(path: Path) -> None:
    policy = embervm.jit.load(path)
    state = np.array([0.0, 0.0, np.radians(10), 0.0])
    for step in range(501):
        if step % 100 == 0:
            print(
                f"{step * STEP:4.0f} s  cart {state[0]:+.2f} m  pole {np.degrees(state[2]):+.2f}°"
            )
        force = policy(state.astype(np.float32))
        state = advance(state, force.item())


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).with_name("policy.pt"))
