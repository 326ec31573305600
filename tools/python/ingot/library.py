"""A compiled model that is called like the module that it came from."""

import math
import operator
import re
import threading
from collections.abc import Sequence
from typing import Any, Protocol

from ingot.errors import RunError
from ingot.structure import Structure
from ingot.tensors import Family, Port, family_of


def size_names(port: Port) -> set[str]:
    return set(re.findall(r"\b[A-Za-z_]\w*\b(?!\()", " ".join(map(str, port.shape))))


class Signature:
    def __init__(self, number: int, entry: dict[str, Any]) -> None:
        self.number = number
        self.inputs = [Port(port) for port in entry["inputs"]]
        self.outputs = [Port(port) for port in entry["outputs"]]
        self.written = [k for k, port in enumerate(self.inputs) if port.is_written]
        self.numbers = [k for k, port in enumerate(self.outputs) if port.is_number]
        given = {name for port in self.inputs for name in size_names(port)}
        # The outputs whose capacity a call checks before it does any work.
        self.foreseen = {k for k, port in enumerate(self.outputs) if size_names(port) <= given}
        # Whether inputs of the same forms make the same call, which then needs no more checks.
        self.repeats = (
            len(self.foreseen) == len(self.outputs)
            and not self.written
            and not any(port.is_number or port.pair for port in self.inputs + self.outputs)
        )


class Backend(Protocol):
    def call(self, signature: Signature, family: Family, inputs: Sequence[Any]) -> list[Any]:
        """Takes dense inputs of the right types and ranks, and writes through to them."""

    def call_again(self, signature: Signature, inputs: Sequence[Any]) -> list[Any] | None:
        """A quick way for inputs that have the forms of the last call's. Otherwise None."""

    def reset(self) -> None: ...
    def seed(self, number: int) -> None: ...
    def close(self) -> None: ...


class Entry:
    """One entry point of a library."""

    def __init__(self, number: int, entry: dict[str, Any], backend: Backend, lock: Any) -> None:
        self._signature = Signature(number, entry)
        self.inputs, self.outputs = self._signature.inputs, self._signature.outputs
        self._structure = Structure(entry)
        self._backend = backend
        self._lock = lock
        structure = self._structure
        self._repeats = self._signature.repeats and structure.is_flat and not structure.updates

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        signature = self._signature
        if self._repeats and not kwargs:
            with self._lock:
                again = self._backend.call_again(signature, args)
            if again is not None:
                return self._structure.result.build(again)
        values = self._structure.inputs(args, kwargs)
        family = family_of(values)
        inputs = [family.dense(value, port) for value, port in zip(values, signature.inputs)]
        for value, port in zip(inputs, signature.inputs):
            if value.shape != port.shape or port.pair:
                port.check_shape(value.shape)
        if signature.written:
            refuse_overlap(signature, values)
        with self._lock:
            outputs = self._backend.call(signature, family, inputs)
        for k in signature.written:
            family.write_back(values[k], inputs[k])
        for k in signature.numbers:
            outputs[k] = outputs[k].item()
        self._structure.update(args, kwargs, values, outputs)
        return self._structure.result.build(outputs)


def byte_span(value: Any) -> tuple[int, int]:
    if not hasattr(value, "itemsize") or not math.prod(value.shape):
        return 0, 0
    if hasattr(value, "data_ptr"):
        start, strides = value.data_ptr(), [step * value.itemsize for step in value.stride()]
    else:
        start, strides = value.__array_interface__["data"][0], value.strides
    reaches = [(dim - 1) * step for dim, step in zip(value.shape, strides)]
    low, high = sum(r for r in reaches if r < 0), sum(r for r in reaches if r > 0)
    return start + low, start + high + value.itemsize


def refuse_overlap(signature: Signature, values: Sequence[Any]) -> None:
    """The model was compiled for inputs that do not alias, and eager's answer would differ."""
    spans = [byte_span(value) for value in values]
    for k in signature.written:
        for other, (low, high) in enumerate(spans):
            if other != k and low < spans[k][1] and spans[k][0] < high:
                raise RunError(
                    f"the model writes to input '{signature.inputs[k].name}', which shares "
                    f"memory with input '{signature.inputs[other].name}'; pass a copy"
                )


class Library:
    """Call it like the module. It keeps the model's state, and runs one call at a time.

    report: what `ingot compile` writes as JSON.
    entries: each entry point by name. Calling the library calls the first.
    inputs, outputs: those of the first, each with a name, type, shape, scale and zero_point.
    """

    def __init__(self, report: dict[str, Any], backend: Backend) -> None:
        self.report = report
        self._backend = backend
        self._lock = threading.Lock()
        self.entries = {
            entry["name"]: Entry(number, entry, backend, self._lock)
            for number, entry in enumerate(report["entries"])
        }
        self._first = next(iter(self.entries.values()))
        self.inputs, self.outputs = self._first.inputs, self._first.outputs

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._first(*args, **kwargs)

    def reset(self) -> None:
        """Gives the state and the random seed their first values again."""
        with self._lock:
            self._backend.reset()

    def seed(self, number: int) -> None:
        """Sets the seed of random operators, as `context.seed` does in C. The state stays."""
        with self._lock:
            self._backend.seed(operator.index(number) % 2**64)

    def close(self) -> None:
        """Frees the library now rather than when it is collected. Later calls raise RunError."""
        with self._lock:
            self._backend.close()

    def __enter__(self) -> "Library":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
