"""Fourier transforms, spectrograms and windows."""

import numpy as np
import pytest
from arrays import assert_close, normal
from gradients import check_gradients

import embervm as torch
from embervm.signal import windows


@pytest.mark.parametrize("norm", [None, "ortho", "forward"])
@pytest.mark.parametrize("points", [None, 3, 8])
@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
def test_transforms(name, points, norm):
    x = normal(4, 2, dtype=float if name in ("rfft", "ihfft") else complex)
    transform = getattr(torch.fft, name)
    assert_close(transform(x, points, 0, norm), getattr(np.fft, name)(x.numpy(), points, 0, norm))
    check_gradients(lambda x: transform(x, points, 0, norm), x)


def test_several_dimensions():
    x = normal(2, 3, 5, dtype=np.float32)
    spectrum = torch.fft.rfft2(x)
    assert spectrum.dtype == torch.complex64
    assert_close(spectrum, np.fft.rfft2(x.numpy()), 1e-5)
    assert_close(torch.fft.irfftn(spectrum, (3, 5)), x, 1e-5)
    assert_close(torch.fft.fftshift(x), np.fft.fftshift(x.numpy()))
    assert_close(torch.fft.fftfreq(5, 0.1), np.fft.fftfreq(5, 0.1))
    with pytest.raises(RuntimeError, match="Invalid number of data points"):
        torch.fft.fft(x, 0)


def test_stft_transforms_frames_and_istft_undoes_it():
    x, window = normal(2, 20), torch.hamming_window(8, dtype=torch.float64)
    spectra = torch.stft(x, 8, 3, window=window, return_complex=True)
    assert spectra.shape == (2, 5, 7)
    assert_close(spectra[..., 2], np.fft.rfft((x[:, 2:10] * window).numpy()))
    assert_close(torch.istft(spectra, 8, 3, window=window, length=20), x)
    check_gradients(lambda spectra: spectra.istft(8, 3, window=window), spectra[0, :, :3])
    with pytest.raises(RuntimeError, match="overlap add"):
        torch.istft(spectra, 8, 8, window=torch.hann_window(8))


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("hann", np.hanning),
        ("hamming", np.hamming),
        ("blackman", np.blackman),
        ("bartlett", np.bartlett),
        ("kaiser", lambda size: np.kaiser(size, 12)),
    ],
)
def test_windows(name, reference):
    assert_close(getattr(torch, f"{name}_window")(6), reference(7)[:-1], 1e-6)
    assert_close(getattr(windows, name)(6), reference(6), 1e-6)


def test_windows_with_a_width():
    distances = np.abs(np.arange(5) - 2)
    assert_close(windows.gaussian(5, std=2), np.exp(-(distances**2) / 8), 1e-6)
    assert_close(windows.exponential(5, tau=2), np.exp(-distances / 2), 1e-6)
    assert_close(windows.cosine(5), np.cos(np.pi * distances / 5), 1e-6)
