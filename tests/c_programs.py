"""Small models on disk, and a way to link C programs with them and run those on any target."""

import functools
import json

import numpy as np
import torch

from support import ROOT, require, run, run_ingot

PROGRAMS = ROOT / "tests" / "programs"
BOARDS = ROOT / "targets" / "boards"
COMPATIBILITY = ROOT / "tests" / "compatibility"
STREAM = COMPATIBILITY / "stream.ir"
WARNINGS = ["-Wall", "-Wextra", "-pedantic", "-Werror"]
EMULATORS = {
    "cortex-a53": ["qemu-aarch64", "-cpu", "cortex-a53"],
    "cortex-a7": ["qemu-arm", "-cpu", "cortex-a7"],
    # With -icount its clock counts instructions, so the host's load cannot stop it.
    "cortex-m4": (
        "qemu-system-arm -M mps2-an386 -nographic -nic none -semihosting -icount shift=0 -kernel"
    ).split(),
}


def save_dense(path, seed=0, width=48):
    """Saves a two-layer perceptron on a [40, 32] input, and returns it."""
    torch.manual_seed(seed)
    layers = [torch.nn.Linear(32, width), torch.nn.ReLU(), torch.nn.Linear(width, 10)]
    module = torch.nn.Sequential(*layers).requires_grad_(False)
    torch.export.save(torch.export.export(module, (torch.zeros(40, 32),)), path)
    return module


@functools.cache
def toolchain(target):
    targets = json.loads(run_ingot("targets", "--json").stdout)
    return next(row for row in targets if row["name"] == target)


def link(folder, target, *sources, status=0):
    """Links with every archive in `folder`, and returns the command that runs the program."""
    emulator = EMULATORS.get(target, [])
    command = ["cc"]
    if emulator:
        command = [toolchain(target)["c_compiler"], *toolchain(target)["c_flags"].split()]
    require(command[0], *emulator[:1])
    command += ["-std=c99", "-O1", *WARNINGS, f"-I{folder}", *sources, *folder.glob("*.a")]
    command += ["-Wl,--gc-sections,--fatal-warnings", "-o", folder / "program"]
    if target == "cortex-m4":
        start = folder / "startup.o"
        run(*command[: command.index("-std=c99")], "-c", BOARDS / "startup.c", "-o", start)
        command += [start, "-nostartfiles", "--specs=rdimon.specs"]
        command += ["-T", BOARDS / "mps2-an386.ld", "-T", BOARDS / "cortex_m.ld"]
    else:
        command += ["-pthread", *(["-static"] if emulator else [])]
    done = run(*command, status=status)
    return done.stderr if status else [*emulator, folder / "program"]


def build_raw_files(folder, compiler):
    """Links programs/raw_files.c with the archive or the C that Ingot wrote in the folder."""
    code = "model.c" if (folder / "model.c").exists() else "libmodel.a"
    sources = PROGRAMS / "raw_files.c", code
    run(*compiler, "-I.", *sources, "-Wl,--fatal-warnings", "-o", "program", cwd=folder)


def run_raw_files(folder, inputs, like, launcher=(), status=0):
    """Runs that program, and returns its outputs, which have the shapes and types of `like`."""
    with (folder / "in").open("wb") as file:
        for x in (*inputs, *like):
            np.array([x.numel(), *x.shape, *[0] * (15 - x.dim())], np.int64).tofile(file)
        for x in inputs:
            x.contiguous().numpy().tofile(file)
    run(*launcher, "./program", cwd=folder, status=status)
    if status:
        return None
    with (folder / "out").open("rb") as file:
        arrays = [x.detach().numpy() for x in like]
        return [torch.tensor(np.fromfile(file, x.dtype, x.size).reshape(x.shape)) for x in arrays]
