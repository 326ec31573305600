"""What a function's bytecode says about each of its instructions, worked out once.

Capture needs no source text: where paths meet, which variables are still to be read, how deep the
evaluation stack is, and which exceptions are caught all follow from the instructions.
"""

from __future__ import annotations

import bisect
import dis
import functools
import inspect
import re
import sys
from collections import Counter
from collections.abc import Iterator
from types import CodeType
from typing import Any

_ENDS = ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE")
_ALWAYS_JUMPS = ("JUMP_FORWARD", "JUMP_ABSOLUTE", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT")
_JUMPS = frozenset(dis.hasjrel + dis.hasjabs)
_VARIABLES = frozenset(dis.haslocal + dis.hasfree)
_READ_ANY_VARIABLE = frozenset(("locals", "vars", "eval", "exec"))
_NAME_LOADS = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_GLOBAL", "LOAD_DEREF")
_FILLERS = ("EXTENDED_ARG", "NOP", "TO_BOOL", "NOT_TAKEN", "PRECALL", "PUSH_NULL", "KW_NAMES")
_WRAPPERS = ("enumerate", "zip", "reversed")
_REPORTS = re.compile(
    "print|^log|debug|info$|warn|error|critical|exception|check$|check_with|assert|^write$"
)


class Bytecode:
    """Positions are indices into `instructions`."""

    def __init__(self, code: CodeType) -> None:
        self.code = code
        listing: Any = dis.Bytecode(code)
        self.instructions: list[dis.Instruction] = list(listing)
        self.offsets = [instruction.offset for instruction in self.instructions]
        self._entries = getattr(listing, "exception_entries", ())

    def position(self, offset: int) -> int:
        """Of the instruction that a frame's `f_lasti` is in."""
        return max(bisect.bisect_right(self.offsets, offset) - 1, 0)

    def name(self, position: int) -> str:
        return self.instructions[position].opname

    def after(self, position: int) -> int:
        """The next instruction that does anything."""
        position += 1
        while position < len(self.offsets) - 1 and self.name(position) in _FILLERS:
            position += 1
        return min(position, len(self.offsets) - 1)

    def _edges(self, position: int) -> Iterator[tuple[int, bool]]:
        instruction = self.instructions[position]
        if instruction.opname not in _ENDS + _ALWAYS_JUMPS and position + 1 < len(self.offsets):
            yield position + 1, False
        if instruction.opcode in _JUMPS:
            yield self.position(instruction.argval), True

    @functools.cached_property
    def _handlers(self) -> dict[int, int]:
        """Where each instruction's exceptions go."""
        spans = [(entry.start, entry.end, entry.target) for entry in self._entries]
        blocks = (i for i in self.instructions if i.opname in ("SETUP_FINALLY", "SETUP_WITH"))
        spans += [(block.offset, block.argval, block.argval) for block in blocks]  # Python 3.10
        return {
            position: self.position(target)
            for start, end, target in spans
            for position in range(self.position(start), bisect.bisect_left(self.offsets, end))
        }

    @functools.cached_property
    def depths(self) -> dict[int, int]:
        """Of the evaluation stack before each instruction. Empty if they do not add up."""
        is_resumed = self.code.co_flags & inspect.CO_GENERATOR and sys.version_info < (3, 13)
        waiting = [(0, 1 if is_resumed else 0)]
        waiting += [(self.position(e.target), e.depth + 1 + e.lasti) for e in self._entries]
        depths: dict[int, int] = {}
        while waiting:
            position, depth = waiting.pop()
            if depths.get(position, depth) != depth or not 0 <= depth <= self.code.co_stacksize:
                return {}
            if position not in depths:
                depths[position] = depth
                step = self.instructions[position]
                for target, jumps in self._edges(position):
                    effect = dis.stack_effect(step.opcode, step.arg, jump=jumps)
                    waiting.append((target, depth + effect))
        return depths

    @functools.cached_property
    def meetings(self) -> frozenset[int]:
        """The offsets that more than one instruction leads to."""
        ways = Counter(t for p in range(len(self.offsets)) for t, _ in self._edges(p))
        return frozenset(self.offsets[target] for target, count in ways.items() if count > 1)

    @functools.cached_property
    def loops(self) -> dict[int, int]:
        """From the offset of each loop's head to that of the last jump back to it."""
        handlers = {self.position(entry.target) for entry in self._entries}
        loops: dict[int, int] = {}
        for position, step in enumerate(self.instructions):
            if step.opcode in _JUMPS and step.argval <= step.offset:
                head = self.position(step.argval)
                if position in self._reach(head, handlers):  # not a handler's way back
                    loops[step.argval] = step.offset
        return loops

    def _reach(self, start: int, barred: set[int]) -> set[int]:
        found, waiting = {start}, [start]
        while waiting:
            for target, _ in self._edges(waiting.pop()):
                if target not in found and target not in barred and target > start:
                    found.add(target)
                    waiting.append(target)
        return found

    def iterates(self, head: int) -> bool:
        """Whether the loop with this head is a `for`, whose iterator is on top of the stack."""
        return self.name(self.after(self.position(head) - 1)) == "FOR_ITER"

    @functools.cached_property
    def _live(self) -> list[frozenset[str]]:
        live = [frozenset[str]()] * len(self.offsets)
        is_changing = True
        while is_changing:
            is_changing = False
            for position in reversed(range(len(live))):
                names = frozenset[str]().union(*(live[t] for t, _ in self._edges(position)))
                names = self._live_before(self.instructions[position], names)
                if position in self._handlers:
                    names |= live[self._handlers[position]]
                is_changing |= names != live[position]
                live[position] = names
        return live

    def _live_before(self, step: dis.Instruction, after: frozenset[str]) -> frozenset[str]:
        if step.opcode not in _VARIABLES:
            return after
        names = step.argval if isinstance(step.argval, tuple) else (step.argval,)
        if step.opname == "STORE_FAST_LOAD_FAST":
            return (after | {names[1]}) - {names[0]}
        return after - {*names} if step.opname.startswith("STORE_FAST") else after | {*names}

    def live(self, position: int) -> list[str]:
        """The variables that may be read from this instruction on."""
        code = self.code
        names = dict.fromkeys(code.co_varnames + code.co_cellvars + code.co_freevars)
        if _READ_ANY_VARIABLE.intersection(code.co_names):
            return list(names)
        implicit = code.co_varnames[:1] if "super" in code.co_names else ()
        return [name for name in names if name in self._live[position] or name in implicit]

    def caught(self, position: int) -> set[str]:
        """The names of the exceptions that this function catches around an instruction."""
        names: set[str] = set()
        seen: set[int] = set()
        while position in self._handlers and position not in seen:
            seen.add(position)
            position = self._handlers[position]
            names |= self._clauses(position + (self.name(position) == "PUSH_EXC_INFO"))
        return names

    def _clauses(self, position: int) -> set[str]:
        if self.name(position) == "WITH_EXCEPT_START":
            return {"BaseException"} if "suppress" in self.code.co_names else set()
        if self.name(position) == "POP_TOP":
            return {"BaseException"}
        names = set()
        while self.name(position).startswith(("LOAD_", "BUILD_TUPLE", "DUP_TOP")):
            if self.name(position).startswith("LOAD_") and self.name(position + 1) != "LOAD_ATTR":
                names.add(str(self.instructions[position].argval))
            position += 1
        if "EXC_MATCH" not in self.name(position):
            return set()
        if self.instructions[position].opcode not in _JUMPS:
            position = self.after(position)
        return names | self._clauses(self.position(self.instructions[position].argval))

    def is_assertion(self, position: int) -> bool:
        """Whether an instruction decides a test, one of whose outcomes raises at once."""
        if self.instructions[position].opcode not in _JUMPS:
            position = self.after(position)
        if "_IF_" not in self.name(position):
            return False
        for start, _ in self._edges(position):
            while start + 1 < len(self.offsets) and list(self._edges(start)) == [
                (start + 1, False)
            ]:
                start += 1
            if self.name(start) == "RAISE_VARARGS":
                return True
        return False

    def feeds_a_loop(self, position: int) -> bool:
        """Whether an instruction's result is iterated, perhaps through enumerate() or zip()."""
        if self.name(position) == "PRECALL":
            position += 1
        depths, end, takers = self.depths, position, 0
        slot = depths.get(position + 1, 0)
        while self.name(end).startswith(("LOAD_", "CALL", *_FILLERS)):
            if (
                self.name(end).startswith("CALL")
                and end > position
                and depths.get(end + 1, 0) < slot
            ):
                takers, slot = takers + 1, depths.get(end + 1, 0)
            elif self.name(end) in _NAME_LOADS[:2] and depths.get(end) == slot:
                return False
            end += 1
        if self.name(end) != "GET_ITER" or end not in depths:
            return False
        while position and depths.get(position, 0) >= depths[end]:
            position -= 1
        steps = self.instructions[position:end]
        return takers <= sum(s.opname == "LOAD_GLOBAL" and s.argval in _WRAPPERS for s in steps)

    def only_reports(self, position: int, followed: frozenset[str] = frozenset()) -> bool:
        """Whether the statement around an instruction prints, logs or raises what it computes."""
        end = position
        while not self.name(end).startswith(("POP_TOP", "STORE_", "DELETE_", "YIELD", *_ENDS)):
            if "_IF_" in self.name(end) or self.name(end) in ("FOR_ITER", "LIST_APPEND"):
                return False
            if self.name(end).endswith("_WITH"):
                return "record_function" in self.code.co_names
            end += 1
        last = self.instructions[end]
        if last.opname == "STORE_FAST":
            reads = (
                p
                for p, step in enumerate(self.instructions)
                if "LOAD_FAST" in step.opname
                and self._live_before(step, frozenset()) & {last.argval}
            )
            more = followed | {last.argval}
            return last.argval in followed or all(self.only_reports(p, more) for p in reads)
        if last.opname != "POP_TOP" or end not in self.depths:
            return last.opname == "RAISE_VARARGS" and not self.caught(end)
        position, below = end, self.depths[end] + 1
        while position and not (  # The function is the last thing loaded below its arguments.
            self.name(position) in _NAME_LOADS and self.depths.get(position + 1, 0) <= below
        ):
            position -= 1
        return bool(_REPORTS.search(str(self.instructions[position].argval).lower()))

    @functools.cached_property
    def identity_tests(self) -> dict[int, int]:
        """From the offset of each `is` to its position, but for those against None."""
        return {
            step.offset: position
            for position, step in enumerate(self.instructions)
            if step.opname == "IS_OP" and self.instructions[position - 1].argrepr != "None"
        }


_KNOWN: dict[int, Bytecode] = {}  # Each keeps its code alive, so that the id stays its own.


def bytecode_of(code: CodeType) -> Bytecode:
    if id(code) not in _KNOWN:
        _KNOWN[id(code)] = Bytecode(code)
    return _KNOWN[id(code)]


def forget_bytecode() -> None:
    _KNOWN.clear()
