"""Each family of TensorFlow Lite's operators as one file, in each type that it has."""

import numpy as np
import pytest
from flatbuffers import flexbuffers

from tflite_files import (
    NONE,
    RELU,
    RELU_1,
    RELU_6,
    SAME,
    VALID,
    File,
    add_lstm,
    check,
    lite,
    options,
)


def window(table, padding, stride, **fields):
    return options(table, padding=padding, strideH=stride[0], strideW=stride[1], **fields)


def convolutions(g):
    x = g.input((2, 7, 9, 6))
    for name, taps, shape, padding, stride, dilation, activation in [
        ("CONV_2D", (5, 3, 3, 6), (2, 4, 5, 5), SAME, (2, 2), 1, NONE),
        ("CONV_2D", (4, 2, 3, 3), (2, 5, 5, 4), VALID, (1, 1), 2, RELU_6),
        ("DEPTHWISE_CONV_2D", (1, 3, 3, 6), (2, 7, 9, 6), SAME, (1, 1), 1, RELU),
        ("DEPTHWISE_CONV_2D", (1, 4, 2, 12), (2, 7, 3, 12), SAME, (1, 3), 2, RELU_1),
    ]:
        is_dense = name == "CONV_2D"
        weights = g.weights(taps, 0 if is_dense else 3)
        table = window("Conv2D" if is_dense else "DepthwiseConv2D", padding, stride)
        table.dilationHFactor = table.dilationWFactor = dilation
        table.fusedActivationFunction, table.depthMultiplier = activation, shape[3] // 6
        g.show(name, [x, weights, g.bias(shape[3], x, weights)], g.real(shape, 8), table)
    for taps, shape, padding, stride in [
        ((3, 3, 3, 6), (2, 14, 18, 3), SAME, (2, 2)),
        ((2, 4, 2, 6), (2, 10, 26, 2), VALID, (1, 3)),
    ]:
        weights = g.weights(taps, 0)
        unread = g.input(g.tensor((4,), "int32"))
        inputs = [shape if padding == SAME else unread, weights, x, g.bias(shape[3], x, weights)]
        g.show("TRANSPOSE_CONV", inputs, g.real(shape), window("TransposeConv", padding, stride))


def products(g):
    x = g.input((2, 3, 20))
    weights = g.weights((7, 20))
    table = options("FullyConnected", fusedActivationFunction=RELU)
    g.show("FULLY_CONNECTED", [x, weights, g.bias(7, x, weights)], g.real((6, 7)), table)
    table = options("FullyConnected", keepNumDims=True)
    g.show("FULLY_CONNECTED", [x, g.weights((9, 20), 0), None], g.real((2, 3, 9), 8), table)
    weights = g.weights((5, 60), 0)
    bias = g.bias(5, x, weights, "int32")
    g.show("FULLY_CONNECTED", [x, weights, bias], g.real((2, 5), 8), options("FullyConnected"))
    y = g.input((1, 20, 4))
    g.show("BATCH_MATMUL", [x, y], g.real((2, 3, 4), 60), options("BatchMatMul"))
    g.show("BATCH_MATMUL", [x, x], g.real((2, 3, 3), 99), options("BatchMatMul", adjY=True))
    g.show("BATCH_MATMUL", [y, y], g.real((1, 4, 4), 99), options("BatchMatMul", adjX=True))


def pools(g):
    x = g.input((1, 7, 8, 5))
    for name in ["AVERAGE_POOL_2D", "MAX_POOL_2D"] + ["L2_POOL_2D"] * (g.dtype == "float32"):
        for taps, padding, stride, shape, activation in [
            ((3, 2), SAME, (2, 3), (1, 4, 3, 5), NONE),
            ((2, 2), VALID, (2, 2), (1, 3, 4, 5), RELU_1),
            ((7, 8), VALID, (1, 1), (1, 1, 1, 5), NONE),
        ]:
            table = window("Pool2D", padding, stride, fusedActivationFunction=activation)
            table.filterHeight, table.filterWidth = taps
            g.show(name, [x], g.like(x, shape), table)
    for name, table in [("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor")] + [
        ("RESIZE_BILINEAR", "ResizeBilinear")
    ] * (g.dtype != "int16"):
        for size, corners, centres in [((14, 16), 0, 0), ((10, 5), 1, 0), ((41, 22), 0, 1)]:
            fields = options(table, alignCorners=corners, halfPixelCenters=centres)
            g.show(name, [x, size], g.like(x, (1, *size, 5)), fields)


