"""One interface to NumPy arrays and torch tensors. Neither is copied if it is contiguous.

PyTorch is used only if the caller has imported it.
"""

import ctypes
import functools
import math
import sys
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from ingot.errors import RunError

CACHE_LINE_BYTES, PAGE_BYTES = 64, 4096
ALIGNED_FROM_BYTES = 1 << 16
BYTE = np.dtype(np.uint8)
COMPLEX_TYPES = {"float16": "complex32", "float32": "complex64", "float64": "complex128"}
NUMBER_TYPES: dict[str, tuple[type, ...]] = {
    "bool": (bool, np.bool_),
    "int": (int, np.integer),
    "float": (int, float, np.integer, np.floating),
}


class Port:
    """An input or an output, from the report. A complex tensor's last axis of 2 is in `shape`."""

    def __init__(self, entry: dict[str, Any]) -> None:
        self.name: str = entry["name"]
        self.kind: str = entry["kind"]
        self.is_number = self.kind in NUMBER_TYPES
        self.is_written: bool = entry.get("written", False)
        self.position: int = entry.get("position", 0)
        self.pair = (2,) if self.kind == "complex" else ()
        self.type: str = COMPLEX_TYPES[entry["type"]] if self.pair else entry["type"]
        self.item_bytes = 2 if entry["type"] == "bfloat16" else np.dtype(entry["type"]).itemsize
        # Comparing NumPy's types is far quicker than asking for their names.
        self.dtype = None if self.type in ("bfloat16", "complex32") else np.dtype(self.type)
        self.shape: tuple[Any, ...] = tuple(entry["shape"])
        self.rank = len(self.shape) - len(self.pair)
        self.is_static = all(isinstance(dim, int) for dim in self.shape)
        # An integer q stands for scale * (q - zero_point). The report has a float32's digits.
        self.scale = float(np.float32(entry.get("scale", 1)))
        self.zero_point: int = entry.get("zero_point", 0)
        largest = entry["largest_shape"]
        self.largest_count = None if None in largest else math.prod(largest)

    def refuse(self, found: str) -> RunError:
        dims = ", ".join(map(str, self.shape[: self.rank]))
        wanted = f"a Python {self.kind}" if self.is_number else f"{self.type}[{dims}]"
        return RunError(f"input '{self.name}' must be {wanted}, but is {found}")

    def check_shape(self, shape: Sequence[int]) -> None:
        """Leaves dynamic sizes to the compiled code."""
        if len(shape) != self.rank or any(
            isinstance(want, int) and want != got for want, got in zip(self.shape, shape)
        ):
            raise self.refuse(f"of shape {list(shape)}")


class Family(Protocol):
    def dense(self, value: Any, port: Port) -> Any:
        """The value itself if it is contiguous and aligned, else a copy. Checks its type."""

    def form(self, value: Any) -> Any:
        """Equal only for values of one shape that dense() treats alike. False if in doubt."""

    def address(self, value: Any) -> int: ...
    def empty(self, shape: Sequence[int], port: Port, source: int = 0) -> Any:
        """`source` is the address of an input, from which it will be computed."""

    def copy(self, value: Any) -> Any: ...
    def write_back(self, value: Any, dense: Any) -> None: ...


def aligned_array(shape: Sequence[int], dtype: Any, length: int, source: int) -> Any:
    """NumPy aligns to 16 bytes, and a vector that straddles two cache lines is slow to store. A
    load also waits for a store at the same place in another page, so it starts far from `source`.
    """
    memory: Any = np.empty(length + PAGE_BYTES, BYTE)
    wanted = source - source % CACHE_LINE_BYTES + PAGE_BYTES // 2
    start = (wanted - ctypes.addressof(ctypes.c_char.from_buffer(memory))) % PAGE_BYTES
    return np.ndarray(shape, dtype, memory, start)


