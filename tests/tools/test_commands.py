"""The `ingot` command: its files, messages and exit statuses."""

import json
import resource
import shutil

import numpy as np
import pytest
import torch

from c_programs import STREAM, save_dense
from commands import echo, refusal, run_file
from support import assert_same, export, run_ingot


@pytest.fixture(scope="module")
def dense(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "dense.pt2"
    return path, save_dense(path)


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
        (["inspect", STREAM, "--arena", "64kB"], "NAME=BYTES"),
        (["inspect", STREAM, "--arena", "*/=64kB"], "letters, digits"),
        (["inspect", STREAM, "--arena", "fast=8"], "at least 64 bytes"),
        (["inspect", STREAM, "--arena", "fast=1kB", "FAST=2kB"], "twice"),
        (["inspect", STREAM, "--arena", *(f"{name}=1kB" for name in "abcde")], "at most 4"),
        (["inspect", STREAM, "--optimize", "all"], "speed or size"),
        (["inspect", STREAM, "--input-layout", "nhwc"], "needs --uint8-input"),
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
    assert "input: float32[40, 32]" in run_ingot("inspect", path).stdout
    assert "stage pure" in run_ingot("inspect", path, "--dump-after", "simplify").stdout


@pytest.mark.parametrize("cpu", ["cortex-m4", "cortex-a53"])
def test_emulated_code_has_its_instructions_counted(tmp_path, dense, cpu):
    path, module = dense
    command = "bench", path, "--target", cpu
    whole = json.loads(run_ingot(*command, "--json").stdout)["instructions"]
    page = tmp_path / "page.html"
    report = run_ingot("inspect", *command[1:], "--profile", "--json", "--html", page).stdout
    steps = [step["instructions"] for step in json.loads(report)["profile"]["steps"]]
    # The two differ by the hook after each step, and the return after the last.
    assert abs(sum(steps) - whole) < 100 * (len(steps) + 1)
    products = 40 * sum(p.numel() for p in module.parameters() if p.dim() == 2)
    lanes = 4 if cpu == "cortex-a53" else 1
    assert products / lanes < whole < 4 * products / lanes
    assert f"{whole} instructions" in run_ingot(*command).stdout
    assert "--with-bench" in refusal(*command, "--threads", "2")


def test_inputs_by_name_and_as_constants(tmp_path):
    for name, array in {"x": np.float32([1, 2]), "b": np.float32([5, 5]), "r": [2]}.items():
        np.save(tmp_path / name, array)
    for flags in (
        ["--input", "row=r.npy", "x.npy", "b.npy"],
        ["--input", "b.npy", "--constant", "x=x.npy", "--constant", "row=r.npy"],
    ):
        assert "float32[2] 8 11" in run_ingot("run", STREAM, *flags, cwd=tmp_path).stdout
    assert "bias: float32[length]" in refusal("run", STREAM, "--input", "x.npy", cwd=tmp_path)


def test_pixels_for_a_model_with_its_channels_last(tmp_path):
    model = echo(tmp_path, "f32[1, 6, 5, 3]")
    pixels = np.random.default_rng(0).integers(256, size=(1, 6, 5, 4), dtype=np.uint8)
    np.save(tmp_path / "x.npy", pixels)
    flags = "--uint8-input x --input-layout nhwc --mean 0.4,0.5,0.6 --channel-order abgr".split()
    want = np.float32(pixels[..., [3, 2, 1]] / 255 - [0.4, 0.5, 0.6])
    assert_same(run_file(model, tmp_path / "x.npy", *flags), torch.tensor(want))

    def warning(*flags):
        return run_ingot("inspect", model, "--dump-after=bound", "--uint8-input=x", *flags).stderr

    assert "If its channels come last, add --input-layout nhwc" in warning()
    assert warning("--input-layout=nchw") == ""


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
