"""Iterators and lists whose position and length are traced numbers.

Python's own keep those in C, where they can be compared but cannot become variables. These behave
alike, and take their place in a loop that is to stay a loop.
"""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import torch

from .. import private
from . import holdings, stack
from .ir import Slot
from .stops import Stop
from .symbolic import as_int, compute, forced, is_traced, real

if TYPE_CHECKING:
    from .recorder import Recorder

FEWEST_TO_ROLL = 9  # passes. A shorter fixed loop stays unrolled, with constant indices.


class Counter:
    """Counts from `at` towards `stop`. With a source, it gives that one's item at each count."""

    def __init__(self, at: Any, stop: Any, step: int = 1, source: Any = None) -> None:
        self.at, self.stop, self.step, self.source = at, stop, step, source
        self.is_rolled = False  # Until then, its position is part of the form of a moment.

    def __iter__(self) -> Counter:
        return self

    def __next__(self) -> Any:
        if isinstance(self.source, Growing):
            is_more = self.at < self.source.count_of_items()
        elif self.stop is None:
            is_more = True
        else:
            if not stack.is_looping():  # C code takes the items, so their number cannot vary.
                self.stop = forced(self.stop)
            is_more = self.at < self.stop if self.step > 0 else self.at > self.stop
        if not is_more:
            raise StopIteration
        at, self.at = self.at, self.at + self.step
        return at if self.source is None else self.source[at]

    def is_long(self) -> bool:
        if self.is_rolled or isinstance(self.source, Growing) or self.stop is None:
            return True
        if is_traced(self.stop) or is_traced(self.at):
            return True
        return len(range(real(self.at), real(self.stop), self.step)) >= FEWEST_TO_ROLL


class Enumerated:
    def __init__(self, items: Iterator[Any], at: Any) -> None:
        self.items, self.at = items, at

    def __iter__(self) -> Enumerated:
        return self

    def __next__(self) -> Any:
        pair = self.at, next(self.items)
        self.at = self.at + 1
        return pair


