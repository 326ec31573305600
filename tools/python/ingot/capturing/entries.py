"""The steps of a capture, from functions and examples to a graph."""

from __future__ import annotations

import contextlib
import re
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from .. import private
from ..errors import CaptureError
from . import report
from .baseline import Baseline
from .bytecode import forget_bytecode
from .checking import Checker, Untraced
from .exploring import Explorer
from .flow import Fork, Question, Segment
from .graph import Graph
from .ir import GUARD, LOOP, Node, walk
from .knowledge import Knowledge
from .memo import Memo
from .program import Options, Recorded, assemble, function_of
from .progress import Progress
from .signature import Signature, Symbol
from .stack import location_at
from .stand_ins import without_dynamo
from .text import as_real, program_text, sketch
from .tracing import Tracer

_MOST_CHECKS = 8
_MOST_ADDITIONS = 2  # of paths that the net finds
_DEEPEST_RECURSION = 10_000  # Blocks are built recursively, a few frames for each branch in a row.
_ONE_AT_A_TIME = threading.RLock()  # Tracing changes globals of PyTorch and of the model's code.


@dataclass(frozen=True)
class Entry:
    """One entry point of a library, with the arguments of `capture`."""

    function: Callable[..., Any]
    examples: Sequence[Any]
    dynamic_shapes: Any = None


def capture(
    module: Callable[..., Any], examples: Sequence[Any], dynamic_shapes: Any = None
) -> Graph:
    """Records an nn.Module, a function or a ScriptModule, and leaves it as it was.

    examples: a list of calls. Each is a tuple of arguments, a dict of keyword arguments, or a pair
        of both. One is usually enough: capture traces the paths that none of them takes.
    dynamic_shapes: the sizes that may vary, spelled as in torch.export.

    Warns of each guard that remains, and raises CaptureError if the model cannot be recorded.
    """
    return _capture({"forward": Entry(module, examples, dynamic_shapes)})


def capture_entries(entries: Mapping[str, Entry]) -> Graph:
    """Records several functions, such as a module's methods, that share weights and state."""
    if not entries or not all(isinstance(entry, Entry) for entry in entries.values()):
        raise CaptureError("entries must map each name to an ingot.Entry(function, examples)")
    return _capture(entries)


def _capture(entries: Mapping[str, Entry]) -> Graph:
    private.check_version()
    symbols: dict[str, Symbol] = {}
    signatures = {}
    for name, entry in entries.items():
        if not callable(entry.function):
            raise CaptureError(
                f"cannot capture a {type(entry.function).__name__}: it is not callable"
            )
        signatures[name] = Signature(entry.function, entry.examples, entry.dynamic_shapes, symbols)
    with _ONE_AT_A_TIME, torch.random.fork_rng(devices=[]), torch.no_grad(), without_dynamo():
        with _deep_recursion(), Progress() as progress:
            baseline = Baseline(entry.function for entry in entries.values())
            given = (item for signature in signatures.values() for item in signature.examples[0])
            memo = Memo([*baseline.tensors(), *filter(torch.is_tensor, given)])
            knowledge = Knowledge(baseline, report.supported_operators(), memo)
            tracers = [Tracer(k, entries[k].function, signatures[k]) for k in entries]
            try:
                graph = _Capture(tracers, knowledge, list(symbols.values()), progress).graph()
            finally:
                baseline.leave()
                forget_bytecode()
                location_at.cache_clear()
    report.warn_of(graph.guards)
    return graph


@contextlib.contextmanager
def _deep_recursion() -> Iterator[None]:
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, _DEEPEST_RECURSION))
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


