"""Everything that the model held before capture ran it: named, watched, and put back.

It starts from the entry points, and grows by the globals of each function just before that first
runs. An *owner* is an object together with the plain containers under it. Most owners never change,
and a moment (moments.py) describes only those that have been seen to.
"""

from __future__ import annotations

import dis
import itertools
import operator
import random
import sys
import threading
import types
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from .. import private
from . import holdings
from .bytecode import bytecode_of
from .holdings import CONTAINERS, LRU_CACHE, MISSING, PLAIN, Table

_IMMUTABLE_TYPE, _HEAP_TYPE = 1 << 8, 1 << 9
# Objects from these modules are taken as they are, and not looked into.
_INFRASTRUCTURE = (
    "threading",
    "_thread",
    "concurrent",
    "weakref",
    "typing",
    "logging",
    "_io",
    "io",
    "importlib",
    "_frozen_importlib",
    "os",
    "re",
    "inspect",
    "pathlib",
)


class Journal:
    """The old contents of tensors that were written."""

    def __init__(self) -> None:
        self._saved: dict[int, tuple[torch.UntypedStorage, torch.UntypedStorage]] = {}

    def save(self, tensor: torch.Tensor) -> None:
        storage = tensor.untyped_storage()
        if id(storage) not in self._saved:
            self._saved[id(storage)] = storage, storage.clone()

    def storages(self) -> list[torch.UntypedStorage]:
        return [storage for storage, _ in self._saved.values()]

    def now(self) -> Journal:
        """The present contents of the same tensors."""
        journal = Journal()
        journal._saved = {key: (live, live.clone()) for key, (live, _) in self._saved.items()}
        return journal

    def undo(self) -> None:
        for storage, old in self._saved.values():
            if storage.nbytes() != old.nbytes():
                storage.resize_(old.nbytes())
            storage.copy_(old)


class Draws:
    """The state of the generators behind Python's and NumPy's own random functions."""

    def __init__(self) -> None:
        self._python, self._numpy = random.getstate(), np.random.get_state()

    def has_changed(self) -> bool:
        old: Any = self._numpy
        now: Any = np.random.get_state()
        is_same = now[2:] == old[2:] and np.array_equal(now[1], old[1])
        return not is_same or random.getstate() != self._python

    def restore(self) -> None:
        random.setstate(self._python)
        np.random.set_state(self._numpy)


class Global:
    """One variable of a Python module."""

    def __init__(self, namespace: dict[str, Any], name: str) -> None:
        self.namespace, self.name = namespace, name

    def table(self) -> Table:
        found = self.namespace.get(self.name, MISSING)
        found = holdings.STOOD_IN_FOR.get(id(found), found)
        return {} if found is MISSING else {self.name: found}, self.namespace


class Saved:
    """The parts that something had at one time."""

    def __init__(self, read: Callable[[], Any], table: Table) -> None:
        self._read, self._holder = read, table[1]
        self._keys, self._items = list(table[0]), list(table[0].values())

    def has_changed(self) -> bool:
        now = self._read()
        if len(now) != len(self._keys):
            return True
        if not isinstance(now, dict):
            old = self._keys if isinstance(now, set) else self._items
            return not all(map(operator.is_, now, old))
        if not all(map(operator.is_, now, self._keys)) and list(map(repr, now)) != list(
            map(repr, self._keys)
        ):
            return True
        return not all(map(operator.is_, now.values(), self._items)) and not all(
            map(_same, now.values(), self._items)
        )

    def replace(self, old: Any, new: Any) -> None:
        self._items = [new if item is old else item for item in self._items]

    def restore(self) -> None:
        if self.has_changed():
            parts = dict(zip(self._keys, self._items, strict=True))
            holdings.refill(self._holder, parts, self._read())


class _SavedGlobal(Saved):
    def __init__(self, variable: Global) -> None:
        super().__init__(lambda: variable.table()[0], variable.table())
        self._name = variable.name

    def restore(self) -> None:
        if self._items:
            self._holder[self._name] = self._items[0]
        else:
            self._holder.pop(self._name, None)


def _same(now: Any, old: Any) -> bool:
    if type(now) is type(old) and isinstance(now, private.CompiledModule):
        return bool(now == old)  # TorchScript makes new wrappers and lists whenever it is asked.
    is_alike = type(now) is type(old) and any(type(now) is kind for kind in PLAIN)
    return now is old or (is_alike and repr(now) == repr(old))


