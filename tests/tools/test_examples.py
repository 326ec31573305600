"""Builds the spoken-word example as a user would: from an installed Ingot, with CMake and make."""

import ctypes.util
import os
import runpy
import select
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from c_programs import COMPATIBILITY
from support import ROOT, require, run, run_ingot

EXAMPLE = ROOT / "examples" / "spoken_word"
CLIPS = sorted((EXAMPLE / "clips").glob("*.wav"))
BUILD = Path(os.environ["INGOT"]).parent.parent


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed ingot")
    run("cmake", "--install", BUILD, "--prefix", folder, "--strip")
    return folder


def configure(source, folder, prefix, *options, toolchain=None, status=0):
    if toolchain:
        options += ("--toolchain", prefix / "share" / "ingot" / "toolchains" / f"{toolchain}.cmake")
    options += (f"-DCMAKE_PREFIX_PATH={prefix}",)
    return run("cmake", "-S", source, "-B", folder, *options, status=status)


def build(folder, *options):
    return run("cmake", "--build", folder, *options).stdout


def assert_hears_every_clip(*program):
    heard = [line.split()[0] for line in run(*program, *CLIPS).stdout.splitlines()]
    assert CLIPS and heard == [clip.stem for clip in CLIPS]


def make_example(folder, ingot):
    run("make", "-C", EXAMPLE, f"INGOT={ingot}", f"OUT={folder}", "CFLAGS=-Wall -Wextra -Werror")
    return folder / "listen"


@pytest.fixture(scope="module")
def listen(tmp_path_factory):
    return make_example(tmp_path_factory.mktemp("made"), os.environ["INGOT"])


def test_makefile(listen):
    assert_hears_every_clip(listen)


@pytest.mark.parametrize("header", [0, 44])
def test_each_word_is_heard_while_standard_input_stays_open(listen, header):
    with subprocess.Popen([listen], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write((CLIPS[0].read_bytes()[:40] + bytes(4))[:header])
        for clip in CLIPS:
            process.stdin.write(clip.read_bytes()[44:] + bytes(16000))
            process.stdin.flush()
            assert select.select([process.stdout], [], [], 60)[0]
            assert process.stdout.readline().split()[0].decode() == clip.stem
        assert process.communicate(bytes(320000))[0] == b"" and process.returncode == 0


def test_a_short_clean_clip_in_another_voice(listen, tmp_path):
    require("espeak-ng", "sox")
    run("espeak-ng", "-w", tmp_path / "spoken.wav", "down")
    assert "convert it with sox" in run(listen, tmp_path / "spoken.wav", status=1).stderr
    run("sox", "-D", tmp_path / "spoken.wav", "-r", 16000, tmp_path / "down.wav")
    assert run(listen, tmp_path / "down.wav").stdout.startswith("down ")


@pytest.mark.parametrize("length", [bytes(4), b"\xff" * 4])
@pytest.mark.parametrize("tags", [b"", b"LIST\4\0\0\0INFO"])
def test_a_clip_from_a_recorder_that_streams(listen, tmp_path, length, tags):
    clip = CLIPS[0].read_bytes()
    (tmp_path / "streamed.wav").write_bytes(clip[:40] + length + clip[44:] + tags)
    assert run(listen, tmp_path / "streamed.wav").stdout == run(listen, CLIPS[0]).stdout


@pytest.mark.parametrize(
    "damage, message",
    [
        (lambda clip: b"", "not a WAV file"),
        (lambda clip: clip[:30], "no samples"),
        (lambda clip: clip[:32] + b"\4" + clip[33:], "not 16-bit mono"),
    ],
)
def test_bad_clips_get_a_message(listen, tmp_path, damage, message):
    (tmp_path / "bad.wav").write_bytes(damage(CLIPS[0].read_bytes()))
    assert message in run(listen, tmp_path / "bad.wav", status=1).stderr


def test_cmake_rebuilds_when_the_model_or_the_compiler_changes(prefix, tmp_path):
    source, folder = shutil.copytree(EXAMPLE, tmp_path / "my modèle"), tmp_path / "build"
    configure(source, folder, prefix)
    assert "Compiling model wake" in build(folder)
    assert_hears_every_clip(folder / "listen")
    assert "Compiling model" not in build(folder)
    for changed in source / "wake.pt2", prefix / "bin" / "ingot":
        changed.touch()
        assert "Compiling model wake" in build(folder)


@pytest.mark.parametrize(
    "core",
    ["cortex-m4", "cortex-m55"]
    + [
        pytest.param(f"cortex-{core}", marks=pytest.mark.full)
        for core in ("m0plus", "m3", "m7", "m33")
    ],
)
def test_firmware_names_the_word_without_a_heap(prefix, tmp_path, core):
    require("arm-none-eabi-gcc", "qemu-system-arm")
    configure(EXAMPLE / "firmware", tmp_path, prefix, toolchain=core)
    built = run("cmake", "--build", tmp_path)
    assert "warning" not in built.stderr
    booted = run("cmake", "--build", tmp_path, "--target", "run", input="")
    assert "stop" in (booted.stdout + booted.stderr).splitlines()
    symbols = run("arm-none-eabi-nm", tmp_path / "firmware").stdout
    assert "wake_run" in symbols and "malloc" not in symbols and "sbrk" not in symbols


def test_an_explicit_target_and_options(prefix, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.20)\nproject(P NONE)\nfind_package(Ingot 0.1 REQUIRED)\n"
        f'ingot_add_model(kws MODEL "{EXAMPLE}/words.pt2" TARGET cortex-m4\n'
        "    ARENAS dtcm=8K sram=64K OPTIONS --optimize size)"
    )
    configure(tmp_path, tmp_path / "build", prefix)
    build(tmp_path / "build", "--target", "kws_compile")
    options = ["--name", "kws", "--target", "cortex-m4", "--optimize", "size"]
    options += ["--arena", "dtcm=8K", "sram=64K"]
    run_ingot("compile", EXAMPLE / "words.pt2", "-o", tmp_path, *options)
    made = tmp_path / "build" / "ingot" / "kws" / "libkws.a"
    assert made.read_bytes() == (tmp_path / "libkws.a").read_bytes()


