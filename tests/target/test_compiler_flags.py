"""The CMake function against real compilers' command lines: which target it takes, and that the
library then has no instruction which the C compiler's own assembler or attributes would exclude."""

import os
import re
from pathlib import Path

import pytest
import torch

from support import ROOT, export, require, run, run_ingot

PACKAGE = Path(os.environ["INGOT"]).parent.parent / "share" / "cmake" / "Ingot"
BARE, ARM, ARM64 = "arm-none-eabi-gcc", "arm-linux-gnueabihf-gcc", "aarch64-linux-gnu-gcc"
RISCV, X86, CLANG = "riscv64-unknown-elf-gcc", "x86_64-linux-gnu-gcc", "clang-19"

LINES = [
    (f"{X86}", "x86-64"),
    (f"{X86} -march=silvermont", "x86-64"),
    (f"{X86} -march=sandybridge", "x86-64"),
    (f"{X86} -march=bdver2", "x86-64"),
    (f"{X86} -mavx2", "x86-64-v3"),
    (f"{X86} -mavx2 -mfma", "x86-64-v3"),
    (f"{X86} -march=haswell", "x86-64-v3"),
    (f"{X86} -march=alderlake", "x86-64-v3"),
    (f"{X86} -march=skylake-avx512", "x86-64-v4"),
    (f"{X86} -march=icelake-server -mno-avx512f", "x86-64-v3"),
    (f"{ARM64}", "cortex-a53"),
    (f"{ARM64} -mcpu=cortex-a55", "cortex-a55"),
    (f"{ARM64} -mcpu=cortex-a72 -mstrict-align", "cortex-a72"),
    (f"{ARM64} -march=armv8.2-a+dotprod", "cortex-a76"),
    (f"{ARM64} -mcpu=neoverse-v1", "cortex-a76"),
    (f"{ARM64} -march=armv8-a+nosimd", "cortex-a53"),
    (f"{ARM}", "cortex-a9"),
    (f"{ARM} -mcpu=cortex-a5 -mfpu=neon-vfpv4", "cortex-a7"),
    (f"{ARM} -mcpu=cortex-a5 -mfpu=vfpv4-d16", "cortex-a7"),
    (f"{ARM} -mcpu=cortex-a7 -mfpu=neon-vfpv4", "cortex-a7"),
    (f"{ARM} -mcpu=cortex-a8 -mfpu=neon", "cortex-a9"),
    (f"{BARE} -mcpu=cortex-a9 -mfloat-abi=hard", "cortex-a9"),
    (f"{BARE} -mcpu=cortex-m0plus -mthumb", "cortex-m0plus"),
    (f"{BARE} -mcpu=cortex-m23", "cortex-m0plus"),
    (f"{BARE} -mcpu=cortex-m3 -mno-unaligned-access", "cortex-m3"),
    (f"{BARE} -mcpu=cortex-m4", "cortex-m4"),
    (f"{BARE} -mcpu=cortex-m4 -mfloat-abi=softfp -mno-unaligned-access", "cortex-m4"),
    (f"{BARE} -mcpu=cortex-m7 -mfloat-abi=hard -mfpu=fpv5-sp-d16", "cortex-m7"),
    (f"{BARE} -mcpu=cortex-m7 -mfloat-abi=hard -mfpu=fpv4-sp-d16", "cortex-m7"),
    (f"{BARE} -mcpu=cortex-m33+nodsp -mfloat-abi=hard", "cortex-m33"),
    (f"{BARE} -mcpu=cortex-m55 -mfloat-abi=hard", "cortex-m55"),
    (f"{BARE} -mcpu=cortex-m55+nofp -mfloat-abi=hard", "cortex-m55"),
    (f"{BARE} -mcpu=cortex-m55+nomve.fp -mfloat-abi=hard", "cortex-m55"),
    (f"{BARE} -mcpu=cortex-m55+nomve -mfloat-abi=hard", "cortex-m33"),
    (f"{BARE} -march=armv8.1-m.main+mve.fp -mfloat-abi=hard", "cortex-m55"),
    (f"{RISCV} -march=rv32imc -mabi=ilp32", "rv32imc"),
    (f"{RISCV} -march=rv32i -mabi=ilp32", "rv32imc"),
    (f"{RISCV} -march=rv32imafc -mabi=ilp32f", "rv32imc"),
]
QUICK = re.compile(r"-mavx2$|dotprod|a5 -mfpu=neon|nofp|mve\.fp -m|softfp|m0plus|rv32imafc")

