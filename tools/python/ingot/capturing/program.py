"""Puts the flows of all forms and entry points together, as functions that can be printed."""

from __future__ import annotations

import json
import operator
from dataclasses import dataclass, field
from typing import Any

from ..errors import CaptureError
from . import results, variables
from .exploring import Explorer
from .factoring import factor
from .flow import Question, Return, Segment
from .guards import guard_nodes
from .ir import LOAD, Block, Constant, Node, Value, defined_in, reads, substituted, walk
from .nesting import END, Nesting, Way, Ways, branch
from .pruning import prune
from .results import Part
from .state import Form
from .stateless import is_stateless
from .text import Function
from .tracing import Tracer


@dataclass
class Options:
    is_draft: bool = False
    factors: bool = True
    dropped: set[Segment] = field(default_factory=set)  # forced paths that stay guards


@dataclass
class Recorded:
    """An entry point. Its block yields every leaf of `outcome`."""

    tracer: Tracer
    block: Block
    outcome: Part
    ports: list[int] = field(default_factory=list)  # the leaves that are outputs of the library
    passed: dict[int, int] = field(default_factory=dict)  # and those that are always one input

    def names(self) -> list[str]:
        """By their keys where they have any, else by their positions."""
        found = []
        for (group, *keys), _ in self.outcome.leaves():
            is_named = group == "updates" or (keys and isinstance(keys[0], str))
            found.append("_".join(map(str, keys if is_named else ["output", *keys])))
        return found


def assemble(explorer: Explorer, options: Options) -> list[Recorded]:
    forms = explorer.states.reachable()
    recorded = [_entry(explorer, tracer, forms, options) for tracer in explorer.tracers]
    blocks = [item.block for item in recorded]
    prune(blocks)
    if options.factors and not options.is_draft and len(forms) > 1:
        constants = {constant.value for constant in explorer.knowledge.constants.values()}
        for block in blocks:
            factor(block, constants)
        prune(blocks)
    nodes = [node for block in blocks for node in walk(block)]
    if not options.is_draft:
        used = {
            v
            for node in nodes
            if node.name != LOAD
            for x in node.arguments.values()
            if not isinstance(x, Block)
            for v in reads(x)
        }
        explorer.states.check_aliases(
            used, {node.arguments["name"] for node in nodes if node.name == LOAD}
        )
    return recorded


def _outcomes(tracer: Tracer, ends: list[Segment], is_draft: bool) -> dict[Return, Part]:
    """A forced path whose result is nested otherwise than the examples' stays a guard."""
    accepted: list[Any] = []
    parts: list[Part] = []
    for segment in sorted(ends, key=lambda segment: not segment.is_natural):
        tried: list[Any] = [*accepted, segment.exit]
        if found := results.unified([end.result for end in tried]):
            accepted, parts = tried, found
        elif segment.is_natural and not is_draft:
            raise CaptureError(
                f"the results of {tracer.name} differ between calls in nesting, type or rank"
            )
    return dict(zip(accepted, parts, strict=True))


def _entry(explorer: Explorer, tracer: Tracer, forms: list[Form], options: Options) -> Recorded:
    knowledge, states = explorer.knowledge, explorer.states
    flows = [form.flows[tracer.name] for form in forms]
    ends = [s for flow in flows for s in flow.shape().order if isinstance(s.exit, Return)]
    outcomes = _outcomes(tracer, ends, options.is_draft)

    def ending(end: Return) -> tuple[list[Node], list[Any]] | None:
        if end not in outcomes:
            return None
        nodes: list[Node] = []
        items = [
            variables.argument(leaf.item, knowledge, nodes) for _, leaf in outcomes[end].leaves()
        ]
        return nodes + states.stores(end, forms), items

    inputs = [Value(port.kind) for port in tracer.signature.inputs]
    bodies, is_finished = [], True
    for number, (form, flow) in enumerate(zip(forms, flows, strict=True)):
        nesting = Nesting(
            flow, knowledge, ending, lambda s: s not in options.dropped, options.is_draft
        )
        if nesting.is_served:
            given = flow.root.parameters
            body = Block(nodes=states.loads(form, given[len(inputs) :]))
            outputs = nesting.build(body, dict(zip(given, inputs, strict=False)))
            is_finished &= nesting.is_finished
            bodies.append((number, body, {END: Way(True, outputs)}))
    if (
        len(explorer.tracers) == 1
        and len(bodies) == len(forms) > 1
        and _forgets(explorer, inputs, bodies)
    ):
        bodies, forms = bodies[:1], forms[:1]
    block = Block(inputs, [states.selector()])
    outputs = _switch(block, block.nodes[0].results[0], bodies, len(bodies) == len(forms))[
        END
    ].meanings
    outcome = next(iter(outcomes.values()), Part(spec=()))
    columns = list(
        zip(*([leaf for _, leaf in part.leaves()] for part in outcomes.values()), strict=True)
    )
    block.yields = [outputs.get(k) for k in range(len(columns))]
    if not is_finished:
        return Recorded(tracer, Block(inputs, block.nodes), Part(spec=()))
    recorded = Recorded(tracer, block, outcome)
    for k, ((keys, _), column) in enumerate(zip(outcome.leaves(), columns, strict=True)):
        sources = {leaf.passed for leaf in column}
        is_again = any(block.yields[k] is block.yields[port] for port in recorded.ports)
        if keys[0] == "updates" and len(sources) == 1 and column[0].passed is not None:
            recorded.passed[k] = column[0].passed
        elif isinstance(block.yields[k], Value) and not (keys[0] == "updates" and is_again):
            recorded.ports.append(k)
    return recorded


