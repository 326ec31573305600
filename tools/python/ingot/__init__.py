"""Ingot compiles PyTorch models ahead of time. This package is a front end to the compiler.

graph = ingot.capture(module, examples)
library = ingot.compile(graph)
outputs = library(*inputs)
"""

from ingot.compiler import compile
from ingot.errors import CaptureError, CompileError, Error, RunError
from ingot.library import Library

__all__ = ["CaptureError", "CompileError", "Error", "Library", "RunError", "compile"]
