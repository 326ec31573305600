"""Small models, each after the public bug report that it names.

A case returns (module, input sets, dynamic_shapes). The sets go in order to one instance:
buffers carry over from call to call, and some cases overwrite their inputs.
"""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

from support import assert_same, compile_model

NAN, INF = float("nan"), float("inf")
T, R = torch.tensor, torch.randn
CASES = []

# What torch.export itself refuses.
CAPTURE_ONLY = {"threshold_then_batched_nms", "pad_to_multiple_behind_if", "lstm_any_length"}


def case(report, examples=1):
    def register(build):
        for via in ("capture",) if build.__name__ in CAPTURE_ONLY else ("capture", "export"):
            name = f"{build.__name__}-{via}-{report}"
            CASES.append(pytest.param(build, via, examples, id=name))
        return build

    return register


@case("pytorch/pytorch#197829")
def overlapping_shift_both_ways():
    class M(nn.Module):
        def forward(self, late, early):
            late[:, 2:].copy_(late[:, :-2].clone())
            early[:, :-3].copy_(early[:, 3:].clone())
            return late - early

    ramp = torch.arange(74.0).reshape(2, 37)
    return M(), [(R(2, 37), R(2, 37)), (ramp.clone(), -ramp)], None


@case("pytorch/pytorch#112429")
def input_written_through_view_chain():
    class M(nn.Module):
        def forward(self, x):
            grid = x.view(4, 5)
            row = grid[2]
            before = row.sum()
            grid.t()[1::2].mul_(-3.0)
            return before, row.sum(), x

    return M(), [(R(20),), (torch.arange(20.0),)], None


@case("pytorch/pytorch#61034")
def accumulate_at_repeated_indices():
    class M(nn.Module):
        def forward(self, bins, where, amount):
            return bins.index_put_((where,), amount, accumulate=True) * 2

    picks = [[0, 1, 2, 3], [5, 5, 5, 5], [-1, 5, 0, -6]]
    return M(), [(R(6), T(p), R(4)) for p in picks], None


@case("pytorch/pytorch#131911")
def item_as_index():
    class M(nn.Module):
        def forward(self, table, slot):
            i = slot.item()
            out = table.clone()
            out[i] *= 0.5
            return out, table[i] + 1

    return M(), [(R(6, 2), T(i)) for i in (2, 0, 5, -1, -6)], None


@case("pytorch/executorch#13585")
def masked_select_larger_than_input():
    class M(nn.Module):
        def forward(self, x, keep):
            return torch.masked_select(x, keep)

    # 9, 0 and 60 results. torch 2.13 records a bound of 15, so its own program rejects the last.
    at = torch.arange(20).reshape(4, 1, 5)
    masks = [at % 7 == 0, at < 0, at >= 0]
    return M(), [(R(3, 5), m) for m in masks], None


@case("pytorch/pytorch#87550", examples=5)
def repeat_by_durations():
    class M(nn.Module):
        def forward(self, tokens, frames):
            y = tokens.repeat_interleave(frames, dim=0)
            return y.tanh(), y.sum(0)

    counts = [[2, 1, 3, 1], [0, 4, 0, 0], [0, 0, 0, 0], [0, 0, 0, 1], [9, 0, 2, 1, 0, 30]]
    n = Dim("n", min=2, max=16)
    return M(), [(R(len(c), 3), T(c)) for c in counts], ({0: n}, {0: n})


def _detections():
    boxes = T([[0.0, 0, 4, 4], [0, 1, 4, 4], [6, 6, 9, 9], [6, 6, 9, 8], [1, 7, 2, 8]])
    scores = [[0.9, 0.8, 0.7, 0.95, 0.1], [0.1] * 5, [0, 0, 0.6, 0, 0], [0.6, 0.7, 0.8, 0.9, 1]]
    return [(boxes.clone(), T(s), T([0, 0, 1, 2, 1])) for s in scores]


@case("pytorch/vision#2380")
def threshold_then_nms():
    # 2, 0, 1 and 3 boxes kept. torchvision 0.28 records "at least 2", which rules out 0 and 1.
    from torchvision.ops import nms

    class M(nn.Module):
        def forward(self, boxes, scores, labels):
            live = scores > 0.5
            kept = nms(boxes[live], scores[live], 0.4)
            return boxes[live][kept], labels[live][kept]

    return M(), _detections(), None


