"""Files from ONNX Runtime's quantizers, and single quantized nodes, against ONNX Runtime."""

from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import quantization as Q
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from quantized_models import (
    Subject,
    adopted,
    attention,
    feed_forward,
    lstm,
    mobile,
    resnet,
    upsampler,
)

import ingot
from onnx_files import Level, exported, one_node, operators, refusal, save
from support import assert_same

TYPE, OPERATORS = Q.QuantType, Q.QuantFormat.QOperator
full = pytest.mark.full


def runtime(path, save_to=""):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    if save_to:
        options.optimized_model_filepath = str(save_to)
        options.graph_optimization_level = Level.ORT_ENABLE_EXTENDED
    else:
        options.add_session_config_entry("session.x64quantprecision", "1")  # or AVX2 saturates
    return onnxruntime.InferenceSession(path, options)


def output_step(path):
    graph = onnx.load(path).graph
    last = next(node for node in graph.node if graph.output[0].name in node.output)
    if last.op_type != "DequantizeLinear":
        return 0
    scale = next(tensor for tensor in graph.initializer if tensor.name == last.input[1])
    return numpy_helper.to_array(scale).item()


def check_file(subject, path, target, step=None, **options):
    peer = runtime(path)

    def run(x):
        return torch.tensor(peer.run(None, {"x0": x.numpy()})[0])

    subject.check(path, run, target, output_step(path) if step is None else step, **options)


def float_file(subject, folder, opset=17):
    return exported(subject.module, subject.samples[:1], folder, opset_version=opset)


def statically(subject, folder, opset=17, **options):
    feeds = ({"x0": x.numpy()} for x in subject.samples)
    reader = SimpleNamespace(get_next=lambda: next(feeds, None))
    Q.quantize_static(float_file(subject, folder, opset), folder / "q.onnx", reader, **options)
    return folder / "q.onnx"


UNSIGNED = {"activation_type": TYPE.QUInt8}
AS_OPERATORS = {"quant_format": OPERATORS, **UNSIGNED}
STATIC = {
    "qdq": (resnet, {"per_channel": True}, "Conv Gemm"),
    "weight zero points": (resnet, {**UNSIGNED, "weight_type": TYPE.QUInt8}, "Conv Gemm"),
    "operators": (
        resnet,
        {**AS_OPERATORS, "per_channel": True},
        "QLinearConv QLinearAdd QLinearGlobalAveragePool QGemm",
    ),
    "mobile operators": (
        mobile,
        {**AS_OPERATORS, "reduce_range": True},
        "QLinearMul QLinearSigmoid QLinearLeakyRelu QLinearConcat QLinearAveragePool",
    ),
    "transposed": (upsampler, {}, "ConvTranspose Resize"),
    "attention": (attention, {}, "Gather Softmax"),
}
MORE_STATIC = {
    "mobile": (mobile, {"per_channel": True}, "Concat"),
    "mobile zero points": (
        mobile,
        {**UNSIGNED, "weight_type": TYPE.QUInt8, "per_channel": True},
        "Concat",
    ),
    "transposed zero points": (upsampler, {**UNSIGNED, "weight_type": TYPE.QUInt8}, "Resize"),
    "attention operators": (attention, AS_OPERATORS, "QLinearMatMul QLinearSoftmax"),
    "float weights": (resnet, {"extra_options": {"AddQDQPairToWeight": True}}, "Conv"),
    "symmetric": (resnet, {"extra_options": {"ActivationSymmetric": True}}, "Conv"),
}


@pytest.mark.parametrize("case", [*STATIC, *(pytest.param(k, marks=full) for k in MORE_STATIC)])
def test_static(tmp_path, target, case):
    network, options, expected = (STATIC | MORE_STATIC)[case]
    subject = Subject(network)
    path = statically(subject, tmp_path, **options)
    assert operators(path) >= set(expected.split())
    check_file(subject, path, target)
    sums, _, warnings = adopted(path)
    assert sums == {"i32"} and not warnings


@pytest.mark.parametrize("network", [mobile, pytest.param(resnet, marks=full)])
def test_no_floats_between_layers_where_they_are_slow(tmp_path, target, network):
    subject = Subject(network)
    path = statically(subject, tmp_path, per_channel=True)
    check_file(subject, path, target, flags=["--integer-only"])
    floats = adopted(path, "--target", "cortex-m3")[1]
    at_the_ends = ["div", "max", "min", "add", "cast", "sub", "mul"]
    assert sorted(floats) == sorted(at_the_ends)


@pytest.mark.parametrize("flags", [(), pytest.param(("--integer-only",), marks=full)])
@pytest.mark.parametrize("kind", [TYPE.QUInt16, pytest.param(TYPE.QInt16, marks=full)])
def test_sixteen_bit_activations(tmp_path, target, kind, flags):
    """ONNX Runtime sums these in float, which is good for about twelve of the bits."""
    subject = Subject(resnet)
    path = statically(subject, tmp_path, opset=20, activation_type=kind)
    check_file(subject, path, target, step=16 * output_step(path), flags=flags)
    assert "f32" not in adopted(path, *flags)[0]


