"""Finds what a model holds, names it, and puts it back as it was.

The model is walked like a directory: submodules, attributes, containers, plain objects, and the
closures and globals of functions. Tensor contents are saved only when something writes them.
"""

from __future__ import annotations

import functools
import logging
import types
from collections import deque
from collections.abc import Iterable
from typing import Any

import torch

_MODULE_TABLES = ("_parameters", "_buffers", "_modules")
_MODULE_INTERNALS = frozenset(torch.nn.Module().__dict__) - {"training"}
_DEEPEST = 6  # levels of containers and plain objects below a module
_OPAQUE = (
    type,
    types.ModuleType,
    logging.Logger,
    torch._ops.OperatorBase,
    torch._ops.OpOverloadPacket,
)
PLAIN = (bool, int, float, str, type(None))


class Journal:
    """The old contents of tensors that were written."""

    def __init__(self) -> None:
        self._saved: dict[int, tuple[torch.UntypedStorage, torch.UntypedStorage]] = {}

    def save(self, tensor: torch.Tensor) -> None:
        storage = tensor.untyped_storage()
        if id(storage) not in self._saved:
            self._saved[id(storage)] = storage, storage.clone()

    def undo(self) -> None:
        for storage, old in self._saved.values():
            if storage.nbytes() != old.nbytes():
                storage.resize_(old.nbytes())
            storage.copy_(old)


class Snapshot:
    """Everything reachable from some roots, at one moment."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self.roots = list(roots)
        self.slots: dict[str, Any] = {}  # tensors and plain values, by path
        self.names: dict[int, str] = {}  # of tensors and modules, by id
        self.journal = Journal()
        self._seen: dict[int, Any] = {}
        self._undo: list[functools.partial[Any]] = []
        for root in self.roots:
            self._visit(root, "", 0)

    def restore(self) -> None:
        self.journal.undo()
        for undo in self._undo:
            undo()

    def changes(self) -> dict[str, Any]:
        """The slots that are new, or hold something else now."""
        return {
            path: now
            for path, now in Snapshot(self.roots).slots.items()
            if path not in self.slots or not _same(self.slots[path], now)
        }

    def _visit(self, item: Any, path: str, depth: int) -> None:
        if isinstance(item, (torch.Tensor, *PLAIN)):
            self.slots[path] = item
            if isinstance(item, torch.Tensor):
                self.names.setdefault(id(item), path)
            return
        if id(item) in self._seen or depth > _DEEPEST or isinstance(item, _OPAQUE):
            return
        self._seen[id(item)] = item
        if isinstance(item, torch.nn.Module):
            self.names[id(item)], depth = path, 0
        for name, child in self._children(item, depth):
            self._visit(child, ".".join(filter(None, (path, str(name)))), depth + 1)

    def _children(self, item: Any, depth: int) -> Iterable[tuple[Any, Any]]:
        if isinstance(item, torch.jit.ScriptModule):
            return [("", item._c)]
        if isinstance(item, torch.ScriptMethod):
            return [("", item.owner)]
        if isinstance(item, torch._C.ScriptModule):
            return self._script_attributes(item)
        if isinstance(item, torch.nn.Module):
            own = [(k, v) for k, v in self._keep(vars(item)) if k not in _MODULE_INTERNALS]
            return [pair for name in _MODULE_TABLES for pair in self._keep(vars(item)[name])] + own
        if isinstance(item, types.MethodType):
            return [("", item.__self__)]
        if isinstance(item, functools.partial):
            return [("", item.func), *enumerate(item.args), *item.keywords.items()]
        if isinstance(item, types.FunctionType):
            return self._variables(item) if depth == 0 else []
        if isinstance(item, dict):
            return self._keep(item)
        if isinstance(item, (list, deque)):
            self._undo.append(functools.partial(_refill, item, list(item)))
        if isinstance(item, (list, deque, tuple)):
            return enumerate(item)
        return self._keep(vars(item)) if isinstance(getattr(item, "__dict__", 0), dict) else []

    def _keep(self, table: dict[Any, Any]) -> list[tuple[Any, Any]]:
        pairs = list(table.items())
        self._undo.append(functools.partial(_reset, table, pairs))
        return pairs

    def _variables(self, function: types.FunctionType) -> Iterable[tuple[str, Any]]:
        code, table = function.__code__, function.__globals__
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if cell != types.CellType():
                self._undo.append(
                    functools.partial(setattr, cell, "cell_contents", cell.cell_contents)
                )
                yield name, cell.cell_contents
        for name in code.co_names:
            if name in table:
                self._undo.append(functools.partial(table.__setitem__, name, table[name]))
                yield name, table[name]

    def _script_attributes(self, module: Any) -> Iterable[tuple[str, Any]]:
        found = torch._C._jit_debug_module_iterators(module)  # type: ignore[attr-defined]
        for name, value in found["named_attributes"]:
            if isinstance(value, (torch.Tensor, list, *PLAIN)):
                self._undo.append(functools.partial(module.setattr, name, value))
            yield name, value


def _same(old: Any, now: Any) -> bool:
    if isinstance(old, torch.Tensor) or isinstance(now, torch.Tensor):
        return old is now
    return old is now or bool(old == now)


def _refill(items: list[Any] | deque[Any], old: list[Any]) -> None:
    items.clear()
    items.extend(old)


def _reset(table: dict[Any, Any], pairs: list[tuple[Any, Any]]) -> None:
    if len(table) != len(pairs) or any(table.get(key, table) is not old for key, old in pairs):
        table.clear()
        table.update(pairs)
