"""The models of the programs here. Each writer returns a model's path, its flags and the model."""

import numpy as np
import torch

from tflite_files import SAME, File, options


def write_micro(folder):
    file = File("int8")
    g = file.main
    image = g.input(g.tensor((1, 5, 4, 3), "int8", 0.03, -7, name="serving_default_image:0"))
    weights = g.weights((2, 3, 3, 3), 0)
    features = g.tensor((1, 3, 2, 2), "int8", 0.05, 11, name="Features")
    table = options("Conv2D", padding=SAME, strideH=2, strideW=2)
    g.add("CONV_2D", [image, weights, g.bias(2, image, weights)], features, table)
    scores = g.tensor(features.shape, "int8", 1 / 256, -128, name="Identity")
    g.add("SOFTMAX", [features], scores, options("Softmax", beta=1.0))
    g.output(scores, features)
    return file.save(folder), [], file


class Camera(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.pixels, self.readings = torch.nn.Linear(60, 6), torch.nn.Linear(4, 6)

    def forward(self, image, readings):
        return self.pixels(image.flatten(1)).tanh() + self.readings(readings)


def write_camera(folder):
    torch.manual_seed(0)
    model = Camera().requires_grad_(False)
    example = torch.zeros(1, 5, 4, 3), torch.zeros(1, 4)
    torch.export.save(torch.export.export(model, example), folder / "model.pt2")
    (folder / "samples").mkdir()
    for i in range(64):
        image = torch.randint(256, (1, 5, 4, 3), dtype=torch.uint8)
        np.savez(folder / "samples" / f"{i:02}.npz", image=image, readings=torch.rand(1, 4))
    flags = "--quantize int8 --integer-io --uint8-input image --input-layout nhwc --mean 0.5"
    flags = [*flags.split(), "--std", "0.25", "--calibrate", folder / "samples"]
    return folder / "model.pt2", flags, model
