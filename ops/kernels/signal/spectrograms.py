"""The short-time Fourier transform and its inverse."""

from __future__ import annotations

from embervm.ops.core.errors import require
from embervm.ops.core.tensor import AnyTensor, Tensor
from embervm.ops.dispatch.functions import aten, wrapper
from embervm.ops.kernels.support.reducing import require_inexact
from embervm.ops.registry.operator import Cast
from embervm.ops.registry.table import composite

_FRAMING = "Tensor self, int n_fft, int? hop_length=None, int? win_length=None, Tensor? window=None"
_SPECTRUM = (
    "bool normalized=False, bool? onesided=None, bool? return_complex=None, "
    "bool? align_to_window=None) -> Tensor"
)
_LEAST_COVERAGE = 1e-11


def _framing(
    like: Tensor, n_fft: int, hop: int | None, length: int | None, window: Tensor | None
) -> tuple[int, Tensor]:
    """The distance between frames, and the window in the middle of `n_fft` points."""
    hop, length = n_fft // 4 if hop is None else hop, n_fft if length is None else length
    require(hop > 0, "stft: expected hop_length > 0")
    require(0 < length <= n_fft, "stft: expected 0 < win_length <= n_fft")
    window = like.real.new_ones(length) if window is None else window
    require(window.shape == (length,), "stft: expected a 1D window tensor of size win_length")
    spare = n_fft - length
    return hop, aten.constant_pad_nd(window, [spare // 2, spare - spare // 2]) if spare else window


def _padded(signal: Tensor, amount: int, mode: str) -> Tensor:
    padded = aten.pad(signal.reshape(1, -1, signal.size(-1)), [amount, amount], mode)
    return padded[0, 0] if signal.dim() == 1 else padded[0]


@composite(
    f"aten::stft({_FRAMING}, {_SPECTRUM}",
    f'aten::stft.center({_FRAMING}, bool center=True, str pad_mode="reflect", {_SPECTRUM}',
    autocast=Cast.FLOAT32,
)
def stft(
    self: Tensor,
    n_fft: int,
    hop_length: int | None,
    win_length: int | None,
    window: Tensor | None,
    normalized: bool,
    onesided: bool | None,
    return_complex: bool | None,
    align_to_window: bool | None,
    center: bool = False,
    pad_mode: str = "reflect",
) -> Tensor:
    require_inexact("stft", self._array)
    require(self.ndim in (1, 2), "stft: expected a 1D or 2D tensor")
    hop, window = _framing(self, n_fft, hop_length, win_length, window)
    is_complex = self.is_complex() or window.is_complex()
    require(
        is_complex or return_complex is not None,
        "stft requires the return_complex parameter be given for real inputs",
    )
    require(not (is_complex and onesided), "Cannot have onesided output if the input is complex")
    if center:
        self = _padded(self, n_fft // 2, pad_mode)
    elif align_to_window:
        self = _padded(self, (n_fft - (win_length or n_fft)) // 2, "constant")
    require(n_fft <= self.size(-1), "stft: expected n_fft to be at most the signal's length")
    frames = self.unfold(-1, n_fft, hop) * window
    if is_complex:
        spectra = aten._fft_c2c(frames, [self.ndim], int(normalized), True)
    else:
        spectra = aten._fft_r2c(frames, [self.ndim], int(normalized), onesided is not False)
    return aten.view_as_real(spectra.mT) if return_complex is False else spectra.mT


@wrapper("stft", method=True)
def stft_function(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> AnyTensor:
    return aten.stft(
        input,
        n_fft,
        hop_length,
        win_length,
        window,
        center,
        pad_mode,
        normalized,
        onesided,
        return_complex,
        align_to_window,
    )


def _overlap_add(frames: Tensor, hop: int) -> Tensor:
    """Add up frames that start `hop` apart, a column of `hop` points at a time."""
    *batch, count, size = frames.shape
    columns = frames.split(hop, -1)
    signal = frames.new_zeros([*batch, count + len(columns) - 1, hop])
    for start, column in enumerate(columns):
        signal.narrow(-2, start, count).narrow(-1, 0, column.size(-1)).add_(column)
    return signal.flatten(-2).narrow(-1, 0, size + hop * (count - 1))


@composite(
    f"aten::istft({_FRAMING}, bool center=True, bool normalized=False, bool? onesided=None, "
    "int? length=None, bool return_complex=False) -> Tensor"
)
def istft(
    self: Tensor,
    n_fft: int,
    hop_length: int | None,
    win_length: int | None,
    window: Tensor | None,
    center: bool,
    normalized: bool,
    onesided: bool | None,
    length: int | None,
    return_complex: bool,
) -> Tensor:
    require(self.is_complex(), "istft requires a complex-valued input tensor")
    require(self.ndim in (2, 3) and self.numel(), "istft: expected a non-empty 2D or 3D tensor")
    hop, window = _framing(self, n_fft, hop_length, win_length, window)
    onesided = self.size(-2) != n_fft if onesided is None else onesided
    bins = n_fft // 2 + 1 if onesided else n_fft
    require(self.size(-2) == bins, f"istft: expected {bins} frequencies, but got {self.size(-2)}")
    last, normalization = [self.ndim - 1], 1 if normalized else 2
    if return_complex:
        require(not onesided, "Cannot have onesided output if window or input is complex")
        frames = aten._fft_c2c(self.mT, last, normalization, False)
    else:
        require(not window.is_complex(), "Complex windows need return_complex=True")
        frames = aten._fft_c2r(self.mT.narrow(-1, 0, n_fft // 2 + 1), last, normalization, n_fft)
    start = n_fft // 2 if center else 0
    end = start + length if length is not None else -start or None
    signal, coverage = (
        aten.slice(_overlap_add(part, hop), -1, start, end)
        for part in (frames * window, (window * window).expand(self.size(-1), n_fft))
    )
    covered = (coverage.abs() >= _LEAST_COVERAGE).all()
    require(covered, "istft: window overlap add min is zero, so the signal cannot be recovered")
    signal = signal / coverage
    missing = (length or 0) - signal.size(-1)
    return aten.constant_pad_nd(signal, [0, missing]) if missing > 0 else signal
