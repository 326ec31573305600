"""Models that are programs: Python loops and branches, and state between calls.

A case returns (module, input sets, dynamic_shapes), and names the public bug report that it is
modelled on. Capture sees only the first `examples` sets. All go in order to one instance.
"""

import dataclasses
import itertools
import math
from dataclasses import dataclass

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim
from torch.utils._pytree import tree_map

from support import assert_same, compile_model

pytestmark = pytest.mark.filterwarnings("ignore::ingot.GuardWarning")

T, R = torch.tensor, torch.randn
CASES = []


def case(report=None, examples=1):
    def register(build):
        name = "-".join(filter(None, [build.__name__, report]))
        CASES.append(pytest.param(build, examples, id=name))
        return build

    return register


def sign_patterns(count):
    """Every vector of +1 and -1, starting with all on and all off."""
    on, *mixed, off = itertools.product((1.0, -1.0), repeat=count)
    return [T(signs) for signs in (on, off, *mixed)]


# A branch on data inside a Python loop


@case("Tencent/YOLO-Master#74", examples=2)
def gated_experts():
    class M(nn.Module):
        def __init__(self):
            super().__init__()
            self.experts = nn.ModuleList(nn.Linear(4, 4) for _ in range(8))

        def forward(self, x, gates):
            y = torch.zeros_like(x)
            for i, expert in enumerate(self.experts):
                if gates[i] > 0:
                    y = y + expert(x)
            return y

    return M(), [(R(2, 4), gates) for gates in sign_patterns(8)], None


@case(examples=2)
def loop_keeps_rows_that_pass():
    class M(nn.Module):
        def forward(self, rows, scores):
            kept, count = torch.zeros_like(rows), torch.zeros(1, dtype=torch.long)
            for row, score in zip(rows, scores):
                if score > 0:
                    kept = kept.index_copy(0, count, row[None])
                    count = count + 1
            return kept, count

    return M(), [(R(7, 3), scores) for scores in sign_patterns(7)], None


