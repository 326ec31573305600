"""Trains the wake word, and writes wake.pt2 beside this file.

Needs PyTorch and espeak-ng, and takes about two minutes on one core. The model says which word has
just ended in a window of sound, if any. It is written for the whole window: nothing in it knows of
streaming. It has no padding in time, so that each hop needs one new column of each layer.
"""

import random

import torch
from torch import nn
from torch.nn import functional as F

from speech import HELD_OUT_VOICES, SAMPLE_RATE, TRAINING_VOICES, WORDS, speak
from train import BANDS, FRAME, HERE, HOP, LogMel, save

OTHER_WORDS = "hello seven table morning water three house music paper quick radio zero".split()
NOTHING, UNSURE = len(WORDS), -100  # a class, and what cross_entropy ignores
DILATIONS, WIDTH = [1, 2, 4, 8, 8], 32
WINDOW = FRAME + HOP * 2 * sum(DILATIONS)
SCENE = WINDOW + HOP * 150
EPOCHS, BATCH = 14, 32
SURE, SURE_HOPS = 0.9, 3  # as in listener.c


class Features(LogMel):
    def forward(self, wave: torch.Tensor) -> torch.Tensor:
        spectrum = torch.stft(
            wave, FRAME, HOP, window=self.window, center=False, return_complex=True
        )
        return (self.bank @ spectrum.abs().square() + 1e-3).log()


class WakeWord(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.features = Features()
        self.body = nn.Sequential(nn.BatchNorm1d(BANDS))
        for inputs, dilation in zip([BANDS] + [WIDTH] * 4, DILATIONS, strict=True):
            convolution = nn.Conv1d(inputs, WIDTH, 3, dilation=dilation)
            self.body.extend([convolution, nn.BatchNorm1d(WIDTH), nn.ReLU()])
        self.body.append(nn.Conv1d(WIDTH, len(WORDS) + 1, 1))

    def forward(self, wave: torch.Tensor) -> torch.Tensor:
        scores: torch.Tensor = self.body(self.features(wave))
        return scores[..., 0].softmax(-1)


def make_scene(
    takes: list[tuple[int, torch.Tensor]], chance: random.Random
) -> tuple[torch.Tensor, torch.Tensor, list[int]]:
    """Words and pauses in noise, the class of each window in that, and the words in order."""
    scene, labels, said = torch.zeros(SCENE), torch.full([(SCENE - WINDOW) // HOP + 1], NOTHING), []
    window_ends = (WINDOW + HOP * torch.arange(len(labels))) / SAMPLE_RATE
    volume, end = 10 ** chance.uniform(-1.5, 0), WINDOW - SAMPLE_RATE // 4
    while True:
        label, sound = chance.choice(takes)
        start = end + int(chance.uniform(0.1, 0.9) * SAMPLE_RATE)
        if start + len(sound) > SCENE - SAMPLE_RATE // 4:
            break
        end = start + len(sound)
        scene[start:end] = sound * volume * chance.uniform(0.4, 1)
        if label != NOTHING:
            since = window_ends - end / SAMPLE_RATE
            labels[(since > -0.08) & (since < 0.3)] = UNSURE
            labels[(since > 0.02) & (since < 0.16)] = label
            said.append(label)
    for part in scene.tensor_split(sorted(chance.sample(range(SCENE), 2))):
        white = torch.randn(len(part)) * (chance.random() < 0.8)  # or digital silence
        noise = white + chance.uniform(-0.5, 1) * white.roll(1)
        part += noise * volume * 0.15 * 10 ** (-chance.uniform(7, 60) / 20)
    return scene, labels, said


def make_scenes(
    voices: list[str], takes: int, count: int, features: nn.Module
) -> tuple[torch.Tensor, torch.Tensor, list[list[int]]]:
    chance = random.Random(0)
    spoken = [
        (min(k, NOTHING), speak(word, voice, chance))
        for voice in voices * takes
        for k, word in enumerate(WORDS + chance.sample(OTHER_WORDS, 4))
    ]
    bands, labels, said = [], [], []
    for _ in range(count):
        scene, classes, words = make_scene(spoken, chance)
        bands.append(features(scene))
        labels.append(classes)
        said.append(words)
    return torch.stack(bands), torch.stack(labels), said


def train(model: WakeWord, bands: torch.Tensor, labels: torch.Tensor) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    steps = EPOCHS * -(-len(labels) // BATCH)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=steps)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(labels)).split(BATCH):
            optimizer.zero_grad()
            F.cross_entropy(model.body(bands[batch]), labels[batch]).backward()
            optimizer.step()
            schedule.step()


def heard_in(probabilities: torch.Tensor) -> list[int]:
    """The words that listener.c reports for [classes, hops]."""
    heard, run, word = [], 0, NOTHING
    for column in probabilities.T:
        best = int(column.argmax())
        word, run = best, (run if best == word else 0) + int(column[best] > SURE)
        if best != NOTHING and run == SURE_HOPS and column[best] > SURE:
            heard.append(best)
    return heard


def main() -> None:
    torch.manual_seed(0)
    model = WakeWord()
    train(model, *make_scenes(TRAINING_VOICES, 3, 3000, model.features)[:2])
    model.eval().requires_grad_(False)

    bands, _, said = make_scenes(HELD_OUT_VOICES, 3, 200, model.features)
    heard = list(map(heard_in, model.body(bands).softmax(1)))
    pairs = zip(said, heard, strict=True)
    right = sum(min(s.count(word), h.count(word)) for s, h in pairs for word in set(s))
    print(f"{right} of {sum(map(len, said))} words heard, in voices that training never heard,")
    print(f"and {sum(map(len, heard)) - right} that were not said")
    save(model, torch.zeros(WINDOW), HERE / "wake.pt2")


if __name__ == "__main__":
    main()
