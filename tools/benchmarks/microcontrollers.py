"""Counts the keyword spotter's instructions on emulated Cortex-M boards."""

import json
from pathlib import Path

import numpy
import torch
from torch.utils.flop_counter import FlopCounterMode

from cases import CASES
from command import compile_model, export, ingot
from report import markdown_table

BUILDS = [
    ("cortex-m3", "int8"),
    ("cortex-m4", "float32"),
    ("cortex-m4", "int8"),
    ("cortex-m55", "float32"),
    ("cortex-m55", "int8"),
]


def microcontrollers(folder: Path, target: str) -> str:
    """The keyword spotter's memory and instructions on Cortex-M cores, under QEMU."""
    case = CASES["keyword_spotter"]()
    with FlopCounterMode(display=False) as counter:
        case.module(*case.inputs[0])
    multiply_adds = counter.get_total_flops() // 2
    model, samples = export(case, folder), folder / "samples"
    samples.mkdir()
    for number in range(8):
        numpy.save(samples / f"{number}.npy", torch.randn_like(case.inputs[0][0]).numpy())
    rows = []
    for core, mode in BUILDS:
        options = ["--quantize", mode, "--calibrate", samples] if mode == "int8" else []
        memory = compile_model(model, "--target", core, *options)["memory"]
        count = json.loads(ingot("bench", model, "--target", core, "--json", *options))[
            "instructions"
        ]
        sizes = [f"{memory[f'{part}_bytes']:,}" for part in ("arena", "flash", "stack")]
        rows.append([core, mode, *sizes, f"{count / multiply_adds:.2f}"])
    header = ["Core", "Type", "Arena, bytes", "Flash", "Stack", "Instructions a multiply-add"]
    note = f"The model has {multiply_adds:,} multiply-adds. QEMU counts instructions, not cycles.\n"
    return f"{markdown_table(header, rows)}\n{note}"
