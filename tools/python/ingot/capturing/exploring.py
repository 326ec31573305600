"""Decides what to run next, until every path that can be traced has been.

The examples run first. Then each side of a fork that none of them took is traced by running one
again with that answer forced. The earliest comes first, because a join discards what followed it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

from ..errors import CaptureError
from . import sizing
from .flow import Flow, Fork, Number, Question, Segment, Witness
from .knowledge import Knowledge
from .progress import Progress
from .route import Route
from .stack import message_at
from .state import Form, Start, States
from .stops import DeadEnd, Failure, Mismatch
from .tracing import Fault, Tracer, explained

_MOST_RUNS = 5000
_MOST_FORCED_RUNS = 1000
_MOST_FORCED_CALLS = 250_000  # made in all forced runs: about a minute
_MOST_GROWTH = 4  # How much larger than the examples' runs together a flow may get by forcing.
_SMALL_FLOW = 4000  # calls
_MOST_CHOICES = 64  # of one index
_MOST_MISMATCHES = 3
_RUNS_BETWEEN_ASKING = 8

Call = tuple[Tracer, list[object]]


class Explorer:
    def __init__(
        self,
        tracers: list[Tracer],
        knowledge: Knowledge,
        progress: Progress,
        ask: Callable[[Explorer], set[Question]],
    ) -> None:
        """`ask` gives the questions to which the compiler cannot prove the answer."""
        self.tracers, self.knowledge, self.progress, self._ask = tracers, knowledge, progress, ask
        self.states = States(knowledge)
        self._facts = knowledge.facts
        self._errors: dict[str, CaptureError] = {}
        self._asked: set[int] = set()  # sites
        self._runs = self._forced_runs = self._forced_calls = self._mismatches = 0
        self._last_asked = -_RUNS_BETWEEN_ASKING

    def flows(self) -> Iterator[tuple[Tracer, Flow]]:
        for form in self.states.reachable():
            for tracer in self.tracers:
                yield tracer, self._flow(form, tracer)

    def _flow(self, form: Form, tracer: Tracer) -> Flow:
        if tracer.name not in form.flows:
            form.flows[tracer.name] = Flow(
                [Witness(form.start, call) for call in tracer.signature.examples]
            )
        return form.flows[tracer.name]

    def explore(self) -> None:
        retried: list[Flow] = []
        while (
            self._try_an_example()
            or self._ask_compiler(is_last=False)
            or self._extend()
            or self._ask_compiler(is_last=True)
            or self._retry_examples(retried)
        ):
            pass
        for tracer in self.tracers:
            if not self._has_an_end(tracer):
                raise self._errors.get(tracer.name) or CaptureError(
                    "no path through the model could be traced"
                )

    def _has_an_end(self, tracer: Tracer) -> bool:
        return any(owner is tracer and flow.has_an_end() for owner, flow in self.flows())

    def _retry_examples(self, retried: list[Flow]) -> bool:
        """A join discards what followed it, and the runs that were to trace that again may fail."""
        for tracer, flow in self.flows():
            is_settled = tracer.name in self._errors or self._has_an_end(tracer)
            if not is_settled and flow not in retried:
                retried.append(flow)
                start = flow.root.witnesses[0].start
                flow.untried = [Witness(start, call) for call in tracer.signature.examples]
                return True
        return False

    def follow(self, calls: list[Call]) -> None:
        """Traces the paths that some calls in a row take, as far as the model accepts them."""
        facts = None
        while facts != self.knowledge.facts:
            facts, start = self.knowledge.facts, self.states.forms[0].start
            for tracer, call in calls:
                end: Start | BaseException | None = None
                while end is None and facts == self.knowledge.facts:
                    end = self._run(
                        tracer,
                        self._flow(start.form, tracer),
                        Witness(start, call, (), any(call is x for x in tracer.signature.examples)),
                        None,
                    )
                if not isinstance(end, Start):
                    break
                start = end
        self.explore()

    def mark_examples(self) -> None:
        """Runs them again, since parts of their paths may have been traced by forced runs."""
        for _, flow in self.flows():
            flow.untried = [witness for witness in flow.root.witnesses if witness.start.is_natural]
        self.explore()

    def _try_an_example(self) -> bool:
        for tracer, flow in self.flows():
            if flow.untried:
                witness = flow.untried[0]
                end = self._run(tracer, flow, witness, None)
                if isinstance(end, BaseException):
                    self._note_error(tracer, witness, end)
                if end is not None:
                    del flow.untried[0]
                return True
        return False

    def _note_error(self, tracer: Tracer, witness: Witness, error: BaseException) -> None:
        """An example may fail in some state, as when one entry must be called before another."""
        numbers = {id(call): number for number, call in enumerate(tracer.signature.examples)}
        found = explained(error, numbers[id(witness.call)])
        is_first = len(self.tracers) == 1 and witness.start is self.states.forms[0].start
        if is_first or (found is error and witness.start.is_natural):
            raise found
        self._errors.setdefault(tracer.name, found)

    def _extend(self) -> bool:
        for tracer, flow in self.flows():
            order = flow.shape().order
            size = sum(len(segment.nodes) for segment in order)
            is_spent = (
                self._forced_runs > _MOST_FORCED_RUNS or self._forced_calls > _MOST_FORCED_CALLS
            )
            is_spent |= (
                size
                > _MOST_GROWTH * len(tracer.signature.examples) * self.knowledge.longest_run
                + _SMALL_FLOW
            )
            for segment in order:
                if isinstance(segment.exit, Fork) and not is_spent:
                    sides = [
                        self._side(tracer, segment.exit, answer)
                        for answer in self._answers(tracer, segment.exit)
                    ]
                else:
                    sides = []
                for target in (segment, *sides):
                    if target.exit is None and not target.has_failed:
                        self._run(tracer, flow, target.witnesses[target.tried], target)
                        return True
        return False

    def _side(self, tracer: Tracer, fork: Fork, answer: Number) -> Segment:
        if answer not in fork.sides and not fork.question.value.is_read:
            fork.sides[answer] = Segment(
                sizing.witnesses(tracer.signature, fork.question, answer, fork.witness)
            )
        return fork.side(answer)

    def _answers(self, tracer: Tracer, fork: Fork) -> Iterator[Number]:
        """Those that are worth tracing."""
        question = fork.question
        yield from question.others
        if fork.few_answers is None:
            fork.few_answers = sizing.few_answers(tracer.signature, question, fork.witness)
            fork.all_answers = sizing.all_answers(tracer.signature, question, fork.witness)
        yield from fork.few_answers
        if question.can_force and not isinstance(question.answer, bool):
            yield from self.knowledge.answers.get(question.site, ())
        for index in range(_MOST_CHOICES) if question.counts_up else ():
            yield index
            side = fork.sides.get(index)
            if side is None or (side.exit is None and index > question.answer):
                break

    def _ask_compiler(self, is_last: bool) -> bool:
        """Most questions about sizes have only one answer. The rest become forks."""
        waiting = [
            (flow, segment, position, node)
            for tracer, flow in self.flows()
            for segment in flow.shape().order
            for position, node in enumerate(segment.nodes)
            if isinstance(node, Question)
            and (
                node.others
                or node.counts_up
                or sizing.few_answers(tracer.signature, node, flow.root.witnesses[0])
            )
        ]
        sites = {question.site for *_, question in waiting}
        is_due = self._runs >= self._last_asked + _RUNS_BETWEEN_ASKING and sites - self._asked
        if not (waiting and (is_last or is_due)):
            return False
        self._asked, self._last_asked = self._asked | sites, self._runs
        unproved = self._ask(self)
        found = [entry for entry in waiting if entry[3] in unproved]
        for flow, segment, position, question in reversed(found):
            self.knowledge.forks.add(question.site)
            flow.cut(segment, position, question.values_before)
        return bool(found)

    def _run(
        self, tracer: Tracer, flow: Flow, witness: Witness, target: Segment | None
    ) -> Start | BaseException | None:
        """What the call left, what it raised, or None if it was stopped."""
        knowledge, route = self.knowledge, Route(self.knowledge, flow, witness, target)
        self._runs += 1
        if self._runs > _MOST_RUNS:
            raise CaptureError(f"the model's paths were not all found in {_MOST_RUNS} runs")
        self.progress.show(f"tracing {tracer.name}, run {self._runs}")
        end: Start | BaseException | None = None
        try:
            end = tracer.run(route, self.states)
        except Fault as fault:
            assert fault.__cause__
            raise fault.__cause__ from None
        except Mismatch:
            self._note_mismatch(route)
        except (Failure, Exception) as error:
            end, failed = error, route.target or route.segment
            if failed.exit is None:
                failed.tried = len(failed.witnesses) if type(error) is DeadEnd else failed.tried + 1
                flow.cut(failed)
        if isinstance(end, Start) and route.target:  # It ended without getting there.
            route.target.tried += 1
        if route.is_forced:
            self._forced_runs += 1
            self._forced_calls += len(route.passed)
        else:
            knowledge.longest_run = max(knowledge.longest_run, len(route.passed))
        if knowledge.facts != self._facts:
            self._facts, self.states, self._errors = knowledge.facts, States(knowledge), {}
            self._forced_runs = self._forced_calls = 0
            self._asked, self._last_asked = set(), -_RUNS_BETWEEN_ASKING
            return None
        return end

    def _note_mismatch(self, route: Route) -> None:
        """A library's own cache may explain it once or twice."""
        self.knowledge.facts += 1
        self._mismatches += 1
        if self._mismatches > _MOST_MISMATCHES:
            place = route.passed[-1].location if route.passed else None
            raise CaptureError(
                message_at(
                    place,
                    "runs differ here for no reason that capture can see, such as Python's own "
                    "random numbers",
                )
            )
