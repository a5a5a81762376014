import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from speech import babble, write_wav

import embervm

ROOT = Path(__file__).parents[1]


def run(name, *args):
    command = [sys.executable, ROOT / "examples" / name, *args]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


def numbers(line):
    return [float(text) for text in re.findall(r"[-+]?\d+\.\d+(?:e[-+]\d+)?", line)]


def needs(package):
    absent = importlib.util.find_spec(package) is None
    return pytest.mark.skipif(absent, reason=f"{package} is not installed")


def test_the_committed_policy_is_what_its_script_builds(tmp_path):
    run("make_policy.py", tmp_path / "policy.pt")
    built, committed = (embervm.jit.load(f / "policy.pt") for f in (tmp_path, ROOT / "examples"))
    observations = np.random.default_rng(0).normal(0, 0.1, (20, 4)).astype(np.float32)
    np.testing.assert_allclose(built(observations), committed(observations), atol=0.05)


@pytest.mark.torch
def test_pytorch_runs_the_committed_policy_alike():
    import torch

    path, observation = ROOT / "examples" / "policy.pt", np.float32([0, 0, 0.1, 0])
    theirs = torch.jit.load(path)(torch.from_numpy(observation))
    assert embervm.jit.load(path)(observation).item() == pytest.approx(theirs.item(), rel=1e-5)


def test_the_policy_balances_the_pole():
    first, *_, last = map(numbers, run("control_loop.py").splitlines())
    assert first == [0, 10]
    assert last == pytest.approx([0, 0], abs=0.2)


def test_training_gives_an_archive_that_classifies(tmp_path):
    assert numbers(run("train_and_save.py", tmp_path / "m.pt").splitlines()[-1])[-1] > 95
    points = embervm.tensor([[0.0, 1.0], [-2.0, 0.0]])
    assert embervm.jit.load(tmp_path / "m.pt").predict(points).tolist() == [0, 1]


def test_molecular_dynamics_conserves_energy():
    kinetic, total = zip(*map(numbers, run("molecular_dynamics.py").splitlines()))
    assert np.ptp(kinetic) > 1
    assert np.ptp(total) < 0.01


def test_the_custom_operator_runs_from_an_archive_and_has_a_gradient():
    assert run("custom_operator.py").splitlines() == [
        "filtered: [1.0, 1.0, 2.0, 2.0, 3.0]",
        "gradient: [2.0, 0.0, 0.0, 2.0, 1.0]",
    ]


@needs("silero_vad")
@pytest.mark.parametrize(("rate", "channels"), [(16000, 1), (44100, 2)])
def test_voice_detection_tells_speech_from_noise(tmp_path, rate, channels):
    noise = np.random.default_rng(0).normal(0, 0.01, rate)
    write_wav(tmp_path / "a.wav", np.concatenate([noise, babble(1.5, rate), noise]), rate, channels)
    assert numbers(run("voice_detection.py", tmp_path / "a.wav")) == pytest.approx(
        [1, 2.5], abs=0.2
    )


@needs("silero_vad")
def test_sileros_own_utilities_find_the_speech(tmp_path):
    noise = np.random.default_rng(0).normal(0, 0.01, 16000)
    write_wav(tmp_path / "a.wav", np.concatenate([noise, babble(1.5, 16000), noise]), 16000, 1)
    assert numbers(run("silero_package.py", tmp_path / "a.wav")) == pytest.approx([1, 2.5], abs=0.2)


def test_fine_tuning_changes_the_head_alone(tmp_path):
    run("fine_tune.py", tmp_path / "m.pt")
    old, new = map(embervm.jit.load, (ROOT / "examples" / "policy.pt", tmp_path / "m.pt"))
    observation = np.float32([0, 0, 0.05, 0])
    assert new(observation) * 0.7 == pytest.approx(old(observation), rel=0.05)
    assert embervm.equal(new.hidden.weight, old.hidden.weight)


@needs("distributed")
def test_a_cluster_scores_as_one_process_does():
    out = run("batch_scoring.py")
    assert "40,000" in out and numbers(out)[0] < 1e-4
