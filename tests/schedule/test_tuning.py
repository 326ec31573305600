"""--tune measures what its file lacks, obeys the rest, and survives whatever is done to the file.

Which candidate wins depends on the machine, so nothing here asserts that.
"""

import os
import platform
import re
import shutil
from pathlib import Path

import pytest
import torch
from torch import nn

import ingot
from c_programs import COMPATIBILITY
from commands import refusal
from support import assert_same, require, run, run_ingot

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86 host")

STORED = COMPATIBILITY / "tuning"
PRODUCT = STORED / "product.ir", "--target=x86-64"
CHOICE = "row_axis 0 rows 5 vectors 1 unroll 4 panels_outside 1"


@pytest.fixture
def file(tmp_path):
    return Path(shutil.copy(STORED / "product.tune", tmp_path))


def build(file, *arguments):
    """The archive, and what the compiler said."""
    folder = file.parent / "out"
    done = run_ingot("compile", *(arguments or PRODUCT), "--name=m", "-o", folder, "--tune", file)
    return (folder / "libm.a").read_bytes(), done.stderr


def test_the_stored_file_is_obeyed_and_left_alone(file):
    before = file.stat()
    dump = run_ingot("inspect", *PRODUCT, "--tune", file, "--dump-after=choose-tiles")
    assert "row_axis 0 rows 5 unroll 4 panels_outside 1" in dump.stdout and not dump.stderr
    assert not run_ingot("verify", *PRODUCT, "--tune", file).stderr
    assert (file.stat().st_ino, file.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


def test_a_file_from_an_editor_reads_the_same(file):
    clean = build(file)
    text = file.read_text().replace(" rows", " \t rows").replace("\n", " \r\n")
    file.write_bytes(b"\xef\xbb\xbf" + text.rstrip().encode())
    assert build(file) == clean


def test_damage_is_named_and_mended(file):
    text = file.read_text()
    (entry,) = re.findall(f"^x86-64 .*{CHOICE}", text, re.M)
    added = ["<<<<<<< HEAD", entry[:15] + "\0", entry.replace("rows 5", "rows 4")]
    file.write_text(text.replace("rows 5", "rows 99") + "\n".join(added))
    archive, said = build(file)
    count = len(text.splitlines())
    for number, why in (
        (count, "not among the choices"),
        (count + 1, "not 'CPU"),
        (count + 2, "not 'CPU"),
        (count + 3, "another choice"),
    ):
        assert re.search(f"product.tune:{number} is ignored, since .*{why}", said)
    assert "Measured 1 choices" in said
    assert file.read_text().splitlines()[:-1] == text.splitlines()[:-1]
    assert build(file) == (archive, "")


@pytest.mark.parametrize(
    "contents, message",
    [
        (b"notes\n", "is not a tuning file"),
        (b"PK\3\4\0\0", "is not a tuning file"),
        (b"ingot tuning 2\n", "of version '2'"),
        ("ingot tuning 1\n".encode("utf-16"), "is in UTF-16"),
    ],
)
def test_another_file_is_refused_and_kept(contents, message, file):
    file.write_bytes(contents)
    assert message in refusal("compile", *PRODUCT, "-o", file.parent, "--tune", file)
    assert file.read_bytes() == contents


def test_a_failure_after_measuring_keeps_the_file(file):
    file.write_text("ingot tuning 1\n")
    said = refusal("compile", *PRODUCT, "-o", file.parent, "--tune", file, "--flash-limit=100")
    assert "Measured 1 choices" in said and file.read_text() == "ingot tuning 1\n"
    assert os.listdir(file.parent) == [file.name]


def test_targets_that_the_host_cannot_run(file, tmp_path):
    def said(target, status=1):
        flags = "-o", tmp_path, "--tune", file, "--target", target
        return refusal("compile", PRODUCT[0], *flags, status=status)

    before = file.read_bytes()
    assert "(it has some for cortex-a76, x86-64), and this machine cannot" in said("cortex-a53")
    assert "only code for Linux on x86-64 or AArch64" in said("cortex-m4")
    assert "warning: " in said("cortex-a76", 0) and "lacks 1 of" in said("cortex-a76", 0)
    assert file.read_bytes() == before
    assert "no --tune" in refusal("compile", *PRODUCT, "--emit=c", "--tune", file, status=2)


@pytest.mark.full
def test_a_file_from_the_device_gives_the_same_bytes_on_a_host_that_cannot_run_it(file, tmp_path):
    require("qemu-x86_64")
    model = PRODUCT[0], "--target=x86-64-v3"
    if "avx2" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("needs a CPU with AVX2")
    archive, _ = build(file, *model)
    older = "qemu-x86_64", "-cpu", "qemu64", os.environ["INGOT"]
    done = run(*older, "compile", *model, "--name=m", "-o", tmp_path, "--tune", file)
    assert (tmp_path / "libm.a").read_bytes() == archive and not done.stderr


def test_every_kind_of_choice_from_python(tmp_path):
    layers = nn.Conv1d(16, 16, 3, padding=1), nn.ReLU(), nn.Conv1d(16, 16, 1), nn.Softmax(1)
    model, x = nn.Sequential(*layers).requires_grad_(False), torch.randn(1, 16, 200)
    source, file = tmp_path / "m.ingot", tmp_path / "new" / "m.tune"
    ingot.capture(model, [(x,)]).save(source)
    options = {"tune": file, "name": "m", "flags": ["--full-winograd"]}
    assert_same(ingot.compile(source, "x86-64", output=tmp_path, **options)(x), model(x))
    text = file.read_text()
    assert {"algorithm", "bands", "tile"} == set(re.findall(r"^x86-64 (\w+)", text, re.M))
    arguments = source, "--target=x86-64", "--full-winograd"
    assert build(file, *arguments) == ((tmp_path / "libm.a").read_bytes(), "")

    for layer in layers[0], layers[2]:  # as if it had been trained again
        nn.init.normal_(layer.weight)
    ingot.capture(model, [(x,)]).save(source)
    assert not run_ingot("verify", *arguments, "--tune", file).stderr
    assert file.read_text() == text


def test_cmake_makes_the_file_and_depends_on_it(tmp_path):
    require("cmake", "cc")
    source, folder = shutil.copytree(STORED, tmp_path / "source"), tmp_path / "build"
    file, prefix = source / "product.tune", Path(os.environ["INGOT"]).parent.parent

    def compiles():
        done = run("cmake", "--build", folder, "--target", "product_compile")
        return "Compiling model" in done.stdout

    file.unlink()
    run("cmake", "-S", source, "-B", folder, f"-DCMAKE_PREFIX_PATH={prefix}")
    assert compiles() and "x86-64 tile" in file.read_text() and not compiles()
    shutil.copy(STORED / "product.tune", file)
    assert compiles() and not compiles()
