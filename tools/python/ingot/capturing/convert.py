"""Captures a saved TorchScript module or exported program."""

from __future__ import annotations

import json
import pickle
import re
import warnings
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .. import private
from ..errors import CaptureError
from ..private import pytree
from .entries import capture
from .graph import Graph

_DYNAMIC = re.compile(r"(\w+):(-?\d+)=([A-Za-z_]\w*):(\d+):(\d+)", re.A)


def convert(path: Path, inputs: list[str], dynamic: list[str]) -> Graph:
    """`inputs` and `dynamic` are as on the command line."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = {Path(name).name for name in archive.namelist()}
    except zipfile.BadZipFile as error:
        raise CaptureError(
            "this is not a TorchScript file or a .pt2, or it is cut short"
        ) from error
    if "constants.pkl" in members:
        return _convert_script(path, inputs, dynamic)
    if members & {"model.json", "serialized_exported_program.json"}:
        with path.open("rb") as file:
            return _convert_exported(_load(lambda: torch.export.load(file)), inputs, dynamic)
    raise CaptureError("this archive holds no graph; load it in Python and call ingot.capture")


def _load(load: Callable[[], Any]) -> Any:
    try:
        return load()
    except CaptureError:
        raise
    except Exception as error:
        raise CaptureError(f"PyTorch {torch.__version__} cannot load it: {error}") from error


def _traced_inputs(path: Path) -> Any:
    """torch.jit.trace saves its example, but torch.jit.load gives no access to it."""
    with zipfile.ZipFile(path) as archive:
        found = [name for name in archive.namelist() if name.endswith("/traced_inputs.pkl")]
        if not found:
            return None

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, reference: Any) -> Any:
                _, kind, key, *_ = reference
                data = archive.read(f"{found[0].removesuffix('.pkl')}/{key}")
                return torch.tensor(np.frombuffer(data, np.uint8)).view(kind.dtype).storage()

            def find_class(self, module: str, name: str) -> Any:
                if module.partition(".")[0] not in ("torch", "collections"):
                    raise pickle.UnpicklingError(f"its example holds a {module}.{name}")
                return super().find_class(module, name)

        with archive.open(found[0]) as member, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that typed storages are deprecated
            return Unpickler(member).load().get("forward")


def _convert_script(path: Path, inputs: list[str], dynamic: list[str]) -> Graph:
    module = _load(lambda: private.load_script(str(path)))
    if not hasattr(module, "forward"):
        raise CaptureError(
            "it has no forward method; pass the method that you want to ingot.capture"
        )
    parameters = module.forward.schema.arguments[1:]
    names = [parameter.name for parameter in parameters]
    required = sum(not parameter.has_default_value() for parameter in parameters)
    if inputs or not required:
        examples = _examples(inputs, names, required)
    else:
        saved = _load(lambda: _traced_inputs(path))
        if not saved:
            flags = " ".join(f"--input {name}.npy" for name in names[:required])
            raise CaptureError(f"it holds no example; give one with {flags}")
        examples = [tuple(saved)]
    return capture(module.eval(), examples, _dynamic_shapes(dynamic, names[: len(examples[0])]))


def _convert_exported(program: Any, inputs: list[str], dynamic: list[str]) -> Graph:
    """The dynamic sizes are the program's own, unless others are given."""
    ports = [
        node for node in program.graph.nodes if node.name in program.graph_signature.user_inputs
    ]
    names = [node.name for node in ports]
    if not inputs and not program.example_inputs:
        raise CaptureError("it holds no example; give one with an --input for each argument")
    examples = _examples(inputs, names, len(names)) if inputs else [program.example_inputs]
    shapes = _dynamic_shapes(dynamic, names)
    if shapes is None:
        own = [_own_sizes(program, node.meta.get("val")) for node in ports]
        sizes = iter(own)
        call: Any = (examples[0], {}) if inputs else examples[0]
        args, kwargs = pytree.tree_map(
            lambda leaf: next(sizes) if isinstance(leaf, torch.Tensor) else None, call
        )
        shapes = [*args, *kwargs.values()]
    return capture(program.module(), examples, shapes)


def _own_sizes(program: Any, example: Any) -> dict[int, Any]:
    axes = {}
    for axis, size in enumerate(getattr(example, "shape", ())):
        if isinstance(size, torch.SymInt) and size.node.expr in program.range_constraints:
            limits = program.range_constraints[size.node.expr]
            high = int(limits.upper) if limits.upper.is_Integer else None
            name = re.sub(r"\W+|^(?=\d)", "_", str(size.node.expr))
            axes[axis] = torch.export.Dim(name, min=int(limits.lower), max=high)
    return axes


def _examples(inputs: list[str], names: list[str], required: int) -> list[Any]:
    values = [_read(text) for text in inputs]
    if required <= len(values) <= len(names):
        return [tuple(values)]
    if not values or not names or len(values) % len(names):
        raise CaptureError(
            f"it takes ({', '.join(names)}), but there are {len(values)} --input flags"
        )
    return [tuple(values[k : k + len(names)]) for k in range(0, len(values), len(names))]


def _read(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        pass
    try:
        array = np.load(text, allow_pickle=False)
        return torch.from_numpy(array.astype(array.dtype.newbyteorder("=")))
    except (ValueError, TypeError, AttributeError, EOFError) as error:
        raise CaptureError(f"{text} is neither a number nor a .npy file of numbers") from error


def _dynamic_shapes(flags: list[str], names: list[str]) -> list[dict[int, Any] | None] | None:
    shapes: list[dict[int, Any] | None] = [None] * len(names)
    for flag in flags:
        match = _DYNAMIC.fullmatch(flag)
        if not match or int(match[4]) >= int(match[5]):
            raise CaptureError(
                f"--dynamic {flag} is not INPUT:AXIS=NAME:MIN:MAX with MIN below MAX"
            )
        choices = {key: k for k, name in enumerate(names) for key in (name, str(k))}
        if match[1] not in choices:
            raise CaptureError(f"--dynamic {flag} names none of the inputs ({', '.join(names)})")
        dim = torch.export.Dim(match[3], min=int(match[4]), max=int(match[5]))
        shapes[choices[match[1]]] = (shapes[choices[match[1]]] or {}) | {int(match[2]): dim}
    return shapes if flags else None
