"""Where floats are slow, what lies between int8 layers stays in integers too."""

import copy
import re

import numpy as np
import pytest
import torch
from integer_models import Calibrated, relative_error, through_ports
from torch import nn
from torch.nn import functional

import ingot
from c_programs import toolchain
from commands import refusal
from support import require, run, run_ingot


class Between(nn.Module):
    """A function between two layers. The last has no bias, which would hide an error."""

    def __init__(self, function, gain=3):
        super().__init__()
        self.first, self.function, self.last = nn.Linear(8, 24), function, nn.Linear(24, 6, False)
        self.first.weight.data *= gain

    def forward(self, x):
        return self.last(self.function(self.first(x)))


class Recurrent(nn.Module):
    def __init__(self, kind, **options):
        super().__init__()
        self.layers = kind(8, 16, batch_first=True, **options)
        self.last = nn.Linear(16 * (1 + self.layers.bidirectional), 6, False)

    def forward(self, x):
        return self.last(self.layers(x)[0])


def softmax_by_hand(x):
    weights = (x - x.amax(-1, keepdim=True)).exp()
    return weights / weights.sum(-1, keepdim=True)


def transformer(**options):
    layer = nn.TransformerEncoderLayer(24, 3, 32, activation="gelu", batch_first=True, **options)
    return Between(layer, gain=1)


MODELS = {
    "silu": lambda: Between(functional.silu),
    "gelu": lambda: Between(nn.GELU("tanh")),
    "saturated_sigmoid": lambda: Between(torch.sigmoid, gain=20),
    "unnamed_curve": lambda: Between(lambda x: x + x.sin().square() - functional.hardswish(x) / 3),
    "gate": lambda: Between(lambda x: (1 - x.flip(-1).sigmoid().roll(1, -1)) * x),
    "larger_of_two": lambda: Between(lambda x: torch.maximum(x, -x.flip(-1))),
    "softmax": lambda: Between(nn.Softmax(-1), gain=1),
    "softmax_by_hand": lambda: Between(softmax_by_hand, gain=1),
    "log_softmax": lambda: Between(nn.LogSoftmax(-1)),
    "rms_norm": lambda: Between(nn.RMSNorm(24, eps=1e-6)),
    "transformer": transformer,
    "gru": lambda: Recurrent(nn.GRU, num_layers=2),
    "lstm": lambda: Recurrent(nn.LSTM, bidirectional=True),
    "rnn": lambda: Recurrent(nn.RNN),
}


def calibrated(folder, name):
    torch.manual_seed(0)
    return Calibrated(folder, MODELS[name](), lambda: torch.rand(2, 10, 8) * 2 - 1)


# Each tensor in int8 is about 1% off, and a model has three to ten of them in a row.
@pytest.mark.parametrize("name", MODELS)
def test_no_float_is_left(tmp_path, name):
    case = calibrated(tmp_path, name)
    assert case.float_steps("--integer-io") == set()
    x = case.make_input()
    got = through_ports(case.compile("reference", "--integer-io"), x)
    assert relative_error(got, case.model(x)) < 0.035


