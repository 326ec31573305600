"""Merges traces into one block, with an `if` wherever they part at a guard.

The traces are walked in step. After a fork they rejoin at the first call that all of them make,
and a value that differs between the branches becomes a result of the `if`. If that turns out to be
impossible, because the traces differ again or a value exists on one side only, the merge starts
over with that fork held open for longer. A fork that never closes is always right.
"""

from __future__ import annotations

import dataclasses
import operator
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

from ..errors import CaptureError
from . import stack
from .control import run_cond
from .ir import COND, GUARD, Block, Location, Node, Value, map_leaves, prune, walk
from .paths import Paths

_MOST_ATTEMPTS = 200
_MOST_GROWTH = 4  # How much larger than the examples' traces together the result may be.
# A size that leaves an `if` is a new unknown, which costs the compiler what it had proved. Up to
# this many paths, it is better to keep them apart.
_FEW_PATHS = 4

Cursors = dict[int, int]  # a position in each of some traces


class _Conflict(Exception):
    def __init__(self, scope: _Scope, cursors: Cursors, location: Location | None) -> None:
        self.scope, self.cursors, self.location = scope, cursors, location


@dataclass(eq=False)
class _Scope:
    block: Block
    parent: _Scope | None
    forks: list[_Fork]  # the closed ones whose results are in scope
    settled: set[Node] = field(default_factory=set)  # guards whose outcome is certain here

    def child(self) -> _Scope:
        return _Scope(Block(), self, list(self.forks), set(self.settled))

    def sees(self, other: _Scope) -> bool:
        return other is self or (self.parent is not None and self.parent.sees(other))


@dataclass(eq=False)
class _Fork:
    key: Any
    node: Node
    scope: _Scope
    sides: list[tuple[_Scope, set[int]]]
    ends: Cursors
    serial: int  # every value defined inside or before it has a smaller one
    results: dict[Any, Any] = field(default_factory=dict)


