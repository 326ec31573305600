"""Turns a flow, which has jumps, into nested branches and loops.

A segment's code goes after that of its nearest dominator. Until then, a path that is on its way
there has a flag, and passes on the values that the segment needs.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from operator import not_
from typing import Any

from ..errors import CaptureError
from . import variables
from .control import run_cond, run_loop
from .flow import Flow, Fork, Jump, Number, Question, Return, Segment, Shape
from .guards import condition_of, guard_nodes
from .ir import COND, LOOP, Block, Location, Node, Value, identity, kind_of, reads, substituted
from .knowledge import Knowledge

END = Segment()  # where every path goes in the end, with the outputs by their numbers
Meanings = dict[Any, Any]
Ending = Callable[[Return], "tuple[list[Node], list[Any]] | None"]


@dataclass
class Way:
    """Where some paths are going."""

    is_taken: Any  # a bool, literal or not
    meanings: Meanings


Ways = dict[Segment, Way]


def branch(
    block: Block,
    pred: Value,
    sides: list[tuple[Block, Ways]],
    inside: Callable[[Any], bool],
    location: Location | None,
) -> Ways:
    """Adds an `if` whose results are what the sides' ways need from inside them."""
    arguments = {"pred": pred, "true_fn": sides[0][0], "false_fn": sides[1][0], "operands": []}
    node = Node(COND, run_cond, arguments, [], location)
    block.nodes.append(node)
    results: dict[Any, Value] = {}

    def passed(a: Any, b: Any) -> Any:
        given = [item for item in (a, b) if item is not None]
        if not given or (len({*map(identity, given)}) == 1 and not inside(given[0])):
            return given[0] if given else None
        if (key := (identity(a), identity(b))) not in results:
            node.results.append(
                results.setdefault(
                    key, Value(kind_of(given[0]), shape=getattr(given[0], "shape", None))
                )
            )
            sides[0][0].yields.append(a)
            sides[1][0].yields.append(b)
        return results[key]

    def flag(a: Any, b: Any) -> Any:
        if a is True and b is False:
            return pred
        if a is False and b is True:
            block.nodes.append(Node("torch.sym_not", not_, {"a": pred}, [Value((bool,))], location))
            return block.nodes[-1].results[0]
        return passed(a, b)

    ways, absent = {}, Way(False, {})
    targets = dict.fromkeys([*sides[0][1], *sides[1][1]])
    for target in targets:
        a, b = (side.get(target, absent) for _, side in sides)
        keys = dict.fromkeys([*a.meanings, *b.meanings])
        meanings = {key: passed(a.meanings.get(key), b.meanings.get(key)) for key in keys}
        ways[target] = Way(len(targets) == 1 or flag(a.is_taken, b.is_taken), meanings)
    return ways


