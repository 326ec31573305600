"""What the answers so far on one path imply, so that a question is not asked twice."""

from __future__ import annotations

import math
import operator
from typing import Any

from .flow import Number
from .ir import Value

_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
_NEGATED = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt", "eq": "ne", "ne": "eq"}


def key_of(value: Value) -> Any:
    """Equal for numbers that are known to be equal."""
    return value if value.formula is None else value.formula


class Answers:
    def __init__(self) -> None:
        self._given: dict[Any, Number] = {}
        self._ranges: dict[Any, tuple[float, float]] = {}
        self._tests: dict[Value, tuple[Any, str, int]] = {}  # of an integer against a literal

    def forget(self) -> None:
        """Another path that comes here may have had other answers."""
        self._given.clear()
        self._ranges.clear()

    def note_call(self, result: Value, name: str, operands: list[Any]) -> None:
        test = name.removeprefix("_operator.")
        if test in _MIRRORED:
            for (a, b), how in ((operands, test), (operands[::-1], _MIRRORED[test])):
                if isinstance(a, Value) and a.kind == (int,) and type(b) is int:
                    self._tests[result] = key_of(a), how, b

    def _range(self, key: Any) -> tuple[float, float]:
        return self._ranges.get(key, (-math.inf, math.inf))

    def known(self, value: Value) -> Number | None:
        if key_of(value) in self._given:
            return self._given[key_of(value)]
        if value not in self._tests:
            low, high = self._range(key_of(value))
            return int(low) if low == high else None
        key, test, literal = self._tests[value]
        low, high = self._range(key)
        if test in ("eq", "ne") and low < high and low <= literal <= high:
            return None
        ends = {getattr(operator, test)(end, literal) for end in (low, high)}
        return ends.pop() if len(ends) == 1 else None

    def contradicts(self, value: Value, answer: Number) -> bool:
        low, high = self._range(key_of(value))
        return answer < low or answer > high

    def note(self, value: Value, answer: Number) -> None:
        self._given[key_of(value)] = answer
        if value.kind == (int,):
            self._ranges[key_of(value)] = answer, answer
        elif value in self._tests:
            key, test, literal = self._tests[value]
            test = test if answer else _NEGATED[test]
            low, high = self._range(key)
            if test in ("gt", "ge", "eq") or (test == "ne" and literal == low):
                low = max(low, literal + (test in ("gt", "ne")))
            if test in ("lt", "le", "eq") or (test == "ne" and literal == high):
                high = min(high, literal - (test in ("lt", "ne")))
            self._ranges[key] = low, high
