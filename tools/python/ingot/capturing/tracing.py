"""Runs a function on one example under both modes, and learns what state the model keeps."""

from __future__ import annotations

import contextlib
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from ..errors import CaptureError
from . import script, stack
from .batching import traceable_vmap
from .functions import FunctionMode
from .ir import Block, Constant, Dependence, Node, Value
from .knowledge import Knowledge
from .operators import OperatorMode, below_autograd
from .recorder import Recorder, unobserved
from .signature import Signature, leaf_names
from .snapshot import PLAIN, Snapshot
from .stand_ins import tracing_environment
from .symbolic import Number, Origin, real, wrap


@dataclass(eq=False)
class Trace:
    """One path through a function. Its block yields every leaf of the result."""

    example: int
    is_warm: bool  # whether the module had been called before
    block: Block
    decisions: list[Node]
    structure: Any = None  # of the result; None if the path raised an exception
    output_names: list[str] = field(default_factory=list)
    read: set[Constant] = field(default_factory=set)
    changes: dict[str, Any] = field(default_factory=dict)  # the attributes that it set
    from_data: set[str] = field(default_factory=set)  # those of them that depend on data
    found: dict[str, Any] = field(default_factory=dict)  # those that the call before it set


@dataclass
class Tracer:
    """Makes the traces of one function."""

    function: Callable[..., Any]
    signature: Signature
    knowledge: Knowledge

    def example_traces(self) -> Iterator[Trace]:
        """A trace of each example, and another as a later call if the first call is special."""
        for example in range(len(self.signature.examples)):
            yield self._settled(example)
            if self.knowledge.started is not None:
                yield self.trace(example, is_warm=True)

    def _settled(self, example: int) -> Trace:
        while True:
            facts = self.knowledge.facts
            trace = self.trace(example, is_warm=False)
            self._learn_rebinding(trace)
            if self.knowledge.facts == facts:
                return trace

    def _learn_rebinding(self, first: Trace) -> None:
        knowledge, slots = self.knowledge, self.knowledge.snapshot.slots
        facts = knowledge.facts
        others = {k: v for k, v in first.changes.items() if k not in knowledge.rebound}
        knowledge.read |= first.read
        knowledge.longest_trace = max(knowledge.longest_trace, len(first.block.nodes))
        knowledge.assigned |= {
            k: None for k, new in others.items() if _same_type(slots.get(k), new)
        }
        for path in knowledge.assigned:
            is_read = knowledge.constants.get(id(slots[path])) in knowledge.read
            if is_read and path not in knowledge.rebound:
                self._add_state(path, slots[path])
        if knowledge.facts != facts or not (others or knowledge.leftovers):
            return
        second = self.trace(first.example, is_warm=True)
        for path, now in second.changes.items():
            before = second.found.get(path, slots.get(path))
            if path not in second.found and path not in slots:
                raise CaptureError(
                    f"the model holds more after every call, such as {path}; state needs a fixed "
                    "size, such as a buffer that is written in place"
                )
            if path in knowledge.rebound or isinstance(now, torch.Tensor):
                continue
            if before != now and path in second.found:
                raise CaptureError(
                    f"the Python attribute {path} changes with every call, from {before!r} to "
                    f"{now!r}; keep it in a tensor buffer, so that it becomes state"
                )
        for path, left in second.found.items():
            if path in knowledge.rebound or knowledge.constants.get(id(left)) not in second.read:
                continue
            later = second.changes.get(path)
            if path in first.from_data or not (_same_type(left, later) and left.equal(later)):
                self._add_state(path, torch.zeros_like(left))
                self._add_started()
        if any(isinstance(item, bool) for item in others.values()):
            self._add_started()

    def _add_state(self, path: str, initial: torch.Tensor) -> None:
        self.knowledge.rebound[path] = initial
        self.knowledge.make_state(self.knowledge.constant(initial, path))
        self.knowledge.facts += 1

    def _add_started(self) -> None:
        if self.knowledge.started is None:
            self.knowledge.started = torch.tensor(False)
            self.knowledge.make_state(self.knowledge.constant(self.knowledge.started, "started"))

    def trace(self, example: int, is_warm: bool, plan: Sequence[Number] = ()) -> Trace:
        """With a plan, the first guards get those outcomes, and the model is allowed to fail."""
        recorder = Recorder(self.knowledge, plan)
        trace = Trace(example, is_warm, recorder.body, recorder.decisions, read=recorder.read)
        try:
            with self._modes(recorder):
                self._run(recorder, trace)
        except Exception as error:
            if not plan:
                raise recorder.refusal or explained(error, example) from error
        finally:
            recorder.is_recording = False
            self.knowledge.snapshot.restore()
        return trace

    @contextlib.contextmanager
    def _modes(self, recorder: Recorder) -> Iterator[None]:
        operators = OperatorMode(recorder)
        functions = FunctionMode(operators)
        namespaces = [] if self.knowledge.is_literal else self.knowledge.namespaces.values()
        with tracing_environment(namespaces), script.interpreted(functions), traceable_vmap():
            with below_autograd(), operators, functions:
                yield

    def call(self, flat: list[Any]) -> Any:
        args, kwargs = pytree.tree_unflatten(flat, self.signature.structure)
        return pytree.tree_map(_opened, stack.call_model(self.function, args, kwargs))

    def _run(self, recorder: Recorder, trace: Trace) -> None:
        knowledge = self.knowledge
        if trace.is_warm:
            self.call(self.signature.copy_of(trace.example))
            trace.found = knowledge.snapshot.changes()
            if knowledge.started is not None:
                knowledge.started.fill_(True)
        with unobserved():
            state = self._bind_state(recorder, trace.found)
            recorder.is_recording = True
            flat = self._bind_inputs(recorder, trace.example)
        if knowledge.started is not None:
            bool(knowledge.started)
        result = self.call(flat)
        if recorder.refusal:
            raise recorder.refusal
        outputs, structure = pytree.tree_flatten(result)
        trace.output_names = leaf_names("output", result)
        recorder.is_recording = False
        with unobserved():
            changes = knowledge.snapshot.changes()
        recorder.is_recording = True
        outputs = self._commit(state, changes, outputs)
        with unobserved():
            trace.block.yields = recorder.argument(outputs)
            recorder.check_sharing()
            self._note_survivors(recorder, trace, changes)
        trace.structure = structure

    def _bind_inputs(self, recorder: Recorder, example: int) -> list[Any]:
        flat = self.signature.copy_of(example)
        for port in self.signature.inputs:
            item = flat[port.leaf]
            if isinstance(item, torch.Tensor):
                shape = Dependence.SIZES if any(port.sizes) else Dependence.NOTHING
                value = recorder.bind(item, Dependence.DATA, shape)
                recorder.input_sizes[value] = port.sizes
            else:
                value = Value((type(item),), Dependence.DATA, text=port.name)
                flat[port.leaf] = wrap(Origin(item, value, recorder))
            recorder.body.parameters.append(value)
        return flat

    def _bind_state(self, recorder: Recorder, found: dict[str, Any]) -> dict[str, torch.Tensor]:
        """The tensor that holds each rebound attribute's state as this call begins."""
        state = {}
        for path, initial in self.knowledge.rebound.items():
            state[path] = found[path] if _same_type(found.get(path), initial) else initial
            recorder.bind_constant(state[path], self.knowledge.constant(initial))
        return state

    def _commit(self, state: dict[str, Any], changes: dict[str, Any], outputs: Any) -> list[Any]:
        """Copies rebound attributes into their state, all as if at the same moment."""
        new = {
            path: changes[path]
            for path in state
            if changes.get(path, state[path]) is not state[path]
        }
        with unobserved():
            overwritten = [state[path].untyped_storage() for path in new]

        def kept(item: Any) -> Any:
            with unobserved():
                storage = item.untyped_storage() if isinstance(item, torch.Tensor) else None
            return item.clone() if any(storage is other for other in overwritten) else item

        outputs = [kept(item) for item in outputs]
        for path, tensor in [(path, kept(tensor)) for path, tensor in new.items()]:
            if not _same_type(state[path], tensor):
                raise CaptureError(
                    f"{path} is kept between calls, but its shape or type changes; state needs a "
                    "fixed shape, such as a buffer of the largest size that is written in place"
                )
            state[path].copy_(tensor)
        if self.knowledge.started is not None:
            self.knowledge.started.fill_(True)
        return list(outputs)

    def _note_survivors(self, recorder: Recorder, trace: Trace, changes: dict[str, Any]) -> None:
        """Leftovers are held weakly, so only those that the model keeps somewhere remain."""
        trace.changes = {path: real(item) for path, item in changes.items()}
        for path, item in changes.items():
            if not isinstance(item, torch.Tensor) or item in recorder.values:
                if recorder.dependence(item) == Dependence.DATA:
                    trace.from_data.add(path)
        owned = {id(item) for item in changes.values()}
        for tensor, value in list(recorder.values.items()):
            if value.memory and value.dependence == Dependence.DATA and id(tensor) not in owned:
                self.knowledge.leftovers[tensor] = True


def _opened(item: Any) -> Any:
    """An object that pytree cannot take apart, such as a key-value cache, gives its tensors."""
    if isinstance(item, (torch.Tensor, *PLAIN)):
        return item
    if isinstance(item, np.generic):
        return item.item()
    tensors = {k: v for k, v in Snapshot([item]).slots.items() if isinstance(v, torch.Tensor)}
    if not tensors:
        raise CaptureError(
            f"the model returns a {type(item).__name__}; results can be tensors, numbers, strings "
            "and None, nested in containers or objects"
        )
    return tensors


def _same_type(a: Any, b: Any) -> bool:
    tensors = isinstance(a, torch.Tensor) and isinstance(b, torch.Tensor)
    return tensors and a.dtype == b.dtype and bool(a.shape == b.shape)


def explained(error: Exception, example: int) -> CaptureError:
    """An exception from inside the model, at the model's line."""
    if isinstance(error, CaptureError):
        return error
    frames = traceback.extract_tb(error.__traceback__)
    message = f"the model raised {type(error).__name__} on example {example}: {error}"
    return CaptureError(stack.message_at(stack.blamed_in(frames), message))
