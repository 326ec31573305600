"""Compiles functions and modules with Ingot and compares them with eager PyTorch."""

import copy
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from torch.utils._pytree import tree_leaves

ROOT = Path(__file__).resolve().parent.parent

# Of each value, plus as much of its tensor's largest finite value: float32 sums of a few
# thousand terms, taken in another order, differ by about this much of their largest term.
TOLERANCE = 1e-4


def assert_same(got, want, tolerance=TOLERANCE):
    """The same leaves, shapes and types. Integers are exact; NaN and infinity must agree."""
    got, want = ([x for x in tree_leaves(tree) if x is not None] for tree in (got, want))
    assert len(got) == len(want), f"{len(got)} values, expected {len(want)}"
    for g, w in zip(map(torch.as_tensor, got), map(torch.as_tensor, want), strict=True):
        inexact = w.is_floating_point() or w.is_complex()
        finite = w[w.isfinite()].abs() if inexact else w.new_empty(0)
        scale = float(finite.max()) if finite.numel() else 0.0
        relative = tolerance if inexact else 0.0
        torch.testing.assert_close(g, w, rtol=relative, atol=relative * scale, equal_nan=True)


class Function(torch.nn.Module):
    """A function as a module, which is what torch.export takes."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def export(model, inputs, dynamic=None):
    """Exports a module or a function. `dynamic` has one entry for each input."""
    if not isinstance(model, torch.nn.Module):
        model, dynamic = Function(model), dynamic and (tuple(dynamic),)
    return torch.export.export(model, copy.deepcopy(tuple(inputs)), dynamic_shapes=dynamic)


def compile_model(model, examples, *, via="export", dynamic=None, **options):
    """Compiles by way of torch.export (of the first example) or ingot.capture (of them all)."""
    import ingot

    if via == "export":
        source = export(copy.deepcopy(model), examples[0], dynamic)
    else:
        source = ingot.capture(model, list(examples), dynamic_shapes=dynamic)
    return ingot.compile(source, **options)


def assert_matches_eager(library, model, input_sets):
    """Runs both on each tuple in turn, and compares outputs and what became of the inputs."""
    eager = copy.deepcopy(model)
    for inputs in input_sets:
        ours, theirs = copy.deepcopy(inputs), copy.deepcopy(inputs)
        with torch.no_grad():
            want = eager(*theirs)
        assert_same(library(*ours), want)
        assert_same(ours, theirs)


def check(model, *input_sets, target, examples=1, **options):
    """Compiles from the first `examples` input tuples, then compares with eager on all of them.

    check(lambda x: x.relu(), (torch.randn(3),), target=target)
    """
    library = compile_model(model, input_sets[:examples], target=target, **options)
    assert_matches_eager(library, model, input_sets)
    return library


def run(*command, status=0, **options):
    """Runs a program, checks its exit status (None for any), and returns the process."""
    options.setdefault("timeout", 600)
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert status in (None, done.returncode), f"{command}\n{done.stdout}\n{done.stderr}"
    return done


def run_ingot(*arguments, **options):
    return run(os.environ["INGOT"], *arguments, **options)


def require(*programs):
    """Skips the test unless every program is installed."""
    if missing := [program for program in programs if not shutil.which(program)]:
        pytest.skip(f"needs {' and '.join(missing)}; run tools/setup")
