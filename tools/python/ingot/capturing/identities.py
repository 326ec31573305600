"""Tables whose keys are tensors or storages."""

from __future__ import annotations

import weakref
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class ByIdentity(Generic[T]):
    """A table that does not keep its keys alive, nor ask them anything."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[weakref.ref[Any], T]] = {}

    def get(self, key: Any) -> T | None:
        entry = self._entries.get(id(key))
        return entry[1] if entry and entry[0]() is key else None

    def __setitem__(self, key: Any, item: T) -> None:
        self._entries[id(key)] = weakref.ref(key), item

    def items(self) -> list[tuple[Any, T]]:
        return [(key, x) for ref, x in self._entries.values() if (key := ref()) is not None]
