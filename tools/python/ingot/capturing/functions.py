"""Intercepts the Python calls that never reach the dispatcher, or reach it with sizes baked in."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from .. import private
from . import control, custom, indexing, stack
from .ir import leaves, map_leaves
from .operators import OperatorMode, aten, item_of, pin_sizes, query, size_of
from .quantized import QuantizedCalls
from .recorder import unobserved
from .sequences import FEWEST_TO_ROLL, Growing, Pieces, joined
from .stand_ins import original_type, promoting_extreme
from .symbolic import TracedBool, as_float, as_int, compute, forced, is_traced, pinned, real
from .text import NUMBER_TYPES
from .variables import LISTED

# Ways for a tensor's data to leave PyTorch.
_EXITS = frozenset(
    (
        "numpy",
        "__reduce_ex__",
        "__dlpack__",
        "data_ptr",
        "untyped_storage",
        "apply_",
        "map_",
        "map2_",
    )
)
_VARYING_INTS = ("total_length", "kernel_size", "steps", "diagonal", "window_length", "length")
_FIXED = ("dim", "ndim", "dtype", "device", "requires_grad", "is_floating_point", "is_complex")
_SHORT_LIST = 4
_FROM_DATA = ("tensor", "as_tensor", "asarray", "new_tensor")


def _contiguous(tensor: torch.Tensor, memory_format: Any = torch.contiguous_format) -> Any:
    return aten.contiguous.default(tensor, memory_format=memory_format)


# Replacements that are written as a model would be, and so run under the mode.
_REWRITES: dict[str, Callable[..., Any]] = {
    "__getitem__": indexing.get_item,
    "__setitem__": indexing.set_item,
    "__bool__": lambda tensor: bool(tensor.item()),
    "__int__": lambda tensor: int(tensor.item()),
    "__float__": lambda tensor: float(tensor.item()),
    "__complex__": lambda tensor: complex(tensor.item()),
    "__deepcopy__": lambda tensor, _: tensor.detach().clone(),
    "contiguous": _contiguous,
    "data": lambda tensor: tensor.detach(),
    "nbytes": lambda tensor: tensor.numel() * tensor.element_size(),
    "sym_max": functools.partial(promoting_extreme, "max"),
    "sym_min": functools.partial(promoting_extreme, "min"),
    "sym_not": functools.partial(compute, "torch.sym_not"),
    "sym_ite": functools.partial(compute, "torch.sym_ite"),
    "sym_int": as_int,
    "sym_float": as_float,
    "sym_sum": sum,
}


def name_of(function: Any) -> str:
    name: str = getattr(function, "__name__", "")
    if name in ("__get__", "__set__"):
        return str(function.__self__.__name__) + ("=" if name == "__set__" else "")
    return name


class FunctionMode(TorchFunctionMode):
    """Gives the model traced sizes and numbers, and passes the rest on to the operator mode."""

    def __init__(self, operators: OperatorMode) -> None:
        super().__init__()
        self.operators, self.recorder = operators, operators.recorder
        self.quantized = QuantizedCalls(self)

    def __torch_function__(self, func: Any, kinds: Any, args: Any = (), kwargs: Any = None) -> Any:
        args = tuple(map(original_type, args))
        kwargs = {key: original_type(item) for key, item in (kwargs or {}).items()}
        name = name_of(func)
        if self.quantized.concern(func, name, args, kwargs):
            return self.quantized.call(func, name, args, kwargs)
        if not self.recorder.is_recording or name in _FIXED:
            return func(*args, **kwargs)
        if (
            name not in ("__getitem__", "__setitem__")
            and (
                growing := next(
                    (x for x in (*args, *kwargs.values()) if isinstance(x, Growing)), None
                )
            )
            is not None
        ):
            return self._call_on_list(growing, name, func, args, kwargs)
        if isinstance(func, private.HigherOrderOperator):
            return control.record(self, name, args, kwargs)
        if operator := custom.custom_operator(func, self.recorder.knowledge.compiler_has):
            return self._call_custom(operator, args, kwargs)
        if isinstance(func, private.OpOverloadPacket):
            name = ""
        if name in _REWRITES:
            with self, stack.Unwatched():
                return _REWRITES[name](*args, **kwargs)
        if reader := getattr(self, f"_read_{name}", None):
            with stack.Unwatched():
                return reader(*args, **kwargs)
        if (
            name in ("unbind", "split")
            and args
            and not self.recorder.knowledge.is_literal
            and (pieces := self._in_pieces(name, args, kwargs))
        ):
            return pieces
        if name in _EXITS and self.recorder.dependence(args[0]):
            raise self.recorder.refuse(
                f"{name}() takes data that depends on the input out of PyTorch, where capture "
                "cannot follow it; use tensor operations, item() or tolist()"
            )
        if name == "grad=":
            raise self.recorder.refuse("cannot follow an assignment to .grad; use an attribute")
        if name == "data=":
            return self._assign_data(*args)
        if name in _FROM_DATA and (built := self._from_data(name, func, args, kwargs)) is not None:
            return built
        if func is vars(torch.Tensor).get(name):  # A Python method has called the C++ one.
            func = getattr(private.TensorBase, name, func)
        if isinstance(func, types.FunctionType):  # Its body runs with this mode off.
            pin_sizes(self.recorder, [args, list(kwargs.values())])
            args = tuple(map(forced, args))
        with stack.Unwatched(not isinstance(func, types.FunctionType)):
            return self._pass_on(func, args, kwargs)

    def _pass_on(self, function: Any, args: Any, kwargs: Any) -> Any:
        operators = self.operators
        args, kwargs = list(map(_parsable, args)), {k: _parsable(v) for k, v in kwargs.items()}
        for position, name in _plain_int_parameters(name_of(function).partition(".")[0]):
            table, key = (args, position) if position < len(args) else (kwargs, name)
            if (position < len(args) or name in kwargs) and any(map(is_traced, leaves(table[key]))):
                operators.withheld[name], table[key] = table[key], map_leaves(real, table[key])
        expected, operators.is_expected = operators.is_expected, True
        try:
            return function(*args, **kwargs)
        except (TypeError, RuntimeError):
            # PyTorch's parser takes no traced number for some parameters, such as a bool.
            if self.recorder.refusal or not any(map(is_traced, leaves([args, [*kwargs.values()]]))):
                raise
            return function(*map(_forced, args), **{k: _forced(v) for k, v in kwargs.items()})
        finally:
            operators.is_expected = expected
            withheld, operators.withheld = operators.withheld, {}
            map_leaves(pinned, list(withheld.values()))  # No operator took them.

    def _call_custom(self, operator: Any, args: Any, kwargs: Any) -> Any:
        with self:
            shapes = custom.promised_shapes(operator, args, kwargs)
        result = self._pass_on(operator, args, kwargs)
        node = self.recorder.last
        if node and node.target is operator and node.results:
            shapes = shapes or custom.pinned_shapes(
                self.recorder, [args, [*kwargs.values()]], result
            )
            custom.make_external(self.recorder, node, result, shapes)
        return result

    def _read_size(self, tensor: torch.Tensor, dim: Any = None) -> Any:
        if dim is not None:
            return size_of(self.recorder, tensor, int(dim))
        return torch.Size([size_of(self.recorder, tensor, axis) for axis in range(tensor.dim())])

    _read_shape = _read_size

    def _read_stride(self, tensor: torch.Tensor, dim: Any = None) -> Any:
        if dim is None:
            return tuple(self._read_stride(tensor, axis) for axis in range(tensor.dim()))
        stride, axis = tensor.stride(int(dim)), int(dim) % tensor.dim()
        return query(self.recorder, aten.sym_stride.int, tensor, stride, f"stride({dim})", dim=axis)

    def _read_numel(self, input: torch.Tensor) -> Any:
        return query(self.recorder, aten.sym_numel.default, input, input.numel(), "numel()")

    _read_nelement = _read_numel

    def _read_storage_offset(self, tensor: torch.Tensor) -> Any:
        operator, value = aten.sym_storage_offset.default, self.recorder.value_of(tensor)
        offset = int(tensor.storage_offset())
        if not value.dependence:
            return offset
        return self.recorder.add_number(
            str(operator), operator, {"self": value}, offset, "storage_offset()", True
        )

    def _read___repr__(self, tensor: torch.Tensor, **_: Any) -> str:
        if self.recorder.dependence(tensor) and not stack.is_reporting():
            raise self.recorder.refuse(
                "the text of a tensor that depends on the input is used, not only logged"
            )
        with unobserved():
            return repr(tensor)

    def _read_item(self, tensor: torch.Tensor) -> Any:
        return item_of(self.recorder, tensor)

    def _read___index__(self, tensor: torch.Tensor) -> int:
        if tensor.is_floating_point() or tensor.numel() != 1:
            raise TypeError("only integer tensors of a single element can be converted to an index")
        return int(item_of(self.recorder, tensor))

    def _read_tolist(self, tensor: torch.Tensor) -> Any:
        if not self.recorder.dependence(tensor):
            with private.without_dispatch_modes():
                return tensor.tolist()
        with self:
            if not tensor.dim():
                return tensor.item()
            size: Any = tensor.size(0)
            count = real(size)
            if is_traced(size) and (rows := self._as_growing(tensor, count)) is not None:
                return rows
            if is_traced(size):  # The end of a sequence is shorter if the sequence is.
                count = size.node.force(others=tuple(range(count)) if count <= _SHORT_LIST else ())
            return [tensor.select(0, k).tolist() for k in range(count)]

    def _as_growing(self, tensor: torch.Tensor, count: int) -> Any:
        """tolist() of a long vector, unless the model has turned out to need a real list."""
        knowledge, slot = self.recorder.knowledge, (LISTED, stack.site_of(stack.frames()))
        if tensor.dim() > 1 or tensor.is_complex() or slot in knowledge.demoted:
            return None
        if not knowledge.grows_lists or (count <= _SHORT_LIST and not stack.is_starting_a_loop()):
            return None
        knowledge.used_stand_ins = True
        kind = float if tensor.is_floating_point() else bool if tensor.dtype == torch.bool else int
        fields = {
            "form": (False, ((kind,),)),
            "slots": frozenset({slot}),
            "recorder": self.recorder,
        }
        return Growing.make(
            list, None, columns=[tensor.to(NUMBER_TYPES[kind], copy=True)], **fields
        )

    def _in_pieces(self, name: str, args: Any, kwargs: Any) -> Pieces | None:
        """For a loop over unbind() or split(), if it is long or its length varies."""
        tensor, rest = args[0], [*args[1:], *kwargs.values()]
        size = rest.pop(0) if name == "split" and rest else None
        if "dim" in kwargs and len(kwargs) > 1 or not stack.is_starting_a_loop():
            return None
        if name == "split" and (type(size) is not int or size < 1):
            return None
        length = size_of(self.recorder, tensor, axis := int(rest[0]) if rest else 0)
        is_long = is_traced(length) or length >= FEWEST_TO_ROLL * (size or 1)
        return Pieces(tensor, axis, size) if is_long else None

    def _call_on_list(
        self, items: Growing, name: str, function: Any, args: Any, kwargs: Any
    ) -> Any:
        with self:
            if name in _FROM_DATA and items.has_numbers():
                sample = [items.form[1][0][0]()]
                with unobserved():
                    dtype = function(*(sample if x is items else x for x in args), **kwargs).dtype
                return items.stacked()[0].to(dtype, copy=True)
            if not args or args[0] is not items or "out" in kwargs:
                items.give_up()
            return joined(name, items, *args[1:], *kwargs.values())

    def _assign_data(self, tensor: torch.Tensor, new: torch.Tensor) -> None:
        """The tensor keeps its place in the model, so this is a write."""
        if (tensor.dtype, tensor.shape) != (new.dtype, new.shape):
            raise self.recorder.refuse(
                "an assignment to .data changes the tensor's shape or type; assign the attribute"
            )
        recorder, memory = self.recorder, self.recorder.memory_of(tensor)
        views = [
            x
            for x, _ in recorder.values.items()
            if x is not tensor and recorder.memory_of(x) is memory
        ]
        with self:
            for ours, theirs in zip(tensor.shape, new.shape, strict=True):
                private.check(ours == theirs)
            copies = [view.clone() for view in views]
            tensor.copy_(new)
        for view, copy in zip(views, copies, strict=True):  # They keep the old data.
            with unobserved():
                view.data = copy
            recorder.values[view] = recorder.value_of(copy)
        recorder.memory_of(new).is_given_away = True

    def _from_data(self, name: str, function: Any, args: Any, kwargs: Any) -> Any:
        """torch.tensor() and its kin, if their data holds traced numbers or tensors."""
        kwargs = dict(kwargs)
        prefix, rest = (args[:1], args[1:]) if name == "new_tensor" else ((), args)
        data = rest[0] if rest else kwargs.pop("data", None)
        if isinstance(data, torch.Tensor):
            return None
        if not any(is_traced(item) or isinstance(item, torch.Tensor) for item in leaves(data)):
            return None
        with private.without_dispatch_modes():
            dtype = function(*prefix, map_leaves(real, data), *rest[1:], **kwargs).dtype

        def build(item: Any) -> torch.Tensor:
            if isinstance(item, (list, tuple)):
                return torch.stack([build(part) for part in item])
            if isinstance(item, torch.Tensor):
                return item.reshape(()).to(dtype)
            return torch.scalar_tensor(item, dtype=dtype)

        with self:
            return build(data)


def _forced(item: Any) -> Any:
    if isinstance(item, (list, tuple)):
        return tuple(map(_forced, item))
    return forced(item)


def _parsable(item: Any) -> Any:
    return torch.SymBool(item.node) if type(item) is TracedBool else item


@functools.cache
def _plain_int_parameters(function: str) -> list[tuple[int, str]]:
    """Sizes that PyTorch's parser would pin, because its schema says int and not SymInt."""
    packet = getattr(aten, function, None) if not function.startswith("__") else None
    if not isinstance(packet, private.OpOverloadPacket):
        return []
    found = {
        (position, parameter.name)
        for overload in packet.overloads()
        for position, parameter in enumerate(private.schema(getattr(packet, overload)).arguments)
        if parameter.name in _VARYING_INTS and "int" in str(parameter.type)
    }
    return sorted(found) if len({name for _, name in found}) == len(found) else []
