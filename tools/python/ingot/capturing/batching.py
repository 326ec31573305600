"""torch.vmap, whose own batching rules read real sizes in C++.

A function of elementwise operations and table look-ups, such as an attention mask, is run once
with broadcasting: the mapped axes trail each tensor's own, the outermost last. Any other function
is run once for each element, which pins the mapped size.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from .. import private
from ..private import pytree
from .functions import name_of
from .ir import leaves
from .operators import aten

_ELEMENTWISE = frozenset(
    ("to", "where", "float", "long", "int", "bool", "invert", "and", "or", "xor", "floordiv", "mod")
)
_SHAPELESS = frozenset(("dtype", "device", "new_ones", "new_zeros", "new_full"))


class _CannotBroadcast(BaseException):
    """Not an Exception, so that it passes through the model's own handlers."""


@functools.cache
def _is_elementwise(name: str) -> bool:
    name = name.strip("_") if name.startswith("__") else name
    if name in _ELEMENTWISE or name.endswith("_") or not hasattr(aten, name):
        return name in _ELEMENTWISE
    packet = getattr(aten, name)
    tagged = (torch.Tag.pointwise in getattr(packet, form).tags for form in packet.overloads())
    return name not in ("max", "min") and any(tagged)


class _Broadcasting(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.depths: Any = WeakIdKeyDictionary()  # how many mapped axes a tensor has
        self.depth = 0

    def __torch_function__(self, func: Any, kinds: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = name_of(func), kwargs or {}
        tensors = [x for x in leaves([args, [*kwargs.values()]]) if isinstance(x, torch.Tensor)]
        depth = max((self.depths.get(tensor, 0) for tensor in tensors), default=0)
        if depth == 0 or name in _SHAPELESS:
            return func(*args, **kwargs)
        if name == "__getitem__":
            table, indices = args[0], list(leaves(args[1]))
            if table in self.depths or not all(map(self._is_position, indices)):
                raise _CannotBroadcast
            result = aten.index.Tensor(table, [self._deepened(index, depth) for index in indices])
            for _ in range(table.dim() - len(indices)):
                result = result.movedim(-1, 0)
        elif _is_elementwise(name) and (name != "where" or len(args) > 1):
            deepen = functools.partial(self._deepened, depth=depth)
            args, kwargs = pytree.tree_map_only(torch.Tensor, deepen, (args, kwargs))
            result = func(*args, **kwargs)
        else:
            raise _CannotBroadcast
        self.depths[result] = depth
        return result

    def _is_position(self, index: Any) -> bool:
        is_integer = isinstance(index, torch.Tensor) and index.dtype in (torch.int32, torch.int64)
        return is_integer and index.dim() == self.depths.get(index, 0)

    def _deepened(self, tensor: torch.Tensor, depth: int) -> torch.Tensor:
        """With `depth` mapped axes. A plain scalar broadcasts as it is."""
        own = self.depths.get(tensor, 0)
        position = tensor.dim() - own
        for _ in range(depth - own if tensor.dim() else 0):
            tensor = tensor.unsqueeze(position)
        return tensor

    def map(self, call: Callable[[list[Any]], Any], flat: list[Any], axes: Any, out: Any) -> Any:
        """One level of vmap. Must be called with this mode off."""
        outer, inputs, size = self.depth, list(flat), -1
        for position, axis in enumerate(axes):
            if axis is not None:
                tensor = self._deepened(flat[position], outer)
                last = tensor.dim() - outer - 1
                inputs[position] = tensor.movedim(axis % (last + 1), last)
                self.depths[inputs[position]], size = outer + 1, inputs[position].shape[last]
        self.depth += 1
        try:
            with self:
                result = call(inputs)
        finally:
            self.depth -= 1

        def unmapped(tensor: torch.Tensor, axis: int) -> torch.Tensor:
            tensor = (
                self._deepened(tensor, outer + 1)
                if tensor.dim()
                else tensor.view([1] * (outer + 1))
            )
            last = tensor.dim() - outer - 1
            sizes = [size if k == last else -1 for k in range(tensor.dim())]
            tensor = tensor.expand(sizes).movedim(last, axis % (last + 1))
            if outer:
                self.depths[tensor] = outer
            return tensor

        results, structure = pytree.tree_flatten(result)
        pairs = zip(results, _per_leaf(out, structure), strict=True)
        return pytree.tree_unflatten([unmapped(*pair) for pair in pairs], structure)


def _per_leaf(axes: Any, structure: Any) -> list[Any]:
    return private.broadcast_to_and_flatten(axes, structure) or list(axes)


def _one_by_one(call: Callable[[list[Any]], Any], flat: list[Any], axes: Any, out: Any) -> Any:
    count = next(x.shape[axis] for x, axis in zip(flat, axes, strict=True) if axis is not None)
    rows = [
        call([x if axis is None else x.select(axis, k) for x, axis in zip(flat, axes, strict=True)])
        for k in range(count)
    ]
    structure = pytree.tree_structure(rows[0])
    columns = zip(*map(pytree.tree_leaves, rows), strict=True)
    pairs = zip(columns, _per_leaf(out, structure), strict=True)
    return pytree.tree_unflatten([torch.stack(column, axis) for column, axis in pairs], structure)


@contextlib.contextmanager
def traceable_vmap() -> Iterator[None]:
    mode = _Broadcasting()

    def vmap(function: Any, in_dims: Any, out_dims: Any, *rest: Any, **kwargs: Any) -> Any:
        flat, structure = pytree.tree_flatten(rest[2:])  # after randomness and chunk_size

        def call(inputs: list[Any]) -> Any:
            return function(*pytree.tree_unflatten(inputs, structure), **kwargs)

        level = call, flat, _per_leaf(in_dims, structure), out_dims
        if mode.depth:
            with private.without_top_function_mode():
                return mode.map(*level)
        try:
            return mode.map(*level)
        except _CannotBroadcast:
            return _one_by_one(*level)

    with private.replacing_vmap(vmap):
        yield
