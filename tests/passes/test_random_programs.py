"""A slice of the differential fuzzer."""

import dataclasses

import pytest

import fuzzer
from support import require


def test_random_programs(target, full):
    assert not "\n".join(fuzzer.fuzz(range(600 if full else 40), fuzzer.EVERYTHING, [target]))


@pytest.mark.parametrize("arm", ["cortex-a72", "cortex-a7"])
def test_random_programs_on_arm(arm, full):
    require("qemu-aarch64", "qemu-arm", "aarch64-linux-gnu-gcc", "arm-linux-gnueabihf-gcc")
    assert not "\n".join(fuzzer.fuzz(range(100 if full else 5), fuzzer.EVERYTHING, [arm]))


def test_a_failure_is_found_and_shrunk():
    program = fuzzer.generate(2, fuzzer.EVERYTHING)
    noise = "v99 = torch.rand_like(v0)"  # no two implementations agree on this
    program = dataclasses.replace(
        program, lines=(*program.lines, noise), outputs=(*program.outputs, "v99")
    )
    report = fuzzer.report_failure(program, "reference")
    assert f"):\n    {noise}\n    return [v99]\nmismatch" in report
