"""The two ways in which x86 without VNNI sums bytes quickly are both exact, whatever the input."""

from itertools import pairwise, zip_longest

import numpy as np
import pytest
import torch

import ingot
from onnx_files import one_node, save
from support import assert_same, export, run_ingot

random = np.random.default_rng(0)
AVX2 = ("--target", "x86-64-v3")


def trained(*shape, spread=20):
    """Mostly small, with a few runs of the extremes along the input channels, which are axis 1."""
    weights = np.clip(random.normal(0, spread, shape).round(), -128, 127).astype(np.int8)
    for extreme in (127, -128):
        weights[random.integers(shape[0]), :8] = extreme
    return weights


def inputs(shape):
    """255 times two large weights is what saturates."""
    extremes = (255 * random.integers(2, size=shape)).astype(np.uint8)
    return [
        np.full(shape, 255, np.uint8),
        extremes,
        random.integers(256, size=shape, dtype=np.uint8),
    ]


def convolution(folder, shape, weights, **attributes):
    given = [inputs(shape)[0], weights, np.uint8(3)]
    path = save(one_node("ConvInteger", given, constants=(1, 2), **attributes), folder)
    rank = len(shape) - 2

    def exact(x):
        ones, function = [1] * rank, getattr(torch, f"conv{rank}d")
        return function(
            torch.tensor(x).double() - 3,
            torch.tensor(weights).double(),
            None,
            attributes.get("strides", ones),
            attributes.get("pads", [0] * rank)[:rank],
            attributes.get("dilations", ones),
            attributes.get("group", 1),
        ).int()

    return path, exact


def assert_exact(model, shape, exact, flags):
    library = ingot.compile(model, target=flags[1], flags=flags[2:])
    for x in inputs(shape):
        assert torch.equal(torch.as_tensor(library(x)), exact(x))


@pytest.mark.parametrize(
    ("shape", "filters", "attributes", "flags"),
    [
        ((1, 32, 13, 14), (44, 32, 3, 3), {"pads": [1] * 4}, AVX2),
        ((1, 68, 42, 23), (48, 68, 3, 3), {"strides": [2, 2]}, AVX2),
        ((2, 64, 150), (32, 32, 3), {"group": 2, "strides": [2]}, AVX2),
        (
            (1, 32, 13, 14),
            (26, 32, 3, 3),
            {"pads": [1] * 4},
            ("--target", "x86-64", "--features", "+ssse3"),
        ),
    ],
)
def test_weights_that_could_saturate_are_set_aside(tmp_path, shape, filters, attributes, flags):
    path, exact = convolution(tmp_path, shape, trained(*filters, spread=14), **attributes)
    loops = run_ingot("inspect", path, "--dump-after", "lower", *flags).stdout
    assert "u8x" in loops and "u16 = load" in loops  # the places of the extra steps
    assert_exact(path, shape, exact, flags)


def test_weights_that_are_all_large_are_widened(tmp_path):
    shape = 1, 32, 9, 9
    path, exact = convolution(tmp_path, shape, trained(16, 32, 1, 1, spread=200))
    assert "u16 = load" not in run_ingot("inspect", path, "--dump-after", "lower", *AVX2).stdout
    assert_exact(path, shape, exact, AVX2)


def with_winograd(path, tile):
    dump = path.parent / "dump"
    run_ingot("inspect", path, "--dump-after", "choose-algorithms", "--dump-to", dump, *AVX2)
    text = (dump / "graph.txt").read_text()
    (dump / "graph.txt").write_text(text.replace("algorithm direct", f"algorithm winograd {tile}"))
    return dump


@pytest.mark.parametrize(
    ("shape", "filters", "attributes", "tile"),
    [
        ((1, 16, 9, 11), (20, 16, 3, 3), {"pads": [1] * 4}, 4),
        ((2, 6, 10, 9), (8, 6, 3, 3), {"strides": [2, 2]}, 2),
        ((1, 8, 40), (8, 8, 5), {"dilations": [2]}, 2),
    ],
)
def test_winograd(tmp_path, shape, filters, attributes, tile):
    path, exact = convolution(tmp_path, shape, trained(*filters, spread=200), **attributes)
    assert_exact(with_winograd(path, tile), shape, exact, AVX2)


def test_winograd_is_refused_where_a_sum_could_wrap(tmp_path):
    weights = random.integers(-128, -125, (2, 256, 3, 3), np.int8)
    path, _ = convolution(tmp_path, (1, 256, 6, 6), weights)
    refused = run_ingot("inspect", with_winograd(path, 4), *AVX2, status=1)
    assert "winograd 4 does not suit" in refused.stderr


@pytest.mark.parametrize(("channels", "size"), [(64, 3), (64, 1), (12, 3)])
def test_our_own_weights_need_no_extra_steps(tmp_path, channels, size):
    torch.manual_seed(0)
    layer, x = torch.nn.Conv2d(channels, 48, size, stride=3), torch.randn(1, channels, 64, 64)
    torch.nn.init.normal_(layer.requires_grad_(False).weight)
    torch.export.save(torch.export.export(layer, (x,)), path := tmp_path / "layer.pt2")
    (tmp_path / "samples").mkdir()
    np.save(tmp_path / "samples" / "x.npy", x)
    flags = *AVX2, "--quantize", "int8", "--calibrate", tmp_path / "samples"
    loops = run_ingot("inspect", path, "--dump-after", "lower", *flags).stdout
    assert "u8x32" in loops and "u16 = load" not in loops
    got, want = ingot.compile(path, target=AVX2[1], flags=list(map(str, flags[2:])))(x), layer(x)
    assert (got - want).norm() < 0.025 * want.norm()


@pytest.mark.parametrize("cpu", ["x86-64", "x86-64-v3"])
def test_results_are_rounded_and_packed_as_the_reference_does(cpu):
    """With even and odd zero points, ragged tiles, and inputs far beyond the samples."""
    torch.manual_seed(0)
    nn, widths = torch.nn, [5, 40, 19, 8, 64, 27, 16, 3]
    steps = [nn.ReLU(), nn.Identity(), nn.Hardtanh(-0.1, 0.3), nn.Identity(), nn.ReLU6()]
    layers = [nn.Conv1d(*pair, 1) for pair in pairwise(widths)]
    model = nn.Sequential(*[x for pair in zip_longest(layers, steps) for x in pair if x])
    x = torch.randn(1, 5, 37)
    program, options = export(model, (x,)), {"quantize": "int8", "calibration": [(x,)]}
    compiled, reference = (ingot.compile(program, t, **options) for t in (cpu, "reference"))
    for given in x, 30 * x, 1e30 * x:
        assert_same(compiled(given), reference(given), 1e-6)
