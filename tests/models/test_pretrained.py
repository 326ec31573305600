"""Published speech models, captured once and compared with PyTorch on synthetic speech."""

import pytest
import torch
from torch.export import Dim

import ingot
from pretrained_models import RATE, downloaded, speech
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


@pytest.mark.filterwarnings("error::ingot.CompileWarning")
def test_wav2vec2_keeps_its_frames_in_int8(target):
    from transformers import Wav2Vec2ForCTC

    model = downloaded(Wav2Vec2ForCTC.from_pretrained, "facebook/wav2vec2-base-960h").eval()
    clips = [speech(text, 10) for text in (TEXT, " ".join(reversed(TEXT.split())))]
    clips = [(clip - clip.mean()) / clip.std() for clip in clips]
    library = ingot.compile(ingot.capture(model, [(clips[0],)]), target, quantize="int8-dynamic")
    agree = [library(clip).logits.argmax(-1) == model(clip).logits.argmax(-1) for clip in clips]
    assert torch.cat(agree).float().mean() >= 0.97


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
