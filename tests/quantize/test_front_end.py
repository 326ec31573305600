"""Without an FPU, a spectrogram is computed in block floating point."""

import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
import torchaudio
from integer_models import Calibrated, relative_error
from torch import nn

import ingot
from c_programs import build_raw_files, run_raw_files, toolchain
from support import require, run_ingot

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "spoken_word"


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def sound(length=1600):
    """A tone 40 dB above noise."""
    tone = (torch.arange(length) * (0.2 + torch.rand(()))).sin()
    return (0.5 * tone + 0.005 * torch.randn(length))[None]


# The roots have 15 bits, and each pass adds its share of their rounding.
@pytest.mark.parametrize("length", [2, 6, 30, 128, 400, 512, 2 * 7 * 11 * 13, 4096])
def test_transforms_of_any_loudness(tmp_path, length):
    def transforms(x):
        pairs = torch.complex(x, x.flip(-1) / 2)
        spectra = torch.fft.rfft(x), torch.fft.fft(pairs), torch.fft.ifft(pairs, norm="forward")
        return torch.view_as_real(torch.cat(spectra, -1))

    torch.manual_seed(0)
    case = Calibrated(tmp_path, Function(transforms), lambda: torch.randn(6, length), samples=1)
    x = case.make_input() * torch.tensor([1, 1e-20, 1e20, 1, 1, 0])[:, None]
    x[3], x[4] = 1.9999999, 1.9999999 * (-1) ** torch.arange(length)  # the largest sums
    got, want = case.compile("reference", "--integer-only")(x).double(), transforms(x).double()
    assert 0 < max(map(relative_error, got[:5], want[:5])) < 2e-4
    assert not got[5].any()


BANK = torchaudio.functional.melscale_fbanks(129, 60, 7600, 20, 16000, norm="slaney")
WINDOW = torch.hann_window(256)


def by_hand(level, **options):
    def features(x):
        spectrum = torch.stft(x, 256, 160, window=WINDOW, return_complex=True, **options)
        return (level(spectrum).mT @ BANK).clamp(min=1e-13).log()

    return Function(features)


def parts_squared(z):
    return torch.view_as_real(z).pow(2).sum(-1)


FRONT_ENDS = {
    "abs_squared": lambda: by_hand(lambda z: z.abs() ** 2, center=False),
    "parts": lambda: by_hand(lambda z: z.real**2 + z.imag**2, normalized=True),
    "magnitude": lambda: by_hand(torch.abs, pad_mode="constant"),
    "magnitude_with_epsilon": lambda: by_hand(lambda z: (parts_squared(z) + 1e-9).sqrt()),
    "magnitude_with_floor": lambda: by_hand(lambda z: parts_squared(z).clamp(min=1e-7).sqrt()),
    "torchaudio": lambda: nn.Sequential(
        torchaudio.transforms.MelSpectrogram(n_mels=32), Function(lambda x: (x + 1e-9).log())
    ),
}


@pytest.mark.parametrize("name", FRONT_ENDS)
def test_log_mel_is_as_precise_when_quiet(tmp_path, name):
    torch.manual_seed(0)
    case = Calibrated(tmp_path, FRONT_ENDS[name](), sound, samples=2)
    assert case.float_steps("--target=cortex-m3") == set()
    assert "fft" in case.float_steps("--target=cortex-m4")
    library = case.compile("reference", "--integer-only")
    for volume in 1.9, 1e-2, 1e-4, 0:
        x = sound() * volume
        errors = (library(x) - case.model(x)).abs()
        # An int8 step of such a logarithm is about 0.1.
        assert errors.max() < 0.1
        assert errors.mean() < 0.01


def test_onnx_stft_with_its_own_mel_weights(tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        features (float[1, 1600, 1] x) => (float[1, 9, 20] y)
        <int64 hop = {160}, int64 length = {320}, int64 bands = {20}, int64 rate = {16000},
         float low = {50}, float high = {7000}, float floor = {1e-6}> {
            window = HannWindow(length)
            spectrum = STFT(x, hop, window)
            magnitude = ReduceL2<axes = [-1], keepdims = 0>(spectrum)
            bank = MelWeightMatrix(bands, length, rate, low, high)
            mel = MatMul(magnitude, bank)
            raised = Add(mel, floor)
            y = Log(raised)
        }""")
    case = Calibrated(tmp_path, nn.Identity(), lambda: sound()[..., None], samples=2)
    case.path = tmp_path / "model.onnx"
    onnx.save(model, case.path)
    assert case.float_steps("--target=cortex-m3") == set()
    x = case.make_input()
    want = ingot.compile(case.path, "reference")(x)
    assert (case.compile("reference", "--integer-only")(x) - want).abs().max() < 0.05


def test_mfcc_from_16_bit_samples_on_a_cortex_m3(tmp_path):
    require(toolchain("cortex-m3")["c_compiler"], "qemu-system-arm")
    torch.manual_seed(0)
    mfcc = torchaudio.transforms.MFCC(n_mfcc=10, melkwargs={"n_mels": 32})
    case = Calibrated(tmp_path, nn.Sequential(mfcc), sound)
    for sample in (tmp_path / "samples").iterdir():
        np.save(sample, (np.load(sample) * 32768).astype(np.int16))
    flags = "--int16-input=input", "--integer-io"
    assert case.float_steps(*flags) == set()
    library, x = case.compile("cortex-m3", *flags), (sound() * 32768).to(torch.int16)
    got, port = library(x), library.outputs[0]
    assert torch.equal(got, case.compile("reference", *flags)(x))
    assert relative_error((got.float() - port.zero_point) * port.scale, mfcc(x / 32768)) < 0.05


def test_as_portable_c(tmp_path):
    torch.manual_seed(0)
    case = Calibrated(tmp_path, FRONT_ENDS["magnitude"](), sound, samples=2)
    run_ingot("compile", case.path, "-o", tmp_path, "--emit=c", "--integer-only", *case.int8)
    build_raw_files(tmp_path, ["cc", "-O1"])
    x = sound()
    want = case.compile("reference", "--integer-only")(x)
    assert torch.equal(run_raw_files(tmp_path, [x], [want])[0], want)


@pytest.mark.full
def test_the_example_loses_at_most_a_point_on_quiet_clips_too():
    require("espeak-ng")
    sys.path.append(str(EXAMPLE))
    import speech

    torch.manual_seed(0)
    samples = [(x[None],) for x in speech.make_clips(speech.TRAINING_VOICES[:4], takes=1)[0]]
    clips, labels = speech.make_clips(speech.HELD_OUT_VOICES, takes=5)
    path = EXAMPLE / "words.pt2"
    floats = ingot.compile(path)
    options = {"quantize": "int8", "flags": ["--integer-only"]}
    fixed = ingot.compile(path, calibration=samples, **options)
    options["flags"].append("--int16-input=wave")
    sensor = ingot.compile(path, calibration=[(as_int16(x),) for (x,) in samples], **options)

    def percent(library, clips):
        return (
            100
            * float((torch.cat([library(x[None]) for x in clips]).argmax(1) == labels).sum())
            / len(labels)
        )

    for volume in 1, 1e-2, 1e-4:
        assert percent(fixed, clips * volume) >= percent(floats, clips * volume) - 1
    for volume in 1, 1e-2:
        recorded = as_int16(clips * volume)
        assert percent(sensor, recorded) >= percent(floats, recorded / 32768) - 1


def as_int16(x):
    return (x * 32768).round().clamp(-32768, 32767).to(torch.int16)