@case("pytorch/vision#2380", examples=2)
def threshold_then_batched_nms():
    from torchvision.ops import batched_nms

    class M(nn.Module):
        def forward(self, boxes, scores, labels):
            live = scores > 0.5
            return boxes[live][batched_nms(boxes[live], scores[live], labels[live], 0.4)]

    return M(), _detections(), None


@case("pytorch/executorch#12456")
def pad_crops_and_grows():
    class M(nn.Module):
        def forward(self, x):
            return (
                F.pad(x, (3, -1, -2, 1), value=-7.0),
                F.pad(x, (-1, 2, 1, -2), mode="reflect"),
                F.pad(x, (4, -2, -1, 3), mode="replicate"),
            )

    return M(), [(R(1, 2, 5, 6),), (torch.arange(60.0).reshape(1, 2, 5, 6),)], None


@case("pytorch/pytorch#136216", examples=2)
def pad_to_multiple_behind_if():
    class M(nn.Module):
        def forward(self, x):
            short = -x.shape[-1] % 8
            if short:
                x = F.pad(x, (0, short), mode="reflect")
            return F.avg_pool1d(x, 8)

    return M(), [(R(1, 2, n),) for n in (21, 16, 17, 64)], ({2: Dim("t", min=16, max=64)},)


@case("pytorch/pytorch#136216")
def pad_to_multiple_branch_free():
    class M(nn.Module):
        def forward(self, x):
            n = x.shape[-1]
            short = (n + 7) // 8 * 8 - n
            return F.pad(x, (0, short), mode="reflect"), F.pad(x, (short, 0), mode="replicate")

    # torch 2.13 refuses a named Dim here; Dim.DYNAMIC exports.
    return M(), [(R(1, 2, n),) for n in (21, 16, 17, 64)], ({2: Dim.DYNAMIC(min=16, max=64)},)


