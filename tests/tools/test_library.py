"""ingot.compile, and the library that it returns."""

import collections
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.export import Dim

import ingot
from c_programs import STREAM, save_dense
from support import assert_same, export, run


@pytest.fixture(params=[False, True], ids=["loaded", "guarded"])
def build(request, target):
    return lambda source, **options: ingot.compile(source, target, guarded=request.param, **options)


class Nested(torch.nn.Module):
    def forward(self, pair, scale, *, extra):
        total = (pair[0] + pair[1]) * scale + extra["b"] - extra["a"]
        return {"total": total, "rest": [total.shape[0], None, (total > 0,)]}


def test_is_called_like_the_module(build):
    a, b, c, d = torch.randn(4, 3)
    library = build(torch.export.export(Nested(), ((a, b), 2), {"extra": {"a": c, "b": d}}))
    want = Nested()((a, b), 2, extra={"a": c, "b": d})
    got = library([a, b], extra={"b": d, "a": c}, scale=2)
    assert_same(got, want)
    assert list(got) == ["total", "rest"] and got["rest"][:2] == [3, None]
    assert type(got["rest"][2]) is tuple
    for args, kwargs, words in [
        (((a, b), 3), {"extra": {"a": c, "b": d}}, "traced with 2"),
        (((a, b), 2), {}, r"takes \(pair, scale, extra\)"),
        (((a,), 2), {"extra": {"a": c, "b": d}}, "2 items"),
        (((a, b), 2), {"extra": {"a": c}}, "keys"),
        (((a, b.double()), 2), {"extra": {"a": c, "b": d}}, "but is float64"),
        (((a, b[:2]), 2), {"extra": {"a": c, "b": d}}, r"of shape \[2\]"),
    ]:
        with pytest.raises(ingot.RunError, match=words):
            library(*args, **kwargs)


def test_named_tuples(build):
    Pair = collections.namedtuple("Pair", "low high")
    torch.utils._pytree._register_namedtuple(Pair, serialized_type_name=f"test.Pair{id(Pair)}")
    got = build(export(lambda x: Pair(x.min(), x.max()), (torch.zeros(3),)))(torch.arange(3.0))
    assert (got.low.item(), got.high.item()) == (0, 2)


def test_any_strides_and_writing_through(build):
    library = build(export(lambda x, y: x.add_(y) * 2, (torch.zeros(2, 3), torch.zeros(2, 3))))
    x, y = torch.arange(6.0).reshape(3, 2).t(), torch.ones(1).expand(2, 3)
    want = x + 1
    assert_same((library(x, y), x), (want * 2, want))
    array = np.arange(12, dtype=">f4").reshape(2, 6)
    got = library(array[::-1, ::2], np.ones((2, 3), "f4"))
    assert isinstance(got, np.ndarray) and got[0].tolist() == [14, 18, 22]
    assert array[0].tolist() == [1, 1, 3, 3, 5, 5]
    with pytest.raises(ingot.RunError, match="shares memory"):
        library(x, x)
    with pytest.raises(ingot.RunError, match="read-only"):
        library(np.broadcast_to(np.float32(0), (2, 3)), y)


def test_state_entries_and_failures(build):
    library = build(STREAM)
    x, row = torch.tensor([1.0, 2.0]), torch.tensor([1])
    assert library(x, x, row).tolist() == [3, 6]
    assert library.entries["peek"](0.5).tolist() == [13.5, 3.5]
    with pytest.raises(ingot.RunError, match="bias"):
        library(x, torch.zeros(3), row)
    with pytest.raises(ingot.RunError, match="stream.py:7"):
        library(x, x, torch.tensor([9]))
    library.reset()
    assert library.entries["peek"](0).tolist() == [10, 0]
    library.close()
    with pytest.raises(ingot.RunError, match="closed"):
        library(x, x, row)


