"""Calls a model in this process, through the generic call of its C API (runtime/ingot.h)."""

import _ctypes
import ctypes
import math
import mmap
import os
import weakref
from collections.abc import Sequence
from ctypes import c_char_p, c_int32, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any

from ingot.errors import CompileError, RunError
from ingot.library import Signature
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


def stop_pool(destroy: Any, pool: int, owner: int) -> None:
    if os.getpid() == owner:
        destroy(pool)


def release(context: Context) -> None:
    if context.release:
        context.release(ctypes.addressof(context))


class Loaded:
    def __init__(self, shared: dict[str, str], report: dict[str, Any], threads: int) -> None:
        memory = report["memory"]
        arena_bytes = memory["arena_bytes"] + (threads - 1) * memory["worker_bytes"]
        try:
            if "xnnpack" in shared:
                ctypes.CDLL(shared["xnnpack"], ctypes.RTLD_GLOBAL)
            code = ctypes.CDLL(shared["model"])
            self.memory = [pages(arena_bytes), pages(memory["state_bytes"])]
        except (OSError, OverflowError) as error:
            raise CompileError(f"cannot load the model or map its arena: {error}") from error
        self.finalizers: list[Any] = [weakref.finalize(self, _ctypes.dlclose, code._handle)]
        self.finalizers[0].atexit = False
        name = report["name"]
        self.run = function(code, f"{name}_call", c_int32, c_void_p, c_int32, c_void_p)
        self.reset_state = function(code, f"{name}_reset", c_int32, c_void_p)
        self.error_text = function(code, f"{name}_error_text", c_char_p, c_void_p)
        self.frames: dict[int, Frame] = {}
        self.context = Context()
        self.address = ctypes.addressof(self.context)
        init = function(
            code, f"{name}_init_{report['tag']}", c_int32, c_void_p, c_size_t, c_void_p, c_size_t
        )
        init(self.address, ctypes.sizeof(Context), self.memory[0][1], arena_bytes)
        self.context.state, self.context.state_bytes = self.memory[1][1], memory["state_bytes"]
        self.finalizers.append(weakref.finalize(self, release, self.context))
        self.owner = os.getpid()
        if threads > 1:
            self.start_pool(ctypes.CDLL(shared["pool"]), threads)
        self.reset()

    def start_pool(self, code: ctypes.CDLL, threads: int) -> None:
        pool = function(code, "ingot_pool_create", c_void_p, c_void_p, c_int32)(
            self.address, threads
        )
        if not pool:
            raise CompileError(f"cannot start {threads} threads")
        destroy = function(code, "ingot_pool_destroy", None, c_void_p)
        self.finalizers.append(weakref.finalize(self, stop_pool, destroy, pool, self.owner))
        self.finalizers[-1].atexit = False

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
        for k, (value, port) in enumerate(zip(inputs, signature.inputs)):
            frame.words[3 * k] = family.address(value)
            if not port.is_static:
                frame.shapes[k][:] = [*value.shape, *port.pair]
        outputs = []
        for k, port in enumerate(signature.outputs, len(inputs)):
            # Room for the bound would be fresh pages each time, so try the last call's size.
            is_foreseen = k - len(inputs) in signature.foreseen
            capacity = math.prod(frame.shapes[k]) if is_foreseen else first_capacity(port)
            outputs.append(self.make_output(frame, k, port, family, capacity))
        status = self.run(self.address, signature.number, frame.words)
        while status == OUTPUT_TOO_SMALL and self.grow(signature, frame, family, outputs):
            status = self.run(self.address, signature.number, frame.words)
        self.check(status)
        for k, port in enumerate(signature.outputs):
            if not port.is_static:
                outputs[k] = trim(family, outputs[k], frame.shapes[len(inputs) + k][: port.rank])
        return outputs

    def make_output(self, frame: Frame, k: int, port: Port, family: Family, capacity: int) -> Any:
        if port.is_static:
            value = family.empty(port.shape[: port.rank], port)
        else:
            value = family.empty((capacity // 2 if port.pair else capacity,), port)
            frame.words[3 * k + 2] = capacity
        frame.words[3 * k] = family.address(value)
        return value

    def grow(self, signature: Signature, frame: Frame, family: Family, outputs: list[Any]) -> bool:
        has_grown = False
        for number, port in enumerate(signature.outputs):
            k = len(signature.inputs) + number
            if (needed := math.prod(frame.shapes[k])) > frame.words[3 * k + 2]:
                outputs[number] = self.make_output(frame, k, port, family, needed)
                has_grown = True
        return has_grown

    def reset(self) -> None:
        if not self.memory:
            raise RunError("the library is closed")
        self.context.seed = 0
        self.check(self.reset_state(self.address))

    def close(self) -> None:
        for finalizer in reversed(self.finalizers):
            finalizer()
        self.memory = []


def first_capacity(port: Port) -> int:
    if port.largest_count is None:
        return 0
    return min(port.largest_count, FIRST_GUESS_BYTES // port.item_bytes)


def trim(family: Family, flat: Any, shape: Sequence[int]) -> Any:
    """Copies a result that would otherwise keep a much larger buffer alive."""
    count = math.prod(shape)
    used = flat[:count].reshape(shape)
    return used if 2 * count >= len(flat) else family.copy(used)
