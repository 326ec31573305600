"""Python's tensor indexing, as the operators that PyTorch's C++ would call.

That code reads real sizes, for instance to skip a slice that happens to cover its whole axis, so
it cannot be traced. This version asks nothing about a size.
"""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
import torch

from .sequences import Growing
from .symbolic import forced, is_traced

aten: Any = torch.ops.aten

_LONGEST_TUPLE_LIKE = 31


def get_item(tensor: torch.Tensor, index: Any) -> Any:
    view, indices = _apply_basic(tensor, index)
    if indices:
        return aten.index.Tensor(view, indices)
    return aten.alias.default(view) if view is tensor else view


def set_item(tensor: torch.Tensor, index: Any, value: Any) -> None:
    view, indices = _apply_basic(tensor, index)
    if not isinstance(value, torch.Tensor):
        value = torch.scalar_tensor(value, dtype=tensor.dtype)
    if indices:
        if value.dim() == 0:
            value = value.to(tensor.dtype)
        aten.index_put_.default(view, indices, _lower_rank(value, _indexed_rank(view, indices)))
    else:
        aten.copy_.default(view, _lower_rank(value, view.dim()))


def _lower_rank(value: torch.Tensor, rank: int) -> torch.Tensor:
    """Assignment drops leading axes of size one."""
    while value.dim() > rank and value.shape[0] == 1:
        value = value.select(0, 0)
    return value


def _is_mask(index: torch.Tensor) -> bool:
    return index.dtype in (torch.bool, torch.uint8)


def _indexed_rank(view: torch.Tensor, indices: list[torch.Tensor | None]) -> int:
    given = [index for index in indices if index is not None]
    return view.dim() - sum(map(_axes_taken, given)) + max(_axes_given(i) for i in given)


def _axes_given(index: torch.Tensor) -> int:
    return 1 if _is_mask(index) else index.dim()


def _axes_taken(item: Any) -> int:
    if isinstance(item, torch.Tensor):
        return item.dim() if _is_mask(item) else 1
    return 0 if item is None or item is Ellipsis or isinstance(item, bool) else 1


def _normalized(item: Any) -> Any:
    if isinstance(item, (list, tuple, range, np.ndarray)):
        index = torch.tensor(list(item) if isinstance(item, range) else item)
        return index if _is_mask(index) else index.long()
    if isinstance(item, torch.Tensor):
        return _normalized(item.item()) if item.dim() == 0 and item.dtype != torch.uint8 else item
    if isinstance(item, (bool, np.bool_)):
        return bool(forced(item))
    if item is None or item is Ellipsis or isinstance(item, slice) or is_traced(item):
        return item
    return operator.index(item)


def _as_tuple(index: Any) -> tuple[Any, ...]:
    """As in old NumPy, a short list that holds more than numbers counts as a tuple."""
    if (
        isinstance(index, list)
        and not isinstance(index, Growing)
        and len(index) <= _LONGEST_TUPLE_LIKE
    ):
        structured = (torch.Tensor, list, tuple, slice, type(None), type(Ellipsis))
        if any(isinstance(item, structured) for item in index):
            return tuple(index)
    if isinstance(index, Growing) and not (index.has_numbers() and index.plain is list):
        index.give_up()
    return index if isinstance(index, tuple) else (index,)


def _apply_basic(tensor: torch.Tensor, index: Any) -> tuple[Any, list[torch.Tensor | None]]:
    """The view that integers, slices and None give, and the index tensors that remain."""
    items = [_normalized(item) for item in _as_tuple(index)]
    spare = tensor.dim() - sum(map(_axes_taken, items))
    if spare < 0:
        raise IndexError(f"too many indices for tensor of dimension {tensor.dim()}")
    view, axis = tensor, 0
    indices: list[torch.Tensor | None] = []
    for item in items:
        if item is Ellipsis:
            indices += [None] * spare
            axis += spare
        elif item is None or isinstance(item, bool):
            view = view.unsqueeze(axis)
            indices.append(None if item is None else torch.zeros(int(item), dtype=torch.long))
            axis += 1
        elif isinstance(item, slice):
            if any(bound is not None for bound in (item.start, item.stop, item.step)):
                start, stop, step = map(_normalized, (item.start, item.stop, item.step))
                view = aten.slice.Tensor(view, axis, start, stop, 1 if step is None else step)
            indices.append(None)
            axis += 1
        elif isinstance(item, torch.Tensor):
            indices.append(item)
            axis += _axes_taken(item)
        else:
            view = view.select(axis, item)
    while indices and indices[-1] is None:
        indices.pop()
    return view, indices
