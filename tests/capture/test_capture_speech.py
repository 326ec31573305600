"""Speech front ends and length regulators, as their authors write them, at dynamic lengths."""

import pytest
import torch
from torch import nn, randn
from torch.export import Dim
from torch.nn import functional as F

from support import check

pytestmark = pytest.mark.filterwarnings("ignore::ingot.GuardWarning")

TRANSFORMS = {
    "MelSpectrogram": {"n_mels": 40},
    "MFCC": {"n_mfcc": 13, "melkwargs": {"n_mels": 40}},
    "Resample": {"orig_freq": 44100, "new_freq": 16000},
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_torchaudio_transform(name, target):
    transform = getattr(pytest.importorskip("torchaudio").transforms, name)(**TRANSFORMS[name])
    waves = [(randn(1, n),) for n in (1600, 401, 2205, 4000)]
    dynamic = ({1: Dim("samples", min=401, max=4000)},)
    check(transform, *waves, via="capture", dynamic=dynamic, target=target)


class Regulated(nn.Module):
    """Repeats each token by its duration, then attends with Transformer-XL's relative positions."""

    def __init__(self, width=16, heads=2, longest=1200):
        super().__init__()
        self.heads, self.project, self.place = (
            heads,
            nn.Linear(width, 3 * width),
            nn.Linear(width, width),
        )
        self.register_buffer("positions", randn(2 * longest - 1, width))

    def forward(self, tokens, durations):
        pieces = [
            token.expand(max(int(durations[k].item()), 0), -1) for k, token in enumerate(tokens)
        ]
        x = torch.cat(pieces)
        frames, centre = x.size(0), len(self.positions) // 2
        q, k, v = (self.split(part) for part in self.project(x).chunk(3, -1))
        p = self.split(self.place(self.positions[centre - frames + 1 : centre + frames]))
        relative = F.pad(q @ p.transpose(1, 2), (1, 0)).view(self.heads, 2 * frames, frames)
        relative = relative[:, 1:].view(self.heads, frames, 2 * frames - 1)[..., :frames]
        weights = ((q @ k.transpose(1, 2) + relative) / q.size(-1) ** 0.5).softmax(-1)
        return (weights @ v).transpose(0, 1).reshape(frames, -1)

    def split(self, x):
        return x.view(x.size(0), self.heads, -1).transpose(0, 1)


@pytest.mark.parametrize(
    "dtype", [torch.int64, pytest.param(torch.float32, marks=pytest.mark.full)]
)
def test_length_regulator_as_a_python_loop(dtype, target):
    durations = [torch.randint(low, high, (74,)) for low, high in [(1, 6), (0, 3), (0, 13)]]
    durations.append(F.one_hot(torch.tensor(40), 74))
    sets = [(randn(74, 16), counts.to(dtype)) for counts in durations]
    check(Regulated().requires_grad_(False), *sets, via="capture", target=target)
