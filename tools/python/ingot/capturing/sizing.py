"""Finds input sizes for which a question about sizes has another answer.

An answer that is forced against the real sizes often makes a later operator raise. An example that
has been resized to agree with it does not.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

from .flow import Number, Question, Witness
from .ir import Value
from .signature import Signature, Symbol
from .variations import resized

_MOST_SEARCHED = 600  # sizes on each side of the example's
_FEW_SIZES = 16  # A size with no more values than this is traced at each, if the model pins it.


def _evaluated(item: Any, sizes: dict[str, int]) -> Any:
    if not isinstance(item, Value):
        return item
    function, *operands = item.expression
    if isinstance(function, str):
        return sizes[function] * operands[0] + operands[1]
    return function(*(_evaluated(operand, sizes) for operand in operands))


def _answer(value: Value, sizes: dict[str, int]) -> Number | None:
    try:
        return _evaluated(value, sizes)  # type: ignore[no-any-return]
    except (ArithmeticError, ValueError):
        return None


def _nearby(symbol: Symbol, size: int) -> Iterator[int]:
    low, high = max(symbol.low, min(size, 1)), symbol.high or size + _MOST_SEARCHED
    steps = (
        sign * step for step in range(1, min(_MOST_SEARCHED, high - low) + 1) for sign in (1, -1)
    )
    return itertools.chain(
        (size + step for step in steps if low <= size + step <= high), [low, high]
    )


def _candidates(signature: Signature, sizes: dict[str, int]) -> Iterator[dict[str, int]]:
    for label, size in sizes.items():
        for other in _nearby(signature.symbols[label], size):
            yield sizes | {label: other}


def all_answers(signature: Signature, question: Question, witness: Witness) -> list[Any] | None:
    """Those that any input can give. None if that is not known."""
    symbols = [signature.symbols[label] for label in signature.sizes_of(witness.call)]
    if not question.value.expression or len(symbols) != 1:
        return None
    name, low, high = symbols[0].name, symbols[0].low, symbols[0].high
    if high is None or high > _MOST_SEARCHED:
        return None
    return list(dict.fromkeys(_answer(question.value, {name: k}) for k in range(low, high + 1)))


def few_answers(signature: Signature, question: Question, witness: Witness) -> list[Number]:
    """All that a question about one input size can have, if those are few."""
    if not question.value.expression or isinstance(question.answer, bool):
        return []
    found = dict.fromkeys(
        _answer(question.value, sizes)
        for sizes in _candidates(signature, signature.sizes_of(witness.call))
    )
    return [answer for answer in found if answer is not None] if len(found) <= _FEW_SIZES else []


def witnesses(
    signature: Signature, question: Question, answer: Number, witness: Witness
) -> list[Witness]:
    """Ways to a side of a fork, the most promising first."""
    sizes = signature.sizes_of(witness.call)
    if question.value.expression:
        if answer not in (all_answers(signature, question, witness) or [answer]):
            return []
        asked = [(question, answer), *((fork.question, given) for fork, given in witness.history)]
        wanted = [(asked.value, given) for asked, given in asked if asked.value.expression]
        fitting = (
            s
            for s in _candidates(signature, sizes)
            if all(_answer(v, s) == given for v, given in wanted)
        )
        found = list(itertools.islice(fitting, 1))
    else:  # Only a run can tell what the sizes in the middle of a model become.
        symbols = {label: signature.symbols[label] for label in sizes}
        larger = {k: min(2 * sizes[k] + 8, s.high or 2 * sizes[k] + 8) for k, s in symbols.items()}
        smaller = {k: max(s.low, min(sizes[k], 1)) for k, s in symbols.items()}
        found = [other for other in (larger, smaller) if other != sizes]
    others = [
        Witness(
            witness.start, resized(signature, witness.call, other), witness.history, is_given=False
        )
        for other in found
    ]
    return [*others, witness] if question.value.expression else [witness, *others]