def arithmetic(g):
    x, y, row = g.input((3, 5, 16)), g.input((3, 5, 16)), g.input((5, 1))
    for other, activation in [(y, NONE), (row, RELU_6)]:
        for name in ("Add", "Sub", "Mul"):
            table = options(name, fusedActivationFunction=activation)
            g.show(name.upper(), [x, other], g.real(x.shape, 7), table)
    g.show("SQUARED_DIFFERENCE", [x, row], g.real(x.shape, 40))
    same = g.input(g.like(x))
    g.show("MAXIMUM", [x, same], g.like(x))
    g.show("MINIMUM", [x, same], g.like(x))
    mask = g.input(g.tensor((5, 16), "bool"))
    g.show("SELECT_V2", [mask, x, same], g.like(x))
    if g.dtype == "int16":
        return
    g.show("ADD_N", [x, same, x], g.real(x.shape, 9))
    # Quotients far below a step are left out: TensorFlow Lite Micro shifts those by 32 or more.
    divisor = np.r_[-8:0, 1:9] * 13
    divisor = g.constant(divisor, g.dtype, scale=None if g.dtype == "float32" else 0.02)
    g.show("DIV", [x, divisor], g.real(x.shape, 3), options("Div"))
    names = ["EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"]
    tests = [g.show(name, [x, y], g.tensor(x.shape, "bool")) for name in names]
    g.show("LOGICAL_AND", [tests[2], mask], g.like(tests[0]))
    g.show("LOGICAL_OR", [tests[4], mask], g.like(tests[0]))
    g.show("LOGICAL_NOT", [mask], g.like(mask))
    g.show("REDUCE_ALL", [tests[3], [0]], g.like(mask), options("Reducer"))
    if g.dtype == "float32":
        g.show("FLOOR_DIV", [x, divisor], g.like(x))
        g.show("FLOOR_MOD", [x, row], g.like(x))


def activations(g):
    x = g.input(g.real((4, 500), 9))
    lowest, steps = (-128, 256) if g.dtype == "int8" else (0, 32768)
    g.show("LOGISTIC", [x], g.fixed(x.shape, 1 / steps, lowest))
    g.show("TANH", [x], g.fixed(x.shape, 1 / 128 if g.dtype == "int8" else 1 / steps))
    g.show("RELU", [x], g.real(x.shape, 7))
    g.show("RELU6", [x], g.like(x))
    g.show("ABS", [x], g.real(x.shape, 11))
    for alpha in (0.2, -1.5):
        g.show("LEAKY_RELU", [x], g.real(x.shape, 8), options("LeakyRelu", alpha=alpha))
    g.show("PRELU", [x, g.weights((1, 500))], g.real(x.shape, 5))
    for scores, beta in [(x, 1.0), (g.input((2, 7)), 0.6)]:
        y = g.fixed(scores.shape, 1 / steps, lowest)
        g.show("SOFTMAX", [scores], y, options("Softmax", beta=beta))
        if g.dtype != "int16":
            g.show("LOG_SOFTMAX", [scores], g.fixed(scores.shape, 1 / 16, 127))
    if g.dtype == "int16":
        g.show("RSQRT", [g.add("ABS", [x], g.like(x))], g.real(x.shape))
        for power, name in [(12, "LOGISTIC"), (11, "TANH")]:
            g.show(name, [g.input(g.fixed((300,), 2.0**-power))], g.fixed((300,), 1 / steps))
        return
    g.show("ELU", [x], g.real(x.shape, 3))
    for each in (x, g.input(g.real((999,), 1)), g.input(g.real((999,), 500))):
        g.show("HARD_SWISH", [each], g.like(each))
    positive = g.add("ABS", [x], g.fixed(x.shape, 0.04, -128))
    g.show("RSQRT", [positive], g.fixed(x.shape, 0.02, -128))
    if g.dtype == "int8":
        y = g.tensor(x.shape, "int16", 2.0**-16, -32768)
        g.show("SOFTMAX", [x], y, options("Softmax", beta=1.0))
        return
    for name in ["SIN", "COS", "EXP", "NEG", "SQUARE", "FLOOR", "CEIL", "ROUND"]:
        g.show(name, [x], g.like(x))
    g.show("LOG", [positive], g.like(x))
    g.show("SQRT", [positive], g.like(x))


