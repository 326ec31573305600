"""Libraries for each target: what they link against, where they run, and the portable C."""

import json
import platform
import re

import pytest
import torch
from torch.utils._pytree import tree_leaves

import ingot
from c_programs import build_raw_files, run_raw_files
from reference_models import MODELS
from support import ROOT, assert_same, check, compile_model, export, require, run, run_ingot

NAMED = [row["name"] for row in json.loads(run_ingot("targets", "--json").stdout)][1:]
BUILT_ONLY = [
    "--target cortex-a76 --triple aarch64-linux-android",
    "--triple aarch64-none-linux-android24",
    "--triple x86_64-unknown-darwin",
    "--triple armv7a-linux-androideabi",
    "--triple arm64-apple-macos --cpu apple-m1",
    "--target x86-64-v3 --triple x86_64-apple-macos",
    "--triple thumbv8m.base-none-eabi --cpu cortex-m23",
    "--triple riscv64-linux-gnu --features +m,+a,+f,+d,+c",
    "--target cortex-m7 --features -fp64",
    "--target cortex-m4 --pic --optimize size",
]
STRICT = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror"]
SANITIZED = ["-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


class Mixed(torch.nn.Module):
    """A little of everything for which LLVM would like to call a library."""

    def __init__(self):
        super().__init__()
        self.convolution = torch.nn.Conv1d(13, 10, 3, padding=1)
        self.linear = torch.nn.Linear(9, 7)

    def forward(self, x):
        spectrum = torch.fft.rfft(x).abs()
        y = self.linear(torch.nn.functional.gelu(self.convolution(spectrum.log1p().t()))[:, :9])
        rounded = (x * 3).floor() + x.round() + x.sin() + x.abs().pow(x) + x.fmod(0.3)
        return y.softmax(-1), rounded, x.half().float(), x.double().sqrt(), x.sort(-1).indices // 3


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    torch.manual_seed(0)
    model, inputs = Mixed().eval(), (torch.randn(11, 24),)
    path = tmp_path_factory.mktemp("targets") / "model.pt2"
    torch.export.save(export(model, inputs), path)
    return path, inputs, model(*inputs)


def build_and_run(case, folder, compiler, launcher=(), status=0):
    """Links what Ingot wrote in the folder, with warnings as errors, and compares with eager."""
    _, inputs, outputs = case
    build_raw_files(folder, compiler)
    got = run_raw_files(folder, inputs, outputs, launcher, status)
    if status == 0:
        assert_same(got, [output.detach() for output in outputs])


def llvm_tool(name):
    require("llvm-config-19")
    return f"{run('llvm-config-19', '--bindir').stdout.strip()}/{name}"


@pytest.mark.parametrize("flags", [f"--target {name}" for name in NAMED] + BUILT_ONLY)
def test_library_needs_no_other_and_has_no_writable_data(case, tmp_path, flags):
    run_ingot("compile", case[0], "-o", tmp_path, *flags.split())
    listing = run(llvm_tool("llvm-nm"), "-P", tmp_path / "libmodel.a").stdout
    symbols = [line.split()[:2] for line in listing.splitlines() if len(line.split()) > 2]
    defined = {name for name, kind in symbols if kind != "U"}
    allowed = r"_?mem(cpy|move|set)|__aeabi_(?!mem)\w+"
    allowed += r"|_+bzero|__aeabi_mem\w+" if re.search("apple|darwin|android", flags) else ""
    allowed += r"|__\w+(sf|df|di|si)\d?" if "rv32" in flags else ""
    assert any("model_run" in name for name in defined)
    missing = {name for name, _ in symbols} - defined
    assert [name for name in missing if not re.fullmatch(allowed, name)] == []
    assert [name for name, kind in symbols if kind in "bBdD"] == []


@pytest.mark.parametrize("name", NAMED)
def test_every_named_target_runs(case, name):
    path, inputs, outputs = case
    try:
        library = ingot.compile(path, target=name)
    except ingot.CompileError as error:
        if "no emulator is known" not in str(error):
            raise
        pytest.skip(f"neither this CPU nor QEMU runs {name}")
    assert_same(library(*inputs), outputs)


@pytest.mark.parametrize("name", ["cortex-m7", "cortex-m33"])
def test_a_ram_limit_is_met(name):
    layers = [torch.nn.Conv2d(c, 16, 3, padding=1) for c in (2, 16)]
    model = torch.nn.Sequential(layers[0], torch.nn.ReLU(), layers[1], torch.nn.MaxPool2d(4))
    x = torch.randn(1, 2, 48, 16)
    unlimited = compile_model(model, [(x,)], target=name).report["memory"]["arena_bytes"]
    library = check(model, (x,), target=name, flags=[f"--ram-limit={unlimited - 1}"])
    assert library.report["memory"]["arena_bytes"] < unlimited


def test_helium_tells_nan_from_numbers():
    def tests(x):
        same = x[:, None].amax(1)
        found = x.isnan(), x.isfinite(), x == x, x != same, x >= same, x == 0, x != 0, x < 0
        return *found, x.nan_to_num(), x.bool(), x.view(4, 8).median(1).values

    x = torch.tensor([0.0, torch.nan, -1.0, torch.inf, 2.0, -torch.nan, -0.0, 3.0]).repeat(4)
    check(tests, (x,), target="cortex-m55")


def test_the_summary_names_what_flags_made_of_the_target(case, tmp_path):
    flags = ["--target=cortex-a76", "--cpu=neoverse-v2"]
    summary = run_ingot("compile", case[0], "-o", tmp_path, *flags).stdout
    assert "for neoverse-v2 (aarch64-unknown-linux-gnu):" in summary


@pytest.mark.parametrize("triple", ["xtensa-esp32-elf", "nvptx64-nvidia-cuda", "bpfel"])
def test_a_failure_in_llvm_is_an_error(case, tmp_path, triple):
    done = run_ingot("compile", case[0], "-o", tmp_path / "out", "--triple", triple, status=1)
    assert re.match("error: LLVM (cannot|has no)", done.stderr)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("abi", ["soft", "softfp", "hard"])
def test_each_float_abi_links_with_a_matching_program(case, tmp_path, abi):
    require("arm-none-eabi-gcc", "qemu-system-arm")
    run_ingot("compile", case[0], "-o", tmp_path, "--target", "cortex-m4", "--float-abi", abi)
    boards = ROOT / "targets" / "boards"
    compiler = [
        *["arm-none-eabi-gcc", "-mcpu=cortex-m4", "-mfpu=fpv4-sp-d16", f"-mfloat-abi={abi}"],
        *["-nostartfiles", "--specs=rdimon.specs", "-Wl,--gc-sections", boards / "startup.c"],
        *["-T", boards / "mps2-an386.ld", "-T", boards / "cortex_m.ld"],
    ]
    launcher = "qemu-system-arm -M mps2-an386 -display none -semihosting -kernel".split()
    build_and_run(case, tmp_path, compiler, launcher)


@pytest.mark.parametrize(
    ("targets", "system", "cpu", "is_supported"),
    [
        ("x86-64,x86-64-v3,x86-64-v4", "x86_64-linux-gnu", "Nehalem", True),
        ("x86-64,x86-64-v3,x86-64-v4", "x86_64-linux-gnu", "max", True),
        ("x86-64-v3", "x86_64-linux-gnu", "Nehalem", False),
        ("cortex-a53,cortex-a76", "aarch64-linux-gnu", "cortex-a53", True),
        ("cortex-a76", "aarch64-linux-gnu", "cortex-a76", True),
        ("cortex-a76", "aarch64-linux-gnu", "cortex-a53", False),
        ("cortex-a7", "arm-linux-gnueabihf", "cortex-a7", True),
        ("cortex-a7", "arm-linux-gnueabihf", "cortex-a9", False),
        ("cortex-a9,cortex-a7", "arm-linux-gnueabihf", "cortex-a9", True),
    ],
)
def test_nobody_meets_an_illegal_instruction(case, tmp_path, targets, system, cpu, is_supported):
    emulator = f"qemu-{system.split('-')[0]}"
    require(f"{system}-gcc", emulator)
    run_ingot("compile", case[0], "-o", tmp_path, "--target", targets)
    compiler = [f"{system}-gcc", "-static"]
    build_and_run(case, tmp_path, compiler, [emulator, "-cpu", cpu], 0 if is_supported else 3)


@pytest.mark.parametrize("compiler", ["gcc", "clang-19"])
def test_emitted_c_is_clean_and_right(case, tmp_path, compiler):
    require(compiler)
    run_ingot("compile", case[0], "-o", tmp_path, "--emit", "c")
    assert not (tmp_path / "libmodel.a").exists()
    # Clang's sanitizer libraries are a separate package, and its traps need none.
    checks = SANITIZED if compiler == "gcc" else ["-fsanitize=undefined", "-fsanitize-trap=all"]
    build_and_run(case, tmp_path, [compiler, *STRICT, *checks])


@pytest.fixture(scope="module")
def factors(tmp_path_factory):
    def model(x):
        x = torch.fft.fft(x.sort().values.sin()).abs() + x
        return (
            x.pinverse() @ torch.arange(7.0).cos(),
            *torch.linalg.qr(x),
            torch.linalg.eigvalsh(x[:6].double()),
        )

    inputs = (torch.randn(7, 6, generator=torch.Generator().manual_seed(0)),)
    path = tmp_path_factory.mktemp("factors") / "model.pt2"
    torch.export.save(export(model, inputs), path)
    return path, inputs, model(*inputs)


def test_factorizations_in_emitted_c(factors, tmp_path):
    require("gcc", "clang-19")
    run_ingot("compile", factors[0], "-o", tmp_path, "--emit", "c")
    run("clang-19", *STRICT, "-fsyntax-only", tmp_path / "model.c")
    build_and_run(factors, tmp_path, ["gcc", *STRICT, *SANITIZED])


@pytest.mark.parametrize("name", ["cortex-m3", "cortex-m55", "cortex-a7"])
def test_factorizations_need_no_other_library(factors, tmp_path, name):
    test_library_needs_no_other_and_has_no_writable_data(factors, tmp_path, f"--target {name}")


def test_emitted_c_is_for_one_pointer_width(case, tmp_path):
    require("arm-linux-gnueabihf-gcc", "qemu-arm", "gcc")
    run_ingot("compile", case[0], "-o", tmp_path, "--emit", "c", "--target", "cortex-m4")
    compiler = ["arm-linux-gnueabihf-gcc", "-O2", "-static", *STRICT]
    build_and_run(case, tmp_path, compiler, ["qemu-arm"])
    if platform.architecture()[0] == "64bit":
        refusal = run("gcc", "-fsyntax-only", tmp_path / "model.c", status=1)
        assert "needs 32-bit pointers" in refusal.stderr


@pytest.mark.full
@pytest.mark.parametrize("name", MODELS)
def test_emitted_c_runs_the_reference_models(tmp_path, name):
    require("gcc", "clang-19")
    model = MODELS[name]()
    path, inputs = tmp_path / "model.ingot", model.inputs[0]
    examples = model.inputs[: model.examples]
    ingot.capture(model.module, examples, dynamic_shapes=model.dynamic).save(path)
    run_ingot("compile", path, "-o", tmp_path, "--emit", "c", "--weights-file")
    run("clang-19", *STRICT, "-fsyntax-only", tmp_path / "model.c")
    outputs = [x for x in tree_leaves(model.module(*inputs)) if x is not None]
    build_and_run((path, inputs, outputs), tmp_path, ["gcc", *STRICT, *SANITIZED])
