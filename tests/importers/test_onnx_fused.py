"""What ONNX Runtime's optimizer and its transformer tools write, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import ingot
from onnx_files import (
    Level,
    assert_matches_runtime,
    check_node,
    exported,
    one_node,
    operators,
    refusal,
    save,
    session,
)
from support import assert_same

noise = np.random.default_rng(0)


def R(*shape):
    return noise.standard_normal(shape, np.float32)


def ints(*items):
    return np.int32(items)


def grouped(tokens, past, last, total, packed=False, extra=(), **attributes):
    """GroupQueryAttention with 4 heads that share 2, a cache of `past` and rotary tables."""
    batch = len(last)
    parts = [R(batch, tokens, 64), R(batch, tokens, 32), R(batch, tokens, 32)]
    parts = [np.concatenate(parts, 2), None, None] if packed else parts
    caches = [R(batch, 2, past, 16) if past else None for _ in range(2)]
    tables = [R(12, 8) if attributes.get("do_rotary") else None for _ in range(2)]
    inputs = [*parts, *caches, ints(*last), np.int32(total), *tables, *extra]
    heads = {"num_heads": 4, "kv_num_heads": 2, "outputs": 3, "constants": [6]}
    return "GroupQueryAttention", inputs, heads | attributes


X, PADDING, HEADS = R(2, 5, 8), ints([1, 1, 1, 0, 0], [0, 1, 1, 1, 1]), {"num_heads": 2}
PROJECTION = [X, R(8, 24), R(24)]
QKV = [X, R(2, 5, 8), R(2, 5, 12), R(28)]
TABLES = [ints([3, 1, 4, 1, 5], [2, 6, 5, 3, 5]), ints([0, 0, 1, 1, 1], [0, 1, 1, 0, 0])]
TABLES += [R(7, 8), R(6, 8), R(2, 8), R(8), R(8)]
POSITIONS = np.int64([[0, 1, 2, 3, 4], [4, 2, 6, 1, 0]])
IMAGE = [R(1, 4, 6, 6), R(6, 2, 3, 3), R(6), R(1, 6, 4, 4)]
NODES = [
    ("FusedConv", IMAGE, {"group": 2, "activation": "Clip", "activation_params": [0.0, 6.0]}),
    (
        "FusedConv",
        IMAGE[:2],
        {"group": 2, "activation": "HardSigmoid", "activation_params": [0.3, 0.4]},
    ),
    (
        "FusedGemm",
        [R(3, 4), R(5, 4), R(5)],
        {"transB": 1, "activation": "LeakyRelu", "activation_alpha": 0.2},
    ),
    (
        "FusedGemm",
        [R(3, 4), R(4, 5)],
        {"activation": "Selu", "activation_alpha": 1.5, "activation_gamma": 2.0},
    ),
    ("FusedMatMul", [R(2, 4, 3), R(5, 4)], {"transA": 1, "transB": 1, "alpha": 0.5}),
    (
        "FusedMatMul",
        [R(3, 2, 6, 4), R(5, 2, 6, 4)],
        {"transBatchA": 1, "transBatchB": 1, "transB": 1},
    ),
    ("Gelu", [X], {}),
    ("BiasGelu", [X, R(8)], {}),
    ("FastGelu", [X, R(8)], {}),
    ("QuickGelu", [X], {}),
    ("SkipLayerNormalization", [X, R(5, 8), R(8), R(8), R(8)], {"epsilon": 0.1}),
    ("SkipSimplifiedLayerNormalization", [X, R(2, 5, 8), R(8), R(8)], {}),
    ("EmbedLayerNormalization", [*TABLES, ints([1, 1, 1, 0, 0], [1] * 5)], {"outputs": 3}),
    ("EmbedLayerNormalization", [*TABLES, None, ints([4, 3, 2, 1, 0])], {"outputs": 2}),
    ("Attention", [*PROJECTION, ints(3, 5)], HEADS | {"scale": 0.3}),
    ("Attention", [*PROJECTION, ints(4, 5, 1, 2)], HEADS),
    (
        "Attention",
        [*PROJECTION, PADDING],
        HEADS | {"unidirectional": 1, "mask_filter_value": -50.0},
    ),
    ("Attention", [*PROJECTION, np.int32(R(2, 5, 5) > -1), None, R(1, 2, 5, 5)], HEADS),
    (
        "Attention",
        [*PROJECTION, None, R(2, 2, 2, 3, 4)],
        HEADS | {"unidirectional": 1, "outputs": 2},
    ),
    ("Attention", PROJECTION, HEADS | {"qkv_hidden_sizes": [6, 6, 12]}),
    ("MultiHeadAttention", [*QKV, PADDING, R(2, 1, 5, 5)], HEADS),
    ("MultiHeadAttention", [*QKV, ints(2, 4)], HEADS),
    ("MultiHeadAttention", [X, R(2, 2, 7, 4), R(2, 2, 7, 4), R(24)], HEADS),
    (
        "MultiHeadAttention",
        [X, X, X, None, None, None, R(2, 2, 3, 4), R(2, 2, 3, 4)],
        HEADS | {"unidirectional": 1, "outputs": 3},
    ),
    ("RotaryEmbedding", [X, POSITIONS, R(7, 2), R(7, 2)], {}),
    ("RotaryEmbedding", [R(2, 3, 5, 4), np.int64([2]), R(7, 2), R(7, 2)], {"interleaved": 1}),
    (
        "RotaryEmbedding",
        [R(2, 5, 16), POSITIONS, R(7, 2), R(7, 2)],
        HEADS | {"rotary_embedding_dim": 4},
    ),
    grouped(5, 0, [4, 4], 5, do_rotary=1),
    grouped(5, 9, [4], 5, packed=True, local_window_size=2),
    grouped(1, 6, [6, 3], 7, do_rotary=1, rotary_interleaved=1, softcap=2.0),
    grouped(3, 9, [6], 7, do_rotary=1, packed=True, smooth_softmax=1, scale=0.1),
    grouped(2, 3, [4], 5, do_rotary=1, extra=[np.int64([[7, 2]]), R(1, 4, 2, 5), R(4)]),
    ("CDist", [R(3, 4), R(5, 4)], {"metric": "euclidean"}),
]


@pytest.mark.parametrize("name, inputs, options", NODES, ids=[node[0] for node in NODES])
def test_one_node(name, inputs, options, target, tmp_path):
    check_node(tmp_path, target, f"com.microsoft.{name}", inputs, **options)


def norm_of_pixels(x, gain, shift):
    return F.group_norm(x.permute(0, 3, 1, 2), 2, gain, shift).permute(0, 2, 3, 1)


GROUPS = {"groups": 2, "epsilon": 1e-5}
PIXELS = [R(2, 3, 5, 4), R(4), R(4)]
FOR_GPUS = [
    ("GroupNorm", PIXELS, GROUPS | {"activation": 1}, lambda *x: F.silu(norm_of_pixels(*x))),
    (
        "SkipGroupNorm",
        [*PIXELS, R(2, 4), R(4)],
        GROUPS | {"activation": 0},
        lambda x, gain, shift, skip, bias: norm_of_pixels(
            x + skip[:, None, None] + bias, gain, shift
        ),
    ),
    ("BiasAdd", [X, R(8), R(2, 5, 8)], {}, lambda x, bias, skip: x + bias + skip),
    ("BiasSplitGelu", [X, R(8)], {}, lambda x, b: (x + b)[..., :4] * F.gelu((x + b)[..., 4:])),
    ("GemmFastGelu", PROJECTION, {}, lambda x, w, b: F.gelu(x @ w + b, approximate="tanh")),
    (
        "NhwcConv",
        [PIXELS[0], R(6, 2, 3, 4)],
        {},
        lambda x, w: F.conv2d(x.permute(0, 3, 1, 2), w.permute(0, 3, 1, 2)).permute(0, 2, 3, 1),
    ),
]


@pytest.mark.parametrize("name, inputs, options, meaning", FOR_GPUS, ids=[n[0] for n in FOR_GPUS])
def test_a_node_that_onnx_runtime_has_only_for_gpus(
    name, inputs, options, meaning, target, tmp_path
):
    path = save(one_node(f"com.microsoft.{name}", inputs, **options), tmp_path)
    assert_same(ingot.compile(path, target=target)(*inputs), meaning(*map(torch.tensor, inputs)))


class Convolutions(nn.Module):
    """Each kind of layer that the optimizer's highest level puts in blocks of channels."""

    def __init__(self, outputs):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 32, 3, padding=1), nn.ReLU6(), nn.MaxPool2d(2))
        self.depthwise = nn.Conv2d(32, 32, 3, padding=1, groups=32)
        self.grouped = nn.Conv2d(32, 32, 3, padding=1, groups=2)
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(32, 32, 1), nn.Hardsigmoid())
        self.last = nn.Sequential(
            nn.BatchNorm2d(64),
            nn.Upsample(scale_factor=2, mode="bilinear"),
            nn.AvgPool2d(3, 1, 1),
            nn.Conv2d(64, outputs, 1),
        )

    def forward(self, x):
        x = self.stem(x)
        y = (self.grouped(F.silu(self.depthwise(x))) + x).relu()
        return self.last(torch.cat([x, y * self.gate(y)], 1))


