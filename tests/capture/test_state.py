"""What capture makes of the things that one call leaves for the next."""

import collections
import enum
import functools
import itertools
import os
import pty
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch
from torch import nn, randn
from torch.export import Dim
from torch.nn import functional as F

import ingot
from support import assert_same

pytestmark = pytest.mark.filterwarnings("error::ingot.GuardWarning", "ignore::ingot.CompileWarning")

ROWS = ({0: Dim("n", min=1, max=40)},)
SIZES = (3, 3, 5, 9, 9, 1, 40, 3)


def compared(build, input_sets, target, dynamic=None):
    """The model that was captured goes on to give eager's results, so it must be as it was."""
    model, fresh = build(), build()
    graph = ingot.capture(model, input_sets[:1], dynamic)
    library = ingot.compile(graph, target=target)
    for inputs in input_sets:
        want = fresh(*inputs)
        assert_same(library(*inputs), want)
        assert_same(model(*inputs), want)
    return graph


def in_a_closure():
    total = 0.0

    def model(x):
        nonlocal total
        total += x.sum().item()
        return x * total

    return model


def in_a_class_attribute():
    class Model:
        calls = 0

        def __call__(self, x):
            Model.calls += 1
            return x * (Model.calls % 3)

    return Model()


def in_a_global():
    namespace = {"LAST": torch.zeros(2, 4), "__name__": "user"}
    exec("def model(x):\n global LAST\n y, LAST = x - LAST, x * 1\n return y", namespace)
    return namespace["model"]


def in_a_default_argument():
    def model(x, *, memory={}):  # noqa: B006
        memory["peak"] = max(memory.get("peak", 0.0), x.max().item())
        return x / memory["peak"]

    return model


def in_slots():
    class Model:
        __slots__ = ("step",)

        def __init__(self):
            self.step = np.int64(0)

        def __call__(self, x):
            self.step += 2
            return x + self.step

    return Model()


def in_a_deque():
    recent = collections.deque(maxlen=20)

    def model(x):
        recent.append(x)
        return torch.stack(list(recent)).mean(0) - recent[0]

    return model


def in_a_trimmed_list():
    recent = []

    def model(x):
        recent.append(x.sum().item())
        if len(recent) > 5:
            recent.pop(0)
        return x * max(recent) + sum(recent)

    return model


def in_an_enum():
    modes = enum.Enum("Mode", "QUIET RISING LOUD")
    now = [modes.QUIET]

    def model(x):
        is_loud = x.sum() > 0
        if now[0] is modes.QUIET:
            now[0] = modes.RISING if is_loud else modes.QUIET
        else:
            now[0] = modes.LOUD if is_loud else modes.QUIET
        return x * now[0].value

    return model


def in_swapped_buffers():
    pair = [torch.zeros(2, 4), torch.ones(2, 4)]

    def model(x):
        pair[0].add_(x)
        pair.reverse()
        return pair[0] - 2 * pair[1]

    return model


def in_a_function_attribute():
    def model(x):
        model.calls += 1
        return x * (2 if model.calls > 20 else 1)

    model.calls = 0
    return model


def in_a_tensor_attribute():
    weight = torch.ones(4)
    weight.uses = 0

    def model(x):
        weight.uses += 1
        return x * weight * (2 if weight.uses > 20 else 1)

    return model


def in_narrow_numpy_numbers():
    now = threading.local()
    now.clock, now.noise = np.float32(0), np.int32(1)

    def model(x):
        now.clock += np.float32(0.1)
        with np.errstate(over="ignore"):
            now.noise = now.noise * np.int32(1103) + np.int32(12345)
        return x * (2 if now.clock <= np.float32(2.5) else 1) + int(now.noise > 0)

    return model


def in_the_old_data():
    mean = torch.zeros(2, 4)

    def model(x):
        old = mean.data
        mean.data = (old + x) / 2
        return mean - old

    return model


def in_a_hook_that_removes_itself():
    layer = nn.Identity()
    handle = layer.register_forward_hook(lambda _, __, y: handle.remove() or y * 2)
    return layer


@pytest.mark.parametrize(
    "build",
    [
        in_a_closure,
        in_a_class_attribute,
        in_a_global,
        in_a_default_argument,
        in_slots,
        in_a_deque,
        in_a_trimmed_list,
        in_an_enum,
        in_swapped_buffers,
        in_a_function_attribute,
        in_a_tensor_attribute,
        in_narrow_numpy_numbers,
        in_the_old_data,
        in_a_hook_that_removes_itself,
    ],
)
def test_state_is_carried_wherever_it_is_kept(build, target):
    compared(build, [(randn(2, 4),) for _ in range(30)], target)


class Holder(nn.Module):
    def __init__(self, step, **attributes):
        super().__init__()
        vars(self).update(attributes, step=step)

    def forward(self, x):
        return self.step(self, x)


def built_once(m, x):
    if m.table is None:
        m.table = torch.arange(40.0)[:, None].sin()
    return x + m.table[: len(x)]


def rebuilt_for_a_new_size(m, x):
    if len(x) != m.rows:
        m.rows, m.table = len(x), torch.arange(len(x))[:, None].cos()
    return (x * m.table).relu_()


def keyed_by_size(m, x):
    key = len(x), x.dtype
    if key not in m.tables:
        m.tables[key] = torch.ones(len(x), len(x)).tril()
    return m.tables[key] @ x


def only_written(m, x):
    m.rows, m.table = m.rows + 1, x.softmax(0)
    return x + 1


def holder(step):
    return lambda: Holder(step, table=None, rows=0, tables={})


