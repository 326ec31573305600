"""Compares the results of a replay with the model's own."""

from __future__ import annotations

from typing import Any

import torch

from .knowledge import dense_copy
from .text import as_real

# Libraries choose other kernels while they are traced, which round differently.
_TOLERANCE = 1e-4
_HALF_TOLERANCE = 2e-2


def as_array(item: Any) -> torch.Tensor:
    return as_real(dense_copy(item) if isinstance(item, torch.Tensor) else item)


def difference(got: list[Any], want: list[Any], names: list[str]) -> str | None:
    if len(got) != len(want):
        return f"it gives {len(got)} results, not {len(want)}"
    for name, ours, theirs in zip(names, got, want, strict=True):
        if not all(isinstance(item, (torch.Tensor, int, float)) for item in (ours, theirs)):
            if type(ours) is not type(theirs) or ours != theirs:
                return f"{name} is {ours!r}, not {theirs!r}"
            continue
        a, b = as_array(ours), as_array(theirs)
        if a.dtype != b.dtype or (a.shape != b.shape and not a.shape[:1] == b.shape[:1] == (0,)):
            return f"{name} is {a.dtype} {list(a.shape)}, not {b.dtype} {list(b.shape)}"
        if b.numel() and not _is_close(a, b):
            return f"{name} is off by {(a.double() - b.double()).abs().max():.3g}"
    return None


def _is_close(got: torch.Tensor, want: torch.Tensor) -> bool:
    if not want.is_floating_point():
        return got.equal(want)
    tolerance = _HALF_TOLERANCE if want.element_size() == 2 else _TOLERANCE
    scale = float(want.nan_to_num(0, 0, 0).abs().max())
    return got.allclose(want, rtol=tolerance, atol=tolerance * scale, equal_nan=True)
