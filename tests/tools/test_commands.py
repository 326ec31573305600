"""The `ingot` command: its files, messages and exit statuses."""

import json
import os
import resource
import shutil
import struct

import numpy as np
import pytest
import torch

from c_programs import STREAM, save_dense
from support import assert_same, export, run_ingot


@pytest.fixture(scope="module")
def dense(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "dense.pt2"
    return path, save_dense(path)


def echo(folder, type_and_shape, kind="tensor"):
    """A model that returns its input. A size may be `n`."""
    path = folder / "echo.ir"
    body = f'input %0 "x" {kind} {type_and_shape}\noutput "y" {kind} %0'
    path.write_text(f'stage calls\nsymbol n [0, 1000]\nfunction "forward" {{\n{body}\n}}\n')
    return path


def run_file(model, file, *flags):
    run_ingot("run", model, "--input", file, "--output-dir", file.parent / "out", *flags)
    return np.load(file.parent / "out" / "output_0.npy")


def refusal(*arguments, status=1, **options):
    return run_ingot(*arguments, status=status, **options).stderr


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "usage: ingot COMMAND"),
        (["build"], "no command 'build'"),
        (["compile"], "needs a model"),
        (["compile", STREAM], "needs -o DIR"),
        (["compile", STREAM, "-o"], "--output needs DIR"),
        (["compile", STREAM, "extra"], "unexpected argument 'extra'"),
        (["inspect", STREAM, "--fast"], "no option --fast"),
        (["inspect", STREAM, "--max", "length"], "needs SIZE=N"),
        (["inspect", STREAM, "--max", "length=-1"], "positive integer"),
        (["inspect", STREAM, "--ram-limit", "2 pints"], "number of bytes"),
        (["inspect", STREAM, "--optimize", "all"], "speed or size"),
        (["inspect", STREAM, "--mean", "0.5"], "need --uint8-input"),
    ],
)
def test_usage_errors(arguments, words):
    assert words in refusal(*arguments, status=2)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--target", "z80"], "cortex-m4"),
        (["--target", "x86-64,cortex-a53"], "one triple"),
        (["--max", "tokens=4"], "Its dynamic sizes are: length"),
        (["--constant", "y=y.npy"], "'x' 'bias' 'row'"),
        (["--constant", "row=missing.npy"], "cannot read missing.npy"),
        (["--dump-after", "parse"], "decompose"),
        (["--int16-input", "row"], "int64[1]"),
        (["--uint8-input", "x"], "channels, height, width"),
        (["--ram-limit", "64"], "state total"),
        (["--flash-limit", "100"], "code of stream_"),
    ],
)
def test_refusals_name_the_cause_and_write_nothing(tmp_path, flags, words):
    assert words in refusal("compile", STREAM, "-o", tmp_path / "out", *flags)
    assert not (tmp_path / "out").exists()


def test_help_and_lists():
    overview = run_ingot("--help").stdout
    for command in ("compile", "run", "verify", "bench", "inspect", "targets", "ops"):
        assert f"  {command} " in overview
        assert run_ingot(command, "--help").stdout.startswith(f"usage: ingot {command}")
    assert "LLVM" in run_ingot("--version").stdout
    assert "x86-64-v3" in run_ingot("targets").stdout
    assert "aten.linear" in run_ingot("ops").stdout


def test_limits_name_the_layers(tmp_path, dense):
    message = refusal("compile", dense[0], "-o", tmp_path, "--flash-limit", "4kB")
    assert "--flash-limit is 4000" in message and "weights of kernel" in message
    assert "--ram-limit is 128" in refusal(
        "compile", dense[0], "-o", tmp_path, "--ram-limit", "128"
    )


