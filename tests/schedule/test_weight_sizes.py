"""Weights ship once, and Winograd grows them only so far."""

import json

import pytest
import torch
from torch import nn

import ingot
from support import assert_same, check, export, require, run, run_ingot


def weight_bytes(library):
    return library.report["memory"]["weight_bytes"]


def checkpoint_bytes(model):
    return sum(parameter.nbytes for parameter in model.parameters())


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(5003, 40)
        self.body = nn.Sequential(nn.Linear(40, 1600), nn.ReLU(), nn.Linear(1600, 40))
        self.norm = nn.LayerNorm(40)
        nn.init.normal_(self.norm.weight)

    def forward(self, ids):
        return self.norm(self.body(self.embedding(ids))) @ self.embedding.weight.T


@pytest.mark.parametrize("cpu", ["native", pytest.param("cortex-a53", marks=pytest.mark.full)])
def test_a_tied_matrix_in_two_entries_ships_once(cpu):
    model = Tied().eval().requires_grad_(False)
    examples = {"token": torch.tensor([5002]), "prompt": torch.randint(5003, (100,))}
    graph = ingot.capture_entries(
        {name: ingot.Entry(model.forward, [(ids,)]) for name, ids in examples.items()}
    )
    library = ingot.compile(graph, target=cpu, guarded=True)
    for name, ids in examples.items():
        assert_same(library.entries[name](ids), model(ids))
    assert weight_bytes(library) < 1.1 * checkpoint_bytes(model)


def test_variants_share_what_they_lay_out_alike():
    model = nn.Sequential(nn.Embedding(20000, 32), nn.Linear(32, 48)).requires_grad_(False)
    library = check(model, (torch.randint(20000, (9,)),), target="x86-64,x86-64-v3,x86-64-v4")
    assert weight_bytes(library) < 1.05 * checkpoint_bytes(model)


def test_x86_variants_read_the_same_panels(tmp_path):
    """Widths of 40 and 70 leave part of a panel, and the benchmark checks its own outputs."""
    require("x86_64-linux-gnu-gcc", "qemu-x86_64")
    layers = nn.Conv2d(48, 96, 3), nn.ReLU(), nn.Conv2d(96, 40, 1), nn.Flatten(2)
    model = nn.Sequential(*layers, nn.Linear(100, 70), nn.Flatten(), nn.Linear(2800, 160))
    ingot.capture(model.requires_grad_(False), [(torch.randn(1, 48, 12, 12),)]).save(tmp_path / "m")
    sizes = []
    for cpus in "x86-64-v3", "x86-64,x86-64-v3,x86-64-v4":
        run_ingot("compile", tmp_path / "m", "-o", tmp_path, "--target", cpus, "--with-bench")
        sizes.append(json.loads((tmp_path / "m.json").read_text())["memory"]["weight_bytes"])
    assert sizes[1] < 1.05 * sizes[0]
    link = "x86_64-linux-gnu-gcc", "-static", "m_bench.c", "libm.a", "-pthread", "-o", "bench"
    run(*link, cwd=tmp_path)
    for cpu in "qemu64", "max":
        done = run("qemu-x86_64", "-cpu", cpu, tmp_path / "bench", "--runs", 1)
        assert "check: ok" in done.stdout


@pytest.mark.parametrize("mode", ["int8", "int8-dynamic", "int4-dynamic"])
def test_x86_variants_share_integers(mode):
    model = nn.Sequential(nn.Linear(256, 192), nn.ReLU(), nn.Linear(192, 72)).requires_grad_(False)
    x = torch.randn(40, 256)
    one, both = (
        ingot.compile(export(model, (x,)), cpus, quantize=mode, calibration=[x])
        for cpus in ("x86-64-v3", "x86-64-v3,x86-64-v4")
    )
    assert_same(both(x), one(x))
    assert weight_bytes(both) < 1.1 * weight_bytes(one)


def test_winograd_has_a_limit_that_a_flag_lifts():
    layers = [nn.Conv2d(64, 64, 3, padding=1) for _ in range(6)]
    model = nn.Sequential(*layers[:2], nn.AvgPool2d(2), *layers[2:]).requires_grad_(False)
    x = torch.randn(1, 64, 48, 48)
    program, growth = export(model, (x,)), []
    for flags in [], ["--full-winograd"]:
        library = ingot.compile(program, target="x86-64", flags=flags)
        assert_same(library(x), model(x))
        assert "winograd" in str(library.report["steps"])
        growth.append(weight_bytes(library) / checkpoint_bytes(model))
    assert growth[0] <= 1.5 < 3 < growth[1]
