"""Spares later runs the slow operators that an earlier run has already computed.

Every path is traced from the start, so most of each run repeats another. Each storage has a number
that stands for how it was computed, and equal numbers mean equal contents.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from typing import Any

import torch

from .baseline import Journal
from .identities import ByIdentity
from .ir import leaves

_SMALL_MODEL = 100_000  # elements
_MOST_BYTES = 512 << 20
_FASTEST_KEPT_SECONDS = 1e-3
_COPYING_SECONDS_PER_BYTE = 2e-9


def _is_whole(tensor: torch.Tensor) -> bool:
    is_plain = tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg()
    return is_plain and tensor.nbytes == tensor.untyped_storage().nbytes()


class Memo:
    def __init__(self, tensors: Iterable[torch.Tensor] = ()) -> None:
        """The model's tensors and its examples' tell whether any operator is likely to be slow."""
        self.is_used = sum(tensor.numel() for tensor in tensors) > _SMALL_MODEL
        self._stamps: ByIdentity[int] = ByIdentity()
        self._numbers: dict[Any, int] = {}
        self._results: dict[int, torch.Tensor] = {}
        self._bytes = 0

    def stamp(self, tensor: torch.Tensor, history: Any = None) -> int:
        """With no history, the contents are like no others."""
        number = self._numbers.setdefault(history or object(), len(self._numbers))
        self._stamps[tensor.untyped_storage()] = number
        return number

    def forget(self, journal: Journal) -> None:
        """Those tensors have been put back as they were."""
        for storage in journal.storages():
            self._stamps[storage] = self._numbers.setdefault(object(), len(self._numbers))

    def _key(self, item: Any) -> Any:
        if isinstance(item, (list, tuple)):
            return tuple(map(self._key, item))
        if not isinstance(item, torch.Tensor):
            return repr(item)
        number = self._stamps.get(item.untyped_storage())
        number = self.stamp(item) if number is None else number
        return (
            number,
            item.dtype,
            item.storage_offset(),
            item.shape,
            item.stride(),
            item.is_conj(),
            item.is_neg(),
        )

    def call(
        self,
        operator: Any,
        named: dict[str, Any],
        written: list[torch.Tensor],
        run: Callable[[], Any],
    ) -> Any:
        """`run` gives the result of an operator that is not random, and a flag that is kept too."""
        key = (
            operator,
            tuple(named),
            self._key(list(named.values())),
            torch.is_autocast_enabled("cpu"),
        )
        number = self._numbers.setdefault(key, len(self._numbers))
        if (
            operator is torch.ops.aten.clone.default
            and len(named) == 1
            and _is_whole(named["self"])
        ):
            result, flag = run()  # Replays clone a literal, where the model makes a new one.
            self._stamps[result.untyped_storage()] = key[2][0][0]
            return result, flag
        start = time.perf_counter()
        result, flag = (self._results[number].clone(), False) if number in self._results else run()
        seconds = time.perf_counter() - start
        tensors = [
            x for x in leaves(result) if isinstance(x, torch.Tensor) and x.layout == torch.strided
        ]
        fresh = [x for x in tensors if self._stamps.get(x.untyped_storage()) is None]
        for position, tensor in enumerate([*fresh, *written]):
            self.stamp(tensor, (number, position))
        if (
            fresh
            and fresh[0] is result
            and not written
            and not flag
            and number not in self._results
        ):
            is_slow = seconds > _FASTEST_KEPT_SECONDS + result.nbytes * _COPYING_SECONDS_PER_BYTE
            if is_slow and self._bytes + result.nbytes <= _MOST_BYTES:
                copy = result.clone()
                if (copy.stride(), copy.storage_offset()) == (
                    result.stride(),
                    result.storage_offset(),
                ):
                    self._results[number] = copy
                    self._bytes += result.nbytes
        return result, flag
