"""Runs a recorded block with PyTorch, to compare it with the model that it came from."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch

from .ir import Block, Constant, Node, Value, leaves, map_leaves
from .operators import call


class Replay:
    """Keeps its own state from one run to the next."""

    def __init__(self, constants: Iterable[Constant]) -> None:
        self._constants = {constant.value: _with_strides(constant) for constant in constants}
        self._values: dict[Value, Any] = {}

    def run(self, block: Block, inputs: list[Any]) -> list[Any]:
        self._values = dict(self._constants)
        try:
            return self._block(block, inputs)
        finally:
            self._values = {}

    def _block(self, block: Block, inputs: Iterable[Any]) -> list[Any]:
        self._values.update(zip(block.parameters, inputs, strict=True))
        last_uses = _last_uses(block)
        for node in block.nodes:
            result = self._node(node)
            if node.results:
                self._values.update(zip(node.results, leaves(result), strict=True))
            for value in last_uses.get(node, ()):
                del self._values[value]
        return [self._load(item) for item in block.yields]

    def _node(self, node: Node) -> Any:
        named = {key: map_leaves(self._load, item) for key, item in node.arguments.items()}
        if isinstance(node.target, torch._ops.OpOverload):
            return call(node.target, named)
        assert node.target is not None
        return node.target(*named.values())

    def _load(self, item: Any) -> Any:
        if isinstance(item, Block):
            return lambda *inputs: self._block(item, inputs)
        return self._values[item] if isinstance(item, Value) else item


def _reads(items: Any) -> Iterable[Value]:
    for item in leaves(items):
        if isinstance(item, Value):
            yield item
        elif isinstance(item, Block):
            yield from _reads([item.yields, [list(n.arguments.values()) for n in item.nodes]])


def _last_uses(block: Block) -> dict[Node, list[Value]]:
    """The block's own values that can be freed after each node."""
    last: dict[Value, Node] = {}
    for node in block.nodes:
        last |= {v: node for v in _reads(list(node.arguments.values())) if v in last}
        last |= dict.fromkeys(node.results, node)
    kept = set(_reads(block.yields))
    freed: dict[Node, list[Value]] = {}
    for value, node in last.items():
        if value not in kept:
            freed.setdefault(node, []).append(value)
    return freed


def _with_strides(constant: Constant) -> torch.Tensor:
    data = constant.data
    if data.stride() == constant.strides or data.numel() == 0:
        return data.clone() if constant.value.dependence else data
    extent = 1 + sum((n - 1) * step for n, step in zip(data.shape, constant.strides, strict=True))
    storage = data.new_zeros(extent)
    storage[torch.arange(extent).as_strided(data.shape, constant.strides)] = data
    return storage.as_strided(data.shape, constant.strides)
