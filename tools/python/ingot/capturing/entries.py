"""The steps of a capture, from functions and examples to a graph."""

from __future__ import annotations

import collections
import json
import math
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils import _pytree as pytree

from ..errors import CaptureError
from . import report
from .checking import Recorded, check_against_eager
from .graph import Graph
from .ir import Block, Constant, Value, prune
from .knowledge import Knowledge
from .merge import merge
from .paths import Paths, explore
from .signature import Signature, Symbol
from .snapshot import Snapshot
from .stand_ins import without_dynamo
from .text import Function, as_real, program_text
from .tracing import Trace, Tracer

_ONE_AT_A_TIME = threading.RLock()  # Tracing changes globals of PyTorch and of the model's code.


@dataclass(frozen=True)
class Entry:
    """One entry point of a library, with the arguments of `capture`."""

    function: Callable[..., Any]
    examples: Sequence[Any]
    dynamic_shapes: Any = None


def capture(
    module: Callable[..., Any], examples: Sequence[Any], dynamic_shapes: Any = None
) -> Graph:
    """Records an nn.Module, a function or a ScriptModule, and leaves it as it was.

    examples: a list of calls. Each is a tuple of arguments, a dict of keyword arguments, or a pair
        of both. Between them they must take each branch that the library should have.
    dynamic_shapes: the sizes that may vary, spelled as in torch.export.

    Warns of each guard that remains, and raises CaptureError if the model cannot be recorded.
    """
    return _capture({"forward": Entry(module, examples, dynamic_shapes)})


def capture_entries(entries: Mapping[str, Entry]) -> Graph:
    """Records several functions, such as a module's methods, that share weights and state."""
    if not entries or not all(isinstance(entry, Entry) for entry in entries.values()):
        raise CaptureError("entries must map each name to an ingot.Entry(function, examples)")
    return _capture(entries)


def _capture(entries: Mapping[str, Entry]) -> Graph:
    symbols: dict[str, Symbol] = {}
    signatures = {}
    for name, entry in entries.items():
        if not callable(entry.function):
            raise CaptureError(
                f"cannot capture a {type(entry.function).__name__}: it is not callable"
            )
        signatures[name] = Signature(entry.function, entry.examples, entry.dynamic_shapes, symbols)
    with _ONE_AT_A_TIME, torch.random.fork_rng(devices=[]), torch.no_grad(), without_dynamo():
        snapshot = Snapshot(entry.function for entry in entries.values())
        knowledge = Knowledge(snapshot, operators=report.supported_operators())
        tracers = {k: Tracer(entries[k].function, signatures[k], knowledge) for k in entries}
        try:
            graph, blocks = _record(tracers, knowledge, symbols)
        except CaptureError as first:
            if not knowledge.used_stand_ins:
                raise
            knowledge.is_literal = True
            try:
                graph, blocks = _record(tracers, knowledge, symbols)
            except CaptureError:
                raise first from first.__cause__
    graph.guards = report.remaining_guards(graph, blocks)
    report.warn_of(graph.guards)
    return graph


def _trace_all(tracers: dict[str, Tracer], knowledge: Knowledge) -> dict[str, Paths]:
    """Starts over if a trace finds state that an earlier one may have taken for a constant."""
    while True:
        facts, paths = None, {}
        for name, tracer in tracers.items():
            traces = []
            for trace in tracer.example_traces():
                facts = knowledge.facts if facts is None else facts
                traces.append(trace)
            paths[name] = explore(tracer, traces)
        if knowledge.facts == facts:
            return paths


def _record(
    tracers: dict[str, Tracer], knowledge: Knowledge, symbols: dict[str, Symbol]
) -> tuple[Graph, list[Block]]:
    paths = _trace_all(tracers, knowledge)
    recorded = [Recorded(k, tracers[k], merge(paths[k]), paths[k].examples[0]) for k in tracers]
    used: list[set[Value]] = [set() for _ in recorded]
    for item, values in zip(recorded, used, strict=True):
        prune(item.block, values)
    constants = [[c for c in knowledge.constants.values() if c.value in values] for values in used]
    shared = list(dict.fromkeys(constant for group in constants for constant in group))
    remembers = any(trace.changes for group in paths.values() for trace in group.examples)
    examples = check_against_eager(recorded, shared, knowledge, remembers)
    functions = [_function(*pair) for pair in zip(recorded, constants, strict=True)]
    text = program_text(functions, list(symbols.values()), knowledge.largest)
    weights = {constant.name: as_real(constant.data) for constant in shared}
    return Graph(text, weights, examples), [item.block for item in recorded]


def _function(recorded: Recorded, constants: list[Constant]) -> Function:
    signature, block = recorded.tracer.signature, recorded.block
    ports = [k for k, item in enumerate(block.yields) if isinstance(item, Value)]
    body = Block(block.parameters, block.nodes, [block.yields[k] for k in ports])
    names = [recorded.first.output_names[k] for k in ports]
    structure = _structure(signature, recorded.first, block.yields, ports)
    return Function(recorded.name, signature.inputs, body, names, structure, constants)


def _structure(signature: Signature, first: Trace, results: list[Any], ports: list[int]) -> str:
    """Tells Python how the library's inputs and outputs nest."""
    tuples: dict[str, list[str]] = {}
    description = {
        "in_spec": json.dumps([1, _spec(signature.structure, tuples)]),
        "out_spec": json.dumps([1, _spec(first.structure, tuples)]),
        "inputs": _leaves(signature.examples[0], [port.leaf for port in signature.inputs]),
        "outputs": _leaves(results, ports),
        "arg_names": signature.argument_names,
        "namedtuples": tuples,
    }
    return json.dumps(description)


def _leaves(items: list[Any], ports: list[int]) -> list[dict[str, Any]]:
    def constant(item: Any) -> dict[str, Any]:
        is_special = isinstance(item, float) and not math.isfinite(item)
        return {"constant_float": json.dumps(item)} if is_special else {"constant": item}

    numbers = {leaf: port for port, leaf in enumerate(ports)}
    return [{"port": numbers[k]} if k in numbers else constant(x) for k, x in enumerate(items)]


def _spec(spec: Any, tuples: dict[str, list[str]]) -> dict[str, Any]:
    """As treespec_dumps, which refuses every type that was not registered with a name."""
    children = [_spec(spec.child(k), tuples) for k in range(spec.num_children)]
    if spec.is_leaf():
        return {"type": None, "context": None, "children_spec": []}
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
    context = dump(spec.context)
    return {"type": known.serialized_type_name, "context": context, "children_spec": children}