def test_same_bytes_from_any_folder(tmp_path, dense):
    for folder in (tmp_path / "a", tmp_path / "déjà vu" / "b"):
        folder.mkdir(parents=True)
        shutil.copy(dense[0], folder)
    summary = run_ingot("compile", "dense.pt2", "-o", "out", cwd=tmp_path / "a").stdout
    run_ingot("compile", folder / "dense.pt2", "-o", folder / "out")
    assert contents(tmp_path / "a" / "out") == contents(folder / "out")
    assert set(contents(folder / "out")) == {"libdense.a", "dense.h", "dense.json"}
    assert "3 operators in" in summary and "arena" in summary


def test_a_full_disk_leaves_the_old_outputs_whole(tmp_path, dense):
    run_ingot("compile", STREAM, "-o", tmp_path, "--name", "m")
    before = contents(tmp_path)
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
    assert "cannot write" in refusal(
        "compile", dense[0], "-o", tmp_path, "--name", "m", preexec_fn=limit
    )
    assert contents(tmp_path) == before


def test_run_verify_bench_and_inspect(tmp_path, dense):
    path, module = dense
    x = torch.randn(40, 32)
    np.save(tmp_path / "x.npy", x)
    for flags in ([], ["--reference"], ["--threads", "2"], ["--no-pic"]):
        assert_same(run_file(path, tmp_path / "x.npy", *flags), module(x))
    assert "All results match" in run_ingot("verify", path).stdout
    assert "differ" in refusal("verify", path, "--tolerance", "0")

    timing = json.loads(run_ingot("bench", path, "--json", "--profile", "--runs", "3").stdout)
    assert timing["runs"] == 3 and 0 < timing["min_ms"] <= timing["median_ms"]
    assert timing["peak_gflops"] > 0 and timing["steps"][0]["gflops"] > 0
    assert "--with-bench" in refusal("bench", path, "--target", "cortex-m4")
    assert "input: float32[40, 32]" in run_ingot("inspect", path).stdout
    assert "stage pure" in run_ingot("inspect", path, "--dump-after", "simplify").stdout


def test_inputs_by_name_and_as_constants(tmp_path):
    for name, array in {"x": np.float32([1, 2]), "b": np.float32([5, 5]), "r": [2]}.items():
        np.save(tmp_path / name, array)
    for flags in (
        ["--input", "row=r.npy", "x.npy", "b.npy"],
        ["--input", "b.npy", "--constant", "x=x.npy", "--constant", "row=r.npy"],
    ):
        assert "float32[2] 8 11" in run_ingot("run", STREAM, *flags, cwd=tmp_path).stdout
    assert "bias: float32[length]" in refusal("run", STREAM, "--input", "x.npy", cwd=tmp_path)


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
        (np.float64([[0.1]]), 0, "would change 0.1"),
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


def write_wav(path, data, bits, tag=1, channels=1, extensible=False):
    block = channels * bits // 8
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


def test_sensor_inputs_need_no_float_copy(tmp_path):
    convolution = torch.nn.Conv2d(3, 4, 3, stride=2, padding=1).requires_grad_(False)
    torch.export.save(export(convolution, (torch.zeros(1, 3, 96, 80),)), tmp_path / "camera.pt2")
    pixels = torch.randint(256, (1, 96, 80, 4), dtype=torch.uint8)
    np.save(tmp_path / "x.npy", pixels)
    mean, std = torch.tensor([0.4, 0.5, 0.6]), torch.tensor(0.25)
    planes = ((pixels[..., [2, 1, 0]] / 255 - mean) / std).permute(0, 3, 1, 2)
    flags = "--uint8-input input --mean 0.4,0.5,0.6 --std 0.25 --channel-order bgra".split()
    assert_same(run_file(tmp_path / "camera.pt2", tmp_path / "x.npy", *flags), convolution(planes))
    report = json.loads(run_ingot("inspect", tmp_path / "camera.pt2", "--json", *flags).stdout)
    assert all(b["bytes"] < planes.nbytes for b in report["entries"][0]["buffers"])

    np.save(tmp_path / "x.npy", np.int16([-32768, 16384]))
    got = run_file(echo(tmp_path, "f32[n]"), tmp_path / "x.npy", "--int16-input", "x")
    assert got.tolist() == [-1, 0.5]
