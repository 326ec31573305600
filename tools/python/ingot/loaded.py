"""Calls a model in this process, through the generic call of its C API (runtime/ingot.h)."""

import _ctypes
import ctypes
import json
import math
import mmap
import os
import platform
import struct
import tempfile
import weakref
from collections.abc import Sequence
from contextlib import ExitStack
from ctypes import c_char_p, c_int32, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from itertools import repeat
from pathlib import Path
from typing import Any

from ingot.errors import CompileError, RunError
from ingot.library import Library, Signature
from ingot.tensors import Family, Port

OUTPUT_TOO_SMALL = 7
FIRST_GUESS_BYTES = 1 << 30  # the most that an output is given before its size is known


class Context(ctypes.Structure):
    _fields_ = (
        ("size", c_uint32),
        ("workers", c_int32),
        ("seed", c_uint64),
        ("arenas", c_size_t * 8),
        ("state", c_void_p),
        ("state_bytes", c_size_t),
        ("weights", c_void_p),
        ("weights_bytes", c_size_t),
        ("parallel_for", c_void_p),
        ("pool", c_void_p),
        ("after_step", c_void_p),
        ("user", c_void_p),
        ("variant", c_int32),
        ("failure", c_int32),
        ("prepared", c_void_p),
        ("release", ctypes.CFUNCTYPE(None, c_void_p)),
    )


class Frame:
    """An entry point's array of IngotTensor, three words each, and the shapes that it points to."""

    def __init__(self, ports: Sequence[Port]) -> None:
        self.words = (c_size_t * (3 * len(ports)))()
        self.shapes = [(c_int64 * len(port.shape))() for port in ports]
        # Of a last call that can be repeated: its family, inputs' forms and outputs' shapes.
        self.last: tuple[Family, list[Any], list[Any]] | None = None
        for k, (port, shape) in enumerate(zip(ports, self.shapes)):
            self.words[3 * k + 1] = ctypes.addressof(shape)
            if port.is_static:
                shape[:] = list(port.shape)
                self.words[3 * k + 2] = math.prod(port.shape)


def function(library: ctypes.CDLL, name: str, result: Any, *parameters: Any) -> Any:
    found = library[name]
    found.restype, found.argtypes = result, parameters
    return found