def _forgets(
    explorer: Explorer, inputs: list[Value], bodies: list[tuple[int, Block, Ways]]
) -> bool:
    """Whether every call does what the first does."""
    if explorer.states.forms[0].template.variables or any(
        isinstance(x, str) for x in explorer.knowledge.written
    ):
        return False
    first, *later = (
        Block(inputs, body.nodes, list(ways[END].meanings.values())) for _, body, ways in bodies
    )
    first, *later = copies = substituted([first, *later], {})
    prune(copies)
    return is_stateless(first, later)


def _switch(
    block: Block, selector: Value, bodies: list[tuple[int, Block, Ways]], is_complete: bool
) -> Ways:
    """Runs the body for the form that the last call left."""
    if not bodies:
        return {END: Way(True, {})}
    (number, body, ways), rest = bodies[0], bodies[1:]
    if not rest:
        selector.text = "the state that the last call left"
        block.nodes += (
            [] if is_complete else guard_nodes(Question(selector, number, 0, None), number)
        )
        block.nodes += body.nodes
        return ways
    pred, other = Value((bool,)), Block()
    block.nodes.append(Node("_operator.eq", operator.eq, {"a": selector, "b": number}, [pred]))
    sides = [(body, ways), (other, _switch(other, selector, rest, is_complete))]
    inside = defined_in(body) | defined_in(other)
    return branch(block, pred, sides, lambda item: isinstance(item, Value) and item in inside, None)


def constants_of(block: Block, explorer: Explorer) -> list[Constant]:
    used = set(reads(block))
    return [
        constant for constant in explorer.knowledge.constants.values() if constant.value in used
    ]


def function_of(recorded: Recorded, explorer: Explorer) -> Function:
    block, names, tracer = recorded.block, recorded.names(), recorded.tracer
    body = Block(block.parameters, block.nodes, [block.yields[k] for k in recorded.ports])
    structure = _structure(recorded) if recorded.outcome.children else "{}"
    return Function(
        tracer.name,
        tracer.signature.inputs,
        body,
        [names[k] for k in recorded.ports],
        structure,
        constants_of(block, explorer),
    )


def _structure(recorded: Recorded) -> str:
    """Tells Python how the library's inputs and outputs nest."""
    signature, items = recorded.tracer.signature, recorded.block.yields
    tuples: dict[str, list[str]] = {}

    def spec_of_part(part: Part) -> dict[str, Any]:
        return results.spec_of(part.spec, [*map(spec_of_part, part.children.values())], tuples)

    def spec_of_tree(spec: Any) -> dict[str, Any]:
        return results.spec_of(
            spec, [spec_of_tree(spec.child(k)) for k in range(spec.num_children)], tuples
        )

    def output(k: int, part: Part) -> dict[str, Any]:
        if k in recorded.passed:
            return {"input": recorded.passed[k]}
        if not isinstance(items[k], Value):
            return results.constant_leaf(items[k])
        port = k if k in recorded.ports else next(p for p in recorded.ports if items[p] is items[k])
        return {"port": recorded.ports.index(port)} | (
            {"sequence": part.sequence} if part.sequence else {}
        )

    ports = {port.leaf: k for k, port in enumerate(signature.inputs)}
    outputs = [output(k, part) for k, (_, part) in enumerate(recorded.outcome.leaves())]
    result, updates = recorded.outcome.children.values()
    count = len(list(result.leaves()))
    description = {
        "in_spec": json.dumps([1, spec_of_tree(signature.structure)]),
        "out_spec": json.dumps([1, spec_of_part(result)]),
        "inputs": [
            {"port": ports[k]} if k in ports else results.constant_leaf(x)
            for k, x in enumerate(signature.examples[0])
        ],
        "outputs": outputs[:count],
        "arg_names": signature.argument_names,
        "namedtuples": tuples,
    }
    if updates.children:
        description |= {
            "update_spec": json.dumps([1, spec_of_part(updates)]),
            "updates": outputs[count:],
        }
    return json.dumps(description)
