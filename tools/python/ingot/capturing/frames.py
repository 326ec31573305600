"""Reads and changes a paused Python frame: its variables, and its evaluation stack.

The stack holds each `for` loop's iterator and the parts of unfinished expressions. CPython has no
interface to it, so it is found by looking for known objects in a frame of our own. Where that
fails, no stack can be read, and capture keeps paths apart and loops unrolled.
"""

from __future__ import annotations

import ctypes
import functools
import sys
from types import FrameType
from typing import Any

from .bytecode import bytecode_of

_WORD = ctypes.sizeof(ctypes.c_void_p)
_SEARCHED_WORDS = 16
_BORROWED = 1  # the tag of a slot that holds no reference, from Python 3.14 on
_POINTERS_TO_FRAME_DATA = sys.version_info >= (3, 11)


def _word(address: int) -> ctypes.c_size_t:
    return ctypes.c_size_t.from_address(address)


def _data(frame: FrameType) -> int:
    """The frame's own record, whose address follows the object's header and `f_back`."""
    if _POINTERS_TO_FRAME_DATA:
        return _word(id(frame) + object.__basicsize__ + _WORD).value
    return id(frame)


def _variable_count(frame: FrameType) -> int:
    code = frame.f_code
    own = code.co_varnames + code.co_cellvars
    return len(set(own) if _POINTERS_TO_FRAME_DATA else own) + len(code.co_freevars)


@functools.cache
def _variables_offset() -> int | None:
    def probe(marker: object, iterator: Any) -> int | None:
        for _ in iterator:
            start = _data(sys._getframe())
            for offset in range(
                0, (_SEARCHED_WORDS + 40 * (not _POINTERS_TO_FRAME_DATA)) * _WORD, _WORD
            ):
                if _word(start + offset).value & ~_BORROWED == id(marker):
                    top = _word(start + offset + _variable_count(sys._getframe()) * _WORD)
                    return offset if top.value & ~_BORROWED == id(iterator) else None
        return None

    is_known = sys.implementation.name == "cpython" and sys.version_info < (3, 15)
    return probe(object(), iter([0])) if is_known else None


class Stack:
    """The bottom `depth` slots of a frame's evaluation stack, all of which must be in use."""

    def __init__(self, frame: FrameType, start: int, depth: int) -> None:
        self._frame, self._start, self._depth = frame, start, depth

    def __len__(self) -> int:
        return self._depth

    def _slot(self, index: int) -> ctypes.c_size_t:
        return _word(self._start + range(self._depth)[index] * _WORD)

    def __getitem__(self, index: int) -> Any:
        slot = self._slot(index).value
        if slot & 3 == 3:  # an unboxed integer
            return slot >> 2
        return ctypes.cast(slot & ~_BORROWED, ctypes.py_object).value if slot > _BORROWED else None

    def __setitem__(self, index: int, item: Any) -> None:
        slot, old = self._slot(index), self[index]
        is_borrowed = slot.value & _BORROWED
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(item))
        slot.value = id(item)
        if not is_borrowed:
            ctypes.pythonapi.Py_DecRef(ctypes.py_object(old))


def stack_at(frame: FrameType, offset: int, but: int = 0) -> Stack | None:
    """The stack as it is before the instruction at `offset`, less its top `but` slots."""
    bytecode = bytecode_of(frame.f_code)
    start, depth = _variables_offset(), bytecode.depths.get(bytecode.position(offset))
    if start is None or depth is None:
        return None
    address = _data(frame) + start + _variable_count(frame) * _WORD
    return Stack(frame, address, max(depth - but, 0))


class Variables:
    """A frame's variables, as something to assign to."""

    def __init__(self, frame: FrameType) -> None:
        self._frame = frame

    def __setitem__(self, name: str, item: Any) -> None:
        self._frame.f_locals[name] = item
        if sys.version_info < (3, 13):
            ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(self._frame), ctypes.c_int(0))
