"""The recorded form of a model: calls by name on untyped values, as the compiler reads them."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

GUARD = "ingot.guard"
COND = "higher_order.cond"
LOOP = "ingot.loop"
LOAD = "ingot.load"
STORE = "ingot.store"
SUCCEEDS = "ingot.succeeds"

# A leaf of Python's state at a place where paths meet: the place, and the leaf's path (moments.py).
Slot = tuple[Any, int]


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
    last_write: Any = None  # stands for the last thing that changed it
    number: tuple[Block | None, Any] | None = None  # the integer that it holds, and where found
    origins: frozenset[Any] = frozenset()  # the constants, state and inputs that it may be
    fragile: frozenset[Slot] = frozenset()  # variables that are right only if it is not written
    is_given_away: bool = False  # to another tensor's .data, which got a copy
    merged_into: Memory | None = None
    constants: list[Constant] = field(default_factory=list)
    views: dict[tuple[Any, ...], list[Value]] = field(default_factory=dict)  # by geometry


@dataclass(eq=False)
class Value:
    """A tensor, or a Python number that is known only at run time."""

    kind: tuple[Any, ...]  # (int,), (float,), (bool,) or (dtype, rank)
    dependence: Dependence = Dependence.NOTHING
    shape_dependence: Dependence = Dependence.NOTHING
    shape: tuple[int, ...] | None = None  # in the run that made it
    memory: Memory | None = None  # in the latest run
    text: str = "..."  # of a number, in the user's terms
    formula: int | None = None  # numbers with the same formula are equal
    # If it follows from the inputs' sizes: a function and its operands, or a Dim, scale and offset.
    expression: tuple[Any, ...] = ()
    is_read: bool = False  # a number that does not follow from sizes alone
    sources: frozenset[Slot] | None = None  # if it follows from plain numbers alone: their slots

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
    has_effect: bool = False  # stays even if its results are unused
    observed: int | None = None  # a size that it read from data, or the passes that it made
    question: Any = None  # of a guard: the question, and the text of its condition


@dataclass(eq=False)
class Block:
    """Calls in order. It may use any earlier value of the blocks around it."""

    parameters: list[Value] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    yields: list[Any] = field(default_factory=list)


def leaves(argument: Any) -> Iterator[Any]:
    """The items of nested lists and tuples."""
    for item in argument if isinstance(argument, (list, tuple)) else (argument,):
        if isinstance(item, (list, tuple)):
            yield from leaves(item)
        else:
            yield item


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


def reads(items: Any) -> Iterator[Value]:
    """The values in some arguments, and all that their blocks use."""
    for item in leaves(items):
        if isinstance(item, Value):
            yield item
        elif isinstance(item, Block):
            yield from reads([item.yields, [list(node.arguments.values()) for node in item.nodes]])


def defined_in(block: Block) -> set[Value]:
    """The parameters and results of a block and of those nested in it."""
    found = set(block.parameters)
    for node in walk(block):
        found.update(node.results)
        for argument in node.arguments.values():
            found.update(argument.parameters if isinstance(argument, Block) else ())
    return found


def substituted(item: Any, meanings: Mapping[Value, Any]) -> Any:
    """A copy of a node, a block or an argument that uses other values."""
    if isinstance(item, Value):
        return meanings.get(item, item)
    if isinstance(item, list):
        return [substituted(part, meanings) for part in item]
    if isinstance(item, Block):
        return Block(
            item.parameters, *(substituted(x, meanings) for x in (item.nodes, item.yields))
        )
    if isinstance(item, Node):
        arguments = {key: substituted(part, meanings) for key, part in item.arguments.items()}
        return dataclasses.replace(item, arguments=arguments)
    return item


def kind_of(item: Any) -> tuple[Any, ...]:
    return item.kind if isinstance(item, Value) else (type(item),)


def identity(item: Any) -> Any:
    """Equal for two arguments only if they are the same value, or the same literal."""
    return item if isinstance(item, Value) else repr(item)
