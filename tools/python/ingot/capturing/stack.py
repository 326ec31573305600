"""Reads the Python stack of the model that is being traced."""

from __future__ import annotations

import contextlib
import linecache
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from types import FrameType
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from .ir import Location
from .snapshot import PLAIN

if TYPE_CHECKING:
    from .knowledge import Knowledge

_OURS = os.path.dirname(__file__) + os.sep
_LIBRARIES = tuple(os.path.dirname(file) + os.sep for file in (torch.__file__, np.__file__))
_MODULE_CALL = torch.nn.Module._call_impl.__code__
_CONVERSIONS = frozenset(("int", "float", "len", "max", "min", "math", "sqrt", "log", "log2"))


def call_model(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Marks the bottom of the model's stack."""
    return function(*args, **kwargs)


def _frames() -> Iterator[FrameType]:
    """The frames that are not capture's own, innermost first."""
    frame: FrameType | None = sys._getframe(2)
    while frame and frame.f_code is not call_model.__code__:
        if not frame.f_code.co_filename.startswith(_OURS):
            yield frame
        frame = frame.f_back


def _in_model() -> list[FrameType]:
    frames = list(_frames())
    return frames if frames and frames[-1].f_back else []


def place(names: dict[int, str]) -> tuple[int, Location | None]:
    """A hash of the whole stack, and the innermost line outside PyTorch and NumPy."""
    frames = _in_model()
    if not frames:
        return 0, None
    site = hash(tuple((id(frame.f_code), frame.f_lasti) for frame in frames))
    blamed = next((f for f in frames if not f.f_code.co_filename.startswith(_LIBRARIES)), frames[0])
    module = next((f.f_locals["self"] for f in frames if f.f_code is _MODULE_CALL), None)
    return site, location_at(blamed.f_code.co_filename, blamed.f_lineno, names.get(id(module), ""))


def location_at(file: str, line: int, module: str = "") -> Location:
    """Paths are shortened, so that a saved file does not depend on where packages are."""
    short = file.rpartition("-packages" + os.sep)[2]
    short = os.path.basename(short) if os.path.isabs(short) else short
    return Location(short, line, linecache.getline(file, line).strip(), module)


def surroundings() -> int:
    """A hash of the plain variables in scope, through which one branch can steer a later one."""
    return hash(
        tuple(
            (name, repr(item))
            for frame in _in_model()
            if not frame.f_code.co_filename.startswith(_LIBRARIES)
            for name, item in frame.f_locals.items()
            if type(item) in PLAIN
        )
    )


def learn_namespace(knowledge: Knowledge) -> None:
    """Notes a function that may have needed a guard only because it called int() or the like."""
    for frame in _in_model()[:1]:
        known = id(frame.f_globals) in knowledge.namespaces
        if not known and not knowledge.is_literal and _CONVERSIONS & set(frame.f_code.co_names):
            knowledge.namespaces[id(frame.f_globals)] = frame.f_globals
            knowledge.used_stand_ins = True
            knowledge.facts += 1


def blamed_in(frames: traceback.StackSummary) -> Location | None:
    """The innermost line of a traceback that is neither PyTorch's nor ours."""
    for frame in reversed(frames):
        if not frame.filename.startswith((_OURS, *_LIBRARIES, contextlib.__file__)):
            return location_at(frame.filename, frame.lineno or 0)
    return None


def message_at(location: Location | None, message: str) -> str:
    if location is None:
        return message
    return f"{location}: {message}" + (f"\n    {location.code}" if location.code else "")