class _Merger:
    def __init__(self, blocks: list[Block], paths: Paths, failed: set[int], rejoins: bool) -> None:
        self.blocks, self.failed, self.rejoins = blocks, failed, rejoins
        self.is_cautious = len(blocks) <= _FEW_PATHS
        self.compares_variables = not paths.is_complete
        self.held_open: dict[Any, Cursors] = defaultdict(dict)
        self.merged: dict[Value, Value] = {}
        self.homes: dict[Value, tuple[_Scope, int]] = {}
        self._places: dict[int, tuple[list[Any], dict[Any, int]]] = {}

    def run(self) -> Block:
        for _ in range(_MOST_ATTEMPTS):
            self.merged, self.homes = {}, {}
            try:
                return self._block(_Scope(Block(), None, []), dict(enumerate(self.blocks)))
            except _Conflict as conflict:
                if not self._hold_open(conflict):
                    raise
        raise _Conflict(_Scope(Block(), None, []), {}, None)

    def _hold_open(self, conflict: _Conflict) -> bool:
        """Blames the latest fork that the traces in conflict took differently."""
        involved = set(conflict.cursors)
        forks = conflict.scope.forks[::-1]
        forks.sort(key=lambda fork: not all(involved & traces for _, traces in fork.sides))
        for fork in forks:
            for trace in involved & set(fork.ends):
                if fork.ends[trace] < len(self.blocks[trace].nodes):
                    held = self.held_open[fork.key]
                    position = max(conflict.cursors[trace], fork.ends[trace], held.get(trace, 0))
                    held[trace] = position + 1
                    return True
        return False

    def _block(self, scope: _Scope, blocks: dict[int, Block]) -> Block:
        scope.block.parameters = self._define(scope, [b.parameters for b in blocks.values()])
        ends = {trace: len(block.nodes) for trace, block in blocks.items()}
        alive = self._range(scope, blocks, dict.fromkeys(blocks, 0), ends)
        for items in zip(*(blocks[trace].yields for trace in alive), strict=True):
            found = self._resolve(scope, dict(zip(alive, items, strict=True)), is_last=True)
            if found is None:
                raise _Conflict(scope, {}, None)
            scope.block.yields.append(found[0])
        return scope.block

    def _define(self, scope: _Scope, lists: list[list[Value]]) -> list[Value]:
        values = []
        for group in zip(*lists, strict=True):
            values.append(value := dataclasses.replace(group[0]))
            self.homes[value] = scope, len(self.homes)
            self.merged.update(dict.fromkeys(group, value))
        return values

    def _range(
        self, scope: _Scope, blocks: dict[int, Block], at: Cursors, ends: Cursors
    ) -> list[int]:
        """Merges the nodes from `at` to `ends`, and gives the traces that get there."""
        while any(position < ends[trace] for trace, position in at.items()):
            nodes = {t: blocks[t].nodes[p] for t, p in at.items() if p < ends[t]}
            first = next(iter(nodes.values()))
            conflict = _Conflict(scope, at, first.location)
            if len(nodes) < len(at) or len({self._likeness(n) for n in nodes.values()}) > 1:
                raise conflict
            arguments = {
                key: self._argument(
                    scope, {t: n.arguments[key] for t, n in nodes.items()}, conflict
                )
                for key in first.arguments
            }
            at = {trace: position + 1 for trace, position in at.items()}
            if first.name == GUARD:
                at = self._guard(scope, blocks, nodes, arguments["value"], at, ends)
            else:
                results = self._define(scope, [node.results for node in nodes.values()])
                scope.block.nodes.append(
                    dataclasses.replace(first, arguments=arguments, results=results)
                )
        return list(at)

    def _likeness(self, node: Node) -> Any:
        literals = [map_leaves(_literal, item) for item in node.arguments.values()]
        kinds = [result.kind for result in node.results]
        variables = node.surroundings if self.compares_variables else 0
        return node.site, node.name, variables, repr((list(node.arguments), literals, kinds))

    def _argument(self, scope: _Scope, items: dict[int, Any], conflict: _Conflict) -> Any:
        first = next(iter(items.values()))
        if isinstance(first, list):
            columns = ({t: item[k] for t, item in items.items()} for k in range(len(first)))
            return [self._argument(scope, column, conflict) for column in columns]
        if isinstance(first, Block):
            try:
                return self._block(scope.child(), items)
            except _Conflict:
                raise conflict from None
        found = self._resolve(scope, items, is_last=False)
        if found is None:
            raise conflict
        return found[0]

    def _guard(
        self,
        scope: _Scope,
        blocks: dict[int, Block],
        nodes: dict[int, Node],
        value: Value,
        at: Cursors,
        ends: Cursors,
    ) -> Cursors:
        groups: dict[Any, list[int]] = defaultdict(list)
        for trace, node in nodes.items():
            groups[node.outcome].append(trace)
        sides = [(o, traces) for o, traces in groups.items() if not self.failed.issuperset(traces)]
        guard = next(iter(nodes.values()))
        outcome, traces = next((side for side in sides if side[0] is True), sides[0])
        if len(groups) == 1 and all(node.repeats in scope.settled for node in nodes.values()):
            return at
        condition = _condition(scope.block, guard, value, outcome)
        if len(sides) == 1:
            scope.settled.update(node.repeats or node for node in nodes.values())
            scope.block.nodes.append(_guard_node(guard, condition, outcome is not False))
            return {trace: at[trace] for trace in traces}

        rest = [trace for _, others in sides if others is not traces for trace in others]
        lead = traces[0]
        key = self._places_of(blocks[lead])[0][at[lead] - 1]
        joins = self._rejoin(key, blocks, {t: at[t] for t in traces + rest}, ends)
        then, otherwise = scope.child(), scope.child()
        then.settled.update(nodes[t].repeats or nodes[t] for t in traces)
        if outcome is True:
            otherwise.settled.update(nodes[t].repeats or nodes[t] for t in rest)
        taken = self._range(then, blocks, {t: at[t] for t in traces}, joins)
        others = {t: at[t] for t in rest}
        if outcome is not True:  # The remaining values are told apart by the same guard.
            remaining = {t: nodes[t] for t in rest}
            others = self._guard(otherwise, blocks, remaining, value, others, joins)
        untaken = self._range(otherwise, blocks, others, joins)
        arguments = {"pred": condition, "true_fn": then.block, "false_fn": otherwise.block}
        node = Node(COND, run_cond, arguments | {"operands": []}, [], guard.location)
        scope.block.nodes.append(node)
        both = [(then, set(taken)), (otherwise, set(untaken))]
        scope.forks.append(_Fork(key, node, scope, both, joins, len(self.homes)))
        return {trace: joins[trace] for trace in sorted(taken + untaken)}

    def _places_of(self, block: Block) -> tuple[list[Any], dict[Any, int]]:
        """A name for each node that is the same in every trace, and the node with each name."""
        if id(block) not in self._places:
            seen: Counter[Any] = Counter()
            names = []
            for node in block.nodes:
                seen[node.site, node.name] += 1
                names.append((node.site, node.name, seen[node.site, node.name]))
            self._places[id(block)] = names, {name: k for k, name in enumerate(names)}
        return self._places[id(block)]

    def _rejoin(self, key: Any, blocks: dict[int, Block], at: Cursors, ends: Cursors) -> Cursors:
        live = [trace for trace in at if trace not in self.failed]
        is_outermost = blocks[live[0]] is self.blocks[live[0]]
        if self.rejoins and is_outermost:
            earliest = {t: max(p, self.held_open[key].get(t, 0)) for t, p in at.items()}
            for name in self._places_of(blocks[live[0]])[0][earliest[live[0]] : ends[live[0]]]:
                joins = {t: self._places_of(blocks[t])[1].get(name, ends[t]) for t in at}
                if all(earliest[t] <= joins[t] for t in at) and all(
                    joins[t] < ends[t] for t in live
                ):
                    return joins
        return {trace: ends[trace] for trace in at}

    def _resolve(self, scope: _Scope, items: dict[int, Any], is_last: bool) -> tuple[Any] | None:
        """What has each trace's item on that trace's path, in a tuple. None if nothing can."""
        merged = [self.merged.get(x, x) if isinstance(x, Value) else x for x in items.values()]
        homes = [self.homes[x] for x in merged if isinstance(x, Value) and x in self.homes]
        if len({_identity(item) for item in merged}) == 1 and (
            not homes or scope.sees(homes[0][0])
        ):
            return (merged[0],)
        latest = max((serial for _, serial in homes), default=-1)
        for fork in scope.forks:
            if fork.serial > latest and self._can_leave(fork, items, is_last):
                parts = [
                    {t: x for t, x in items.items() if t in traces} for _, traces in fork.sides
                ]
                if all(parts):
                    first = self._resolve(fork.sides[0][0], parts[0], is_last)
                    second = first and self._resolve(fork.sides[1][0], parts[1], is_last)
                    if first and second:
                        return (self._result(fork, first[0], second[0]),)
        return None

    def _can_leave(self, fork: _Fork, items: dict[int, Any], is_last: bool) -> bool:
        """A result of an `if` is a copy, which is right only if it looks and stays the same."""
        kinds = {x.kind if isinstance(x, Value) else (type(x),) for x in items.values()}
        if len(kinds) > 1 or kinds & {(str,), (type(None),)}:
            return False
        tensors = {t: x for t, x in items.items() if isinstance(x, Value) and x.is_tensor}
        for trace, value in tensors.items():
            is_written = (
                value.memory.last_write >= fork.ends[trace] if value.memory else value.dependence
            )
            if is_written and fork.ends[trace] < len(self.blocks[trace].nodes):
                return False
        if is_last:
            return True
        if self.is_cautious and any(value.shape_dependence for value in tensors.values()):
            return False
        return all(v.axis_order == tuple(range(len(v.axis_order))) for v in tensors.values())

    def _result(self, fork: _Fork, first: Any, second: Any) -> Any:
        key = _identity(first), _identity(second)
        if key[0] == key[1]:
            return first
        if key not in fork.results:
            result = Value(first.kind if isinstance(first, Value) else (type(first),))
            fork.results[key] = result
            self.homes[result] = fork.scope, len(self.homes)
            fork.node.results.append(result)
            for (side, _), item in zip(fork.sides, (first, second), strict=True):
                side.block.yields.append(item)
        return fork.results[key]


