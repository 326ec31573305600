"""Saves an ExportedProgram for the compiler, whatever named tuples it takes and returns."""

import collections
import copy
from pathlib import Path
from typing import Any

import torch

from ingot import private
from ingot.errors import CompileError
from ingot.private import pytree


def save_exported(program: Any, path: Path) -> None:
    """torch.export.save refuses a tuple type that has no registered name, as those of
    torch.return_types have none. Each is saved as a named tuple under its own name."""
    stand_ins: dict[type, type] = {}

    def with_names(spec: Any) -> Any:
        if spec.is_leaf():
            return spec
        children = [with_names(spec.child(k)) for k in range(spec.num_children)]
        kind = spec.context if spec.type is collections.namedtuple else spec.type
        fields = getattr(kind, "_fields", None) or getattr(kind, "__match_args__", None)
        known = pytree.SUPPORTED_SERIALIZED_TYPES.get(kind)
        has_name = known and known.serialized_type_name != pytree.NO_SERIALIZED_TYPE_NAME_FOUND
        if has_name or fields is None or not issubclass(kind, tuple):
            return pytree.TreeSpec(spec.type, spec.context, children)
        if kind not in stand_ins:
            name = f"{kind.__module__}.{kind.__qualname__}"
            taken = [each.serialized_type_name for each in registry.values()]
            name += f"#{len(stand_ins)}" if name in taken else ""
            stand_ins[kind] = collections.namedtuple("StandIn", fields, rename=True)
            entry = registry[collections.namedtuple]
            registry[stand_ins[kind]] = entry._replace(serialized_type_name=name)
        return pytree.TreeSpec(collections.namedtuple, stand_ins[kind], children)

    def is_named(item: Any) -> bool:
        return isinstance(item, tuple) and type(item) is not tuple

    def plain(tree: Any) -> Any:
        """The examples are pickled, which a local class cannot be."""
        return pytree.tree_map_only(is_named, lambda x: plain(tuple(x)), tree, is_leaf=is_named)

    registry = pytree.SUPPORTED_SERIALIZED_TYPES
    saved = copy.copy(program)
    private.set_exported_calls(saved, [copy.copy(call) for call in program.module_call_graph])
    try:
        for call in saved.module_call_graph:
            if signature := copy.copy(call.signature):
                signature.in_spec = with_names(signature.in_spec)
                signature.out_spec = with_names(signature.out_spec)
                call.signature = signature
        if stand_ins:
            private.set_exported_examples(saved, plain(program.example_inputs))
        torch.export.save(saved, path)
    except Exception as error:
        raise CompileError(
            f"torch.export.save cannot save this program: {error}\n"
            "ingot.capture(module, examples) does not need it to"
        ) from error
    finally:
        for stand_in in stand_ins.values():
            del registry[stand_in]