@case("mlcommons/inference#637", examples=2)
def transducer_greedy_search():
    # Token 0 is the blank. The predictor advances only on frames that emit something else.
    class M(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.predictor = nn.Embedding(5, 6), nn.GRUCell(6, 6)
            self.joint = nn.Linear(6, 5)

        def forward(self, frames):
            hidden, tokens = torch.zeros(1, 6), []
            for frame in frames:
                token = (frame + self.joint(hidden)).argmax(-1)
                if token != 0:
                    hidden = self.predictor(self.embed(token), hidden)
                tokens.append(token)
            return torch.cat(tokens), hidden

    def utterance(emits):
        frames = R(len(emits), 5)
        frames[:, 0] = -10 * emits
        return (frames,)

    return M(), [utterance(emits) for emits in sign_patterns(7)], None


@case("pytorch/pytorch#24788", examples=2)
def decode_until_end_token():
    # Each token is followed by the one below it, and 0 ends the text.
    class M(nn.Module):
        def __init__(self):
            super().__init__()
            self.logits = nn.Embedding.from_pretrained(5 * torch.eye(60).roll(1, 0) + R(60, 60) / 4)

        def forward(self, token):
            text = [token]
            while token != 0 and len(text) < 50:
                token = self.logits(token).argmax(-1)
                text.append(token)
            return torch.cat(text)

    return M(), [(T([first]),) for first in (3, 8, 1, 20, 45, 0, 59)], None


@case(examples=2)
def iterate_until_converged():
    # The examples take 6 and 16 steps, and the later inputs from 3 to 108.
    class M(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("links", R(5, 5).softmax(0))

        def forward(self, source, damping):
            rank, change = source, T(1.0)
            while change > 1e-2:
                updated = source + damping * (self.links @ rank)
                rank, change = updated, (updated - rank).abs().max()
            return rank

    return M(), [(torch.rand(5) + 0.5, T(d)) for d in (0.4, 0.7, 0.1, 0.9, 0.95, 0.6)], None


# Python numbers that are kept between calls


@case("pytorch/pytorch#109412")
def running_peak_as_float():
    class M(nn.Module):
        def __init__(self):
            super().__init__()
            self.peak = 1e-3

        def forward(self, chunk):
            self.peak = max(self.peak, chunk.abs().max().item())
            return chunk / self.peak

    return M(), [(R(16) * gain,) for gain in (1.0, 5.0, 0.5, 9.0, 0.1)], None


@case("pytorch/pytorch#109412")
def last_token_as_int():
    class M(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.last = nn.Embedding(6, 6), 0

        def forward(self, logits):
            scores = logits + self.embed.weight[self.last] / 4
            self.last = scores.argmax().item()
            return scores

    return M(), [(6 * torch.eye(6)[token],) for token in (0, 4, 2, 2, 5, 1)], None


@case("pytorch/pytorch#109412")
def oscillator_phase():
    # The example, 500 Hz, fits a whole number of periods into a block.
    class M(nn.Module):
        def __init__(self):
            super().__init__()
            self.phase = 0.0

        def forward(self, hertz):
            step = hertz.item() / 8000
            wave = torch.sin(2 * math.pi * (self.phase + step * torch.arange(32)))
            self.phase = (self.phase + 32 * step) % 1.0
            return wave

    return M(), [(T(hertz),) for hertz in (500.0, 440.0, 440.0, 310.0, 500.0)], None


@case("pytorch/pytorch#115711")
def numpy_step_counter():
    class M(nn.Module):
        def __init__(self):
            super().__init__()
            self.positions, self.step = nn.Embedding(8, 4), np.int64(0)

        def forward(self, x):
            y = x + self.positions.weight[self.step % 8]
            self.step += 1
            return y

    return M(), [(R(4),) for _ in range(10)], None


# Tensors that are kept between calls


@case("google-ai-edge/litert-samples#198")
def two_frame_delay():
    class M(nn.Module):
        def __init__(self):
            super().__init__()
            self.previous = self.before_that = None

        def forward(self, frame):
            y = frame if self.before_that is None else frame - self.before_that
            self.before_that, self.previous = self.previous, frame
            return y

    return M(), [(R(5),) for _ in range(6)], None


@case()
def left_context_grows_to_a_bound():
    class M(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("context", torch.zeros(0, 4))

        def forward(self, chunk):
            keys = torch.cat([self.context, chunk])
            self.context = keys[-6:]
            return (chunk @ keys.T).softmax(-1) @ keys

    return M(), [(R(2, 4),) for _ in range(6)], None


@case("pytorch/pytorch#160066")
def average_assigned_through_data():
    class M(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("mean", torch.zeros(4))

        def forward(self, x):
            self.mean.data = 0.9 * self.mean.data + 0.1 * x.mean(0)
            return x - self.mean

    return M(), [(R(3, 4) + 2,) for _ in range(4)], None


# Sizes, and caches that depend on them


@case("huggingface/transformers#25308")
def llama_dynamic_rope():
    # Past 8 tokens the frequencies follow the longest input so far, until a short one resets them.
    from transformers import LlamaConfig, LlamaModel

    config = LlamaConfig(
        vocab_size=32,
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        max_position_embeddings=8,
        initializer_range=0.5,
        rope_parameters={"rope_type": "dynamic", "factor": 4.0, "rope_theta": 100.0},
        use_cache=False,
    )
    inputs = [(torch.randint(32, (1, n)),) for n in (12, 30, 12, 20, 5, 12)]
    return LlamaModel(config), inputs, ({1: Dim("tokens", min=2, max=32)},)


@case()
def numpy_ceil_of_a_size():
    class M(nn.Module):
        def forward(self, wave):
            frames = int(np.ceil(wave.shape[0] / 8))
            return F.pad(wave, (0, frames * 8 - wave.shape[0])).view(frames, 8).square().mean(1)

    return M(), [(R(n),) for n in (20, 24, 9, 61)], ({0: Dim("samples", min=2, max=64)},)


@case("arogozhnikov/einops#260")
def masks_in_a_dict_keyed_by_size():
    class M(nn.Module):
        def __init__(self):
            super().__init__()
            self.masks = {}

        def forward(self, x):
            n = x.shape[0]
            if n not in self.masks:
                self.masks[n] = torch.full((n, n), -math.inf).triu(1)
            return (x @ x.T + self.masks[n]).softmax(-1) @ x

    return M(), [(R(n, 4),) for n in (5, 9, 5, 2, 16)], ({0: Dim("tokens", min=2, max=16)},)


@case("ultralytics/yolov3#1487")
def detector_grid_left_by_a_dry_run():
    class M(nn.Module):
        def __init__(self):
            super().__init__()
            self.head, self.grid = nn.Conv2d(3, 2, 1), torch.zeros(0)

        def forward(self, image):
            offsets = self.head(image).sigmoid()
            if self.grid.shape[1:] != offsets.shape[2:]:
                rows, columns = (torch.arange(n) for n in offsets.shape[2:])
                self.grid = torch.stack(torch.meshgrid(rows, columns, indexing="ij")).float()
            return 8 * (offsets + self.grid)

    model = M()
    model(torch.zeros(1, 3, 4, 6))
    dynamic = ({2: Dim("height", min=2, max=12), 3: Dim("width", min=2, max=12)},)
    return model, [(R(1, 3, *size),) for size in ((4, 6), (6, 4), (4, 6), (12, 9))], dynamic


@case()
def length_passed_as_a_tensor():
    # As in ESPnet. The example is a twentieth of the longest input that the Dim allows.
    class M(nn.Module):
        def forward(self, x, lengths):
            mask = torch.arange(int(max(lengths.tolist())))[None] < lengths[:, None]
            return (x * mask).softmax(1), mask.cumsum(1)[:, ::4].sum(1)

    inputs = [(R(1, n), T([n])) for n in (100, 16, 1200, 2000)]
    return M(), inputs, ({1: Dim("frames", min=16, max=2000)}, None)


@case()
def position_with_a_declared_range():
    class M(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("keys", torch.zeros(64, 8))

        def forward(self, x, start):
            self.keys[start : start + 1] = x
            return (self.keys[: start + 1] @ x.T).softmax(0) * torch.arange(start + 1)[:, None]

    return M(), [(R(1, 8), start) for start in (5, 0, 6, 60)], (None, Dim("start", min=0, max=60))


# Arguments and results


@case("openvinotoolkit/openvino#37551")
def dataclass_result_with_numbers():
    @dataclass
    class Detections:
        scores: torch.Tensor
        count: int
        best: float
        size: list[int]

    class M(nn.Module):
        def forward(self, logits):
            scores = logits.sigmoid()
            return Detections(
                scores, (scores > 0.5).sum().item(), scores.max().item(), [*scores.shape]
            )

    return M(), [(R(n, 3),) for n in (4, 7, 2)], ({0: Dim("boxes", min=2, max=8)},)


@case("pytorch/pytorch#147400")
def dataclass_argument():
    @dataclass
    class Batch:
        features: torch.Tensor
        mask: torch.Tensor

    class M(nn.Module):
        def forward(self, batch):
            return (batch.features * batch.mask[..., None]).sum(1)

    return M(), [(Batch(R(2, 5, 3), R(2, 5) > 0),) for _ in range(3)], None


def opened(tree):
    """Turns dataclasses into dicts, so that a library may return either."""
    return tree_map(lambda x: opened(vars(x)) if dataclasses.is_dataclass(x) else x, tree)


def seeded(build):
    torch.manual_seed(0)
    module, input_sets, dynamic = build()
    return module.eval().requires_grad_(False), input_sets, dynamic


@pytest.mark.parametrize(("build", "examples"), CASES)
def test_matches_eager(build, examples, target):
    module, input_sets, dynamic = seeded(build)
    eager, eager_sets, _ = seeded(build)
    library = compile_model(
        module, input_sets[:examples], via="capture", dynamic=dynamic, target=target
    )
    for ours, theirs in zip(input_sets, eager_sets):
        assert_same(opened(library(*ours)), opened(eager(*theirs)))
        assert_same(opened(ours), opened(theirs))
