"""Python's state at one moment of a run: its form, and the leaves in it.

The state is the live variables of every frame, the innermost frame's stack, the owners that are
known to change (baseline.py), and all that those reach. A leaf is a tensor or a number. The form
is everything else. Each part has a path, which is the same number in every moment.
"""

from __future__ import annotations

import types
from collections import defaultdict, deque
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from . import frames, holdings
from .baseline import Global, Owner, Saved, save_parts
from .bytecode import bytecode_of
from .ir import Location, Memory, Slot, Value, identity
from .paths import ROOT
from .sequences import Counter, Growing, kind_of_leaf, plain_number
from .symbolic import numpy_type, origin_of

if TYPE_CHECKING:
    from .recorder import Recorder

_NARROW = (np.float32, np.int32)
_DEEPEST = 60
# C objects that stand for nothing that a model computes with.
_HANDLES = ("Token", "ContextVar", "lock", "RLock", "PyCapsule", "Pattern")


@dataclass(eq=False)
class Leaf:
    kind: tuple[Any, ...]
    item: Any  # a value, a number, or a tensor of the model's that no operator has used
    identity: Any  # equal in two moments only if everything that is known of it is
    can_change: bool
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    is_dynamic: bool = False
    origins: frozenset[Any] = frozenset()
    fragile: frozenset[Slot] = frozenset()
    shares: frozenset[int] = frozenset()  # the paths of the leaves in the same memory
    truth: bool | None = None  # of a bool, if it is plain or this path has asked for it


@dataclass
class Rows:
    """A list whose items all have one form."""

    columns: list[int]  # the paths of the rows that it has as tensors, if it is growing
    items: list[list[int]]  # of the other items' parts
    limit: int | None
    can_grow: bool


@dataclass(eq=False)
class Moment:
    form: dict[int, Any] = field(default_factory=dict)
    leaves: dict[int, Leaf] = field(default_factory=dict)
    lists: dict[int, Rows] = field(default_factory=dict)


