"""A decoder's cache is written in place and read as far as it is filled, in 32 bits or 16. Rows
that nothing reads are not computed."""

import copy
import math

import pytest
import torch
import transformers as hf
from torch import nn
from torch.export import Dim
from torch.nn import functional as F

import ingot
from support import assert_same, check, compile_model, run_ingot

pytestmark = pytest.mark.filterwarnings("ignore::ingot.GuardWarning")

HEADS, SHARED, WIDTH = 4, 2, 32
TOKENS = ({1: Dim("tokens", min=1, max=40)},)


def with_sdpa(query, keys, values, seen):
    return F.scaled_dot_product_attention(query, keys, values, seen, enable_gqa=True)


def repeated(x):
    return x[:, :, None].expand(-1, -1, HEADS // SHARED, -1, -1).flatten(1, 2)


def with_fill(query, keys, values, seen):
    scores = (query @ repeated(keys * WIDTH**-0.5).mT).masked_fill(~seen, -1e9)
    return scores.softmax(-1) @ repeated(values)


def with_sum(query, keys, values, seen):
    scores = (query @ repeated(keys).mT).tanh() + torch.where(seen, 0, torch.finfo().min)
    return scores.softmax(-1) @ repeated(values)


class Decoder(nn.Module):
    """Two layers, whose caches are buffers of their own or slices of one."""

    slices = False

    def __init__(self, attend, slots, window=None, batch=1, stacked=False, dtype=torch.float32):
        super().__init__()
        torch.manual_seed(0)
        self.attend, self.slots, self.window = attend, slots, window or slots
        self.layers = nn.ModuleList(nn.Linear(HEADS * WIDTH, 8 * WIDTH) for _ in range(2))
        self.register_buffer("position", torch.tensor(0))
        self.register_buffer("starts", torch.arange(batch).view(-1, 1, 1, 1) * 3)  # left padding
        for number in range(1 if stacked else 4):
            shape = (4,) * stacked + (batch, SHARED, slots, WIDTH)
            self.register_buffer(f"cache{number}", torch.zeros(shape, dtype=dtype))
        self.eval().requires_grad_(False)

    def caches(self):
        found = [x for name, x in self.named_buffers() if name.startswith("cache")]
        return found if len(found) > 1 else found[0].unbind()

    def forward(self, x):
        at, slot, caches = (
            self.position + torch.arange(x.shape[1]),
            torch.arange(self.slots),
            self.caches(),
        )
        seen = (slot <= at[:, None]) & (slot > at[:, None] - self.window) & (slot >= self.starts)
        for layer, keys, values in zip(self.layers, caches[::2], caches[1::2]):
            heads = layer(x).unflatten(2, (-1, WIDTH)).transpose(1, 2)
            query, key, value = heads.split([HEADS, SHARED, SHARED], 1)
            if self.slices:
                start = int(self.position)
                keys.narrow(2, start, x.shape[1]).copy_(key)
                values.narrow(2, start, x.shape[1]).copy_(value)
            else:
                keys.index_copy_(2, at, key.to(keys.dtype))
                values.index_copy_(2, at, value.to(values.dtype))
            x = x + self.attend(query, keys.float(), values.float(), seen).transpose(1, 2).flatten(
                2
            )
        self.position += x.shape[1]
        return x


def calls(lengths, batch=1):
    return [(torch.randn(batch, length, HEADS * WIDTH),) for length in lengths]


def captured(model, batch=1):
    return ingot.capture(model, calls([5], batch), dynamic_shapes=TOKENS)


@pytest.mark.parametrize(
    "attend, options",
    [
        (with_sdpa, {"slots": 96}),
        (with_fill, {"slots": 100, "window": 20}),
        (with_sum, {"slots": 70, "batch": 2}),
        (with_sdpa, {"slots": 70, "batch": 2, "window": 9, "stacked": True}),
    ],
)
def test_up_to_the_last_slot(attend, options, target):
    model, batch = Decoder(attend, **options), options.get("batch", 1)
    library = ingot.compile(captured(model, batch), target=target, guarded=True)
    for inputs in calls([1, 14, 1, 1, 40, *[1] * (model.slots - 57)], batch):
        assert_same(library(*inputs), model(*inputs))
    with pytest.raises(ingot.RunError, match="out of range"):
        library(*calls([1], batch)[0])


@pytest.mark.parametrize(
    "attend, options",
    [
        (with_sdpa, {}),
        (with_fill, {}),
        (with_sum, {"dtype": torch.bfloat16}),
        (with_sdpa, {"stacked": True}),
    ],
)
@pytest.mark.parametrize("slices", [False, True])
def test_empty_slots_are_neither_read_nor_copied(attend, options, slices):
    model = Decoder(attend, 2048, **options)
    model.slices = slices
    poisoned = copy.deepcopy(model)
    for cache in poisoned.caches():
        cache[:, :, 64:] = math.nan
    library = ingot.compile(ingot.capture(poisoned, calls([1])))
    for inputs in calls([1] * 20):
        assert_same(library(*inputs), model(*inputs), 1e-2 if "dtype" in options else 1e-4)
    if attend is not with_fill:  # which scales its keys
        assert library.report["memory"]["arena_bytes"] < model.caches()[0].nbytes / 2


@pytest.mark.parametrize("stacked", [False, True])
@pytest.mark.parametrize("name, dtype", [("f16", torch.float16), ("bf16", torch.bfloat16)])
def test_a_narrow_cache_is_a_model_that_rounds_its_cache(name, dtype, stacked, target):
    wide, narrow = (
        Decoder(with_sdpa, 96, stacked=stacked, dtype=d) for d in (torch.float32, dtype)
    )
    library = ingot.compile(captured(wide), target=target, cache=name)
    for inputs in calls([7, 1, 1, 40, 1]):
        # A key that differs in its last bit may round the other way.
        assert_same(library(*inputs), narrow(*inputs), torch.finfo(dtype).eps / 4)
    if target != "reference":
        assert library.report["memory"]["state_bytes"] < 4 * narrow.caches()[0].nbytes + 256


def test_the_flag_without_a_cache_or_a_type():
    graph = ingot.capture(lambda x: F.scaled_dot_product_attention(x, x, x), calls([3]))
    with pytest.warns(ingot.CompileWarning, match="--cache has no effect"):
        ingot.compile(graph, target="reference", cache="f16")
    assert "f16 or bf16" in run_ingot("inspect", "x", "--cache", "int8", status=2).stderr


def llama():
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "vocab_size": 500}
    config = hf.LlamaConfig(**sizes, num_attention_heads=4, num_key_value_heads=2)
    return hf.LlamaForCausalLM(config).eval().requires_grad_(False)


