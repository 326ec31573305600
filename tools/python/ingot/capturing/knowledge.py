"""What the traces of one capture share: constants, and what earlier traces found out."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from .ir import Constant, Dependence, Location, Value
from .snapshot import Snapshot


def dense_copy(tensor: torch.Tensor) -> torch.Tensor:
    """A plain contiguous tensor with the same elements."""
    plain = tensor.detach().as_subclass(torch.Tensor).resolve_conj().resolve_neg()
    return plain.clone(memory_format=torch.contiguous_format)


def tensor_bytes(tensor: torch.Tensor) -> memoryview:
    """The bytes of a contiguous tensor."""
    flat = tensor.as_strided((tensor.numel(),), (1,))
    return flat.view(torch.uint8).numpy().data


@dataclass
class Knowledge:
    """A trace that adds to `facts` was made on a wrong assumption, and is made again."""

    snapshot: Snapshot
    constants: dict[Any, Constant] = field(default_factory=dict)
    # Attributes that the model rebinds and later reads, by path.
    rebound: dict[str, torch.Tensor] = field(default_factory=dict)
    assigned: dict[str, None] = field(default_factory=dict)  # paths given a tensor like their own
    read: set[Constant] = field(default_factory=set)
    longest_trace: int = 0
    # If the first call leaves the module different from how it found it: whether it has been made.
    started: torch.Tensor | None = None
    # Globals of the Python modules whose int(), len() and so on should keep numbers traced.
    namespaces: dict[int, dict[str, Any]] = field(default_factory=dict)
    is_literal: bool = False  # gives the model no stand-ins, at the price of more guards
    used_stand_ins: bool = False
    facts: int = 0
    largest: dict[tuple[str, int], int] = field(default_factory=dict)  # size from data, by line
    leftovers: Any = field(default_factory=WeakIdKeyDictionary)  # made from an earlier input
    operators: frozenset[str] | None = None  # those that the compiler has, if known
    _names: set[str] = field(default_factory=set)
    _alive: list[torch.Tensor] = field(default_factory=list)

    def constant(self, tensor: torch.Tensor, name: str | None = None) -> Constant:
        """The constant for a tensor of the model's."""
        if id(tensor) not in self.constants:
            name = name or self.snapshot.names.get(id(tensor))
            self._alive.append(tensor)
            self.constants[id(tensor)] = self._new(name or "tensor", tensor)
        return self.constants[id(tensor)]

    def literal(self, tensor: torch.Tensor) -> Constant:
        """The constant for torch.tensor(data), which is a new object in every trace."""
        digest = hashlib.sha256(tensor_bytes(dense_copy(tensor))).digest()
        key = (tensor.dtype, tuple(tensor.shape), tensor.stride(), digest)
        if key not in self.constants:
            self.constants[key] = self._new("literal", tensor)
        return self.constants[key]

    def has_unnamed_constants(self) -> bool:
        """Such a tensor may have been computed from an input where capture could not see it."""
        return any(key not in self.snapshot.names for key in self.constants)

    def make_state(self, constant: Constant) -> None:
        if constant.value.dependence != Dependence.DATA:
            constant.value.dependence = Dependence.DATA
            self.facts += 1

    def compiler_has(self, operator: Any) -> bool:
        """Whether a row of the operator table serves it. True if the table is not known."""
        name = str(operator.overloadpacket)
        forms = {str(operator), name, name.rstrip("_"), name.removesuffix("_copy")}
        return self.operators is None or not self.operators.isdisjoint(forms)

    def observe(self, location: Location | None, size: int) -> None:
        line = location[:2] if location else ("", 0)
        self.largest[line] = max(self.largest.get(line, 0), abs(size))

    def _new(self, stem: str, tensor: torch.Tensor) -> Constant:
        name = stem if stem not in self._names else f"{stem}#{len(self._names)}"
        self._names.add(name)
        value = Value((tensor.dtype, tensor.dim()), axis_order=axis_order(tensor), text=name)
        return Constant(name, dense_copy(tensor), tensor.stride(), value)


def axis_order(tensor: torch.Tensor) -> tuple[int, ...]:
    """The axes from the largest stride to the smallest."""
    strides = tensor.stride()
    return tuple(sorted(range(len(strides)), key=lambda axis: -strides[axis]))
