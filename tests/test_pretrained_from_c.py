"""Trained models on real input, called from a C program that links nothing but the library."""

import numpy as np
import pytest
import torch

from pretrained_models import downloaded, speech
from support import assert_same, export, require, run, run_ingot

pytestmark = pytest.mark.full

PROGRAM = """
#include "model.h"
#include <stdio.h>

static INGOT_ALIGNED unsigned char arena[MODEL_ARENA_BYTES];
static float input[INPUTS], output[OUTPUTS];

int main(void)
{
    IngotContext context;
    model_init(&context, arena, sizeof arena);
    return !fread(input, sizeof input, 1, fopen("input", "rb")) ||
           model_run(&context, input, output) != INGOT_OK ||
           !fwrite(output, sizeof output, 1, fopen("output", "wb"));
}
"""


def run_from_c(model, x, shape, folder):
    torch.export.save(export(model, (torch.zeros_like(x),)), folder / "model.pt2")
    run_ingot("compile", folder / "model.pt2", "-o", folder)
    (folder / "main.c").write_text(PROGRAM)
    counts = f"-DINPUTS={x.numel()}", f"-DOUTPUTS={shape.numel()}"
    run("cc", *counts, "main.c", "libmodel.a", "-o", "main", cwd=folder)
    x.numpy().tofile(folder / "input")
    run(folder / "main", cwd=folder)
    return torch.from_numpy(np.fromfile(folder / "output", np.float32)).view(shape)


def test_resnet18_gives_pytorchs_top_five(tmp_path):
    import timm
    from PIL import Image
    from skimage import data

    model = downloaded(timm.create_model, "hf_hub:timm/resnet18.a1_in1k", True)
    model.eval().requires_grad_(False)
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    photograph = prepare(Image.fromarray(data.chelsea()))[None]
    want = model(photograph)
    got = run_from_c(model, photograph, want.shape, tmp_path)
    assert_same(got, want)
    assert got.topk(5).indices.tolist() == want.topk(5).indices.tolist()
    assert 281 <= got.argmax() <= 285  # ImageNet's cats


def test_wav2vec2_gives_pytorchs_transcript(tmp_path):
    from transformers import Wav2Vec2CTCTokenizer, Wav2Vec2ForCTC

    require("espeak-ng")
    name = "facebook/wav2vec2-base-960h"
    model = downloaded(Wav2Vec2ForCTC.from_pretrained, name).eval().requires_grad_(False)
    decode = Wav2Vec2CTCTokenizer.from_pretrained(name).decode
    clip = speech("the little dog ran across the field and into the house")
    clip = (clip - clip.mean()) / clip.std()
    want = model(clip).logits
    transcript = decode(run_from_c(model, clip, want.shape, tmp_path)[0].argmax(-1))
    assert transcript == decode(want[0].argmax(-1))
    assert "LITTLE" in transcript
