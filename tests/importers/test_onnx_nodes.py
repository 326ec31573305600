"""ONNX's own node tests, from the installed package: each is matched or refused, never wrong."""

import random
from collections import Counter
from pathlib import Path

import onnx
import torch
from onnx import TensorProto, numpy_helper

import ingot
from support import TOLERANCE, assert_same

NODE_TESTS = Path(onnx.__file__).parent / "backend" / "test" / "data" / "node"
ORDINARY = {
    getattr(TensorProto, name)
    for name in ["FLOAT", "FLOAT16", "DOUBLE", "BOOL"]
    + [f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)]
}
# float16 is computed in float32 and rounded once; the expected values were rounded at every step.
HALF_TOLERANCE = 2e-3

MATCHED = 1465  # as docs/onnx.md says
# These expect what ONNX's reference evaluator gives, where ONNX Runtime and PyTorch differ from it.
AS_IN_ONNX_RUNTIME = {
    f"test_resize_downsample_scales_{mode}_align_corners" for mode in ("linear", "cubic")
}

# The inputs that decide a result's shape, by their names in each operator's schema.
SHAPE_INPUTS = set(
    "shape axes axis split starts ends steps pads repeats sizes scales roi size k depth M start "
    "limit delta dft_length frame_step frame_length output_shape image_shape block_shape "
    "num_mel_bins".split()
)


def all_nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from all_nodes(attribute.g)


def is_ordinary(model):
    """Numeric tensors in and out, the standard operator set, and no random numbers."""
    ports = [*model.graph.input, *model.graph.output]
    names = {node.op_type for node in all_nodes(model.graph)}
    is_random = names & {"Bernoulli", "RandomUniformLike"} or (
        "training_dropout" in model.graph.name and "zero_ratio" not in model.graph.name
    )
    return (
        all(port.type.tensor_type.elem_type in ORDINARY for port in ports)
        and all(opset.domain == "" for opset in model.opset_import)
        and not is_random
    )


def shape_inputs(model):
    if len(model.graph.node) > 1:  # an expanded function, whose inputs keep their schema names
        return SHAPE_INPUTS
    (node,) = model.graph.node
    schema = onnx.defs.get_schema(node.op_type, model.opset_import[0].version)
    return {
        name
        for name, formal in zip(node.input, schema.inputs)
        if SHAPE_INPUTS & {name, formal.name} or node.op_type == "ConstantOfShape"
    }


def tensors(folder, kind, count):
    paths = (folder / "test_data_set_0" / f"{kind}_{k}.pb" for k in range(count))
    return [numpy_helper.to_array(onnx.load_tensor(path)).copy() for path in paths]


def outcome(folder, model, target):
    graph = model.graph
    inputs = dict(
        zip((port.name for port in graph.input), tensors(folder, "input", len(graph.input)))
    )
    constants = {name: inputs.pop(name) for name in shape_inputs(model) & inputs.keys()}
    wanted = tensors(folder, "output", len(graph.output))
    try:
        library = ingot.compile(folder / "model.onnx", target=target, constants=constants)
    except ingot.CompileError as error:
        return "crashed" if "ended with signal" in str(error) else "refused", str(error)
    try:
        with library:
            got = library(*inputs.values())
        for ours, theirs in zip(
            got if isinstance(got, tuple | list) else [got], wanted, strict=True
        ):
            ours, theirs = torch.as_tensor(ours), torch.as_tensor(theirs)
            assert ours.dtype == theirs.dtype, f"{ours.dtype}, not {theirs.dtype}"
            assert_same(ours, theirs, HALF_TOLERANCE if theirs.dtype == torch.half else TOLERANCE)
    except (AssertionError, ingot.RunError) as error:
        return "wrong", str(error)
    return "matched", ""


def test_node_tests_match_or_are_refused(target, full):
    folders = sorted(NODE_TESTS.iterdir())
    folders = folders if full else random.Random(0).sample(folders, 200)
    models = {folder: onnx.load(folder / "model.onnx") for folder in folders}
    results = {
        f.name: outcome(f, model, target) for f, model in models.items() if is_ordinary(model)
    }
    counts = Counter(kind for kind, _ in results.values())
    print(dict(counts))
    faults = {name: text for name, (kind, text) in results.items() if kind in ("wrong", "crashed")}
    assert faults.keys() == AS_IN_ONNX_RUNTIME & results.keys(), faults
    assert counts["matched"] >= (MATCHED if full else 0.96 * len(results))