def reductions(g):
    x = g.input((2, 5, 7, 6))
    for axes, keeps, shape in [([1, 2], True, (2, 1, 1, 6)), ([-1], False, (2, 5, 7))]:
        table = options("Reducer", keepDims=keeps)
        g.show("MEAN", [x, axes], g.real(shape, 1.5), table)
        g.show("SUM", [x, axes], g.real(shape, 30), table)
        if g.dtype != "int16":
            g.show("REDUCE_MAX", [x, axes], g.like(x, shape), table)
            g.show("REDUCE_MIN", [x, axes], g.like(x, shape), table)
    if g.dtype == "int16":
        return
    for name in ("ArgMax", "ArgMin"):
        y = g.tensor((2, 5, 6), "int32")
        g.show(f"ARG_{name[3:].upper()}", [x, 2], y, options(name, outputType=2))
    for flag in (False, True):
        table = options("Cumsum", exclusive=flag, reverse=flag)
        g.show("CUMSUM", [x, 1], g.real(x.shape, 12), table)
    g.show("L2_NORMALIZATION", [x], g.fixed(x.shape, 1 / 128), options("L2Norm"))


def movements(g):
    x = g.input((1, 4, 6, 8))

    def show(name, inputs, shape, table=None):
        return g.show(name, inputs, g.like(x, shape), table)

    flat = show("RESHAPE", [x, [-1, 8]], (24, 8))
    show("RESHAPE", [x], (6, 32), options("Reshape", newShape=[6, -1]))
    show("RESHAPE", [x, g.input(g.tensor((2,), "int32"))], (2, 96))
    show("SQUEEZE", [x], (4, 6, 8), options("Squeeze"))
    show("EXPAND_DIMS", [flat, -1], (24, 8, 1))
    show("TRANSPOSE", [x, [0, 3, 1, 2]], (1, 8, 4, 6))
    show("REVERSE_V2", [x, [1, 2]], x.shape)
    show("CONCATENATION", [x, x], (1, 4, 12, 8), options("Concatenation", axis=-2))
    show("PACK", [flat, flat], (24, 2, 8), options("Pack", valuesCount=2, axis=1))
    show("PAD", [x, [[0, 0], [1, 2], [0, 1], [2, 0]]], (1, 7, 7, 10))
    filler = g.like(x, (), data=np.array(5, g.dtype))
    show("PADV2", [flat, [[1, 0], [0, 3]], filler], (25, 11))
    show("SLICE", [x, [0, 1, 2, 0], [1, 2, -1, 3]], (1, 2, 4, 3))
    table = options("StridedSlice", beginMask=1, endMask=4, shrinkAxisMask=2)
    show("STRIDED_SLICE", [x, [0, -1, 4, 1], [1, 0, 0, 99], [1, 1, -2, 3]], (1, 3, 3), table)
    show("BROADCAST_TO", [flat, [2, 24, 8]], (2, 24, 8))
    start = g.input(g.tensor((2,), "int32"))
    show("DYNAMIC_UPDATE_SLICE", [flat, g.input(g.like(x, (3, 7))), start], (24, 8))
    g.show("SPLIT", [3, x], [g.like(x, (1, 4, 6, 4)) for _ in "ab"], options("Split", numSplits=2))
    parts = [g.like(x, (size, 8)) for size in (5, 19)]
    g.show("SPLIT_V", [flat, [5, 19], 0], parts, options("SplitV", numSplits=2))
    g.show("UNPACK", [x], [g.like(x, (1, 6, 8)) for _ in "abcd"], options("Unpack", num=4, axis=1))
    if g.dtype == "int16":
        return
    for mode in (0, 1):
        show("MIRROR_PAD", [flat, [[2, 1], [0, 7]]], (27, 15), options("MirrorPad", mode=mode))
    show("SPACE_TO_DEPTH", [x], (1, 2, 3, 32), options("SpaceToDepth", blockSize=2))
    show("DEPTH_TO_SPACE", [x], (1, 8, 12, 2), options("DepthToSpace", blockSize=2))
    blocks = show("SPACE_TO_BATCH_ND", [x, [2, 3], [[0, 0], [0, 0]]], (6, 2, 2, 8))
    show("BATCH_TO_SPACE_ND", [blocks, [2, 3], [[1, 0], [2, 1]]], (1, 3, 3, 8))
    show("GATHER", [x, start], (1, 4, 2, 8), options("Gather", axis=2))
    show("GATHER", [x, [[3, 0, 1]]], (1, 4, 6, 3), options("Gather", axis=3, batchDims=1))
    show("GATHER_ND", [x, [[0, 3], [0, 1]]], (2, 6, 8))
    show("EMBEDDING_LOOKUP", [start, flat], (2, 8))
    show("FILL", [[2, 3], filler], (2, 3))
    show("ZEROS_LIKE", [flat], (24, 8))
    shape = g.show("SHAPE", [x], g.tensor((4,), "int32"), options("Shape", outType=2))
    g.show("BROADCAST_ARGS", [shape, [5, 1, 1, 1]], g.like(shape))


