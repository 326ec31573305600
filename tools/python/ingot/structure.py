"""Takes a call's arguments apart into ports, and puts a result together, as the module nests them.

A model records both nestings as PyTorch's serialised pytree specs. They are read here without
PyTorch, which is asked only about types that a library such as transformers has registered.
"""

import collections
import dataclasses
import functools
import importlib
import json
import sys
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

from ingot.errors import RunError

SEQUENCES = {"builtins.tuple": tuple, "builtins.list": list, "collections.deque": collections.deque}
MAPPINGS = {"builtins.dict": dict, "collections.OrderedDict": collections.OrderedDict}


def loaded_pytree() -> Any:
    """PyTorch's module for nested values, if the caller has imported PyTorch."""
    return sys.modules.get("torch") and importlib.import_module("ingot.private").pytree


class Tree:
    """A node of a spec. A leaf has no `type`, and is either a port or a constant."""

    def __init__(self, spec: dict[str, Any], leaves: Any, tuples: dict[str, list[str]]) -> None:
        self.type: str | None = spec["type"]
        self.context = spec["context"]
        self.children = [Tree(child, leaves, tuples) for child in spec["children_spec"]]
        leaf = {} if self.type else next(leaves)
        self.port: int | None = leaf.get("port")
        self.input: int | None = leaf.get("input")  # in an argument that the model stores into
        self.sequence: str | None = leaf.get("sequence")  # a list that came as one tensor
        self.constant = leaf.get("constant")
        if "constant_float" in leaf:
            self.constant = float(leaf["constant_float"])
        self.keys = self.find_keys(tuples)

    def find_keys(self, tuples: dict[str, list[str]]) -> list[Any] | None:
        if self.type == "collections.namedtuple":
            return tuples.get(self.context)
        try:
            keys = json.loads(self.context) if isinstance(self.context, str) else None
        except ValueError:
            return None
        if not isinstance(keys, list) or any(isinstance(key, list) for key in keys):
            return None
        return keys if len(keys) == len(self.children) else None

    def registered(self) -> Any:
        """PyTorch's description of this node's type, if it has one."""
        pytree = loaded_pytree()
        kind = pytree and pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE.get(self.type)
        return (
            kind
            and pytree
            and (pytree.SUPPORTED_NODES[kind], pytree.SUPPORTED_SERIALIZED_TYPES[kind])
        )

    def ports(self) -> list[int]:
        own = [] if self.port is None else [self.port]
        return own + [port for child in self.children for port in child.ports()]

    def items_of(self, value: Any, name: str) -> Sequence[Any]:
        if (
            self.type in MAPPINGS
            and dataclasses.is_dataclass(value)
            and not isinstance(value, Mapping)
        ):
            value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        if isinstance(value, Mapping) and self.keys is not None:
            if set(value) != set(self.keys):
                raise RunError(f"'{name}' must have the keys {self.keys}, not {list(value)}")
            return [value[key] for key in self.keys]
        if isinstance(value, tuple | list | collections.deque) and self.type not in MAPPINGS:
            items = value
        elif (known := self.registered()) and isinstance(value, known[0].type):
            items = known[0].flatten_fn(value)[0]
        else:
            raise RunError(f"'{name}' must be a {self.type}, not a {type(value).__name__}")
        if len(items) != len(self.children):
            raise RunError(f"'{name}' must have {len(self.children)} items, not {len(items)}")
        return items

    def take_apart(self, value: Any, name: str, found: dict[int, Any]) -> None:
        if self.port is not None:
            found[self.port] = value
        elif self.type:
            for child, item in zip(self.children, self.items_of(value, name)):
                child.take_apart(item, name, found)
        elif not is_same_constant(value, self.constant):
            raise RunError(
                f"the model was traced with {self.constant!r} in '{name}', not {value!r}"
            )

    def build(self, outputs: Sequence[Any], inputs: Mapping[int, Any] | None = None) -> Any:
        if self.sequence and self.port is not None:
            rows = outputs[self.port]
            items = rows.tolist() if self.sequence.endswith("numbers") else list(rows)
            return tuple(items) if self.sequence.startswith("tuple") else items
        if self.input is not None:
            return (inputs or {}).get(self.input)
        if not self.type:
            return self.constant if self.port is None else outputs[self.port]
        items = [child.build(outputs, inputs) for child in self.children]
        if self.type in SEQUENCES:
            return SEQUENCES[self.type](items)
        if self.type == "collections.namedtuple":
            return self.named_tuple(items) if self.keys else tuple(items)
        if self.type not in MAPPINGS and (known := self.registered()):
            load = known[1].from_dumpable_context or json.loads
            return known[0].unflatten_fn(items, load(self.context))
        if self.keys is None:
            return tuple(items)
        return MAPPINGS.get(self.type, dict)(zip(self.keys, items))

    def named_tuple(self, items: list[Any]) -> Any:
        """Of the model's own type if that is registered or imported, and else of one like it."""
        pytree = loaded_pytree()
        if pytree and self.context in pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE:
            return pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE[self.context](*items)
        module, _, name = self.context.rpartition(".")
        kind: Any = getattr(sys.modules.get(module), "__dict__", {}).get(name)
        fields = tuple(self.keys or ())
        is_tuple = isinstance(kind, type) and issubclass(kind, tuple)
        if not is_tuple or getattr(kind, "__match_args__", None) != fields:
            kind = result_type(fields)
        return kind._make(items) if hasattr(kind, "_make") else kind(items)


