"""Calls on PyTorch's quantized tensors, on packed weights, and on torchao's tensors.

Each is recorded as float arithmetic between roundings, in which the compiler finds the integers
again. So while it is traced, a quantized activation is a float tensor that carries its grid.

PyTorch's own kernel runs too. It says what the result's grid is, and its numbers are the ones that
the trace and any replay go on with, so a rounding that differs never reaches a later layer.
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from .. import private
from . import quantized_layers, stack
from .ir import leaves, map_leaves
from .quantized_weights import is_narrow, rebuilt
from .recorder import unobserved
from .symbolic import is_traced, real

if TYPE_CHECKING:
    from .functions import FunctionMode

_GRID = "_ingot_grid"  # the attribute that holds an activation's scale, zero point and dtype
_QUANTIZERS = ("quantize_per_tensor", "quantized_lstm", "quantized_gru")
_ABOUT_GRID = ("q_scale", "q_zero_point", "qscheme", "is_quantized")
_ABOUT_SHAPE = (
    *("size", "shape", "dim", "ndim", "numel", "__len__", "stride", "is_contiguous"),
    *("dtype", "device", "layout", "requires_grad", "is_floating_point", "is_nested", "is_cuda"),
)


def _grid_of(item: Any) -> Any:
    return vars(item).get(_GRID) if isinstance(item, torch.Tensor) else None


def _is_quantized(item: Any) -> bool:
    if type(item) in (list, tuple):
        return any(map(_is_quantized, item))
    return isinstance(item, torch.Tensor) and (bool(_grid_of(item)) or is_narrow(item))


def _as_quantized(item: Any, grid: Any) -> Any:
    return torch.quantize_per_tensor(item, *grid) if grid else item


def _as_plain(item: Any) -> Any:
    return item.dequantize() if isinstance(item, torch.Tensor) and item.is_quantized else item


def _is_operand(item: Any) -> bool:
    return is_traced(item) or (isinstance(item, torch.Tensor) and not is_narrow(item))


class _Kernel:
    """PyTorch's own way to make a call, as a function of its traced operands."""

    def __init__(self, function: Any, args: Any, kwargs: dict[str, Any]) -> None:
        self.function, self.names = function, list(kwargs)
        self.operands: list[Any] = []
        self.arguments = rebuilt(self._place, [args, list(kwargs.values())])

    def _place(self, item: Any) -> Callable[[list[Any]], Any]:
        if not _is_operand(item):
            return lambda _: item
        self.operands.append(item)
        position, grid = len(self.operands) - 1, _grid_of(item)
        return lambda operands: _as_quantized(real(operands[position]), grid)

    def results(self, operands: list[Any]) -> list[Any]:
        args, values = rebuilt(lambda place: place(operands), self.arguments)
        return list(leaves(self.function(*args, **dict(zip(self.names, values, strict=True)))))