@pytest.mark.parametrize("level", ["BASIC", "EXTENDED", "ALL"])
def test_each_level_of_the_optimizer(level, target, tmp_path):
    inputs = [(torch.randn(1, 3, 8, width),) for width in (10, 6)]
    plain, path = exported(Convolutions(5), inputs[0], tmp_path, [{3: "w"}]), tmp_path / "o.onnx"
    session(plain, getattr(Level, f"ORT_ENABLE_{level}"), path)
    assert_matches_runtime(path, inputs, target, oracle=plain, bounds={"w": 10})


def test_a_block_of_channels_that_the_file_does_not_settle(target, tmp_path):
    inputs, path = [(torch.randn(1, 3, 8, 8),)], tmp_path / "o.onnx"
    session(exported(Convolutions(5), inputs[0], tmp_path), Level.ORT_ENABLE_ALL, path)
    if "ReorderOutput" not in operators(path):
        pytest.skip("ONNX Runtime uses no blocks on this CPU")
    graph = onnx.load(path).graph
    last_filter = [node for node in graph.node if node.op_type == "Conv"][-1].input[1]
    (block,) = (weight.dims[0] for weight in graph.initializer if weight.name == last_filter)
    assert "this file has blocks of" in refusal(path, "--channel-block", 24 - block)

    plain = exported(Convolutions(16), inputs[0], tmp_path)
    session(plain, Level.ORT_ENABLE_ALL, path)
    assert "--channel-block 16" in refusal(path)
    assert_matches_runtime(path, inputs, target, plain, flags=["--channel-block", str(block)])
