"""Makes variables of the leaves in which moments of one form differ.

That one step joins the sides of a branch, closes a loop, and finds the state between calls. A run
that passes such a place goes on with the variables in place of its own leaves, so all that it does
afterwards holds for every moment that fits.
"""

from __future__ import annotations

import dataclasses
import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import torch

from .ir import Dependence, Memory, Node, Slot, Value
from .moments import Leaf, Moment, Rows, View
from .sequences import Growing, plain_number
from .symbolic import Origin, numpy_type, retyped, wrap
from .text import NUMBER_TYPES

if TYPE_CHECKING:
    from .knowledge import Knowledge

# Places that are in no flow.
BETWEEN_CALLS = "between calls"
LISTED = "tolist"
_LARGE_TABLE = 1024  # elements
aten: Any = torch.ops.aten


@dataclass(frozen=True)
class Variable:
    """Some leaves that are one and the same in each moment, and what holds of them in all."""

    paths: tuple[int, ...]
    kind: tuple[Any, ...]
    is_kept: bool = False  # always the same tensor, but not known to have the same contents
    is_dynamic: bool = False
    origins: frozenset[Any] = frozenset()
    fragile: frozenset[Slot] = frozenset()
    shares: frozenset[int] = frozenset()  # other leaves that are in its memory at times
    sources: frozenset[Slot] | None = field(default=None, compare=False)


@dataclass
class Template:
    """What some moments have in common."""

    place: Any
    grown: dict[int, tuple[int, ...]]  # the lists whose length varies, and their columns' paths
    variables: list[Variable]
    truths: dict[int, bool]  # of bools that differ only in how each path came to know them

    @property
    def parameters(self) -> list[Variable]:
        return [variable for variable in self.variables if not variable.is_kept]


@dataclass(frozen=True)
class Stacked:
    """One column of a list, as it is passed on: the rows that were a tensor, and then the rest."""

    base: Any
    items: tuple[Any, ...]
    kind: tuple[Any, ...]  # of the tensor
    limit: int | None
    shape: tuple[int, ...] = ()  # of an item, if there is none at all


def stacked_kind(kind: tuple[Any, ...]) -> tuple[Any, ...]:
    return (kind[0], kind[1] + 1) if len(kind) > 1 else (NUMBER_TYPES[kind[0]], 1)


def _column(moment: Moment, rows: Rows, k: int) -> Leaf | None:
    """None if its items differ in shape."""
    base = moment.leaves[rows.columns[k]] if rows.columns else None
    items = [moment.leaves[item[k]] for item in rows.items]
    shapes = {item.shape for item in items} | ({base.shape[1:]} if base else set())
    parts = [base, *items] if base else items
    if len(shapes) > 1:
        return None
    kind = base.kind if base else stacked_kind(items[0].kind)
    return Leaf(
        kind,
        Stacked(base and base.item, tuple(item.item for item in items), kind, rows.limit),
        (k, *(part.identity for part in parts)),
        can_change=True,
        shape=shapes.pop(),
        is_dynamic=True,
        origins=frozenset().union(*(part.origins for part in parts)),
        shares=frozenset().union(*(part.shares for part in parts)),
    )


def leaves_of(moment: Moment, grown: dict[int, tuple[int, ...]]) -> dict[int, Leaf] | None:
    """With a leaf for each column of the lists that grow, in place of their items."""
    leaves, renamed = dict(moment.leaves), {}
    for path, columns in grown.items():
        rows = moment.lists[path]
        for k, column in enumerate(columns):
            leaf = _column(moment, rows, k)
            if leaf is None or not rows.can_grow:
                return None
            for part in [*rows.columns[k : k + 1], *(item[k] for item in rows.items)]:
                del leaves[part]
                renamed[part] = column
            leaves[column] = leaf
    for path, leaf in leaves.items() if renamed else ():
        if not leaf.shares.isdisjoint(renamed):
            shares = frozenset(renamed.get(other, other) for other in leaf.shares)
            leaves[path] = dataclasses.replace(leaf, shares=shares)
    return leaves


