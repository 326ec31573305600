"""What capture changes in the interpreter while a model runs, and changes back.

int(), len(), range() and math.sqrt() need real numbers, so each would pin a size. Python modules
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

import numpy as np
import torch

from .. import private
from . import folds
from .holdings import MISSING, STOOD_IN_FOR
from .sequences import Growing, Pieces, Span
from .symbolic import (
    MATH_FUNCTIONS,
    TracedBool,
    TracedFloat,
    TracedInt,
    as_float,
    as_int,
    compute,
    is_traced,
    real,
    retyped,
)


def _unwrapped(item: Any) -> Any:
    return item.item() if isinstance(item, torch.Tensor) else item


def _conversion(original: type, call: Callable[..., Any]) -> type:
    """A class that passes for `original` in isinstance() and ==. `call` may give NotImplemented."""

    class Meta(type):
        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            if cls.__name__ != original.__name__:  # The model has derived a class from it.
                return super().__call__(*args, **kwargs)
            result = call(*args) if args and not kwargs else NotImplemented
            return original(*args, **kwargs) if result is NotImplemented else result

        def __getattr__(cls, name: str) -> Any:
            """NumPy asks a class that it does not know for its `dtype`."""
            return np.dtype(original) if name == "dtype" else getattr(original, name)

        def __torch_function__(cls, *_: Any) -> Any:
            """Gets dtype=float past PyTorch's parser, to the function mode."""
            return NotImplemented

        def __instancecheck__(cls, item: Any) -> bool:
            return isinstance(item, original)

        def __subclasscheck__(cls, other: type) -> bool:
            return issubclass(other, original)

        def __eq__(cls, other: object) -> bool:
            return original_type(other) is original

        def __hash__(cls) -> int:
            return hash(original)

    return Meta(original.__name__, () if original is range else (original,), {})


def _number(convert: Callable[[Any], Any], item: Any, *rest: Any) -> Any:
    item = item if rest else _unwrapped(item)
    return retyped(convert(item), None) if is_traced(item) and not rest else NotImplemented


def _range(*args: Any) -> Any:
    numbers: list[Any] = [x.item() if isinstance(x, torch.Tensor) else x for x in args]
    if not any(map(is_traced, numbers[:2])) or not all(isinstance(x, int) for x in numbers):
        return NotImplemented
    start, stop, step = (0, *numbers, 1) if len(args) == 1 else (*numbers, 1)[:3]
    return Span(as_int(start), as_int(stop), range(0, 1, step).step)


def _copy(plain: type, items: Any) -> Any:
    return items.converted(plain) if isinstance(items, Growing) else NotImplemented


def _fold(name: str, items: Any, *args: Any, **kwargs: Any) -> Any:
    """sum(), any() or all(), as a loop that can have forks in it or stay rolled."""
    is_ours = isinstance(items, (types.GeneratorType, torch.Tensor, Growing, Pieces, Span))
    is_tested = name != "sum" and type(items) in (list, tuple)
    module, name = (folds, f"fold_{name}") if is_ours or is_tested else (builtins, name)
    return getattr(module, name)(items, *args, **kwargs)


def length(item: Any) -> Any:
    """len(item), still traced."""
    if isinstance(item, (Growing, Span)):
        return item.count_of_items()
    return item.shape[0] if isinstance(item, torch.Tensor) and item.dim() else len(item)


def extreme(name: str, *args: Any, **kwargs: Any) -> Any:
    """max() or min(), still traced where the result's type does not depend on the winner."""
    if kwargs or not args:
        return getattr(builtins, name)(*args, **kwargs)
    if len(args) == 1 and isinstance(rows := args[0], Growing) and rows.form in _LISTS_OF_NUMBERS:
        return getattr(rows.stacked()[0], name)().item()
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


def _over_numbers(
    name: str, combine: Callable[..., Any], items: Any, *args: Any, **kwargs: Any
) -> Any:
    """np.prod() and its kin, which would make an array of their operand first."""
    is_flat = isinstance(items, (list, tuple)) and all(isinstance(x, (int, float)) for x in items)
    if is_flat and not args and not kwargs and any(map(is_traced, items)):
        return combine(list(items))
    return getattr(np, name)(items, *args, **kwargs)


def _round(number: Any, *args: Any, **kwargs: Any) -> Any:
    if is_traced(number) and not args and not kwargs:
        return np.rint(number) if isinstance(number, float) else number
    return np.round(number, *args, **kwargs)


def _clip(number: Any, *args: Any, **kwargs: Any) -> Any:
    if (
        is_traced(number)
        and len(args) == 2
        and not kwargs
        and all(isinstance(x, (int, float)) for x in args)
    ):
        return np.minimum(np.maximum(number, args[0]), args[1])
    return np.clip(number, *args, **kwargs)


