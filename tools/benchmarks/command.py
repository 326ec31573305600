"""Runs the `ingot` command on cases, for the benchmarks that need no peer."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

import torch

from reference_models import Case


def output_of(*command: object, text: str | None = None) -> str:
    words = list(map(str, command))
    return subprocess.run(words, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def ingot(*arguments: object) -> str:
    return output_of(os.environ["INGOT"], *arguments)


def export(case: Case, folder: Path) -> Path:
    path = folder / "model.pt2"
    torch.export.save(torch.export.export(case.module, case.inputs[0]), path)
    return path


def compile_model(model: Path, *options: object) -> Any:
    """Leaves libmodel.a beside the model, and returns the report."""
    ingot("compile", model, "-o", model.parent, "--quiet", *options)
    return json.loads(model.with_suffix(".json").read_text())
