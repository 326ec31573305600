"""Sizes that are read from data: where their bounds come from, and what they are called."""

import re
import warnings

import numpy as np
import pytest
import torch
from onnx import TensorProto, helper, save
from torch.export import Dim

import ingot
from support import assert_same, export, run_ingot

pytestmark = pytest.mark.filterwarnings("ignore::ingot.GuardWarning", "error::ingot.CompileWarning")

T = torch.tensor
FRAMES = ({1: Dim("frames", min=8, max=2000)}, None)


def utterance(frames):
    return torch.randn(1, frames), T([frames])


def compiled(model, example, dynamic=None, **options):
    return ingot.compile(ingot.capture(model, [example], dynamic_shapes=dynamic), **options)


def broadcast(x, lengths):
    mask = torch.arange(int(max(lengths.tolist())))[None] < lengths[:, None]
    return x * mask, mask.cumsum(1)


def subsampled(x, lengths):
    mask = torch.arange(lengths.max().item())[None] < lengths[:, None]
    return x[:, :-2:2][:, :-2:2] * mask[:, :-2:2][:, :-2:2], mask


def padding_mask_of_espnet(x, lengths):
    longest = lengths.max()
    square = torch.ones(longest + 1, longest + 1, dtype=torch.bool).triu()[1:, :-1]
    mask = square[lengths - 1][..., :longest]
    return x[:, :-2:2].masked_fill(mask[:, :-2:2], 0), mask


def only_sliced(x, lengths):
    return x[:, : lengths.item()].cumsum(1)


def least_of_two(x, lengths):
    return torch.arange(min(lengths.item(), x.shape[1]) * 2).cumsum(0)


def asserted(x, lengths):
    n = lengths.item()
    assert 2 * n + 1 <= 4001
    return torch.arange(n)


def asserted_of_the_tensor(x, lengths):
    assert (lengths <= x.shape[1]).all()
    return torch.arange(((lengths + 1) * 2).max().item())


def clamped(x, lengths):
    return torch.arange((lengths * 1.5).clamp(max=3000).round().long().item())


def counted(x, lengths):
    return torch.arange((x < 9).sum().item())


def read_twice(x, lengths):
    first = torch.arange(lengths.max().item())
    return first, x + torch.arange(lengths.max().item())


@pytest.mark.parametrize(
    "model",
    [
        broadcast,
        subsampled,
        padding_mask_of_espnet,
        only_sliced,
        least_of_two,
        asserted,
        asserted_of_the_tensor,
        clamped,
        counted,
        read_twice,
    ],
)
def test_a_declared_bound_needs_no_guess(model, target):
    library = compiled(model, utterance(20), FRAMES, target=target)
    assert not any(size["guessed"] for size in library.report.get("data_sizes", []))
    for inputs in map(utterance, (8, 1999, 2000)):
        assert_same(library(*inputs), model(*inputs))


def test_a_declared_bound_is_tight_and_enforced():
    library = compiled(subsampled, utterance(20), FRAMES)
    assert library.report["entries"][0]["outputs"][1]["largest_shape"] == [1, 2002]
    assert [(size["name"], size["max"]) for size in library.report["data_sizes"]] == [
        ("mask", 2002)
    ]
    with pytest.raises(ingot.RunError, match="size mask must be between 0 and 2002"):
        library(torch.zeros(1, 2000), T([2003]))


def test_a_check_in_a_branch_counts_only_if_the_other_has_one():
    def both(x, lengths):
        ramp = torch.arange(lengths.item())
        return ramp, x + ramp if x.sum() > 0 else x - ramp

    def one(x, lengths):
        ramp = torch.arange(lengths.item())
        return ramp, x + ramp if x.sum() > 0 else x - 1

    examples = [(sign * torch.ones(1, 20), T([20])) for sign in (1, -1)]
    library = ingot.compile(ingot.capture(both, examples, dynamic_shapes=FRAMES))
    assert_same(library(*(inputs := utterance(2000))), both(*inputs))
    with pytest.warns(ingot.CompileWarning, match="--max ramp=N"):
        library = ingot.compile(ingot.capture(one, examples, dynamic_shapes=FRAMES))
    assert_same(library(*(inputs := (-torch.ones(1, 8), T([5000])))), one(*inputs))


