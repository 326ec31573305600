"""Reads the Python stack of the model that is being traced."""

from __future__ import annotations

import builtins
import functools
import linecache
import os
import sys
import traceback
from collections.abc import Callable
from types import FrameType
from typing import TYPE_CHECKING, Any

import torch

from .. import private
from .bytecode import bytecode_of
from .holdings import OURS, is_library
from .ir import Location

if TYPE_CHECKING:
    from .recorder import Recorder

_MODULE_CALL = getattr(private.module_call, "__code__", None)
_CONTAINERS = torch.nn.modules.container.__file__


def call_model(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Marks the bottom of the model's stack."""
    return function(*args, **kwargs)


class Unwatched:
    """Being watched slows capture's own code. From Python 3.12 on, so does switching that off."""

    def __init__(self, applies: bool = True) -> None:
        self._function = sys.gettrace() if applies and sys.version_info < (3, 12) else None

    def __enter__(self) -> None:
        if self._function:
            sys.settrace(None)

    def __exit__(self, *_: object) -> None:
        if self._function:
            sys.settrace(self._function)


@functools.cache
def is_ours(file: str) -> bool:
    """The loops that stand in for sum() and its kin count as the model's."""
    return file.startswith(OURS) and not file.endswith("folds.py")


def frames() -> list[FrameType]:
    """The model's frames, innermost first."""
    found, bottom = [], call_model.__code__
    frame: FrameType | None = sys._getframe(1)
    while frame and (code := frame.f_code) is not bottom:
        if not is_ours(code.co_filename):
            found.append(frame)
        frame = frame.f_back
    return found if frame else []


def is_importing() -> bool:
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code is not call_model.__code__:
        if frame.f_code.co_filename.startswith("<frozen importlib"):
            return True
        frame = frame.f_back
    return False


def site_of(stack: list[FrameType]) -> int:
    return hash(tuple([(id(frame.f_code), frame.f_lasti) for frame in stack]))


def blamed(stack: list[FrameType]) -> FrameType:
    """The innermost frame outside the libraries."""
    return next((f for f in stack if not is_library(f.f_code.co_filename)), stack[0])


def location_of(stack: list[FrameType], names: dict[int, str]) -> Location | None:
    if not stack:
        return None
    frame = blamed(stack)
    module = next((f.f_locals["self"] for f in stack if f.f_code is _MODULE_CALL), None)
    return location_at(frame.f_code.co_filename, frame.f_lineno or 0, names.get(id(module), ""))


@functools.lru_cache(4096)
def location_at(file: str, line: int, module: str = "") -> Location:
    """Paths are shortened, so that a saved file does not depend on where packages are."""
    short = file.rpartition("-packages" + os.sep)[2]
    short = os.path.basename(short) if os.path.isabs(short) else short
    return Location(short, line, linecache.getline(file, line).strip(), module)


def _instruction(frame: FrameType, step: int = 0) -> str:
    bytecode = bytecode_of(frame.f_code)
    position = bytecode.position(frame.f_lasti)
    if bytecode.name(position) == "PRECALL":
        position += 1
    return bytecode.name(bytecode.after(position) if step > 0 else position + step)


def is_looping() -> bool:
    """Whether a `for` is asking for its next item."""
    return any(_instruction(frame) == "FOR_ITER" for frame in frames()[:1])


def is_starting_a_loop() -> bool:
    """Whether what is being computed goes to a `for`, perhaps through enumerate() or zip()."""
    frame = next(
        (f for f in frames() if f.f_code.co_filename != private.tensor_methods.__file__), None
    )
    if frame is None:
        return False
    bytecode = bytecode_of(frame.f_code)
    return bytecode.feeds_a_loop(bytecode.position(frame.f_lasti))


def is_indexing(stack: list[FrameType]) -> bool:
    """Whether a number is wanted to choose one item of a container."""
    if stack[0].f_code.co_filename == _CONTAINERS:
        return stack[0].f_code.co_name == private.INDEXING_FUNCTION
    return (
        _instruction(stack[0]) in ("BINARY_SUBSCR", "STORE_SUBSCR")
        and _instruction(stack[0], -1) != "BUILD_SLICE"
    )


def is_assertion(stack: list[FrameType]) -> bool:
    """Whether the other answer would only end the call with an exception."""
    bytecode = bytecode_of(stack[0].f_code)
    return bytecode.is_assertion(bytecode.position(stack[0].f_lasti)) and not caught(stack)


def is_reporting() -> bool:
    """Whether the text that is being made goes only to a log, a screen or an exception."""
    stack = frames()
    if not stack:
        return True
    frame = blamed(stack)
    bytecode = bytecode_of(frame.f_code)
    position = bytecode.position(frame.f_lasti)
    return bytecode.only_reports(position)


def caught(stack: list[FrameType]) -> set[str]:
    """The names of the exceptions that the model would catch here."""
    names: set[str] = set()
    for frame in stack:
        may_catch = getattr(frame.f_code, "co_exceptiontable", True)
        if may_catch and not is_library(frame.f_code.co_filename):
            bytecode = bytecode_of(frame.f_code)
            names |= bytecode.caught(bytecode.position(frame.f_lasti))
    return names


def catches(names: set[str], error: type[BaseException]) -> bool:
    """A name in lower case is a variable, which may hold anything."""
    bases = {kind.__name__.lstrip("_") for kind in error.__mro__}
    return any(
        name.lstrip("_") in bases
        or not (name.endswith(("Error", "Exception")) or hasattr(builtins, name))
        for name in names
    )


def learn_namespace(recorder: Recorder, *names: str) -> None:
    """Gives stand-ins to a function that may have needed a guard only because it called one."""
    knowledge, stack = recorder.knowledge, frames()
    if not stack or knowledge.is_literal:
        return
    is_generator = stack[0].f_code.co_name == "<genexpr>"
    for frame in [stack[0], blamed(stack), *stack[1 : 1 + is_generator]]:
        if not _instruction(frame).startswith("CALL"):
            continue
        known = knowledge.namespaces.setdefault(id(frame.f_globals), (frame.f_globals, set()))[1]
        if set(frame.f_code.co_names).intersection(names) - known:
            known.update(names)
            knowledge.used_stand_ins = True
            recorder.route.redo(recorder.route.segment)


def blamed_in(frames: traceback.StackSummary) -> Location | None:
    """The innermost line of a traceback that is neither PyTorch's nor ours."""
    for frame in reversed(frames):
        if not is_library(frame.filename):
            return location_at(frame.filename, frame.lineno or 0)
    return None


def message_at(location: Location | None, message: str) -> str:
    if location is None:
        return message
    return f"{location}: {message}" + (f"\n    {location.code}" if location.code else "")
