"""What a Python object holds, as named parts that can be read, replaced and put back."""

from __future__ import annotations

import array
import enum
import functools
import gc
import itertools
import logging
import os
import random
import re
import sysconfig
import threading
import types
import weakref
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from .. import private

PLAIN = (bool, int, float, str, type(None))
CONTAINERS = frozenset((list, dict, deque, set))
MISSING: Any = object()
STOOD_IN_FOR: dict[int, Any] = {}  # by a stand-in's id: the global that it replaces, or MISSING

OURS = os.path.dirname(__file__) + os.sep
_INSTALLED = os.path.dirname(os.path.dirname(OURS)) + os.sep
_FRAMEWORKS = tuple(os.path.dirname(file) + os.sep for file in (torch.__file__, np.__file__))
_STANDARD = sysconfig.get_path("stdlib") + os.sep
_MODULE_INTERNALS = frozenset(torch.nn.Module().__dict__) - {"training"}
# Nothing that a model computes with changes in these.
_INERT = (
    types.ModuleType, types.CodeType, types.FrameType, types.TracebackType,
    types.GetSetDescriptorType, types.MemberDescriptorType, types.MethodDescriptorType,
    types.WrapperDescriptorType, enum.Enum, logging.Logger, np.ufunc, private.OperatorBase,
    private.OpOverloadPacket, private.ScriptFunction, torch.Generator,
)  # fmt: skip
_BY_VALUE = (
    str, bytes, complex, int, float, range, np.generic, np.dtype, torch.dtype, torch.device,
    torch.layout, torch.memory_format, torch.finfo, torch.iinfo, type(None), type(...),
)  # fmt: skip
NUMPY_NUMBERS = (np.int32, np.int64, np.float32, np.float64)
_WRAPPERS: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
LRU_CACHE = type(functools.cache(len))


@functools.cache
def is_library(file: str) -> bool:
    """Python's own, PyTorch's, NumPy's or ours: code that keeps none of a model's state."""
    is_standard = file.startswith(_STANDARD) and "-packages" + os.sep not in file
    return is_standard or file.startswith((*_FRAMEWORKS, _INSTALLED, "<frozen "))


def _is_packed_weights(item: Any) -> bool:
    return type(item) is private.ScriptObject and "Params" in private.class_name(item)


def _first_wrapper(item: Any) -> Any:
    """TorchScript wraps packed weights anew whenever it is asked, but their hash stays."""
    return _WRAPPERS.setdefault(hash(item), item) if _is_packed_weights(item) else item


def is_inert(item: Any) -> bool:
    return isinstance(item, _INERT) or _is_packed_weights(item)


def is_value(item: Any) -> bool:
    """Whether it never changes, and its text tells it from every other."""
    return isinstance(item, _BY_VALUE)


class Attributes:
    """An object's attributes, as something to assign to, past any __setattr__."""

    def __init__(self, owner: Any) -> None:
        self.owner = owner

    def __setitem__(self, name: str, item: Any) -> None:
        if isinstance(self.owner, private.CompiledModule):
            self.owner.setattr(name, item)
        else:
            (type if isinstance(self.owner, type) else object).__setattr__(self.owner, name, item)

    def __delitem__(self, name: str) -> None:
        (type if isinstance(self.owner, type) else object).__delattr__(self.owner, name)


# Some parts of an object, and what to assign to for replacing one, if that can be done.
Table = tuple[dict[Any, Any], Any]


def tables_of(item: Any) -> Iterator[Table]:
    """The named parts of an object, beside any items that it has as a container."""
    if isinstance(item, type):
        yield {k: v for k, v in vars(item).items() if not _is_machinery(k)}, Attributes(item)
    elif isinstance(item, types.CellType):
        yield (
            {} if item == types.CellType() else {"cell_contents": item.cell_contents},
            Attributes(item),
        )
    elif isinstance(item, types.FunctionType):
        cells = dict(zip(item.__code__.co_freevars, item.__closure__ or (), strict=True))
        yield cells | {"defaults": item.__defaults__, "keywords": item.__kwdefaults__}, None
        yield vars(item), vars(item)
    elif isinstance(item, (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType)):
        function = item.__func__ if isinstance(item, types.MethodType) else item.__name__
        yield {"": item.__self__, "function": function}, None
    elif isinstance(item, (staticmethod, classmethod)):
        yield {"": item.__func__}, None
    elif isinstance(item, property):
        yield {"get": item.fget, "set": item.fset}, None
    elif isinstance(item, functools.partial):
        yield {"": item.func, "args": item.args, "keywords": item.keywords}, None
    elif isinstance(item, weakref.ref):
        yield {"": item()}, None
    elif isinstance(item, slice):
        yield {"start": item.start, "stop": item.stop, "step": item.step}, None
    elif isinstance(item, LRU_CACHE):
        yield {"": item.__wrapped__}, None
    elif isinstance(item, private.ScriptModule):
        yield {"": private.compiled_of(item)}, None
    elif isinstance(item, private.ScriptMethod):
        yield {"": item.owner}, None
    elif isinstance(item, private.CompiledModule):
        found = private.members_of_compiled(item)
        yield (
            {name: _first_wrapper(part) for name, part in found["named_attributes"]},
            Attributes(item),
        )
    else:
        yield from _instance_tables(item)


def _is_machinery(name: str) -> bool:
    return name.startswith(("__", "_abc_")) and name not in ("__call__", "__getitem__")