@pytest.mark.parametrize("kind", ["static", pytest.param("dynamic", marks=pytest.mark.full)])
def test_the_caches_of_transformers_as_state(kind, target):
    model = llama()
    cache = hf.StaticCache(model.config, 128) if kind == "static" else hf.DynamicCache()

    def step(ids):
        return model(ids, past_key_values=cache).logits[0, -1]

    graph = ingot.capture(step, [(torch.arange(5)[None],)], dynamic_shapes=TOKENS)
    wide, narrow = (ingot.compile(graph, target=target, cache=name) for name in (None, "f16"))
    for length in 9, 1, 1, 30, 1:
        ids = torch.randint(500, (1, length))
        want = step(ids)
        assert_same(wide(ids), want)
        assert_same(narrow(ids), want, 2**-10)
    if target != "reference":
        sizes = [library.report["memory"]["state_bytes"] for library in (wide, narrow)]
        assert sizes[1] < 0.55 * sizes[0]


def test_keys_that_a_loop_only_reads_are_narrowed_once(target):
    def decode(audio, x):
        keys, values = audio.sin(), audio.cos()
        for _ in range(40):
            x = F.scaled_dot_product_attention(x, keys, values).flip(-1)
        return x

    audio, x = torch.randn(2, 50, 16), torch.randn(2, 1, 16)
    library = compile_model(decode, [(audio, x)], via="capture", target=target, cache="bf16")
    got, want = library(audio, x), decode(audio, x)
    assert_same(got, want, 2**-7)
    assert (got - want).abs().max() > 1e-5


class Head(nn.Module):
    def __init__(self, pick):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
        self.head, self.pick = nn.Linear(16, 4096), pick
        self.eval().requires_grad_(False)

    def forward(self, x):
        return self.pick(self.head(self.layer(x)))


@pytest.mark.parametrize(
    "pick, is_one_row",
    [
        (lambda y: y[:, -1], True),
        (lambda y: (y[:, 0].softmax(-1), y[1, :1, 7]), True),
        (lambda y: y[:, 0] + y[:, -1], False),
        (lambda y: y[:, -1] - y.mean(1), False),
    ],
)
def test_rows_that_nothing_reads(pick, is_one_row, target):
    inputs = [(torch.randn(2, length, 16),) for length in (5, 1, 40)]
    library = check(Head(pick), *inputs, target=target, via="capture", dynamic=TOKENS)
    if is_one_row and target != "reference":
        assert library.report["memory"]["arena_bytes"] < 40 * 4096 * 4


@pytest.mark.parametrize("mode", ["int8", "int4-dynamic"])
def test_a_row_or_a_column_of_quantized_layers(mode, target):
    """The reference evaluator runs the program before it is trimmed."""
    first, second = (nn.Linear(64, 64).requires_grad_(False) for _ in range(2))
    x = torch.randn(6, 64)
    graph = ingot.capture(lambda x: (first(x).relu()[-1], second(x)[:, 5]), [(x,)])
    options = {"quantize": mode, "calibration": [(x,)] if mode == "int8" else None}
    whole, trimmed = (ingot.compile(graph, target=t, **options) for t in ("reference", target))
    assert_same(trimmed(x), whole(x), 2e-2)  # as `verify` allows for a step of an activation