def unify(moments: list[Moment], place: Any, knowledge: Knowledge) -> Template | None:
    """None if they differ in something that cannot be a variable. Their forms must be equal."""
    grown = {}
    for path, rows in moments[0].lists.items():
        lengths = {(len(m.lists[path].columns), len(m.lists[path].items)) for m in moments}
        if len(lengths) > 1 or (rows.columns and place == BETWEEN_CALLS):
            if (place, path) in knowledge.demoted or not knowledge.grows_lists:
                return None
            width = len(rows.columns or rows.items[0])
            grown[path] = tuple(knowledge.paths.below(path, ("column", k)) for k in range(width))
    tables = [table for moment in moments if (table := leaves_of(moment, grown)) is not None]
    if len(tables) < len(moments):
        return None
    columns = {column: path for path, paths in grown.items() for column in paths}
    groups: dict[Any, list[int]] = defaultdict(list)
    truths = {}
    for path, first in tables[0].items():
        known = tuple(table[path].identity for table in tables)
        if first.truth is not None and place != BETWEEN_CALLS and len(set(known)) > 1:
            if all(t[path].truth is first.truth and t[path].can_change for t in tables):
                truths[path] = first.truth
                continue
        is_stale = place == BETWEEN_CALLS and isinstance(first.item, Value)
        if is_stale or path in columns or known.count(known[0]) < len(known):
            is_own = path in columns or all(isinstance(item, str) for item in known)
            groups[known, path if is_own else None].append(path)
    variables = []
    for paths in groups.values():
        leaves = [table[path] for table in tables for path in paths]
        slots = frozenset((place, columns.get(path, path)) for path in paths)
        variable = _variable(paths, leaves, slots)
        if variable.is_kept and place == BETWEEN_CALLS:  # A constant that is written is state.
            continue
        if variable.paths[0] in columns and len({leaf.shape for leaf in leaves}) > 1:
            return None
        if not variable.is_kept and not all(leaf.can_change for leaf in leaves):
            return None
        if variable.sources or (_is_shared(variable) and variable.paths[0] not in columns):
            if not knowledge.demoted.isdisjoint(slots):
                return None
        if variable.paths[0] in columns or (_is_shared(variable) and place != BETWEEN_CALLS):
            variable = dataclasses.replace(variable, fragile=variable.fragile | slots)
        variables.append(variable)
    return Template(place, grown, sorted(variables, key=lambda variable: variable.paths), truths)


def enlarges_a_table(before: Moment, after: Moment) -> bool:
    """Models rebuild a table of positions for longer inputs than it was made for. Serving that
    would move the table from flash to RAM, so it takes an example."""
    pairs = ((leaf, after.leaves.get(path, leaf)) for path, leaf in before.leaves.items())
    tables = (
        pair for pair in pairs if torch.is_tensor(pair[0].item) and isinstance(pair[1].item, Value)
    )
    return any(
        math.prod(old.shape) >= _LARGE_TABLE and old.shape != new.shape for old, new in tables
    )


def _is_shared(variable: Variable) -> bool:
    """Whether a write to it may be seen through something else."""
    outside = any(not isinstance(origin, str) for origin in variable.origins)
    return not variable.is_kept and (bool(variable.shares) or outside)


def _variable(paths: list[int], leaves: list[Leaf], slots: frozenset[Slot]) -> Variable:
    first = leaves[0]
    if len(first.kind) == 1:
        sources: list[Any] = [leaf.item.sources for leaf in leaves if isinstance(leaf.item, Value)]
        found = None if None in sources else slots.union(*sources)
        return Variable(tuple(sorted(paths)), first.kind, sources=found)
    is_call = next(iter(slots))[0] == BETWEEN_CALLS
    is_kept = all(leaf.item is first.item for leaf in leaves) and not isinstance(
        first.item, Stacked
    )
    return Variable(
        tuple(sorted(paths)),
        first.kind,
        is_kept and not (is_call and isinstance(first.item, Value)),
        any(x.is_dynamic or (x.shape, x.strides) != (first.shape, first.strides) for x in leaves),
        frozenset().union(*(leaf.origins for leaf in leaves if not is_call)),
        frozenset().union(*(leaf.fragile for leaf in leaves)),
        frozenset().union(*(leaf.shares for leaf in leaves)).difference(paths),
    )


def arguments(
    template: Template, moment: Moment, knowledge: Knowledge, nodes: list[Node]
) -> list[Any]:
    """What a moment gives for each parameter. Adds any calls that this takes to `nodes`."""
    leaves = leaves_of(moment, template.grown)
    assert leaves is not None
    return [argument(leaves[v.paths[0]].item, knowledge, nodes) for v in template.parameters]


