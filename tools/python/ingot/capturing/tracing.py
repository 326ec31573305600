"""Runs a function once, under both modes and the watcher."""

from __future__ import annotations

import contextlib
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from ..errors import CaptureError
from ..private import pytree
from . import caches, results, script, stack
from .batching import traceable_vmap
from .flow import Return
from .functions import FunctionMode
from .ir import Dependence, Value
from .moments import View
from .operators import OperatorMode, aten, below_autograd
from .quarantine import quarantined
from .recorder import INPUT, Recorder, unobserved
from .route import Route
from .signature import Signature, copied
from .stand_ins import tracing_environment
from .state import Start, States
from .stops import Refusal, Stop
from .symbolic import Origin, wrap
from .variables import BETWEEN_CALLS
from .watcher import Watcher


@dataclass(eq=False)
class Tracer:
    """Makes the runs of one entry point."""

    name: str
    function: Callable[..., Any]
    signature: Signature
    updated: set[str] = field(default_factory=set)  # the arguments that it stores into

    def arguments(self, flat: list[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        args, kwargs = pytree.tree_unflatten(flat, self.signature.structure)
        return args, kwargs

    def outcome(self, result: Any, args: Any, kwargs: Any) -> dict[str, Any]:
        named = zip(self.signature.argument_names, [*args, *kwargs.values()], strict=True)
        return {"result": result, "updates": {k: x for k, x in named if k in self.updated}}

    def run(self, route: Route, states: States) -> Start | None:
        """What the call leaves, or None if it was stopped. Raises what the model raises."""
        knowledge = route.knowledge
        recorder = Recorder(knowledge, route)
        route.witness.start.restore(knowledge.baseline)
        knowledge.memo.forget(knowledge.baseline.journal)
        try:
            return self._run(recorder, states)
        except (Stop, Exception) as error:
            if recorder.fault:
                raise Fault from recorder.fault
            stop = route.stop or error
            if isinstance(stop, Refusal):
                raise stop.args[0] from None
            if route.is_dry or not self._has_caches_only(recorder) or type(stop) is Stop:
                return None
            raise (stop if route.stop else recorder.refusal or error) from error.__cause__
        finally:
            recorder.is_recording = False
            with unobserved():
                caches.clear(recorder)
            knowledge.baseline.restore()
            for tensor, value in recorder.values.items():
                if value.memory and value.dependence == Dependence.DATA:
                    knowledge.leftovers[tensor] = True

    def _has_caches_only(self, recorder: Recorder) -> bool:
        with unobserved():
            is_settled = caches.settle(recorder)
        recorder.keys = []
        recorder.knowledge.facts += not is_settled
        return is_settled

    @contextlib.contextmanager
    def _modes(self, recorder: Recorder) -> Iterator[None]:
        operators = OperatorMode(recorder)
        functions = FunctionMode(operators)
        knowledge = recorder.knowledge
        namespaces = [] if knowledge.is_literal else knowledge.namespaces.values()
        with tracing_environment(namespaces), script.interpreted(functions), traceable_vmap():
            with below_autograd(), operators, functions:
                yield

    def _run(self, recorder: Recorder, states: States) -> Start | None:
        route = recorder.route
        recorder.is_recording = True
        flat, inputs = self._bind_inputs(recorder, copied(route.witness.call))
        state = states.enter(route.witness.start.form, View(recorder))
        route.segment.parameters = inputs + state
        self._check_ranges(recorder, inputs)
        args, kwargs = self.arguments(flat)
        numbers = {id(flat[port.leaf]): k for k, port in enumerate(self.signature.inputs)}
        named = dict(zip(self.signature.argument_names, [*args, *kwargs.values()], strict=True))
        containers = {k: x for k, x in named.items() if results.take_apart(x)}
        before = {k: results.described(recorder, x, numbers) for k, x in containers.items()}
        recorder.arguments = containers
        is_example = route.is_whole and not route.is_forced
        with contextlib.nullcontext() if is_example else quarantined(route), self._modes(recorder):
            with Watcher(recorder).watching():
                result = stack.call_model(self.function, args, kwargs)
            if swallowed := route.stop or recorder.refusal:
                raise swallowed
            for name, item in containers.items():
                now = results.described(recorder, item, numbers)
                if name not in self.updated and not results.is_same(before[name], now):
                    self.updated.add(name)
                    route.start_over()
            named |= containers
            outcome = results.described(recorder, self.outcome(result, named.values(), {}), numbers)
        return self._finish(recorder, states, outcome)

    def _finish(self, recorder: Recorder, states: States, outcome: results.Part) -> Start | None:
        route, baseline = recorder.route, recorder.knowledge.baseline
        recorder.check_sharing()
        recorder.check_hidden_state()
        if not self._has_caches_only(recorder):
            return None
        if baseline.find_changes():
            route.start_over()
        if route.is_dry:
            return None
        if route.segment.exit and not isinstance(route.segment.exit, Return):
            route.mismatch()
        view = View(recorder).look([])
        for path, leaf in view.moment.leaves.items():  # What must stay plain cannot be a variable.
            sources = leaf.item.sources if isinstance(leaf.item, Value) else None
            if sources and (BETWEEN_CALLS, path) in recorder.knowledge.demoted:
                route.demote(sources)
        start = states.leave(view, not route.is_forced)
        if start is None:
            route.fail()
        route.segment.exit = Return(outcome, start.form, view.moment)
        return start

    def _bind_inputs(self, recorder: Recorder, flat: list[Any]) -> tuple[list[Any], list[Value]]:
        values = []
        for port in self.signature.inputs:
            item = flat[port.leaf]
            if isinstance(item, torch.Tensor):
                shape = Dependence.SIZES if any(port.sizes) else Dependence.NOTHING
                value = recorder.bind(item, Dependence.DATA, shape)
                recorder.inputs[value] = port
                recorder.knowledge.baseline.keep(given := recorder.route.witness.call)
                recorder.knowledge.memo.stamp(item, (id(given), port.leaf))
                recorder.memory_of(item).origins = frozenset({INPUT})
            else:
                value = recorder.new_value((type(item),), Dependence.DATA, text=port.name)
                flat[port.leaf] = wrap(Origin(item, value, recorder))
            values.append(value)
        return flat, values

    def _check_ranges(self, recorder: Recorder, values: list[Value]) -> None:
        for port, value in zip(self.signature.inputs, values, strict=True):
            if port.bounds:
                operator = aten.sym_constrain_range.default
                arguments = {"size": value, "min": port.bounds[0], "max": port.bounds[1]}
                recorder.add(str(operator), operator, arguments, [], has_effect=True)


class Fault(BaseException):
    """Carries an error of capture's own past the handlers for the model's."""


def explained(error: BaseException, example: int) -> CaptureError:
    """An exception from inside the model, at the model's line."""
    if isinstance(error, CaptureError):
        return error
    frames = traceback.extract_tb(error.__traceback__)
    message = f"the model raised {type(error).__name__} on example {example}: {error}"
    found = CaptureError(stack.message_at(stack.blamed_in(frames), message))
    found.__cause__ = error
    return found