def save_parts(item: Any) -> list[tuple[Table, Saved | None]]:
    """Each table of an object, with a record of it if it can change."""
    if isinstance(item, Global):
        return [(item.table(), _SavedGlobal(item))]
    found: list[tuple[Table, Saved | None]] = []
    if items := holdings.items_of(item):
        saved = None
        if not isinstance(item, (tuple, frozenset)):
            is_plain = type(item) in CONTAINERS
            read = (lambda: item) if is_plain else (lambda: _reread(item))
            saved = Saved(read, (items[0], item))
        found.append((items, saved))
    if type(item) not in CONTAINERS:
        for k, table in enumerate(holdings.tables_of(item)):
            found.append(
                (table, None if table[1] is None else Saved(_reader(item, k, table), table))
            )
    return found


def _reread(item: Any) -> Any:
    return (holdings.items_of(item) or ({},))[0]


def _reader(item: Any, position: int, table: Table) -> Callable[[], Any]:
    if table[0] is table[1]:
        return lambda: table[0]
    return lambda: list(holdings.tables_of(item))[position][0]


@dataclass(eq=False)
class Owner:
    """An object or a global that the model held from the start."""

    item: Any
    name: str
    containers: set[int] = field(default_factory=set)
    is_volatile: bool = False  # it has been seen to change


class Baseline:
    def __init__(self, roots: Iterable[Any]) -> None:
        self.names: dict[int, str] = {}  # of tensors and modules, by id
        self.owners: dict[Any, Owner] = {}  # by id
        self.containers: dict[int, list[Owner]] = {}  # by id
        self.volatile: list[Owner] = []
        self.caches: list[Any] = []  # of functools
        self.journal = Journal()
        self._saved: list[tuple[Owner, Saved]] = []
        self._tensors: list[tuple[torch.Tensor, torch.Tensor]] = []  # each with its .data
        self._sealed: list[tuple[str, Any, Any, Callable[[], Any] | None]] = []
        self._counts: list[tuple[Any, Any]] = []  # each with a copy
        self._modules: list[types.ModuleType] = []  # Python's, that objects refer to
        self._alive: list[Any] = []
        self.draws = Draws()
        self.default_dtype = torch.get_default_dtype()
        for root in roots:
            self._add(root, "")

    def add_globals(self, code: types.CodeType, namespace: dict[str, Any]) -> None:
        """Those that a function names, in its own module and in any that it imported."""
        modules = [*self._modules, *filter(None, map(sys.modules.get, code.co_names))]
        spaces = {id(namespace): namespace} | {
            id(vars(m)): vars(m) for m in modules if _is_users(m)
        }
        waiting = list(spaces.values())
        for space in waiting:
            for name in code.co_names:
                found = Global(space, name).table()[0].get(name, MISSING)
                if isinstance(found, types.ModuleType):
                    if _is_users(found) and id(vars(found)) not in spaces:
                        waiting.append(spaces.setdefault(id(vars(found)), vars(found)))
                elif (id(space), name) not in self.owners and not name.startswith("__"):
                    store = "STORE_GLOBAL" if space is namespace else "STORE_ATTR"
                    if found is not MISSING or _is_assigned(code, name, store):
                        self._add(Global(space, name), "", (id(space), name))

    def tensors(self) -> list[torch.Tensor]:
        return [tensor for tensor, _ in self._tensors]

    def keep(self, item: Any) -> None:
        """Keeps something alive, so that its id stays its own."""
        self._alive.append(item)

    def restore(self) -> None:
        self.journal.undo()
        self.draws.restore()
        torch.set_default_dtype(self.default_dtype)
        for _, saved in reversed(self._saved):  # The first record of anything is the true one.
            saved.restore()
        for tensor, data in self._tensors:
            if not tensor.is_set_to(data):
                tensor.data = data
        for _, item, summary, put_back in self._sealed:
            if put_back and _summary(item) != summary:
                put_back()

    def leave(self) -> None:
        """Restores for the last time. A count() cannot be rewound, so a new one takes its place."""
        for old, fresh in self._counts:
            if repr(old) != repr(fresh):
                for _, saved in self._saved:
                    saved.replace(old, fresh)
        self.restore()

    def changed(self) -> list[Owner]:
        return list(dict.fromkeys(owner for owner, saved in self._saved if saved.has_changed()))

    def find_changes(self) -> bool:
        """Whether more owners have turned out to be volatile."""
        found = [owner for owner in self.changed() if not owner.is_volatile]
        for owner in found:
            owner.is_volatile = True
        self.volatile += found
        return bool(found)

    def changed_out_of_sight(self) -> tuple[str, Any] | None:
        """The name of something that has changed and that capture cannot carry, and the thing."""
        changed = ((name, x) for name, x, summary, _ in self._sealed if _summary(x) != summary)
        return next(changed, None)

    def _add(self, root: Any, name: str, key: Any = None) -> None:
        """Depth first, so that a tensor has the name that state_dict gives it."""
        waiting: list[tuple[Any, str, Owner | None]] = [(root, name, None)]
        while waiting:
            item, name, owner = waiting.pop()
            if isinstance(item, torch.Tensor):
                self.names.setdefault(id(item), name)
                with private.without_function_modes(), private.without_dispatch_modes():
                    is_plain = (
                        item.layout == torch.strided and item.is_cpu and not item.is_quantized
                    )
                    is_plain &= not type(item).__module__.startswith("torchao.")
                    is_plain &= not torch.nn.parameter.is_lazy(item)
                    self._tensors += [(item, item.data)] if is_plain else []
                self._alive.append(item)
                if not vars(item):
                    continue
            if _is_users(item):
                self._modules.append(item)
            if holdings.is_value(item) or holdings.is_inert(item) or id(item) in self.owners:
                continue
            if owner and (type(item) in CONTAINERS or type(item) is tuple):
                if id(item) in owner.containers:
                    continue
                owner.containers.add(id(item))
                self.containers.setdefault(id(item), []).append(owner)
                self._alive.append(item)
            else:
                owner = self.owners[key if item is root and key else id(item)] = Owner(item, name)
                if not self._can_open(item, name):
                    continue
            waiting += reversed(self._open(item, name, owner))

    def _can_open(self, item: Any, name: str) -> bool:
        if isinstance(item, torch.nn.Module):
            self.names[id(item)] = name
        if isinstance(item, LRU_CACHE):
            self.caches.append(item)
        if count := holdings.count_arguments(item):
            self._counts.append((item, itertools.count(*count)))
        if hidden := holdings.hidden_state(item):
            self._sealed.append((name, item, *hidden))
            return False
        if isinstance(item, types.FunctionType) and holdings.is_library(item.__code__.co_filename):
            return bool(item.__closure__)  # It may be a decorator's wrapper of the model's code.
        if isinstance(item, type):
            return _is_models(item)
        return _is_models(type(item)) or not _is_infrastructure(item)

    def _open(self, item: Any, name: str, owner: Owner) -> list[tuple[Any, str, Owner | None]]:
        parts: list[tuple[Any, str, Owner | None]] = []
        for (table, _), saved in save_parts(item):
            self._saved += [(owner, saved)] if saved else []
            for key, part in table.items():
                if type(part) not in PLAIN and not holdings.is_hidden(item, key):
                    parts.append((part, part_name(name, key), owner))
        if isinstance(item, torch.nn.Module):
            hooks = (vars(item).get(table) for table in private.MODULE_HOOKS)
            parts += [(table, part_name(name, "hooks"), None) for table in hooks if table]
        kinds = item.__bases__ if isinstance(item, type) else (type(item),)
        return parts + [(kind, kind.__name__, None) for kind in kinds if _is_models(kind)]


