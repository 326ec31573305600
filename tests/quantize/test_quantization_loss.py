"""Quantizing avoids the usual ways to ruin a model, and says so when it does ruin one."""

import re
import shlex

import numpy as np
import pytest
import torch
from torch import nn

import ingot
from support import export, run_ingot

pytestmark = pytest.mark.filterwarnings("error::ingot.CompileWarning")


def error(model, x, target, axis=-2, **options):
    """Of the worst line of the output along `axis`."""
    want = model.eval().requires_grad_(False)(x)
    difference = ingot.compile(export(model, (x,)), target, **options)(x) - want
    return float((difference.double().norm(dim=axis) / want.double().norm(dim=axis)).max())


def test_dynamic_int8_keeps_the_quiet_parts_of_a_signal(target):
    model = nn.Sequential(*(nn.Conv1d(32, 32, size, bias=False) for size in (3, 1)))
    x = torch.randn(1, 32, 50) * torch.logspace(-4, 0, 50).roll(25)
    assert 1e-3 < error(model, x, target, quantize="int8-dynamic") < 0.03


@pytest.mark.parametrize("sign", [1, -1])
def test_dynamic_int8_spends_its_grid_on_the_values_that_occur(target, sign):
    layer = nn.Linear(64, 64, bias=False).requires_grad_(False)
    layer.weight.copy_(torch.eye(64))
    x = sign * torch.rand(300, 64).where(torch.rand(300, 64) < 0.7, 0)
    x[0], x[1, 0], x[2, 0] = 0, torch.nan, torch.inf
    got = ingot.compile(export(layer, (x,)), target, quantize="int8-dynamic")(x)
    assert (got - x)[3:].abs().max() <= 0.501 / 253
    assert not got[3:][x[3:] == 0].any() and not got[0].any()
    assert not got[1:3].isfinite().any()


def test_dynamic_int8_evens_out_the_gains_of_a_norm(target):
    model = nn.Sequential(nn.LayerNorm(256), nn.Linear(256, 64, bias=False)).requires_grad_(False)
    model[0].bias.normal_(std=0.1)
    model[0].weight[:2] *= 60
    model[1].weight[:, :2] /= 60
    assert error(model, torch.randn(40, 256), target, quantize="int8-dynamic") < 0.04


class Brittle(nn.Module):
    """One input of the middle layer is huge, and counts for nothing."""

    def __init__(self, size=3000):
        super().__init__()
        self.first, self.last = nn.Linear(32, 32), nn.Linear(32, 8, bias=False)
        self.blocks = nn.ModuleDict({"it's[0]": nn.Linear(32, 32, bias=False)})
        self.requires_grad_(False)
        self.first.bias[0] = size
        self.blocks["it's[0]"].weight[:, 0] = 0

    def forward(self, x):
        return self.last(self.blocks["it's[0]"](self.first(x).abs()).tanh())


@pytest.mark.parametrize(
    ("file", "flags"),
    [
        ("model.ingot", "--quantize=int8-dynamic"),
        ("model.ingot", "--quantize=int8-dynamic --target=cortex-m4"),
        ("model.pt2", "--quantize=int8-dynamic --emit=c"),
        ("model.pt2", "--quantize=int8-dynamic --calibrate=samples"),
        ("model.pt2", "--quantize=int8 --calibrate=samples"),
    ],
)
def test_compile_warns_and_its_advice_helps(tmp_path, file, flags):
    def warning(model, *more):
        x = torch.randn(20, 32)
        if file.endswith("pt2"):
            torch.export.save(export(model, (x,)), tmp_path / file)
        else:
            ingot.capture(model, [(x,)]).save(tmp_path / file)
        return run_ingot("compile", file, "-o", "out", *flags.split(), *more, cwd=tmp_path).stderr

    (tmp_path / "samples").mkdir()
    np.save(tmp_path / "samples" / "0.npy", torch.randn(20, 32).double().numpy())
    words = warning(Brittle())
    source = "samples/0.npy" if "calibrate" in flags else "the stored example"
    assert re.match(rf"warning: quantizing changes output '\w+' by \d+% on {source}", words)
    advice = shlex.split(words.splitlines()[-1])
    assert advice == ["--keep-float", r"blocks.it's\[0]"]
    assert not warning(Brittle(), *advice)
    assert not warning(Brittle(0))


def test_the_warning_reaches_python():
    with pytest.warns(ingot.CompileWarning, match="--keep-float"):
        ingot.compile(export(Brittle(), (torch.randn(20, 32),)), quantize="int8-dynamic")


@pytest.mark.parametrize(
    "factors",
    [torch.tensor(1e-8), torch.tensor(1e8), torch.logspace(-15, 9, 24)[:, None]],
    ids=["small", "large", "rows"],
)
@pytest.mark.parametrize("kind", ["linear", "table"])
def test_f16_weights_of_any_size(target, factors, kind):
    layer = nn.Linear(32, 24, bias=False) if kind == "linear" else nn.Embedding(24, 32)
    layer.requires_grad_(False).weight.mul_(factors)
    x, axis = (torch.randn(40, 32), 0) if kind == "linear" else (torch.arange(24), 1)
    assert 0 < error(layer, x, target, axis, weights="f16") < 0.001


def test_f16_says_what_it_cannot_hold():
    model = nn.Sequential(nn.Linear(32, 24)).requires_grad_(False)
    model[0].weight[:, 3] *= 1e-7
    x = torch.randn(40, 32)
    x[:, 3] *= 1e7
    assert error(model, x, "reference", weights="f16") < 0.001
    model[0].weight[:, 3] *= 1e-7
    with pytest.warns(ingot.CompileWarning, match=r"(?s)f16 rounds.*--keep-float.*in 0"):
        ingot.compile(export(model, (x,)), "reference", weights="f16")


def test_rounding_errors_of_a_filter_cancel():
    """On a flat picture whose level is on the grid, only their sums remain."""
    torch.manual_seed(0)
    layer, x = nn.Conv2d(2, 64, 7, bias=False).requires_grad_(False), torch.ones(1, 2, 7, 7)
    samples = [(x,), (torch.zeros_like(x),)]
    got = ingot.compile(export(layer, (x,)), quantize="int8", calibration=samples)(x)
    step = layer.weight.abs().amax((1, 2, 3), keepdim=True) / 127
    nearest = nn.functional.conv2d(x, (layer.weight / step).round() * step)
    assert (got - layer(x)).norm() < 0.4 * (nearest - layer(x)).norm()


def test_a_sigmoid_after_an_integer_layer_keeps_its_tails(target):
    """The inputs lie on the grid, so that only the rough exponential is left to differ."""
    model = nn.Sequential(nn.Linear(16, 16, bias=False), nn.Sigmoid()).requires_grad_(False)
    model[0].weight.copy_(torch.diag(torch.linspace(0.01, 0.55, 16)))
    x = torch.arange(-128.0, 128)[:, None].repeat(1, 16)
    got = ingot.compile(export(model, (x,)), target, quantize="int8", calibration=[(x,)])(x)
    assert 1e-4 < (got / model(x) - 1).abs().max() < 3e-3
