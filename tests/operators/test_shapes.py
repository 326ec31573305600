"""Views, copies, factories, indexing and Python's numbers against eager PyTorch.

Exporting costs more than compiling, so each function returns many results.
"""

import math

import pytest
import torch
import torch.nn.functional as F
from torch._higher_order_ops import map as map_steps
from torch._higher_order_ops import scan
from torch.export import Dim
from torch.nn.utils.rnn import pad_sequence

import ingot
from support import assert_matches_eager, check, compile_model

T, R = torch.tensor, torch.randn
CASES = {}
torch.manual_seed(0)


def case(*input_sets, dynamic=None, **options):
    def register(function):
        CASES[function.__name__] = (function, input_sets, {"dynamic": dynamic, **options})
        return function

    return register


def dynamic_case(*lengths):
    """One input of shape [2, n, 6], for each of these n."""
    inputs = [(R(2, n, 6),) for n in lengths]
    return case(*inputs, dynamic=({1: Dim.DYNAMIC(max=max(lengths))},))


@dynamic_case(5, 2, 9)
def reshapes(x):
    return (
        x.view(-1, 3),
        x.transpose(0, 2).reshape(6, -1),
        x.flatten(1),
        x.unflatten(-1, (2, -1)),
        x.ravel(),
        x[:1, :, None].squeeze((0, 2)),
        x[:, :1].expand(3, -1, 4, -1),
        x.movedim((0, 1), (2, 0)),
        x.mT,
        torch.atleast_3d(x[0]),
        *torch.broadcast_tensors(x[:1], x[:, :1]),
        *torch.meshgrid(x[0, :, 0], x[1, 0], indexing="xy"),
    )


