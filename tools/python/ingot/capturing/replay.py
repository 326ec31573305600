"""Runs a recorded block with PyTorch, to compare it with the model that it came from."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

import torch

from .. import private
from .ir import LOAD, STORE, Block, Constant, Node, Value, leaves, map_leaves, reads
from .memo import Memo
from .operators import remembered
from .schemas import call


class Replay:
    """Keeps its own state from one run to the next."""

    def __init__(self, constants: Iterable[Constant], memo: Memo) -> None:
        self._memo = memo
        self._constants = {constant.value: _loaded(constant, memo) for constant in constants}
        self._values: dict[Value, Any] = {}
        self._state: dict[str, Any] = {}
        self._last_uses: dict[Block, dict[Node, list[Value]]] = {}
        self.steps = self.longest = 0  # calls made in all runs, and in one
        self.elements = 0  # of all results
        self.limit: int | None = None  # on those in one run, since a loop may not end
        self._start = 0

    def run(self, block: Block, inputs: list[Any]) -> list[Any]:
        self._values, self._start = dict(self._constants), self.steps
        try:
            return self._block(block, inputs)
        finally:
            self._values, self.longest = {}, max(self.longest, self.steps - self._start)

    def _block(self, block: Block, inputs: Iterable[Any]) -> list[Any]:
        self._values.update(zip(block.parameters, inputs, strict=True))
        last_uses = self._last_uses.get(block) or self._last_uses.setdefault(
            block, _last_uses(block)
        )
        self.steps += len(block.nodes) + 1
        if self.limit is not None and self.steps - self._start > self.limit:
            raise TimeoutError
        for node in block.nodes:
            result = self._node(node)
            if node.results:
                self._values.update(zip(node.results, leaves(result), strict=True))
            for value in last_uses.get(node, ()):
                del self._values[value]
        return [self._load(item) for item in block.yields]

    def _node(self, node: Node) -> Any:
        named = {key: map_leaves(self._load, item) for key, item in node.arguments.items()}
        if node.name in (LOAD, STORE):
            name = named["name"]
            item = self._state.get(name, named["initial"]) if node.name == LOAD else named["value"]
            copy = (
                item.clone(memory_format=torch.contiguous_format) if torch.is_tensor(item) else item
            )
            return copy if node.name == LOAD else self._state.update({name: copy})
        if "embedding_bag" in node.name and (offsets := named.get("offsets")) is not None:
            _require_in_order(offsets)
        if isinstance(node.target, private.OpOverload):
            run = functools.partial(call, node.target, named)
            result = remembered(self._memo, node.target, named, lambda: (run(), False))[0]
            self.elements += result.numel() if isinstance(result, torch.Tensor) else 0
            return result
        assert node.target is not None
        return node.target(*named.values())

    def _load(self, item: Any) -> Any:
        if isinstance(item, Block):
            return lambda *inputs: self._block(item, inputs)
        return self._values[item] if isinstance(item, Value) else item


def _require_in_order(offsets: torch.Tensor) -> None:
    """Eager does not always check, and then returns memory that it never wrote."""
    if offsets[:1].any() or (offsets.diff() < 0).any():
        raise ValueError("the offsets of a bag must rise from 0")


def _last_uses(block: Block) -> dict[Node, list[Value]]:
    """The block's own values that can be freed after each node."""
    last: dict[Value, Node] = {}
    for node in block.nodes:
        last |= {v: node for v in reads(list(node.arguments.values())) if v in last}
        last |= dict.fromkeys(node.results, node)
    kept = set(reads(block.yields))
    freed: dict[Node, list[Value]] = {}
    for value, node in last.items():
        if value not in kept:
            freed.setdefault(node, []).append(value)
    return freed


def _loaded(constant: Constant, memo: Memo) -> torch.Tensor:
    tensor = _with_strides(constant)
    if not constant.value.dependence:
        memo.stamp(tensor, constant.value)
    return tensor


def _with_strides(constant: Constant) -> torch.Tensor:
    data = constant.data
    if data.stride() == constant.strides or data.numel() == 0:
        return data.clone() if constant.value.dependence else data
    extent = 1 + sum((n - 1) * step for n, step in zip(data.shape, constant.strides, strict=True))
    storage = data.new_zeros(extent)
    storage[torch.arange(extent).as_strided(data.shape, constant.strides)] = data
    return storage.as_strided(data.shape, constant.strides)
