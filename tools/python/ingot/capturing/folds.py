"""Built-in functions that loop in C, written as loops that capture can see."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any


def fold_sum(items: Iterable[Any], start: Any = 0) -> Any:
    for item in items:
        start = start + item
    return start


def fold_any(items: Iterable[Any]) -> bool:
    for item in items:
        if item:
            return True
    return False


def fold_all(items: Iterable[Any]) -> bool:
    for item in items:
        if not item:
            return False
    return True