def test_an_exported_model_takes_declared_bounds_too(target):
    def model(x, lengths):
        n = lengths.item()
        torch._check(n <= x.shape[1] // 2)
        return torch.arange(n)

    program = export(model, (torch.zeros(1, 20), T([4])), FRAMES)
    assert_same(
        ingot.compile(program, target=target)(torch.zeros(1, 2000), T([1000])), np.r_[:1000]
    )


def test_sizes_are_rebuilt_once_a_range_has_narrowed():
    def model(keys, start):
        return (keys[: start + 1] @ keys[:1].T).softmax(0) * torch.arange(start + 1)[:, None]

    keys = torch.randn(64, 8)
    library = ingot.compile(ingot.capture(model, [(keys, 5), (keys, 6)]))
    assert_same(library(keys, 63), model(keys, 63))


def stretch(x, durations):
    total = durations.sum().item()
    return torch.arange(total) + x.sum()


@pytest.mark.parametrize(("most", "guess"), [(20, 400), (200, 4000)])
def test_a_guess_grows_with_the_dim_and_is_announced(most, guess, tmp_path):
    dynamic = ({1: Dim("tokens", max=most)}, None)
    examples = [(torch.ones(1, 2), T([4, 6])), (torch.ones(1, 20), T([40, 60]))]
    ingot.capture(stretch, examples, dynamic_shapes=dynamic).save(tmp_path / "m.ingot")
    text = rf"test_bounds.py:\d+: .*size total .* {guess} is a guess.* --max total=N"
    assert re.search(text, run_ingot("compile", tmp_path / "m.ingot", "-o", tmp_path).stderr)
    with pytest.warns(ingot.CompileWarning, match=text):
        library = ingot.compile(tmp_path / "m.ingot")
    (size,) = library.report["data_sizes"]
    assert (size["name"], size["max"], size["guessed"]) == ("total", guess, True)
    assert len(library(torch.ones(1, 2), T([0, guess]))) == guess
    with pytest.raises(ingot.RunError, match="--max total=N"):
        library(torch.ones(1, 2), T([1, guess]))


def test_a_bound_that_no_memory_could_hold_gives_way_to_a_guess():
    def model(n):
        side = n.item()
        assert side < 10**8
        return torch.ones(side, side, side, dtype=torch.bool)

    with pytest.warns(ingot.CompileWarning, match="--max side=N"):
        library = compiled(model, (T(3),))
    assert library(T(64)).shape == (64, 64, 64)


def several(sizes, n, m):
    count = sizes[0].item()
    ramps = [torch.arange(count), torch.arange(n.max().item())]
    for k in (1, 2):
        width: int = sizes[k].item()
        ramps.append(torch.arange(width))
    width = int(sizes[3])
    return *ramps, torch.arange(width), torch.ones(m.item()), torch.ones(int(sizes[4] + 1))


def planned(**bounds):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        library = compiled(several, (T([1, 2, 3, 4, 5]), T([6]), T(7)), bounds=bounds)
    guessed = [re.search(r"--max (\w+)=", str(w.message))[1] for w in caught if "guess" in str(w)]
    return [port["largest_shape"][0] for port in library.report["entries"][0]["outputs"]], guessed


def test_sizes_are_named_from_the_code():
    line = several.__code__.co_firstlineno
    names = [f"count_line{line + 1}", "ramps", "width", f"width_line{line + 6}", "m"]
    assert planned() == ([64] * 7, names)
    bounds = dict(zip(names, (70, 80, 90, 100, 110)))
    assert planned(**bounds) == ([70, 80, 90, 90, 100, 110, 110], [])


def test_numbered_names_keep_their_meaning():
    assert planned(item=70, item_3=10, item_5=90)[0] == [70, 64, 64, 10, 64, 90, 64]


def test_a_size_after_a_branch_follows_the_size_that_it_came_from():
    def model(n):
        ones = torch.ones(n.item()) if n > 2 else torch.ones(2)
        return ones.cumsum(0)

    graph = ingot.capture(model, [(T(3),), (T(1),)])
    assert ingot.compile(graph, bounds={"ones": 500})(T(500)).shape == (500,)


def test_an_int_argument_is_named_after_itself():
    graph = ingot.capture(lambda x, steps: x + torch.ones(steps), [(T(1.0), 3), (T(1.0), 4)])
    with pytest.raises(ingot.CompileError, match="--max steps=N"):
        ingot.compile(graph)
    for name in ("steps", "item"):
        assert ingot.compile(graph, bounds={name: 9})(T(1.0), 9).shape == (9,)


def test_all_missing_bounds_are_in_one_error():
    class Model(torch.nn.Module):
        def forward(self, x, y, durations):
            frames = durations.sum().item()
            return x[x > 0], y * 2, torch.arange(frames)

    dynamic = ({0: Dim("a")}, {0: Dim("b")}, None)
    program = export(Model(), (torch.ones(3), torch.ones(4), T([2, 3])), dynamic)
    with pytest.raises(
        ingot.CompileError, match=r"3 more bounds(.|\n)*frames = durations"
    ) as error:
        ingot.compile(program)
    names = re.findall(r"--max (\w+)=N", str(error.value))
    assert "frames" in names
    ingot.compile(program, bounds=dict.fromkeys(names, 9))


def test_onnx_sizes_are_named_after_values(tmp_path):
    def port(name, shape, kind=TensorProto.INT64):
        return helper.make_tensor_value_info(name, kind, shape)

    nodes = [
        helper.make_node("ReduceMax", ["lengths"], ["longest"], keepdims=0),
        helper.make_node("Range", ["zero", "longest", "one"], ["ramp"], name="Range_1"),
        helper.make_node("ConstantOfShape", ["extent"], ["blank"], name="/Fill"),
    ]
    inputs = [port("lengths", [2]), port("extent", [2])]
    outputs = [port("ramp", [None]), port("blank", [None, None], TensorProto.FLOAT)]
    numbers = [
        helper.make_tensor(n, TensorProto.INT64, [], [i]) for i, n in enumerate(["zero", "one"])
    ]
    path = tmp_path / "m.onnx"
    save(helper.make_model(helper.make_graph(nodes, "g", inputs, outputs, numbers)), path)
    with pytest.raises(ingot.CompileError, match="longest=N --max extent_0=N --max extent_1=N"):
        ingot.compile(path)
    for names in (["longest", "extent_0", "extent_1"], ["Range_1", "Fill", "Fill_1"]):
        report = ingot.compile(path, bounds=dict(zip(names, (5, 6, 7)))).report
        assert [port["largest_shape"] for port in report["entries"][0]["outputs"]] == [[5], [6, 7]]