def part_name(name: str, key: Any) -> str:
    key = "" if key == "cell_contents" else key if holdings.is_value(key) else "item"
    return ".".join(filter(None, (name, str(key))))


def _summary(item: Any) -> Any:
    return (holdings.hidden_state(item) or (None,))[0]


def _is_models(kind: type) -> bool:
    """Whether a class is written in Python, outside the libraries."""
    module = sys.modules.get(kind.__module__)
    file = vars(module).get("__file__") if module else None
    if file is None:  # in C, or else from exec() or a prompt
        return kind.__module__ not in sys.builtin_module_names or bool(
            kind.__flags__ & _HEAP_TYPE and not kind.__flags__ & _IMMUTABLE_TYPE
        )
    return not holdings.is_library(file)


def _is_infrastructure(item: Any) -> bool:
    if isinstance(item, (threading.local, weakref.ref)):
        return False
    return str(type(item).__module__).partition(".")[0] in _INFRASTRUCTURE


def _is_users(module: Any) -> bool:
    file = vars(module).get("__file__") if isinstance(module, types.ModuleType) else None
    return isinstance(file, str) and not holdings.is_library(file)


def _is_assigned(code: types.CodeType, name: str, store: str) -> bool:
    steps = bytecode_of(code).instructions if dis.opmap[store] in code.co_code[::2] else []
    return any(step.opname == store and step.argval == name for step in steps)
