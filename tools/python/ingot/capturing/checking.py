"""Compares the recorded functions with the model itself, on the examples in turn."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch.utils import _pytree as pytree

from ..errors import CaptureError
from .graph import Example
from .ir import Block, Constant, Value
from .knowledge import Knowledge, dense_copy
from .replay import Replay
from .text import as_real
from .tracing import Trace, Tracer, explained

# Libraries choose other kernels while they are traced, which round differently.
_TOLERANCE = 1e-4
_HALF_TOLERANCE = 2e-2


@dataclass
class Recorded:
    """A function after merging. Its block yields every leaf of the result."""

    name: str
    tracer: Tracer
    block: Block
    first: Trace


def check_against_eager(
    functions: list[Recorded], constants: list[Constant], knowledge: Knowledge, remembers: bool
) -> list[Example]:
    """Gives the examples with eager's results, unless those are random.

    A model that `remembers` anything between calls gets each example a second time.
    """
    calls = [(f, k) for f in functions for k in range(len(f.tracer.signature.examples))]
    replay, examples, is_random = Replay(constants), [], False
    has_fast_path = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)  # It is off while tracing too.
    try:
        for function, number in calls * (2 if remembers else 1):
            seed = torch.get_rng_state()
            examples.append(_check_call(function, number, replay))
            is_random |= not seed.equal(torch.get_rng_state())
        if knowledge.has_unnamed_constants():
            for function in functions:
                if not _check_other_values(function, replay):
                    break
    finally:
        torch.backends.mha.set_fastpath_enabled(has_fast_path)
        knowledge.snapshot.restore()
    if is_random and not _repeats(calls, examples, Replay(constants)):
        return []
    return examples[: len(calls)]


def _replay_call(function: Recorded, flat: list[Any], replay: Replay) -> list[Any]:
    return replay.run(function.block, [flat[p.leaf] for p in function.tracer.signature.inputs])


def _ports(function: Recorded, results: list[Any]) -> list[torch.Tensor]:
    pairs = zip(results, function.block.yields, strict=True)
    return [_array(result) for result, item in pairs if isinstance(item, Value)]


def _array(item: Any) -> torch.Tensor:
    return as_real(dense_copy(item) if isinstance(item, torch.Tensor) else item)


def _check_call(function: Recorded, number: int, replay: Replay) -> Example:
    signature = function.tracer.signature
    ours, theirs = signature.copy_of(number), signature.copy_of(number)
    with torch.random.fork_rng(devices=[]):
        try:
            want = pytree.tree_leaves(function.tracer.call(theirs))
        except Exception as error:
            raise explained(error, number) from error
    try:
        got = _replay_call(function, ours, replay)
        fault = _difference(got, want, function.first.output_names) or _difference(
            [ours[port.leaf] for port in signature.inputs],
            [theirs[port.leaf] for port in signature.inputs],
            [f"the argument {port.name}" for port in signature.inputs],
        )
    except Exception as error:
        fault = f"it raised {error!r}"
    if fault:
        raise _mismatch(f"example {number}", fault)
    inputs = [_array(signature.examples[number][port.leaf]) for port in signature.inputs]
    return Example(function.name, inputs, _ports(function, want))


def _check_other_values(function: Recorded, replay: Replay) -> bool:
    """Finds data that was baked in. False if either side refuses the new input."""

    def nudged(item: Any) -> Any:
        if not isinstance(item, torch.Tensor) or not item.is_floating_point():
            return item
        return item.mul_(torch.linspace(0.8, 0.9, item.numel()).view(item.shape))

    ours, theirs = (list(map(nudged, function.tracer.signature.copy_of(0))) for _ in range(2))
    try:
        with torch.random.fork_rng(devices=[]):
            got = _replay_call(function, ours, replay)
        want = pytree.tree_leaves(function.tracer.call(theirs))
    except Exception:
        return False
    if fault := _difference(got, want, function.first.output_names):
        raise _mismatch("example 0 with other values", fault)
    return True


def _mismatch(case: str, fault: str) -> CaptureError:
    return CaptureError(
        f"the recorded graph does not match the model on {case}: {fault}. The model may depend on "
        "something that capture cannot see, such as a global variable, another thread, Python's "
        "random numbers, or whether it is being traced"
    )


def _repeats(calls: list[tuple[Recorded, int]], examples: list[Example], replay: Replay) -> bool:
    """Whether other random numbers give the same results, as they do if none is used."""
    for (function, number), example in zip(calls, examples, strict=False):
        try:
            got = _ports(
                function, _replay_call(function, function.tracer.signature.copy_of(number), replay)
            )
        except CaptureError:
            return False
        if _difference(got, example.outputs, [""] * len(got)):
            return False
    return True


def _difference(got: list[Any], want: list[Any], names: list[str]) -> str | None:
    if len(got) != len(want):
        return f"it gives {len(got)} results, not {len(want)}"
    for name, ours, theirs in zip(names, got, want, strict=True):
        if not isinstance(theirs, (torch.Tensor, int, float)):
            if ours != theirs:
                return f"{name} is {ours!r}, not {theirs!r}"
            continue
        a, b = _array(ours), _array(theirs)
        if a.shape != b.shape or a.dtype != b.dtype:
            return f"{name} is {a.dtype} {list(a.shape)}, not {b.dtype} {list(b.shape)}"
        if not _is_close(a, b):
            return f"{name} is off by {(a.double() - b.double()).abs().max():.3g}"
    return None


def _is_close(got: torch.Tensor, want: torch.Tensor) -> bool:
    if not want.is_floating_point() or want.numel() == 0:
        return got.equal(want)
    tolerance = _HALF_TOLERANCE if want.element_size() == 2 else _TOLERANCE
    scale = float(want.nan_to_num(0, 0, 0).abs().max())
    return got.allclose(want, rtol=tolerance, atol=tolerance * scale, equal_nan=True)
