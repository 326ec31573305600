"""Published speech models, captured once and compared with PyTorch on synthetic speech."""

import pytest
import torch
from torch.export import Dim

import ingot
from pretrained_models import RATE, Whisper, downloaded, silero_file, speech
from support import assert_same, require

pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("ignore::ingot.GuardWarning")]

TEXT = (
    "hello world. the quick brown fox jumps over the lazy dog, "
    "and then it runs back into the forest to sleep until the morning comes."
)


@pytest.fixture(autouse=True)
def _needs_speech():
    require("espeak-ng")
    with torch.no_grad():
        yield


def test_wav2vec2_transcribes_one_to_ten_seconds(target):
    from transformers import Wav2Vec2CTCTokenizer, Wav2Vec2ForCTC

    name = "facebook/wav2vec2-base-960h"
    model = downloaded(Wav2Vec2ForCTC.from_pretrained, name).eval()
    tokenizer = Wav2Vec2CTCTokenizer.from_pretrained(name)
    clips = [speech(TEXT, seconds) for seconds in (1, 3.3, 10)]
    clips = [(clip - clip.mean()) / clip.std() for clip in clips]
    graph = ingot.capture(model, [(clips[0],)], ({1: Dim("samples", min=RATE, max=10 * RATE)},))
    library = ingot.compile(graph, target=target)
    for clip in clips:
        ours, theirs = (tokenizer.decode(f(clip).logits[0].argmax(-1)) for f in (library, model))
        assert ours == theirs
    assert len(theirs.split()) > 15


def test_whisper_decodes_with_its_cache_as_state(target):
    from transformers import WhisperProcessor

    model = downloaded(Whisper)
    processor = WhisperProcessor.from_pretrained("openai/whisper-tiny")
    special = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
    prompt = processor.tokenizer.convert_tokens_to_ids(special)
    entries = ingot.compile(model.capture(), target=target).entries
    for text in ("The quick brown fox jumps over the lazy dog.", "Hello world."):
        clip, tokens, logits = speech(text), list(prompt), []
        entries["encode"](clip)
        while len(logits) < len(tokens) < 40 and tokens[-1] != processor.tokenizer.eos_token_id:
            logits.append(entries["decode"](torch.tensor([tokens[len(logits)]])))
            if len(logits) == len(tokens):
                tokens.append(int(logits[-1].argmax()))
        features = processor(clip[0], sampling_rate=RATE, return_tensors="pt").input_features
        want = model.inner(features, decoder_input_ids=torch.tensor([tokens[:-1]])).logits[0]
        assert want.argmax(-1).tolist()[len(prompt) - 1 :] == tokens[len(prompt) :]
        assert text.split()[0] in processor.tokenizer.decode(tokens)


def test_silero_vad_streams_from_its_torchscript_file(target):
    model = torch.jit.load(silero_file("silero_vad.jit"))
    chunks = speech("hello world", 128 * 512 / RATE).split(512, 1)
    library = ingot.compile(ingot.capture(model, [(chunks[0], RATE)]), target=target)
    ours, theirs = (torch.cat([f(chunk, RATE) for chunk in chunks]) for f in (library, model))
    assert_same(ours, theirs)
    assert theirs.min() < 0.1 < 0.9 < theirs.max()


def test_xls_r_at_full_size(target):
    """24 layers of width 1024: 300 million seeded weights."""
    from transformers import Wav2Vec2Config, Wav2Vec2Model

    config = Wav2Vec2Config(
        hidden_size=1024, num_hidden_layers=24, num_attention_heads=16, intermediate_size=4096,
        do_stable_layer_norm=True, feat_extract_norm="layer", conv_bias=True,
    )  # fmt: skip
    model = Wav2Vec2Model(config).eval()
    calls = [(torch.randn(1, 8000), (torch.arange(8000) < n).long()[None]) for n in (6000, 3000)]
    library = ingot.compile(ingot.capture(model, calls[:1]), target=target)
    for call in calls:
        assert_same(library(*call), model(*call))
