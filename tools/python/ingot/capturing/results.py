"""What a call gives back: its result, and whatever it stored into its arguments."""

from __future__ import annotations

import collections
import dataclasses
import json
import math
import types
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from ..errors import CaptureError
from ..private import pytree
from . import holdings
from .baseline import part_name
from .ir import Value, identity, kind_of
from .records import Record, fields_of, key_of
from .sequences import Growing
from .symbolic import origin_of
from .text import NUMBER_TYPES
from .variables import Stacked, stacked_kind

if TYPE_CHECKING:
    from .recorder import Recorder

_SEQUENCES: dict[Any, str] = {list: "list", tuple: "tuple", collections.deque: "list"}
_DEEPEST = 6  # levels of plain objects in which to look for tensors


@dataclass
class Part:
    """A container, or else a leaf: a value, a literal, or a list that is returned as one tensor."""

    spec: Any = None  # pytree's, of this level only
    children: dict[Any, Part] = field(default_factory=dict)
    item: Any = None
    shape: tuple[int, ...] = ()  # of a tensor, or of each item of a list
    sequence: str | None = None
    passed: int | None = None  # the input that it is

    def leaves(self, keys: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Part]]:
        if self.spec is None:
            yield keys, self
        for key, child in self.children.items():
            yield from child.leaves((*keys, key))


def take_apart(item: Any) -> tuple[Any, dict[Any, Any]] | None:
    """One level of a container, or None for a leaf."""
    if isinstance(item, (torch.Tensor, np.generic, Growing, *holdings.PLAIN)):
        return None
    if pytree.tree_is_leaf(item):
        item = tuple(item) if isinstance(item, torch.Size) else _fields(item)
    pairs, spec = pytree.tree_flatten_with_path(item, is_leaf=lambda part: part is not item)
    return spec, {key_of(path[0]): child for path, child in pairs}


def _fields(item: Any) -> dict[str, Any]:
    """An object that is no record, such as a key-value cache, gives what varies in it."""
    if dataclasses.is_dataclass(item):
        return fields_of(item)
    if isinstance(item, types.SimpleNamespace):
        return dict(vars(item))
    found = dict(_inside(item, "", 0, set()))
    if not any(isinstance(part, torch.Tensor) for part in found.values()):
        raise CaptureError(
            f"the model returns a {type(item).__name__}; results can be tensors, numbers, strings "
            "and None, nested in containers or objects"
        )
    return {k: v for k, v in found.items() if isinstance(v, (torch.Tensor, Growing))}


def _inside(item: Any, name: str, depth: int, seen: set[int]) -> Iterator[tuple[str, Any]]:
    if isinstance(item, (torch.Tensor, Growing)):
        yield name, item
    elif not (
        holdings.is_value(item)
        or holdings.is_inert(item)
        or callable(item)
        and not isinstance(item, torch.nn.Module)
        or id(item) in seen
        or depth > _DEEPEST
    ):
        seen.add(id(item))
        for parts, _ in filter(None, [holdings.items_of(item), *holdings.tables_of(item)]):
            for key, part in parts.items():
                if not holdings.is_hidden(item, key):
                    yield from _inside(part, part_name(name, key), depth + 1, seen)


def described(recorder: Recorder, item: Any, inputs: dict[int, int]) -> Part:
    """`inputs` has each input's number, by its id. Must be called under the modes."""
    if parts := take_apart(item):
        return Part(parts[0], {k: described(recorder, x, inputs) for k, x in parts[1].items()})
    if isinstance(item, Growing):
        if item.form[0]:
            item.give_up()
        (column,) = item.stacked()
        value = recorder.value_of(column)
        stacked = Stacked(value, (), value.kind, None)
        return Part(
            item=stacked,
            shape=recorder.real_shape(column)[1:],
            sequence=_sequence(item.plain, item.form[1][0]),
        )
    item = item.item() if isinstance(item, np.generic) else item
    shape = recorder.real_shape(item) if isinstance(item, torch.Tensor) else ()
    is_input = isinstance(item, torch.Tensor) or origin_of(item)
    return Part(
        item=recorder.argument(item), shape=shape, passed=inputs.get(id(item)) if is_input else None
    )


