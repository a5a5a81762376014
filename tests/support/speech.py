"""Speech-like sound for the voice detector: a glottal buzz through gliding vowel resonances."""

import wave

import numpy as np

VOWELS = [
    (730, 1090, 2440),
    (270, 2290, 3010),
    (570, 840, 2410),
    (530, 1840, 2480),
    (300, 870, 2240),
]


def babble(seconds, rate):
    time = np.arange(int(seconds * rate)) / rate
    pitch = 130 - 25 * time / seconds + 12 * np.sin(2 * np.pi * 1.7 * time)
    phase = 2 * np.pi * np.cumsum(pitch) / rate
    syllable = time * 4
    turns = np.arange(int(syllable[-1]) + 2)
    formants = [np.interp(syllable, turns, np.resize(track, len(turns))) for track in zip(*VOWELS)]
    sound = np.zeros_like(time)
    for harmonic in range(1, 30):
        frequency, gain = harmonic * pitch, 1 / harmonic
        for formant in formants:
            gain = gain / (1 - (frequency / formant) ** 2 + 90j * frequency / formant**2)
        sound += np.abs(gain) * np.sin(harmonic * phase + np.angle(gain))
    sound *= np.sqrt(np.abs(np.cos(np.pi * syllable)))
    return 0.5 * sound / np.abs(sound).max()


def write_wav(path, samples, rate, channels=1):
    with wave.open(str(path), "wb") as file:
        file.setparams((channels, 2, rate, 0, "NONE", ""))
        file.writeframes(np.repeat(samples * 32767, channels).astype("<i2").tobytes())
