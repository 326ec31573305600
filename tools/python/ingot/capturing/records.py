"""Lets pytree take apart the dataclasses among a model's arguments."""

from __future__ import annotations

import dataclasses
from typing import Any

from ..private import pytree


def key_of(entry: Any) -> Any:
    return next(getattr(entry, name) for name in ("key", "name", "idx") if hasattr(entry, name))


def fields_of(item: Any) -> dict[str, Any]:
    return {each.name: getattr(item, each.name) for each in dataclasses.fields(item)}


class Record:
    """A dataclass among the arguments, in a form that pytree can take apart and build again."""

    def __init__(self, item: Any) -> None:
        self.kind, self.fields = type(item), with_records(fields_of(item))

    @staticmethod
    def build(items: Any, context: Any) -> Any:
        made = object.__new__(context[0])
        for name, item in zip(context[1], items, strict=True):
            object.__setattr__(made, name, item)
        return made


def with_records(tree: Any) -> Any:
    def is_record(item: Any) -> bool:
        return dataclasses.is_dataclass(item) and not isinstance(item, type)

    if not any(map(is_record, pytree.tree_leaves(tree))):
        return tree
    return pytree.tree_map(lambda item: Record(item) if is_record(item) else item, tree)


pytree.register_pytree_node(
    Record,
    lambda record: (list(record.fields.values()), (record.kind, tuple(record.fields))),
    Record.build,
    flatten_with_keys_fn=lambda record: (
        [(pytree.GetAttrKey(name), item) for name, item in record.fields.items()],
        (record.kind, tuple(record.fields)),
    ),
)
