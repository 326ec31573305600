"""Whole ONNX files: exported models against ONNX Runtime, and odd or damaged files."""

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import ingot
from onnx_files import assert_matches_runtime, check_node, exported, parse, refusal, save, session
from pretrained_models import (
    PIPER_BOUNDS,
    RATE,
    SILERO_BOUNDS,
    downloaded,
    piper_file,
    piper_inputs,
    silero_file,
    speech,
)
from support import assert_same, require, run_ingot


class Sequences(nn.Module):
    """Its export is full of Shape, Gather and Concat that feed Reshape, Slice and Resize."""

    def __init__(self):
        super().__init__()
        self.convolution = nn.Conv1d(8, 8, 4, padding="same")
        self.recurrent = nn.GRU(8, 4, batch_first=True, bidirectional=True)

    def forward(self, x):
        batch, tokens, _ = x.shape
        x = self.convolution(x.transpose(1, 2))
        x = nn.functional.interpolate(x, scale_factor=2, mode="linear")[..., 1 : tokens + 1]
        heads = self.recurrent(x.transpose(1, 2))[0].view(batch, tokens, 2, -1).transpose(1, 2)
        mixed = nn.functional.scaled_dot_product_attention(heads, heads, heads, is_causal=True)
        return (
            mixed.transpose(1, 2).reshape(batch * tokens, -1)
            + torch.arange(batch * tokens)[:, None]
        )


@pytest.mark.parametrize("opset", [14, 20])
def test_shape_arithmetic_becomes_sizes(opset, target, tmp_path):
    path, axes = tmp_path / "model.onnx", {"x": {0: "batch", 1: "tokens"}}
    options = dict(input_names=["x"], dynamic_axes=axes, opset_version=opset, dynamo=False)
    torch.onnx.export(Sequences().eval(), (torch.randn(1, 5, 8),), path, **options)
    inputs = [(torch.randn(batch, tokens, 8),) for batch, tokens in [(1, 5), (3, 17), (2, 1)]]
    assert_matches_runtime(path, inputs, target, bounds={"batch": 4, "tokens": 20})
    assert " read(" not in run_ingot("inspect", path, "--dump-after", "simplify").stdout


def test_recurrent_layer_with_lengths_peepholes_and_clipping(target, tmp_path):
    model = parse("""
        g (float[5,3,2] x, float[2,16,2] w, float[2,16,4] r, int32[3] n, float[2,12] p)
          => (float[5,2,3,4] y, float[2,3,4] h, float[2,3,4] c) {
          y, h, c = LSTM <hidden_size = 4, direction = "bidirectional", clip = 1.5>
                         (x, w, r, , n, , , p)
        }""")
    x, w, r, p = (torch.randn(shape) for shape in [(5, 3, 2), (2, 16, 2), (2, 16, 4), (2, 12)])
    assert_matches_runtime(save(model, tmp_path), [(x, w, r, np.int32([5, 1, 3]), p)], target)


@pytest.mark.parametrize(
    "operator, gates, names, alphas, betas",
    [
        ("LSTM", 4, "HardSigmoid Elu Softsign Sigmoid ScaledTanh Affine", [3, 5, 7, 9], [4, 6, 2]),
        ("GRU", 3, "HardSigmoid LeakyRelu Sigmoid Softplus", [2, 3], [5]),
        ("RNN", 1, "Relu ThresholdedRelu", [9, 1], [0, 0]),
    ],
)
def test_activations_of_recurrent_layers(operator, gates, names, alphas, betas, target, tmp_path):
    shapes = [(5, 3, 2), (2, 4 * gates, 2), (2, 4 * gates, 4)]
    options = {"hidden_size": 4, "direction": "bidirectional", "activations": names.split()}
    options["activation_alpha"] = [tenths / 10 for tenths in alphas]
    options["activation_beta"] = [tenths / 10 for tenths in betas]
    inputs = [torch.randn(shape).numpy() for shape in shapes]
    check_node(tmp_path, target, operator, inputs, outputs=2, **options)


def test_an_exported_atan2_is_that_of_pytorch_on_the_axis(target, tmp_path):
    y, x = (
        torch.tensor([[0.0, 0, 0, -0.0, 1, -1, torch.nan]]),
        torch.tensor([0.0, 3, -1, -1, 0, -2, 0]),
    )
    path = exported(lambda y, x: (torch.atan2(y, x), torch.atan(y / x)), [y, x], tmp_path)
    assert_same(ingot.compile(path, target=target)(y, x), (torch.atan2(y, x), torch.atan(y / x)))


def test_branches_and_a_loop_that_ends_early(target, tmp_path):
    model = parse("""
        g (float[2] x) => (float[2] last, float[?,2] all) <int64 most = {6}, float limit = {20}> {
          go = Constant <value = bool {1}> ()
          last, all = Loop <body = step (int64 i, bool c, float[2] v)
                                => (bool more, float[2] next, float[2] row) {
            total = ReduceSum <keepdims = 0> (v)
            more = Less (total, limit)
            next = If (more) <
              then_branch = a () => (float[2] doubled) { doubled = Add (v, v) },
              else_branch = b () => (float[2] lowered) { lowered = Sub (v, x) }>
            row = Neg (next)
          }> (most, go, x)
        }""")
    inputs = [(np.float32([k, 2 * k]),) for k in (0.01, 1, 50)]
    assert_matches_runtime(save(model, tmp_path), inputs, target)


FUNCTIONS = """
    g (float[3] x) => (float[3] y) { t = local.Leak <slope = 0.5> (x)  y = local.Leak (t) }
    <domain: "local", opset_import: ["" : 20, "local" : 1]>
    Leak <slope: float = 0.25> (a) => (b) { b = %s (a) }"""


