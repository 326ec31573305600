"""What a peer is given to convert and run."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reference_models import Case, Inputs


@dataclass
class Job:
    """What a peer gets. Building the case can take seconds, so that is left to those in need."""

    build: Callable[[], Case]
    inputs: Inputs
    path: Path
    target: str


Runner = Callable[[], Any]


def takes_tokens(job: Job) -> bool:
    """Transformers are quantized dynamically, and other models from calibration samples."""
    return not job.inputs[0].is_floating_point()
