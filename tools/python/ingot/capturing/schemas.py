"""What an operator's schema says, which PyTorch is slow to look up."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import torch

from .. import private

# The compiler has these namespaces' operators, which round to integers and back.
GRID_NAMESPACES = ("quantized_decomposed", "torchao")
_FROM_DATA = (torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output)


@dataclass(frozen=True)
class Schema:
    name: str  # without namespace or overload
    full_name: str
    parameters: tuple[str, ...]
    positional: tuple[str, ...]
    defaults: dict[str, Any]
    written: tuple[str, ...]
    sizes: frozenset[str]  # the parameters whose numbers may change the result's shape
    is_sized_by_data: bool
    reshapes: bool  # in place
    may_be_random: bool


@functools.cache
def schema_of(operator: Any) -> Schema:
    parameters = private.schema(operator).arguments
    is_range = "range" in operator.__name__
    return Schema(
        operator.overloadpacket.__name__,
        str(operator),
        tuple(p.name for p in parameters),
        tuple(p.name for p in parameters if not p.kwarg_only),
        {p.name: p.default_value for p in parameters if p.has_default_value()},
        tuple(p.name for p in parameters if p.alias_info and p.alias_info.is_write),
        frozenset(
            p.name for p in parameters if (is_range or "int" in str(p.type)) and p.name != "index"
        ),
        operator.namespace not in ("aten", *GRID_NAMESPACES)
        or any(tag in operator.tags for tag in _FROM_DATA),
        torch.Tag.inplace_view in operator.tags,
        torch.Tag.nondeterministic_seeded in operator.tags,
    )


def split(operator: Any, named: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """Positional and keyword arguments. The leading ones may have names that Python reserves."""
    args, kwargs = [], dict(named)
    for name in schema_of(operator).positional:
        if name not in kwargs:
            break
        args.append(kwargs.pop(name))
    return args, kwargs


def call(operator: Any, named: dict[str, Any]) -> Any:
    args, kwargs = split(operator, named)
    return operator(*args, **kwargs)
