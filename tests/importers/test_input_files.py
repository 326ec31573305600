"""The .npy, .npz and WAV files that users give as inputs, as their writers really save them."""

import os
import struct
import subprocess
import wave

import numpy as np
import pytest
import torch

from c_programs import STREAM
from commands import echo, refusal, run_file
from support import assert_same, require, run_ingot


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("dtype", ["<f4", ">f4", "<f2", ">f8", "u1", ">i2"])
def test_npy_in_any_form(tmp_path, version, dtype):
    array = np.arange(24).reshape(2, 3, 4)
    with open(tmp_path / "x.npy", "wb") as file:
        np.lib.format.write_array(file, array.astype(dtype, order="FC"[version[0] % 2]), version)
    got = run_file(echo(tmp_path, "f32[2, n, 4]"), tmp_path / "x.npy", "--reference")
    assert_same(got, array.astype("f4"), tolerance=0)


def test_complex_npy(tmp_path):
    array = np.asfortranarray(np.arange(6).reshape(2, 3) * (1 + 2j), ">c8")
    np.save(tmp_path / "x.npy", array)
    got = run_file(echo(tmp_path, "f32[2, n, 2]", "complex"), tmp_path / "x.npy", "--reference")
    assert got.dtype == np.complex64 and (got == array).all()


@pytest.mark.parametrize(
    ("array", "cut", "words"),
    [
        (np.float64([[2.0**128]]), 0, "would change 3.40"),
        (np.int64([[1]]), 0, "must be float32, but the file holds int64"),
        (np.complex64([[1]]), 0, "holds complex numbers"),
        (np.float32([1]), 0, "must be float32[1, n], but has shape [1]"),
        (np.float32([[1], [2]]), 0, "has shape [2, 1]"),
        (np.zeros((1, 1001), "f4"), 0, "from 0 to 1000"),
        (np.float32([[1, 2]]), 1, "cut short"),
        (np.float32([[1, 2]]), 100, "cut short"),
        (np.array([["text"]]), 0, "NumPy type '<U4'"),
        (np.zeros((1, 1), [("a", "f4")]), 0, "structured"),
    ],
)
def test_unfit_npy(tmp_path, array, cut, words):
    file = tmp_path / "x.npy"
    np.save(file, array)
    os.truncate(file, file.stat().st_size - cut)
    assert words in refusal(
        "run", echo(tmp_path, "f32[1, n]"), "--input", file, "-o", tmp_path / "out"
    )
    assert not (tmp_path / "out").exists()


def write_wav(path, data, bits, tag=1, channels=1, extensible=False, block=None):
    block = channels * bits // 8 if block is None else block
    fields = (0xFFFE if extensible else tag, channels, 16000, 16000 * block, block, bits)
    form = struct.pack("<HHIIHH", *fields)
    if extensible:
        form += struct.pack("<HHIH14x", 22, bits, 0, tag)
    chunks = [(b"LIST", b"odd"), (b"fmt ", form), (b"data", data), (b"id3 ", b"tag")]
    body = b"".join(n + struct.pack("<I", len(c)) + c + b"\0" * (len(c) % 2) for n, c in chunks)
    path.write_bytes(b"RIFF" + struct.pack("<I", len(body) + 4) + b"WAVE" + body)
    return path


