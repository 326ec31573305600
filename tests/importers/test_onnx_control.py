"""Branches, loops, sequences and the order of nodes, against ONNX Runtime."""

import random

import numpy as np
import pytest
import torch
from torch import nn

import ingot
from onnx_files import assert_matches_runtime, exported, operators, parse, refusal, save
from support import assert_same

NESTED = """
    g (float[2] x) => (float[2] y) {
      a = Exp (x)
      b = Neg (a)
      total = ReduceSum <keepdims = 0> (x)
      is_big = Cast <to = 9> (total)
      c = If (is_big) <
        then_branch = t () => (float[2] r) { p = Mul (b, x)  r = Add (p, a) },
        else_branch = e () => (float[2] s) { s = Abs (b) }>
      y = Sub (c, b)
    }"""


def shuffle(graph, chance):
    nodes = list(graph.node)
    chance.shuffle(nodes)
    for node in nodes:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                shuffle(attribute.g, chance)
    graph.ClearField("node")
    graph.node.extend(nodes)


@pytest.mark.parametrize("seed", range(3))
def test_nodes_in_any_order(seed, target, tmp_path):
    model = parse(NESTED)
    ordered = save(model, tmp_path).rename(tmp_path / "ordered.onnx")
    shuffle(model.graph, random.Random(seed))
    inputs = [(np.float32([1, 2]),), (np.float32([1, -1]),)]
    assert_matches_runtime(save(model, tmp_path), inputs, target, oracle=ordered)


@pytest.mark.parametrize(
    "old, new, message",
    [
        ("Exp (x)", "Exp (b)", "depends on its own result"),
        ("Abs (b)", "Abs (y)", "depends on its own result"),
        ("Abs (b)", "Abs (z)", "nothing defines 'z'"),
    ],
)
def test_nodes_that_have_no_order(old, new, message, tmp_path):
    assert message in refusal(save(parse(NESTED.replace(old, new)), tmp_path))


class SqueezedHead(nn.Module):
    """Its convolution fits only the branch that squeezes."""

    def __init__(self):
        super().__init__()
        self.convolution = nn.Conv1d(3, 2, 1)

    def forward(self, x):
        return self.convolution(x.squeeze(1).unsqueeze(2))


def squeezed_twice(x):
    y = x.squeeze(1).tanh() * torch.tensor([1.0, 2.0, 3.0])
    z = x.squeeze(0).exp()
    return (y.reshape(y.shape[0], -1).sum(1) + z.sum()).relu(), x + 1


SQUEEZES = {
    "reshaped": lambda x: x.squeeze(1).tanh().reshape(x.shape[0], -1),
    "twice": squeezed_twice,
    "again and again": lambda x: sum((x * k).squeeze(1).flatten(1) for k in range(9)),
}


@pytest.mark.parametrize("name", SQUEEZES)
def test_a_squeeze_of_a_dynamic_axis(name, target, tmp_path):
    inputs = [(torch.randn(*sizes, 3),) for sizes in [(2, 1), (1, 1), (1, 4), (3, 2)]]
    path = exported(SQUEEZES[name], inputs[0], tmp_path, [{0: "m", 1: "n"}], opset_version=17)
    assert "If" in operators(path)
    assert_matches_runtime(path, inputs, target, bounds={"m": 3, "n": 4})


@pytest.mark.parametrize(
    "model, reason", [(SqueezedHead(), "onnx.Conv"), (lambda x: x.squeeze(1) + 1, "declares 2")]
)
def test_a_squeeze_that_can_go_only_one_way(model, reason, target, tmp_path):
    x = torch.randn(2, 1, 3)
    path = exported(model, [x], tmp_path, [{1: "n"}], opset_version=17)
    library = ingot.compile(path, target=target, bounds={"n": 4})
    assert_same(library(x), model(x).detach())
    with pytest.raises(ingot.RunError, match=reason):
        library(torch.randn(2, 2, 3))


SEQUENCES = {
    "edited": """
        s = SequenceConstruct (x, x)
        n = Neg (x)
        t = SequenceInsert (s, n, one)
        u = SequenceErase (t, zero)
        y = ConcatFromSequence <axis = -1, new_axis = 1> (u)""",
    "unbound": """
        s = SplitToSequence <keepdims = 0> (x)
        a = SequenceAt (s, i)
        t = SequenceInsert (s, a, i)
        u = SequenceErase (t)
        y = ConcatFromSequence <axis = 0> (u)""",
    "chunks": """
        s = SplitToSequence (x, two)
        a = SequenceAt (s, i)
        t = SequenceInsert (s, a)
        y = ConcatFromSequence <axis = 0> (t)""",
    "uneven": """
        s = SplitToSequence <axis = 1> (x, parts)
        y = SequenceAt (s, i)""",
    "mapped": """
        s = SplitToSequence <axis = 1> (x, parts)
        t = SequenceMap <body = f (float[?,?] a, int64 k) => (float[?,?] b) {
          scale = Cast <to = 1> (k)
          b = Add (a, scale) }> (s, i)
        y = ConcatFromSequence <axis = 1> (t)""",
    "in a branch": """
        s = SplitToSequence <keepdims = 0> (x)
        is_first = Equal (i, zero)
        t = If (is_first) <
          then_branch = p () => (seq(float) a) { a = SequenceErase (s, zero) },
          else_branch = q () => (seq(float) b) { b = Identity (s) }>
        count = SequenceLength (t)
        rows = ConcatFromSequence <axis = 1, new_axis = 1> (t)
        scale = Cast <to = 1> (count)
        y = Mul (rows, scale)""",
}


