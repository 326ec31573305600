"""Quantized models stay close to float, run on integers, and agree with the reference evaluator."""

import re

import numpy as np
import pytest
import torch
import torch.ao.quantization.fx._decomposed  # registers the quantized_decomposed operators
from torch import nn

import ingot
from c_programs import toolchain
from support import assert_same, export, require, run, run_ingot


def convolution(inputs, outputs, size, **options):
    norm = nn.BatchNorm2d(outputs)
    for tensor in (norm.weight, norm.running_var):
        nn.init.uniform_(tensor, 0.5, 1.5)
    nn.init.normal_(norm.bias, std=0.2)
    return nn.Sequential(nn.Conv2d(inputs, outputs, size, padding=size // 2, **options), norm)


class Vision(nn.Module):
    """Every step through which tensors should stay int8."""

    def __init__(self):
        super().__init__()
        self.stem = convolution(3, 17, 3)
        self.depthwise = convolution(17, 17, 3, groups=17)
        self.main = convolution(17, 12, 3, stride=2)
        self.shortcut = convolution(17, 12, 1, stride=2)
        self.grouped = convolution(12, 8, 3, groups=4)
        self.head = nn.Linear(20, 10)

    def forward(self, x):
        x = nn.functional.max_pool2d(self.stem(x).relu(), 3, 2, 1)
        x = nn.functional.relu6(self.depthwise(x) + x)
        x = (self.main(x) + self.shortcut(x)).relu()
        x = torch.cat([x, self.grouped(x).relu()], 1)
        return self.head(nn.functional.avg_pool2d(x, 3, 1, 1).mean((2, 3)))


class Text(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(50, 64)
        self.layer = nn.TransformerEncoderLayer(64, 4, 96, activation="gelu", batch_first=True)
        self.recurrent = nn.GRU(64, 32, batch_first=True)

    def forward(self, tokens):
        return self.recurrent(self.layer(self.embedding(tokens)))[0]


class Saved:
    """A model on disk with a folder of samples."""

    def __init__(self, folder, model, make_input):
        self.model = model.eval().requires_grad_(False)
        self.samples = [(make_input(),) for _ in range(8)]
        self.x = make_input()
        self.path, self.calibration = folder / "model.pt2", folder / "samples"
        torch.export.save(export(model, self.samples[0]), self.path)
        self.calibration.mkdir()
        for i, (x,) in enumerate(self.samples):
            np.save(self.calibration / f"{i}.npy", x.numpy())
        self.int8 = ("--quantize=int8", f"--calibrate={self.calibration}")

    def run(self, target, *flags, x=None):
        return ingot.compile(self.path, target, flags=flags)(self.x if x is None else x)

    def error(self, target, *flags):
        want = self.model(self.x)
        return float((self.run(target, *flags) - want).norm() / want.norm())

    def text(self, *flags):
        return run_ingot("inspect", self.path, "--dump-after=quantize", *flags).stdout


@pytest.fixture(scope="module")
def vision(tmp_path_factory):
    torch.manual_seed(0)
    return Saved(tmp_path_factory.mktemp("vision"), Vision(), lambda: torch.randn(2, 3, 14, 13))


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    torch.manual_seed(0)
    return Saved(tmp_path_factory.mktemp("text"), Text(), lambda: torch.randint(50, (2, 7)))


def contraction_types(text):
    return re.findall(r": (\w+)\[.*\] = contract", text)


# Rounding to n bits leaves about 2^-n of a tensor's range, which is a few times its typical size,
# and the errors of several layers add up.
@pytest.mark.parametrize(
    ("flag", "limit"),
    [
        ("--quantize=int8-dynamic", 0.02),
        ("--weights=f16", 0.001),
        ("--weights=int8", 0.02),
        ("--weights=int4", 0.2),
    ],
)
def test_modes_without_samples(vision, text, target, flag, limit):
    assert 0 < vision.error(target, flag) < limit
    assert 0 < text.error(target, flag) < limit


@pytest.mark.parametrize("extra", [(), ("--integer-only",)])
def test_int8_is_close_to_float(vision, text, target, extra):
    assert vision.error(target, *vision.int8, *extra) < 0.03
    assert text.error(target, *text.int8, *extra) < 0.05


@pytest.mark.parametrize("extra", [(), ("--integer-only",)])
@pytest.mark.parametrize("size", [1, 1e4])
def test_int8_matches_the_reference_to_the_last_rounding(vision, target, extra, size):
    x = vision.x * size
    got, want = (vision.run(t, *vision.int8, *extra, x=x) for t in (target, "reference"))
    assert_same(got, want, tolerance=1e-6)  # the last layer's float bias may be added by an FMA


@pytest.fixture(scope="module")
def grouped(tmp_path_factory):
    """Depths that are whole groups for every dot product, and rows and columns that are ragged."""
    torch.manual_seed(0)
    layers = [convolution(3, 32, 3), convolution(32, 32, 3, groups=32), convolution(32, 48, 1)]
    layers += [convolution(48, 21, 3), nn.Conv2d(21, 5, 1, bias=False)]
    model = nn.Sequential(*(nn.Sequential(layer, nn.ReLU()) for layer in layers))
    return Saved(tmp_path_factory.mktemp("grouped"), model, lambda: torch.randn(1, 3, 7, 5))


@pytest.mark.parametrize(
    ("cpu", "flags", "instruction"),
    [
        ("x86-64", [], "pmaddwd"),
        ("cortex-a53", [], "sadalp"),
        ("cortex-a76", [], "sdot"),
        ("cortex-a76", ["--features=+i8mm"], "smmla"),
        ("cortex-a7", [], "vpadal"),
        ("cortex-m3", ["--integer-only"], "mla"),
        ("cortex-m4", ["--integer-only"], "smlad"),
        ("cortex-m55", ["--integer-only"], "vmlava"),
    ],
)
def test_each_dot_product_is_used_and_exact(tmp_path, grouped, cpu, flags, instruction):
    require("llvm-objdump-19", toolchain(cpu)["c_compiler"], "qemu-arm", "qemu-system-arm")
    run_ingot("compile", grouped.path, "-o", tmp_path, "--target", cpu, *grouped.int8, *flags)
    assert instruction in run("llvm-objdump-19", "-d", tmp_path / "libmodel.a").stdout
    rescaling = [flag for flag in flags if flag == "--integer-only"]
    library = ingot.compile(grouped.path, cpu, flags=[*grouped.int8, *flags])
    reference = ingot.compile(grouped.path, "reference", flags=[*grouped.int8, *rescaling])
    for x in grouped.x, grouped.x * 1e4:
        assert torch.equal(library(x), reference(x))


def test_helium_reads_strided_bytes_from_the_right_place(tmp_path):
    require(toolchain("cortex-m55")["c_compiler"], "qemu-system-arm")
    torch.manual_seed(0)
    layers = nn.ConvTranspose2d(17, 5, 1, 2), nn.ReLU6(), nn.Conv2d(5, 3, 4, 2, 1), nn.LeakyReLU()
    saved = Saved(tmp_path, nn.Sequential(*layers), lambda: torch.randn(1, 17, 9, 17))
    flags = *saved.int8, "--integer-only"
    # The last activation stays float, so the results are not equal bit for bit.
    assert_same(saved.run("cortex-m55", *flags), saved.run("reference", *flags))


def test_without_an_fpu_only_the_ends_are_float(vision):
    text = vision.text(*vision.int8, "--target=cortex-m3")
    assert contraction_types(text) == ["i32"] * 6
    between = text[text.index("= contract") : text.rindex("= contract")]
    assert "f32" not in between


def test_narrow_weights_are_stored_narrow(text):
    def weight_bytes(*flags):
        found = re.findall(r"^constant .* [fi](\d+)\[([\d, ]*)\]", text.text(*flags), re.M)
        return sum(int(bits) // 8 * np.prod(eval(f"[{dims}]")) for bits, dims in found)

    whole = weight_bytes()
    for weights, share in [("f16", 0.53), ("int8", 0.3), ("int4", 0.21)]:
        assert weight_bytes(f"--weights={weights}") < share * whole


def test_keep_float(vision):
    kept = vision.text(*vision.int8, "--keep-float=st*", "--keep-float=head")
    assert contraction_types(kept) == ["f32", *["i32"] * 4, "f32"]
    with pytest.raises(ingot.CompileError, match="'tail' matches no layer"):
        ingot.compile(vision.path, "reference", weights="int8", keep_float=["tail"])


def test_spectrum_stays_float(tmp_path):
    class Speech(nn.Module):
        def __init__(self):
            super().__init__()
            self.basis, self.layer = nn.Conv1d(1, 16, 16, 8), nn.Linear(5, 4)
            self.register_buffer("mel", torch.rand(16, 5))

        def forward(self, wave):
            return self.layer((self.basis(wave).square().mT @ self.mel + 1e-6).log()).log_softmax(
                -1
            )

    speech = Saved(tmp_path, Speech(), lambda: torch.randn(1, 1, 64))
    assert contraction_types(speech.text(*speech.int8)) == ["f32", "f32", "i32"]


def test_calibration_from_python(vision):
    library = ingot.compile(vision.path, "reference", quantize="int8", calibration=vision.samples)
    assert torch.equal(library(vision.x), vision.run("reference", *vision.int8))


@pytest.mark.parametrize(
    ("sample", "message"),
    [
        (None, "has no .npy, .npz or .wav files"),
        (np.ones((2, 3, 4), np.float32), r"bad.npy: input 'x' must be float32\[2, 3, 14, 13\]"),
        (np.full((2, 3, 14, 13), np.nan, np.float32), "bad.npy: input 'x' holds NaN"),
        (np.ones((2, 3, 14, 13), np.float32), r"(?s)one constant in every.*in stem\.0"),
    ],
)
def test_bad_samples(vision, tmp_path, sample, message):
    if sample is not None:
        np.save(tmp_path / "bad.npy", sample)
    with pytest.raises(ingot.CompileError, match=message):
        vision.run("reference", "--quantize=int8", f"--calibrate={tmp_path}")


def test_verify_lists_layers_worst_first(vision, target):
    report = run_ingot("verify", vision.path, f"--target={target}", *vision.int8).stdout
    errors, names = zip(*re.findall(r"([\d.]+)% .* layer (\S+)", report), strict=True)
    assert len(names) == 6
    assert {"stem.0", "head"} < set(names)
    assert list(errors) == sorted(errors, key=float, reverse=True)
    assert re.search(r"% .* output ", report)


@pytest.mark.parametrize(("dtype", "zero"), [(torch.int8, -3), (torch.uint8, 120)])
def test_model_that_is_already_quantized(tmp_path, target, dtype, zero):
    ops = torch.ops.quantized_decomposed
    grid = (zero, torch.iinfo(dtype).min, torch.iinfo(dtype).max, dtype)

    class Quantized(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("weight", torch.randint(-127, 128, (5, 3, 3, 3), dtype=torch.int8))
            self.register_buffer("scales", torch.rand(5) / 100)
            self.register_buffer("zeros", torch.zeros(5, dtype=torch.int64))

        def forward(self, x):
            x = ops.dequantize_per_tensor(ops.quantize_per_tensor(x, 0.02, *grid), 0.02, *grid)
            weight = ops.dequantize_per_channel(
                self.weight, self.scales, self.zeros, 0, -127, 127, torch.int8
            )
            return nn.functional.conv2d(x, weight, padding=1)

    saved = Saved(tmp_path, Quantized(), lambda: torch.randn(1, 3, 6, 6))
    assert_same(saved.run(target), saved.model(saved.x))
    assert contraction_types(saved.text()) == ["i32"]
