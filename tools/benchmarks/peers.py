"""Every way to run a case: Ingot's builds and the runtimes that it is compared with.

A peer converts a case into a file, which is cached, and loads that file as a function of no
arguments. Each peer gets its documented settings for fast inference on one thread.
"""

import ctypes
import hashlib
import importlib.metadata
import os
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

import onnx_peers
import xnnpack_operators
from job import Job, Runner, takes_tokens
from support import Function

HERE = Path(__file__).resolve().parent


@dataclass
class Peer:
    title: str
    version: Callable[[], str]  # raises ImportError where the peer is absent
    load: Callable[[Job], Runner]
    convert: Callable[[Job], None] | None = None
    suffix: str = ""
    quantized: bool = False
    environment: str | None = None  # a folder in the cache that holds the peer's own Python


def package(name: str) -> Callable[[], str]:
    return partial(importlib.metadata.version, name)


def ingot_version() -> str:
    """A digest of the package, so that a change to capture makes new files."""
    sources = sorted((HERE.parent / "python").rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()[:8]


def convert_ingot(job: Job, dynamic: bool = False) -> None:
    import ingot

    case = job.build()
    if dynamic and case.dynamic is None:
        raise NotImplementedError("the case has only fixed shapes")
    examples = case.inputs[: case.examples if dynamic else 1]
    graph = ingot.capture(case.module, examples, dynamic_shapes=case.dynamic if dynamic else None)
    graph.save(job.path)


def load_ingot(job: Job, **options: Any) -> Runner:
    import ingot

    library = ingot.compile(job.path, target=job.target, **options)
    return partial(library, *(x.numpy() for x in job.inputs))


def load_ingot_int8(job: Job) -> Runner:
    if takes_tokens(job):
        return load_ingot(job, quantize="int8-dynamic")
    return load_ingot(job, quantize="int8", calibration=[job.inputs])


def load_eager(job: Job) -> Runner:
    return partial(job.build().module, *job.inputs)


def convert_inductor(job: Job) -> None:
    from torch._inductor import aoti_compile_and_package

    program = torch.export.export(job.build().module, job.inputs)
    settings = {"freezing": True, "cpp.threads": 1}
    aoti_compile_and_package(program, package_path=str(job.path), inductor_configs=settings)


def load_inductor(job: Job) -> Runner:
    from torch._inductor import aoti_load_package

    loader = aoti_load_package(str(job.path), run_single_threaded=True).loader
    return partial(loader.run, list(job.inputs))  # without the wrapper's flattening of arguments


def quantize_for_xnnpack(program: torch.export.ExportedProgram, job: Job) -> Any:
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    config = xnnpack.get_symmetric_quantization_config(True, is_dynamic=takes_tokens(job))
    quantizer = xnnpack.XNNPACKQuantizer().set_global(config)
    if takes_tokens(job):  # or it turns the integers added to indices into floats
        quantizer.transform_for_annotation = lambda module: module
    observed = prepare_pt2e(program.module(), quantizer)
    observed(*job.inputs)
    return torch.export.export(convert_pt2e(observed), job.inputs)


def convert_executorch(job: Job, int8: bool = False) -> None:
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower

    # Wrapped, because ExecuTorch fails on weights whose names start with a digit.
    program = torch.export.export(Function(job.build().module), job.inputs)
    if int8:
        program = quantize_for_xnnpack(program, job)
    lowered = to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()])
    job.path.write_bytes(lowered.to_executorch().buffer)


def load_executorch(job: Job) -> Runner:
    from executorch.extension.pybindings import portable_lib

    portable_lib._unsafe_reset_threadpool(1)
    return partial(portable_lib._load_for_executorch(str(job.path)).forward, job.inputs)


def load_xnnpack(job: Job) -> Runner:
    return xnnpack_operators.load(job.build().module, job.inputs[0])


def load_peak(job: Job) -> Runner:
    """Does as many multiply-adds as the case, in registers, and returns nothing to check."""
    from torch.utils.flop_counter import FlopCounterMode

    with FlopCounterMode(display=False) as counter:
        load_eager(job)()
    path = job.path.with_name(f"peak-{job.target}.so")
    options = ["-O2", f"-march={job.target}", "-ffp-contract=fast", "-shared", "-fPIC"]
    subprocess.run([os.environ.get("CC", "cc"), *options, HERE / "peak.c", "-o", path], check=True)
    multiply_add = ctypes.CDLL(str(path)).multiply_add
    multiply_add.restype = None
    return partial(multiply_add, ctypes.c_int64(counter.get_total_flops() // 2))


def ingot_peer(title: str, load: Callable[[Job], Runner], **fields: Any) -> Peer:
    return Peer(title, ingot_version, load, **{"convert": convert_ingot, **fields}, suffix=".ingot")


def onnx_peer(
    title: str,
    name: str,
    load: Callable[[Job], Runner],
    quantize: Callable[[Job], None] | None = None,
) -> Peer:
    return Peer(title, package(name), load, quantize or onnx_peers.convert, ".onnx", bool(quantize))


def executorch_peer(title: str, int8: bool) -> Peer:
    convert = partial(convert_executorch, int8=int8)
    return Peer(title, package("executorch"), load_executorch, convert, ".pte", int8, "executorch")


PEERS = {
    "ingot": ingot_peer("Ingot", load_ingot),
    "ingot-dynamic": ingot_peer(
        "Ingot, dynamic", load_ingot, convert=partial(convert_ingot, dynamic=True)
    ),
    "ingot-xnnpack": ingot_peer(
        "Ingot with XNNPACK", partial(load_ingot, flags=["--kernels=xnnpack"])
    ),
    "ingot-int8": ingot_peer("Ingot int8", load_ingot_int8, quantized=True),
    "onnxruntime": onnx_peer("ONNX Runtime", "onnxruntime", onnx_peers.load_onnxruntime),
    "onnxruntime-int8": onnx_peer(
        "ONNX Runtime int8", "onnxruntime", onnx_peers.load_onnxruntime, onnx_peers.quantize
    ),
    "openvino": onnx_peer("OpenVINO", "openvino", onnx_peers.load_openvino),
    "openvino-int8": onnx_peer(
        "OpenVINO int8", "openvino", onnx_peers.load_openvino, onnx_peers.quantize_statically
    ),
    "mnn": Peer("MNN", package("MNN"), onnx_peers.load_mnn, onnx_peers.convert_mnn, ".mnn"),
    "aotinductor": Peer("AOTInductor", package("torch"), load_inductor, convert_inductor, ".pt2"),
    "executorch": executorch_peer("ExecuTorch", int8=False),
    "executorch-int8": executorch_peer("ExecuTorch int8", int8=True),
    "eager": Peer("Eager PyTorch", package("torch"), load_eager),
    "xnnpack": Peer("XNNPACK", xnnpack_operators.version, load_xnnpack),
    "peak": Peer("FMA peak", str, load_peak),
}
