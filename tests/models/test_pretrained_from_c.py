"""Trained models on real input, called from a C program that links nothing but the library."""

import numpy as np
import onnxruntime
import pytest
import torch

import ingot
from pretrained_models import (
    PIPER_BOUNDS,
    RATE,
    SILERO_BOUNDS,
    Whisper,
    downloaded,
    piper_file,
    piper_inputs,
    silero_file,
    speech,
)
from support import assert_same, export, require, run, run_ingot

pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("ignore::ingot.GuardWarning")]

PROGRAM = """
#include "model.h"
#include <stdio.h>

static INGOT_ALIGNED unsigned char arena[MODEL_ARENA_BYTES], state[MODEL_STATE_BYTES + 1];
static float input[1 << 20], output[1 << 20];

int main(void)
{
    IngotContext context;
    model_init(&context, arena, sizeof arena);
    context.state = state;
    context.state_bytes = sizeof state;
    int64_t inputs = fread(input, sizeof *input, 1 << 20, fopen("input", "rb")), outputs = 0;
    IngotStatus status = model_reset(&context);
    BODY
    return status || !fwrite(output, sizeof *output, outputs, fopen("output", "wb"));
}
"""


def run_program(folder, source, body, x, *flags):
    """`body` turns `inputs` floats into `outputs` floats."""
    run_ingot("compile", source, "-o", folder, "--name", "model", *flags)
    (folder / "main.c").write_text(PROGRAM.replace("BODY", body))
    run("cc", "main.c", "libmodel.a", "-o", "main", cwd=folder)
    np.asarray(x, np.float32).tofile(folder / "input")
    run(folder / "main", cwd=folder)
    return torch.from_numpy(np.fromfile(folder / "output", np.float32))


def max_flags(bounds):
    return [f"--max={name}={bound}" for name, bound in bounds.items()]


def run_from_c(model, x, shape, folder):
    torch.export.save(export(model, (torch.zeros_like(x),)), folder / "model.pt2")
    body = f"status |= model_run(&context, input, output); outputs = {shape.numel()};"
    return run_program(folder, folder / "model.pt2", body, x).view(shape)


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


def test_silero_vad_from_both_its_files(tmp_path):
    require("espeak-ng")
    model = torch.jit.load(silero_file("silero_vad.jit"))
    clip = speech("hello world", 64 * 512 / RATE)
    ingot.capture(model, [(clip[:, :512], RATE)]).save(tmp_path / "model.ingot")
    with torch.no_grad():
        want = torch.cat([model(chunk, RATE)[0] for chunk in clip.split(512, 1)])
    assert want.min() < 0.1 < 0.9 < want.max()
    body = """
        for (; outputs < inputs / 512; outputs++)
            status |= model_run(&context, input + 512 * outputs, output + outputs);"""
    assert_same(run_program(tmp_path, tmp_path / "model.ingot", body, clip), want)

    # The ONNX file leaves the memory, and the 64 samples before each chunk, to its caller.
    body = """
        static float memory[2][256];
        for (; outputs < inputs / 512; outputs++)
            status |= model_run(&context, 1, 576, 1, input + 512 * outputs, memory[outputs % 2],
                                output + outputs, 1, NULL, memory[1 - outputs % 2], 256, NULL);"""
    np.save(tmp_path / "rate.npy", RATE)
    flags = f"--constant=sr={tmp_path / 'rate.npy'}", *max_flags(SILERO_BOUNDS)
    padded = torch.nn.functional.pad(clip, (64, 0))
    assert_same(run_program(tmp_path, silero_file("silero_vad.onnx"), body, padded, *flags), want)


def test_piper_speaks(tmp_path):
    path, inputs = piper_file(), piper_inputs(1)
    session = onnxruntime.InferenceSession(path)
    (want,) = session.run(None, {slot.name: x for slot, x in zip(session.get_inputs(), inputs)})
    body = """
        int64_t phonemes[64], shape[4];
        const float no_noise[] = {0, 1, 0};
        for (int i = 0; i < inputs; i++)
            phonemes[i] = input[i];
        status |= model_run(&context, 1, inputs, phonemes, &inputs, no_noise,
                            output, 1 << 20, shape);
        outputs = shape[3];"""
    got = run_program(tmp_path, path, body, inputs[0], *max_flags(PIPER_BOUNDS))
    assert_same(got, torch.from_numpy(want).flatten())


def test_whisper_transcribes(tmp_path):
    from transformers import WhisperProcessor

    require("espeak-ng")
    model, clip = downloaded(Whisper), speech("The quick brown fox jumps over the lazy dog.")
    processor = WhisperProcessor.from_pretrained("openai/whisper-tiny")
    model.capture().save(tmp_path / "model.ingot")
    body = """
        enum { PROMPT = 4, END = 50257, VOCABULARY = 51865 };
        static float logits[VOCABULARY];
        int64_t tokens[64] = {50258, 50259, 50359, 50363};
        status |= model_run_encode(&context, inputs, input);
        for (; outputs < 63 && tokens[outputs] != END; outputs++) {
            status |= model_run_decode(&context, tokens + outputs, logits);
            for (int i = 0; outputs + 1 >= PROMPT && i < VOCABULARY; i++)
                if (logits[i] > logits[tokens[outputs + 1]])
                    tokens[outputs + 1] = i;
            output[outputs] = tokens[outputs];
        }"""
    tokens = run_program(tmp_path, tmp_path / "model.ingot", body, clip).long()
    features = processor(clip[0], sampling_rate=RATE, return_tensors="pt").input_features
    want = model.inner(features, decoder_input_ids=tokens[None]).logits[0].argmax(-1)
    assert want[3:].tolist() == [*tokens[4:].tolist(), processor.tokenizer.eos_token_id]
    assert "quick" in processor.tokenizer.decode(tokens)
