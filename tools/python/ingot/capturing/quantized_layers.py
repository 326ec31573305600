"""What each of PyTorch's quantized operators computes, in float and before its last rounding."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

from .. import private
from .quantized_weights import (
    dequantized,
    input_for,
    is_narrow,
    is_torchao,
    rebuilt,
    unpacked,
    unrecorded,
)
from .recorder import Recorder
from .schemas import call, schema_of

# The names that the result's scale and zero point have, each before any that may mean another.
_RESULT_GRID = (
    ("output_scale", "Y_scale_i", "scale"),
    ("output_zero_point", "Y_zero_point_i", "zero_point"),
)
_WITH_INPUT = ("linear", "conv2d", "conv3d")  # the calls for which torchao rounds an input


def is_packed_call(function: Any) -> bool:
    return private.is_of_namespace(function, "quantized")


def _highest_level(reduce_range: bool) -> int:
    return 127 if reduce_range and torch.backends.quantized.engine != "qnnpack" else 255


def _on_dynamic_grid(x: torch.Tensor, reduce_range: bool) -> torch.Tensor:
    highest = _highest_level(reduce_range)
    low, high = x.amin().clamp(max=0), x.amax().clamp(min=0)
    scale = torch.where(low == high, 1, (high - low) / highest)
    zero = (-low / scale).round().clamp(0, highest).int()
    return torch.fake_quantize_per_tensor_affine(x, scale, zero, 0, highest)


def _convolution(recorder: Recorder, rank: int, x: torch.Tensor, packed: Any) -> torch.Tensor:
    """One of a single axis is packed as if it had two."""
    weight, bias = unpacked(recorder, packed)
    weight = weight.squeeze(2) if weight.dim() > rank + 2 else weight
    with unrecorded(recorder):
        sizes = packed.stride(), packed.padding(), packed.dilation(), packed.output_padding()
        stride, padding, dilation, extra = (list(each)[-rank:] for each in sizes)
        is_transposed, groups = packed.transpose(), packed.groups()
    return torch.convolution(
        x, weight, bias, stride, padding, dilation, is_transposed, extra, groups
    )


def _embedding_bag(
    table: torch.Tensor, indices: Any, offsets: Any, _: Any, __: Any, is_pruned: bool, *rest: Any
) -> Any:
    """PyTorch's kernel sums, whatever the mode."""
    weights, _, has_last = rest
    if is_pruned:
        return NotImplemented
    return F.embedding_bag(
        indices,
        table,
        offsets,
        mode="sum",
        per_sample_weights=weights,
        include_last_offset=has_last,
    )


def _with_dynamic_inputs(recorder: Recorder, reduce_range: bool, result: Any) -> Any:
    """Has the compiler round the inputs and the state of the recurrent layer just recorded."""
    node = recorder.last
    assert node is not None
    operator, names = node.target, list(node.arguments)
    node.arguments["_highest_level"] = _highest_level(reduce_range)
    node.target = lambda *items: call(operator, dict(zip(names, items[:-1], strict=True)))
    return result


def _recurrent(recorder: Recorder, name: str, named: dict[str, Any]) -> Any:
    weights = []
    for cell in named["params"]:
        with unrecorded(recorder):
            kind, biases, _, flags, packed = cell.__getstate__()[0]
        layers = [unpacked(recorder, each) for each in packed]
        own = recorder.knowledge.unpacked.setdefault(hash(cell), (cell, *biases))[1:]
        weights += [weight for weight, _ in layers] + list(own or (bias for _, bias in layers))
    arguments = [x for key, x in named.items() if key not in ("dtype", "use_dynamic")]
    arguments[list(named).index("params")] = [x for x in weights if x is not None]
    result = getattr(torch, name.removeprefix("quantized_"))(*arguments)
    if kind != "quantized_dynamic":  # Weights of float16 meet their inputs as they are.
        return result
    return _with_dynamic_inputs(recorder, bool(flags and flags[0]), result)


def _cell(recorder: Recorder, kind: str, x: Any, state: Any, *parts: Any) -> Any:
    weights = [unpacked(recorder, packed) for packed in parts[:2]]
    biases = [bias for _, bias in weights]
    result = getattr(torch, kind)(x, state, *(weight for weight, _ in weights), *biases)
    return _with_dynamic_inputs(recorder, False, result)


def _batch_norm(x: Any, weight: Any, bias: Any, mean: Any, variance: Any, eps: float) -> Any:
    return F.batch_norm(x, mean, variance, weight, bias, eps=eps)


