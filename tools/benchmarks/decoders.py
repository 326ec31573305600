"""Times SmolLM2-135M, as the chat example captures it, beside llama.cpp."""

import ctypes
import importlib.util
import json
import os
import runpy
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch

from command import ingot, output_of
from decoder_worker import FIRST_STEPS, PROMPT, SLOTS, STEPS
from peers import HERE
from report import cpu_name, markdown_table

ROOT = HERE.parent.parent
INPUTS = Path(os.environ["INGOT_CACHE"], "benchmarks", "smollm2")
RIVALS = {"int4-dynamic": "Q4_0", "int8-dynamic": "Q8_0"}
FEW_SLOTS, ROUNDS, COPIES = 64, 3, 9


def write_gguf(model: Any, path: Path) -> None:
    """llama.cpp rotates neighbouring pairs where transformers rotates halves, so rows move."""
    import gguf

    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        weight = parameter
        if "q_proj" in name or "k_proj" in name:
            weight = (
                weight.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
            )
        writer.add_tensor(str(names.get_name(name, (".weight",))), weight.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def quantize_for_llama(model: Any) -> None:
    import llama_cpp

    write_gguf(model, floats := INPUTS / "float.gguf")
    for name in RIVALS.values():
        settings = llama_cpp.llama_model_quantize_default_params()
        settings.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{name}")
        paths = bytes(floats), bytes(INPUTS / "part")
        if llama_cpp.llama_model_quantize(*paths, ctypes.pointer(settings)):
            raise RuntimeError(f"llama.cpp cannot write {name}")
        (INPUTS / "part").rename(INPUTS / f"{name}.gguf")
    floats.unlink()


def prepare(has_llama: bool) -> None:
    """Makes the inputs that are not yet in the cache."""
    captures = {slots: INPUTS / f"{slots}.ingot" for slots in (SLOTS, FEW_SLOTS)}
    quantized = [INPUTS / f"{name}.gguf" for name in RIVALS.values() if has_llama]
    if all(path.exists() for path in [INPUTS / "text.npz", *captures.values(), *quantized]):
        return
    import transformers

    INPUTS.mkdir(parents=True, exist_ok=True)
    example = runpy.run_path(str(ROOT / "examples" / "chat" / "export.py"))
    model = example["load"](example["MODEL"])
    tokenizer = transformers.AutoTokenizer.from_pretrained(example["MODEL"])
    ids = np.array(tokenizer(" ".join((ROOT / "LICENSE").read_text().split())).input_ids)
    logits = model(torch.tensor(ids[None, : PROMPT + STEPS])).logits[0, PROMPT - 1 :]
    np.savez(INPUTS / "text.npz", ids=ids, logits=logits.numpy())
    if not all(path.exists() for path in quantized):
        quantize_for_llama(model)
    for slots, path in captures.items():
        if not path.exists():
            example["capture"](model, slots).save(path)


def build(slots: int, mode: str, folder: Path, target: str) -> Path:
    out = folder / f"{mode}-{slots}"
    flags = "--quantize", mode, "--cache", "f16", "--target", target, "--emit", "shared"
    ingot("compile", INPUTS / f"{slots}.ingot", "-o", out, "--name", "model", "--quiet", *flags)
    return out


def work(threads: int, *models: Path) -> Any:
    command = [sys.executable, HERE / "decoder_worker.py", INPUTS / "text.npz", threads, *models]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(done.stderr[-2000:])
    return json.loads(done.stdout)


def weight_bytes(model: Path) -> int:
    if model.is_file():
        return model.stat().st_size
    return int(json.loads((model / "model.json").read_text())["memory"]["weight_bytes"])


def race(models: dict[str, Path], threads: int, bandwidth: Path) -> list[list[str]]:
    """A row for each model. Ingot's comes first, and is compared with the other."""
    runs: dict[str, list[Any]] = {name: [] for name in models}
    sizes = {name: weight_bytes(model) for name, model in models.items()}
    limits = []
    for _ in range(ROUNDS):
        for name, model in models.items():
            runs[name].append(work(threads, model))
        limits.append(float(output_of(bandwidth, min(sizes.values()), threads)))
    steps, prompts = (
        [statistics.median(run[part] for run in runs[name]) for name in models]
        for part in ("step", "prefill")
    )
    rows = []
    for k, (name, size) in enumerate(sizes.items()):
        gains = [f"{t[1] / t[0]:.2f}" if len(t) > 1 and not k else "" for t in (steps, prompts)]
        reading = f"{size / steps[k] / 1e9:.1f} of {statistics.median(limits) / 1e9:.1f}"
        decoding = f"{1 / steps[k]:.0f}", gains[0], reading
        prefill = f"{PROMPT / prompts[k]:.0f}", gains[1]
        rows.append([name, str(threads), f"{size / 1e6:.1f}", *decoding, *prefill])
    return rows


def step_ratio(first: Path, second: Path) -> float:
    """Two copies of one library differ by a few percent, by where their pages happen to lie. So
    each trial has fresh copies, and they take turns to be made and called first."""
    ratios = []
    for trial in range(COPIES):
        order = -1 if trial % 2 else 1
        with tempfile.TemporaryDirectory() as folder:
            copies = [shutil.copytree(x, Path(folder, x.name)) for x in (first, second)[::order]]
            ratios.append(work(1, *copies) ** order)
    return float(statistics.median(ratios))


def llama_version() -> str:
    import llama_cpp

    features = llama_cpp.llama_print_system_info().decode().removeprefix("CPU :").split("|")
    names = ", ".join(feature.split()[0] for feature in features if feature.strip())
    return (
        f"llama.cpp is that of llama-cpp-python {llama_cpp.__version__}, built with {names}. "
        "It has its better time of those with and without flash attention.\n"
    )


def decoders(folder: Path, target: str) -> str:
    """SmolLM2-135M's decoding and prefill at 4 and 8 bits, beside llama.cpp."""
    has_llama = all(importlib.util.find_spec(name) for name in ("llama_cpp", "gguf"))
    if not has_llama:
        print("skipping llama.cpp: `tools/setup --peers` installs it", file=sys.stderr)
    prepare(has_llama)
    bandwidth = folder / "bandwidth"
    output_of("cc", "-O2", "-march=native", "-pthread", HERE / "bandwidth.c", "-o", bandwidth)
    rows, built = [], {mode: build(SLOTS, mode, folder, target) for mode in RIVALS}
    for mode, rival in RIVALS.items():
        models = {f"Ingot, `{mode}`": built[mode]}
        models |= {f"llama.cpp, {rival}": INPUTS / f"{rival}.gguf"} if has_llama else {}
        rows += [row for threads in (1, 2) for row in race(models, threads, bandwidth)]
    mode = next(iter(RIVALS))
    few = build(FEW_SLOTS, mode, folder, target)
    ratio = step_ratio(built[mode], few)
    header = ["Runtime", "Threads", "Weights, MB", "Decoding, tokens/s", "Over llama.cpp"]
    header += ["Weights read, GB/s, of the memory's", "Prefill, tokens/s", "Over llama.cpp"]
    return markdown_table(header, rows) + (
        f"\n{cpu_name()}, target `{target}`, median of {ROUNDS} interleaved rounds. Each is a "
        f"prompt of {PROMPT} tokens and then {STEPS} steps, with a cache of {SLOTS:,} slots in 16 "
        f"bits.\nThe first {FIRST_STEPS} steps at `{mode}` take {ratio:.3f} times as long as "
        f"with a cache of {FEW_SLOTS} slots, in the median of {COPIES} copies of each library.\n"
        f"{llama_version() if has_llama else ''}"
    )
