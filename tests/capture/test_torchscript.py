"""TorchScript as a source: traced and scripted modules, and `python -m ingot convert`."""

import os
import sys

import numpy as np
import pytest
import torch
from torch import nn, randn
from torch.export import Dim

import ingot
from ingot.capturing.convert import convert
from support import ROOT, assert_same, run, run_ingot

pytestmark = pytest.mark.filterwarnings("ignore::ingot.GuardWarning", "ignore::DeprecationWarning")

ROWS = ({0: Dim("rows", min=2, max=20)},)


class Folding(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 6)

    def forward(self, x):
        rows = x.shape[0]
        y = self.layer(x).view(rows * 2, 3)[: rows // 2 + 1]
        return y.softmax(-1) * rows, torch.arange(rows - 1)


class Branching(nn.Module):
    def forward(self, x):
        if bool(x.sum() > 0):
            return x.relu()
        return x[:1] * 3


class Recurrence(nn.Module):
    def forward(self, x):
        total = torch.zeros(4)
        for k in range(x.size(0)):
            total = total * 0.5 + x[k] if k % 2 == 0 else total - x[k]
        return total


class Containers(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(4, 4) for _ in range(2))

    def forward(self, x, gain: float = 2.0):
        found = [x]
        for layer in self.layers:
            found.append(layer(found[-1]) * gain)
        sizes = x.shape[:-1] + (len(found), 4)
        return {"all": torch.stack(found, 1).reshape(sizes), "last": found[-1].to(torch.float64)}


class Streaming(nn.Module):
    def __init__(self):
        super().__init__()
        self.context, self.rate = torch.zeros(0), 0

    def forward(self, x):
        if self.rate == 0:
            self.context, self.rate = torch.zeros(1, 4), 16000
        joined = torch.cat([self.context, x])
        self.context = joined[-1:]
        return joined[1:] - joined[:-1]


def reloaded(module, folder):
    module.save(str(folder / "model.pt"))
    return torch.jit.load(str(folder / "model.pt"))


@pytest.mark.parametrize("kind", ["traced", Folding, Branching, Recurrence, Containers, Streaming])
def test_one_example_serves_every_size_and_branch(kind, target, tmp_path):
    eager = (Folding if kind == "traced" else kind)().requires_grad_(False)
    example = (randn(5, 4).abs(),)
    script = torch.jit.trace(eager, example) if kind == "traced" else torch.jit.script(eager)
    graph = ingot.capture(reloaded(script, tmp_path), [example], ROWS)
    assert graph.guards == []
    library = ingot.compile(graph, target=target)
    for x in (randn(2, 4).abs(), -randn(20, 4).abs(), randn(7, 4)):
        assert_same(library(x), eager(x))


def test_the_command_that_the_compiler_prints_works(target, tmp_path):
    eager = Folding().requires_grad_(False)
    torch.jit.trace(eager, randn(5, 4)).save(str(tmp_path / "model.pt"))
    refusal = run_ingot("inspect", "model.pt", status=1, cwd=tmp_path).stderr
    command = refusal.strip().splitlines()[-1].split()
    assert command == ["python", "-m", "ingot", "convert", "model.pt"]
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tools" / "python")}
    run(sys.executable, *command[1:], "--dynamic=x:0=rows:2:20", cwd=tmp_path, env=environment)
    x = randn(9, 4)
    assert_same(ingot.compile(tmp_path / "model.ingot", target=target)(x), eager(x))


def test_convert_asks_for_an_example(target, tmp_path):
    torch.jit.script(Branching()).save(str(path := tmp_path / "model.pt"))
    with pytest.raises(ingot.CaptureError, match=r"--input x\.npy"):
        convert(path, [], [])
    np.save(tmp_path / "x.npy", np.ones((3, 4), np.float32))
    library = ingot.compile(convert(path, [str(tmp_path / "x.npy")], []), target=target)
    assert_same(library(-torch.ones(3, 4)), -3 * torch.ones(1, 4))


def test_convert_an_exported_program(target, tmp_path):
    eager = nn.Sequential(nn.Linear(4, 3), nn.ReLU()).requires_grad_(False)
    program = torch.export.export(eager, (randn(5, 4),), dynamic_shapes=ROWS)
    torch.export.save(program, tmp_path / "model.pt2")
    x = randn(20, 4)
    library = ingot.compile(convert(tmp_path / "model.pt2", [], []), target=target)
    assert_same(library(x), eager(x))


def test_convert_refuses_other_files(tmp_path):
    (tmp_path / "notes.pt").write_text("not a model")
    with pytest.raises(ingot.CaptureError, match="not a TorchScript file"):
        convert(tmp_path / "notes.pt", [], [])
    torch.save(nn.Linear(2, 2).state_dict(), tmp_path / "weights.pt")
    with pytest.raises(ingot.CaptureError, match="holds no graph"):
        convert(tmp_path / "weights.pt", [], [])
