"""Follows the model's Python, to find the moments at which paths may meet.

Every call is seen, which costs little. Single instructions are seen only in the frames that are
open at a fork, and in functions that have a loop to roll.
"""

from __future__ import annotations

import contextlib
import dis
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from types import FrameType, GeneratorType
from typing import TYPE_CHECKING, Any

import torch

from . import frames, sequences, stack
from .bytecode import bytecode_of
from .holdings import is_library
from .moments import View
from .recorder import Recorder, unobserved
from .stand_ins import original_type
from .stops import Stop
from .symbolic import TracedBool, forced, is_traced

if TYPE_CHECKING:
    from .knowledge import Knowledge

_MOST_OFFERS = 24  # in one frame and one segment, since each moment costs a walk of the state
_MOST_REPEATS = 2  # of one instruction among those
_IS_OP = dis.opmap["IS_OP"]


def _meet_code(knowledge: Knowledge, frame: FrameType) -> bool:
    """Notes a function's globals before it first runs. Whether it is the model's to watch."""
    code = frame.f_code
    if not is_library(code.co_filename):
        if stack.is_importing():  # A module that is being imported has yet to set its globals up.
            return False
        with unobserved():
            knowledge.baseline.add_globals(code, frame.f_globals)
        knowledge.may_draw |= any(
            "rand" in name or name in ("choice", "uniform", "shuffle") for name in code.co_names
        )
        if any(name.startswith("heap") for name in code.co_names):  # heapq reads lists from C.
            knowledge.facts += knowledge.grows_lists
            knowledge.grows_lists = False
        if _IS_OP in code.co_code[::2] and bytecode_of(code).identity_tests:
            knowledge.identity_tests.add(id(code))
    is_watched = not stack.is_ours(code.co_filename)
    knowledge.codes[id(code)] = is_watched, code
    return is_watched


@contextlib.contextmanager
def _traced_by(function: Callable[..., Any]) -> Iterator[None]:
    old = sys.gettrace()
    sys._getframe().f_trace_opcodes = True  # Python 3.12 reports none unless this comes first.
    sys.settrace(function)
    try:
        yield
    finally:
        sys.settrace(old)


def noting_globals(knowledge: Knowledge) -> contextlib.AbstractContextManager[None]:
    """For a run that is not recorded, so that what it changes can be put back too."""

    def on_call(frame: FrameType, *_: Any) -> None:
        if id(frame.f_code) not in knowledge.codes:
            _meet_code(knowledge, frame)

    return _traced_by(on_call)


