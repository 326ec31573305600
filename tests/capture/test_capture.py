"""ingot.capture: arguments and results, sizes, branches, state and control flow."""

import collections
import copy
import math
import warnings

import pytest
import torch
from torch import nn, randn, tensor
from torch._higher_order_ops import scan
from torch.export import Dim
from torch.nn import functional as F

import ingot
from support import assert_matches_eager, assert_same, check

pytestmark = pytest.mark.filterwarnings("ignore::ingot.GuardWarning")

LENGTH = ({0: Dim("n", min=1, max=40)},)


def check_captured(model, *input_sets, **options):
    return check(model, *input_sets, via="capture", **options)


def vectors(*lengths):
    return [(randn(n),) for n in lengths]


SIZE_USES = {
    "arithmetic": lambda x: x * (x.shape[0] // 2) + x.numel() % 3 - x.size(0) ** 2,
    "float": lambda x: x * x.shape[0] ** -0.5 + 1 / x.shape[0],
    "len": lambda x: x.view(len(x), 1) + torch.arange(len(x)),
    "int": lambda x: x[: int(x.shape[0] * 0.7)],
    "ceil": lambda x: F.pad(x, (0, math.ceil(x.shape[0] / 4) * 4 - x.shape[0])),
    "sqrt": lambda x: x / math.sqrt(x.shape[0]),
    "min and max": lambda x: x[: min(x.shape[0], 5)] * max(x.shape[0], 7),
    "whole slice": lambda x: x[:6] + 1,
    "tensor of a size": lambda x: x[: torch.div(x.shape[0], 2, rounding_mode="trunc") + 1],
    "list of sizes": lambda x: torch.tensor([x.shape[0], 2]) * 2,
    "isinstance": lambda x: x + isinstance(x.shape[0], int),
    "comparison": lambda x: x * (x.shape[0] > 4),
    "comparison as an option": lambda x: x.sum(0, keepdim=x.shape[0] < 99),
    "pool": lambda x: F.avg_pool1d(x[None], x.shape[0]) + F.max_pool1d(x[None], x.shape[0]),
    "linspace": lambda x: x * torch.linspace(0, 1, x.shape[0]) * torch.hann_window(x.shape[0]),
    "diagonal": lambda x: x.outer(x).tril(diagonal=x.shape[0] - 6),
    "stride": lambda x: x.as_strided((x.shape[0] // 2,), (2 * x.stride(0),)) + 1,
    "result": lambda x: (x.shape[0] + 1, x.shape[0] / 2, x.shape[0] > 3, "text", None),
    "vmap": lambda x: torch.vmap(torch.vmap(lambda a, b: a - 2 * b, (None, 0)), (0, None))(x, x),
}


@pytest.mark.parametrize("name", SIZE_USES)
def test_a_size_stays_symbolic(name, target):
    graph = ingot.capture(SIZE_USES[name], vectors(6), LENGTH)
    assert graph.guards == []
    library = ingot.compile(graph, target=target)
    for (x,) in vectors(6, 1, 3, 40):
        got, want = library(x), SIZE_USES[name](x)
        if name == "result":
            assert got == want
        else:
            assert_same(got, want)


INDICES = [
    1, -1, None, ..., True, slice(1, None, 2), (slice(None), -2), (..., None, 0), [2, 0],
    (tensor([0, 2]), slice(None), tensor([1, 3])), (1, [0, 1]),
    (tensor(1), ..., tensor([[0], [2]])),
    tensor([True, False, True]), (slice(None), tensor([[True, False, True, True]] * 2)),
]  # fmt: skip


def test_indexing_reads_and_writes(target):
    def index(x):
        results = [x[at] for at in INDICES]
        for at in INDICES:
            filled, copied = x.clone(), x.clone()
            filled[at] = 7
            copied[at] = 2 * x[at][None]
            results += [filled, copied]
        return results

    check_captured(index, (randn(3, 2, 4),), (randn(3, 2, 4),), target=target)


Pair = collections.namedtuple("Pair", "low high")


def test_keyword_and_nested_arguments(target):
    def model(pair, scale=1, *, extra, absent=None):
        return {"range": Pair(pair[0] * scale, pair[1] + extra["bias"]), "absent": absent}

    def call(n):
        return ([randn(n), randn(n)],), {"extra": {"bias": randn(1)}, "scale": 3}

    size = {0: Dim("n", max=9)}
    graph = ingot.capture(model, [call(2)], {"pair": [size, size]})
    args, kwargs = call(5)
    got = ingot.compile(graph, target=target)(*args, **kwargs)
    assert_same(got, model(*args, **kwargs))
    assert got["range"]._fields == Pair._fields
    assert got["absent"] is None


def test_transformers_output_object(target):
    outputs = pytest.importorskip("transformers.modeling_outputs")

    def model(x):
        return outputs.BaseModelOutput(last_hidden_state=x + 1, hidden_states=(x * 2,))

    got = check_captured(model, (randn(2),), target=target)(torch.zeros(2))
    assert isinstance(got, outputs.BaseModelOutput)
    assert got.last_hidden_state.tolist() == [1, 1]


def test_any_other_object_is_returned_as_its_tensors(target):
    graph = ingot.capture(lambda x: [Unregistered(x + 1)], vectors(1))
    assert ingot.compile(graph, target=target)(torch.zeros(1)) == [{"x": 1}]


def test_a_number_that_differs_between_examples_is_an_input(target):
    sets = [(randn(6), k, gain) for k, gain in [(2, 0.5), (3, 1.5), (5, -2.0)]]
    check_captured(lambda x, k, gain: x[:k] * gain, *sets, examples=2, target=target)


@pytest.mark.parametrize("dynamic", [LENGTH * 2, (LENGTH * 2,), {"inputs": LENGTH * 2}])
def test_spellings_for_variadic_arguments(dynamic):
    graph = ingot.capture(lambda *inputs: sum(inputs), [(randn(3), randn(3))], dynamic)
    assert graph.text.count("tensor f32[n]") == 2


def test_derived_size(target):
    n = Dim("n", min=1, max=8)
    sets = [(randn(k), randn(2 * k + 1)) for k in (3, 1, 8)]
    dynamic = {0: n}, {0: 2 * n + 1}
    check_captured(lambda a, b: a + b[1::2], *sets, dynamic=dynamic, target=target)


class Unregistered:
    def __init__(self, x):
        self.x = x


@pytest.mark.parametrize(
    ("examples", "dynamic", "message"),
    [
        ([], None, "list of argument tuples"),
        ([randn(3)], None, "tuple of arguments"),
        (vectors(3, 4), None, "axis 0 of x is fixed.*Dim"),
        (vectors(50), LENGTH, "size 50.*from 1 to 40"),
        (vectors(3), {"y": None, "z": {0: Dim("n")}}, r"names \['z'\]"),
        (vectors(3), ({2: Dim("n")},), "x has rank 1"),
        ([(randn(3),), (randn(3).double(),)], None, "float64 tensor of rank 1 in example 1"),
        ([(Unregistered(randn(3)),)], None, "x is a Unregistered"),
        ([(randn(3), randn(3))], None, "raised TypeError on example 0"),
    ],
)
def test_bad_examples(examples, dynamic, message):
    with pytest.raises(ingot.CaptureError, match=message):
        ingot.capture(lambda x: x + 1, examples, dynamic)


def test_an_outcome_that_cannot_be_traced_is_reported_and_refused(target):
    def model(x):
        if x.shape[0] % 2 == 0 and (x + 1).shape[1] == 3:
            return x + 1
        return torch.from_numpy(x.numpy())

    with pytest.warns(ingot.GuardWarning, match=r"test_capture.py:\d+: `n % 2 == 0` was True"):
        graph = ingot.capture(model, [(randn(4, 3),)], LENGTH)
    assert len(graph.guards) == 1
    library = ingot.compile(graph, target=target)
    assert_matches_eager(library, model, [(randn(8, 3),)])
    with pytest.raises(ingot.RunError, match=rf"test_capture.py:{graph.guards[0].line}"):
        library(randn(5, 3))


def signs(count):
    return [(tensor([(-1.0) ** (k >> bit) for bit in range(count)]) * 2,) for k in range(2**count)]


def test_branches_rejoin(target):
    def model(x):
        y = x.sum()
        for k in range(7):
            y = y * 0.5 + k if x[k] > 0 else y.sin()
        return y

    sets = signs(7)
    with warnings.catch_warnings():
        warnings.simplefilter("error", ingot.GuardWarning)
        graph = ingot.capture(model, [sets[0], sets[-1]])
    assert graph.text.count("higher_order.cond") == 7
    assert_matches_eager(ingot.compile(graph, target=target), model, sets)


def steered_by_a_variable(x):
    scale = 2 if x[0] > 0 else 3
    y = x + 1
    return y * scale if x[1] > 0 else y - x[2]


def chosen_twice(x):
    p, q = x + 1, x * 3
    return (p if x[0] > 0 else q) - 2 * (p if x[1] > 0 else q) + (p if x[2] > 0 else q) ** 2


def written_after_a_branch(x):
    base = x + 1
    y = base.view(-1) if x[0] > 0 else base * 2
    y.add_(5)
    return base, y


@pytest.mark.parametrize("model", [steered_by_a_variable, chosen_twice, written_after_a_branch])
def test_outcomes_combine_in_ways_that_no_example_had(model, target):
    sets = signs(3)
    check_captured(model, sets[0], sets[-1], *sets, examples=2, target=target)


def test_a_combination_that_raises_is_refused(target):
    def model(x):
        first, second = bool(x[0] > 0), bool(x[1] > 0)
        if first and not second:
            raise ValueError("inconsistent")
        return x + 1

    both, only_second, only_first, neither = signs(2)
    library = check_captured(model, both, neither, only_second, examples=2, target=target)
    with pytest.raises(ingot.RunError, match="no example took this path"):
        library(*only_first)


def test_a_python_loop_on_data_serves_any_trip_count(target):
    def model(x, steps):
        while steps != 0:
            x, steps = x * 2, steps - 1
        return x

    check_captured(model, *[(randn(2), tensor(steps)) for steps in (3, 0, 1, 100)], target=target)


def test_each_value_seen_is_served(target):
    def model(x):
        return x * math.factorial(len(x))

    library = check_captured(model, *vectors(2, 4, 3, 4), examples=3, dynamic=LENGTH, target=target)
    with pytest.raises(ingot.RunError, match="no example took this path"):
        library(randn(5))


class Stateful(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.register_buffer("a", tensor([1.0, 2.0]))
        self.b, self.late, self.is_first, self.step = tensor([5.0, 7.0]), None, True, step

    def forward(self, x):
        return self.step(self, x)


def in_place(m, x):
    return m.a.mul_(0.5).add_(x) * 1


def swapped(m, x):
    old = m.a
    m.a, m.b = m.b, m.a + x
    return old


def starts_as_none(m, x):
    m.late = x * 2 if m.late is None else m.late * 0.5 + x
    return m.late + 1


def has_a_flag(m, x):
    y, m.is_first = x + m.is_first, False
    return y


def only_logs(m, x):
    m.late = x.sum()
    return x + 1


@pytest.mark.parametrize("step", [in_place, swapped, starts_as_none, has_a_flag, only_logs])
def test_state_carries_over_and_the_module_is_left_alone(step, target):
    module = Stateful(step)
    a, b = module.a, module.b
    check_captured(module, *vectors(2, 2, 2, 2), target=target)
    assert (module.a is a, module.b is b, module.late, module.is_first) == (True, True, None, True)
    assert (a.tolist(), b.tolist()) == ([1, 2], [5, 7])


def test_examples_seed_and_a_failing_module_are_left_alone():
    def step(m, x):
        m.a.add_(x.mul_(2) + torch.rand(2))
        m.late = x
        return x.numpy()

    module, x, seed = Stateful(step), tensor([1.0, 2.0]), torch.get_rng_state()
    with pytest.raises(ingot.CaptureError):
        ingot.capture(module, [(x,)])
    assert (module.a.tolist(), x.tolist(), module.late) == ([1, 2], [1, 2], None)
    assert seed.equal(torch.get_rng_state())
    assert "int" not in globals()
    assert not torch.compiler.is_compiling()


def test_entry_points_share_state(target):
    class Memory(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(2, 2)
            self.register_buffer("total", torch.zeros(2))

        def read(self):
            return self.layer(self.total)

        def add(self, x):
            self.total = self.layer(x)

    module = Memory().requires_grad_(False)
    entries = {"read": ingot.Entry(module.read, [()]), "add": ingot.Entry(module.add, vectors(2))}
    graph = ingot.capture_entries(entries)
    assert sorted(graph.weights) == ["layer.bias", "layer.weight", "total"]
    library, eager = ingot.compile(graph, target=target), copy.deepcopy(module)
    for (x,) in vectors(2, 2):
        assert library.entries["add"](x) is eager.add(x)
        assert_same(library.entries["read"](), eager.read())


def test_cond_traces_the_branch_not_taken(target):
    def model(x):
        return torch.cond(x.sum() > 0, lambda y: y.exp(), lambda y: y * 3, (x,))

    library = ingot.compile(ingot.capture(model, [(torch.ones(3),)], LENGTH), target=target)
    assert_same(library(-torch.ones(5)), -3 * torch.ones(5))
    assert_same(library(torch.ones(2)), torch.ones(2).exp())


def test_while_loop_that_the_example_never_enters(target):
    def model(x):
        return torch.while_loop(lambda k, y: y.sum() < 20, lambda k, y: (k + 1, y * 2), (0, x))

    library = ingot.compile(ingot.capture(model, [(torch.full((2,), 30.0),)]), target=target)
    assert_same(library(torch.ones(2)), (4, torch.full((2,), 16.0)))


def test_scan_over_a_dynamic_length(target):
    def model(x):
        return scan(lambda total, item: (total + item, total * item), torch.zeros(()), x)

    library = ingot.compile(ingot.capture(model, vectors(4), LENGTH), target=target)
    x = randn(9)
    assert_same(library(x), (x.sum(), (x.cumsum(0) - x) * x))


def test_the_models_own_check_runs_in_the_library(target):
    def model(x, k):
        torch._check(k.item() < 3)
        return x * 2

    library = check_captured(model, (randn(2), tensor(1)), (randn(2), tensor(2)), target=target)
    with pytest.raises(ingot.RunError, match=r"test_capture.py:\d+"):
        library(randn(2), tensor(3))


@pytest.mark.parametrize("dtype", [torch.int64, torch.float32])
def test_a_range_between_floats_from_data_gets_a_cap(dtype, target):
    inputs = [(tensor(ends),) for ends in ([6.5, -2.5], [20.0, 3.0], [-1.0, -1.0])]

    def model(ends):
        return torch.arange(ends[0], ends[1], -1, dtype=dtype)

    assert_matches_eager(ingot.compile(ingot.capture(model, inputs[:1]), target), model, inputs)
