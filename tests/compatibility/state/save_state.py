"""Writes NAME.ingot, and NAME.state after SAVED_CALLS calls, with whichever Ingot runs it."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import torch
from torch import nn

HERE = Path(__file__).resolve().parent
SAVED_CALLS = 5


def wave(*shape, phase=0):
    return (torch.arange(torch.Size(shape).numel()) * 1.7 + phase).sin().view(shape)


class Decoder(nn.Module):
    shape, flags = (1, 32), []

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(32, 96) for _ in range(2))
        self.register_buffer("position", torch.zeros(1, dtype=torch.long))
        self.register_buffer("keys", torch.zeros(2, 1, 2, 12, 16))
        self.register_buffer("values", torch.zeros(2, 1, 2, 12, 16))

    def forward(self, x):
        visible = (torch.arange(12) <= self.position)[None]
        for layer, keys, values in zip(self.layers, self.keys, self.values):
            query, key, value = layer(x).view(3, 1, 2, 1, 16)
            keys.index_copy_(2, self.position, key)
            values.index_copy_(2, self.position, value)
            heads = nn.functional.scaled_dot_product_attention(query, keys, values, visible)
            x = x + heads.reshape(1, 32)
        self.position += 1
        return {"y": x}


class Denoiser(nn.Module):
    shape, flags = (1, 8, 1, 5), ["--weights", "f16", "--optimize", "size"]

    def __init__(self):
        super().__init__()
        self.conv, self.gru = nn.Conv2d(8, 8, 3, padding=(0, 1)), nn.GRU(40, 6, 2)
        self.register_buffer("context", torch.zeros(1, 8, 2, 5))
        self.register_buffer("memory", torch.zeros(2, 1, 6))
        self.register_buffer("peak", torch.ones(3, 2, dtype=torch.float16).t())
        self.register_buffer("rises", torch.zeros(6, dtype=torch.uint8))
        self.previous, self.is_first = None, True

    def forward(self, x):
        frames = torch.cat([self.context, x], 2)
        self.context = frames[:, :, 1:]
        y, self.memory = self.gru(self.conv(frames).relu().view(1, 1, 40), self.memory)
        y = y.view(6)
        self.peak += x[0, :2, 0, :3].round().half()
        self.rises += x[0, :6, 0, 0] > 0
        change = y if self.previous is None else y - self.previous
        gain = 2 if self.is_first else 1
        self.previous, self.is_first = y, False
        return {"y": gain * change + self.peak.flatten() + self.rises}


class Entries(nn.Module):
    shape, flags = (3, 4), []

    def __init__(self):
        super().__init__()
        self.register_buffer("idle", torch.ones(2))
        self.register_buffer("total", torch.ones(3, 4))
        self.register_buffer("gram", torch.eye(4))
        self.register_buffer("calls", torch.tensor(0))

    def peek(self, x):
        return x @ self.gram + self.total[:0].sum()

    def forward(self, x):
        self.idle.copy_(self.idle)
        self.total += x
        self.gram += x.T @ x
        self.calls += 1
        return {"y": self.total @ self.gram / self.calls}

    def forget(self, x):
        self.gram *= 0.5
        return x * self.calls


MODELS = {"decoder": Decoder, "denoiser": Denoiser, "entries": Entries}


def build(name):
    """The weights are exact in 16 bits."""
    model = MODELS[name]().eval().requires_grad_(False)
    for phase, weight in enumerate(model.parameters()):
        weight.copy_((wave(*weight.shape, phase=phase) * 16).round() / 64)
    return model


def inputs(name, calls):
    return torch.stack([wave(*MODELS[name].shape, phase=call) for call in calls])


def save(name, folder):
    import ingot

    model, examples = build(name), [(x,) for x in inputs(name, range(1))]
    methods = [method for method in ("peek", "forward", "forget") if hasattr(model, method)]
    entries = {method: ingot.Entry(getattr(model, method), examples) for method in methods}
    ingot.capture_entries(entries).save(HERE / f"{name}.ingot")
    inputs(name, range(SAVED_CALLS)).numpy().tofile(folder / "in")
    flags = ["-o", ".", "--name", "model", "--target", "x86-64", *model.flags]
    for command in (
        [os.environ["INGOT"], "compile", HERE / f"{name}.ingot", *flags],
        ["cc", "-I.", HERE / "resume.c", "libmodel.a", "-o", "program"],
        ["./program"],
    ):
        subprocess.run(command, cwd=folder, check=True)
    shutil.copy(folder / "state", HERE / f"{name}.state")


if __name__ == "__main__":
    for name in MODELS:
        with tempfile.TemporaryDirectory() as folder:
            save(name, Path(folder))
