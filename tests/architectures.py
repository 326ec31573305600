"""Library architectures at small sizes, with seeded weights, for ingot.capture to take unmodified.

Each builder gives a Case.
"""

import functools
import warnings

import torch
from torch import nn
from torch.export import Dim

import ingot
from reference_models import Case, calibrate_batch_norms
from support import assert_matches_eager

ARCHITECTURES = {}


class Calls(nn.Module):
    """Calls a model with named inputs and returns some fields of its output."""

    def __init__(self, inner, names, fields, **settings):
        super().__init__()
        self.inner, self.names, self.fields, self.settings = inner, names, fields, settings

    def forward(self, *inputs):
        output = self.inner(**dict(zip(self.names, inputs, strict=True)), **self.settings)
        return [output[field] for field in self.fields]


def images(size):
    return [(torch.rand(n, 3, size, size),) for n in (2, 1, 3)], ({0: Dim("batch", min=1, max=3)},)


def from_timm(name, size, **options):
    import timm

    return Case(timm.create_model(name, num_classes=10, **options), *images(size))


def from_torchvision(name, size, **options):
    import torchvision

    return Case(torchvision.models.get_model(name, **options), *images(size))


def detector(name, size, **options):
    import torchvision

    model = torchvision.models.get_model(name, weights_backbone=None, num_classes=3, **options)
    for layer in model.modules():  # Untrained heads give equal scores, whose order is arbitrary.
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
    return Case(model, [([torch.rand(3, size, size)],) for _ in range(2)])


def transformer(name, **options):
    import transformers

    kind = getattr(transformers, name)
    return kind(kind.config_class(**options))


SMALL = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 64,
}
SMALL_PAIR = {"d_model": 32} | {
    f"{side}_{key}": value
    for side in ("encoder", "decoder")
    for key, value in {"layers": 1, "attention_heads": 4, "ffn_dim": 64}.items()
}


def text_model(name, field="last_hidden_state", settings=None, decodes=False, **options):
    model = transformer(name, vocab_size=100, **options)
    sizes = [(12, 9), (5, 5), (40, 31)]
    inputs = [(torch.randint(4, 100, (1, n)), (torch.arange(n) < k).long()[None]) for n, k in sizes]
    names, dynamic = ["input_ids", "attention_mask"], [{1: Dim("tokens", min=2, max=40)}] * 2
    if decodes:
        inputs = [(*pair, torch.randint(4, 100, (1, 3))) for pair in inputs]
        names, dynamic = [*names, "decoder_input_ids"], [*dynamic, None]
    return Case(Calls(model, names, [field], **(settings or {})), inputs, dynamic)


def language_model(name, **options):
    return text_model(name, "logits", {"use_cache": False}, **options)


def speech_model(name, **options):
    convolutions = {"conv_dim": (16,) * 7, "num_conv_pos_embeddings": 16}
    model = transformer(name, **SMALL, **convolutions, num_conv_pos_embedding_groups=4, **options)
    waves = [(torch.randn(1, n),) for n in (4000, 1500, 8000)]
    dynamic = ({1: Dim("samples", min=1000, max=8000)},)
    return Case(Calls(model, ["input_values"], ["last_hidden_state"]), waves, dynamic)


def image_model(name, fields, **options):
    return Case(Calls(transformer(name, **options), ["pixel_values"], fields), *images(32))


def whisper():
    ids = dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), 0)
    model = transformer(
        "WhisperModel", vocab_size=100, max_source_positions=20, **SMALL_PAIR, **ids
    )
    inputs = [(torch.randn(1, 80, 40), torch.randint(100, (1, n))) for n in (4, 2, 9)]
    calls = Calls(
        model, ["input_features", "decoder_input_ids"], ["last_hidden_state"], use_cache=False
    )
    return Case(calls, inputs, (None, {1: Dim("tokens", min=2, max=9)}))


def vits():
    model = transformer(
        "VitsModel", vocab_size=100, hidden_size=16, num_hidden_layers=1, ffn_dim=32, flow_size=16,
        spectrogram_bins=17, upsample_initial_channel=32, upsample_rates=[4, 2],
        upsample_kernel_sizes=[8, 4], noise_scale=0.0, noise_scale_duration=0.0,
    )  # fmt: skip
    inputs = [(torch.randint(100, (1, n)),) for n in (12, 7, 20)]
    return Case(Calls(model, ["input_ids"], ["waveform"]), inputs, ({1: Dim("n", min=6, max=20)},))


