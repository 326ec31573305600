"""Usage: script.py FOLDER. Leaves words.ingot and samples/ there."""

import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn

import ingot


class Words(nn.Module):
    """Each word scores highest for itself."""

    def __init__(self):
        super().__init__()
        self.table, self.norm = nn.Embedding(100, 64), nn.LayerNorm(64)
        self.layer = nn.Linear(64, 64)

    def forward(self, tokens):
        x = self.table(tokens)
        return self.norm(x + self.layer(x)) @ self.table.weight.T


def main(folder):
    torch.manual_seed(0)
    model, tokens = Words().requires_grad_(False), torch.tensor([3, 14, 15, 92])
    graph = ingot.capture(model, [(tokens,)])
    library = ingot.compile(graph, quantize="int4-dynamic", calibration=[(tokens,)])
    assert (library(tokens) - model(tokens)).norm() < 0.1 * model(tokens).norm()
    graph.save(folder / "words.ingot")
    (folder / "samples").mkdir()
    np.save(folder / "samples" / "tokens.npy", tokens.numpy())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