def _sequence(plain: type, kind: tuple[Any, ...]) -> str:
    return _SEQUENCES[plain] + (" of numbers" if len(kind) == 1 else "")


def is_same(a: Part, b: Part) -> bool:
    if a.spec != b.spec:
        return False
    if a.spec is None:
        return bool(identity(a.item) == identity(b.item))
    return all(map(is_same, a.children.values(), b.children.values()))


def unified(parts: list[Part]) -> list[Part] | None:
    """The results of several paths, made alike. None if one library cannot give them all."""
    first = parts[0]
    if any(part.sequence or part.spec != first.spec for part in parts):
        return _as_lists(parts)
    if first.spec is None:
        is_fixed = not isinstance(first.item, (Value, bool, int, float))
        alike = {identity(part.item) if is_fixed else kind_of(part.item) for part in parts}
        return parts if len(alike) == 1 else None
    made = [Part(first.spec) for _ in parts]
    for key in first.children:
        children = unified([part.children[key] for part in parts])
        if children is None:
            return None
        for part, child in zip(made, children, strict=True):
            part.children[key] = child
    return made


def _as_lists(parts: list[Part]) -> list[Part] | None:
    """Lists that differ in length become the rows of one tensor."""
    forms = set()
    for part in parts:
        if part.sequence:
            forms.add((part.sequence, part.item.kind, part.shape))
        elif part.spec is None or part.spec.type not in _SEQUENCES:
            return None
        for child in part.children.values():
            if not isinstance(child.item, (Value, bool, int, float)):
                return None
            kind = kind_of(child.item)
            forms.add((_sequence(part.spec.type, kind), stacked_kind(kind), child.shape))
    if len(forms) != 1:
        return None
    ((sequence, kind, shape),) = forms
    lists = (
        Stacked(None, tuple(child.item for child in part.children.values()), kind, None, shape)
        for part in parts
    )
    return [
        part if part.sequence else Part(item=rows, shape=shape, sequence=sequence)
        for part, rows in zip(parts, lists, strict=True)
    ]


def flattened(part: Part, item: Any) -> list[Any]:
    """The leaves of an eager result, as the library would give them."""
    if part.sequence and isinstance(item, (list, tuple, collections.deque)):
        rows = [
            x if torch.is_tensor(x) else torch.tensor(x, dtype=NUMBER_TYPES.get(type(x)))
            for x in item
        ]
        return [torch.stack(rows) if rows else torch.empty(0, *part.shape, dtype=part.item.kind[0])]
    parts = take_apart(item)
    if parts is None:
        return [item.item() if isinstance(item, np.generic) else item]
    return [
        x
        for key, child in parts[1].items()
        for x in flattened(part.children.get(key, Part()), child)
    ]


def spec_of(spec: Any, children: list[Any], tuples: dict[str, list[str]]) -> dict[str, Any]:
    """One level of treespec_dumps, which refuses every type that was not registered with a name."""
    if spec is None or spec.is_leaf():
        return {"type": None, "context": None, "children_spec": []}
    if spec.type is Record:
        return {
            "type": "builtins.dict",
            "context": json.dumps(spec.context[1]),
            "children_spec": children,
        }
    known = pytree.SUPPORTED_SERIALIZED_TYPES.get(spec.type)
    fields = spec.context if spec.type is collections.namedtuple else spec.type
    if names := getattr(fields, "_fields", None) or getattr(fields, "__match_args__", None):
        if issubclass(fields, tuple):
            name = f"{fields.__module__}.{fields.__qualname__}"
            tuples[name] = list(names)
            return {"type": "collections.namedtuple", "context": name, "children_spec": children}
    if known is None or known.serialized_type_name == pytree.NO_SERIALIZED_TYPE_NAME_FOUND:
        raise CaptureError(
            f"register {spec.type.__name__} with pytree under a serialized_type_name"
        )
    dump = known.to_dumpable_context or json.dumps
    return {
        "type": known.serialized_type_name,
        "context": dump(spec.context),
        "children_spec": children,
    }


def constant_leaf(item: Any) -> dict[str, Any]:
    is_special = isinstance(item, float) and not math.isfinite(item)
    return {"constant_float": json.dumps(item)} if is_special else {"constant": item}
