"""Tables keyed by a traced number.

Hashing such a number would pin it. So it first gets a hash that matches nothing, and the model
takes its path for a missing key. If that turns out to fill a cache whose entry follows from its
key and constants alone, every call computes the entry. Otherwise the key is pinned after all.
"""

from __future__ import annotations

import gc
from collections.abc import Iterator
from typing import Any

import torch

from .answers import key_of
from .comparing import difference
from .ir import Block, Dependence, Node, Value, leaves, reads
from .moments import View
from .recorder import Recorder
from .replay import Replay
from .symbolic import Origin, origin_of

_MOST_COMPARED = 4  # of the entries that a cache had before capture


def _origins(key: Any) -> list[Origin]:
    return [origin for part in leaves(key) if (origin := origin_of(part)) and origin.value]


def settle(recorder: Recorder) -> bool:
    """Takes this run's entries out of the model's caches. False if some table was no cache."""
    if not recorder.keys:
        return True
    knowledge, cached = recorder.knowledge, set()
    for cache in knowledge.baseline.caches:  # What functools caches is a function of its key.
        cached |= {origin.key() for key in _held(cache) for origin in _origins(key)}
    for owner in knowledge.baseline.changed():
        for table in View(recorder).tables_under(owner):
            for key in [key for key in table if _origins(key)]:
                entry = dict.__getitem__(table, key)
                del table[key]
                if _is_cache(recorder, table, key, entry):
                    cached |= {origin.key() for origin in _origins(key)}
    pinned = {site for site, origin in recorder.keys if origin.key() not in cached}
    knowledge.pinned_keys |= pinned
    return not pinned


def _held(cache: Any) -> Iterator[Any]:
    for part in gc.get_referents(cache):
        if isinstance(part, dict) and part is not vars(cache):
            yield from (*part, *part.values())
        else:
            yield part


def clear(recorder: Recorder) -> None:
    """A later run must not find what this one computed in a cache of functools."""
    for cache in recorder.knowledge.baseline.caches:
        for part in leaves(list(_held(cache))) if cache.cache_info().currsize else ():
            if origin_of(part) or (isinstance(part, torch.Tensor) and _is_made(recorder, part)):
                cache.cache_clear()


def _is_made(recorder: Recorder, tensor: torch.Tensor) -> bool:
    return bool(recorder.values.get(tensor)) and id(tensor) not in recorder.knowledge.constants


def _is_cache(recorder: Recorder, table: dict[Any, Any], key: Any, entry: Any) -> bool:
    parts = list(leaves(entry))
    if not all(isinstance(part, (torch.Tensor, int, float, str, type(None))) for part in parts):
        return False
    block = _recipe(recorder, {origin.key() for origin in _origins(key)}, recorder.argument(parts))
    if block is None:
        return False
    steps = [
        (
            node.site,
            node.name,
            repr([x for x in leaves(list(node.arguments.values())) if not isinstance(x, Value)]),
        )
        for node in block.nodes
    ]
    literals = [part for part in leaves(key) if not origin_of(part)]
    if recorder.knowledge.recipes.setdefault((id(table), repr(literals)), steps) != steps:
        return False
    earlier = [
        (k, x)
        for k, x in dict.items(table)
        if not _origins(k) and len([*leaves(k)]) == len([*leaves(key)])
    ]
    return all(_gives(recorder, block, key, *pair) for pair in earlier[:_MOST_COMPARED])


def _recipe(recorder: Recorder, keys: set[Any], items: list[Any]) -> Block | None:
    """The calls that compute some values from the keys. None if they need anything else."""
    block, needed = Block(yields=items), set(reads(items))
    for node in reversed(recorder.route.passed):
        given = {value for value in needed if not value.is_tensor and key_of(value) in keys}
        block.parameters += given
        needed -= given
        memories = {value.memory for value in needed if value.memory}
        is_write = node.has_effect and any(result.memory in memories for result in node.results)
        if is_write or not needed.isdisjoint(node.results):
            if node.has_effect and not _writes(node):
                return None
            block.nodes.insert(0, node)
            needed = needed.difference(node.results).union(reads(list(node.arguments.values())))
    given = {value for value in needed if not value.is_tensor and key_of(value) in keys}
    block.parameters += given
    return (
        block if all(value.dependence == Dependence.NOTHING for value in needed - given) else None
    )


def _writes(node: Node) -> bool:
    is_operator = isinstance(node.target, torch._ops.OpOverload)
    return is_operator and torch.Tag.nondeterministic_seeded not in node.target.tags  # type: ignore[union-attr]


def _gives(recorder: Recorder, block: Block, key: Any, other: Any, entry: Any) -> bool:
    """Whether the recipe gives the entry that the cache had for another key."""
    numbers = {}
    for ours, theirs in zip(leaves(key), leaves(other), strict=True):
        if origin := origin_of(ours):
            numbers[origin.key()] = theirs
        elif ours != theirs:
            return True
    used = set(reads(block))
    replay = Replay(
        (c for c in recorder.knowledge.constants.values() if c.value in used),
        recorder.knowledge.memo,
    )
    try:
        got = replay.run(block, [numbers[key_of(value)] for value in block.parameters])
    except Exception:
        return False
    return difference(got, list(leaves(entry)), [""] * len(got)) is None