def _module(original: types.ModuleType, entries: dict[str, Any]) -> types.ModuleType:
    module = types.ModuleType(original.__name__)
    vars(module).update(entries, __getattr__=functools.partial(getattr, original))
    STOOD_IN_FOR[id(module)] = original
    return module


_BUILTINS: dict[str, Any] = {
    "int": _conversion(int, functools.partial(_number, as_int)),
    "float": _conversion(float, functools.partial(_number, as_float)),
    "range": _conversion(range, _range),
    **{
        plain.__name__: _conversion(plain, functools.partial(_copy, plain))
        for plain in (list, tuple)
    },
    "len": length,
    **{name: functools.partial(extreme, name) for name in ("max", "min")},
    **{name: functools.partial(_fold, name) for name in ("sum", "any", "all")},
}
_MATH = {name: functools.partial(math_function, name) for name in MATH_FUNCTIONS}
_NUMPY = {
    "prod": functools.partial(_over_numbers, "prod", math.prod),
    "sum": functools.partial(_over_numbers, "sum", sum),
    **{
        n: functools.partial(_over_numbers, n, lambda x, n=n: promoting_extreme(n, *x, x[0]))
        for n in ("max", "min")
    },
    "round": _round,
    "clip": _clip,
}
_MODULES = {"math": _module(math, _MATH), **dict.fromkeys(("np", "numpy"), _module(np, _NUMPY))}
STOOD_IN_FOR.update({id(item): MISSING for item in _BUILTINS.values()})
STOOD_IN_FOR.update({id(item): getattr(math, name) for name, item in _MATH.items()})
_ORIGINALS = {
    id(x): getattr(builtins, name) for name, x in _BUILTINS.items() if isinstance(x, type)
}
_ORIGINALS |= {id(kind): kind.plain for kind in (TracedBool, TracedInt, TracedFloat)}
_LISTS_OF_NUMBERS = [(False, ((kind,),)) for kind in (int, float)]
# The Python methods of Tensor that the function mode must get whole.
_INTERCEPTED = ("__dlpack__", "__deepcopy__", "__reduce_ex__", "__repr__")


def original_type(item: Any) -> Any:
    """What a class stands for, if it is a stand-in or that of a traced number."""
    return _ORIGINALS.get(id(item), item)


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


def _stand_ins(namespace: dict[str, Any], names: set[str]) -> dict[str, Any]:
    offered = _BUILTINS | _MODULES | _MATH
    return {
        name: item
        for name, item in offered.items()
        if (name in names or (name in _MATH and "math" in names))
        and namespace.get(name, MISSING) is STOOD_IN_FOR[id(item)]
    }


def _iterate(tensor: torch.Tensor) -> Iterator[torch.Tensor]:
    if not tensor.dim():
        raise TypeError("iteration over a 0-d tensor")
    return iter(Pieces(tensor, 0))


def _is_intercepted(*tensors: Any) -> bool:
    is_wanted = sys._getframe(1).f_code.co_name in _INTERCEPTED
    return is_wanted and torch.overrides.has_torch_function(tensors)


def _skips_dynamo() -> bool:
    """cond, while_loop and scan call their operator at once if they believe they are in Dynamo."""
    return str(sys._getframe(1).f_globals.get("__name__")).startswith(private.CONTROL_FLOW_PACKAGE)


@contextlib.contextmanager
def without_dynamo() -> Iterator[None]:
    """Runs compiled modules and control-flow operators as the plain Python that they stand for."""
    with contextlib.ExitStack() as patches:
        patches.enter_context(mock.patch("torch.compiler.is_dynamo_compiling", _skips_dynamo))
        if private.has_imported_dynamo():
            patches.enter_context(torch.compiler.set_stance("force_eager"))
        yield


@contextlib.contextmanager
def tracing_environment(namespaces: Iterable[tuple[dict[str, Any], set[str]]]) -> Iterator[None]:
    with contextlib.ExitStack() as patches:
        # Libraries then avoid shortcuts that depend on data, such as skipping a mask of all ones.
        patches.enter_context(private.as_if_compiling())
        patches.enter_context(mock.patch.object(torch.Tensor, "__iter__", _iterate))
        # PyTorch's Python functions then run their bodies, in place of arriving as one call.
        for module in (torch.nn.functional, torch.functional, private.tensor_methods):
            tests = [name for name in vars(module) if name.startswith("has_torch_function")]
            patches.enter_context(_replaced(vars(module), dict.fromkeys(tests, _is_intercepted)))
        for namespace, names in list(namespaces):
            patches.enter_context(_replaced(namespace, _stand_ins(namespace, names)))
        yield
