"""Measures what quantizing does to a language model's odds, beside llama.cpp's formats.

prose.txt was written for this by a language model, so the one that is measured has not seen it.
"""

import copy
from pathlib import Path
from typing import Any

import numpy as np
import torch

from command import compile_model
from peers import HERE
from report import markdown_table

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS, BLOCK = 448, 32


class Logits(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: torch.Tensor) -> Any:
        return self.model(ids, use_cache=False).logits


def as_q8_0(_: torch.nn.Module, inputs: tuple[torch.Tensor]) -> Any:
    blocks = inputs[0].unflatten(-1, (-1, BLOCK))
    steps = blocks.abs().amax(-1, keepdim=True).clamp_min(1e-30) / 127
    return ((blocks / steps).round() * steps.half()).flatten(-2)


def as_in_llama_cpp(model: Any, name: str) -> tuple[Any, int]:
    """With the bytes of its weights. At this width llama.cpp keeps the tied table as Q8_0."""
    import gguf

    rounded, size = copy.deepcopy(model), 0
    for path, weights in rounded.named_parameters():
        kind = "F32" if weights.dim() == 1 else "Q8_0" if "embed" in path else name
        packed = gguf.quantize(weights.numpy(), gguf.GGMLQuantizationType[kind])
        weights.copy_(torch.tensor(gguf.dequantize(packed, gguf.GGMLQuantizationType[kind])))
        size += packed.nbytes
    return rounded, size


def divergence(folder: Path, target: str) -> str:
    """SmolLM2's KL divergence from float, beside Q4_0's and Q8_0's."""
    import transformers

    import ingot

    model = Logits(transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32))
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(MODEL)
    ids, sample = (
        torch.tensor(tokenizer(text).input_ids[:TOKENS])[None]
        for text in (
            (HERE / "prose.txt").read_text(),
            " ".join((HERE.parent.parent / "LICENSE").read_text().split()) * 3,
        )
    )
    want = model.eval()(ids).log_softmax(-1)
    rows = []

    def add_row(name: str, size: int, logits: Any) -> None:
        got = torch.as_tensor(logits).log_softmax(-1)
        nats = (want.exp() * (want - got)).sum(-1).mean()
        same = (got.argmax(-1) == want.argmax(-1)).float().mean()
        rows.append([name, f"{size / 1e6:.1f}", f"{nats:.4f}", f"{same:.1%}"])

    def add_ours(name: str, *flags: object) -> None:
        report = compile_model(path, "--target", target, "--emit", "shared", *flags)
        add_row(name, report["memory"]["weight_bytes"], ingot.load(folder)(ids))

    def add_theirs(name: str) -> None:
        rounded, size = as_in_llama_cpp(model, name)
        add_row(f"{name}, the weights alone", size, rounded(ids))
        for layer in rounded.modules():
            if isinstance(layer, torch.nn.Linear):
                layer.register_forward_pre_hook(as_q8_0)
        add_row(f"{name}, with 8-bit inputs as in llama.cpp", size, rounded(ids))

    ingot.capture(model, [(ids,)]).save(path := folder / "model.ingot")
    (samples := folder / "samples").mkdir()
    np.save(samples / "license.npy", sample.numpy())
    add_theirs("Q4_0")
    add_ours("`int4-dynamic`", "--quantize=int4-dynamic")
    add_ours("`int4-dynamic`, calibrated", "--quantize=int4-dynamic", "--calibrate", samples)
    add_theirs("Q8_0")
    add_ours("`int8-dynamic`", "--quantize=int8-dynamic")
    return markdown_table(["Format", "Weights, MB", "KL divergence", "Same first choice"], rows)
