"""Streams that were saved halfway: today's libraries go on with them as eager does."""

import shutil
import subprocess

import numpy as np
import pytest
import torch

from c_programs import link
from compatibility.streams.save_streams import FLAGS, HERE, HOP, MODELS, SAVED_HOPS, WINDOW, numbers
from support import assert_same, run, run_ingot


@pytest.mark.parametrize("cpu", ["native", "cortex-m4"])
@pytest.mark.parametrize("name", MODELS)
def test_a_saved_stream_goes_on(tmp_path, name, cpu):
    run_ingot("compile", HERE / f"{name}.ingot", "-o", tmp_path, "--target", cpu, *FLAGS)
    shutil.copy(HERE / f"{name}.state", tmp_path / "state")
    signal, model = numbers(123), MODELS[name]
    signal[SAVED_HOPS * HOP :].numpy().tofile(tmp_path / "in")
    run(*link(tmp_path, cpu, HERE / "listen.c"), cwd=tmp_path, stdin=subprocess.DEVNULL)
    if name == "window":
        ends = range((SAVED_HOPS + 1) * HOP, len(signal) + 1, HOP)
        want = torch.cat([model(signal[end - WINDOW : end])["y"] for end in ends])
    else:
        want = model(signal)["y"][SAVED_HOPS * HOP // 2 - 7 :]  # with the 7 that were held back
    assert_same(np.fromfile(tmp_path / "out", np.float32), want)