def _instance_tables(item: Any) -> Iterator[Table]:
    if type(item).__dictoffset__ or isinstance(item, threading.local):
        is_local = isinstance(item, threading.local)
        table = vars(item) if is_local else object.__getattribute__(item, "__dict__")
        if isinstance(item, torch.nn.Module):
            yield from (
                (table[n], table[n]) for n in private.MODULE_TABLES if type(table.get(n)) is dict
            )
        yield table, table
    if slots := _slots(type(item)):  # type: ignore[arg-type]
        found = {}
        for name, slot in slots.items():
            try:
                found[name] = slot.__get__(item)
            except AttributeError:
                continue
        yield found, Attributes(item)


def is_hidden(owner: Any, name: Any) -> bool:
    """Whether a part is PyTorch's own bookkeeping."""
    return name in _MODULE_INTERNALS and isinstance(owner, torch.nn.Module)


@functools.lru_cache(4096)
def _slots(kind: Any) -> dict[str, Any]:
    bases = [base for base in kind.__mro__ if "__slots__" in vars(base)]
    members = (pair for base in bases for pair in vars(base).items())
    return {name: slot for name, slot in members if isinstance(slot, types.MemberDescriptorType)}


def items_of(item: Any) -> Table | None:
    """The items of a container. Those of a set are keys."""
    if isinstance(item, dict):
        order = item if type(item) is dict else _base(item).keys(item)
        return {key: dict.__getitem__(item, key) for key in order}, item
    if isinstance(item, (list, deque, tuple)):
        items = dict(enumerate(_base(item).__iter__(item)))
        return items, None if isinstance(item, tuple) else item
    if isinstance(item, (set, frozenset)):
        return dict.fromkeys(item), None
    return None


def _base(item: Any) -> Any:
    """The built-in container type under a subclass."""
    return next(
        k
        for k in type(item).__mro__
        if k.__module__ in ("builtins", "collections")
        and hasattr(k, "__iter__")
        and not k.__dict__.get("_fields")
    )


def put(holder: Any, key: Any, item: Any) -> None:
    """Replaces a part, without running any of the model's code."""
    if isinstance(holder, (dict, list, deque)):
        _base(holder).__setitem__(holder, key, item)
    else:
        holder[key] = item


def refill(holder: Any, parts: dict[Any, Any], now: dict[Any, Any]) -> None:
    """Makes a holder of the parts `now` hold `parts` again."""
    if isinstance(holder, Attributes):
        for name in now.keys() - parts.keys():
            del holder[name]
        for name, item in parts.items():
            if now.get(name, MISSING) is not item:
                holder[name] = item
        return
    base = _base(holder)
    base.clear(holder)
    if isinstance(holder, dict):
        for key, item in parts.items():
            base.__setitem__(holder, key, item)
    elif isinstance(holder, set):
        base.update(holder, parts)
    else:
        base.extend(holder, parts.values())


def hidden_state(item: Any) -> tuple[Any, Callable[[], Any] | None] | None:
    """For an object that keeps its state in C: a summary of it, and a way to put it back."""
    if isinstance(item, np.ndarray):
        summary = item.dtype, item.shape, zlib.crc32(item.tobytes())
        return summary, functools.partial(
            np.copyto, item, item.copy()
        ) if item.flags.writeable else None
    if isinstance(item, (bytearray, array.array)):
        return bytes(item), functools.partial(item.__setitem__, slice(None), item[:])
    if isinstance(item, random.Random):
        return item.getstate(), functools.partial(item.setstate, item.getstate())
    if isinstance(item, np.random.RandomState):
        state = item.get_state()
        return repr((state[1].tobytes(), state[2:])), functools.partial(item.set_state, state)  # type: ignore[index]
    if isinstance(item, np.random.Generator):
        bits = item.bit_generator
        return repr(bits.state), functools.partial(setattr, bits, "state", bits.state)
    if isinstance(item, types.GeneratorType):
        place = item.gi_frame and item.gi_frame.f_lasti
        return (
            place,
            [
                (id(x), repr(x) if is_value(x) else 0)
                for x in gc.get_referents(item)
                if type(x) not in (dict, types.FrameType)
            ],
        ), None
    if type(item) is itertools.count:
        return repr(item), None
    if is_built_in_iterator(item):
        recipe = recipe_of(item)
        can_rewind = len(recipe) > 2 and isinstance(recipe[2], int)
        return _summary(recipe), functools.partial(
            item.__setstate__, recipe[2]
        ) if can_rewind else None
    return None


def _summary(part: Any) -> Any:
    if type(part) is tuple:
        return tuple(map(_summary, part))
    if is_built_in_iterator(part):
        return _summary(recipe_of(part))
    return repr(part) if is_value(part) else len(part) if type(part) is list else type(part)


def count_arguments(item: Any) -> tuple[int, int] | None:
    """The next number and the step of an itertools.count() of integers."""
    found = type(item) is itertools.count and re.fullmatch(
        r"count\((-?\d+)(?:, (-?\d+))?\)", repr(item)
    )
    return (int(found[1]), int(found[2] or 1)) if found else None


def is_built_in_iterator(item: Any) -> bool:
    kind = type(item)
    is_built_in = kind.__module__ in ("builtins", "itertools", "collections", "_collections")
    return is_built_in and hasattr(kind, "__next__") and kind is not types.GeneratorType


def recipe_of(item: Any) -> tuple[Any, ...]:
    """What pickle would keep of an object, which for an iterator includes its position."""
    try:
        recipe = item.__reduce_ex__(2)
    except TypeError:
        return ()
    return (recipe,) if isinstance(recipe, str) else recipe[:3]
