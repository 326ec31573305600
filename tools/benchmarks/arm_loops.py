"""Finds the inner loops in AArch64 libraries, and has llvm-mca model their throughput."""

import itertools
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy

from cases import CASES
from command import compile_model, export, output_of
from report import markdown_table

OPERATORS = ["matmul_128x384x1536", "conv3x3_64x56x56", "conv1x1_576to96x14x14"]
# Target, LLVM's scheduling model, and arithmetic. LLVM models the A76 as the much older A57.
BUILDS = [
    ("cortex-a76", "neoverse-n1", "float32"),
    ("cortex-a76", "neoverse-n1", "float16"),
    ("cortex-a76", "neoverse-n1", "int8"),
    ("cortex-a72", "cortex-a72", "float32"),
    ("cortex-a72", "cortex-a72", "int8"),
    ("cortex-a53", "cortex-a53", "float32"),
]
ITERATIONS = 200
TRACED_INSTRUCTIONS = 60_000  # about five tiles
BRANCH = re.compile(r"(?:b|b\.\w+|[ct]bn?z)\s.*?0x([0-9a-f]+) <")
MULTIPLY = re.compile(r"(fmla|[su]+dot|[su]+mmla|[su]m(?:lal|ull)2?)\s+v\d+\.(\d+)")


def llvm_tool(name: str) -> str:
    return shutil.which(f"{name}-19") or name


def disassembled(file: Path) -> list[tuple[int, str]]:
    listing = output_of(llvm_tool("llvm-objdump"), "-d", "--no-show-raw-insn", file)
    lines = re.findall(r"^ *([0-9a-f]+):\s+(.*?)\s*(?://.*)?$", listing, re.M)
    return [(int(address, 16), instruction) for address, instruction in lines]


def inner_loops(archive: Path) -> list[list[str]]:
    """The instructions of each loop that has no branch but its last, without that branch."""
    loops, straight = [], dict[int, str]()
    for address, instruction in disassembled(archive):
        straight[address] = instruction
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


def traced(folder: Path) -> list[str]:
    """What a call executes from its first multiply-add on, by QEMU's log of each instruction."""
    program = folder / "bench"
    sources = folder / "model_bench.c", folder / "libmodel.a"
    output_of("aarch64-linux-gnu-gcc", "-O1", "-static", *sources, "-pthread", "-o", program)
    text = {at: re.sub(r"0x\w+ <.*>", "0", line) for at, line in disassembled(program)}
    command = ["qemu-aarch64", "-cpu", "cortex-a76", "-d", "exec,nochain", str(program)]
    stepping = os.environ | {"QEMU_SINGLESTEP": "1", "QEMU_ONE_INSN_PER_TB": "1"}  # before 9, since
    with subprocess.Popen(command, env=stepping, stderr=subprocess.PIPE, text=True) as qemu:
        assert qemu.stderr
        run = (text.get(int(line.split("/")[1], 16), "nop") for line in qemu.stderr)
        start = itertools.dropwhile(lambda line: not MULTIPLY.match(line), run)
        trace = list(itertools.islice(start, TRACED_INSTRUCTIONS))
        qemu.kill()
    return trace


def modelled_cycles(loop: list[str], cpu: str, iterations: int = ITERATIONS) -> float:
    options = ["-mtriple=aarch64", f"-mcpu={cpu}", f"-iterations={iterations}"]
    options += ["-all-views=false", "-summary-view"]
    summary = output_of(llvm_tool("llvm-mca"), *options, text="\n".join(loop))
    return int(re.findall(r"Total Cycles:\s+(\d+)", summary)[0]) / iterations


def arm_loops(folder: Path, target: str) -> str:
    """AArch64 contraction loops in llvm-mca."""
    rows = []
    samples = folder / "samples"
    samples.mkdir()
    flags = {
        "float32": [],
        "float16": ["--precision=f16"],
        "int8": ["--quantize=int8", f"--calibrate={samples}"],
    }
    for name in OPERATORS:
        case = CASES[name]()
        model = export(case, folder)
        numpy.save(samples / "0.npy", case.inputs[0][0].numpy())
        for arm, cpu, mode in BUILDS:
            is_traced = arm == "cortex-a76" and mode != "int8"
            options = flags[mode] + ["--with-bench", "--no-winograd"] * is_traced
            compile_model(model, "--target", arm, *options)
            loop = max(filter(only_sums, inner_loops(folder / "libmodel.a")), key=multiply_adds)
            spills = sum("[sp" in instruction for instruction in loop)
            rate = multiply_adds(loop) / modelled_cycles(loop, cpu)
            trace = traced(folder) if is_traced else []
            whole = f"{multiply_adds(trace) / modelled_cycles(trace, cpu, 1):.2f}" if trace else ""
            rows.append([name, arm, cpu, mode, str(spills), f"{rate:.2f}", whole])
    header = ["Operator", "Target", "Model", "Type", "Stack accesses", "Multiply-adds a cycle"]
    header.append("With all around the loop")
    note = (
        "Each library's largest contraction loop, modelled by `llvm-mca`: nothing here was timed.\n"
        "Two `fmla` a cycle are 8 multiply-adds, or 16 in float16. The last column models "
        f"{TRACED_INSTRUCTIONS:,} instructions\nin a row as QEMU ran them, with widening, bias and "
        "stores.\n"
    )
    return f"{markdown_table(header, rows)}\n{note}"
