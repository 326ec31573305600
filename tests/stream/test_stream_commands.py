"""`ingot run`, `verify` and `compile` on streams."""

import wave

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim

import ingot
from commands import refusal
from stream_models import Chain, LogMel
from support import assert_same, run_ingot

HOP = ["--stream", "x:1=32"]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A window of 256 samples, a sequence, and a clip of 1,000."""
    folder = tmp_path_factory.mktemp("streams")
    torch.manual_seed(0)
    model = Chain(
        LogMel(64, 32, 8, center=True), nn.Conv1d(8, 16, 3), nn.ReLU(), nn.Conv1d(16, 2, 2)
    )
    example = [(torch.randn(1, 256) / 4,)]
    ingot.capture(model.requires_grad_(False), example).save(folder / "window.ingot")
    ingot.capture(model, example, ({1: Dim("time", max=512)},)).save(folder / "sequence.ingot")
    samples = torch.randint(-9000, 9000, (1, 1000), dtype=torch.int16)
    (folder / "clips").mkdir()
    with wave.open(str(folder / "clips" / "clip.wav"), "wb") as clip:
        clip.setparams((1, 2, 16000, 0, "NONE", ""))
        clip.writeframes(samples.numpy().tobytes())
    return folder, model, samples / 32768


def run_clip(folder, name, *flags):
    clip = folder / "clips" / "clip.wav"
    return run_ingot("run", folder / f"{name}.ingot", *HOP, "--input", clip, *flags).stdout


def test_run_gives_a_window_for_each_hop(files, tmp_path):
    folder, model, signal = files
    run_clip(folder, "window", "-o", tmp_path)
    windows = nn.functional.pad(signal, (256 - 32, 0)).unfold(1, 256, 32).transpose(0, 1)
    assert_same(np.load(tmp_path / "output_0.npy"), torch.stack([model(x) for x in windows]))
    assert run_clip(folder, "window", "--reference").splitlines()[-1].startswith("hop 30, output_0")


def test_run_joins_a_sequence(files, tmp_path):
    folder, model, signal = files
    run_clip(folder, "sequence", "-o", tmp_path, "--int16-input", "x")
    assert_same(np.load(tmp_path / "output_0.npy"), model(signal))


@pytest.mark.parametrize("name", ["window", "sequence"])
def test_verify_compares_with_the_whole(files, name):
    model, clips = files[0] / f"{name}.ingot", files[0] / "clips"
    assert "and its stored outputs" in run_ingot("verify", model, *HOP).stdout
    flags = ["--quantize", "int8", "--calibrate", clips, "--input", clips / "clip.wav"]
    assert "All results match the whole" in run_ingot("verify", model, *HOP, *flags).stdout
    assert "results differ from the whole" in refusal(
        "verify", model, *HOP, "--tolerance", "0", "--reference"
    )


def test_a_dump_keeps_the_stream(files, tmp_path):
    model = files[0] / "sequence.ingot"
    run_ingot("inspect", model, *HOP, "--dump-after", "stream", "--dump-to", tmp_path / "dump")
    for source, out in [(model, "direct"), (tmp_path / "dump", "resumed")]:
        run_ingot("compile", source, *HOP, "-o", tmp_path / out)
        header = (tmp_path / out / "sequence.h").read_text()
        assert "#define SEQUENCE_X_HOP 32" in header and "#define SEQUENCE_OUTPUT_DELAY 2" in header
        assert "sequence_run_finish(" in header


@pytest.mark.parametrize(
    "flags, status, message",
    [
        (["x=32"], 2, "needs INPUT:AXIS=HOP"),
        (["x:1=0"], 2, "positive integer"),
        (["y:1=32"], 1, "no input 'y'. Its inputs are: 'x'"),
        (["x:2=32"], 1, "float32[1, 256], which has no axis 2"),
        (["x:1=512"], 1, "longer than the window"),
        (["x:1=32", "x:-1=32"], 1, "named twice"),
    ],
)
def test_bad_flags(files, tmp_path, flags, status, message):
    flags = [f"--stream={flag}" for flag in flags]
    assert message in refusal(
        "compile", files[0] / "window.ingot", "-o", tmp_path, *flags, status=status
    )
