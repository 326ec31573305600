"""Sorts, selections, searches and scans at the sizes where their algorithms change."""

import math

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch.export import Dim

import ingot
from support import assert_same, check, compile_model

every_kind_of_target = pytest.mark.parametrize(
    "cpu",
    ["native", "cortex-m4"]
    + [pytest.param(name, marks=pytest.mark.full) for name in ("cortex-a7", "cortex-m55")],
)


def awkward_rows(n, dtype=torch.float32):
    """Random, tied, rising, falling and constant rows, and one of special values."""
    torch.manual_seed(n)
    if dtype == torch.int64:
        spread = torch.randint(-(2**63), 2**63 - 1, (n,))
        special = torch.tensor([-(2**63), 2**63 - 1, 0, -1, 2**32, 2**32 + 1])
    else:
        spread = torch.randn(n, dtype=dtype)
        tiny = torch.finfo(dtype).smallest_normal / 4
        special = [math.nan, -math.nan, math.inf, -math.inf, 0.0, -0.0, tiny, -tiny]
        special = torch.tensor(special, dtype=dtype)
    steps = torch.arange(n).to(dtype)
    tied, mixed = torch.randint(-2, 3, (n,)).to(dtype), special[torch.randint(len(special), (n,))]
    return torch.stack([spread, tied, steps, -steps, steps * 0, mixed])


def ranked(x, k):
    rank = k.shape[0] - 1
    return (
        x.argsort(dim=1, stable=True),
        x.argsort(dim=1, descending=True, stable=True),
        x.topk(k.shape[0]).indices,
        x.topk(k.shape[0], largest=False).indices,
        x.kthvalue(rank + 1).indices,
    )


@every_kind_of_target
@pytest.mark.parametrize(
    "dtype",
    [torch.float32, torch.int64, pytest.param(torch.float64, marks=pytest.mark.full)],
    ids=str,
)
def test_every_routine_agrees_with_a_stable_sort(cpu, dtype):
    dynamic = [{1: Dim.DYNAMIC(max=1000)}, {0: Dim.DYNAMIC(max=1000)}]
    example = awkward_rows(40, dtype), torch.zeros(5)
    library = compile_model(ranked, [example], dynamic=dynamic, target=cpu, guarded=True)
    for n, k in (
        (3, 3),
        (12, 7),
        (12, 2),
        (13, 13),
        (32, 16),
        (33, 17),
        (700, 21),
        (700, 22),
        (1000, 999),
    ):
        x = awkward_rows(n, dtype)
        up, down = (x.argsort(dim=1, descending=way, stable=True) for way in (False, True))
        assert_same(library(x, torch.zeros(k)), [up, down, down[:, :k], up[:, :k], up[:, k - 1]])


def test_selection_survives_the_worst_pivots(target):
    """The middle of what is left is always its least, so each lucky round drops one element."""
    values = []
    for value in range(299, -1, -1):
        values.insert((len(values) + 1) // 2, float(value))
    x = torch.tensor(values)
    check(lambda x: (*x.kthvalue(290), *x.median(0)), (x,), target=target)


def test_order_statistics_along_any_axis(target):
    def statistics(x):
        several = torch.tensor([0.1, 0.5, 0.9])
        return [
            [x.median(axis).values, x.nanmedian(axis).values, x.nanquantile(several[:2], axis)]
            + [
                x.quantile(0.3, axis),
                x.quantile(several, axis),
                x.sort(axis).values.narrow(axis, 0, 2),
            ]
            for axis in (0, 1)
        ]

    x = torch.randn(9, 70)
    check(statistics, (x,), (x.where(x < 1.5, math.nan),), target=target)


def test_the_start_of_a_sort_needs_no_scratch():
    def best(x):
        values, order = x.sort(descending=True)
        return values[:5], order[:5]

    library = check(best, (torch.randperm(20000).float(),), target="native")
    assert library.report["memory"]["arena_bytes"] < 1000


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64], ids=str)
def test_isin_searches_a_large_set(target, dtype):
    def pair(count):
        return awkward_rows(50, dtype), awkward_rows(count + 1, dtype)[[0, 1, 5]].T.flatten()[
            :count
        ]

    dynamic = [None, {0: Dim("n", max=300)}]
    library = compile_model(torch.isin, [pair(100)], dynamic=dynamic, target=target)
    for count in 0, 1, 2, 3, 100, 257, 300:
        x, members = pair(count)
        assert_same(library(x, members), (x[..., None] == members).any(-1))


def crowded_boxes(*shape):
    corner = torch.rand(*shape, 2) * 30
    return torch.cat([corner, corner + 1 + torch.rand(*shape, 2) * 15], -1)


def test_nms_of_any_number_of_boxes(target):
    nms = pytest.importorskip("torchvision").ops.nms
    count = Dim("n", max=500)
    scenes = [(crowded_boxes(n), torch.randn(n)) for n in (40, 0, 1, 9, 500)]
    check(lambda b, s: nms(b, s, 0.3), *scenes, dynamic=[{0: count}] * 2, target=target)


@pytest.mark.parametrize(("most", "floor"), [(3, 0.5), (1000, -9.0), (5, 9.0), (0, 0.0)])
def test_onnx_suppression_among_candidates(tmp_path, target, most, floor):
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 17]>
        g (float[2, 90, 4] boxes, float[2, 3, 90] scores) => (int64[N, 3] kept)
        <int64[1] most = {{{most}}}, float[1] overlap = {{0.3}}, float[1] least = {{{floor}}}> {{
            kept = NonMaxSuppression(boxes, scores, most, overlap, least)
        }}""")
    onnx.save(model, path := tmp_path / "m.onnx")
    feed = {"boxes": crowded_boxes(2, 90).numpy(), "scores": torch.randn(2, 3, 90).numpy()}
    feed["scores"][0, 0, :4] = np.nan
    want = onnxruntime.InferenceSession(path).run(None, feed)
    assert_same(ingot.compile(path, target=target)(*feed.values()), want)


@every_kind_of_target
def test_scans_along_each_axis(cpu):
    def scans(x):
        return [(x.cumsum(k), x.cummax(k).values, (x > 0).cumsum(k)) for k in range(3)]

    dynamic = [{k: Dim(f"n{k}", max=40) for k in range(3)}]
    inputs = [(torch.randn(shape),) for shape in [(3, 5, 7), (1, 1, 1), (2, 4, 16), (9, 3, 35)]]
    check(scans, *inputs, dynamic=dynamic, target=cpu, guarded=True)
    check(scans, inputs[-1], target=cpu, guarded=True)
