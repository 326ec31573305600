"""Asks the compiler what it supports, and which guards it cannot prove.

Capture also works without the compiler.
"""

from __future__ import annotations

import functools
import re
import subprocess
import tempfile
import warnings
from pathlib import Path

from ..compiler import find_compiler
from ..errors import CompileError
from .graph import Graph, Guard
from .ir import GUARD, Block, Location, walk

_MOST_SHOWN = 10


class GuardWarning(UserWarning):
    """Some inputs would take a path that no example took, and will fail when they are run."""


def _ask_compiler(*arguments: str) -> str | None:
    try:
        command = [find_compiler(), *arguments]
        done = subprocess.run(command, capture_output=True, check=True)
    except (CompileError, OSError, subprocess.CalledProcessError):
        return None
    return done.stdout.decode(errors="replace")


@functools.cache
def supported_operators() -> frozenset[str] | None:
    listing = _ask_compiler("ops")
    return frozenset(re.findall(r"\w+(?:\.\w+)+", listing)) if listing else None


def remaining_guards(graph: Graph, blocks: list[Block]) -> list[Guard]:
    """Most guards are on sizes that are in fact fixed. Only the compiler infers shapes."""
    nodes = [node for block in blocks for node in walk(block) if node.name == GUARD]
    if not nodes:
        return []
    with tempfile.TemporaryDirectory(prefix="ingot-") as folder:
        graph.save(path := Path(folder, "model.ingot"))
        program = _ask_compiler("inspect", str(path), "--dump-after", "decompose")
    if program is not None:
        lines = program.splitlines()
        places = dict(re.findall(r'^location (!\d+) "(?:[^"\\]|\\.)*" (\d+)', program, re.M))
        checks = {
            (message[1], places.get(line.rpartition(" ")[2], "0"))
            for line in lines
            if (message := re.search(r'"(no example took this path[^"]*)"', line))
        }
        nodes = [
            n for n in nodes if (n.arguments["message"], str(_place(n.location).line)) in checks
        ]
    guards = (
        Guard(*_place(n.location)[:3], n.arguments["condition"].text, n.arguments["expected"])
        for n in nodes
    )
    return list(dict.fromkeys(guards))


def _place(location: Location | None) -> Location:
    return location or Location("", 0, "", "")


def warn_of(guards: list[Guard]) -> None:
    if guards:
        lines = [str(guard) for guard in guards[:_MOST_SHOWN]]
        lines += ["... and more, in graph.guards"] if len(guards) > _MOST_SHOWN else []
        heading = (
            "The library will refuse inputs that go the other way here, until an example does:"
        )
        warnings.warn("\n".join([heading, *lines]), GuardWarning, stacklevel=4)
