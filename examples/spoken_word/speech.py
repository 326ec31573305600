"""Synthetic speech for the example: eSpeak NG's voices saying ten words, with noise added.

No person was recorded. A model trained on these clips knows these voices, not human speech.
"""

import random
import subprocess
import wave
from pathlib import Path

import torch
from torch.nn import functional as F

WORDS = ["yes", "no", "up", "down", "left", "right", "on", "off", "stop", "go"]
SAMPLE_RATE = 16000  # a clip lasts one second

ACCENTS = ["en-us", "en", "en-gb-scotland", "en-gb-x-rp", "en-029"]
TRAINING_VOICES = (
    "m1 m2 m3 m5 m6 m7 f1 f2 f3 f5 klatt klatt2 croak Andy Annie Denis Gene Jacky Lee Mario "
    "Michael adam anika belinda boris david edward grandma"
).split()
HELD_OUT_VOICES = ["m4", "f4", "klatt3", "john", "linda", "steph"]


def speak(word: str, voice: str, chance: random.Random) -> torch.Tensor:
    """The word in a random accent, speed and pitch, with a peak of 1 and no silence around it."""
    options = ["-v", f"{chance.choice(ACCENTS)}+{voice}", "-s", str(chance.randint(120, 200))]
    options += ["-p", str(chance.randint(25, 75)), "--stdout"]
    spoken = subprocess.run(["espeak-ng", *options, word], capture_output=True, check=True).stdout
    rate, samples = int.from_bytes(spoken[24:28], "little"), bytearray(spoken[44:])
    sound = torch.frombuffer(samples, dtype=torch.int16).float()
    # Resampling through the spectrum also drops what lies above the new Nyquist frequency.
    sound = torch.fft.irfft(torch.fft.rfft(sound, 2 * rate), 2 * SAMPLE_RATE)
    sound /= sound.abs().max()
    loud = (sound.abs() > 0.01).nonzero()
    clip: torch.Tensor = sound[int(loud[0]) : int(loud[-1])][:SAMPLE_RATE]
    return clip


def roughen(sound: torch.Tensor, chance: random.Random) -> torch.Tensor:
    """Places a sound anywhere in a second, at any volume, 10 to 60 dB above coloured noise."""
    start = chance.randint(0, SAMPLE_RATE - len(sound))
    clip = F.pad(sound, (start, SAMPLE_RATE - len(sound) - start))
    white = torch.randn(SAMPLE_RATE, generator=torch.manual_seed(chance.getrandbits(32)))
    noise = white + chance.uniform(-0.5, 1) * white.roll(1)
    clip += noise * sound.std() / noise.std() * 10 ** (-chance.uniform(10, 60) / 20)
    return clip * chance.uniform(0.05, 0.9) / clip.abs().max()


def make_clips(voices: list[str], takes: int, copies: int = 1) -> tuple[torch.Tensor, torch.Tensor]:
    """Clips and their indices in WORDS: `copies` noisy copies of each take of each word."""
    chance = random.Random(0)
    clips, labels = [], []
    for voice in voices:
        for label, word in list(enumerate(WORDS)) * takes:
            sound = speak(word, voice, chance)
            clips += [roughen(sound, chance) for _ in range(copies)]
            labels += [label] * copies
    return torch.stack(clips), torch.tensor(labels)


def write_wav(path: Path, clip: torch.Tensor) -> None:
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        file.writeframes((clip * 32767).round().to(torch.int16).numpy().tobytes())
