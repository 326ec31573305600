"""Wrote the models and the saved blocks in this folder. Run from tests/, as a module."""

import shutil
import tempfile
from pathlib import Path

import torch
from torch.export import Dim
from torch.nn import functional as F

import ingot
from c_programs import link
from support import run, run_ingot

HERE = Path(__file__).resolve().parent
HOP, SAVED_HOPS, WINDOW = 4, 21, 64
FLAGS = ["--name", "model", "--stream", f"x:0={HOP}"]


def numbers(*shape):
    """The same with any release of PyTorch."""
    count = torch.Size(shape).numel()
    return (torch.arange(count, dtype=torch.float64) ** 2 * 0.37 + count).sin().float().view(shape)


FIRST, SECOND = numbers(8, 1, 6), numbers(2, 8, 3) / 4
CELL = [numbers(3, 2), numbers(3, 1), numbers(3), numbers(3) / 2]


def features(x):
    first = F.conv1d(x[None, None], FIRST, stride=2, padding=2).tanh()
    return F.conv1d(first, SECOND, padding=6, dilation=6)


def window(x):
    return {"y": features(x)[0].mean(1)}


def sequence(x):
    steps, first = features(x).permute(2, 0, 1), torch.zeros(1, 1, 1)
    y = torch.gru(steps, first, CELL, True, 1, 0.0, False, False, False)[0][:, 0, 0]
    return {"y": y + y.cumsum(0) / torch.arange(1, y.shape[0] + 1)}


MODELS = {"window": window, "sequence": sequence}


def main():
    for name, model in MODELS.items():
        dynamic = None if name == "window" else ({0: Dim("time", min=2, max=WINDOW)},)
        ingot.capture(model, [(numbers(WINDOW),)], dynamic).save(HERE / f"{name}.ingot")
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            run_ingot("compile", HERE / f"{name}.ingot", "-o", folder, *FLAGS)
            numbers(123)[: SAVED_HOPS * HOP].numpy().tofile(folder / "in")
            run(*link(folder, "native", HERE / "listen.c"), cwd=folder)
            shutil.copy(folder / "state", HERE / f"{name}.state")


if __name__ == "__main__":
    main()