def test_functions_are_inlined(target, tmp_path):
    path = save(parse(FUNCTIONS % "LeakyRelu <alpha: float = @slope>"), tmp_path)
    assert_same(ingot.compile(path, target=target)(np.float32([-8, 0, 2])), np.float32([-1, 0, 2]))


def test_a_recursive_function_is_refused(tmp_path):
    assert "nest deeper than" in refusal(save(parse(FUNCTIONS % "local.Leak"), tmp_path))


def test_every_unsupported_operator_is_listed(tmp_path):
    text = refusal(
        save(
            parse("g (float[2,2] x) => (float y) { t = local.Odd (x) y = ImageDecoder (t) }"),
            tmp_path,
        )
    )
    assert "local.Odd" in text and "onnx.ImageDecoder" in text


def test_an_index_out_of_range_fails_the_run(target, tmp_path):
    path = save(parse("g (float[3] x, int64[1] i) => (float[1] y) { y = Gather (x, i) }"), tmp_path)
    with pytest.raises(ingot.RunError, match="out of range"):
        ingot.compile(path, target=target)(np.float32([1, 2, 3]), np.int64([3]))


@pytest.fixture
def external(tmp_path):
    model = parse("g (float[300] x) => (float[300] y) { y = Mul (x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.arange(300, dtype="f"), "w"))
    (tmp_path / "model").mkdir()
    return save(model, tmp_path / "model", save_as_external_data=True, location="w.bin")


def test_external_data(external, target):
    assert_matches_runtime(external, [(torch.randn(300),)], target)
    external.with_name("w.bin").write_bytes(bytes(100))
    assert "do not lie within 'w.bin'" in refusal(external)
    external.with_name("w.bin").unlink()
    assert "cannot find its external data" in refusal(external)


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_external_data_stays_in_the_models_folder(external, tmp_path, way):
    outside = external.with_name("w.bin").rename(tmp_path / "w.bin")
    external.with_name("link.bin").symlink_to(outside)
    model = onnx.load(external, load_external_data=False)
    places = {"relative": "../w.bin", "absolute": str(outside), "link": "link.bin"}
    model.graph.initializer[0].external_data[0].value = places[way]
    external.write_bytes(model.SerializeToString())
    assert "outside the model's folder" in refusal(external)


def test_damaged_files_never_crash(tmp_path):
    whole = parse("""
        g (float[1,1,4,4] x) => (float[1,?] y) <float[1,1,2,2] w = {1,2,3,4}, int64[2] s = {1,-1}> {
          c = Conv <strides = [2,2], pads = [0,1,1,0]> (x, w)
          p = MaxPool <kernel_shape = [2,2]> (c)
          t = Transpose <perm = [0,2,3,1]> (p)
          y = Reshape (t, s)
        }""").SerializeToString()
    path, chance = tmp_path / "model.onnx", np.random.default_rng(0)
    for length in range(3, len(whole) - 24, 13):  # the last bytes hold only the opsets
        path.write_bytes(whole[:length])
        assert "error: " in refusal(path)
    for _ in range(60):
        changed = bytearray(whole)
        changed[chance.integers(len(whole))] = chance.choice([0, 1, 5, 127])
        path.write_bytes(changed)
        try:
            ingot.compile(path, target="reference").close()
        except ingot.CompileError as error:
            assert "error: " in str(error) and "signal" not in str(error)


@pytest.mark.full
def test_silero_vad_streams(target):
    require("espeak-ng")
    path, rate = silero_file("silero_vad.onnx"), np.array(RATE)
    runtime = session(path)
    library = ingot.compile(path, target=target, constants={"sr": rate}, bounds=SILERO_BOUNDS)
    ours = theirs = np.zeros((2, 1, 128), np.float32)
    chances = []
    for chunk in speech("hello world", 2).unfold(1, 576, 512).unbind(1):
        got, ours = library(chunk.numpy(), ours)
        want, theirs = runtime.run(None, {"input": chunk.numpy(), "state": theirs, "sr": rate})
        assert_same((got, ours), (want, theirs))
        chances.append(want.item())
    assert min(chances) < 0.1 < 0.9 < max(chances)


@pytest.mark.full
def test_piper_voice_without_noise(target):
    inputs = [piper_inputs(repeats) for repeats in (1, 2)]
    assert_matches_runtime(piper_file(), inputs, target, bounds=PIPER_BOUNDS)


@pytest.mark.full
def test_kokoro_speaks(target):
    """Without its voice files. The phases of near silence are rounding noise, and steer the rest,
    so that ONNX Runtime's own levels of optimization agree only in the spectrum."""
    from huggingface_hub import hf_hub_download

    path = downloaded(hf_hub_download, "onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")
    inputs = {
        "input_ids": np.int64([[0, 50, 83, 54, 156, 57, 135, 16, 65, 156, 87, 158, 54, 46, 4, 0]]),
        "style": np.zeros((1, 256), np.float32),
        "speed": np.float32([1]),
    }
    bounds = {"sequence_length": 32, "encoder_Range": 200}
    got = np.asarray(ingot.compile(path, target=target, bounds=bounds)(*inputs.values()))
    (want,) = session(path).run(None, inputs)
    assert got.shape == want.shape and np.isfinite(got).all()
    spectra = torch.stft(
        torch.tensor(np.concatenate([got, want])),
        1024,
        window=torch.hann_window(1024),
        return_complex=True,
    )
    assert torch.corrcoef(spectra.abs().add(1e-4).log().flatten(1))[0, 1] > 0.95
