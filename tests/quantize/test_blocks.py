"""Layers in blocks: `--quantize int4-dynamic`, and int8-dynamic in most models."""

import json
from pathlib import Path

import pytest
import torch
from torch import nn

import ingot
from networks import through_c
from support import export, require, run, run_ingot

pytestmark = pytest.mark.filterwarnings("error::ingot.CompileWarning")

MODES = {"int4-dynamic": 0.1, "int8-dynamic": 0.012}  # with the error of one layer, at most


def error(got, want):
    return float((got - want).norm() / want.norm())


def weight_bytes(library):
    return library.report["memory"]["weight_bytes"]


class Layers(nn.Module):
    def __init__(self, *sizes):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(depth, channels) for depth, channels in sizes)
        self.table = nn.Embedding(11, 72)
        self.requires_grad_(False)

    def forward(self, tokens, *inputs):
        results = (layer(x) for layer, x in zip(self.layers, inputs, strict=True))
        return self.table(tokens), inputs[0][:, :72] @ self.table.weight.T, *results


@pytest.fixture(scope="module")
def edges(tmp_path_factory):
    """Rows and channels around each tile, ragged blocks, and the largest sums of a block."""
    torch.manual_seed(0)
    sizes = [(1, 128, 75), (2, 32, 8), (7, 100, 37), (9, 96, 48)]
    model = Layers(*(size[1:] for size in sizes))
    inputs = [torch.randn(size[:2]) for size in sizes]
    inputs[3][0], inputs[3][1] = 1, -1
    model.layers[3].weight[:2] = 0.07
    model.layers[3].weight[:2, ::32] = -0.08
    path = tmp_path_factory.mktemp("blocks") / "edges.ingot"
    ingot.capture(model, [(torch.tensor([10, 0, 3]), *inputs)]).save(path)
    return path


KERNELS = [
    "native",
    "x86-64",
    "cortex-a53",
    "cortex-a76",
    "cortex-a76 --features=+i8mm",
    "cortex-m55",
]
MORE_KERNELS = [
    "x86-64 --features=+ssse3", "native --optimize=size", "cortex-a7", "cortex-m0plus", "cortex-m4",
    "rv32imc",
]  # fmt: skip


def verify(model, mode, target):
    """The sums are exact, so only the order of the float additions differs."""
    flags = [f"--quantize={mode}", "--tolerance=1e-5", "--target", *target.split()]
    assert "All results match" in run_ingot("verify", model, *flags).stdout


@pytest.mark.parametrize(
    "target", [*KERNELS, *(pytest.param(name, marks=pytest.mark.full) for name in MORE_KERNELS)]
)
def test_kernels_agree_with_the_evaluator(edges, target):
    for mode in MODES:
        verify(edges, mode, target)


@pytest.mark.parametrize(
    ("target", "flag"),
    [
        ("x86-64-v3 --features=+avxvnni", "avx_vnni"),
        ("x86-64-v4 --features=+avx512vnni", "avx512_vnni"),
    ],
)
def test_vnni_kernels_agree_with_the_evaluator(edges, target, flag):
    if flag not in Path("/proc/cpuinfo").read_text().split():
        pytest.skip(f"this CPU lacks {flag}, and QEMU does not emulate it")
    for mode in MODES:
        verify(edges, mode, target)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("target", "instruction"),
    [
        ("x86-64-v3", "vpmadd"),
        ("x86-64-v3 --features=+avxvnni", "vpdpbusd"),
        ("cortex-a76", "sdot"),
        ("cortex-a76 --features=+i8mm", "smmla"),
    ],
)
def test_kernels_use_the_dot_instructions(edges, tmp_path, mode, target, instruction):
    require("llvm-objdump-19")
    run_ingot("compile", edges, "-o", tmp_path, f"--quantize={mode}", "--target", *target.split())
    code = run("llvm-objdump-19", "-d", "--mattr=+i8mm,+dotprod", tmp_path / "libedges.a").stdout
    assert instruction in code


@pytest.mark.parametrize("mode", MODES)
def test_portable_c_gives_the_same(tmp_path, mode):
    layer, x = nn.Linear(100, 19).requires_grad_(False), torch.randn(3, 100)
    graph = ingot.capture(layer, [(x,)])
    got = through_c(graph, tmp_path, [f"--quantize={mode}"])(x)
    assert error(got, ingot.compile(graph, "reference", quantize=mode)(x)) < 1e-5
    assert 1e-3 < error(got, layer(x)) < MODES[mode]


class Pointwise(nn.Module):
    """Rows that are not the last axis, or are several, and weights for each head."""

    def __init__(self):
        super().__init__()
        self.conv, self.head = nn.Conv2d(72, 24, 1), nn.Linear(24 * 6, 16)
        self.left = nn.Parameter(torch.randn(3, 10, 72))

    def forward(self, x):
        return self.head(self.conv(x).flatten(1)), self.left @ x[0].permute(2, 0, 1)


@pytest.mark.parametrize("mode", MODES)
def test_any_product_with_rows(target, mode):
    model, x = Pointwise().requires_grad_(False), torch.randn(2, 72, 2, 3)
    got = ingot.compile(export(model, (x,)), target, quantize=mode)(x)
    for ours, theirs in zip(got, model(x), strict=True):
        assert 1e-3 < error(ours, theirs) < 1.5 * MODES[mode]


