"""The reference models: library architectures, unmodified, with seeded weights.

Each builder returns a Case. Capture sees only the first `examples` input sets. The
others differ in values, and in shape where `dynamic` allows it; one compiled library
must serve them all. Eager PyTorch is the oracle.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.export import Dim

Inputs = tuple[torch.Tensor, ...]


@dataclass
class Case:
    module: nn.Module
    inputs: list[Inputs]
    dynamic: Any = None  # as torch.export's dynamic_shapes
    examples: int = 1  # more where the model's Python code branches


MODELS: dict[str, Callable[[], Case]] = {}


def seeded(build: Callable[[], Case]) -> Case:
    """Builds a case with the same weights and inputs every time, ready for inference."""
    torch.manual_seed(0)
    case = build()
    calibrate_batch_norms(case)
    case.module.eval().requires_grad_(False)
    return case


def model(build: Callable[[], Case]) -> Callable[[], Case]:
    MODELS[build.__name__] = partial(seeded, build)
    return MODELS[build.__name__]


def calibrate_batch_norms(case: Case) -> None:
    """Untrained statistics let activations vanish, and a vanished output checks nothing."""
    norms = [m for m in case.module.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm)]
    first = case.inputs[0][0]
    if not norms or len(case.inputs[0]) > 1 or not first.is_floating_point():
        return
    case.module.eval()
    for norm in norms:
        norm.train()
        norm.momentum = 1.0
    with torch.no_grad():
        case.module(torch.randn(8, *first.shape[1:]))
    for norm in norms:  # a variance near zero would amplify rounding error
        assert norm.running_var is not None
        norm.running_var += 0.1 * norm.running_var.mean()


class Masked(nn.Module):
    """Calls a transformers model with (values, attention_mask) and returns one field."""

    def __init__(self, inner: nn.Module, field: str) -> None:
        super().__init__()
        self.inner, self.field = inner, field

    def forward(self, values: torch.Tensor, mask: torch.Tensor) -> Any:
        return getattr(self.inner(values, attention_mask=mask, return_dict=True), self.field)


def mask(length: int, valid: int) -> torch.Tensor:
    return (torch.arange(length) < valid).long()[None]


def text(length: int, valid: int, vocabulary: int = 1000) -> Inputs:
    return torch.randint(5, vocabulary, (1, length)), mask(length, valid)


def audio(length: int, valid: int) -> Inputs:
    return torch.randn(1, length), mask(length, valid)


def both_axis_1(dim: Any) -> Any:
    return {1: dim}, {1: dim}


# The five models that exporters are known to fail on.


@model
def wav2vec2() -> Case:
    """XLS-R layout. Writes `hidden[~mask] = 0` into a tensor that may be an alias."""
    from transformers import Wav2Vec2Config, Wav2Vec2ForSequenceClassification

    config = Wav2Vec2Config(
        hidden_size=256,
        num_hidden_layers=4,
        num_attention_heads=4,
        intermediate_size=1024,
        do_stable_layer_norm=True,
        feat_extract_norm="layer",
        conv_bias=True,
        num_labels=8,
    )
    sizes = [(16000, 12000), (16000, 16000), (16000, 9000), (8000, 5000), (47001, 47001)]
    return Case(
        Masked(Wav2Vec2ForSequenceClassification(config), "logits"),
        [audio(*size) for size in sizes],
        both_axis_1(Dim("samples", min=4000, max=80000)),
        examples=2,
    )


@model
def fastspeech2() -> Case:
    """Conformer TTS. Relative-position matmuls over a length that predicted durations decide."""
    from transformers import FastSpeech2ConformerConfig, FastSpeech2ConformerModel

    config = FastSpeech2ConformerConfig(
        hidden_size=192,
        encoder_layers=2,
        decoder_layers=2,
        encoder_linear_units=768,
        decoder_linear_units=768,
    )
    tts = FastSpeech2ConformerModel(config)
    with torch.no_grad():  # durations of about 0 to 12 frames a token
        tts.duration_predictor.linear.weight.normal_(std=0.03)
        tts.duration_predictor.linear.bias.fill_(1.4)
    inputs = [text(n, n, 78) for n in (74, 74, 20, 120)]
    return Case(Masked(tts, "spectrogram"), inputs, both_axis_1(Dim("tokens", min=4, max=128)))


@model
def longformer() -> Case:
    """Pads by a computed amount, chunks with as_strided, finds global tokens with nonzero."""
    from transformers import LongformerConfig, LongformerModel

    class WithGlobalTokens(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            config = LongformerConfig(
                vocab_size=1000,
                hidden_size=256,
                num_hidden_layers=2,
                num_attention_heads=4,
                intermediate_size=1024,
                attention_window=64,
                max_position_embeddings=1026,
            )
            self.inner = LongformerModel(config)

        def forward(self, ids: torch.Tensor, mask: torch.Tensor, wide: torch.Tensor) -> Any:
            return self.inner(
                ids, attention_mask=mask, global_attention_mask=wide
            ).last_hidden_state

    shapes = [
        (300, 280, 2),
        (256, 200, 1),
        (300, 280, 0),
        (300, 300, 5),
        (777, 700, 3),
        (512, 400, 2),
    ]
    inputs = [(*text(length, valid), mask(length, wide)) for length, valid, wide in shapes]
    tokens = Dim("tokens", min=129, max=1024)
    return Case(WithGlobalTokens(), inputs, ({1: tokens},) * 3, examples=3)


@model
def redimnet() -> Case:
    """Waveform in, speaker embedding out: torch.stft and a mel bank inside the graph."""
    from redimnet import ReDimNet

    inputs = [(torch.randn(shape),) for shape in [(1, 32000), (1, 32000), (3, 12345), (2, 48001)]]
    batch, samples = Dim("batch", min=1, max=4), Dim("samples", min=8000, max=80000)
    return Case(ReDimNet(), inputs, ({0: batch, 1: samples},))


@model
def deberta() -> Case:
    """Disentangled attention: an in-place divide on a permuted view, then more views."""
    from transformers import DebertaConfig, DebertaModel

    config = DebertaConfig(
        vocab_size=1000,
        num_hidden_layers=2,
        relative_attention=True,
        pos_att_type=["c2p", "p2c"],
        position_biased_input=False,
    )
    inputs = [text(256, 200), text(256, 256), text(37, 30), text(500, 499)]
    tokens = Dim("tokens", min=2, max=512)
    return Case(Masked(DebertaModel(config), "last_hidden_state"), inputs, both_axis_1(tokens))


# Everyday edge models.


def images(size: int) -> list[Inputs]:
    return [(torch.randn(1, 3, size, size),) for _ in range(2)]


@model
def mobilenet_v2() -> Case:
    import torchvision

    return Case(torchvision.models.mobilenet_v2(), images(224))


@model
def resnet18() -> Case:
    import torchvision

    return Case(torchvision.models.resnet18(), images(224))


@model
def minilm() -> Case:
    from transformers import BertConfig, BertModel

    config = BertConfig(
        vocab_size=1000,
        hidden_size=384,
        num_hidden_layers=6,
        num_attention_heads=12,
        intermediate_size=1536,
    )
    return Case(Masked(BertModel(config), "last_hidden_state"), [text(128, 100), text(128, 31)])


@model
def keyword_spotter() -> Case:
    """The DS-CNN of MLPerf Tiny: 49 frames of 10 coefficients, 12 classes."""

    def stage(conv: nn.Conv2d) -> list[nn.Module]:
        return [conv, nn.BatchNorm2d(64), nn.ReLU()]

    layers = stage(nn.Conv2d(1, 64, (10, 4), stride=2, padding=(5, 1)))
    for _ in range(4):
        layers += stage(nn.Conv2d(64, 64, 3, padding=1, groups=64)) + stage(nn.Conv2d(64, 64, 1))
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 12), nn.Softmax(-1)]
    return Case(nn.Sequential(*layers, *head), [(torch.randn(1, 1, 49, 10),) for _ in range(2)])
