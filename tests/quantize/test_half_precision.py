"""--precision f16 computes layers in float16 under emulation, and keeps float32 where it must."""

import re
import warnings

import pytest
import torch
from torch import nn

import ingot
from c_programs import COMPATIBILITY
from commands import refusal
from support import assert_same, export, require, run, run_ingot

# A rounding to float16 is off by up to 4.9e-4, and a run of 64 about triples that.
TOLERANCE = 4e-3
CPUS = ["cortex-a76", "cortex-m55"]
QUICK_CPUS = [CPUS[0], pytest.param(CPUS[1], marks=pytest.mark.full)]


@pytest.fixture(autouse=True)
def emulators():
    require("aarch64-linux-gnu-gcc", "qemu-aarch64", "arm-none-eabi-gcc", "qemu-system-arm")


class Module(nn.Module):
    """Applies `function` to its layers and its inputs."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)
        self.requires_grad_(False).eval()

    def forward(self, *inputs):
        return self.function(*self.layers, *inputs)


def save(model, inputs, folder, dynamic=None):
    ingot.capture(model, [inputs], dynamic).save(folder / "m.ingot")
    return folder / "m.ingot"


def halved_layers(path):
    flags = "--target=cortex-a76", "--precision=f16", "--dump-after=quantize"
    text = run_ingot("inspect", path, *flags).stdout
    halves = set(re.findall(r"(%\d+): f16", text))
    return sum(operand in halves for operand in re.findall(r"contract\((%\d+),", text))


def assert_close(model, path, cpu, *input_sets, flags=()):
    library = ingot.compile(path, cpu, precision="f16", flags=flags)
    for inputs in input_sets:
        assert_same(library(*inputs), model(*inputs), TOLERANCE)
    return library


@pytest.mark.parametrize("cpu", CPUS)
def test_convolutions_of_ragged_sizes(cpu, tmp_path):
    model = nn.Sequential(
        *(nn.Conv2d(3, 21, 3, 2, 1), nn.ReLU6(), nn.Conv2d(21, 21, 3, 1, 1, groups=21), nn.ReLU()),
        *(nn.Conv2d(21, 70, 1), nn.SiLU(), nn.Conv2d(70, 13, 3, padding=1), nn.MaxPool2d(2)),
        *(nn.ConvTranspose2d(13, 9, 2, 2), nn.Flatten(), nn.Linear(9 * 6 * 4, 3)),
    ).requires_grad_(False)
    inputs = (torch.randn(1, 3, 13, 9),)
    path = save(model, inputs, tmp_path)
    assert halved_layers(path) == 6
    assert_close(model, path, cpu, inputs)


def test_winograd_multiplies_halves(tmp_path):
    model = nn.Conv2d(96, 96, 3, padding=1).requires_grad_(False)
    inputs = (torch.randn(1, 96, 12, 12),)
    path = save(model, inputs, tmp_path)
    library = assert_close(model, path, CPUS[0], inputs, flags=["--full-winograd"])
    assert "winograd" in str(library.report["steps"])
    assert library.report["memory"]["weight_bytes"] < model.weight.nbytes


@pytest.mark.parametrize("cpu", CPUS)
def test_long_sums_are_widened(cpu, tmp_path):
    """A float16 total would stop growing at 2,048 times its terms, and these also overflow it."""
    model = nn.Linear(20_003, 9).requires_grad_(False)
    model.weight.uniform_(0.05, 0.06)
    rows = ({0: torch.export.Dim("rows", max=5)},)
    path = save(model, (torch.randn(3, 20_003),), tmp_path, rows)
    assert halved_layers(path) == 1
    alike, large = torch.full((1, 20_003), 0.3), torch.rand(5, 20_003) * 200
    assert_close(model, path, cpu, (alike,), (large,))


@pytest.mark.parametrize("cpu", QUICK_CPUS)
def test_norms_masks_and_scores_stay_float32(cpu, tmp_path):
    def block(norm, qkv, out, x, hidden):
        q, k, v = qkv(norm(x)).chunk(3, -1)
        scores = q @ k.mT + hidden * -1e9
        return out(scores.softmax(-1) @ v), (x * x).sum(-1)

    model = Module(block, nn.LayerNorm(32), nn.Linear(32, 96), nn.Linear(32, 32))
    hidden = torch.ones(7, 7).triu(1)
    path = save(model, (torch.randn(7, 32), hidden), tmp_path)
    assert halved_layers(path) == 2
    assert_close(model, path, cpu, (torch.randn(7, 32) * 1e6, hidden))


def power(x):
    return torch.fft.rfft(x).abs() ** 2


@pytest.mark.parametrize(
    "function",
    [
        lambda layer, x: layer(power(torch.cat([x, x[:, 2:]], 1))),
        lambda layer, x: (layer(x) ** 2 + 1e-9).log(),
        lambda layer, x: layer(x.exp()),
        lambda layer, x: (100 * layer(x)).sin(),
        lambda layer, x: layer(x).long(),
    ],
    ids=["spectrum", "logarithm", "exponential", "angle", "rounding"],
)
def test_layers_that_halves_would_spoil(function, tmp_path):
    def both(spared, plain, x):
        return function(spared, x), plain(x)

    model = Module(both, nn.Linear(16, 8), nn.Linear(16, 8))
    assert halved_layers(save(model, (torch.randn(2, 16),), tmp_path)) == 1


@pytest.mark.parametrize("scale", [1e5, 1e-7])
def test_the_example_shows_what_is_out_of_range(scale, tmp_path):
    layers = nn.Linear(16, 16, bias=False), nn.LayerNorm(16, eps=0), nn.Linear(16, 8)
    model, inputs = nn.Sequential(*layers).requires_grad_(False), (torch.randn(4, 16) * scale,)
    with pytest.warns(ingot.CompileWarning, match="leaves 1 of 2 layers in float32"):
        assert_close(model, export(model, inputs), CPUS[0], inputs)


def test_a_loss_that_no_rule_foresees_is_announced(tmp_path):
    def difference(layer, x):
        return layer(x + 0.001) - layer(x)

    path = save(Module(difference, nn.Linear(16, 8)), (torch.randn(4, 16) * 4,), tmp_path)
    said = run_ingot("compile", path, "-o", tmp_path, "--target=cortex-a55", "--precision=f16")
    assert "--precision f16 changes output" in said.stderr


def test_a_tied_table_ships_once(tmp_path):
    table = nn.Embedding(2000, 32)
    model, inputs = Module(lambda t, ids: t(ids) @ t.weight.T, table), (torch.tensor([3, 1999]),)
    with warnings.catch_warnings():
        warnings.simplefilter("error", ingot.CompileWarning)
        library = assert_close(model, save(model, inputs, tmp_path), CPUS[0], inputs)
    assert library.report["memory"]["weight_bytes"] < 0.55 * table.weight.nbytes


def test_the_commands(tmp_path):
    require("llvm-objdump-19")
    model = COMPATIBILITY / "half" / "layers.ir"
    flags = (COMPATIBILITY / "half" / "flags.txt").read_text().split()

    def listing(*flags):
        run_ingot("compile", model, "-o", tmp_path, *flags)
        return run("llvm-objdump-19", "-d", tmp_path / "liblayers.a").stdout

    assert re.search(r"fmla\tv\d+\.8h", listing(*flags))
    assert not re.search(r"fmla\tv\d+\.8h", listing("--target=cortex-a76"))
    both = "--precision=f16", "--target=cortex-a53,cortex-a76"
    assert "8h" in listing(*both)
    assert "cortex-a53 lacks" in run_ingot("inspect", model, *both).stderr
    assert "8h" in listing("--precision=f16", "--triple=aarch64-linux-gnu", "--cpu=neoverse-n1")

    printed = run_ingot("verify", model, *flags).stdout
    operands, compiled = map(float, re.findall(r"([\d.]+)% +[\d.]+ +output y", printed))
    assert 0 < operands <= compiled < 100 * TOLERANCE

    for cpu in "x86-64-v3", "cortex-a72", "cortex-m4":
        said = refusal("compile", model, "-o", tmp_path, "--precision=f16", "--target", cpu)
        assert f"half-precision arithmetic, which {cpu} lacks" in said
    assert "f32 or f16" in refusal("compile", model, "--precision=half", status=2)
    assert "no --precision" in refusal("compile", model, *flags, "--emit=c", status=2)
