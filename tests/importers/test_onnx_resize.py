"""Resize, and sizes that are computed in floats, against ONNX Runtime."""

import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from onnx.reference import ReferenceEvaluator

import ingot
from onnx_files import assert_matches_runtime, check_node, exported, one_node, parse, refusal, save
from support import run_ingot

COORDINATES = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
SCALES = [0.3, 1 / 3, 0.5, 0.6, 0.7, 1, 1.05, 1.1, 1.5, 1.7, 2, 75 / 19, 3]


def test_random_resizes(target, tmp_path, full):
    for seed in range(300 if full else 24):
        chance = random.Random(seed)
        x = torch.randn(1, 2, chance.randint(4, 30), chance.randint(4, 30)).numpy()
        options = {
            "mode": chance.choice(["nearest", "nearest", "linear", "cubic"]),
            "coordinate_transformation_mode": chance.choice(COORDINATES),
            "nearest_mode": chance.choice(ROUNDINGS),
        }
        scales = np.float32([1, 1, chance.choice(SCALES), chance.choice(SCALES)])
        sizes = np.int64([1, 2, chance.randint(1, 40), chance.randint(1, 40)])
        inputs = chance.choice([[x, None, scales], [x, None, None, sizes]])
        print(seed, x.shape, inputs[-1], options)
        check_node(tmp_path, target, "Resize", inputs, constants=(2, 3), **options)


@pytest.mark.parametrize(("mode", "dtype"), [("linear", np.uint8), ("cubic", np.int8)])
def test_bytes_are_rounded_once_and_saturate(mode, dtype, target, tmp_path):
    """ONNX Runtime's QOperator files resize their activations as they are."""
    x = np.random.default_rng(0).integers(256, size=(1, 2, 5, 4)).astype(dtype)
    inputs = [x, None, np.float32([1, 1, 2, 2])]
    model = one_node("Resize", inputs, constants=[2], mode=mode)
    reference = ReferenceEvaluator(model)
    (want,) = reference.run(None, {reference.input_names[0]: x})
    got = ingot.compile(save(model, tmp_path), target)(x)
    np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_the_forms_before_opset_11(mode, target, tmp_path):
    x = torch.randn(1, 2, 10, 7).numpy()
    check_node(tmp_path, target, "Upsample", [x], opset=7, mode=mode, scales=[1.0, 1.0, 1.5, 3.0])
    inputs = [x, np.float32([1, 1, 0.7, 1.7])]
    check_node(tmp_path, target, "Resize", inputs, constants=[1], opset=10, mode=mode)


def rounded_up(x):
    height = torch.ceil(torch.as_tensor(x.shape[2]) / 7).long() * 7
    return F.pad(x, (0, 0, 0, height - x.shape[2]))


# The function, its opset, and whether its sizes need no float at run time.
DYNAMIC = {
    "seven tenths": (lambda x: F.interpolate(x, scale_factor=0.7, mode="bilinear"), 17, False),
    "nearly the same": (lambda x: F.interpolate(x, scale_factor=1.05, mode="bicubic"), 17, False),
    "a third, nearest": (lambda x: F.interpolate(x, scale_factor=1 / 3), 17, False),
    "doubled": (lambda x: F.interpolate(x, scale_factor=2), 17, True),
    "to a size": (lambda x: F.interpolate(x, size=(18, 45)), 17, True),
    "scales from shapes": (lambda x: F.interpolate(x, (2 * x.shape[2], 3 * x.shape[3])), 9, True),
    "recomputed": (lambda x: F.interpolate(x, None, 1.5, recompute_scale_factor=True), 17, True),
    "inexact": (lambda x: F.interpolate(x, None, 0.7, recompute_scale_factor=True), 17, False),
    "padded to windows": (rounded_up, 17, True),
}


@pytest.mark.parametrize("name", DYNAMIC)
def test_dynamic_sizes_need_only_the_inputs_bounds(name, target, tmp_path):
    function, opset, is_symbolic = DYNAMIC[name]
    inputs = [(torch.randn(1, 2, n, 43 - n),) for n in range(3, 41)] + [(torch.randn(1, 2, 9, 9),)]
    path = exported(function, inputs[7], tmp_path, [{2: "h", 3: "w"}], opset_version=opset)
    assert_matches_runtime(path, inputs, target, bounds={"h": 40, "w": 40})
    flags = ["--max", "h=40", "--max", "w=40", "--dump-after", "simplify"]
    assert (" read(" not in run_ingot("inspect", path, *flags).stdout) == is_symbolic


def test_a_bound_for_a_size_that_needs_none_is_accepted(tmp_path):
    model = parse("""
        g (float[n] x) => (int64[?] y) <float half = {0.5}> {
          n = Shape (x)  real = Cast <to = 1> (n)  part = Mul (real, half)  m = Cast <to = 7> (part)
          y = Expand (n, m) }""")
    run_ingot("inspect", save(model, tmp_path), "--max", "n=8", "--max", "y=4")


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_antialiasing_from_any_size(mode, target, tmp_path):
    model = parse(f"""
        g (float[1,2,h,w] x) => (float[1,2,5,4] y) <int64[4] sizes = {{1, 2, 5, 4}}> {{
          y = Resize <mode = "{mode}", antialias = 1, exclude_outside = 1> (x, , , sizes) }}""")
    inputs = [(torch.randn(1, 2, *sizes),) for sizes in [(40, 33), (3, 9), (5, 17), (11, 4)]]
    assert_matches_runtime(save(model, tmp_path), inputs, target, bounds={"h": 40, "w": 40})


def test_scales_from_an_input_must_be_bound(tmp_path):
    model = parse("g (float[1,4] x, float[2] s) => (float[?,?] y) { y = Resize (x, , s) }")
    assert "bind it with --constant" in refusal(save(model, tmp_path))
