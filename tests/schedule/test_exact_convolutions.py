"""Winograd's transform and the folding of scales stay away from results that must be exact."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import ingot
from support import export

SHAPE = (1, 48, 23, 26)
FILTERS = (64, 48, 3, 3)


def with_hole(x):
    x[..., 5:18, 3:15] = 0
    return x


def counting_channel():
    return torch.cat([torch.ones(1, *FILTERS[1:]), torch.randn(FILTERS)[1:]])


@pytest.mark.parametrize(
    ("weights", "tail"),
    [
        (lambda: torch.ones(FILTERS), lambda y: y),
        (lambda: torch.ones(FILTERS), lambda y: y / 432),
        (lambda: torch.randint(-127, 128, FILTERS).float(), lambda y: y.relu()),
        (lambda: torch.randint(-4, 5, FILTERS) / 16, lambda y: y * 0.1),
        (counting_channel, lambda y: y.unbind(1)[0]),
        (lambda: torch.rand(FILTERS), lambda y: y.sqrt().clamp_max(1e-9)),
    ],
)
def test_results_that_eager_has_exactly(weights, tail, target):
    layer = nn.Conv2d(48, 64, 3, padding=1, bias=False).requires_grad_(False)
    layer.weight.copy_(weights())
    layer.register_forward_hook(lambda layer, inputs, y: tail(y))
    x = with_hole(torch.randint(0, 4, SHAPE).float())
    assert torch.equal(ingot.compile(export(layer, (x,)), target)(x), layer(x))


class Tailed(nn.Module):
    def __init__(self, tail):
        super().__init__()
        self.layer, self.tail = nn.Conv2d(48, 64, 3, padding=1, bias=False), tail

    def forward(self, x):
        return self.tail(self.layer(x))


STEPS = {
    "comparison": lambda y: y == 0,
    "sign": torch.sign,
    "floor": lambda y: (y * 2 + 1).floor(),
    "cast": lambda y: y.permute(0, 2, 3, 1).int(),
    "threshold": lambda y: F.threshold(y, 0.5, 0),
    "peaks": lambda y: y * (y == F.max_pool2d(y, 3, 1, 1)),
    "argmax": lambda y: y.softmax(1).argmax(1),
    "topk": lambda y: y.flatten().topk(5).indices,
    "branch": lambda y: (
        torch.cond(y.new_ones(()) > y.isnan().sum(), torch.relu, torch.abs, (y,)) > 0
    ),
}
SMOOTH = {
    "activations": lambda y: F.leaky_relu(y) + F.elu(y) + F.softplus(y) + F.hardswish(y),
    "prelu": nn.PReLU(64),
    "norm": nn.Sequential(nn.GroupNorm(4, 64), nn.SiLU(), nn.MaxPool2d(2), nn.Softmax(1)),
    "nan_to_num": torch.nan_to_num,
    "a later layer's argmax": lambda y: (y.mean((2, 3)) @ y[0, :, 0]).argmax(),
}


@pytest.mark.parametrize("name", STEPS | SMOOTH)
def test_winograd_stops_at_steps_alone(name):
    model = Tailed((STEPS | SMOOTH)[name]).requires_grad_(False)
    library = ingot.compile(
        export(model, (torch.randn(SHAPE),)), "x86-64-v3", flags=["--full-winograd"]
    )
    kernels = " ".join(step["kernel"] for step in library.report["steps"])
    assert ("winograd" in kernels) == (name in SMOOTH)


def test_zeros_are_found_behind_any_weights(target):
    model = Tailed(lambda y: y == 0).requires_grad_(False)
    x = with_hole(torch.randn(SHAPE))
    assert torch.equal(ingot.compile(export(model, (x,)), target)(x), model(x))
