"""Small networks for other tools to quantize, and what is asked of Ingot on the results.

Correct runtimes rescale with different roundings, so now and then an activation lands on the next
step, and later layers pass that on: noise of 1e-5 on the inputs moves those runtimes' own results
by up to two steps. So a result may be three steps off, and a third of a step on average. A step is
the output's scale or, where the output is not quantized, 1/255 of its range.
"""

import re

import torch
from torch import nn

import ingot
from support import run_ingot

WORST_STEPS, MEAN_STEPS = 3, 1 / 3
WEIGHTS, SPARE_BYTES = 1.3, 4096


def block(inputs, outputs, kernel=3, stride=1, groups=1, activation=nn.ReLU):
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), activation())


class Joined(nn.Module):
    """`join` takes the input and what the layers make of it."""

    def __init__(self, *layers, join=torch.add):
        super().__init__()
        self.body, self.join = nn.Sequential(*layers), join

    def forward(self, x):
        return self.join(x, self.body(x))


def images():
    return torch.randn(1, 3, 12, 12) + torch.randn(1, 3, 1, 1)


def resnet():
    body = Joined(block(32, 32), block(32, 32, activation=nn.Identity))
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 64)
    layers = block(3, 32), nn.MaxPool2d(3, 2, 1), body, nn.ReLU(), block(32, 64, stride=2), *head
    return nn.Sequential(*layers), images


def mobile():
    """Depthwise and grouped convolutions, a gate, a concatenation and an average."""
    gate = nn.AdaptiveAvgPool2d(1), nn.Conv2d(32, 32, 1), nn.Sigmoid()
    return nn.Sequential(
        block(3, 32, activation=nn.ReLU6),
        block(32, 32, groups=32, stride=2, activation=nn.LeakyReLU),
        Joined(*gate, join=torch.mul),
        Joined(block(32, 32, groups=4), join=lambda *parts: torch.cat(parts, 1)),
        nn.AvgPool2d(3, 1),  # odd, since float noise decides the ties of an even one
        nn.Conv2d(64, 64, 1),
    ), images


def upsampler():
    return nn.Sequential(
        nn.Conv1d(8, 32, 3, padding=2, dilation=2),
        nn.ReLU(),
        nn.ConvTranspose1d(32, 32, 4, 2, 1),
        nn.Upsample(scale_factor=2.0),
        nn.Conv1d(32, 16, 3),
    ), lambda: torch.randn(1, 8, 9)


def feed_forward(width=64, hidden=192):
    layers = nn.LayerNorm(width), nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width)
    return nn.Sequential(Joined(*layers), nn.Linear(width, 64)), lambda: torch.randn(1, 7, width)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.project = nn.Embedding(200, 64), nn.Linear(64, 192)
        self.head = nn.Linear(64, 64)

    def forward(self, ids):
        heads = self.project(self.table(ids)).reshape(1, -1, 3, 4, 16).permute(2, 0, 3, 1, 4)
        weights = (heads[0] @ heads[1].transpose(2, 3) / 4).softmax(-1)
        return self.head((weights @ heads[2]).transpose(1, 2).flatten(2))


def attention():
    return Attention(), lambda: torch.randint(200, (1, 6))


class Tagger(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.layer, self.head = kind(32, 64, bidirectional=True), nn.Linear(128, 32)

    def forward(self, x):
        return self.head(self.layer(x)[0])


def lstm():
    return Tagger(nn.LSTM), lambda: torch.randn(9, 1, 32)


def gru():
    return Tagger(nn.GRU), lambda: torch.randn(9, 1, 32)


class Subject:
    """A network whose channels differ in scale, samples to calibrate on, and others to check on."""

    def __init__(self, network):
        torch.manual_seed(0)
        module, sample = network()
        with torch.no_grad():
            for weight in module.parameters():
                weight *= torch.empty(len(weight), *[1] * (weight.dim() - 1)).uniform_(0.5, 2)
            for _ in range(8 * any(True for _ in module.buffers())):  # for batch norms
                module(torch.cat([sample() for _ in range(8)]))
        self.module, self.counts = (
            module.eval(),
            [(p.numel(), p.dim()) for p in module.parameters()],
        )
        self.samples, self.inputs = [sample() for _ in range(16)], [sample() for _ in range(4)]

    def check(self, path, run, target, step=0, bits=8, flags=()):
        """`bits` are for each weight, with its share of a block's scale and zero point."""
        library = ingot.compile(path, target=target, flags=["--no-winograd", *flags])
        with torch.no_grad():
            got, want = (torch.stack([each(x) for x in self.inputs]) for each in (library, run))
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        steps = (got - want).abs() / (step or (want.max() - want.min()) / 255)
        assert steps.max() <= WORST_STEPS + 1e-3 and steps.mean() <= MEAN_STEPS
        stored = sum(count * (bits / 8 if rank > 1 else 4) for count, rank in self.counts)
        if target != "reference":
            assert library.report["memory"]["weight_bytes"] <= WEIGHTS * stored + SPARE_BYTES


def adopted(path, *flags):
    """The types of the contractions, the nodes that give floats, and the warnings."""
    done = run_ingot("inspect", path, "--dump-after", "adopt", *flags)
    sums = set(re.findall(r": (\w+)\[.*\] = contract\(", done.stdout))
    return sums, re.findall(r": f32\[.*\] = (\w+)\(", done.stdout), done.stderr
