"""`generate` of transformers, as its authors wrote it, on small seeded models.

Each is captured from one prompt. It must give eager's tokens for prompts of other lengths, and stop
where eager stops.
"""

import pytest
import torch
import transformers as hf
from torch import nn
from torch.export import Dim

from pretrained_models import RATE, downloaded, speech
from support import assert_same, compile_model, require

pytestmark = pytest.mark.filterwarnings("ignore::ingot.GuardWarning")

SHORT, LONG, PROMPTS = 6, 48, 12
TOKENS = {"vocab_size": 24, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}


def gpt2():
    config = hf.GPT2Config(n_embd=32, n_layer=2, n_head=2, n_positions=64, **TOKENS)
    return hf.GPT2LMHeadModel(config)


def llama():
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
    config = hf.LlamaConfig(**sizes, num_attention_heads=4, num_key_value_heads=2, **TOKENS)
    return hf.LlamaForCausalLM(config)


def t5():
    sizes = {"d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 2, "num_heads": 4}
    return hf.T5ForConditionalGeneration(hf.T5Config(**sizes, decoder_start_token_id=0, **TOKENS))


class Generate(nn.Module):
    def __init__(self, build, most):
        super().__init__()
        torch.manual_seed(0)
        self.model, self.most = build().eval().requires_grad_(False), most
        for weight in self.model.parameters():  # as initialised, a model repeats one token
            if weight.dim() > 1:
                weight.normal_(0, 0.3)

    def forward(self, ids):
        mask = torch.ones_like(ids)
        return self.model.generate(
            ids, attention_mask=mask, max_new_tokens=self.most, repetition_penalty=2.0
        )


def check(build, most, target):
    model, seeded = Generate(build, most), torch.Generator().manual_seed(1)
    prompts = [torch.randint(3, 24, (1, 3 + n), generator=seeded) for n in range(PROMPTS)]
    texts = {ids: model(ids) for ids in prompts}
    example = max(prompts, key=lambda ids: min(texts[ids].shape[1] - ids.shape[1], SHORT))
    dynamic = ({1: Dim("tokens", min=2, max=16)},)
    library = compile_model(model, [(example,)], via="capture", dynamic=dynamic, target=target)
    for ids, text in texts.items():
        assert_same(library(ids), text)
    return library


def test_generates_like_eager(target):
    check(gpt2, LONG, target)


@pytest.mark.full
@pytest.mark.parametrize("build", [gpt2, llama, t5])
def test_code_does_not_grow_with_the_number_of_tokens(build):
    short, long = (check(build, most, "native").report["memory"] for most in (SHORT, LONG))
    assert long["code_bytes"] <= 1.25 * short["code_bytes"]


@pytest.mark.full
def test_published_t5_translates(target):
    name = "google-t5/t5-small"
    model = downloaded(hf.T5ForConditionalGeneration.from_pretrained, name).eval()
    tokenizer = hf.AutoTokenizer.from_pretrained(name)
    texts = ["The house is wonderful.", "Yes.", "I would like to buy a ticket for tomorrow."]
    prompts = [tokenizer(f"translate English to German: {t}", return_tensors="pt") for t in texts]
    check_published(
        lambda ids: model.generate(ids, max_new_tokens=40),
        [prompt.input_ids for prompt in prompts],
        ({1: Dim("tokens", min=2, max=64)},),
        target,
    )


@pytest.mark.full
def test_published_whisper_transcribes(target):
    require("espeak-ng")
    name = "openai/whisper-tiny"
    model = downloaded(hf.WhisperForConditionalGeneration.from_pretrained, name).eval()
    extract = hf.WhisperFeatureExtractor.from_pretrained(name)
    texts = ["hello there my friend", "yes", "the quick brown fox jumps over the lazy dog"]
    clips = [extract(speech(t)[0].numpy(), sampling_rate=RATE, return_tensors="pt") for t in texts]
    check_published(lambda x: model.generate(x), [c.input_features for c in clips], None, target)


def check_published(generate, inputs, dynamic, target):
    library = compile_model(generate, [(inputs[0],)], via="capture", dynamic=dynamic, target=target)
    texts = [generate(x) for x in inputs]
    assert len({text.shape for text in texts}) == len(inputs)
    for x, text in zip(inputs, texts):
        assert_same(library(x), text)
