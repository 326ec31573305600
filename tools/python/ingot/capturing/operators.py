"""Records every operator that reaches the dispatcher.

Autograd's dispatch keys are off, so composite operators such as `linear` arrive whole, with the
overload that PyTorch's own parser chose and with traced numbers still in their arguments.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .. import private
from . import failures, size_tensors, stack
from .ir import Dependence, Value, leaves, map_leaves
from .memo import Memo
from .recorder import Recorder, unobserved
from .schemas import call, schema_of, split
from .symbolic import as_bool, forced, is_traced, origin_of, pinned, real, wrap

aten: Any = torch.ops.aten

_SIZE_QUERIES = ("sym_size", "sym_stride", "sym_numel", "sym_storage_offset")
_NUMBERS_FROM_DATA = ("equal", "allclose", "is_same_size")
_SAME_UNLESS_CONVERTED = ("to", "type_as", "dropout", "resolve_conj", "resolve_neg")
_NOT_OPERATORS = ("profiler", "prim")
_UPDATE_STATISTICS = ("batch_norm", "native_batch_norm", "instance_norm")


@contextlib.contextmanager
def below_autograd() -> Iterator[None]:
    views = private.DispatchKeySet(private.DispatchKey.ADInplaceOrView)
    with private.without_autograd_keys(), private.without_keys(views):
        yield


@functools.cache
def is_composite(operator: Any) -> bool:
    """Whether eager runs it as other operators, in C++."""
    has_kernel = functools.partial(private.has_kernel_for_key, operator.name())
    return (
        private.has_kernel(operator.name())
        and has_kernel(private.DispatchKey.CompositeImplicitAutograd)
        and not has_kernel(private.DispatchKey.CPU)
    )


def _run_constituents(mode: private.DispatchMode, operator: Any, args: Any, kwargs: Any) -> Any:
    with mode:
        return private.call_kernel(
            operator, private.DispatchKey.CompositeImplicitAutograd, *args, **kwargs
        )


def _sized_by_data(operator: Any, args: Any) -> bool:
    if operator is aten.index.Tensor:
        return any(i is not None and i.dtype in (torch.bool, torch.uint8) for i in args[1])
    return schema_of(operator).is_sized_by_data


class _Watcher(private.DispatchMode):
    """Looks inside a composite operator for a size that comes from data."""

    found = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if is_composite(func):
            return _run_constituents(self, func, args, kwargs or {})
        self.found |= _sized_by_data(func, args)
        return func(*args, **(kwargs or {}))


def pin_sizes(recorder: Recorder, items: Any) -> None:
    """Guards every size of some tensors, for code that reads sizes where capture cannot see."""
    for tensor in leaves(items):
        if isinstance(tensor, torch.Tensor):
            for axis in range(tensor.dim()):
                pinned(size_of(recorder, tensor, axis))


def size_of(recorder: Recorder, tensor: torch.Tensor, axis: int) -> Any:
    """tensor.size(axis), traced if it can vary."""
    size, axis = tensor.size(axis), axis % max(tensor.dim(), 1)
    value = recorder.value_of(tensor)
    port = recorder.inputs.get(value)
    if port is None:
        return query(recorder, aten.sym_size.int, tensor, size, f"size({axis})", dim=axis)
    if (name := port.sizes[axis]) is None:
        return size
    traced = query(recorder, aten.sym_size.int, tensor, size, name, dim=axis)
    traced.node.value.expression = port.formulas[axis]
    return traced


def query(
    recorder: Recorder, operator: Any, tensor: torch.Tensor, answer: int, text: str, **more: int
) -> Any:
    """Something that follows from a tensor's shape, traced if that can vary."""
    value = recorder.value_of(tensor)
    if not value.shape_dependence:
        return answer
    return recorder.add_number(str(operator), operator, {"self": value, **more}, answer, text)


def item_of(recorder: Recorder, tensor: torch.Tensor) -> Any:
    """tensor.item(), traced if it can vary."""
    if (known := size_tensors.known_number(recorder, tensor)) is not None:
        return known
    with unobserved():
        number: Any = tensor.item()
    dependence = recorder.dependence(tensor)
    if not dependence:
        return number
    if isinstance(number, complex):
        raise recorder.refuse("item() of a complex tensor; take its real and imaginary parts first")
    arguments = {"self": recorder.value_of(tensor)}
    traced = recorder.add_number("aten.item.default", aten.item, arguments, number, "item()", True)
    traced.node.value.dependence = dependence
    if not recorder.value_of(tensor).shape_dependence or tensor.dim() == 0:
        size_tensors.remember(recorder, tensor, traced)
    return traced


