"""PyTorch's own operator database: an entry matches eager or is refused, and is never wrong."""

import random
import re

import pytest

from op_db_sweep import FAULTS, MATCHED, NOT_EXPORTED, entry_names, judge
from support import ROOT

pytest.importorskip("expecttest", reason="PyTorch's operator database needs it")

SLICE_ENTRIES = {"float32": 16, "int64": 5, "bool": 3}


def claimed_share(flags):
    """Of the entries that match, in the row of the manual's table that has these words."""
    page = (ROOT / "docs" / "operators.md").read_text()
    entries, matched = re.search(rf"{flags}[^|]*\| (\d+) \| (\d+) \|", page).groups()
    return int(matched) / int(entries)


def sweep(names, dtype, target, **options):
    """Checks that no entry is wrong, and gives the share of those exported that match."""
    verdicts = {name: judge(name, dtype, target, **options) for name in names}
    faults = [f"{n}: {why}" for n, (verdict, why) in verdicts.items() if verdict in FAULTS]
    assert not faults, "\n".join(faults)
    exported = [verdict for verdict, _ in verdicts.values() if verdict != NOT_EXPORTED]
    return exported.count(MATCHED) / len(exported)


@pytest.mark.parametrize("dtype", SLICE_ENTRIES)
def test_seeded_slice(dtype, target):
    names = random.Random(0).sample(entry_names(dtype), SLICE_ENTRIES[dtype])
    assert sweep(names, dtype, target, batches=1) > 0.5


@pytest.mark.full
@pytest.mark.parametrize("dtype", SLICE_ENTRIES)
def test_every_entry(dtype, target):
    assert sweep(entry_names(dtype), dtype, target) >= claimed_share(dtype)


@pytest.mark.full
def test_every_entry_captured_with_dynamic_sizes(target):
    matched = sweep(entry_names("float32"), "float32", target, via="capture", batches=1)
    assert matched >= claimed_share("--via capture")
