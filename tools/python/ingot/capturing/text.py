"""Prints recorded functions in the compiler's text form, at the stage of calls."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any

import torch

from ..errors import CaptureError
from .ir import LOAD, LOOP, Block, Constant, Location, Node, Value, reads, walk
from .signature import Input, Symbol

_TYPES = {
    torch.bool: "bool",
    torch.uint8: "u8", torch.uint16: "u16", torch.uint32: "u32", torch.uint64: "u64",
    torch.int8: "i8", torch.int16: "i16", torch.int32: "i32", torch.int64: "i64",
    torch.float16: "f16", torch.bfloat16: "bf16", torch.float32: "f32", torch.float64: "f64",
}  # fmt: skip
_MOST_SKETCHED = 4096  # elements of a constant
NUMBER_TYPES = {bool: torch.bool, int: torch.int64, float: torch.float64}


@dataclass
class Function:
    """An entry point. Its block yields only what becomes an output of the library."""

    name: str
    inputs: list[Input]
    block: Block
    output_names: list[str]
    structure: str
    constants: list[Constant]


def as_real(item: Any) -> torch.Tensor:
    """The array that stands for a tensor or a number in a file."""
    if not isinstance(item, torch.Tensor):
        return torch.tensor(item, dtype=NUMBER_TYPES[type(item)])
    return torch.view_as_real(item) if item.is_complex() else item


def type_name(dtype: torch.dtype) -> str:
    if dtype not in _TYPES:
        raise CaptureError(f"tensors of type {dtype} are not supported")
    return _TYPES[dtype]


def _quoted(text: str) -> str:
    return json.dumps(text.encode(errors="replace").decode().replace("\0", "?"), ensure_ascii=False)


def _type(tensor: torch.Tensor, sizes: list[str | None]) -> str:
    padded = [*sizes, *[None] * (tensor.dim() - len(sizes))]
    dims = (name or str(size) for name, size in zip(padded, tensor.shape, strict=True))
    return f"{type_name(tensor.dtype)}[{', '.join(dims)}]"


class _Printer:
    def __init__(
        self, largest: dict[tuple[str, int], int], guards: list[Node], left_out: set[Constant]
    ) -> None:
        self.largest = largest
        self.left_out = left_out
        self.guards = {node: number for number, node in enumerate(guards)}
        self.locations: dict[Location, int] = {}
        self.constants: dict[Constant, int] = {}
        self.numbers: dict[Value, int] = {}
        self.count = 0

    def define(self, value: Value) -> str:
        self.numbers[value] = self.count
        self.count += 1
        return self.argument(value)

    def function(self, function: Function) -> list[str]:
        lines = []
        for port, value in zip(function.inputs, function.block.parameters, strict=True):
            kind = type(port.example).__name__
            if isinstance(port.example, torch.Tensor):
                kind = "complex" if port.example.is_complex() else "tensor"
            layout = _type(as_real(port.example), port.sizes)
            lines.append(f"input {self.define(value)} {_quoted(port.name)} {kind} {layout}")
        given = [constant for constant in function.constants if constant in self.left_out]
        for constant in given:
            kind = "complex" if constant.data.is_complex() else "tensor"
            layout = _type(as_real(constant.data), [])
            lines.append(f'input {self.define(constant.value)} "weight" {kind} {layout}')
        for constant in (c for c in function.constants if c not in self.left_out):
            number = self.constants.setdefault(constant, len(self.constants))
            name = self.define(constant.value)
            lines.append(f"{name} = constant @{number}")
            if constant.data.is_complex():
                call = f'call "aten.view_as_complex.default"(self={name})'
                lines.append(f"{self.define(constant.value)} = {call}")
        lines += self.nodes(function.block)
        for name, item in zip(function.output_names, function.block.yields, strict=True):
            lines.append(f"output {_quoted(name)} {self.argument(item)}")
        head = f"function {_quoted(function.name)} structure {_quoted(function.structure)} {{"
        return [head, *_indented(lines), "}"]

    def nodes(self, block: Block) -> list[str]:
        return [line for node in block.nodes for line in self.node(node).split("\n")]

    def node(self, node: Node) -> str:
        named = node.arguments | (
            {"message": f"guard {self.guards[node]}"} if node in self.guards else {}
        )
        arguments = ", ".join(f"{key}={self.argument(x)}" for key, x in named.items())
        text = f"call {_quoted(node.name)}({arguments})"
        if node.results:
            text = f"{', '.join(map(self.define, node.results))} = {text}"
        if node.observed is not None:
            line = node.location[:2] if node.location else ("", 0)
            largest = node.observed if node.name in (LOOP, LOAD) else self.largest[line]
            text += f" observed [{node.observed}, {largest}]"
        if node.location:
            text += f" !{self.locations.setdefault(node.location, len(self.locations))}"
        return text

    def region(self, block: Block) -> str:
        head = f"region({', '.join(map(self.define, block.parameters))}) {{"
        lines, yields = self.nodes(block), []
        for item in block.yields:
            if not isinstance(item, Value):  # A region yields only values.
                literal, item = self.argument(item), Value((type(item),))
                lines.append(f'{self.define(item)} = call "ingot.literal"(value={literal})')
            yields.append(self.argument(item))
        return "\n".join([head, *_indented([*lines, f"yield {', '.join(yields)}".strip()]), "}"])

    def argument(self, item: Any) -> str:
        if isinstance(item, Value):
            return f"%{self.numbers[item]}"
        if isinstance(item, Block):
            return self.region(item)
        if isinstance(item, list):
            return f"[{', '.join(map(self.argument, item))}]"
        if item is None or isinstance(item, bool):
            return str(item).lower()
        if isinstance(item, complex):
            return f"complex({item.real!r}, {item.imag!r})"
        if isinstance(item, (int, float)):
            return repr(item)
        return _quoted(item if isinstance(item, str) else str(item).removeprefix("torch."))


def _indented(lines: list[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def _constant_line(constant: Constant, number: int) -> str:
    line = f"constant @{number} {_quoted(constant.name)} {_type(as_real(constant.data), [])}"
    strides = list(constant.strides)
    if constant.strides == constant.data.stride():
        return line
    if constant.data.is_complex():
        strides = [*(2 * stride for stride in strides), 1]
    return f"{line} strides {strides}"


def program_text(
    functions: list[Function], symbols: list[Symbol], largest: dict[tuple[str, int], int]
) -> str:
    return _text(_Printer(largest, [], set()), functions, symbols)


def sketch(
    functions: list[Function],
    symbols: list[Symbol],
    largest: dict[tuple[str, int], int],
    guards: list[Node],
) -> tuple[str, dict[str, torch.Tensor]]:
    """Enough to infer shapes from: large weights are inputs. Each guard's message is its number."""
    nodes = (node for function in functions for node in walk(function.block))
    state = set(reads([node.arguments["initial"] for node in nodes if node.name == LOAD]))
    constants = {constant for function in functions for constant in function.constants}
    large = {c for c in constants if c.data.numel() > _MOST_SKETCHED and c.value not in state}
    weights = {constant.name: as_real(constant.data) for constant in constants - large}
    return _text(_Printer(largest, guards, large), functions, symbols), weights


def _text(printer: _Printer, functions: list[Function], symbols: list[Symbol]) -> str:
    bodies = [line for function in functions for line in printer.function(function)]
    lines = ["stage calls"]
    for symbol in symbols:
        high = "inf" if symbol.high is None else symbol.high
        lines.append(f"symbol {symbol.name} [{symbol.low}, {high}] example {symbol.example}")
    for place, number in printer.locations.items():
        details = (
            f"{_quoted(place.file)} {place.line} {_quoted(place.code)} {_quoted(place.module)}"
        )
        lines.append(f"location !{number} {details}")
    lines += [_constant_line(constant, number) for constant, number in printer.constants.items()]
    return "\n".join([*lines, *bodies, ""])