@functools.cache
def result_type(fields: tuple[str, ...]) -> Any:
    return collections.namedtuple("Result", fields, rename=True)


def stored_into(old: Any, new: Any) -> Any:
    """`old` with the contents of `new`, if it is a container of the same kind. Otherwise `new`."""
    if isinstance(new, dict) and isinstance(old, MutableMapping):
        items = {key: stored_into(old.get(key), item) for key, item in new.items()}
        old.clear()
        old.update(items)
    elif isinstance(new, dict) and dataclasses.is_dataclass(old):
        for key, item in new.items():
            object.__setattr__(old, key, stored_into(getattr(old, key, None), item))
    elif isinstance(new, list | tuple) and isinstance(old, type(new)):
        parts = [*map(stored_into, old, new), *new[len(old) :]]
        if isinstance(old, tuple):
            return old if len(old) == len(new) and all(a is b for a, b in zip(old, parts)) else new
        old[:] = parts
    else:
        return new
    return old


def is_same_constant(value: Any, constant: Any) -> bool:
    if hasattr(value, "shape") and value.shape != ():
        return False
    return bool(value == constant or (value != value and constant != constant))


def node(kind: str | None, children: Sequence[Any] = (), context: str = "null") -> dict[str, Any]:
    return {"type": kind, "context": context, "children_spec": children}


def flat_structure(entry: dict[str, Any]) -> dict[str, Any]:
    """For a model that records none: positional inputs, and one output or a tuple of them."""
    inputs, count = entry["inputs"], len(entry["outputs"])
    arguments = [
        node("builtins.tuple", [node(None)] * len(inputs)),
        node("builtins.dict", (), "[]"),
    ]
    result = node(None) if count == 1 else node("builtins.tuple", [node(None)] * count)
    return {
        "in_spec": json.dumps([1, node("builtins.tuple", arguments)]),
        "out_spec": json.dumps([1, result]),
        "inputs": [{"port": port["position"]} for port in inputs],
        "outputs": [{"port": k} for k in range(count)],
        "arg_names": [port["name"] for port in inputs],
    }


class Structure:
    """An argument whose every tensor was bound as a constant is no longer a parameter."""

    def __init__(self, entry: dict[str, Any]) -> None:
        recorded = json.loads(entry["structure"]) if entry["structure"] else flat_structure(entry)
        tuples = recorded.get("namedtuples", {})
        self.result = Tree(json.loads(recorded["out_spec"])[1], iter(recorded["outputs"]), tuples)
        self.updates: Tree | None = None
        if "updates" in recorded:
            self.updates = Tree(
                json.loads(recorded["update_spec"])[1], iter(recorded["updates"]), tuples
            )
        arguments = Tree(json.loads(recorded["in_spec"])[1], iter(recorded["inputs"]), tuples)
        positional, keywords = arguments.children
        names = list(recorded.get("arg_names") or ())[: len(positional.children)]
        names += [f"argument {k + 1}" for k in range(len(names), len(positional.children))]
        self.positions: list[int] = [port["position"] for port in entry["inputs"]]
        self.positional = self.unbound(names, positional)
        self.parameters = self.positional + self.unbound(keywords.keys or [], keywords)
        self.is_flat = [tree.port for _, tree in self.positional] == self.positions and len(
            self.parameters
        ) == len(self.positions)

    def unbound(self, names: list[str], parent: Tree) -> list[tuple[str, Tree]]:
        free = set(self.positions)
        pairs = zip(names, parent.children)
        return [(name, tree) for name, tree in pairs if not tree.ports() or free & {*tree.ports()}]

    def update(
        self,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        inputs: Sequence[Any],
        outputs: Sequence[Any],
    ) -> None:
        """Shows the caller what the model stored into its arguments."""
        if self.updates:
            given = dict(zip((name for name, _ in self.parameters), args)) | kwargs
            for name, item in self.updates.build(
                outputs, dict(zip(self.positions, inputs))
            ).items():
                stored_into(given.get(name), item)

    def inputs(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Sequence[Any]:
        """One value for each input port."""
        if self.is_flat and not kwargs and len(args) == len(self.positions):
            return args
        names = [name for name, _ in self.parameters]
        missing = [name for name in names[len(args) :] if name not in kwargs]
        if len(args) > len(self.positional) or missing or len(args) + len(kwargs) != len(names):
            given = f"{len(args)} positional" + "".join(f", {name}" for name in kwargs)
            raise RunError(f"the model takes ({', '.join(names)}), but was given ({given})")
        found: dict[int, Any] = {}
        values = [*args, *(kwargs[name] for name in names[len(args) :])]
        for (name, tree), value in zip(self.parameters, values):
            tree.take_apart(value, name, found)
        for position in found.keys() - set(self.positions):
            if found[position] is not None:
                raise RunError("an input was bound as a constant: pass None in its place")
        return [found[position] for position in self.positions]
