"""One run in the making: which value each real tensor stands for, and the calls that it makes."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import torch

from .. import private
from ..errors import CaptureError
from . import stack
from .answers import Answers, key_of
from .baseline import Journal
from .flow import Question
from .guards import guard_nodes
from .identities import ByIdentity
from .ir import Block, Dependence, Location, Memory, Node, Slot, Value, leaves
from .knowledge import Knowledge
from .route import Route
from .signature import Input
from .stops import Refusal
from .symbolic import Number, Origin, origin_of, wrap

_LONG_LOOP = 24  # calls from one place, after which the loops around it are rolled
_DEEPEST_DETOUR = 48  # frames
_LITERALS = (bool, int, float, complex, str, type(None))
_NAMED = (torch.dtype, torch.device, torch.layout, torch.memory_format)
CONVERSIONS = (
    "int",
    "float",
    "len",
    "max",
    "min",
    "range",
    "sum",
    "any",
    "all",
    "math",
    "np",
    "numpy",
    "sqrt",
    "log",
    "log2",
)
INPUT = 0  # among a memory's origins, beside the ids of the model's tensors and the names of state


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    """Hides capture's own use of tensors from both modes."""
    with private.without_function_modes(), private.without_dispatch_modes():
        yield


class Recorder:
    """Methods that take tensors must be called where the function mode is off."""

    def __init__(self, knowledge: Knowledge, route: Route) -> None:
        self.knowledge, self.route = knowledge, route
        self.block: Block | None = None  # the body of a torch.cond or the like, inside one
        self.last: Node | None = None
        self.is_recording = False
        self.values: ByIdentity[Value] = ByIdentity()
        self.inputs: dict[Value, Input] = {}  # those that are tensors
        self.journals: list[Journal] = []  # of the bodies that are being traced
        self.script: list[tuple[int, Location | None]] = []  # the TorchScript nodes being run
        self.walkers: list[Any] = []  # the variables of the TorchScript functions being run
        self.arguments: dict[str, Any] = {}  # those that are containers, by name
        self.activations: dict[int, Any] = {}  # where each frame began, by its id
        self.keys: list[tuple[int, Origin]] = []  # traced numbers that were hashed, with the sites
        self.on_repeat: Callable[[list[FrameType]], None] = lambda _: None
        self.refusal: CaptureError | None = None  # kept, in case the model catches it
        self.fault: Exception | None = None  # of capture's own
        self._memories: ByIdentity[Memory] = ByIdentity()
        self._numbered: list[Memory] = []
        self.answers = Answers()
        self._calls: Counter[Any] = Counter()

    def refuse(self, message: str) -> CaptureError:
        """An error at the model's current line."""
        self.refusal = CaptureError(stack.message_at(self.place(stack.frames())[1], message))
        return self.refusal

    def check_hidden_state(self) -> None:
        """Before this path is taken for another, or ends."""
        knowledge = self.knowledge
        if hidden := knowledge.baseline.changed_out_of_sight():
            error = CaptureError(
                f"{hidden[0] or 'the model'} is a {type(hidden[1]).__name__} that changes with a "
                "call, where capture cannot follow; keep such state in tensors or numbers"
            )
            self.route.end(Refusal(error))
        if knowledge.may_draw and knowledge.baseline.draws.has_changed():
            if self.route.is_forced and not knowledge.examples_draw:
                self.route.fail()
            knowledge.examples_draw = True  # The comparison with the model shows if that matters.

    def entered(self, frame: FrameType) -> Any:
        return self.activations.get(id(frame)) or (self.route.flow.root, 0, 0)

    def new_value(
        self, kind: tuple[Any, ...], *dependences: Dependence, text: str = "..."
    ) -> Value:
        value = Value(kind, text=text)
        value.dependence, value.shape_dependence = (*dependences, Dependence.NOTHING)[:2]
        return self.route.adopt(value)

    def add(
        self,
        name: str,
        target: Callable[..., Any] | None,
        arguments: dict[str, Any],
        results: list[Value],
        has_effect: bool = False,
    ) -> Node:
        frames = stack.frames()
        site, location = self.place(frames)
        self.last = Node(name, target, arguments, results, location, site, has_effect)
        if self.block:
            self.block.nodes.append(self.last)
            return self.last
        self.route.add(self.last)
        if has_effect or (results and results[0].is_tensor and results[0].dependence):
            self._calls[site, name] += 1
            if self._calls[site, name] == _LONG_LOOP:
                self.on_repeat(frames)
        return self.last

    def add_number(
        self,
        name: str,
        target: Callable[..., Any],
        arguments: dict[str, Any],
        real: Number,
        text: str,
        from_data: bool = False,
    ) -> Any:
        """Records a call that gives a number, which depends on no tensor's data unless told so."""
        value = self.new_value((type(real),), Dependence.DATA, text=text)
        node = self.add(name, target, arguments, [value])
        value.is_read = from_data
        if not from_data:
            operands = [item for item in arguments.values() if isinstance(item, Value)]
            value.dependence = max(
                v.shape_dependence if v.is_tensor else v.dependence for v in operands
            )
            value.is_read = any(operand.is_read for operand in operands)
            sources = [v.sources for v in operands if v.sources is not None]
            if len(sources) == len(operands) and name not in ("_operator.mod", "_operator.and_"):
                value.sources = frozenset[Slot]().union(*sources)
            if all(operand.expression for operand in operands):
                value.expression = (target, *arguments.values())
            formulas = self.knowledge.formulas
            formula = (
                name,
                *(key_of(x) if isinstance(x, Value) else repr(x) for x in arguments.values()),
            )
            value.formula = formulas.setdefault(formula, len(formulas))
            self.answers.note_call(value, name, list(arguments.values()))
        from_float = any(isinstance(x, Value) and x.kind == (float,) for x in arguments.values())
        if type(real) is int and (from_data or from_float):
            self.observe(node, real)
        return wrap(Origin(real, value, self))

    def observe(self, node: Node, size: int) -> None:
        node.observed = size
        self.knowledge.observe(node.location, size)

    def guard(
        self, value: Value, real: Number, can_force: bool = True, others: tuple[Number, ...] = ()
    ) -> Number:
        """Notes that Python went on with this value, and gives the value to go on with."""
        if (known := self.answers.known(value)) is not None and (can_force or known == real):
            return known
        if known is not None or self.answers.contradicts(value, real):
            self.route.fail()
        frames, is_test = stack.frames(), type(real) is bool
        question = Question(value, real, *self.place(frames), can_force, others)
        if frames and not self.script:
            stack.learn_namespace(self, *CONVERSIONS)
        if value.sources and not is_test and not self.route.is_dry:
            self.route.demote(value.sources)
        if self.block:
            self.block.nodes += guard_nodes(question, real)
            return real
        if can_force and is_test and (self.script or not frames or not stack.is_assertion(frames)):
            question.others = (not real,)
        question.counts_up = (
            can_force and type(real) is int and bool(frames) and stack.is_indexing(frames)
        )
        is_open = bool(question.others) or question.counts_up
        is_fork = question.site in self.knowledge.forks or (is_open and value.is_read)
        if is_fork:
            self._limit_recursion(len(frames))
            self.on_repeat(frames)
        answer = self.route.ask(question, is_fork)
        self.answers.note(value, answer)
        return answer

    def _limit_recursion(self, depth: int) -> None:
        """A recursion on data never meets itself again, so forcing it would not end."""
        if not self.route.is_forced:
            self.knowledge.deepest_stack = max(self.knowledge.deepest_stack, depth)
        elif depth > self.knowledge.deepest_stack + _DEEPEST_DETOUR:
            self.route.fail()

    def forget_answers(self) -> None:
        self.answers.forget()

    def remember_number(self, tensor: torch.Tensor, number: Any) -> None:
        self._numbered.append(memory := self.memory_of(tensor))
        memory.number = self.block, number

    def forget_numbers(self, keeping: list[torch.Tensor]) -> None:
        """Of the tensors that a moment does not describe, since another path did not read them."""
        kept = {self.memory_of(tensor) for tensor in keeping}
        for memory in set(self._numbered) - kept:
            memory.number = None
        self._numbered = [memory for memory in self._numbered if memory in kept]

    def argument(self, item: Any) -> Any:
        """What stands for a Python object in a node."""
        if isinstance(item, torch.Tensor):
            return self.value_of(item)
        if origin := origin_of(item):
            return origin.value if origin.is_live else origin.real
        if isinstance(item, (list, tuple)):
            return [self.argument(part) for part in item]
        if isinstance(item, _LITERALS + _NAMED):
            return item
        raise self.refuse(f"an operator's argument cannot be a {type(item).__name__}")

    def value_of(self, tensor: torch.Tensor) -> Value:
        value = self.values.get(tensor)
        if value is None:
            with unobserved():
                value = self.values[tensor] = self._identify(tensor)
        return value

    def memory_of(self, tensor: torch.Tensor) -> Memory:
        if tensor.layout != torch.strided or tensor.device.type != "cpu" or tensor.is_quantized:
            raise self.refuse(
                f"found a {tensor.layout} {tensor.dtype} tensor on {tensor.device}; "
                "capture needs dense, unquantized tensors on the CPU"
            )
        storage = tensor.untyped_storage()
        if (memory := self._memories.get(storage)) is None:
            memory = self._memories[storage] = Memory()
        while memory.merged_into:
            memory = memory.merged_into
        return memory

    def unite(self, tensors: list[torch.Tensor]) -> Memory:
        """From here on they count as one memory, since on some path they are."""
        first, *others = dict.fromkeys(map(self.memory_of, tensors))
        for other in others:
            other.merged_into = first
            first.origins |= other.origins
            first.fragile |= other.fragile
            first.views = {
                key: first.views.get(key, []) + other.views.get(key, [])
                for key in (*first.views, *other.views)
            }
        return first

    def make_fragile(self, items: Any, slots: frozenset[Slot]) -> None:
        with unobserved():
            for item in leaves(items):
                if isinstance(item, torch.Tensor):
                    self.memory_of(item).fragile |= slots

    def real_shape(self, tensor: torch.Tensor) -> tuple[int, ...]:
        with unobserved():
            return tuple(tensor.shape)

    def dependence(self, item: Any) -> Dependence:
        """What the contents of a tensor, a number, or lists of them can change with."""
        levels = [Dependence.NOTHING]
        for leaf in leaves(item):
            if isinstance(leaf, torch.Tensor):
                levels += [self.value_of(leaf).dependence, self.memory_of(leaf).written]
            elif (origin := origin_of(leaf)) and origin.value and origin.is_live:
                levels.append(origin.value.dependence)
        return max(levels)

    def bind(self, tensor: torch.Tensor, contents: Dependence, shape: Dependence) -> Value:
        """Makes the tensor stand for a new value."""
        memory = self.memory_of(tensor)
        value = self.new_value((tensor.dtype, tensor.dim()), max(contents, shape), shape)
        self.values[tensor], value.memory = value, memory
        value.shape = value.shape or tuple(tensor.shape)
        memory.views.setdefault(_geometry(tensor), []).append(value)
        return value

    def rebind(self, tensor: torch.Tensor, value: Value) -> None:
        """Takes back the last bind()."""
        self.memory_of(tensor).views[_geometry(tensor)].pop()
        self.values[tensor] = value

    def before_write(self, tensor: torch.Tensor, dependence: Dependence) -> None:
        self.value_of(tensor)
        memory = self.memory_of(tensor)
        if memory.is_given_away:
            raise self.refuse("this writes to a tensor that was assigned to .data; assign a clone")
        if memory.fragile:
            self.route.demote(memory.fragile)
        # A body may run any number of times.
        memory.written = Dependence.DATA if self.block else max(memory.written, dependence)
        memory.number, memory.last_write = None, self.route.position()
        self.before_unrecorded_write(tensor)
        if self.knowledge.note_write(memory.origins):
            self.route.start_over()

    def before_unrecorded_write(self, tensor: torch.Tensor) -> None:
        origins = self.memory_of(tensor).origins
        if id(tensor) in self.knowledge.baseline.names or any(
            type(x) is int and x != INPUT for x in origins
        ):
            self.knowledge.baseline.journal.save(tensor)
        for journal in self.journals:
            journal.save(tensor)

    def check_sharing(self) -> None:
        """State is kept a tensor at a time, so two of the model's tensors cannot overlap in it."""
        for _, memory in self._memories.items():
            names = sorted({constant.name for constant in memory.constants})
            if len(names) > 1 and any(c.value.dependence for c in memory.constants):
                raise CaptureError(
                    f"{' and '.join(names)} share memory, and the model writes to it; "
                    "keep one tensor, and take the views inside the model's call"
                )

    def _identify(self, tensor: torch.Tensor) -> Value:
        """A tensor that no recorded call returned: the model's own, or a known one rewrapped."""
        memory = self.memory_of(tensor)
        is_owned = id(tensor) in self.knowledge.baseline.names
        if memory.views and not memory.constants and not is_owned:
            same = memory.views.get(_geometry(tensor), [])
            if len(same) == 1 or (same and not any(v.shape_dependence for v in same)):
                return same[-1]
            raise self.refuse(
                "this tensor was made from a traced one in a way that capture cannot see"
            )
        if tensor in self.knowledge.leftovers:
            raise self.refuse(
                "this tensor was computed from the input of an earlier call, and kept where "
                "capture cannot see; keep it in an attribute, so that it becomes state"
            )
        constant = self.knowledge.constant(tensor)
        memory.constants.append(constant)
        if not constant.value.dependence and tensor.nbytes == tensor.untyped_storage().nbytes():
            self.knowledge.memo.stamp(tensor, constant.value)
        memory.origins |= {id(tensor)}
        return constant.value

    def place(self, frames: list[FrameType]) -> tuple[int, Location | None]:
        """A hash of the whole stack, and the innermost line outside the libraries."""
        site, location = (
            stack.site_of(frames),
            stack.location_of(frames, self.knowledge.baseline.names),
        )
        if self.script:
            site = hash((site, *(entry[0] for entry in self.script)))
            return site, self.script[-1][1] or location
        return site, location


def _geometry(tensor: torch.Tensor) -> tuple[Any, ...]:
    return tensor.dtype, tensor.storage_offset(), tuple(tensor.shape), tensor.stride()
