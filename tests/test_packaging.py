"""The wheel, built by way of the source distribution, holds the whole product and nothing else."""

import os
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import numpy as np

import embervm

ROOT = Path(__file__).parents[1]
SETTINGS = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
FOLDERS = SETTINGS["tool"]["setuptools"]["package-dir"]
LITTER = shutil.ignore_patterns("__pycache__", "*.egg-info", ".*")


def python(*args, **options):
    command = [sys.executable, *args]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def copy_project(target):
    """Copy what a build needs, and return the name that each source file has once installed."""
    installed = set()
    for package, folder in FOLDERS.items():
        copy = shutil.copytree(ROOT / folder, target / folder, ignore=LITTER)
        files = (path.relative_to(copy) for path in copy.rglob("*") if path.is_file())
        installed |= {Path(*package.split("."), file).as_posix() for file in files}
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, target)
    return installed


def test_the_wheel_holds_every_file_and_runs_a_model(tmp_path):
    project, site = tmp_path / "project", tmp_path / "site"
    expected = copy_project(project)
    python("-m", "build", "--no-isolation", cwd=project)
    (path,) = project.glob("dist/*.whl")
    assert path.name.startswith(f"embervm-{embervm.__version__}-")
    with zipfile.ZipFile(path) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected
        wheel.extractall(site)

    elsewhere = {"cwd": site, "env": os.environ | {"PYTHONPATH": str(site)}}
    origin = python("-c", "import embervm; print(embervm.__file__)", **elsewhere)
    assert Path(origin.strip()).is_relative_to(site.resolve())
    policy, observation = ROOT / "examples" / "policy.pt", [[0.0, 0.0, 0.1, 0.0]]
    python("-m", "embervm", "run", policy, str(observation), "-o", "force.npy", **elsewhere)
    force = embervm.load(policy)(np.array(observation, np.float32))
    np.testing.assert_allclose(np.load(site / "force.npy"), force, rtol=1e-5)
