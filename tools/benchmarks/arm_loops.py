"""Finds the inner loops in AArch64 libraries, and has llvm-mca model their throughput."""

import re
import shutil
from pathlib import Path

import numpy

from cases import CASES
from command import compile_model, export, output_of
from report import markdown_table

OPERATORS = ["matmul_128x384x1536", "conv3x3_64x56x56", "conv1x1_576to96x14x14"]
# Target, LLVM's scheduling model, and quantization. LLVM models the A76 as the much older A57.
BUILDS = [
    ("cortex-a76", "neoverse-n1", None),
    ("cortex-a76", "neoverse-n1", "int8"),
    ("cortex-a72", "cortex-a72", None),
    ("cortex-a72", "cortex-a72", "int8"),
    ("cortex-a53", "cortex-a53", None),
]
ITERATIONS = 200
BRANCH = re.compile(r"(?:b|b\.\w+|[ct]bn?z)\s.*?0x([0-9a-f]+) <")
MULTIPLY = re.compile(r"(fmla|[su]+dot|[su]+mmla|[su]m(?:lal|ull)2?)\s+v\d+\.(\d+)")


def llvm_tool(name: str) -> str:
    return shutil.which(f"{name}-19") or name


def inner_loops(archive: Path) -> list[list[str]]:
    """The instructions of each loop that has no branch but its last, without that branch."""
    listing = output_of(llvm_tool("llvm-objdump"), "-d", "--no-show-raw-insn", archive)
    loops, straight = [], dict[int, str]()
    for address, instruction in re.findall(r"^ *([0-9a-f]+):\s+(.*?)\s*(?://.*)?$", listing, re.M):
        straight[int(address, 16)] = instruction
        if branch := BRANCH.match(instruction):
            if (start := int(branch[1], 16)) in straight:
                loops.append([text for at, text in straight.items() if at >= start][:-1])
        if branch or instruction.startswith("ret"):
            straight = {}
    return loops


def only_sums(loop: list[str]) -> bool:
    """A contraction stores nothing but spills, unlike Winograd's transforms or a fused tail."""
    return not any(text.startswith("st") and "[sp" not in text for text in loop)


def multiply_adds(loop: list[str]) -> int:
    products = [found for found in map(MULTIPLY.match, loop) if found]
    return sum(int(p[2]) * (4 if "dot" in p[1] else 8 if "mmla" in p[1] else 1) for p in products)


def modelled_cycles(loop: list[str], cpu: str) -> float:
    options = ["-mtriple=aarch64", f"-mcpu={cpu}", f"-iterations={ITERATIONS}"]
    summary = output_of(llvm_tool("llvm-mca"), *options, text="\n".join(loop))
    return int(re.findall(r"Total Cycles:\s+(\d+)", summary)[0]) / ITERATIONS


def arm_loops(folder: Path, target: str) -> str:
    """AArch64 contraction loops in llvm-mca."""
    rows = []
    samples = folder / "samples"
    samples.mkdir()
    for name in OPERATORS:
        case = CASES[name]()
        model = export(case, folder)
        numpy.save(samples / "0.npy", case.inputs[0][0].numpy())
        for arm, cpu, mode in BUILDS:
            options = ["--quantize", mode, "--calibrate", samples] if mode else []
            compile_model(model, "--target", arm, *options)
            loop = max(filter(only_sums, inner_loops(folder / "libmodel.a")), key=multiply_adds)
            spills = sum("[sp" in instruction for instruction in loop)
            rate = multiply_adds(loop) / modelled_cycles(loop, cpu)
            rows.append([name, arm, cpu, mode or "float32", str(spills), f"{rate:.2f}"])
    header = ["Operator", "Target", "Model", "Type", "Stack accesses", "Multiply-adds a cycle"]
    note = (
        "Each library's largest contraction loop, modelled by `llvm-mca`: nothing here was timed.\n"
    )
    return f"{markdown_table(header, rows)}\n{note}Two `fmla` a cycle are 8 multiply-adds.\n"