@dataclass
class _Capture:
    tracers: list[Tracer]
    knowledge: Knowledge
    symbols: list[Symbol]
    progress: Progress
    verdicts: dict[str, report.Verdict] = field(default_factory=dict)

    def graph(self) -> Graph:
        """If the model or the compiler cannot take loops or stand-ins, it does without them."""
        knowledge = self.knowledge
        try:
            graph, is_accepted, has_loops = self._record()
        except CaptureError as first:
            if not knowledge.used_stand_ins and not knowledge.loops:
                raise
            knowledge.is_literal, knowledge.loops = True, {}
            knowledge.rolls_loops = knowledge.grows_lists = False
            try:
                return self._record()[0]
            except CaptureError:
                raise first from first.__cause__
        if not is_accepted and has_loops:
            knowledge.rolls_loops, knowledge.loops = False, {}
            with contextlib.suppress(CaptureError):
                unrolled, is_accepted, _ = self._record()
                return unrolled if is_accepted else graph
        return graph

    def _record(self) -> tuple[Graph, bool, bool]:
        explorer = Explorer(self.tracers, self.knowledge, self.progress, self._unproved)
        explorer.explore()
        for attempt in range(_MOST_CHECKS):
            recorded, guards, verdict = self._accepted(explorer, Options())
            functions = [function_of(item, explorer) for item in recorded]
            constants = list(dict.fromkeys(c for function in functions for c in function.constants))
            self.progress.show("comparing with the model")
            checker = Checker(recorded, constants, self.knowledge)
            try:
                examples = checker.check()
            except Untraced as untraced:
                if attempt == _MOST_CHECKS - 1:
                    raise untraced.error or untraced from None
                explorer.follow(untraced.calls)
                continue
            if not checker.untraced or attempt >= _MOST_ADDITIONS:
                break
            explorer.follow(checker.untraced.calls)
        text = program_text(functions, self.symbols, self.knowledge.largest)
        weights = {constant.name: as_real(constant.data) for constant in constants}
        graph = Graph(text, weights, examples, report.described(guards))
        has_loops = any(node.name == LOOP for item in recorded for node in walk(item.block))
        return graph, not verdict.error, has_loops

    def _judged(
        self, explorer: Explorer, options: Options
    ) -> tuple[list[Recorded], list[Node], report.Verdict]:
        """The functions, the guards that remain in them, and what the compiler says of them."""
        recorded = assemble(explorer, options)
        nodes = [node for item in recorded for node in walk(item.block)]
        guards = [node for node in nodes if node.name == GUARD]
        if not guards and not any(
            node.name.startswith(("ingot.", "higher_order.")) for node in nodes
        ):
            return recorded, [], report.Verdict()
        self.progress.show("asking the compiler about sizes")
        functions = [function_of(item, explorer) for item in recorded]
        text, weights = sketch(functions, self.symbols, self.knowledge.largest, guards)
        if text not in self.verdicts:
            self.verdicts[text] = report.verdict_on(Graph(text, weights, []))
        verdict = self.verdicts[text]
        if verdict.unproved is not None:
            guards = [guards[number] for number in sorted(verdict.unproved)]
        return recorded, guards, verdict

    def _accepted(
        self, explorer: Explorer, options: Options
    ) -> tuple[list[Recorded], list[Node], report.Verdict]:
        """A forced path that the compiler refuses stays a guard."""
        first = found = self._judged(explorer, options)
        if found[2].error and not options.is_draft:
            options.factors = False
            found = self._judged(explorer, options)
        if found[2].error and not options.is_draft:
            explorer.mark_examples()
        while (
            found[2].error
            and not options.is_draft
            and (blamed := _forced_sides(explorer, found[2].error, options.dropped))
        ):
            options.dropped |= blamed
            found = self._judged(explorer, options)
        return found if not found[2].error else first

    def _unproved(self, explorer: Explorer) -> set[Question]:
        _, guards, verdict = self._accepted(explorer, Options(is_draft=True))
        return set() if verdict.unproved is None else {node.question[0] for node in guards}


def _forced_sides(explorer: Explorer, error: str, dropped: set[Segment]) -> set[Segment]:
    """Those that hold a line which the error names, or else all."""
    forks = (
        s.exit
        for _, flow in explorer.flows()
        for s in flow.shape().order
        if isinstance(s.exit, Fork)
    )
    forced = {
        side
        for fork in forks
        for side in fork.sides.values()
        if side.exit and not side.is_natural and side not in dropped
        if any(other.is_natural for other in fork.sides.values())
    }
    places = set(re.findall(r"[^\s:]+:\d+", error))
    return {s for s in forced if any(str(node.location) in places for node in s.nodes)} or forced
