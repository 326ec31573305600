"""Runs TorchScript from Python, so that the modes see it.

PyTorch's own interpreter reads real sizes in C++. While a model is traced, every scripted or traced
function and method is instead walked here, node by node, on traced tensors and numbers.
"""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any
from unittest import mock

import torch

from .. import private
from . import control, script_builtins, stack
from .ir import Location, leaves
from .moments import View
from .operators import pin_sizes
from .recorder import unobserved
from .schemas import call
from .symbolic import forced, is_traced, real

if TYPE_CHECKING:
    from .functions import FunctionMode

# Scripted code records `File "model.py", line 3`, and traced code `model.py(3): forward`.
_SOURCE = re.compile(r'File "([^"\n]+)", line (\d+)|^(\S+?)\((\d+)\): ', re.M)
# A loop that holds one of these has effects in Python, so it is unrolled.
_NOT_IN_LOOPS = frozenset(
    ("prim::SetAttr", "prim::Uninitialized", "prim::RaiseException", "prim::PythonOp")
)


@contextlib.contextmanager
def interpreted(mode: FunctionMode) -> Iterator[None]:
    def replacement(original: Any) -> Any:
        def run(function: Any, /, *args: Any, **kwargs: Any) -> Any:
            if mode.recorder.is_recording:
                return _run_function(mode, function, args, kwargs)
            return original(function, *args, **kwargs)

        return run

    with contextlib.ExitStack() as patches:
        for kind in (private.ScriptMethod, private.ScriptFunction):
            patches.enter_context(mock.patch.object(kind, "__call__", replacement(kind.__call__)))
        yield


