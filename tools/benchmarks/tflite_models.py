"""Counts the instructions and the RAM of .tflite files on emulated Cortex-M cores."""

import hashlib
import json
import math
import statistics
from pathlib import Path
from typing import Any, NamedTuple

import numpy

from command import ingot
from report import markdown_table

CORES = ["cortex-m4", "cortex-m55"]


class Peer(NamedTuple):
    instructions: dict[str, int]
    ram_bytes: int


def peer(m4: int, m55: int, ram_bytes: int) -> Peer:
    return Peer(dict(zip(CORES, (m4, m55), strict=True)), ram_bytes)


# MLPerf Tiny's int8 models in TensorFlow Lite Micro with CMSIS-NN, under QEMU, by the start of each
# file's SHA-256. RAM includes inputs and outputs.
PEERS = {
    "aeea436800704fce": peer(7_850_000, 1_760_000, 23_300),  # kws_ref_model
    "3c002613d1b2475e": peer(29_900_000, 4_580_000, 55_500),  # pretrainedResnet_quant
    "597a384c8c2c8a12": peer(24_700_000, 6_260_000, 101_000),  # vww_96_int8
    "87cf24194ef93d1d": peer(582_000, 65_000, 3_100),  # ad01_int8
    "3af8550895ba7d5c": peer(2_230_000, 400_000, 17_100),  # str_ww_ref_model
}


def port_bytes(report: Any) -> int:
    entry = report["entries"][0]
    return sum(
        math.prod(port["shape"]) * numpy.dtype(port["type"]).itemsize
        for port in [*entry["inputs"], *entry["outputs"]]
    )


def ram_bytes(report: Any) -> int:
    """The arena, the state and the stack, and the caller's inputs and outputs."""
    own = sum(report["memory"][f"{x}_bytes"] for x in ("arena", "state", "stack"))
    return int(port_bytes(report) + own)


def tflite_models(paths: list[Path], flags: list[str], ram_share: float | None = None) -> str:
    """With `ram_share`, a known model's arena, inputs and outputs get that much of TFLM's RAM."""
    rows, notes = [], []
    for core in CORES:
        gains = []
        for path in paths:
            options: list[str | Path] = [path, "--target", core, "--json", *flags]
            report = json.loads(ingot("inspect", *options))
            known = PEERS.get(hashlib.sha256(path.read_bytes()).hexdigest()[:16])
            if known and ram_share:
                limit = int(ram_share * known.ram_bytes) - port_bytes(report)
                options.append(f"--ram-limit={limit}")
                report = json.loads(ingot("inspect", *options))
            count = json.loads(ingot("bench", *options))["instructions"]
            theirs = ["", "", ""]
            if known:
                gains.append(known.instructions[core] / count)
                theirs = [f"{known.instructions[core]:,}", f"{gains[-1]:.2f}"]
                theirs.append(f"{known.ram_bytes / 1000:.1f}")
            sizes = ram_bytes(report), report["memory"]["flash_bytes"]
            ram, flash = (f"{size / 1000:.1f}" for size in sizes)
            rows.append([f"`{path.stem}`", core, f"{count:,}", *theirs[:2], ram, theirs[2], flash])
        if gains:
            notes.append(f"{statistics.geometric_mean(gains):.2f} on {core}")
    header = [
        "Model",
        "Core",
        "Instructions",
        "In TFLM",
        "Ratio",
        "RAM, kB",
        "In TFLM",
        "Flash, kB",
    ]
    mean = f"\nThe geometric mean of the ratios is {' and '.join(notes)}.\n" if notes else ""
    return markdown_table(header, rows) + mean
