"""The reference models against eager PyTorch, by each way into the compiler."""

import pytest
import torch

import ingot
from ingot.capturing.batching import traceable_vmap
from reference_models import MODELS
from support import assert_matches_eager, compile_model

pytestmark = pytest.mark.filterwarnings(
    "ignore::ingot.GuardWarning", "ignore::torch.jit.TracerWarning"
)


def selection(names, light):
    return [pytest.param(name, marks=() if name in light else pytest.mark.full) for name in names]


def same_shapes(case):
    shapes = [[x.shape for x in inputs] for inputs in case.inputs]
    return [inputs for inputs, own in zip(case.inputs, shapes, strict=True) if own == shapes[0]]


def saved_trace(case, folder):
    torch.jit.trace(case.module, case.inputs[0], check_trace=False).save(str(folder / "model.pt"))
    return torch.jit.load(str(folder / "model.pt"))


@pytest.mark.parametrize("name", MODELS)
def test_captured(name, target):
    case = MODELS[name]()
    examples = case.inputs[: case.examples]
    library = compile_model(
        case.module, examples, via="capture", dynamic=case.dynamic, target=target
    )
    assert_matches_eager(library, case.module, case.inputs)


# torch.export refuses the other two.
EXPORTABLE = [name for name in MODELS if name not in ("fastspeech2", "longformer")]


@pytest.mark.parametrize("name", selection(EXPORTABLE, light={"keyword_spotter"}))
def test_exported_at_fixed_shapes(name, target):
    case = MODELS[name]()
    library = compile_model(case.module, case.inputs, target=target)
    assert_matches_eager(library, case.module, same_shapes(case))


@pytest.mark.full
@pytest.mark.parametrize("name", ["wav2vec2", "fastspeech2", "deberta"])
def test_saved_trace_at_any_length(name, target, tmp_path):
    case = MODELS[name]()
    graph = ingot.capture(saved_trace(case, tmp_path), case.inputs[:1], case.dynamic)
    assert_matches_eager(ingot.compile(graph, target=target), case.module, case.inputs)


@pytest.mark.full
def test_saved_trace_of_longformer_on_its_example(target, tmp_path):
    case = MODELS["longformer"]()
    with traceable_vmap():  # torch.jit.trace fails in the torch.vmap that builds the mask.
        trace = saved_trace(case, tmp_path)
    graph = ingot.capture(trace, case.inputs[:1])
    assert_matches_eager(ingot.compile(graph, target=target), case.module, case.inputs[:1])
