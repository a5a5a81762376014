"""Score many observations with policy.pt, on a Dask cluster that is started on this machine.

pip install distributed
python examples/batch_scoring.py
"""

from pathlib import Path

import numpy as np
from distributed import Client, LocalCluster

import embervm


def score(model: embervm.jit.ScriptModule, batch: np.ndarray) -> np.ndarray:
    return model(batch)


def main() -> None:
    model = embervm.jit.load(Path(__file__).with_name("policy.pt"))
    observations = np.random.default_rng(0).normal(0, 0.1, (40_000, 4)).astype(np.float32)
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address="127.0.0.1:0")
    with cluster, Client(cluster) as client:
        # A script module pickles, so each worker gets one copy and needs no file.
        [shared] = client.scatter([model], broadcast=True)
        batches = client.scatter(np.array_split(observations, 8))
        forces = np.concatenate(client.gather([client.submit(score, shared, b) for b in batches]))
    difference = np.abs(forces - model(observations)).max()
    print(f"scored {len(forces):,} observations; they differ from a local run by {difference:.1e}")


if __name__ == "__main__":
    main()
