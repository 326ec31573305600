"""Programs that were written for the first release of integer inputs and outputs."""

import subprocess

import numpy as np
import pytest
import torch

from c_programs import COMPATIBILITY, link
from compatibility.integers.write_models import write_camera, write_micro
from support import run, run_ingot
from tflite_files import micro

pytestmark = pytest.mark.parametrize("cpu", ["native", "cortex-m4"])


def run_program(folder, cpu, source, path, flags, *inputs):
    run_ingot("compile", path, "-o", folder, "--target", cpu, *flags)
    (folder / "in").write_bytes(b"".join(x.tobytes() for x in inputs))
    command = link(folder, cpu, COMPATIBILITY / "integers" / source)
    run(*command, cwd=folder, stdin=subprocess.DEVNULL)
    return (folder / "out").read_bytes()


def test_a_program_for_a_tflite_file(tmp_path, cpu):
    path, flags, file = write_micro(tmp_path)
    (image,) = file.inputs()
    got = run_program(tmp_path, cpu, "micro.c", path, flags, image)
    assert got == b"".join(y.tobytes() for y in micro(file)(image))


def test_a_program_for_integer_io(tmp_path, cpu):
    path, flags, model = write_camera(tmp_path)
    pixels = torch.randint(256, (1, 5, 4, 3), dtype=torch.uint8)
    readings = torch.tensor([[0.1, 0.9, 0.4, 0.6]])
    got = run_program(tmp_path, cpu, "camera.c", path, flags, pixels.numpy(), readings.numpy())
    want = model((pixels / 255 - 0.5) / 0.25, readings)[0]
    np.testing.assert_allclose(np.frombuffer(got, np.float32), want, atol=0.04)  # 3 steps
