"""Convolutions, pools and resizes with seeded random options, against eager."""

import random
from functools import partial

import pytest
import torch
import torch.nn.functional as F

import ingot
from support import assert_matches_eager, check, export

CASES_IN_A_MODEL = 8


def numbers(rng, count, low, high):
    return tuple(rng.randint(low, high) for _ in range(count))


def convolution(rng, spatial):
    groups = rng.choice([1, 1, 2, 9])
    inputs, outputs = (rng.choice([1, 1, 2, 5, 17]) for _ in range(2))
    taps = numbers(rng, spatial, 1, 4)
    options = {
        "bias": torch.randn(groups * outputs) if rng.random() < 0.5 else None,
        "stride": numbers(rng, spatial, 1, 3),
        "padding": numbers(rng, spatial, 0, 3),
        "dilation": numbers(rng, spatial, 1, 2),
        "groups": groups,
    }
    if rng.random() < 0.6:
        name, weight = "conv", torch.randn(groups * outputs, inputs, *taps)
    else:
        name, weight = "conv_transpose", torch.randn(groups * inputs, outputs, *taps)
        options["output_padding"] = tuple(rng.randrange(step) for step in options["stride"])
    return groups * inputs, partial(getattr(F, f"{name}{spatial}d"), weight=weight, **options)


def pool(rng, spatial):
    name = rng.choice(["max", "avg", "adaptive_max", "adaptive_avg"])
    options = {"return_indices": rng.random() < 0.5} if name.endswith("max") else {}
    if name.startswith("adaptive"):
        options["output_size"] = numbers(rng, spatial, 1, 9)
    else:
        taps = numbers(rng, spatial, 1, 5)
        options |= {"kernel_size": taps, "stride": numbers(rng, spatial, 1, 4)}
        options |= {
            "padding": [rng.randint(0, k // 2) for k in taps],
            "ceil_mode": rng.random() < 0.5,
        }
    if name == "avg":
        options["count_include_pad"] = rng.random() < 0.5
    return rng.choice([1, 3, 19]), partial(getattr(F, f"{name}_pool{spatial}d"), **options)


def resize(rng, spatial):
    smooth = [["linear"], ["bilinear", "bicubic"], ["trilinear"]][spatial - 1]
    options = {"mode": rng.choice(["nearest", "nearest-exact", *smooth, *smooth])}
    if rng.random() < 0.5:
        options["size"] = numbers(rng, spatial, 1, 24)
    else:
        options["scale_factor"] = [
            rng.choice([0.3, 0.5, 1, 1.04, 1.7, 2, 2.03, 3]) for _ in range(spatial)
        ]
    if options["mode"] in smooth:
        options["align_corners"] = rng.random() < 0.5
        options["antialias"] = spatial == 2 and rng.random() < 0.5
    return rng.choice([1, 3, 19]), partial(F.interpolate, **options)


def random_case(family, rng):
    """A function and an input that eager accepts."""
    while True:
        spatial = rng.choice([1, 2, 2, 3])
        channels, function = family(rng, spatial)
        x = torch.randn(rng.randint(1, 2), channels, *numbers(rng, spatial, 1, 40 // spatial))
        try:
            y = function(x)[0]
        except RuntimeError:
            continue
        # With antialiasing, eager wrongly repeats the first row of a result one pixel wide.
        if y.numel() and not (function.keywords.get("antialias") and y.shape[-1] == 1):
            return function, x


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.full) for seed in range(2, 30))]
)
@pytest.mark.parametrize("family", [convolution, pool, resize])
def test_random_options(family, seed, target):
    rng = random.Random(seed)
    functions, inputs = zip(
        *(random_case(family, rng) for _ in range(CASES_IN_A_MODEL)), strict=True
    )
    print(*functions, [x.shape for x in inputs], sep="\n")
    check(lambda *xs: [f(x) for f, x in zip(functions, xs, strict=True)], inputs, target=target)


def test_complex_layers(target):
    options = {"dtype": torch.complex64}
    layers = torch.nn.Sequential(
        torch.nn.Conv2d(4, 6, (3, 2), stride=(1, 2), padding=1, groups=2, **options),
        torch.nn.ConvTranspose2d(6, 3, 3, stride=2, bias=False, **options),
        torch.nn.Linear(9, 2, **options),
    )
    inputs = (torch.randn(2, 4, 5, 6, **options),)
    check(layers, inputs, target=target)
    decomposed = export(layers, inputs).run_decompositions()
    assert_matches_eager(ingot.compile(decomposed, target), layers, [inputs])


class Deformable(torch.nn.Module):
    def __init__(self, has_mask, **options):
        super().__init__()
        self.has_mask = has_mask
        self.steer = torch.nn.Conv2d(12, 3 * 3 * 6, (3, 2), **options)
        ops = pytest.importorskip("torchvision.ops")
        self.convolution = ops.DeformConv2d(12, 4, (3, 2), groups=2, bias=has_mask, **options)

    def forward(self, x):
        offsets, mask = self.steer(x).split([36, 18], 1)
        return self.convolution(x, 5 * offsets, mask.sigmoid() if self.has_mask else None)


@pytest.mark.parametrize("via", ["export", "capture"])
def test_deformable_convolution(via, target):
    inputs = [(torch.randn(n, 12, 6, width),) for n, width in ((2, 7), (3, 10))]
    check(Deformable(True, padding=1), inputs[0], via=via, target=target)
    model = Deformable(False, stride=(2, 1), padding=(2, 0), dilation=(1, 2))
    sizes = {0: torch.export.Dim.DYNAMIC(max=4), 3: torch.export.Dim.DYNAMIC(min=4, max=10)}
    check(model, *inputs, via=via, dynamic=(sizes,), target=target)