def conversions(g):
    floats = g.input(g.tensor((600,), "float32"))
    x = g.show("QUANTIZE", [floats], g.real((600,), 3))
    g.show("DEQUANTIZE", [x], g.like(floats))
    for dtype, scale in [("int8", 0.03), ("int16", 1e-4), ("int32", 1e-6)]:
        g.show("QUANTIZE", [x], g.tensor(x.shape, dtype, scale, 3 * (dtype == "int8")))
    g.show("CAST", [floats], g.tensor(x.shape, "int32"))
    g.show("CAST", [x], g.like(floats))
    ties = g.add("CAST", [x], g.like(floats))
    g.show("QUANTIZE", [ties], g.tensor(x.shape, g.dtype, 2.0))
    if g.dtype == "int8":
        pixels = g.input(g.tensor((600,), "uint8", 0.5, 128))
        g.show("QUANTIZE", [pixels], g.tensor(x.shape, "int8", 0.5, 0))
        g.show("QUANTIZE", [x], g.tensor(x.shape, "uint8", 0.05, 100))


def recurrences(g):
    add_lstm(g, g.input((2, 5, 6)), 7, time_major=False)
    add_lstm(g, g.input((1, 2, 9)), 4, time_major=True)
    x = g.input((2, 10))
    for kept in {"float32": ["float32"], "int8": ["int8", "int16"], "int16": []}[g.dtype]:
        scale = {"int8": 0.07, "int16": 3e-4}.get(kept)
        state = g.tensor((2, 4 * 6), kept, scale, 5 * (kept == "int8"), isVariable=True)
        times = g.weights((6, 4), dtype=kept)
        bias = g.bias(3, state, times, "int32")
        table = options("SVDF", rank=2, fusedActivationFunction=RELU)
        g.show("SVDF", [x, g.weights((6, 10)), times, bias, state], g.real((2, 3), 9), table)


