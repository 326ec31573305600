"""`--emit shared` and `ingot.load`."""

import json
import os
import platform
import signal
import sys
import threading
import time
from pathlib import Path

import pytest
import torch

import ingot
from c_programs import COMPATIBILITY, STREAM, save_dense
from support import assert_same, export, require, run, run_ingot


def emit(folder, *flags, seed=0, width=48):
    folder.mkdir(exist_ok=True)
    module = save_dense(folder / "dense.pt2", seed, width)
    run_ingot("compile", folder / "dense.pt2", "-o", folder, "--emit", "shared", *flags)
    return module


@pytest.mark.parametrize(("flags", "threads"), [((), 1), (("--weights-file",), 2)])
def test_a_loaded_library_matches_eager(tmp_path, flags, threads):
    module, x = emit(tmp_path, *flags), torch.randn(40, 32)
    assert not (tmp_path / "libdense.a").exists()
    with ingot.load(tmp_path, threads=threads) as library:
        assert_same(library(x), module(x))


def test_loading_needs_neither_the_compiler_nor_pytorch(tmp_path):
    module = emit(tmp_path)
    script = (
        "import sys; sys.modules['torch'] = None; import ingot, numpy\n"
        "print(ingot.load('.')(numpy.ones((40, 32), 'f')).sum())"
    )
    done = run(sys.executable, "-c", script, cwd=tmp_path, env=os.environ | {"INGOT": "/none"})
    assert float(done.stdout) == pytest.approx(float(module(torch.ones(40, 32)).sum()), 1e-4)


def test_loading_again_gives_the_new_model_and_leaves_the_old(tmp_path):
    x = torch.randn(40, 32)
    first, old = emit(tmp_path), ingot.load(tmp_path)
    second, new = emit(tmp_path, seed=1), ingot.load(tmp_path)
    assert_same((old(x), new(x)), (first(x), second(x)))


def test_a_program_outlives_its_model_until_the_signature_changes(tmp_path):
    (tmp_path / "main.c").write_text(
        '#include "dense.h"\n#include <stdio.h>\nstatic INGOT_ALIGNED char arena[1 << 20];\n'
        "static float x[40 * 32], y[40 * 10];\nint main(void) { IngotContext c;\n"
        'dense_init(&c, arena, sizeof arena); return dense_run(&c, x, y) || !printf("%f", *y); }'
    )
    emit(tmp_path)
    run("cc", "main.c", "-L.", "-ldense", f"-Wl,-rpath,{tmp_path}", "-o", "main", cwd=tmp_path)
    module = emit(tmp_path, seed=1, width=96)
    assert float(run(tmp_path / "main").stdout) == pytest.approx(
        float(module(torch.zeros(32))[0]), abs=1e-5
    )
    torch.export.save(export(torch.relu, (torch.ones(3),)), tmp_path / "dense.pt2")
    run_ingot("compile", tmp_path / "dense.pt2", "-o", tmp_path, "--emit", "shared")
    assert "undefined symbol" in run(tmp_path / "main", status=127).stderr


def test_only_the_api_is_exported_and_under_stable_names(tmp_path):
    emit(tmp_path)
    exported = run("nm", "-D", "-g", "--defined-only", tmp_path / "libdense.so").stdout.split()[
        2::3
    ]
    assert {"dense_init", "dense_run", "dense_call", "dense_cpu_supported"} <= {*exported}
    assert len(exported) < 20 and all(name.startswith("dense_") for name in exported)
    assert "GNU_PROPERTY" in run("readelf", "-l", tmp_path / "libdense.so").stdout


def test_a_version_1_program_links_with_it(tmp_path):
    run_ingot("compile", STREAM, "-o", tmp_path, "--emit", "shared")
    flags = "-I.", "-L.", "-lstream", f"-Wl,-rpath,{tmp_path}"
    run("cc", COMPATIBILITY / "api_v1.c", *flags, "-o", "program", cwd=tmp_path)
    run(tmp_path / "program")


def test_code_for_another_machine_is_refused(tmp_path):
    emit(tmp_path, "--target", "x86-64" if platform.machine() == "aarch64" else "cortex-a53")
    with pytest.raises(ingot.CompileError, match=f"and this machine is {platform.machine()}"):
        ingot.load(tmp_path)
    flags = "--emit", "shared", "--target", "cortex-m4"
    done = run_ingot("compile", tmp_path / "dense.pt2", "-o", tmp_path, *flags, status=1)
    assert "link the archive" in done.stderr


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86 host")
def test_code_for_a_newer_cpu_is_refused(tmp_path):
    """Few CPUs have the last of these features, and the emulator's Haswell has none."""
    emit(tmp_path, "--target", "x86-64-v4", "--features", "+avx512fp16")
    launcher = []
    if "avx512_fp16" in Path("/proc/cpuinfo").read_text():
        require("qemu-x86_64")
        launcher = ["qemu-x86_64", "-cpu", "Haswell"]
    script = "import ingot; ingot.load('.')"
    done = run(*launcher, sys.executable, "-c", script, cwd=tmp_path, status=1)
    assert "this CPU lacks instructions" in done.stderr


def test_folders_that_are_not_whole(tmp_path):
    with pytest.raises(ingot.CompileError, match="--emit shared"):
        ingot.load(tmp_path / "missing")
    emit(tmp_path)
    emit(tmp_path, "--name", "other")
    with pytest.raises(ingot.CompileError, match=r"give name= one of \['dense', 'other'\]"):
        ingot.load(tmp_path)
    report = json.loads((tmp_path / "other.json").read_text())
    (tmp_path / "other.json").write_text(json.dumps(report | {"tag": "0"}))
    with pytest.raises(ingot.CompileError, match="not from the same compilation"):
        ingot.load(tmp_path, name="other")
    (tmp_path / "other.json").write_text("{")
    with pytest.raises(ingot.CompileError, match="not a whole report"):
        ingot.load(tmp_path, name="other")
    os.truncate(tmp_path / "libdense.so", 70000)
    with pytest.raises(ingot.CompileError, match="cut short"):
        ingot.load(tmp_path, name="dense")


def test_closing_leaves_no_mapping(tmp_path):
    save_dense(tmp_path / "dense.pt2")
    before = Path("/proc/self/maps").read_text().count("/ingot-")
    library = ingot.compile(tmp_path / "dense.pt2", threads=2)
    assert Path("/proc/self/maps").read_text().count("/ingot-") > before
    library.close()
    assert Path("/proc/self/maps").read_text().count("/ingot-") <= before


def test_an_interrupt_ends_the_compiler(tmp_path, monkeypatch):
    compiler, started = tmp_path / "ingot", tmp_path / "started"
    compiler.write_text(
        f'#!/bin/sh\necho $$ > "{started}.new"\nmv "{started}.new" "{started}"\nsleep 600\n'
    )
    compiler.chmod(0o755)
    monkeypatch.setenv("INGOT", str(compiler))

    def interrupt():
        while not started.exists():
            time.sleep(0.01)
        time.sleep(0.3)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt) as caught:  # which keeps every frame alive
        ingot.compile("model.pt2")
    signal.signal(signal.SIGINT, previous)
    with pytest.raises(ProcessLookupError):
        os.kill(int(started.read_text()), 0)
    assert caught.traceback


def test_a_large_result_is_a_tensor_like_any_other():
    x = torch.ones(1 << 17)
    assert ingot.compile(export(torch.neg, (x,)))(x).resize_(1 << 18)[0] == -1