class Nesting:
    def __init__(
        self,
        flow: Flow,
        knowledge: Knowledge,
        ending: Ending,
        keeps: Callable[[Segment], bool],
        is_draft: bool,
    ) -> None:
        """`ending` gives a path's last calls and outputs, or None if it cannot be served.

        A draft also has the paths that have no end yet.
        """
        self._knowledge, self._root = knowledge, flow.root
        whole = Shape(flow.root, lambda segment: [*filter(keeps, segment.successors())])
        self._ends = {
            s: end for s in whole.order if isinstance(s.exit, Return) and (end := ending(s.exit))
        }
        self._served = (
            {s for s in whole.order if s.exit or s.nodes or s.parameters} if is_draft else set()
        )
        waiting = list(self._ends)
        while waiting and not is_draft:
            if (segment := waiting.pop()) not in self._served:
                self._served.add(segment)
                waiting += whole.sources[segment]
        self._shape = Shape(flow.root, self._successors)
        self._after: dict[tuple[Segment, bool], list[Segment]] = defaultdict(list)
        self._nodes: dict[Segment, list[Node]] = {}
        self._passed: dict[Segment, list[Any]] = {}
        self._needs: dict[Segment, dict[Value, None]] = defaultdict(dict)
        self._serials: dict[Value, int] = {}
        for segment in self._shape.order:
            self._prepare(segment)
        self._find_needs()

    @property
    def is_finished(self) -> bool:
        return all(s in self._ends or self._successors(s) for s in self._shape.order)

    @property
    def is_served(self) -> bool:
        return self._root in self._served

    def _successors(self, segment: Segment) -> list[Segment]:
        return [target for target in segment.successors() if target in self._served]

    def _prepare(self, segment: Segment) -> None:
        nodes = self._nodes[segment] = []
        for node in segment.nodes:
            nodes += guard_nodes(node, node.answer) if isinstance(node, Question) else [node]
        self._passed[segment] = []
        if isinstance(way := segment.exit, Jump):
            self._passed[segment] = variables.arguments(
                way.join.template, way.moment, self._knowledge, nodes
            )
        elif segment in self._ends:
            nodes += self._ends[segment][0]
            self._passed[segment] = self._ends[segment][1]
        if segment is not self._root:
            parent = self._shape.parent[segment]
            left = [
                h for h, body in self._shape.loops.items() if parent in body and segment not in body
            ]
            if left or isinstance(self._shape.sources[segment][0].exit, Jump):
                self._after[left[0] if left else parent, bool(left)].append(segment)

    def _find_needs(self) -> None:
        """The values from earlier segments that each one uses, or that those after it do."""
        made = {
            s: {*s.parameters, *(v for node in nodes for v in node.results)}
            for s, nodes in self._nodes.items()
        }
        anywhere = set[Value]().union(*made.values())
        for segment, nodes in self._nodes.items():
            asked = [segment.exit.question.value] if isinstance(segment.exit, Fork) else []
            used = reads(
                [[list(node.arguments.values()) for node in nodes], self._passed[segment], asked]
            )
            self._needs[segment] = {
                v: None for v in used if v in anywhere and v not in made[segment]
            }
        count = -1
        while count < (count := sum(map(len, self._needs.values()))):
            for segment in reversed(self._shape.order):
                for target in self._successors(segment):
                    self._needs[segment] |= {
                        v: None for v in self._needs[target] if v not in made[segment]
                    }
        if self._needs[self._root]:
            raise CaptureError(
                "the model keeps a traced value where capture cannot see it, and uses it after "
                "a branch"
            )

    def build(self, block: Block, meanings: Meanings) -> Meanings:
        """Adds the whole flow to a block, and gives the outputs by their numbers."""
        ways = self._emit(self._root, meanings, block)
        return ways[END].meanings if END in ways else {}

    def _define(self, values: list[Value]) -> None:
        for value in values:
            self._serials.setdefault(value, len(self._serials))

    def _since(self, start: int) -> Callable[[Any], bool]:
        return lambda item: isinstance(item, Value) and self._serials.get(item, -1) >= start

    def _add(self, block: Block, nodes: list[Node], meanings: Meanings) -> None:
        for node in nodes:
            block.nodes.append(substituted(node, meanings))
            self._define(node.results)

    def _emit(self, segment: Segment, meanings: Meanings, block: Block) -> Ways:
        if segment in self._shape.loops:
            return self._follow(self._loop(segment, meanings, block), (segment, True), block)
        return self._straight(segment, meanings, block)

    def _straight(self, segment: Segment, meanings: Meanings, block: Block) -> Ways:
        self._add(block, self._nodes[segment], meanings)
        passed, way = substituted(self._passed[segment], meanings), segment.exit
        if not self._successors(segment):
            return {END: Way(True, dict(enumerate(passed)) if segment in self._ends else {})}
        if isinstance(way, Fork):
            sides = [(answer, side) for answer, side in way.sides.items() if side in self._served]
            sides.sort(key=lambda pair: pair[0] is not True)
            is_certain = way.all_answers is not None and {*way.all_answers} <= dict(sides).keys()
            ways = self._fork(segment, way.question, sides, meanings, block, is_certain)
        else:
            assert isinstance(way, Jump)
            ways = self._towards(way.join.body, meanings, passed)
        return self._follow(ways, (segment, False), block)

    def _towards(self, target: Segment, meanings: Meanings, passed: list[Any]) -> Ways:
        needed = {value: meanings.get(value, value) for value in self._needs[target]}
        return {target: Way(True, needed | dict(zip(target.parameters, passed, strict=False)))}

    def _fork(
        self,
        source: Segment,
        question: Question,
        sides: list[tuple[Number, Segment]],
        meanings: Meanings,
        block: Block,
        is_certain: bool = False,
    ) -> Ways:
        (answer, side), rest = sides[0], sides[1:]
        if not rest:
            self._add(block, [] if is_certain else guard_nodes(question, answer), meanings)
            return self._side(source, side, meanings, block)
        nodes: list[Node] = []
        pred, expected = condition_of(question, answer, nodes)
        self._add(block, nodes, meanings)
        start, blocks = len(self._serials), (Block(), Block())
        first = self._side(source, side, meanings, blocks[0])
        second = self._fork(
            source, question, rest, meanings, blocks[1], is_certain or isinstance(answer, bool)
        )
        both = [(blocks[0], first), (blocks[1], second)]
        return self._branch(
            block,
            meanings.get(pred, pred),
            both if expected else both[::-1],
            start,
            question.location,
        )

    def _side(self, source: Segment, side: Segment, meanings: Meanings, block: Block) -> Ways:
        if any(source in body and side not in body for body in self._shape.loops.values()):
            return self._towards(side, meanings, [])
        return self._emit(side, meanings, block)

    def _branch(
        self,
        block: Block,
        pred: Any,
        sides: list[tuple[Block, Ways]],
        start: int,
        location: Location | None,
    ) -> Ways:
        first = len(block.nodes)
        ways = branch(block, pred, sides, self._since(start), location)
        for node in block.nodes[first:]:
            self._define(node.results)
        return ways

    def _follow(self, ways: Ways, place: tuple[Segment, bool], block: Block) -> Ways:
        """Adds the segments that have waited for this place, each for the paths that go there."""
        for target in self._after[place]:
            way = ways.pop(target)
            if not ways:
                ways = self._emit(target, way.meanings, block)
                continue
            if len(ways) == 1:
                next(iter(ways.values())).is_taken = True
            start, taken = len(self._serials), Block()
            sides = [(taken, self._emit(target, way.meanings, taken)), (Block(), ways)]
            ways = self._branch(block, way.is_taken, sides, start, self._location(target))
        return ways

    def _location(self, segment: Segment) -> Location | None:
        return next((node.location for node in self._nodes[segment] if node.location), None)

    def _loop(self, head: Segment, meanings: Meanings, block: Block) -> Ways:
        start, body = len(self._serials), Block(list(head.parameters))
        self._define(head.parameters)
        inner = {key: item for key, item in meanings.items() if key not in head.parameters}
        ways = self._straight(head, inner, body)
        again = ways.pop(head)
        body.yields = [again.is_taken, *(again.meanings[value] for value in head.parameters)]
        jump = self._shape.sources[head][0].exit
        assert isinstance(jump, Jump)
        names = [self._knowledge.paths.name(v.paths[0]) for v in jump.join.template.parameters]
        arguments = {
            "carried": [meanings[value] for value in head.parameters],
            "names": names,
            "body": body,
        }
        node = Node(LOOP, run_loop, arguments, [], jump.join.location)
        node.observed = self._knowledge.passes.get(jump.join.template.place, 1)
        block.nodes.append(node)
        results: dict[Value, Value] = {}
        is_inside = self._since(start)

        def passed(item: Any) -> Any:
            if is_inside(item) and item not in results:
                node.results.append(results.setdefault(item, Value(item.kind)))
                body.yields.append(item)
            return results[item] if is_inside(item) else item

        for way in ways.values():
            way.meanings = {key: passed(item) for key, item in way.meanings.items()}
            way.is_taken = len(ways) == 1 or passed(way.is_taken)
        self._define(node.results)
        return ways
