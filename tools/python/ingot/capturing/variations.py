"""Inputs that resemble the examples, but have other values and sizes."""

from __future__ import annotations

import random
from collections.abc import Iterator
from typing import Any

import torch

from .signature import Input, Signature, copied


def variations(signature: Signature, count: int) -> Iterator[list[Any]]:
    """The same ones every time. Every other one keeps its example's sizes."""
    draw = random.Random(0)
    for number in range(count):
        example = number // 2 % len(signature.examples)
        sizes = signature.sizes_of(signature.examples[example])
        for label, size in sizes.items() if number % 2 == 0 else ():
            symbol = signature.symbols[label]
            # The first is smaller, which keeps the net cheap for a model that gets only that one.
            least = max(symbol.low, min(1, size))
            most = size + size // 2 + 2 if number else max(size // 4, least + 1)
            sizes[label] = draw.randint(least, min(most, symbol.high or most))
        call = resized(signature, signature.examples[example], sizes)
        for port in signature.inputs:
            call[port.leaf] = _varied(call[port.leaf], port, draw)
        yield call


def resized(signature: Signature, call: list[Any], sizes: dict[str, int]) -> list[Any]:
    """Each dynamic axis is cut short or repeated."""
    old, call = signature.sizes_of(call), copied(call)
    for port in (port for port in signature.inputs if torch.is_tensor(port.example)):
        item = call[port.leaf]
        for axis, formula in enumerate(port.formulas):
            if formula:
                length = sizes[formula[0]] * formula[1] + formula[2]
                if item.shape[axis]:
                    item = item.index_select(axis, torch.arange(length) % item.shape[axis])
                else:
                    item = item.new_zeros((*item.shape[:axis], length, *item.shape[axis + 1 :]))
        is_lengths = item.dtype in (torch.int64, torch.int32) and item.dim() < 2 and item.numel()
        for label, size in old.items():  # A length that is passed as a tensor follows its axis.
            if is_lengths and item.max() == size > 1:
                item = item.clamp(max=sizes[label]).masked_fill(item == size, sizes[label])
        call[port.leaf] = item
    return call


def _varied(item: Any, port: Input, draw: random.Random) -> Any:
    if isinstance(item, bool):
        return draw.random() < 0.5
    if isinstance(item, int):
        low, high = port.bounds or (min(item, 0), None)
        return draw.randint(max(low, item - 3), item + 3 if high is None else min(high, item + 3))
    if isinstance(item, float):
        return item * draw.uniform(0.5, 1.0)
    generator = torch.Generator().manual_seed(draw.getrandbits(32))
    if not (item.is_floating_point() or item.is_complex()):
        is_mask = item.dtype == torch.bool or item.numel() == 0 or item.long().max() <= 1
        return item if is_mask and draw.random() < 0.75 else _shuffled(item, generator)
    is_signed = not item.is_complex() and bool((item < 0).any())
    factors = 0.5 + torch.rand(item.shape, generator=generator) / 2
    if is_signed or draw.random() < 0.25:
        factors *= torch.randint(2, item.shape, generator=generator) * 2 - 1
    return (item * factors).to(item.dtype)


def _shuffled(item: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    return item.flatten()[torch.randperm(item.numel(), generator=generator)].view(item.shape)
