"""Speech models with their published weights, and synthetic speech to run them on."""

import importlib.metadata
import json
import subprocess
import wave
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

RATE = 16000
SILERO_BOUNDS = {"input_0": 1, "input_1": 576, "state_1": 1}
PIPER_BOUNDS = {"batch_size": 1, "phonemes": 64, "Range": 400, "Range_1": 400}  # frames
SENTENCES = [
    "The little dog ran across the field and into the house before it started to rain.",
    "Please turn off the lights in the kitchen.",
    "She opened the window, looked at the garden, and decided that the letter could wait.",
    "Our train leaves early in the morning, so we should pack everything that we need tonight.",
    "Nobody in the village could remember a colder winter, or a more beautiful spring.",
]


def downloaded(load, *arguments):
    try:
        return load(*arguments)
    except OSError as error:
        pytest.skip(f"cannot download the model: {error}")


def silero_file(name):
    try:
        package = importlib.metadata.distribution("silero-vad")
    except importlib.metadata.PackageNotFoundError:
        pytest.skip("needs the silero-vad package")
    return str(package.locate_file(f"silero_vad/data/{name}"))


def piper_file(suffix=""):
    from huggingface_hub import hf_hub_download

    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    return downloaded(hf_hub_download, "rhasspy/piper-voices", voice + suffix)


def piper_inputs(repeats):
    """The phonemes of "hello" so many times, their number, and scales that turn the noise off."""
    phonemes = [1, 0, 20, 0, 59, 0, 24, 0, 120, 0, 27, 0, 100, 0, 2] * repeats
    return np.int64([phonemes]), np.int64([len(phonemes)]), np.float32([0, 1, 0])


def save_spoken(text, path):
    """Has Piper read the text into a WAV file, in a more natural voice than `speech` has."""
    import onnxruntime
    from torchaudio.functional import resample

    voice = json.loads(Path(piper_file(".json")).read_text())
    clauses = subprocess.check_output(["espeak-ng", "-q", "--ipa", "-v", "en-us", text], text=True)
    sounds = ", ".join(clause.strip() for clause in clauses.strip().splitlines())
    ids = [i for sound in f"^{sounds}.$" for i in (*voice["phoneme_id_map"][sound], 0)][:-1]
    inputs = np.int64([ids]), np.int64([len(ids)]), np.float32([0, 1, 0])
    session = onnxruntime.InferenceSession(piper_file())
    (clip,) = session.run(None, {slot.name: x for slot, x in zip(session.get_inputs(), inputs)})
    clip = resample(torch.tensor(clip).flatten(), voice["audio"]["sample_rate"], RATE)
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes((clip * 30000 / clip.abs().max()).short().numpy().tobytes())
    return path


def speech(text, seconds=None):
    """[1, samples] from espeak-ng, cut or padded with faint noise to a length."""
    from torchaudio.functional import resample

    spoken = subprocess.run(
        ["espeak-ng", "-s", "140", "--stdout", text], capture_output=True, check=True
    )
    with wave.open(BytesIO(spoken.stdout)) as file:
        samples = torch.tensor(np.frombuffer(file.readframes(file.getnframes()), "<i2")) / 32768
        clip = resample(samples, file.getframerate(), RATE)
    if seconds:
        clip = F.pad(clip, (0, int(seconds * RATE) - len(clip)))
    return (clip + 1e-3 * torch.randn_like(clip))[None]


class Whisper(nn.Module):
    """From a waveform to tokens. `encode` starts an utterance, and `decode` takes one token.

    The layers are those of transformers. The keys and values of both attentions are buffers.
    """

    def __init__(self, name="openai/whisper-tiny", longest=64):
        from transformers import WhisperFeatureExtractor, WhisperForConditionalGeneration

        super().__init__()
        self.inner = WhisperForConditionalGeneration.from_pretrained(name)
        config = self.inner.config
        self.heads = config.decoder_attention_heads
        bank = WhisperFeatureExtractor.from_pretrained(name).mel_filters
        self.register_buffer("bank", torch.tensor(bank.T, dtype=torch.float32))
        self.register_buffer("window", torch.hann_window(400))
        self.register_buffer("position", torch.zeros(1, dtype=torch.long))
        self.caches = nn.ModuleList(nn.Module() for _ in range(config.decoder_layers))
        for cache in self.caches:
            for side, length in (("own", longest), ("audio", config.max_source_positions)):
                for part in ("keys", "values"):
                    shape = self.heads, length, config.d_model // self.heads
                    cache.register_buffer(f"{side}_{part}", torch.zeros(shape))
        self.eval().requires_grad_(False)

    def features(self, samples):
        padded = F.pad(samples, (0, 30 * RATE - samples.shape[-1]))
        spectrum = torch.stft(padded, 400, 160, window=self.window, return_complex=True)
        bands = (self.bank @ spectrum[..., :-1].abs() ** 2).clamp(min=1e-10).log10()
        return (bands.maximum(bands.max() - 8) + 4) / 4

    def encode(self, samples):
        audio = self.inner.model.encoder(self.features(samples)).last_hidden_state[0]
        for layer, cache in zip(self.inner.model.decoder.layers, self.caches, strict=True):
            cache.audio_keys.copy_(self.split(layer.encoder_attn.k_proj(audio)))
            cache.audio_values.copy_(self.split(layer.encoder_attn.v_proj(audio)))
        self.position.zero_()

    def decode(self, token):
        """The logits of the token after `token`, which has shape [1]."""
        decoder = self.inner.model.decoder
        x = decoder.embed_tokens(token) + decoder.embed_positions.weight[self.position]
        for layer, cache in zip(decoder.layers, self.caches, strict=True):
            y = layer.self_attn_layer_norm(x)
            cache.own_keys.index_copy_(1, self.position, self.split(layer.self_attn.k_proj(y)))
            cache.own_values.index_copy_(1, self.position, self.split(layer.self_attn.v_proj(y)))
            seen = torch.arange(cache.own_keys.shape[1]) <= self.position
            x = x + self.attend(layer.self_attn, y, cache.own_keys, cache.own_values, seen[None])
            y = layer.encoder_attn_layer_norm(x)
            x = x + self.attend(layer.encoder_attn, y, cache.audio_keys, cache.audio_values)
            x = x + layer.fc2(F.gelu(layer.fc1(layer.final_layer_norm(x))))
        self.position += 1
        return self.inner.proj_out(decoder.layer_norm(x))[0]

    def split(self, x):
        return x.unflatten(-1, (self.heads, -1)).transpose(0, 1)

    def attend(self, attention, x, keys, values, mask=None):
        mixed = F.scaled_dot_product_attention(self.split(attention.q_proj(x)), keys, values, mask)
        return attention.out_proj(mixed.transpose(0, 1).flatten(1))

    def capture(self):
        import ingot

        samples = ({1: torch.export.Dim("samples", min=400, max=30 * RATE)},)
        return ingot.capture_entries(
            {
                "encode": ingot.Entry(self.encode, [(torch.randn(1, RATE),)], samples),
                "decode": ingot.Entry(self.decode, [(torch.tensor([0]),)]),
            }
        )
