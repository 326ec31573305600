"""Runs the commands and the code that the README and the manual show."""

import os
import re
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import ingot
from support import ROOT, export, require, run, run_ingot
from tflite_files import classifier

EXAMPLE = ROOT / "examples" / "spoken_word"
BUILD = Path(os.environ["INGOT"]).parent.parent
PAGES = {page.name: page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}


def code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page], re.M | re.S)


def shell(script, folder):
    assert script
    environment = os.environ | {"PATH": f"{BUILD / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    done = run("bash", "-ec", script, cwd=folder, env=environment, input="")
    return (done.stderr + done.stdout).splitlines()


class Tagger(nn.Module):
    """Has every name that the manual's Python uses."""

    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(9, 32), nn.Linear(32, 16)
        self.register_buffer("level", torch.zeros(()))

    def forward(self, input_ids, attention_mask=None):
        y = self.head(self.table(input_ids))
        return y if attention_mask is None else y * attention_mask[..., None]

    def encode(self, wave):
        self.level.copy_(wave.mean())

    def decode(self, token):
        return self(token) + self.level


@pytest.mark.parametrize("page", [page for page in PAGES if code_blocks(page, "python")])
def test_python(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, ids = Tagger().eval().requires_grad_(False), torch.randint(9, (1, 6))
    mask, tokens = torch.ones_like(ids), {1: torch.export.Dim("tokens")}
    ingot.capture(model, [(ids, mask)], (tokens, tokens)).save("model.pt2")
    names = dict(torch=torch, ingot=ingot, model=model, ids=ids, input_ids=ids, example=ids)
    names |= dict(mask=mask, samples=[ids, ids.flip(1)], program=export(model, (ids,)))
    names |= dict(wave=torch.randn(1, 50), token=ids[:, :1])
    before = set(os.listdir())
    exec("".join(code_blocks(page, "python")), names)
    assert "library" in names or set(os.listdir()) > before


class Named(nn.Sequential):
    def forward(self, x):
        return self[0](x)


def indented_commands(page):
    return "".join(re.findall(r"^    ((?:ingot |aarch64-)(?:.*\\\n)*.*\n)", PAGES[page], re.M))


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """A folder with a file for each name that the manual's commands use."""
    folder = tmp_path_factory.mktemp("manual")
    layer, image = nn.Conv2d(3, 8, 3).requires_grad_(False), torch.randn(1, 3, 9, 9)
    for name in "model.pt2", "resnet18.pt2":
        torch.export.save(export(Named(layer), (image,)), folder / name)
    ingot.capture(layer, [(image,)]).save(folder / "model.ingot")
    graph = "g (float[batch,tokens] x) => (float[batch,tokens] y) { y = Relu (x) }"
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {graph}')
    onnx.save(model, folder / "model.onnx")
    (folder / "kws.tflite").write_bytes(classifier().data())
    (folder / "samples").mkdir()
    np.save(folder / "samples" / "0.npy", image.numpy())
    shutil.copy(EXAMPLE / "words.pt2", folder / "kws.pt2")
    shutil.copy(EXAMPLE / "clips" / "yes.wav", folder)
    return folder


@pytest.mark.parametrize("page", list(filter(indented_commands, PAGES)))
def test_commands(page, models):
    require("aarch64-linux-gnu-gcc")
    assert shell(indented_commands(page), models)


def test_the_readme(tmp_path):
    shutil.copy(EXAMPLE / "words.pt2", tmp_path)
    (tmp_path / "app.c").write_text(
        "".join(code_blocks("README.md", "c"))
        + "static float wave[WORDS_WAVE_COUNT], chances[WORDS_OUTPUT_0_COUNT];\n"
        + "int main(void) { return classify(wave, chances) || !(chances[0] > 0); }\n"
    )
    build = "cc -Wall -Werror -Iout app.c out/libwords.a -o app && ./app"
    shell("".join(code_blocks("README.md", "sh")) + build, tmp_path)


def test_getting_started(tmp_path):
    folder = shutil.copytree(EXAMPLE, tmp_path / "example")
    (folder / "app.c").write_text("".join(code_blocks("getting-started.md", "c")))
    assert 0 <= float(shell("".join(code_blocks("getting-started.md", "sh")), folder)[-1]) <= 1


def test_the_c_api(tmp_path):
    """Each block runs by itself, in a function that declares what it leaves out."""

    class Spotter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("seen", torch.zeros(4))

        def forward(self, audio):
            return {"scores": self.seen.add_(audio) * 2}

    ingot.capture(Spotter(), [(torch.ones(4),)]).save(tmp_path / "kws.ingot")
    flags = "--with-pool", "--arena", "fast=16K", "slow=128K"
    run_ingot("compile", tmp_path / "kws.ingot", "-o", tmp_path, *flags)
    blocks = [re.sub(r"#include.*", "", block) for block in code_blocks("c-api.md", "c")]
    (tmp_path / "app.c").write_text(
        '#include "kws.h"\n#include "ingot_pool.h"\n#include <stdio.h>\n'
        "static IngotContext context;\nstatic float audio[4], scores[4];\n"
        "static int64_t audio_shape[] = {4}, scores_shape[1];\n"
        f"int main(void) {{ {''.join(f'{{{block}}}' for block in blocks)} }}"
    )
    assert "audio has rank 1" in shell("cc app.c libkws.a -pthread -o app && ./app", tmp_path)


def test_a_stream_from_c(tmp_path):
    def smooth(x):
        return {"y": nn.functional.avg_pool1d(x[None], 3, 1, 1)[0]}

    graph = ingot.capture(smooth, [(torch.ones(9),)], ({0: torch.export.Dim("time")},))
    ingot.compile(graph, name="denoise", output=tmp_path, flags=["--stream", "x:0=4"])
    (tmp_path / "app.c").write_text(
        '#include "denoise.h"\nstatic IngotContext context;\n'
        "static INGOT_ALIGNED char arena[DENOISE_ARENA_BYTES], state[DENOISE_STATE_BYTES];\n"
        "static long all(const float *x, long length, float *y)"
        f"{{ {code_blocks('streaming.md', 'c')[0]} }}\n"
        "int main(void) { float x[10] = {[9] = 3}, y[20];\n"
        "denoise_init(&context, arena, sizeof arena);\n"
        "context.state = state, context.state_bytes = sizeof state, denoise_reset(&context);\n"
        "return all(x, 10, y) != 10 || y[7] != 0 || y[8] != 1 || y[9] != 1; }"
    )
    shell("cc -Wall -Werror app.c libdenoise.a -o app && ./app", tmp_path)


def test_a_raspberry_pi_and_a_cortex_m4(tmp_path):
    require("aarch64-linux-gnu-gcc", "qemu-aarch64", "arm-none-eabi-gcc", "qemu-system-arm")
    (tmp_path / "build").mkdir()
    for folder in "examples", "targets":
        (tmp_path / folder).symlink_to(ROOT / folder)
    for folder in "bin", "share":
        (tmp_path / "build" / folder).symlink_to(BUILD / folder)
    printed = shell("".join(code_blocks("firmware.md", "sh")), tmp_path)
    assert "stop" in printed and any(line.startswith("left at ") for line in printed)