@pytest.mark.parametrize("flags", [(), ("--integer-only",)])
def test_four_bit_weights_meet_quantized_activations(tmp_path, target, flags):
    subject = Subject(resnet)
    path = statically(subject, tmp_path, opset=20, weight_type=TYPE.QInt4, per_channel=True)
    check_file(subject, path, target, bits=4, flags=flags)
    sums, _, warnings = adopted(path, *flags)
    assert ("f32" in sums) == ("multiplies in float" in warnings) == (not flags)


@pytest.mark.parametrize(
    ("network", "options", "expected"),
    [
        (attention, {"per_channel": True}, "MatMulInteger Gather"),
        (lstm, {}, "DynamicQuantizeLSTM"),
        (mobile, {"weight_type": TYPE.QUInt8}, "ConvInteger"),
        pytest.param(feed_forward, {"weight_type": TYPE.QUInt8}, "MatMulInteger", marks=full),
        pytest.param(lstm, {"per_channel": True}, "DynamicQuantizeLSTM", marks=full),
    ],
)
def test_dynamic(tmp_path, target, network, options, expected):
    subject = Subject(network)
    Q.quantize_dynamic(float_file(subject, tmp_path), tmp_path / "q.onnx", **options)
    assert operators(tmp_path / "q.onnx") >= set(expected.split())
    check_file(subject, tmp_path / "q.onnx", target)
    sums, _, warnings = adopted(tmp_path / "q.onnx")
    assert sums == ({"i32", "f32"} if network is attention else {"i32"}) and not warnings


def test_dynamic_after_the_optimizer(tmp_path, target):
    subject = Subject(feed_forward)
    Q.quantize_dynamic(float_file(subject, tmp_path), tmp_path / "q.onnx")
    runtime(tmp_path / "q.onnx", save_to=tmp_path / "fused.onnx")
    assert "DynamicQuantizeMatMul" in operators(tmp_path / "fused.onnx")
    check_file(subject, tmp_path / "fused.onnx", target)
    assert adopted(tmp_path / "fused.onnx")[0] == {"i32"}


@pytest.mark.parametrize(
    ("network", "block", "options", "expected"),
    [
        (feed_forward, 32, {"is_symmetric": True}, "MatMulNBits"),
        (attention, 16, {"op_types_to_quantize": ("MatMul", "Gather")}, "GatherBlockQuantized"),
        (lambda: feed_forward(72, 200), 64, {}, "MatMulNBits"),
        (feed_forward, 32, {"quant_format": Q.QuantFormat.QDQ}, "DequantizeLinear"),
    ],
)
def test_four_bit_weights(tmp_path, target, network, block, options, expected):
    subject = Subject(network)
    model = onnx.load(float_file(subject, tmp_path, opset=20))
    quantizer = MatMulNBitsQuantizer(model, block_size=block, **options)
    quantizer.process()
    path = save(quantizer.model.model, tmp_path)
    assert expected in operators(path)
    check_file(subject, path, target, bits=4.5 + 40 / block)
    sums, _, warnings = adopted(path)
    assert sums == {"f32"} and not warnings

    # The file's weights stay as they are, so only the rounding of the inputs shows.
    x = subject.samples[0]
    plain, integer = (ingot.compile(path, target, quantize=q) for q in (None, "int4-dynamic"))
    assert 1e-4 < (integer(x) - plain(x)).norm() / plain(x).norm() < 0.02
    assert "i32" in adopted(path, "--quantize=int4-dynamic")[0]
    assert integer.report["memory"]["weight_bytes"] < 1.3 * plain.report["memory"]["weight_bytes"]


random = np.random.default_rng(0)
HALF, NONE = np.float32(0.5), None


def integers(*shape, dtype=np.uint8):
    return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def reals(*shape, scale=1.0):
    return (scale * random.standard_normal(shape)).astype(np.float32)


def steps(*shape, scale=0.01):
    return (scale * random.uniform(0.5, 1.5, shape)).astype(np.float32)


