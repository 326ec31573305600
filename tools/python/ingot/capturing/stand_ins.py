"""What capture changes in the interpreter while a model runs, and changes back.

int(), len() and math.sqrt() must return real numbers, so each would pin a size. Python modules
that were seen to call them get stand-ins in their globals, which keep traced numbers traced.
"""

from __future__ import annotations

import builtins
import contextlib
import functools
import math
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from unittest import mock

import torch

from .symbolic import MATH_FUNCTIONS, as_float, as_int, compute, is_traced, real


def _unwrapped(item: Any) -> Any:
    return item.item() if isinstance(item, torch.Tensor) else item


def _conversion(original: type, convert: Callable[[Any], Any]) -> type:
    """A class that passes for `original` in isinstance() and ==."""

    class Meta(type):
        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            if len(args) == 1 and not kwargs:
                args = (_unwrapped(args[0]),)
                if is_traced(args[0]):
                    return convert(args[0])
            return original(*args, **kwargs)

        def __torch_function__(cls, *_: Any) -> Any:
            """Gets dtype=float past PyTorch's parser, to the function mode."""
            return NotImplemented

        def __instancecheck__(cls, item: Any) -> bool:
            return isinstance(item, original)

        def __subclasscheck__(cls, other: type) -> bool:
            return issubclass(other, original)

        def __eq__(cls, other: object) -> bool:
            return other is cls or other is original

        def __hash__(cls) -> int:
            return hash(original)

    return Meta(original.__name__, (original,), {})


def length(item: Any) -> Any:
    """len(item), still traced."""
    return item.shape[0] if isinstance(item, torch.Tensor) and item.dim() else len(item)


def extreme(name: str, *args: Any, **kwargs: Any) -> Any:
    """max() or min(), still traced where the result's type does not depend on the winner."""
    if kwargs or not args:
        return getattr(builtins, name)(*args, **kwargs)
    items = list(args[0] if len(args) == 1 else args)
    kinds = {type(real(item)) for item in items}
    if kinds == {int}:
        return functools.reduce(functools.partial(compute, f"torch.sym_{name}"), items)
    if kinds == {float}:
        return functools.reduce(
            lambda a, b: compute("torch.sym_ite", b > a if name == "max" else b < a, b, a), items
        )
    return getattr(builtins, name)(items)


def promoting_extreme(name: str, *args: Any) -> Any:
    """The same, but a float among the arguments makes the result a float."""
    is_mixed = any(isinstance(item, float) for item in args)
    return extreme(name, *(map(as_float, args) if is_mixed else args))


def math_function(name: str, *args: Any) -> Any:
    if len(args) == 1 and is_traced(number := _unwrapped(args[0])):
        return compute(f"math.{name}", as_float(number))
    return getattr(math, name)(*args)


_BUILTINS: dict[str, Any] = {
    "int": _conversion(int, as_int),
    "float": _conversion(float, as_float),
    "len": length,
    "max": functools.partial(extreme, "max"),
    "min": functools.partial(extreme, "min"),
}
_MATH = {name: functools.partial(math_function, name) for name in MATH_FUNCTIONS}
_MATH_MODULE = types.ModuleType("math")
vars(_MATH_MODULE).update(vars(math) | _MATH)
# The Python methods of Tensor that the function mode must get whole.
_INTERCEPTED = ("__dlpack__", "__deepcopy__", "__reduce_ex__", "__repr__")


def original_type(item: Any) -> Any:
    """Undoes a stand-in that the model passes as a dtype."""
    return item.__base__ if item is _BUILTINS["int"] or item is _BUILTINS["float"] else item


@contextlib.contextmanager
def _replaced(namespace: dict[str, Any], entries: dict[str, Any]) -> Iterator[None]:
    old = {name: namespace[name] for name in entries if name in namespace}
    namespace.update(entries)
    try:
        yield
    finally:
        for name in entries:
            del namespace[name]
        namespace.update(old)


def _stand_ins(namespace: dict[str, Any]) -> dict[str, Any]:
    entries = {name: item for name, item in _BUILTINS.items() if name not in namespace}
    entries |= {name: f for name, f in _MATH.items() if namespace.get(name) is getattr(math, name)}
    return entries | ({"math": _MATH_MODULE} if namespace.get("math") is math else {})


def _is_intercepted(*tensors: Any) -> bool:
    is_wanted = sys._getframe(1).f_code.co_name in _INTERCEPTED
    return is_wanted and torch.overrides.has_torch_function(tensors)


def _skips_dynamo() -> bool:
    """cond, while_loop and scan call their operator at once if they believe they are in Dynamo."""
    return str(sys._getframe(1).f_globals.get("__name__")).startswith("torch._higher_order_ops")


@contextlib.contextmanager
def without_dynamo() -> Iterator[None]:
    """Runs compiled modules and control-flow operators as the plain Python that they stand for."""
    with contextlib.ExitStack() as patches:
        patches.enter_context(mock.patch("torch.compiler.is_dynamo_compiling", _skips_dynamo))
        if "torch._dynamo" in sys.modules:
            patches.enter_context(torch.compiler.set_stance("force_eager"))
        yield


@contextlib.contextmanager
def tracing_environment(namespaces: Iterable[dict[str, Any]]) -> Iterator[None]:
    with contextlib.ExitStack() as patches:
        # Libraries then avoid shortcuts that depend on data, such as skipping a mask of all ones.
        patches.enter_context(_replaced(vars(torch.compiler), {"_is_compiling_flag": True}))
        # PyTorch's Python functions then run their bodies, in place of arriving as one call.
        for module in (torch.nn.functional, torch.functional, torch._tensor):
            tests = [name for name in vars(module) if name.startswith("has_torch_function")]
            patches.enter_context(_replaced(vars(module), dict.fromkeys(tests, _is_intercepted)))
        for namespace in list(namespaces):
            patches.enter_context(_replaced(namespace, _stand_ins(namespace)))
        yield