def _run_function(mode: FunctionMode, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    inputs = [function.owner, *args] if isinstance(function, private.ScriptMethod) else list(args)
    parameters = function.schema.arguments
    for parameter in parameters[len(inputs) :]:
        if parameter.name not in kwargs and not parameter.has_default_value():
            raise TypeError(f"{function.name}() is missing the argument {parameter.name}")
        inputs.append(kwargs.get(parameter.name, parameter.default_value))
    for position, (parameter, item) in enumerate(zip(parameters, inputs, strict=True)):
        inputs[position] = script_builtins.converted(item, str(parameter.type))
    walker = _Walker(mode)
    mode.recorder.walkers.append((walker.values, walker.passes))
    try:
        return walker.block(function.inlined_graph, inputs)[0]
    finally:
        mode.recorder.walkers.pop()


def _location(node: Any) -> Location | None:
    places = [(m[1] or m[3], int(m[2] or m[4])) for m in _SOURCE.finditer(node.sourceRange())]
    places = [place for place in places if not place[0].startswith("code/")] or places
    outside = (place for place in places if "/torch/" not in place[0])
    return stack.location_at(*next(outside, places[0])) if places else None


def _nested(block: Any) -> Iterator[Any]:
    for node in block.nodes():
        yield node
        for inner in node.blocks():
            yield from _nested(inner)


@functools.cache
def _operator(schema: str) -> tuple[Any, bool]:
    """The operator for a schema, and whether it goes through the dispatcher."""
    parsed = private.parse_schema(schema)
    namespace, name = parsed.name.split("::")
    packet = getattr(getattr(torch.ops, namespace), name)
    full_name = ".".join(filter(None, (parsed.name, parsed.overload_name)))
    overload = getattr(packet, parsed.overload_name or "default")
    return overload, private.has_kernel(full_name)


class _Walker:
    def __init__(self, mode: FunctionMode) -> None:
        self.mode, self.recorder = mode, mode.recorder
        self.values: dict[int, Any] = {}
        self.passes: list[str] = []  # of the unrolled loops that are running, as part of the form
        self._start = self.recorder.route.position()

    def block(self, block: Any, inputs: list[Any]) -> list[Any]:
        known = len(self.values)
        self.values.update(zip((v.unique() for v in block.inputs()), inputs, strict=True))
        for position, node in enumerate(block.nodes()):
            outputs = list(node.outputs())
            if node.kind() == "prim::Constant":
                is_function = outputs[0].type().kind() == "FunctionType"
                self.values[outputs[0].unique()] = None if is_function else outputs[0].toIValue()
                continue
            segment = self.recorder.route.segment
            self.recorder.script.append((position, _location(node)))
            try:
                results = self._node(node, [self.values[v.unique()] for v in node.inputs()])
            finally:
                self.recorder.script.pop()
            self.values.update(zip((v.unique() for v in outputs), results, strict=True))
            if segment is not self.recorder.route.segment and self.recorder.block is None:
                self._offer(position)
        results = [self.values[value.unique()] for value in block.outputs()]
        for key in list(self.values)[known:]:
            del self.values[key]
        return results

    def _offer(self, position: int) -> None:
        """The paths that parted inside a node may meet after it."""
        recorder, frames = self.recorder, stack.frames()
        place = stack.site_of(frames), *(entry[0] for entry in recorder.script), position
        with unobserved():
            recorder.route.offer(
                self._start,
                place,
                lambda knows_leaves: View(recorder).look(frames[::-1], knows_leaves),
            )

    def _node(self, node: Any, inputs: list[Any]) -> list[Any]:
        """One item for each output."""
        kind, count = node.kind(), node.outputsSize()
        if kind == "prim::If":
            return self._if(node, inputs[0])
        if kind == "prim::Loop":
            return self._loop(node, *inputs)
        if kind in ("prim::ListUnpack", "prim::TupleUnpack"):
            return list(inputs[0])
        result = self._call(node, kind, inputs)
        return [result] if count == 1 else list(result) if count else []

    def _call(self, node: Any, kind: str, inputs: list[Any]) -> Any:
        if kind in script_builtins.STRUCTURAL:
            return script_builtins.STRUCTURAL[kind](node, *inputs)
        if node.schema() == "(no schema)":
            raise self.recorder.refuse(f"TorchScript's {kind} is not supported")
        operator, is_dispatched = _operator(node.schema())
        name = kind.partition("::")[2]
        if name in script_builtins.QUERIES or (
            not is_dispatched and name in script_builtins.PYTHON
        ):
            function = script_builtins.QUERIES.get(name) or script_builtins.PYTHON[name]
            return function(*inputs)
        if not is_dispatched:
            if private.schema(operator).is_mutable and not isinstance(inputs[0], torch.Tensor):
                raise self.recorder.refuse(f"TorchScript's {operator} is not supported")
            with private.without_function_modes():
                pin_sizes(self.recorder, inputs)
            inputs = [[*map(forced, x)] if isinstance(x, list) else forced(x) for x in inputs]
        if "..." in node.schema():
            return operator(*inputs)
        names = (parameter.name for parameter in private.schema(operator).arguments)
        return call(operator, dict(zip(names, inputs, strict=True)))

    def _if(self, node: Any, condition: Any) -> list[Any]:
        recorder = self.recorder
        branches = [functools.partial(self._branch, k, b) for k, b in enumerate(node.blocks())]
        if is_traced(condition) and recorder.block:
            with self._as_if_called_by_mode():
                return list(control.cond(self.mode, condition, branches[0], branches[1], []))
        return branches[0 if condition else 1]()

    def _branch(self, side: int, block: Any) -> list[Any]:
        self.recorder.script.append((side, self.recorder.script[-1][1]))
        try:
            return self.block(block, [])
        finally:
            self.recorder.script.pop()

    def _loop(self, node: Any, limit: Any, go: Any, *carried: Any) -> list[Any]:
        body = next(iter(node.blocks()))
        if (is_traced(limit) or is_traced(go)) and self._can_stay_rolled(body, carried):
            return self._rolled(body, limit, go, list(carried))
        count, items = 0, list(carried)
        while go and count < limit:
            self.passes.append(str(count))
            go, *items = self.block(body, [count, *items])
            self.passes.pop()
            count += 1
        return items

    def _can_stay_rolled(self, body: Any, carried: Any) -> bool:
        for node in _nested(body):
            first = next((str(value.type()) for value in node.inputs()), "")
            on_container = first.startswith(("List[", "Dict["))
            is_lookup = node.kind() == "aten::__getitem__" and first != "List[int]"
            if node.kind() in _NOT_IN_LOOPS or is_lookup or (on_container and "!" in node.schema()):
                return False
        simple = all(isinstance(real(x), (torch.Tensor, int, float)) for x in carried)
        return simple and not self.recorder.knowledge.is_literal

    def _rolled(self, body: Any, limit: Any, go: Any, carried: list[Any]) -> list[Any]:
        self.recorder.knowledge.used_stand_ins = True

        def step(count: Any, _: Any, *items: Any) -> list[Any]:
            results = self.block(body, [count, *items])
            pairs = zip(items, results[1:], strict=True)
            with private.without_function_modes():
                if any(getattr(a, "shape", 0) != getattr(b, "shape", 0) for a, b in pairs):
                    raise self.recorder.refuse(
                        "a value changes its shape from one iteration to the next"
                    )
            return [count + 1, *results]

        def more(count: Any, again: Any, *_: Any) -> Any:
            return again & (count < limit)

        with self._as_if_called_by_mode():
            return list(leaves(control.while_loop(self.mode, more, step, [0, go, *carried])))[2:]

    def _as_if_called_by_mode(self) -> Any:
        return private.without_top_function_mode()
