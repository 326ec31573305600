"""An exception that the model catches tells it something about its input, so it is a guard."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from .. import private
from ..private import pytree
from . import stack
from .ir import SUCCEEDS, Block, Dependence, Node, Value, reads
from .schemas import call, schema_of

if TYPE_CHECKING:
    from .recorder import Recorder

aten: Any = torch.ops.aten

_INDEXING = (
    "select",
    "index",
    "index_put_",
    "index_put",
    "embedding",
    "index_select",
    "take",
    "index_copy",
    "index_copy_",
    "index_fill",
    "index_fill_",
)
_CHECK_VALUES = (
    "gather",
    "scatter",
    "index_add",
    "one_hot",
    "multinomial",
    "bincount",
    "repeat_interleave",
    "narrow",
    "topk",
    "kthvalue",
    "floor_divide",
    "remainder",
    "fmod",
    "div",
)
_SOLVERS = (
    "linalg_cholesky",
    "linalg_inv",
    "linalg_solve",
    "linalg_lu_factor",
    "linalg_eig",
    "linalg_svd",
    "cholesky",
    "inverse",
    "svd",
)


def _error_of(name: str) -> type[Exception]:
    if name.startswith(_SOLVERS):
        return torch.linalg.LinAlgError  # type: ignore[no-any-return, attr-defined]
    return IndexError if name in _INDEXING else RuntimeError


def _fails_with(name: str, operands: list[Value]) -> Dependence:
    """What decides whether an operator raises."""
    for value in operands:
        is_integer = value.kind == (int,) or (
            value.is_tensor and not value.kind[0].is_floating_point
        )
        if value.is_read or (value.is_tensor and value.dependence == Dependence.DATA):
            if name.startswith(_SOLVERS) or (
                is_integer and name.startswith(_INDEXING + _CHECK_VALUES)
            ):
                return Dependence.DATA
    varies = any(v.shape_dependence if v.is_tensor else v.kind == (int,) for v in operands)
    return Dependence.SIZES if varies else Dependence.NOTHING


def attempt(
    recorder: Recorder,
    operator: Any,
    arguments: dict[str, Any],
    reals: dict[str, Any],
    run: Callable[[], Any],
) -> Any:
    """Runs an operator. If the model would catch its failure, it first asks whether it succeeds."""
    name, frames = schema_of(operator).name, stack.frames()
    caught = stack.caught(frames)
    cause = _fails_with(name, list(reads(list(arguments.values())))) if caught else None
    if not cause:
        return run()
    error, fallible = _error_of(name), recorder.knowledge.fallible
    site = stack.site_of(frames), name
    is_asked = (
        site in fallible or stack.catches(caught, error) or stack.catches(caught, RuntimeError)
    )
    try:
        result = run()
    except Exception as found:
        if not is_asked and stack.catches(caught, type(found)):
            fallible.add(site)
            recorder.route.redo(recorder.route.segment)
        elif is_asked and _succeeds(recorder, operator, arguments, cause, False):
            return _stand_in(recorder, operator, reals), False
        raise
    if is_asked and not _succeeds(recorder, operator, arguments, cause, True):
        raise error(f"{operator} fails")
    return result


def keep_in_range(recorder: Recorder, reals: dict[str, Any]) -> None:
    """A forced path may select a row that this example lacks. Any row will do to trace it."""
    tensor, axis = reals["self"], reals["dim"]
    if not tensor.size(axis):
        shape = [1 if k == axis % tensor.dim() else size for k, size in enumerate(tensor.shape)]
        reals["self"] = tensor.new_zeros(shape)
        recorder.unite([tensor, reals["self"]])
    count = reals["self"].size(axis)
    reals["index"] = min(max(reals["index"], -count), count - 1)


def _stand_in(recorder: Recorder, operator: Any, reals: dict[str, Any]) -> Any:
    """A result of the right shape, for an operator that fails and is forced to succeed."""
    schema = schema_of(operator)
    try:
        if schema.name == "select":
            keep_in_range(recorder, reals)
            return call(operator, reals)
        if any(result.alias_info for result in private.schema(operator).returns):
            return reals["self"] if schema.written == ("self",) else recorder.route.fail()
        shapes = call(operator, pytree.tree_map_only(torch.Tensor, lambda x: x.to("meta"), reals))
        return pytree.tree_map_only(
            torch.Tensor, lambda x: torch.ones_like(x, device="cpu"), shapes
        )
    except Exception:
        recorder.route.fail()


def _succeeds(
    recorder: Recorder, operator: Any, arguments: dict[str, Any], cause: Dependence, real: bool
) -> bool:
    body, arguments = Block(), dict(arguments)
    for name in schema_of(operator).written:
        if isinstance(written := arguments.get(name), Value):
            arguments[name] = copy = Value(written.kind)
            body.nodes.append(
                Node("aten.clone.default", aten.clone.default, {"self": written}, [copy])
            )
    body.nodes.append(Node(str(operator), operator, arguments, [], has_effect=True))
    value = recorder.new_value(
        (bool,), Dependence.DATA, text=f"{schema_of(operator).name}() succeeds"
    )
    value.is_read = cause == Dependence.DATA
    recorder.add(SUCCEEDS, _try, {"body": body}, [value])
    return bool(recorder.guard(value, real))


def _try(body: Callable[[], Any]) -> bool:
    try:
        with torch.random.fork_rng(devices=[]):
            body()
    except Exception:
        return False
    return True
