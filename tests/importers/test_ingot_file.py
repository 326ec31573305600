"""The .ingot file: stable bytes, old files, and damaged ones."""

import json
import runpy
import zipfile

import pytest
import torch
from torch import nn
from torch.export import Dim

import ingot
from support import ROOT, assert_same, run_ingot

VERSION_1 = ROOT / "tests" / "compatibility" / "version1.ingot"


class Sample(nn.Module):
    """The model in version1.ingot: a weight, state, a branch, a guard and a size from data."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.arange(6.0).view(3, 2).t(), requires_grad=False)
        self.register_buffer("total", torch.ones(3))

    def forward(self, x):
        y = x @ self.weight
        if len(x) % 2:
            y = y.flip(0)
        if x.isfinite().all():
            self.total += y.sum(0)
        return {"positive": y[y > 0], "total": self.total * 1}


def sample_input(rows):
    return torch.arange(2.0 * rows).view(rows, 2).sin()


def sample_graph():
    return ingot.capture(Sample(), [(sample_input(3),)], ({0: Dim("rows", min=1, max=8)},))


def test_a_version_1_file_still_works(target):
    library, eager = ingot.compile(VERSION_1, target=target), Sample()
    for rows in (8, 1, 5):
        assert_same(library(sample_input(rows)), eager(sample_input(rows)))
    with pytest.raises(ingot.RunError, match="no example took this path"):
        library(sample_input(2) / 0)


def test_a_stored_file_with_loops_and_named_state_still_works(target):
    saved = runpy.run_path(str(VERSION_1.with_name("save_loops.py")))
    library = ingot.compile(VERSION_1.with_name("loops.ingot"), target=target)
    eager = saved["Program"]()
    for rows, index in [(8, 0), (1, 5), (5, -2), (3, 9)]:
        ours, theirs = ({"x": sample_input(rows)} for _ in range(2))
        assert_same(library(ours, torch.tensor(index)), eager(theirs, torch.tensor(index)))
        assert_same(ours, theirs)


def test_the_stored_examples_verify():
    run_ingot("verify", VERSION_1)


def test_capturing_twice_gives_the_same_bytes(tmp_path):
    for name in "ab":
        sample_graph().save(tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b"]


def test_the_weights_are_safetensors():
    safetensors = pytest.importorskip("safetensors.torch")
    with zipfile.ZipFile(VERSION_1) as archive:
        weights = safetensors.load(archive.read("weights.safetensors"))
    assert weights["weight"].equal(Sample().weight)


def rewritten(folder, member, change, prefix=""):
    path = folder / "changed.ingot"
    with zipfile.ZipFile(VERSION_1) as old, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            data = change(old.read(name)) if name == member else old.read(name)
            if data is not None:
                new.writestr(prefix + name, data)
    return path


def test_a_file_that_was_zipped_again_works(tmp_path):
    run_ingot("verify", rewritten(tmp_path, None, None, prefix="model/"))


@pytest.mark.parametrize(
    ("member", "change", "message"),
    [
        ("ingot.json", lambda _: json.dumps({"version": 2}), "format version 2"),
        ("ingot.json", lambda text: text.replace(b"forward", b"other"), 'calls "other"'),
        ("graph.txt", lambda _: None, "graph.txt"),
        ("weights.safetensors", lambda data: data[:20], "cut short"),
        ("weights.safetensors", lambda data: data[:-4], "does not fit"),
        ("weights.safetensors", lambda data: data.replace(b"[2,3]", b"[3,2]"), "type or shape"),
        ("weights.safetensors", lambda data: data.replace(b"total", b"other"), 'no tensor "total"'),
    ],
)
def test_a_damaged_file_is_refused(member, change, message, tmp_path):
    assert message in run_ingot("inspect", rewritten(tmp_path, member, change), status=1).stderr
