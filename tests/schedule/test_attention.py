"""The online softmax: its rounds of keys, and what a row carries from one to the next."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import ingot
from support import assert_matches_eager, assert_same, check, compile_model, export, run_ingot

R = torch.randn
every_target = pytest.mark.parametrize(
    "cpu",
    ["native"]
    + [
        pytest.param(name, marks=pytest.mark.full) for name in ("x86-64", "cortex-a53", "cortex-a7")
    ],
)


def written_out(q, k, v, bias):
    return (q @ k.mT / 4 + bias).softmax(-1) @ v


def by_hand(q, k, v, bias):
    scores = torch.einsum("bhqd,bhkd->bqhk", q, k) + bias[:, None]
    powers = (scores - scores.amax(-1, keepdim=True)).exp()
    return torch.einsum("bqhk,bhkd->bqhd", powers / (powers.sum(-1, keepdim=True) + 0.5), v)


def fused(q, k, v, bias):
    return F.scaled_dot_product_attention(q, k[:, :1], v[:, :1], bias, enable_gqa=True)


def hard_bias(queries, keys):
    """Each of its first rows takes another course through the rounds."""
    bias, least = R(queries, keys), torch.finfo(torch.float32).min
    bias[0] = torch.linspace(-300, 300, keys)
    bias[1] = torch.linspace(300, -300, keys)
    bias[2], bias[3] = -math.inf, least
    bias[4, :-1], bias[5, 1:], bias[6, :-9] = -math.inf, -math.inf, least
    bias[7, 5], bias[8, -1] = math.inf, math.inf
    bias[9, 5], bias[10, -1] = math.nan, math.nan
    bias[11, keys // 2] = 3e38
    bias[12, : keys // 2], bias[12, keys // 2 :] = -math.inf, least
    return bias


def compile_online(attend, inputs, cpu, folder):
    torch.export.save(export(attend, inputs), path := folder / "model.pt2")
    dump = run_ingot("inspect", path, "--target", cpu, "--dump-after", "restructure").stdout
    assert "-3.4028235e+38" in dump and " loop(" in dump  # the least peak that a round subtracts
    return ingot.compile(path, target=cpu, guarded=True)


@every_target
@pytest.mark.parametrize(
    ("attend", "queries", "keys"),
    [(written_out, 70, 1025), (by_hand, 64, 1536), (fused, 65, 1104), (written_out, 515, 1100)],
)
def test_rows_of_every_kind(tmp_path, cpu, attend, queries, keys):
    q, k, v = R(1, 2, queries, 8), R(1, 2, keys, 8), R(1, 2, keys, 16)
    spoilt = v.clone()
    spoilt[..., 0, 1], spoilt[..., -1, 2], spoilt[..., 7, 3] = math.inf, -math.inf, math.nan
    window = (torch.arange(queries)[:, None] - torch.arange(keys) + 350).abs() > 400
    inputs = [
        (q, k, v, hard_bias(queries, keys)),
        (q, k, v, torch.zeros(queries, keys).masked_fill(window, -math.inf)),
        (q, k, spoilt, R(queries, keys)),
    ]
    assert_matches_eager(compile_online(attend, inputs[0], cpu, tmp_path), attend, inputs)


@pytest.mark.parametrize("is_causal", [False, True])
def test_any_length(is_causal):
    def attend(x):
        return F.scaled_dot_product_attention(x, x, x, is_causal=is_causal)

    inputs = [(R(1, 2, n, 12),) for n in (1100, 2, 511, 512, 513, 850, 1024, 1700)]
    dynamic = [{2: Dim.DYNAMIC(max=1700)}]
    check(attend, *inputs, dynamic=dynamic, target="native", guarded=True)


def test_many_rounds_stay_accurate_on_any_number_of_threads():
    keys = 200_000
    q, k, v = R(1, 1, 64, 4), torch.full((1, 1, keys, 4), 0.3), torch.full((1, 1, keys, 4), 0.1)
    k[..., 0] = torch.linspace(0, 1e-2, keys)  # the peak rises in every round
    v[..., 0] = torch.linspace(0, 1, keys)
    program = export(F.scaled_dot_product_attention, (q, k, v))
    alone = ingot.compile(program)(q, k, v)
    want = (q.double() @ k.double().mT / 2).softmax(-1) @ v.double()
    assert_same(alone.double(), want, tolerance=1e-5)
    assert torch.equal(ingot.compile(program, threads=2)(q, k, v), alone)


class Layer(nn.Module):
    """A transformer layer, with its projections written in one of several ways."""

    def __init__(self, form, heads, width=192):
        super().__init__()
        self.form, self.heads = form, heads
        self.parts = nn.ModuleList(nn.Linear(width, width) for _ in range(4))
        self.packed, self.norm = nn.Linear(width, 3 * width), nn.LayerNorm(width)
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def project(self, x):
        if self.form == "head by head":
            return self.packed(x).unflatten(2, (self.heads, 3, -1)).permute(3, 0, 2, 1, 4)
        if self.form == "permuted":
            return self.packed(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        parts = [part(x) for part in self.parts[:3]]
        parts = self.packed(x).chunk(3, 2) if self.form == "chunked" else parts
        return [part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in parts]

    def forward(self, x):
        q, k, v = self.project(self.norm(x))
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=self.form == "chunked")
        x = x + self.parts[3](mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(self.norm(x))


@pytest.mark.parametrize("heads", [3, pytest.param(12, marks=pytest.mark.full)])
@pytest.mark.parametrize("form", ["separate", "chunked", "permuted", "head by head"])
def test_a_layer_of_4096_tokens_needs_under_24_mb(form, heads):
    library = compile_model(Layer(form, heads), [(R(1, 4096, 192),)], target="x86-64")
    assert library.report["memory"]["arena_bytes"] < 24e6


@pytest.mark.parametrize(("form", "heads"), [("head by head", 6), ("permuted", 12)])
def test_so_does_one_whose_example_is_short(form, heads):
    dynamic = ({1: Dim("tokens", min=2, max=4096)},)
    layer = compile_model(
        Layer(form, heads), [(R(1, 40, 192),)], dynamic=dynamic, target="x86-64-v3"
    )
    assert layer.report["memory"]["arena_bytes"] < 24e6


def test_weights_that_are_read_askew(target):
    def spread(weights, values):
        shifted = F.pad(weights, (0, 33)).flatten(1)[:, :-32].unflatten(1, (32, -1))
        return shifted[..., :-1] @ values

    check(spread, (R(3, 32, 65), R(3, 96, 64)), target=target, guarded=True)


def test_sigmoid_at_the_ends_of_its_range(target):
    x = torch.tensor([-math.inf, -1e30, -90, -88.6, -87, -1e-9, 0, 20, 87, 89, 1e30, math.inf])
    x = torch.cat([x, torch.linspace(-87, 87, 51), torch.tensor([math.nan])])
    got = compile_model(lambda x: (x.sigmoid(), F.silu(x)), [(x,)], target=target)(x)
    torch.testing.assert_close(
        list(got), [x.sigmoid(), F.silu(x)], rtol=1e-6, atol=1e-36, equal_nan=True
    )


@pytest.mark.parametrize("queries, keys", [(4, 100), (70, 1100)])
def test_a_sum_over_no_keys_is_zero(queries, keys):
    sets = [
        (R(1, 2, queries, 8), R(1, 2, n, 8), R(1, 2, n, 8), R(queries, n)) for n in (keys, 0, 1)
    ]
    n = Dim("n", min=0, max=keys)
    check(written_out, *sets, target="native", dynamic=[None, {2: n}, {2: n}, {1: n}])
