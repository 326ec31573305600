"""Published speech models, with their trained weights, beside ONNX Runtime."""

import copy
import os
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy
import torch

import ingot
from onnx_peers import export, in_runtime
from pretrained_models import (
    PIPER_BOUNDS,
    RATE,
    SILERO_BOUNDS,
    Whisper,
    piper_file,
    piper_inputs,
    silero_file,
    speech,
)
from report import cpu_name, markdown_table
from support import assert_same
from worker import LARGEST_ERROR

Pair = tuple[Callable[[], Any], Callable[[], Any]]  # Ingot's call and ONNX Runtime's


def silero(target: str) -> Pair:
    path, rate = Path(silero_file("silero_vad.onnx")), numpy.array(RATE)
    library = ingot.compile(path, target, constants={"sr": rate}, bounds=SILERO_BOUNDS)
    inputs = speech("hello")[:, 2000:2576].numpy(), numpy.zeros((2, 1, 128), numpy.float32)
    return partial(library, *inputs), in_runtime(path, (*inputs, rate))


def piper(target: str) -> Pair:
    path, inputs = Path(piper_file()), piper_inputs(repeats=4)
    library = ingot.compile(path, target, bounds=PIPER_BOUNDS)
    return partial(library, *inputs), in_runtime(path, inputs)


class Stateless(torch.nn.Module):
    """A method with the buffers that it reads as inputs, and those that it writes as outputs."""

    def __init__(self, model: Whisper, method: str, read: list[str], written: list[str]) -> None:
        super().__init__()
        self.model, self.method = copy.deepcopy(model), method
        self.read, self.written = read, written

    def forward(self, x: torch.Tensor, *values: torch.Tensor) -> list[torch.Tensor]:
        buffers = {name: torch.zeros_like(self.model.get_buffer(name)) for name in self.written}
        for name, value in zip(self.read, values):
            buffers[name] = value.clone() if name in self.written else value
        with torch.nn.utils.stateless._reparametrize_module(self.model, buffers):
            result = getattr(self.model, self.method)(x)
            written = [self.model.get_buffer(name) for name in self.written]
        return written if result is None else [result, *written]


def whisper(folder: Path, target: str) -> dict[str, Pair]:
    model, clip, token = Whisper(), speech("hello world", 30), torch.tensor([50258])
    entries = ingot.compile(model.capture(), target).entries
    names = [name for name, _ in model.named_buffers()]
    audio, own = ([name for name in names if side in name] for side in ("audio_", "own_"))

    def exported(method: str, x: torch.Tensor, read: list[str], written: list[str]) -> Any:
        inputs = (x, *map(model.get_buffer, read))
        export(Stateless(model, method, read, written).eval(), inputs, folder / f"{method}.onnx")
        return in_runtime(folder / f"{method}.onnx", inputs)

    encode = exported("encode", clip, [], audio)
    model.encode(clip)
    decode = exported("decode", token, ["position", *audio, *own], ["position", *own])
    entries["encode"](clip)
    assert_same(entries["decode"](token).numpy(), decode()[0])
    return {
        "whisper-tiny, encoding 30 s": (partial(entries["encode"], clip.numpy()), encode),
        "whisper-tiny, one token": (partial(entries["decode"], token.numpy()), decode),
    }


def median_seconds(pair: Pair, rounds: int = 11) -> list[float]:
    samples: tuple[list[float], ...] = [], []
    for _ in range(rounds):
        for run, taken in zip(pair, samples):
            run()
            start, calls = time.perf_counter(), 0
            while (elapsed := time.perf_counter() - start) < 0.002:
                run()
                calls += 1
            taken.append(elapsed / calls)
    return [statistics.median(taken) for taken in samples]


def speech_models(folder: Path, target: str) -> str:
    """Silero VAD, a Piper voice and Whisper, against ONNX Runtime."""
    pairs = {"Silero VAD, 32 ms": silero(target), "Piper, 60 phonemes": piper(target)}
    for run, run_peer in pairs.values():
        assert_same(run(), run_peer(), tolerance=LARGEST_ERROR)
    pairs |= whisper(folder, target)
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    rows = []
    for title, pair in pairs.items():
        ours, theirs = median_seconds(pair)
        rows.append([title, f"{1e3 * ours:.3g}", f"{1e3 * theirs:.3g}", f"{theirs / ours:.2f}"])
    table = markdown_table(["Model", "Ingot, ms", "ONNX Runtime, ms", "Speed over it"], rows)
    return f"{table}\nOne thread of {cpu_name()}, median of 11 alternating rounds.\n"
