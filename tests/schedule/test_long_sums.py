"""Reductions, norms and contractions at ten times their usual size, against a float64 oracle.

Ingot's error must be within 1e-4, or ten times eager's. `--full` runs every case in every setting.
"""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import ingot
from c_programs import build_raw_files, run_raw_files
from support import Function, check, compile_model, export, require, run_ingot


def averaging(layer):
    """With equal weights every rounding error of a constant input has the same sign."""
    nn.init.constant_(layer.weight, 0.3)
    return layer


def attention(x):
    query = torch.full_like(x[:, :, :3], 1e-4)
    return F.scaled_dot_product_attention(query, x.tanh(), x)


def norm_by_hand(*axes):
    def norm(x):
        centred = x - x.mean(axes, keepdim=True)
        return centred / (centred.square().mean(axes, keepdim=True) + 1e-5).sqrt()

    return norm


def spectrum(x):
    return torch.fft.rfft(x).abs()


# name: (a module or a function, the input's shape, an axis that may be dynamic)
REDUCTIONS = {
    "sum": (torch.sum, (3_000_017,), 0),
    "sum of rows": (lambda x: x.sum(1), (5, 400_003), 1),
    "sum of columns": (lambda x: x.sum(0), (100_003, 19), 0),
    "sum of outer axes": (lambda x: x.sum((0, 2)), (3001, 5, 131), 0),
    "sum of a strided view": (lambda x: x[::2, 1:, ::3].sum(), (700, 300, 10), 1),
    "mean colour": (lambda x: x.mean((0, 1)), (1080, 960, 3), 1),
    "masked mean": (lambda x: (x * (x > 0)).sum(0) / (x > 0).sum(0), (50_000, 24), 0),
    "nansum": (lambda x: x.nansum(0), (100_000, 9), 0),
    "nanmean": (lambda x: x.nanmean(0), (100_000, 9), 0),
    "sum in float64": (lambda x: x.double().sum(0), (100_000, 9), 0),
    "l1 norm": (lambda x: x.norm(1, 0), (100_000, 9), 0),
    "l2 norm": (lambda x: x.norm(2, 0), (100_000, 9), 0),
    "logsumexp": (lambda x: x.logsumexp(0), (300_000, 5), 0),
    "softmax": (lambda x: (x * 0.01).cos().softmax(0), (300_000, 5), 0),
    "softmax of rows": (lambda x: x.softmax(1), (2, 1_500_000), 1),
    "log_softmax": (lambda x: x.log_softmax(0), (300_000, 5), 0),
    "mse_loss": (lambda x: F.mse_loss(x, 0.3 * x), (2000, 1001), 0),
    "cosine_similarity": (lambda x: F.cosine_similarity(x, x + 1, 0), (100_000, 9), 0),
    "cdist": (lambda x: torch.cdist(x, x + 0.1), (3, 300_000), 1),
    "trapezoid": (lambda x: torch.trapezoid(x, dim=0), (100_000, 9), 0),
    "cumsum": (lambda x: x.cumsum(1), (2, 200_000), 1),
    "cumsum of columns": (lambda x: x.cumsum(0), (50_000, 9), 0),
    "cumulative_trapezoid": (torch.cumulative_trapezoid, (2, 100_000), 1),
    "logcumsumexp": (lambda x: x.logcumsumexp(1), (2, 50_000), 1),
    "index_add": (lambda x: x[:1].index_add(0, x[:, 0].long() * 0, x), (50_000, 9), 0),
    "global pool": (nn.AdaptiveAvgPool2d(1), (1, 3, 720, 1280), 2),
    "adaptive pool": (nn.AdaptiveAvgPool2d((2, 3)), (1, 3, 701, 1000), None),
    "padded pool": (nn.AvgPool2d(301, 200, 150), (1, 3, 500, 600), None),
    "pool after a layer": (
        nn.Sequential(nn.Conv2d(3, 20, 1), nn.ReLU(), nn.AdaptiveAvgPool2d(1)),
        (1, 3, 400, 400),
        2,
    ),
    "lp_pool": (nn.LPPool1d(2, 100_000), (1, 9, 200_000), None),
    "rfft": (spectrum, (2, 48_000), None),
    "rfft of a prime length": (spectrum, (2, 20_011), None),
}
NORMS = {
    "layer_norm": (nn.LayerNorm(7680), (7, 7680), 0),
    "short layer_norm": (nn.LayerNorm(77), (70, 77), 0),
    "layer_norm of images": (lambda x: F.layer_norm(x, x.shape[1:]), (2, 3, 400, 500), 2),
    "layer_norm of columns": (lambda x: F.layer_norm(x.t(), x.shape[:1]), (40_000, 19), 0),
    "instance_norm": (nn.InstanceNorm2d(3), (1, 3, 720, 640), 3),
    "group_norm": (nn.GroupNorm(2, 8), (2, 8, 60_000), 2),
    "batch_norm": (nn.BatchNorm1d(9, track_running_stats=False), (100_000, 9), 0),
    "norm by hand": (norm_by_hand(1), (8, 7680), 1),
    "norm of images by hand": (norm_by_hand(2, 3), (1, 3, 400, 720), 2),
    "var": (lambda x: x.var(0), (100_000, 9), 0),
    "std": (lambda x: x.std(1), (3, 500_000), 1),
}
LAYERS = {
    "rms_norm": (lambda x: F.rms_norm(x, x.shape[1:], eps=1e-6), (2, 500_000), 1),
    "normalize": (lambda x: F.normalize(x, dim=0), (100_000, 9), 0),
    "instance_norm between layers": (
        nn.Sequential(nn.Conv2d(3, 16, 1), nn.InstanceNorm2d(16), nn.Conv2d(16, 2, 1)),
        (1, 3, 400, 400),
        2,
    ),
    "dot": (lambda x: x @ (x * 0.3), (2_000_003,), 0),
    "matrix by vector": (lambda x: x @ x[0], (5, 300_001), 1),
    "vector by matrix": (lambda x: x[:, 0] @ x, (100_003, 19), 0),
    "gram matrix": (lambda x: x.t() @ x, (50_001, 20), 0),
    "batched product": (lambda x: x @ x.mT, (2, 7, 100_001), 2),
    "einsum": (lambda x: torch.einsum("aib,ajb->ij", x, x), (301, 9, 300), 0),
    "linear": (nn.Linear(40_961, 21), (13, 40_961), 0),
    "averaging linear": (averaging(nn.Linear(40_961, 21)), (13, 40_961), 0),
    "linear of many rows": (averaging(nn.Linear(30_720, 16)), (100, 30_720), None),
    "convolution": (nn.Conv2d(2560, 17, 3, padding=1), (1, 2560, 9, 9), 2),
    "averaging convolution": (averaging(nn.Conv2d(2560, 17, 3, padding=1)), (1, 2560, 5, 5), 2),
    "long filter": (averaging(nn.Conv1d(1, 1, 48_001)), (1, 1, 48_100), None),
    "depthwise": (averaging(nn.Conv2d(8, 8, 151, padding=2, groups=8)), (1, 8, 152, 152), None),
    "transposed": (averaging(nn.ConvTranspose1d(10_240, 5, 4, 2)), (1, 10_240, 9), 2),
    "attention": (attention, (1, 2, 40_960, 16), 2),
}
CASES = REDUCTIONS | NORMS | LAYERS
# An FFT and Winograd's transform spread the rounding of their largest value over the others.
TRANSFORMED = {"rfft", "rfft of a prime length", "convolution"}
SLICE = {
    "native": ["sum of outer axes", "mean colour", "softmax", "padded pool", "pool after a layer"]
    + ["layer_norm", "group_norm", "var", "gram matrix", "averaging convolution", "attention"],
    "dynamic": [
        "sum",
        "mean colour",
        "norm of images by hand",
        "layer_norm of columns",
        "vector by matrix",
    ],
    "cortex-a53": ["averaging linear"],
    "cortex-m4": ["cumulative_trapezoid", "short layer_norm"],
    "c": ["sum of rows"],
}
SETTINGS = [*SLICE, "x86-64", "cortex-a7", "cortex-m55", "little memory"]


