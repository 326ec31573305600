"""Files that are no model, or a damaged one, get a message that names the cause."""

import os
import random
import re
import subprocess

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

from pt2_files import edit_member, find_member, rewrite, save
from support import run_ingot


class Sample(nn.Module):
    """A little of everything that the importer reads."""

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(2, 4, 3, padding=1)
        self.register_buffer("level", torch.zeros(4, 2).t())

    def forward(self, x, index):
        y = F.pad(self.conv(x), (1, 2), "reflect").unfold(2, 3, 2).sum(-1)
        first, second = y[:, :, 1:].permute(0, 2, 1).split(2, 2)
        y = torch.cat([first, second.roll(1, 1)], 2).reshape(-1, 4)
        self.level.add_(y[index].repeat(2, 1)[1:3])
        y = torch.cond(y.sum() > 0, lambda a: a.softmax(1), lambda a: a.triu(1), (y,))
        return y @ self.level.t() + torch.arange(2), y[y > 0.5]


@pytest.fixture(scope="module")
def sample():
    inputs = (torch.randn(1, 2, 8), torch.tensor([0, 1]))
    return save(Sample(), inputs, ({2: Dim.DYNAMIC(min=6, max=16)}, None))


def refusal(path, tmp_path):
    """What `ingot compile` says, having checked that it leaves nothing behind."""
    message = run_ingot("compile", path, "-o", tmp_path / "out", status=1).stderr
    assert not list((tmp_path / "out").glob("*"))
    return message


def assert_survives(path, tmp_path):
    command = [os.environ["INGOT"], "inspect", path, "--dump-after", "simplify"]
    done = subprocess.run(command, capture_output=True, timeout=60, cwd=tmp_path, check=False)
    assert done.returncode == 0 or (done.returncode == 1 and b"error: " in done.stderr), done.stderr
    return done.returncode


STRANGERS = {
    "is empty": lambda path: path.write_bytes(b""),
    "cannot open the file": lambda path: None,
    "a folder": lambda path: path.mkdir(),
    "not a model": lambda path: path.write_text("hello"),
    "git lfs pull": lambda path: path.write_text("version https://git-lfs.example/spec/v1\n"),
    "download may have failed": lambda path: path.write_text("<!DOCTYPE html>"),
    "safetensors": lambda path: path.write_bytes(b"\2\0\0\0\0\0\0\0" + b'{"a":1}'),
    "not a .pt2 or an .ingot": lambda path: rewrite(path, {"notes.txt": b"hello"}),
    "state_dict": lambda path: torch.save(nn.Linear(1, 1).state_dict(), path),
    "pickled checkpoint": lambda path: torch.save({}, path, _use_new_zipfile_serialization=False),
    "TorchScript file. Convert it with:\n    python -m ingot convert '": lambda path: (
        torch.jit.trace(nn.ReLU(), torch.ones(1)).save(str(path))
    ),
    "old release": lambda path: rewrite(path, {"serialized_exported_program.json": b"{}"}),
}


@pytest.mark.parametrize("expected", STRANGERS)
def test_a_file_that_is_no_model(expected, tmp_path):
    path = tmp_path / "my model.pt2"
    STRANGERS[expected](path)
    message = refusal(path, tmp_path)
    assert str(path) in message
    assert expected in message.replace(str(tmp_path), "")


def graph(model):
    return model["graph_module"]["graph"]


def bias(config):
    return config["config"]["conv.bias"]


def nest(model):
    node = next(n for n in graph(model)["nodes"] if n["target"].endswith(".cond"))
    inner = {"inputs": [], "outputs": [], "nodes": []}
    for _ in range(70):
        call = {"target": "f", "inputs": [{"name": "", "arg": {"as_graph": {"graph": inner}}}]}
        inner = {"inputs": [], "outputs": [], "nodes": [{**call, "outputs": []}]}
    node["inputs"][1]["arg"]["as_graph"]["graph"] = inner


