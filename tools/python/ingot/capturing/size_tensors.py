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
    **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    "maximum": functools.partial(extreme, "max"),
    "minimum": functools.partial(extreme, "min"),
}
_FOLLOWED = {torch.int64: int, torch.bool: bool}
_COPIES = ("scalar_tensor", "clone")


def known_number(recorder: Recorder, item: Any) -> Any:
    """The integer, traced or not, that a number or a scalar tensor stands for. Else None."""
    if not isinstance(item, torch.Tensor):
        origin = origin_of(item)
        return (wrap(origin) if origin else item) if type(real(item)) is int else None
    if item.dim() or item.dtype not in _FOLLOWED:
        return None
    if not recorder.dependence(item):
        with unobserved():
            return item.item()
    block, number = recorder.memory_of(item).number or (None, None)
    return number if block is recorder.block else None  # A loop body may write it later.


def known_operands(recorder: Recorder, name: str, named: dict[str, Any]) -> list[Any] | None:
    """What to give follow(), read before the operator can overwrite it."""
    name = name.removesuffix("_")
    if name not in _ARITHMETIC and name not in _COPIES:
        return None
    items = list(named.values())[: 1 if name in _COPIES else None]
    operands = [x if isinstance(x, str) else known_number(recorder, x) for x in items]
    return (
        None
        if "out" in named or any(type(real(x)) not in (int, str) for x in operands)
        else operands
    )


def follow(recorder: Recorder, name: str, operands: list[Any], result: torch.Tensor) -> None:
    """Repeats on the known operands what an operator did."""
    name = name.removesuffix("_")
    if result.dtype in _FOLLOWED:
        remember(recorder, result, operands[0] if name in _COPIES else _ARITHMETIC[name](*operands))


def remember(recorder: Recorder, tensor: torch.Tensor, number: Any) -> None:
    is_whole = tensor.untyped_storage().nbytes() == tensor.element_size()
    views = recorder.memory_of(tensor).views.values()
    is_whole &= not any(
        value.shape_dependence and value.kind[1] for group in views for value in group
    )
    if is_whole and _FOLLOWED.get(tensor.dtype) is type(real(number)):
        recorder.remember_number(tensor, number)
