"""Fourier transforms, complex arithmetic and torchaudio's front ends, against eager."""

import pytest
import torch
from torch import fft
from torch.export import Dim

import ingot
from support import check, compile_model

C = torch.complex64


def waves(*lengths, dtype=torch.float32):
    return [(torch.randn(2, length, dtype=dtype),) for length in lengths]


def samples(low, high):
    return ({1: Dim.DYNAMIC(min=low, max=high)},)


STFT_OPTIONS = [
    {"n_fft": 16},
    {"n_fft": 15, "hop_length": 4, "win_length": 8},
    {"n_fft": 16, "window": torch.hann_window(11), "win_length": 11, "normalized": True},
    {"n_fft": 14, "hop_length": 20, "center": False, "onesided": False},
    {"n_fft": 16, "pad_mode": "constant"},
    {"n_fft": 16, "pad_mode": "circular"},
    {"n_fft": 16, "pad_mode": "replicate"},
    {"n_fft": 16, "win_length": 9, "center": False, "align_to_window": True},
]


@pytest.mark.filterwarnings("ignore:A window was not provided")
@pytest.mark.parametrize("dtype", [torch.float32, C], ids=str)
def test_stft_options(dtype, target):
    def spectra(x):
        return [torch.stft(x, **options, return_complex=True) for options in STFT_OPTIONS]

    check(spectra, *waves(64, dtype=dtype), target=target)


def test_stft_at_any_length(target):
    def power(x):
        window = torch.hann_window(400)
        return torch.stft(x, 400, 160, window=window, return_complex=True).abs() ** 2

    check(power, *waves(900, 500, 2000), dynamic=samples(500, 2000), target=target)


ISTFT_OPTIONS = [
    (9, {"n_fft": 16}),
    (8, {"n_fft": 15, "hop_length": 4, "win_length": 8, "window": torch.hamming_window(8)}),
    (9, {"n_fft": 16, "hop_length": 5, "center": False, "normalized": True}),
    (9, {"n_fft": 16, "window": torch.hann_window(16), "length": 13}),
    (9, {"n_fft": 16, "length": 50}),
    (16, {"n_fft": 16, "onesided": False}),
    (16, {"n_fft": 16, "return_complex": True}),
]


@pytest.mark.filterwarnings("ignore:A window was not provided", "ignore:The length of signal")
def test_istft_options(target):
    def signals(z):
        return [torch.istft(z[:, :bins], **options) for bins, options in ISTFT_OPTIONS]

    inputs = [(torch.randn(2, 16, frames, dtype=C),) for frames in (7, 3, 12)]
    check(signals, *inputs, via="capture", dynamic=({2: Dim("n", min=3, max=12)},), target=target)


def test_istft_refuses_windows_that_leave_gaps(target):
    library = compile_model(
        lambda z, window: torch.istft(z, 8, 4, window=window),
        [(torch.randn(5, 4, dtype=C), torch.ones(8))],
        via="capture",
        target=target,
    )
    with pytest.raises(ingot.RunError, match="leave a sample uncovered"):
        library(torch.randn(5, 4, dtype=C), torch.zeros(8))


TRANSFORMS = {
    "lengths": lambda x, z: [
        f(x, n) for f in (fft.rfft, fft.ifft) for n in (1, 2, 7, 37, 400, 512)
    ],
    "inverse real": lambda x, z: [fft.irfft(z, n, 1) for n in (None, 1, 4, 9, 20)],
    "norms": lambda x, z: [
        f(y, dim=0, norm=norm)
        for f, y in ((fft.fft, z), (fft.ifft, z), (fft.rfft, x), (fft.irfft, z))
        for norm in ("forward", "ortho")
    ],
    "hermitian": lambda x, z: [fft.hfft(z), fft.ihfft(x), fft.hfft2(z), fft.ihfftn(x)],
    "several axes": lambda x, z: [
        fft.fft2(z),
        fft.ifftn(z, s=(4, -1), dim=(2, 0)),
        fft.rfftn(x, s=(3, 8)),
        fft.irfft2(z, dim=(2, 1), norm="ortho"),
    ],
    "shifts": lambda x, z: [
        fft.fftshift(z),
        fft.ifftshift(x, 1),
        fft.fftfreq(5, 0.5),
        fft.rfftfreq(6),
    ],
    "arithmetic": lambda x, z: [
        z * z.conj(),
        z / z.flip(0),
        x - z,
        2j * z + 1,
        -z / x,
        1 / z,
        z**2,
    ],
    "functions": lambda x, z: [z.abs(), z.angle(), z.exp(), z.log(), z.sqrt(), z.sgn(), z**0.3],
    "parts": lambda x, z: [z.real, z.imag, torch.polar(x, x + 1), torch.where(x > 0, z, 0), z == z],
    "sums": lambda x, z: [z.sum(1), z.mean(), z.cumsum(0), z.norm(dim=1), z @ z.mT],
    "einsum": lambda x, z: torch.einsum("bix,iox->box", z, z.transpose(0, 1)),
    "windows": lambda x, z: [
        window(length, periodic=periodic)
        for window in (
            torch.hann_window,
            torch.hamming_window,
            torch.blackman_window,
            torch.bartlett_window,
            torch.kaiser_window,
        )
        for length, periodic in ((1, False), (8, True), (9, False))
    ],
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms_and_complex_arithmetic(name, target):
    check(TRANSFORMS[name], (torch.randn(3, 5, 6), torch.randn(3, 5, 6, dtype=C)), target=target)


def test_transform_whose_length_is_dynamic(target):
    def filtered(x):
        spectrum = fft.rfft(x)
        return spectrum, fft.irfft(spectrum * spectrum, x.shape[1])

    check(filtered, *waves(12, 7, 31, 64), via="capture", dynamic=samples(4, 64), target=target)


# torch.export itself fixes the length of Resample's result.
@pytest.mark.parametrize(
    ("name", "via", "options"),
    [
        ("MelSpectrogram", "capture", {"n_fft": 512, "power": 1.0}),
        ("MelSpectrogram", "export", {"n_mels": 40}),
        ("MFCC", "capture", {"log_mels": True, "melkwargs": {"n_mels": 40}}),
        ("MFCC", "export", {"n_mfcc": 13, "melkwargs": {"n_mels": 23}}),
        ("Resample", "capture", {"orig_freq": 16000, "new_freq": 12000}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_torchaudio_at_any_length(name, options, via, target):
    transform = getattr(pytest.importorskip("torchaudio").transforms, name)(**options)
    check(transform, *waves(1600, 801, 4000), via=via, dynamic=samples(801, 4000), target=target)