GRAPH, WEIGHTS = "model.json", "weights_config.json"
DAMAGE = {
    "schema version 9.0.*Upgrade": (GRAPH, lambda m: m["schema_version"].update(major=9, minor=0)),
    "too old.*\n.*ingot convert": (GRAPH, lambda m: m["schema_version"].update(major=7)),
    "`nodes` is missing": (GRAPH, lambda m: graph(m).pop("nodes")),
    "used before it is defined": (GRAPH, lambda m: graph(m)["nodes"].reverse()),
    "limit is 64 levels": (GRAPH, nest),
    "more than 16 axes": (
        GRAPH,
        lambda m: graph(m)["tensor_values"]["x"].update(sizes=[{"as_int": 1}] * 17),
    ),
    "conv.bias: .* lacks this weight": (WEIGHTS, lambda c: c["config"].pop("conv.bias")),
    "conv.bias: the archive lacks": (WEIGHTS, lambda c: bias(c).update(path_name="../../x")),
    "conv.bias: .* pickled": (WEIGHTS, lambda c: bias(c).update(use_pickle=True)),
    "conv.bias: .* float8_e5m2": (WEIGHTS, lambda c: bias(c)["tensor_meta"].update(dtype=30)),
    "conv.bias: .* outside its storage": (
        WEIGHTS,
        lambda c: bias(c)["tensor_meta"].update(storage_offset={"as_int": 1}),
    ),
}


@pytest.mark.parametrize("expected", DAMAGE)
def test_a_damaged_archive(expected, sample, tmp_path):
    members = dict(sample)
    edit_member(members, *DAMAGE[expected])
    assert re.search(expected, refusal(rewrite(tmp_path / "m.pt2", members), tmp_path))


def test_a_flipped_bit_in_a_weight(sample, tmp_path):
    path = rewrite(tmp_path / "m.pt2", sample)
    data = bytearray(path.read_bytes())
    data[data.index(sample[find_member(sample, "weight_0")]) + 1] ^= 1
    path.write_bytes(data)
    assert "weight_0 is damaged" in refusal(path, tmp_path)


def test_truncations(sample, tmp_path):
    whole = rewrite(tmp_path / "m.pt2", sample).read_bytes()
    assert assert_survives(tmp_path / "m.pt2", tmp_path) == 0
    for length in [*range(4, len(whole), len(whole) // 30), len(whole) - 1]:
        (tmp_path / "m.pt2").write_bytes(whole[:length])
        assert "truncated" in refusal(tmp_path / "m.pt2", tmp_path)


def test_one_changed_number_never_crashes(sample, tmp_path, full):
    chance = random.Random(0)
    values = [0, 1, 2, 3, 5, 17, -1, -2, -9, 2**20, 2**31, 2**40, 2**62, 2**63 - 1, -(2**63)]
    number = rb'(?:"as_int": |"dtype": |_val": |Integer\(|\[|\d, )(-?\d+)'
    names = [find_member(sample, ending) for ending in (GRAPH, WEIGHTS)]
    places = [
        (name, found.span(1)) for name in names for found in re.finditer(number, sample[name])
    ]
    statuses = set()
    for _ in range(3000 if full else 300):
        name, (start, end) = chance.choice(places)
        changed = sample[name][:start] + b"%d" % chance.choice(values) + sample[name][end:]
        path = rewrite(tmp_path / "m.pt2", {**sample, name: changed})
        statuses.add(assert_survives(path, tmp_path))
    assert statuses == {0, 1}


def test_unsupported_operators_are_all_listed_with_their_lines(tmp_path):
    class M(nn.Module):
        def forward(self, x):
            torch.linalg.ldl_factor(x)
            first = torch.linalg.matrix_exp(x)
            second = torch.linalg.eigvals(x)
            return first, second, torch.linalg.matrix_exp(x + 1)

    model = nn.Sequential(M())
    message = refusal(rewrite(tmp_path / "m.pt2", save(model, (torch.eye(2),))), tmp_path)
    line = M.forward.__code__.co_firstlineno
    assert f"{__file__}:{line + 2}: error: aten.linalg_matrix_exp.default: unsupported" in message
    assert f"{__file__}:{line + 3}: error: aten.linalg_eigvals.default: unsupported" in message
    assert "used 2 times" in message
    assert "second = torch.linalg.eigvals(x)\n    in 0" in message
    assert "ldl_factor" not in message
