"""Prints "ok" if a narrow cache and a seed work as they did when they were first released."""

from pathlib import Path

import numpy as np
import torch

import ingot

model = Path(__file__).resolve().parent.parent / "state" / "decoder.ingot"
sizes = [ingot.compile(model, cache=name).report["memory"]["state_bytes"] for name in (None, "f16")]
assert sizes[1] < 0.6 * sizes[0]

weights = np.ones((50, 9), np.float32)
library = ingot.compile(ingot.capture(lambda w: w.multinomial(1), [(torch.tensor(weights),)]))
draws = []
for seed in 7, 7, 8:
    library.seed(seed)
    draws.append(library(weights).tolist())
assert draws[0] == draws[1] != draws[2]
print("ok")