@pytest.mark.parametrize("extensible", [False, True])
@pytest.mark.parametrize(("tag", "bits"), [(1, 8), (1, 16), (1, 24), (1, 32), (3, 32), (3, 64)])
def test_wav_in_any_form(tmp_path, tag, bits, extensible):
    samples = np.array([0, 0.5, -0.25, -1, 127 / 128])
    if tag == 3:
        data = samples.astype(f"<f{bits // 8}").tobytes()
    else:
        steps = [int(x * 2 ** (bits - 1)) + (128 if bits == 8 else 0) for x in samples]
        data = b"".join(x.to_bytes(bits // 8, "little", signed=bits > 8) for x in steps)
    file = write_wav(tmp_path / "x.wav", data, bits, tag, extensible=extensible)
    got = run_file(echo(tmp_path, "f32[1, n]"), file, "--reference")
    assert got.tolist() == [samples.tolist()]


def test_stereo_and_compressed_wav(tmp_path):
    stereo = write_wav(tmp_path / "x.wav", np.int16([1, 2, 3, 4]).tobytes(), 16, channels=2)
    assert run_file(echo(tmp_path, "i16[1, 2, n]"), stereo).tolist() == [[[1, 3], [2, 4]]]
    assert "mono" in refusal("run", echo(tmp_path, "f32[1, n]"), "--input", stereo)
    squeezed = write_wav(tmp_path / "x.wav", b"abcd", 8, tag=7)
    assert "compressed" in refusal("run", tmp_path / "echo.ir", "--input", squeezed)


SAMPLES = np.int16([0, 0, 0, 0, 16384, -8192, 0x4141, 0x4141, 0, 0, -32768, 1])


@pytest.mark.parametrize("length", [0, 0x7FFFF000, 0x80000000, 0xFFFFFFFF])
@pytest.mark.parametrize("has_tags", [False, True])
@pytest.mark.parametrize("count", [0, len(SAMPLES)])
def test_wav_from_a_recorder_that_streams(tmp_path, length, has_tags, count):
    file = tmp_path / "x.wav"
    with wave.open(str(file), "wb") as writer:
        writer.setparams((1, 2, 16000, 0, "NONE", ""))
    tags = b"LIST\x0e\0\0\0INFOISFT\2\0\0\0x\0id3 \3\0\0\0tag\0" if has_tags else b""
    header = file.read_bytes()[:40] + struct.pack("<I", length)
    file.write_bytes(header + SAMPLES[:count].tobytes() + tags)
    got = run_file(echo(tmp_path, "i16[n]"), file, "--reference")
    assert got.tolist() == SAMPLES[:count].tolist()


def test_wav_that_was_never_closed(tmp_path):
    with open(tmp_path / "x.wav", "wb", buffering=0) as file, wave.open(file, "wb") as writer:
        writer.setparams((1, 2, 16000, 0, "NONE", ""))
        for _ in range(3):
            writer.writeframesraw(SAMPLES.tobytes())
        command = "run", echo(tmp_path, "i16[n]"), "--reference", "--input", file.name
        assert "24 bytes of samples, and 48 more follow" in run_ingot(*command).stderr
    assert not run_ingot(*command).stderr


@pytest.mark.parametrize("form", ["-b 16", "-b 24", "-b 32", "-e float -b 32"])
def test_wav_from_sox_through_a_pipe(tmp_path, form):
    require("sox")
    command = f"sox -t s16 -r 16000 -c 2 - -t wav {form} -".split()
    piped = subprocess.run(command, input=SAMPLES.tobytes(), capture_output=True, check=True)
    (tmp_path / "x.wav").write_bytes(piped.stdout)
    got = run_file(echo(tmp_path, "f32[2, n]"), tmp_path / "x.wav", "--reference")
    assert (got == SAMPLES.reshape(-1, 2).T / 32768).all()


@pytest.mark.parametrize("fill", [lambda x: x << 8, lambda x: x, lambda x: x & 0xFFFFFF])
def test_wav_with_24_bits_in_four_bytes(tmp_path, fill):
    steps = np.int32([0, 1, -1, 2**22 + 5, -(2**23), 77])
    file = write_wav(tmp_path / "x.wav", fill(steps).tobytes(), 24, channels=2, block=8)
    got = run_file(echo(tmp_path, "f32[2, n]"), file, "--reference")
    assert (got == steps.reshape(-1, 2).T / 2**23).all()


@pytest.mark.parametrize("block", [0, 2, 5, 40])
def test_wav_whose_block_size_does_not_fit(tmp_path, block):
    file = write_wav(tmp_path / "x.wav", bytes(40), 16, channels=2, block=block)
    words = refusal("run", echo(tmp_path, "f32[2, n]"), "--input", file)
    assert f"block size is {block} bytes, but 2 channels of 16 bits take 4" in words


@pytest.mark.parametrize("channels", [1, 2, 3])
def test_wav_for_dynamic_or_interleaved_channels(tmp_path, channels):
    file = write_wav(tmp_path / "x.wav", SAMPLES.tobytes(), 16, channels=channels)
    frames = SAMPLES.reshape(-1, channels)
    for shape, want in ("m, n", frames.T), ("1, m, n", frames.T[None]), (f"n, {channels}", frames):
        got = run_file(echo(tmp_path, f"i16[{shape}]"), file, "--reference")
        assert got.tolist() == want.tolist()


def test_floats_are_rounded_to_the_inputs_type(tmp_path):
    array = np.array([0.1, -1e-50, 1 / 3, np.inf, np.nan, 3.4e38])
    np.save(tmp_path / "x.npy", array)
    got = run_file(echo(tmp_path, "f32[n]"), tmp_path / "x.npy", "--reference")
    assert got.tobytes() == array.astype("f4").tobytes()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz(tmp_path, save):
    x, bias, row = np.array([1.0, 2.0]), np.float32([5, 5]), [2]
    save(tmp_path / "named", row=row, unused=np.array([None]), bias=bias, x=x)
    save(tmp_path / "ordered", x, bias, row=row)
    save(tmp_path / "first", x)
    save(tmp_path / "other", anything=bias)
    save(tmp_path / "row", row=row)
    for files in "named.npz", "ordered.npz", "first.npz other.npz row.npz":
        done = run_ingot("run", STREAM, "--reference", "--input", *files.split(), cwd=tmp_path)
        assert "float32[2] 8 11" in done.stdout
    torch.save(torch.ones(2), tmp_path / "x.pt")
    for files, words in [
        ("first.npz", "no array named 'bias' or 'arr_1'. It has: 'arr_0'"),
        ("row.npz other.npz first.npz", "no array named 'x'"),
        ("x=named.npz", "takes 3 inputs"),
        ("x.pt", "torch.save"),
    ]:
        assert words in refusal(
            "run", STREAM, "--reference", "--input", *files.split(), cwd=tmp_path
        )
