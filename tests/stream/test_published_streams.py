"""Streams of other authors' models."""

import numpy as np
import onnx
import pytest
import torch
from torch.export import Dim

import ingot
from onnx_files import session
from pretrained_models import piper_file, piper_inputs
from stream.stream_checks import check_sequence


def test_torchaudios_transforms():
    transforms = pytest.importorskip("torchaudio.transforms")
    spectrum = transforms.Spectrogram(64, hop_length=16, power=None)
    inverse = transforms.InverseSpectrogram(64, hop_length=16)
    mel = transforms.MelSpectrogram(16000, 64, hop_length=32, n_mels=4)
    features = torch.nn.Sequential(transforms.Preemphasis(), mel, transforms.ComputeDeltas())

    def model(x):
        return inverse(spectrum(x) * 0.5), features(x)

    graph = ingot.capture(model, [(torch.randn(2, 320),)], ({1: Dim("time", max=640)},))
    library = ingot.compile(graph, "reference", flags=["--stream", "x:1=32"])
    check_sequence(library, model, [torch.randn(2, 1001)])


@pytest.mark.full
def test_pipers_vocoder_speaks_before_it_has_all_the_frames(tmp_path, target):
    model = onnx.load(piper_file())
    first = next(node for node in model.graph.node if "conv_pre" in node.name)
    frames = onnx.helper.make_tensor_value_info(first.input[0], 1, [1, 192, "frames"])
    model.graph.value_info.append(frames)
    parts = onnx.utils.Extractor(model)
    inputs = [value.name for value in model.graph.input]
    onnx.save(parts.extract_model(inputs, [frames.name]), tmp_path / "encoder.onnx")
    onnx.save(parts.extract_model([frames.name], ["output"]), tmp_path / "vocoder.onnx")
    (z,) = session(tmp_path / "encoder.onnx").run(None, dict(zip(inputs, piper_inputs(2))))
    oracle = session(tmp_path / "vocoder.onnx")

    def whole(x):
        return torch.tensor(oracle.run(None, {frames.name: x.numpy()})[0])

    library = ingot.compile(
        tmp_path / "vocoder.onnx", target, flags=[f"--stream={frames.name}:2=8"]
    )
    assert z.shape[2] > 48
    check_sequence(library, whole, [torch.tensor(z)])
    lengths = [library(np.ascontiguousarray(z[..., k : k + 8])).shape[-1] for k in (0, 8, 16)]
    assert lengths[1] > 0 and lengths[2] == 8 * 256
