"""Models written for a whole signal, with the hops that they are streamed by."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.export import Dim
from torch.nn import functional as F

import ingot


@dataclass
class Stream:
    module: nn.Module  # forward takes one tensor, named x
    shape: tuple[int, ...]  # of an example
    axis: int  # of time in x
    hop: int
    delay: int | None = None  # of a sequence, in output steps; None for a window
    reused: float = 0  # the least share of a window's work

    def capture(self) -> Any:
        time = Dim("time", max=4 * self.shape[self.axis])
        dynamic = None if self.delay is None else ({self.axis: time},)
        return ingot.capture(self.module, [(torch.randn(self.shape),)], dynamic_shapes=dynamic)

    def flags(self) -> list[str]:
        return ["--stream", f"x:{self.axis}={self.hop}"]

    def signal(self, length: int) -> torch.Tensor:
        return torch.randn(*self.shape[: self.axis], length, *self.shape[self.axis + 1 :])


STREAMS: dict[str, Callable[[], Stream]] = {}


def stream(build: Callable[[], Stream]) -> Callable[[], Stream]:
    def seeded() -> Stream:
        torch.manual_seed(0)
        case = build()
        for norm in case.module.modules():
            if isinstance(norm, nn.BatchNorm1d):
                norm.momentum = 1.0
        case.module.requires_grad_(False)(torch.randn(case.shape))
        case.module.eval()
        return case

    STREAMS[build.__name__] = seeded
    return seeded


class LogMel(nn.Module):
    def __init__(self, frame: int, hop: int, bands: int, center: bool) -> None:
        super().__init__()
        self.frame, self.hop, self.center = frame, hop, center
        edges = 700 * (10 ** (torch.linspace(90, 2780, bands + 2)[:, None] / 2595) - 1)
        hertz = torch.linspace(0, 8000, frame // 2 + 1)
        rising = (hertz - edges[:-2]) / (edges[1:-1] - edges[:-2])
        falling = (edges[2:] - hertz) / (edges[2:] - edges[1:-1])
        self.register_buffer("bank", torch.minimum(rising, falling).relu())
        self.register_buffer("window", torch.hann_window(frame))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        spectrum = torch.stft(
            x, self.frame, self.hop, window=self.window, center=self.center, return_complex=True
        )
        return (self.bank @ spectrum.abs().square() + 1e-3).log()


class Chain(nn.Sequential):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return super().forward(x)


def separable(inputs: int, outputs: int, taps: int, **options: Any) -> list[nn.Module]:
    depthwise = nn.Conv1d(inputs, inputs, taps, groups=inputs, **options)
    return [depthwise, nn.Conv1d(inputs, outputs, 1), nn.BatchNorm1d(outputs), nn.ReLU()]


@stream
def wake_word() -> Stream:
    """No padding in time, so each hop needs one new column of every layer."""
    body = [
        *separable(40, 96, 3),
        *separable(96, 96, 5),
        *separable(96, 96, 9),
        *separable(96, 32, 13),
    ]
    head = [nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(32, 3)]
    return Stream(
        Chain(LogMel(512, 320, 40, center=False), *body, *head), (1, 15872), 1, 320, reused=0.97
    )


@stream
def padded_keywords() -> Stream:
    """Padding makes the columns at the window's two edges differ from one hop to the next."""
    body = [*separable(32, 48, 5, padding=2), *separable(48, 48, 5, padding=2, stride=2)]
    head = [nn.AdaptiveMaxPool1d(1), nn.Flatten(), nn.Linear(48, 10)]
    return Stream(
        Chain(LogMel(512, 160, 32, center=True), *body, *head), (1, 16000), 1, 320, reused=0.9
    )


@stream
def gestures() -> Stream:
    """Time is not the last axis, and the head reads every column."""

    class M(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.first, self.second, self.head = (
                nn.Conv1d(6, 32, 7),
                nn.Conv1d(32, 32, 5),
                nn.Linear(32 * 28, 5),
            )

        def forward(self, x: torch.Tensor) -> torch.Tensor:
            h = F.max_pool1d(self.first(x.transpose(1, 2)).relu(), 2)
            return self.head(F.max_pool1d(self.second(h).relu(), 2).flatten(1))

    return Stream(M(), (1, 128, 6), 1, 8, reused=0.9)


@stream
def noise_suppressor() -> Stream:
    class M(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.narrow, self.gru, self.widen = (
                nn.Linear(129, 64),
                nn.GRU(64, 64, 2),
                nn.Linear(64, 129),
            )
            self.register_buffer("window", torch.hann_window(256))

        def forward(self, x: torch.Tensor) -> torch.Tensor:
            spectrum = torch.stft(x, 256, 128, window=self.window, return_complex=True)
            gains = self.widen(self.gru(self.narrow(spectrum.abs().log1p().T).tanh())[0]).sigmoid()
            return torch.istft(spectrum * gains.T, 256, 128, window=self.window)

    return Stream(M(), (2048,), 0, 128, delay=256)


@stream
def causal_tcn() -> Stream:
    class M(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.blocks = nn.ModuleList(nn.Conv1d(16, 32, 3, dilation=2**n) for n in range(6))

        def forward(self, x: torch.Tensor) -> torch.Tensor:
            for block in self.blocks:
                x = x + F.glu(block(F.pad(x, (2 * block.dilation[0], 0))), 1)
            return x

    return Stream(M(), (1, 16, 200), 2, 4, delay=0)


@stream
def vocoder() -> Stream:
    layers: list[nn.Module] = [nn.Conv1d(20, 32, 7, padding=3)]
    for width in (32, 16):
        layers += [nn.LeakyReLU(0.1), nn.ConvTranspose1d(width, width // 2, 8, 4, padding=2)]
    return Stream(
        Chain(*layers, nn.Conv1d(8, 1, 7, padding=3), nn.Tanh()), (1, 20, 40), 2, 2, delay=61
    )
