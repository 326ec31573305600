"""Drops the calls, results, carried values and state that nothing observable depends on."""

from __future__ import annotations

from typing import Any

from .ir import COND, LOAD, LOOP, STORE, SUCCEEDS, Block, Node, Value, reads, walk


class _Marks:
    def __init__(self) -> None:
        self.values: set[Value] = set()
        self.nodes: set[Node] = set()
        self.state: set[str] = set()

    def size(self) -> int:
        return len(self.values) + len(self.nodes)

    def wanted(self, node: Node) -> list[bool]:
        """For each thing that the blocks of a branch or a loop yield."""
        results = [result in self.values for result in node.results]
        if node.name == COND:
            return results
        carried = [value in self.values for value in node.arguments["body"].parameters]
        return [node in self.nodes, *carried, *results]

    def mark(self, block: Block, wanted: list[bool]) -> bool:
        """Whether anything in the block stays."""
        self.values.update(reads(_chosen(block.yields, wanted)))
        for node in reversed(block.nodes):
            arguments = list(node.arguments.values())
            is_needed = node in self.nodes or not self.values.isdisjoint(node.results)
            if node.name in (COND, LOOP):
                inner = [self.mark(x, self.wanted(node)) for x in arguments if isinstance(x, Block)]
                is_needed |= any(inner)
                carried = node.arguments.get("carried", [])
                arguments = [node.arguments.get("pred"), _chosen(carried, self.wanted(node)[1:])]
            elif node.name == STORE:
                is_needed = node.arguments["name"] in self.state
            elif node.name != SUCCEEDS:
                is_needed |= any(inner.has_effect for inner in walk(Block(nodes=[node])))
            if is_needed:
                self.nodes.add(node)
                self.values.update(reads(arguments))
                self.state.update([node.arguments["name"]] if node.name == LOAD else [])
        return not self.nodes.isdisjoint(block.nodes)

    def sweep(self, block: Block) -> None:
        block.nodes = [node for node in block.nodes if node in self.nodes]
        for node in block.nodes:
            if node.name in (COND, LOOP):
                wanted = self.wanted(node)
                node.results = [result for result in node.results if result in self.values]
                for inner in (x for x in node.arguments.values() if isinstance(x, Block)):
                    inner.yields = _chosen(inner.yields, wanted)
                    inner.parameters = _chosen(inner.parameters, wanted[1:])
                    self.sweep(inner)
                for key in ("carried", "names") if node.name == LOOP else ():
                    node.arguments[key] = _chosen(node.arguments[key], wanted[1:])


def _chosen(items: list[Any], wanted: list[bool]) -> list[Any]:
    return [item for item, is_wanted in zip(items, wanted, strict=False) if is_wanted]


def prune(functions: list[Block]) -> None:
    """Of functions that share state."""
    marks, size = _Marks(), -1
    while size < (size := marks.size()):
        for block in functions:
            marks.mark(block, [True] * len(block.yields))
    for block in functions:
        marks.sweep(block)
