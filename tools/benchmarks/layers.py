"""Times single layers against the faster of eager PyTorch and ONNX Runtime.

All three run in this thread, in turns, by its CPU clock, and the best call of each counts. So
other work on the machine disturbs the ratios only through the caches.
"""

import contextlib
import math
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnxruntime
import torch
from torch import nn

import ingot
from layer_cases import LAYERS, Layer
from report import cpu_name, markdown_table
from support import assert_same

TITLES = {"ingot": "Ingot", "eager": "Eager PyTorch", "onnxruntime": "ONNX Runtime"}
FEWEST_TURNS, LEAST_SECONDS = 3, 0.3


class Call(nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: torch.Tensor) -> Any:
        result = self.function(*inputs)
        if isinstance(self.function, nn.RNNBase):
            return result[0]
        return tuple(result) if isinstance(result, tuple) else result


def convert(model: Call, layer: Layer, folder: Path) -> None:
    """Leaves model.ingot, and model.onnx unless the layer cannot be exported."""
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(Exception):
        torch.onnx.export(model, tuple(layer.inputs), folder / "model.onnx", dynamo=False)
    sizes = {axis: torch.export.Dim(f"n{axis}", max=n) for axis, n in (layer.bounds or {}).items()}
    graph = ingot.capture(model, [tuple(layer.inputs)], dynamic_shapes=(sizes,) if sizes else None)
    graph.save(folder / "model.ingot")


def onnx_call(path: Path, layer: Layer) -> Callable[[], object] | None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        session = onnxruntime.InferenceSession(path, options)
    except Exception:
        return None
    feed = {port.name: x.numpy() for port, x in zip(session.get_inputs(), layer.inputs)}
    return lambda: session.run(None, feed)


def best_seconds(calls: dict[str, Callable[[], object]]) -> dict[str, float]:
    best = dict.fromkeys(calls, math.inf)
    end, turns = time.thread_time() + LEAST_SECONDS, 0
    while (turns := turns + 1) <= FEWEST_TURNS or time.thread_time() < end:
        for name, call in calls.items():
            for _ in range(2):  # the second finds its data in the cache
                start = time.thread_time()
                call()
                best[name] = min(best[name], time.thread_time() - start)
    return best


def measure(name: str, folder: Path, target: str) -> dict[str, float]:
    torch.manual_seed(0)
    layer = LAYERS[name]()
    model = Call(layer.function).eval()
    if not (folder / "model.ingot").exists():
        convert(model, layer, folder)
    with ingot.compile(folder / "model.ingot", target=target) as library:
        assert_same(library(*layer.inputs), model(*layer.inputs))
        calls = {"ingot": lambda: library(*layer.inputs), "eager": lambda: model(*layer.inputs)}
        if call := onnx_call(folder / "model.onnx", layer):
            calls["onnxruntime"] = call
        return best_seconds(calls)


def layers(names: list[str], cache: Path, target: str) -> str:
    torch.set_num_threads(1)
    torch.backends.mha.set_fastpath_enabled(False)  # it does not export to ONNX
    torch._C._jit_onnx_log = lambda *text: None  # or a failed export prints its graph
    rows, speeds = [], []
    for name in names:
        best = measure(name, cache / name, target)
        speeds.append(min(best[peer] for peer in best if peer != "ingot") / best["ingot"])
        times = [f"{1000 * best[peer]:.3g}" if peer in best else "–" for peer in TITLES]
        rows.append([name, *times, f"{speeds[-1]:.2f}"])
        print(*rows[-1], file=sys.stderr)
    rows.append(["Geometric mean", *[""] * len(TITLES), f"{statistics.geometric_mean(speeds):.2f}"])
    header = ["Layer", *(f"{title}, ms" for title in TITLES.values()), "Speed over the best peer"]
    return f"{markdown_table(header, rows)}\nOne thread of {cpu_name()}, target `{target}`.\n"
