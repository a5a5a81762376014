"""Find the speech in a WAV file with Silero VAD, without PyTorch.

pip install --no-deps silero-vad
python examples/voice_detection.py RECORDING.wav
"""

import argparse
import importlib.util
import sys
import wave
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

import embervm

RATE, CHUNK = 16000, 512  # what the model takes
START, STOP = 0.5, 0.35  # two thresholds, so that a wavering probability does not split a word


def model_path() -> Path:
    """The package imports PyTorch, so its folder is found without importing it."""
    spec = importlib.util.find_spec("silero_vad")
    if spec is None or spec.origin is None:
        sys.exit(
            "the model is in a package that is not installed: pip install --no-deps silero-vad"
        )
    return Path(spec.origin).parent / "data" / "silero_vad.jit"


def read_wav(path: str) -> np.ndarray:
    """The recording as one channel at the model's rate."""
    with wave.open(path) as file:
        if file.getsampwidth() != 2:
            raise wave.Error("its samples are not 16-bit")
        frames = np.frombuffer(file.readframes(file.getnframes()), "<i2")
        samples = frames.reshape(-1, file.getnchannels()).mean(axis=1) / 32768
        count = len(samples) * RATE // file.getframerate()
    if count and count != len(samples):
        samples = np.fft.irfft(np.fft.rfft(samples, norm="forward"), count, norm="forward")
    return samples.astype(np.float32)


def speech_probabilities(samples: np.ndarray) -> Iterator[float]:
    model = embervm.jit.load(model_path())  # it keeps its state from chunk to chunk
    for chunk in np.pad(samples, (0, -len(samples) % CHUNK)).reshape(-1, CHUNK):
        yield model(chunk, RATE).item()


def segments(probabilities: Iterable[float]) -> Iterator[tuple[float, float]]:
    start = None
    for index, probability in enumerate([*probabilities, 0.0]):
        time = index * CHUNK / RATE
        if start is None and probability >= START:
            start = time
        elif start is not None and probability < STOP:
            yield start, time
            start = None


def main() -> None:
    parser = argparse.ArgumentParser(description="Find the speech in a recording.")
    parser.add_argument("wav", help="a 16-bit WAV file")
    path = parser.parse_args().wav
    try:
        samples = read_wav(path)
    except (OSError, EOFError, wave.Error) as error:
        sys.exit(f"cannot read {path}: {str(error) or 'it is cut short'}")
    found = [f"speech {a:.2f} to {b:.2f} s" for a, b in segments(speech_probabilities(samples))]
    print("\n".join(found) or "no speech")


if __name__ == "__main__":
    main()