def argument(item: Any, knowledge: Knowledge, nodes: list[Node]) -> Any:
    if isinstance(item, torch.Tensor):
        return knowledge.constant(item).value
    if not isinstance(item, Stacked):
        return item
    dtype, rank = item.kind

    def call(operator: Any, rank: int, **named: Any) -> Value:
        result = Value((dtype, rank), Dependence.DATA, Dependence.DATA)
        nodes.append(Node(str(operator), operator, named, [result]))
        return result

    rows = [] if item.base is None else [argument(item.base, knowledge, nodes)]
    for part in (argument(part, knowledge, nodes) for part in item.items):
        if not isinstance(part, Value) or not part.is_tensor:
            part = call(aten.scalar_tensor.default, 0, s=part, dtype=dtype)
        rows.append(call(aten.unsqueeze.default, rank, self=part, dim=0))
    if not item.items:
        return (
            rows[0] if rows else call(aten.zeros.default, rank, size=[0, *item.shape], dtype=dtype)
        )
    whole = call(aten.cat.default, rank, tensors=rows)
    return (
        call(aten.slice.Tensor, rank, self=whole, dim=0, start=-item.limit) if item.limit else whole
    )


def _real_column(view: View, rows: Rows, k: int, dtype: torch.dtype) -> torch.Tensor:
    parts = [view.items[path] for path in rows.columns[k : k + 1]]
    parts += [
        torch.as_tensor(plain_number(view.items[item[k]]), dtype=dtype)[None] for item in rows.items
    ]
    return torch.cat(parts)[-rows.limit if rows.limit else 0 :]


def bind(template: Template, view: View, names: list[Any] | None = None) -> list[tuple[Value, Any]]:
    """Puts the variables in place of the leaves, and gives each parameter's new value and real one.

    Between calls each is a copy, whose origin is the item of `names`. Must be called unobserved.
    """
    recorder, moment = view.recorder, view.moment
    columns: dict[int, torch.Tensor] = {}
    for path, paths in template.grown.items():
        kinds = map(stacked_kind, moment.form[path][2][1])
        for k, (column, kind) in enumerate(zip(paths, kinds, strict=True)):
            columns[column] = _real_column(view, moment.lists[path], k, kind[0])
    reals = {path: item for path, item in view.items.items() if path in moment.leaves} | columns
    changed = [v for v in template.variables if len(v.kind) > 1]
    if names is not None:
        for variable in changed:
            if id(reals[variable.paths[0]]) in view.baseline.names:  # Eager writes the real one.
                view.baseline.journal.save(reals[variable.paths[0]])
            reals[variable.paths[0]] = reals[variable.paths[0]].clone()
    else:
        recorder.forget_numbers(keeping=[x for x in reals.values() if isinstance(x, torch.Tensor)])
    for path, truth in template.truths.items():
        view.put(path, truth)
    values: list[tuple[Value, Any]] = []
    for variable in template.variables:
        item = reals[variable.paths[0]]
        if len(variable.kind) > 1:
            sharers = [reals[path] for path in variable.shares if names is None]
            memory = recorder.unite([item, *sharers])
            _forget_contents(memory, variable, (template.place, recorder.route.position()))
            memory.origins |= {names[len(values)]} if names else set()
            if variable.is_kept:
                continue
            item = item.detach()
            shape = Dependence.DATA if variable.is_dynamic else Dependence.NOTHING
            value = recorder.bind(item, Dependence.DATA, shape)
            values.append((value, item))
        else:
            name = recorder.knowledge.paths.name(variable.paths[0])
            value = recorder.new_value(variable.kind, Dependence.DATA, text=name or "...")
            value.is_read, value.sources = True, variable.sources
            values.append((value, plain_number(item)))
            item = retyped(wrap(Origin(plain_number(item), value, recorder)), numpy_type(item))
        for path in variable.paths:
            if path in columns:
                columns[path] = item
            else:
                view.put(path, item)
    for path, paths in template.grown.items():
        plain, limit, form = moment.form[path]
        slots = frozenset({(template.place, path)})
        fields = {"columns": [columns[column] for column in paths], "form": form, "slots": slots}
        growing = Growing.make(plain, limit, recorder=recorder, **fields)
        for reference in (path, *view.references[path]):
            view.put(reference, growing)
    return values


def _forget_contents(memory: Memory, variable: Variable, moment: Any) -> None:
    memory.written, memory.last_write, memory.number = Dependence.DATA, moment, None
    memory.origins |= variable.origins
    memory.fragile |= variable.fragile
