"""Captures a chat model of transformers, with its cache as state, and fetches its tokenizer."""

import argparse
import sys
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Regex, pre_tokenizers
from torch.export import Dim

import ingot

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Decoder(torch.nn.Module):
    """Takes the next tokens, and gives the logits of the one after them."""

    def __init__(self, model: Any, slots: int) -> None:
        super().__init__()
        self.model, self.cache = model, transformers.StaticCache(model.config, slots)
        for n, slides in enumerate(self.cache.is_sliding):
            if slides:  # the mask alone keeps the window
                self.cache.layers[n] = transformers.StaticLayer(slots)
        self(torch.tensor([[0]]))  # the first call allocates the cache
        self.cache.reset()

    def forward(self, ids: torch.Tensor) -> Any:
        return self.model(ids, past_key_values=self.cache).logits[0, -1]


def capture(model: Any, slots: int) -> ingot.Graph:
    decoder, one = Decoder(model, slots), torch.tensor(1.0)
    tokens = Dim("tokens", min=2, max=min(slots, 128))
    prompt = torch.arange(tokens.max // 2)[None]
    return ingot.capture_entries(
        {
            "prefill": ingot.Entry(decoder, [(prompt,)], ({1: tokens},)),
            "step": ingot.Entry(decoder, [(torch.tensor([[0]]),)]),
            "sample": ingot.Entry(sample, [(torch.randn(model.config.vocab_size), one, one / 2)]),
        }
    )


def sample(logits: torch.Tensor, temperature: torch.Tensor, top_p: torch.Tensor) -> torch.Tensor:
    best, tokens = logits.topk(50)
    chances = ((best - best[0]) / temperature.clamp(min=1e-6)).softmax(0)
    chances[1:] *= chances.cumsum(0)[:-1] < top_p
    return tokens[torch.multinomial(chances, 1)]


def load(name: str) -> Any:
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    return model.eval().requires_grad_(False)


def unicode_classes() -> str:
    """Rows of a C table: the code points that the tokenizer's own patterns take for each class."""
    text = "".join("\0" if 0xD800 <= n < 0xE000 else chr(n) for n in range(sys.maxunicode + 1))
    rows = []
    for name, pattern in ("LETTER", r"\p{L}+"), ("NUMBER", r"\p{N}+"), ("SPACE", r"\s+"):
        runs = pre_tokenizers.Split(Regex(pattern), "removed", invert=True).pre_tokenize_str(text)
        rows += [(first, end - 1, name) for _, (first, end) in runs]
    return "".join(f"{{{first:#x}, {last:#x}, {name}}},\n" for first, last, name in sorted(rows))


def write_tokenizer(name: str, folder: Path) -> None:
    for file in "vocab.json", "merges.txt":
        (folder / file).write_bytes(
            Path(str(transformers.utils.cached_file(name, file))).read_bytes()
        )
    (folder / "unicode_classes.inc").write_text(unicode_classes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default=MODEL, help="one with SmolLM2's tokenizer and template")
    parser.add_argument("--slots", type=int, default=2048, help="the most tokens of a conversation")
    arguments = parser.parse_args()
    if arguments.slots < 64:
        parser.error("--slots must be at least 64")
    arguments.folder.mkdir(parents=True, exist_ok=True)
    write_tokenizer(arguments.model, arguments.folder)
    (arguments.folder / "slots.h").write_text(f"#define SLOTS {arguments.slots}\n")
    capture(load(arguments.model), arguments.slots).save(arguments.folder / "decoder.ingot")


if __name__ == "__main__":
    main()
