"""Ways to run the `ingot` command on small models and files."""

import numpy as np

from support import run_ingot


def refusal(*arguments, status=1, **options):
    return run_ingot(*arguments, status=status, **options).stderr


def echo(folder, type_and_shape, kind="tensor"):
    """A model that returns its input. A size may be `m` or `n`."""
    path = folder / "echo.ir"
    body = f'input %0 "x" {kind} {type_and_shape}\noutput "y" {kind} %0'
    sizes = "symbol m [1, 8]\nsymbol n [0, 1000]\n"
    path.write_text(f'stage calls\n{sizes}function "forward" {{\n{body}\n}}\n')
    return path


def run_file(model, file, *flags):
    run_ingot("run", model, "--input", file, "--output-dir", file.parent / "out", *flags)
    return np.load(file.parent / "out" / "output_0.npy")
