"""Ingot compiles PyTorch models ahead of time. This package is a front end to the compiler.

graph = ingot.capture(module, examples)
library = ingot.compile(graph)
outputs = library(*inputs)
"""

import importlib
from typing import TYPE_CHECKING, Any

from ingot.compiler import compile
from ingot.errors import CaptureError, CompileError, CompileWarning, Error, RunError
from ingot.library import Library
from ingot.loaded import load

if TYPE_CHECKING:
    from ingot.capturing import Entry, Graph, Guard, GuardWarning, capture, capture_entries

__all__ = [
    "CaptureError",
    "CompileError",
    "CompileWarning",
    "Entry",
    "Error",
    "Graph",
    "Guard",
    "GuardWarning",
    "Library",
    "RunError",
    "capture",
    "capture_entries",
    "compile",
    "load",
]


def __getattr__(name: str) -> Any:
    """Only capture needs PyTorch, which is slow to import."""
    if name in __all__:
        return getattr(importlib.import_module("ingot.capturing"), name)
    raise AttributeError(f"module 'ingot' has no attribute {name!r}")