pytestmark = pytest.mark.filterwarnings("ignore:(?s).*once too often")
FAMILIES = [
    convolutions,
    products,
    pools,
    arithmetic,
    activations,
    reductions,
    movements,
    conversions,
    recurrences,
]
CASES = [
    (family, dtype)
    for family in FAMILIES
    for dtype in ("int8", "int16", "float32")
    if (family, dtype) != (conversions, "float32")
]


def file_of(family, dtype, seed=0):
    file = File(dtype, seed)
    family(file.main)
    return file


@pytest.mark.parametrize(("family", "dtype"), CASES)
def test_family(family, dtype, target, tmp_path):
    check(file_of(family, dtype), tmp_path, target)


@pytest.mark.full
@pytest.mark.parametrize("cpu", ["cortex-a53", "cortex-m3", "cortex-m4", "cortex-m55"])
@pytest.mark.parametrize(("family", "dtype"), CASES)
def test_family_on_arm(family, dtype, cpu, tmp_path):
    check(file_of(family, dtype, seed=1), tmp_path, cpu)


@pytest.mark.parametrize(("family", "dtype"), [case for case in CASES if case[1] != "float32"])
def test_other_scales(family, dtype, full, tmp_path):
    for seed in range(2, 40 if full else 3):
        check(file_of(family, dtype, seed), tmp_path, "reference")


@pytest.mark.parametrize("is_regular", [False, True])
def test_detection(is_regular, target, tmp_path):
    file = File()
    g = file.main
    anchors = np.c_[g.rng.uniform(0, 1, (60, 2)), g.rng.uniform(0.3, 0.6, (60, 2))]
    settings = {"max_detections": 6, "max_classes_per_detection": 1, "detections_per_class": 3}
    settings |= {"use_regular_nms": is_regular, "num_classes": 3, "nms_iou_threshold": 0.4}
    settings |= {"nms_score_threshold": 0.39 if is_regular else 0.0}
    settings |= {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 6.0}
    inputs = [g.input((1, 60, 4)), g.input((1, 60, 4)), g.constant(anchors, "float32")]
    outputs = [g.real(shape) for shape in [(1, 6, 4), (1, 6), (1, 6), (1,)]]
    g.show("TFLite_Detection_PostProcess", inputs, outputs, custom=flexbuffers.Dumps(settings))
    check(file, tmp_path, target)


@pytest.mark.parametrize(("length", "clamps"), [(64, False), (128, True)])
def test_audio_front_end(length, clamps, target, tmp_path):
    file = File("int16")
    g, bins = file.main, length // 2 + 1

    def show(name, inputs, outputs, **settings):
        return g.show(f"Signal{name}", inputs, outputs, custom=flexbuffers.Dumps(settings))

    x, channels = g.input(g.tensor((60,), "int16")), lambda dtype="uint32": g.tensor((7,), dtype)
    window = g.constant(np.hanning(60) * (9000 if clamps else 4096), "int16")
    x = show("Window", [x, window], g.like(x), shift=12)
    x, bits = show("FftAutoScale", [x], [g.like(x), g.tensor((), "int32")])
    x = show("Rfft", [x], g.like(x, (2 * bins,)), T=7, fft_length=length)
    x = show("Energy", [x], g.tensor((bins,), "uint32"), start_index=0, end_index=bins)
    bank = [*g.rng.integers(0, 4097, (2, 32)), np.arange(8) * 4, np.arange(8) * 3, [4, 6, 0, 2] * 2]
    bank = [g.constant(part, "int16") for part in bank]
    x = show("FilterBank", [x, *bank], channels("uint64"), num_channels=7)
    x = show("FilterBankSquareRoot", [x, bits], channels())
    settings = {"smoothing": 409, "one_minus_smoothing": 15975, "alternate_smoothing": 983}
    settings |= {"alternate_one_minus_smoothing": 15401, "clamping": clamps, "num_channels": 7}
    settings |= {"min_signal_remaining": 819, "smoothing_bits": 10, "spectral_subtraction_bits": 14}
    both = show("FilterBankSpectralSubtraction", [x], [channels(), channels()], **settings)
    gains = g.constant(g.rng.integers(-99, 3000, 125), "int16")
    x = show("PCAN", [*both, gains], channels(), snr_shift=6)
    show("FilterBankLog", [x], channels("int16"), input_correction_bits=3, output_scale=1600)
    show(
        "Rfft",
        [g.input(g.tensor((2, 13), "float32"))],
        g.tensor((2, 18), "float32"),
        T=0,
        fft_length=16,
    )
    check(file, tmp_path, target)


