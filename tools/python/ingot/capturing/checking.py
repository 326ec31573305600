"""Compares the recorded functions with the model itself.

First come the examples, and then the net: inputs that the user did not give, with other values and
sizes, in a longer run of calls. It catches mistakes and proves nothing.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from .. import private
from ..errors import CaptureError
from . import results, stack
from .comparing import as_array, difference
from .exploring import Call
from .graph import Example
from .guards import GuardFailure
from .ir import LOAD, Constant, walk
from .knowledge import Knowledge
from .program import Recorded
from .replay import Replay
from .signature import copied
from .tracing import Tracer, explained
from .variations import variations
from .watcher import noting_globals

_MOST_VARIATIONS = 12
# The net gets as many variations as fit these budgets, and at least one.
_NET_STEPS = 2000
_NET_ELEMENTS = 20_000_000
_LONGEST_DETOUR = 4  # How many times longer than any example a variation's run may be.


class Untraced(Exception):
    """The last of these calls takes a path that the graph lacks."""

    def __init__(self, calls: list[Call], error: CaptureError | None) -> None:
        self.calls, self.error = calls, error


class _Refused(Exception):
    """The model raised on a repeated example, as when that overfills its cache."""


class Checker:
    def __init__(
        self, functions: list[Recorded], constants: list[Constant], knowledge: Knowledge
    ) -> None:
        self.functions = {function.tracer: function for function in functions}
        self.constants, self.knowledge = constants, knowledge
        self.untraced: Untraced | None = None  # a variation that would add a path
        self._reset()

    def _reset(self) -> None:
        self.knowledge.baseline.restore()
        self.replay, self._calls = Replay(self.constants, self.knowledge.memo), list[Call]()

    def check(self) -> list[Example]:
        """Gives the examples with eager's results, unless those are random."""
        calls = [
            (tracer, k) for tracer in self.functions for k in range(len(tracer.signature.examples))
        ]
        nodes = (node for function in self.functions.values() for node in walk(function.block))
        remembers = bool(self.knowledge.baseline.volatile or self.knowledge.recipes) or any(
            node.name == LOAD for node in nodes
        )
        seed = torch.get_rng_state()
        with _without_fast_path():
            try:
                examples = self._examples(calls, 2 if remembers else 1)
                is_random = not seed.equal(torch.get_rng_state())
                self._net(len(examples))
            finally:
                self._reset()
        if is_random and not self._repeats(calls, examples):
            return []
        return examples[: len(calls)]

    def _replayed(self, tracer: Tracer, flat: list[Any]) -> list[Any]:
        return self.replay.run(
            self.functions[tracer].block, [flat[p.leaf] for p in tracer.signature.inputs]
        )

    def _eager(self, tracer: Tracer, flat: list[Any]) -> list[Any]:
        args, kwargs = tracer.arguments(flat)
        with noting_globals(self.knowledge):
            result = stack.call_model(tracer.function, args, kwargs)
        return results.flattened(
            self.functions[tracer].outcome, tracer.outcome(result, args, kwargs)
        )

    def _fault(
        self, tracer: Tracer, got: list[Any], want: list[Any], ours: list[Any], theirs: list[Any]
    ) -> str | None:
        ports = tracer.signature.inputs
        return difference(got, want, self.functions[tracer].names()) or difference(
            [ours[port.leaf] for port in ports],
            [theirs[port.leaf] for port in ports],
            [f"the argument {port.name}" for port in ports],
        )

    def _examples(self, calls: list[tuple[Tracer, int]], rounds: int) -> list[Example]:
        """The model may refuse a second round, which the user never asked of it."""
        examples = [self._example(*call) for call in calls]
        try:
            return examples + [self._example(*call, is_extra=True) for call in calls * (rounds - 1)]
        except _Refused:
            self._reset()
            return self._examples(calls, 1)

    def _example(self, tracer: Tracer, number: int, is_extra: bool = False) -> Example:
        call = tracer.signature.examples[number]
        ours, theirs = copied(call), copied(call)
        self._calls.append((tracer, call))
        for port in (port for port in tracer.signature.inputs if torch.is_tensor(port.example)):
            self.knowledge.memo.stamp(ours[port.leaf], (id(call), port.leaf))
        with torch.random.fork_rng(devices=[]):
            try:
                want = self._eager(tracer, theirs)
            except Exception as error:
                raise (_Refused() if is_extra else explained(error, number)) from error
        try:
            fault = self._fault(tracer, self._replayed(tracer, ours), want, ours, theirs)
        except GuardFailure as error:
            raise Untraced(self._calls, _mismatch(f"example {number}", str(error))) from None
        except Exception as error:
            fault = f"it raised {error!r}"
        if fault:
            raise _mismatch(f"example {number}", fault)
        inputs = [as_array(call[port.leaf]) for port in tracer.signature.inputs]
        return Example(
            tracer.name, inputs, [as_array(want[k]) for k in self.functions[tracer].ports]
        )

    def _net(self, calls: int) -> None:
        replay, longest = self.replay, self.replay.longest
        count = min(
            _NET_STEPS * calls // (replay.steps + 1), _NET_ELEMENTS * calls // (replay.elements + 1)
        )
        count = min(max(count, 1), _MOST_VARIATIONS)
        streams = [
            [(tracer, call) for call in variations(tracer.signature, count)]
            for tracer in self.functions
        ]
        for tracer, call in (pair for pairs in zip(*streams, strict=True) for pair in pairs):
            self._calls.append((tracer, call))
            self.replay.limit = _LONGEST_DETOUR * longest + _NET_STEPS
            if (fault := self._variation(tracer, call)) and self._persists():
                raise _mismatch("an example with other values or sizes", fault)

    def _variation(self, tracer: Tracer, call: list[Any], is_compiling: bool = False) -> str | None:
        """If either side refuses the input, both start afresh."""
        ours, theirs = copied(call), copied(call)
        try:
            with torch.random.fork_rng(devices=[]):
                got = self._replayed(tracer, ours)
            with private.as_if_compiling() if is_compiling else contextlib.nullcontext():
                want = self._eager(tracer, theirs)
        except Exception as error:
            if isinstance(error, GuardFailure) and error.is_worth_tracing:
                self.untraced = self.untraced or Untraced(self._calls, None)
            self._reset()
            return None
        return self._fault(tracer, got, want, ours, theirs)

    def _persists(self) -> bool:
        """Libraries take shortcuts in eager that round differently, or that differ where results
        mean nothing, as under a mask."""
        calls = self._calls
        self._reset()
        faults = [self._variation(tracer, call, is_compiling=True) for tracer, call in calls]
        self._reset()
        return any(faults)

    def _repeats(self, calls: list[tuple[Tracer, int]], examples: list[Example]) -> bool:
        """Whether other random numbers give the same results, as they do if none is used."""
        for (tracer, number), example in zip(calls, examples, strict=False):
            try:
                got = self._replayed(tracer, copied(tracer.signature.examples[number]))
            except CaptureError:
                return False
            ports = [as_array(got[k]) for k in self.functions[tracer].ports]
            if difference(ports, example.outputs, [""] * len(ports)):
                return False
        return True


@contextlib.contextmanager
def _without_fast_path() -> Iterator[None]:
    """It is off while tracing too."""
    has_fast_path = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(has_fast_path)


def _mismatch(case: str, fault: str) -> CaptureError:
    return CaptureError(
        f"the recorded graph does not match the model on {case}: {fault}. The model may depend on "
        "something that capture cannot see, such as a C extension, another thread, Python's "
        "random numbers, or whether it is being traced"
    )
