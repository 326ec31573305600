"""Layers that get an algorithm of their own: each is checked where that starts and at its edges."""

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
        pytest.param(name, marks=pytest.mark.full)
        for name in ("x86-64", "cortex-a53", "cortex-m55")
    ],
)


class All(nn.Module):
    def __init__(self, *layers):
        super().__init__()
        self.layers = nn.ModuleList(layers).eval().requires_grad_(False)

    def forward(self, x):
        return [layer(x) for layer in self.layers]


def with_specials(x):
    x = x.clone()
    x.view(-1)[torch.randint(x.numel(), (3,))] = torch.tensor([math.nan, math.inf, -math.inf])
    return x


def sizes(axes, most):
    return {axis: Dim.DYNAMIC(max=most) for axis in axes}


@every_target
def test_pools_one_axis_at_a_time(cpu, full):
    def pools(x):
        return (
            F.max_pool2d(x, 3, 2, 1, ceil_mode=True),
            F.max_pool2d(x, (5, 4), (1, 3), 2, (2, 1)),
            F.max_pool2d(x, (19, 16), 1, (9, 3)),
            F.avg_pool2d(x, (17, 23), 1, (8, 11), count_include_pad=False),
        )

    inputs = [(R(2, 3, 21, 37),), (with_specials(R(2, 3, 21, 37)),)]
    check(pools, *inputs, target=cpu, guarded=True)
    others = [(R(2, 3, 9, 12),), (R(2, 3, 40, 17),)]
    if full:  # slow to export
        check(pools, *inputs, *others, dynamic=[sizes([2, 3], 40)], target=cpu, guarded=True)


@every_target
def test_convolutions_branch_around_padding_and_missing_taps(cpu):
    model = All(
        nn.Conv2d(17, 20, 3, padding=6, dilation=6),
        nn.Conv2d(17, 8, (3, 2), (1, 2), padding=(20, 9), dilation=(20, 9)),
        nn.ConvTranspose2d(17, 24, 3, 2, 1, 1),
        nn.ConvTranspose2d(17, 16, (4, 7), 2, (1, 3), (0, 1)),
        nn.ConvTranspose2d(17, 9, (4, 3), (3, 2), dilation=(1, 3)),
    )
    inputs = [(R(1, 17, *plane),) for plane in [(13, 15), (2, 3), (7, 29)]]
    check(model, inputs[0], target=cpu, guarded=True)
    check(model, *inputs, dynamic=[sizes([2, 3], 30)], target=cpu, guarded=True)


def test_a_missing_tap_does_not_spread_nan():
    x = R(1, 16, 5, 5)
    x[0, 3, 2, 2] = math.nan
    check(All(nn.ConvTranspose2d(16, 8, 3, 2)), (x,), target="native")


@every_target
def test_short_inner_axes_are_stored_interleaved(cpu):
    def spread(x):
        return [x.repeat_interleave(k, -1) for k in (2, 3, 4)], x.movedim(0, -1) * 2, (x > 0).mT

    check(spread, (R(3, 2, 37),), target=cpu, guarded=True)
    inputs = [(R(3, 2, n),) for n in (37, 2, 16)]
    check(spread, *inputs, dynamic=[sizes([2], 99)], target=cpu, guarded=True)


@every_target
def test_large_activations_are_packed(cpu):
    def products(x, y):
        return x @ y, x[:, :64] @ y.T[:64, :448], torch.einsum("qc,chw->qhw", x, y.view(-1, 8, 128))

    check(products, (R(70, 450), R(450, 1024)), target=cpu, guarded=True)


@every_target
def test_lookups_in_images_and_large_tables(cpu):
    table = R(40000, 20)

    def look_up(x, grid, ids, starts):
        bags = [F.embedding_bag(ids, table, starts, mode=mode) for mode in ("mean", "max")]
        return F.grid_sample(x, grid, align_corners=False), table[ids], bags

    starts = torch.tensor([0, 0, 3, 3, 10, 11])
    inputs = R(2, 15, 6, 7), R(2, 5, 9, 2), torch.randint(40000, (11,)), starts
    check(look_up, inputs, target=cpu, guarded=True)


