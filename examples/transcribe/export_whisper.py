"""Captures Whisper, from 30 seconds of samples to tokens, and writes each token's text as C."""

import argparse
from pathlib import Path

import torch
from transformers import GenerationMixin, WhisperForConditionalGeneration, WhisperProcessor
from transformers.convert_slow_tokenizer import bytes_to_unicode

import ingot


class Transcriber(torch.nn.Module):
    def __init__(self, name: str, language: str | None) -> None:
        super().__init__()
        self.whisper = WhisperForConditionalGeneration.from_pretrained(name)
        parts = WhisperProcessor.from_pretrained(name, language=language or "en", task="transcribe")
        self.tokenizer, self.detects_language = parts.tokenizer, not language
        self.bank = torch.tensor(parts.feature_extractor.mel_filters.T).float()
        self.prompt = torch.tensor([parts.tokenizer.prefix_tokens])

    def forward(self, wave: torch.Tensor) -> torch.Tensor:
        spectrum = torch.stft(wave, 400, 160, window=torch.hann_window(400), return_complex=True)
        bands = (self.bank @ spectrum[:, :-1].abs() ** 2).clamp(min=1e-10).log10()
        audio = self.whisper.model.encoder((bands.maximum(bands.max() - 8)[None] + 4) / 4)
        prompt = self.prompt.clone()
        if self.detects_language:
            prompt[:, 1] = self.whisper.detect_language(encoder_outputs=audio)
        tokens: torch.Tensor = GenerationMixin.generate(
            self.whisper, encoder_outputs=audio, decoder_input_ids=prompt
        )
        return tokens[0, prompt.shape[1] :]


def token_bytes(model: Transcriber) -> list[bytes]:
    """Of the tokens that are text, which come first. The tokenizer spells each byte as a letter."""
    byte_of = {letter: byte for byte, letter in bytes_to_unicode().items()}
    tokens = model.tokenizer.convert_ids_to_tokens(range(model.tokenizer.eos_token_id))
    return [bytes(byte_of[letter] for letter in token) for token in tokens]


def vocabulary_header(tokens: list[bytes]) -> str:
    rows = ("".join(f"\\{byte:03o}" for byte in token) for token in tokens)
    return (
        "static const char *const vocabulary[] = {\n" + "".join(f'"{r}",\n' for r in rows) + "};\n"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path(__file__).parent)
    parser.add_argument("--model", default="openai/whisper-tiny", help="any multilingual Whisper")
    parser.add_argument("--language", help="such as en; by default it is detected")
    arguments = parser.parse_args()
    model = Transcriber(arguments.model, arguments.language).eval().requires_grad_(False)
    arguments.folder.mkdir(parents=True, exist_ok=True)
    ingot.capture(model, [(torch.zeros(30 * 16000),)]).save(arguments.folder / "whisper.ingot")
    (arguments.folder / "vocabulary.h").write_text(vocabulary_header(token_bytes(model)))


if __name__ == "__main__":
    main()