def test_operators_that_only_litert_has(target, tmp_path):
    file = File()
    g = file.main
    x, y, index = g.input((3, 8)), g.input((3, 8)), g.input(g.tensor((3,), "int32"))
    for name in ("SIGN", "RELU_N1_TO_1", "RELU_0_TO_1"):
        g.show(name, [x], g.like(x))
    for approximate in (False, True):
        g.show("GELU", [x], g.like(x), options("Gelu", approximate=approximate))
    g.show("POW", [g.add("ABS", [x], g.like(x)), y], g.like(x))
    g.show("ATAN2", [x, y], g.like(x))
    g.show("TILE", [x, [2, 3]], g.like(x, (6, 24)))
    g.show("REDUCE_PROD", [x, [0]], g.like(x, (8,)), options("Reducer"))
    mask = g.input(g.tensor((3,), "bool"))
    g.show("SELECT", [mask, x, y], g.like(x))
    g.show("REDUCE_ANY", [mask, [0]], g.like(mask, ()), options("Reducer"))
    g.show("TOPK_V2", [x, 3], [g.like(x, (3, 3)), g.like(index, (3, 3))])
    steps = g.show("RANGE", [7, -2, -3], g.like(index))
    g.show("BITWISE_XOR", [index, steps], g.like(index))
    g.show("FLOOR_DIV", [index, steps], g.like(index))
    g.show("FLOOR_MOD", [index, steps], g.like(index))
    g.show("RANK", [x], g.like(index, ()))
    levels = [g.constant(level, "float32") for level in (2, -1)]
    g.show("ONE_HOT", [index, 3, *levels], g.like(x, (3, 3)), options("OneHot", axis=-1))
    table = options("StridedSlice", ellipsisMask=1, newAxisMask=2)
    g.show("STRIDED_SLICE", [x, [0, 0, 2], [0, 0, 5], [1, 1, 1]], g.like(x, (3, 1, 3)), table)
    check(file, tmp_path, target, lite)


def test_integers_that_only_litert_has(target, tmp_path):
    """Tables of float functions, and the uint8 of TensorFlow 1 with zero points in its weights."""
    file = File("uint8")
    g = file.main
    x = g.input((1, 6, 6, 4))
    for name, table, taps in [
        ("CONV_2D", window("Conv2D", SAME, (1, 1)), (4, 3, 3, 4)),
        ("DEPTHWISE_CONV_2D", window("DepthwiseConv2D", SAME, (1, 1)), (1, 3, 3, 4)),
    ]:
        weights = g.weights(taps)
        y = g.show(name, [x, weights, g.bias(4, x, weights)], g.real(x.shape), table)
    g.show("SOFTMAX", [y], g.fixed(x.shape, 1 / 256), options("Softmax", beta=1.0))
    g.show("SPACE_TO_BATCH_ND", [x, [4, 1], [[1, 1], [0, 0]]], g.like(x, (4, 2, 6, 4)))
    g.show("CONCATENATION", [x, y], g.like(x, (2, 6, 6, 4)), options("Concatenation"))
    for g.dtype in ("int8", "int16"):
        x = g.input((900,))
        g.show("EXP", [x], g.real(x.shape, 30))
    g.dtype = "int8"
    x = g.input((1, 5, 3))
    g.show("GELU", [x], g.real(x.shape), options("Gelu"))
    check(file, tmp_path, target, lite)
