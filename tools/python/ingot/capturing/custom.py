"""An operator from torch.library becomes a call of a C function that the user supplies."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .. import private
from .ir import Node, leaves
from .operators import is_composite, pin_sizes
from .recorder import Recorder
from .schemas import GRID_NAMESPACES, call

_BUILT_IN = ("aten", "prim", "prims", "profiler", "torch_nn", "torchvision")
_DECOMPOSED = ("transformers::grouped_mm_fallback",)


def custom_operator(function: Any, compiler_has: Callable[[Any], bool]) -> Any:
    """The overload that a call reaches if that is a custom one, else None."""
    if isinstance(function, private.OpOverloadPacket) and len(function.overloads()) == 1:
        function = getattr(function, function.overloads()[0])
    if not isinstance(function, private.OpOverload) or function.namespace in _BUILT_IN:
        return None
    if function.namespace in GRID_NAMESPACES and compiler_has(function):
        return None
    if (
        function.name() in _DECOMPOSED
        or is_composite(function)
        or private.schema(function).is_mutable
    ):
        return None
    return function


def promised_shapes(operator: Any, args: Any, kwargs: Any) -> list[Any] | None:
    """The results' sizes, from the operator's fake kernel. Must be called under the modes."""
    kernel = private.fake_kernel(operator)
    try:
        return [tensor.shape for tensor in leaves(kernel(*args, **kwargs))] if kernel else None
    except RuntimeError:  # It has none after all, or it asks for a size that comes from data.
        return None


def make_external(recorder: Recorder, node: Node, result: Any, shapes: list[Any]) -> None:
    """Rewrites the recorded call."""
    operator, names = node.target, list(node.arguments)
    types = [
        [tensor.dtype, list(shape)] for tensor, shape in zip(leaves(result), shapes, strict=True)
    ]
    node.arguments = {"_name": node.name, "_results": recorder.argument(types), **node.arguments}
    node.name, node.observed = "ingot.external", None
    node.target = lambda _, __, *items: call(operator, dict(zip(names, items, strict=True)))


def pinned_shapes(recorder: Recorder, arguments: Any, result: Any) -> list[Any]:
    """Without a fake kernel, the results' sizes are known only for the example's inputs."""
    pin_sizes(recorder, arguments)
    return [tensor.shape for tensor in leaves(result)]
