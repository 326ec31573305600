"""The parts of TorchScript that are Python: numbers, containers, objects and tensor attributes."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import torch

from .. import private
from .stand_ins import extreme, length, math_function, promoting_extreme
from .symbolic import MATH_FUNCTIONS, as_bool, as_float, as_int, compute, forced, real

_DTYPES = (
    torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.float16, torch.float32,
    torch.float64, torch.complex32, torch.complex64, torch.complex128, torch.bool, torch.qint8,
    torch.quint8, torch.qint32, torch.bfloat16,
)  # fmt: skip  # in the order of c10::ScalarType


def _number_tensor(number: Any) -> torch.Tensor:
    dtype = {bool: torch.bool, int: torch.int64, float: torch.float64}[type(real(number))]
    return torch.scalar_tensor(as_int(number) if dtype is torch.bool else number, dtype=dtype)


def _number(item: Any) -> Any:
    return item.item() if isinstance(item, torch.Tensor) else item


def converted(item: Any, type_name: str) -> Any:
    """The conversions that TorchScript applies to arguments."""
    conversions = {"int": as_int, "float": as_float, "bool": as_bool}
    if type_name in conversions:
        return conversions[type_name](_number(item))
    if type_name == "Tensor" and isinstance(item, (int, float)):
        return _number_tensor(item)
    if type_name.startswith("List[") and isinstance(item, tuple):
        return list(item)
    return private.compiled_of(item) if isinstance(item, private.ScriptModule) else item


class _Object:
    """An instance of a TorchScript class."""


def _get_attribute(node: Any, owner: Any) -> Any:
    is_module = isinstance(owner, private.CompiledModule)
    return owner.getattr(node.s("name")) if is_module else getattr(owner, node.s("name"))


def _set_attribute(node: Any, owner: Any, value: Any) -> None:
    if isinstance(owner, private.CompiledModule):
        owner.setattr(node.s("name"), forced(value))
    else:
        setattr(owner, node.s("name"), value)


def _raise(_: Any, message: str, *__: Any) -> None:
    raise RuntimeError(message)


def _is_instance(node: Any, item: Any) -> bool:
    kinds = {"Tensor": torch.Tensor, "int": int, "float": float, "bool": bool}
    kinds |= {"str": str, "NoneType": type(None), "List": list, "Tuple": tuple, "Dict": dict}
    names = [str(kind).partition("[")[0] for kind in node.tys("types")]
    return any(isinstance(item, kinds.get(name, ())) for name in names)


def _call_method(node: Any, owner: Any, *args: Any) -> Any:
    return private.script_method(owner, node.s("name"))(*args)


# Nodes that have no schema, or whose meaning is in their attributes.
STRUCTURAL: dict[str, Callable[..., Any]] = {
    "prim::GetAttr": _get_attribute,
    "prim::SetAttr": _set_attribute,
    "prim::CallMethod": _call_method,
    "prim::PythonOp": lambda node, *args: node.pyobj()(*args),
    "prim::CreateObject": lambda _: _Object(),
    "prim::ListConstruct": lambda _, *items: list(items),
    "prim::TupleConstruct": lambda _, *items: items,
    "prim::DictConstruct": lambda _, *items: dict(zip(items[::2], items[1::2], strict=True)),
    "prim::TupleIndex": lambda _, items, index: items[index],
    "prim::TupleSlice": lambda node, items: items[node.i("beg") : node.i("end")],
    "prim::ModuleContainerIndex": lambda _, owner, key: owner.getattr(str(forced(key))),
    "prim::ConstantChunk": lambda node, x: x.chunk(node.i("chunks"), node.i("dim")),
    "prim::NumToTensor": lambda _, number: _number_tensor(number),
    "prim::tolist": lambda _, tensor, *__: tensor.tolist(),
    "prim::isinstance": _is_instance,
    "prim::RaiseException": _raise,
    "prim::unchecked_cast": lambda _, item: item,
    "aten::format": lambda _, text, *items: text.format(*map(real, items)),
    **dict.fromkeys(
        ("prim::Uninitialized", "prim::Print", "prim::Enter", "prim::Exit", "aten::warn"),
        lambda *_: None,
    ),
}

# Questions about a tensor, whether or not the dispatcher has them.
QUERIES: dict[str, Callable[..., Any]] = {
    "size": lambda x, *dim: x.size(*dim) if dim else list(x.size()),
    "stride": lambda x, *dim: x.stride(*dim) if dim else list(x.stride()),
    "numel": lambda x: x.numel(),
    "dim": lambda x: x.dim(),
    "storage_offset": lambda x: x.storage_offset(),
    "item": lambda x: x.item(),
    "dtype": lambda x: _DTYPES.index(x.dtype),
    "device": lambda x: x.device if isinstance(x, torch.Tensor) else torch.device(x),
    "layout": lambda _: 0,
    "data": lambda x: x.detach(),
}


def _tensor(data: Any, dtype: int | None = None, *_: Any) -> torch.Tensor:
    return torch.as_tensor(data, dtype=None if dtype is None else _DTYPES[dtype])


def _append(items: list[Any], item: Any) -> list[Any]:
    items.append(item)
    return items


def _set_item(items: Any, key: Any, item: Any) -> Any:
    items[key] = item
    return items


def _range_length(start: Any, stop: Any, step: Any) -> Any:
    return extreme("max", -((start - stop) // step), 0)


def _method(name: str) -> Callable[..., Any]:
    return lambda owner, *args: getattr(owner, name)(*args)


# What the dispatcher does not have, by name. The rest runs in PyTorch, on pinned values.
PYTHON: dict[str, Callable[..., Any]] = {
    **{n: getattr(operator, n) for n in ("add", "sub", "mul", "floordiv", "neg", "abs")},
    **{n: getattr(operator, n) for n in ("eq", "ne", "lt", "le", "gt", "ge")},
    **{
        n: getattr(operator, n)
        for n in ("__and__", "__or__", "__xor__", "__lshift__", "__rshift__")
    },
    **{n: functools.partial(math_function, n) for n in MATH_FUNCTIONS},
    **{
        n: _method(n)
        for n in ("extend", "insert", "pop", "clear", "reverse", "update", "get", "copy")
    },
    **{n: operator.attrgetter(n) for n in ("is_cuda", "is_cpu", "is_nested", "requires_grad")},
    "div": operator.truediv,
    "remainder": operator.mod,
    "pow": lambda a, b: as_float(a) ** b,
    "floor": math.floor,
    "ceil": math.ceil,
    "max": functools.partial(promoting_extreme, "max"),
    "min": functools.partial(promoting_extreme, "min"),
    "Int": lambda x: int(x) if isinstance(x, str) else as_int(_number(x)),
    "Float": lambda x: float(x) if isinstance(x, str) else as_float(_number(x)),
    "Bool": lambda x: as_bool(_number(x)),
    **dict.fromkeys(("IntImplicit", "FloatImplicit", "ScalarImplicit"), _number),
    "__not__": functools.partial(compute, "torch.sym_not"),
    "__is__": operator.is_,
    "__isnot__": operator.is_not,
    "__contains__": operator.contains,
    "__getitem__": operator.getitem,
    "__range_length": _range_length,
    "__derive_index": lambda index, start, step: start + index * step,
    "len": length,
    "shape": QUERIES["size"],
    "list": list,
    "sum": sum,
    "append": _append,
    "add_": operator.iadd,
    "_set_item": _set_item,
    "Delete": operator.delitem,
    "keys": list,
    "values": lambda table: list(table.values()),
    "items": lambda table: list(table.items()),
    "slice": lambda items, start=None, end=None, step=1: items[start:end:step],
    "_unwrap_optional": lambda item: item,
    "tensor": lambda data, *rest: _tensor(data, *rest).clone(),
    "as_tensor": _tensor,
    "cpu": lambda x: x,
    "index": lambda x, at: (
        torch.ops.aten.index.Tensor(x, at) if torch.is_tensor(x) else x.index(at)
    ),
}
