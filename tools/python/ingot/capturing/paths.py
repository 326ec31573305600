"""Numbers the ways to the parts of Python's state, so that moments can be compared quickly."""

from __future__ import annotations

from typing import Any

from .baseline import Owner, part_name

ROOT = 0


class Paths:
    """A path is its parent and a key. A key that is a tuple adds nothing to its name."""

    def __init__(self) -> None:
        self.steps: list[tuple[int, Any]] = [(ROOT, "")]
        self._numbers: dict[tuple[int, Any], int] = {}

    def below(self, parent: int, key: Any) -> int:
        number = self._numbers.get((parent, key))
        if number is None:
            number = self._numbers[parent, key] = len(self.steps)
            self.steps.append((parent, key))
        return number

    def name(self, path: int) -> str:
        """As the user would write it."""
        parent, key = self.steps[path]
        if isinstance(key, Owner):
            return key.name
        prefix = self.name(parent) if path != ROOT else ""
        return prefix if isinstance(key, tuple) else part_name(prefix, key)
