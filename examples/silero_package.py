"""Run a package that says `import torch` without PyTorch: silero-vad's own utilities, unchanged.

pip install --no-deps silero-vad packaging
python examples/silero_package.py RECORDING.wav
"""

import sys

from voice_detection import RATE, read_wav

import embervm


def main(path: str) -> None:
    embervm.install_as_torch()  # before anything imports torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    samples = embervm.from_numpy(read_wav(path))
    for found in get_speech_timestamps(samples, load_silero_vad(), sampling_rate=RATE):
        print(f"speech {found['start'] / RATE:.2f} to {found['end'] / RATE:.2f} s")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
