"""Shows that what a model keeps between calls never changes what it does.

Models keep tables that they could compute again: one built on the first call, or one for the sizes
of the last. Give every computation a number, equal ones the same. Take each stored tensor to be
what the first call computes from the stored sizes, and try each outcome of comparing those with the
new sizes. If every later call then does just what the first does, and stores the same again, the
library needs no state.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from .ir import COND, GUARD, LOAD, STORE, Block, Node, Value

_MOST_CASES = 64
_TESTS = {"_operator.eq": True, "_operator.ne": False}
_COMPUTED = "computed"


class _Undecided(Exception):
    def __init__(self, name: str, size: int) -> None:
        self.name, self.size = name, size


class _Terms:
    def __init__(self) -> None:
        self.parts: list[Any] = []
        self.data: set[int] = set()  # those that depend on the contents of an input
        self._numbers: dict[Any, int] = {}

    def of(self, *parts: Any) -> int:
        if parts not in self._numbers:
            self._numbers[parts] = len(self.parts)
            self.parts.append(parts)
            if (
                parts[0] == _COMPUTED
                and "aten.sym_" not in str(parts[1])
                and not self.data.isdisjoint(parts[2:])
            ):
                self.data.add(self._numbers[parts])
        return self._numbers[parts]

    def replaced(self, term: int, done: dict[int, int]) -> int:
        """`done` starts with the replacements."""
        if term not in done:
            tag, *rest = self.parts[term]
            is_leaf = tag != _COMPUTED
            done[term] = (
                term
                if is_leaf
                else self.of(tag, rest[0], *(self.replaced(t, done) for t in rest[1:]))
            )
        return done[term]


@dataclass
class _Call:
    """What a body does, given the state."""

    terms: _Terms
    state: dict[str, int]
    unequal: set[tuple[str, int]] = field(default_factory=set)
    effects: list[int] = field(default_factory=list)
    guards: set[int] = field(default_factory=set)
    stores: dict[str, int] = field(default_factory=dict)
    values: dict[Value, int] = field(default_factory=dict)
    repeats: Counter[int] = field(default_factory=Counter)
    depth: int = 0
    writes: int = 0

    def term(self, item: Any) -> int:
        terms = self.terms
        if isinstance(item, Value):
            return self.values[item] if item in self.values else terms.of("value", item)
        if isinstance(item, list):
            return terms.of(_COMPUTED, "list", *map(self.term, item))
        if not isinstance(item, Block):
            return terms.of("literal", repr(item))
        outer, self.effects = self.effects, []
        self.depth += 1
        self.values |= {
            v: terms.of("parameter", self.depth, k) for k, v in enumerate(item.parameters)
        }
        yields = self.run(item)
        inner, self.effects = self.effects, outer
        self.depth -= 1
        return terms.of(_COMPUTED, ("block", bool(inner)), *inner, *yields)

    def run(self, block: Block) -> list[int]:
        for node in block.nodes:
            self.values |= zip(node.results, self._node(node), strict=False)
        return [self.term(item) for item in block.yields]

    def _node(self, node: Node) -> list[int]:
        terms, named = self.terms, node.arguments
        if node.name == LOAD:
            return [self.state.get(named["name"], terms.of("unknown"))]
        if node.name == STORE:
            self.stores[named["name"]] = (
                terms.of("unknown") if self.depth else self.term(named["value"])
            )
            return []
        truths = {self.term(True): True, self.term(False): False}
        if node.name == COND and (pred := self.term(named["pred"])) in truths:
            return self.run(named["true_fn" if truths[pred] else "false_fn"])
        operands = [self.term(item) for item in named.values()]
        if node.name == "torch.sym_not" and operands[0] in truths:
            return [self.term(not truths[operands[0]])]
        if node.name in _TESTS and (is_equal := self._is_equal(node, *operands)) is not None:
            return [self.term(is_equal == _TESTS[node.name])]
        blocks = [
            terms.parts[t][1]
            for t, x in zip(operands, named.values(), strict=True)
            if isinstance(x, Block)
        ]
        has_effect = node.has_effect or any(block[1] for block in blocks)
        # Two tensors with equal contents differ once one of them has been written.
        is_tensor = any(value.is_tensor for value in node.results)
        is_data = is_tensor and not terms.data.isdisjoint(operands)
        term = terms.of(
            _COMPUTED,
            (node.name, node.site if is_tensor else 0, self.writes if is_data else 0),
            *operands,
        )
        if is_data:
            self.repeats[term] += 1
            term = terms.of(_COMPUTED, self.repeats[term], term)
        if node.name == GUARD and not self.depth:
            self.guards.add(term)
        elif has_effect:
            self.effects.append(term)
        self.writes += has_effect and bool(node.results)
        return [terms.of(_COMPUTED, k, term) for k in range(len(node.results))]

    def _is_equal(self, node: Node, a: int, b: int) -> bool | None:
        if a == b and all(getattr(x, "kind", (int,)) == (int,) for x in node.arguments.values()):
            return True
        for own, other in ((a, b), (b, a)):
            if self.terms.parts[own][0] == "stored":
                if (self.terms.parts[own][1], other) in self.unequal:
                    return False
                raise _Undecided(self.terms.parts[own][1], other)
        return None

    def observed(self, outputs: list[int]) -> Any:
        return outputs, self.effects


def is_stateless(first: Block, later: list[Block]) -> bool:
    """Of the bodies for each form of state. The first must start with none."""
    terms = _Terms()
    terms.data |= {terms.of("value", value) for value in first.parameters}
    start = _Call(terms, {})
    wanted = start.observed(start.run(first))
    numbers = {
        node.arguments["name"]
        for node in first.nodes
        if node.name == STORE and getattr(node.arguments["value"], "kind", ()) == (int,)
    }
    keys = {start.stores[name]: name for name in sorted(numbers)}
    stale = {terms.of("value", v): terms.of("stale", v) for v in first.parameters}
    cases = [(body, dict[str, int](), set[tuple[str, int]]()) for body in later]
    for body, known, unequal in cases:
        done = stale | {
            term: known.get(name, terms.of("stored", name)) for term, name in keys.items()
        }
        call = _Call(
            terms,
            {name: terms.replaced(term, done) for name, term in start.stores.items()},
            unequal,
        )
        try:
            outputs = call.run(body)
        except _Undecided as test:
            if len(cases) > _MOST_CASES:
                return False
            cases += [
                (body, known | {test.name: test.size}, unequal),
                (body, known, unequal | {(test.name, test.size)}),
            ]
            continue
        is_renewed = call.guards <= start.guards and all(
            term == start.stores.get(name) for name, term in call.stores.items()
        )
        if (
            call.observed(outputs) != wanted
            or not is_renewed
            or terms.of("unknown") in call.stores.values()
        ):
            return False
    return True