class QuantizedCalls:
    def __init__(self, mode: FunctionMode) -> None:
        self.mode, self.recorder = mode, mode.recorder
        self._is_busy = False

    def concern(self, function: Any, name: str, args: Any, kwargs: dict[str, Any]) -> bool:
        if self._is_busy or not self.recorder.is_recording:
            return False
        if name.partition(".")[0] in _QUANTIZERS:  # PT2E has one of the same name
            return not private.is_of_namespace(function, "quantized_decomposed")
        if quantized_layers.is_packed_call(function):
            return True
        return any(map(_is_quantized, args)) or any(map(_is_quantized, kwargs.values()))

    def call(self, function: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        name = name.partition(".")[0]
        if name in _ABOUT_GRID or (name in _ABOUT_SHAPE and is_narrow(args[0])):
            with unobserved():
                return function(_as_quantized(args[0], _grid_of(args[0])), *args[1:], **kwargs)
        self._is_busy = True
        try:
            with stack.Unwatched():
                if name.endswith("_") and not name.endswith("__") and _grid_of(args[0]):
                    return self._in_place(function, name, args, kwargs)
                return self._record(function, name, args, kwargs)
        finally:
            self._is_busy = False

    def _in_place(self, function: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        def on_copy(x: torch.Tensor, *rest: Any, **named: Any) -> Any:
            return function(x.clone(), *rest, **named)

        result = self._record(on_copy, name, args, kwargs)
        with self.mode:
            args[0].copy_(result)
        vars(args[0])[_GRID] = _grid_of(result)
        return args[0]

    def _record(self, function: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        recorder, kernel = self.recorder, _Kernel(function, args, kwargs)
        if name == "quantize_per_tensor" and recorder.dependence([args[1:], [*kwargs.values()]]):
            raise recorder.refuse("this scale depends on the input; use quantize_dynamic instead")
        grid = next(filter(None, map(_grid_of, kernel.operands)), None)
        with self.mode:
            ours = quantized_layers.in_float(recorder, function, name, args, kwargs, grid)
        parts = [x for x in leaves(ours) if isinstance(x, torch.Tensor)]
        if not parts or not kernel.operands or name == "embedding":  # which is exact
            return ours
        given = [recorder.memory_of(x) for x in kernel.operands if isinstance(x, torch.Tensor)]
        if all(recorder.memory_of(x) in given for x in parts):  # views
            for part in parts:
                vars(part)[_GRID] = grid
            return ours

        with private.without_dispatch_stack():  # which leaves torchao's tensors their own dispatch
            theirs = kernel.results(kernel.operands)
        pinned = iter([self._pin(name, x, kernel, k, theirs[k]) for k, x in enumerate(parts)])
        if isinstance(ours, torch.Tensor):
            return next(pinned)
        return type(ours)(map_leaves(lambda _: next(pinned), list(ours)))

    def _pin(
        self, name: str, ours: torch.Tensor, kernel: _Kernel, position: int, theirs: torch.Tensor
    ) -> torch.Tensor:
        """A tensor that the compiler takes for `ours`, and that has the kernel's numbers."""
        recorder, grid = self.recorder, None
        with unobserved():
            if theirs.is_quantized:
                grid = theirs.q_scale(), theirs.q_zero_point(), theirs.dtype
            result: torch.Tensor = _as_plain(theirs).clone()
        if grid:
            limits = torch.iinfo(grid[2])
            with self.mode:
                ours = torch.fake_quantize_per_tensor_affine(
                    ours, *grid[:2], limits.min, limits.max
                )
        with unobserved():
            self._compare(name, ours, result, grid[0] if grid else 0)
        source = recorder.value_of(ours)
        arguments = {"self": source, "_operands": recorder.argument(kernel.operands)}
        contents = recorder.dependence([ours, kernel.operands])
        value = recorder.bind(result, contents, source.shape_dependence)
        replay = functools.partial(_replay, kernel.results, position)
        recorder.add("aten.clone.default", replay, arguments, [value])
        vars(result).update({_GRID: grid} if grid else {})
        return result

    def _compare(self, name: str, ours: torch.Tensor, theirs: torch.Tensor, step: float) -> None:
        """On average the two are far less than a step apart. A float's is 1/32 of its peak."""
        if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
            raise self.recorder.refuse(f"{name}() is not supported on these quantized tensors")
        if not theirs.numel() or not theirs.is_floating_point() or self.recorder.route.is_forced:
            return
        error = float((ours - theirs).abs().mean())
        if error > (step or float(theirs.abs().max()) / 32):
            message = (
                f"PyTorch's quantized {name}() is {error:.3g} on average from the exact result, "
                "which the compiled model gives. Its sums may saturate on this CPU"
            )
            place = self.recorder.place(stack.frames())[1]
            warnings.warn(stack.message_at(place, message), stacklevel=1)


def _replay(results: Callable[[list[Any]], list[Any]], position: int, _: Any, operands: Any) -> Any:
    return _as_plain(results(operands)[position])