@pytest.mark.parametrize("step", [built_once, rebuilt_for_a_new_size, keyed_by_size, only_written])
def test_a_cache_needs_no_state(step, target):
    graph = compared(holder(step), [(randn(n, 4),) for n in SIZES], target, ROWS)
    assert "ingot.load" not in graph.text


def rebuilt_only_when_longer(m, x):
    if len(x) > m.rows:
        m.rows, m.table = len(x), torch.linspace(0, 1, len(x))[:, None]
    return x * m.table[: len(x)]


def test_a_table_that_remembers_earlier_sizes_is_state(target):
    compared(holder(rebuilt_only_when_longer), [(randn(n, 4),) for n in SIZES], target, ROWS)


def test_data_kept_under_a_size_is_no_cache(target):
    def step(m, x):
        return x - m.tables.setdefault(len(x), x.mean())

    compared(
        holder(step), [(randn(n, 4),) for n in (2, 1, 2, 1)], target, ({0: Dim("n", min=1, max=2)},)
    )


class Causal(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.past = nn.Conv1d(8, 8, 3), None

    def forward(self, x):
        x = F.pad(x, (2, 0)) if self.past is None else torch.cat([self.past, x], -1)
        self.past = x[..., -2:]
        return self.conv(x).relu()


def test_a_first_call_shares_its_code_with_the_later_ones(target):
    def build():
        torch.manual_seed(0)
        return nn.Sequential(*(Causal() for _ in range(8))).requires_grad_(False)

    graph = compared(build, [(randn(1, 8, 5),) for _ in range(4)], target)
    assert graph.text.count("aten.conv1d") == 8


def test_an_entry_may_need_what_another_leaves(target):
    class Model:
        memory = None

        def encode(self, x):
            self.memory, self.position = x * 2, 0

        def decode(self):
            self.position += 1
            return self.memory.sum(0) * self.position

    model, x = Model(), randn(7, 4)
    entries = {
        "encode": ingot.Entry(model.encode, [(randn(3, 4),)], ROWS),
        "decode": ingot.Entry(model.decode, [()]),
    }
    with pytest.warns(ingot.GuardWarning, match="the state that the last call left"):
        library = ingot.compile(ingot.capture_entries(entries), target=target)
    with pytest.raises(ingot.RunError):
        library.entries["decode"]()
    library.entries["encode"](x)
    for position in (1, 2, 3):
        assert_same(library.entries["decode"](), x.sum(0) * 2 * position)


def test_state_that_shares_written_memory_is_refused():
    def step(m, x):
        y = x if m.table is None else m.table - m.rows.add_(1)
        m.rows = x * 1
        m.table = m.rows[:]
        return y

    with pytest.raises(ingot.CaptureError, match="may share memory between calls"):
        ingot.capture(holder(step)(), [(randn(2),)])


def test_a_failed_capture_leaves_nothing_behind():
    peak = 0.0

    class Model:
        last = None

        def __call__(self, x):
            nonlocal peak
            peak, Model.last, self.fresh = x.max().item(), x.sum().item(), x
            return x.numpy()

    model = Model()
    with pytest.raises(ingot.CaptureError):
        ingot.capture(model, [(randn(3),)])
    assert (type(peak), peak, Model.last, vars(model)) == (float, 0.0, None, {})


def test_a_refused_counter_is_as_it_was():
    model = Holder(lambda m, x: x * next(m.ticks), ticks=itertools.count(3, 2))
    with pytest.raises(ingot.CaptureError, match="ticks is a count"):
        ingot.capture(model, [(randn(3),)])
    assert [next(model.ticks), next(model.ticks)] == [3, 5]


def test_the_net_catches_what_capture_cannot_see():
    def model(x):
        os.environ["INGOT_TEST_CALLS"] = str(calls := int(os.environ["INGOT_TEST_CALLS"]) + 1)
        return x * (calls > 5)

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("INGOT_TEST_CALLS", "0")
        with pytest.raises(ingot.CaptureError, match="with other values or sizes"):
            ingot.capture(model, [(randn(3),)])


def test_progress_shows_on_a_terminal_only():
    script = """if True:
        import os, time
        from ingot.capturing import progress
        progress._QUIET_SECONDS = 0
        for _ in range(2):
            with progress.Progress() as display:
                display.show("tracing")
                time.sleep(0.7)
            os.dup2(1, 2)
    """
    screen, terminal = pty.openpty()
    done = subprocess.run([sys.executable, "-c", script], stderr=terminal, stdout=subprocess.PIPE)
    shown = os.read(screen, 4096)
    assert b"ingot.capture: tracing" in shown
    assert shown.endswith(b"\r\x1b[K")
    assert done.stdout == b""


def test_a_forced_path_that_changes_an_array_stays_a_guard():
    count = np.zeros(1)

    def model(x):
        if x.sum() > 100:
            count[0] += 1
        return x + float(count[0])

    with pytest.warns(ingot.GuardWarning):
        ingot.capture(model, [(randn(3),)])
    assert count[0] == 0


def test_a_cached_function_of_state_is_refused():
    latest = []

    @functools.cache
    def first():
        return latest[0].mean()

    def model(x):
        latest[:] = [x]
        return x - first()

    with pytest.raises(ingot.CaptureError, match=r"the cache of first\(\)"):
        ingot.capture(model, [(randn(3),)])


def test_an_example_that_fills_most_of_a_cache(target):
    def build():
        slots, filled = torch.zeros(5, 2), 0

        def model(x):
            nonlocal filled
            slots.index_copy_(0, torch.arange(len(x)) + filled, x)
            filled += len(x)
            return slots * 2

        return model

    compared(build, [(randn(3, 2),), (randn(2, 2),)], target, ROWS)