def test_bounds_and_constants(build):
    library = build(STREAM, bounds={"length": 3}, constants={"row": torch.tensor([3])})
    assert library(torch.ones(3), bias=torch.ones(3)).tolist() == [5, 5, 5]
    with pytest.raises(ingot.RunError, match="length"):
        library(torch.ones(4), torch.ones(4))


def test_outputs_of_any_size(build):
    program = export(lambda x: (x[x > 0], x * 1j), (torch.ones(4),), [{0: Dim("n", max=400_000)}])
    library = build(program)
    for x in (torch.tensor([1.0, -1, 2]), -torch.ones(2), torch.ones(300_000)):
        assert_same(library(x), (x[x > 0], x * 1j))


def test_sizes_that_derive_from_each_other(build):
    n = Dim("n", max=9)
    examples = (torch.ones(8), torch.ones(4))
    library = build(export(lambda x, y: x[::2] + y, examples, [{0: 2 * n}, {0: n}]))
    assert library(torch.arange(6.0), torch.ones(3)).tolist() == [1, 3, 5]
    for lengths in [(7, 3), (6, 4), (20, 10)]:
        with pytest.raises(ingot.RunError):
            library(*map(torch.ones, lengths))


def test_numbers_and_unusual_tensors(build):
    model = lambda half, empty, total, n: (half * n, empty + 1, total.add_(1), n + 1)
    inputs = lambda n: (torch.ones(3).bfloat16(), torch.zeros(0, 3), torch.tensor(2.0), n)
    library = build(export(model, inputs(3), [None, None, None, Dim.DYNAMIC]))
    got = library(*inputs(5))
    assert_same(got, model(*inputs(5)))
    assert type(got[3]) is int


def test_threads_change_no_bit_and_the_source_may_go(build, tmp_path):
    save_dense(tmp_path / "dense.pt2")
    one, three = (build(tmp_path / "dense.pt2", threads=threads) for threads in (1, 3))
    (tmp_path / "dense.pt2").unlink()
    x = torch.randn(40, 32)
    assert torch.equal(one(x), three(x))


def test_compile_errors(tmp_path, monkeypatch):
    with pytest.raises(ingot.CompileError, match="missing.pt2"):
        ingot.compile(tmp_path / "missing.pt2")
    with pytest.raises(ingot.CompileError, match="ingot.capture"):
        ingot.compile(torch.nn.ReLU())
    monkeypatch.setenv("INGOT", str(tmp_path / "nothing"))
    with pytest.raises(ingot.CompileError, match="INGOT is set"):
        ingot.compile(STREAM)


def test_host_needs_neither_pytorch_nor_a_c_compiler(tmp_path, monkeypatch):
    script = f"""
import ingot, numpy, sys
library = ingot.compile({str(STREAM)!r}, output={str(tmp_path)!r}, name="m", threads=2)
print(library.entries["peek"](1.0), "torch" in sys.modules)
"""
    monkeypatch.setenv("PATH", "")
    done = run(sys.executable, "-c", script, stdin=subprocess.DEVNULL)
    assert done.stdout == "[11.  1.] False\n" and (tmp_path / "libm.a").exists()


@pytest.mark.parametrize("family", [torch.clone, lambda x: x.numpy().copy()])
def test_a_repeated_call_is_still_checked(family):
    x, longer = torch.randn(300, 300), torch.randn(400, 300)
    library = ingot.compile(export(lambda x: x + 1, (x,), [{0: Dim("rows", max=500)}]))
    given = [x, x * 2, longer, longer * 2, x * 3, x * 4]
    results = [library(family(value)) for value in given]
    for result, value in zip(results, given):  # so none shares memory with a later one
        assert_same(torch.as_tensor(result), value + 1)
    assert_same(torch.as_tensor(library(family(x).T)), x.T + 1)
    with pytest.raises(ingot.RunError, match="float32"):
        library(family(x.int()))
    library(family(x))
    library.close()
    with pytest.raises(ingot.RunError, match="closed"):
        library(family(x))
