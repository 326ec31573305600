"""All the paths through one function that have been traced, as a graph of straight segments.

A segment ends at a fork, at a jump to a place where paths meet, or at the function's end. One that
has no end yet is traced by running its witness again.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from .ir import Location, Node, Value

if TYPE_CHECKING:
    from .moments import Moment
    from .state import Form, Start
    from .variables import Template

Number = bool | int | float


@dataclass(eq=False)
class Question:
    """Python needed the value of a traced number. In a segment, it had only one answer."""

    value: Value
    answer: Number
    site: int
    location: Location | None
    can_force: bool = True  # false if the real value is used, whatever the answer
    others: tuple[Number, ...] = ()  # answers to try without an example
    counts_up: bool = False  # an index: try 0, 1, ... until one is out of range
    values_before: int = 0  # in its segment


@dataclass(frozen=True)
class Witness:
    """A way to get somewhere: a call, and the answers at the forks on the way."""

    start: Start
    call: list[Any]  # flat arguments
    history: tuple[tuple[Fork, Number], ...] = ()
    is_given: bool = True  # the call is one of the user's


@dataclass(eq=False)
class Segment:
    witnesses: list[Witness] = field(default_factory=list)
    tried: int = 0  # how many of them failed
    parameters: list[Value] = field(default_factory=list)
    nodes: list[Node | Question] = field(default_factory=list)
    values: list[Value] = field(default_factory=list)  # in the order of making, for later runs
    exit: Fork | Jump | Return | None = None
    is_natural: bool = False  # some input has come here with no answer forced

    @property
    def has_failed(self) -> bool:
        return self.exit is None and self.tried >= len(self.witnesses)

    def successors(self) -> list[Segment]:
        if isinstance(self.exit, Fork):
            return list(self.exit.sides.values())
        return [self.exit.join.body] if isinstance(self.exit, Jump) else []


@dataclass(eq=False)
class Fork:
    question: Question
    witness: Witness
    sides: dict[Number, Segment] = field(default_factory=dict)
    few_answers: list[Number] | None = None  # once sizing.py has been asked
    all_answers: list[Number] | None = None

    def side(self, answer: Number) -> Segment:
        if answer not in self.sides:
            self.sides[answer] = Segment([self.witness])
        return self.sides[answer]


@dataclass(eq=False)
class Mark:
    """A moment in the middle of a segment, which another path may come to."""

    segment: Segment
    when: tuple[Any, ...]  # starts with the number of nodes before it
    values: int
    moment: Moment


@dataclass(eq=False)
class Join:
    moments: list[Moment]
    template: Template
    body: Segment
    location: Location | None


@dataclass(eq=False)
class Jump:
    when: tuple[Any, ...]
    join: Join
    moment: Moment


@dataclass(eq=False)
class Return:
    result: Any  # as results.described() gives it
    form: Form
    moment: Moment


class Shape:
    """The order, dominators and loops of the segments that can be reached."""

    def __init__(self, root: Segment, successors: Callable[[Segment], list[Segment]]) -> None:
        self.order: list[Segment] = []  # each comes before all that it leads to, but for loops
        self.sources: dict[Segment, list[Segment]] = {root: []}

        def visit(segment: Segment) -> None:
            for target in reversed(successors(segment)):
                if target in self.sources:
                    self.sources[target].append(segment)
                else:
                    self.sources[target] = [segment]
                    visit(target)
            self.order.append(segment)

        visit(root)
        self.order.reverse()
        self.rank = {segment: k for k, segment in enumerate(self.order)}

    @functools.cached_property
    def parent(self) -> dict[Segment, Segment]:
        """Each segment's nearest dominator."""
        parent, rank = dict[Segment, Segment](), self.rank
        for segment in self.order[1:]:
            common, *others = (s for s in self.sources[segment] if rank[s] < rank[segment])
            for other in others:
                while common is not other:
                    if rank[common] > rank[other]:
                        common = parent[common]
                    else:
                        other = parent[other]
            parent[segment] = common
        return parent

    @functools.cached_property
    def loops(self) -> dict[Segment, set[Segment]]:
        """By head, outer ones first."""
        loops = {}
        for head in (segment for segment in self.order if len(self.sources[segment]) > 1):
            if later := [s for s in self.sources[head] if self.rank[s] >= self.rank[head]]:
                body = loops[head] = {head}
                while later:
                    if (inside := later.pop()) not in body:
                        body.add(inside)
                        later += self.sources[inside]
        return loops

    def dominates(self, first: Segment, second: Segment) -> bool:
        while self.rank[second] > self.rank[first]:
            second = self.parent[second]
        return second is first

    def distances_to(self, target: Segment, through_loops: bool = True) -> dict[Segment, int]:
        distances, waiting = {target: 0}, [target]
        for segment in waiting:
            for source in self.sources.get(segment, ()):
                is_back = self.rank[source] >= self.rank[segment]
                if source not in distances and (through_loops or not is_back):
                    distances[source] = distances[segment] + 1
                    waiting.append(source)
        return distances

    def allows(self, source: Segment, target: Segment) -> bool:
        """Whether, with a jump between them, every loop is still entered at its head only."""
        if self.dominates(target, source):
            return True
        heads = (head for head, body in self.loops.items() if target in body and head is not target)
        is_inside = all(self.dominates(head, source) for head in heads)
        return is_inside and target not in self.distances_to(source, through_loops=False)


class Flow:
    def __init__(self, witnesses: list[Witness]) -> None:
        self.root = Segment(witnesses)
        self.untried = list(witnesses)  # calls that have yet to run from start to end
        self.meetings: dict[Any, list[Mark | Join]] = defaultdict(list)

    def shape(self) -> Shape:
        return Shape(self.root, Segment.successors)

    def has_an_end(self) -> bool:
        return any(isinstance(segment.exit, Return) for segment in self.shape().order)

    def cut(self, segment: Segment, nodes: int = 0, values: int | None = None) -> None:
        """Forgets all that follows a point of a segment."""
        del segment.nodes[nodes:]
        del segment.values[len(segment.parameters) if values is None else values :]
        segment.exit = None
        left = self.shape().rank if self.meetings else {}

        def is_left(meeting: Mark | Join) -> bool:
            if isinstance(meeting, Join):
                return meeting.body in left
            return meeting.segment in left and (
                meeting.segment is not segment or meeting.when[0] < nodes
            )

        for meetings in self.meetings.values():
            meetings[:] = filter(is_left, meetings)

    def part(self, places: set[Any]) -> None:
        """Undoes the joins at some places."""
        for segment in self.shape().order:
            if isinstance(segment.exit, Jump) and segment.exit.join.template.place in places:
                self.cut(segment, len(segment.nodes), len(segment.values))