def written_out(q, k, v, mask):
    return (q @ k.mT / 4).masked_fill(mask, -math.inf).softmax(-1) @ v


def with_least_float(q, k, v, mask):
    return (q @ k.mT + mask * torch.finfo(torch.float32).min).softmax(-1) @ v


def fused(q, k, v, mask):
    return F.scaled_dot_product_attention(q, k[:, :1], v[:, :1], ~mask, enable_gqa=True)


def attention_inputs(queries, keys):
    """A causal mask, a window, padding, rows that see nothing, and NaN behind the mask."""
    distance = torch.arange(queries)[:, None] - torch.arange(keys)
    blind = distance < 0
    blind[queries // 2] = True
    masks = [distance < 0, distance.abs() > 70, (distance * 0 + torch.arange(keys)) > 99, blind]
    q, k, v = R(1, 2, queries, 8), R(1, 2, keys, 8), R(1, 2, keys, 16)
    spoilt = v.clone()
    spoilt[..., -1, 3] = math.nan
    return [(q, k, v, mask) for mask in masks] + [(q, k, spoilt, masks[2])]


@every_target
@pytest.mark.parametrize(
    ("attend", "keys"), [(written_out, 576), (with_least_float, 515), (fused, 512)]
)
def test_attention_skips_hidden_keys(tmp_path, cpu, attend, keys):
    inputs = attention_inputs(530, keys)
    torch.export.save(export(attend, inputs[0]), path := tmp_path / "model.pt2")
    assert_matches_eager(ingot.compile(path, target=cpu, guarded=True), attend, inputs)
    dump = run_ingot("inspect", path, "--target", cpu, "--dump-after", "restructure").stdout
    assert ("seen_keys" in dump) == (cpu != "cortex-m55")


def test_causal_attention_of_any_length():
    def attend(x):
        return F.scaled_dot_product_attention(x, x, x, is_causal=True)

    inputs = [(R(1, 2, n, 16),) for n in (600, 2, 128, 129, 700)]
    check(attend, *inputs, dynamic=[sizes([2], 700)], target="native", guarded=True)


@pytest.mark.parametrize("heads", [3, 12])
def test_a_packed_projection_keeps_attention_linear(heads):
    layer = nn.TransformerEncoderLayer(192, heads, 768, batch_first=True).eval()
    library = compile_model(layer, [(R(1, 4096, 192),)], target="x86-64")
    assert library.report["memory"]["arena_bytes"] < 24e6


def test_distances_follow_eagers_method(target):
    x, y = R(2, 30, 5), R(7, 5)
    check(torch.cdist, (x, y), target=target)
    exact = compile_model(
        lambda x: torch.cdist(x, x, compute_mode="donot_use_mm_for_euclid_dist"), [(x,)]
    )
    assert_same(exact(x).diagonal(0, 1, 2), torch.zeros(2, 30))


@every_target
def test_one_row_takes_several_panels(cpu, tmp_path):
    model = All(nn.Linear(300, 403), nn.Sequential(nn.Linear(300, 72), nn.Linear(72, 130)))
    inputs = [(R(rows, 300),) for rows in (5, 1, 2, 3, 4)]
    for example, dynamic in [(inputs[0], [{0: Dim("rows", max=64)}]), (inputs[1], None)]:
        torch.export.save(export(model, example, dynamic), path := tmp_path / "model.pt2")
        library = ingot.compile(path, cpu, guarded=True, threads=3 if cpu == "native" else 1)
        assert_matches_eager(library, model, inputs if dynamic else [example])
        dump = run_ingot("inspect", path, "--target", cpu, "--dump-after", "choose-tiles").stdout
        assert ("lone_vectors" in dump) == (cpu != "cortex-m55")


@every_target
def test_long_columns_are_read_a_block_of_rows_at_a_time(cpu):
    def columns(x, row):
        planes = x[:280].view(14, 20, -1)
        return x.sum(0), x.amax(0), planes.mean((0, 1)), row @ x, x[:9].cumsum(0), x.cummax(0)[0]

    def strips(x):
        return x.cumsum(0)

    check(columns, (R(293, 1045), R(2, 293)), target=cpu, guarded=True)
    inputs = [(R(*shape),) for shape in [(6, 2061), (3, 5), (9, 4096)]]
    check(strips, *inputs, dynamic=[sizes([0, 1], 5000)], target=cpu, guarded=True)


@every_target
def test_sums_of_exponentials(cpu):
    def totals(x):
        return x.log_softmax(1), (x * 50).log_softmax(0), x.logsumexp(1), x.exp().sum(0)

    check(totals, (R(19, 77),), (with_specials(R(19, 77)),), target=cpu, guarded=True)


def test_a_batch_is_scheduled_for_its_example(tmp_path):
    layer, inputs = nn.Conv2d(16, 16, 1).requires_grad_(False), [(R(n, 16, 5, 5),) for n in (2, 9)]
    program = export(layer, inputs[0], [{0: Dim("batch", max=64)}])
    torch.export.save(program, path := tmp_path / "model.pt2")
    assert_matches_eager(ingot.compile(path), layer, inputs)
    assert "axes 0:~2 " in run_ingot("inspect", path, "--dump-after", "choose-tiles").stdout


@every_target
def test_first_keys_of_short_and_long_rows(cpu):
    def first(x):
        orders = [
            x[:, :n].argsort(stable=True, descending=down)
            for n, down in [(8, True), (13, False), (96, True), (320, False), (321, True)]
        ]
        return [order[:, :5] for order in orders], x[:, :50].argsort(stable=True)

    few_values = torch.tensor([math.nan, -math.nan, math.inf, -math.inf, 0.0, -0.0, 1.0, -1.0])
    inputs = [(R(9, 321),), (few_values[torch.randint(8, (9, 321))],)]
    check(first, *inputs, target=cpu, guarded=True)


@every_target
def test_transforms_of_many_rows_take_a_lane_each(cpu):
    def transforms(x):
        z = torch.fft.rfft(x)
        others = [torch.fft.fft(z, 4), torch.fft.ifft(z, 45), torch.fft.rfft2(x[..., :8])]
        return [torch.view_as_real(y) for y in (z, *others)], torch.fft.irfft(z * z, 140)

    inputs = [(R(2, rows, 210),) for rows in (12, 1, 8, 17)]
    check(transforms, inputs[0], target=cpu, guarded=True)

    def spectrum(x):
        return torch.fft.irfft(torch.fft.rfft(x).abs())

    check(spectrum, *inputs, dynamic=[{1: Dim("rows", max=300)}], target=cpu, guarded=True)


@every_target
def test_strided_first_layers_take_phases_as_channels(cpu, tmp_path):
    model = All(nn.Conv2d(3, 64, 7, 2, 3), nn.Conv2d(3, 48, (6, 5), 2, (2, 0)))
    inputs = [(R(2, 3, height, 61),) for height in (58, 9, 33)]
    program = export(model, inputs[0], [{2: Dim.DYNAMIC(max=80)}])
    torch.export.save(program, path := tmp_path / "model.pt2")
    assert_matches_eager(ingot.compile(path, cpu, guarded=True), model, inputs)
    dump = run_ingot("inspect", path, "--target", cpu, "--dump-after", "restructure").stdout
    assert ("f32[2, 12, " in dump) == (cpu != "cortex-m55")


@every_target
def test_products_of_tall_or_ragged_activations(cpu):
    def products(tall, x, y):
        return tall.T @ tall.flip(0), x @ y, x @ y.T[:259, :259].T.contiguous()

    check(products, (R(1601, 45), R(67, 259), R(259, 301)), target=cpu, guarded=True)
    inputs = [(R(67, 259), R(259, columns)) for columns in (301, 3, 320)]
    check(torch.mm, *inputs, dynamic=[None, sizes([1], 400)], target=cpu, guarded=True)


@every_target
def test_strided_rows_of_any_length(cpu):
    def moves(x):
        return x[:, ::2] + 1, x[:, 1::3] * 2, x.repeat_interleave(2, 1), x.flip(1)[:, ::2]

    inputs = [(R(3, width),) for width in (40, *range(8, 33))]
    library = compile_model(
        moves, inputs[:1], via="capture", dynamic=[{1: Dim("n", max=64)}], target=cpu, guarded=True
    )
    assert_matches_eager(library, moves, inputs)
