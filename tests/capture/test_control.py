"""What capture makes of Python's branches, loops and exceptions: the results, and the graph."""

import contextlib
import itertools
import sys

import pytest
import torch
from torch import nn, randn, tensor
from torch.export import Dim

import ingot
from support import assert_matches_eager, assert_same, check

pytestmark = pytest.mark.filterwarnings("error::ingot.GuardWarning", "ignore::ingot.CompileWarning")

ROWS = ({0: Dim("n", min=1, max=40)},)
LOOP, BRANCH = '"ingot.loop"', '"higher_order.cond"'


def rows(*counts):
    return [(randn(count, 4),) for count in counts]


def gates(count):
    return [(tensor(signs),) for signs in itertools.product((1.0, -1.0), repeat=count)]


def captured(model, input_sets, target, dynamic=None):
    """From the first input set alone."""
    graph = ingot.capture(model, input_sets[:1], dynamic)
    assert_matches_eager(ingot.compile(graph, target=target), model, input_sets)
    return graph


def outcomes_in_a_list(x):
    taken = [bool(gate > 0) for gate in x]
    y = x * 1
    for k, is_taken in enumerate(taken):
        if is_taken is True:
            y = y.roll(1) + k
    return y * sum(taken)


def early_exits(x):
    y = x * 1
    for k in range(len(x)):
        if x[k] < 0:
            continue
        y = y.roll(1) + k
        if y.sum() > 12:
            break
        if y[0] > 3:
            return -y
    else:
        y = y * 2
    return y


def filtered_comprehension(x):
    kept = [x * k for k in range(len(x)) if x[k] > 0]
    return torch.stack(kept).sum(0) / len(kept) if kept else x


def none_until_a_branch(x):
    best = None
    for k, gate in enumerate(x):
        if gate > 0:
            best = x + k if best is None else best * 2
    return x if best is None else best


def identity_after_a_branch(x):
    y = x
    if x[0] > 0:
        y = x * 2
    return y + 1 if y is x else y - 1


def counted_index(x):
    count = 0
    for gate in x:
        if gate > 0:
            count += 1
    return x * (2, 3, 5, 7, 11, 13)[count]


def written_while_listed(x):
    y, seen = x * 1, []
    for gate in x:
        if gate > 0:
            seen.append(y)
        y += 1
    return sum(seen, x)


@pytest.mark.parametrize(
    "model",
    [
        outcomes_in_a_list,
        early_exits,
        filtered_comprehension,
        none_until_a_branch,
        identity_after_a_branch,
        counted_index,
        written_while_listed,
    ],
)
def test_every_combination_from_one_example(model, target):
    captured(model, gates(5), target)


def test_each_side_is_traced_once():
    def model(x):
        y = x * 1
        for k in range(8):
            if x[k] > 0:
                y = y.sin() + k
        return y

    graph = ingot.capture(model, gates(8)[:1])
    assert (graph.text.count(BRANCH), graph.text.count("aten.sin")) == (8, 8)


class Recurrent(nn.Module):
    def __init__(self, steps):
        super().__init__()
        self.cell, self.steps = nn.GRUCell(4, 8), steps

    def forward(self, x):
        state, outputs = None, []
        for row in self.steps(x):
            state = self.cell(row[None], state)
            outputs.append(state)
        return torch.cat(outputs), outputs[-1]


STEPS = {
    "rows": lambda x: x,
    "range": lambda x: (x[t] for t in range(x.shape[0])),
    "backwards": lambda x: (x[t] for t in reversed(range(len(x)))),
    "enumerate": lambda x: (row / (t + 1) for t, row in enumerate(x.T.unbind(1))),
    "zip": lambda x: (a * b for a, b in zip(x, x.flip(0))),
    "split": lambda x: (piece.sum(0) for piece in x.split(3)),
}


@pytest.mark.parametrize("name", STEPS)
def test_a_loop_over_a_dynamic_size_is_a_loop(name, target):
    graph = captured(Recurrent(STEPS[name]), rows(7, 1, 2, 40), target, ROWS)
    assert LOOP in graph.text
    assert graph.text.count("aten.gru_cell") <= 2


def test_a_long_fixed_loop_is_rolled_and_a_short_one_is_not(target):
    model = Recurrent(lambda x: x)
    assert captured(model, rows(400, 400), target).text.count("aten.gru_cell") <= 2
    assert captured(model, rows(6, 6), target).text.count("aten.gru_cell") == 6


def test_a_loop_over_many_layers_stays_unrolled(target):
    layers = nn.ModuleList(nn.Linear(4, 4) for _ in range(40))

    def model(x):
        for k in range(len(layers)):
            x = x + layers[k](x) / 8
        return x

    assert LOOP not in captured(model, rows(2, 2), target).text


def test_a_list_of_varying_length_is_returned_as_a_list(target):
    def model(x):
        tokens = []
        while x.sum() > 0.1:
            tokens.append(x.argmax().item())
            x = x.roll(1) / 2
        return tokens

    library = ingot.compile(ingot.capture(model, [(torch.rand(4) + 1,)]), target=target)
    for scale in (0, 0.1, 3, 500):
        x = torch.rand(4) * scale
        assert library(x) == model(x)


