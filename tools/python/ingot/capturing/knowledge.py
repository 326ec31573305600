"""What the runs of one capture share: constants, and what earlier runs found out."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from .baseline import Baseline
from .flow import Number, Question
from .ir import Constant, Dependence, Location, Slot, Value
from .memo import Memo
from .paths import Paths
from .schemas import schema_of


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
    """A run that adds to `facts` shows that earlier ones were made on a wrong assumption."""

    baseline: Baseline
    operators: frozenset[str] | None = None  # those that the compiler has, if known
    memo: Memo = field(default_factory=Memo)
    facts: int = 0
    constants: dict[Any, Constant] = field(default_factory=dict)
    written: set[Any] = field(default_factory=set)  # the origins of memory that is written in place
    unpacked: dict[int, Any] = field(default_factory=dict)  # the parts of quantized weights
    paths: Paths = field(default_factory=Paths)
    formulas: dict[Any, int] = field(default_factory=dict)
    codes: dict[int, tuple[bool, Any]] = field(default_factory=dict)  # seen, and whether watched

    identity_tests: set[int] = field(default_factory=set)  # the codes that use `is`

    forks: set[int] = field(default_factory=set)  # the sites of questions with several answers
    answers: dict[int, dict[Number, None]] = field(
        default_factory=dict
    )  # that inputs gave, by site
    loops: dict[int, set[int]] = field(default_factory=dict)  # the heads to roll, by code
    demoted: set[Slot] = field(default_factory=set)  # leaves that cannot be variables
    pinned_keys: set[int] = field(default_factory=set)  # sites that hash a size, and are no cache
    fallible: set[Any] = field(default_factory=set)  # operators whose failure was caught
    recipes: dict[Any, Any] = field(default_factory=dict)  # how each cache's entries are computed
    # The globals of Python modules, and the names in them that get stand-ins.
    namespaces: dict[int, tuple[dict[str, Any], set[str]]] = field(default_factory=dict)
    rolls_loops: bool = True
    grows_lists: bool = True
    is_literal: bool = False  # gives the model no stand-ins, at the price of more guards
    used_stand_ins: bool = False
    may_draw: bool = False  # some code names Python's or NumPy's random numbers
    examples_draw: bool = False

    longest_run: int = 0  # of those that inputs take, in calls
    deepest_stack: int = 0  # at a fork in such a run, in frames
    most_visits: int = 0  # of one fork in such a run
    passes: dict[Any, int] = field(default_factory=dict)  # the most in such a run, by loop
    largest: dict[tuple[str, int], int] = field(default_factory=dict)  # size from data, by line
    leftovers: Any = field(default_factory=WeakIdKeyDictionary)  # made from an earlier input
    _names: set[str] = field(default_factory=set)

    def constant(self, tensor: torch.Tensor) -> Constant:
        """The constant for a tensor of the model's."""
        if id(tensor) not in self.constants:
            self.baseline.keep(tensor)
            name = self.baseline.names.get(id(tensor)) or "tensor"
            constant = self.constants[id(tensor)] = self.new_constant(name, tensor)
            if id(tensor) in self.written:
                constant.value.dependence = Dependence.DATA
        return self.constants[id(tensor)]

    def literal(self, tensor: torch.Tensor) -> Constant:
        """The constant for torch.tensor(data), which is a new object in every trace."""
        digest = hashlib.sha256(tensor_bytes(dense_copy(tensor))).digest()
        key = (tensor.dtype, tuple(tensor.shape), tensor.stride(), digest)
        if key not in self.constants:
            self.constants[key] = self.new_constant("literal", tensor)
        return self.constants[key]

    def note_write(self, origins: frozenset[Any]) -> bool:
        """Whether that makes state of a tensor that passed for a constant."""
        self.written |= origins
        values = [self.constants[origin].value for origin in origins if origin in self.constants]
        was_constant = any(not value.dependence for value in values)
        for value in values:
            value.dependence = Dependence.DATA
        return was_constant

    def note_answer(self, question: Question, visits: int) -> None:
        self.most_visits = max(self.most_visits, visits)
        if question.value.is_read or visits == 1:  # Each layer of a model has sizes of its own.
            self.answers.setdefault(question.site, {})[question.answer] = None

    def compiler_has(self, operator: Any) -> bool:
        """Whether a row of the operator table serves it. True if the table is not known."""
        full_name = schema_of(operator).full_name
        name = full_name.rpartition(".")[0]
        forms = {full_name, name, name.rstrip("_"), name.removesuffix("_copy")}
        return self.operators is None or not self.operators.isdisjoint(forms)

    def observe(self, location: Location | None, size: int) -> None:
        line = location[:2] if location else ("", 0)
        self.largest[line] = max(self.largest.get(line, 0), abs(size))

    def new_constant(self, stem: str, tensor: torch.Tensor) -> Constant:
        name = stem if stem not in self._names else f"{stem}#{len(self._names)}"
        self._names.add(name)
        value = Value((tensor.dtype, tensor.dim()), text=name)
        return Constant(name, dense_copy(tensor), tensor.stride(), value)
