"""Shares the calls that a function makes whatever form its state has.

Each form is traced on its own, as a streaming model's first call is apart from the later ones,
although most of their work is the same. This only rewrites the graph: what differs stays in smaller
branches on the same condition, between the calls that are shared.
"""

from __future__ import annotations

import dataclasses
import difflib
from typing import Any

from .control import run_cond
from .ir import (
    COND,
    STORE,
    Block,
    Node,
    Value,
    defined_in,
    identity,
    kind_of,
    reads,
    substituted,
    walk,
)

_FEWEST_SHARED = 12  # calls. Fewer do not pay for the copies that a branch's results may need.


def factor(block: Block, constants: set[Value]) -> None:
    """Of a block that ends in a branch on the form of the state, with any others in its `else`."""
    last = block.nodes[-1] if block.nodes else None
    if last is None or last.name != COND or last.location:
        return
    factor(last.arguments["false_fn"], constants)
    zipper = _Zipper(last, constants)
    if zipper.shared >= _FEWEST_SHARED:
        block.nodes[-1:] = zipper.nodes
        block.yields = substituted(
            block.yields, dict(zip(last.results, zipper.results, strict=True))
        )


def _skeleton(item: Any, inner: dict[Value, int]) -> Any:
    """All of a call but the values that it takes from outside."""
    if isinstance(item, Value):
        return inner.get(item)
    if isinstance(item, list):
        return tuple(_skeleton(part, inner) for part in item)
    if isinstance(item, Block):
        inner |= {value: len(inner) + k for k, value in enumerate(item.parameters)}
        return len(item.parameters), _skeleton(item.nodes, inner), _skeleton(item.yields, inner)
    if isinstance(item, Node):
        arguments = tuple((key, _skeleton(part, inner)) for key, part in item.arguments.items())
        inner |= {value: len(inner) + k for k, value in enumerate(item.results)}
        return item.name, item.site, arguments, tuple(value.kind for value in item.results)
    return repr(item)


def _operands(node: Node) -> list[Value]:
    own = defined_in(Block(nodes=[node]))
    return [value for value in reads(list(node.arguments.values())) if value not in own]


class _Zipper:
    def __init__(self, branch: Node, constants: set[Value]) -> None:
        self._branch, self._constants = branch, constants
        self.nodes: list[Node] = []
        self.shared = 0
        sides = branch.arguments["true_fn"], branch.arguments["false_fn"]
        self._meanings: list[dict[Value, Any]] = [{}, {}]  # of each side's values, once shared
        self._homes: dict[Value, tuple[Node, int]] = {}  # of those that stay in a smaller branch
        self._made: dict[Any, Value] = {}
        self._open: Node | None = None
        self._latest: Node | None = None
        skeletons = [[_skeleton(node, {}) for node in side.nodes] for side in sides]
        matcher = difflib.SequenceMatcher(None, skeletons[0], skeletons[1], autojunk=False)
        for tag, a, a_end, b, b_end in matcher.get_opcodes():
            parts = sides[0].nodes[a:a_end], sides[1].nodes[b:b_end]
            if tag == "equal":
                for first, second in zip(*parts, strict=True):
                    self._pair(first, second)
            else:
                for side, nodes in enumerate(parts):
                    self._keep(side, nodes)
        self.results = [
            self._either(*pair) for pair in zip(sides[0].yields, sides[1].yields, strict=True)
        ]

    def _block(self, node: Node, side: int) -> Block:
        block: Block = node.arguments["false_fn" if side else "true_fn"]
        return block

    def _gap(self) -> Node:
        if self._open is None:
            arguments = self._branch.arguments | {"true_fn": Block(), "false_fn": Block()}
            self._open = self._latest = Node(COND, run_cond, arguments, [], self._branch.location)
            self.nodes.append(self._open)
        return self._open

    def _keep(self, side: int, nodes: list[Node]) -> None:
        for node in nodes:
            gap = self._gap()
            meanings = {value: self._seen_from(gap, side, value) for value in _operands(node)}
            self._block(gap, side).nodes.append(substituted(node, meanings))
            self._homes |= dict.fromkeys(node.results, (gap, side))

    def _seen_from(self, gap: Node, side: int, item: Any) -> Any:
        if not isinstance(item, Value):
            return item
        if item not in self._homes or self._homes[item][0] is gap:
            return self._meanings[side].get(item, item)
        return self._result(self._homes[item][0], [None, item] if side else [item, None])

    def _result(self, gap: Node, items: list[Any]) -> Value:
        key = gap, *map(identity, items)
        if key not in self._made:
            given = next(item for item in items if item is not None)
            self._made[key] = Value(kind_of(given), shape=getattr(given, "shape", None))
            gap.results.append(self._made[key])
            for side, item in enumerate(items):
                self._block(gap, side).yields.append(item)
        return self._made[key]

    def _shared(self, a: Any, b: Any) -> tuple[Any] | None:
        found = [
            self._meanings[side].get(x, x) if isinstance(x, Value) else x
            for side, x in enumerate((a, b))
        ]
        given = [item for item in found if item is not None] or [None]
        is_hidden = any(isinstance(item, Value) and item in self._homes for item in given)
        return (given[0],) if len({*map(identity, given)}) == 1 and not is_hidden else None

    def _either(self, a: Any, b: Any) -> Any:
        if found := self._shared(a, b):
            return found[0]
        if (a, b) not in self._made:
            is_late = any(
                isinstance(x, Value) and x in self._meanings[k] for k, x in enumerate((a, b))
            )
            gap = self._gap() if is_late or self._latest is None else self._latest
            items = [self._seen_from(gap, side, item) for side, item in enumerate((a, b))]
            result = self._result(gap, items)
            if not (isinstance(a, Value) and isinstance(b, Value)):
                return result
            self._made[a, b] = result
        return self._made[a, b]

    def _can_differ(self, a: Value, b: Value) -> bool:
        """Not if the compiler would then know less: of a weight, a size or a shape."""
        if a.kind != b.kind or a in self._constants or b in self._constants:
            return False
        return a.shape is not None and a.shape == b.shape if a.is_tensor else a.kind != (int,)

    def _pair(self, first: Node, second: Node) -> None:
        pairs = list(zip(_operands(first), _operands(second), strict=True))
        is_regular = len(dict(pairs)) == len(set(pairs))
        if not is_regular or not all(
            self._shared(a, b) or self._can_differ(a, b) for a, b in pairs
        ):
            self._keep(0, [first])
            self._keep(1, [second])
            return
        node = substituted(first, {a: self._either(a, b) for a, b in pairs})
        if node.observed is not None:
            node = dataclasses.replace(node, observed=max(node.observed, second.observed or 0))
        self.nodes.append(node)
        self._open = None
        self._meanings[0] |= zip(first.results, first.results, strict=True)
        self._meanings[1] |= zip(second.results, first.results, strict=True)
        self.shared += sum(inner.name != STORE for inner in walk(Block(nodes=[node])))
