"""A captured model, and the .ingot file that holds it."""

from __future__ import annotations

import json
import os
import struct
import tempfile
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import torch

from .knowledge import tensor_bytes
from .text import type_name

FORMAT_VERSION = 1
_HEADER_ALIGNMENT = 8


@dataclass(frozen=True)
class Guard:
    """A condition that held in every example, and that the library checks as it runs."""

    file: str
    line: int
    code: str
    condition: str
    value: bool

    def __str__(self) -> str:
        text = f"{self.file}:{self.line}: `{self.condition}` was {self.value} in every example"
        return text + (f"\n    {self.code}" if self.code else "")


@dataclass
class Example:
    """One call, with eager's results."""

    function: str
    inputs: list[torch.Tensor]
    outputs: list[torch.Tensor]


@dataclass(repr=False)
class Graph:
    """What `ingot.capture` returns. It shares nothing with the module that it came from."""

    text: str
    weights: dict[str, torch.Tensor]
    examples: list[Example]
    guards: list[Guard] = field(default_factory=list)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes an .ingot file. Equal graphs give equal bytes, and a failure changes nothing."""
        path = Path(path)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".ingot-") as folder:
            draft = Path(folder, "draft")
            with zipfile.ZipFile(draft, "w") as archive:
                self._write(archive)
            draft.replace(path)

    def _write(self, archive: zipfile.ZipFile) -> None:
        calls = [{"function": example.function} for example in self.examples]
        manifest = {"format": "ingot", "version": FORMAT_VERSION, "examples": calls}
        manifest["torch"] = torch.__version__
        arrays = {
            f"{number}.{side}.{position}": tensor
            for number, example in enumerate(self.examples)
            for side, tensors in (("input", example.inputs), ("output", example.outputs))
            for position, tensor in enumerate(tensors)
        }
        _add(archive, "ingot.json", [json.dumps(manifest).encode()])
        _add(archive, "graph.txt", [self.text.encode()])
        _add(archive, "weights.safetensors", _safetensors(self.weights))
        _add(archive, "examples.safetensors", _safetensors(arrays))


def _add(archive: zipfile.ZipFile, name: str, pieces: Iterable[bytes | memoryview]) -> None:
    info = zipfile.ZipInfo(name)  # dated 1980, and not compressed
    info.create_system, info.external_attr = 3, 0o644 << 16
    with archive.open(info, "w", force_zip64=name.endswith(".safetensors")) as member:
        for piece in pieces:
            member.write(piece)


def _safetensors(tensors: dict[str, torch.Tensor]) -> list[bytes | memoryview]:
    """The pieces of a safetensors file, without copying. Wider types go first, for alignment."""
    header, offset = {}, 0
    pieces: list[bytes | memoryview] = []
    for name, tensor in sorted(tensors.items(), key=lambda item: -item[1].element_size()):
        header[name] = {
            "dtype": type_name(tensor.dtype).upper(),
            "shape": list(tensor.shape),
            "data_offsets": [offset, offset + tensor.nbytes],
        }
        pieces.append(tensor_bytes(tensor))
        offset += tensor.nbytes
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % _HEADER_ALIGNMENT)
    return [struct.pack("<Q", len(text)), text, *pieces]
