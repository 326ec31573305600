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

from .. import private
from ..errors import CaptureError
from .answers import key_of
from .comparing import difference
from .holdings import LRU_CACHE
from .ir import Block, Dependence, Node, leaves, reads
from .moments import View
from .recorder import Recorder
from .replay import Replay
from .schemas import schema_of
from .symbolic import Origin, origin_of

_MOST_COMPARED = 64  # entries that a cache may have had before capture, each of which is checked


def _origins(key: Any) -> list[Origin]:
    return [origin for part in leaves(key) if (origin := origin_of(part)) and origin.is_cache_key]


def settle(recorder: Recorder) -> bool:
    """Takes this run's entries out of the model's caches. False if some table was no cache."""
    knowledge, cached = recorder.knowledge, set()
    for cache in (cache for cache in knowledge.baseline.caches if cache.cache_info().currsize):
        keys = {origin.key() for part in _held(cache) for origin in _origins(part)}
        keys &= {origin.key() for _, origin in recorder.keys}
        made = [
            x
            for x in leaves(list(_held(cache)))
            if isinstance(x, torch.Tensor) and _is_made(recorder, x)
        ]
        if all(
            _is_regular(recorder, cache, _recipe(recorder, keys, [recorder.value_of(x)]))
            for x in made
        ):
            cached |= keys
        elif not keys:
            raise CaptureError(
                f"the cache of {cache.__name__}() holds a tensor that depends on more than its "
                "arguments, or is written; keep it in an attribute, so that it becomes state"
            )
    if not recorder.keys:
        return True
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
    if block is None or not block.nodes or not _is_regular(recorder, table, block):
        return False
    earlier = [
        (k, x)
        for k, x in dict.items(table)
        if not _origins(k) and len([*leaves(k)]) == len([*leaves(key)])
    ]
    is_few = len(earlier) <= _MOST_COMPARED
    return is_few and all(_gives(recorder, block, key, *pair) for pair in earlier)


def _is_regular(recorder: Recorder, table: Any, block: Block | None) -> bool:
    """Whether every run made its entry by the same lines. A function may have several results."""
    if block is None or not block.nodes:
        return block is not None
    steps = [(node.location and node.location[:2], node.name) for node in block.nodes]
    key = id(table), steps[0] if isinstance(table, LRU_CACHE) else None
    return bool(recorder.knowledge.recipes.setdefault(key, steps) == steps)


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
    is_operator = isinstance(node.target, private.OpOverload)
    return is_operator and not schema_of(node.target).may_be_random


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
