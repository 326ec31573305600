"""Trains the spoken-word classifier, and writes words.pt2 and clips/ beside this file.

Needs PyTorch and espeak-ng, and takes under a minute on one core. The model is ordinary
PyTorch from waveform to probabilities: nothing in it is written for Ingot.
"""

import re
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional as F

from speech import HELD_OUT_VOICES, SAMPLE_RATE, TRAINING_VOICES, WORDS, make_clips, write_wav

HERE = Path(__file__).resolve().parent
FRAME, HOP, BANDS = 512, 320, 32
EPOCHS, BATCH = 12, 64


class LogMel(nn.Module):
    """(batch, samples) to (batch, bands, frames), independent of the volume."""

    window: torch.Tensor
    bank: torch.Tensor

    def __init__(self) -> None:
        super().__init__()
        mels = torch.linspace(90, 2780, BANDS + 2)[:, None]  # 60 Hz to 7550 Hz
        edges = 700 * (10 ** (mels / 2595) - 1)
        hertz = torch.linspace(0, SAMPLE_RATE / 2, FRAME // 2 + 1)
        rising = (hertz - edges[:-2]) / (edges[1:-1] - edges[:-2])
        falling = (edges[2:] - hertz) / (edges[2:] - edges[1:-1])
        self.register_buffer("bank", torch.minimum(rising, falling).relu())
        self.register_buffer("window", torch.hann_window(FRAME))

    def forward(self, wave: torch.Tensor) -> torch.Tensor:
        spectrum = torch.stft(wave, FRAME, HOP, window=self.window, return_complex=True)
        power = self.bank @ spectrum.abs().square()
        loudest = power.amax((1, 2), keepdim=True) + 1e-9
        return (power / loudest + 1e-5).log()  # the floor makes silence look like faint noise


def stage(inputs: int, outputs: int, stride: int) -> list[nn.Module]:
    return [nn.Conv1d(inputs, outputs, 5, stride, 2), nn.BatchNorm1d(outputs), nn.ReLU()]


class SpokenWord(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.features = LogMel()
        self.body = nn.Sequential(*stage(BANDS, 32, 1), *stage(32, 48, 2), *stage(48, 48, 2))
        self.head = nn.Linear(48, len(WORDS))

    def score(self, bands: torch.Tensor) -> torch.Tensor:
        scores: torch.Tensor = self.head(self.body(bands).amax(-1))
        return scores

    def forward(self, wave: torch.Tensor) -> torch.Tensor:
        return self.score(self.features(wave)).softmax(-1)


def train(model: SpokenWord, clips: torch.Tensor, labels: torch.Tensor) -> None:
    bands = torch.cat([model.features(part) for part in clips.split(BATCH)])
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    steps = EPOCHS * -(-len(labels) // BATCH)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=steps)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(labels)).split(BATCH):
            optimizer.zero_grad()
            F.cross_entropy(model.score(bands[batch]), labels[batch]).backward()
            optimizer.step()
            schedule.step()


def save(model: nn.Module, clip: torch.Tensor, path: Path) -> None:
    program = torch.export.export(model, (clip[None].clone(),))
    for node in program.graph.nodes:  # keep this machine's folders out of a file that is shared
        if trace := node.meta.get("stack_trace"):
            node.meta["stack_trace"] = re.sub(r'File "[^"]*/', 'File "', trace)
    torch.export.save(program, path)


def main() -> None:
    torch.manual_seed(0)
    model = SpokenWord()
    train(model, *make_clips(TRAINING_VOICES, takes=4, copies=5))
    model.eval().requires_grad_(False)

    clips, labels = make_clips(HELD_OUT_VOICES, takes=5)
    right = int((model(clips).argmax(-1) == labels).sum())
    print(f"{right} of {len(labels)} clips right, in voices that training never heard")

    save(model, clips[0], HERE / "words.pt2")
    for voice, word in enumerate(["yes", "no", "left", "stop"]):
        first = voice * len(clips) // len(HELD_OUT_VOICES)
        write_wav(HERE / "clips" / f"{word}.wav", clips[first + WORDS.index(word)])


if __name__ == "__main__":
    main()
