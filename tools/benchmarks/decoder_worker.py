"""Times one decoder in a process of its own, without PyTorch and its threads, and prints JSON.

decoder_worker.py TEXT.npz THREADS MODEL        a .gguf file, or a folder from --emit shared
decoder_worker.py TEXT.npz THREADS MODEL OTHER  the first steps of two, in turn
"""

import ctypes
import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

PROMPT, STEPS, SLOTS, FIRST_STEPS = 128, 64, 2048, 48
WRONG_DIVERGENCE = 1.0  # 4 bits give about 0.2, and a wrongly converted model several


class Ingot:
    def __init__(self, folder: str, threads: int) -> None:
        import ingot

        self.library = ingot.load(folder, threads=threads)

    def reset(self) -> None:
        self.library.reset()

    def __call__(self, ids: Any) -> Any:
        return self.library.entries["step" if len(ids) == 1 else "prefill"](ids[None])


class Llama:
    def __init__(self, path: str, threads: int, flash_attention: bool) -> None:
        import llama_cpp

        self.api: Any = llama_cpp
        self.api.llama_backend_init()
        model = self.api.llama_model_load_from_file(
            path.encode(), self.api.llama_model_default_params()
        )
        self.count = self.api.llama_vocab_n_tokens(self.api.llama_model_get_vocab(model))
        settings = self.api.llama_context_default_params()
        settings.n_ctx, settings.flash_attn_type = SLOTS, int(flash_attention)
        settings.n_threads = settings.n_threads_batch = threads
        self.context = self.api.llama_init_from_model(model, settings)

    def reset(self) -> None:
        self.api.llama_memory_clear(self.api.llama_get_memory(self.context), True)

    def __call__(self, ids: Any) -> Any:
        tokens = (ctypes.c_int32 * len(ids))(*ids)
        if self.api.llama_decode(self.context, self.api.llama_batch_get_one(tokens, len(ids))):
            raise RuntimeError("llama_decode failed")
        logits = self.api.llama_get_logits_ith(self.context, -1)
        return np.ctypeslib.as_array(logits, (self.count,))


def timed(model: Callable[[Any], Any], ids: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    logits = model(ids)
    return time.perf_counter() - start, logits.copy()


def log_softmax(logits: Any) -> Any:
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def measure(model: Ingot | Llama, ids: Any, float_logits: Any) -> dict[str, float]:
    model(ids[:PROMPT])
    model.reset()
    parts = np.split(ids[: PROMPT + STEPS], range(PROMPT, PROMPT + STEPS))
    seconds, logits = zip(*(timed(model, part) for part in parts), strict=True)
    want, got = log_softmax(float_logits), log_softmax(np.stack(logits))
    divergence = (np.exp(want) * (want - got)).sum(-1).mean()
    if not divergence < WRONG_DIVERGENCE:
        raise ValueError(f"wrong logits: their KL divergence from float is {divergence}")
    return {"prefill": seconds[0], "step": statistics.median(seconds[1:])}


def step_ratio(models: list[Ingot], ids: Any) -> float:
    times = [[timed(model, ids[k : k + 1])[0] for model in models] for k in range(FIRST_STEPS)]
    return statistics.median(first / second for first, second in times)


def main() -> None:
    text, threads, paths = np.load(sys.argv[1]), int(sys.argv[2]), sys.argv[3:]
    if len(paths) > 1:
        print(step_ratio([Ingot(path, threads) for path in paths], text["ids"]))
        return
    models: list[Ingot | Llama] = (
        [Llama(paths[0], threads, flash) for flash in (False, True)]
        if paths[0].endswith(".gguf")
        else [Ingot(paths[0], threads)]
    )
    runs = [measure(model, text["ids"], text["logits"]) for model in models]
    print(json.dumps({part: min(run[part] for run in runs) for part in runs[0]}))


if __name__ == "__main__":
    main()
