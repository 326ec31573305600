"""The generated header and archive, as a C programmer meets them."""

import json
import re
import shutil
import subprocess

import pytest
import torch

from c_programs import COMPATIBILITY, PROGRAMS, STREAM, WARNINGS, link, save_dense
from support import ROOT, require, run, run_ingot

TARGETS = ["native", "cortex-a53", "cortex-a7", "cortex-m4"]


@pytest.fixture(scope="module")
def dense(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "dense.pt2"
    save_dense(path)
    return path


def output_of(command, *arguments, status=0):
    done = run(*command, *arguments, status=status, stdin=subprocess.DEVNULL)
    return re.sub(r"qemu-system-arm: warning.*\n", "", done.stdout + done.stderr)


def memory_of(folder):
    return json.loads((folder / "dense.json").read_text())["memory"]


def symbols_of(path):
    """(size, kind, name) of each symbol."""
    require("nm")
    rows = re.findall(r"(?m)^(\S+) (\w) *\w* *(\w*)", run("nm", "-P", "-t", "d", path).stdout)
    return [(int(size or 0), kind, name) for name, kind, size in rows]


def check_header(folder, *headers):
    source = folder / "use.c"
    source.write_text("".join(f"#include {name}\n" for name in headers) + "int main(void) {}\n")
    require("cc", "c++", "clang-19")
    for compiler in ("cc -std=c99", "cc -std=gnu11", "clang-19 -std=c99", "c++ -xc++ -std=c++20"):
        extra = ["-Wold-style-cast"] if "++" in compiler else []
        run(*compiler.split(), *WARNINGS, *extra, "-Wconversion", "-fsyntax-only", source)


@pytest.mark.parametrize("cpu", TARGETS)
def test_version_1_program(tmp_path, cpu):
    run_ingot("compile", STREAM, "-o", tmp_path, "--target", cpu)
    assert output_of(link(tmp_path, cpu, COMPATIBILITY / "api_v1.c")) == "ok\n"


@pytest.mark.parametrize("cpu", ["native", "cortex-m4"])
def test_program_with_several_arenas(tmp_path, cpu):
    flags = ["--target", cpu, "--arena", "fast=256", "slow=1kB"]
    run_ingot("compile", *flags, COMPATIBILITY / "arenas.ir", "-o", tmp_path)
    assert output_of(link(tmp_path, cpu, COMPATIBILITY / "arenas.c")) == "ok\n"


def test_headers_compile_together_as_c99_and_cxx(tmp_path, dense):
    run_ingot("compile", STREAM, "-o", tmp_path)
    run_ingot("compile", dense, "-o", tmp_path, "--with-pool")
    check_header(tmp_path, '"stream.h"', '"dense.h"', '"stream.h"', '"ingot_pool.h"')


def test_any_names_stay_text(tmp_path):
    names = ["int", "a.b", "a_b", "A_B", "*/", "/*", "", "9", "é\n??/", "errno", "EOF", "context"]
    names += ["size_t", "class", "y_shape", "linux", "__x", "</script><script>alert(1)", "%s$@\\"]
    lines = ["stage calls", "symbol new [1, 8]"]
    for number, function in enumerate(["*/", "a b", "a_b"]):
        base = 100 * number
        lines.append(f"function {json.dumps(function)} {{")
        for k, name in enumerate(names):
            lines.append(f"input %{base + k} {json.dumps(name)} tensor f32[new]")
        lines.append(f'%{base + 99} = call "aten.neg.default"(self=%{base})')
        lines += [f'output "y" %{base + 99}', f'output "y" %{base + 1}', "}"]
    model = tmp_path / "3 naïve-model.v2.ir"
    model.write_text("\n".join(lines) + "\n")
    run_ingot("compile", model, "-o", tmp_path)
    check_header(tmp_path, "<errno.h>", "<stdio.h>", '"model_3_na_ve_model_v2.h"')
    report = json.loads((tmp_path / "model_3_na_ve_model_v2.json").read_text())
    assert [port["name"] for port in report["entries"][0]["inputs"]] == names

    run_ingot("inspect", model, "--html", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert json.loads(re.search(r'application/json">(.*?)</script>', page)[1]) == report


@pytest.mark.parametrize("cpu", ["native", "cortex-a53", "x86-64,x86-64-v3"])
def test_archive_needs_only_memcpy_and_has_no_writable_data(tmp_path, cpu):
    run_ingot("compile", STREAM, "-o", tmp_path, "--target", cpu)
    symbols = symbols_of(tmp_path / "libstream.a")
    exported = {name for _, kind, name in symbols if kind.isupper() and kind != "U"}
    undefined = {name for _, kind, name in symbols if kind == "U"}
    assert undefined - exported <= {"memcpy", "memmove", "memset"}
    assert exported and all(name.startswith("stream_") for name in exported)
    sections = run("readelf", "-SW", tmp_path / "libstream.a").stdout
    assert ".text.stream_call" in sections and not re.search(r" WA\w* +\d", sections)


def test_header_of_another_build_fails_to_link(tmp_path):
    run_ingot("compile", STREAM, "-o", tmp_path / "other", "--max", "length=32")
    run_ingot("compile", STREAM, "-o", tmp_path)
    shutil.copy(tmp_path / "other" / "stream.h", tmp_path)
    assert "stream_run_" in link(tmp_path, "native", COMPATIBILITY / "api_v1.c", status=1)


def test_two_models_and_two_threads(tmp_path, dense):
    run_ingot("compile", STREAM, "-o", tmp_path)
    run_ingot("compile", dense, "-o", tmp_path, "--with-pool")
    assert output_of(link(tmp_path, "native", PROGRAMS / "threads.c")) == "ok\n"
    assert b"is out of its bounds" not in (tmp_path / "program").read_bytes()


def test_pool_under_thread_sanitizer(tmp_path):
    require("cc", "setarch")
    flags = ["-O1", "-fsanitize=thread", "-pthread", f"-I{ROOT / 'runtime'}"]
    run("cc", *flags, PROGRAMS / "pool.c", "-o", tmp_path / "pool")
    # Older sanitizers cannot start under the address randomisation of newer kernels.
    fixed = subprocess.run(["setarch", "-R", "true"], capture_output=True).returncode == 0
    assert output_of(["setarch", "-R"] if fixed else [], tmp_path / "pool") == "ok\n"


def test_weights_file_takes_retrained_weights_and_refuses_another_layout(tmp_path):
    expected = {}
    for folder, seed, width in [("first", 0, 48), ("retrained", 1, 48), ("wider", 0, 64)]:
        module = save_dense(tmp_path / "dense.pt2", seed, width)
        expected[folder] = module(torch.zeros(32))[0].item()
        run_ingot("compile", tmp_path / "dense.pt2", "-o", tmp_path / folder, "--weights-file")
    program = link(tmp_path / "first", "native", PROGRAMS / "weights.c")
    for folder in ("first", "retrained"):
        status, value = output_of(program, tmp_path / folder / "dense.weights").split()
        assert (status, float(value)) == ("0", pytest.approx(expected[folder], abs=1e-5))
    short = tmp_path / "short.weights"
    short.write_bytes((tmp_path / "first" / "dense.weights").read_bytes()[:-1])
    for refused in (tmp_path / "wider" / "dense.weights", short):
        assert output_of(program, refused) == "13 0\n"


def test_stated_flash_and_stack_hold_on_a_cortex_m4(tmp_path, dense):
    flags = ["--target", "cortex-m4", "--weights-section", ".rodata.fast"]
    run_ingot("compile", dense, "-o", tmp_path, *flags)
    memory, archive = memory_of(tmp_path), tmp_path / "libdense.a"
    assert re.search(r"\.rodata\.fast .* A +0 +0 64", run("readelf", "-SW", archive).stdout)
    sizes = run("arm-none-eabi-size", "-t", archive).stdout.splitlines()[-1].split()
    assert 0.99 * memory["flash_bytes"] <= int(sizes[0]) <= memory["flash_bytes"]

    output_of(link(tmp_path, "cortex-m4", PROGRAMS / "stack.c"))
    runtime = r"ingot_|dense_(api_|run_|init_)|choose_weights|run_tasks"
    linked = symbols_of(tmp_path / "program")
    assert 0 < sum(size for size, _, name in linked if re.match(runtime, name)) < 2000
    assert not any("malloc" in name for _, _, name in linked)


@pytest.mark.parametrize("cpu", ["native", "cortex-a53", "cortex-m4"])
def test_device_benchmark(tmp_path, dense, cpu):
    run_ingot("compile", dense, "-o", tmp_path, "--target", cpu, "--with-bench")
    source = tmp_path / "dense_bench.c"
    macros = ["-DINGOT_BENCH_JSON", "-DINGOT_BENCH_PROFILE", "-DINGOT_BENCH_RUNS=3"]
    options = [] if cpu == "cortex-m4" else ["--json", "--profile", "--runs", 3, "--threads", 2]
    report = json.loads(output_of(link(tmp_path, cpu, source, *macros), *options))
    assert (report["check"], report["runs"]) == ("ok", 3)
    assert 0 < report["min"] <= report["median"] <= report["p99"]
    steps = json.loads((tmp_path / "dense.json").read_text())["steps"]
    assert [step["kernel"] for step in report["steps"]] == [step["kernel"] for step in steps]

    source.write_text(
        re.sub(r"(data_1\[\] = \{\s+)\w+", r"\g<1>0x4200000042000000", source.read_text())
    )
    assert "FAILED" in output_of(link(tmp_path, cpu, source, *macros), *options, status=1)


def test_one_archive_serves_several_cpus(tmp_path, dense):
    require("qemu-x86_64")
    if "x86_64" not in run("cc", "-dumpmachine").stdout:
        pytest.skip("needs an x86 host")
    for folder, cpus in [("many", "x86-64-v4,x86-64,x86-64-v3"), ("one", "x86-64-v3")]:
        run_ingot("compile", dense, "-o", tmp_path / folder, "--target", cpus, "--with-bench")
    many, one = (
        link(tmp_path / f, "native", tmp_path / f / "dense_bench.c") for f in ("many", "one")
    )
    for machine in ([], ["qemu-x86_64", "-cpu", "qemu64"], ["qemu-x86_64", "-cpu", "max"]):
        assert "check: ok" in output_of([*machine, *many], "--runs", 1)
    assert "lacks" in output_of(["qemu-x86_64", "-cpu", "qemu64", *one], status=1)


def test_apple_archive_has_an_index(tmp_path, dense):
    require("llvm-nm-19")
    run_ingot("compile", dense, "-o", tmp_path, "--triple", "arm64-apple-macosx12")
    index = run("llvm-nm-19", "--print-armap", tmp_path / "libdense.a").stdout
    assert "_dense_call in dense.o" in index and " T _dense_call" in index