@dynamic_case(8, 5, 11)
def slices(x):
    n = x.shape[1]
    return (
        x[:, 1:-1:2],
        x[:, -3:],
        x[:, n // 2 :, 9:],
        x[-1, n - 2],
        x.narrow(1, -3, 2),
        *x.split([1, n - 3, 2], 1),
        *x.split(4, 2),
        *x.chunk(4, 2),
        *x.tensor_split(4, 2),
        *x.tensor_split([1, -1], 2),
        *x.unbind(),
        x.unfold(1, 3, 2),
        x.diagonal(-1, 0, 2),
        x.slice_scatter(x[:, :2] * 2, 1, 1, 3),
        x.select_scatter(x[0] + 1, 0, 1),
    )


@case((R(3, 4),))
def strided(x):
    turned = x.t().clone()
    return (
        x.as_strided((2, 3), (1, 2), 1),
        x[1:].as_strided((2, 2), (3, 1)),
        turned.as_strided((3, 2), (2, 1)),
        x.diagonal_scatter(x[0, :2], 2),
        x.view(torch.int32),
        x.view(torch.uint8),
        x.view(torch.int64),
    )


@dynamic_case(4, 3, 7)
def rearrangements(x):
    return (
        torch.cat([x, x[:, :1].double(), torch.empty(0)], 1),
        torch.stack([x, -x], -1),
        torch.hstack([x[0], x[1]]),
        torch.column_stack([x[0], x[1, :, 0]]),
        torch.block_diag(x[0], x[1, 0]),
        pad_sequence([x[0], x[1, 1:], x[0, :1]], padding_value=9),
        pad_sequence([x[0, 1:], x[1]], batch_first=True, padding_side="left"),
        x.flip(1, 2),
        x.rot90(3, (2, 1)),
        x.roll((3, -8), (1, 2)),
        x.roll(5),
        x.repeat(2, 1, 2, 1),
        x.tile(2),
        x.repeat_interleave(3, 1),
        x.triu(1),
        x.tril(-1),
        x.diag_embed(-1, 0, 2),
    )


@case((R(2, 8, 4, 6),))
def images(x):
    blocks = F.unfold(x, (2, 3), (2, 1), (1, 2), (1, 2))
    return (
        F.pixel_shuffle(x, 2),
        F.pixel_unshuffle(x, 2),
        F.channel_shuffle(x, 2),
        blocks,
        F.fold(blocks, (4, 6), (2, 3), (2, 1), (1, 2), (1, 2)),
    )


@case(*[(R(1, 2, 6), T(a), T(b)) for a, b in [(1, 2), (-2, 3), (4, -1), (-1, -2), (0, 0)]])
def pads_by_amounts_from_data(x, before, after):
    before, after = before.item(), after.item()
    torch._check(before <= 5)
    torch._check(after <= 5)
    return F.pad(x, (before, after), value=2.5)


@case((R(2, 5, 6),))
def pads(x):
    amounts = [(2, 3), (-1, 2), (3, -2), (-1, -1)]
    modes = ["constant", "reflect", "replicate", "circular"]
    return [F.pad(x, amount, mode) for amount in amounts for mode in modes]


@case((R(3, 4),))
def aliases_are_eagers(x):
    results = []
    for make in (
        lambda y: y.to(torch.float32),
        lambda y: y.to(torch.float32, copy=True),
        lambda y: y.double(),
        lambda y: y.contiguous(),
        lambda y: y.t().contiguous(),
        lambda y: y.reshape(-1),
        lambda y: y.t().reshape(-1),
        lambda y: (y.t() * 2).t().reshape(-1),
        lambda y: F.dropout(y, 0.5, training=False),
        lambda y: y.detach(),
        lambda y: y.clone(),
        lambda y: y.repeat(1, 1),
        lambda y: F.pad(y, (0, 0)),
        lambda y: torch.cat([y]),
        lambda y: y.chunk(2, 1)[1],
    ):
        base = x + 1
        make(base).mul_(3)
        results.append(base)
    return results


@case((R(3, 4), torch.arange(4)))
def in_place_and_out(x, n):
    y, out = x.clone(), torch.zeros(3, 4, dtype=torch.float64)
    y[0].copy_(n)
    y[1].fill_(2)
    y[:, 3].zero_()
    torch.add(x, 1, out=out)
    flags = n > 0
    flags &= n < 3
    return y.t_().unsqueeze_(0), out, flags, x.clone().fill_diagonal_(7)


@dynamic_case(4, 2, 7)
def factories(x):
    n = x.shape[1]
    return (
        torch.zeros(n, 2),
        torch.full((n,), 3),
        x.new_full((2,), n),
        torch.ones_like(x, dtype=torch.bool),
        torch.arange(n),
        torch.arange(n, -3, -2),
        torch.arange(0.5, n),
        torch.arange(0, 1, 0.3),
        torch.linspace(-1, 2, 5),
        torch.logspace(0, 3, 4, base=2),
        torch.eye(n),
        torch.triu_indices(3, 4, 1),
    )


@case(
    (R(3, 4, 5), T([[0], [2]]), T([1, -1, 3])),
    (R(3, 4, 5), T([[-3], [1]]), T([0, 0, -4])),
)
def integer_indices(x, i, j):
    put = x.clone()
    put[i, :, 2] = x[0, :, 0]
    return (
        x[i],
        x[i, j],
        x[i, :, j],
        x[:, j, j],
        x[None, ..., j],
        put,
        x.index_put((i, j), T(2.0), accumulate=True),
        x.take(j * 7),
        x.index_select(2, j.abs()),
        F.embedding(i.abs(), x[0]),
        F.one_hot(j.abs(), 5),
        x.index_fill(1, j, -1.0),
        x.index_add(2, j.abs(), x[..., :3], alpha=2),
        x.index_copy(0, i[1], x[:1] * 2),
    )


@case((R(3, 4), T([[0, 2, 2], [1, 2, 0]]), R(3, 3)))
def along_an_axis(x, index, source):
    reductions = ["sum", "prod", "mean", "amax", "amin"]
    return (
        x.gather(0, index),
        x.take_along_dim(index[:1], 1),
        x.scatter(1, index[:, :2], source),
        x.scatter(0, index, 5.0),
        x.scatter_add(1, index, source),
        (x * 9).long().scatter_reduce(1, index, (source * 9).long(), "mean"),
        *[x.scatter_reduce(1, index, source, r, include_self=False) for r in reductions],
    )


@case(*[(R(3, 4, 2), R(3, 4) > threshold) for threshold in (0, 9, -9)])
def masks(x, mask):
    filled, rows, scaled = x.clone(), x.clone(), x.clone()
    filled[mask] = 0
    rows[:, mask[0]] = x[0, 0]
    scaled[mask] = x[mask] * 2
    return (
        x[mask],
        x[:, mask[0]],
        filled,
        rows,
        scaled,
        x.masked_fill(mask[..., None], -math.inf),
        x.masked_scatter(mask[..., None], -x),
        mask.nonzero(),
        *torch.where(mask),
        torch.nonzero_static(mask, size=5),
    )


@case(*[(R(8, 2), T(a), T(b)) for a, b in [(1, 5), (-3, 20), (6, 2), (-20, -1)]])
def slices_by_amounts_from_data(x, start, end):
    return x[start.item() : end.item()]


@dynamic_case(7, 2, 10, 30)
def python_numbers(x):
    n = x.shape[1]
    return (
        (n - 9) // 4,
        (n - 9) % 4,
        n**2 << 1,
        torch.sym_max(n, 8),
        x * (n / 4) * n**-0.5,
        x.new_ones(torch.sym_int(n * 0.3) + 2),
        x.new_ones(torch.sym_int(n / 3 + 2)),
        x * x[0, 0, 0].item(),
    )


@case((R(3, 4, dtype=torch.complex64), T([2, 0])))
def complex_moves(z, i):
    written = z.clone()
    written.t()[1:3].copy_(z[:, 0])
    written[i, 0] = 2 + 1j
    return (
        written,
        z.t().reshape(2, -1),
        *z.split(3, 1),
        torch.cat([z, z.real]),
        z[:, i],
        F.pad(z, (1, -1), value=3.0),
        z.to(torch.complex128),
        z.real.to(torch.complex64),
        torch.ones_like(z),
    )


@case((R(3, 4).half(), R(4).bfloat16()))
def narrow_floats(x, y):
    return x.t().contiguous(), x + 1, x * y, y.relu(), x.new_ones(2), x[x > 0]


@dynamic_case(3, 2, 6)
def control_flow(x):
    steps = x.transpose(0, 1)
    with torch.no_grad():
        chosen = torch.cond(x.sum() > 0, lambda a: a + 1, lambda a: a[:1] * 2, (x,))
    return (
        chosen,
        *scan(lambda total, v: (total + v, total * v), torch.zeros(2, 6), steps),
        map_steps(lambda v, w: v.sum() + w, steps, x[0, 0] * 2),
    )


@pytest.mark.parametrize("name", CASES)
def test_matches_eager(name, target):
    function, input_sets, options = CASES[name]
    check(function, *input_sets, target=target, **options)


def test_empty_tensors_where_eager_has_special_rules(target):
    def model(x, weight, y):
        return F.conv1d(x, weight), y.index_fill(1, T([-1]), 7)

    check(model, (R(2, 0, 19), R(8, 0, 3), R(0, 0)), target=target, via="capture")


def test_padding_times_infinity_is_nan(target):
    def model(x):
        padded = F.pad(F.pad(x, (1, -1)), (1, -1, 2, 0))
        return padded @ padded.mT

    x = R(6, 2, 6, 19)
    check(model, (x,), (x.index_fill(3, T([3]), math.inf),), target=target)


def test_grouped_products_with_empty_groups(target):
    def experts(x, weights, ends):
        return torch._grouped_mm(x, weights, ends)

    ends = [T(ends, dtype=torch.int32) for ends in ([3, 5, 12], [0, 0, 12], [12, 12, 12])]
    inputs = [(R(12, 8), R(3, 8, 20), offsets) for offsets in ends]
    library = ingot.compile(ingot.capture(experts, inputs[:1]), target)
    assert_matches_eager(library, experts, inputs)
    with pytest.raises(ingot.RunError, match="must not exceed"):
        library(*inputs[0][:2], T([5, 10, 15], dtype=torch.int32))


def test_an_index_out_of_range_fails_the_run(target):
    def look_up(x, i, j, k):
        return x[i], x.gather(0, j), x[k.item()]

    good = (R(4), T([-4]), T([3]), T(-1))
    library = compile_model(look_up, [good], target=target)
    for position, bad in [(1, T([4])), (1, T([-5])), (2, T([-1])), (3, T(4)), (3, T(-5))]:
        with pytest.raises(ingot.RunError, match="out of range"):
            library(*good[:position], bad, *good[position + 1 :])
    assert_matches_eager(library, look_up, [good])


@pytest.mark.parametrize("via", ["export", "capture"])
def test_views_of_another_type_share_their_bytes(via, target):
    def rewrite(x, counts):
        bits, halves, pairs = x.view(torch.int32), x.view(torch.int16), x.view(torch.complex64)
        bits[0].bitwise_and_(0x7FFFFFFF)
        before = halves.clone()
        x[1] *= 2
        x[1:].view(torch.uint8)[:, 3::8] ^= 0x80
        pairs[2, 1] = 1 - 2j
        halves[:, 4:].view(torch.int64)[3] = 0x3F800000_40000000
        x.t().view(torch.int32).reshape(-1).zero_()  # a copy, as its strides are those of x.t()
        counts.view(torch.bfloat16)[0] = 1.5  # the others are not numbers as bfloat16
        counts.view(torch.bool)[2] = True
        return before, bits, halves.as_strided((2, 2), (3, 1), 5), pairs.view(torch.float32)

    def rewrite_whole(x):
        y = x + 1
        y.view(torch.int32).bitwise_and_(-0x10000)
        return y

    counts = torch.tensor([0x7F81, 0x7FA3, -3, 77], dtype=torch.int16)
    check(rewrite, (R(4, 4), counts), via=via, target=target)
    dynamic = ({0: torch.export.Dim("n", max=9)},)
    check(rewrite_whole, (R(5).round(),), (R(9).round(),), via=via, dynamic=dynamic, target=target)


def test_random_numbers_follow_their_distributions(target):
    def draw(x):
        return (
            torch.rand_like(x),
            torch.randn_like(x),
            torch.randint(3, 7, x.shape),
            F.dropout(x, 0.25),
            torch.multinomial(T([1.0, 0.0, 3.0]), len(x), replacement=True),
            torch.randperm(50),
        )

    x = torch.ones(4000)
    uniform, normal, integers, dropped, classes, order = compile_model(draw, [(x,)], target=target)(
        x
    )
    close = 0.08  # five standard errors of a mean of 4,000 draws with a deviation of 1
    assert abs(uniform.mean() - 0.5) < close and 0 <= uniform.min() and uniform.max() < 1
    assert abs(normal.mean()) < close and abs(normal.std() - 1) < close
    assert integers.unique().tolist() == [3, 4, 5, 6]
    assert abs(dropped.mean() - 1) < close and abs((dropped == 0).float().mean() - 0.25) < close
    assert classes.unique().tolist() == [0, 2] and abs(classes.float().mean() - 1.5) < close
    assert sorted(order.tolist()) == list(range(50)) != order.tolist()