_PLAIN: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("add", "add_scalar"), lambda x, y: x + y),
    **dict.fromkeys(("mul", "mul_scalar"), lambda x, y: x * y),
    **{f"batch_norm{rank}": _batch_norm for rank in ("", "1d", "2d", "3d")},
    **{name: getattr(torch, name) for name in ("cat", "matmul", "sigmoid", "softmax", "clamp")},
    **{name: getattr(torch, name) for name in ("layer_norm", "group_norm", "celu", "threshold")},
    **{name: getattr(torch, name) for name in ("max_pool1d", "max_pool2d")},
    "dropout": lambda x, *_: x.clone(),
    "elu": torch.ops.aten.elu,
    "hardswish": F.hardswish,
    "instance_norm": lambda x, weight, bias, eps: F.instance_norm(
        x, None, None, weight, bias, eps=eps
    ),
    "leaky_relu": lambda x, slope, _: F.leaky_relu(x, slope),
    "prelu": lambda x, weight: F.prelu(x, weight.flatten()),
    "relu6": F.relu6,
}


def _packed_layer(recorder: Recorder, name: str, x: Any, *rest: Any) -> Any:
    if cell := re.fullmatch(r"quantized_(\w+)_dynamic", name):
        return _cell(recorder, cell[1], x, *rest)
    if name.endswith("_dynamic"):
        x, rest = _on_dynamic_grid(x, rest[1]), rest[:1]
    name = name.removesuffix("_fp16").removesuffix("_dynamic")
    if convolution := re.fullmatch(r"conv(?:_transpose)?(\d)d(_add)?", name):
        y = _convolution(recorder, int(convolution[1]), x, rest[bool(convolution[2])])
        return y + rest[0] if convolution[2] else y
    if name in ("linear", "linear_tanh", "linear_leaky_relu"):
        y = F.linear(x, *unpacked(recorder, rest[0]))
        return y.tanh() if name == "linear_tanh" else F.leaky_relu(y, *rest[1:]) if rest[1:] else y
    if name in ("embedding_byte", "embedding_4bit") and not rest[1]:
        return F.embedding(rest[0], unpacked(recorder, x)[0])
    if name in ("embedding_bag_byte", "embedding_bag_4bit"):
        return _embedding_bag(unpacked(recorder, x)[0], *rest)
    return NotImplemented


def _named(function: Any, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """The arguments of the overload that takes them, in order, with the defaults."""
    is_packet = hasattr(function, "overloads")
    for each in [getattr(function, k) for k in function.overloads()] if is_packet else [function]:
        named = dict(zip(schema_of(each).positional, args, strict=False)) | kwargs
        named = schema_of(each).defaults | named
        is_whole = len(args) <= len(schema_of(each).positional)
        if is_whole and set(named) == set(schema_of(each).parameters):
            if torch.is_tensor(named.get("batch_sizes")) == ("batch_sizes" in named):
                return {name: named[name] for name in schema_of(each).parameters}
    raise TypeError(f"{function} does not take these arguments")


def _packed_call(recorder: Recorder, name: str, named: dict[str, Any]) -> Any:
    if name in ("quantized_lstm", "quantized_gru"):
        return _recurrent(recorder, name, named)
    for names in _RESULT_GRID:
        named.pop(next((key for key in names if key in named), ""), None)
    plain = re.sub(r"(?<!leaky)(?<!rnn)_relu(?=$|_dynamic)", "", name)
    function = _PLAIN.get(plain) or functools.partial(_packed_layer, recorder, plain)
    result = function(*named.values())
    if result is NotImplemented:
        raise recorder.refuse(f"quantized.{name} is not supported")
    return result if plain == name else result.relu()


def in_float(
    recorder: Recorder, function: Any, name: str, args: Any, kwargs: dict[str, Any], grid: Any
) -> Any:
    """Must be called under the modes. `grid` is that of the first quantized activation."""

    def widened(item: Any) -> Any:
        is_weight = isinstance(item, torch.Tensor) and is_narrow(item)
        return dequantized(recorder, item) if is_weight else item

    weight = args[1] if len(args) > 1 else kwargs.get("weight")
    if name in _WITH_INPUT and isinstance(weight, torch.Tensor) and is_torchao(weight):
        args = (input_for(weight, args[0]), *args[1:])
    args = rebuilt(widened, args)
    kwargs = {key: rebuilt(widened, item) for key, item in kwargs.items()}
    if name in ("quantize_per_tensor", "dequantize"):
        return args[0].clone()
    if name == "int_repr":
        dtype = {torch.quint8: torch.uint8, torch.qint8: torch.int8}.get(grid[2], torch.int32)
        return ((args[0] / grid[0]).round() + grid[1]).to(dtype)
    if is_packed_call(function) or name in ("quantized_lstm", "quantized_gru"):
        return _packed_call(recorder, name, _named(function, args, kwargs))
    return function(*args, **kwargs)
