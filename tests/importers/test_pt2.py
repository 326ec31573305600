"""The .pt2 importer: signatures, weights and sizes as torch.export records them."""

import dataclasses
import zipfile
from collections import namedtuple

import pytest
import torch
from torch import nn
from torch.export import Dim

import ingot
from c_programs import COMPATIBILITY
from compatibility.save_pt2 import Sample
from pt2_files import edit_member, rewrite, save
from support import assert_matches_eager, assert_same, check, compile_model, export

T, R = torch.tensor, torch.randn
Pair = namedtuple("Pair", "first second")


@dataclasses.dataclass
class Batch:
    frames: torch.Tensor


torch.export.register_dataclass(Batch, serialized_type_name="test_pt2.Batch")
torch.utils._pytree._register_namedtuple(Pair, serialized_type_name="test_pt2.Pair")


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(3))
        self.register_buffer("previous", torch.ones(3), persistent=False)

    def forward(self, x):
        x.mul_(2)
        self.previous.copy_(self.total)
        self.total.add_(x)
        return self.total - self.previous, self.total.view(1, 3)


@pytest.mark.parametrize("functional", [False, True])
def test_writes_reach_buffers_and_inputs(functional, target):
    program = export(Stateful(), (R(3),))
    library = ingot.compile(program.run_decompositions() if functional else program, target=target)
    assert_matches_eager(library, Stateful(), [(R(3),) for _ in range(3)])


@pytest.mark.parametrize("release", ["2.9", "2.10", "2.12"])
def test_archives_from_other_releases(release, target):
    library = ingot.compile(COMPATIBILITY / f"torch-{release}.pt2", target=target)
    assert_matches_eager(library, Sample(), [(R(1, 2, n),) for n in (4, 9)])