# GNU as takes any x86 instruction unless it is told which extensions there are.
X86_EXTENSIONS = "sse3 ssse3 sse4.1 sse4.2 popcnt avx avx2 fma f16c bmi bmi2 lzcnt movbe".split()
X86_EXTENSIONS += "avx512f avx512bw avx512dq avx512vl avx512cd avx512_vnni avx_vnni".split()
# What does not assemble out of its place. Every ARM core has the forms that Ingot's code uses.
PLACED = r"<|\bpc\b|^(it[te]*|vps?t[te]*|vpt\S*|le\w*|[dw]ls\w*|tb[bh]|\.\w+|data16|cs)(\s|$)"


class Everything(torch.nn.Module):
    """Work that tempts LLVM to use each optional instruction."""

    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(32, 24)

    def forward(self, x, n):
        y = self.linear(x).relu() @ x[:, :24].t()
        halves = (x.half().float() * x).floor() + x.clamp(-1, 1).round()
        return y, halves, x.double().sqrt() * 3, n // (n.flip(0) | 1) + (n << (n & 7)), x.int()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    torch.manual_seed(0)
    inputs = torch.randn(9, 32), torch.arange(19, dtype=torch.int32)
    path = tmp_path_factory.mktemp("flags") / "model.pt2"
    torch.export.save(export(Everything().eval(), inputs), path)
    return path


def chosen_flags(line, folder):
    compiler, _, flags = line.partition(" ")
    require(compiler)
    (folder / "probe.cmake").write_text(
        f'set(CMAKE_C_COMPILER {compiler})\nset(CMAKE_C_FLAGS "{flags}")\n'
        f'set(CMAKE_C_COMPILER_LOADED 1)\ninclude("{PACKAGE}/IngotConfig.cmake")\n'
        '_ingot_target_flags(flags)\nlist(JOIN flags " " line)\nmessage("${line}")\n'
    )
    return run("cmake", "-P", folder / "probe.cmake").stderr.split()


def instructions(line, archive):
    """Without branches, and with the conditions of IT and VPT blocks taken off."""
    objdump = line.split()[0].replace("gcc", "objdump")
    options = ["-Mno-aliases"] if line.startswith(RISCV) else []
    if line.startswith((ARM, BARE)):  # GNU's listing of these does not assemble again
        objdump, options = "llvm-objdump-19", ["--mattr=+fp-armv8,+fp64,+hwdiv,+hwdiv-arm,+dsp"]
    listing = run(objdump, "-d", "--no-show-raw-insn", *options, archive).stdout
    assert "<unknown>" not in listing
    found, conditions = set(), []
    for text in re.findall(r"(?m)^ +[0-9a-f]+: *\t(.*)$", listing):
        text = re.split(r"\s[@;]|//|\s# ", text)[0].strip().replace("\tp0,", "\tP0,")
        if conditions:
            text = re.sub(rf"^(\w+){conditions.pop()}\b", r"\1", text)
            text = re.sub(r"^(mul|neg)\b", r"\1s", text) if text.count(",") == 1 else text
        if block := re.match(r"(it|vps?t)([te]*)\b", text):
            conditions = ["[a-z]{2}" if block[1] == "it" else "[te]"] * (len(block[2]) + 1)
        if text and not re.search(PLACED, text):
            found.add(text)
    return sorted(found)


def refused_instructions(line, archive, folder):
    command, preamble = line.split(), ""
    if line.startswith(X86):
        macros = run(*command, "-dM", "-E", "-xc", "/dev/null").stdout
        has = [
            e
            for e in X86_EXTENSIONS
            if f"__{e.replace('_', '').replace('.', '_')}__".upper() in macros
        ]
        command.append("-Wa,-march=" + "+".join(["generic64", "xsave", "ibt", *has]))
    elif line.startswith((ARM, BARE)):
        command.append("-Wa,-mimplicit-it=always")
        preamble = ".syntax unified\n" + (
            ".thumb\n" if re.search("-m\\d|-m\\.", line) else ".arm\n"
        )
    listed = instructions(line, archive)
    assert len(listed) > 300
    (folder / "again.c").write_text(
        "".join(f'__asm__("{text}");\n' for text in [*preamble.splitlines(), *listed])
    )
    said = run(*command, "-c", folder / "again.c", "-o", folder / "again.o", status=None).stderr
    return re.findall("Error: .*", said)


