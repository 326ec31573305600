"""Generated kernels against eager, below, at and above their tiles, between guard pages."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import ingot
from reference_models import MODELS
from support import assert_same, check, export

R = torch.randn
FULL_TARGETS = ["x86-64", "cortex-a72", "cortex-a7", "cortex-m4", "cortex-m55"]
TARGETS = ["native", "x86-64-v3", "cortex-a53"]
every_target = pytest.mark.parametrize(
    "cpu", TARGETS + [pytest.param(name, marks=pytest.mark.full) for name in FULL_TARGETS]
)


class Each(nn.Module):
    """Applies each layer to its own input."""

    def __init__(self, layers):
        super().__init__()
        self.layers = nn.ModuleList(layers)

    def forward(self, *inputs):
        return [layer(x) for layer, x in zip(self.layers, inputs, strict=True)]


class Call(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def compare(module, input_sets, cpu, dynamic=None, flags=()):
    module = module.eval().requires_grad_(False)
    program = torch.export.export(module, input_sets[0], dynamic_shapes=dynamic)
    library = ingot.compile(program, target=cpu, guarded=True, flags=flags)
    for inputs in input_sets:
        assert_same(library(*inputs), module(*inputs))
    return library


def compare_each(cases, cpu):
    return compare(Each(layer for layer, _ in cases), [tuple(R(shape) for _, shape in cases)], cpu)


def kernel_names(library):
    return " ".join(step["kernel"] for step in library.report["steps"])


@every_target
def test_matmul_edges(cpu):
    sizes = [(1, 7, 1), (1, 33, 130), (5, 3, 15), (6, 8, 16), (7, 9, 17), (13, 64, 65), (29, 5, 3)]
    compare_each([(nn.Sequential(nn.Linear(k, n), nn.GELU()), (m, k)) for m, k, n in sizes], cpu)


@every_target
def test_convolution_kinds(cpu):
    compare_each(
        [
            (nn.Conv2d(3, 17, 3, stride=2, padding=1), (1, 3, 15, 13)),
            (nn.Conv2d(5, 8, (1, 4), dilation=2, padding=(0, 3)), (2, 5, 3, 9)),
            (nn.Conv2d(12, 18, 3, groups=3, padding=2), (1, 12, 6, 7)),
            (nn.Conv2d(19, 19, 3, groups=19, padding=1), (1, 19, 5, 31)),
            (nn.Conv2d(16, 32, 5, stride=2, groups=16, padding=2), (1, 16, 9, 10)),
            (nn.Conv1d(9, 9, 31, groups=9, padding=15), (1, 9, 40)),
            (nn.Conv1d(6, 1, 5), (1, 6, 70)),
            (nn.ConvTranspose1d(6, 5, 8, stride=4, padding=2), (1, 6, 11)),
            (nn.Sequential(nn.Conv2d(2, 20, 1), nn.MaxPool2d(3, 2, 1)), (1, 2, 11, 18)),
        ],
        cpu,
    )


@every_target
def test_channels_stay_innermost_through_norms_and_resizing(cpu):
    def after_convolution(*layers):
        return nn.Sequential(nn.Conv2d(2, 32, 1), *layers, nn.Conv2d(32, 3, 1)), (2, 2, 7, 9)

    compare_each(
        [
            after_convolution(nn.GroupNorm(8, 32)),
            after_convolution(nn.Upsample(scale_factor=1.7, mode="bilinear")),
            after_convolution(nn.Upsample(size=(5, 20), mode="nearest")),
            (nn.Conv2d(130, 70, 1), (1, 130, 17, 16)),
        ],
        cpu,
    )


@pytest.mark.parametrize("cpu", TARGETS)
@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (lambda: nn.Conv2d(48, 64, 3, padding=1), (1, 48, 23, 26)),
        (lambda: nn.Conv1d(128, 128, 3, padding=1), (2, 128, 131)),
        (lambda: nn.Conv1d(96, 128, 5), (1, 96, 150)),
        (lambda: nn.Conv1d(96, 128, 5, dilation=3, padding=6), (2, 96, 301)),
        (lambda: nn.Conv2d(64, 64, 3, dilation=(2, 3), padding=(2, 1)), (1, 64, 31, 38)),
    ],
)
def test_winograd(cpu, layer, shape):
    model = nn.Sequential(layer(), nn.ReLU())
    library = compare(model, [(R(shape),)], cpu, flags=["--full-winograd"])
    assert "winograd" in kernel_names(library)


@every_target
def test_reductions_and_moves(cpu):
    functions = [
        lambda x: x.softmax(-1),
        lambda x: x.softmax(0),
        lambda x: F.layer_norm(x, x.shape[-1:]),
        lambda x: x.amax(1) + x.t().mean(0),
        lambda x: x.t().contiguous(),
        lambda x: x.flip(1)[:, ::3] * 2,
        lambda x: F.pad(x, (2, -1, -1, 3), value=7.0),
        lambda x: x.double().square().sum(1),
        lambda x: (x > 0).to(torch.uint8).t() * 3,
    ]
    compare_each([(Call(f), shape) for f in functions for shape in [(3, 5), (33, 67)]], cpu)


@every_target
def test_one_library_for_every_length(cpu):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.widen, self.mix = nn.Conv1d(5, 24, 3, padding=1), nn.Conv1d(24, 24, 3, 1, 1, 1, 24)

        def forward(self, x):
            y = self.mix(self.widen(x).relu()).transpose(1, 2).unflatten(2, (2, 12)).transpose(1, 2)
            return F.scaled_dot_product_attention(y, y, y), x.transpose(1, 2) @ x

    lengths = [40, 2, 5, 6, 7, 15, 16, 17, 63, 64, 65, 100]
    compare(Model(), [(R(1, 5, n),) for n in lengths], cpu, ({2: Dim("n", min=2, max=100)},))


def inverted_residuals():
    def block(narrow, wide, out, stride):
        depthwise = nn.Conv2d(wide, wide, 3, stride, 1, groups=wide)
        return [
            nn.Conv2d(narrow, wide, 1),
            nn.ReLU6(),
            depthwise,
            nn.ReLU6(),
            nn.Conv2d(wide, out, 1),
        ]

    return nn.Sequential(*block(3, 96, 16, 2), *block(16, 144, 8, 1)).eval().requires_grad_(False)


@pytest.mark.parametrize("cpu", TARGETS)
def test_bands_with_halos_at_any_height(cpu):
    height = ({2: Dim("height", min=8, max=128)},)
    library = compare(
        inverted_residuals(), [(R(1, 3, n, 90),) for n in (101, 8, 9, 128)], cpu, height
    )
    assert "matmul_relu_dwconv3x3" in kernel_names(library)


def test_attention_memory_is_linear_in_length():
    def arena_bytes(tokens):
        program = export(lambda x: F.scaled_dot_product_attention(x, x, x), (R(1, 4, tokens, 32),))
        return ingot.compile(program, target="x86-64-v3").report["memory"]["arena_bytes"]

    assert arena_bytes(2560) <= 11 * arena_bytes(256)


def test_results_do_not_depend_on_threads():
    x = R(1, 3, 101, 90)
    program = torch.export.export(inverted_residuals(), (x,))
    alone = ingot.compile(program)(x)
    for threads in (2, 3):
        assert torch.equal(ingot.compile(program, threads=threads)(x), alone)


@pytest.mark.parametrize("cpu", ["native", "x86-64-v3"])
def test_threads_halve_any_number_of_rows(cpu):
    layer = nn.Linear(384, 1030).requires_grad_(False)
    rows = ({0: Dim("rows", min=2, max=200)},)
    program = torch.export.export(layer, (R(128, 384),), dynamic_shapes=rows)
    libraries = [ingot.compile(program, cpu, threads=threads) for threads in (1, 2, 3)]
    for x in R(2, 384), R(13, 384), R(199, 384):
        assert_same(libraries[0](x), layer(x))
        assert all(torch.equal(library(x), libraries[0](x)) for library in libraries)


@pytest.mark.parametrize("cpu", TARGETS)
def test_a_product_deep_enough_to_be_split(cpu):
    compare(nn.Linear(3100, 19), [(R(97, 3100),)], cpu)


class RelativePositions(nn.Module):
    """Scores by distance, from a slice of a table that the length decides."""

    def __init__(self):
        super().__init__()
        self.table, self.project = nn.Parameter(R(200, 56)), nn.Linear(56, 56)

    def forward(self, x):
        n = x.shape[0]
        by_distance = x @ (self.project(self.table[100 - n : 100 + n]) / 3).T
        picks = -(torch.arange(n) - torch.arange(n)[:, None]) + n
        return x @ x.T + by_distance.gather(1, picks) + by_distance.gather(1, picks.T).T


@pytest.mark.parametrize("cpu", TARGETS)
def test_relative_positions(cpu):
    model, lengths = RelativePositions().requires_grad_(False), ({0: Dim("n", min=1, max=100)},)
    inputs = [(R(n, 56),) for n in (70, 1, 16, 33, 100)]
    options = {"via": "capture", "dynamic": lengths, "guarded": True}
    library = check(model, *inputs, target=cpu, **options)
    assert "gather" not in kernel_names(library)
    assert "project" not in str(library.report["steps"])  # it is done at compile time


def test_a_sum_over_stacked_tensors_stacks_nothing():
    weights = R(3, 1, 1)
    mix = Call(lambda x: (torch.stack([x, x.flip(0), x.exp()]) * weights).sum(0))
    assert compare(mix, [(R(40, 50),)], "native").report["memory"]["live_bytes"] == 0


@pytest.mark.full
@pytest.mark.parametrize("cpu", ["native", "cortex-a53"])
def test_mobilenet_fits_a_limit_below_its_largest_tensor(cpu):
    case = MODELS["mobilenet_v2"]()
    library = check(case.module, case.inputs[0], target=cpu, flags=["--ram-limit=2MB"])
    assert library.report["memory"]["arena_bytes"] <= 2_000_000