def test_a_table_is_checked_between_knots_that_are_both_far_from_the_samples(tmp_path):
    """Scores that are nearly alike keep the logarithm of their sum small, and of one size."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 5), nn.LogSoftmax(-1))
    case = Calibrated(tmp_path, model, lambda: torch.randn(2, 8) / 4)
    x = case.make_input()
    assert relative_error(case.compile("reference", "--integer-only")(x), model(x)) < 0.01


class Everything(nn.Module):
    def __init__(self):
        super().__init__()
        self.recurrent, self.mixer = Recurrent(nn.GRU), Between(nn.LayerNorm(24))

    def forward(self, x):
        return (functional.silu(self.recurrent(x)) * self.mixer(x)).softmax(-1)


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("everything")
    return Calibrated(folder, Everything(), lambda: torch.randn(1, 5, 8))


@pytest.mark.parametrize(
    "cpu",
    ["native", "cortex-m3", "cortex-m55"]
    + [pytest.param(cpu, marks=pytest.mark.full) for cpu in ("cortex-m0plus", "cortex-a53")],
)
def test_compiled_code_agrees_with_the_reference_exactly(everything, cpu):
    if cpu != "native":
        require(toolchain(cpu)["c_compiler"], "qemu-system-arm", "qemu-aarch64")
    library, reference = (everything.compile(t, "--integer-only") for t in (cpu, "reference"))
    for size in 1, 1e-3, 1e6:
        x = everything.make_input() * size
        assert torch.equal(library(x), reference(x))


def test_integer_ports_have_scales_and_link_no_float_code(everything, tmp_path):
    require("llvm-nm-19")
    flags = *everything.int8, "--integer-io"
    run_ingot("compile", everything.path, "-o", tmp_path, "--target=cortex-m3", *flags)
    called = run("llvm-nm-19", "--undefined-only", tmp_path / "libmodel.a").stdout
    assert not re.findall(r"__aeabi_(?:[fd]\w+|\w+2[fd])\b", called)
    header = (tmp_path / "model.h").read_text()
    port = everything.compile("reference", "--integer-io").inputs[0]
    assert np.float32(re.search(r"MODEL_X_SCALE +\(?([\d.e+-]+)", header)[1]) == port.scale
    assert int(re.search(r"MODEL_X_ZERO_POINT +\(?(-?\d+)", header)[1]) == port.zero_point


def test_integer_ports_take_files_of_floats_or_of_integers(everything, tmp_path):
    x, port = everything.make_input(), everything.compile("reference", "--integer-io").inputs[0]
    integers = (x.double() / port.scale + port.zero_point).round().clamp(-128, 127).to(torch.int8)
    reports = []
    for array in x, integers:
        np.save(tmp_path / "x.npy", array.numpy())
        flags = *everything.int8, "--integer-io", "--reference", "--input", tmp_path / "x.npy"
        reports.append(run_ingot("verify", everything.path, *flags).stdout)
    assert reports[0] == reports[1]
    assert 0 < float(re.search(r"([\d.]+)% .* output", reports[0])[1]) < 3


def test_integer_ports_are_refused_with_the_reason(tmp_path):
    case = Calibrated(tmp_path, Between(torch.relu).double(), lambda: torch.randn(3, 8).double())
    assert "needs --quantize int8" in refusal("inspect", case.path, "--integer-io", status=2)
    assert "input 'x' is float64[3, 8]" in refusal("inspect", case.path, *case.int8, "--integer-io")


class Cell(nn.Module):
    """Written by hand, with a memory that fades slowly and so gathers every rounding."""

    def __init__(self):
        super().__init__()
        self.gates, self.last = nn.Linear(8 + 16, 48), nn.Linear(16, 6, False)
        self.register_buffer("hidden", torch.zeros(1, 16))
        self.register_buffer("memory", torch.zeros(1, 16))

    def forward(self, x):
        keep, new, show = self.gates(torch.cat([x, self.hidden], 1)).chunk(3, 1)
        keep = (keep + 5).sigmoid()
        self.memory = keep * self.memory + (1 - keep) * 8 * new.tanh()
        self.hidden = show.sigmoid() * self.memory.tanh()
        return self.last(self.hidden)


def test_cell_with_state_keeps_its_precision_over_many_calls(tmp_path):
    torch.manual_seed(0)
    cell = Cell()
    eager = copy.deepcopy(cell).requires_grad_(False)
    case = Calibrated(tmp_path, cell, lambda: torch.randn(1, 8), samples=400, captured=True)
    assert case.float_steps("--integer-io") == set()
    library = case.compile("reference", "--integer-io")
    inputs = [case.make_input() for _ in range(400)]
    got, want = [through_ports(library, x) for x in inputs], [eager(x) for x in inputs]
    assert relative_error(torch.cat(got[300:]), torch.cat(want[300:])) < 0.035


@pytest.mark.parametrize("hidden", [-1e4, -1e9, float("-inf")])
def test_a_mask_does_not_drown_the_scores(tmp_path, hidden):
    torch.manual_seed(0)
    mask = torch.zeros(24).index_fill(0, torch.arange(0, 24, 2), hidden)
    model = Between(lambda x: (x + mask).softmax(-1), gain=1)
    case = Calibrated(tmp_path, model, lambda: torch.rand(20, 8) * 2 - 1)
    x = case.make_input()
    assert relative_error(case.compile("reference", "--integer-only")(x), model(x)) < 0.02


def test_outputs_far_beyond_the_samples_stay_right(tmp_path):
    """A curve that is read as a float is as good as the layer before it, and never wraps."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 24), nn.Tanh())
    case = Calibrated(tmp_path, model, lambda: torch.randn(20, 8))
    floats, integers = case.compile("reference"), case.compile("reference", "--integer-only")
    assert "tanh" not in case.float_steps("--target=cortex-m4")
    for size in 0.01, 1, 1e30:
        x = case.make_input() * size
        assert (integers(x) - floats(x)).abs().max() < 0.01


