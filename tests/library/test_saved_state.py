"""State blocks that version 1 saved: today's libraries accept them, and go on as eager does."""

import platform
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch

from c_programs import link
from compatibility.state.save_state import HERE, MODELS, SAVED_CALLS, build, inputs
from support import assert_same, run, run_ingot

HOST = "x86-64" if platform.machine() == "x86_64" else "native"
CALLS = 11
CACHES = HERE.with_name("caches")


def resume(folder, name, cpu, saved, status=0, flags=()):
    flags = ["--name", "model", "--target", cpu, *MODELS[name].flags, *flags]
    run_ingot("compile", HERE / f"{name}.ingot", "-o", folder, *flags)
    shutil.copy(saved, folder / "state")
    inputs(name, range(SAVED_CALLS, CALLS)).numpy().tofile(folder / "in")
    program = link(folder, cpu, HERE / "resume.c")
    return run(*program, cwd=folder, stdin=subprocess.DEVNULL, status=status)


@pytest.mark.parametrize("cpu", [HOST, "cortex-m4"])
@pytest.mark.parametrize("name", MODELS)
def test_a_saved_block_goes_on(tmp_path, name, cpu):
    resume(tmp_path, name, cpu, HERE / f"{name}.state")
    eager = build(name)
    want = torch.stack([eager(x)["y"] for x in inputs(name, range(CALLS))])[SAVED_CALLS:]
    assert_same(np.fromfile(tmp_path / "out", np.float32).reshape(want.shape), want)


def test_a_block_with_another_stamp_is_refused(tmp_path):
    stamp = (HERE / "decoder.state").read_bytes()[:64]
    (tmp_path / "other").write_bytes(stamp + (HERE / "entries.state").read_bytes()[64:])
    assert "model_run" in resume(tmp_path, "entries", HOST, tmp_path / "other", status=1).stdout


@pytest.mark.parametrize("cache, tolerance", [("f16", 2**-10), ("bf16", 2**-7)])
def test_a_saved_narrow_cache_goes_on(tmp_path, cache, tolerance):
    """The tolerance is one step of the type."""
    resume(tmp_path, "decoder", HOST, CACHES / f"{cache}.state", flags=["--cache", cache])
    eager = build("decoder")
    want = torch.stack([eager(x)["y"] for x in inputs("decoder", range(CALLS))])[SAVED_CALLS:]
    assert_same(np.fromfile(tmp_path / "out", np.float32).reshape(want.shape), want, tolerance)
    resume(tmp_path, "decoder", HOST, CACHES / f"{cache}.state", status=1)


def test_a_script_with_a_narrow_cache_and_a_seed():
    assert run(sys.executable, CACHES / "sampler.py").stdout == "ok\n"
