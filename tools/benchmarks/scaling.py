"""How Ingot scales: speed with threads, memory with length, and compile time with model size."""

import json
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest import mock

import torch
from torch import nn
from torch.nn import functional as F

from cases import CASES
from command import compile_model, export, ingot
from job import Job
from peers import convert_inductor
from reference_models import Case
from report import cpu_name, markdown_table
from support import Function


def threads(folder: Path, target: str) -> str:
    """Two threads against one."""
    rows = []
    for name in "resnet18", "minilm":
        bench = partial(ingot, "bench", export(CASES[name](), folder), "--target", target, "--json")
        reports = [[json.loads(bench("--threads", n)) for n in (1, 2)] for _ in range(5)]
        one, two = (statistics.median(r["median_ms"] for r in runs) for runs in zip(*reports))
        rows.append([name, f"{one:.3g}", f"{two:.3g}", f"{one / two:.2f}"])
    table = markdown_table(["Model", "One thread, ms", "Two threads, ms", "Speed-up"], rows)
    return f"{table}\n{cpu_name()}, median of 5 alternating runs of `ingot bench`.\n"


def written_out(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    return (q @ k.transpose(-1, -2) / 8).softmax(-1) @ v


def memory(folder: Path, target: str) -> str:
    """Attention's arena at two lengths."""
    forms = {"`scaled_dot_product_attention`": F.scaled_dot_product_attention}
    rows = []
    for title, attend in (forms | {"matmul, softmax, matmul": written_out}).items():
        rows.append([title])
        for tokens in 256, 2560:
            inputs = tuple(torch.randn(1, 4, tokens, 64) for _ in range(3))
            model = export(Case(Function(attend), [inputs]), folder)
            figures = compile_model(model, "--target", target)["memory"]
            rows[-1].append(f"{figures['arena_bytes']:,}")
    header = ["4 heads of 64, written as", "Arena at 256 tokens, bytes", "At 2,560 tokens"]
    return markdown_table(header, rows)


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


class Chain(nn.Module):
    """Residual blocks of five nodes. Their widths vary, so that few kernels are alike."""

    def __init__(self, nodes: int) -> None:
        super().__init__()
        widths = [16 + block % 97 for block in range(nodes // 5)]
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(32), nn.Linear(32, width), nn.GELU(), nn.Linear(width, 32))
            for width in widths
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for block in self.blocks:
            x = x + block(x)
        return x


def compile_time(folder: Path, target: str) -> str:
    """Compile time from 100 to 10,000 nodes, and on resnet18 against AOTInductor."""

    def ingot_seconds(case: Case) -> float:
        return seconds_of(partial(compile_model, export(case, folder), "--target", target))

    rows = []
    for nodes in 100, 1000, 10000:
        seconds = ingot_seconds(Case(Chain(nodes).eval(), [(torch.randn(8, 32),)]))
        rows.append([f"{nodes:,} nodes", f"{seconds:.2f}", ""])
    case = CASES["resnet18"]()
    job = Job(lambda: case, case.inputs[0], folder / "inductor.pt2", target)
    exporting = seconds_of(partial(torch.export.export, case.module, job.inputs))
    with tempfile.TemporaryDirectory() as empty:
        with mock.patch.dict(os.environ, TORCHINDUCTOR_CACHE_DIR=empty):
            theirs = seconds_of(partial(convert_inductor, job)) - exporting
    rows.append(["resnet18", f"{ingot_seconds(case):.2f}", f"{theirs:.1f}"])
    table = markdown_table(["Model", "Ingot, s", "AOTInductor, s"], rows)
    return f"{table}\n{cpu_name()}, one run from an exported program, with empty caches.\n"
