"""What is timed: the reference models, other architectures, and single operators.

Weights are seeded, not trained, and each case is timed on its first input.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn

from reference_models import MODELS, Case, Masked, images, seeded, text


def from_torchvision(name: str) -> Case:
    import torchvision

    return Case(torchvision.models.get_model(name), images(224))


def from_timm(name: str, size: int = 224, **options: Any) -> Case:
    import timm

    return Case(timm.create_model(name, **options), images(size))


def gpt2() -> Case:
    from transformers import GPT2Config, GPT2Model

    config = GPT2Config(vocab_size=1000, n_layer=2, use_cache=False)
    return Case(Masked(GPT2Model(config), "last_hidden_state"), [text(64, 64)])


def whisper_encoder() -> Case:
    """The layout of whisper-tiny, on ten seconds."""
    from transformers import WhisperConfig, WhisperModel

    class Encoder(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.inner = WhisperModel(WhisperConfig(max_source_positions=500)).encoder

        def forward(self, bands: torch.Tensor) -> Any:
            return self.inner(bands).last_hidden_state

    return Case(Encoder(), [(torch.randn(1, 80, 1000),)])


class ChannelsLast(nn.Module):
    """A convolution from NHWC to NHWC, the layout that XNNPACK's operator takes."""

    def __init__(self, layer: nn.Conv2d) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: torch.Tensor) -> Any:
        return self.layer(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


def matmul(rows: int, depth: int, columns: int) -> Case:
    return Case(nn.Linear(depth, columns), [(torch.randn(rows, depth),)])


def convolution(size: int, inputs: int, outputs: int, taps: int, groups: int = 1) -> Case:
    layer = nn.Conv2d(inputs, outputs, taps, padding=taps // 2, groups=groups)
    return Case(ChannelsLast(layer), [(torch.randn(1, size, size, inputs),)])


OTHERS: dict[str, Callable[[], Case]] = {
    "mobilenet_v3_small": partial(from_torchvision, "mobilenet_v3_small"),
    "shufflenet_v2": partial(from_torchvision, "shufflenet_v2_x1_0"),
    "efficientnet_b0": partial(from_timm, "efficientnet_b0"),
    # The default layer scale of 1e-6 would hide every block from the output check.
    "convnext_atto": partial(from_timm, "convnext_atto", ls_init_value=0.5),
    "vit_tiny": partial(from_timm, "vit_tiny_patch16_224"),
    "mobilevit_xs": partial(from_timm, "mobilevit_xs", size=256),
    "gpt2": gpt2,
    "whisper_encoder": whisper_encoder,
}

OPERATORS: dict[str, Callable[[], Case]] = {
    "matmul_1024x1024x1024": partial(matmul, 1024, 1024, 1024),
    "matmul_2048x2048x2048": partial(matmul, 2048, 2048, 2048),
    "matmul_128x384x1536": partial(matmul, 128, 384, 1536),
    "matmul_256x3072x768": partial(matmul, 256, 3072, 768),
    "conv3x3_64x56x56": partial(convolution, 56, 64, 64, 3),
    "conv3x3_256x14x14": partial(convolution, 14, 256, 256, 3),
    "conv1x1_24to144x56x56": partial(convolution, 56, 24, 144, 1),
    "conv1x1_576to96x14x14": partial(convolution, 14, 576, 96, 1),
    "depthwise3x3_144x56x56": partial(convolution, 56, 144, 144, 3, 144),
    "depthwise3x3_576x14x14": partial(convolution, 14, 576, 576, 3, 576),
}

GROUPS = {"reference": list(MODELS), "others": list(OTHERS), "operators": list(OPERATORS)}
CASES = MODELS | {name: partial(seeded, build) for name, build in (OTHERS | OPERATORS).items()}