def test_keep_float_covers_what_has_no_weights(tmp_path):
    case = Calibrated(tmp_path, Between(nn.Softmax(-1)), lambda: torch.randn(5, 8))
    assert "exp" in case.float_steps("--integer-only", "--keep-float=function")


def test_pixels_reach_the_first_layer_without_a_float(tmp_path):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 4, 1, bias=False))
    case = Calibrated(tmp_path, model, lambda: torch.rand(1, 3, 9, 7))
    pixels = torch.randint(256, (1, 9, 7, 3), dtype=torch.uint8)
    for sample in (tmp_path / "samples").iterdir():
        np.save(sample, torch.randint(256, (1, 9, 7, 3), dtype=torch.uint8).numpy())
    flags = "--integer-io", "--uint8-input=input", "--mean=0.4,0.5,0.6", "--std=0.25"
    assert case.float_steps(*flags) == set()
    library = case.compile("reference", *flags)
    port = library.outputs[0]
    want = model(((pixels / 255 - torch.tensor([0.4, 0.5, 0.6])) / 0.25).permute(0, 3, 1, 2))
    assert relative_error((library(pixels).float() - port.zero_point) * port.scale, want) < 0.02


def test_the_grids_do_not_depend_on_what_ran_the_samples(tmp_path):
    """Few samples go through the evaluator, and many through compiled code."""

    class Wandering(nn.Module):
        def __init__(self):
            super().__init__()
            self.up, self.down = nn.Linear(64, 64), nn.Linear(64, 64)
            self.recurrent = nn.RNN(64, 64)
            self.register_buffer("last", torch.zeros(64))

        def forward(self, x):
            y = self.up(x).relu() if x[0, 0] > 0 else self.down(x) + self.last
            self.last = x[-1] * 3
            return self.recurrent(y)[0]

    torch.manual_seed(0)
    signals = [torch.randn(length, 64) for length in (30, 50, 40)]
    for signal, sign in zip(signals, (1, -1, 1), strict=True):
        signal[0, 0] = sign
    dynamic = ({0: torch.export.Dim("time", max=64)},)
    path = tmp_path / "model.ingot"
    model = Wandering().eval().requires_grad_(False)
    ingot.capture(model, [(x,) for x in signals], dynamic_shapes=dynamic).save(path)
    texts = []
    for repeats in 1, 64:
        folder = tmp_path / str(repeats)
        folder.mkdir()
        for i, x in enumerate(signals * repeats):
            np.save(folder / f"{i:03}.npy", x.numpy())
        flags = "--quantize=int8", f"--calibrate={folder}", "--target=cortex-m3", "--time-passes"
        done = run_ingot("inspect", path, "--dump-after=quantize", *flags)
        assert ("compile for calibration" in done.stderr) == (repeats > 1)
        texts.append(done.stdout)
    assert texts[0].count("= contract") == len(re.findall(r": i32\[.*= contract", texts[0])) == 4
    assert texts[0] == texts[1]
