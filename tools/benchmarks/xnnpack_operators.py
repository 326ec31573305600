"""Runs one Linear or channels-last Conv2d through the system's XNNPACK, by its operator API.

The signatures are those of the 2022 snapshot that Debian 12 ships. ExecuTorch has a current one.
"""

import ctypes
import ctypes.util
from collections.abc import Callable
from ctypes import c_float, c_size_t, c_void_p

import torch
from torch import nn

UNCLAMPED = c_float(-float("inf")), c_float(float("inf"))
READ_PAST_END = 16  # XNNPACK may read this many bytes past an input


def open_library() -> ctypes.CDLL:
    if name := ctypes.util.find_library("XNNPACK"):
        library = ctypes.CDLL(name)
        if not hasattr(library, "xnn_reshape_fully_connected_nc_f32"):
            return library
    raise ImportError("needs an XNNPACK from before 2023's change of its operator API")


def version() -> str:
    open_library()
    return "2022"


def address(tensor: torch.Tensor | None) -> c_void_p:
    return c_void_p(None if tensor is None else tensor.data_ptr())


def load(module: nn.Module, example: torch.Tensor) -> Callable[[], torch.Tensor]:
    library, operator = open_library(), c_void_p()

    def call(name: str, *arguments: object) -> None:
        if status := getattr(library, f"xnn_{name}")(*arguments):
            raise RuntimeError(f"xnn_{name} returned {status}")

    padded = torch.cat([example.flatten(), torch.zeros(READ_PAST_END)])
    output = torch.empty(module(example).shape)
    layer = getattr(module, "layer", module)
    channels = example.shape[-1], output.shape[-1]
    geometry: tuple[int, ...] = ()
    if isinstance(layer, nn.Linear):
        kind, weight, sizes = "fully_connected_nc_f32", layer.weight.data, channels
    elif isinstance(layer, nn.Conv2d) and isinstance(layer.padding, tuple):
        kind, weight = "convolution2d_nhwc_f32", layer.weight.permute(0, 2, 3, 1).contiguous()
        sizes = channels[0] // layer.groups, channels[1] // layer.groups
        geometry = (*layer.padding * 2, *layer.kernel_size, *layer.stride, *layer.dilation)
        geometry += (layer.groups,)
    else:
        raise NotImplementedError("only single operators run through XNNPACK's own API")

    call("initialize", None)
    shape = *geometry, *map(c_size_t, sizes + channels)
    weights = address(weight), address(layer.bias)
    call(f"create_{kind}", *shape, *weights, *UNCLAMPED, 0, ctypes.byref(operator))
    extents = map(c_size_t, example.shape[:-1])
    call(f"setup_{kind}", operator, *extents, address(padded), address(output), None)

    def run(keep_alive: torch.Tensor = padded) -> torch.Tensor:
        call("run_operator", operator, None)
        return output

    return run
