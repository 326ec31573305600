"""Uses the Python package and the commands as first released. Run it in an empty folder."""

import json
import os
import subprocess
from pathlib import Path

import numpy
import torch
from torch.export import Dim

import ingot


class Counter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(20, 16)
        self.register_buffer("calls", torch.zeros(1))

    def forward(self, x, gain):
        self.calls += 1
        return {"y": self.layer(x) * gain, "calls": self.calls * 1}


def command(*words):
    return subprocess.run([os.environ["INGOT"], *words], capture_output=True, text=True)


torch.manual_seed(0)
model = Counter().eval().requires_grad_(False)
x, gain = torch.randn(3, 20), torch.tensor(2.0)
want = model.layer(x) * gain

graph = ingot.capture(model, [(x, gain)], dynamic_shapes=({0: Dim("rows", min=1)}, None))
graph.save("counter.ingot")
library = ingot.compile("counter.ingot", target="native", bounds={"rows": 4})
torch.testing.assert_close(library(x, gain)["y"], want)
assert library(x.numpy(), gain.numpy())["calls"].tolist() == [2]
library.reset()
assert library(x, gain=gain)["calls"].item() == 1
assert library.report["memory"]["state_bytes"] > 0

with ingot.compile(graph, bounds={"rows": 4}, constants={"gain": gain}) as bound:
    torch.testing.assert_close(bound(x)["y"], want)

program = torch.export.export(model.layer, (x,))
quantized = ingot.compile(program, quantize="int8", calibration=[(x,), (-x,)])
assert torch.cosine_similarity(quantized(x).flatten(), want.flatten(), 0) > 0.99

for failing, kind in [
    (lambda: library(torch.zeros(5, 20), gain), ingot.RunError),
    (lambda: ingot.compile("absent.pt2"), ingot.CompileError),
    (lambda: ingot.capture(lambda x: x + x.numpy().sum(), [(x,)]), ingot.CaptureError),
]:
    try:
        failing()
    except kind:
        continue
    raise AssertionError(f"no {kind.__name__}")

numpy.save("x.npy", x.numpy())
numpy.save("gain.npy", gain.numpy())
flags = "counter.ingot", "--max", "rows=4", "--constant", "gain=gain.npy"
assert not command("compile", *flags, "-o", "out", "--name=n", "--target=cortex-a53").returncode
assert {path.name for path in Path("out").iterdir()} == {"libn.a", "n.h", "n.json"}
assert not command("run", *flags, "--input", "x.npy", "--output-dir", "out").returncode
torch.testing.assert_close(torch.from_numpy(numpy.load("out/output_0.npy")), want)
assert not command("verify", *flags[:3]).returncode
assert json.loads(command("bench", *flags[:3], "--runs", "3", "--json").stdout)["median_ms"] > 0
assert "contract" in command("inspect", *flags, "--dump-after", "simplify").stdout
assert "cortex-m4" in command("targets").stdout
assert (command("compile", "absent.pt2", "-o", "out").returncode, command().returncode) == (1, 2)
print("ok")