@pytest.mark.full
def test_an_archive_over_4_gb(tmp_path):
    class Lookup(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("large", torch.zeros(2**20 + 2**16, 1024))
            self.register_buffer("beyond", R(1024))
            self.large[-1] = R(1024)

        def forward(self, rows):
            return self.large[rows] + self.beyond

    model, rows = Lookup(), T([-1, 0])
    torch.export.save(torch.export.export(model, (rows,)), tmp_path / "model.pt2")
    assert (tmp_path / "model.pt2").stat().st_size > 2**32
    assert_same(ingot.compile(tmp_path / "model.pt2")(rows), model(rows))


def test_nested_arguments_keywords_and_constants(target):
    class M(nn.Module):
        def forward(self, pair, mode, *, scale, limit):
            y = (pair["x"][0] * scale + pair["x"][1]).clamp(max=limit)
            return {"y": y, "rest": (None, 3, y.shape[0] // 2)}

    def call(n):
        return ({"x": [R(n), R(n)]}, "fast"), {"scale": R(()), "limit": float("inf")}

    n = Dim("n", max=9)
    dynamic = {"pair": {"x": [{0: n}, {0: n}]}, "mode": None, "scale": None, "limit": None}
    program = torch.export.export(M(), *call(4), dynamic_shapes=dynamic)
    arguments, keywords = call(7)
    got = ingot.compile(program, target=target)(*arguments, **keywords)
    assert got["rest"] == (None, 3, 3)
    assert_same(got["y"], M()(*arguments, **keywords)["y"])


def test_weights_in_every_form(target):
    class M(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = nn.Conv2d(3, 4, 2).to(memory_format=torch.channels_last)
            self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)
            self.second.weight = self.first.weight
            self.half_scale = nn.Parameter(R(4).half())
            self.brain_scale = nn.Parameter(R(4).bfloat16())
            store = R(8)
            self.low, self.high = nn.Parameter(store[:4]), nn.Parameter(store[1::2])
            self.register_buffer("phase", R(2, 4, dtype=torch.complex64).t())
            self.register_buffer("keep", T([True, False, True, True]))
            self.register_buffer("nothing", torch.zeros(0, 4))

        def forward(self, x):
            y = self.second(self.first(self.conv(x).mean((2, 3))))
            y = y * self.half_scale * self.brain_scale + self.low - self.high
            return torch.cat([y * self.keep, self.nothing]), self.phase * 2

    check(M(), (R(1, 3, 4, 4),), target=target)


def test_a_write_to_a_buffer_reaches_its_views(target):
    class M(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("whole", torch.arange(6.0))
            self.register_buffer("odd", self.whole[1::2])

        def forward(self, x):
            self.odd.add_(x)
            return self.whole * 1

    check(M(), (R(3),), (R(3),), target=target)


def test_a_model_saved_on_a_gpu_and_zipped_again(tmp_path, target):
    model, inputs = nn.Linear(3, 2), (R(3),)
    members = save(model, inputs)
    on_gpu = {
        f"é {name}": data.replace(b'"cpu", "index": null', b'"cuda", "index": 0')
        for name, data in members.items()
    }
    assert any(b"cuda" in data for data in on_gpu.values())
    path = rewrite(tmp_path / "a módel.bin", on_gpu, zipfile.ZIP_DEFLATED)
    assert_matches_eager(ingot.compile(path, target=target), model, [inputs])


def test_derived_sizes(target):
    def function(x, y):
        return x.view(-1, 2).sum(1) + y[1:]

    n = Dim("n", min=2, max=8)
    dynamic = ({0: 2 * n}, {0: n + 1})
    library = check(function, (R(6), R(4)), (R(16), R(9)), dynamic=dynamic, target=target)
    for bad in [(R(7), R(4)), (R(6), R(5)), (R(18), R(10))]:
        with pytest.raises(ingot.RunError):
            library(*bad)


def test_an_unbounded_size_is_named_and_can_be_bounded():
    def function(x):
        return x.softmax(0).cumsum(0)

    options = {"dynamic": ({0: Dim.AUTO},), "target": "native"}
    with pytest.raises(ingot.CompileError, match="--max inputs_0_dim0="):
        compile_model(function, [(R(4),)], **options)
    check(function, (R(4),), (R(1),), (R(9),), bounds={"inputs_0_dim0": 9}, **options)


def test_sizes_that_would_take_another_path_fail_the_run(target):
    class M(nn.Module):
        def forward(self, batch, pair, k, *rest):
            x = batch.frames
            n, m = x.shape[0], pair.second.shape[0]
            usual = n % 3 == 1 and n / 2 > 1.3 and torch.sym_max(m, 3) * k > 7
            return x + k if usual and rest[0].shape[0] != rest[1].shape[0] ** 2 else -x

    def call(n=4, m=2, k=3, r=5):
        return (Batch(R(n)), Pair(R(1), R(m)), k, R(r), R(3))

    size = {0: Dim.AUTO(max=20)}
    dynamic = ([size], Pair(None, size), Dim.DYNAMIC, (size, size))
    library = ingot.compile(torch.export.export(M(), call(), dynamic_shapes=dynamic), target=target)
    arguments = call(n=7, m=9, k=2)
    assert_same(library(*arguments), M()(*arguments))
    for arguments in [call(n=6), call(k=2), call(r=9)]:
        with pytest.raises(ingot.RunError, match="exported only for"):
            library(*arguments)


def test_a_condition_that_cannot_be_checked_is_refused(tmp_path):
    members = save(nn.ReLU(), (R(3),))
    edit_member(members, "model.json", lambda m: m.update(guards_code=["L['other'].size()[0] > 1"]))
    with pytest.raises(ingot.CompileError, match="cannot check"):
        ingot.compile(rewrite(tmp_path / "m.pt2", members), target="reference")


def test_the_models_own_checks_stay(target):
    def function(x):
        kept = x[x > 0]
        torch._check(kept.shape[0] >= 2)
        return kept

    library = check(function, (T([1.0, 2, -3]),), target=target)
    with pytest.raises(ingot.RunError):
        library(T([1.0, -2, -3]))


Scores = namedtuple("Scores", "best rest")


def test_named_tuples_need_no_registered_name(target):
    Local = namedtuple("Local", "logits shift")

    def rank(given):
        logits = given.logits + given.shift
        return Scores(logits.topk(3), {"sorted": logits.sort(-1)}), Local(*logits.max(dim=0))

    inputs = (Local(R(4, 6), R(6)),)
    program = export(rank, inputs)
    library = ingot.compile(program, target)
    assert_matches_eager(library, rank, [inputs])
    scores, local = library(*inputs)
    assert type(scores) is Scores and type(scores.best) is torch.return_types.topk
    assert local._fields == Local._fields
    assert type(program.module()(*inputs)[1]) is Local


class Autocast(nn.Module):
    """Small whole numbers are exact in 16 bits, so the order of a sum does not matter."""

    def __init__(self, dtype):
        super().__init__()
        self.dtype, self.convolution = dtype, nn.Conv1d(2, 2, 1)
        self.weight = nn.Parameter(torch.randint(-3, 4, (5, 4)).float())
        # Lost in either type, but not in float32.
        self.convolution.weight.data = T([[1.0, 2], [-1, 1]])[..., None] + 2**-13
        self.convolution.bias.data = T([1.0, -2])

    def forward(self, x):
        with torch.autocast("cpu", dtype=self.dtype):
            y = nn.functional.linear(self.convolution(x), self.weight).relu()
            with torch.autocast("cpu", enabled=False):
                exact = x @ (self.weight.T + 2**-13)
            products = (
                torch.einsum("bij,jk->bik", y.clamp(max=3), self.weight),
                x.double() @ x.double().mT,
            )
            widened = (
                y.prod(1),
                torch.cat([y, x], -1),
                torch.fft.rfft(y),
                y.sum(dtype=torch.float32),
            )
            y.mul_(T(2.0)).add_(x[..., :1])
        return y, y.float().softmax(-1), exact, products, widened


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_autocast_regions(dtype, target):
    inputs = [(torch.randint(-2, 3, (3, 2, 4)).float(),) for _ in range(2)]
    check(Autocast(dtype), *inputs, target=target)


RANGES = [(0, 3.5, 1), (0.5, 4, 1.5), (-1.5, 3.2, 1), (3.7, -1.2, -2.5), (2.5, 2.7, 1), (0, 4.0, 2)]


@pytest.mark.parametrize("release", ["2.9.1", "2.13.0+cpu", "2.14.0a0", "2.16.0", "3.0.0"])
def test_an_integer_range_with_fractions_follows_the_release(release, tmp_path, target):
    """From 2.14 on, an int64 range is what an int32 range has always been."""

    def ranges(x):
        return [x + torch.arange(*limits, dtype=torch.int64) for limits in RANGES]

    members = save(ranges, (T(0),))
    edit_member(members, "models/model.json", lambda model: model.update(torch_version=release))
    got = ingot.compile(rewrite(tmp_path / "m.pt2", members), target)(T(0))
    if release in ("2.9.1", "2.13.0+cpu"):
        assert_same(got, [torch.arange(*map(int, limits)) for limits in RANGES])
    else:
        assert_same(got, [torch.arange(*limits, dtype=torch.int32).long() for limits in RANGES])


@pytest.mark.parametrize(("release", "length"), [(None, 3), ("2.13.0", 3), ("2.16.0", 4)])
def test_a_captured_file_records_the_release_too(release, length, tmp_path, target):
    def set_release(manifest):
        assert manifest.pop("torch") == torch.__version__
        manifest.update({"torch": release} if release else {})

    graph = ingot.capture(lambda x: x + torch.arange(0, 3.5, dtype=torch.int64), [(T(0),)])
    graph.save(path := tmp_path / "m.ingot")
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    edit_member(members, "ingot.json", set_release)
    assert_same(ingot.compile(rewrite(path, members), target)(T(0)), torch.arange(length))


@pytest.mark.parametrize("via", ["export", "capture"])
def test_an_integer_range_with_fractions_is_the_installed_one(via, target):
    def ranges(x):
        return [x + torch.arange(*limits, dtype=torch.int64) for limits in RANGES]

    check(ranges, (T(0),), via=via, target=target)