def arm_attributes(file):
    listing = run("arm-none-eabi-readelf", "-A", file).stdout
    return dict(re.findall(r"Tag_(\w+): (.*)", listing))


@pytest.mark.parametrize(
    ("line", "target"),
    [pytest.param(*row, marks=() if QUICK.search(row[0]) else pytest.mark.full) for row in LINES],
)
def test_the_library_has_no_instruction_that_the_flags_exclude(model, tmp_path, line, target):
    flags = chosen_flags(line, tmp_path)
    assert flags[:2] == ["--target", target]
    run_ingot("compile", model, "-o", tmp_path, "--quantize=int8-dynamic", *flags)
    assert refused_instructions(line, tmp_path / "libmodel.a", tmp_path) == []

    # A linker refuses objects whose calling conventions differ.
    (tmp_path / "empty.c").write_text("float half(float x) { return x / 2; }")
    run(*line.split(), "-c", tmp_path / "empty.c", "-o", tmp_path / "empty.o")
    objects = tmp_path / "empty.o", "-Wl,--whole-archive", tmp_path / "libmodel.a"
    run(*line.split(), "-r", "-nostdlib", *objects, "-o", tmp_path / "joined.o")
    if line.startswith((ARM, BARE)):
        ours, theirs = (arm_attributes(tmp_path / name) for name in ("libmodel.a", "empty.o"))
        assert ours["CPU_unaligned_access"] in ("None", theirs.get("CPU_unaligned_access"))


@pytest.mark.parametrize(
    ("line", "target", "excluded"),
    [
        (f"{X86} -mavx2", "x86-64-v3", "vfmadd"),
        (f"{ARM} -mcpu=cortex-a5 -mfpu=neon-vfpv4", "cortex-a7", "sdiv"),
        (f"{BARE} -march=armv8.1-m.main+mve.fp -mfloat-abi=hard", "cortex-m55", "f64"),
    ],
)
def test_the_nearest_target_alone_would_be_caught(model, tmp_path, line, target, excluded):
    require(line.split()[0])
    run_ingot("compile", model, "-o", tmp_path, "--target", target)
    assert excluded in "".join(refused_instructions(line, tmp_path / "libmodel.a", tmp_path))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (f"{CLANG} --target=arm64-apple-macos11", "cortex-a76 --triple arm64-apple-macos11"),
        (f"{CLANG} -target aarch64-none-linux-android24", "cortex-a53 --triple aarch64-none-linux"),
        (f"{CLANG} --target=thumbv8.1m.main-none-eabihf -mcpu=cortex-m85", "cortex-m85 --float"),
        (f"{BARE} -mcpu=cortex-m4 -mfloat-abi=hard", "cortex-m4 --float-abi hard"),
    ],
)
def test_other_compilers_and_systems(tmp_path, line, expected):
    assert " ".join(chosen_flags(line, tmp_path)).startswith(f"--target {expected}")


def test_a_cpu_with_no_named_target_takes_a_triple(tmp_path):
    require(BARE)

    def configure(options, status):
        (tmp_path / "CMakeLists.txt").write_text(
            "cmake_minimum_required(VERSION 3.20)\nproject(P C)\nfind_package(Ingot REQUIRED)\n"
            f'ingot_add_model(words MODEL "{ROOT}/examples/spoken_word/words.pt2" {options})\n'
        )
        settings = f"Ingot_DIR={PACKAGE}", f"CMAKE_C_COMPILER={BARE}", "CMAKE_SYSTEM_NAME=Generic"
        settings += (
            "CMAKE_C_FLAGS=-mcpu=arm1176jzf-s",
            "CMAKE_TRY_COMPILE_TARGET_TYPE=STATIC_LIBRARY",
        )
        flags = [f"-D{setting}" for setting in settings]
        return run("cmake", "-S", tmp_path, "-B", tmp_path / "build", *flags, status=status).stderr

    assert "no named target fits" in " ".join(configure("", 1).split())
    configure("OPTIONS --triple armv6kz-none-eabi --cpu arm1176jzf-s", 0)
    run("cmake", "--build", tmp_path / "build", "--target", "words_compile")
    archive = tmp_path / "build" / "ingot" / "words" / "libwords.a"
    assert arm_attributes(archive)["CPU_arch"] == "v6"
