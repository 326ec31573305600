"""Integer layers on each kind of CPU, around its tile sizes, against TensorFlow Lite Micro."""

import json
import re

import numpy as np
import pytest

import ingot
from c_programs import toolchain
from support import require, run, run_ingot
from tflite_files import NONE, RELU, RELU_6, SAME, VALID, File, assert_alike, micro, options

USUAL = ["native", "cortex-a53", "cortex-m0plus", "cortex-m3", "cortex-m4", "cortex-m55"]
OTHERS = ["x86-64", "cortex-a7", "cortex-a76", "cortex-m33", "rv32imc"]


def convolution(g, x, channels, taps, stride=1, padding=SAME, activation=NONE, reach=4):
    """Depthwise if `channels` is None."""
    _, *sizes, depth = x.shape
    if padding == VALID:
        sizes = [size - tap + 1 for size, tap in zip(sizes, taps, strict=True)]
    y = g.real((1, *(-(-size // stride) for size in sizes), channels or depth), reach)
    if activation != NONE and y.dtype == "int8":
        y = g.tensor(y.shape, y.dtype, y.scale / 2, -128)
    weights = (
        g.weights((channels, *taps, depth), 0) if channels else g.weights((1, *taps, depth), 3)
    )
    table = options("Conv2D" if channels else "DepthwiseConv2D", padding=padding)
    table.strideH = table.strideW = stride
    table.fusedActivationFunction, table.depthMultiplier = activation, 1
    inputs = [x, weights, g.bias(y.shape[3], x, weights)]
    return g.add("CONV_2D" if channels else "DEPTHWISE_CONV_2D", inputs, y, table)


def dense(g, x, channels):
    weights = g.weights((channels, x.shape[1]))
    inputs = [x, weights, g.bias(channels, x, weights)]
    y = g.real((x.shape[0], channels))
    return g.add("FULLY_CONNECTED", inputs, y, options("FullyConnected"))


def products(g):
    """Depths around groups of 4 and 16, and rows and channels around each tile."""
    for rows, depth, channels in [
        (1, 2, 3), (1, 131, 9), (1, 640, 4), (2, 3, 5), (3, 16, 4), (4, 17, 7), (7, 8, 1),
        (9, 42, 6), (5, 300, 18),
    ]:  # fmt: skip
        g.output(dense(g, g.input((rows, depth)), channels))


def block(g):
    """A first layer, depthwise layers with and without a ReLU before them, and a residual sum."""
    x = convolution(g, g.input((1, 9, 13, 3)), 16, (3, 3), activation=RELU)
    y = convolution(g, x, None, (3, 3))
    y = convolution(g, y, 11, (1, 1), activation=RELU)
    y = convolution(g, y, None, (3, 3), activation=RELU_6)
    y = convolution(g, y, 16, (3, 3))
    y = g.add("ADD", [x, y], g.real(x.shape, 6), options("Add"))
    g.output(convolution(g, y, None, (5, 5), 2))


def windows(g):
    """One channel under a tall window, and a long depthwise one."""
    x = convolution(g, g.input((1, 25, 6, 1)), 10, (5, 4), 2, activation=RELU)
    g.output(convolution(g, x, None, (10, 1), padding=VALID))


def scales(g):
    """Sums scaled up or only a little down, so that ties are common, and a dead channel."""
    x = g.input(g.tensor((1, 1, 37, 4), "int8", 1.0, 3))
    for factors in [0.25, 0.5, 0.125, 0.375, 1e-12], [2, 0.75, 0.5, 0.25, 1]:
        data = g.rng.integers(-1, 2, (5, 1, 1, 4))
        weights = g.constant(data, "int8", scale=np.float32(factors))
        bias = g.constant(range(5), scale=weights.scale)
        y = g.tensor((1, 1, 37, 5), "int8", 1.0, -7)
        g.output(g.add("CONV_2D", [x, weights, bias], y, options("Conv2D", strideH=1, strideW=1)))


def layers(dtype, *parts):
    file = File(dtype)
    for part in parts:
        part(file.main)
    return file


def assert_exact(file, folder, cpu, *flags):
    if cpu != "native":
        require(toolchain(cpu)["c_compiler"], "qemu-system-arm")
    library, reference = ingot.compile(file.save(folder), cpu, flags=list(flags)), micro(file)
    for reach in (1, 0.3):
        inputs = file.inputs(reach)
        assert_alike(library, library(*inputs), reference(*inputs))


@pytest.mark.parametrize(
    "cpu", [*USUAL, *(pytest.param(x, marks=pytest.mark.full) for x in OTHERS)]
)
def test_int8_layers_are_exact(tmp_path, cpu):
    assert_exact(layers("int8", products, block, windows, scales), tmp_path, cpu)


@pytest.mark.parametrize("cpu", ["cortex-m4", "cortex-m55"])
def test_int16_activations_are_exact(tmp_path, cpu):
    assert_exact(layers("int16", products, windows), tmp_path, cpu)


def test_one_row_is_widened_in_registers_under_a_limit(tmp_path):
    file = File("int8")
    file.main.output(dense(file.main, dense(file.main, file.main.input((1, 643)), 37), 5))
    assert_exact(file, tmp_path, "cortex-m4", "--ram-limit", "600")


@pytest.mark.parametrize("cpu", ["cortex-m3", "cortex-m55"])
def test_an_integer_model_has_no_float_code(tmp_path, cpu):
    require("llvm-objdump-19", "llvm-nm-19")
    file = layers("int8", windows)
    g = file.main
    x = dense(g, g.input((2, 8)), 5)
    g.show("SOFTMAX", [x], g.fixed(x.shape, 1 / 256, -128), options("Softmax", beta=1.0))
    g.show("LOGISTIC", [x], g.fixed(x.shape, 1 / 256, -128))
    run_ingot("compile", file.save(tmp_path), "-o", tmp_path, "--target", cpu)
    symbols = run("llvm-nm-19", tmp_path / "libmodel.a").stdout
    assert not re.findall(
        r"__aeabi_(?:[fd]\w+|\w+2[fd])\b|__\w+[sd]f\d?\b|\w+_f(?:32|64)\b", symbols
    )
    code = run("llvm-objdump-19", "-d", tmp_path / "libmodel.a").stdout
    assert "mla" in code or "vmlav" in code
    assert not re.findall(r"\bv(?!mov)\w+\.f(?:16|32|64)\b", code)


@pytest.mark.parametrize(
    ("cpu", "most"), [("cortex-m3", 2.3), ("cortex-m4", 1.1), ("cortex-m55", 0.17)]
)
def test_a_tile_stays_in_registers(tmp_path, cpu, most):
    """Spills, or a rescale in scalars, would add a third to the instructions for each product."""
    require(toolchain(cpu)["c_compiler"], "qemu-system-arm")
    file = File("int8")
    file.main.output(convolution(file.main, file.main.input((1, 12, 12, 32)), 32, (3, 3)))
    counted = json.loads(run_ingot("bench", file.save(tmp_path), "--target", cpu, "--json").stdout)
    assert counted["instructions"] < most * 12 * 12 * 32 * 32 * 9
