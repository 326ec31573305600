"""One run's way through a flow.

Where the flow already has the path, the run follows it in step and makes the same values again.
Past that it extends the flow, until it ends or comes to a moment whose future is known.
"""

from __future__ import annotations

import dataclasses
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

from . import variables
from .flow import Flow, Fork, Join, Jump, Mark, Number, Question, Return, Segment, Shape, Witness
from .ir import Block, Node, Slot, Value
from .stops import DeadEnd, Failure, Mismatch, Stop

if TYPE_CHECKING:
    from .knowledge import Knowledge
    from .moments import View
    from .variables import Template

_MOST_FORCED_VISITS = 64  # of one fork in the source, on a path that no input is known to take
_LONGEST_DETOUR = 20  # How many times longer than any example a forced path may get.
_LONGEST_DRY_RUN = 5000  # calls
_MOST_MARKS = 6  # of one place in one segment: a loop settles by then, or never
_LARGE_MODEL = 500  # calls
_FEW_PATHS = 4
_MOST_WITNESSES = 3


class Route:
    def __init__(
        self, knowledge: Knowledge, flow: Flow, witness: Witness, target: Segment | None
    ) -> None:
        """With no target, the run takes its own course from start to end."""
        self.knowledge, self.flow, self.witness, self.target = knowledge, flow, witness, target
        self.is_whole = target is None
        self.is_forced = not (witness.start.is_natural and witness.is_given)
        self.is_strained = False  # its tensors' real sizes contradict an answer
        self.is_dry = False  # the flow is void, and the run goes on only to learn more
        self.stop: Stop | None = None
        self.passed: list[Node] = []
        self.visits: Counter[Any] = Counter()  # of forks by site, and of joins by place
        self.on_arrival: Callable[[], None] = lambda: None
        self._history: list[tuple[Fork, Number]] = []
        self._plan: dict[Fork, deque[Number]] = defaultdict(deque)
        for fork, answer in witness.history:
            self._plan[fork].append(answer)
        self._distances = flow.shape().distances_to(target) if target else {}
        self._enter(flow.root)

    def _enter(self, segment: Segment) -> None:
        self.segment, self._nodes, self._values = segment, 0, 0
        self._offers: Counter[Any] = Counter()
        segment.is_natural |= not self.is_forced
        if segment is self.target:
            self.target = None
        self.on_arrival()

    def position(self) -> tuple[Segment, int]:
        return self.segment, self._nodes

    @property
    def is_extending(self) -> bool:
        return (
            self.segment.exit is None and self._nodes == len(self.segment.nodes) and not self.is_dry
        )

    def end(self, stop: Stop) -> NoReturn:
        self.stop = self.stop or stop
        raise self.stop

    def fail(self) -> NoReturn:
        self.end(Failure())

    def mismatch(self) -> NoReturn:
        self.end(Mismatch())

    def adopt(self, value: Value) -> Value:
        """The value that earlier runs made at this point, if there was one."""
        if self.is_dry:
            return value
        known = self.segment.values
        if self._values == len(known):
            known.append(value)
        elif known[self._values].kind != value.kind:
            self.mismatch()
        self._values += 1
        return known[self._values - 1]

    def add(self, node: Node) -> None:
        self.passed.append(node)
        if self.is_forced and len(self.passed) > _LONGEST_DETOUR * (
            self.knowledge.longest_run + 500
        ):
            self.fail()
        if self.is_extending:
            self.segment.nodes.append(node)
        elif not self.is_dry and not _is_same(self._expected(), node):
            self.mismatch()
        self._nodes += 1

    def _expected(self) -> Any:
        nodes = self.segment.nodes
        return nodes[self._nodes] if self._nodes < len(nodes) else self.segment.exit

    def ask(self, question: Question, is_fork: bool) -> Number:
        """The answer to go on with."""
        if self.is_dry:
            if len(self.passed) > _LONGEST_DRY_RUN:
                self.end(Stop())
            return question.answer
        known = self._expected()
        asked = known.question if isinstance(known, Fork) else known
        if known and not (
            isinstance(asked, Question)
            and (asked.site, asked.value) == (question.site, question.value)
        ):
            self.mismatch()
        if isinstance(known, Question):
            if _is_equal(known.answer, question.answer) or not self.is_whole:
                self._nodes += 1
                return self._obey(question, known.answer)
            self.knowledge.forks.add(question.site)
            self.flow.cut(self.segment, self._nodes, self._values)
            self.segment.exit = known = Fork(known, self.segment.witnesses[-1])
            known.side(known.question.answer)
        elif known is None and not is_fork:
            question.values_before = self._values
            self.segment.nodes.append(question)
            self._nodes += 1
            return question.answer
        elif known is None:
            self.segment.exit = known = Fork(question, self._here())
        return self._take(known, question)

    def _here(self) -> Witness:
        return dataclasses.replace(self.witness, history=tuple(self._history))

    def _obey(self, question: Question, answer: Number) -> Number:
        if not _is_equal(answer, question.answer):
            if not question.can_force:
                self.fail()
            self.is_forced = True
            self.is_strained |= not question.value.is_read
        return answer

    def _take(self, fork: Fork, question: Question) -> Number:
        answer = self._steer(fork, question.answer) if self.target else question.answer
        self._obey(question, answer)
        self.visits[question.site] += 1
        if (
            self.is_forced
            and not self.target
            and self.visits[question.site] > max(_MOST_FORCED_VISITS, self.knowledge.most_visits)
        ):
            self.fail()
        self._history.append((fork, answer))
        if answer not in fork.sides:
            fork.sides[answer] = Segment([self._here()])
        if not self.is_forced:
            self.knowledge.note_answer(question, self.visits[question.site])
        for side in fork.sides.values() if self.is_whole else ():
            is_new = all(witness.call is not self.witness.call for witness in side.witnesses)
            if side.exit is None and is_new and len(side.witnesses) < _MOST_WITNESSES:
                side.witnesses.append(
                    dataclasses.replace(self.witness, history=tuple(self._history[:-1]))
                )
        side = fork.sides[answer]
        if self.is_whole and side.exit is None:
            side.witnesses.insert(side.tried, self._here())
        self._enter(side)
        return answer

    def _steer(self, fork: Fork, natural: Number) -> Number:
        """As the witness went, while that leads to the target. Otherwise the shortest way."""
        ways = {a: self._distances[s] for a, s in fork.sides.items() if s in self._distances}
        if self._plan[fork] and (planned := self._plan[fork].popleft()) in ways:
            return planned
        if not ways:
            self.fail()
        is_first = all(fork is not other for other, _ in self._history)
        if natural in ways and is_first and min(ways.values()) > 0:
            return natural
        return min(ways, key=lambda answer: (ways[answer], answer != natural))

    def offer(self, activation: Any, place: Any, look: Callable[[bool], View]) -> None:
        """The run is at a place where paths may meet. `look` asks whether the leaves matter."""
        if self.is_dry or self.stop:
            return
        key = activation, place
        self._offers[key] += 1
        when, way = (self._nodes, key, self._offers[key]), self.segment.exit
        is_jump = isinstance(way, Jump) and way.when == when
        if not is_jump and not (self.is_extending and self._offers[key] <= _MOST_MARKS):
            return
        if isinstance(way, Jump) and not self.is_whole and not way.join.template.grown:
            view = look(False)  # Its leaves fitted before, and this run has been the same.
            if view.moment.form == way.moment.form:
                self._bind(way.join, view)
                return
        if self.knowledge.baseline.find_changes():
            self.start_over()
            return
        view = look(True)
        view.recorder.check_hidden_state()
        if isinstance(way, Jump):
            if self._meet(way.join, key, when, view):
                return
            self.flow.cut(self.segment, self._nodes, self._values)
            self.target = None
        meetings = self.flow.meetings[key]
        for meeting in sorted(meetings, key=lambda meeting: isinstance(meeting, Mark)):
            if self._meet(meeting, key, when, view):
                return
        meetings.append(Mark(self.segment, when, self._values, view.moment))

    def _meet(self, meeting: Mark | Join, key: Any, when: Any, view: View) -> bool:
        is_join = isinstance(meeting, Join)
        moments = meeting.moments if isinstance(meeting, Join) else [meeting.moment]
        target = meeting.body if isinstance(meeting, Join) else meeting.segment
        if moments[0].form != view.moment.form:
            return False
        if isinstance(meeting, Mark) and (target, meeting.when[0]) == self.position():
            return False  # Nothing was recorded in between.
        template = variables.unify([*moments, view.moment], key[1], self.knowledge)
        if template is None:
            return False
        if isinstance(meeting, Join) and template == meeting.template and self.segment.exit:
            self._bind(meeting, view)
            return True
        if self.is_forced and not is_join and variables.enlarges_a_table(moments[0], view.moment):
            self.end(DeadEnd())
        shape = self.flow.shape()
        if not shape.allows(self.segment, target):
            return False
        is_loop = shape.dominates(target, self.segment)
        if not is_loop and self._is_better_apart(shape, target, template):
            return False
        if isinstance(meeting, Mark):
            self.flow.cut(target, meeting.when[0], meeting.values)
            body = Segment(target.witnesses[target.tried :], is_natural=target.is_natural)
            join = Join(moments, template, body, view.location())
            target.exit = Jump(meeting.when, join, meeting.moment)
            self.flow.meetings[key].append(join)
        else:
            join = meeting
        is_new = not is_join or template != join.template
        if not (is_loop and is_new):
            self.segment.exit = Jump(when, join, view.moment)
        if is_new:
            join.moments, join.template = [*moments, view.moment], template
            join.body.parameters, join.body.tried = [], 0
            self.flow.cut(join.body)
        if (
            not is_loop
            and (is_new or join.body.has_failed)
            and len(join.body.witnesses) < 2 * _MOST_WITNESSES
        ):
            join.body.witnesses.append(self._here())
        if is_new and (is_loop or self.is_strained) or not (is_new or self.is_whole):
            self.end(Stop())
        self.target = None
        self._bind(join, view)
        return True

    def _is_better_apart(self, shape: Shape, target: Segment, template: Template) -> bool:
        """A size that leaves a branch is a new unknown. The compiler loses what it had proved, such
        as that a padded length is a multiple, and in a large model that costs more than copies."""
        if self.knowledge.longest_run < _LARGE_MODEL or self.knowledge.loops:
            return False
        common = self.segment
        while not shape.dominates(common, target):
            common = shape.parent[common]
        is_on_sizes = isinstance(common.exit, Fork) and not common.exit.question.value.is_read
        paths = sum(isinstance(segment.exit, Return) for segment in shape.order)
        is_resized = any(variable.is_dynamic for variable in template.parameters)
        return is_on_sizes and is_resized and paths < _FEW_PATHS

    def _bind(self, join: Join, view: View) -> None:
        self._enter(join.body)
        join.body.parameters = [value for value, _ in variables.bind(join.template, view)]
        self.visits[join.template.place] += 1
        if not self.is_forced:
            passes, place = self.knowledge.passes, join.template.place
            passes[place] = max(passes.get(place, 0), self.visits[place])
        view.recorder.forget_answers()

    def redo(self, segment: Segment) -> None:
        """What was recorded from this segment on would be recorded otherwise now."""
        if not self.is_dry or segment in self.flow.shape().rank:
            self.flow.cut(segment)
        self._give_up()

    def start_over(self) -> None:
        """Something that every earlier run took for granted has turned out to be false."""
        self.knowledge.facts += 1
        self._give_up()

    def _give_up(self) -> None:
        if self.is_forced or not self.is_whole:
            self.end(Stop())
        self.is_dry = True

    def demote(self, slots: frozenset[Slot]) -> None:
        """Some variables must be plain leaves again, although their paths then stay apart."""
        if new := slots - self.knowledge.demoted:
            self.knowledge.demoted |= new
            places = {place for place, _ in new}
            self.knowledge.facts += not places.isdisjoint(
                (variables.BETWEEN_CALLS, variables.LISTED)
            )
            self.flow.part(places)
            self.end(Stop())
        shape = self.flow.shape()
        self.flow.part({place for place, _ in slots})
        if len(self.flow.shape().order) < len(shape.order):  # It was joined before that was known.
            self.end(Stop())


def _is_equal(a: Number, b: Number) -> bool:
    return a == b or (a != a and b != b)


def _is_same(known: Any, node: Node) -> bool:
    if not isinstance(known, Node) or (known.site, known.results) != (node.site, node.results):
        return False
    if known.name != node.name:
        return known.name == "ingot.external"
    if known.arguments == node.arguments:
        return True
    pairs = zip(known.arguments.values(), node.arguments.values(), strict=False)
    return all(isinstance(a, Block) or a == b or "nan" in repr(a) for a, b in pairs)
