"""The calls that hold a run to the answer that was traced."""

from __future__ import annotations

import functools
import operator
from typing import Any

from ..errors import CaptureError
from .flow import Number, Question
from .ir import GUARD, Node, Value


class GuardFailure(CaptureError):
    """A replay has taken a path that was not traced."""

    is_worth_tracing = False  # forcing that answer failed, but a real input may not


def condition_of(question: Question, answer: Number, nodes: list[Node]) -> tuple[Value, bool]:
    """A bool, and what it is when the question has that answer. Adds any call to `nodes`."""
    value = question.value
    if isinstance(answer, bool):
        return value, answer
    equal = Value((bool,), value.dependence, text=f"{value.text} == {answer}")
    arguments = {"a": value, "b": answer if answer == answer else value}
    nodes.append(Node("_operator.eq", operator.eq, arguments, [equal], question.location))
    return equal, answer == answer


def guard_nodes(question: Question, answer: Number) -> list[Node]:
    nodes: list[Node] = []
    condition, expected = condition_of(question, answer, nodes)
    message = f"no example took this path, where `{condition.text}` is {str(not expected).lower()}"
    arguments = {"condition": condition, "expected": expected, "message": message}
    check = functools.partial(_check, isinstance(answer, bool) and bool(question.others))
    guard = Node(GUARD, check, arguments, [], question.location, question.site, has_effect=True)
    guard.question = question, condition.text
    return [*nodes, guard]


def _check(is_worth_tracing: bool, condition: Any, expected: bool, message: str) -> None:
    if condition != expected:
        failure = GuardFailure(message)
        failure.is_worth_tracing = is_worth_tracing
        raise failure
