"""Times quantized ONNX files in Ingot and in ONNX Runtime, in turn on one thread.

    PYTHONPATH=tools/python python tools/benchmarks/quantized_onnx.py [CASE...]

`minilm` is the published file. The others are made here, by ONNX Runtime's quantizer. Beside each
goes Ingot's time for the float model that it came from. `minilm_q4` is compiled with
`--quantize int4-dynamic`.
"""

import argparse
import logging
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download
from onnxruntime import quantization

import ingot

TOKENS = 32
Feed = dict[str, Any]
Made = tuple[Path, Path, Feed]  # the float file, the quantized one, and inputs


def minilm_file(name: str) -> Path:
    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx"))


def sentence() -> Feed:
    ids = np.random.default_rng(0).integers(1000, 20000, (1, TOKENS))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids * 0}


def minilm(_: Path) -> Made:
    return minilm_file("model"), minilm_file("model_quantized"), sentence()


def minilm_uint8(made: Path) -> Made:
    if not made.exists():
        weights = quantization.QuantType.QUInt8
        quantization.quantize_dynamic(minilm_file("model"), made, weight_type=weights)
    return minilm_file("model"), made, sentence()


def minilm_q4(made: Path) -> Made:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    if not made.exists():
        quantizer = MatMulNBitsQuantizer(onnx.load(minilm_file("model")), block_size=32)
        quantizer.process()
        onnx.save(quantizer.model.model, made)
    return minilm_file("model"), made, sentence()


def resnet18(made: Path) -> Made:
    source = made.with_suffix(".float.onnx")
    images = np.random.default_rng(0).standard_normal((3, 1, 3, 224, 224), np.float32)
    if not made.exists():
        import timm
        import torch

        model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
        example = (torch.tensor(images[0]),)
        torch.onnx.export(model, example, source, input_names=["x"], dynamo=False)
        feeds = ({"x": x} for x in images)
        reader = SimpleNamespace(get_next=lambda: next(feeds, None))
        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_static(
            source, made, reader, activation_type=unsigned, per_channel=True
        )
    return source, made, {"x": images[0]}


CASES = {case.__name__: case for case in (minilm, minilm_uint8, minilm_q4, resnet18)}


def in_turn(runs: list[Callable[[], Any]], rounds: int) -> list[float]:
    """The median milliseconds of each, on a warm cache."""
    samples: list[list[float]] = [[] for _ in runs]
    for _ in range(rounds):
        for run, taken in zip(runs, samples, strict=True):
            run()
            start = time.thread_time()
            run()
            taken.append(1000 * (time.thread_time() - start))
    return [statistics.median(taken) for taken in samples]


def row(name: str, folder: Path, target: str, rounds: int) -> str:
    source, path, feed = CASES[name](folder / f"{name}.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    peer = onnxruntime.InferenceSession(path, options)
    bounds = {"batch_size": 1, "sequence_length": 128} if "input_ids" in feed else {}
    ours = ingot.compile(path, target, bounds, quantize="int4-dynamic" if "q4" in name else None)
    in_float = ingot.compile(source, target, bounds)
    inputs = [feed[port.name] for port in peer.get_inputs()]
    got, want = np.asarray(ours(*inputs)).ravel(), peer.run(None, feed)[0].ravel()
    cosine = got @ want / np.linalg.norm(got) / np.linalg.norm(want)
    runs = [lambda: ours(*inputs), lambda: peer.run(None, feed), lambda: in_float(*inputs)]
    times = " | ".join(f"{ms:.2f}" for ms in in_turn(runs, rounds))
    share = ours.report["memory"]["weight_bytes"] / path.stat().st_size
    return f"| {name} | {times} | {share:.2f} | {cosine:.4f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=" ".join(CASES))
    parser.add_argument("--target", default="native")
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("--cache", type=Path, help="a folder to keep the files that are made")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    print("| File | Ingot, ms | ONNX Runtime | Ingot in float | Weights / file | Cosine |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.cases:
            print(row(name, args.cache or Path(scratch), args.target, args.rounds), flush=True)


if __name__ == "__main__":
    main()
