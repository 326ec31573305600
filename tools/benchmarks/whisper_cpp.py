"""whisper.cpp through PyPI's pywhispercpp, with weights converted from a transformers model."""

import ctypes
import importlib.metadata
import re
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

MAGIC, BLOCK = 0x67676D6C, 32
FLOAT32, FLOAT16, Q8_0 = 0, 1, 8  # the types of tensors
FILE_TYPES = {"f16": 1, "q8_0": 2007}  # the thousands are the version of the blocks
RENAMED = {
    r"^model\.": "",
    r"\.layers\.": ".blocks.",
    r"encoder\.layer_norm": "encoder.ln_post",
    r"decoder\.layer_norm": "decoder.ln",
    r"embed_positions\.weight": "positional_embedding",
    "embed_tokens": "token_embedding",
    "final_layer_norm": "mlp_ln",
    "_layer_norm": "_ln",
    "self_attn": "attn",
    "encoder_attn": "cross_attn",
    "q_proj": "query",
    "k_proj": "key",
    "v_proj": "value",
    "out_proj": "out",
    "fc1": "mlp.0",
    "fc2": "mlp.2",
}


def integers(*numbers: int) -> bytes:
    return struct.pack(f"<{len(numbers)}i", *numbers)


def in_blocks(weights: Any) -> bytes:
    rows = weights.reshape(-1, BLOCK)
    scales = np.abs(rows).max(1, keepdims=True) / 127
    steps = np.round(rows / np.where(scales > 0, scales, 1)).astype(np.int8)
    return bytes(np.hstack([scales.astype(np.float16).view(np.int8), steps]).data)


def tensor_record(name: str, weights: Any, precision: str) -> bytes:
    for pattern, replacement in RENAMED.items():
        name = re.sub(pattern, replacement, name)
    if weights.ndim == 1 or "positional" in name:
        kind, data = FLOAT32, weights.tobytes()
    elif weights.ndim == 2 and precision == "q8_0":
        kind, data = Q8_0, in_blocks(weights)
    else:
        kind, data = FLOAT16, weights.astype(np.float16).tobytes()
    shape = (*weights.shape, 1) if "conv" in name and weights.ndim == 1 else weights.shape
    return b"".join([integers(len(shape), len(name), kind, *reversed(shape)), name.encode(), data])


def convert(whisper: Any, bank: Any, tokens: list[bytes], precision: str, path: Path) -> None:
    config = whisper.config
    encoder = config.d_model, config.encoder_attention_heads, config.encoder_layers
    decoder = config.d_model, config.decoder_attention_heads, config.decoder_layers
    parts = [
        integers(MAGIC, config.vocab_size, config.max_source_positions, *encoder),
        integers(config.max_target_positions, *decoder, config.num_mel_bins, FILE_TYPES[precision]),
        integers(*bank.shape) + bank.numpy().tobytes(),
        integers(len(tokens)),
        *(integers(len(token)) + token for token in tokens),
        *(tensor_record(n, x.detach().numpy(), precision) for n, x in whisper.named_parameters()),
    ]
    path.write_bytes(b"".join(parts))


def version() -> str | None:
    """None if it is not installed. A build from source cannot find its own libraries."""
    try:
        package = importlib.metadata.distribution("pywhispercpp")
    except importlib.metadata.PackageNotFoundError:
        return None
    for name in "ggml-base", "ggml-cpu", "ggml", "whisper":
        for path in Path(str(package.locate_file(""))).glob(f"lib{name}.so"):
            ctypes.CDLL(str(path))
    return package.version


def load(path: Path, threads: int) -> Callable[[Path], str]:
    """Decodes English greedily and without timestamps, and never tries a second time."""
    from pywhispercpp.model import Model

    model = Model(
        str(path),
        redirect_whispercpp_logs_to=None,
        context_params={"flash_attn": True, "use_gpu": False},
        n_threads=threads,
        language="en",
        no_timestamps=True,
        temperature_inc=0.0,
        print_progress=False,
    )
    return lambda wav: " ".join(segment.text for segment in model.transcribe(str(wav)))