def test_the_zephyr_module_takes_the_flags_of_zephyrs_interface(prefix, tmp_path):
    require("arm-none-eabi-gcc")
    (tmp_path / "main.c").write_text('#include "words.h"\nint stack = WORDS_STACK_BYTES;\n')
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.20)\nproject(P C)\n"
        "add_library(zephyr_interface INTERFACE)\nadd_library(app STATIC main.c)\n"
        "target_compile_options(zephyr_interface INTERFACE -mcpu=cortex-m33 -mthumb\n"
        '  "SHELL:-imacros stddef.h" $<$<COMPILE_LANGUAGE:CXX>:-mcpu=cortex-m0>\n'
        "  -mfloat-abi=softfp)\n"
        f'add_subdirectory("{prefix}/share/ingot/zephyr" ingot)\n'
        f'zephyr_ingot_add_model(words MODEL "{EXAMPLE}/words.pt2" OPTIONS --optimize size)\n'
    )
    settings = "CMAKE_SYSTEM_NAME=Generic", "CMAKE_C_COMPILER=arm-none-eabi-gcc"
    settings += ("CMAKE_TRY_COMPILE_TARGET_TYPE=STATIC_LIBRARY",)
    said = run("cmake", "-S", tmp_path, "-B", tmp_path / "build", *(f"-D{s}" for s in settings))
    assert "words with --target cortex-m33 --float-abi softfp" in said.stdout
    assert "Compiling model words" in build(tmp_path / "build")


@pytest.mark.parametrize("form", ["c", "shared"])
def test_cmake_links_the_other_forms(prefix, tmp_path, form):
    project = shutil.copytree(EXAMPLE, tmp_path / "source") / "CMakeLists.txt"
    project.write_text(project.read_text().replace(".pt2", f".pt2 OPTIONS --emit {form}"))
    configure(project.parent, tmp_path, prefix)
    build(tmp_path)
    assert not list(tmp_path.glob("ingot/*/*.a"))
    assert_hears_every_clip(tmp_path / "listen")


def test_a_project_with_four_bit_weights(prefix, tmp_path):
    runpy.run_path(str(COMPATIBILITY / "blocks" / "script.py"))["main"](tmp_path)
    configure(COMPATIBILITY / "blocks", tmp_path, prefix, f"-DSAVED={tmp_path}")
    build(tmp_path)
    assert run(tmp_path / "score").stdout == "ok\n"


def test_a_version_1_project(prefix, tmp_path):
    configure(COMPATIBILITY, tmp_path, prefix)
    build(tmp_path)
    assert run(tmp_path / "program").stdout == "ok\n"
    assert (tmp_path / "ingot" / "tiny" / "libtiny.a").exists()


def test_a_version_1_script(tmp_path):
    assert run(sys.executable, COMPATIBILITY / "script_v1.py", cwd=tmp_path).stdout == "ok\n"


@pytest.mark.skipif(not ctypes.util.find_library("XNNPACK"), reason="needs XNNPACK")
def test_cmake_links_xnnpack(prefix, tmp_path):
    project = shutil.copytree(EXAMPLE, tmp_path / "source") / "CMakeLists.txt"
    project.write_text(project.read_text().replace("OPTIONS", "OPTIONS --kernels xnnpack"))
    configure(project.parent, tmp_path, prefix)
    build(tmp_path)
    assert "XNNPACK" in run("ldd", tmp_path / "listen").stdout
    assert_hears_every_clip(tmp_path / "listen")


def test_debian_package(tmp_path):
    require("dpkg-deb", "dpkg-shlibdeps", "file")
    run("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", tmp_path, cwd=tmp_path)
    (package,) = tmp_path.glob("ingot_*.deb")
    assert "libzip" in run("dpkg-deb", "--field", package, "Depends").stdout
    run("dpkg-deb", "--extract", package, tmp_path / "root")
    configure(EXAMPLE, tmp_path / "build", tmp_path / "root" / "usr")
    build(tmp_path / "build")
    assert_hears_every_clip(tmp_path / "build" / "listen")


@pytest.mark.full
def test_wheel_from_a_git_url(tmp_path):
    """pip builds the wheel from the last commit, and installs it in an empty environment."""
    require("git")
    pip = sys.executable, "-m", "pip"
    run(*pip, "wheel", "--no-deps", "-w", tmp_path, f"git+{ROOT.as_uri()}", timeout=3000)
    (wheel,) = tmp_path.glob("ingot_aot-*.whl")
    run(sys.executable, "-m", "venv", tmp_path / "env")
    programs = tmp_path / "env" / "bin"
    plain = {
        name: value for name, value in os.environ.items() if name not in ("INGOT", "PYTHONPATH")
    }
    run(programs / "pip", "install", wheel, env=plain)

    assert "LLVM" not in run("ldd", programs / "ingot").stdout
    script = (
        "import ingot, numpy; print(ingot.compile('words.pt2')(numpy.ones((1, 16000), 'f')).sum())"
    )
    assert float(
        run(programs / "python", "-c", script, env=plain, cwd=EXAMPLE).stdout
    ) == pytest.approx(1, 1e-5)
    configure(EXAMPLE, tmp_path / "build", tmp_path / "env")
    build(tmp_path / "build")
    assert_hears_every_clip(tmp_path / "build" / "listen")
