"""--kernels xnnpack gives the same answers, and leaves what it cannot take to generated kernels."""

import ctypes.util

import pytest
import torch
from torch import nn
from torch.export import Dim

from c_programs import link, save_dense
from support import check, export, run, run_ingot

pytestmark = pytest.mark.skipif(not ctypes.util.find_library("XNNPACK"), reason="needs XNNPACK")

FLAGS = ["--kernels=xnnpack"]


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.images = nn.Sequential(
            nn.Conv2d(3, 8, (3, 5), stride=2, padding=(1, 2)),
            nn.BatchNorm2d(8),
            nn.ReLU6(),
            nn.Conv2d(8, 8, 3, padding=2, dilation=2, groups=8, bias=False),
            nn.Conv2d(8, 12, 1, stride=2, groups=2),
        )
        self.sequence = nn.Conv1d(12, 6, 4, padding="same")
        self.transposed = nn.ConvTranspose1d(6, 6, 4, stride=2)
        self.head = nn.Linear(6, 5)

    def forward(self, x):
        y = self.images(x)
        z = self.transposed(self.sequence(y.mean(2).relu()).relu() + 1)
        return y, self.head(z.transpose(1, 2))


@pytest.fixture
def layers():
    return Layers().eval().requires_grad_(False)


def test_every_form_at_any_size(layers):
    inputs = [(torch.randn(n, 3, 11, width),) for n, width in [(2, 21), (3, 30), (1, 16)]]
    dynamic = ({0: Dim("batch", min=1, max=3), 3: Dim("width", min=16, max=30)},)
    check(layers, *inputs, target="native", via="capture", dynamic=dynamic, flags=FLAGS)


def test_nothing_is_read_past_an_input():
    model = nn.Linear(7, 3).requires_grad_(False)
    check(model, (torch.randn(5, 7),), target="native", flags=FLAGS, guarded=True)


def test_layers_go_with_their_bias_and_clamp(tmp_path, layers):
    torch.export.save(export(layers, (torch.randn(2, 3, 11, 21),)), tmp_path / "model.pt2")
    text = run_ingot("inspect", tmp_path / "model.pt2", "--dump-after=restructure", *FLAGS).stdout
    assert (text.count("= external"), text.count("= contract")) == (4, 2)  # grouped, transposed
    assert "= min" not in text


def test_a_c_program_links_the_glue(tmp_path):
    save_dense(tmp_path / "dense.pt2")
    run_ingot("compile", tmp_path / "dense.pt2", "-o", tmp_path, "--with-bench", *FLAGS)
    sources = tmp_path / "dense_bench.c", tmp_path / "ingot_xnnpack.c", "-lXNNPACK"
    assert "check: ok" in run(*link(tmp_path, "native", *sources), "--runs", 2).stdout


def test_bare_metal_is_refused(tmp_path):
    save_dense(tmp_path / "dense.pt2")
    command = "compile", tmp_path / "dense.pt2", "-o", tmp_path, "--target=cortex-m4", *FLAGS
    assert "needs a Linux target" in run_ingot(*command, status=1).stderr