def hifigan():
    model = transformer("SpeechT5HifiGan", upsample_initial_channel=32, initializer_range=0.1)
    frames = [(torch.randn(1, n, 80),) for n in (6, 2, 12)]
    return Case(model, frames, ({1: Dim("frames", min=2, max=12)},))


def add(library, name, build, *args, **options):
    ARCHITECTURES[name] = library, functools.partial(build, *args, **options)


for name, size, options in [
    ("efficientnet_b0", 64, {}),
    ("tf_mobilenetv3_small_075", 65, {}),
    ("convnext_atto", 32, {}),
    ("regnety_002", 32, {}),
    ("ghostnet_050", 64, {}),
    ("mobilevit_xxs", 64, {}),
    ("vit_tiny_patch16_224", 32, {"img_size": 32, "depth": 2}),
    ("swin_tiny_patch4_window7_224", 56, {"img_size": 56, "depths": (2, 2), "num_heads": (3, 6)}),
    ("poolformer_s12", 32, {}),
]:
    add("timm", name, from_timm, name, size, **options)
for name, size in [("shufflenet_v2_x0_5", 64), ("squeezenet1_1", 64), ("densenet121", 32)]:
    add("torchvision", name, from_torchvision, name, size)
LRASPP, RCNN = "lraspp_mobilenet_v3_large", "fasterrcnn_mobilenet_v3_large_320_fpn"
add("torchvision", LRASPP, from_torchvision, LRASPP, 64, weights_backbone=None)
SSD = "ssdlite320_mobilenet_v3_large"
add("torchvision", SSD, detector, SSD, 64, detections_per_img=10, topk_candidates=20)
add("torchvision", RCNN, detector, RCNN, 64, min_size=64, max_size=64)

YOLOS = {"fields": ["logits", "pred_boxes"], "image_size": (32, 32), "patch_size": 8}
DEBERTA = {"relative_attention": True, "position_buckets": 8, "pos_att_type": ["p2c", "c2p"]}
T5 = {"d_model": 32, "d_ff": 64, "num_layers": 2}
for name, build, options in [
    ("YolosForObjectDetection", image_model, SMALL | YOLOS),
    ("SegformerForSemanticSegmentation", image_model, {"fields": ["logits"], "depths": [1] * 4}),
    ("RobertaModel", text_model, SMALL),
    ("DistilBertModel", text_model, {"dim": 32, "n_layers": 2, "n_heads": 4}),
    ("DebertaV2Model", text_model, SMALL | DEBERTA),
    ("MPNetModel", text_model, SMALL),
    ("GPT2LMHeadModel", language_model, {"n_embd": 32, "n_layer": 2, "n_head": 4}),
    ("LlamaForCausalLM", language_model, SMALL | {"num_key_value_heads": 2}),
    ("Gemma2ForCausalLM", language_model, SMALL | {"head_dim": 8, "sliding_window": 8}),
    ("MixtralForCausalLM", language_model, SMALL | {"num_key_value_heads": 2}),
    ("T5ForConditionalGeneration", language_model, T5 | {"decodes": True}),
    ("BartForConditionalGeneration", language_model, SMALL_PAIR | {"decodes": True}),
    ("HubertModel", speech_model, {}),
    ("WavLMModel", speech_model, {}),
    ("Wav2Vec2ConformerModel", speech_model, {}),
]:
    add("transformers", name, build, name, **options)
add("transformers", "WhisperModel", whisper)
add("transformers", "VitsModel", vits)
add("transformers", "SpeechT5HifiGan", hifigan)


def check_architecture(name, target):
    """Captures one example, and compares with eager on every input."""
    torch.manual_seed(0)
    case = ARCHITECTURES[name][1]()
    if not isinstance(case.inputs[0][0], list):
        calibrate_batch_norms(case)
    case.module.eval().requires_grad_(False)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ingot.GuardWarning)
        graph = ingot.capture(case.module, case.inputs[:1], case.dynamic)
    assert_matches_eager(ingot.compile(graph, target=target), case.module, case.inputs)
