"""What the tests of int8 models without floats share."""

import re

import numpy as np
import torch

import ingot
from support import export, run_ingot


class Calibrated:
    """A model on disk with a folder of samples, for `--quantize int8`."""

    def __init__(self, folder, model, make_input, *, samples=12, captured=False, dynamic=None):
        self.folder, self.make_input = folder, make_input
        self.model = model.eval().requires_grad_(False)
        self.path = folder / ("model.ingot" if captured else "model.pt2")
        if captured:
            examples = [(make_input(),) for _ in range(2)]
            ingot.capture(model, examples, dynamic_shapes=dynamic).save(self.path)
        else:
            torch.export.save(export(model, (make_input(),), dynamic), self.path)
        (folder / "samples").mkdir()
        for i in range(samples):
            np.save(folder / "samples" / f"{i:03}.npy", make_input().numpy())
        self.int8 = ["--quantize=int8", f"--calibrate={folder / 'samples'}"]

    def compile(self, target, *flags):
        return ingot.compile(self.path, target, flags=[*self.int8, *flags])

    def float_steps(self, *flags):
        """The primitives that compute in floats, as opposed to moving them or their bits."""
        text = run_ingot("inspect", self.path, "--dump-after=quantize", *self.int8, *flags).stdout
        steps = set(re.findall(r": f32\[.*?\] = (\w+)", text))
        return steps - {"bitcast", "map", "fill", "constant", "undefined", "scatter"}


def relative_error(got, want):
    return float((got - want).norm() / want.norm())


def through_ports(library, x):
    """Calls a library that was compiled with --integer-io on floats."""
    (first,), (last,) = library.inputs, library.outputs
    y = library((x / first.scale + first.zero_point).round().clamp(-128, 127).to(torch.int8))
    assert y.dtype == torch.int8
    return (y.float() - last.zero_point) * last.scale
