"""Weights ship once, and Winograd grows them only so far."""

import pytest
import torch
from torch import nn

import ingot
from support import assert_same, check, export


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