class View:
    """A moment while it lasts, when its leaves can be replaced."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder, self.baseline = recorder, recorder.knowledge.baseline
        self.moment = Moment()
        self.items: dict[int, Any] = {}
        self.references: dict[int, list[int]] = defaultdict(list)  # further paths to one object
        self._paths = recorder.knowledge.paths
        self._below = self._paths.below
        self._places: dict[int, tuple[Any, Any]] = {}  # the holder, and the key in it
        self._seen: dict[int, int] = {}
        self._sharers: dict[Memory, list[int]] = defaultdict(list)
        self._holders: list[Any] = []
        self._stack: list[types.FrameType] = []
        self._knows_leaves, self._is_thorough = True, False

    def look(self, stack: list[types.FrameType], knows_leaves: bool = True) -> View:
        """`stack` has the outermost frame first. Replacing leaves needs only their places."""
        self._stack, self._knows_leaves = stack, knows_leaves
        self.moment.form[ROOT] = torch.get_default_dtype()
        for owner in self.baseline.volatile:
            path = self._below(ROOT, owner)
            self.moment.form[path] = self._open(owner.item, path, 0)
        for depth, frame in enumerate(stack):
            self._frame(
                frame,
                self._below(ROOT, (depth,)),
                0,
                0 if frame is stack[-1] and not self.recorder.walkers else None,
            )
        if stack:
            self._visit(self.recorder.arguments, self._below(ROOT, ("arguments",)), False, 0)
        for depth, walker in enumerate(self.recorder.walkers):
            self._visit(walker, self._below(ROOT, ("script", depth)), False, 0)
        for paths in self._sharers.values():
            for path in paths if len(paths) > 1 else ():
                self.moment.leaves[path].shares = frozenset(paths)
        return self

    def location(self) -> Location | None:
        return self.recorder.place(self._stack[::-1])[1]

    def tables_under(self, owner: Owner) -> list[dict[Any, Any]]:
        self._knows_leaves, self._is_thorough = False, True
        self._open(owner.item, self._below(ROOT, owner), 0)
        return [holder for holder in self._holders if isinstance(holder, dict)]

    def saved(self) -> list[Saved]:
        """What it takes to come back to this moment, outside any frame."""
        return [saved for item in self._holders for _, saved in save_parts(item) if saved]

    def put(self, path: int, item: Any) -> None:
        holder, key = self._places[path]
        self.items[path] = item
        if not isinstance(holder, tuple):
            holdings.put(holder, key, item)
            return
        parent = self._paths.steps[path][0]
        old = self.items[parent]
        parts = [item if k == key else part for k, part in enumerate(tuple.__iter__(old))]
        if isinstance(old, Growing):
            self.put(parent, old.like(tuple, parts))
        elif hasattr(old, "_fields"):
            self.put(parent, tuple.__new__(type(old), parts))
        else:
            self.put(parent, type(old)(parts))

    def _frame(self, frame: types.FrameType, path: int, depth: int, but: int | None) -> None:
        bytecode, now = bytecode_of(frame.f_code), frame.f_locals
        names = [name for name in bytecode.live(bytecode.position(frame.f_lasti)) if name in now]
        self._table(
            {name: now[name] for name in names}, frames.Variables(frame), path, False, depth
        )
        slots = None if but is None else frames.stack_at(frame, frame.f_lasti, but)
        if slots is not None:
            parts = {k: slots[k] for k in range(len(slots))}
            self._table(parts, slots, self._below(path, ("stack",)), False, depth)
        is_blind = slots is None and but is not None
        self.moment.form[path] = object() if is_blind else (id(frame.f_code), frame.f_lasti)

    def _table(
        self, parts: dict[Any, Any], holder: Any, path: int, can_change: bool, depth: int
    ) -> None:
        """`can_change` says whether a tuple that holds them can be replaced."""
        can_change = can_change if isinstance(holder, tuple) else holder is not None
        for key, item in parts.items():
            child = self._below(
                path, key if type(key) is str or type(key) is int else self._key(key)
            )
            self._places[child] = holder, key
            self._visit(item, child, can_change, depth + 1)

    def _key(self, key: Any) -> Any:
        if origin := origin_of(key):
            return ("size", origin.key()) if origin.is_cache_key else origin.real
        if isinstance(key, tuple):
            return tuple(map(self._key, key))
        return key if holdings.is_value(key) else ("object", id(key))

    def _visit(self, item: Any, path: int, can_change: bool, depth: int) -> None:
        form, self.items[path] = self.moment.form, item
        if item is None or type(item) is str:
            form[path] = item
        elif kind := kind_of_leaf(item):
            form[path] = kind, numpy_type(item)
            self._leaf(item, kind, path, can_change)
        elif holdings.is_value(item):
            form[path] = type(item), repr(item)
        elif id(item) in self._seen:
            form[path] = "same as", self._seen[id(item)]
            self.references[self._seen[id(item)]].append(path)
            if not can_change and (rows := self.moment.lists.get(self._seen[id(item)])):
                rows.can_grow = False
        elif self._is_settled(item):
            form[path] = "object", id(item)
        elif depth > _DEEPEST:
            form[path] = object()
        else:
            if not isinstance(item, tuple):
                self._seen[id(item)] = path
            form[path] = self._open(item, path, depth, can_change)

    def _is_settled(self, item: Any) -> bool:
        """Whether it is the same in every moment, or else described under its owner."""
        if id(item) in self.baseline.owners:
            return not isinstance(item, tuple) and not holdings.is_built_in_iterator(item)
        if id(item) in self.baseline.containers:
            return (
                type(item) is not tuple
                and not self._is_thorough
                and not any(o.is_volatile for o in self.baseline.containers[id(item)])
            )
        if isinstance(item, types.FunctionType):
            return False
        return (
            holdings.is_inert(item)
            or isinstance(item, (type, torch.Tensor))
            or id(item) in holdings.STOOD_IN_FOR
        )

    def _leaf(self, item: Any, kind: tuple[Any, ...], path: int, can_change: bool) -> None:
        if not self._knows_leaves:
            self.moment.leaves[path] = Leaf(kind, None, None, can_change)
            return
        if len(kind) == 1:
            origin = origin_of(item)
            number = origin.value if origin and origin.is_live else plain_number(item)
            truth = self.recorder.answers.known(number) if isinstance(number, Value) else number
            self.moment.leaves[path] = Leaf(
                kind,
                number,
                identity(number),
                can_change,
                truth=truth if type(truth) is bool and not numpy_type(item) else None,
            )
            return
        memory, value = self.recorder.memory_of(item), self.recorder.values.get(item)
        if value is None and id(item) not in self.baseline.names:
            value = self.recorder.value_of(item)
        origins = memory.origins
        if value is None or id(item) in self.recorder.knowledge.constants:
            origins, value = origins | {id(item)}, None
        number = memory.number and identity(self.recorder.argument(memory.number[1]))
        known = value or id(item), memory.last_write, number, memory.fragile
        is_dynamic = bool(value and value.shape_dependence)
        self.moment.leaves[path] = Leaf(
            kind,
            value or item,
            known,
            can_change,
            tuple(item.shape),
            item.stride(),
            is_dynamic,
            origins,
            memory.fragile,
        )
        self._sharers[memory].append(path)

    def _open(self, item: Any, path: int, depth: int, can_change: bool = False) -> Any:
        """Visits the parts of an object, and gives its own share of the form."""
        self._holders.append(item)
        if isinstance(item, Global):
            self._table(*item.table(), path, False, depth)
            return None
        if isinstance(item, Growing) or type(item) in (list, tuple, deque):
            return self._sequence(item, path, depth, can_change)
        if isinstance(item, types.GeneratorType):
            if item.gi_frame and not item.gi_running:
                self._frame(item.gi_frame, self._below(path, ("frame",)), depth, 1)
            return id(item.gi_code), item.gi_running
        if isinstance(item, types.FunctionType):
            for parts, holder in holdings.tables_of(item):
                self._table(parts, holder, path, False, depth)
            return id(item.__code__)
        if holdings.is_built_in_iterator(item):
            return self._by_recipe(item, path, depth)
        if hidden := holdings.hidden_state(item):
            return type(item), hidden[0]
        keys = None
        if found := holdings.items_of(item):
            keys = tuple(map(self._key, found[0]))
            self._table(
                found[0], item if isinstance(item, tuple) else found[1], path, can_change, depth
            )
        tables = list(holdings.tables_of(item))
        for parts, holder in tables:
            parts = {k: part for k, part in parts.items() if not holdings.is_hidden(item, k)}
            self._table(
                parts, holder, self._below(path, ("attributes",)) if found else path, False, depth
            )
        if isinstance(item, Counter) and not item.is_rolled:
            keys = (identity(self.recorder.argument(item.at)),)
        if not found and not tables and type(item).__basicsize__ > object.__basicsize__ + 8:
            return (
                type(item)
                if type(item).__name__ in _HANDLES
                else self._by_recipe(item, path, depth)
            )
        return self._type_of(item), keys

    def _type_of(self, item: Any) -> Any:
        """A class that the model defines as it runs is a new one in every run."""
        kind = type(item)
        return kind.__qualname__ if "<locals>" in kind.__qualname__ else kind

    def _by_recipe(self, item: Any, path: int, depth: int) -> Any:
        """An object that cannot be seen into at all makes this moment unlike every other."""
        recipe = holdings.recipe_of(item)
        self._visit(recipe[1:], self._below(path, ("recipe",)), False, depth + 1)
        return type(item) if recipe else object()

    def _sequence(self, item: Any, path: int, depth: int, can_change: bool) -> Any:
        is_growing = isinstance(item, Growing)
        plain, limit = item.plain if is_growing else type(item), getattr(item, "maxlen", None)
        parts = item.tail() if is_growing else list(item)
        self._table(dict(enumerate(parts)), item, path, can_change, depth)
        columns = []
        if is_growing:
            item.recorder = self.recorder
            parent = self._below(path, ("columns",))
            self._table(dict(enumerate(item.columns)), item.columns, parent, False, depth)
            columns = [self._below(parent, k) for k in range(len(item.columns))]
        forms = {_item_form(part) for part in parts} | ({item.form} if is_growing else set())
        if len(forms) != 1 or None in forms:
            return plain, limit, len(parts), is_growing and item.form
        (form,) = forms
        rows = [self._below(path, k) for k in range(len(parts))]
        items = [
            [self._below(row, k) for k in range(len(form[1]))] if form[0] else [row] for row in rows
        ]
        for part in (*rows, *columns, *(part for row in items for part in row)):
            self.moment.form.pop(part, None)
        for row in rows:
            self.moment.lists.pop(row, None)  # A tuple's parts are leaves of this list.
        self.moment.lists[path] = Rows(columns, items, limit, can_change)
        return plain, limit, form


def _item_form(item: Any) -> Any:
    """Whether it is a tuple, and the kinds of its parts. None unless those are all leaves."""
    parts = item if type(item) is tuple else (item,)
    kinds = tuple(None if numpy_type(part) in _NARROW else kind_of_leaf(part) for part in parts)
    return (type(item) is tuple, kinds) if kinds and all(kinds) else None
