"""The chat example, built as a user would, against transformers' own tokenizer and model."""

import importlib.util
import itertools
import os
import random
import re
import sys

import pytest
import torch
import transformers as hf

import ingot
from pretrained_models import downloaded
from support import ROOT, assert_same, run

EXAMPLE = ROOT / "examples" / "chat"
TEXTS = [
    "Hello, world! It's 3.14159 o'clock; they'll say we've 'd DON'T",
    "  two spaces,\ttabs \t\n\n and   1  22 x1y \n",
    "Grüße aus Köln, naïve café, İstanbul, e\u0301",
    "Привет, мир! Γειά σου. مرحبا ٣٤٥ שלום नमस्ते १२",
    "你好，世界。こんにちは\u3000カタカナ 안녕 ½ Ⅷ ²",  # noqa: RUF001
    "👩‍👩‍👧 🙂🙂 \U0001d518 \u00a0 \u2028 \x04\x1f \x85",
    'def f(x):\r\n    return {"a\\b": x**2}  # ' + "=" * 300,
]


@pytest.fixture(scope="module")
def export():
    spec = importlib.util.spec_from_file_location("chat_export", EXAMPLE / "export.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def test_the_manual_shows_the_examples_own_code():
    blocks = re.findall(r"^```py\n(.*?)^```", (ROOT / "docs/decoders.md").read_text(), re.M | re.S)
    sources = [path.read_text() for path in ROOT.glob("examples/*/export*.py")]
    assert blocks and all(any(block in source for source in sources) for block in blocks)


def test_the_wrapper_goes_past_a_sliding_window(export):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "vocab_size": 60}
    config = hf.MistralConfig(
        **sizes, num_attention_heads=2, num_key_value_heads=1, sliding_window=9
    )
    model = hf.MistralForCausalLM(config).eval().requires_grad_(False)
    library, ids = ingot.compile(export.capture(model, 64)), torch.randint(60, (1, 64))
    want = model(ids).logits[0]
    for start, end in itertools.pairwise([0, 8, 9, 10, 50, 51, 63, 64]):
        entry = library.entries["step" if end - start == 1 else "prefill"]
        assert_same(entry(ids[:, start:end]), want[end - 1])


@pytest.mark.filterwarnings("ignore::ingot.CompileWarning")
def test_a_cache_that_the_checks_of_capture_overfill(export):
    torch.manual_seed(0)
    sizes = {"hidden_size": 72, "ffn_dim": 100, "num_hidden_layers": 1, "vocab_size": 403}
    model = hf.OPTForCausalLM(hf.OPTConfig(**sizes, num_attention_heads=6))
    graph = export.capture(model.eval().requires_grad_(False), 100)
    entries, ids = ingot.compile(graph, target="reference").entries, torch.randint(403, (1, 21))
    want = model(ids).logits[0]
    assert_same(entries["prefill"](ids[:, :20]), want[19])
    assert_same(entries["step"](ids[:, 20:]), want[20])


@pytest.mark.full
def test_the_tokenizer(export, tmp_path):
    tokenizer = downloaded(hf.PreTrainedTokenizerFast.from_pretrained, export.MODEL)
    export.write_tokenizer(export.MODEL, tmp_path)
    sources = ROOT / "tests/programs/tokenize.c", EXAMPLE / "tokenizer.c"
    flags = "-fsanitize=address,undefined", "-fno-sanitize-recover", "-I", EXAMPLE, "-I", tmp_path
    run("cc", *flags, *sources, "-o", tmp_path / "tokenize")
    program = tmp_path / "tokenize", tmp_path, len(tokenizer)

    draw, letters = random.Random(0), "".join(text[:70] for text in TEXTS)
    texts = [*TEXTS, (ROOT / "docs/capture.md").read_text()]
    texts += ["".join(draw.choices(letters, k=30)) for _ in range(2000)]
    lines = run(*program, input="\0".join([*texts, ""])).stdout.splitlines()
    for text, line in zip(texts, lines, strict=True):
        assert list(map(int, line.split())) == tokenizer(text).input_ids, text
    assert "1" not in run(*program, input="<|im_start|>\0").stdout.split()
    assert run(*program, input="caf\xe9 \xf0\x9f\0", encoding="latin-1").stdout.strip()

    vocabulary = (tmp_path / "vocab.json").read_bytes()
    (tmp_path / "vocab.json").write_bytes(vocabulary[:5000])
    assert "not those of this model" in run(*program, input="", status=1).stderr


def answers(model, tokenizer, questions):
    turns = []
    for question in questions:
        turns.append({"role": "user", "content": question})
        prompt = tokenizer.apply_chat_template(
            turns, add_generation_prompt=True, return_tensors="pt"
        )
        text = model.generate(**prompt, max_new_tokens=128)[0, prompt.input_ids.shape[1] :]
        turns.append(
            {"role": "assistant", "content": tokenizer.decode(text, skip_special_tokens=True)}
        )
    return "".join(turn["content"] + "\n" for turn in turns[1::2])


@pytest.mark.full
def test_two_turns_are_those_of_transformers(export, tmp_path):
    model = downloaded(export.load, export.MODEL)
    tokenizer = hf.PreTrainedTokenizerFast.from_pretrained(export.MODEL)
    settings = f"INGOT={os.environ['INGOT']}", f"PYTHON={sys.executable}", "MODEL_FLAGS=--cache f16"
    folders = f"EXPORTED={tmp_path}", f"OUT={tmp_path}", "EXPORT_FLAGS=--slots 512"
    run("make", "-C", EXAMPLE, *settings, *folders, "CFLAGS=-O1 -Wall -Wextra -Werror")

    def chat(text, *flags):
        return run(tmp_path / "chat", tmp_path, *flags, input=text)

    questions = ["What is the capital of France?", "And of Österreich?"]
    with torch.no_grad():
        want = answers(model, tokenizer, questions)
    assert chat("\r\n\n".join(questions), "--temperature", 0, "--threads", 2).stdout == want
    assert "Paris" in want
    told = [chat("Name a colour.", "--temperature", 1, "--seed", n).stdout for n in (1, 1, 2)]
    assert told[0] == told[1] != told[2]
    assert chat("word " * 600 + "\n" + "x" * 10**6).stderr.count("too long") == 2
