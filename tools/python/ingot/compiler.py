"""Finds the `ingot` command, gives it a source and options, and wraps its result in a Library."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ingot.errors import CompileError, CompileWarning
from ingot.library import Library
from ingot.loaded import Loaded
from ingot.served import Served
from ingot.tensors import as_numpy


def find_compiler() -> str:
    """Looks at $INGOT, then beside this package, then on PATH."""
    if chosen := os.environ.get("INGOT"):
        if not (found := shutil.which(chosen)):
            raise CompileError(f"INGOT is set to {chosen}, which is not a program")
        return found
    package = Path(__file__).resolve().parent
    # Where pip puts the wheel's command, with --target and otherwise, and where a checkout does.
    folders = [os.path.normpath(package / up) for up in ("..", "../../../..", "../../../build")]
    for path in (*(Path(folder, "bin", "ingot") for folder in folders), "ingot"):
        if found := shutil.which(str(path)):
            return found
    raise CompileError("cannot find the ingot command: put it on PATH, or set INGOT to its path")


def source_path(source: Any, folder: Path) -> Path:
    if isinstance(source, str | os.PathLike):
        return Path(source)
    torch = sys.modules.get("torch")
    if torch and isinstance(source, torch.export.ExportedProgram):
        from ingot.exported import save_exported  # which imports PyTorch

        save_exported(source, folder / "model.pt2")
        return folder / "model.pt2"
    if not hasattr(source, "save") or (torch and isinstance(source, torch.nn.Module)):
        raise CompileError(
            f"cannot compile a {type(source).__name__}: give a path, an ExportedProgram, "
            "or the result of ingot.capture(module, examples)"
        )
    source.save(folder / "model.ingot")
    return folder / "model.ingot"


def constant_flags(constants: Mapping[str, Any], folder: Path) -> list[str]:
    flags = []
    for number, (name, value) in enumerate(constants.items()):
        path = folder / f"constant_{number}.npy"
        np.save(path, as_numpy(value))
        flags.append(f"--constant={name}={path}")
    return flags


def calibration_flags(samples: Iterable[Any], folder: Path) -> list[str]:
    folder /= "calibration"
    folder.mkdir()
    for number, sample in enumerate(samples):
        inputs = sample if isinstance(sample, tuple | list) else (sample,)
        np.savez(folder / f"sample_{number:06}.npz", *map(as_numpy, inputs))
    return [f"--calibrate={folder}"]


def relay(log: str) -> None:
    """Raises the compiler's warnings as Python's, and shows whatever else it said."""
    for part in re.split(r"(?m)^(?! {4})", log):
        if re.match(r"(.*: )?warning: ", part):
            warnings.warn(part.replace("warning: ", "", 1).rstrip(), CompileWarning, stacklevel=3)
        else:
            sys.stderr.write(part)


def compile(
    source: Any,
    target: str = "native",
    bounds: Mapping[str, int] | None = None,
    constants: Mapping[str, Any] | None = None,
    quantize: str | None = None,
    calibration: Iterable[Any] | None = None,
    *,
    weights: str | None = None,
    precision: str | None = None,
    keep_float: Sequence[str] = (),
    cache: str | None = None,
    tune: str | os.PathLike[str] | None = None,
    threads: int = 1,
    name: str | None = None,
    output: str | os.PathLike[str] | None = None,
    flags: Sequence[str] = (),
    guarded: bool = False,
) -> Library:
    """Compiles a path, a captured graph or an ExportedProgram into a callable library.

    target: a name from `ingot targets`, or "reference" for the reference evaluator. Code for
        another machine runs under emulation.
    bounds: the largest value of each dynamic size, by name.
    constants: values for inputs, by name. The library is then called without them.
    quantize, calibration: a mode of `--quantize`, and argument tuples to calibrate it on.
    weights, keep_float: a type for `--weights`, and patterns for `--keep-float`.
    cache: a type for `--cache`.
    precision: "f16" for half-precision arithmetic, on a target that has it.
    tune: a file of measured choices for `--tune`, which gets those that it lacks.
    threads: how many threads a call on the host uses.
    name, output: where `output` is a folder, libNAME.a, NAME.h and NAME.json are written there.
    flags: further flags of `ingot compile`.
    guarded: run in another process, between guard pages, as `ingot run` does.
    """
    with tempfile.TemporaryDirectory(prefix="ingot-") as scratch:
        folder = Path(scratch)
        command = [find_compiler(), "serve", "--quiet", *flags]
        command += [f"--max={size}={bound}" for size, bound in (bounds or {}).items()]
        command += constant_flags(constants or {}, folder)
        if calibration is not None:
            command += calibration_flags(calibration, folder)
        settings = {"target": target, "threads": threads, "quantize": quantize, "name": name}
        command += [f"--{key}={value}" for key, value in settings.items() if value is not None]
        command += [f"--weights={weights}"] if weights else []
        command += [f"--cache={cache}"] if cache else []
        command += [f"--precision={precision}"] if precision else []
        patterns = [keep_float] if isinstance(keep_float, str) else keep_float
        command += [f"--keep-float={pattern}" for pattern in patterns]
        if tune is not None:
            command.append(f"--tune={os.fspath(tune)}")
        if output is not None:
            command.append(f"--output={os.fspath(output)}")
        if not guarded:
            command.append(f"--shared={folder}")
        try:
            server = Served([*command, "--", str(source_path(source, folder))])
        except (OSError, subprocess.SubprocessError) as error:
            raise CompileError(f"cannot run the compiler: {error}") from error
        if not (line := server.first_line()):
            raise CompileError(server.last_words())
        relay(server.log_text())
        report = json.loads(line)
        if not report.pop("shared", False):
            return Library(report, server)
        server.close()
        return Library(report, Loaded(folder, report, threads))
