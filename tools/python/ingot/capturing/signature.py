"""Turns examples and `dynamic_shapes` into a function's inputs and their named sizes."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from ..errors import CaptureError
from ..private import pytree
from .holdings import PLAIN
from .knowledge import dense_copy
from .records import key_of, with_records

Call = tuple[tuple[Any, ...], dict[str, Any]]
_UNBOUNDED = 2**62


@dataclass
class Symbol:
    """A dynamic size."""

    name: str
    low: int
    high: int | None
    example: int


@dataclass
class Input:
    """A tensor argument, or a number that may differ from call to call."""

    name: str
    leaf: int  # its position among the flattened arguments
    example: Any
    sizes: list[str | None] = field(default_factory=list)  # a formula for each dynamic axis
    formulas: list[tuple[str, int, int] | None] = field(
        default_factory=list
    )  # a Dim, scale and offset
    bounds: tuple[int, int | None] | None = None  # of an int

    @property
    def kind(self) -> tuple[Any, ...]:
        example = self.example
        return (example.dtype, example.dim()) if torch.is_tensor(example) else (type(example),)


def copied(call: list[Any]) -> list[Any]:
    """Flat arguments that the model is free to overwrite."""
    return [dense_copy(x) if torch.is_tensor(x) else x for x in call]


class Signature:
    """The arguments that all of a function's examples share."""

    def __init__(
        self,
        function: Callable[..., Any],
        examples: Sequence[Any],
        dynamic_shapes: Any,
        symbols: dict[str, Symbol],
    ) -> None:
        if not isinstance(examples, (list, tuple)) or not examples:
            raise CaptureError("examples must be a list of argument tuples, such as [(x,)]")
        self.symbols = symbols
        parameters = _parameters(function)
        calls = [with_records(_as_call(example, function)) for example in examples]
        args, kwargs = calls[0]
        order = {parameter.name: k for k, parameter in enumerate(parameters)}
        kwargs = dict(sorted(kwargs.items(), key=lambda item: order.get(item[0], len(order))))
        self.argument_names = [*_positional_names(parameters, len(args)), *kwargs]
        self.structure = pytree.tree_structure((args, kwargs))
        self.examples = [self._flatten(call, kwargs, k) for k, call in enumerate(calls)]
        self.inputs: list[Input] = []
        self._sizes: list[dict[str, int]] = [{} for _ in calls]
        if hasattr(dynamic_shapes, "dynamic_shapes"):  # a ShapesCollection
            dynamic_shapes = dynamic_shapes.dynamic_shapes(function, args, kwargs)
        by_name = dict(zip(self.argument_names, [*args, *kwargs.values()], strict=True))
        dynamic_shapes = _spread(dynamic_shapes, parameters, self.argument_names, len(args))
        if isinstance(dynamic_shapes, Mapping):
            dynamic_shapes = {k: v for k, v in dynamic_shapes.items() if k in by_name or v}
        for leaf, (name, spec) in enumerate(_leaf_specs("", by_name, dynamic_shapes)):
            self._add_leaf(leaf, name, spec)

    def sizes_of(self, call: list[Any]) -> dict[str, int]:
        """The value of each Dim in some flat arguments."""
        return {
            formula[0]: (call[port.leaf].shape[axis] - formula[2]) // formula[1]
            for port in self.inputs
            for axis, formula in enumerate(port.formulas)
            if formula
        }

    def _flatten(self, call: Call, order: dict[str, Any], number: int) -> list[Any]:
        args, kwargs = call
        if kwargs.keys() == order.keys():
            kwargs = {name: kwargs[name] for name in order}
        flat, structure = pytree.tree_flatten((args, kwargs))
        if structure != self.structure:
            raise CaptureError(f"example {number} does not have the same arguments as example 0")
        return list(flat)

    def _add_leaf(self, leaf: int, name: str, spec: Any) -> None:
        column = [example[leaf] for example in self.examples]
        first = column[0]
        if not isinstance(first, (torch.Tensor, *PLAIN)):
            raise CaptureError(
                f"{name} is a {type(first).__name__}; arguments can be tensors, numbers, strings "
                "and None, nested in tuples, lists, dicts, dataclasses and classes registered "
                "with pytree"
            )
        for number, item in enumerate(column):
            if _describe(item) != _describe(first):
                raise CaptureError(
                    f"{name} is {_describe(first)} in example 0, but {_describe(item)} in "
                    f"example {number}"
                )
        if isinstance(first, torch.Tensor):
            axes = _axis_specs(name, spec, first.dim())
            found = [
                self._add_axis(name, axis, dim, [item.shape[axis] for item in column])
                for axis, dim in enumerate(axes)
            ]
            self.inputs.append(
                Input(name, leaf, first, [x and x[0] for x in found], [x and x[1] for x in found])
            )
        elif _is_dynamic(spec) or any(repr(item) != repr(first) for item in column):
            self.inputs.append(Input(name, leaf, first, bounds=_bounds(name, spec, column)))

    def _add_axis(self, name: str, axis: int, dim: Any, sizes: list[int]) -> Any:
        """Its formula, as text and in parts. None if it is fixed."""
        if not _is_dynamic(dim):
            if len(set(sizes)) > 1 or (isinstance(dim, int) and dim != sizes[0]):
                raise CaptureError(
                    f"axis {axis} of {name} is fixed, but the examples give it the sizes "
                    f"{sorted(set(sizes))}; name it with a torch.export.Dim in dynamic_shapes"
                )
            return None
        root = getattr(dim, "root", dim)
        offset = dim.fn(0) if root is not dim else 0
        scale = dim.fn(1) - offset if root is not dim else 1
        label = re.sub(r"\W|^(?=\d)", "_", getattr(root, "__name__", f"{name}_{axis}"), flags=re.A)
        high = root.max if isinstance(root.max, int) and root.max < _UNBOUNDED else None
        new = Symbol(label, int(root.min or 0), high, (sizes[0] - offset) // scale)
        symbol = self.symbols.setdefault(label, new)
        if (symbol.low, symbol.high) != (new.low, new.high):
            raise CaptureError(f"two different Dims are named {label}")
        formula = (f"{scale}*" if scale != 1 else "") + label
        formula += f" {'+' if offset > 0 else '-'} {abs(offset)}" if offset else ""
        for number, size in enumerate(sizes):
            value, rest = divmod(size - offset, scale)
            where = f"in example {number}, axis {axis} of {name} has size {size}"
            if rest or value < symbol.low or (high is not None and value > high):
                limits = f"from {symbol.low}" + ("" if high is None else f" to {high}")
                raise CaptureError(f"{where}, which is not {formula} for any {label} {limits}")
            if self._sizes[number].setdefault(label, value) != value:
                raise CaptureError(
                    f"{where}, but {label} is {self._sizes[number][label]} elsewhere"
                )
        return formula, (label, scale, offset)


def _bounds(name: str, dim: Any, column: list[Any]) -> tuple[int, int | None] | None:
    if type(column[0]) is not int or not _is_dynamic(dim) or not hasattr(dim, "__name__"):
        return None
    low, high = int(dim.min), dim.max if isinstance(dim.max, int) and dim.max < _UNBOUNDED else None
    if (low, high) == (0, None):  # A Dim's defaults, which say nothing about a number.
        return None
    for number, item in enumerate(column):
        if item < low or (high is not None and item > high):
            raise CaptureError(f"in example {number}, {name} is {item}, which is outside its Dim")
    return low, high


def _describe(item: Any) -> str:
    if isinstance(item, torch.Tensor):
        return f"a {item.dtype} tensor of rank {item.dim()}"
    return f"a {type(item).__name__}" if isinstance(item, (int, float)) else repr(item)


def _is_dynamic(dim: Any) -> bool:
    if dim is None or isinstance(dim, int):
        return False
    if not hasattr(dim, "min") or not hasattr(dim, "max"):
        raise CaptureError(f"dynamic_shapes holds {dim!r} where a Dim or None should be")
    return getattr(getattr(dim, "type", None), "name", "") != "STATIC"


def _parameters(function: Any) -> list[inspect.Parameter]:
    function = getattr(function, "forward", function)
    if schema := getattr(function, "schema", None):
        names = [parameter.name for parameter in schema.arguments if parameter.name != "self"]
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        return [inspect.Parameter(re.sub(r"\W", "_", name), kind) for name in names]
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return []


def _positional_names(parameters: list[inspect.Parameter], count: int) -> list[str]:
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return [names[k] if k < len(names) else f"input_{k}" for k in range(count)]


def _spread(spec: Any, parameters: list[inspect.Parameter], names: list[str], count: int) -> Any:
    """torch.export has one entry for all of *args, and one for all of **kwargs."""
    for position, parameter in enumerate(parameters):
        is_args = parameter.kind == parameter.VAR_POSITIONAL
        if isinstance(spec, Mapping) and parameter.name in spec and parameter.name not in names:
            group = spec[parameter.name]
            if is_args and isinstance(group, (list, tuple)):
                group = dict(zip(names[position:count], group, strict=False))
            if is_args or parameter.kind == parameter.VAR_KEYWORD:
                spec = {k: v for k, v in spec.items() if k != parameter.name} | dict(group or {})
        elif is_args and isinstance(spec, (list, tuple)) and position < min(len(spec), count):
            group = spec[position]
            if isinstance(group, (list, tuple)) and len(group) == count - position:
                has_specs = any(isinstance(item, (Mapping, list, tuple)) for item in group)
                if len(group) > 1 if len(spec) < len(names) else len(group) == 1 and has_specs:
                    spec = [*spec[:position], *group, *spec[position + 1 :]]
    return spec


def _accepts(function: Any, args: Any, kwargs: Any) -> bool:
    try:
        inspect.signature(getattr(function, "forward", function)).bind(*args, **kwargs)
    except (TypeError, ValueError):
        return False
    return True


def _as_call(example: Any, function: Any) -> Call:
    """A tuple of arguments, a mapping of keyword arguments, or a pair of both."""
    if isinstance(example, Mapping):
        return (), dict(example)
    if not isinstance(example, (tuple, list)):
        raise CaptureError(
            f"an example must be a tuple of arguments, such as (x,), not a {type(example).__name__}"
        )
    is_pair = [type(item) for item in example] == [tuple, dict]
    if is_pair and (_accepts(function, *example) or not _accepts(function, example, {})):
        return example[0], example[1]
    return tuple(example), {}


def _leaf_specs(name: str, item: Any, spec: Any) -> Iterator[tuple[str, Any]]:
    """The name and the part of dynamic_shapes for each leaf, in pytree order."""
    if pytree.tree_is_leaf(item):
        yield name, spec
        return
    children = pytree.tree_flatten_with_path(item, is_leaf=lambda part: part is not item)[0]
    keys = [key_of(path[0]) for path, _ in children]
    where = name or "the arguments"
    if isinstance(spec, Mapping):
        if unknown := [key for key in spec if key not in keys]:
            raise CaptureError(f"dynamic_shapes names {unknown}, but {where} has only {keys}")
        specs = [spec.get(key) for key in keys]
    elif spec is None:
        specs = [None] * len(keys)
    elif isinstance(spec, (list, tuple)) and len(spec) == len(keys):
        specs = list(spec)
    else:
        raise CaptureError(f"dynamic_shapes needs an entry for each of {keys} in {where}")
    for key, (_, child), part in zip(keys, children, specs, strict=True):
        yield from _leaf_specs(f"{name}_{key}" if name else str(key), child, part)


def _axis_specs(name: str, spec: Any, rank: int) -> list[Any]:
    if spec is None:
        return [None] * rank
    if isinstance(spec, Mapping) and all(isinstance(k, int) and -rank <= k < rank for k in spec):
        return [spec.get(axis, spec.get(axis - rank)) for axis in range(rank)]
    if isinstance(spec, (list, tuple)) and len(spec) == rank:
        return list(spec)
    raise CaptureError(f"{name} has rank {rank}, which does not fit {spec!r} in dynamic_shapes")
