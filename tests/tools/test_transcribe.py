"""examples/transcribe: how it reads sound, and with --full what it hears in it."""

import re
import struct
import sys

import numpy as np
import pytest
import torch

from pretrained_models import RATE, SENTENCES, downloaded, save_spoken
from support import ROOT, require, run

EXAMPLE = ROOT / "examples" / "transcribe"
PRINT_SAMPLES = """
#include "resample.h"
int main(int argc, char **argv)
{
    Sound sound;
    const char *error = wav_read(fopen(argv[argc - 2], "rb"), &sound);
    if (error || (error = resample(&sound, 16000)))
        return fputs(error, stderr), 1;
    if (sound.count)
        fwrite(sound.samples, sizeof(float), sound.count, fopen(argv[argc - 1], "wb"));
    return 0;
}
"""


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reader")
    (folder / "main.c").write_text(PRINT_SAMPLES)
    sources = EXAMPLE / "wav.c", EXAMPLE / "resample.c", folder / "main.c"
    checks = "-Wall", "-Wextra", "-Werror", "-fsanitize=undefined", "-fno-sanitize-recover"
    run("cc", *checks, f"-I{EXAMPLE}", *sources, "-lm", "-o", folder / "read")

    def samples(data, status=0):
        (folder / "in.wav").write_bytes(data)
        (folder / "out").write_bytes(b"")
        done = run(folder / "read", folder / "in.wav", folder / "out", status=status)
        return done.stderr if status else np.fromfile(folder / "out", np.float32)

    return samples


def tones(rate):
    time = np.arange(rate // 2) / rate
    return 0.4 * np.sin(2 * np.pi * 440 * time) + 0.2 * np.sin(2 * np.pi * 2900 * time)


def chunk(name, body, length=None):
    return (
        name
        + struct.pack("<I", len(body) if length is None else length)
        + body
        + b"\0" * (len(body) % 2)
    )


def wav(samples, rate=RATE, encoding=3, channels=1, width=4, length=None, before=b"", after=b""):
    form = struct.pack("<HHIIHH", encoding, channels, rate, 0, channels * width, 8 * width)
    data = chunk(b"data", np.float32(samples).tobytes(), length)
    return chunk(b"RIFF", b"WAVE" + before + chunk(b"fmt ", form) + data + after)


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ("-b 16 -c 2", 1e-4),
        ("-b 24 -c 6", 1e-6),
        ("-b 32 -e signed", 1e-6),
        ("-b 8", 1e-2),
        ("-b 32 -e float", 1e-6),
        ("-b 64 -e float", 1e-6),
        ("-e a-law", 2e-2),
        ("-e u-law", 2e-2),
    ],
)
def test_each_kind_of_sample(read, tmp_path, options, error):
    require("sox")
    (tmp_path / "in.wav").write_bytes(wav(tones(RATE)))
    run("sox", "-D", "in.wav", *options.split(), "out.wav", cwd=tmp_path)
    run("sox", "-D", "out.wav", "-c", "1", "out.f32", cwd=tmp_path)
    got = read((tmp_path / "out.wav").read_bytes())
    np.testing.assert_allclose(got, tones(RATE), atol=error)
    np.testing.assert_allclose(got, np.fromfile(tmp_path / "out.f32", np.float32), atol=1e-6)


@pytest.mark.parametrize("rate", [8000, 11025, 22050, 44100, 44101, 48000, 192000])
def test_any_rate(read, rate):
    too_high = 0.3 * np.sin(2 * np.pi * 10000 * np.arange(rate // 2) / rate) * (rate > 20000)
    got = read(wav(tones(rate) + too_high, rate))
    assert len(got) == RATE // 2
    np.testing.assert_allclose(got[50:-50], tones(RATE)[50:-50], atol=2e-3)


def test_tags_open_lengths_and_cuts(read):
    want, tag = np.float32(tones(RATE)), chunk(b"LIST", b"odd")
    assert np.array_equal(read(wav(want, before=tag, after=tag)), want)
    for length in 0, 0x7FFFFFFF, 0xFFFFFFFF:
        assert np.array_equal(read(wav(want, length=length)), want)
    assert np.array_equal(read(wav(want)[:-6]), want[:-2])
    assert len(read(wav([], rate=44100))) == 0


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "not a WAV"),
        (b"ID3\4" + bytes(99), "not a WAV"),
        (wav([0])[:30], "no samples"),
        (wav([0], encoding=0x55), "compressed"),
        (wav([0], encoding=1, width=5), "compressed"),
        (wav([0], channels=0), "does not describe"),
        (wav([0], rate=0), "the rate"),
        (wav([np.nan]), "not a number"),
    ],
    ids=range(8),
)
def test_bad_files(read, data, message):
    assert message in read(data, status=1)


def test_the_manual_shows_the_wrapper():
    page = (ROOT / "docs" / "decoders.md").read_text()
    (code,) = re.findall(r"^```py\n(class Transcriber.*?)^```", page, re.M | re.S)
    assert code in (EXAMPLE / "export_whisper.py").read_text()


@pytest.mark.full
def test_transcripts_are_pytorchs(tmp_path, read):
    from transformers import WhisperForConditionalGeneration, WhisperProcessor

    require("espeak-ng", "sox")
    model = downloaded(WhisperForConditionalGeneration.from_pretrained, "openai/whisper-tiny")
    processor = WhisperProcessor.from_pretrained("openai/whisper-tiny")
    clips = [save_spoken(text, tmp_path / f"{i}.wav") for i, text in enumerate(SENTENCES[:3])]
    want = []
    for clip in clips:
        features = processor(read(clip.read_bytes()), sampling_rate=RATE, return_tensors="pt")
        with torch.no_grad():
            want.append(processor.batch_decode(model.generate(features.input_features))[0].strip())

    make = "make", "-C", EXAMPLE, f"PYTHON={sys.executable}", f"EXPORTED={tmp_path}"
    make += ("CFLAGS=-O2 -Wall -Wextra -Werror",)
    for name, options, most_bytes in ("float", ["MODEL_FLAGS="], 160e6), ("narrow", [], 55e6):
        run(*make, f"OUT={tmp_path / name}", *options)
        program = tmp_path / name / "transcribe"
        assert program.stat().st_size < most_bytes
        assert run(program, *clips).stdout.splitlines() == want

    # Over 30 seconds, as a phone records them.
    run("sox", *clips, "-r", "44100", "-c", "2", tmp_path / "three.wav", "pad", "6", "6")
    run("sox", tmp_path / "three.wav", tmp_path / "three.wav", tmp_path / "long.wav")
    # Whisper hears unclear words differently among other sentences, so look for each one's ends.
    text = run(program, "-t", 2, tmp_path / "long.wav").stdout
    ends = ["The little", "to rain.", "Please turn", "the kitchen.", "She opened", "could wait."]
    assert re.findall("|".join(map(re.escape, ends)), text) == 2 * ends