@pytest.mark.parametrize("mode", MODES)
def test_zeros_tiny_numbers_and_nan_stay_in_their_rows(target, mode):
    layer = nn.Linear(96, 16, bias=False).requires_grad_(False)
    layer.weight *= torch.logspace(-10, 10, 16)[:, None]
    x = torch.randn(40, 96)
    x[0], x[1, 40], x[2, 95] = 0, torch.nan, torch.inf
    x[3:] *= torch.logspace(-15, 15, 37)[:, None]
    got = ingot.compile(export(layer, (torch.randn(40, 96),)), target, quantize=mode)(x)
    assert not got[0].any() and not got[1:3].isfinite().any()
    sizes = x[3:].double().norm(dim=1)[:, None] * layer.weight.double().norm(dim=1)
    assert error(got[3:] / sizes, layer(x[3:]) / sizes) < MODES[mode]


def on_grids(x, length):
    parts = x.unflatten(-1, (-1, length))
    steps = parts.abs().amax(-1, keepdim=True) / 127
    return ((parts / steps).round() * steps).flatten(-2)


@pytest.mark.parametrize(
    ("rows", "plain_length"), [(30, 32), (400, 512)], ids=["blocks", "mixed rows"]
)
def test_outliers_spoil_less_than_on_plain_grids(target, rows, plain_length):
    """The larger product is of the kind that goes without blocks."""
    layer = nn.Linear(512, 512, bias=False).requires_grad_(False)
    ordinary, x = torch.randn(rows, 512), torch.randn(rows, 512)
    for channel, size in ((7, 100), (300, -100)):
        x[:, channel] = size
        layer.weight[:, channel] /= 10
    library = ingot.compile(export(layer, (ordinary,)), target, quantize="int8-dynamic")
    assert error(library(x), layer(x)) < 0.6 * error(layer(on_grids(x, plain_length)), layer(x))


def q4_0(weights):
    blocks = weights.reshape(-1, 32)
    steps = blocks.gather(1, blocks.abs().argmax(1, keepdim=True)) / -8
    return ((blocks / steps).round().clamp(-8, 7) * steps).reshape(weights.shape)


def test_scales_are_chosen_for_the_least_error_on_the_samples(target):
    layer = nn.Linear(256, 64, bias=False).requires_grad_(False)
    layer.weight.normal_()
    sizes = torch.ones(256)
    sizes[::32] = 12
    x, sample = torch.randn(2, 100, 256) * sizes
    program = export(layer, (x,))
    blind = ingot.compile(program, target, quantize="int4-dynamic")
    informed = ingot.compile(program, target, quantize="int4-dynamic", calibration=[(sample,)])
    even = x / sizes
    assert error(blind(even), layer(even)) < 0.97 * error(even @ q4_0(layer.weight).T, layer(even))
    assert error(informed(x), layer(x)) < 0.75 * error(blind(x), layer(x))


class Decoder(nn.Module):
    """The same layers see a prompt of any length, and then one token. The table is the head."""

    def __init__(self):
        super().__init__()
        self.table, self.norm = nn.Embedding(1000, 128), nn.RMSNorm(128)
        self.layers = nn.Sequential(nn.Linear(128, 1024), nn.GELU(), nn.Linear(1024, 128))
        self.requires_grad_(False)
        self.norm.weight[3] = 9

    def step(self, tokens):
        x = self.table(tokens)
        return x, self.norm(self.layers(x)) @ self.table.weight.T

    def forward(self, prompt, token):
        return *self.step(prompt), *self.step(token)


@pytest.mark.parametrize(("mode", "bits"), [("int4-dynamic", 4.5), ("int8-dynamic", 8.5)])
def test_weights_ship_once_and_a_tied_table_has_eight_bits(tmp_path, target, mode, bits):
    model, tokens = Decoder(), torch.randint(1000, (40,))
    dynamic = ({0: torch.export.Dim("length", max=40)}, None)
    program = export(model, (tokens[:20].clone(), tokens[:1].clone()), dynamic)
    library = ingot.compile(program, target, quantize=mode)
    most = 1.1 * (2 * 128 * 1024 * bits + 1000 * 128 * 8.5) / 8 + 8000  # with biases and padding
    assert weight_bytes(library) < most
    for length in (1, 7, 40):
        inputs = tokens[:length], tokens[-1:]
        errors = [error(*pair) for pair in zip(library(*inputs), model(*inputs), strict=True)]
        assert max(errors[::2]) < 0.02 and max(errors[1::2]) < 2 * MODES[mode]
    torch.export.save(program, tmp_path / "m.pt2")
    for other in ("cortex-a76 --features=+i8mm", "x86-64-v4 --features=+avx512vnni"):
        flags = [f"--quantize={mode}", "--target", *other.split()]
        run_ingot("compile", tmp_path / "m.pt2", "-o", tmp_path, *flags)
        assert json.loads((tmp_path / "m.json").read_text())["memory"]["weight_bytes"] < most
