"""Follows sizes through arithmetic on scalar tensors.

torch.div(length, 64, rounding_mode="trunc") is a tensor, and so is every size in a graph from
torch.jit.trace. Read back with item(), it would be a size from data, about which the compiler knows
nothing. So such a tensor's memory remembers the traced integer that it holds.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import torch

from .recorder import Recorder, unobserved
from .stand_ins import extreme
from .symbolic import compute, origin_of, real, wrap


def _divide(a: Any, b: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode == "floor":
        return a // b
    if type(b) is int and b > 0:  # A form that folds to a // b where `a` cannot be negative.
        return extreme("max", a, 0) // b - extreme("max", -a, 0) // b
    return compute("torch.sym_ite", (a < 0) == (b < 0), a // b, -(-a // b))


def _scaled(number: Any, alpha: Any) -> Any:
    return number if type(alpha) is int and alpha == 1 else alpha * number


_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": lambda a, b, alpha=1: a + _scaled(b, alpha),
    "sub": lambda a, b, alpha=1: a - _scaled(b, alpha),
    "rsub": lambda a, b, alpha=1: b - _scaled(a, alpha),
    "mul": operator.mul,
    "div": _divide,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "neg": operator.neg,
    "maximum": functools.partial(extreme, "max"),
    "minimum": functools.partial(extreme, "min"),
}
_COPIES = ("scalar_tensor", "clone")


def known_number(recorder: Recorder, item: Any) -> Any:
    """The integer, traced or not, that a number or a scalar tensor stands for. Else None."""
    if not isinstance(item, torch.Tensor):
        origin = origin_of(item)
        return (wrap(origin) if origin else item) if type(real(item)) is int else None
    if item.dim() or item.dtype != torch.int64:
        return None
    if not recorder.dependence(item):
        with unobserved():
            return item.item()
    block, number = recorder.memory_of(item).number or (None, None)
    return number if block is recorder.block else None  # A loop body may write it later.


def known_operands(recorder: Recorder, name: str, named: dict[str, Any]) -> list[Any] | None:
    """What to give remember(), read before the operator can overwrite it."""
    name = name.removesuffix("_")
    if name not in _ARITHMETIC and name not in _COPIES:
        return None
    items = list(named.values())[: 1 if name in _COPIES else None]
    operands = [x if isinstance(x, str) else known_number(recorder, x) for x in items]
    return None if "out" in named or any(x is None for x in operands) else operands


def remember(recorder: Recorder, name: str, operands: list[Any], result: torch.Tensor) -> None:
    name = name.removesuffix("_")
    is_whole = result.untyped_storage().nbytes() == result.element_size()
    if result.dtype == torch.int64 and result.dim() == 0 and is_whole:
        number = operands[0] if name in _COPIES else _ARITHMETIC[name](*operands)
        recorder.memory_of(result).number = recorder.block, number