class Arrays:
    def dense(self, value: Any, port: Port) -> Any:
        if port.is_number:
            return number_array(value, port)
        if (
            type(value) is np.ndarray
            and value.dtype is port.dtype
            and value.flags.carray
            and value.ndim
        ):
            return value
        if not isinstance(value, np.ndarray | np.generic):
            raise port.refuse(f"a {type(value).__name__}")
        if value.dtype.name != port.type:
            raise port.refuse(value.dtype.name)
        flags = value.flags
        if port.is_written and not flags.writeable:
            raise RunError(f"the model writes to input '{port.name}', which is read-only")
        if flags.c_contiguous and flags.aligned and value.dtype.isnative and value.ndim:
            return value
        return np.require(value, value.dtype.newbyteorder("="), ["C", "A"])

    def form(self, value: Any) -> Any:
        return type(value) is np.ndarray and (value.dtype, value.shape, value.flags.num)

    def address(self, value: Any) -> int:
        try:  # a third of the time of value.ctypes, for an array that is writable and not empty
            return ctypes.addressof(ctypes.c_char.from_buffer(value))
        except (TypeError, ValueError):
            return int(value.ctypes.data)

    def empty(self, shape: Sequence[int], port: Port, source: int = 0) -> Any:
        if port.dtype is None:
            raise RunError(f"NumPy has no {port.type}; call the library with tensors")
        length = math.prod(shape) * port.dtype.itemsize
        if length < ALIGNED_FROM_BYTES:
            return np.empty(shape, port.dtype)
        return aligned_array(shape, port.dtype, length, source)

    def copy(self, value: Any) -> Any:
        return value.copy()

    def write_back(self, value: Any, dense: Any) -> None:
        if dense is not value:
            value[...] = dense


class Tensors:
    def __init__(self, torch: Any) -> None:
        self.torch = torch
        self.cpu = torch.device("cpu")

    def dense(self, value: Any, port: Port) -> Any:
        torch = self.torch
        if port.is_number or not isinstance(value, torch.Tensor):
            array = ARRAYS.dense(value, port)
            return torch.from_numpy(array if array.flags.writeable else array.copy())
        if value.dtype is not getattr(torch, port.type):
            raise port.refuse(str(value.dtype).removeprefix("torch."))
        if not value.is_cpu or value.layout is not torch.strided:
            raise port.refuse(f"a {value.layout} tensor on {value.device}")
        if value.is_contiguous() and not value.is_conj() and not value.is_neg():
            return value
        return value.detach().resolve_conj().resolve_neg().contiguous()

    def form(self, value: Any) -> Any:
        if type(value) is not self.torch.Tensor or value.layout is not self.torch.strided:
            return False
        is_plain = value.is_cpu and value.is_contiguous() and not value.is_neg()
        return is_plain and (value.dtype, value.shape)

    def address(self, value: Any) -> int:
        return int(value.data_ptr())

    def empty(self, shape: Sequence[int], port: Port, source: int = 0) -> Any:
        return self.torch.empty(shape, dtype=getattr(self.torch, port.type), device=self.cpu)

    def copy(self, value: Any) -> Any:
        return value.clone()

    def write_back(self, value: Any, dense: Any) -> None:
        if not isinstance(value, self.torch.Tensor):
            value[...] = dense.numpy()
        elif dense is not value:
            value.detach().copy_(dense)


ARRAYS = Arrays()
tensors_of = functools.cache(Tensors)


def number_array(value: Any, port: Port) -> Any:
    if getattr(value, "shape", None) == ():
        value = value.item()
    if not isinstance(value, NUMBER_TYPES[port.kind]):
        raise port.refuse(f"a {type(value).__name__}")
    try:
        return np.array(value, port.type)
    except OverflowError:
        raise port.refuse(f"{value}, which does not fit in {port.type}") from None


def family_of(values: Sequence[Any]) -> Family:
    """Tensors if there is one, else arrays if there is one, else tensors if PyTorch is loaded."""
    torch = sys.modules.get("torch")
    if torch is None:
        return ARRAYS
    has_array = False
    for value in values:
        if type(value) is np.ndarray:
            has_array = True
        elif isinstance(value, torch.Tensor):
            return tensors_of(torch)
        else:
            has_array |= isinstance(value, np.ndarray | np.generic)
    return ARRAYS if has_array else tensors_of(torch)


def as_numpy(value: Any) -> Any:
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(value, torch.Tensor):
        return np.asarray(value)
    return (value.float() if value.dtype is torch.bfloat16 else value).numpy(force=True)
