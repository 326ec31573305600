"""Counts the keyword spotter's instructions on emulated Cortex-M boards."""

import json
import subprocess
from pathlib import Path
from typing import Any

import numpy
import torch
from torch.utils.flop_counter import FlopCounterMode

from cases import CASES
from command import compile_model, export, ingot, output_of
from report import markdown_table
from support import ROOT

BOARDS = ROOT / "targets" / "boards"
# Under -icount shift=0 an instruction takes a nanosecond, and SysTick runs at the board's clock.
INSTRUCTIONS_PER_TICK = {"mps2-an385": 40, "mps2-an386": 40, "mps3-an547": 31.25}
BUILDS = [
    ("cortex-m3", "mps2-an385", "int8"),
    ("cortex-m4", "mps2-an386", "float32"),
    ("cortex-m4", "mps2-an386", "int8"),
    ("cortex-m55", "mps3-an547", "float32"),
    ("cortex-m55", "mps3-an547", "int8"),
]


def run_on_board(folder: Path, target: str, board: str, *macros: str) -> Any:
    """Builds the folder's on-device benchmark, and returns what it prints."""
    row = next(row for row in json.loads(ingot("targets", "--json")) if row["name"] == target)
    output_of(
        *[row["c_compiler"], *row["c_flags"].split(), "-O1", "-DINGOT_BENCH_JSON", *macros],
        *[folder / "model_bench.c", BOARDS / "startup.c", folder / "libmodel.a"],
        *["-nostartfiles", "--specs=rdimon.specs", "-o", folder / "bench.elf"],
        *["-T", BOARDS / f"{board}.ld", "-T", BOARDS / "cortex_m.ld"],
    )
    emulator = f"qemu-system-arm -M {board} -nographic -nic none -semihosting -icount shift=0"
    command = [*emulator.split(), "-kernel", str(folder / "bench.elf")]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return json.loads(printed[printed.index("{") :])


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
    for core, board, mode in BUILDS:
        options = ["--quantize", mode, "--calibrate", samples] if mode == "int8" else []
        memory = compile_model(model, "--target", core, "--with-bench", *options)["memory"]
        count = run_on_board(folder, core, board)["median"] * INSTRUCTIONS_PER_TICK[board]
        sizes = [f"{memory[f'{part}_bytes']:,}" for part in ("arena", "flash", "stack")]
        rows.append([core, mode, *sizes, f"{count / multiply_adds:.2f}"])
    header = ["Core", "Type", "Arena, bytes", "Flash", "Stack", "Instructions a multiply-add"]
    note = f"The model has {multiply_adds:,} multiply-adds. QEMU counts instructions, not cycles.\n"
    return f"{markdown_table(header, rows)}\n{note}"