class Span(Sequence[Any]):
    """range(), with an end that is traced."""

    def __init__(self, start: Any, stop: Any, step: int) -> None:
        self.start, self.stop, self.step = start, stop, step

    def count_of_items(self) -> Any:
        return compute("torch.sym_max", -((self.start - self.stop) // self.step), 0)

    def __iter__(self) -> Counter:
        return Counter(self.start, self.stop, self.step)

    def __reversed__(self) -> Counter:
        last = self.start + (self.count_of_items() - 1) * self.step
        return Counter(last, self.start - (1 if self.step > 0 else -1), -self.step)

    def __len__(self) -> int:
        return int(self.count_of_items())

    def __getitem__(self, index: Any) -> Any:
        return range(self.start, self.stop, self.step)[index]

    def __eq__(self, other: object) -> bool:
        return bool(other == self[:])

    def __hash__(self) -> int:
        return hash(self[:])


class Pieces:
    """What unbind() or split() would give, one at a time."""

    def __init__(self, tensor: torch.Tensor, axis: int, size: Any = None) -> None:
        self.tensor, self.axis, self.size = tensor, axis, size

    def __getitem__(self, at: Any) -> torch.Tensor:
        if self.size is None:
            return self.tensor.select(self.axis, at)
        piece: torch.Tensor = torch.ops.aten.slice.Tensor(
            self.tensor, self.axis, at, at + self.size
        )
        return piece

    def __iter__(self) -> Counter:
        length = self.tensor.size(self.axis)
        if self.size is None:
            return Counter(0, length, source=self)
        return Counter(0, compute("torch.sym_max", length, 1), int(self.size), self)

    def __reversed__(self) -> Counter:
        forwards = iter(self)
        last = (forwards.stop - 1) // forwards.step * forwards.step
        return Counter(last, -1, -forwards.step, self)


def _parts(iterator: Any) -> tuple[Any, ...] | None:
    """The iterators that this one draws on, if it only passes their items on."""
    if isinstance(iterator, Enumerated):
        return (iterator.items,)
    if type(iterator) is enumerate:
        return tuple(holdings.recipe_of(iterator)[1][:1])
    return tuple(holdings.recipe_of(iterator)[1]) if type(iterator) is zip else None


def _counter_for(iterator: Any) -> Counter | None:
    if isinstance(iterator, Counter):
        return iterator
    if type(iterator) is type(iter(range(0))):
        _, (whole,), done = holdings.recipe_of(iterator)
        rest = whole[done or 0 :]
        return Counter(rest.start, rest.stop, rest.step)
    if count := holdings.count_arguments(iterator):
        return Counter(count[0], None, count[1])
    return None


def can_roll(iterator: Any) -> bool:
    """Whether its position can be a variable, and it has enough passes left for that to pay."""
    if (parts := _parts(iterator)) is not None:
        return bool(parts) and all(map(can_roll, parts))
    counter = _counter_for(iterator)
    return counter is not None and counter.is_long()


def rolled(iterator: Any) -> Any:
    """An iterator that goes on as this one would. can_roll() must hold."""
    parts = _parts(iterator)
    if parts is None:
        counter = _counter_for(iterator)
        assert counter
        counter.is_rolled = True
        return counter
    if isinstance(iterator, Enumerated):
        return iterator
    recipe = holdings.recipe_of(iterator)
    if type(iterator) is enumerate:
        return Enumerated(rolled(parts[0]), recipe[1][1])
    return zip(*map(rolled, parts), strict=len(recipe) > 2)


class Growing:
    """A list, tuple or deque whose first items are the rows of a tensor.

    The rest are stored as usual, so appending needs no help, even from a comprehension. An item is
    a tensor, a number or a tuple of those, and `columns` has a tensor for each of its parts.
    """

    plain: Any  # the built-in type
    columns: list[torch.Tensor]
    form: tuple[bool, tuple[Any, ...]]  # whether an item is a tuple, and the kind of each part
    slots: frozenset[Slot]
    recorder: Recorder

    @staticmethod
    def make(plain: type, limit: int | None, tail: Any = (), **fields: Any) -> Any:
        kinds: dict[type, Any] = {list: GrowingList, tuple: GrowingTuple}
        made = kinds[plain](tail) if plain in kinds else GrowingDeque(tail, limit)
        vars(made).update(fields)
        return made

    def like(self, plain: type, tail: Any, columns: list[torch.Tensor] | None = None) -> Any:
        fields = vars(self) | {"columns": list(columns or self.columns)}
        return Growing.make(plain, self.limit() if plain is deque else None, tail, **fields)

    def converted(self, plain: type) -> Any:
        if self.limit() is None:
            return self.like(plain, self.tail())
        return self.like(plain, (), self.stacked())

    def limit(self) -> int | None:
        return getattr(self, "maxlen", None)

    def tail(self) -> list[Any]:
        return list(self.plain.__iter__(self))

    def give_up(self, *_: Any, **__: Any) -> Any:
        """The model does something that needs a real list, so it gets one on the next run."""
        if self.recorder.route.is_dry:  # The next run may not come here.
            self.recorder.route.end(Stop())
        self.recorder.route.demote(self.slots)
        raise self.recorder.refuse("a list whose length varies cannot be used in this way")

    def count_of_items(self) -> Any:
        count = self.columns[0].size(0) + len(self.tail())
        return count if self.limit() is None else compute("torch.sym_min", count, self.limit())

    def stacked(self) -> list[torch.Tensor]:
        """The columns, with all the items."""
        is_tuple, kinds = self.form
        rows = [item if is_tuple and type(item) is tuple else (item,) for item in self.tail()]
        if not rows:
            return self.columns
        if any(tuple(map(kind_of_leaf, row)) != kinds for row in rows):
            self.give_up()
        columns = []
        for column, parts in zip(self.columns, zip(*rows, strict=True), strict=True):
            tensors = [
                x if isinstance(x, torch.Tensor) else torch.scalar_tensor(x, dtype=column.dtype)
                for x in parts
            ]
            if any(
                self.recorder.real_shape(x) != self.recorder.real_shape(column)[1:] for x in tensors
            ):
                self.give_up()
            whole = torch.cat([column, *(x.unsqueeze(0) for x in tensors)])
            columns.append(whole if self.limit() is None else whole[-(self.limit() or 0) :])
        return columns

    def _absorb(self) -> None:
        """From here on the items are copies, so they must not be written."""
        for item in self.tail():
            for part in item if type(item) is tuple else (item,):
                self.recorder.make_fragile(part, self.slots)
        self.columns = self.stacked()
        self.plain.clear(self)

    def __len__(self) -> int:
        stack.learn_namespace(self.recorder, "len")
        return int(self.count_of_items())

    def __bool__(self) -> bool:
        return bool(self.tail() or self.count_of_items() > 0)

    def __iter__(self) -> Iterator[Any]:
        if not stack.is_starting_a_loop():
            stack.learn_namespace(self.recorder, "list", "tuple", "sum", "any", "all", "max", "min")
            self.give_up()
        return Counter(0, None, source=self)

    def __reversed__(self) -> Iterator[Any]:
        backwards: Growing = self.like(self.plain, (), [rows.flip(0) for rows in self.stacked()])
        return iter(backwards)

    def __getitem__(self, index: Any) -> Any:
        tail = self.tail()
        if isinstance(index, slice):
            if real(index.step or 1) < 0:
                self.give_up()
            for item in tail:
                self.recorder.make_fragile(item, self.slots)
            return self.like(self.plain, (), [column[index] for column in self.stacked()])
        index = as_int(index.item() if isinstance(index, torch.Tensor) else index)
        if type(index) is int and -len(tail) <= index < 0:
            return tail[index]
        for item in tail:
            self.recorder.make_fragile(item, self.slots)
        parts = []
        for column, kind in zip(self.stacked(), self.form[1], strict=True):
            row = column.select(0, index)
            self.recorder.make_fragile(row, self.slots)
            parts.append(row if len(kind) > 1 else row.item())
        return tuple(parts) if self.form[0] else parts[0]

    def __add__(self, other: Any) -> Any:
        if type(other) is not self.plain:
            self.give_up()
        return self.like(self.plain, [*self.tail(), *other])

    def __radd__(self, other: Any) -> Any:
        if type(other) is not self.plain:
            self.give_up()
        front = self.like(self.plain, other, [column[:0] for column in self.columns])
        front.recorder.make_fragile(other, self.slots)
        pairs = zip(front.stacked(), self.columns, strict=True)
        return self.like(self.plain, self.tail(), [torch.cat(pair) for pair in pairs])

    def __contains__(self, item: Any) -> bool:
        if not self.has_numbers() or not isinstance(item, (int, float)):
            self.give_up()
        return bool((self.stacked()[0] == item).any())

    def has_numbers(self) -> bool:
        return not self.form[0] and len(self.form[1][0]) == 1

    def __copy__(self) -> Any:
        return self.like(self.plain, self.tail())

    def __repr__(self) -> str:
        return "[...]" if stack.is_reporting() else str(self.give_up())

    copy = __copy__
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = give_up
    __mul__ = __rmul__ = __imul__ = __setitem__ = __hash__ = __reduce_ex__ = give_up
    count = index = insert = remove = reverse = sort = rotate = appendleft = extendleft = give_up


class _Shrinking(Growing):
    def pop(self, index: Any = -1) -> Any:
        if type(index) is not int or index not in (0, -1):
            self.give_up()
        if index == -1 and self.tail() and self.limit() is None:
            return self.plain.pop(self)
        self._absorb()
        item = self[index]
        self.columns = [column[1:] if index == 0 else column[:-1] for column in self.columns]
        return item

    def clear(self) -> None:
        self.plain.clear(self)
        self.columns = [column[:0] for column in self.columns]

    def __delitem__(self, index: Any) -> None:
        if not isinstance(index, slice):
            self.pop(index)
        elif index.start in (None, 0) and index.step is None and index.stop is not None:
            self._absorb()
            self.columns = [column[index.stop :] for column in self.columns]
        else:
            self.give_up()

    def __iadd__(self, other: Any) -> Any:
        self.plain.extend(self, other)
        return self


class GrowingList(_Shrinking, list[Any]):  # type: ignore[misc]
    plain = list


class GrowingDeque(_Shrinking, deque[Any]):  # type: ignore[misc]
    plain = deque

    def popleft(self) -> Any:
        return self.pop(0)


class GrowingTuple(Growing, tuple[Any, ...]):
    plain = tuple


def kind_of_leaf(item: Any) -> tuple[Any, ...] | None:
    """The kind of value that a tensor or a number would be. None for anything else."""
    if isinstance(item, torch.Tensor):
        with private.without_function_modes():
            is_dense = item.layout == torch.strided and item.is_cpu and not item.is_quantized
            return (item.dtype, item.dim()) if is_dense else None
    number = plain_number(item)
    return (type(number),) if type(number) in (bool, float) or _fits(number) else None


def _fits(number: Any) -> bool:
    return type(number) is int and abs(number) < 2**63


def plain_number(item: Any) -> Any:
    """A traced number's value in this run, and a NumPy number as Python's."""
    return item.item() if type(item) in holdings.NUMPY_NUMBERS else real(item)


def joined(name: str, items: Growing, dim: Any = 0) -> torch.Tensor:
    """torch.stack(), cat() and their kin."""
    is_tuple, (kind, *_) = items.form
    if is_tuple or len(kind) == 1:
        items.give_up()
    (whole,), rank = items.stacked(), kind[1]
    private.check(whole.size(0) > 0)
    if name == "stack" or (name == "vstack" and rank == 1):
        whole = whole.movedim(0, dim)
    elif name in ("cat", "concat", "concatenate") and rank:
        axis = operator.index(dim) % rank
        whole = whole.movedim(0, axis).flatten(axis, axis + 1)
    else:
        items.give_up()
    return whole.clone(memory_format=torch.contiguous_format)
