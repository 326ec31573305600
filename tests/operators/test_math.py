"""Numerical operators against eager, where the operator database does not look: non-finite
values, mixed and 16-bit types, dynamic and empty sizes, and run-time failures."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim
from torch.nn.utils import rnn
from torch.utils._pytree import tree_leaves

import ingot
from support import assert_same, check, compile_model

NAN, INF = float("nan"), float("inf")
R = torch.randn
EDGES = [NAN, INF, -INF, 0.0, -0.0, 1.0, -1.0, 0.5, -0.3, 2.0, -2.5, 1e-20, -1e-4, 7.3, 88.0, -1e30]

UNARY = """abs acos acosh angle asin asinh atan atanh ceil cosh digamma erf erfc erfinv exp exp2
    expm1 floor frac isfinite isinf isnan lgamma log log10 log1p log2 logit nan_to_num reciprocal
    relu round rsqrt sigmoid sign signbit sinh sqrt tanh trunc"""
ACTIVATIONS = """celu elu hardshrink hardsigmoid hardswish hardtanh leaky_relu logsigmoid mish relu6
    selu silu softplus softshrink"""
BINARY = """atan2 copysign div floor_divide fmax fmin ge heaviside hypot isclose logaddexp maximum
    minimum ne nextafter pow xlogy"""


def assert_each_element_close(functions, inputs, target):
    """Unlike assert_same(), large elements do not widen the tolerance of small ones."""
    library = compile_model(lambda *x: [f(*x) for f in functions], [inputs], target=target)
    for function, got in zip(functions, library(*inputs), strict=True):
        # A few roundings, and exp() magnifies that of its argument by up to 88.
        torch.testing.assert_close(
            got,
            function(*inputs),
            rtol=1e-5,
            atol=1e-37,
            equal_nan=True,
            msg=lambda text, name=function.__name__: f"{name}: {text}",
        )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_functions_at_their_edges(dtype, target):
    functions = [getattr(torch, name) for name in UNARY.split()]
    functions += [getattr(F, name) for name in ACTIVATIONS.split()]
    assert_each_element_close(functions, (torch.tensor(EDGES, dtype=dtype),), target)


def test_functions_of_two_at_their_edges(target):
    pairs = torch.tensor(list(itertools.product(EDGES, EDGES))).T.contiguous()
    functions = [getattr(torch, name) for name in BINARY.split()]
    assert_each_element_close(functions, tuple(pairs), target)


def test_log2_and_exp2_are_exact_at_powers_of_two(target):
    exponents = torch.arange(-60.0, 60)
    inputs = (exponents, 2**exponents)
    library = compile_model(lambda e, p: (p.log2(), e.exp2()), [inputs], target=target)
    assert_same(library(*inputs), inputs, tolerance=0)


def test_reductions_keep_nan_and_infinity(target):
    def reductions(x):
        methods = "amax argmax argmin min sum mean var logsumexp softmax log_softmax cumsum cummax"
        methods += " logcumsumexp median nanmedian nansum sort any"
        pools = F.max_pool1d(x, 2, 1, return_indices=True), F.avg_pool1d(x, 2)
        return tree_leaves([getattr(x, method)(1) for method in methods.split()]), pools

    rows = [[1, NAN, 3, NAN], [-INF] * 4, [INF, 0, -INF, 2], [2, 5, 5, 1], [-200, -100, 0, 100]]
    check(reductions, (torch.tensor(rows),), target=target)


def test_type_promotion(target):
    def mixed(n, u, s, d):
        scalars = n / 8, n * 0.25, n < 2.5, u + 200, n**2, 2**u, n.clamp(max=2.5), (n > 0) * 3
        tensors = u + s, u.sum(), (n > 0) + (n > 2), n.sqrt(), n * d, n / 2 * d, (n > 0).cumsum(0)
        return scalars, tensors

    small = torch.tensor([255, 6, 200], dtype=torch.uint8), torch.tensor([127, -128, -1]).char()
    inputs = torch.tensor([-3, 2, 7]), *small, torch.tensor(0.1, dtype=torch.float64)
    check(mixed, inputs, target=target)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_sixteen_bit_floats_round_once_for_each_operator(dtype, target):
    def layers(x):
        x = x.to(dtype)
        results = x * 0.1 + x, x.sum(1), x @ x.T, x.softmax(1), F.layer_norm(x, (9,)), x.sort()[0]
        return [y.float() for y in results], x == 0.1, [y.dtype == dtype for y in results]

    inputs = (torch.cat([R(4, 8), torch.full((4, 1), 0.1)], 1),)
    got = compile_model(layers, [inputs], target=target)(*inputs)
    assert_same(got, layers(*inputs), tolerance=torch.finfo(dtype).eps)
    assert all(torch.equal(y, y.to(dtype).float()) for y in got[0])


def test_integer_division(target):
    def quotients(a, b):
        return a // b, a % b, torch.div(a, b, rounding_mode="trunc"), a.fmod(b), a // 4, a % -4

    a = torch.tensor([-9, 9, -9, -8, 2**53 + 1, -(2**63), 2**63 - 1])
    b = torch.tensor([2, -2, -2, 4, 1, 3, -2])
    library = check(quotients, (a, b), target=target)
    with pytest.raises(ingot.RunError, match="division by zero"):
        library(a, b - 1)


def windows(x):
    image = x.view(2, 2, 2, -1)
    return (
        F.max_pool1d(x, 3, 2, 1, ceil_mode=True, return_indices=True),
        F.avg_pool1d(x, 4, 3, 1, ceil_mode=True),
        F.avg_pool2d(image, (2, 4), 3, 1, ceil_mode=True, count_include_pad=False),
        F.adaptive_avg_pool1d(x, 4),
        F.adaptive_avg_pool2d(image, 1),
        F.adaptive_max_pool2d(image, (3, 2)),
    )


def resizes(x):
    image = x[None]
    modes = "nearest", "nearest-exact", "bilinear", "bicubic"
    return (
        [F.interpolate(image, scale_factor=f, mode=mode) for mode in modes for f in (2, 0.7)],
        [F.interpolate(image, (3, 7), mode=mode, antialias=True) for mode in modes[2:]],
        F.interpolate(x, 11, mode="linear", align_corners=True),
    )


def attention(x):
    q = x.mT[:, None].expand(-1, 4, -1, -1) * torch.arange(4.0)[:, None, None]
    k = q[:, 1:3]
    seen = x[0, 0, :, None] > x[0, 0]  # the row of the smallest is fully masked
    return (
        F.scaled_dot_product_attention(q, q, q, seen),
        F.scaled_dot_product_attention(q, q, q, torch.where(seen, 0.5, -INF), scale=0.3),
        F.scaled_dot_product_attention(q, k, k, is_causal=True, enable_gqa=True),
    )


def orders(x):
    whole = x.round()
    return (
        x.topk(3),
        x.median(2),
        whole.unique(return_inverse=True, return_counts=True),
        whole[0, :2].unique(dim=1, return_inverse=True),
        whole.unique_consecutive(return_counts=True),
        torch.searchsorted(whole.sort()[0], whole, right=True),
        whole[0, 0].abs().long().clamp(max=5).bincount(),
    )


class TimeMajor(nn.Module):
    """Feeds [batch, features, time] to a layer that wants the features last."""

    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x):
        return self.layer(x.mT if getattr(self.layer, "batch_first", True) else x.permute(2, 0, 1))


class Cells(nn.Module):
    def __init__(self):
        super().__init__()
        self.cells = nn.ModuleList([nn.LSTMCell(4, 3), nn.GRUCell(4, 3), nn.RNNCell(4, 3, False)])

    def forward(self, x):
        return [cell(x[..., -1], cell(x[..., 0])) for cell in self.cells]


def encoder(**options):
    return TimeMajor(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True, **options))


# Each takes [2, 4, length].
ANY_LENGTH = {
    "convolutions": lambda: nn.Sequential(
        nn.Conv1d(4, 6, 3, 2, 2, groups=2),
        nn.Conv1d(6, 6, 4, padding="same", dilation=2, groups=6),
        nn.utils.parametrizations.weight_norm(nn.Conv1d(6, 12, 2, groups=6)),
    ),
    "transposed convolutions": lambda: nn.Sequential(
        nn.ConvTranspose1d(4, 6, 8, 4, 2),
        nn.ConvTranspose1d(6, 4, 3, 2, 3, output_padding=1, groups=2, dilation=3),
        nn.ConvTranspose1d(4, 4, 2, 3, groups=4),
    ),
    "norms": lambda: nn.Sequential(nn.BatchNorm1d(4), nn.GroupNorm(2, 4), nn.InstanceNorm1d(4)),
    "statistics": lambda: lambda x: (torch.var_mean(x, 2), x.argmax(2)),
    "products": lambda: (
        lambda x: (x @ x.mT, x.mT @ x[0], torch.einsum("bct,bcs,bds->btd", x, x, x))
    ),
    "windows": lambda: windows,
    "resizes": lambda: resizes,
    "attention": lambda: attention,
    "orders": lambda: orders,
    "encoder": encoder,
    "encoder, norm first": lambda: encoder(norm_first=True, activation="gelu"),
    "lstm": lambda: TimeMajor(nn.LSTM(4, 5, 2, bidirectional=True)),
    "projected lstm": lambda: TimeMajor(nn.LSTM(4, 5, bias=False, proj_size=3, batch_first=True)),
    "gru": lambda: TimeMajor(nn.GRU(4, 5, bidirectional=True, batch_first=True)),
    "rnn": lambda: TimeMajor(nn.RNN(4, 5, 2, nonlinearity="relu", batch_first=True)),
    "cells": Cells,
}


@pytest.mark.parametrize("name", ANY_LENGTH)
def test_any_length(name, target):
    model = ANY_LENGTH[name]()
    if isinstance(model, nn.Module):
        model.eval().requires_grad_(False)
    inputs = [(R(2, 4, length),) for length in (9, 4, 7, 40)]
    check(model, *inputs, via="capture", dynamic=({2: Dim("t", min=4, max=40)},), target=target)


class Packed(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(4, 3, 2, bidirectional=True)

    def forward(self, x, lengths):
        packed = rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        packed, state = self.lstm(packed)
        return rnn.pad_packed_sequence(packed, batch_first=True, padding_value=-1), state


def test_packed_sequences(target):
    inputs = [(R(3, 6, 4), torch.tensor(n)) for n in ([2, 5, 3], [6, 6, 6], [1, 1, 2])]
    check(Packed().eval(), *inputs, via="capture", target=target)


@pytest.mark.parametrize("norm_first", [False, True])
def test_fused_transformer_layer(norm_first, target):
    layer = encoder(norm_first=norm_first).layer.eval().requires_grad_(False)
    attend = layer.self_attn
    projections = attend.in_proj_weight, attend.in_proj_bias, *attend.out_proj.parameters()
    rest = [
        p for m in (layer.norm1, layer.norm2, layer.linear1, layer.linear2) for p in m.parameters()
    ]

    def fused(x, hidden, *weights):
        return (
            torch._native_multi_head_attention(x, x, x, 4, 2, *weights[:4], hidden, mask_type=1),
            torch._transformer_encoder_layer_fwd(
                x, 4, 2, *weights[:4], norm_first, norm_first, 1e-5, *weights[4:], hidden, 1
            ),
        )

    weights = [R(p.shape) for p in (*projections, *rest)]
    hidden = torch.arange(5) >= torch.tensor([[5], [3]])
    check(fused, (R(2, 5, 4), hidden, *weights), via="capture", target=target)


def test_linear_systems(target):
    def systems(a, v):
        solutions = (
            torch.linalg.inv(a),
            torch.linalg.solve(a, v),
            torch.linalg.solve(a, a[0], left=False),
        )
        factor = torch.linalg.cholesky(a @ a.mT, upper=True)
        back = torch.linalg.solve_triangular(a, a, upper=False, unitriangular=True)
        return solutions, a.det(), tuple(a.slogdet()), factor, back

    a = (R(3, 4, 4) + 4 * torch.eye(4)).roll(1, 1)
    library = check(systems, (a, R(3, 4)), target=target)
    with pytest.raises(ingot.RunError, match="singular"):
        library(a * torch.arange(4.0), R(3, 4))


def test_sizes_read_from_data_may_be_zero(target):
    def selected(x):
        y = x[x[:, 0] > 0]
        return y.sum(0), y.mean(0), y.softmax(0), y.T @ y, y @ y.T, y.cumsum(0), y.sort(0), y.all()

    x = R(5, 3).abs()
    signs = [1, -1, 1, 1, -1], [-1] * 5, [-1, -1, 1, -1, -1]
    inputs = [(x * torch.tensor(sign)[:, None],) for sign in signs]
    check(selected, *inputs, via="capture", target=target)


def test_batch_norm_in_training_updates_its_statistics(target):
    layer = nn.BatchNorm1d(3).requires_grad_(False)

    class Watched(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = layer

        def forward(self, x):
            self.layer(x)
            return self.layer.running_mean + self.layer.running_var

    check(Watched(), (R(4, 3),), (R(4, 3),), target=target)


def test_detection_operators(target):
    ops = pytest.importorskip("torchvision").ops

    def detect(image, boxes, scores):
        kept = [boxes[ops.nms(boxes, scores, 0.3)]]
        return (
            kept,
            ops.roi_align(image, kept, (2, 3), 0.5, 2),
            ops.roi_align(image, kept, 2, aligned=True),
        )

    def scene():
        corners = torch.rand(12, 2) * 10 - 2
        return R(1, 2, 9, 8), torch.cat([corners, corners + torch.rand(12, 2) * 9], 1), R(12)

    check(detect, scene(), scene(), scene(), via="capture", target=target)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: torch.complex(x, x).tanh(), "complex operands are not supported"),
        (lambda x: F.interpolate(x.byte()[None, None], 5, mode="bilinear"), "convert to float32"),
    ],
)
def test_refusals_say_what_would_work(function, message, target):
    with pytest.raises(ingot.CompileError, match=message):
        compile_model(function, [(R(3, 3),)], target=target)
