"""Counts what a hop of a streamed wake word costs on emulated Cortex-M boards."""

import json
from pathlib import Path

import numpy

from command import compile_model, ingot
from report import markdown_table
from stream_models import STREAMS

BUILDS = [
    ("cortex-m4", "int8", False),
    ("cortex-m4", "float32", True),
    ("cortex-m4", "int8", True),
    ("cortex-m3", "int8", True),
    ("cortex-m55", "int8", True),
]


def streaming(folder: Path, target: str) -> str:
    """A wake word's instructions and RAM for each 20 ms hop on Cortex-M cores, under QEMU."""
    case, model, samples = STREAMS["wake_word"](), folder / "model.ingot", folder / "samples"
    case.capture().save(model)
    samples.mkdir()
    for number in range(8):
        numpy.save(samples / f"{number}.npy", case.signal(case.shape[case.axis]).numpy())
    rows = []
    for core, mode, is_streamed in BUILDS:
        options: list[object] = ["--target", core, *case.flags() * is_streamed]
        options += ["--quantize", mode, "--calibrate", samples] if mode == "int8" else []
        memory = compile_model(model, *options)["memory"]
        count = json.loads(ingot("bench", model, "--json", *options))["instructions"]
        sizes = [f"{memory[f'{part}_bytes']:,}" for part in ("arena", "state", "flash")]
        rows.append([core, mode, "streamed" if is_streamed else "whole", f"{count:,}", *sizes])
    header = ["Core", "Type", "Window", "Instructions a hop", "Arena, bytes", "State", "Flash"]
    return markdown_table(header, rows)