def index_or_first(x, k):
    try:
        return x[k] * 2
    except IndexError:
        return x[0] - 1


def unused_lookup(x, k):
    with contextlib.suppress(IndexError):
        x[k]
        return x + 1
    return x


def factor_with_jitter(x, k):
    try:
        return torch.linalg.cholesky(torch.eye(4) * k)
    except RuntimeError:
        return x


def divided(x, k):
    try:
        return x * (6 // (k.item() - 2))
    except ZeroDivisionError:
        return -x


@pytest.mark.parametrize("model", [index_or_first, unused_lookup, factor_with_jitter, divided])
@pytest.mark.parametrize("first", [1, 2, -9])
def test_a_caught_exception_is_a_branch(model, first, target):
    captured(model, [(randn(4, 4), tensor(k)) for k in (first, 1, 7, 2, -9, -4)], target)


def test_a_size_in_a_key_is_a_guard(target):
    def model(x):
        return x * {"k3": 2.0, "k5": 4.0}.get(f"k{len(x)}", 1.0)

    captured(model, rows(4, 3, 5, 8), target, ({0: Dim("n", min=1, max=8)},))
    with pytest.warns(ingot.GuardWarning, match="n == 4"):
        library = ingot.compile(ingot.capture(model, rows(4), ROWS), target=target)
    with pytest.raises(ingot.RunError, match=r"test_control.py:\d+"):
        library(*rows(3)[0])


def test_a_side_that_needs_other_sizes_gets_them(target):
    def model(x):
        return x.view(-1, 7, 4).sum(1) if len(x) % 7 == 0 else x * 1

    captured(model, rows(3, 14, 21, 40), target, ROWS)


def test_a_recursion_on_data_is_unrolled_to_a_depth(target):
    def halved(x):
        return halved(x / 2) + 1 if x.abs().sum() > 1 else x

    with pytest.warns(ingot.GuardWarning):
        captured(halved, [(randn(2) * scale,) for scale in (3, 0.1, 1e6)], target)


@pytest.mark.parametrize("action", ["print", "save", "debug", "exit"])
def test_a_forced_path_does_nothing_outside(action, tmp_path, capsys):
    def model(x):
        if x.isnan().any():
            print("found a NaN")
            if action == "save":
                torch.save(torch.ones(1), tmp_path / "batch.pt")
            elif action == "debug":
                breakpoint()
            elif action == "exit":
                sys.exit(1)
        return x + 1

    with contextlib.nullcontext() if action == "print" else pytest.warns(ingot.GuardWarning):
        graph = ingot.capture(model, rows(2))
    assert len(graph.guards) == (action != "print")
    assert (capsys.readouterr().out, list(tmp_path.iterdir())) == ("", [])


def test_stores_into_arguments_reach_the_caller(target):
    def model(batch, seen):
        batch["doubled"] = batch["x"] * 2
        del batch["unused"]
        seen.append(batch["x"].sum())
        return batch["doubled"]

    def call():
        return {"x": randn(3), "unused": randn(1)}, [randn(())]

    library = ingot.compile(ingot.capture(model, [call()]), target=target)
    batch, seen = call()
    x = batch["x"]
    assert_same(library(batch, seen), x * 2)
    assert list(batch) == ["x", "doubled"]
    assert batch["x"] is x
    assert_same([batch["doubled"], seen[1]], [x * 2, x.sum()])


def collapse_repeats(scores):
    tokens, last = [], None
    for token in scores.argmax(-1).tolist():
        if token != last and token != 0:
            tokens.append(token)
        last = token
    return torch.tensor(tokens, dtype=torch.long)


def keep_positive_rows(x):
    return x[[k for k in range(len(x)) if x[k, 0] > 0]]


def ends_of_one_row(x):
    column = (x[:, 0] * 100).long()
    return x * (column[0].item() - column[-1].item())


def asks_for_types(x):
    count = len(x) if x.sum() > 0 else 1
    return x * (count if type(count) is int else 0) + (type(count) in (int, float))


@pytest.mark.parametrize(
    "model", [collapse_repeats, keep_positive_rows, ends_of_one_row, asks_for_types]
)
def test_everyday_python_on_a_dynamic_length(model, target):
    captured(model, rows(1, 9, 2, 40, 1, 17), target, ROWS)


def test_a_bool_that_both_paths_know_is_no_result_of_their_branch():
    def gate(x, has_mask=True):
        is_causal = x.shape[0] > 1 and not has_mask
        y = x * 2
        return y.cumsum(0) if is_causal else y

    dynamic = ({0: torch.export.Dim("n", min=1, max=9)},)
    inputs = [(torch.randn(n),) for n in (4, 1, 9)]
    library = check(gate, *inputs, target="native", via="capture", dynamic=dynamic)
    assert "cumsum" not in str(library.report["operator_counts"])


def test_a_branch_may_give_one_row_or_all_to_broadcast():
    def model(x):
        return x * (x[-1:] if x.sum() > 0 else x.cumsum(0))

    sizes = ({0: Dim("n", min=2, max=9)},)
    library = ingot.compile(ingot.capture(model, [(torch.ones(5, 3),)], dynamic_shapes=sizes))
    for x in torch.rand(7, 3), -torch.rand(4, 3):
        assert_same(library(x), model(x))