class OperatorMode(private.DispatchMode):
    """Runs each operator on real values and records it."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self.recorder = recorder
        self.is_expected = False  # whether the caller takes its sizes from traced numbers
        self.withheld: dict[str, Any] = {}  # traced arguments, whose real values the parser got

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if stop := self.recorder.route.stop:  # The model has swallowed it.
            raise stop
        with private.without_function_modes(), stack.Unwatched():
            names = schema_of(func).parameters
            named = dict(zip(names, args, strict=False)) | (kwargs or {})
            if self.recorder.is_recording and func.namespace not in _NOT_OPERATORS:
                withheld = {
                    name: self.withheld.pop(name) for name in names if name in self.withheld
                }
                return self._record(func, named | withheld)
            for tensor in _written(func, named):
                self.recorder.before_unrecorded_write(tensor)
                self.recorder.knowledge.memo.stamp(tensor)
            return call(func, {key: map_leaves(real, item) for key, item in named.items()})

    def _record(self, operator: Any, named: dict[str, Any]) -> Any:
        recorder, name = self.recorder, schema_of(operator).name
        if name in ("lift_fresh", "lift_fresh_copy"):
            return self._literal(named["self"])
        if name == "detach_":
            return named["self"]
        if name in ("item", "_local_scalar_dense"):
            return item_of(recorder, named["self"])
        if name == "is_nonzero":
            return forced(as_bool(item_of(recorder, named["self"])))
        if name == "sym_size" and "dim" in named:
            return size_of(recorder, named["self"], named["dim"])
        if operator is aten.narrow.Tensor:
            start = item_of(recorder, named["start"])
            return self._record(aten.narrow.default, named | {"start": start})
        if torch.get_default_dtype() != recorder.knowledge.baseline.default_dtype:
            raise recorder.refuse(
                "the model has changed PyTorch's default dtype; pass dtype= instead"
            )
        if named.get("generator") is not None:
            raise recorder.refuse("a compiled model draws from its own seed, not from a Generator")
        if not self.is_expected:
            pin_sizes(recorder, list(named.values()))
        if self._needs_constituents(operator, named):
            pin_sizes(recorder, list(named.values()))
            expected, self.is_expected = self.is_expected, False
            try:
                return _run_constituents(self, operator, *split(operator, named))
            finally:
                self.is_expected = expected
        if name == "squeeze" and recorder.value_of(named["self"]).shape_dependence:
            return self._squeeze(named["self"], named.get("dim"))
        self._guard_count(name, named)
        operands = size_tensors.known_operands(recorder, name, named)
        result = self._run(operator, named)
        if operands is not None:
            size_tensors.follow(recorder, name, operands, result)
        return result

    def _run(self, operator: Any, named: dict[str, Any]) -> Any:
        recorder, name = self.recorder, schema_of(operator).name
        arguments = {key: recorder.argument(item) for key, item in named.items()}
        operands = list(leaves(list(named.values())))
        contents = recorder.dependence(operands)
        if is_random := _is_random(operator, named):
            contents = Dependence.DATA
        shape = self._shape_dependence(operator, named)
        written = _written(operator, named)
        for tensor in written:
            recorder.before_write(tensor, contents)

        reals = {key: map_leaves(real, item) for key, item in named.items()}
        if name == "select" and recorder.route.is_forced and (shape or is_traced(named["index"])):
            if reals["self"].dim() and not stack.catches(stack.caught(stack.frames()), IndexError):
                failures.keep_in_range(recorder, reals)
        run = functools.partial(_call_and_watch, operator, reals, contents)
        run = functools.partial(remembered, recorder.knowledge.memo, operator, reals, run)
        result, from_data = failures.attempt(recorder, operator, arguments, reals, run)
        if from_data:
            shape = max(shape, contents)
        if result is not None and not any(isinstance(r, torch.Tensor) for r in leaves(result)):
            return self._number(operator, arguments, result, contents)

        if not written and any(result is operand for operand in operands):
            if not shape or (name in _SAME_UNLESS_CONVERTED and not named.get("memory_format")):
                return result
            result = aten.alias(result)  # At other sizes it may be a copy.
        reshapes = schema_of(operator).reshapes or "out" in named
        values = []
        for tensor in leaves([] if result is None else result):
            if not isinstance(tensor, torch.Tensor):
                raise recorder.refuse(f"{operator} returns a {type(tensor).__name__} among tensors")
            old = recorder.values.get(tensor)
            values.append(recorder.bind(tensor, contents, shape))
            if old and not reshapes:  # Written in place, so the old value still names it.
                recorder.rebind(tensor, old)
        node = recorder.add(
            schema_of(operator).full_name,
            operator,
            arguments,
            values,
            bool(written) or is_random or not values,
        )
        if from_data and values:
            recorder.observe(node, _size_from_data(name, reals, next(leaves(result))))
        elif name == "arange" and any(_is_traced_float(item) for item in arguments.values()):
            recorder.observe(node, result.numel())
        return result

    def _shape_dependence(self, operator: Any, named: dict[str, Any]) -> Dependence:
        """Numbers that an operator only computes with do not change its result's shape."""
        levels = [Dependence.NOTHING]
        for name, argument in named.items():
            for item in leaves(argument):
                if isinstance(item, torch.Tensor):
                    levels.append(self.recorder.value_of(item).shape_dependence)
                elif name in schema_of(operator).sizes and is_traced(item):
                    levels.append(self.recorder.dependence(item))
        return max(levels)

    def _number(self, operator: Any, arguments: Any, result: Any, contents: Dependence) -> Any:
        name = schema_of(operator).name
        is_query = name in _SIZE_QUERIES
        if contents and (is_query or name in _NUMBERS_FROM_DATA or operator.namespace != "aten"):
            if not isinstance(result, (int, float)):
                raise self.recorder.refuse(f"{operator} returns a {type(result).__name__}")
            traced = self.recorder.add_number(
                str(operator), operator, arguments, result, f"{name}()", True
            )
            traced.node.value.is_read = not is_query
            return traced if is_query else forced(traced)
        return result

    def _literal(self, tensor: torch.Tensor) -> torch.Tensor:
        """torch.tensor(data) gives new memory in each call, which the model may write."""
        recorder = self.recorder
        if not recorder.values.get(tensor):
            source = recorder.knowledge.literal(tensor).value
            recorder.knowledge.memo.stamp(tensor, source)
            result = recorder.bind(tensor, Dependence.NOTHING, Dependence.NOTHING)
            recorder.add("aten.clone.default", aten.clone.default, {"self": source}, [result])
        return tensor

    def _needs_constituents(self, operator: Any, named: dict[str, Any]) -> bool:
        """A composite reads sizes, and the data of integer tensors, without the dispatcher."""
        if not is_composite(operator) or self.recorder.knowledge.compiler_has(operator):
            return False
        if operator.namespace != "aten":
            return True
        for item in leaves(list(named.values())):
            if isinstance(item, torch.Tensor):
                is_index = not item.is_floating_point() and not item.is_complex()
                if self.recorder.value_of(item).shape_dependence:
                    return False
                if is_index and self.recorder.dependence(item):
                    return False
            elif is_traced(item):
                return False
        return True

    def _squeeze(self, tensor: torch.Tensor, dim: Any) -> Any:
        """The result's rank depends on sizes, which is a guard."""
        rank = tensor.dim()
        axes = range(rank) if dim is None else leaves(dim)
        result = self._run(aten.alias.default, {"self": tensor})
        for axis in sorted({axis % rank for axis in axes if rank}, reverse=True):
            if size_of(self.recorder, tensor, axis) == 1:
                result = self._run(aten.select.int, {"self": result, "dim": axis, "index": 0})
        return result

    def _guard_count(self, name: str, named: dict[str, Any]) -> None:
        """The length of a Python list depends on sizes, which is a guard."""
        if name not in ("unbind", "split", "chunk", "unsafe_split", "unsafe_chunk"):
            return
        size = size_of(self.recorder, named["self"], named.get("dim", 0))
        piece = named.get("split_size", 1)
        if "chunks" in named:
            piece = (size + (named["chunks"] - 1)) // named["chunks"]
        elif origin := origin_of(piece):
            piece = wrap(origin)
        if not isinstance(piece, (list, tuple)) and real(piece) > 0:
            pinned(size if name == "unbind" else (size + (piece - 1)) // piece)


def remembered(memo: Memo, operator: Any, named: dict[str, Any], run: Callable[[], Any]) -> Any:
    if not memo.is_used:
        return run()
    written = _written(operator, named)
    if operator.namespace == "aten" and not _is_random(operator, named):
        return memo.call(operator, named, written, run)
    map_leaves(memo.stamp, written)
    return run()


def _call_and_watch(operator: Any, named: dict[str, Any], contents: Dependence) -> tuple[Any, bool]:
    """The result, and whether data decided its shape."""
    args, kwargs = split(operator, named)
    if not contents or not is_composite(operator):
        from_data = bool(contents) and _sized_by_data(operator, args)
        if operator is aten._pack_padded_sequence.default:
            from_data = True
        return operator(*args, **kwargs), from_data
    if operator.overloadpacket is aten.one_hot:  # It reads its indices only to check them.
        return operator(*args, **kwargs), named.get("num_classes", -1) < 0
    watcher = _Watcher()
    result = _run_constituents(watcher, operator, args, kwargs)
    return result, watcher.found or "tensor_indices_or_sections" in named


def _is_traced_float(item: Any) -> bool:
    return isinstance(item, Value) and item.kind == (float,)


def _written(operator: Any, named: dict[str, Any]) -> list[torch.Tensor]:
    names = list(schema_of(operator).written)
    learns = named.get("training") or named.get("use_input_stats")
    if learns and schema_of(operator).name in _UPDATE_STATISTICS:
        names += ["running_mean", "running_var"]  # Their schemas do not say so.
    if not names:
        return []
    return [t for t in leaves([named.get(name) for name in names]) if isinstance(t, torch.Tensor)]


def _is_random(operator: Any, named: dict[str, Any]) -> bool:
    if not schema_of(operator).may_be_random:
        return False
    return bool(named.get("train", True)) and "attention" not in operator.__name__


def _size_from_data(name: str, named: dict[str, Any], result: torch.Tensor) -> int:
    if name == "index":
        masks = [i for i in named["indices"] if i is not None and i.dtype == torch.bool]
        return max((int(mask.sum()) for mask in masks), default=0)
    axis = -1 if name == "one_hot" else named.get("dim") or 0
    return int(result.shape[axis]) if -result.dim() <= axis < result.dim() else 0
