"""Records torch.cond, while_loop, scan and map.

Every body is traced once, taken or not, and what it wrote is undone. The real results then come
from running the construct as plain Python with recording paused.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import torch

from ..errors import CaptureError
from ..private import pytree
from .baseline import Journal
from .ir import COND, Block, Dependence, Value, kind_of, leaves
from .recorder import Recorder, unobserved
from .symbolic import Origin, as_bool, real, wrap

if TYPE_CHECKING:
    from .functions import FunctionMode

Body = Callable[..., Any]


def run_cond(pred: Any, true_fn: Body, false_fn: Body, operands: Sequence[Any]) -> Any:
    return (true_fn if pred else false_fn)(*operands)


def run_loop(carried: Sequence[Any], _: Any, body: Body) -> Any:
    while True:
        go, *items = body(*carried)
        if not go:
            return items[len(carried) :]
        carried = items[: len(carried)]


def run_while_loop(more: Body, step: Body, carried: Sequence[Any], extra: Sequence[Any]) -> Any:
    while next(leaves(more(*carried, *extra))):
        carried = pytree.tree_leaves(step(*carried, *extra))
    return tuple(carried)


def run_scan(step: Body, init: Sequence[Any], xs: Sequence[Any], extra: Sequence[Any]) -> Any:
    carried, rows = list(init), []
    for position in range(xs[0].shape[0]):
        results = pytree.tree_leaves(step(*carried, *(x[position] for x in xs), *extra))
        carried = results[: len(init)]
        rows.append(results[len(init) :])
    return [*carried, *(torch.stack(column) for column in zip(*rows, strict=True))]


def record(mode: FunctionMode, name: str, args: Any, kwargs: Any) -> Any:
    recorders: dict[str, Body] = {
        "cond": cond,
        "while_loop": while_loop,
        "scan": _scan,
        "map_impl": _map,
    }
    if name not in recorders:
        raise mode.recorder.refuse(f"the higher-order operator {name} is not supported")
    return recorders[name](mode, *args, *kwargs.values())


def cond(mode: FunctionMode, pred: Any, true_fn: Body, false_fn: Body, operands: Any) -> Any:
    recorder = mode.recorder
    with mode:
        pred = as_bool(pred.item() if isinstance(pred, torch.Tensor) else pred)
        if not recorder.dependence(pred):
            return run_cond(pred, true_fn, false_fn, operands)
    blocks, shapes = zip(
        *(_trace(mode, lambda f=f: f(*operands), []) for f in (true_fn, false_fn)), strict=True
    )
    if [*map(kind_of, blocks[0].yields)] != [*map(kind_of, blocks[1].yields)]:
        raise recorder.refuse("the branches of cond differ in their results' types or ranks")
    arguments = {"pred": recorder.argument(pred), "true_fn": blocks[0], "false_fn": blocks[1]}
    with _paused(recorder):
        result = run_cond(real(pred), true_fn, false_fn, operands)
    shape = Dependence.DATA if shapes[0] != shapes[1] else Dependence.NOTHING
    return _finish(recorder, COND, run_cond, arguments | {"operands": []}, result, shape)


def while_loop(mode: FunctionMode, more: Body, step: Body, carried: Any, extra: Any = ()) -> Any:
    recorder = mode.recorder
    arguments = {
        "cond_fn": _trace(mode, lambda *now: more(*now, *extra), carried)[0],
        "body_fn": _trace(mode, lambda *now: step(*now, *extra), carried)[0],
        "carried_inputs": recorder.argument(carried),
        "additional_inputs": [],
    }
    with _paused(recorder):
        result = run_while_loop(more, step, [real(item) for item in carried], extra)
    return _finish(recorder, "higher_order.while_loop", run_while_loop, arguments, result)


def _scan(mode: FunctionMode, step: Body, init: Any, xs: Any, extra: Any = ()) -> Any:
    recorder = mode.recorder
    with mode:
        first = [x[0] for x in xs]
    arguments = {
        "combine_fn": _trace(mode, lambda *now: step(*now, *extra), [*init, *first])[0],
        "init": recorder.argument(init),
        "xs": recorder.argument(xs),
        "additional_inputs": [],
    }
    with _paused(recorder):
        result = run_scan(step, init, xs, extra)
    shape = max(recorder.value_of(x).shape_dependence for x in xs)
    return _finish(recorder, "higher_order.scan", run_scan, arguments, result, shape)


def _map(mode: FunctionMode, body: Body, xs: Any, extra: Any) -> Any:
    return _scan(mode, body, [], xs, extra)


@contextlib.contextmanager
def _paused(recorder: Recorder) -> Iterator[None]:
    recorder.is_recording = False
    try:
        yield
    finally:
        recorder.is_recording = True


def _fresh(recorder: Recorder, item: Any, shape: Dependence) -> tuple[Any, Value]:
    """A new object that equals `item` and stands for a new value."""
    if not isinstance(item, torch.Tensor):
        value = recorder.new_value((type(real(item)),), Dependence.DATA)
        value.is_read = True
        return wrap(Origin(real(item), value, recorder)), value
    with unobserved():
        copy = item.clone()
    return copy, recorder.bind(copy, Dependence.DATA, shape)


def _shape_dependence(item: Any) -> Dependence:
    return item.shape_dependence if isinstance(item, Value) else Dependence.NOTHING


def _trace(mode: FunctionMode, body: Body, examples: Sequence[Any]) -> tuple[Block, list[Any]]:
    """The body as a block, and the shapes that it gave."""
    recorder = mode.recorder
    fresh = [_fresh(recorder, x, _shape_dependence(recorder.argument(x))) for x in examples]
    outer, block = recorder.block, Block([value for _, value in fresh])
    recorder.block = block
    recorder.journals.append(Journal())
    try:
        with mode:
            results = pytree.tree_leaves(body(*(item for item, _ in fresh)))
        block.yields = recorder.argument([item for item in results if item is not None])
        return block, [getattr(item, "shape", None) for item in results]
    except CaptureError:
        raise
    except Exception as error:
        raise recorder.refuse(
            f"every branch and loop body is run once on the example, and this one raised {error!r}"
        ) from error
    finally:
        recorder.block = outer
        with unobserved():
            recorder.knowledge.memo.forget(recorder.journals[-1])
            recorder.journals.pop().undo()


def _finish(
    recorder: Recorder,
    name: str,
    target: Body,
    arguments: dict[str, Any],
    result: Any,
    shape: Dependence = Dependence.NOTHING,
) -> Any:
    blocks = [item for item in arguments.values() if isinstance(item, Block)]
    shape = max([shape, *(_shape_dependence(item) for block in blocks for item in block.yields)])
    items, structure = pytree.tree_flatten(result)
    values = []
    for position, item in enumerate(items):
        if item is not None:
            items[position], value = _fresh(recorder, item, shape)
            values.append(value)
    recorder.add(name, target, arguments, values)
    return pytree.tree_unflatten(items, structure)