def grid(*shape, scale=0.02):
    return [integers(*shape), steps(scale=scale), integers() // 2 + np.uint8(64)]


def blocked(bits, depth, zeros, **more):
    count = -(-depth // 16)
    inputs = [reals(3, depth), integers(20, count, 2 * bits), steps(20, count), zeros(count)]
    return "MatMulNBits", [*inputs, NONE, reals(20)], {"K": depth, "N": 20, "bits": bits, **more}


WEIGHTS = grid(16, 48)
NODES = {
    "2 bits": blocked(2, 64, lambda _: NONE, block_size=16),
    "8 bits": blocked(8, 40, lambda count: integers(20, count), block_size=16),
    "an odd number of blocks": blocked(4, 47, lambda _: integers(20 * 2), block_size=16),
    "float zero points": blocked(4, 64, lambda count: 8 + reals(20, count), block_size=16),
    **{
        f"code {kind}": (
            "MatMulBnb4",
            [reals(3, 40), integers(20 * 20), steps(25)],
            {"K": 40, "N": 20, "block_size": 32, "quant_type": kind},
        )
        for kind in (0, 1)
    },
    "packed table": (
        "GatherBlockQuantized",
        [integers(30, 32), np.int64([[3, -1, 0]]), steps(30, 4), integers(30, 2)],
        {"block_size": 16, "bits": 4},
    ),
    "float result": (
        "QGemm",
        [*grid(8, 5), integers(6, 8), steps(6), integers(6), integers(6).astype(np.int32)],
        {"transA": 1, "transB": 1, "alpha": 0.5},
    ),
    "product": (
        "MatMulIntegerToFloat",
        [integers(2, 5, 8), integers(8, 6), steps(), steps(6), integers(), integers(6), reals(6)],
        {},
    ),
    "attention": (
        "QAttention",
        [integers(2, 5, 16), WEIGHTS[0], reals(48), steps(), steps(scale=0.005), np.int32([5, 3])]
        + [np.uint8(120), WEIGHTS[2]],
        {"num_heads": 2},
    ),
    "embedding": (
        "QEmbedLayerNormalization",
        [np.int32([[1, 5, 2]]), np.int32([[0, 1, 1]]), integers(6, 8), integers(4, 8)]
        + [integers(2, 8), integers(8), integers(8), np.int32([[1, 1, 0]])]
        + [steps() for _ in range(5)]
        + [integers() for _ in range(5)],
        {"outputs": 2},
    ),
    "where": ("QLinearWhere", [reals(4, 5) > 0, *grid(4, 5), *grid(5), *grid()[1:]], {}),
    "channels last": (
        "QLinearConv",
        [*grid(1, 5, 6, 4), *grid(8, 4, 3, 3), *grid(scale=0.3)[1:]],
        {"channels_last": 1, "pads": [1, 0, 0, 2]},
    ),
    "average": (
        "QLinearAveragePool",
        [*grid(1, 6, 7, 3), *grid()[1:]],
        {"channels_last": 1, "kernel_shape": [3, 3], "pads": [1, 1, 1, 1], "strides": [2, 2]},
    ),
    "maximum": ("NhwcMaxPool", [integers(1, 6, 7, 3)], {"kernel_shape": [2, 3]}),
    "old softmax": (
        "QLinearSoftmax",
        [*grid(2, 3, 4), np.float32(1 / 256), np.uint8(0)],
        {"axis": 1},
    ),
}


@pytest.mark.parametrize("case", NODES)
def test_node(tmp_path, target, case):
    """All but the first input are constants. Integer results may be one step apart."""
    name, inputs, attributes = NODES[case]
    fed = int(name == "GatherBlockQuantized")
    constants = set(range(len(inputs))) - {fed}
    model = one_node(f"com.microsoft.{name}", inputs, constants=constants, **attributes)
    if name == "QLinearSoftmax":
        model.graph.node[0].attribute.append(helper.make_attribute("opset", 11))
    path = save(model, tmp_path)
    want = runtime(path).run(None, {f"x{fed}": inputs[fed]})
    got = ingot.compile(path, target=target)(inputs[fed])
    if want[0].dtype == np.uint8:
        assert np.asarray(got).dtype == np.uint8 and len(np.unique(want[0])) > 8
        assert np.abs(np.asarray(got) - want[0].astype(int)).max() <= 1
    else:
        assert_same(got, want)


def rounding_to(kind, zero, output=TensorProto.FLOAT):
    """The zero point reaches the quantize through another node."""
    nodes = [
        helper.make_node("Constant", [], ["c"], value=helper.make_tensor("", kind, [], [zero])),
        helper.make_node("Identity", ["c"], ["zero"]),
        helper.make_node("QuantizeLinear", ["x", "scale", "zero"], ["q"]),
        helper.make_node("DequantizeLinear", ["q", "scale", "zero"], ["y"]),
    ]
    ports = [
        [helper.make_tensor_value_info(name, element, [40])]
        for name, element in [("x", TensorProto.FLOAT), ("q" if output == kind else "y", output)]
    ]
    graph = helper.make_graph(nodes, "g", *ports, [numpy_helper.from_array(HALF, "scale")])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 25)])


@pytest.mark.parametrize(
    ("kind", "zero", "low", "high"),
    [(TensorProto.INT4, -3, -8, 7), (TensorProto.UINT4, 9, 0, 15), (TensorProto.INT2, -1, -2, 1)],
)
def test_small_types_saturate(tmp_path, target, kind, zero, low, high):
    x = np.arange(-20, 20, dtype=np.float32) * 0.75
    got = ingot.compile(save(rounding_to(kind, zero), tmp_path), target=target)(x)
    assert_same(got, [(np.clip(np.rint(x / HALF) + zero, low, high) - zero) * HALF])


def test_what_is_refused(tmp_path):
    path = save(rounding_to(TensorProto.INT4, 0, TensorProto.INT4), tmp_path)
    assert "output 'q': it has under 8 bits" in refusal(path)
    name, inputs, attributes = blocked(4, 64, lambda _: NONE, block_size=16)
    for change, message in [({"K": 80}, "a packed row has 64"), ({"bits": 3}, "need 2, 4 or 8")]:
        model = one_node(f"com.microsoft.{name}", inputs, **attributes | change)
        assert message in refusal(save(model, tmp_path))
