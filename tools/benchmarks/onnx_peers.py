"""The peers that read an ONNX export of the case: ONNX Runtime, OpenVINO and MNN."""

import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch

from job import Job, Runner, takes_tokens


def without_vmap() -> AbstractContextManager[Any]:
    """Has transformers build masks by broadcasting: no ONNX exporter gets through its vmap."""
    if not (masks := sys.modules.get("transformers.masking_utils")):
        return nullcontext()

    def expand(rule: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
        return lambda *axes: rule(*masks._non_vmap_expansion_sdpa(*axes)).expand(*map(len, axes))

    return mock.patch.multiple(
        masks, _vmap_expansion_sdpa=expand, TransformGetItemToIndex=nullcontext
    )


def export(module: torch.nn.Module, inputs: tuple[Any, ...], path: Path) -> None:
    """Tries both exporters: the tracing one refuses complex numbers, the newer one guards."""
    attempt = partial(torch.onnx.export, module, inputs, path, opset_version=20)
    with without_vmap():
        try:
            attempt(dynamo=False)
        except Exception:
            attempt(dynamo=True, external_data=False)


def exported(job: Job) -> Path:
    """One export serves all these peers."""
    path, draft = job.path.with_name("model.onnx"), job.path.with_name("partial-model.onnx")
    if not path.exists():
        export(job.build().module, job.inputs, draft)
        draft.rename(path)
    return path


def convert(job: Job) -> None:
    job.path.unlink(missing_ok=True)
    os.link(exported(job), job.path)


def names(job: Job) -> tuple[list[str], list[str]]:
    """Of the export's inputs and outputs."""
    import onnx

    graph = onnx.load(exported(job)).graph
    return [slot.name for slot in graph.input], [slot.name for slot in graph.output]


def feed(job: Job) -> dict[str, Any]:
    return {name: x.numpy() for name, x in zip(names(job)[0], job.inputs)}


def quantize_statically(job: Job) -> None:
    """Of a transformer only the products: OpenVINO has no fast path for the dynamic operators."""
    from onnxruntime import quantization

    quantization.quant_pre_process(exported(job), job.path, skip_symbolic_shape=True)
    quantization.quantize_static(
        job.path,
        job.path,
        SimpleNamespace(get_next=partial(next, iter([feed(job)]), None)),
        op_types_to_quantize=["MatMul"] if takes_tokens(job) else None,
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        extra_options={"MatMulConstBOnly": True},
    )


def quantize(job: Job) -> None:
    from onnxruntime import quantization

    if not takes_tokens(job):
        return quantize_statically(job)
    quantization.quant_pre_process(exported(job), job.path, skip_symbolic_shape=True)
    quantization.quantize_dynamic(job.path, job.path, per_channel=True)
    return None


def in_runtime(path: Path, inputs: tuple[Any, ...]) -> Runner:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    slots = zip(session.get_inputs(), map(torch.as_tensor, inputs))
    return partial(session.run, None, {slot.name: x.numpy() for slot, x in slots})


def load_onnxruntime(job: Job) -> Runner:
    return in_runtime(job.path, job.inputs)


def load_openvino(job: Job) -> Runner:
    import openvino

    # Unless it is told, OpenVINO computes in bfloat16 where the CPU has that.
    settings = {
        "INFERENCE_NUM_THREADS": 1,
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
    }
    request = openvino.Core().compile_model(job.path, "CPU", settings).create_infer_request()
    infer = partial(request.infer, feed(job), share_inputs=True, share_outputs=True)
    return lambda: infer().to_tuple()


def without_nan_guards(source: Path, path: Path) -> None:
    """The exporter clears NaNs after attention's softmax. MNN has no IsNaN, and is spared that."""
    import onnx

    model = onnx.load(source)
    tests = {node.output[0]: node for node in model.graph.node if node.op_type == "IsNaN"}
    for node in model.graph.node:
        if node.op_type == "Where" and node.input[0] in tests:
            node.op_type = "Identity"
            del node.input[:2]
    for node in tests.values():
        model.graph.node.remove(node)
    onnx.save(model, path)


def convert_mnn(job: Job) -> None:
    import _tools  # the converter itself: MNN's command around it reports each use to a server

    source = job.path.with_suffix(".onnx")
    without_nan_guards(exported(job), source)
    files = ["--modelFile", str(source), "--MNNModel", str(job.path)]
    os.chdir(job.path.parent)  # it keeps a scratch file there
    _tools.mnnconvert(["mnnconvert", "-f", "ONNX", *files])
    source.unlink()
    if not job.path.exists():
        raise RuntimeError("the converter wrote no file")


def load_mnn(job: Job) -> Runner:
    from MNN import expr, nn

    runtime = nn.create_runtime_manager(({"backend": 0, "precision": "high", "numThread": 1},))
    module = nn.load_module_from_file(
        str(job.path), *names(job), runtime_manager=runtime, shape_mutable=False
    )

    def variable(x: torch.Tensor) -> Any:
        values, kind = (x, expr.float) if x.is_floating_point() else (x.int(), expr.int)
        return expr.const(values.contiguous().numpy(), list(x.shape), expr.NCHW, kind)

    inputs = [variable(x) for x in job.inputs]
    held = [runtime]

    def run() -> Any:
        held[1:] = [expr.convert(y, expr.NCHW) for y in module.forward(inputs)]
        return [y.read() for y in held[1:]]  # views, which live as long as their variables

    return run