@case("pytorch/pytorch#135087")
def stft_any_length():
    class M(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("taper", torch.hamming_window(24))

        def forward(self, wave):
            z = torch.stft(wave, 40, 10, 24, self.taper, return_complex=True)
            return z.abs(), torch.view_as_real(z[:, 1:] * z[:, :-1].conj())

    waves = [R(1, 200), R(1, 41), R(1, 399), torch.zeros(1, 80)]
    return M(), [(w,) for w in waves], ({1: Dim("t", min=41, max=400)},)


@case("pytorch/pytorch#135014")
def istft_from_polar():
    class M(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("taper", torch.hann_window(20))

        def forward(self, gain, phase):
            return torch.istft(torch.polar(gain, phase), 20, 5, window=self.taper, length=43)

    shape = (1, 11, 9)
    return M(), [(R(shape).abs(), R(shape)), (torch.zeros(shape), R(shape))], None


@case("pytorch/pytorch#155997")
def log_filterbank():
    class M(nn.Module):
        def __init__(self):
            super().__init__()
            centre = torch.linspace(2, 14, 5)
            self.register_buffer(
                "bank", (1 - (torch.arange(17.0)[:, None] - centre).abs() / 3).relu()
            )

        def forward(self, wave):
            power = torch.fft.rfft(wave.unfold(0, 25, 10), n=32).abs().square()
            return (power @ self.bank).clamp_min(1e-10).log()

    return M(), [(R(100),), (torch.zeros(100),), (R(100) * 32768,)], None


@case("pytorch/executorch#21837")
def caller_changes_layout():
    class M(nn.Module):
        def forward(self, x):
            return x.cumsum(1) + x[:, :1]

    x = R(2, 3, 4, 5)
    forms = [
        x,
        x.contiguous(memory_format=torch.channels_last),
        R(2, 3, 4, 11)[..., 1::2],
        R(5).expand(2, 3, 4, 5),
    ]
    return M(), [(f,) for f in forms], None


@case("google-ai-edge/litert-torch#1238")
def weights_that_are_views():
    class M(nn.Module):
        def __init__(self):
            super().__init__()
            store = R(7, 6)
            self.turned = store[2:6].t()  # plain attribute: becomes a lifted constant
            self.register_buffer("column", store[1:5, 3])
            self.spread = nn.Parameter(R(1, 4).expand(3, 4))

        def forward(self, x):
            return (x @ self.turned + self.column) * self.spread

    return M(), [(R(3, 6),), (torch.eye(3, 6),)], None


@case("pytorch/executorch#5381")
def unfold_overlap_and_gaps():
    class M(nn.Module):
        def forward(self, x):
            return x.unfold(-1, 5, 2) * 2, x.t().unfold(0, 2, 4).sum(-1)

    return M(), [(R(3, n),) for n in (14, 9, 10, 40)], ({1: Dim("t", min=9, max=40)},)


@case("apache/tvm#16961")
def matmul_rank_mixtures():
    class M(nn.Module):
        def forward(self, a, b, v):
            return a @ b, a @ v, v @ b, v @ v

    return M(), [(R(2, 1, 3, 4), R(5, 4, 2), R(4)) for _ in range(2)], None


@case("kraiskil/onnx2c#12")
def gemm_bias_shapes():
    class M(nn.Module):
        def forward(self, x, w, bias):  # square, so the wrong bias axis still fits
            return (
                F.linear(x[:1], w, bias),
                torch.addmm(bias[:, None], x, w.t(), beta=0.5, alpha=-2),
                torch.addmm(bias, x, w.t(), beta=0),
            )

    return M(), [(R(3, 5), R(3, 5), b) for b in (R(3), T([100.0, NAN, -100.0]))], None


@case("apache/tvm#20228")
def einsum_diagonals_and_ellipsis():
    class M(nn.Module):
        def forward(self, a, b):
            return (
                torch.einsum("kkc->ck", a),
                torch.einsum("kkc->", a),
                torch.einsum("...c,...cd->...d", a, b),
            )

    return M(), [(R(3, 3, 4), R(1, 4, 2)) for _ in range(2)], None


@case("pytorch/pytorch#159973")
def attention_row_fully_masked():
    class M(nn.Module):
        def forward(self, q, k, v, allow):
            additive = torch.where(allow, 0.0, -INF)
            return tuple(F.scaled_dot_product_attention(q, k, v, m) for m in (allow, additive))

    some = torch.ones(3, 5, dtype=torch.bool)
    masks = [some, some.tril(-1), ~some]
    return M(), [(R(1, 2, 3, 4), R(1, 2, 5, 4), R(1, 2, 5, 4), m) for m in masks], None


@case("pytorch/pytorch#183528")
def pooling_ceil_mode():
    class M(nn.Module):
        def forward(self, x):
            return (
                F.avg_pool2d(
                    x, 4, 3, 1, ceil_mode=True, count_include_pad=True
                ),  # window overhangs the pad
                F.avg_pool2d(x, 4, 3, 1, ceil_mode=True, count_include_pad=False),
                F.max_pool2d(x, 2, 2, 1, ceil_mode=True),  # window starting in the pad is dropped
            )

    return M(), [(R(1, 2, 7, 9),), (-torch.ones(1, 2, 7, 9),)], None


@case("pytorch/pytorch#183546")
def shrink_with_antialias():
    class M(nn.Module):
        def forward(self, x):
            return tuple(
                F.interpolate(x, (4, 3), mode=m, antialias=True) for m in ("bilinear", "bicubic")
            )

    rim = F.pad(torch.zeros(1, 1, 9, 8), (1, 1, 1, 1), value=1.0)
    return M(), [(R(1, 1, 11, 10),), (rim,)], None


@case("pytorch/pytorch#78442")
def integer_division_signs():
    class M(nn.Module):
        def forward(self, a, b):
            return (
                a // b,
                a % b,
                torch.div(a, b, rounding_mode="trunc"),
                torch.fmod(a, b),
                a // 4,
                a % -4,
            )

    return (
        M(),
        [
            (T([9, 8, 1, 0]), T([2, 4, 3, 5])),
            (T([-9, 9, -9, -8]), T([2, -2, -2, 4])),
            (T([2**53 + 1, -(2**63), 2**63 - 1, -1]), T([1, 3, -2, 2**62])),
        ],
        None,
    )


@case("apache/tvm#19579")
def clamps_keep_nan():
    class M(nn.Module):
        def forward(self, x, y):
            return (
                x.relu(),
                x.clamp(-1, 1),
                x.clamp(2, -2),
                x.clamp(min=y),
                x.maximum(y),
                x.minimum(y),
                x.fmax(y),
            )

    return M(), [(R(5), R(5)), (T([NAN, 3, NAN, INF, -INF]), T([0.5, NAN, NAN, -INF, 0]))], None


@case("apache/tvm#10720")
def mixed_type_arithmetic():
    class M(nn.Module):
        def forward(self, n, u, s):
            return n / 8, n * 0.25, n < 2.5, u + s, u + 200, u.sum(), (n > 0) + (n > 2), n.sqrt()

    def args(n, u, s):
        return T(n), T(u, dtype=torch.uint8), T(s, dtype=torch.int8)

    return (
        M(),
        [
            args([8, 16, 24], [1, 2, 3], [1, 2, 3]),
            args([-3, 2, 7], [255, 56, 200], [127, -128, -1]),
        ],
        None,
    )


@case("microsoft/onnxruntime#14208")
def conv_transpose_all_options():
    class M(nn.Module):
        def __init__(self):
            super().__init__()
            # On the second axis output_padding >= stride: legal only because of the dilation.
            self.up = nn.ConvTranspose2d(
                4, 6, (3, 2), (2, 1), (1, 2), output_padding=(1, 2), groups=2, dilation=(1, 3)
            )

        def forward(self, x):
            return self.up(x)

    return M(), [(R(1, 4, 3, 5),), (torch.zeros(1, 4, 3, 5),), (torch.ones(1, 4, 3, 5),)], None


@case("google-ai-edge/litert-torch#1062")
def lstm_any_length():
    class M(nn.Module):
        def __init__(self):
            super().__init__()
            self.rnn = nn.LSTM(3, 5, bidirectional=True)

        def forward(self, x):
            y, (h, c) = self.rnn(x)
            return y, h + c

    return M(), [(R(n, 1, 3),) for n in (6, 2, 20)], ({0: Dim("t", min=2, max=20)},)


@case("pytorch/pytorch#169118")
def cond_reads_flag_before_it_is_set():
    class M(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("fresh", T(True))
            self.register_buffer("level", torch.zeros(3))

        def forward(self, x):
            y = torch.cond(
                self.fresh, lambda a, m: a.clone(), lambda a, m: 0.9 * m + 0.1 * a, (x, self.level)
            )
            self.fresh.fill_(False)
            self.level.copy_(y)
            return y

    return M(), [(R(3),) for _ in range(3)], None


@case("pytorch/pytorch#158366")
def while_loop_counter_as_index():
    class M(nn.Module):
        def forward(self, x, steps):
            def more(k, acc):
                return k < steps

            def step(k, acc):
                return k + 1, acc * 0.5 + x[k.item()]

            return torch.while_loop(more, step, (torch.tensor(0), torch.ones_like(x[0])))

    return M(), [(R(6, 2), T(n)) for n in (3, 0, 1, 6)], None


@case("pytorch/executorch#5068")
def ring_buffer_with_nonzero_start():
    class M(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("ring", torch.arange(6.0).reshape(3, 2) + 1, persistent=False)
            self.register_buffer("head", T([1]))

        def forward(self, x):
            oldest = self.ring.index_select(0, self.head)
            self.ring.index_copy_(0, self.head, x)
            self.head.add_(1).remainder_(3)
            return oldest, self.ring.mean(0)

    return M(), [(R(1, 2),) for _ in range(5)], None


@case("pytorch/pytorch#150515")
def none_and_scalar_arguments():
    class M(nn.Module):
        def forward(self, x, absent, times, also_absent):
            return x * times, None

    return M(), [(R(3), None, 3, None), (-R(3).abs(), None, 3, None)], None


@pytest.mark.parametrize(("build", "via", "examples"), CASES)
def test_matches_eager(build, via, examples, target):
    module, input_sets, dynamic = build()
    module.eval().requires_grad_(False)
    # An exported graph has no observations from which to bound a sum of durations.
    bounds = {"item": 64} if (build, via) == (repeat_by_durations, "export") else None
    library = compile_model(
        module, input_sets[:examples], via=via, dynamic=dynamic, target=target, bounds=bounds
    )
    for inputs in input_sets:
        ours = copy.deepcopy(inputs)
        assert_same(library(*ours), module(*inputs))
        assert_same(ours, inputs)
