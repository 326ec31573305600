"""One trace in the making: which value each real tensor stands for, and the calls so far."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from ..errors import CaptureError
from . import stack
from .ir import GUARD, Block, Constant, Dependence, Location, Memory, Node, Value, leaves
from .knowledge import Knowledge, axis_order
from .snapshot import Journal
from .symbolic import Number, Origin, origin_of, wrap

_LONGEST_DETOUR = 20  # How many times longer than any example a forced path may get.
_LITERALS = (bool, int, float, complex, str, type(None))
_NAMED = (torch.dtype, torch.device, torch.layout, torch.memory_format)


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    """Hides capture's own use of tensors from both modes."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        yield


class Recorder:
    """Methods that take tensors must be called where the function mode is off."""

    def __init__(self, knowledge: Knowledge, plan: Sequence[Number] = ()) -> None:
        self.knowledge = knowledge
        self.body = self.block = Block()
        self.is_recording = False
        self.plan = plan  # outcomes to give the first guards, whatever their real values
        self.decisions: list[Node] = []  # the guards whose outcome was not settled before
        self.read: set[Constant] = set()
        self.values: Any = WeakIdKeyDictionary()
        self.input_sizes: dict[Value, list[str | None]] = {}  # the name of each dynamic one
        self.journals: list[Journal] = []  # of the bodies that are being traced
        self.script: list[tuple[int, Location | None]] = []  # the TorchScript nodes being run
        self.refusal: CaptureError | None = None  # kept, in case the model catches it
        self._memories: Any = WeakIdKeyDictionary()
        self._formulas: dict[Any, int] = {}
        self._asked: dict[Any, Node] = {}

    def refuse(self, message: str) -> CaptureError:
        """An error at the model's current line."""
        self.refusal = CaptureError(stack.message_at(self._place()[1], message))
        return self.refusal

    def add(
        self,
        name: str,
        target: Callable[..., Any] | None,
        arguments: dict[str, Any],
        results: list[Value],
    ) -> Node:
        site, location = self._place()
        node = Node(name, target, arguments, results, location, site)
        self.block.nodes.append(node)
        return node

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
        value = Value((type(real),), Dependence.DATA, text=text)
        node = self.add(name, target, arguments, [value])
        node.is_pure_number = True
        if not from_data:
            operands = [item for item in arguments.values() if isinstance(item, Value)]
            value.dependence = max(
                v.shape_dependence if v.is_tensor else v.dependence for v in operands
            )
            formula = (name, *map(_identity, arguments.values()))
            value.formula = self._formulas.setdefault(formula, len(self._formulas))
        from_float = any(isinstance(x, Value) and x.kind == (float,) for x in arguments.values())
        if type(real) is int and (from_data or from_float):
            self.observe(node, real)
        return wrap(Origin(real, value, self))

    def observe(self, node: Node, size: int) -> None:
        node.observed = size
        self.knowledge.observe(node.location, size)

    def guard(self, value: Value, real: Number) -> Number:
        """Notes that Python went on with this value, and gives the value to go on with."""
        node = self.add(GUARD, None, {"value": value}, [])
        node.surroundings = stack.surroundings()
        stack.learn_namespace(self.knowledge)
        if self.plan and len(self.body.nodes) > _LONGEST_DETOUR * self.knowledge.longest_trace:
            raise self.refuse("a loop that was forced to go on does not end")
        node.repeats = self._asked.get(_identity(value))
        node.outcome = node.repeats.outcome if node.repeats else real
        if self.block is self.body and not node.repeats:
            if len(self.decisions) < len(self.plan):
                node.outcome = self.plan[len(self.decisions)]
            self._asked[_identity(value)] = node
            self.decisions.append(node)
        assert node.outcome is not None
        return node.outcome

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
        value: Value | None = self.values.get(tensor)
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
        memory: Memory = self._memories.get(storage) or self._memories.setdefault(storage, Memory())
        return memory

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
        kind = (tensor.dtype, tensor.dim())
        value = Value(kind, max(contents, shape), shape, axis_order(tensor), memory)
        self.values[tensor] = value
        memory.views.setdefault(_geometry(tensor), []).append(value)
        return value

    def rebind(self, tensor: torch.Tensor, value: Value) -> None:
        """Takes back the last bind()."""
        self.memory_of(tensor).views[_geometry(tensor)].pop()
        self.values[tensor] = value

    def bind_constant(self, tensor: torch.Tensor, constant: Constant) -> Value:
        self.read.add(constant)
        self.memory_of(tensor).constants.append(constant)
        self.values[tensor] = constant.value
        return constant.value

    def before_write(self, tensor: torch.Tensor, dependence: Dependence) -> None:
        self.value_of(tensor)
        memory = self.memory_of(tensor)
        memory.written = max(memory.written, dependence)
        if self.block is not self.body:  # A body may run any number of times.
            memory.written = Dependence.DATA
        memory.number = None
        memory.last_write = len(self.body.nodes)
        for constant in memory.constants:
            self.knowledge.make_state(constant)
            self.knowledge.snapshot.journal.save(tensor)
        for journal in self.journals:
            journal.save(tensor)

    def before_unrecorded_write(self, tensor: torch.Tensor) -> None:
        if id(tensor) in self.knowledge.constants or self.memory_of(tensor).constants:
            self.knowledge.snapshot.journal.save(tensor)
        for journal in self.journals:
            journal.save(tensor)

    def check_sharing(self) -> None:
        """State is kept a tensor at a time, so two of the model's tensors cannot overlap in it."""
        for memory in self._memories.values():
            names = sorted({constant.name for constant in memory.constants})
            if len(names) > 1 and memory.last_write >= 0:
                raise CaptureError(
                    f"{' and '.join(names)} share memory, and the model writes to it; "
                    "keep one tensor, and take the views inside the model's call"
                )

    def _identify(self, tensor: torch.Tensor) -> Value:
        """A tensor that no recorded call returned: the model's own, or a known one rewrapped."""
        memory = self.memory_of(tensor)
        is_owned = id(tensor) in self.knowledge.snapshot.names
        if memory.views and not memory.constants and not is_owned:
            same = memory.views.get(_geometry(tensor), [])
            if len(same) == 1 or (same and not any(v.shape_dependence for v in same)):
                return same[-1]
            raise self.refuse(
                "this tensor was made from a traced one in a way that capture cannot see"
            )
        if tensor in self.knowledge.leftovers:
            raise self.refuse(
                "this tensor was computed from the input of an earlier call and kept outside the "
                "module; keep it in a buffer, so that it becomes state"
            )
        return self.bind_constant(tensor, self.knowledge.constant(tensor))

    def _place(self) -> tuple[int, Location | None]:
        site, location = stack.place(self.knowledge.snapshot.names)
        if self.script:
            return hash((site, *(entry[0] for entry in self.script))), self.script[-1][
                1
            ] or location
        return site, location


def _identity(argument: Any) -> Any:
    if isinstance(argument, Value):
        return argument if argument.formula is None else argument.formula
    return repr(argument)


def _geometry(tensor: torch.Tensor) -> tuple[Any, ...]:
    return tensor.dtype, tensor.storage_offset(), tuple(tensor.shape), tensor.stride()
