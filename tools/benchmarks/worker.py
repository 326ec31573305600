"""Holds one peer in a process of its own, so that peers can differ in Python and may crash.

Reads requests as JSON lines, `[method, arguments...]`, and answers each with one JSON line.
"""

import json
import os
import re
import sys
import time
import traceback
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from cases import CASES
from job import Job, Runner
from peers import PEERS
from support import TOLERANCE

SAMPLE_SECONDS = 0.005
# Errors are shares of the largest expected value. An output past the tests' tolerance is noted,
# and one that is far off is not timed. For int8 the check is the cosine with float32, which only
# shows that the same model ran: seeded weights say nothing about accuracy.
LARGEST_ERROR, SMALLEST_COSINE = 1e-2, 0.8


def check_output(got: Any, want: torch.Tensor, quantized: bool) -> str | None:
    (leaf,) = tree_leaves(got)
    output = torch.as_tensor(leaf)
    if output.shape != want.shape:
        raise ValueError(f"wrong output: shape {list(output.shape)}, not {list(want.shape)}")
    error = float((output - want).abs().max() / want.abs().max())
    cosine = float(torch.cosine_similarity(output.flatten(), want.flatten(), 0))
    if not (cosine >= SMALLEST_COSINE if quantized else error <= LARGEST_ERROR):
        raise ValueError(f"wrong output: error {error:.2g}, cosine {cosine:.3f}")
    return None if quantized or error <= TOLERANCE else f"timed, but off by {error:.2g}"


def summarize(error: Exception) -> str:
    lines = re.sub(r"\x1b\[\d+m", "", str(error)).strip().splitlines() or [""]  # without colours
    return f"{type(error).__name__}: {lines[0][:160]}"


class Server:
    def __init__(self, name: str, cache: str, target: str) -> None:
        self.name, self.peer, self.cache, self.target = name, PEERS[name], Path(cache), target
        self.runner: Runner = tuple

    def version(self) -> str:
        return self.peer.version()

    def job(self, case: str) -> tuple[Job, torch.Tensor]:
        example = self.cache / case / "example.pt"
        if not example.exists():
            example.parent.mkdir(parents=True, exist_ok=True)
            built = CASES[case]()
            torch.save((built.inputs[0], built.module(*built.inputs[0])), example)
        inputs, want = torch.load(example)
        path = example.with_name(f"{self.name}-{self.version()}{self.peer.suffix}")
        return Job(CASES[case], inputs, path, self.target), want

    def convert(self, case: str) -> None:
        """Makes the peer's file, unless the cache has it or the peer's reason for refusing."""
        job, _ = self.job(case)
        final, refusal = job.path, job.path.with_name(job.path.name + ".refused")
        if self.peer.convert and not final.exists() and not refusal.exists():
            job.path = final.with_name(f"partial-{final.name}")
            try:
                self.peer.convert(job)
            except Exception as error:
                if self.name.startswith("ingot"):  # the next build may do better
                    raise
                traceback.print_exc()
                refusal.write_text(summarize(error))
            else:
                job.path.rename(final)
        if refusal.exists():
            raise RuntimeError(f"cannot convert: {refusal.read_text()}")

    def load(self, case: str) -> str | None:
        """Gets ready to time the case, and returns any remark on its output."""
        self.convert(case)
        job, want = self.job(case)
        self.runner = self.peer.load(job)
        if self.name == "peak":
            return None
        return check_output(self.runner(), want, self.peer.quantized)

    def sample(self) -> float:
        """Seconds a call, after one call that brings the model back into the caches."""
        self.runner()
        start, calls = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start) < SAMPLE_SECONDS:
            self.runner()
            calls += 1
        return elapsed / calls


def main() -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # peers print as they please
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    server = Server(*sys.argv[1:])
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        try:
            answer = {"value": getattr(server, method)(*arguments)}
        except Exception as error:
            traceback.print_exc()
            answer = {"error": summarize(error).removeprefix("RuntimeError: ")}
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main()
