"""Writes ONNX files as users' tools do, and compares Ingot with ONNX Runtime on them."""

import warnings

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import torch

import ingot
from support import Function, assert_same, run_ingot

Level = onnxruntime.GraphOptimizationLevel
DOMAINS = '"local" : 1, "com.microsoft" : 1, "ai.onnx.ml" : 3'


def parse(text, opset=20):
    return onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["" : {opset}, {DOMAINS}]>' + text
    )


def save(model, folder, **options):
    onnx.save(model, folder / "model.onnx", **options)
    return folder / "model.onnx"


def one_node(operator, inputs, outputs=1, opset=20, constants=(), **attributes):
    """A model of one node. `inputs` are arrays or None, and those at `constants` are weights."""
    domain, _, name = operator.rpartition(".")
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    results = [f"y{i}" for i in range(outputs)]
    tensors = [
        onnx.numpy_helper.from_array(np.asarray(x), name)
        for name, x in zip(names, inputs, strict=True)
        if name
    ]
    weights = [tensor for tensor in tensors if int(tensor.name[1:]) in constants]
    ports = [
        onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        for tensor in tensors
        if tensor not in weights
    ]
    node = onnx.helper.make_node(name, names, results, domain=domain, **attributes)
    ends = [onnx.ValueInfoProto(name=result) for result in results]
    versions = {"": opset, "com.microsoft": 1, "ai.onnx.ml": 5 if name == "TreeEnsemble" else 3}
    return onnx.helper.make_model(
        onnx.helper.make_graph([node], "g", ports, ends, weights),
        opset_imports=[onnx.helper.make_opsetid(*pair) for pair in versions.items()],
        ir_version=10,
    )


def exported(model, example, folder, axes=None, script=False, **options):
    """The file of PyTorch's TorchScript exporter. `axes` names the dynamic axes of each input."""
    names = [f"x{i}" for i in range(len(example))]
    model = (model if isinstance(model, torch.nn.Module) else Function(model)).eval()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            torch.jit.script(model) if script else model,
            tuple(example),
            folder / "model.onnx",
            input_names=names,
            dynamic_axes=dict(zip(names, axes or [], strict=False)),
            dynamo=False,
            **options,
        )
    return folder / "model.onnx"


def session(path, level=Level.ORT_DISABLE_ALL, save_to=""):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.optimized_model_filepath = level, str(save_to)
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(path, options)


def operators(path):
    return {node.op_type for node in onnx.load(path).graph.node}


def as_array(result):
    """A ZipMap's list of dicts is a matrix in Ingot."""
    if isinstance(result, list) and result and isinstance(result[0], dict):
        return np.float32([list(row.values()) for row in result])
    return result


def assert_matches_runtime(path, input_sets, target, oracle=None, **options):
    """`oracle` is another file that ONNX Runtime runs in place of this one."""
    runtime = session(oracle or path)
    with ingot.compile(path, target=target, **options) as library:
        for inputs in input_sets:
            arrays = [np.asarray(x) for x in inputs]
            feed = {port.name: x for port, x in zip(runtime.get_inputs(), arrays, strict=True)}
            assert_same(library(*arrays), [as_array(y) for y in runtime.run(None, feed)])


def check_node(folder, target, operator, inputs, constants=(), **options):
    path = save(one_node(operator, inputs, constants=constants, **options), folder)
    fed = [x for i, x in enumerate(inputs) if x is not None and i not in constants]
    assert_matches_runtime(path, [fed], target)


def refusal(path, *flags):
    return run_ingot("inspect", path, *flags, status=1).stderr
