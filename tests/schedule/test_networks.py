"""A slice of the fuzzer of whole networks."""

import pytest

from networks import HALF_MODE, HOST_MODES, MODES, fuzz


def reports(seeds, target=None, mode=None):
    return [line for _, line in fuzz(seeds, target, mode)]


@pytest.mark.parametrize("mode", MODES + HOST_MODES)
def test_each_mode(mode):
    first = 2 * (MODES + HOST_MODES).index(mode)
    assert reports(range(first, first + 2), "native", mode) == []


@pytest.mark.parametrize(
    ("cpu", "seed"), [("cortex-a76", 20), ("cortex-a7", 21), ("cortex-m55", 22)]
)
def test_forced_choices_on_arm(cpu, seed):
    assert reports([seed], cpu, "forced") == []


@pytest.mark.full
@pytest.mark.parametrize(
    ("cpu", "mode"),
    [("cortex-a76", HALF_MODE), ("cortex-m55", HALF_MODE), ("x86-64,x86-64-v3", "plain")],
)
def test_halves_and_shared_panels(cpu, mode):
    assert [line for is_fair, line in fuzz(range(300, 320), cpu, mode) if not is_fair] == []


@pytest.mark.full
@pytest.mark.parametrize("first", range(100, 300, 20))
def test_any_flags_and_target(first):
    assert [line for is_fair, line in fuzz(range(first, first + 20)) if not is_fair] == []