def hard_data(shape):
    outliers = torch.randn(shape) + 0.5
    outliers.view(-1)[:: outliers.numel() // 3 + 1] = 1e4
    page = torch.where(torch.rand(shape) < 0.02, 0.1, 0.95)
    constant, offset = torch.full(shape, 0.95), torch.randn(shape) + 1000
    return {"constant": constant, "offset": offset, "outliers": outliers, "page": page}


def error(got, oracle, name):
    """Relative to each value plus the mean magnitude, so that an outlier cannot hide the rest."""
    usual = oracle.abs().mean()
    if name in TRANSFORMED:
        usual = oracle.abs().max()
    if name in NORMS or "_norm" in name:  # that of a constant is 0
        usual = usual.clamp_min(1)
    return float(((got - oracle).abs() / (oracle.abs() + usual + 1e-30)).max())


def as_c(module, x, folder):
    require("gcc")
    torch.export.save(export(module, (x,)), folder / "model.pt2")
    run_ingot("compile", folder / "model.pt2", "-o", folder, "--emit=c")
    build_raw_files(folder, ["gcc", "-O1"])
    return lambda x: run_raw_files(folder, [x], [module(x)])[0]


def compiled(module, x, axis, setting, folder, target):
    if setting == "c":
        return as_c(module, x, folder)
    if setting == "dynamic":
        sizes = torch.export.ShapesCollection()
        sizes[x] = {axis: Dim.DYNAMIC(min=4, max=2 * x.shape[axis])}
        return ingot.compile(torch.export.export(module, (x,), dynamic_shapes=sizes), target)
    flags = ["--optimize=size", "--ram-limit=1GB"] if setting == "little memory" else []
    cpu = target if flags or setting == "native" else setting
    return compile_model(module, [(x,)], target=cpu, flags=flags)


def applies(name, setting):
    _, shape, axis = CASES[name]
    if setting.startswith("cortex-m"):  # the emulated boards have a few megabytes
        return torch.Size(shape).numel() <= 1_000_000 and not name.startswith("instance_norm b")
    return setting != "dynamic" or axis is not None


@pytest.mark.parametrize(
    ("name", "setting"),
    [
        pytest.param(
            name, setting, marks=[] if name in SLICE.get(setting, ()) else pytest.mark.full
        )
        for setting in SETTINGS
        for name in CASES
        if applies(name, setting)
    ],
)
@torch.no_grad()
def test_against_float64(name, setting, target, tmp_path):
    module, shape, axis = CASES[name]
    module = module.eval() if isinstance(module, nn.Module) else Function(module)
    oracle = copy.deepcopy(module).double()
    data = hard_data(shape)
    library = compiled(module, data["offset"], axis, setting, tmp_path, target)
    if setting == "dynamic":
        data["short"] = data["page"].narrow(axis, 0, 5).contiguous()
    for kind, x in data.items():
        want, got = oracle(x.double()), library(x)
        ours, eagers = error(got, want, name), error(module(x), want, name)
        assert ours <= max(1e-4, 10 * eagers), f"{kind}: {ours:.2g}, and eager's is {eagers:.2g}"
        if kind == "constant" and name in NORMS:
            assert not got.any()


def test_centring_by_hand_keeps_infinities(target):
    x = torch.randn(5, 9)
    x[0, 0], x[1, 4], x[2, 0], x[3, :2] = torch.inf, -torch.inf, torch.nan, torch.inf
    check(lambda x: (x - x.mean(1, keepdim=True), x - x.mean(0), x - x.mean()), (x,), target=target)
    check(lambda x: x - x.mean(1), (torch.randn(6, 6),), target=target)


def test_norms_of_constant_and_empty_rows(target):
    def norms(x):
        return F.layer_norm(x, x.shape[1:]), F.group_norm(x[:, None], 1), x.var(1, correction=0)

    levels = torch.tensor([0.1, 0.95, -1 / 3, 12345.678, 3e19, 0])[:, None]
    sizes = ({1: Dim("n", max=5000)},)
    library = compile_model(norms, [(torch.randn(6, 9),)], dynamic=sizes, target=target)
    for length in 1, 7, 768, 4999:
        assert not any(y.any() for y in library(levels.repeat(1, length)))
    assert library(levels.repeat(1, 0))[2].isnan().all()
