"""Convolutions, pools and resizes with seeded random options, against eager."""

import random
from functools import partial

import pytest
import torch
import torch.nn.functional as F

from support import check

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
