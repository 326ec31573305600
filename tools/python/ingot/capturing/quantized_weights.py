"""Weights that PyTorch or torchao has quantized, as expressions of plain integer tensors."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .. import private
from .recorder import Recorder, unobserved

_INT8, _INTX, _INT4 = "Int8Tensor", "IntxUnpackedToInt8Tensor", "Int4OpaqueTensor"


def is_torchao(tensor: torch.Tensor) -> bool:
    return type(tensor).__module__.startswith("torchao.")


def is_narrow(tensor: torch.Tensor) -> bool:
    """Whether it is quantized, and so cannot be traced as it is."""
    return is_torchao(tensor) or tensor.is_quantized


def rebuilt(function: Callable[[Any], Any], item: Any) -> Any:
    """Applies it to the leaves of plain lists and tuples, which keep their types."""
    if type(item) in (list, tuple):
        return type(item)(rebuilt(function, part) for part in item)
    return function(item)


@contextlib.contextmanager
def unrecorded(recorder: Recorder) -> Iterator[None]:
    """The methods of packed weights are C++, which TorchScript's walker must leave to PyTorch."""
    recorder.is_recording = False
    try:
        with unobserved():
            yield
    finally:
        recorder.is_recording = True


def unpacked(recorder: Recorder, packed: Any) -> tuple[torch.Tensor, torch.Tensor | None]:
    """The weight and bias of a packed layer, which are the same tensors in each run."""
    known = recorder.knowledge.unpacked
    if hash(packed) not in known:
        with unrecorded(recorder):
            if "Embedding" in private.class_name(packed):
                weight, bias = torch.ops.quantized.embedding_bag_unpack(packed), None
            elif hasattr(packed, "unpack"):
                weight, bias = packed.unpack()
            else:
                weight, bias = packed.__getstate__()[0]
        known[hash(packed)] = packed, weight, bias
    _, weight, bias = known[hash(packed)]
    return dequantized(recorder, weight) if is_narrow(weight) else weight, bias


def _parts(weight: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Its integers, and a scale and a zero point that broadcast against them."""
    if weight.qscheme() in (torch.per_tensor_affine, torch.per_tensor_symmetric):
        scale, zero = torch.tensor(weight.q_scale()), torch.tensor(float(weight.q_zero_point()))
    else:
        shape = [-1 if axis == weight.q_per_channel_axis() else 1 for axis in range(weight.dim())]
        scale = weight.q_per_channel_scales().float().reshape(shape)
        zero = weight.q_per_channel_zero_points().float().reshape(shape)
    if weight.dtype == torch.quint4x2:
        pairs = weight.int_repr()
        integers = torch.stack([pairs & 15, pairs >> 4], -1).flatten()[: weight.numel()]
        return integers.reshape(weight.shape), scale, zero
    return weight.int_repr().contiguous(), scale, zero


def _opaque_parts(weight: Any) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Integers from -8 to 7, and each group's scale and offset.

    The order of the nibbles depends on the CPU, so PyTorch's kernel reads them out.
    """
    (rows, depth), group = weight.shape, weight.block_size[1]
    scale, offset = weight.scale_and_zero.float().permute(2, 1, 0)[:, :rows, :, None]
    units = torch.tensor([1.0, 0.0]).expand(weight.scale_and_zero.shape).contiguous()
    products = private.int4_product(torch.eye(depth), weight.qdata, group, units)
    integers = products.T[:rows].to(torch.int8)
    return integers.reshape(rows, -1, group).contiguous(), scale.contiguous(), offset.contiguous()


def dequantized(recorder: Recorder, weight: torch.Tensor) -> torch.Tensor:
    """Must be called under the modes."""
    known = recorder.knowledge.unpacked
    if type(weight).__name__ == _INT4 and getattr(weight, "act_mapping_type", None) is None:
        if id(weight) not in known:
            with unrecorded(recorder), private.without_dispatch_stack():
                known[id(weight)] = weight, *_opaque_parts(weight)
        _, integers, scale, offset = known[id(weight)]
        groups: torch.Tensor = integers.float() * scale + offset
        return groups.flatten(1).to(weight.dtype)
    if is_torchao(weight):
        if type(weight).__name__ not in (_INT8, _INTX):
            raise recorder.refuse(
                f"torchao's {type(weight).__name__} is not supported; {_INT8} and {_INTX} are. "
                "For four bits, use IntxWeightOnlyConfig(torch.int4, PerGroup(32)) or "
                "PrototypeInt4WeightOnlyConfig"
            )
        return weight.dequantize()
    if id(weight) not in known:
        with unobserved():
            known[id(weight)] = weight, *_parts(weight)
    _, integers, scale, zero = known[id(weight)]
    real: torch.Tensor = (integers.float() - zero) * scale
    return real


def input_for(weight: Any, x: torch.Tensor) -> torch.Tensor:
    """The input of a layer, rounded as its torchao weight asks."""
    from torchao import quantization as ao

    if getattr(weight, "act_pre_scale", None) is not None:
        x = x * weight.act_pre_scale
    scale, zero, limits, eps = None, None, (-128, 127), None
    if getattr(weight, "activation_quantization", None) is not None:
        mapping, is_whole = ao.MappingType.ASYMMETRIC, False
    elif (settings := getattr(weight, "act_quant_kwargs", None)) is not None:
        mapping, is_whole = settings.mapping_type, isinstance(settings.granularity, ao.PerTensor)
        scale, zero = weight.act_quant_scale, weight.act_quant_zero_point
        limits, eps = (-64, 63) if settings.reduce_range else limits, torch.finfo().eps
    else:
        return x
    block = tuple(x.shape) if is_whole else (*[1] * (x.dim() - 1), x.shape[-1])
    if scale is None:
        scale, zero = ao.choose_qparams_affine(
            x, mapping, block, torch.int8, *limits, eps, eps and torch.float32, torch.int8
        )
    if zero is None:
        zero = torch.zeros_like(scale, dtype=torch.int8)
    integers = ao.quantize_affine(x, block, scale, zero, torch.int8, *limits)
    rounded: torch.Tensor = ao.dequantize_affine(
        integers, block, scale, zero, torch.int8, output_dtype=x.dtype
    )
    return rounded
