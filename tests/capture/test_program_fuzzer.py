"""A slice of the fuzzer of Python programs, and that each of its verdicts can come about."""

import dataclasses
import os
import sys

import program_fuzzer as fuzzer
import pytest
import random_programs

import ingot
from support import run

MODEL = f"""{random_programs.IMPORTS}
class Model(nn.Module):
    calls = 0

    def forward(self, x, gates, k):
        y = x[0] * 2
        for i in range(2):
            y = y + gates[i]
        y = y.relu()
        return y
"""


def test_random_programs_are_right_or_refused(full):
    seeds = range(5000 if full else 12)
    results = list(fuzzer.fuzz(seeds, jobs=os.cpu_count() if full else 1))
    assert not "".join(report for _, report in results)
    outcomes = {seed: outcome for seed, (outcome, _) in zip(seeds, results)}
    served = sum(outcome.verdict == "right" for outcome in outcomes.values())
    assert served >= int(0.9 * len(seeds)), fuzzer.tally(outcomes)


def judged(source=MODEL, seconds=30):
    program = dataclasses.replace(fuzzer.generate(0), source=source)
    return program, fuzzer.judge(program, "reference", seconds)


def test_a_seed_gives_one_program():
    assert fuzzer.generate(3) == fuzzer.generate(3) != fuzzer.generate(4)


def test_right_refused_and_slow():
    assert judged()[1].verdict == "right"
    assert judged(MODEL.replace("y.relu()", "y + y.data_ptr() % 1"))[1].verdict == "refused"
    assert judged(MODEL.replace("y = y.relu()", "while True: pass"), 0.2)[1].verdict == "slow"


@pytest.mark.parametrize(
    ("sabotage", "verdict"),
    [
        (lambda model: setattr(type(model), "calls", 0.0), "CHANGED"),
        (lambda model: model.absent, "raw"),
    ],
)
def test_a_faulty_capture_is_found(monkeypatch, sabotage, verdict):
    monkeypatch.setattr(ingot, "capture", lambda model, *_, **__: sabotage(model))
    assert judged()[1].verdict == verdict


def test_a_wrong_answer_is_shrunk_and_printed_as_a_script(monkeypatch, tmp_path):
    def capture_without_relu(*args, capture=ingot.capture, **options):
        with monkeypatch.context() as patch:
            patch.setattr("torch.Tensor.relu", lambda self: self * 1)
            return capture(*args, **options)

    monkeypatch.setattr(ingot, "capture", capture_without_relu)
    program, outcome = judged()
    assert outcome.verdict == "WRONG"
    script = fuzzer.report(*fuzzer.shrink(program, outcome, "reference", 30), "reference")
    assert "k):\n        y = x[0] * 2\n        y = y.relu()\n        return y\n" in script
    (tmp_path / "script.py").write_text(script)
    assert "tensor(" in run(sys.executable, tmp_path / "script.py").stdout
