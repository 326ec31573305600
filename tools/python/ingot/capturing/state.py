"""What one call leaves for the next.

The end of a call is a moment like any other. Each form that it can have is traced on its own, and
the leaves that differ within a form are loaded as a call begins and stored as it ends.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import torch

from ..errors import CaptureError
from . import variables
from .baseline import Baseline, Journal, Saved
from .flow import Flow, Return
from .ir import LOAD, STORE, Constant, Node, Value
from .knowledge import Knowledge
from .moments import Moment, View
from .sequences import plain_number
from .variables import BETWEEN_CALLS, Template, Variable

_MOST_FORMS = 32
_MOST_FORCED_FORMS = 8  # that no input is known to lead to
_SELECTOR = "form"


@dataclass(eq=False)
class Start:
    """The model as some call left it."""

    form: Form
    is_natural: bool = True
    saved: list[Saved] = field(default_factory=list)
    contents: Journal = field(default_factory=Journal)

    def restore(self, baseline: Baseline) -> None:
        baseline.restore()
        for saved in self.saved:
            saved.restore()
        self.contents.undo()


@dataclass(eq=False)
class Form:
    moments: list[Moment] = field(default_factory=list)
    template: Template = field(default_factory=lambda: Template(BETWEEN_CALLS, {}, [], {}))
    flows: dict[str, Flow] = field(default_factory=dict)  # by entry
    examples: list[Any] = field(default_factory=list)  # a real value for each parameter
    start: Start = field(init=False)

    def __post_init__(self) -> None:
        self.start = Start(self)


class States:
    """The forms that have been found. The first is the model's own, before any call."""

    def __init__(self, knowledge: Knowledge) -> None:
        self.knowledge = knowledge
        self.forms = [Form()]
        self._names: dict[tuple[int, Any], str] = {}
        self._largest: dict[str, int] = {}
        self._initial: dict[Any, Constant] = {}

    def name(self, variable: Variable) -> str:
        key = variable.paths[0], variable.kind
        if key not in self._names:
            stem = self.knowledge.paths.name(key[0]) or "state"
            is_taken = stem == _SELECTOR or stem in self._names.values()
            self._names[key] = f"{stem}#{len(self._names)}" if is_taken else stem
        return self._names[key]

    def enter(self, form: Form, view: View) -> list[Value]:
        """Makes variables of the state that a call starts with."""
        if not form.moments:
            form.moments.append(view.look([]).moment)
            return []
        if not form.template.variables:
            return []
        names = [self.name(variable) for variable in form.template.parameters]
        bound = variables.bind(form.template, view.look([], knows_leaves=False), names)
        form.examples = form.examples or [
            item.clone() if torch.is_tensor(item) else item for _, item in bound
        ]
        return [value for value, _ in bound]

    def leave(self, view: View, is_natural: bool) -> Start | None:
        """Where the next call would start. None if a forced path should stay a guard."""
        moment, first = view.moment, self.forms[0]
        is_known = any(variable.is_dynamic for variable in first.template.variables)
        if (
            not is_natural
            and not is_known
            and len(self.forms) == 1
            and variables.enlarges_a_table(first.moments[0], moment)
        ):
            return None
        for form in self.forms:
            if form.moments[0].form == moment.form and (
                template := variables.unify([*form.moments, moment], BETWEEN_CALLS, self.knowledge)
            ):
                is_new = template != form.template
                break
        else:
            if (
                not is_natural
                and sum(not f.start.is_natural for f in self.forms) >= _MOST_FORCED_FORMS
            ):
                return None
            template = variables.unify([moment], BETWEEN_CALLS, self.knowledge)
            if template is None or len(self.forms) == _MOST_FORMS:
                raise self._endless(moment)
            self.forms.append(form := Form())
            form.start.is_natural, is_new = False, True
        start = Start(form, is_natural, view.saved(), self.knowledge.baseline.journal.now())
        if is_new:
            form.moments, form.template = [*form.moments, moment], template
            form.flows, form.examples = {}, []
        if not form.start.is_natural and (is_natural or (is_new and len(form.moments) == 1)):
            form.start, form.flows = start, {}
        leaves = variables.leaves_of(moment, template.grown) or {}
        for variable in template.parameters:
            size = _size_of(view, variable, leaves)
            self._largest[self.name(variable)] = max(
                self._largest.get(self.name(variable), 0), size
            )
        return start

    def _endless(self, moment: Moment) -> CaptureError:
        last = self.forms[-1].moments[-1]
        paths = sorted(p for p in moment.form if last.form.get(p, ()) != moment.form[p])
        paths += [
            p
            for p, leaf in moment.leaves.items()
            if not leaf.can_change and isinstance(leaf.item, Value)
        ]
        paths += [
            p
            for p, rows in moment.lists.items()
            if p not in last.lists or len(rows.items) != len(last.lists[p].items)
        ]
        paths += [
            p
            for p, leaf in moment.leaves.items()
            if p not in last.leaves or leaf.identity != last.leaves[p].identity
        ]
        name = self.knowledge.paths.name(paths[0]) if paths else ""
        return CaptureError(
            f"{name or 'the model'} changes from call to call in a way that cannot be carried; "
            "state can be tensors, numbers, and lists of those that grow or shrink at their ends"
        )

    def reachable(self) -> list[Form]:
        found = [self.forms[0]]
        for form in found if len(self.forms) > 1 else ():
            for flow in form.flows.values():
                ends = (s.exit for s in flow.shape().order if isinstance(s.exit, Return))
                found += dict.fromkeys(end.form for end in ends if end.form not in found)
        return found

    def selector(self) -> Node:
        """Loads the number of the form that a call starts in."""
        return Node(LOAD, None, {"name": _SELECTOR, "initial": 0}, [Value((int,))])

    def loads(self, form: Form, values: list[Value]) -> list[Node]:
        nodes = []
        for variable, value in zip(form.template.parameters, values, strict=True):
            name = self.name(variable)
            node = Node(LOAD, None, {"name": name, "initial": self._first(variable, form)}, [value])
            node.observed = (
                self._largest.get(name) if variable.is_dynamic or variable.kind == (int,) else None
            )
            nodes.append(node)
        return nodes

    def _first(self, variable: Variable, form: Form) -> Any:
        """The value after a reset. It is never read if the first form has no such variable."""
        name, first = self.name(variable), self.forms[0]
        names = [self.name(other) for other in first.template.parameters]
        if name in names:
            example = first.examples[names.index(name)]
            leaf = first.moments[0].leaves.get(variable.paths[0])
            if leaf and torch.is_tensor(leaf.item):
                return self.knowledge.constant(leaf.item).value
        else:
            example = form.examples[form.template.parameters.index(variable)]
            example = torch.zeros_like(example) if torch.is_tensor(example) else type(example)()
        if not torch.is_tensor(example):
            return example
        key = name, name in names, tuple(example.shape) if name in names else None
        if key not in self._initial:
            self._initial[key] = self.knowledge.constants[object()] = self.knowledge.new_constant(
                name, example
            )
        return self._initial[key].value

    def stores(self, end: Return, forms: list[Form]) -> list[Node]:
        nodes: list[Node] = []
        template = end.form.template
        items = variables.arguments(template, end.moment, self.knowledge, nodes)
        pairs = list(zip(map(self.name, template.parameters), items, strict=True))
        pairs += [(_SELECTOR, forms.index(end.form))] if len(forms) > 1 else []
        return nodes + [
            Node(STORE, None, {"name": name, "value": item}, []) for name, item in pairs
        ]

    def check_aliases(self, used: set[Value], loaded: set[str]) -> None:
        """Each variable is kept as a copy, so a write must not be meant to show through another."""
        knowledge = self.knowledge
        for form in self.reachable():
            ends = (
                s.exit
                for f in self.reachable()
                for flow in f.flows.values()
                for s in flow.shape().order
            )
            moments = form.moments + [
                end.moment for end in ends if isinstance(end, Return) and end.form is form
            ]
            tables = [variables.leaves_of(moment, form.template.grown) or {} for moment in moments]
            for variable in form.template.parameters:
                name = self.name(variable)
                others: dict[Any, str] = {
                    self.name(v): self.name(v)
                    for v in form.template.parameters
                    if variable.shares.intersection(v.paths) and self.name(v) in loaded
                }
                for origin in {
                    origin for table in tables for origin in table[variable.paths[0]].origins
                }:
                    if (constant := knowledge.constants.get(origin)) and constant.value in used:
                        others[origin] = constant.name
                for origin, other in others.items() if name in loaded else ():
                    if name in knowledge.written or origin in knowledge.written:
                        raise CaptureError(
                            f"{name} and {other} may share memory between calls, and the model "
                            "writes to one of them; clone the tensor that is kept"
                        )


def _size_of(view: View, variable: Variable, leaves: dict[int, Any]) -> int:
    """The largest size in a piece of state, from which its bound may have to be guessed."""
    leaf = leaves[variable.paths[0]]
    if isinstance(leaf.item, variables.Stacked):
        base = (
            []
            if leaf.item.base is None
            else [
                max(len(view.items[p]) for rows in view.moment.lists.values() for p in rows.columns)
            ]
        )
        return sum(base) + len(leaf.item.items)
    if variable.kind == (int,):
        return abs(int(plain_number(view.items[variable.paths[0]])))
    return max(leaf.shape, default=0)
