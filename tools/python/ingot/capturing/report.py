"""Asks the compiler what it supports, and which guards it cannot prove.

Capture also works without the compiler.
"""

from __future__ import annotations

import functools
import re
import subprocess
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path

from ..compiler import find_compiler
from ..errors import CompileError
from .graph import Graph, Guard
from .ir import Location, Node

_MOST_SHOWN = 10


class GuardWarning(UserWarning):
    """Some inputs would take a path that no example took, and will fail when they are run."""


@dataclass
class Verdict:
    unproved: set[int] | None = None  # the guards' numbers. None if the compiler did not say.
    error: str = ""


def _ask_compiler(*arguments: str) -> subprocess.CompletedProcess[str] | None:
    try:
        command = [find_compiler(), *arguments]
        return subprocess.run(command, capture_output=True, text=True, errors="replace")
    except (CompileError, OSError):
        return None


@functools.cache
def supported_operators() -> frozenset[str] | None:
    done = _ask_compiler("ops")
    return frozenset(re.findall(r"\w+(?:\.\w+)+", done.stdout)) if done and done.stdout else None


def verdict_on(sketch: Graph) -> Verdict:
    """Most guards are on sizes that are in fact fixed, and only the compiler infers shapes."""
    with tempfile.TemporaryDirectory(prefix="ingot-") as folder:
        sketch.save(path := Path(folder, "model.ingot"))
        done = _ask_compiler("inspect", str(path), "--dump-after", "functionalize")
    if done is None or done.returncode:
        return Verdict(error=done.stderr if done else "")
    return Verdict({int(number) for number in re.findall(r'"guard (\d+)"', done.stdout)})


def described(guards: list[Node]) -> list[Guard]:
    found = (
        Guard(
            *(node.location or Location("", 0, "", ""))[:3],
            node.question[1],
            node.arguments["expected"],
        )
        for node in guards
    )
    return list(dict.fromkeys(found))


def warn_of(guards: list[Guard]) -> None:
    if guards:
        lines = [str(guard) for guard in guards[:_MOST_SHOWN]]
        lines += ["... and more, in graph.guards"] if len(guards) > _MOST_SHOWN else []
        heading = (
            "The library will refuse inputs that go the other way here, until an example does:"
        )
        warnings.warn("\n".join([heading, *lines]), GuardWarning, stacklevel=4)
