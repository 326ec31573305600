"""Small transformers as both of PyTorch's exporters write them, and after ONNX Runtime's tools."""

import warnings

import pytest
import torch
import transformers
from onnxruntime.transformers import optimizer
from onnxruntime.transformers.fusion_options import FusionOptions

from onnx_files import Level, assert_matches_runtime, exported, operators, session

SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": 50}
WHISPER = {"d_model": 32, "num_mel_bins": 8, "max_source_positions": 10, "vocab_size": 50}
WHISPER |= {f"{part}_{size}": n for part in ("encoder", "decoder")
            for size, n in (("layers", 1), ("attention_heads", 4), ("ffn_dim", 48))}  # fmt: skip
WHISPER |= {f"{token}_token_id": 1 for token in ("pad", "bos", "eos", "decoder_start")}

# The configuration, and what the transformer tools call that kind of model.
MODELS = {
    "bert": (transformers.BertConfig(intermediate_size=48, **SIZES), "bert"),
    "gpt2": (transformers.GPT2Config(**SIZES), "gpt2"),
    "llama": (
        transformers.LlamaConfig(intermediate_size=48, num_key_value_heads=2, **SIZES),
        "gpt2",
    ),
    "whisper": (transformers.WhisperConfig(**WHISPER), "bart"),
}


class Hidden(torch.nn.Module):
    def __init__(self, config):
        super().__init__()
        self.model = transformers.AutoModel.from_config(config, attn_implementation="eager")
        for weight in self.parameters():  # so that no bias is 0 and no gain is 1
            weight.data += 0.1 * torch.randn_like(weight)

    def forward(self, ids, other):
        if self.model.config.is_encoder_decoder:
            mask = torch.ones_like(ids)
            return self.model(other, None, ids, mask, use_cache=False)[0]
        return self.model(ids, attention_mask=other, use_cache=False)[0]


def inputs_of(name, batch, tokens):
    mask = torch.arange(tokens) < tokens - torch.arange(batch)[:, None]
    other = torch.randn(batch, 8, 20) if name == "whisper" else mask.long()
    return torch.randint(50, (batch, tokens)), other


def write(name, dynamo, folder):
    model, example = Hidden(MODELS[name][0]).eval(), inputs_of(name, 2, 5)
    axes = [{0: "batch", 1: "tokens"}, {0: "batch"} | ({} if name == "whisper" else {1: "tokens"})]
    if not dynamo:
        return exported(model, example, folder, axes, opset_version=17)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(model, example, folder / "model.onnx", dynamic_shapes=axes, verbose=False)
    return folder / "model.onnx"


def check_fused(path, kind, inputs, target, **sizes):
    """After the optimizer alone, and after the transformer tools with each kind of attention."""
    fused, seen = path.with_name("fused.onnx"), set()
    session(path, Level.ORT_ENABLE_ALL, fused)
    for multi_head in (None, False, True):
        if multi_head is not None:
            options = FusionOptions(kind)
            options.use_multi_head_attention = multi_head
            model = optimizer.optimize_model(
                str(path), kind, optimization_options=options, opt_level=0, **sizes
            )
            model.save_model_to_file(str(fused))
        seen |= operators(fused)
        dtypes = [port.type for port in session(fused).get_inputs()]
        typed = [
            [
                x.int() if dtype == "tensor(int32)" else x
                for x, dtype in zip(xs, dtypes, strict=True)
            ]
            for xs in inputs
        ]
        assert_matches_runtime(fused, typed, target, bounds=sizes_in(fused))
    return seen


def sizes_in(path):
    shapes = [port.shape for port in session(path).get_inputs()]
    return {size: 12 for shape in shapes for size in shape if isinstance(size, str)}


@pytest.mark.full
@pytest.mark.parametrize("dynamo", [False, True], ids=["torchscript", "dynamo"])
@pytest.mark.parametrize("name", MODELS)
def test_exported_and_fused(name, dynamo, target, tmp_path):
    path = write(name, dynamo, tmp_path)
    inputs = [inputs_of(name, *sizes) for sizes in [(1, 1), (3, 12), (2, 7)]]
    assert_matches_runtime(path, inputs, target, bounds=sizes_in(path))
    if name == "llama":  # ONNX Runtime cannot run the rotary embedding that it fuses on a batch
        inputs = [inputs_of(name, 1, tokens) for tokens in (1, 12)]
    seen = check_fused(path, MODELS[name][1], inputs, target, num_heads=4, hidden_size=32)
    assert seen & {"SkipLayerNormalization", "SkipSimplifiedLayerNormalization", "QuickGelu"}


@pytest.mark.full
def test_published_sentence_encoder_after_fusion(target, tmp_path):
    from huggingface_hub import hf_hub_download

    from pretrained_models import downloaded

    path = tmp_path / "model.onnx"
    path.symlink_to(downloaded(hf_hub_download, "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    inputs = [(*inputs_of("bert", 3, 12), torch.randint(2, (3, 12)))]
    seen = check_fused(path, "bert", inputs, target)
    assert seen >= {"Attention", "MultiHeadAttention", "EmbedLayerNormalization", "BiasGelu"}
