"""Finds the paths that combine the examples' outcomes in new ways.

Each outcome of a guard needs only one example. But what one branch does can depend on an earlier
one, through a Python variable, so a combination is never assumed. It is traced: an example is run
again with some of its guards given the outcome that another example had there.
"""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from .ir import Dependence, Node
from .symbolic import Number
from .tracing import Trace, Tracer

_MOST_TO_ENUMERATE = 32  # Beyond this many paths, only those one step from an example are traced.
_MOST_NEIGHBOURS = 128


@dataclass
class Paths:
    """The traces to merge."""

    examples: list[Trace]
    combinations: list[Trace]
    is_complete: bool  # every combination of the outcomes seen is here
    has_pairs: bool  # at least every pair of them is


def _questions(trace: Trace) -> Iterator[tuple[Any, Node]]:
    """A line that tests data is one question in any iteration. One that tests sizes is not."""
    seen: Counter[int] = Counter()
    for node in trace.decisions:
        seen[node.site] += 1
        is_data = node.arguments["value"].dependence == Dependence.DATA
        yield (node.site, type(node.outcome), 0 if is_data else seen[node.site]), node


def _outcomes(trace: Trace) -> tuple[Any, ...]:
    return tuple(node.outcome for node in trace.decisions)


def explore(tracer: Tracer, examples: list[Trace]) -> Paths:
    answers: dict[Any, dict[Number, None]] = defaultdict(dict)
    for trace in examples:
        for question, node in _questions(trace):
            assert node.outcome is not None
            answers[question][node.outcome] = None
            if node.has_both_ways:
                answers[question][not node.outcome] = None
    taken: set[tuple[Any, ...]] = set()

    def departures(trace: Trace) -> list[tuple[Trace, tuple[Any, ...]]]:
        outcomes = _outcomes(trace)
        first = 0 if tracer.knowledge.started is None else 1
        return [
            (trace, (*outcomes[:position], answer))
            for position, (question, node) in enumerate(_questions(trace))
            for answer in answers.get(question, ())
            if answer != node.outcome and position >= first
        ]

    def take(trace: Trace) -> None:
        outcomes = _outcomes(trace)
        if any(len(found) > 1 for found in answers.values()):
            taken.update(outcomes[: length + 1] for length in range(len(outcomes)))

    for trace in examples:
        take(trace)
    waiting = deque(item for trace in examples for item in departures(trace))
    changed = {path for trace in examples for path in trace.changes} | {*tracer.knowledge.rebound}
    neighbours = len(waiting)
    if sum(plan not in taken for _, plan in waiting) > _MOST_NEIGHBOURS:
        return Paths(examples, [], is_complete=False, has_pairs=False)
    known, found = {_outcomes(trace) for trace in examples}, list[Trace]()
    while waiting and (neighbours > 0 or len(known) < _MOST_TO_ENUMERATE):
        source, plan = waiting.popleft()
        neighbours -= 1
        # A neighbour goes on as its own example does, so it is new even if its start is not.
        if plan in taken and (neighbours < 0 or len(source.decisions) == len(plan)):
            continue
        trace = tracer.trace(source.example, source.is_warm, plan)
        if trace.structure is None or not trace.changes.keys() <= changed:
            _cut(trace, len(plan))
            if plan in taken:
                continue
        if _outcomes(trace) not in known:
            known.add(_outcomes(trace))
            found.append(trace)
            take(trace)
            waiting.extend(departures(trace))
    is_complete = all(plan in taken for _, plan in waiting)
    return Paths(examples, found, is_complete, has_pairs=True)


def _cut(trace: Trace, length: int) -> None:
    """Ends a path at its last forced guard, if it failed or set attributes that no example did."""
    trace.structure = None
    del trace.decisions[length:]
    nodes = trace.block.nodes
    del nodes[nodes.index(trace.decisions[-1]) + 1 :]
    nodes.append(Node("failed", None, {}, []))