def sequence_model(nodes, output="float[] y"):
    numbers = "int64 zero = {0}, int64 one = {1}, int64 two = {2}, int64[2] parts = {1, 2}"
    return parse(f"g (float[n,3] x, int64 i) => ({output}) <{numbers}> {{ {nodes} }}")


@pytest.mark.parametrize("name", SEQUENCES)
def test_sequences(name, target, tmp_path):
    inputs = [(torch.randn(n, 3), np.int64(i)) for n, i in [(5, 0), (4, 1), (5, -1)]]
    path = save(sequence_model(SEQUENCES[name]), tmp_path)
    assert_matches_runtime(path, inputs, target, bounds={"n": 6})


def test_a_position_outside_a_sequence_fails_the_run(target, tmp_path):
    path = save(sequence_model(SEQUENCES["chunks"]), tmp_path)
    with pytest.raises(ingot.RunError, match="out of range"):
        ingot.compile(path, target=target, bounds={"n": 6})(torch.randn(4, 3), np.int64(2))


def test_a_sequence_as_an_output(target, tmp_path):
    model = sequence_model("y = SplitToSequence <axis = 1> (x, parts)", "seq(float) y")
    inputs = [(torch.randn(4, 3), np.int64(0))]
    assert_matches_runtime(save(model, tmp_path), inputs, target, bounds={"n": 6})
    model = sequence_model("y = SplitToSequence (x)", "seq(float) y")
    assert "its length is n" in refusal(save(model, tmp_path), "--max", "n=6")


class Recurrence(nn.Module):
    def forward(self, x):
        state, states = torch.zeros(3), torch.jit.annotate(list[torch.Tensor], [])
        for row in x.unbind(0):
            state = (state + row).tanh()
            states.append(state)
        return torch.stack(states, 1)


class Prefixes(nn.Module):
    def forward(self, x):
        parts = [x[:1]]
        for i in range(x.size(0)):
            parts.append(x[: i + 1] * parts[-1].sum())
        return torch.cat(parts)


class Filter(nn.Module):
    def forward(self, x):
        kept = torch.jit.annotate(list[torch.Tensor], [])
        for i in range(x.size(0)):
            if i == 0 or bool(x[i].sum() > 0):
                kept.append(x[i])
        return torch.stack(kept)


class Decoder(nn.Module):
    """It attends to all that it has made, until its data says stop."""

    def forward(self, x):
        while x.size(0) < 9 and bool(x[-1].sum() < 1):
            x = torch.cat([x, (x[-1:] @ x.t()).softmax(1) @ x + 0.2])
        return x


class Shrinking(nn.Module):
    def forward(self, x):
        for _ in range(x.size(0) - 1):
            x = x[1:] - x[:-1]
        return x


@pytest.mark.parametrize("model", [Recurrence, Prefixes, Filter, Decoder, Shrinking])
def test_scripted_loops(model, target, tmp_path):
    inputs = [(torch.randn(n, 3),) for n in (4, 1, 6, 2, 6, 3)]
    path = exported(model(), inputs[0], tmp_path, [{0: "n"}], script=True, opset_version=17)
    assert "Loop" in operators(path)
    assert_matches_runtime(path, inputs, target, bounds={"n": 6})


COUNTING = """
    g (float[2] x) => (float[?] all, float[?,2] steps) <float limit = {100}> {
      go = Constant <value = bool {1}> ()
      none = Constant <value = float[0] {}> ()
      last, all, steps = Loop <body = step (int64 i, bool c, float[2] v, float[?] seen)
                                  => (bool more, float[2] next, float[?] longer, float[2] row) {
        next = Add (v, x)
        total = ReduceSum <keepdims = 0> (next)
        more = Less (total, limit)
        longer = Concat <axis = 0> (seen, next)
        row = Neg (next)
      }> (, go, x, none)
    }"""


def test_a_loop_without_a_trip_count_grows_up_to_its_bound(target, tmp_path):
    path, bounds = save(parse(COUNTING), tmp_path), {"last_passes": 120}
    inputs = [(np.float32([k, k]),) for k in (0.5, 7, 100)]
    assert_matches_runtime(path, inputs, target, bounds=bounds)
    with pytest.raises(ingot.RunError, match="last_passes"):
        ingot.compile(path, target=target, bounds=bounds)(np.float32([0.1, 0.1]))


def test_a_short_loop_over_unlike_tensors(target, tmp_path):
    nodes = """
        flat = ReduceMax <keepdims = 0> (x)
        s = SequenceConstruct (x, flat)
        go = Constant <value = bool {1}> ()
        y = Loop <body = step (int64 k, bool c) => (bool d, float total) {
          item = SequenceAt (s, k)
          total = ReduceSum <keepdims = 0> (item)
          d = Identity (c) }> (two, go)"""
    inputs = [(torch.randn(4, 3), np.int64(0))]
    assert_matches_runtime(save(sequence_model(nodes), tmp_path), inputs, target, bounds={"n": 6})


def test_bounds_and_a_divisor_that_are_sliced_out_at_run_time(target, tmp_path):
    model = parse("""
        g (float[6,3] x, int64[4] offsets, int64[1] i) => (float[?,3] y)
          <int64[1] one = {1}, int64[1] two = {2}> {
          j = Add (i, one)  k = Add (i, two)
          start = Slice (offsets, i, j)  end = Slice (offsets, j, k)
          rows = Slice (x, start, end)
          divisor = Cast <to = 1> (end)
          y = Div (rows, divisor) }""")
    inputs = [(torch.randn(6, 3), np.int64([0, 1, 4, 6]), np.int64([i])) for i in range(3)]
    assert_matches_runtime(save(model, tmp_path), inputs, target)