class Watcher:
    def __init__(self, recorder: Recorder) -> None:
        self.recorder, self.route, self.knowledge = recorder, recorder.route, recorder.knowledge
        self._repeats: dict[
            int, tuple[Any, int]
        ] = {}  # each function's latest start, and its count
        self._heads: dict[Any, Any] = {}  # the segment in which each loop began
        self._open: set[int] = set()  # the frames that were on the stack as this segment began
        self._returned_to: FrameType | None = None
        self._offers: Counter[Any] = Counter()
        self.route.on_arrival = self._open_frames
        recorder.on_repeat = self.watch_loops

    def watching(self) -> contextlib.AbstractContextManager[None]:
        return _traced_by(self._on_call)

    def _on_call(self, frame: FrameType, *_: Any) -> Any:
        code, knowledge = frame.f_code, self.knowledge
        known = knowledge.codes.get(id(code))
        if not (known[0] if known else _meet_code(knowledge, frame)):
            return None
        position = self.route.position()
        last, count = self._repeats.get(id(code), (None, 0))
        self._repeats[id(code)] = position, (count := count + 1 if last == position else 0)
        self.recorder.activations[id(frame)] = (*position, count)
        if id(code) in knowledge.loops or id(code) in knowledge.identity_tests:
            self._watch(frame)
            return self._on_event
        return None

    def _open_frames(self) -> None:
        self._offers.clear()
        self._repeats.clear()
        self._open, self._returned_to = set(), None
        for frame in stack.frames():
            self._open.add(id(frame))
            self._watch(frame)

    def _watch(self, frame: FrameType) -> None:
        frame.f_trace, frame.f_trace_lines = self._on_event, False
        frame.f_trace_opcodes = True  # From Python 3.13 on, this needs f_trace to be set.

    def watch_loops(self, open_frames: list[FrameType]) -> None:
        """Something in the loops that are running now makes it worth rolling them."""
        for frame in open_frames if self.knowledge.rolls_loops else ():
            bytecode = bytecode_of(frame.f_code)
            for head, last in bytecode.loops.items():
                is_known = head in self.knowledge.loops.get(id(frame.f_code), ())
                if head <= frame.f_lasti <= last and not is_known and self._can_roll(frame, head):
                    self.knowledge.loops.setdefault(id(frame.f_code), set()).add(head)
                    activation = self.recorder.entered(frame)
                    self.route.redo(self._heads.get((activation, head), activation[0]))

    def _can_roll(self, frame: FrameType, head: int) -> bool:
        if not bytecode_of(frame.f_code).iterates(head):
            return not is_library(frame.f_code.co_filename)
        slots = frames.stack_at(frame, head)
        with unobserved():
            if slots is not None and isinstance(slots[-1], GeneratorType):
                return id(slots[-1].gi_code) in self.knowledge.loops
            return slots is not None and sequences.can_roll(slots[-1])

    def _on_event(self, frame: FrameType, event: str, _: Any) -> Any:
        if event == "return" and id(frame) in self._open:
            self._open.remove(id(frame))
            self._returned_to = next((f for f in stack.frames() if f is not frame), None)
        elif event == "opcode" and self.recorder.is_recording and self.recorder.block is None:
            try:
                self._on_instruction(frame)
            except Exception as error:  # The model must not take it for one of its own.
                self.recorder.fault = error
                self.route.end(Stop())
        return self._on_event

    def _on_instruction(self, frame: FrameType) -> None:
        offset, bytecode = frame.f_lasti, bytecode_of(frame.f_code)
        is_offered, self._returned_to = self._returned_to is frame, None
        if offset in bytecode.identity_tests and not is_library(frame.f_code.co_filename):
            self._settle_identity(frame)
        if offset in bytecode.loops:
            self._heads.setdefault((self.recorder.entered(frame), offset), self.route.segment)
        if offset in self.knowledge.loops.get(id(frame.f_code), ()) and self._can_roll(
            frame, offset
        ):
            if (
                bytecode.iterates(offset)
                and (slots := frames.stack_at(frame, offset))
                and not isinstance(slots[-1], GeneratorType)
            ):
                slots[-1] = sequences.rolled(slots[-1])
            is_offered = True
        elif offset in bytecode.meetings and id(frame) in self._open:
            self._offers[id(frame), offset] += 1
            if self._offers[id(frame), offset] <= _MOST_REPEATS:
                self._offers[id(frame)] += 1
                is_offered |= self._offers[id(frame)] <= _MOST_OFFERS
        if is_offered:
            open_frames = stack.frames()[::-1]
            place = id(frame.f_code), offset, len(open_frames)
            with unobserved():
                self.route.offer(
                    self.recorder.entered(frame),
                    place,
                    lambda knows_leaves: View(self.recorder).look(open_frames, knows_leaves),
                )
            frame.f_locals  # noqa: B018  # Python copies these back, so they must be fresh.

    def _settle_identity(self, frame: FrameType) -> None:
        """`is` asks no object, so it cannot tell that a variable stands for another one."""
        slots = frames.stack_at(frame, frame.f_lasti)
        if slots is None:
            return
        for own, other in ((-1, -2), (-2, -1)):
            if isinstance(slots[own], type) and isinstance(slots[other], type):
                slots[own] = original_type(slots[own])
            if (
                type(slots[own]) is TracedBool
                and is_traced(slots[own])
                and isinstance(slots[other], bool)
            ):
                slots[own] = forced(slots[own])
        if all(isinstance(slots[k], torch.Tensor) for k in (-1, -2)) and slots[-1] is not slots[-2]:
            with unobserved():
                first, second = (self.recorder.memory_of(slots[k]) for k in (-1, -2))
                if first.fragile and (first is second or first.origins & second.origins):
                    self.route.demote(first.fragile | second.fragile)
                elif second.fragile and first.origins & second.origins:
                    self.route.demote(second.fragile)
