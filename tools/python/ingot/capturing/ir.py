"""The recorded form of a model: calls by name on untyped values, as the compiler reads them."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

GUARD = "ingot.guard"
COND = "higher_order.cond"


class Dependence(enum.IntEnum):
    """What a value can change with, from one call to the next."""

    NOTHING = 0
    SIZES = 1
    DATA = 2


class Location(NamedTuple):
    """A line of the user's model."""

    file: str
    line: int
    code: str
    module: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(eq=False)
class Memory:
    """What a trace knows about one storage."""

    written: Dependence = Dependence.NOTHING
    last_write: int = -1  # the position of the last call that wrote it
    number: tuple[Block, Any] | None = None  # the integer that it holds, and where that was found
    constants: list[Constant] = field(default_factory=list)
    views: dict[tuple[Any, ...], list[Value]] = field(default_factory=dict)  # by geometry


@dataclass(eq=False)
class Value:
    """A tensor, or a Python number that is known only at run time."""

    kind: tuple[Any, ...]  # (int,), (float,), (bool,) or (dtype, rank)
    dependence: Dependence = Dependence.NOTHING
    shape_dependence: Dependence = Dependence.NOTHING
    axis_order: tuple[int, ...] = ()
    memory: Memory | None = None
    text: str = "..."  # of a number, in the user's terms
    formula: int | None = None  # numbers with the same formula are equal

    @property
    def is_tensor(self) -> bool:
        return len(self.kind) > 1


@dataclass(eq=False)
class Constant:
    """A tensor that the model owns, with its contents before the first call."""

    name: str
    data: torch.Tensor
    strides: tuple[int, ...]
    value: Value


@dataclass(eq=False)
class Node:
    """One call. An argument is a value, a literal, a block, or a list of the first two."""

    name: str
    target: Callable[..., Any] | None  # what replays it
    arguments: dict[str, Any]
    results: list[Value]
    location: Location | None = None
    site: int = 0  # identifies the Python stack that made the call
    is_pure_number: bool = False  # may be dropped if unused
    observed: int | None = None  # a size that it read from data
    outcome: bool | int | float | None = None  # of a guard in a trace
    has_both_ways: bool = False  # of a guard: the other outcome is traced without an example
    repeats: Node | None = None  # of a guard: the earlier one that asked the same
    surroundings: int = 0  # of a guard: a hash of the plain Python variables in scope


@dataclass(eq=False)
class Block:
    """Calls in order. It may use any earlier value of the blocks around it."""

    parameters: list[Value] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    yields: list[Any] = field(default_factory=list)


def leaves(argument: Any) -> Iterator[Any]:
    """The items of nested lists and tuples."""
    if isinstance(argument, (list, tuple)):
        for item in argument:
            yield from leaves(item)
    else:
        yield argument


def map_leaves(function: Callable[[Any], Any], argument: Any) -> Any:
    """Rebuilds nested lists and tuples as lists."""
    if isinstance(argument, (list, tuple)):
        return [map_leaves(function, item) for item in argument]
    return function(argument)


def walk(block: Block) -> Iterator[Node]:
    """Every node, those of nested blocks too."""
    for node in block.nodes:
        yield node
        for argument in node.arguments.values():
            if isinstance(argument, Block):
                yield from walk(argument)


def prune(block: Block, used: set[Value]) -> None:
    """Drops unused arithmetic and unused results of branches, and adds what is read to `used`."""
    used.update(item for item in block.yields if isinstance(item, Value))
    kept = []
    for node in reversed(block.nodes):
        if node.is_pure_number and used.isdisjoint(node.results):
            continue
        live = [k for k, result in enumerate(node.results) if result in used]
        if node.name == COND:
            node.results = [node.results[k] for k in live]
        for argument in leaves(list(node.arguments.values())):
            if isinstance(argument, Value):
                used.add(argument)
            elif isinstance(argument, Block):
                if node.name == COND:
                    argument.yields = [argument.yields[k] for k in live]
                prune(argument, used)
        kept.append(node)
    block.nodes = kept[::-1]