def _literal(item: Any) -> Any:
    return "?" if isinstance(item, (Value, Block)) else item


def _identity(item: Any) -> Any:
    return item if isinstance(item, Value) else repr(item)


def _condition(block: Block, guard: Node, value: Value, outcome: Any) -> Value:
    if isinstance(outcome, bool):
        return value
    equal = Value((bool,), value.dependence, text=f"{value.text} == {outcome}")
    arguments = {"a": value, "b": outcome}
    block.nodes.append(Node("_operator.eq", operator.eq, arguments, [equal], guard.location))
    return equal


def _guard_node(guard: Node, condition: Value, expected: bool) -> Node:
    message = f"no example took this path, where `{condition.text}` is {str(not expected).lower()}"
    arguments = {"condition": condition, "expected": expected, "message": message}
    return Node(GUARD, _check_guard, arguments, [], guard.location)


def _check_guard(condition: bool, expected: bool, message: str) -> None:
    if condition != expected:
        raise CaptureError(message)


def merge(paths: Paths) -> Block:
    """One block for all the paths, as small as can be shown to be right."""
    structure = paths.examples[0].structure
    for trace in paths.examples:
        if trace.structure != structure:
            raise CaptureError(
                f"the result for example {trace.example} is not nested like that for example 0"
            )
    usable = [trace for trace in paths.combinations if trace.structure in (None, structure)]
    budget = _MOST_GROWTH * sum(len(list(walk(trace.block))) for trace in paths.examples) + 1000
    can_rejoin = paths.has_pairs and len(usable) == len(paths.combinations)
    attempts = [(usable, True)] if can_rejoin else []
    location = None
    for extra, rejoins in [*attempts, (usable, False), ([], False)]:
        traces = paths.examples + extra
        failed = {k for k, trace in enumerate(traces) if trace.structure is None}
        try:
            block = _Merger([trace.block for trace in traces], paths, failed, rejoins).run()
        except _Conflict as conflict:
            location = conflict.location
            continue
        prune(block, set())
        if not extra or len(list(walk(block))) <= budget:
            return block
    raise CaptureError(
        stack.message_at(
            location,
            "the examples differ here for no reason that capture can see, such as Python's own "
            "random numbers"
            if location
            else "the examples' results differ in type or rank",
        )
    )