def pages(length: int) -> tuple[mmap.mmap, int]:
    """Memory that costs nothing until it is touched, and its address."""
    memory = mmap.mmap(-1, max(length, 1), flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    return memory, ctypes.addressof(ctypes.c_char.from_buffer(memory))


def file_pages(path: Path) -> tuple[mmap.mmap, int]:
    with path.open("rb") as file:
        memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    return memory, ctypes.addressof(ctypes.c_char.from_buffer(memory))


def check_whole(path: Path) -> None:
    """The system's loader maps a file that was cut short, and the process dies on touching it."""
    with path.open("rb") as file:
        head = file.read(1024).ljust(1024, b"\0")
    first, count = struct.unpack_from("<Q16xH", head, 32)
    segments = struct.iter_unpack(
        "<8xQ16xQ16x", head[first:][: 56 * min(count, 16)] * (first == 64)
    )
    if path.stat().st_size < max((start + length for start, length in segments), default=0):
        raise OSError(f"{path} is cut short")


def stop_pool(destroy: Any, pool: int, owner: int) -> None:
    if os.getpid() == owner:
        destroy(pool)


def release(context: Context) -> None:
    if context.release:
        context.release(ctypes.addressof(context))


def open_shared(path: Path, held: ExitStack, mode: int = ctypes.RTLD_LOCAL) -> ctypes.CDLL:
    """Goes through a fresh name: given a name that it has seen, the system's loader returns the
    code that it loaded then, even if the file has been replaced."""
    with tempfile.TemporaryDirectory(prefix="ingot-") as scratch:
        link = Path(scratch, path.name)
        link.symlink_to(path.resolve(strict=True))
        try:
            code = ctypes.CDLL(str(link), mode)
        except OSError as error:
            raise OSError(str(error).replace(str(link), str(path))) from None
    held.callback(_ctypes.dlclose, code._handle)
    return code


class Loaded:
    """The files that `--emit shared` writes in a folder, with their report."""

    def __init__(self, folder: Path, report: dict[str, Any], threads: int) -> None:
        self.frames: dict[int, Frame] = {}
        self.context = Context()
        self.address = ctypes.addressof(self.context)
        self.owner = os.getpid()
        with ExitStack() as held:
            code = self.load_code(folder, report, held)
            self.give_memory(code, folder, report, threads)
            held.callback(release, self.context)
            if threads > 1:
                self.start_pool(folder, threads, held)
            self.reset()
            self.finalizer = weakref.finalize(self, held.pop_all().close)
        self.finalizer.atexit = False  # another thread may still be in a call

    def load_code(self, folder: Path, report: dict[str, Any], held: ExitStack) -> ctypes.CDLL:
        name, target = report["name"], report["targets"][0]
        path = folder / f"lib{name}.so"
        if not target["triple"].startswith(f"{platform.machine()}-"):
            raise CompileError(
                f"{path} is for {target['triple']}, and this machine is {platform.machine()}"
            )
        try:
            if report["xnnpack"]:
                open_shared(folder / "ingot_xnnpack.so", held, ctypes.RTLD_GLOBAL)
            check_whole(path)
            code = open_shared(path, held)
        except OSError as error:
            raise CompileError(f"cannot load the model: {error}") from error
        if not hasattr(code, f"{name}_init_{report['tag']}"):
            raise CompileError(f"{path} and {name}.json are not from the same compilation")
        if not function(code, f"{name}_cpu_supported", c_int32)():
            raise CompileError(
                f"this CPU lacks instructions that {path} uses, which is for {target['name']} "
                f"({target['cpu']}). Compile it for this CPU, or for several: see `ingot targets`"
            )
        self.run = function(code, f"{name}_call", c_int32, c_void_p, c_int32, c_void_p)
        self.reset_state = function(code, f"{name}_reset", c_int32, c_void_p)
        self.error_text = function(code, f"{name}_error_text", c_char_p, c_void_p)
        return code

    def give_memory(
        self, code: ctypes.CDLL, folder: Path, report: dict[str, Any], threads: int
    ) -> None:
        name, memory, context = report["name"], report["memory"], self.context
        arena_bytes = memory["arena_bytes"] + (threads - 1) * memory["worker_bytes"]
        try:
            self.memory = [pages(arena_bytes), pages(memory["state_bytes"])]
            if report["weights_file"] and memory["weight_bytes"]:
                self.memory.append(file_pages(folder / f"{name}.weights"))
        except (OSError, OverflowError, ValueError) as error:
            raise CompileError(f"cannot map the model's arena or weights: {error}") from error
        init = function(code, f"{name}_init", c_int32, c_void_p, c_size_t, c_void_p, c_size_t)
        init(self.address, ctypes.sizeof(Context), self.memory[0][1], arena_bytes)
        context.state, context.state_bytes = self.memory[1][1], memory["state_bytes"]
        for weights, address in self.memory[2:]:
            context.weights, context.weights_bytes = address, len(weights)

    def start_pool(self, folder: Path, threads: int, held: ExitStack) -> None:
        try:
            code = open_shared(folder / "ingot_pool.so", held)
        except OSError as error:
            raise CompileError(
                f"threads need ingot_pool.so, which `--emit shared` writes on a machine of this "
                f"architecture, and which serves any model: {error}"
            ) from error
        create = function(code, "ingot_pool_create", c_void_p, c_void_p, c_int32)
        if not (pool := create(self.address, threads)):
            raise CompileError(f"cannot start {threads} threads")
        destroy = function(code, "ingot_pool_destroy", None, c_void_p)
        held.callback(stop_pool, destroy, pool, self.owner)

    def check(self, status: int) -> None:
        if status:
            raise RunError(self.error_text(self.address).decode(errors="replace"))

    def call(self, signature: Signature, family: Family, inputs: Sequence[Any]) -> list[Any]:
        if not self.memory:
            raise RunError("the library is closed")
        if self.context.parallel_for and os.getpid() != self.owner:
            self.context.parallel_for = None  # a fork leaves the pool's threads behind
        frame = self.frames.get(signature.number)
        if frame is None:
            frame = self.frames[signature.number] = Frame(signature.inputs + signature.outputs)
        frame.last = None
        for k, (value, port) in enumerate(zip(inputs, signature.inputs)):
            frame.words[3 * k] = family.address(value)
            if not port.is_static:
                frame.shapes[k][:] = [*value.shape, *port.pair]
        outputs = []
        for k, port in enumerate(signature.outputs, len(inputs)):
            # Room for the bound would be fresh pages each time, so try the last call's size.
            is_foreseen = k - len(inputs) in signature.foreseen
            shape = frame.shapes[k][: port.rank] if is_foreseen else [first_capacity(port)]
            outputs.append(self.make_output(frame, k, port, family, shape))
        status = self.run(self.address, signature.number, frame.words)
        while status == OUTPUT_TOO_SMALL and self.grow(signature, frame, family, outputs):
            status = self.run(self.address, signature.number, frame.words)
        self.check(status)
        for k, port in enumerate(signature.outputs):
            if not port.is_static:
                outputs[k] = trim(family, outputs[k], frame.shapes[len(inputs) + k][: port.rank])
        if signature.repeats and all(forms := [family.form(value) for value in inputs]) and forms:
            frame.last = family, forms, [tuple(value.shape) for value in outputs]
            for k, value in enumerate(outputs, len(inputs)):
                frame.words[3 * k + 2] = math.prod(value.shape)
        return outputs

    def call_again(self, signature: Signature, inputs: Sequence[Any]) -> list[Any] | None:
        frame = self.frames.get(signature.number)
        if not frame or not frame.last or not self.memory or os.getpid() != self.owner:
            return None
        family, forms, shapes = frame.last
        if list(map(family.form, inputs)) != forms:
            return None
        sources = list(map(family.address, inputs))
        outputs = list(map(family.empty, shapes, signature.outputs, repeat(sources[0])))
        frame.words[::3] = [*sources, *map(family.address, outputs)]
        if status := self.run(self.address, signature.number, frame.words):
            self.check(status)
        return outputs

    def make_output(
        self, frame: Frame, k: int, port: Port, family: Family, shape: Sequence[int]
    ) -> Any:
        if port.is_static:
            value = family.empty(port.shape[: port.rank], port, frame.words[0])
        else:
            value = family.empty(shape, port, frame.words[0])
            frame.words[3 * k + 2] = math.prod(shape) * (2 if port.pair else 1)
        frame.words[3 * k] = family.address(value)
        return value

    def grow(self, signature: Signature, frame: Frame, family: Family, outputs: list[Any]) -> bool:
        has_grown = False
        for number, port in enumerate(signature.outputs):
            k = len(signature.inputs) + number
            if math.prod(frame.shapes[k]) > frame.words[3 * k + 2]:
                shape = frame.shapes[k][: port.rank]
                outputs[number] = self.make_output(frame, k, port, family, shape)
                has_grown = True
        return has_grown

    def reset(self) -> None:
        if not self.memory:
            raise RunError("the library is closed")
        self.context.seed = 0
        self.check(self.reset_state(self.address))

    def seed(self, number: int) -> None:
        if not self.memory:
            raise RunError("the library is closed")
        self.context.seed = number

    def close(self) -> None:
        self.finalizer()
        self.memory = []


def load(folder: str | os.PathLike[str], *, name: str | None = None, threads: int = 1) -> Library:
    """Loads what `ingot compile --emit shared` wrote. It needs neither the compiler nor PyTorch.

    name: which library, if the folder holds several.
    threads: how many threads a call uses.
    """
    folder = Path(folder)
    names = sorted(path.name[len("lib") : -len(".so")] for path in folder.glob("lib*.so"))
    names = [found for found in names if (folder / f"{found}.json").is_file()]
    if name is None and len(names) > 1:
        raise CompileError(f"{folder} holds several libraries; give name= one of {names}")
    if not names or name not in (None, *names):
        wanted = name or "NAME"
        raise CompileError(
            f"{folder} is not a folder with lib{wanted}.so and {wanted}.json. "
            f"`ingot compile MODEL --emit shared -o {folder}` writes them"
        )
    if threads < 1:
        raise CompileError(f"threads must be at least 1, not {threads}")
    path = folder / f"{name or names[0]}.json"
    try:
        report = json.loads(path.read_bytes())
        return Library(report, Loaded(folder, report, threads))
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise CompileError(f"{path} is not a whole report from Ingot: {error!r}") from error


def first_capacity(port: Port) -> int:
    if port.largest_count is None:
        return 0
    return min(port.largest_count, FIRST_GUESS_BYTES // port.item_bytes) // (2 if port.pair else 1)


def trim(family: Family, room: Any, shape: Sequence[int]) -> Any:
    """Copies a result that would otherwise keep a much larger buffer alive."""
    if room.shape == tuple(shape):
        return room
    count, flat = math.prod(shape), room.reshape(-1)
    used = flat[:count].reshape(shape)
    return used if 2 * count >= len(flat) else family.copy(used)
