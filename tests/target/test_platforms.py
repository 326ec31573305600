"""What linkers, loaders and boards expect of a library's objects."""

import json
import re

import pytest
import torch

from c_programs import BOARDS
from support import export, require, run, run_ingot


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    def function(x, n):
        return (x @ x.t()).softmax(-1), (n[0] * n[1] + n[2]).float() / x.double().sum(), n // 3

    path = tmp_path_factory.mktemp("platforms") / "model.pt2"
    torch.export.save(export(function, (torch.ones(5, 19), torch.ones(3, 5).long())), path)
    return path


def llvm(tool, *arguments):
    require(f"llvm-{tool}-19")
    return run(f"llvm-{tool}-19", *arguments).stdout


def archive(model, folder, flags):
    run_ingot("compile", model, "-o", folder, *flags.split())
    return folder / "libmodel.a"


@pytest.mark.parametrize(
    ("flags", "mark", "landing"),
    [
        ("--target x86-64,x86-64-v3", "IBT, SHSTK", "endbr64"),
        ("--target cortex-a53,cortex-a76", "BTI, PAC", r"bti\tc|paciasp"),
        ("--triple aarch64-none-linux-android24", "BTI, PAC", r"bti\tc|paciasp"),
    ],
)
def test_every_object_keeps_branch_protection_on(model, tmp_path, flags, mark, landing):
    path = archive(model, tmp_path, flags)
    members = llvm("readelf", "-nS", path).split("File: ")[1:]
    assert len(members) > 1 and all(mark in member for member in members)
    assert all(re.search(r"\.note\.GNU-stack +PROGBITS( +\w+){4} +0 ", m) for m in members)
    starts = re.findall(
        r"<model_(?!\w*api_)\w*(?:run|call|init|cpu)\w*>:\n.*", llvm("objdump", "-d", path)
    )
    assert starts and [start for start in starts if not re.search(landing, start)] == []


def test_the_m85_signs_its_returns(model, tmp_path):
    attributes = llvm("readelf", "-A", archive(model, tmp_path, "--target cortex-m85"))
    assert re.search(r"BTI_use\s+Description: Used", attributes)
    assert re.search(r"PACRET_use\s+Description: Used", attributes)


@pytest.mark.parametrize("target", ["cortex-a53", "cortex-a72"])
def test_no_multiply_add_follows_a_load_where_an_a53_may_run(model, tmp_path, target):
    """Erratum 835769. The model has such pairs, so the workaround's nop must show."""
    code = llvm(
        "objdump", "-d", "--no-show-raw-insn", archive(model, tmp_path, f"--target {target}")
    )
    code = re.sub(r"(?m)^ *\w+: *\t", "", code)
    multiply_add = r"(madd|msub|[su]maddl|[su]msubl)\tx"
    assert not re.search(rf"(?m)^(ld|st|prf).*\n{multiply_add}", code)
    assert re.search(rf"(?m)^(ld|st).*\nnop\n{multiply_add}", code)


def test_a_bulldozer_gets_the_multiply_add_that_later_cpus_have(model, tmp_path):
    code = llvm("objdump", "-d", archive(model, tmp_path, "--target x86-64 --cpu bdver2"))
    assert re.search(r"vfmadd\d{3}ps", code) and not re.search(r"vfn?m(add|sub)[ps][sd]", code)


def test_the_kernel_is_asked_and_not_the_id_registers(model, tmp_path):
    code = llvm("objdump", "-dr", archive(model, tmp_path, "--target cortex-a76"))
    assert "getauxval" in code and "\tmrs\t" not in code


@pytest.mark.parametrize(("cpu", "status"), [("cortex-a76", 1), ("cortex-a53", 0)])
def test_a_program_without_a_c_library_can_ask_too(model, tmp_path, cpu, status):
    require("aarch64-linux-gnu-gcc", "qemu-aarch64")
    path = archive(model, tmp_path, "--target cortex-a76")
    (tmp_path / "start.s").write_text(
        ".globl _start\n_start: bl model_cpu_supported\nmov x8, #93\nsvc #0\n"
    )
    program = tmp_path / "program"
    run("aarch64-linux-gnu-gcc", "-nostdlib", "-static", tmp_path / "start.s", path, "-o", program)
    run("qemu-aarch64", "-cpu", cpu, program, status=status)


@pytest.mark.parametrize("target", ["cortex-m0plus", "cortex-m3", "rv32imc"])
def test_the_flash_figure_covers_the_helpers(model, tmp_path, target):
    rows = json.loads(run_ingot("targets", "--json").stdout)
    tools = next(row for row in rows if row["name"] == target)
    require(tools["c_compiler"])
    path = archive(model, tmp_path, f"--target {target}")
    figure = json.loads((tmp_path / "model.json").read_text())["memory"]["flash_bytes"]
    flags = [flag for flag in tools["c_flags"].split() if not flag.startswith("--specs")]
    flags += ["-nostdlib", "-Wl,-e,0,--fatal-warnings", "-o", tmp_path / "all"]
    flags += [f"-Wl,--defsym={name}=0" for name in ("memcpy", "memmove", "memset")]
    run(tools["c_compiler"], *flags, "-Wl,--whole-archive", path, "-Wl,--no-whole-archive", "-lgcc")
    linked = int(llvm("size", tmp_path / "all").splitlines()[1].split()[0])
    assert linked <= figure <= 1.5 * linked


@pytest.mark.parametrize("work", ["flash", "RAM"])
def test_a_model_that_is_too_large_for_the_board(tmp_path, work):
    table = torch.randn(1200, 1000)
    functions = {
        "flash": lambda x: table @ x,
        "RAM": lambda x: (x[:, None] * x[:2].repeat(2600)).sort().values[0],
    }
    torch.export.save(export(functions[work], (torch.ones(1000),)), tmp_path / "model.pt2")
    done = run_ingot("verify", tmp_path / "model.pt2", "--target", "cortex-m4", status=1)
    assert "does not fit the board" in done.stderr and "ld:" not in done.stderr


@pytest.mark.parametrize(
    ("flags", "board"),
    [("--emit c", None), ("--target rv32imc", "virt")],
)
def test_the_benchmark_builds_and_passes(model, tmp_path, flags, board):
    run_ingot("compile", model, "-o", tmp_path, "--with-bench", *flags.split())
    compiler, launcher = ["cc", "model.c", "-pthread"], []
    if board:
        compiler = (
            "riscv64-unknown-elf-gcc -march=rv32imc -mabi=ilp32 --specs=picolibc.specs".split()
        )
        compiler += ["--oslib=semihost", "--crt0=semihost", "-T", BOARDS / "virt.ld", "libmodel.a"]
        launcher = "qemu-system-riscv32 -M virt -bios none -nographic -semihosting -kernel".split()
    require(compiler[0], *launcher[:1])
    run(
        compiler[0], "-Wall", "-Werror", "model_bench.c", *compiler[1:], "-o", "bench", cwd=tmp_path
    )
    done = run(*launcher, "./bench", *([] if board else ["--runs", "2"]), cwd=tmp_path, input="")
    assert "median" in done.stdout + done.stderr
